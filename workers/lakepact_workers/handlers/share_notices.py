"""Tells each share of changes to its tables' contracts, and keeps its signatures up to date."""

from collections.abc import Iterator
from dataclasses import dataclass

from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services import share_signatures
from lakepact_catalog.store import shares, warehouses
from lakepact_catalog.store.shares import Share
from lakepact_common import addresses
from lakepact_common.encryption import SecretCipher
from lakepact_common.json_types import Json
from lakepact_common.names import fold_case
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import ContractData, Event, ShareData, SloData
from lakepact_workers.delivery import deliveries
from lakepact_workers.delivery.deliveries import Recipient
from lakepact_workers.handlers.alerts import signers_to_alert
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch
from lakepact_workers.queue.jobs import Job, NewJob

JOB_KIND = "share"
# Contracts go by name, so a table can also come under one, or leave one, through a rename or an undrop.
_CHANGING_CONTRACTS = {"lakepact.contract.activated", "lakepact.table.renamed", "lakepact.table.created"}
# An outside party learns nothing of the catalog's users, of other signers or of other tables.
_SHOWN = set(
    "warehouse namespace name table_id table_uuid contract version stage owner step deadline next_version "
    "withdrawn_version rule promise snapshot_id severity".split()
)


@dataclass(frozen=True)
class ShareNotifier:
    log: EventLog
    cipher: SecretCipher

    def on_events(self, batch: EventBatch) -> None:
        events = [
            event
            for event in batch.events
            if isinstance(event.data, ContractData | SloData | ShareData) or event.type in _CHANGING_CONTRACTS
        ]
        for share in shares.list_all(batch.connection, batch.warehouse) if events else ():
            own = [event for event in events if event.data.table_id in share.table_ids]
            if any(isinstance(event.data, ShareData) and event.data.share == share.name for event in events):
                _schedule(batch, share, share.expires)
            if batch.now < share.expires:
                if any(event.type in _CHANGING_CONTRACTS for event in own):
                    _schedule(batch, share, batch.now)
                jobs.enqueue_all(batch.connection, list(self._deliveries(batch, share, own)))

    def update_signatures(self, warehouse: Warehouse, job: Job) -> None:
        """Runs when the contracts of a shared table change, and again when the share expires."""
        with self.log.transaction() as transaction:
            warehouses.lock(transaction.connection, warehouse)
            share = shares.lookup(transaction.connection, job.payload["share"])
            if share is None or share.warehouse_id != warehouse.id:
                jobs.finish(transaction.connection, job)
            elif jobs.finish(
                transaction.connection, job, share.expires if self.log.clock() < share.expires else None
            ):
                share_signatures.update(transaction, SYSTEM_CALLER, warehouse, share, self.log.clock)

    def _deliveries(self, batch: EventBatch, share: Share, events: list[Event]) -> Iterator[NewJob]:
        due = [event for event in events if _concerns(share, event)]
        if due and share.address and (address := addresses.parse(self.cipher.decrypt(share.address))):
            recipient = Recipient.at(address, f"share {share.name}", self.cipher, "")
            for event in due:
                body = _for_outsider(share, event)
                yield deliveries.new_job(batch.warehouse, recipient, event.id, event.id, body, batch.now)


def _schedule(batch: EventBatch, share: Share, due: float) -> None:
    key = f"{batch.warehouse.id} {share.name}"
    jobs.schedule_by(batch.connection, batch.warehouse.id, JOB_KIND, key, {"share": share.name}, due)


def _concerns(share: Share, event: Event) -> bool:
    if _joins_notice(share, event):
        return True
    if isinstance(event.data, ContractData):
        return share.subject in signers_to_alert(event.type.rpartition(".")[2], event.data)
    return isinstance(event.data, SloData)


def _joins_notice(share: Share, event: Event) -> bool:
    """Any other signer learns of a running notice from the reply when it signs."""
    data = event.data
    return (
        event.type == "lakepact.contract.signed"
        and isinstance(data, ContractData)
        and data.consumer == share.subject
        and share.subject in (data.awaited or ())
    )


def _for_outsider(share: Share, event: Event) -> Json:
    body = event.model_dump(mode="json", exclude_unset=True, exclude={"requestid", "traceparent"})
    data = {key: value for key, value in body["data"].items() if key in _SHOWN}
    data |= {"actor": SYSTEM_CALLER.actor, "share": share.name}
    if _joins_notice(share, event):
        body["type"] = "lakepact.contract.deprecated"
    if isinstance(event.data, SloData):
        return body | {"data": data | {"message": event.data.promise}}
    assert isinstance(event.data, ContractData)
    own = [share.subject]
    violations = body["data"].get("violations") or ()
    data |= {
        "signers": own,
        "consumer": share.subject,
        "awaited": own if share.subject in (event.data.awaited or ()) else [],
        "taken_away": [text for text in event.data.taken_away or () if _is_about(text, event.subject)],
        "violations": [violation for violation in violations if violation["table"] == event.subject],
    }
    return body | {"data": data}


def _is_about(promise: str, table: str) -> bool:
    """A promise's text starts with its table's name. Those of the whole contract have none."""
    where, colon, _ = fold_case(promise).partition(": ")
    return not colon or f"{where} ".startswith(f"{fold_case(table)} ")
