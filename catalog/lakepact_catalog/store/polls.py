"""When each warehouse's upstream catalog was polled, and what that found. Servers take turns through these rows."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    Double,
    ForeignKey,
    Table,
    Text,
    Update,
    insert,
    select,
    update,
)

from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata
from lakepact_common.json_types import Json

PollScope = Literal["active", "full"]

polls = Table(
    "polls",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("scope", Key, primary_key=True),
    Column("since", Double, nullable=False),  # when the warehouse was created
    Column("claimed_at", Double, nullable=False),
    Column("current_as_of", Double),
    Column("failure", Text),
    Column("problems", JSON, nullable=False),
)


@dataclass(frozen=True, slots=True)
class PollState:
    since: float
    claimed_at: float
    current_as_of: float | None  # the start of the last poll that reached its end
    failure: str | None  # why the last poll did not
    problems: list[Json]


def add(connection: Connection, warehouse: Warehouse, now: float) -> None:
    """Only the full poll is due at once, since it covers the active tables too."""
    row = {"warehouse_id": warehouse.id, "since": now, "problems": []}
    first = [{"scope": "full", "claimed_at": 0}, {"scope": "active", "claimed_at": now}]
    connection.execute(insert(polls), [row | scope for scope in first])


def states(connection: Connection, warehouse: Warehouse) -> dict[PollScope, PollState]:
    rows = connection.execute(select(polls).where(polls.c.warehouse_id == warehouse.id))
    return {row.scope: PollState(*row[2:]) for row in rows}


def claim(
    connection: Connection, warehouse: Warehouse, scope: PollScope, seen: float | None, now: float
) -> bool:
    """Returns False if `claimed_at` is no longer the one that was seen. None claims it in any case."""
    statement = _update(warehouse, scope).values(
        claimed_at=now, **({"failure": None} if seen is None else {})
    )
    return bool(
        connection.execute(
            statement if seen is None else statement.where(polls.c.claimed_at == seen)
        ).rowcount
    )


def finish(
    connection: Connection, warehouse: Warehouse, scope: PollScope, problems: list[Json], started: float
) -> None:
    connection.execute(
        _update(warehouse, scope).values(current_as_of=started, failure=None, problems=problems)
    )


def fail(connection: Connection, warehouse: Warehouse, scope: PollScope, failure: str) -> None:
    connection.execute(_update(warehouse, scope).values(failure=failure))


def _update(warehouse: Warehouse, scope: PollScope) -> Update:
    return update(polls).where(polls.c.warehouse_id == warehouse.id, polls.c.scope == scope)
