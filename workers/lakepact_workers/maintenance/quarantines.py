"""Looks after each quarantine: deletes the rows that are past their retention, and keeps its files few."""

from dataclasses import dataclass, replace
from functools import partial

from lakepact_catalog.commit.quarantine_table import TIME_ID
from lakepact_catalog.model import table_ids
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import contracts, dropped_tables, tables
from lakepact_contracts import lifecycle
from lakepact_contracts.model import DEFAULT_QUARANTINE_RETENTION
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import QuarantineData
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import ContentFile
from lakepact_iceberg.metadata import values
from lakepact_workers.maintenance import compaction, expiry, rewrite_manifests, tasks
from lakepact_workers.maintenance.context import MaintenanceContext, Report
from lakepact_workers.maintenance.tasks import MaintenanceRunner
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch
from lakepact_workers.queue.jobs import Job

JOB_KIND = "quarantine"
INTERVAL_SECONDS = 3600
_LEAST_FILES = 50  # fewer are not worth the risk of a conflict with someone who is repairing rows


def on_events(batch: EventBatch) -> None:
    for table_id in sorted(
        {event.data.quarantine_id for event in batch.events if isinstance(event.data, QuarantineData)}
    ):
        due = batch.now + INTERVAL_SECONDS
        jobs.schedule_by(
            batch.connection,
            batch.warehouse.id,
            JOB_KIND,
            table_id,
            {"id": table_id},
            due,
            tasks.lane_of(table_id),
        )


@dataclass(frozen=True)
class QuarantineKeeper:
    log: EventLog
    runner: MaintenanceRunner

    def run(self, warehouse: Warehouse, job: Job) -> None:
        """The job runs every hour for as long as the table exists, or can be undropped."""
        table_id = job.payload["id"]
        if record := self._record(table_id):
            remove_old = partial(remove_rows_before, self.log.clock() - self._retention(warehouse, record))
            for task in (remove_old, compaction.compact, rewrite_manifests.merge, expiry.expire_snapshots):
                if current := self._record(table_id):
                    context = self.runner.context(warehouse, current, least_files=_LEAST_FILES)
                    # Retention must not wait for Spark, which may have no right to these rows.
                    tasks.attempt(task, replace(context, spark=None))
        with self.log.database.write() as connection:
            goes_on = record or dropped_tables.by_ids(connection, [table_id])
            jobs.finish(connection, job, self.log.clock() + INTERVAL_SECONDS if goes_on else None)

    def _record(self, table_id: str) -> TableRecord | None:
        with self.log.database.read() as connection:
            return tables.by_id(connection, table_id)

    def _retention(self, warehouse: Warehouse, record: TableRecord) -> float:
        """Returns the longest that a contract on the source promises."""
        with self.log.database.read() as connection:
            source = tables.by_id(connection, table_ids.source_of(record.id) or "")
            governing = contracts.governing(connection, warehouse, source.name) if source else []
        states = [lifecycle.as_of(stored.state, self.log.clock()) for stored in governing]
        all_promises = (state.contract.table(source.name) for state in states if source and state.binding)
        periods = (
            promises.quarantine_retention for promises in all_promises if promises and promises.quarantine
        )
        return max(periods, default=DEFAULT_QUARANTINE_RETENTION)


def remove_rows_before(cutoff: float, context: MaintenanceContext) -> Report:
    """Removes the files whose newest row was quarantined before the cutoff."""
    from lakepact_iceberg.write import overwrite

    def is_old(file: ContentFile) -> bool:
        _, newest = values.from_bounds(None, file.statistics.upper.get(TIME_ID), "timestamptz")
        return newest is not None and newest < cutoff * 1_000_000

    context.check_rewritable()
    old = [
        file
        for manifest in context.manifests()
        if not manifest.deletes
        for file in manifests.read_files(context.files, context.table, manifest, [TIME_ID])
        if is_old(file)
    ]
    if old:
        with context.snapshot_writer() as writer:
            context.commit(
                lambda current: overwrite.updates(
                    writer, context.files, current, [], old, context.log.clock()
                ),
                "retention",
            )
    return {"files": len(old)}
