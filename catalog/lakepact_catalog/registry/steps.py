"""How is a step on a contract stored and announced, so that no commit slips past it?"""

import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from lakepact_catalog import entries, identifiers
from lakepact_catalog.access.privileges import Privilege
from lakepact_catalog.callers import CATALOG, Caller
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import Conflict, LostRace, Missing
from lakepact_catalog.registry import agreements, subjects
from lakepact_catalog.registry.agreements import Held
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts import lifecycle
from lakepact_contracts.lifecycle import Agreement, StepRefused
from lakepact_contracts.names import Path, dotted
from lakepact_contracts.promises import Contract
from lakepact_contracts.refusals import Breach, moment
from lakepact_contracts.revisions import taken_away
from lakepact_events.log import Recording
from lakepact_events.types import ContractData


@dataclass(frozen=True, slots=True)
class Step:
    contract: str
    take: Callable[[Agreement, float], Agreement]
    verb: str = ""  # what it is called, unless that follows from the state that it leads to
    details: dict[str, Any] = field(default_factory=dict)
    first: Callable[[float], Agreement] | None = None  # what it makes if there is no such contract yet
    source: tuple[Contract, str] | None = None
    privilege: Privilege = "own"  # on each of the contract's tables
    # What the step was checked against. If any of it has moved, the step must be checked again.
    seen_version: int | None = None
    seen_tables: dict[Path, Entry | None] = field(default_factory=dict)


def take(
    recording: Recording, caller: Caller, warehouse: Warehouse, step: Step, clock: Callable[[], float]
) -> Agreement:
    connection = recording.connection
    warehouse.lock(connection)
    held = agreements.lookup(connection, warehouse, step.contract)
    if step.seen_version not in (None, held.version if held else 0):
        raise LostRace
    names = [*(agreements.governed(held.agreement) if held else ()), *step.seen_tables]
    tables = entries.unsettle(connection, warehouse, names)
    for name, seen in step.seen_tables.items():
        now_there = tables.get(identifiers.key(name))
        if (seen and (seen.id, seen.version)) != (now_there and (now_there.id, now_there.version)):
            raise LostRace
    now = clock()  # read with the tables locked: no commit has been judged by a later time
    stored = held.agreement if held else None
    before = lifecycle.settled(stored, now) if stored else None
    try:
        if before:
            after = step.take(before, now)
        elif step.first:
            after = step.first(now)
        else:
            raise Missing("Contract", step.contract[:300])
    except StepRefused as refusal:
        raise Conflict(str(refusal), "ContractStateException") from None
    saved = Held(held.id if held else str(uuid.uuid4()), held.version + 1 if held else 1, after)
    if after != stored:
        agreements.save(connection, warehouse, saved)
        for signature in set(after.signatures) - set(stored.signatures if stored else ()):
            agreements.save_contact(connection, saved.id, signature)
    elif step.source and _is_file_of_its_version(after, step.source[0]):
        # Nothing is announced, but the stored file and the clauses' line numbers follow the new wording.
        agreements.save(connection, warehouse, saved)
        agreements.replace_source(connection, saved.id, step.source[0].version, step.source[1])
    herald = _Herald(recording, warehouse, saved.id, tables, now)
    if stored and before and before != stored:
        herald.tell(
            CATALOG, stored, before, Step(step.contract, step.take, details={"reason": "The notice ran out."})
        )
    if after != before or (step.verb == "reminded" and after.notice):
        herald.tell(caller, before, after, step)
    return after


def use_override(
    recording: Recording, caller: Caller, warehouse: Warehouse, breaches: list[Breach], now: float
) -> None:
    granted = breaches[0].agreement.override
    assert granted is not None

    def use(agreement: Agreement, _: float) -> Agreement:
        if agreement.override != granted:
            raise LostRace
        return replace(agreement, override=None)

    details = {"reason": granted.reason, "violations": subjects.violations(breaches)}
    take(recording, caller, warehouse, Step(breaches[0].contract.id, use, "broken", details), lambda: now)


