"""Schedules the checks that a commit cannot finish: those about time, those of whole tables, and large data."""

import zlib
from dataclasses import dataclass

from sqlalchemy import Column, Connection, Double, ForeignKey, Table, select, update

from lakepact_catalog.commit.change_summary import SCHEMA_KINDS
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services.findings import RETRY_SECONDS
from lakepact_catalog.services.monitoring import ContractMonitor
from lakepact_catalog.store import check_results, contracts, tables
from lakepact_catalog.store.tables import TableStore
from lakepact_common.db.engine import Database, Key, insert_new, metadata
from lakepact_common.names import Identifier
from lakepact_events.row_changes import DATA_KINDS
from lakepact_events.types import ContractData
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch, changes_on_main, table_key, table_of
from lakepact_workers.queue.jobs import Job

DATA_JOB_KIND = "check"
FRESHNESS_JOB_KIND = "freshness"
_DATA_LANES = 4  # a data check reads a whole table, so only a few run at once
_UNAWAITED = "unawaited "  # in front of the key of a check that triggers need not wait for
_RETRY_FACTOR = 100  # a check that is repeated takes at most a hundredth of a lane's time

watched = Table(
    "watched",
    metadata,
    Column("key", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    Column("since", Double, nullable=False),
    Column("changed_at", Double),  # when the table that now has the name last got new rows, if that is known
)


def on_events(batch: EventBatch) -> None:
    to_check: set[Identifier] = set()
    data_changed: set[Identifier] = set()
    newly_named: set[Identifier] = set()
    first_rows: set[Identifier] = set()
    reshaped: set[Identifier] = set()  # their columns have changed, or their names are now free
    for event in batch.events:
        if (
            isinstance(event.data, ContractData)
            and event.data.name
            and event.type.endswith((".activated", ".retired"))
        ):
            to_check.add(table_of(event))
            _start_watching(batch, table_of(event), event.time.timestamp())
    for event, commit in batch.commits():
        if commit.unchecked or commit.checked_after or commit.failing:
            to_check.add(table_of(event))
        if any(change.kind in DATA_KINDS for change in changes_on_main(commit)):
            data_changed.add(table_of(event))
        if event.type.endswith((".created", ".renamed")) or commit.registered:
            newly_named.add(table_of(event))
        if any(change.snapshot_id and not change.previous_snapshot_id for change in changes_on_main(commit)):
            first_rows.add(table_of(event))
        if event.type.endswith((".dropped", ".renamed")) or any(
            change.kind in SCHEMA_KINDS for change in commit.changes
        ):
            reshaped.add((*commit.namespace, commit.name))
    to_check |= contracts.dependents(batch.connection, batch.warehouse, data_changed | newly_named | reshaped)
    # A commit to a table with an open finding may be its repair.
    to_check |= check_results.with_open_findings(
        batch.connection, batch.warehouse, (data_changed | reshaped) - to_check, "data"
    )
    if batch.warehouse.upstream:
        committed = {table_of(event) for event, _ in batch.commits()}
        to_check |= check_results.with_open_findings(batch.connection, batch.warehouse, committed, "bypass")
    traces = {table_of(event): event.traceparent for event, _ in batch.commits()}
    for name in sorted(to_check):
        _schedule_data_check(
            batch.connection, batch.warehouse, name, batch.now, traceparent=traces.get(name, "")
        )
    # A promise's history starts with its first check, though this data has passed at its commit.
    for name in sorted(
        contracts.governed(batch.connection, batch.warehouse, (first_rows | newly_named) - to_check)
    ):
        _schedule_data_check(batch.connection, batch.warehouse, name, batch.now, _UNAWAITED)
    if data_changed or newly_named or reshaped:
        _recheck_freshness(batch, data_changed | reshaped, newly_named)


@dataclass(frozen=True)
class SloChecker:
    database: Database
    tables: TableStore
    monitor: ContractMonitor

    def check_data(self, warehouse: Warehouse, job: Job) -> None:
        """Time passes without a commit, and a grant, a plug-in or the storage may come back without one."""
        name = tuple(job.payload["name"])
        start = self.monitor.log.clock()
        is_settled = self.monitor.check_data(warehouse, name)
        end = self.monitor.log.clock()
        with self.database.write() as connection:
            if jobs.finish(connection, job) and not is_settled:
                due = end + max(RETRY_SECONDS, _RETRY_FACTOR * (end - start))
                _schedule_data_check(connection, warehouse, name, due, _UNAWAITED)

    def check_freshness(self, warehouse: Warehouse, job: Job) -> None:
        name = tuple(job.payload["name"])
        has_key = watched.c.key == table_key(warehouse, name)
        with self.database.read() as connection:
            row = connection.execute(select(watched).where(has_key)).first()
        record = self.tables.lookup(warehouse, name)
        changed_at, next_check = (
            self.monitor.check_freshness(warehouse, name, row.changed_at, row.since) if row else (None, None)
        )
        with self.database.write() as connection:
            if row and record and changed_at != row.changed_at:
                # Another table may have taken the name during the check.
                connection.execute(
                    update(watched)
                    .where(has_key, tables.has_same_epoch(record))
                    .values(changed_at=changed_at)
                )
            jobs.finish(connection, job, next_check)


def _schedule_data_check(
    connection: Connection,
    warehouse: Warehouse,
    name: Identifier,
    due: float,
    key_prefix: str = "",
    traceparent: str = "",
) -> None:
    key = table_key(warehouse, name)
    lane = f"{DATA_JOB_KIND} {zlib.crc32(key.encode()) % _DATA_LANES}"
    payload = jobs.traced({"name": name}, traceparent)
    jobs.schedule_by(connection, warehouse.id, DATA_JOB_KIND, key_prefix + key, payload, due, lane)


def _start_watching(batch: EventBatch, name: Identifier, since: float) -> None:
    governing = contracts.governing(batch.connection, batch.warehouse, name)
    all_promises = (stored.state.contract.table(name) for stored in governing)
    if any(promises and promises.about_time for promises in all_promises):
        insert_new(
            batch.connection,
            watched,
            key=table_key(batch.warehouse, name),
            warehouse_id=batch.warehouse.id,
            since=since,
        )
    _schedule_freshness(batch, name)


def _recheck_freshness(
    batch: EventBatch, data_changed: set[Identifier], newly_named: set[Identifier]
) -> None:
    names = {table_key(batch.warehouse, name): name for name in data_changed | newly_named}
    for key in sorted(
        batch.connection.execute(select(watched.c.key).where(watched.c.key.in_(names))).scalars()
    ):
        if names[key] in newly_named:
            batch.connection.execute(update(watched).where(watched.c.key == key).values(changed_at=None))
        _schedule_freshness(batch, names[key])


def _schedule_freshness(batch: EventBatch, name: Identifier) -> None:
    key = table_key(batch.warehouse, name)
    jobs.schedule_by(batch.connection, batch.warehouse.id, FRESHNESS_JOB_KIND, key, {"name": name}, batch.now)
