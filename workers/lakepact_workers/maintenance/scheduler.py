"""Runs the maintenance of tables that are under a policy: once their commits pause, or on a schedule."""

import math
from dataclasses import dataclass

from pydantic import Field
from sqlalchemy import Connection

from lakepact_catalog.model import privileges
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.spark.connect import SparkError
from lakepact_catalog.store import policies, tables
from lakepact_common.durations import DAY
from lakepact_common.models import RequestModel
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.staging_branches import is_staging
from lakepact_workers.maintenance import task_log
from lakepact_workers.maintenance.context import Report
from lakepact_workers.maintenance.task_log import TaskState
from lakepact_workers.maintenance.tasks import (
    TASKS,
    MaintenanceRunner,
    Task,
    attempt,
    describe_failure,
    lane_of,
)
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch, table_of
from lakepact_workers.queue.jobs import Job
from lakepact_workers.resources.specs import Duration, seconds

POLICY_JOB_KIND = "tend"
BACKFILL_JOB_KIND = "enrol"
MAX_DEBOUNCE_FACTOR = 60  # commits that never pause delay maintenance by at most this many times `quiet_for`
SPARK_RETRY_SECONDS = 900
# These tasks list the table's locations. Without a schedule, they run at most this often.
_LISTING_INTERVALS: dict[Task, float] = {"orphans": DAY, "metadata": 3600}


class MaintenancePolicy(RequestModel):
    tasks: list[Task] = Field(max_length=5)
    """An empty list turns off what a policy further up has turned on."""
    every: Duration | None = None
    """A schedule. Without it, maintenance follows commits."""
    quiet_for: Duration = "1min"
    least_files: int = Field(default=20, ge=2, le=1_000_000)
    keep_snapshots: Duration | None = None
    """It overrides the table's `history.expire.max-snapshot-age-ms`."""


def on_events(batch: EventBatch) -> None:
    names = {
        data.table_id: table_of(event)
        for event, data in batch.commits()
        if event.type.startswith("lakepact.table.")
        and data.table_id
        # A result that is rejected must not start the next attempt.
        and not any(is_staging(change.branch) for change in data.changes)
    }
    stored_policies = policies.of_warehouse(batch.connection, "maintenance", batch.warehouse) if names else {}
    if not stored_policies:
        return
    for table_id, name in sorted(names.items()):
        keys = (
            ancestor.key
            for ancestor in privileges.table(batch.warehouse.securable, name, table_id).ancestors()
        )
        if nearest := next((key for key in keys if key in stored_policies), None):
            policy = MaintenancePolicy.model_validate(stored_policies[nearest])
            if policy.tasks:
                _schedule(
                    batch.connection,
                    batch.warehouse,
                    table_id,
                    batch.now + seconds(policy.every or policy.quiet_for),
                )


@dataclass(frozen=True)
class MaintenanceScheduler:
    log: EventLog
    runner: MaintenanceRunner

    def backfill_policy(self, warehouse: Warehouse, job: Job) -> None:
        """Schedules one run for every table that a new policy covers."""
        after = ""
        while True:
            with self.log.database.write() as connection:
                table_ids = tables.ids_at_or_within(
                    connection, warehouse, tuple(job.payload["name"]), after, 200
                )
                if not table_ids:
                    jobs.finish(connection, job)
                    return
                for table_id in table_ids:
                    _schedule(connection, warehouse, table_id, self.log.clock())
            after = table_ids[-1]

    def run_policy(self, warehouse: Warehouse, job: Job) -> None:
        next_run = None
        if covered := self._table_and_policy(warehouse, job.payload["id"]):
            record, policy = covered
            quiet = seconds(policy.quiet_for)
            updated_at = self.runner.context(warehouse, record).table.metadata["last-updated-ms"] / 1000
            debounced = min(updated_at + quiet, job.payload["since"] + MAX_DEBOUNCE_FACTOR * quiet)
            if not policy.every and self.log.clock() < debounced:
                with self.log.database.write() as connection:
                    jobs.finish(connection, job, debounced)
                return
            states = [
                self._run_task(warehouse, record.id, task, policy) for task in TASKS if task in policy.tasks
            ]
            next_run = self._next_run(policy)
            if "failed" in states:
                next_run = min(next_run or math.inf, self.log.clock() + SPARK_RETRY_SECONDS)
        with self.log.database.write() as connection:
            if jobs.finish(connection, job, next_run):
                jobs.update_payload(connection, job, {**job.payload, "since": next_run or self.log.clock()})

    def _table_and_policy(
        self, warehouse: Warehouse, table_id: str
    ) -> tuple[TableRecord, MaintenancePolicy] | None:
        """Returns None unless the table exists and its nearest policy has tasks."""
        with self.log.database.read() as connection:
            if (record := tables.by_id(connection, table_id)) is None:
                return None
            effective = policies.effective(
                connection, "maintenance", privileges.table(warehouse.securable, record.name, record.id)
            )
        policy = MaintenancePolicy.model_validate(next(iter(effective.values()))) if effective else None
        return (record, policy) if policy and policy.tasks else None

    def _next_run(self, policy: MaintenancePolicy) -> float | None:
        if policy.every:
            return self.log.clock() + seconds(policy.every)
        # These fall due with time, and without a commit.
        if "expire" in policy.tasks or "orphans" in policy.tasks:
            return self.log.clock() + DAY
        return None

    def _run_task(
        self, warehouse: Warehouse, table_id: str, task: Task, policy: MaintenancePolicy
    ) -> TaskState:
        with self.log.database.read() as connection:
            record = tables.by_id(connection, table_id)
            last = task_log.latest(connection, table_id, task)
        interval = None if policy.every else _LISTING_INTERVALS.get(task)
        if record is None or (interval and last and last.at > self.log.clock() - interval):
            return "skipped"
        older_than = seconds(policy.keep_snapshots) if task == "expire" and policy.keep_snapshots else None
        context = self.runner.context(
            warehouse, record, older_than=older_than, least_files=policy.least_files, branch_wait=DAY
        )
        try:
            state, outcome = attempt(TASKS[task], context)
        except SparkError as error:  # the other tasks do not need Spark
            state, outcome = "failed", {"reason": describe_failure(error)}
        is_news = _did_work(outcome["report"]) if state == "done" else not (last and last.outcome == outcome)
        if is_news or interval:
            with self.log.database.write() as connection:
                if tables.by_id(connection, table_id):
                    task_log.add(connection, table_id, task, "policy", state, outcome, self.log.clock())
        return state


def _did_work(report: Report) -> bool:
    return any(count for name, count in report.items() if name != "kept_for_streaming")


def _schedule(connection: Connection, warehouse: Warehouse, table_id: str, due: float) -> None:
    jobs.schedule_by(
        connection,
        warehouse.id,
        POLICY_JOB_KIND,
        table_id,
        {"id": table_id, "since": due},
        due,
        lane_of(table_id),
    )
