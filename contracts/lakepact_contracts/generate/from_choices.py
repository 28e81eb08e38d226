"""Generates a contract from the columns and rules that someone has picked for a table."""

from dataclasses import dataclass

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_contracts.generate import documents, from_table
from lakepact_contracts.generate.documents import ContractOwner
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class ColumnChoice:
    """A top-level column that is promised, together with its members."""

    name: str
    required: bool = False
    unique: bool = False
    minimum: int | float | None = None
    maximum: int | float | None = None
    allowed: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Choices:
    id: str
    ownership: ContractOwner
    columns: tuple[ColumnChoice, ...]
    notice_days: int | float = 7
    new_rows_hours: int | float | None = None
    quarantine: bool = False


def contract(name: Identifier, table: Table, choices: Choices) -> str:
    document = from_table.document(name, table, choices.ownership, from_table.DataProfile())
    chosen = {column.name: column for column in choices.columns}
    (schema_object,) = document["schema"]
    schema_object["properties"] = [
        _with_rules(dict(entry), chosen[entry["name"]])
        for entry in schema_object["properties"]
        if entry["name"] in chosen
    ]
    terms: list[Json] = [{"property": "noticePeriod", "value": choices.notice_days, "unit": "d"}]
    if choices.new_rows_hours is not None:
        terms.append({"property": "frequency", "value": choices.new_rows_hours, "unit": "h"})
    if choices.quarantine:
        terms.append({"property": "onViolation", "value": "quarantine"})
    return documents.to_yaml(document | {"id": choices.id, "slaProperties": terms})


def _with_rules(entry: Json, choice: ColumnChoice) -> Json:
    """It drops `primaryKey`, which would promise uniqueness whatever was picked."""
    bounds = {"minimum": choice.minimum, "maximum": choice.maximum}
    rules = {
        "required": choice.required,
        "primaryKey": False,
        "unique": choice.unique,
        "logicalTypeOptions": {key: bound for key, bound in bounds.items() if bound is not None},
        "quality": choice.allowed
        and [{"metric": "invalidValues", "arguments": {"validValues": list(choice.allowed)}, "mustBe": 0}],
    }
    return documents.without_empty(entry | rules)
