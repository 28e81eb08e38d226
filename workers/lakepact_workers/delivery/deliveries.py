"""Delivers a message with retries, and keeps those that never arrive as dead letters."""

import hashlib
import random
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, select, update

from lakepact_catalog.auth.event_visibility import EventVisibility
from lakepact_catalog.model.principals import display_name
from lakepact_catalog.model.records import Warehouse
from lakepact_common import tracing
from lakepact_common.addresses import Address
from lakepact_common.encryption import SecretCipher
from lakepact_common.json_types import Json
from lakepact_common.logs import logger
from lakepact_events.outbox.log import EventLog
from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.senders import Sender
from lakepact_workers.queue import jobs
from lakepact_workers.queue.completions import Completions
from lakepact_workers.queue.jobs import Job, NewJob
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.destinations import Destination
from lakepact_workers.resources.resource_store import StoredResource

JOB_KIND = "delivery"
FAILED_EVENT_JOB_KIND = "event"  # an event that a handler failed on is listed, and retried, like a delivery
RETRY_SECONDS = (1, 5, 15, 60, 300, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)  # about a day in all
_JOBS = jobs.jobs


@dataclass(frozen=True, slots=True)
class Recipient:
    """It is stored in the payloads of jobs, under these field names."""

    lane: str
    label: str
    holder: str  # who must be allowed to see the event; empty for the contract's own channel
    resource: str | None = None  # looked up at each attempt, so that a retry uses a corrected URL
    sealed: str | None = None  # the encrypted destination, if it is not a resource's

    @classmethod
    def at(cls, address: Address, who: str, cipher: SecretCipher, holder: str) -> "Recipient":
        destination = Destination.from_address(address)
        text = destination.model_dump_json(exclude_none=True)
        lane = hashlib.sha256(text.encode()).hexdigest()[:32]
        return cls(lane, f"{who} ({destination})", holder, sealed=cipher.encrypt(text))


class Deliverer:
    def __init__(
        self, log: EventLog, cipher: SecretCipher, visibility: EventVisibility, sender: Sender
    ) -> None:
        self.log = log
        self.cipher = cipher
        self.sender = sender
        self._completions = Completions(log)

        @lru_cache(maxsize=200)
        def may_see(lease_id: str, holder: str, event: bytes) -> bool:
            """The deliveries of one claim share a decision, and a later attempt makes its own."""
            return visibility.holder_can_see(holder, orjson.loads(event))

        self._may_see = may_see

    def deliver(self, warehouse: Warehouse, job: Job) -> None:
        recipient = Recipient(**job.payload["to"])
        event = job.payload["event"]
        log_fields = {"request_id": event.get("requestid"), "event_id": event["id"], "to": recipient.label}
        tracing.describe({"lakepact.event.type": event["type"], "lakepact.delivery.to": recipient.label})
        stored = None
        try:
            with self._completions.attempt(job):
                stored = self._resource(recipient)
                destination = self._destination(recipient, stored)
                holder = stored.holder if stored else recipient.holder
                if not self._may_see(job.lease_id, holder, orjson.dumps(event)):
                    stored = None  # the receiver has not failed
                    raise DeliveryError(f"{display_name(holder)} may no longer see this event.", final=True)
                if self.sender.send(
                    warehouse, destination, holder, job.payload["id"], event, job.payload["repeats"]
                ):
                    logger.info("delivered", **log_fields)
                    if stored and stored.failure:
                        with self.log.database.write() as connection:
                            resource_store.set_failure(connection, stored, None)
        except DeliveryError as error:
            logger.warning("not delivered", **log_fields, cause=str(error))
            tracing.describe({"lakepact.delivery.error": str(error)}, failed=True)
            self._record_failure(job, stored, error)

    def _record_failure(self, job: Job, stored: StoredResource | None, error: DeliveryError) -> None:
        with self.log.database.write() as connection:
            if stored and not (stored.paused and stored.spec["kind"] == "Subscription"):
                resource_store.set_failure(connection, stored, str(error), pause=error.gone)
            if error.final or job.attempts > len(RETRY_SECONDS):
                jobs.set_state(connection, job, "dead", self.log.clock(), str(error))
            else:
                delay = max(error.retry_after, RETRY_SECONDS[job.attempts - 1] * random.uniform(1, 1.2))
                jobs.set_state(connection, job, "pending", self.log.clock() + delay, str(error))

    def _resource(self, recipient: Recipient) -> StoredResource | None:
        if recipient.resource is None:
            return None
        with self.log.database.read() as connection:
            return resource_store.by_id(connection, recipient.resource)

    def _destination(self, recipient: Recipient, stored: StoredResource | None) -> Destination:
        sealed = recipient.sealed or (stored and stored.destination)
        if sealed and not self.cipher.can_decrypt(sealed):
            raise DeliveryError(resource_store.UNREADABLE)
        if recipient.sealed:
            return Destination.model_validate_json(self.cipher.decrypt(recipient.sealed))
        if stored and stored.paused and stored.spec["kind"] == "Subscription":
            raise DeliveryError(
                "The subscription is off, because its receiver answered 410. Apply it again.", final=True
            )
        if stored and (destination := stored.decrypt_destination(self.cipher)):
            return destination
        raise DeliveryError(
            f"The {recipient.label} has been deleted, or has no destination any more.", final=True
        )


def new_job(
    warehouse: Warehouse,
    recipient: Recipient,
    dedupe_key: str,
    message_id: str,
    event: Json,
    now: float,
    repeats: int = 0,
) -> NewJob:
    """A recipient gets one message for each `dedupe_key`."""
    payload = {"to": recipient, "id": message_id, "event": event, "repeats": repeats}
    return NewJob.of(warehouse.id, JOB_KIND, f"{recipient.lane} {dedupe_key}", payload, now, recipient.lane)


def list_recent(
    connection: Connection,
    warehouse: Warehouse,
    state: str,
    before: int | None,
    limit: int,
    lanes: list[str] | None,
) -> list[Any]:
    """Lists the rows of delivery jobs, newest first. Without `lanes`, it lists those of all lanes."""
    query = select(_JOBS).where(*_in_lanes(warehouse, lanes))
    if state:
        query = query.where(_JOBS.c.state == state)
    if before:
        query = query.where(_JOBS.c.id < before)
    return list(connection.execute(query.order_by(_JOBS.c.id.desc()).limit(limit)))


def retry(
    connection: Connection, warehouse: Warehouse, ids: list[int] | None, now: float, lanes: list[str] | None
) -> int:
    """Retries the given deliveries, whether they are dead or waiting. Without ids, it retries all dead ones."""
    is_chosen = _JOBS.c.state == "dead" if ids is None else _JOBS.c.id.in_(ids) & (_JOBS.c.state != "done")
    statement = update(_JOBS).where(*_in_lanes(warehouse, lanes), _JOBS.c.holder.is_(None), is_chosen)
    return connection.execute(statement.values(state="pending", due_at=now, attempts=0)).rowcount


def _in_lanes(warehouse: Warehouse, lanes: list[str] | None) -> list[ColumnElement[bool]]:
    conditions = [_JOBS.c.warehouse_id == warehouse.id, _JOBS.c.kind.in_((JOB_KIND, FAILED_EVENT_JOB_KIND))]
    return conditions if lanes is None else [*conditions, _JOBS.c.lane.in_(lanes)]
