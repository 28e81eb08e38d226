"""Decides who is alerted to an event: subscribers, and always the contract's owner and signers."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache

import orjson
from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Table, delete, select, update

from lakepact_catalog.auth.event_visibility import EventVisibility
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import contracts, identities, name_reuses, usage
from lakepact_common import addresses
from lakepact_common.db.engine import Database, Key, insert_new, metadata
from lakepact_common.encryption import SecretCipher
from lakepact_common.json_types import Json
from lakepact_common.names import format_name
from lakepact_contracts.rules.views import ViewBroken
from lakepact_contracts.support_channels import channel_address
from lakepact_events.filters import Filter
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import (
    BypassData,
    CommitData,
    ContractData,
    Event,
    QuarantineData,
    RebuildData,
    RefusalData,
    RunData,
    SloData,
)
from lakepact_workers.delivery import deliveries
from lakepact_workers.delivery.deliveries import Recipient
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import BatchHandler, EventBatch, TwoStepHandler
from lakepact_workers.queue.jobs import Job, NewJob
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.resource_store import StoredResource

REPEATS_JOB_KIND = "repeats"
_FOR_SIGNERS = (
    "activated",
    "deprecated",
    "reinstated",
    "retired",
    "overridden",
    "broken",
    "bypassed",
    "rejected",
)
_FOR_OWNER = (
    "proposed",
    "signed",
    "released",
    "unsigned",
    "deprecated",
    "reinstated",
    "retired",
    "overridden",
    "broken",
    "bypassed",
)

repeats = Table(
    "repeats",
    metadata,
    Column("key", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    Column("times", BigInteger, nullable=False),
    Column("event", JSON, nullable=False),  # the latest
)


@dataclass(frozen=True)
class AlertHandler:
    log: EventLog
    cipher: SecretCipher
    visibility: EventVisibility
    window_seconds: float  # the window in which repeats of a refusal are grouped into one alert

    @property
    def on_events(self) -> TwoStepHandler:
        return TwoStepHandler(self.prepare)

    def prepare(self, database: Database, warehouse: Warehouse, events: list[Event]) -> BatchHandler:
        """Finds each event's subscribers, which takes the authorizer."""
        moments = [(warehouse.securable, event.time.timestamp()) for event in events]
        with database.read() as connection:
            stored = resource_store.list_all(connection, warehouse, "Subscription")
            warehouses_then = name_reuses.as_of(connection, moments)
        subscriptions = [(each, _recipient_of(each)) for each in stored if not each.paused]
        subscribers = {
            event.id: list(self._subscribers(event, subscriptions))
            for event, then in zip(events, warehouses_then, strict=True)
            if then == warehouse.securable  # and not an earlier warehouse of this name
        }

        def enqueue(batch: EventBatch) -> None:
            own_events = (event for event in batch.events if event.id in subscribers)
            new_jobs = [
                job for event in own_events for job in self._alert(batch, event, subscribers[event.id])
            ]
            jobs.enqueue_all(batch.connection, new_jobs)

        return enqueue

    def send_repeats(self, warehouse: Warehouse, job: Job) -> None:
        """Reports how often a refusal was repeated. While it keeps recurring, that is one message in each window."""
        now = self.log.clock()
        has_key = repeats.c.key == job.payload["key"]
        with self.log.database.write() as connection:
            row = connection.execute(select(repeats).where(has_key).with_for_update()).first()
            if not jobs.finish(connection, job, now + self.window_seconds if row and row.times else None):
                return
            if row and row.times:
                event_id = row.event["id"]
                recipient = Recipient(**job.payload["to"])
                summary = deliveries.new_job(
                    warehouse, recipient, event_id, event_id, row.event, now, row.times
                )
                jobs.enqueue_all(connection, [summary])
                connection.execute(update(repeats).where(has_key).values(times=0))
            else:
                connection.execute(delete(repeats).where(has_key))

    def _subscribers(
        self, event: Event, subscriptions: list[tuple[StoredResource, Recipient]]
    ) -> Iterator[Recipient]:
        body = _body(event) if subscriptions else {}
        happened = event.time.timestamp()
        may_see: dict[str, bool] = {}
        for stored, recipient in subscriptions:
            wanted = _filter(tuple(stored.spec["tables"]), tuple(stored.spec["events"]))
            if happened >= stored.created_at and wanted.matches(body):
                if stored.holder not in may_see:
                    may_see[stored.holder] = self.visibility.holder_can_see(stored.holder, body)
                if may_see[stored.holder]:
                    yield recipient

    def _alert(self, batch: EventBatch, event: Event, subscribers: list[Recipient]) -> Iterator[NewJob]:
        recipients = {recipient.lane: recipient for recipient in self._recipients(batch, event)}
        if not (subscribers or recipients):
            return
        body = _body(event)
        for subscriber in subscribers:
            yield from self._delivery(batch, subscriber, event, body, event.id, is_subscriber=True)
        # A step on a contract gives an event for each of its tables, but only one alert.
        dedupe_key = getattr(event.data, "step", None) or event.id
        for recipient in recipients.values():
            yield from self._delivery(batch, recipient, event, body, dedupe_key, is_subscriber=False)

    def _recipients(self, batch: EventBatch, event: Event) -> Iterator[Recipient]:
        """Yields those who are alerted without a subscription."""
        data = event.data
        verb = event.type.rpartition(".")[2]
        if isinstance(data, RunData) and verb == "requested":
            trigger = resource_store.lookup(batch.connection, batch.warehouse, "Trigger", data.trigger or "")
            if trigger and trigger.destination and event.time.timestamp() >= trigger.created_at:
                yield _recipient_of(trigger)
        elif isinstance(data, RefusalData | QuarantineData):
            for contract_id in sorted({violation.contract for violation in data.violations}):
                yield from self._contract_recipients(batch, contract_id, data.signers, with_owner=True)
        elif isinstance(data, CommitData):
            yield from self._advisory_recipients(batch, data)
        elif isinstance(data, RebuildData) and (verb != "started" or data.warning):
            for contract_id in data.contracts:
                signers: list[str] | None = None if verb == "expired" or data.warning else []
                yield from self._contract_recipients(batch, contract_id, signers, with_owner=True)
        elif isinstance(data, SloData):
            yield from self._contract_recipients(batch, data.contract, None, with_owner=True)
        elif isinstance(data, ContractData):
            if verb in ("deprecated", "reinstated", "retired") and data.table_id:
                yield from self._recent_readers(
                    batch, data.table_id, format_name((*data.namespace, data.name))
                )
            notice_ended = verb == "activated" and bool(data.signers)
            yield from self._contract_recipients(
                batch, data.contract, signers_to_alert(verb, data), notice_ended or verb in _FOR_OWNER
            )

    def _advisory_recipients(self, batch: EventBatch, data: CommitData) -> Iterator[Recipient]:
        """An owner hears of warnings, and of what a draft would have refused. A view's side is told by `slo.breached`."""
        breaks_view = False
        for contract_id in sorted({violation.contract for violation in data.advisories}):
            stored = contracts.lookup(batch.connection, batch.warehouse, contract_id)
            rules = {violation.rule for violation in data.advisories if violation.contract == contract_id}
            if stored and stored.state.binding and ViewBroken.name in rules:
                breaks_view = True
            else:
                yield from self._contract_recipients(batch, contract_id, [], with_owner=True)
        if not breaks_view:
            return
        name = (*data.namespace, data.name)
        for stored in contracts.governing(batch.connection, batch.warehouse, name):
            yield from self._contract_recipients(batch, stored.state.contract.id, [], with_owner=True)
        for use in usage.for_table(batch.connection, data.table_id or "", batch.now - usage.RECENT_SECONDS):
            if use.commits:
                yield from self._contact(batch, use.actor, use.subject, f"a writer of {format_name(name)}")
        yield from self._contact(batch, data.actor, "", f"a writer of {format_name(name)}")

    def _contact(self, batch: EventBatch, actor: str, subject: str, description: str) -> Iterator[Recipient]:
        encrypted = identities.address(batch.connection, actor)
        if encrypted and (address := addresses.parse(self.cipher.decrypt(encrypted))):
            yield Recipient.at(address, description, self.cipher, subject)

    def _recent_readers(self, batch: EventBatch, table_id: str, table_name: str) -> Iterator[Recipient]:
        since = batch.now - usage.RECENT_SECONDS
        for use in usage.for_table(batch.connection, table_id, since):
            if use.read_at > since:
                yield from self._contact(batch, use.actor, use.subject, f"a reader of {table_name}")

    def _contract_recipients(
        self, batch: EventBatch, contract_id: str, signers: list[str] | None, with_owner: bool
    ) -> Iterator[Recipient]:
        """`signers=None` stands for the contract's current signers."""
        if (stored := contracts.lookup(batch.connection, batch.warehouse, contract_id)) is None:
            return
        for encrypted, holder in contracts.addresses(
            batch.connection, stored.id, stored.state.signers if signers is None else signers
        ):
            if address := addresses.parse(self.cipher.decrypt(encrypted)):
                yield Recipient.at(address, f"a signer of {contract_id}", self.cipher, holder)
        if with_owner:
            for address in filter(None, map(channel_address, stored.state.contract.support)):
                yield Recipient.at(address, f"the owner of {contract_id}", self.cipher, "")

    def _delivery(
        self,
        batch: EventBatch,
        recipient: Recipient,
        event: Event,
        body: Json,
        dedupe_key: str,
        is_subscriber: bool,
    ) -> Iterator[NewJob]:
        """Yields nothing for a repeat, which is only counted."""
        data = event.data
        is_advisory = isinstance(data, CommitData) and not is_subscriber  # a subscriber wants every commit
        if is_advisory or isinstance(data, RefusalData | QuarantineData | BypassData):
            violations = [
                (violation["rule"], violation["contract"], violation.get("column"))
                for violation in body["data"]["advisories" if is_advisory else "violations"]
            ]
            # A stream's batches break different rules from one to the next, and are still one burst.
            cause: object = event.type if isinstance(data, QuarantineData) else violations
            key = hashlib.sha256(
                orjson.dumps([recipient.lane, batch.warehouse.id, event.subject, data.actor, cause])
            ).hexdigest()
            if _count_if_repeated(batch, key, body):
                return
            payload = {"key": key, "to": asdict(recipient)}
            jobs.schedule_by(
                batch.connection,
                batch.warehouse.id,
                REPEATS_JOB_KIND,
                key,
                payload,
                batch.now + self.window_seconds,
            )
        message_id = (
            data.run_id if isinstance(data, RunData) and event.type.endswith(".requested") else event.id
        )
        yield deliveries.new_job(batch.warehouse, recipient, dedupe_key, message_id, body, batch.now)


