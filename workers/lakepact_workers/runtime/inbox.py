"""Remembers which events have been handled, so that an event that is delivered twice is handled once."""

from collections.abc import Collection

from sqlalchemy import Column, Connection, Double, Table, select

from lakepact_common.db.engine import Key, delete_batch, metadata, upsert
from lakepact_common.durations import DAY
from lakepact_events.types import Event

MAX_AGE_SECONDS = 30 * DAY  # an older event may be a duplicate, so it is skipped
_MARGIN_SECONDS = 3600  # for clocks that differ, and for a worker that has read an event and then stalls

inbox = Table(
    "inbox",
    metadata,
    Column("event_id", Key, primary_key=True),
    Column("at", Double, nullable=False, index=True),
)


def add_new(connection: Connection, events: list[Event], now: float) -> list[Event]:
    """Marks the events as handled, and returns those that were not yet."""
    if not events:
        return []
    rows = [
        {"event_id": event.id, "at": max(now, event.time.timestamp())}
        for event in sorted(events, key=lambda event: event.id)
    ]
    statement = upsert(connection, inbox).on_conflict_do_nothing().returning(inbox.c.event_id)
    new_ids = set(connection.execute(statement, rows).scalars())
    return [event for event in events if event.id in new_ids]


def handled(connection: Connection, event_ids: Collection[str]) -> set[str]:
    return set(connection.execute(select(inbox.c.event_id).where(inbox.c.event_id.in_(event_ids))).scalars())


def expire(connection: Connection, oldest_event: float, now: float) -> int:
    """Workers handle only the log's copy of an event, so an id is not needed once the log has lost its event."""
    before = max(min(oldest_event, now) - _MARGIN_SECONDS, now - MAX_AGE_SECONDS - DAY)
    return delete_batch(connection, inbox, inbox.c.at < before)
