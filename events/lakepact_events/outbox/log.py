"""The transactional outbox: writes each event together with its change, and reads events in order without gaps.

PostgreSQL hands out ids before commit, so they become visible out of order. There, an event gets its
position afterwards, from one writer at a time. SQLite has a single writer, and the id is the position.
"""

import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter

import orjson
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    Select,
    Table,
    Text,
    bindparam,
    delete,
    exists,
    func,
    select,
    text,
    update,
)

from lakepact_common import tracing
from lakepact_common.db.engine import Database, Key, Serial, metadata
from lakepact_common.db.statements import Statement
from lakepact_common.logs import REQUEST_ID
from lakepact_events.cursors import Cursor, CursorRewound, CursorTrimmed
from lakepact_events.outbox.packing import PackingGate, pack, unpack
from lakepact_events.outbox.sinks import sinks
from lakepact_events.types import TYPES, Data

CHANNEL = "lakepact_events"
MAX_PAGE_BYTES = 8 << 20
_BATCH = 1000

events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("position", BigInteger),
    Column("at", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index(None, "position", "id"),
    sqlite_autoincrement=True,
)
streams = Table(
    "streams",
    metadata,
    Column("key", Key, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
)
marks = Table(  # a single row
    "log_marks",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("trimmed", BigInteger, nullable=False),
    Column("fingerprint", Text),  # of the physical database, which a copy does not share
)
jumps = Table(
    "log_jumps",
    metadata,
    Column("last", BigInteger, primary_key=True, autoincrement=False),
    Column("base", BigInteger, nullable=False),
    Column("resumable", Boolean, nullable=False),
)

_BASE = "(SELECT coalesce(max(base), 0) FROM log_jumps)"
_ADVANCE_STREAM = Statement(
    f"INSERT INTO streams (key, sequence) VALUES (:key, {_BASE} + :count) ON CONFLICT (key) DO UPDATE SET sequence = "
    "CASE WHEN streams.sequence + :count < excluded.sequence THEN excluded.sequence "
    "ELSE streams.sequence + :count END RETURNING sequence"
)
_APPEND = Statement("INSERT INTO events (at, body) VALUES (:at, :body)")
_TRIMMED = select(marks.c.trimmed)
_LOCK_LOG = select(marks).with_for_update()
# No join: on a table that has grown since it was last analysed, the planner makes one quadratic.
_ASSIGN_POSITIONS = text(f"""
    WITH head AS (SELECT coalesce(max(position), (SELECT trimmed FROM log_marks)) AS n FROM events),
    start AS (SELECT greatest(n, {_BASE}) AS n FROM head),
    oldest AS MATERIALIZED (
        SELECT ARRAY(SELECT id FROM events WHERE position IS NULL ORDER BY position, id LIMIT {_BATCH}) AS ids
    ),
    numbered AS (
        UPDATE events SET position = (SELECT n FROM start) + array_position((SELECT ids FROM oldest), id)
        WHERE id = ANY(CAST((SELECT ids FROM oldest) AS bigint[])) RETURNING position
    )
    SELECT n, done, pg_notify('{CHANNEL}', CAST(n AS text))
    FROM (SELECT coalesce(max(position), (SELECT n FROM head)) AS n, count(*) AS done FROM numbered) AS counted
""")


@dataclass(frozen=True, slots=True)
class LogRecord:
    position: int
    body: bytes

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.position, orjson.loads(self.body)["id"])


@dataclass(frozen=True, slots=True)
class Jump:
    """A record of a restore. The log ended at `last`, and positions and sequences continue from `base` + 1."""

    last: int
    base: int
    resumable: bool  # whether a cursor from the lost part of the log may go on with the events after `base`


