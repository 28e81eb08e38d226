"""What can producers and consumers do with a contract?"""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from lakepact_catalog import identifiers
from lakepact_catalog.access.gate import Gate
from lakepact_catalog.callers import Caller
from lakepact_catalog.data.audits import Auditor
from lakepact_catalog.entries import Entries
from lakepact_catalog.errors import Conflict, Invalid, LostRace, Missing
from lakepact_catalog.pipeline import ATTEMPTS, Turns
from lakepact_catalog.registry import agreements, steps
from lakepact_catalog.registry.agreements import Held, PastStep
from lakepact_catalog.registry.fit import Fit
from lakepact_catalog.registry.rights import Rights
from lakepact_catalog.registry.steps import Step
from lakepact_catalog.storage.vault import Vault
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts import lifecycle, revisions
from lakepact_contracts.lifecycle import Agreement, Signature, StepRefused
from lakepact_contracts.names import Path, dotted
from lakepact_contracts.promises import Contract
from lakepact_contracts.revisions import Difference
from lakepact_events.log import EventLog
from lakepact_events.types import Violation


@dataclass(frozen=True, slots=True)
class Outcome:
    """What applying a file did, or would do."""

    agreement: Agreement
    changed: bool
    differences: list[Difference]
    affected: list[str]
    version_problem: str | None
    mismatches: list[Violation]
    warnings: list[str]


