"""Defines a table's quarantine: its name, and a schema that follows the source's.

The quarantine has the source's columns under the same field ids, so it follows a rename or a type promotion as the
source's own files do. Every column is optional, since a missing value may be why a row is there.
"""

import uuid
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from lakepact_catalog.model import table_ids
from lakepact_catalog.model.records import TableRecord
from lakepact_common.durations import DAY
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.metadata import table_builder, updates
from lakepact_iceberg.metadata.table import Table, promotes

SUFFIX = "__quarantine"
FIRST_ID = 1_000_001  # far above the ids that the source will give out
TIME_ID = FIRST_ID + 3
TIME_COLUMN = "_lakepact_quarantined_at"
ADDED_FIELDS: list[Json] = [
    {"id": field_id, "name": name, "type": iceberg_type, "required": False, "doc": doc}
    for field_id, (name, iceberg_type, doc) in enumerate(
        (
            ("_lakepact_rule", "string", "The rules that the row failed, separated by commas"),
            ("_lakepact_column", "string", "The column that failed each of those rules"),
            ("_lakepact_snapshot_id", "long", "The source table's snapshot that the row was written for"),
            (TIME_COLUMN, "timestamptz", "When the row was set aside"),
        ),
        FIRST_ID,
    )
]

_PROPERTIES = {
    "history.expire.max-snapshot-age-ms": str(DAY * 1000),
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.metrics.column._lakepact_quarantined_at": "full",  # the retention goes by these bounds
    "write.parquet.compression-codec": "zstd",
}
_UPDATES = TypeAdapter(list[updates.TableUpdate])


def name_for(source: Identifier) -> Identifier:
    return (*source[:-1], source[-1] + SUFFIX)


def belongs_to(record: TableRecord, source_id: str) -> bool:
    return record.id.startswith(table_ids.prefix(source_id, "quarantine"))


@dataclass(frozen=True, slots=True)
class Layout:
    """A quarantine's metadata, and the updates that give it the source's current columns."""

    base: Json
    metadata_location: str | None  # None if the table is yet to be created
    updates: list[Json]

    @classmethod
    def new(cls, source: Table, table_uuid: uuid.UUID, location: str) -> "Layout":
        # One partition for each day keeps compaction from mixing old rows, which are due to go, with new ones.
        day = {"source-id": TIME_ID, "field-id": 1000, "name": "_lakepact_day", "transform": "day"}
        partitioning: list[Json] = [
            {"action": "add-spec", "spec": {"spec-id": 0, "fields": [day]}},
            {"action": "set-default-spec", "spec-id": -1},
            {"action": "set-properties", "updates": _PROPERTIES},
        ]
        return cls(
            table_builder.empty(2, str(table_uuid), location), None, _follow(source, []) + partitioning
        )

    @classmethod
    def of(cls, source: Table, existing: Table, metadata_location: str) -> "Layout | None":
        """Returns None if a rebuild or a replace has given one of the source's field ids another meaning."""
        is_same_table = existing.properties.get(table_ids.SOURCE_UUID_PROPERTY) == source.uuid
        for column in source.columns.values():
            old = existing.column_ever(column.id)
            if old is None:
                if not is_same_table and existing.column(column.path):
                    return None
            elif not (
                promotes(old.type, column.type)
                and old.parent == column.parent
                and (is_same_table or old.path == column.path)
            ):
                return None
        users_fields = [field for field in existing.schema["fields"] if field["id"] > TIME_ID]
        return cls(existing.metadata, metadata_location, _follow(source, users_fields))

    def build(self, more: list[Json], now_ms: int) -> Table:
        changes = _UPDATES.validate_python(self.updates + more)
        return Table(table_builder.apply_updates(self.base, self.metadata_location, changes, now_ms))


def _follow(source: Table, users_fields: list[Json]) -> list[Json]:
    if max(source.columns, default=0) >= FIRST_ID:
        raise InconclusiveError(f"the table has field ids of {FIRST_ID:,} or more")
    fields = [*_optional({"type": "struct", "fields": source.schema["fields"]})["fields"], *ADDED_FIELDS]
    return [
        {"action": "add-schema", "schema": {"type": "struct", "fields": fields + users_fields}},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "set-properties", "updates": {table_ids.SOURCE_UUID_PROPERTY: source.uuid}},
    ]


def _optional(iceberg_type: Any) -> Any:
    if isinstance(iceberg_type, str):
        return iceberg_type
    if iceberg_type["type"] == "struct":
        fields = [
            field | {"type": _optional(field["type"]), "required": False} for field in iceberg_type["fields"]
        ]
        return iceberg_type | {"fields": fields}
    role = "element" if iceberg_type["type"] == "list" else "value"
    return iceberg_type | {role: _optional(iceberg_type[role]), f"{role}-required": False}
