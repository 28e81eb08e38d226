"""How does each event reach each handler exactly once, however often a runner delivers it?

A handler only records jobs. It does so in the transaction that puts the event's id in the inbox.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from sqlalchemy import Column, Connection, Double, Table, delete, select

from lakepact_catalog.access import audit
from lakepact_catalog.errors import Missing
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.durations import DAY
from lakepact_events.brokers import parsed
from lakepact_events.database import DOWN, Key, metadata, upsert
from lakepact_events.log import Recording
from lakepact_events.loops import cause, logger
from lakepact_events.types import Event
from lakepact_workers import alerts, grace, indexing, jobs, triggers, watches
from lakepact_workers.contexts import Batch, Shop
from lakepact_workers.jobs import Job
from lakepact_workers.maintenance import tending

MEMORY_SECONDS = 30 * DAY  # an event older than this cannot be told from a repeat, and is passed over

HANDLERS: dict[str, Callable[[Batch], None]] = {
    "alerts": alerts.on_events,
    "grace": grace.on_events,
    "watches": watches.on_events,
    "triggers": triggers.on_events,
    "indexing": indexing.on_events,
    "tending": tending.on_events,
}

inbox = Table(
    "inbox",
    metadata,
    Column("event_id", Key, primary_key=True),
    Column("at", Double, nullable=False, index=True),
)


def dispatch(shop: Shop, bodies: Iterable[bytes], then: Callable[[Connection], None] | None = None) -> None:
    """Raises only if the database fails. The runner then tries the same events again."""
    horizon = shop.catalog.now() - MEMORY_SECONDS
    events = {each.id: each for body in bodies if (each := parsed(body)) and each.time.timestamp() > horizon}
    warehouses: dict[str, Warehouse] = {}
    for name in {event.data.warehouse for event in events.values()}:
        with suppress(Missing):
            warehouses[name] = shop.catalog.warehouses.find(name)
    with shop.catalog.log.recording() as recording:
        unseen = _unseen(recording.connection, list(events.values()))
        audit.note_events(recording.connection, unseen, shop.catalog.now())
        for name, warehouse in warehouses.items():
            if own := [event for event in unseen if event.data.warehouse == name]:
                for handler in HANDLERS:
                    _handle(recording, handler, Batch(shop, recording.connection, warehouse, own))
        if then:
            then(recording.connection)


def handle_again(shop: Shop, warehouse: Warehouse, job: Job) -> None:
    """An event that a handler failed on is a job of its own, so that it stalls no other."""
    with shop.catalog.database.write() as connection:
        if jobs.finish(connection, job):
            HANDLERS[job.payload["handler"]](
                Batch(shop, connection, warehouse, [Event.parse(job.payload["event"])])
            )


def handled(connection: Connection, event_ids: Collection[str]) -> set[str]:
    return set(connection.execute(select(inbox.c.event_id).where(inbox.c.event_id.in_(event_ids))).scalars())


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(inbox).where(inbox.c.at < now - MEMORY_SECONDS - DAY))


def _unseen(connection: Connection, events: list[Event]) -> list[Event]:
    if not events:
        return []
    rows = [
        {"event_id": event.id, "at": event.time.timestamp()}
        for event in sorted(events, key=lambda each: each.id)
    ]
    new = set(
        connection.execute(
            upsert(connection, inbox).on_conflict_do_nothing().returning(inbox.c.event_id), rows
        ).scalars()
    )
    return [event for event in events if event.id in new]


def _handle(recording: Recording, handler: str, batch: Batch) -> None:
    try:
        with recording.attempt():
            HANDLERS[handler](batch)
    except DOWN:
        raise
    except Exception as error:
        if batch.events[1:]:
            for event in batch.events:
                _handle(recording, handler, Batch(batch.shop, batch.connection, batch.warehouse, [event]))
            return
        (event,) = batch.events
        logger.warning("a handler failed, and will get the event again", handler=handler, cause=cause(error))
        payload = {"handler": handler, "event": event.model_dump(mode="json", exclude_unset=True)}
        jobs.once(
            batch.connection, batch.warehouse.id, "event", f"{handler} {event.id}", payload, batch.now + 1
        )
