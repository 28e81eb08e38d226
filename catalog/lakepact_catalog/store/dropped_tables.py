"""Dropped tables that can still be recovered. Each keeps its id, locations, grants and tags until it is purged."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Table,
    Text,
    delete,
    func,
    insert,
    select,
    update,
)

from lakepact_catalog.model import identifiers, privileges, table_ids
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import DroppedTable, Warehouse
from lakepact_catalog.store import (
    name_reuses,
    policies,
    protecting_tags,
    reservations,
    table_history,
    tables,
    tags,
    usage,
)
from lakepact_common.db.engine import Key, metadata
from lakepact_common.errors import ConcurrentModificationError
from lakepact_common.names import Identifier

dropped = Table(
    "dropped",
    metadata,
    Column("entry_id", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), nullable=False),
    Column("key", Key, nullable=False),
    Column("entry", JSON, nullable=False),
    Column("actor", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("due", Double, nullable=False, index=True),
    Column("purge", Boolean, nullable=False),  # whether its files are deleted too
    Column("begun", Boolean, nullable=False),  # the purge has started, so the table cannot be recovered
    Index(None, "warehouse_id", "key"),
)


def add(connection: Connection, table: DroppedTable) -> None:
    row = {
        "entry_id": table.record.id,
        "warehouse_id": table.warehouse_id,
        "key": identifiers.key(table.record.name),
        "entry": tables.to_row(table.record),
        "actor": table.actor,
        "at": table.at,
        "due": table.due,
        "purge": table.purge,
        "begun": False,
    }
    connection.execute(insert(dropped), row)


def list_recoverable(
    connection: Connection, warehouse: Warehouse, name: Identifier = (), limit: int = 10_000
) -> list[DroppedTable]:
    """Lists the tables that can be recovered, most recently dropped first."""
    named = [dropped.c.key == identifiers.key(name)] if name else []
    return _select(connection, limit, dropped.c.warehouse_id == warehouse.id, ~dropped.c.begun, *named)


def by_ids(connection: Connection, ids: Collection[str]) -> list[DroppedTable]:
    return _select(connection, len(ids), dropped.c.entry_id.in_(ids), ~dropped.c.begun)


def ids_within(connection: Connection, warehouse: Warehouse, namespace: Identifier) -> Sequence[str]:
    """Returns the recoverable tables that were dropped from a namespace, at any depth."""
    is_within = dropped.c.key.startswith(identifiers.key(namespace) + identifiers.SEPARATOR, autoescape=True)
    query = select(dropped.c.entry_id).where(
        dropped.c.warehouse_id == warehouse.id, is_within, ~dropped.c.begun
    )
    return connection.execute(query).scalars().all()


def old_versions(
    connection: Connection, warehouse: Warehouse, table_id: str = "%", suffix: str = "%"
) -> list[DroppedTable]:
    """Lists the versions that rebuilds have replaced: those of one table, or the one whose id has this suffix."""
    has_id = dropped.c.entry_id.like(table_ids.prefix(table_id, "old") + suffix)
    return _select(connection, 1000, dropped.c.warehouse_id == warehouse.id, has_id, ~dropped.c.begun)


def securables(
    connection: Connection, warehouse: Warehouse, dropped_tables: Sequence[DroppedTable]
) -> list[Securable]:
    """Returns the securable of each dropped table, with the containers that it had when it was dropped."""
    moments = [
        (privileges.table(warehouse.securable, table.record.name, table.record.id), table.at)
        for table in dropped_tables
    ]
    return name_reuses.as_of(connection, moments)


def last_drop(connection: Connection, warehouse: Warehouse) -> float:
    query = select(func.max(dropped.c.at)).where(dropped.c.warehouse_id == warehouse.id)
    return connection.execute(query).scalar() or 0


def due(connection: Connection, now: float, table_id: str | None) -> list[DroppedTable]:
    conditions = [dropped.c.due <= now]
    if table_id:
        conditions.append(dropped.c.entry_id == table_id)
    return _select(connection, 1000, *conditions)


def forgotten(connection: Connection, warehouse: Warehouse) -> list[DroppedTable]:
    """Returns the tables that cannot come back and keep their files, and so wait only for their rows to go."""
    return _select(
        connection, 1_000_000, dropped.c.warehouse_id == warehouse.id, dropped.c.begun, ~dropped.c.purge
    )


def purge_now(connection: Connection, table_id: str, purge: bool, now: float) -> None:
    connection.execute(
        update(dropped).where(dropped.c.entry_id == table_id, ~dropped.c.begun).values(due=now, purge=purge)
    )


def postpone(connection: Connection, table_id: str, due: float) -> None:
    connection.execute(
        update(dropped).where(dropped.c.entry_id == table_id, ~dropped.c.begun).values(due=due)
    )


def delete_traces(connection: Connection, table: Securable) -> None:
    """Deletes the history, usage, policies and tags of a table that can never come back."""
    table_history.delete_all(connection, table.id)
    usage.forget(connection, table.id)
    policies.delete_all(connection, table)
    protecting_tags.hand_down(connection, table)
    tags.delete_all(connection, table)


def forget_keep_files(connection: Connection, table_id: str) -> None:
    """Makes a dropped table unrecoverable and releases its locations, without deleting its files."""
    recoverable = update(dropped).where(dropped.c.entry_id == table_id, ~dropped.c.begun)
    if not connection.execute(recoverable.values(due=0, purge=False, begun=True)).rowcount:
        raise ConcurrentModificationError
    reservations.release(connection, table_id)


def begin_purge(connection: Connection, table_id: str, now: float) -> bool | None:
    """Marks the purge as started, and returns whether to delete the files. Returns None if it is no longer due."""
    still_due = (dropped.c.entry_id == table_id, dropped.c.due <= now)
    return connection.execute(
        update(dropped).where(*still_due).values(begun=True).returning(dropped.c.purge)
    ).scalar()


def remove(connection: Connection, table_id: str, begun: bool = False) -> None:
    if not connection.execute(
        delete(dropped).where(dropped.c.entry_id == table_id, dropped.c.begun == begun)
    ).rowcount:
        raise ConcurrentModificationError


def _select(connection: Connection, limit: int, *conditions: Any) -> list[DroppedTable]:
    rows = connection.execute(select(dropped).where(*conditions).order_by(dropped.c.at.desc()).limit(limit))
    return [
        DroppedTable(
            tables.from_row(row.entry),
            row.warehouse_id,
            row.actor,
            row.at,
            row.due,
            row.purge,
        )
        for row in rows
    ]
