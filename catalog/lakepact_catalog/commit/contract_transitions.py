"""Stores a step in a contract's lifecycle and emits its events, so that no concurrent commit escapes it."""

import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from lakepact_catalog.commit import event_fields
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import SYSTEM_CALLER, Caller
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.store import contracts, draft_trials, intents, protecting_tags, tables, warehouses
from lakepact_common.errors import ConcurrentModificationError, ConflictError, NotFoundError
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.diff import removed_promises
from lakepact_contracts.lifecycle import ContractState, StaleStateError, TransitionError
from lakepact_contracts.messages import ContractViolation, format_time
from lakepact_contracts.model import Contract
from lakepact_events.outbox.log import UnitOfWork
from lakepact_events.types import ContractData


@dataclass(frozen=True, slots=True)
class Transition:
    contract: str
    change: Callable[[ContractState, float], ContractState]
    verb: str = ""  # the action's name in events; empty if it follows from the resulting state
    details: dict[str, Any] = field(default_factory=dict)
    # Creates the state if the contract does not exist yet.
    first: Callable[[float], ContractState] | None = None
    source: tuple[Contract, str] | None = None
    privilege: Privilege = "manage-contracts"  # on each of the contract's tables
    # What the step was checked against. If any of it has changed, the step must be checked again.
    seen_version: int | None = None
    seen_tables: dict[Identifier, TableRecord | None] = field(default_factory=dict)
    if_state: str | None = None  # the id of the state that the caller decided on


def outcome(step: Transition, before: ContractState | None, now: float) -> ContractState:
    """Returns the state that the step would give. `before` is as of `now`."""
    try:
        if before:
            lifecycle.require_state(before, step.if_state)
            return step.change(before, now)
        if step.first:
            return step.first(now)
    except StaleStateError as stale:
        raise ConflictError(str(stale), "StaleStateException") from None
    except TransitionError as refusal:
        raise ConflictError(str(refusal), "ContractStateException") from None
    raise NotFoundError("Contract", step.contract[:300])


def apply(
    unit: UnitOfWork, caller: Caller, warehouse: Warehouse, step: Transition, clock: Callable[[], float]
) -> ContractState:
    connection = unit.connection
    warehouses.lock(connection, warehouse)
    existing = contracts.lookup(connection, warehouse, step.contract)
    if step.seen_version not in (None, existing.version if existing else 0):
        raise ConcurrentModificationError
    names = [*(contracts.governed_tables(existing.state) if existing else ()), *step.seen_tables]
    records = tables.bump_contract_epoch(connection, warehouse, names)
    for name, seen in step.seen_tables.items():
        current = records.get(identifiers.key(name))
        if (seen and (seen.id, seen.version)) != (current and (current.id, current.version)):
            raise ConcurrentModificationError
    now = clock()  # read with the tables locked, so no commit has been checked at a later time
    if warehouse.upstream and step.seen_tables:
        # Such a commit was judged without this step, and cannot be called back.
        sending = {identifiers.key(intent.name) for intent in intents.being_sent(connection, warehouse, now)}
        if not sending.isdisjoint(map(identifiers.key, step.seen_tables)):
            raise ConcurrentModificationError
    stored = existing.state if existing else None
    before = lifecycle.as_of(stored, now) if stored else None
    after = outcome(step, before, now)
    saved = StoredContract(
        existing.id if existing else str(uuid.uuid4()), existing.version + 1 if existing else 1, after
    )
    if after != stored:
        contracts.save(connection, warehouse, saved)
        for signature in set(after.signatures) - set(stored.signatures if stored else ()):
            contracts.save_contact(connection, saved.id, signature)
    elif step.source:
        contracts.save(connection, warehouse, saved)  # the clauses' line numbers follow the new wording
    staying = after.contract if after.contracts else None
    accepted = [state.contract for state in (stored, before) if state and state.contracts]
    if leaving := [version for version in accepted if version is not staying]:
        for record in records.values():
            protecting_tags.mark_lapsed(connection, record, leaving, staying)
    if before and before.stage == "draft" != after.stage:
        draft_trials.forget(connection, warehouse, step.contract)
    events = _TransitionEvents(unit, warehouse, saved.id, records, now)
    if stored and before and before != stored:
        events.record(
            SYSTEM_CALLER,
            stored,
            before,
            Transition(step.contract, step.change, details={"reason": "The notice ran out."}),
        )
    has_step = after != before or (step.verb == "reminded" and after.notice)
    if not (has_step and events.record(caller, before, after, step)) and step.source:
        events.record_wording(caller, after, *step.source)
    return after


def use_override(
    unit: UnitOfWork, caller: Caller, warehouse: Warehouse, violations: list[ContractViolation], now: float
) -> None:
    override = violations[0].state.override
    assert override is not None

    def use(state: ContractState, _: float) -> ContractState:
        if state.override != override:
            raise ConcurrentModificationError
        return replace(state, override=None)

    details = {"reason": override.reason, "violations": event_fields.violations(violations)}
    apply(unit, caller, warehouse, Transition(violations[0].contract.id, use, "broken", details), lambda: now)


def displacement(before: ContractState | None, after: ContractState) -> str | None:
    """Returns a message about the waiting revision if a step has cancelled it, and None otherwise."""
    if before is None or before.notice is None or (successor := before.notice.successor) is None:
        return None
    if successor in (after.contract, after.notice.successor if after.notice else None):
        return None
    revision = (
        f"version {successor.version}, which was to take effect at {format_time(before.notice.deadline)}"
    )
    if after.notice is None and after.contract == before.contract:
        return f"This cancels {revision}."
    if after.notice is None:
        return f"The new file replaces {revision}. Its notice is withdrawn."
    subject = "The new file" if after.notice.successor else "Ending the contract"
    return f"{subject} replaces {revision}. Notice now runs until {format_time(after.notice.deadline)}."


