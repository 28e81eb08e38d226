"""Writes manifest lists of format 2 and 3. Table spec, "Manifest Lists".

An entry is encoded once and then copied from list to list, so a list costs little more than its new entries.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import orjson
from cachetools import LRUCache

from lakepact_common.json_types import Json
from lakepact_iceberg.io.budget import UnreadableFileError
from lakepact_iceberg.manifest import avro
from lakepact_iceberg.manifest.manifests import Record

MAX_CACHED_ENTRIES = 100_000


def _field(field_id: int, name: str, avro_type: Any, optional: bool = False) -> Json:
    declared = {"type": ["null", avro_type], "default": None} if optional else {"type": avro_type}
    return {"name": name, "field-id": field_id, **declared}


_SUMMARY = [
    _field(509, "contains_null", "boolean"),
    _field(518, "contains_nan", "boolean", optional=True),
    _field(510, "lower_bound", "bytes", optional=True),
    _field(511, "upper_bound", "bytes", optional=True),
]
_SUMMARIES = {
    "type": "array",
    "element-id": 508,
    "items": {"type": "record", "name": "r508", "fields": _SUMMARY},
}
_FIELDS = [
    _field(500, "manifest_path", "string"),
    _field(501, "manifest_length", "long"),
    _field(502, "partition_spec_id", "int"),
    _field(517, "content", "int"),
    _field(515, "sequence_number", "long"),
    _field(516, "min_sequence_number", "long"),
    _field(503, "added_snapshot_id", "long"),
    _field(504, "added_files_count", "int"),
    _field(505, "existing_files_count", "int"),
    _field(506, "deleted_files_count", "int"),
    _field(512, "added_rows_count", "long"),
    _field(513, "existing_rows_count", "long"),
    _field(514, "deleted_rows_count", "long"),
    _field(507, "partitions", _SUMMARIES, optional=True),
    _field(519, "key_metadata", "bytes", optional=True),
    _field(520, "first_row_id", "long", optional=True),  # format 3 only
]
_ZERO_IN_FORMAT_1 = ("content", "sequence_number", "min_sequence_number")


@dataclass(frozen=True, slots=True)
class ListEntry:
    path: str
    live: tuple[int, int]  # files and rows
    lacks_row_ids: bool
    encoded: bytes

    @classmethod
    def of(cls, fields: Json, format_version: int) -> "ListEntry":
        path = fields["manifest_path"]
        try:
            encoded = avro.encode(_schema(format_version), fields)
        except (TypeError, ValueError, OverflowError):
            raise UnreadableFileError(f"the entry for {path} in a manifest list is not valid") from None
        files, rows = (
            fields[f"added_{what}_count"] + fields[f"existing_{what}_count"] for what in ("files", "rows")
        )
        lacks_row_ids = format_version >= 3 and not fields["content"] and fields["first_row_id"] is None
        return cls(path, (files, rows), lacks_row_ids, encoded)


def fields_of(record: Record) -> Json:
    """Returns an entry's fields under the names in the spec, whatever its writer has called them."""
    fields = {}
    for field in _FIELDS:
        name = field["name"]
        if name in _ZERO_IN_FORMAT_1:
            fields[name] = record(field["field-id"], name) or 0
        else:
            required = {"string": str, "int": int, "long": int}.get(str(field["type"]), object)
            fields[name] = record(field["field-id"], name, required)
    return fields


def encode(entries: Sequence[ListEntry], snapshot: Json, format_version: int) -> bytes:
    keys = ("snapshot-id", "parent-snapshot-id", "sequence-number", "first-row-id")
    metadata = {key: orjson.dumps(snapshot.get(key)) for key in keys[: 4 if format_version >= 3 else 3]}
    metadata |= {"format-version": b"%d" % format_version, "avro.schema": _schema(format_version)}
    return avro.container(metadata, [entry.encoded for entry in entries])


@cache
def _schema(format_version: int) -> bytes:
    fields = _FIELDS if format_version >= 3 else _FIELDS[:-1]
    return orjson.dumps({"type": "record", "name": "manifest_file", "fields": fields})


class ListCache:
    """Holds recent lists by table id, format version and location."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lists: LRUCache[tuple[str, int, str], list[ListEntry]] = LRUCache(
            MAX_CACHED_ENTRIES, lambda entries: min(MAX_CACHED_ENTRIES, 1 + len(entries))
        )

    def get(self, key: tuple[str, int, str]) -> list[ListEntry] | None:
        with self._lock:
            return self._lists.get(key)

    def put(self, key: tuple[str, int, str], entries: list[ListEntry]) -> None:
        with self._lock:
            self._lists[key] = entries
