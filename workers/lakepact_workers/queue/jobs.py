"""The job queue, which lets work outlive the process that started it.

A job is a row. Claiming it moves its due time a few seconds ahead, and the worker keeps renewing that lease. If the
worker dies, the job falls due again. A lane is a concurrency key: two jobs of one lane never run at the same time.
"""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import orjson
from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    bindparam,
    delete,
    func,
    select,
    tuple_,
    update,
)

from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Database, Key, Serial, delete_batch, metadata
from lakepact_common.db.statements import BulkStatement
from lakepact_common.json_types import Json

LEASE_SECONDS = 8.0
OVERDUE_SECONDS = 60
_CLAIM_LOCK = 0x4C50_0001

JobState = Literal["pending", "done", "dead"]

jobs = Table(
    "jobs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("key", Key, nullable=False, unique=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("lane", Key, nullable=False),
    Column("payload", JSON, nullable=False),
    Column("state", Text, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("again_at", Double),  # set if the job was scheduled again while it ran
    Column("holder", Key, index=True),  # the id of the lease, while the job runs
    Column("attempts", Integer, nullable=False),
    Column("error", Text, nullable=False),
    Index(None, "state", "due_at"),
    sqlite_autoincrement=True,
)


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    warehouse_id: str
    kind: str
    payload: Json
    attempts: int
    lease_id: str

    @property
    def traceparent(self) -> str:
        """The trace of the event that the job is about, or that first scheduled it."""
        return str(self.payload.get("event", self.payload).get("traceparent", ""))


JobHandler = Callable[[Warehouse, Job], None]


class NewJob(NamedTuple):
    warehouse_id: str
    kind: str
    key: str
    lane: str
    payload: str
    due_at: float

    @classmethod
    def of(
        cls, warehouse_id: str, kind: str, key: str, payload: Json, due: float, lane: str | None = None
    ) -> "NewJob":
        full_key = f"{kind} {key}"
        return cls(warehouse_id, kind, full_key, lane or full_key, orjson.dumps(payload).decode(), due)


_NEW_COLUMNS = dict.fromkeys(NewJob._fields, "text") | {"payload": "json", "due_at": "double precision"}
_INSERT = (
    f"INSERT INTO jobs ({', '.join(_NEW_COLUMNS)}, state, attempts, error) "
    f"SELECT {', '.join(_NEW_COLUMNS)}, 'pending', 0, '' FROM {{rows}} AS new WHERE true ORDER BY place"
)
_ENQUEUE = BulkStatement(f"{_INSERT} ON CONFLICT (key) DO NOTHING", **_NEW_COLUMNS)
_SCHEDULE = BulkStatement(
    f"""{_INSERT} ON CONFLICT (key) DO UPDATE SET
    due_at = CASE WHEN jobs.holder IS NULL AND jobs.due_at > excluded.due_at
        THEN excluded.due_at ELSE jobs.due_at END,
    again_at = CASE WHEN jobs.holder IS NULL OR jobs.again_at < excluded.due_at
        THEN jobs.again_at ELSE excluded.due_at END""",
    **_NEW_COLUMNS,
)
_OTHERS = jobs.alias("others")
# SQLite uses the index for `holder > ''`. For `IS NOT NULL`, it reads every job.
_BUSY_LANES = select(_OTHERS.c.lane).where(_OTHERS.c.holder > "", _OTHERS.c.due_at > bindparam("now"))
_IS_CLAIMABLE = (
    (jobs.c.state == "pending") & (jobs.c.due_at <= bindparam("now")) & jobs.c.lane.not_in(_BUSY_LANES)
)
_CLAIMABLE = select(jobs.c.id, jobs.c.lane).where(_IS_CLAIMABLE).order_by(jobs.c.due_at, jobs.c.id).limit(200)
_LEASE = (
    update(jobs)
    .where(jobs.c.id.in_(bindparam("ids", expanding=True)), _IS_CLAIMABLE)
    .values(holder=bindparam("lease"), due_at=bindparam("until"), attempts=jobs.c.attempts + 1, again_at=None)
)
_LEASED = (
    select(jobs.c.id, jobs.c.warehouse_id, jobs.c.kind, jobs.c.payload, jobs.c.attempts, jobs.c.holder)
    .where(jobs.c.holder == bindparam("lease"))
    .order_by(jobs.c.id)
)


def traced(payload: Json, traceparent: str) -> Json:
    """Makes a job continue a trace."""
    return payload | {"traceparent": traceparent} if traceparent else payload


def enqueue_unique(
    connection: Connection,
    warehouse_id: str,
    kind: str,
    key: str,
    payload: Json,
    due: float,
    lane: str | None = None,
) -> None:
    """Adds a job, unless one of that kind has the key already."""
    enqueue_all(connection, [NewJob.of(warehouse_id, kind, key, payload, due, lane)])


def enqueue_all(connection: Connection, new_jobs: Sequence[NewJob]) -> None:
    """Does `enqueue_unique` for each, in order."""
    _ENQUEUE.execute(connection, list(map(tuple, new_jobs)))


def schedule_by(
    connection: Connection,
    warehouse_id: str,
    kind: str,
    key: str,
    payload: Json,
    due: float,
    lane: str | None = None,
) -> None:
    """Makes a job run no later than `due`. Repeated calls give one run, or one more if the job is running."""
    schedule_all(connection, [NewJob.of(warehouse_id, kind, key, payload, due, lane)])


def schedule_all(connection: Connection, new_jobs: Sequence[NewJob]) -> None:
    """Does `schedule_by` for each. Their keys must differ."""
    _SCHEDULE.execute(connection, list(map(tuple, new_jobs)))


def exists(connection: Connection, kind: str, key: str) -> bool:
    return connection.execute(select(jobs.c.id).where(jobs.c.key == f"{kind} {key}")).first() is not None


def claim(database: Database, now: float, limit: int) -> list[Job]:
    """Leases up to `limit` due jobs, at most one from each lane."""
    if limit <= 0:
        return []
    first_by_lane: dict[str, int] = {}
    with database.read() as connection:
        for row in connection.execute(_CLAIMABLE, {"now": now}).all():
            first_by_lane.setdefault(row.lane, row.id)
    if not first_by_lane:
        return []
    lease_id = uuid.uuid4().hex
    ids = list(first_by_lane.values())[:limit]
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_CLAIM_LOCK)))
        connection.execute(_LEASE, {"ids": ids, "now": now, "lease": lease_id, "until": now + LEASE_SECONDS})
    with database.read() as connection:
        return [Job(*row) for row in connection.execute(_LEASED, {"lease": lease_id}).all()]


