"""Decides which column masks and row filters bind a reader, and keeps such a reader from the table's files."""

import time
from collections.abc import Iterable

from lakepact_catalog.auth.access_control import ALLOW_CACHE_SECONDS, AccessControl
from lakepact_catalog.auth.policy_columns import ColumnHistory, Coverage
from lakepact_catalog.model import privileges, table_ids
from lakepact_catalog.model.data_policies import DataPolicy, MaskMethod, Restriction, RowFilter
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import SERVER, Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import contracts, data_policies, table_versions, tables, tags
from lakepact_catalog.store.table_versions import VersionedTable
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import AccessDeniedError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, format_name
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.table import Column


class Restrictions:
    """Writers hold a table's files, and an engine with `impersonate` can act as a writer. No policy binds either."""

    def __init__(self, log: EventLog, access: AccessControl, table_store: TableStore) -> None:
        self._database = log.database
        self._clock = log.clock
        self._access = access
        self._tables = table_store
        self._policies: dict[str, tuple[float, list[DataPolicy]]] = {}

    def is_cached_free(self, principal: Principal, warehouse: Warehouse, table: Securable) -> bool:
        """Returns True if no policy is known to bind the principal. It does no I/O."""
        until, policies = self._policies.get(warehouse.id, (0, []))
        has_none = time.monotonic() < until and not policies
        return has_none or self._access.is_cached_allow(principal, "write", table)

    def clear_cache(self) -> None:
        self._policies = {}

    def may_bind(self, principal: Principal, warehouse: Warehouse) -> bool:
        """Returns False if no policy binds the principal on any table, which spares looking one up."""
        return not principal.unrestricted and bool(self._of_warehouse(warehouse))

    def binding(self, principal: Principal, warehouse: Warehouse, table: Securable) -> list[DataPolicy]:
        """Returns the policies that would bind the principal if they covered the table."""
        policies = [] if principal.unrestricted else self._of_warehouse(warehouse)
        if not policies or self._access.allows(principal, "write", table):
            return []
        if self._access.allows(principal, "impersonate", SERVER):
            return []
        subjects = self._subjects(principal)
        return [policy for policy in policies if subjects.isdisjoint(policy.exempt)]

    def on(
        self,
        principal: Principal,
        warehouse: Warehouse,
        record: TableRecord,
        versioned: VersionedTable | None = None,
    ) -> Restriction | None:
        """Returns None if the principal may see all of the table. Filters use the columns' names in `versioned`."""
        securable = privileges.table(warehouse.securable, record.name, record.id)
        policies = self.binding(principal, warehouse, securable)
        coverages = self._coverages(policies, warehouse, record) if policies else []
        covering = [
            (policy, coverage) for policy, coverage in zip(policies, coverages, strict=True) if coverage
        ]
        if not covering:
            return None
        names = tuple(policy.name for policy, _ in covering)
        if record.asset:
            return Restriction(names, {}, (RowFilter(),))
        table = self._tables.metadata_file(warehouse, record).table
        history = ColumnHistory(table, self._version_schemas(warehouse, record))
        shown = table.with_schema(versioned.schema(table)) if versioned else table
        masks: dict[str, MaskMethod] = {}
        filters: list[RowFilter] = []
        subjects = self._subjects(principal) if any(policy.kind == "filter" for policy, _ in covering) else ()
        for policy, coverage in covering:
            columns = history.covered(coverage)
            if policy.kind == "mask":
                for column in history.columns if coverage.whole else columns:
                    _add_mask(masks, column, policy.method)
            else:
                ids = {column.id for column in columns}
                current = [column for column in shown.columns.values() if column.id in ids]
                filters += _filters(current, _allowed_values(policy, principal, subjects))
        known = frozenset(fold_case(column.path[0]) for column in history.columns)
        return Restriction(names, masks, tuple(filters), known)

    def _coverages(
        self, policies: list[DataPolicy], warehouse: Warehouse, record: TableRecord
    ) -> list[Coverage]:
        """Returns the part of the table that each policy covers. A derived table has its source's tags too."""
        own_tags = self._tags(warehouse, record)
        own = [Coverage.of(own_tags, policy.tag_keys) for policy in policies]
        if not (source_ids := table_ids.lineage(record.id)[1:]):
            return own
        with self._database.read() as connection:
            source = tables.by_id(connection, source_ids[0])
        if source is None:
            inherited = self._from_dropped_source(policies, record, source_ids)
        else:
            history = ColumnHistory(self._tables.metadata_file(warehouse, source).table)
            properties = self._tables.metadata_file(warehouse, record).table.properties
            same_ids = properties.get(table_ids.SOURCE_UUID_PROPERTY) == source.uuid
            inherited = [
                history.for_derived(each, same_ids) for each in self._coverages(policies, warehouse, source)
            ]
        return list(map(Coverage.__or__, own, inherited))

    def _from_dropped_source(
        self, policies: list[DataPolicy], record: TableRecord, source_ids: list[str]
    ) -> list[Coverage]:
        """Nothing says any more which columns were covered, so a policy covers all of them or none.

        Every policy covers a leftover. An old version that is a table again may be in use, so it goes by the tags.
        """
        with self._database.read() as connection:
            is_in_use = table_ids.is_old_version(record.id) and tables.by_id(connection, record.id)
            source_tags = tags.of_target(connection, f"table:{source_ids[0]}")
        if not is_in_use or source_ids[1:]:
            return [Coverage(whole=True) for _ in policies]
        return [Coverage(whole=bool(Coverage.of(source_tags, policy.tag_keys))) for policy in policies]

    def require_none(self, principal: Principal, warehouse: Warehouse, record: TableRecord) -> None:
        """Refuses whatever would give a restricted reader the table's files, or facts about its hidden values."""
        if restriction := self.on(principal, warehouse, record):
            raise denial(principal, record, restriction)

    def require_none_on(
        self, principal: Principal, warehouse: Warehouse, names: Iterable[Identifier]
    ) -> None:
        """Passes over the tables that do not exist or cannot be read at all, which get an error of their own."""
        for record in self._existing(principal, warehouse, names).values():
            if self._access.allows(
                principal, "read", privileges.table(warehouse.securable, record.name, record.id)
            ):
                self.require_none(principal, warehouse, record)

    def restricted_among(
        self, principal: Principal, warehouse: Warehouse, names: Iterable[Identifier]
    ) -> set[Identifier]:
        records = self._existing(principal, warehouse, names)
        return {name for name, record in records.items() if self.on(principal, warehouse, record)}

    def _existing(
        self, principal: Principal, warehouse: Warehouse, names: Iterable[Identifier]
    ) -> dict[Identifier, TableRecord]:
        if not self.may_bind(principal, warehouse):
            return {}
        return {name: record for name in names if (record := self._tables.lookup(warehouse, name))}

    def _of_warehouse(self, warehouse: Warehouse) -> list[DataPolicy]:
        cache = self._policies  # so that a list which was read before a change is not kept after it
        now = time.monotonic()
        until, policies = cache.get(warehouse.id, (0, []))
        if now >= until:
            with self._database.read() as connection:
                policies = data_policies.list_all(connection, warehouse)
            cache[warehouse.id] = (now + ALLOW_CACHE_SECONDS, policies)
        return policies

    def _subjects(self, principal: Principal) -> set[str]:
        roles = self._access.authorizer.granted_ids(principal, "role") if principal.shared is None else ()
        return {*principal.subjects, *(f"role:{name}" for name in roles)}

    def _tags(self, warehouse: Warehouse, record: TableRecord) -> list[tags.Tag]:
        """A contract's tags are also read from the contract, because a worker stores them only a moment later."""
        namespace = privileges.namespace(warehouse.securable, record.name[:-1])
        keys = [f"table:{record.id}", *(ancestor.key for ancestor in namespace.ancestors())]
        with self._database.read() as connection:
            stored = tags.by_securable(connection, keys)
            governing = [] if record.asset else contracts.governing(connection, warehouse, record.name)
        found = [tag for own in stored.values() for tag in own]
        for contract in governing:
            table = self._tables.metadata_file(warehouse, record).table
            for version in contract.state.contracts:  # even past a deadline, until a worker has stored that
                if promises := version.table(record.name):
                    found += tags.of_contract(table, promises)
        return found

    def _version_schemas(self, warehouse: Warehouse, record: TableRecord) -> list[Json]:
        if record.kind != "table":
            return []
        with self._database.read() as connection:
            versions = table_versions.of_table(connection, warehouse, record, self._clock())
        table = self._tables.metadata_file(warehouse, record).table
        majors = {version.major for version in versions}
        return [VersionedTable(record, major, versions).schema(table) for major in majors]


