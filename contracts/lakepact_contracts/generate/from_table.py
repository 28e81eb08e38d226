"""Generates a draft contract from a table's current schema."""

from dataclasses import dataclass

from ruamel.yaml.comments import CommentedMap

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_contracts.generate import documents
from lakepact_contracts.generate.documents import ContractOwner
from lakepact_contracts.model import ValuePromise
from lakepact_contracts.rules.values import NullValues, ValueTooSmall
from lakepact_iceberg.metadata.table import Column, Table

_SUGGESTED = "Rules marked `suggested` hold for today's rows. Keep only those that you mean to promise."


@dataclass(frozen=True, slots=True)
class DataProfile:
    """What is known about a table's rows."""

    suggestions: frozenset[ValuePromise] = frozenset()
    key_is_unique: bool = True  # Iceberg does not enforce its identifier fields
    notes: tuple[str, ...] = ()


def draft(
    name: Identifier, table: Table, ownership: ContractOwner, profile: DataProfile, contract_id: str = ""
) -> str:
    """Returns ODCS YAML that promises the current schema, and the rules that the profile suggests."""
    comments = [*([_SUGGESTED] if profile.suggestions else []), *profile.notes]
    content = document(name, table, ownership, profile)
    return documents.to_yaml(content | {"id": contract_id or content["id"]}, comments)


def document(name: Identifier, table: Table, ownership: ContractOwner, profile: DataProfile) -> Json:
    members: dict[int | None, list[Column]] = {}
    for column in table.columns.values():
        if column.path[-1].strip():  # a contract cannot name a column that has only spaces
            members.setdefault(column.parent, []).append(column)
    suggested = {(promise.rule, promise.path) for promise in profile.suggestions}
    scope = _field_id_scope(table)

    def describe(column: Column) -> CommentedMap:
        family = column.type.partition("(")[0]
        children = [describe(member) for member in members.get(column.id, [])]
        has_no_nulls = (NullValues.name, column.path) in suggested
        has_minimum = (ValueTooSmall.name, column.path) in suggested
        fields = {
            "name": column.path[-1],
            "id": f"f{column.id}-{scope}",
            "description": column.doc,
            "logicalType": documents.logical_type(column.type),
            "physicalType": _physical_type(column),
            "required": column.required or has_no_nulls,
            "primaryKey": column.id in table.identifier_ids and profile.key_is_unique,
            "partitioned": column.id in table.partition_source_ids,
            "logicalTypeOptions": CommentedMap(minimum=0) if has_minimum else None,
            "properties": children if family == "struct" else None,
            "items": children[0] if family == "list" else None,
            "map": dict(zip(("key", "value"), children, strict=True)) if family == "map" else None,
        }
        entry = CommentedMap(documents.without_empty(fields))
        if has_no_nulls:
            entry.yaml_add_eol_comment("suggested: no nulls so far", "required")
        if has_minimum:
            entry["logicalTypeOptions"].yaml_add_eol_comment(
                "suggested: no negative values so far", "minimum"
            )
        return entry

    schema_object = {
        "physicalType": "view" if table.is_view else "table",
        "properties": [describe(column) for column in members.get(None, [])],
    }
    has_map = any(column.type == "map" for column in table.columns.values())
    return documents.new_document(name, schema_object, ownership, has_map)


def _field_id_scope(table: Table) -> str:
    """Returns a digest that stays the same only while a field id means the same column.

    A revision declares a rename by keeping a property's id, so equal ids must not pair unrelated columns. A rebuilt
    table numbers its fields anew, under a new UUID. Each version of a view does too, under the same one.
    """
    numbering = [(column.id, column.path) for column in table.columns.values()] if table.is_view else []
    return documents.digest(f"{table.uuid} {numbering}")


def _physical_type(column: Column) -> str:
    family = column.type.partition("(")[0]
    if family in ("geometry", "geography"):
        return family
    return "timestamp_ntz" if family == "timestamp" else column.type
