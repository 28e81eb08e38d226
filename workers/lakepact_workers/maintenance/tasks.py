"""Lists the maintenance tasks, and runs one that was requested as a durable job."""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection

from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.spark.connect import SparkError, SparkServer
from lakepact_catalog.store import tables
from lakepact_catalog.store.tables import TableStore
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import BadRequestError, ConflictError, ForbiddenError, NotFoundError
from lakepact_common.json_types import Json
from lakepact_common.logs import describe_error
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.write.verification import Unverified
from lakepact_workers.maintenance import compaction, expiry, orphans, rewrite_manifests, task_log
from lakepact_workers.maintenance.context import MaintenanceContext, Report, Skipped
from lakepact_workers.maintenance.task_log import TaskRecord, TaskState
from lakepact_workers.queue import jobs
from lakepact_workers.queue.jobs import Job

JOB_KIND = "maintain"
LANES = 4  # this many tasks run at once in the whole catalog
MAX_ATTEMPTS = 5
_MAX_ERRORS = 3  # the other attempts are for workers that die

Task = Literal["compact", "manifests", "expire", "metadata", "orphans"]
TaskFunction = Callable[[MaintenanceContext], Report]
TASKS: dict[Task, TaskFunction] = {  # in the order in which a policy runs them
    "compact": compaction.compact,
    "manifests": rewrite_manifests.merge,
    "expire": expiry.expire_snapshots,
    "metadata": expiry.remove_old_metadata,
    "orphans": orphans.remove_orphans,
}

# The errors on which a task leaves the table alone. On any other, such as an outage, its job is tried again.
REFUSALS = (Skipped, ConflictError, ForbiddenError, BadRequestError, NotFoundError)
READ_ERRORS = (MissingFileError, UnreadableFileError, InconclusiveError)


def lane_of(table_id: str) -> str:
    """The tasks of one table share a lane, so they never run at the same time."""
    return f"{JOB_KIND} {zlib.crc32(table_id.encode()) % LANES}"


def enqueue(
    connection: Connection,
    warehouse: Warehouse,
    table_id: str,
    task: Task,
    actor: str,
    options: Json,
    now: float,
) -> TaskRecord:
    record = task_log.add(connection, table_id, task, actor, "waiting", {"dry_run": options["dry_run"]}, now)
    payload = {"id": record.id, "entry_id": table_id, "task": task, "options": options}
    jobs.enqueue_unique(connection, warehouse.id, JOB_KIND, record.id, payload, now, lane_of(table_id))
    return record


def attempt(function: TaskFunction, context: MaintenanceContext) -> tuple[TaskState, Json]:
    """Returns the task's final state and its outcome."""
    try:
        if context.pipeline.gateway.owns(context.warehouse, context.record.name, context.record):
            raise Skipped(
                "An upstream catalog owns the table, and may have writers that Lakepact cannot see."
            )
        return "done", {"report": function(context)}
    except REFUSALS as error:
        return "skipped", {"reason": str(error)}
    except Unverified as error:
        return "skipped", {"reason": f"The table was left as it was, because {error}."}
    except READ_ERRORS as error:
        return "skipped", {"reason": f"No file was touched, because {describe_read_error(error)}."}


def describe_failure(error: Exception) -> str:
    if isinstance(error, SparkError):
        return f"The table was left as it was, because {error}."
    return describe_error(error)


def describe_read_error(error: Exception) -> str:
    return f"{error} does not exist" if isinstance(error, MissingFileError) else str(error)


@dataclass(frozen=True)
class MaintenanceRunner:
    log: EventLog
    tables: TableStore
    pipeline: CommitPipeline
    spark: SparkServer | None = None

    def context(self, warehouse: Warehouse, record: TableRecord, **options: Any) -> MaintenanceContext:
        return MaintenanceContext(
            self.log, self.tables, self.pipeline, warehouse, record, self.spark, **options
        )

    def run_requested(self, warehouse: Warehouse, job: Job) -> None:
        payload = job.payload
        saved_at = 0.0

        def save(connection: Connection, state: TaskState, outcome: Json) -> None:
            task_log.set_state(
                connection, payload["id"], state, outcome | {"dry_run": payload["options"]["dry_run"]}
            )

        def save_progress(done: int, total: int) -> None:
            nonlocal saved_at
            if time.monotonic() > saved_at + 1:
                saved_at = time.monotonic()
                with suppress(*DB_UNAVAILABLE), self.log.database.write() as connection:
                    save(connection, "running", {"done": done, "total": total})

        with self.log.database.read() as connection:
            record = tables.by_id(connection, payload["entry_id"])
        state: TaskState = "failed"
        outcome: Json = {"reason": f"It was cut short {MAX_ATTEMPTS} times."}
        try:
            if record and job.attempts <= MAX_ATTEMPTS:
                state, outcome = attempt(
                    TASKS[payload["task"]],
                    self.context(warehouse, record, progress=save_progress, **payload["options"]),
                )
        except Exception as error:
            if job.attempts < _MAX_ERRORS:
                raise
            outcome = {"reason": describe_failure(error)}
        with self.log.database.write() as connection:
            if jobs.finish(connection, job):
                save(connection, state, outcome)
