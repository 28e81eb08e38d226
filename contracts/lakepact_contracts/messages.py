"""Formats the message of a refusal. Engines show only the message, so it has to be complete."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from lakepact_common import durations
from lakepact_common.names import Identifier, quote
from lakepact_contracts.diff import PromiseRef
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract
from lakepact_contracts.rules import RuleViolation
from lakepact_contracts.rules.schema import TableDropped, TableRenamed
from lakepact_contracts.rules.views import ViewBroken

MAX_LINES = 10  # for each contract; the reply's `violations` list has them all
_REMOVALS = (TableDropped.name, TableRenamed.name)


@dataclass(frozen=True, slots=True)
class ContractViolation:
    """A rule violation, with the contract that it breaks."""

    state: ContractState
    contract: Contract  # the version in force, or the pending revision
    table: Identifier
    violation: RuleViolation
    about_data: bool = False
    warns: bool = False  # it would refuse nothing, even if the contract were in force

    @property
    def affected(self) -> list[str]:
        """The signers who rely on what is broken. A view's violation names a column of its table, so all count."""
        path = () if self.violation.rule == ViewBroken.name else self.violation.path
        return self.state.relying_on([PromiseRef(self.table, path, "")])

    @property
    def message(self) -> str:
        contract = self.contract
        violation = self.violation
        summary = f"{violation.description} breaks contract {quote(contract.id)} {contract.version} [{violation.rule}]."
        return " ".join(
            filter(None, (summary, violation.detail, "This is only a warning." if self.warns else ""))
        )


def explain(
    violations: Sequence[ContractViolation], notes: Sequence[str] = (), last_lines: Sequence[str] = ()
) -> str:
    """`notes` are further sentences on why the commit is refused."""
    by_contract: dict[str, list[ContractViolation]] = {}
    for violation in violations:
        by_contract.setdefault(violation.contract.id, []).append(violation)
    lines = []
    for group in by_contract.values():
        state = group[0].state
        lines += [violation.message for violation in group[:MAX_LINES]]
        if group[MAX_LINES:]:
            lines.append(f"And {len(group) - MAX_LINES} more.")
        lines += [note for note in notes if note and note not in lines]
        signers = ", ".join(state.signers) or "nobody yet"
        lines.append(f"Signed by: {signers}. Owner: {state.contract.owner or 'not named'}.")
        lines += _how_to_proceed(group)
    return "\n".join([*lines, *last_lines])


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _how_to_proceed(violations: Sequence[ContractViolation]) -> Iterator[str]:
    """Yields the least drastic step first."""
    state = violations[0].state
    identifier = shlex.quote(state.contract.id)
    if any(item.violation.rule == ViewBroken.name for item in violations):
        yield from _how_to_spare_view(violations)
        return
    removal = next((item for item in violations if item.violation.rule in _REMOVALS), None)
    if removal and (promises := removal.contract.table(removal.table)) and not promises.rebuild_window:
        yield "To let a tool such as dbt rebuild a table, add the term rebuildWindow to its contract."
    if any(violation.about_data for violation in violations):
        yield "Fix the rows, and write them again."
    period = durations.format_duration(state.contract.notice_period)
    if state.notice:
        yield (
            f"Notice runs until {format_time(state.notice.deadline)}, "
            f"or until {', '.join(state.pending_consumers)} "
            f"can approve: lakepact contract approve {identifier} --consumer NAME"
        )
    elif removal and len(state.contract.tables) == 1:
        step = f"give notice ({period})" if state.signers else "end the contract, which takes effect at once"
        yield f"To remove the table for good, {step}: lakepact contract terminate {identifier}"
    else:
        step = f"give notice ({period}) with" if state.signers else "apply"
        yield f"To change this promise, {step} a revision of the contract: lakepact contract apply FILE"


def _how_to_spare_view(violations: Sequence[ContractViolation]) -> Iterator[str]:
    state = violations[0].state
    yield "First replace the view with one that does not depend on this, and keeps the columns that it promises."
    if any(not item.violation.path for item in violations):
        yield "To let a tool such as dbt rebuild the table, give the table a contract with the term rebuildWindow."
    period = durations.format_duration(state.contract.notice_period)
    yield f"To let the view break, give notice ({period}): lakepact contract terminate {shlex.quote(state.contract.id)}"
