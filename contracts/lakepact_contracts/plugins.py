"""Finds the rule plug-ins that are installed beside Lakepact."""

from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

from lakepact_common.names import fold_case, format_name, quote
from lakepact_contracts.model import Clause, Contract, Enforcement

GROUP = "lakepact.rules"


def installed() -> dict[str, EntryPoint]:
    """Returns them by their folded names. None is imported."""
    return {fold_case(entry.name): entry for entry in entry_points(group=GROUP)}


def missing_reason(engine: str) -> str:
    return f"no plug-in named {quote(engine)} is installed"


def clauses_here(contract: Contract, stage: str = "active") -> list[Clause]:
    """Returns the clauses as this installation enforces them at a stage of the contract's life."""
    engines = {
        (format_name(table.name), str(check)): check.engine
        for table in contract.tables
        for check in table.custom
    }
    available = installed() if engines else {}
    clauses = []
    for clause in contract.clauses:
        engine = engines.get((clause.table, clause.text))
        if engine is not None and fold_case(engine) not in available:
            clause = replace(clause, enforcement=Enforcement.NONE, reason=missing_reason(engine))
        clauses.append(clause)
    return replace(contract, clauses=tuple(clauses)).clauses_at(stage)
