"""Resolves the names in a request to objects, and checks the caller's privileges on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.restrictions import Restrictions
from lakepact_catalog.auth.securables import ResolvedSecurable
from lakepact_catalog.auth.version_access import authorize_version
from lakepact_catalog.model import identifiers, principals, privileges, table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import SERVER, Privilege
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import dropped_tables, table_versions
from lakepact_catalog.store.table_versions import VersionedTable
from lakepact_catalog.store.tables import TableStore, set_aside_in
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.db.engine import Database
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_common.models import parse_identifier
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_contracts import versioned_names
from lakepact_iceberg.metadata.table import Column, Table


@dataclass(frozen=True, slots=True)
class TableOrColumn:
    record: TableRecord
    table: Table | None  # None for a generic table or a volume
    column: Column | None


@dataclass(frozen=True)
class NameResolver:
    database: Database
    access: AccessControl
    warehouses: WarehouseStore
    tables: TableStore
    restrictions: Restrictions
    # Brings the mirror of an upstream table up to date.
    refresh: Callable[[Caller, Warehouse, Identifier], None]

    def warehouse(self, caller: Caller, name: str) -> Warehouse:
        """Returns a warehouse in which the caller has some grant."""
        try:
            warehouse = self.warehouses.find(name)
            self.access.require_visible(caller.principal, warehouse.securable)
        except NotFoundError:
            if caller.principal.unrestricted:
                raise
            raise self.access.not_found(caller.principal, "Warehouse", name[:200]) from None
        return warehouse

    def owned_warehouse(self, caller: Caller, name: str) -> Warehouse:
        warehouse = self.warehouse(caller, name)
        self.access.require(caller.principal, "own", warehouse.securable)
        return warehouse

    def table(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, privilege: Privilege, kind: str = ""
    ) -> TableRecord:
        """Without `kind`, this finds a table, a view, a generic table or a volume alike."""
        if not caller.is_engine:  # Iceberg's routes do it themselves, and fail if they cannot
            self.refresh(caller, warehouse, name)
        record = self.tables.lookup_as(caller, warehouse, name)
        if record is None and caller.is_engine and privilege in ("describe", "read"):
            record = self._old_version(warehouse, name)
        return self.access.authorize_table(caller.principal, privilege, warehouse, name, record, kind)

    def table_or_version(
        self,
        caller: Caller,
        warehouse: Warehouse,
        name: Identifier,
        privilege: Privilege,
        kind: str = "table",
    ) -> tuple[TableRecord, VersionedTable | None]:
        """Like `table`, but also finds a versioned name. The record is then that of the table behind it."""
        if (
            kind in ("", "table")
            and versioned_names.split(name)
            and not self.tables.lookup_as(caller, warehouse, name)
        ):
            with self.database.read() as connection:
                versioned = table_versions.lookup(connection, warehouse, name, self.tables.clock())
            if versioned and authorize_version(self.access, caller, warehouse, versioned, privilege):
                return versioned.record, versioned
        return self.table(caller, warehouse, name, privilege, kind), None

    def table_with_files(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, privilege: Privilege = "read"
    ) -> tuple[TableRecord, VersionedTable | None]:
        """Like `table_or_version`, for a caller who is to get at the files, where no mask or row filter holds."""
        record, versioned = self.table_or_version(caller, warehouse, name, privilege)
        self.restrictions.require_none(caller.principal, warehouse, record)
        return record, versioned

    def unchecked(
        self, warehouse: Warehouse, name: Identifier
    ) -> tuple[TableRecord | None, VersionedTable | None]:
        """Returns whatever an engine can load under a name, without checking any privilege."""
        if record := self.tables.lookup(warehouse, name) or self._old_version(warehouse, name):
            return record, None
        now = self.tables.clock()
        key = identifiers.key(name)
        with self.database.read() as connection:
            if versioned := table_versions.lookup(connection, warehouse, name, now):
                return versioned.record, versioned if versioned.exists else None
            return next(iter(set_aside_in(connection, warehouse, key, key)), None), None

    def _old_version(self, warehouse: Warehouse, name: Identifier) -> TableRecord | None:
        """A version that a rebuild has replaced can be read until it is purged, so that runs can be repeated."""
        if (suffix := table_ids.suffix_in_name(name)) is None:
            return None
        with self.database.read() as connection:
            versions = dropped_tables.old_versions(connection, warehouse, suffix=suffix)
            securables = dropped_tables.securables(connection, warehouse, versions)
        for version, then in zip(versions, securables, strict=True):
            record = version.record
            has_name = fold_path(table_ids.old_version_name(record.name, record.id)) == fold_path(name)
            # If its namespace has been dropped, a new one of that name must not give access to it.
            if has_name and then == privileges.table(warehouse.securable, record.name, record.id):
                return replace(record, name=name)
        return None

    def table_or_column(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, privilege: Privilege
    ) -> TableOrColumn:
        """Resolves NS.TABLE or NS.TABLE.COLUMN. The longest prefix that is a table which the caller sees wins."""
        prefixes = [name[:length] for length in range(min(len(name), identifiers.MAX_LEVELS + 1), 1, -1)]
        securables = self.access.table_securables(warehouse, prefixes)
        allowed = self.access.allows_each(caller.principal, "describe", securables)
        visible = compress(zip(prefixes, securables, strict=True), allowed)
        table_name = next((prefix for prefix, securable in visible if securable.id), name)
        record = self.table(caller, warehouse, table_name, privilege)
        table = None if record.asset else self.tables.metadata_file(warehouse, record).table
        if table_name == name:
            return TableOrColumn(record, table, None)
        column = table.column(name[len(table_name) :]) if table else None
        if column is None:
            raise NotFoundError("Column", format_name(name))
        return TableOrColumn(record, table, column)

    def securable(self, caller: Caller, warehouse_name: str, on: str) -> ResolvedSecurable:
        """Resolves `server`, `role:NAME`, `project:NAME`, `warehouse:NAME`, `namespace:NS` or a table's name."""
        if not on:
            raise BadRequestError("Specify the target, for example table:sales.orders")
        kind, colon, name = on.partition(":")
        kind = kind.lower() if colon or on.lower() == "server" else ""
        if kind == "server":
            return ResolvedSecurable(SERVER)
        if kind in ("role", "project"):
            name = principals.parse_subject(f"role:{name}").removeprefix("role:")
            return ResolvedSecurable(privileges.role(name) if kind == "role" else privileges.project(name))
        warehouse = self.warehouse(caller, name if kind == "warehouse" else warehouse_name)
        if kind in ("warehouse", "namespace"):
            namespace = parse_identifier(name) if kind == "namespace" else ()
            return ResolvedSecurable(
                privileges.namespace(warehouse.securable, namespace), warehouse, namespace
            )
        table = parse_identifier(name if kind in ("table", "view", "volume") else on)
        self.refresh(caller, warehouse, table)
        (securable,) = self.access.table_securables(warehouse, [table])
        return ResolvedSecurable(securable, warehouse, table)
