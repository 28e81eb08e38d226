"""Finds tables by name, column, tag or owner, and describes one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit import quarantine_table
from lakepact_catalog.model import principals, privileges, table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_views import ContractView
from lakepact_catalog.services.paging import describable_tables
from lakepact_catalog.store import policies, search_index, tables, tags
from lakepact_catalog.store.policies import PolicyName
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import BadRequestError
from lakepact_common.models import ResponseModel, parse_identifier, to_datetime
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import renames
from lakepact_contracts.lifecycle import ContractState
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.table import Table

MAX_TERM_LENGTH = 200
_POLICIES: tuple[PolicyName, ...] = ("protected", "residency", "maintenance", "contract-lock")


class TableSummary(ResponseModel):
    name: str
    namespace: str
    kind: str
    tags: list[str]


class TableList(ResponseModel):
    tables: list[TableSummary]
    next: str | None


class ColumnView(ResponseModel):
    name: str
    type: str
    required: bool
    doc: str | None
    tags: list[str]
    promised_by: list[str]


class RebuildView(ResponseModel):
    actor: str
    deadline: datetime
    contracts: list[str]
    was_refused: bool
    """Whether a contract has refused one of its commits."""

    @classmethod
    def of(cls, record: TableRecord, now: float) -> "RebuildView | None":
        if (rebuild := record.rebuild) is None or now >= rebuild.deadline:
            return None
        return cls(
            actor=rebuild.actor,
            deadline=to_datetime(rebuild.deadline),
            contracts=list(rebuild.contracts),
            was_refused=rebuild.was_refused,
        )


class TableDetail(TableSummary):
    location: str
    columns: list[ColumnView]
    contracts: list[ContractView]
    hidden_contracts: int
    """How many more are in force that the caller may not see, because they also cover other tables."""
    policies: dict[str, Any]
    """The nearest of each policy: protected, residency, maintenance and contract-lock."""
    rebuild: RebuildView | None
    """The rebuild that is in progress."""
    quarantine: str | None
    """The name of the table that has its failing rows."""


@dataclass(frozen=True)
class SearchService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    contracts: ContractReader

    def search(
        self, caller: Caller, warehouse_name: str, terms: Mapping[str, str], after: str, limit: int
    ) -> TableList:
        """The keys of `terms` are text, name, column, tag, owner and namespace. A table must match all of them."""
        words = {key: term.strip()[:MAX_TERM_LENGTH] for key, term in terms.items() if key != "namespace"}
        namespace = parse_identifier(terms["namespace"]) if terms.get("namespace", "").strip() else ()
        query = search_index.SearchQuery(**words, namespace=namespace)
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        owned_ids = self._owned_by(query.owner)

        def fetch(after: Identifier, limit: int) -> list[TableRecord]:
            with self.log.database.read() as connection:
                return search_index.search(connection, warehouse, query, owned_ids, after, limit)

        records, next_page = describable_tables(self.access, caller, warehouse, fetch, after, limit)
        with self.log.database.read() as connection:
            tagged = tags.by_securable(
                connection, {key for record in records for key in _tag_targets(record)}
            )
        summaries = [
            _summary(record, {tag.tag for key in _tag_targets(record) for tag in tagged.get(key, ())})
            for record in records
        ]
        return TableList(tables=summaries, next=next_page)

    def describe(self, caller: Caller, warehouse_name: str, name: Identifier) -> TableDetail:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "describe")
        table = None if record.asset else self.tables.metadata_file(warehouse, record).table
        visible, hidden = self.contracts.visible_and_hidden(caller, warehouse, record.name)
        states = [stored.state for stored in visible]
        securable = privileges.table(warehouse.securable, record.name, record.id)
        with self.log.database.read() as connection:
            effective = {policy: policies.effective(connection, policy, securable) for policy in _POLICIES}
            tagged = tags.by_securable(connection, [ancestor.key for ancestor in securable.ancestors()])
            source = (
                tables.by_id(connection, source_id) if (source_id := table_ids.source_of(record.id)) else None
            )
        if source and table and (inherited := tagged.get(f"table:{source.id}")):
            source_table = self.tables.metadata_file(warehouse, source).table
            tagged[f"table:{source.id}"] = list(tags.for_derived(inherited, source_table, table))
        tags_by_column: dict[str, set[str]] = {}
        for own_tags in tagged.values():
            for tag in own_tags:
                tags_by_column.setdefault(tag.column, set()).add(tag.tag)
        return TableDetail(
            **dict(_summary(record, tags_by_column.get("", ()))),
            location=table.metadata["location"] if table else record.metadata_location,
            columns=_columns(record.name, table, tags_by_column, states) if table else [],
            contracts=[ContractView.of(state, self.log.clock()) for state in states],
            hidden_contracts=hidden,
            policies={policy: next(iter(values.values())) for policy, values in effective.items() if values},
            rebuild=RebuildView.of(record, self.log.clock()),
            quarantine=self._quarantine(warehouse, record),
        )

    def _quarantine(self, warehouse: Warehouse, record: TableRecord) -> str | None:
        with suppress(BadRequestError):  # the name would be too long
            held = self.tables.lookup(warehouse, quarantine_table.name_for(record.name))
            if held and quarantine_table.belongs_to(held, record.id):
                return format_name(held.name)
        return None

    def _owned_by(self, owner: str) -> list[str]:
        """Returns the ids of the tables on which a subject has been granted `own` directly."""
        if not owner or not self.access.auth_enabled:
            return []
        subject = principals.parse_subject(owner)
        table_ids = sorted(self.access.authorizer.granted_ids(Principal(subject), "table"))[:10_000]
        grants = self.access.authorizer.grants([Securable("table", table_id, "") for table_id in table_ids])
        return [grant.target.id for grant in grants if grant.subject == subject and grant.privilege == "own"]


def _tag_targets(record: TableRecord) -> list[str]:
    return [f"table:{table_id}" for table_id in (record.id, table_ids.source_of(record.id)) if table_id]


def _summary(record: TableRecord, table_tags: Iterable[str]) -> TableSummary:
    return TableSummary(
        name=format_name(record.name),
        namespace=format_name(record.name[:-1]),
        kind=record.kind,
        tags=sorted(table_tags),
    )


def _columns(
    name: Identifier, table: Table, tags_by_column: dict[str, set[str]], states: list[ContractState]
) -> list[ColumnView]:
    promised_by: dict[int, list[str]] = {}
    for state in states:
        for column_id in _promised_ids(name, table, state) if state.binding else ():
            promised_by.setdefault(column_id, []).append(state.contract.id)
    return [
        ColumnView(
            name=column.name,
            type=column.type,
            required=column.required,
            doc=column.doc,
            tags=sorted(tags_by_column.get(tags.column_key(table, column), ())),
            promised_by=promised_by.get(column.id, []),
        )
        for column in table.columns.values()
    ]


def _promised_ids(name: Identifier, table: Table, state: ContractState) -> set[int]:
    """A waiting revision counts, because commits are checked against it too."""
    return {
        column.id
        for contract in state.contracts
        if (promises := contract.table(name))
        for promise in promises.columns
        if (column := renames.find(table, promise.path, promises))
    }
