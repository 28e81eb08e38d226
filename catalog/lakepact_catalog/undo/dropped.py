"""Which dropped tables can still be brought back? Each keeps its id, folders, grants and tags until it is due."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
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

from lakepact_catalog import claims, identifiers
from lakepact_catalog.access import privileges, reuses
from lakepact_catalog.access.privileges import Target
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import LostRace
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import Path
from lakepact_events.database import Key, metadata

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
    Column("purge", Boolean, nullable=False),  # whether its files go too
    Column("begun", Boolean, nullable=False),  # from then on, there is no way back
    Index(None, "warehouse_id", "key"),
)


@dataclass(frozen=True, slots=True)
class Dropped:
    entry: Entry
    warehouse_id: str
    actor: str
    at: float
    due: float
    purge: bool


def add(connection: Connection, gone: Dropped) -> None:
    row = asdict(gone) | {"entry_id": gone.entry.id, "key": identifiers.key(gone.entry.name), "begun": False}
    connection.execute(insert(dropped), row)


def listed(
    connection: Connection, warehouse: Warehouse, name: Path = (), limit: int = 10_000
) -> list[Dropped]:
    """Those that can be brought back, the latest first."""
    named = [dropped.c.key == identifiers.key(name)] if name else []
    return _select(connection, limit, dropped.c.warehouse_id == warehouse.id, ~dropped.c.begun, *named)


def among(connection: Connection, entry_ids: Collection[str]) -> list[Dropped]:
    return _select(connection, len(entry_ids), dropped.c.entry_id.in_(entry_ids), ~dropped.c.begun)


def targets(connection: Connection, warehouse: Warehouse, found: Sequence[Dropped]) -> list[Target]:
    """Returns what a privilege on each of them is checked against."""
    moments = [
        (privileges.table(warehouse.target, gone.entry.name, gone.entry.id), gone.at) for gone in found
    ]
    return reuses.as_of(connection, moments)


def last_drop(connection: Connection, warehouse: Warehouse) -> float:
    query = select(func.max(dropped.c.at)).where(dropped.c.warehouse_id == warehouse.id)
    return connection.execute(query).scalar() or 0


def due(connection: Connection, now: float, entry_id: str | None) -> list[Dropped]:
    return _select(
        connection, 1000, dropped.c.due <= now, *([dropped.c.entry_id == entry_id] if entry_id else [])
    )


def hasten(connection: Connection, entry_id: str, purge: bool, now: float) -> None:
    connection.execute(
        update(dropped).where(dropped.c.entry_id == entry_id, ~dropped.c.begun).values(due=now, purge=purge)
    )


def abandon(connection: Connection, entry_id: str) -> None:
    """It can no longer be brought back, its files stay, and its folders are free."""
    waiting = update(dropped).where(dropped.c.entry_id == entry_id, ~dropped.c.begun)
    if not connection.execute(waiting.values(due=0, purge=False, begun=True)).rowcount:
        raise LostRace
    claims.release(connection, entry_id)


def begin(connection: Connection, entry_id: str, now: float) -> bool | None:
    """Whether its files go. None if it is not due after all."""
    still_due = (dropped.c.entry_id == entry_id, dropped.c.due <= now)
    return connection.execute(
        update(dropped).where(*still_due).values(begun=True).returning(dropped.c.purge)
    ).scalar()


def take(connection: Connection, entry_id: str, begun: bool = False) -> None:
    if not connection.execute(
        delete(dropped).where(dropped.c.entry_id == entry_id, dropped.c.begun == begun)
    ).rowcount:
        raise LostRace


def _select(connection: Connection, limit: int, *conditions: Any) -> list[Dropped]:
    rows = connection.execute(select(dropped).where(*conditions).order_by(dropped.c.at.desc()).limit(limit))
    return [
        Dropped(
            Entry(**row.entry | {"name": tuple(row.entry["name"])}),
            row.warehouse_id,
            row.actor,
            row.at,
            row.due,
            row.purge,
        )
        for row in rows
    ]