def displacement(before: Agreement | None, after: Agreement) -> str | None:
    """Says what became of the revision that was waiting, if applying a file has discarded it."""
    if before is None or before.notice is None or (waiting := before.notice.successor) is None:
        return None
    if waiting in (after.contract, after.notice.successor if after.notice else None):
        return None
    outcome = (
        f"Notice now runs until {moment(after.notice.deadline)}"
        if after.notice
        else "Its notice is withdrawn"
    )
    return (
        f"The new file replaces version {waiting.version}, "
        f"which was to take effect at {moment(before.notice.deadline)}. {outcome}."
    )


def _is_file_of_its_version(agreement: Agreement, contract: Contract) -> bool:
    """A waiting revision may have kept the number of the version in force. The number then means the revision."""
    waiting = agreement.notice.successor if agreement.notice else None
    return contract == (waiting if waiting and waiting.version == contract.version else agreement.contract)


def _consequences(before: Agreement | None, after: Agreement) -> Iterator[str]:
    was = before.stage if before else None
    if after.stage == "retired" and was not in ("retired", "proposed"):
        yield "retired"
    elif after.standing == "accepted":
        if before is None or before.standing != "accepted" or before.contract != after.contract:
            yield "activated" if after.binding else "drafted"
        if after.notice and _terms(after) != (before and _terms(before)):
            yield "deprecated"


def _terms(agreement: Agreement) -> object:
    return agreement.notice and (agreement.notice.deadline, agreement.notice.successor)


@dataclass(frozen=True, slots=True)
class _Herald:
    recording: Recording
    warehouse: Warehouse
    agreement_id: str
    tables: dict[str, Entry]
    now: float

    def tell(self, caller: Caller, before: Agreement | None, after: Agreement, step: Step) -> None:
        states = [after, *([before] if before else [])]
        names = [
            table.name
            for state in states
            for each in state.contracts or [state.contract]
            for table in each.tables
        ]
        source = step.source
        verbs = [step.verb, *_consequences(before, after)]
        details = step.details
        if source and (reason := displacement(before, after)):
            details = {**details, "reason": reason}
            if after.notice is None and after.standing == "accepted":
                verbs.append("reinstated")
        for verb in filter(None, verbs):
            facts = {
                "contract": after.contract.id,
                "version": after.contract.version,
                "stage": after.stage,
                "owner": after.contract.owner,
                "signers": sorted({signer for state in states for signer in state.signers}),
                "step": str(uuid.uuid4()),
                **_notice(after),
                **details,
                **_dismissal(after, step),
            }
            told = ContractData(**facts, actor=caller.actor).model_dump(mode="json", exclude_defaults=True)
            told |= {"action": verb, "source_version": source[0].version if source else None}
            told["table_ids"] = {dotted(name): self._entry_id(name) for name in names}
            agreements.record(
                self.recording.connection, self.agreement_id, told, self.now, source[1] if source else None
            )
            self._emit(
                f"contract.{verb}", caller, {identifiers.key(name): name for name in names}.values(), facts
            )
            source = None

    def _entry_id(self, name: Path) -> str | None:
        entry = self.tables.get(identifiers.key(name))
        return entry.id if entry else None

    def _emit(self, what: str, caller: Caller, names: Collection[Path], facts: dict[str, Any]) -> None:
        for name in names:
            entry = self.tables.get(identifiers.key(name))
            name = entry.name if entry else name
            data = ContractData(
                **subjects.about(self.warehouse, name, caller, entry.id if entry else None),
                table_uuid=entry.uuid if entry else None,
                **facts,
            )
            self.recording.emit(what, subjects.key(self.warehouse, name, entry), dotted(name), data)
        if not names:
            data = ContractData(**subjects.about(self.warehouse, (), caller), **facts)
            self.recording.emit(what, self.agreement_id, data.contract, data)


def _notice(agreement: Agreement) -> dict[str, Any]:
    if (notice := agreement.notice) is None:
        return {}
    return {
        "deadline": datetime.fromtimestamp(notice.deadline, UTC),
        "next_version": notice.successor.version if notice.successor else None,
        "awaited": agreement.awaited,
        "taken_away": list(map(str, taken_away(agreement.contract, notice.successor))),
    }


def _dismissal(agreement: Agreement, step: Step) -> dict[str, Any]:
    if step.verb != "dismissed":
        return {}
    signature = lifecycle.signature_of(agreement, step.details["consumer"])
    return (
        {"deadline": datetime.fromtimestamp(signature.ends_at, UTC)}
        if signature and signature.ends_at
        else {}
    )
