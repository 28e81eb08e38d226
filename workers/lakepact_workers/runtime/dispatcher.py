"""Gives each event to each handler exactly once, however often it is delivered.

A handler only records jobs, and it does so in the transaction that adds the event to the inbox.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import audit_log
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import NotFoundError
from lakepact_common.logs import describe_error, logger
from lakepact_events.brokers.base import parse_event
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_events.types import Event
from lakepact_workers.delivery.deliveries import FAILED_EVENT_JOB_KIND
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import BatchHandler, EventBatch, EventHandler, TwoStepHandler
from lakepact_workers.queue.jobs import Job
from lakepact_workers.runtime import inbox


@dataclass(frozen=True)
class _PreparedHandler:
    name: str
    warehouse: Warehouse
    events: list[Event]
    handle: BatchHandler


@dataclass(frozen=True)
class Dispatcher:
    log: EventLog
    warehouses: WarehouseStore
    handlers: Mapping[str, EventHandler]

    def dispatch(
        self, bodies: Iterable[bytes], on_handled: Callable[[Connection], None] | None = None
    ) -> None:
        """Raises only if the database fails, and the consumer then tries the same events again."""
        oldest = self.log.clock() - inbox.MAX_AGE_SECONDS
        events = {
            event.id: event
            for body in bodies
            if (event := parse_event(body)) and event.time.timestamp() > oldest
        }
        with self.log.database.read() as connection:
            handled = inbox.handled(connection, events)
        unhandled = [event for event in events.values() if event.id not in handled]
        prepared = list(self._prepare_all(unhandled))
        with self.log.transaction() as transaction:
            connection = transaction.connection
            new_events = inbox.add_new(connection, unhandled, self.log.clock())
            audit_log.record_events(connection, new_events, self.log.clock())
            new_ids = {event.id for event in new_events}
            work = [
                (handler, EventBatch(connection, handler.warehouse, own_events, self.log.clock()))
                for handler in prepared
                if (own_events := [event for event in handler.events if event.id in new_ids])
            ]
            if work:
                self._handle(transaction, work)
            if on_handled:
                on_handled(connection)

    def retry_event(self, warehouse: Warehouse, job: Job) -> None:
        """An event that a handler failed on becomes a job, so that it holds up no other event."""
        events = [Event.parse(job.payload["event"])]
        handle = self._prepare(job.payload["handler"], warehouse, events)
        with self.log.database.write() as connection:
            if jobs.finish(connection, job):
                handle(EventBatch(connection, warehouse, events, self.log.clock()))

    def _prepare_all(self, events: list[Event]) -> Iterator[_PreparedHandler]:
        warehouses: dict[str, Warehouse] = {}
        for name in {event.data.warehouse for event in events}:
            with suppress(NotFoundError):
                warehouses[name] = self.warehouses.find(name)
        for name, warehouse in sorted(warehouses.items()):
            own_events = [event for event in events if event.data.warehouse == name]
            for handler in self.handlers:
                yield from self._prepare_or_defer(handler, warehouse, own_events)

    def _prepare_or_defer(
        self, name: str, warehouse: Warehouse, events: list[Event]
    ) -> list[_PreparedHandler]:
        try:
            handle = self._prepare(name, warehouse, events)
        except DB_UNAVAILABLE:
            raise
        except Exception as error:
            if len(events) > 1:
                return [each for event in events for each in self._prepare_or_defer(name, warehouse, [event])]
            handle = partial(_defer, name, error)
        return [_PreparedHandler(name, warehouse, events, handle)]

    def _prepare(self, name: str, warehouse: Warehouse, events: list[Event]) -> BatchHandler:
        handler = self.handlers[name]
        if isinstance(handler, TwoStepHandler):
            return handler.prepare(self.log.database, warehouse, events)
        return handler

    def _handle(self, transaction: UnitOfWork, work: list[tuple[_PreparedHandler, EventBatch]]) -> None:
        """After a failure, it tries each handler alone, and then each event, to find the one to defer."""
        try:
            with transaction.savepoint():
                for handler, batch in work:
                    handler.handle(batch)
        except DB_UNAVAILABLE:
            raise
        except Exception as error:
            handler, batch = work[0]
            if len(work) > 1:
                for part in work:
                    self._handle(transaction, [part])
            elif len(batch.events) > 1:
                for event in batch.events:
                    self._handle(transaction, [(handler, replace(batch, events=[event]))])
            else:
                _defer(handler.name, error, batch)


def _defer(handler: str, error: Exception, batch: EventBatch) -> None:
    (event,) = batch.events
    logger.warning(
        "a handler failed, and will get the event again", handler=handler, cause=describe_error(error)
    )
    payload = {"handler": handler, "event": event.model_dump(mode="json", exclude_unset=True)}
    jobs.enqueue_unique(
        batch.connection,
        batch.warehouse.id,
        FAILED_EVENT_JOB_KIND,
        f"{handler} {event.id}",
        payload,
        batch.now + 1,
    )
