"""A thin, read-only view of Iceberg's table and view metadata."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_common.names import Identifier, fold_path, format_name

NAME_MAPPING = "schema.name-mapping.default"

_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")
_PROMOTIONS = {("int", "long"), ("float", "double"), ("date", "timestamp"), ("date", "timestamp_ns")}


@dataclass(frozen=True, slots=True)
class Column:
    """A field at any depth. As in Iceberg, a list holds an `element`, and a map a `key` and a `value`."""

    id: int
    path: Identifier
    type: str  # a primitive type without spaces, or struct, list or map
    required: bool
    parent: int | None = None
    repeated: bool = False  # inside a list or a map
    doc: str | None = None
    initial_default: Any = None
    write_default: Any = None

    @property
    def name(self) -> str:
        return format_name(self.path)


def columns(schema: Mapping[str, Any]) -> Iterator[Column]:
    """Yields every field of an Iceberg schema, parents first."""
    return _children(schema, None)


def _children(field_type: Mapping[str, Any], parent: Column | None) -> Iterator[Column]:
    if "fields" in field_type:
        fields = field_type["fields"]
    else:
        fields = [
            {
                "id": field_type[f"{role}-id"],
                "name": role,
                "type": field_type[role],
                "required": field_type.get(f"{role}-required", True),
            }
            for role in (("element",) if field_type["type"] == "list" else ("key", "value"))
        ]
    for field in fields:
        column = Column(
            id=field["id"],
            path=(*parent.path, field["name"]) if parent else (field["name"],),
            type=type_name(field["type"]),
            required=field["required"],
            parent=parent.id if parent else None,
            repeated=parent is not None and (parent.repeated or parent.type != "struct"),
            doc=field.get("doc"),
            initial_default=field.get("initial-default"),
            write_default=field.get("write-default"),
        )
        yield column
        if not isinstance(field["type"], str):
            yield from _children(field["type"], column)


def type_name(field_type: Any) -> str:
    """Returns a schema's type in the form that `Column.type` uses."""
    return field_type.replace(" ", "").lower() if isinstance(field_type, str) else str(field_type["type"])


def promotes(old: str, new: str) -> bool:
    """Returns True if files written as `old` can be read as `new`. Table spec, "Schema Evolution"."""
    if old in (new, "unknown") or (old, new) in _PROMOTIONS:
        return True
    old_decimal, new_decimal = _DECIMAL.fullmatch(old), _DECIMAL.fullmatch(new)
    return bool(
        old_decimal
        and new_decimal
        and old_decimal[2] == new_decimal[2]
        and int(old_decimal[1]) <= int(new_decimal[1])
    )


def list_delta(old: list[Json], new: list[Json]) -> tuple[list[Json], list[Json]] | None:
    """Returns the entries removed from a list's front and added at its end, or None if it changed in another way.

    Most commits do only that. It is fast, because a commit shares the entries that it keeps, and those compare by
    identity.
    """
    try:
        removed_count = old.index(new[0])
    except (IndexError, ValueError):
        return None if old else ([], new)
    kept = len(old) - removed_count
    return (old[:removed_count], new[kept:]) if new[:kept] == old[removed_count:] else None


def difference(old: list[Json], new: list[Json], key: str) -> tuple[list[Json], list[Json]]:
    """Returns the removed and the added entries, compared by one of their fields."""
    removed, added = list_delta(old, new) or (old, new)
    removed_keys = {entry.get(key) for entry in removed}
    added_keys = {entry.get(key) for entry in added}
    return (
        [entry for entry in removed if entry.get(key) not in added_keys],
        [entry for entry in added if entry.get(key) not in removed_keys],
    )


