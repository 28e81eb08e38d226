"""Counts who reads and writes each table. Requests are counted in memory, and saved every few seconds."""

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Integer,
    Table,
    Text,
    case,
    delete,
    exists,
    func,
    select,
)

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import tables
from lakepact_common.db.engine import Database, Key, metadata, upsert
from lakepact_common.durations import DAY
from lakepact_common.iterables import chunks
from lakepact_common.names import Identifier

SAVE_SECONDS = 5
RECENT_SECONDS = 30 * DAY
MAX_PENDING = 200_000  # the limit on unsaved records and columns; beyond it, requests are not counted

_COUNTS = ("loads", "scans", "commits")
_TIMES = ("read_at", "written_at")

usage = Table(
    "usage",
    metadata,
    Column("entry_id", Key, primary_key=True),
    Column("actor", Key, primary_key=True),
    Column("engine", Key, primary_key=True),
    Column("subject", Text, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in _COUNTS),
    *(Column(name, Double, nullable=False) for name in _TIMES),
)
column_usage = Table(
    "column_usage",
    metadata,
    Column("entry_id", Key, primary_key=True),
    Column("actor", Key, primary_key=True),
    Column("engine", Key, primary_key=True),
    Column("field_id", Integer, primary_key=True),
    Column("read_at", Double, nullable=False),
)
name_usage = Table(
    "name_usage",
    metadata,
    Column("entry_id", Key, primary_key=True),
    Column("actor", Key, primary_key=True),
    Column("engine", Key, primary_key=True),
    Column("major", Integer, primary_key=True),  # of a versioned name, or OWN_NAME
    Column("read_at", Double, nullable=False),
)
OWN_NAME = -1


@dataclass(slots=True)
class UsageRecord:
    actor: str
    engine: str
    subject: str
    loads: int = 0
    scans: int = 0
    commits: int = 0
    read_at: float = 0
    written_at: float = 0
    fields: set[int] = field(default_factory=set)
    names: dict[int, float] = field(default_factory=dict)  # when each name was last read, by `major`


@dataclass(frozen=True, slots=True)
class UnusedRecord:
    id: str
    name: Identifier
    kind: str
    used_at: float | None


class UsageRecorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._pending: dict[tuple[str, str, str], UsageRecord] = {}
        self._size = self.uncounted = 0

    def count(
        self,
        table_id: str,
        caller: Caller,
        counter: Literal["loads", "scans", "commits"],
        now: float,
        fields: Collection[int] = (),
        major: int | None = None,
    ) -> None:
        """`major` is set for a read through a versioned name."""
        key = (table_id, caller.actor, caller.engine)
        with self._lock:
            if self._size >= MAX_PENDING:
                self.uncounted += 1
                return
            if (record := self._pending.get(key)) is None:
                record = self._pending[key] = UsageRecord(
                    caller.actor, caller.engine, caller.principal.subject
                )
                self._size += 1
            setattr(record, counter, getattr(record, counter) + 1)
            setattr(record, "written_at" if counter == "commits" else "read_at", now)
            if counter != "commits":
                record.names[OWN_NAME if major is None else major] = now
            self._size -= len(record.fields)
            record.fields.update(fields)
            self._size += len(record.fields)

    def flush(self) -> None:
        """Saves the pending counts. If the database fails, the unsaved ones are lost."""
        with self._flush_lock:
            with self._lock:
                pending = self._pending
                self._pending = {}
                self._size = 0
            for batch in chunks(sorted(pending.items(), key=lambda item: item[0]), 500):
                with self._database.write() as connection:
                    _save(connection, [(key[0], record) for key, record in batch])


