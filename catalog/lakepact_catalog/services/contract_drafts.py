"""Lists tables with the contracts that they have, and drafts contracts for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, count

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import identifiers, principals, privileges, table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services import data_profiles
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_requests import check_address
from lakepact_catalog.services.contract_views import ContractSource
from lakepact_catalog.services.data_work import data_work
from lakepact_catalog.services.paging import describable_tables
from lakepact_catalog.store import contracts, inventory, namespaces
from lakepact_catalog.store.tables import TableStore
from lakepact_common import addresses
from lakepact_common.models import LongStr, RequestModel, ResponseModel, parse_identifier
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.generate import documents, from_table
from lakepact_contracts.generate.documents import ContractOwner
from lakepact_contracts.generate.from_table import DataProfile
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.table import Table

_ADDRESS_PROPERTIES = ("owner.email", "owner_email", "contact", "email", "owner")
_OWNER_KINDS = ("group", "role", "user", "client")  # a team outlasts a person, and a person answers mail


class DraftRequest(RequestModel):
    owner: LongStr = ""
    """The owning team. By default it comes from the `owner` property or from the grants."""
    notify: LongStr = ""
    """An e-mail address or a webhook URL for the owner's alerts."""


class ListedContract(ResponseModel):
    id: str
    version: str
    status: str


class ListedTable(ResponseModel):
    name: str
    kind: str
    """table or view."""
    derived: bool
    """Whether the catalog made it from another table, as it makes a quarantine."""
    contracts: list[ListedContract]


class Inventory(ResponseModel):
    tables: list[ListedTable]
    next: str | None


@dataclass(frozen=True, slots=True)
class DraftBasis:
    """A table, and what is known about it that a first contract could use."""

    name: Identifier
    table: Table
    ownership: ContractOwner
    profile: DataProfile


@dataclass(frozen=True)
class ContractDraftService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    reader: ContractReader
    checker: DataChecker

    def list_tables(
        self, caller: Caller, warehouse_name: str, namespace: str, after: str, limit: int
    ) -> Inventory:
        """Lists the tables and views at any depth below a namespace, or in the whole warehouse."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        parent = parse_identifier(namespace) if namespace else ()
        if parent:
            self.access.require_visible(caller.principal, privileges.namespace(warehouse.securable, parent))
            with self.log.database.read() as connection:
                namespaces.find(connection, warehouse, parent)

        def fetch(after: Identifier, limit: int) -> list[TableRecord]:
            with self.log.database.read() as connection:
                return inventory.tables_and_views(connection, warehouse, parent, after, limit)

        records, next_page = describable_tables(self.access, caller, warehouse, fetch, after, limit)
        by_table = self._contracts_by_table(caller, warehouse, [record.name for record in records])
        listed = [
            ListedTable(
                name=format_name(record.name),
                kind=record.kind,
                derived=bool(table_ids.source_of(record.id)),
                contracts=by_table.get(identifiers.key(record.name), []),
            )
            for record in records
        ]
        return Inventory(tables=listed, next=next_page)

    def draft(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: DraftRequest | None = None
    ) -> ContractSource:
        """Returns a contract that promises a table's current schema. With `read`, it also suggests value rules."""
        basis = self.basis(caller, warehouse_name, name, request or DraftRequest(), reads_data=True)
        return ContractSource(
            source=from_table.draft(basis.name, basis.table, basis.ownership, basis.profile)
        )

    def unused_id(self, caller: Caller, warehouse_name: str, name: Identifier) -> str:
        """Returns an id for another contract of a table. A file with an id that is in use revises that contract."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        first = documents.contract_id(name)
        candidates = chain([first], (f"{first[:190]}-{number}" for number in count(2)))
        with self.log.database.read() as connection:
            return next(key for key in candidates if contracts.lookup(connection, warehouse, key) is None)

    def basis(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: DraftRequest, reads_data: bool
    ) -> DraftBasis:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "describe")
        check_address(request.notify)
        table = self.tables.metadata_file(warehouse, record).table
        securable = privileges.table(warehouse.securable, record.name, record.id)
        properties = [table.properties, *self._namespace_properties(caller, warehouse, record.name[:-1])]
        named_owners = (entries.get("owner", "").strip() for entries in properties)
        owner = request.owner.strip() or next(filter(None, named_owners), "")
        owner = owner or self._granted_owner(caller, securable)
        notify = request.notify or _first_email([{"owner": owner}, *properties])
        profile = self._profile(caller, warehouse, record, table) if reads_data else DataProfile()
        return DraftBasis(record.name, table, ContractOwner(owner, notify), profile)

    def _contracts_by_table(
        self, caller: Caller, warehouse: Warehouse, names: list[Identifier]
    ) -> dict[str, list[ListedContract]]:
        permissions = self.reader.permissions(caller, warehouse)
        with self.log.database.read() as connection:
            contract_ids = sorted(inventory.bound_contract_ids(connection, warehouse, names))
            stored_states = [contracts.find(connection, warehouse, key).state for key in contract_ids]
        by_table: dict[str, list[ListedContract]] = {}
        for stored in filter(permissions.can_see, stored_states):
            state = lifecycle.as_of(stored, self.log.clock())
            listed = ListedContract(id=state.contract.id, version=state.contract.version, status=state.stage)
            for key in {
                identifiers.key(table.name) for version in state.contracts for table in version.tables
            }:
                by_table.setdefault(key, []).append(listed)
        return by_table

    def _profile(
        self, caller: Caller, warehouse: Warehouse, record: TableRecord, table: Table
    ) -> DataProfile:
        if table.main is None:
            return DataProfile()
        securable = privileges.table(warehouse.securable, record.name, record.id)
        if not self.access.allows(caller.principal, "read", securable):
            return data_profiles.UNREAD
        if self.resolver.restrictions.on(caller.principal, warehouse, record):
            return data_profiles.RESTRICTED
        with data_work("No draft was made"):
            files = self.tables.file_reader(warehouse, record.id)
            return data_profiles.profile(self.checker, files, record.name, table)

    def _namespace_properties(
        self, caller: Caller, warehouse: Warehouse, name: Identifier
    ) -> list[dict[str, str]]:
        """Returns the properties of the namespace and its parents that the caller may describe, nearest first."""
        names = [
            name[:depth]
            for depth in range(len(name), 0, -1)
            if self.access.allows(
                caller.principal, "describe", privileges.namespace(warehouse.securable, name[:depth])
            )
        ]
        with self.log.database.read() as connection:
            return [namespaces.find(connection, warehouse, parent).properties for parent in names]

    def _granted_owner(self, caller: Caller, table: Securable) -> str:
        """Looks only at objects that the caller can see, whose owners any denial would name too."""
        targets = [target for target in table.ancestors() if target.kind in ("table", "namespace")]
        is_visible = self.access.can_see(caller.principal, targets)
        visible = [target for target, allowed in zip(targets, is_visible, strict=True) if allowed]
        ranked = [
            (_OWNER_KINDS.index(grant.subject.partition(":")[0]), visible.index(grant.target), grant.subject)
            for grant in self.access.authorizer.grants(visible)
            if grant.privilege == "own"
        ]
        if not ranked:
            return ""
        kind, _, name = (subject := min(ranked)[2]).partition(":")
        return principals.display_name(subject) if kind == "client" else name


def _first_email(properties: list[Mapping[str, str]]) -> str:
    """A webhook's URL is never taken from a property, because it may be a secret."""
    for entries in properties:
        for key in _ADDRESS_PROPERTIES:
            if (address := addresses.parse(entries.get(key, ""))) and address.kind == "email":
                return address.target
    return ""