def denial(principal: Principal, record: TableRecord, restriction: Restriction) -> AccessDeniedError:
    name = format_name(record.name)
    policies = f"polic{'ies' if restriction.policies[1:] else 'y'} {', '.join(restriction.policies)}"
    if principal.shared is not None:
        advice = "Ask whoever shared it."
    elif record.asset:
        advice = "Ask an owner of the warehouse for an exemption."
    else:
        advice = (
            "Query it through Trino, or in the console's preview. Both apply the masks and the row filters. "
            "An owner of the warehouse can exempt you."
        )
    return AccessDeniedError(
        f"{principal.name} may see only part of {name}, under the {policies}, and this needs all of it. {advice}",
        f"table {name}",
    )


def _add_mask(masks: dict[str, MaskMethod], column: Column, method: MaskMethod) -> None:
    """Only top-level text can be masked in part. Two different masks could together show more than either."""
    name = fold_case(column.path[0])
    if column.type != "string" or column.parent is not None or masks.get(name, method) != method:
        method = "null"
    masks[name] = method


def _allowed_values(policy: DataPolicy, principal: Principal, subjects: Iterable[str]) -> set[str]:
    values = {value for subject in subjects for value in policy.allow.get(subject, ())}
    return values | {principal.name} if policy.match_user else values


def _filters(columns: list[Column], values: set[str]) -> list[RowFilter]:
    """A filter that has no column to look at keeps no row."""
    if not columns or any(column.parent is not None for column in columns):
        return [RowFilter()]
    return [RowFilter.of(column.path[0], column.type, values) for column in columns]