def renew(connection: Connection, running: Collection[Job], now: float) -> None:
    """A job that is being changed is passed over, since waiting for it could deadlock or let other leases end."""
    leases = [(job.id, job.lease_id) for job in running]
    is_leased = jobs.c.id.in_([job.id for job in running]) & tuple_(jobs.c.id, jobs.c.holder).in_(leases)
    free = select(jobs.c.id).where(is_leased).with_for_update(skip_locked=True)
    connection.execute(update(jobs).where(jobs.c.id.in_(free)).values(due_at=now + LEASE_SECONDS))


def finish(connection: Connection, job: Job, again: float | None = None) -> bool:
    """Removes a job, or schedules its next run. Returns False if another worker has taken it over."""
    row = connection.execute(select(jobs.c.again_at).where(_is_still_leased(job)).with_for_update()).first()
    if row is None:
        return False
    if next_runs := [due for due in (again, row.again_at) if due is not None]:
        reset = {"due_at": min(next_runs), "again_at": None, "holder": None, "attempts": 0, "error": ""}
        connection.execute(update(jobs).where(jobs.c.id == job.id).values(reset))
    else:
        connection.execute(delete(jobs).where(jobs.c.id == job.id))
    return True


def update_payload(connection: Connection, job: Job, payload: Json) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job.id).values(payload=payload))


def set_state(connection: Connection, job: Job, state: JobState, due: float, error: str = "") -> None:
    """Ends the lease and keeps the row, for a retry or as a record."""
    connection.execute(
        update(jobs).where(_is_still_leased(job)).values(state=state, due_at=due, holder=None, error=error)
    )


def mark_done(connection: Connection, lease_id: str, ids: Sequence[int], now: float) -> None:
    """Ends the lease of these jobs, and keeps their rows as a record."""
    leased = update(jobs).where(jobs.c.id.in_(ids), jobs.c.holder == lease_id)
    connection.execute(leased.values(state="done", due_at=now, holder=None, error=""))


def count_unfinished(connection: Connection, now: float) -> dict[str, int]:
    """Counts the jobs that are pending, dead and overdue."""
    by_state = select(jobs.c.state, func.count()).where(jobs.c.state != "done").group_by(jobs.c.state)
    overdue = select(func.count()).where(jobs.c.state == "pending", jobs.c.due_at < now - OVERDUE_SECONDS)
    counts = {"pending": 0, "dead": 0, "overdue": connection.execute(overdue).scalar_one()}
    return counts | {row[0]: row[1] for row in connection.execute(by_state)}


def expire(connection: Connection, state: Literal["done", "dead"], before: float) -> int:
    return delete_batch(connection, jobs, jobs.c.state == state, jobs.c.due_at < before)


def _is_still_leased(job: Job) -> ColumnElement[bool]:
    return (jobs.c.id == job.id) & (jobs.c.holder == job.lease_id)
