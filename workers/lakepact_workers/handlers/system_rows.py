"""Reads the rows of the `system` tables from the catalog's own state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.identifiers import SYSTEM_NAMESPACE
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.store import audit_log, check_history, tables, tags, usage
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.models import to_datetime
from lakepact_common.names import format_name
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import Event

# On PostgreSQL a lower id can appear after a higher one, for as long as a transaction takes.
_SETTLE_SECONDS = 30

SystemRow = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class SystemTable:
    name: str
    columns: str  # separated by spaces: NAME for a string, otherwise NAME:TYPE
    # An append-only table yields the rows after the given position.
    rows: Callable[[int], Iterator[SystemRow]]
    is_append_only: bool = False  # its first column counts up


@dataclass(frozen=True)
class SystemRows:
    log: EventLog
    warehouses: WarehouseStore
    contracts: ContractReader
    usage: UsageRecorder

    def definitions(self) -> list[SystemTable]:
        return [
            SystemTable(
                "tables",
                "id warehouse namespace name kind uuid metadata_location version:long created_at:timestamptz tags",
                lambda _: self._tables(),
            ),
            SystemTable(
                "usage",
                "table_id warehouse table_name actor engine loads:long scans:long commits:long "
                "last_read:timestamptz last_write:timestamptz",
                lambda _: self._usage(),
            ),
            SystemTable(
                "contracts",
                "warehouse id version status owner table_name signers deadline:timestamptz",
                lambda _: self._contracts(),
            ),
            SystemTable(
                "promise_history",
                "warehouse contract table_name rule promise state started_at:timestamptz ended_at:timestamptz",
                lambda _: self._promise_history(),
            ),
            SystemTable(
                "events",
                "position:long id time:timestamptz type warehouse subject actor data",
                self._events,
                is_append_only=True,
            ),
            SystemTable(
                "audit",
                "id:long time:timestamptz actor action warehouse object detail",
                self._audit,
                is_append_only=True,
            ),
        ]

    def _tables(self) -> Iterator[SystemRow]:
        table_records = tables.table_records
        for warehouse in self.warehouses.list_all():
            query = select(table_records).where(
                table_records.c.warehouse_id == warehouse.id, ~tables.within((SYSTEM_NAMESPACE,))
            )
            after = ""
            while True:
                with self.log.database.read() as connection:
                    page = connection.execute(
                        query.where(table_records.c.key > after).order_by(table_records.c.key).limit(1000)
                    ).all()
                    tagged = tags.by_securable(connection, [f"table:{row.id}" for row in page])
                if not page:
                    break
                for row in page:
                    yield (
                        row.id,
                        warehouse.name,
                        format_name(row.name[:-1]),
                        row.name[-1],
                        row.kind,
                        row.uuid,
                        row.metadata_location,
                        row.version,
                        to_datetime(row.created_at),
                        ", ".join(sorted({tag.tag for tag in tagged.get(f"table:{row.id}", ())})),
                    )
                after = page[-1].key

    def _usage(self) -> Iterator[SystemRow]:
        self.usage.flush()
        table_records = tables.table_records
        counts = usage.usage
        warehouse_names = {warehouse.id: warehouse.name for warehouse in self.warehouses.list_all()}
        table_ids = select(counts.c.entry_id).distinct().order_by(counts.c.entry_id).limit(500)
        uses = select(counts, table_records.c.name, table_records.c.warehouse_id).join(
            table_records, table_records.c.id == counts.c.entry_id
        )
        after = ""
        while True:
            with self.log.database.read() as connection:
                if not (
                    page := list(connection.execute(table_ids.where(counts.c.entry_id > after)).scalars())
                ):
                    return
                rows = connection.execute(
                    uses.where(counts.c.entry_id.in_(page)).order_by(*counts.primary_key)
                ).all()
            for row in rows:
                yield (
                    row.entry_id,
                    warehouse_names.get(row.warehouse_id),
                    format_name(row.name),
                    row.actor,
                    row.engine,
                    row.loads,
                    row.scans,
                    row.commits,
                    to_datetime(row.read_at) if row.read_at else None,
                    to_datetime(row.written_at) if row.written_at else None,
                )
            after = page[-1]

    def _contracts(self) -> Iterator[SystemRow]:
        for warehouse in self.warehouses.list_all():
            after = ""
            while page := self.contracts.list_after(SYSTEM_CALLER, warehouse, after, 200):
                for state in (stored.state for stored in page):
                    contract = state.contract
                    deadline = to_datetime(state.notice.deadline) if state.notice else None
                    for table in [format_name(table.name) for table in contract.tables] or [""]:
                        yield (
                            warehouse.name,
                            contract.id,
                            contract.version,
                            state.stage,
                            contract.owner,
                            table,
                            ", ".join(state.signers),
                            deadline,
                        )
                after = page[-1].state.contract.id

    def _promise_history(self) -> Iterator[SystemRow]:
        warehouse_names = {warehouse.id: warehouse.name for warehouse in self.warehouses.list_all()}
        after = 0
        while True:
            with self.log.database.read() as connection:
                if not (page := check_history.list_after(connection, after, 1000)):
                    return
            for row in page:
                yield (
                    warehouse_names.get(row.warehouse_id),
                    row.contract,
                    format_name(row.name),
                    row.rule,
                    row.promise,
                    row.state,
                    to_datetime(row.started_at),
                    to_datetime(row.ended_at) if row.ended_at else None,
                )
            after = page[-1].id

    def _events(self, after: int) -> Iterator[SystemRow]:
        self.log.head()  # this numbers the newest events
        while page := self.log.read(max(after, self.log.trimmed()), 1000):
            for event in (Event.parse(record.body) for record in page):
                data = event.data
                if data.namespace[:1] != [SYSTEM_NAMESPACE]:  # or each refresh would give the next one work
                    yield (
                        int(event.position),
                        event.id,
                        event.time,
                        event.type,
                        data.warehouse,
                        event.subject,
                        data.actor,
                        data.model_dump_json(),
                    )
            after = page[-1].position

    def _audit(self, after: int) -> Iterator[SystemRow]:
        audit = audit_log.audit
        settled_at = self.log.clock() - (0 if self.log.database.is_sqlite else _SETTLE_SECONDS)
        while True:
            with self.log.database.read() as connection:
                page = connection.execute(
                    select(audit).where(audit.c.id > after).order_by(audit.c.id).limit(1000)
                ).all()
            if not page:
                return
            for row in page:
                if row.noted_at > settled_at:
                    return
                if not (
                    row.actor == SYSTEM_CALLER.actor and row.object.partition(".")[0] == SYSTEM_NAMESPACE
                ):
                    yield (
                        row.id,
                        to_datetime(row.at),
                        row.actor,
                        row.action,
                        row.warehouse,
                        row.object,
                        row.detail,
                    )
            after = page[-1].id