class Registry:
    def __init__(
        self, log: EventLog, gate: Gate, entries: Entries, auditor: Auditor, vault: Vault, turns: Turns
    ) -> None:
        self._log, self._gate, self._entries = log, gate, entries
        self._auditor, self._vault, self._turns = auditor, vault, turns

    def find(self, caller: Caller, warehouse: Warehouse, contract: str) -> Held:
        rights = Rights(self._log.database, self._gate, caller.principal, warehouse)
        with self._log.database.read() as connection:
            held = agreements.lookup(connection, warehouse, contract)
        if held is None or not rights.sees(held.agreement):
            raise rights.absent(contract)
        return self._settled(held)

    def listed(self, caller: Caller, warehouse: Warehouse, after: str, limit: int) -> list[Held]:
        rights, found = Rights(self._log.database, self._gate, caller.principal, warehouse), list[Held]()
        while len(found) < limit:
            with self._log.database.read() as connection:
                page = agreements.listed(connection, warehouse, after, limit)
            found += [each for each in page if rights.sees(each.agreement)]
            if len(page) < limit:
                break
            after = page[-1].agreement.contract.id
        return list(map(self._settled, found[:limit]))

    def governing(self, caller: Caller, warehouse: Warehouse, name: Path) -> list[Held]:
        rights = Rights(self._log.database, self._gate, caller.principal, warehouse)
        with self._log.database.read() as connection:
            found = agreements.governing(connection, warehouse, name)
        return [self._settled(each) for each in found if rights.sees(each.agreement)]

    def history(self, caller: Caller, warehouse: Warehouse, held: Held) -> list[PastStep]:
        with self._log.database.read() as connection:
            past = agreements.steps(connection, held.id)
        return Rights(self._log.database, self._gate, caller.principal, warehouse).visible_steps(
            held.agreement, past
        )

    def source(self, caller: Caller, warehouse: Warehouse, held: Held, version: str) -> str:
        """Whoever sees a contract may read the files that commits are judged by."""
        if any(contract.version == version for contract in held.agreement.contracts):
            with self._log.database.read() as connection:
                past = agreements.steps(connection, held.id)
        else:
            past = self.history(caller, warehouse, held)
        if (step := agreements.last_applied(past, version)) is None:
            raise Missing("Version", version[:200])
        with self._log.database.read() as connection:
            return agreements.source(connection, step)

    def plan(self, caller: Caller, warehouse: Warehouse, contract: Contract) -> Outcome:
        fit = self._fit(warehouse, contract)
        _, current = self._cleared(
            caller, warehouse, Step(contract.id, _unchanged, privilege="read"), contract
        )
        _measure(fit, current)
        try:
            return _outcome(current, lifecycle.revise(current, contract, self._log.clock()), fit)
        except StepRefused as refusal:
            raise Conflict(str(refusal), "ContractStateException") from None

    def apply(self, caller: Caller, warehouse: Warehouse, contract: Contract, source: str) -> Outcome:
        step = Step(
            contract.id,
            lambda agreement, now: lifecycle.revise(agreement, contract, now),
            first=lambda now: lifecycle.revise(None, contract, now),
            source=(contract, source),
        )
        return self._take_if_fit(caller, warehouse, contract, step)

    def propose(
        self, caller: Caller, warehouse: Warehouse, contract: Contract, source: str, by: Signature
    ) -> Outcome:
        signature = self._sealed(by, None)
        step = Step(
            contract.id,
            lambda agreement, _: lifecycle.propose(agreement, contract, signature),
            "proposed",
            {"consumer": by.consumer},
            first=lambda _: lifecycle.propose(None, contract, signature),
            source=(contract, source),
            privilege="read",
        )
        return self._take_if_fit(caller, warehouse, replace(contract, status="active"), step)

    def accept(self, caller: Caller, warehouse: Warehouse, contract: str) -> Agreement:
        proposal = self.find(caller, warehouse, contract).agreement.contract

        def accept(agreement: Agreement, _: float) -> Agreement:
            if agreement.contract != proposal:
                raise StepRefused("The proposal has just changed. Read it again before you accept it.")
            return lifecycle.answer(agreement, True)

        return self._take_if_fit(caller, warehouse, proposal, Step(contract, accept)).agreement

    def reject(self, caller: Caller, warehouse: Warehouse, contract: str) -> Agreement:
        return self._take(
            caller, warehouse, Step(contract, lambda it, _: lifecycle.answer(it, False), "rejected")
        )

    def sign(self, caller: Caller, warehouse: Warehouse, contract: str, signature: Signature) -> Agreement:
        def sign(agreement: Agreement, _: float) -> Agreement:
            return lifecycle.sign(agreement, self._sealed(signature, agreement))

        details = {"consumer": signature.consumer, "columns": list(map(dotted, signature.columns))}
        return self._take(caller, warehouse, Step(contract, sign, "signed", details, privilege="read"))

    def release(self, caller: Caller, warehouse: Warehouse, contract: str, consumer: str) -> Agreement:
        step = Step(
            contract, lambda it, _: lifecycle.release(it, consumer), "released", {"consumer": consumer}
        )
        return self._take(caller, warehouse, replace(step, privilege="describe"))

    def dismiss(self, caller: Caller, warehouse: Warehouse, contract: str, consumer: str) -> Agreement:
        step = Step(
            contract,
            lambda it, now: lifecycle.dismiss(it, consumer, now),
            "dismissed",
            {"consumer": consumer},
        )
        return self._take(caller, warehouse, step)

    def terminate(
        self, caller: Caller, warehouse: Warehouse, contract: str, reason: str | None = None
    ) -> Agreement:
        return self._take(caller, warehouse, Step(contract, lifecycle.terminate, details={"reason": reason}))

    def withdraw(self, caller: Caller, warehouse: Warehouse, contract: str) -> Agreement:
        return self._take(
            caller, warehouse, Step(contract, lambda it, _: lifecycle.withdraw(it), "reinstated")
        )

    def override(self, caller: Caller, warehouse: Warehouse, contract: str, reason: str) -> Agreement:
        def grant(agreement: Agreement, now: float) -> Agreement:
            return lifecycle.override(agreement, caller.actor, reason, now)

        return self._take(caller, warehouse, Step(contract, grant, "overridden", {"reason": reason}))

    def _cleared(
        self, caller: Caller, warehouse: Warehouse, step: Step, new: Contract | None = None
    ) -> tuple[int, Agreement | None]:
        """The agreement and its version, if the caller may take the step on it."""
        rights = Rights(self._log.database, self._gate, caller.principal, warehouse)
        version, current = self._current(warehouse, step.contract)
        if current is None and new is None:
            raise rights.absent(step.contract)
        rights.require(step.privilege, current, new)
        if step.privilege != "own" and "consumer" in step.details:
            rights.require_holder(current, step.details["consumer"])
        return version, current

    def _take(self, caller: Caller, warehouse: Warehouse, step: Step) -> Agreement:
        for _ in range(ATTEMPTS):
            version, _current = self._cleared(caller, warehouse, step)
            with suppress(LostRace):
                return self._record(
                    caller,
                    warehouse,
                    replace(step, seen_version=None if caller.principal.unrestricted else version),
                )
        raise Conflict(f"The contract changed {ATTEMPTS} times while this step was being taken. Try again.")

    def _record(self, caller: Caller, warehouse: Warehouse, step: Step) -> Agreement:
        with self._log.recording() as recording:
            return steps.take(recording, caller, warehouse, step, self._log.clock)

    def _take_if_fit(self, caller: Caller, warehouse: Warehouse, contract: Contract, step: Step) -> Outcome:
        fit = self._fit(warehouse, contract)
        for attempt in range(ATTEMPTS):
            # The first look may read a whole table, so writers carry on. Later looks are brief, and hold them.
            with self._turns.at(warehouse, fit.tables) if attempt else nullcontext():
                version, current = self._cleared(caller, warehouse, step, contract)
                _measure(fit, current)
                if fit.mismatches:
                    told = "\n".join(each.message for each in fit.mismatches)
                    listed = [each.model_dump() for each in fit.mismatches]
                    message = f"Contract {contract.id!r} was not applied, because its tables do not meet it:\n{told}"
                    raise Conflict(message, "ContractMismatchException", violations=listed)
                with suppress(LostRace):
                    checked = replace(step, seen_version=version, seen_tables=fit.tables)
                    return _outcome(current, self._record(caller, warehouse, checked), fit)
        raise Conflict(
            f"The tables changed {ATTEMPTS} times while the contract was being checked. Try again."
        )

    def _fit(self, warehouse: Warehouse, contract: Contract) -> Fit:
        for table in contract.tables:
            identifiers.key(table.name)
            if identifiers.is_system(table.name):
                raise Invalid("The catalog's own tables take no contracts")
            if len(table.name) < 2:
                raise Invalid(
                    f"Table {table.name[0]!r} has no namespace. Write it as NS.TABLE, or use --namespace."
                )
        return Fit(warehouse, self._entries, self._auditor, contract)

    def _current(self, warehouse: Warehouse, contract: str) -> tuple[int, Agreement | None]:
        with self._log.database.read() as connection:
            held = agreements.lookup(connection, warehouse, contract)
        return (held.version, self._settled(held).agreement) if held else (0, None)

    def _settled(self, held: Held) -> Held:
        return replace(held, agreement=lifecycle.settled(held.agreement, self._log.clock()))

    def _sealed(self, signature: Signature, agreement: Agreement | None) -> Signature:
        """An address can be a secret. Sealing is not repeatable, so one that is already there is reused."""
        known = (each.notify for each in (agreement.signatures if agreement else ()) if each.notify)
        same = (sealed for sealed in known if self._vault.open(sealed) == signature.notify)
        notify = signature.notify and (next(same, None) or self._vault.seal(signature.notify))
        return replace(signature, notify=notify, signed_at=self._log.clock())


def _unchanged(agreement: Agreement, _: float) -> Agreement:
    return agreement


def _measure(fit: Fit, current: Agreement | None) -> None:
    """A file that ends a contract, or repeats the one in force, promises nothing new."""
    in_force = current.contract if current and current.binding else None
    if fit.contract.status in ("draft", "active") and fit.contract != in_force:
        fit.measure(in_force)


def _outcome(before: Agreement | None, after: Agreement, fit: Fit) -> Outcome:
    found: list[Difference] = []
    affected, problem = after.awaited, None
    if before and before.standing == "accepted":
        found = revisions.differences(before.contract, fit.contract)
        if before.binding and fit.contract.status == "active":
            problem = revisions.version_problem(
                before.contract.version, fit.contract.version, revisions.needed_bump(found)
            )
    warnings = list(fit.warnings)
    if displaced := steps.displacement(before, after):
        warnings.append(displaced)
    return Outcome(after, after != before, found, affected, problem, fit.mismatches, warnings)
