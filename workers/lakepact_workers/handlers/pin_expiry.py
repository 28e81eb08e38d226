"""Releases a trigger's runs when its `keepRuns` and `keepFor` no longer keep them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.records import Warehouse
from lakepact_common.durations import DAY
from lakepact_common.errors import CatalogError
from lakepact_common.logs import describe_error, logger
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import RunData
from lakepact_workers import runs
from lakepact_workers.delivery import deliveries
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch
from lakepact_workers.queue.jobs import Job
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.resource_store import StoredResource
from lakepact_workers.resources.specs import Trigger, seconds
from lakepact_workers.runs import PinnedRun, RunRecorder

JOB_KIND = "pins"
MAX_RUNNING_SECONDS = 7 * DAY  # after this, a run that still says "running" is taken to have crashed
_RECHECK_SECONDS = 300
_DELIVERY_SECONDS = 10
_QUEUE_SECONDS = 3600
_MAX_PENDING = 10_000
_BATCH = 100


def schedule(connection: Connection, warehouse: Warehouse, stored: StoredResource, now: float) -> None:
    if _expires_runs(Trigger.model_validate(stored.spec)):
        jobs.schedule_by(connection, warehouse.id, JOB_KIND, stored.id, {"id": stored.id}, now)


def on_events(batch: EventBatch) -> None:
    """A run that was kept because it was running may now have ended."""
    reported = (event.data for event in batch.events if event.type == "lakepact.run.reported")
    for name in sorted({data.trigger for data in reported if isinstance(data, RunData) and data.trigger}):
        if stored := resource_store.lookup(batch.connection, batch.warehouse, "Trigger", name):
            schedule(batch.connection, batch.warehouse, stored, batch.now)


@dataclass(frozen=True)
class PinExpiry:
    log: EventLog
    recorder: RunRecorder

    def run(self, warehouse: Warehouse, job: Job) -> None:
        with self.log.database.read() as connection:
            stored = resource_store.by_id(connection, job.payload["id"])
            pinned = runs.pinned(connection, warehouse, stored.name) if stored else []
        next_run = self._release_due(warehouse, stored, pinned) if stored else None
        with self.log.database.write() as connection:
            jobs.finish(connection, job, next_run)

    def _release_due(
        self, warehouse: Warehouse, stored: StoredResource, pinned: Sequence[PinnedRun]
    ) -> float | None:
        """Returns when to look again."""
        trigger = Trigger.model_validate(stored.spec)
        if not _expires_runs(trigger):
            return None
        now = self.log.clock()
        # Someone else's deleted trigger may have had this name.
        own = [run for run in pinned if run.holder == stored.holder or run.started_at >= stored.created_at]
        is_undelivered = self._undelivered(warehouse, stored, now)
        next_runs = []
        released = 0
        for run in reversed(own[trigger.keep_runs or 0 :]):
            if (expiry := run.started_at + seconds(trigger.keep_for or "0")) > now:
                next_runs.append(expiry)
            elif run.status == "running" and run.started_at + MAX_RUNNING_SECONDS > now:
                next_runs.append(now + _RECHECK_SECONDS)
            elif run.status == "requested" and is_undelivered(run):
                next_runs.append(now + _DELIVERY_SECONDS)
            elif released == _BATCH:
                return now
            elif self._release(warehouse, run):
                released += 1
            else:
                next_runs.append(now + _RECHECK_SECONDS)
        return min(next_runs, default=None)

    def _undelivered(
        self, warehouse: Warehouse, stored: StoredResource, now: float
    ) -> Callable[[PinnedRun], bool]:
        """Returns a test of whether a run's request is still to be sent. A job must not start on pins that are gone."""
        if not stored.destination:
            return lambda _: False
        with self.log.database.read() as connection:
            newest, pending = (
                deliveries.list_recent(connection, warehouse, state, None, limit, [stored.id])
                for state, limit in (("", 1), ("pending", _MAX_PENDING))
            )
        waiting = {row.payload["id"] for row in pending}
        last_queued = newest[0].payload["id"] if newest else ""
        # The workers may not have queued a new run's request yet.
        return lambda run: (
            run.id in waiting or (run.id > last_queued and run.started_at + _QUEUE_SECONDS > now)
        )

    def _release(self, warehouse: Warehouse, run: PinnedRun) -> bool:
        """An input that takes no commit for now, as during a rebuild, must not hold up the other runs."""
        try:
            self.recorder.release(SYSTEM_CALLER, warehouse, run.id)
        except CatalogError as error:
            logger.warning("a run could not be released", run=run.id, cause=describe_error(error))
            return False
        return True


def _expires_runs(trigger: Trigger) -> bool:
    return trigger.keep_runs is not None or trigger.keep_for is not None
