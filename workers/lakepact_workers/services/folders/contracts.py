"""Plans what a folder does to contracts: those that it declares, and those that it used to."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lakepact_catalog.commit import contract_transitions
from lakepact_catalog.commit.contract_transitions import Transition
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import StoredContract
from lakepact_catalog.services import contract_steps
from lakepact_catalog.services.contract_requests import ContractFile
from lakepact_catalog.services.contract_validation import ContractValidation
from lakepact_catalog.services.contracts import ContractService, PreparedApply
from lakepact_catalog.store import contracts
from lakepact_common.errors import AccessDeniedError, ConflictError, MaskedNotFoundError, NotFoundError
from lakepact_common.models import to_datetime
from lakepact_common.names import quote
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.messages import format_time
from lakepact_contracts.model import Contract
from lakepact_workers.resources.folder_parser import Declared, ObjectKey
from lakepact_workers.resources.folder_store import FolderObject
from lakepact_workers.services.folders.models import Action
from lakepact_workers.services.folders.planning import CHANGED_OUTSIDE, Planning, Subject, object_key
from lakepact_workers.services.folders.step_queue import QueuedContract, StepQueue

PRUNE_REASON = "Its file was removed from the folder that held it."


@dataclass
class ContractPlanner:
    service: ContractService
    planning: Planning
    queue: StepQueue
    namespace: str | None
    validations: dict[ObjectKey, ContractValidation]  # kept between attempts, so that data is checked once
    _declared: list[Declared[Contract]] = field(default_factory=list)
    _pruned: list[FolderObject] = field(default_factory=list)

    def declare(self, declared: Declared[Contract]) -> None:
        planning = self.planning
        prepared = self._prepare(declared)
        plan, before = prepared.plan, prepared.before
        held = planning.last_applied(declared)
        queued = self.queue.open(prepared.transition.seen_version, prepared.after)
        is_same_file = held is not None and held.source_digest == _digest(declared.source)
        if plan.changed or not is_same_file or not before or before.applied_by != prepared.after.applied_by:
            queued.steps.append(prepared.transition)
        is_reinstated = self._withdraw_prune(declared, queued)
        # A revision that is already waiting still differs from the version in force, but it is no news.
        differences = plan.differences if plan.changed else []
        planning.add_change(
            declared,
            _action(declared.value, before) if plan.changed or is_reinstated else "unchanged",
            plan.id,
            version=declared.value.version,
            breaking=any(difference.kind == "breaking" for difference in differences),
            differences=differences,
            version_problem=plan.version_problem if plan.changed else None,
        )
        self._report_problems(declared, prepared)
        if held and before and not is_reinstated:
            self._report_drift(declared, held, before, plan.changed)
        self._declared.append(declared)

    def prune(self, held: FolderObject) -> None:
        planning = self.planning
        try:
            stored = self.service.reader.find(planning.caller, planning.warehouse, held.name)
        except NotFoundError:  # the caller may not know of it
            return
        state = stored.state
        if state.standing != "accepted" or self._is_another_contract(stored, held):
            planning.forgotten.append(object_key(held))
        elif not _is_being_terminated(state) and planning.should_end(held):
            step = contract_steps.terminate(held.name, PRUNE_REASON)
            stored = self._authorize(held, step)
            queued = self.queue.open(stored.version, stored.state)
            before = queued.state
            queued.add(step, self.queue.clock())
            planning.add_change(
                held, "terminated", before.id, version=before.contract.version, breaking=before.binding
            )
            if displaced := contract_transitions.displacement(before, queued.state):
                planning.report("warning", held, f"Contract {quote(held.name)} is pruned. {displaced}")
            self._pruned.append(held)

    def note_notices(self) -> None:
        """Says whom each change waits for. That is known only after the folder's signatures have been planned."""
        changes = self.planning.changes
        for key, change in changes.items():
            if change.kind == "Contract" and change.action != "unchanged":
                state = self.queue.state(change.name)
                if state.notice and change.breaking:
                    deadline = to_datetime(state.notice.deadline)
                    changes[key] = change.model_copy(
                        update={"affected": state.pending_consumers, "deadline": deadline}
                    )

    def records(self) -> Iterator[FolderObject]:
        for declared in self._declared:
            versions = _versions(self.queue.state(declared.name))
            applied = next((version for version in versions if version == declared.value), versions[0])
            yield self.planning.record(declared, applied.digest(), _digest(declared.source))
        for held in self._pruned:
            notice = self.queue.state(held.name).notice
            yield replace(held, notice_given_at=notice.given_at if notice else self.queue.clock())

    def _prepare(self, declared: Declared[Contract]) -> PreparedApply:
        planning = self.planning
        if declared.key not in self.validations:
            self.validations[declared.key] = self.service.validation(planning.warehouse, declared.value, ())
        file = ContractFile(source=declared.source, namespace=self.namespace)
        privilege: Privilege = "manage-contracts" if planning.is_applying else "read"
        prepared = self.service.prepare_apply(
            planning.caller, self.validations[declared.key], file, privilege
        )
        before = prepared.before
        if (other := planning.other_folder(declared)) and before and before.binding:
            tables = before.contract.tables
            if tables and not any(declared.value.table(table.name) for table in tables):
                raise ConflictError(
                    f"The folder {other} already has a contract {quote(declared.name)}, for other tables. "
                    "Give this one an id of its own."
                )
        return prepared

    def _authorize(self, subject: Subject, step: Transition) -> StoredContract:
        """A plan only warns of a denial, because it is often made by someone other than who will apply it."""
        planning = self.planning
        try:
            stored = self.service.authorize(planning.caller, planning.warehouse, step)
        except (AccessDeniedError, MaskedNotFoundError) as denial:
            if planning.is_applying:
                raise
            stored = self.service.reader.find(planning.caller, planning.warehouse, step.contract)
            message = f"You could not apply this change to contract {quote(step.contract)}. {denial.message}"
            planning.report("warning", subject, message)
        assert stored is not None
        return stored

    def _withdraw_prune(self, declared: Declared[Contract], queued: QueuedContract) -> bool:
        """A file that comes back withdraws the notice that pruning gave, and no other notice."""
        held = self.planning.held.get(declared.key)
        notice = queued.state.notice
        if not (held and notice and notice.successor is None and notice.given_at == held.notice_given_at):
            return False
        if _asks_for_end(declared.value):
            return False
        step = contract_steps.withdraw(declared.name)
        self._authorize(declared, step)
        message = (
            f"This withdraws the notice that contract {quote(declared.name)} was given when it was pruned."
        )
        self.planning.report("warning", declared, message)
        return queued.add(step, self.queue.clock())

    def _report_problems(self, declared: Declared[Contract], prepared: PreparedApply) -> None:
        plan = prepared.plan
        lines = {(clause.table, clause.column): clause.line for clause in reversed(declared.value.clauses)}
        for mismatch in plan.mismatches:
            line = lines.get((mismatch.table or "", mismatch.column or ""), 0)
            self.planning.report("error", declared, mismatch.message, line)
        if plan.rejection:
            self.planning.report("error", declared, plan.rejection)
        for warning in plan.warnings if plan.changed else ():
            self.planning.report("warning", declared, warning)

    def _report_drift(
        self, declared: Declared[Contract], held: FolderObject, state: ContractState, is_changed: bool
    ) -> None:
        add_drift = self.planning.add_drift
        notice = state.notice
        if _asks_for_end(declared.value):
            return
        if state.standing == "retired":
            if held.notice_given_at is None:
                add_drift(
                    declared, "terminated", "has ended. Applying the folder starts it again, with no signers."
                )
        elif notice and (notice.successor is None or (not is_changed and notice.successor != declared.value)):
            advice = f"at {format_time(notice.deadline)}. To prevent that, use `lakepact contract withdraw`."
            if notice.successor:
                version = f"version {notice.successor.version}, which is not in this folder,"
                add_drift(declared, "waiting", f"gives way to {version} {advice}")
            else:
                add_drift(declared, "terminated", f"is being terminated, and ends {advice}")
        elif is_changed and held.applied != _versions(state)[0].digest():
            add_drift(declared, "changed", CHANGED_OUTSIDE)

    def _is_another_contract(self, stored: StoredContract, held: FolderObject) -> bool:
        """Returns True if the folder's contract has ended, and its id has been used again."""
        with self.service.log.database.read() as connection:
            for step in reversed(contracts.read_history(connection, stored.id)):
                if (
                    step.facts["source_version"]
                    and _digest(contracts.source(connection, step)) == held.source_digest
                ):
                    return False
                if step.facts["stage"] == "retired":
                    return True
        return False


def _action(contract: Contract, before: ContractState | None) -> Action:
    is_running = before is not None and before.standing != "retired"
    if _asks_for_end(contract):
        return "terminated" if is_running else "updated" if before else "created"
    return "updated" if is_running else "created"


def _versions(state: ContractState) -> list[Contract]:
    """Returns the waiting revision, if there is one, and then the version in force."""
    successor = state.notice.successor if state.notice else None
    return [successor, state.contract] if successor else [state.contract]


def _is_being_terminated(state: ContractState) -> bool:
    return state.notice is not None and state.notice.successor is None


def _asks_for_end(contract: Contract) -> bool:
    return contract.status in ("deprecated", "retired")


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()
