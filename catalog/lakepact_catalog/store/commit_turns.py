"""The commits that wait for a turn at a table which several processes are changing, oldest first."""

from collections.abc import Collection

from sqlalchemy import Column, Connection, Double, Table, delete, func, insert, or_, select

from lakepact_common.db.engine import Key, Serial, metadata

commit_turns = Table(
    "commit_turns",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("key", Key, nullable=False),
    Column("expires_at", Double, nullable=False),
    sqlite_autoincrement=True,
)


def join(connection: Connection, keys: Collection[str], expires_at: float) -> list[int]:
    rows = [{"key": key, "expires_at": expires_at} for key in keys]
    return list(connection.execute(insert(commit_turns).values(rows).returning(commit_turns.c.id)).scalars())


def first(connection: Connection, keys: Collection[str], now: float) -> int | None:
    """Returns the id of the oldest turn at any of the tables."""
    query = select(func.min(commit_turns.c.id)).where(
        commit_turns.c.key.in_(keys), commit_turns.c.expires_at > now
    )
    return connection.execute(query).scalar()


def leave(connection: Connection, ids: Collection[int], now: float) -> None:
    """Also deletes the turns that a crashed process has left."""
    is_over = or_(commit_turns.c.id.in_(ids), commit_turns.c.expires_at <= now)
    over = select(commit_turns.c.id).where(is_over).with_for_update(skip_locked=True)
    connection.execute(delete(commit_turns).where(commit_turns.c.id.in_(over)))