class Table:
    """One version of a table or view. Derived values are computed on first use."""

    def __init__(self, metadata: Json) -> None:
        self.metadata = metadata
        self.is_view = "view-uuid" in metadata

    @property
    def uuid(self) -> str:
        return str(self.metadata["view-uuid" if self.is_view else "table-uuid"])

    @property
    def format_version(self) -> int:
        return int(self.metadata["format-version"])

    @property
    def properties(self) -> dict[str, str]:
        return self.metadata.get("properties") or {}

    @lazy
    def schema(self) -> Json:
        if self.is_view:
            schema_id = self._find("versions", "version-id", self.metadata["current-version-id"])["schema-id"]
        else:
            schema_id = self.metadata["current-schema-id"]
        return self._find("schemas", "schema-id", schema_id)

    @lazy
    def columns(self) -> dict[int, Column]:
        return {column.id: column for column in columns(self.schema)}

    def column_ever(self, field_id: int) -> Column | None:
        """Returns the column with this id, or its last version if it has been dropped."""
        return self.columns.get(field_id) or self._former_columns.get(field_id)

    def column_once_named(self, path: Identifier) -> Column | None:
        """Returns the column that last had this name in any schema. A view's field ids are not stable, so it has none."""
        schemas = [] if self.is_view else reversed(self.metadata["schemas"])
        named = (
            column
            for schema in schemas
            for column in columns(schema)
            if fold_path(column.path) == fold_path(path)
        )
        return next(named, None)

    def schema_with(self, field_ids: Collection[int]) -> Json | None:
        """Returns the current schema if it has all of these columns, or else the newest one that does."""
        for schema in (self.schema, *reversed(self.metadata["schemas"])):
            if {column.id for column in columns(schema)}.issuperset(field_ids):
                return schema
        return None

    def named(self, path: Identifier) -> list[Column]:
        """Returns the columns that match a name, ignoring case."""
        return self._by_name.get(fold_path(path), [])

    def column(self, path: Identifier) -> Column | None:
        """Returns the column with exactly that name, or else the only one that differs from it by case."""
        matches = self.named(path)
        return (
            matches[0]
            if len(matches) == 1
            else next((column for column in matches if column.path == path), None)
        )

    @property
    def identifier_ids(self) -> frozenset[int]:
        return frozenset(self.schema.get("identifier-field-ids") or ())

    @lazy
    def partition_source_ids(self) -> frozenset[int]:
        if self.is_view:
            return frozenset()
        spec = self._find("partition-specs", "spec-id", self.metadata["default-spec-id"])
        return frozenset(field.get("source-id") for field in spec["fields"] if field["transform"] != "void")

    @property
    def sort_order(self) -> Json:
        return self._find("sort-orders", "order-id", self.metadata["default-sort-order-id"])

    @property
    def snapshots(self) -> list[Json]:
        return self.metadata.get("snapshots") or []

    @lazy
    def main(self) -> Json | None:
        """The snapshot that a query without time travel reads."""
        current = self.metadata.get("current-snapshot-id")
        return None if current in (None, -1) else self.snapshot(current)

    @property
    def main_id(self) -> int | None:
        return self.main["snapshot-id"] if self.main else None

    def snapshot(self, snapshot_id: int | None) -> Json | None:
        return next(
            (snapshot for snapshot in reversed(self.snapshots) if snapshot["snapshot-id"] == snapshot_id),
            None,
        )

    def branch_head(self, name: str) -> int | None:
        ref = self.metadata.get("refs", {}).get(name)
        return ref["snapshot-id"] if ref and ref["type"] == "branch" else None

    def at(self, snapshot_id: int | None) -> "Table":
        """Returns the table as it would be with `main` at that snapshot, or with no `main`."""
        refs = {} if snapshot_id is None else {"main": {"type": "branch", "snapshot-id": snapshot_id}}
        return Table(self.metadata | {"refs": refs, "current-snapshot-id": snapshot_id})

    def with_schema(self, schema: Json) -> "Table":
        """Returns the table as it would be with another schema as its current one."""
        if self.is_view:
            return Table(self.metadata | {"schemas": [schema | {"schema-id": self.schema["schema-id"]}]})
        schemas = [*self.metadata["schemas"], schema]
        return Table(self.metadata | {"schemas": schemas, "current-schema-id": schema["schema-id"]})

    def ancestry(self, snapshot_id: int | None) -> Iterator[Json]:
        """Yields a snapshot and then its ancestors, as far as they have not expired."""
        remaining = {snapshot["snapshot-id"]: snapshot for snapshot in self.snapshots}
        while snapshot := remaining.pop(snapshot_id, None):
            yield snapshot
            snapshot_id = snapshot.get("parent-snapshot-id")

    def mapped_names(self, column: Column) -> frozenset[str]:
        """Returns the names that the column may have in a file without field ids."""
        return self.name_mapping.get(column.id, frozenset())

    @lazy
    def _former_columns(self) -> dict[int, Column]:
        return {column.id: column for schema in self.metadata["schemas"] for column in columns(schema)}

    @lazy
    def name_mapping(self) -> dict[int, frozenset[str]]:
        try:
            fields = list(json.loads(self.properties.get(NAME_MAPPING, "[]")))
            for field in fields:
                fields += field.get("fields") or ()
            return {field.get("field-id"): frozenset(field["names"]) for field in fields}
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return {}  # a mapping that no engine can read maps nothing

    @lazy
    def _by_name(self) -> dict[Identifier, list[Column]]:
        by_name: dict[Identifier, list[Column]] = {}
        for column in self.columns.values():
            by_name.setdefault(fold_path(column.path), []).append(column)
        return by_name

    def _find(self, collection: str, key: str, item_id: int) -> Json:
        match: Json = next(item for item in reversed(self.metadata[collection]) if item[key] == item_id)
        return match


def summary_count(snapshot: Json | None, key: str) -> int:
    """Reads a count from the snapshot's summary. It is the writer's claim, so no contract relies on it."""
    text = ((snapshot or {}).get("summary") or {}).get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else 0
