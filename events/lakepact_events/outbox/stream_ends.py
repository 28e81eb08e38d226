"""Deletes the counters of streams that have ended. A stream is the events with one partition key.

A purged table can be registered again under its UUID, so its counter is kept for a while, and counts on if it is.
"""

from collections.abc import Collection

from sqlalchemy import BigInteger, Column, Connection, Double, Table, delete, select, update

from lakepact_common.db.engine import Key, metadata, put
from lakepact_events.outbox.log import sequences, streams

ended_streams = Table(
    "ended_streams",
    metadata,
    Column("key", Key, primary_key=True),
    Column("sequence", BigInteger, nullable=False),  # of the last event
    Column("at", Double, nullable=False, index=True),
)


def mark(connection: Connection, key: str, now: float) -> None:
    """Records that the one event which this transaction emits for the key is its last."""
    put(connection, ended_streams, key=key, sequence=sequences(connection, [key]).get(key, 0) + 1, at=now)


def older_than(connection: Connection, before: float) -> list[str]:
    """Returns a batch of the keys that were marked before a time."""
    query = select(ended_streams.c.key).where(ended_streams.c.at < before).limit(1000)
    return list(connection.execute(query).scalars())


def postpone(connection: Connection, keys: Collection[str], now: float) -> None:
    connection.execute(update(ended_streams).where(ended_streams.c.key.in_(keys)).values(at=now))


def expire(connection: Connection, keys: Collection[str], before: float) -> None:
    """Deletes these marks if they are still old, and the counters that have not moved since."""
    is_expired = ended_streams.c.key.in_(keys) & (ended_streams.c.at < before)
    last = select(ended_streams.c.sequence).where(is_expired, ended_streams.c.key == streams.c.key)
    has_not_moved = streams.c.sequence == last.scalar_subquery()
    connection.execute(delete(streams).where(streams.c.key.in_(keys), has_not_moved))
    connection.execute(delete(ended_streams).where(is_expired))


def forget(connection: Connection, keys: Collection[str]) -> None:
    """Deletes the counters of keys that can never be used again."""
    connection.execute(delete(streams).where(streams.c.key.in_(keys)))
