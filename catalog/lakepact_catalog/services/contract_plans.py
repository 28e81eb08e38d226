"""Describes what a contract file does to its contract."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from lakepact_catalog.commit import contract_transitions
from lakepact_catalog.services.contract_validation import ContractValidation
from lakepact_catalog.services.contract_views import ContractPlan, ContractView
from lakepact_common.names import format_name, quote
from lakepact_contracts import diff, version_numbers
from lakepact_contracts.diff import Difference
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract

_REREAD = (
    "This is the file in force, but an earlier release read it differently. "
    "Applying it makes the listed changes at once, without notice or a new version."
)


def build(
    before: ContractState | None, after: ContractState, validation: ContractValidation, now: float
) -> ContractPlan:
    new = validation.contract
    differences: list[Difference] = []
    version_problem = None
    if before and before.standing == "accepted":
        differences = diff.differences(before.contract, new)
        if validation.is_reread:
            differences = [
                replace(item, kind="cosmetic") if item.kind == "breaking" else item for item in differences
            ]
        elif before.binding and new.status == "active":
            bump = diff.needed_bump(differences)
            version_problem = version_numbers.version_problem(before.contract.version, new.version, bump)
    decided_on = [before.id if before else "", new.digest(), after.pending_consumers]
    return ContractPlan(
        id=hashlib.sha256(repr(decided_on).encode()).hexdigest()[:12],
        contract=ContractView.of(after, now),
        changed=after != before,
        differences=differences,
        affected=after.pending_consumers,
        version_problem=version_problem,
        mismatches=validation.mismatches,
        rejection=validation.rejection,
        warnings=[
            *([_REREAD] if validation.is_reread else []),
            *validation.warnings,
            *_consequences(before, after, new),
        ],
        problems=list(validation.problems),
    )


def _consequences(before: ContractState | None, after: ContractState, new: Contract) -> Iterator[str]:
    if displaced := contract_transitions.displacement(before, after):
        yield displaced
    if before and before.binding and new.status == "active":
        for table in before.contract.tables:
            if new.table(table.name) is None:
                yield (
                    f"Contract {quote(new.id)} would stop protecting {format_name(table.name)}. "
                    "If this file is meant as another contract, give it an id of its own."
                )