def _resulting_actions(before: ContractState | None, after: ContractState) -> Iterator[str]:
    old_stage = before.stage if before else None
    if after.stage == "retired" and old_stage not in ("retired", "proposed"):
        yield "retired"
    elif after.standing == "accepted":
        if before is None or before.standing != "accepted" or before.contract != after.contract:
            yield "activated" if after.binding else "drafted"
        if after.notice and _notice_terms(after) != (before and _notice_terms(before)):
            yield "deprecated"


def _notice_terms(state: ContractState) -> object:
    return state.notice and (state.notice.deadline, state.notice.successor)


@dataclass(frozen=True, slots=True)
class _TransitionEvents:
    unit: UnitOfWork
    warehouse: Warehouse
    stored_contract_id: str
    tables: dict[str, TableRecord]
    now: float

    def record(
        self, caller: Caller, before: ContractState | None, after: ContractState, step: Transition
    ) -> bool:
        """Returns False if the step is too slight for an event."""
        states = [after, *([before] if before else [])]
        names = _table_names(states)
        source = step.source
        actions = [step.verb, *_resulting_actions(before, after)]
        details = step.details
        if before and before.notice and before.notice.successor and (reason := displacement(before, after)):
            reason = " ".join(filter(None, (details.get("reason"), reason)))
            details = {**details, "reason": reason, "withdrawn_version": before.notice.successor.version}
            if source and after.notice is None and after.standing == "accepted":
                actions.append("reinstated")
        for verb in filter(None, actions):
            facts = {**_facts(after, states), **details, **_dismissal_fields(after, step)}
            self._add_to_history(caller, verb, facts, names, source)
            self._emit(
                f"contract.{verb}", caller, {identifiers.key(name): name for name in names}.values(), facts
            )
            source = None
        return any(actions)

    def record_wording(self, caller: Caller, state: ContractState, contract: Contract, text: str) -> None:
        """Keeps a file that says the same as an earlier one in other words. Nothing changes, so there is no event."""
        if not _is_file_of_its_version(state, contract):
            return
        connection = self.unit.connection
        last = contracts.last_applied(
            contracts.read_history(connection, self.stored_contract_id), contract.version
        )
        if last and contracts.source(connection, last) != text:
            facts = _facts(state, [state])
            self._add_to_history(caller, "reworded", facts, _table_names([state]), (contract, text))

    def _add_to_history(
        self,
        caller: Caller,
        action: str,
        facts: dict[str, Any],
        names: list[Identifier],
        source: tuple[Contract, str] | None,
    ) -> None:
        step = ContractData(**facts, actor=caller.actor).model_dump(mode="json", exclude_defaults=True)
        step |= {"action": action, "source_version": source[0].version if source else None}
        step["table_ids"] = {format_name(name): self._table_id(name) for name in names}
        contracts.record(
            self.unit.connection, self.stored_contract_id, step, self.now, source[1] if source else None
        )

    def _table_id(self, name: Identifier) -> str | None:
        record = self.tables.get(identifiers.key(name))
        return record.id if record else None

    def _emit(
        self, event_type: str, caller: Caller, names: Collection[Identifier], facts: dict[str, Any]
    ) -> None:
        for name in names:
            record = self.tables.get(identifiers.key(name))
            name = record.name if record else name
            data = ContractData(
                **event_fields.about(self.warehouse, name, caller, record.id if record else None),
                table_uuid=record.uuid if record else None,
                **facts,
            )
            self.unit.emit(
                event_type, event_fields.key(self.warehouse, name, record), format_name(name), data
            )
        if not names:
            data = ContractData(**event_fields.about(self.warehouse, (), caller), **facts)
            self.unit.emit(event_type, self.stored_contract_id, data.contract, data)


def _is_file_of_its_version(state: ContractState, contract: Contract) -> bool:
    """Returns whether the contract is the one that its version number now refers to.

    If a pending revision has the same number as the version in force, the number refers to the revision.
    """
    successor = state.notice.successor if state.notice else None
    return contract == (successor if successor and successor.version == contract.version else state.contract)


def _table_names(states: list[ContractState]) -> list[Identifier]:
    return [
        table.name
        for state in states
        for contract in state.contracts or [state.contract]
        for table in contract.tables
    ]


def _facts(after: ContractState, states: list[ContractState]) -> dict[str, Any]:
    return {
        "contract": after.contract.id,
        "version": after.contract.version,
        "stage": after.stage,
        "owner": after.contract.owner,
        "signers": sorted({signer for state in states for signer in state.signers}),
        "step": str(uuid.uuid4()),
        "state_id": after.id,
        **_notice_fields(after),
    }


def _notice_fields(state: ContractState) -> dict[str, Any]:
    if (notice := state.notice) is None:
        return {}
    return {
        "deadline": datetime.fromtimestamp(notice.deadline, UTC),
        "next_version": notice.successor.version if notice.successor else None,
        "awaited": state.pending_consumers,
        "taken_away": list(map(str, removed_promises(state.contract, notice.successor))),
    }


def _dismissal_fields(state: ContractState, step: Transition) -> dict[str, Any]:
    if step.verb != "dismissed":
        return {}
    signature = lifecycle.signature_of(state, step.details["consumer"])
    if signature and signature.ends_at:
        return {"deadline": datetime.fromtimestamp(signature.ends_at, UTC)}
    return {}
