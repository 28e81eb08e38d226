"""Plans what a folder does to signatures: those that it declares, and those that it used to."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lakepact_catalog.commit.contract_transitions import Transition
from lakepact_catalog.services import contract_steps
from lakepact_catalog.services.contract_requests import SignContractRequest
from lakepact_catalog.services.contracts import ContractService
from lakepact_common.errors import NotFoundError
from lakepact_contracts import lifecycle
from lakepact_contracts.messages import format_time
from lakepact_workers.resources.folder_parser import Declared, split_name
from lakepact_workers.resources.folder_store import FolderObject
from lakepact_workers.resources.specs import SignatureSpec
from lakepact_workers.services.folders.models import Action
from lakepact_workers.services.folders.planning import CHANGED_OUTSIDE, DELETED_OUTSIDE, Planning, object_key
from lakepact_workers.services.folders.step_queue import QueuedContract, StepQueue


@dataclass
class SignaturePlanner:
    """It runs after the folder's contracts are queued, so that a signature can be on a new one."""

    service: ContractService
    planning: Planning
    queue: StepQueue
    _declared: list[Declared[SignatureSpec]] = field(default_factory=list)

    def declare(self, declared: Declared[SignatureSpec]) -> None:
        planning, spec = self.planning, declared.value
        request = SignContractRequest(
            consumer=spec.consumer, columns=spec.columns, notify=spec.notify, holder=spec.holder
        )
        signature = self.service.signature(planning.caller, request)
        queued = self._authorize(contract_steps.sign(spec.contract, signature, self.service.cipher))
        held = planning.last_applied(declared)
        if held and queued.state.standing == "retired":
            planning.add_drift(
                declared, "terminated", "has ended with its contract. Delete it from the folder."
            )
            return
        earlier = lifecycle.signature_of(queued.state, spec.consumer)
        if earlier and spec.holder is None:  # otherwise each person who applies the folder would take it over
            signature = replace(signature, holder=earlier.holder)
        if held and earlier and (held.applied, held.source_digest) == (_marker(earlier), _digest(spec)):
            # The file's columns may have been renamed or dropped since it was applied.
            signature = replace(signature, columns=earlier.columns)
        step = contract_steps.sign(spec.contract, signature, self.service.cipher)
        is_changed = queued.add(step, self.queue.clock())
        action: Action = "created" if earlier is None else "updated" if is_changed else "unchanged"
        planning.add_change(declared, action, (spec.model_dump(), earlier and _marker(earlier)))
        if held and earlier is None:
            planning.add_drift(declared, "deleted", DELETED_OUTSIDE)
        elif held and earlier and is_changed and held.applied != _marker(earlier):
            planning.add_drift(declared, "changed", CHANGED_OUTSIDE)
        elif earlier and earlier.ends_at:
            ending = f"was dismissed by the contract's owner, and ends at {format_time(earlier.ends_at)}."
            planning.add_drift(declared, "terminated", ending)
        self._declared.append(declared)

    def prune(self, held: FolderObject) -> None:
        planning = self.planning
        contract_id, consumer = split_name(held.name)
        try:
            state = self.service.reader.find(planning.caller, planning.warehouse, contract_id).state
        except NotFoundError:  # the caller may not know of it
            return
        signature = lifecycle.signature_of(state, consumer)
        applied_holder = held.applied.partition(" ")[2]
        if signature is None or signature.holder != applied_holder:  # it is someone else's now
            planning.forgotten.append(object_key(held))
        elif planning.should_end(held):
            step = contract_steps.unsign(contract_id, consumer)
            self._authorize(step).add(step, self.queue.clock())
            planning.add_change(held, "removed", _marker(signature))
            planning.forgotten.append(object_key(held))

    def records(self) -> Iterator[FolderObject]:
        for declared in self._declared:
            spec = declared.value
            if signature := lifecycle.signature_of(self.queue.state(spec.contract), spec.consumer):
                yield self.planning.record(declared, _marker(signature), _digest(spec))

    def _authorize(self, step: Transition) -> QueuedContract:
        queued = self.queue.get(step.contract)
        new = queued.state.contract if queued else None
        stored = self.service.authorize(self.planning.caller, self.planning.warehouse, step, new)
        if queued:
            return queued
        assert stored is not None
        return self.queue.open(stored.version, stored.state)


def _marker(signature: lifecycle.Signature) -> str:
    """It changes when someone changes the signature, but not when the signature follows a renamed column."""
    return f"{signature.signed_at!r} {signature.holder}"


def _digest(spec: SignatureSpec) -> str:
    return hashlib.sha256(json.dumps(spec.columns).encode()).hexdigest()