def _save(connection: Connection, records: list[tuple[str, UsageRecord]]) -> None:
    rows = [
        {"entry_id": table_id} | {column.name: getattr(record, column.name) for column in list(usage.c)[1:]}
        for table_id, record in records
    ]
    statement = upsert(connection, usage)
    merged: dict[str, Any] = {name: usage.c[name] + statement.excluded[name] for name in _COUNTS}
    merged |= {
        name: case((statement.excluded[name] > usage.c[name], statement.excluded[name]), else_=usage.c[name])
        for name in _TIMES
    }
    connection.execute(statement.on_conflict_do_update(index_elements=usage.primary_key, set_=merged), rows)
    fields = [
        (table_id, record.actor, record.engine, field_id, record.read_at)
        for table_id, record in records
        for field_id in sorted(record.fields)
    ]
    _save_reads(connection, column_usage, fields)
    names = [
        (table_id, record.actor, record.engine, major, read_at)
        for table_id, record in records
        for major, read_at in sorted(record.names.items())
    ]
    _save_reads(connection, name_usage, names)


def _save_reads(connection: Connection, table: Table, rows: list[tuple[str, str, str, int, float]]) -> None:
    if rows:
        statement = upsert(connection, table)
        new = statement.excluded.read_at
        latest = {"read_at": case((new > table.c.read_at, new), else_=table.c.read_at)}
        connection.execute(
            statement.on_conflict_do_update(index_elements=table.primary_key, set_=latest),
            [dict(zip(table.c.keys(), row, strict=True)) for row in rows],
        )


def for_table(connection: Connection, table_id: str, since: float) -> list[UsageRecord]:
    """Lists the usage records that were active after `since`, most recent first. Their counts are all-time totals."""
    recent = (usage.c.read_at > since) | (usage.c.written_at > since)
    rows = connection.execute(select(usage).where(usage.c.entry_id == table_id, recent))
    records = {(row.actor, row.engine): UsageRecord(*row[1:]) for row in rows}
    for row in connection.execute(
        select(column_usage).where(column_usage.c.entry_id == table_id, column_usage.c.read_at > since)
    ):
        if record := records.get((row.actor, row.engine)):
            record.fields.add(row.field_id)
    for row in connection.execute(
        select(name_usage).where(name_usage.c.entry_id == table_id, name_usage.c.read_at > since)
    ):
        if record := records.get((row.actor, row.engine)):
            record.names[row.major] = row.read_at
    for record in records.values():
        if record.read_at > since and not record.names:  # it was counted by a release without versioned names
            record.names[OWN_NAME] = record.read_at
    return sorted(records.values(), key=lambda record: -max(record.read_at, record.written_at))


def last_written(connection: Connection, table_ids: Iterable[str]) -> float:
    return (
        connection.execute(
            select(func.max(usage.c.written_at)).where(usage.c.entry_id.in_(table_ids))
        ).scalar()
        or 0
    )


def unused(
    connection: Connection, warehouse: Warehouse, since: float, after: Identifier, limit: int
) -> list[UnusedRecord]:
    """Lists the tables that are older than `since` and have not been used after it."""
    table_records = tables.table_records
    last_used = case((usage.c.read_at > usage.c.written_at, usage.c.read_at), else_=usage.c.written_at)
    same_table = usage.c.entry_id == table_records.c.id
    query = select(
        table_records.c.id,
        table_records.c.name,
        table_records.c.kind,
        select(func.max(last_used)).where(same_table).scalar_subquery().label("used_at"),
    )
    is_unused = (
        table_records.c.created_at <= since,
        ~exists().where(same_table, last_used > since),
        ~tables.within((identifiers.SYSTEM_NAMESPACE,)),
    )
    after_cursor = (
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.key > (identifiers.key(after) if after else ""),
    )
    page = connection.execute(
        query.where(*after_cursor, *is_unused).order_by(table_records.c.key).limit(limit)
    )
    return [UnusedRecord(row.id, tuple(row.name), row.kind, row.used_at) for row in page]


def forget(connection: Connection, table_id: str) -> None:
    for table in (usage, column_usage, name_usage):
        connection.execute(delete(table).where(table.c.entry_id == table_id))


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(usage).where(usage.c.read_at < before, usage.c.written_at < before))
    for table in (column_usage, name_usage):
        connection.execute(delete(table).where(table.c.read_at < before))
