"""Builds the event fields that name a table and list contract violations."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_common.names import Identifier, format_name
from lakepact_contracts.messages import ContractViolation
from lakepact_events.types import Advisory, Violation


def about(
    warehouse: Warehouse, name: Identifier, caller: Caller, entry_id: str | None = None
) -> dict[str, Any]:
    return {
        "warehouse": warehouse.name,
        "namespace": list(name[:-1]),
        "name": "".join(name[-1:]),
        "table_id": entry_id,
        "actor": caller.actor,
    }


def key(warehouse: Warehouse, name: Identifier, record: TableRecord | None) -> str:
    """Returns the table's UUID or, if the table does not exist, one derived from its name."""
    return record.uuid if record else str(uuid.uuid5(uuid.UUID(warehouse.id), identifiers.key(name)))


def violations(contract_violations: Iterable[ContractViolation]) -> list[Violation]:
    return [
        Violation(
            rule=item.violation.rule,
            contract=item.contract.id,
            table=format_name(item.table),
            column=format_name(item.violation.path) or None,
            message=item.message,
        )
        for item in contract_violations
    ]


def advisories(warnings: Sequence[ContractViolation]) -> list[Advisory]:
    return [
        Advisory(**violation.model_dump(), severity="warning" if item.warns else "error")
        for item, violation in zip(warnings, violations(warnings), strict=True)
    ]