@dataclass(slots=True)
class UnitOfWork:
    """A transaction, and the events that are committed with it."""

    connection: Connection
    may_pack: bool
    pending_events: list[tuple[str, str, str, Data, str, str]] = field(default_factory=list)

    def emit(self, what: str, key: str, subject: str, data: Data) -> None:
        """Queues an event of type `noun.verb`. Events with the same key are numbered, and delivered in order."""
        assert type(data) is TYPES[f"lakepact.{what}"]
        with tracing.step(f"event {what}"):
            tracing.describe({"lakepact.event.subject": subject})
            self.pending_events.append(
                (f"lakepact.{what}", key, subject, data, REQUEST_ID.get(), tracing.traceparent())
            )

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Rolls back the block's statements and events if it fails, and leaves the transaction usable."""
        emitted = len(self.pending_events)
        self.connection.exec_driver_sql("SAVEPOINT attempt")
        try:
            yield
        except Exception:
            del self.pending_events[emitted:]
            if not self.connection.invalidated:
                self.connection.exec_driver_sql("ROLLBACK TO SAVEPOINT attempt")
            raise
        self.connection.exec_driver_sql("RELEASE SAVEPOINT attempt")


class EventLog:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self.database = database
        self.clock = clock
        self._packing = PackingGate()
        self.on_append: Callable[[], None] = lambda: None
        self._position = events.c.id if database.is_sqlite else events.c.position
        last = func.coalesce(select(func.max(self._position)).scalar_subquery(), _TRIMMED.scalar_subquery())
        self._head = select(last, exists().where(events.c.position.is_(None)))
        self._rows = select(self._position.label("position"), events.c.body)
        later = self._rows.where(self._position > bindparam("after"))
        page = later.order_by(self._position).limit(bindparam("limit")).subquery()
        size = func.length(page.c.body)
        sized = select(
            page, (func.sum(size).over(order_by=page.c.position) - size).label("before")
        ).subquery()
        self._page = (
            select(sized.c.position, sized.c.body)
            .where(sized.c.before < MAX_PAGE_BYTES)
            .order_by(sized.c.position)
        )

    @contextmanager
    def transaction(self) -> Iterator[UnitOfWork]:
        with self.database.write() as connection:
            unit_of_work = UnitOfWork(connection, self._packing.is_allowed(connection))
            yield unit_of_work
            now = self.clock()
            # Streams are locked last and in order of key, so that no two transactions deadlock on them.
            for key, queued in groupby(sorted(unit_of_work.pending_events, key=itemgetter(1)), itemgetter(1)):
                of_key = list(queued)
                (last,) = _ADVANCE_STREAM.first(connection, {"key": key, "count": len(of_key)})
                for sequence, (kind, _, subject, data, request_id, traceparent) in enumerate(
                    of_key, last - len(of_key) + 1
                ):
                    body = envelope(kind, key, subject, data, now, sequence, request_id, traceparent)
                    stored = pack(body) if unit_of_work.may_pack else body
                    _APPEND.execute(connection, {"at": now, "body": stored})
        if unit_of_work.pending_events:
            self.on_append()

    def head(self) -> int:
        """Assigns a position to every committed event, and returns the last position."""
        with self.database.read() as connection:
            head, has_unnumbered = connection.execute(self._head).one()
        if self.database.is_sqlite or not has_unnumbered:
            return int(head)
        while has_unnumbered:
            with self.database.write() as connection:
                connection.execute(_LOCK_LOG)
                head, numbered, _ = connection.execute(_ASSIGN_POSITIONS).one()
            has_unnumbered = numbered == _BATCH
        return int(head)

    def read(self, after: int | None, limit: int) -> list[LogRecord]:
        """Returns the next events that have a position. `after=None` starts at the oldest retained event."""
        with self.database.read() as connection:
            rows = connection.execute(self._page, {"after": after or 0, "limit": limit}).all()
            # A page that starts right after the cursor has missed nothing.
            may_have_gap = after is not None and not (rows and rows[0].position == after + 1)
            trimmed = connection.execute(_TRIMMED).scalar_one() if may_have_gap else 0
            if after is not None and after < trimmed:
                raise CursorTrimmed(after, trimmed)
        return [LogRecord(position, positioned(unpack(body), position)) for position, body in rows]

    def before(self, position: int, limit: int) -> list[LogRecord]:
        """Returns the events before a position, newest first."""
        query = self._rows.where(self._position < position).order_by(self._position.desc()).limit(limit)
        return self._fetch(query)

    def at(self, positions: Collection[int]) -> dict[int, LogRecord]:
        records = self._fetch(self._rows.where(self._position.in_(positions)))
        return {event.position: event for event in records}

    def time_of_next(self, after: int) -> float | None:
        query = select(events.c.at).where(self._position > after).order_by(self._position).limit(1)
        with self.database.read() as connection:
            return connection.execute(query).scalar()

    def jumps(self) -> list[Jump]:
        with self.database.read() as connection:
            return [Jump(*row) for row in connection.execute(select(jumps))]

    def verified(self, cursor: Cursor) -> Cursor:
        """Returns the cursor, with its event's id if that is known. Raises if the cursor is not from this log."""
        if event := self.at([cursor.position]).get(cursor.position):
            if cursor.event_id not in (None, event.cursor.event_id):
                raise CursorRewound(cursor.position)
            return event.cursor
        for jump in self.jumps():
            if jump.last < cursor.position <= jump.base:
                if not jump.resumable:
                    raise CursorRewound(cursor.position)
                return cursor
        if cursor.position > (head := self.head()):
            raise ValueError(
                f"cursor {cursor.position} is ahead of the log, which ends at {head}. "
                "If the database was restored or replaced, start again without a cursor."
            )
        return cursor

    def trimmed(self) -> int:
        with self.database.read() as connection:
            return int(connection.execute(_TRIMMED).scalar_one())

    def trim(self, before: float) -> int:
        """Deletes a batch of old events that every sink has received, and returns their number."""
        with self.database.write() as connection:
            connection.execute(_LOCK_LOG)
            slowest_sink = connection.execute(
                select(func.min(sinks.c.position)).where(sinks.c.retains)
            ).scalar()
            oldest = select(self._position, events.c.at).where(self._position.is_not(None))
            last = 0
            for position, at in connection.execute(oldest.order_by(self._position).limit(_BATCH)).all():
                if at >= before or (slowest_sink is not None and position > slowest_sink):
                    break
                last = position
            if not last:
                return 0
            connection.execute(update(marks).values(trimmed=last))
            return connection.execute(delete(events).where(self._position <= last)).rowcount

    def _fetch(self, query: Select[int, bytes]) -> list[LogRecord]:
        with self.database.read() as connection:
            return [
                LogRecord(position, positioned(unpack(body), position))
                for position, body in connection.execute(query)
            ]


