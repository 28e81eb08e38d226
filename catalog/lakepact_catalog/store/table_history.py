"""The versions that each table has had, and who made them. A row is written in the transaction of its commit."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    LargeBinary,
    Table,
    Text,
    delete,
    select,
)

from lakepact_catalog.model.records import TableRecord
from lakepact_common.db.engine import Database, Key, Serial, metadata
from lakepact_common.db.statements import Statement
from lakepact_common.json_types import Json
from lakepact_events.outbox.log import UnitOfWork
from lakepact_events.outbox.packing import pack, unpack
from lakepact_events.types import Change

MAX_CHANGES = 200  # that one row lists
_PAGE_SIZE = 100

history = Table(
    "history",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("entry_id", Key, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("at", Double, nullable=False, index=True),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("metadata_location", Text, nullable=False),
    Column("rows", BigInteger),
    Column("changes", JSON, nullable=False),  # empty if they are packed
    Column("packed_changes", LargeBinary),
    Index(None, "entry_id", "id"),
)
_APPEND = Statement(
    "INSERT INTO history (entry_id, version, at, actor, action, metadata_location, rows, changes, packed_changes) "
    "VALUES (:entry_id, :version, :at, :actor, :action, :metadata_location, :rows, :plain, :packed)"
)


@dataclass(frozen=True, slots=True)
class HistoryRecord:
    id: int
    table_id: str
    version: int
    at: float
    actor: str
    action: str
    metadata_location: str
    rows: int | None
    changes: list[Json]


def append(
    transaction: UnitOfWork,
    table: TableRecord,
    actor: str,
    action: str,
    rows: int | None,
    changes: list[Change],
    now: float,
) -> None:
    """`table` is the table's record after the commit."""
    listed_changes = orjson.dumps([change.model_dump(exclude_none=True) for change in changes[:MAX_CHANGES]])
    row = {
        "entry_id": table.id,
        "version": table.version,
        "at": now,
        "actor": actor,
        "action": action,
        "metadata_location": table.metadata_location,
        "rows": rows,
        "plain": "[]" if transaction.may_pack else listed_changes.decode(),
        "packed": pack(listed_changes) if transaction.may_pack else None,
    }
    _APPEND.execute(transaction.connection, row)


def list_recent(connection: Connection, table_id: str, before: int | None, limit: int) -> list[HistoryRecord]:
    """Lists a table's versions, newest first. `before` is the id of a record."""
    return _select(connection, table_id, before, limit)


def newest_first(
    database: Database, table_id: str, since: float, except_actions: Collection[str]
) -> Iterator[HistoryRecord]:
    """Yields a table's versions. It holds no connection while the caller works on one."""
    conditions = (history.c.at > since, history.c.action.not_in(except_actions))
    before = None
    while True:
        with database.read() as connection:
            page = _select(connection, table_id, before, _PAGE_SIZE, *conditions)
        yield from page
        if len(page) < _PAGE_SIZE:
            return
        before = page[-1].id


def by_version(connection: Connection, table_id: str, version: int) -> HistoryRecord | None:
    return next(iter(_select(connection, table_id, None, 1, history.c.version == version)), None)


def as_of(connection: Connection, table_id: str, at: float) -> HistoryRecord | None:
    return next(iter(_select(connection, table_id, None, 1, history.c.at <= at)), None)


def latest(connection: Connection, table_id: str, action: str) -> HistoryRecord | None:
    return next(iter(_select(connection, table_id, None, 1, history.c.action == action)), None)


def delete_all(connection: Connection, table_id: str) -> None:
    connection.execute(delete(history).where(history.c.entry_id == table_id))


def expire(connection: Connection, before: float) -> None:
    expired = select(history.c.id).where(history.c.at < before).limit(500_000)
    connection.execute(delete(history).where(history.c.id.in_(expired)))


def _select(
    connection: Connection, table_id: str, before: int | None, limit: int, *conditions: ColumnElement[bool]
) -> list[HistoryRecord]:
    query = select(history).where(history.c.entry_id == table_id, *conditions)
    if before:
        query = query.where(history.c.id < before)
    rows = connection.execute(query.order_by(history.c.id.desc()).limit(limit))
    return [_record(*row) for row in rows]


def _record(*row: Any) -> HistoryRecord:
    *fields, changes, packed = row
    fields.append(orjson.loads(unpack(packed)) if packed else changes)
    return HistoryRecord(*fields)
