"""Keeps the search index current. Events mark tables as stale, and one job for each warehouse indexes them."""

from dataclasses import dataclass

from sqlalchemy import Column, ForeignKey, Table, delete, select

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit.change_summary import SCHEMA_KINDS
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services import search_terms
from lakepact_catalog.store import contracts, search_index, tables
from lakepact_catalog.store.protecting_tags import TagKeeper
from lakepact_catalog.store.search_index import IndexedTable
from lakepact_catalog.store.tables import TableStore
from lakepact_common.db.engine import Key, metadata, put
from lakepact_common.errors import DamagedMetadataError
from lakepact_common.logs import logger
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import CommitData, ContractData, Event
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch
from lakepact_workers.queue.jobs import Job

JOB_KIND = "index"
_TABLES_PER_RUN = 200

stale = Table(
    "stale",
    metadata,
    Column("entry_id", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    # So that the job does not clear a mark that was made while it ran.
    Column("event_id", Key, nullable=False),
)


def on_events(batch: EventBatch) -> None:
    marks = {
        event.data.table_id: event.id
        for event in batch.events
        if event.data.table_id and _changes_terms(event)
    }
    for table_id, event_id in sorted(marks.items()):
        put(batch.connection, stale, entry_id=table_id, warehouse_id=batch.warehouse.id, event_id=event_id)
    if marks:
        jobs.schedule_by(batch.connection, batch.warehouse.id, JOB_KIND, batch.warehouse.id, {}, batch.now)


@dataclass(frozen=True)
class SearchIndexer:
    log: EventLog
    access: AccessControl
    tables: TableStore

    def index_stale_tables(self, warehouse: Warehouse, job: Job) -> None:
        with self.log.database.read() as connection:
            marks = connection.execute(
                select(stale).where(stale.c.warehouse_id == warehouse.id).limit(_TABLES_PER_RUN)
            ).all()
            records = tables.by_ids(connection, [mark.entry_id for mark in marks])
        indexed = []
        for record in records:
            try:
                if not record.asset:
                    indexed.append(self._extract(warehouse, record))
            except DamagedMetadataError as error:
                logger.warning("a table is left out of the index", cause=error.message)
        with self.log.database.write() as connection:
            for mark in sorted(marks):
                connection.execute(
                    delete(stale).where(stale.c.entry_id == mark.entry_id, stale.c.event_id == mark.event_id)
                )
            keeper = TagKeeper(connection, warehouse, self.access.denying_tags)
            for table in indexed:
                search_index.save(connection, table, keeper)
            jobs.finish(connection, job, self.log.clock() if len(marks) == _TABLES_PER_RUN else None)

    def _extract(self, warehouse: Warehouse, record: TableRecord) -> IndexedTable:
        table = self.tables.metadata_file(warehouse, record).table
        with self.log.database.read() as connection:
            governing = contracts.governing(connection, warehouse, record.name)
        return search_terms.extract(record, table, [stored.state.contract for stored in governing])


def _changes_terms(event: Event) -> bool:
    verb = event.type.rpartition(".")[2]
    if isinstance(event.data, CommitData):
        kinds = {change.kind for change in event.data.changes}
        return verb in ("created", "renamed") or not kinds.isdisjoint(
            {"query-changed", "table-replaced", *SCHEMA_KINDS}
        )
    return isinstance(event.data, ContractData) and verb in ("drafted", "activated", "retired")