def last_position(connection: Connection) -> int:
    """Returns the highest position assigned so far."""
    position = events.c.id if connection.dialect.name == "sqlite" else events.c.position
    return int(
        connection.execute(select(func.coalesce(func.max(position), _TRIMMED.scalar_subquery()))).scalar_one()
    )


def count_between(after: int, until: int, skipped: Iterable[Jump]) -> int:
    """Counts the events with a position above `after`, up to and including `until`."""
    unused = sum(max(0, min(jump.base, until) - max(jump.last, after)) for jump in skipped)
    return max(0, until - after - unused)


def sequences(connection: Connection, keys: list[str]) -> dict[str, int]:
    """Returns the sequence number of each key's last event."""
    return {
        row.key: row.sequence for row in connection.execute(select(streams).where(streams.c.key.in_(keys)))
    }


def envelope(
    kind: str,
    key: str,
    subject: str,
    data: Data,
    now: float,
    sequence: int,
    request_id: str = "",
    traceparent: str = "",
) -> bytes:
    request_id = request_id or REQUEST_ID.get()
    return orjson.dumps(
        {
            "specversion": "1.0",
            "id": str(uuid.uuid4()),
            "source": f"urn:lakepact:{key}",
            "type": kind,
            "subject": subject,
            "time": datetime.fromtimestamp(now, UTC),
            "datacontenttype": "application/json",
            "partitionkey": key,
            "sequence": f"{sequence:020}",
            **({"requestid": request_id} if request_id else {}),
            **({"traceparent": traceparent} if traceparent else {}),
            "data": orjson.Fragment(data.model_dump_json()),
        },
        option=orjson.OPT_UTC_Z,
    )


def positioned(body: bytes, position: int) -> bytes:
    """Adds the `position` field to a serialized event."""
    return b'%b,"position":"%d"}' % (body[:-1], position)
