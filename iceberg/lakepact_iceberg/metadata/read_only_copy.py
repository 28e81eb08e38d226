"""Builds the metadata of a second table that shows the same snapshots with other columns.

Iceberg finds a column's values by its field id, so the copy can rename, widen and leave out columns without touching
a data file.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lakepact_common.json_types import Json
from lakepact_common.names import fold_case
from lakepact_iceberg.metadata.schemas import column_ancestors
from lakepact_iceberg.metadata.table import Table, summary_count


@dataclass(frozen=True, slots=True)
class ShownColumn:
    name: str
    widened_to: str | None = None
    whole: bool = True  # False if only those of its members are shown that are listed themselves


def schema(table: Table, shown: Mapping[int, ShownColumn]) -> Json:
    """Returns a schema with the shown columns, by field id, and those that engines cannot read the table without."""
    kept = {
        ancestor.id
        for field_id in (shown.keys() | _needed_by_engines(table)) & table.columns.keys()
        for ancestor in column_ancestors(table.columns[field_id], table.columns)
    }
    return _Pruner(shown, kept).type(table.schema, whole=not shown) | _next_schema_id(table)


def altered(table: Table, changed: Mapping[int, ShownColumn] = {}, dropped: Collection[int] = ()) -> Table:
    """Returns the table as it would be if these columns were changed and those dropped."""
    shown = {
        column.id: replace(changed.get(column.id) or ShownColumn(column.path[-1]), whole=False)
        for column in table.columns.values()
        if column.id not in dropped
    }
    return table.with_schema(
        _Pruner(shown, set(shown)).type(table.schema, whole=False) | _next_schema_id(table)
    )


def _next_schema_id(table: Table) -> Json:
    return {"schema-id": 1 + max(item["schema-id"] for item in table.metadata["schemas"])}


def metadata(table: Table, new_schema: Json, uuid: str, source_location: str, location: str) -> Json:
    """`source_location` is that of the table's metadata file, and `location` that of the copy's."""
    source = table.metadata
    schema_id = new_schema["schema-id"]
    projected = table.with_schema(new_schema)
    copy = projected.metadata | {
        "table-uuid": uuid,
        # Time travel reads with the snapshot's schema.
        "snapshots": [snapshot | {"schema-id": schema_id} for snapshot in table.snapshots],
        "sort-orders": [
            {"order-id": 0, "fields": []},
            *(order for order in source["sort-orders"] if order["order-id"]),
        ],
        "default-sort-order-id": 0,
        "properties": table.properties | {"gc.enabled": "false"},
        "statistics": [_statistics_of(file, set(projected.columns)) for file in source.get("statistics", ())],
        "metadata-log": _metadata_log(source, source_location, location),
    }
    if "schema" in source:  # format v1
        copy["schema"] = new_schema
    return copy


def _needed_by_engines(table: Table) -> set[int]:
    """Java cannot open a table without its partition sources, nor apply an equality delete without its columns."""
    if any(summary_count(snapshot, "total-equality-deletes") for snapshot in table.snapshots):
        return set(table.columns)  # only the manifests say which columns those are
    fields = (field for spec in table.metadata["partition-specs"] for field in spec["fields"])
    sources = {source for field in fields for source in field.get("source-ids") or [field["source-id"]]}
    return sources | table.identifier_ids


def _statistics_of(file: Json, field_ids: set[int]) -> Json:
    blobs = [blob for blob in file["blob-metadata"] if field_ids.issuperset(blob["fields"])]
    return file | {"blob-metadata": blobs}


def _metadata_log(source: Json, source_location: str, location: str) -> list[Json]:
    """Lists the table's own metadata files, so that a removal of orphan files through the copy spares them.

    If the table has changed since its transaction began, DuckDB opens the last file of the log that is older than
    the transaction. That has to be the copy's own.
    """
    files = [*(entry["metadata-file"] for entry in source.get("metadata-log", ())), source_location, location]
    return [{"timestamp-ms": 0, "metadata-file": file} for file in files]


@dataclass(frozen=True, slots=True)
class _Pruner:
    shown: Mapping[int, ShownColumn]
    kept: set[int]

    def type(self, field_type: Json, whole: bool) -> Json:
        if "fields" in field_type:
            fields = [field for field in field_type["fields"] if whole or field["id"] in self.kept]
            if not fields:  # Parquet has no empty struct
                return field_type
            return field_type | {"fields": self._fields(fields, whole)}
        role = "element" if field_type["type"] == "list" else "value"  # a map's key is always whole
        return field_type | {role: self._member(field_type[f"{role}-id"], field_type[role], whole)}

    def _fields(self, fields: list[Json], whole: bool) -> list[Json]:
        names = {field["id"]: self.shown[field["id"]].name for field in fields if field["id"] in self.shown}
        taken = {fold_case(name): field_id for field_id, name in names.items()}
        result = []
        for field in fields:
            name: str = names.get(field["id"]) or field["name"]
            if taken.get(fold_case(name), field["id"]) != field["id"]:
                name = f"{name}_{field['id']}"
            result.append(field | {"name": name, "type": self._member(field["id"], field["type"], whole)})
        return result

    def _member(self, field_id: int, field_type: Any, whole: bool) -> Any:
        shown = self.shown.get(field_id)
        if isinstance(field_type, str):
            return (shown and shown.widened_to) or field_type
        return self.type(field_type, shown.whole if shown else whole)