_filter = lru_cache(maxsize=10_000)(Filter)


def _body(event: Event) -> Json:
    return event.model_dump(mode="json", exclude_unset=True)


def _recipient_of(resource: StoredResource) -> Recipient:
    return Recipient(
        resource.id, f"{resource.spec['kind'].lower()} {resource.name}", resource.holder, resource=resource.id
    )


def signers_to_alert(verb: str, data: ContractData) -> list[str]:
    if verb == "reminded":
        return data.awaited or []
    if verb == "dismissed" and data.consumer:
        return [data.consumer]
    return data.signers if verb in _FOR_SIGNERS else []


def _count_if_repeated(batch: EventBatch, key: str, body: Json) -> bool:
    """Opens a window for the key and returns False, or counts the event in the open one and returns True."""
    has_key = repeats.c.key == key
    while not insert_new(
        batch.connection, repeats, key=key, warehouse_id=batch.warehouse.id, times=0, event=body
    ):
        if row := batch.connection.execute(select(repeats).where(has_key).with_for_update()).first():
            latest = _with_totals(body, row.event if row.times else None)
            batch.connection.execute(update(repeats).where(has_key).values(times=row.times + 1, event=latest))
            return True
    return False


def _with_totals(body: Json, previous: Json | None) -> Json:
    """Adds the row counts of all the quarantines that one message is to report."""
    data = body["data"]
    earlier = previous["data"] if previous else {}
    totals = {
        f"total_{field}": data[field] + earlier.get(f"total_{field}", 0)
        for field in ("rows_committed", "rows_quarantined")
        if field in data
    }
    return body | {"data": data | totals}
