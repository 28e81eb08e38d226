"""Names, writes and reads metadata files."""

import gzip
import io
import re
import uuid
import zlib
from typing import Any

import orjson

from lakepact_common.errors import BadRequestError
from lakepact_common.json_types import Json, decode_json, decode_text
from lakepact_common.lazy import lazy
from lakepact_common.models import validate
from lakepact_iceberg.metadata import models, partitioning, schemas
from lakepact_iceberg.metadata.table import Table, list_delta

MAX_BYTES = 256 << 20

_VERSION = re.compile(r"v?([0-9]{1,9})[-.]")
_HAS_UUID = re.compile(rb'"(?:table|view)-uuid"\s*:\s*"')
_LONG_LISTS = ("schemas", "snapshots", "snapshot-log", "metadata-log")
_LISTS = ("snapshots", "snapshot-log", "metadata-log", "statistics", "partition-statistics")


class MetadataFile:
    """One metadata file. Loads need only its text, and commits only its parsed form."""

    def __init__(self, location: str, text: bytes, table: Table | None = None) -> None:
        self.location = location
        self.text = text
        self.spans: dict[str, slice] = {}  # byte ranges of the long lists, if this process wrote the file
        if table:
            self.table = table

    @lazy
    def table(self) -> Table:
        return Table(_with_defaults(orjson.loads(self.text)))

    @lazy
    def text_with_refs_only(self) -> bytes:
        metadata = self.table.metadata
        referenced_ids = {ref["snapshot-id"] for ref in metadata["refs"].values()}
        return orjson.dumps(
            {
                **metadata,
                "snapshots": [
                    snapshot
                    for snapshot in metadata["snapshots"]
                    if snapshot["snapshot-id"] in referenced_ids
                ],
            }
        )

    @property
    def stored(self) -> bytes:
        return gzip.compress(self.text, 3) if self.location.endswith(".gz.metadata.json") else self.text

    @classmethod
    def of(cls, table: Table, previous: str | None, earlier: "MetadataFile | None" = None) -> "MetadataFile":
        """Builds the next file of a table or view. Entries that it shares with `earlier` are copied as bytes."""
        properties = table.metadata["properties"]
        codec = properties.get("write.metadata.compression-codec", "none").lower()
        if codec not in ("none", "gzip"):
            raise BadRequestError(
                f"write.metadata.compression-codec must be none or gzip, not {codec[:100]!r}"
            )
        version = _VERSION.match(previous.rpartition("/")[2]) if previous else None
        name = f"{int(version[1]) + 1 if version else 0:05}-{uuid.uuid4()}{'.gz' if codec == 'gzip' else ''}"
        text, spans = _serialize(table.metadata, earlier)
        if len(text) > MAX_BYTES:
            raise BadRequestError(
                f"The table's metadata would pass {MAX_BYTES >> 20} MiB. Expire snapshots first."
            )
        file = cls(f"{metadata_folder(table)}/{name}.metadata.json", text, table)
        file.spans = spans
        return file

    @classmethod
    def read(cls, location: str, content: bytes) -> "MetadataFile":
        if content.startswith(b"\x1f\x8b"):
            content = _decompress(location, content)
        text = decode_text(content, f"The metadata in {location}")
        return cls(location, _with_uuid(location, text.encode()))

    def check(self, is_view: bool) -> None:
        """Rejects a file that engines could not open. The stricter rules for new commits do not apply to existing files."""
        what = f"The {'view' if is_view else 'table'} metadata in {self.location}"
        raw = decode_json(self.text, what)
        try:
            metadata = _with_defaults(raw)
        except (AttributeError, KeyError, TypeError):
            raise BadRequestError(f"{what} is not Iceberg metadata") from None
        validate(models.ViewMetadata if is_view else models.TableMetadata, metadata, what)
        table = Table(metadata)
        try:
            if table.is_view != is_view:
                raise BadRequestError(f"{what} has both a table-uuid and a view-uuid")
            by_id = schemas.check(table.schema, schemas.NEWEST_FORMAT)
            if not is_view:
                _check_table(table, by_id)
        except (StopIteration, KeyError):
            raise BadRequestError(
                f"{what} names a schema, spec, sort order or snapshot that it does not hold"
            ) from None


def metadata_folder(table: Table) -> str:
    return table.properties.get("write.metadata.path", f"{table.metadata['location']}/metadata").rstrip("/")


def _decompress(location: str, content: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            if stream.seek(MAX_BYTES + 1) > MAX_BYTES:  # seeking measures it without holding it
                raise BadRequestError(f"{location} is larger than {MAX_BYTES >> 20} MiB once decompressed")
        return gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadRequestError(f"{location} is not valid gzip: {error}") from None


def _with_uuid(location: str, text: bytes) -> bytes:
    """Adds a UUID to a format v1 table that has none, because every client needs one to commit."""
    if _HAS_UUID.search(text):
        return text
    metadata = decode_json(text, f"The metadata in {location}")
    if not isinstance(metadata, dict) or metadata.get("format-version") != 1:
        return text
    return orjson.dumps(metadata | {"table-uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, location))})


def _serialize(metadata: Json, earlier: MetadataFile | None) -> tuple[bytes, dict[str, slice]]:
    """Serializes the metadata with its long lists last, and returns the byte range of each one's entries.

    Reusing the earlier file's bytes is 10 times as fast as serializing everything for a table with 1,000 snapshots
    (56 against 558 µs), 4 times with 100, and 8 times with 10,000. Method: this function against `orjson.dumps`
    after appending one snapshot, as the median of 15 alternating rounds of 20 calls.
    """
    long_keys = [key for key in _LONG_LISTS if metadata.get(key)]
    head = orjson.dumps({key: value for key, value in metadata.items() if key not in long_keys})
    pieces: list[bytes | memoryview] = [memoryview(head)[:-1]]
    spans = {}
    for key in long_keys:
        pieces.append(f',"{key}":['.encode())
        start = sum(map(len, pieces))
        pieces += _serialize_entries(key, metadata[key], earlier)
        spans[key] = slice(start, sum(map(len, pieces)))
        pieces.append(b"]")
    return b"".join([*pieces, b"}"]), spans


def _serialize_entries(
    key: str, entries: list[Json], earlier: MetadataFile | None
) -> list[bytes | memoryview]:
    """Serializes a list's entries, reusing the earlier file's bytes if entries only left its front or joined its end."""

    def text(items: list[Json]) -> memoryview:
        return memoryview(orjson.dumps(items))[1:-1]

    if earlier and key in earlier.spans and (delta := list_delta(earlier.table.metadata[key], entries)):
        removed, added = delta
        old = memoryview(earlier.text)[earlier.spans[key]]
        removed_bytes = bytes(text(removed)) + b"," if removed else b""
        if old[: len(removed_bytes)] == removed_bytes:
            return [old[len(removed_bytes) :], b",", text(added)] if added else [old[len(removed_bytes) :]]
    return [text(entries)]


def _check_table(table: Table, by_id: dict[int, Any]) -> None:
    metadata = table.metadata
    specs = {spec["spec-id"]: spec for spec in metadata["partition-specs"]}
    spec = specs[metadata["default-spec-id"]]
    orders = {order["order-id"]: order for order in metadata["sort-orders"]}
    order = orders[metadata["default-sort-order-id"]]
    partitioning.check_sources(partitioning.with_known_transforms(spec["fields"]), by_id, "partition field")
    partitioning.check_sources(partitioning.with_known_transforms(order["fields"]), by_id, "sort field")
    snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in table.snapshots}
    main = {name: snapshots[ref["snapshot-id"]] for name, ref in metadata["refs"].items()}.get("main")
    if main is not table.main:
        raise BadRequestError("The table's current-snapshot-id is not where its main branch is")


def _with_defaults(metadata: Json) -> Json:
    """Fills in the fields that the spec lets a writer omit, mostly in format v1."""
    metadata = {key: value for key, value in metadata.items() if value is not None}
    metadata.setdefault("properties", {})
    if "view-uuid" in metadata:
        return metadata
    for collection in _LISTS:
        metadata.setdefault(collection, [])
    if "schemas" not in metadata:
        schema = {"schema-id": 0, **metadata["schema"]}
        metadata |= {"schemas": [schema], "current-schema-id": schema["schema-id"]}
    for schema in metadata["schemas"]:
        schema.setdefault("schema-id", 0)
    if "partition-specs" not in metadata:
        metadata |= {
            "partition-specs": [{"spec-id": 0, "fields": metadata["partition-spec"]}],
            "default-spec-id": 0,
        }
    ids = [
        field.setdefault("field-id", default_id)
        for spec in metadata["partition-specs"]
        for default_id, field in enumerate(spec["fields"], partitioning.FIRST_PARTITION_ID)
    ]
    metadata.setdefault("last-partition-id", max(ids, default=partitioning.FIRST_PARTITION_ID - 1))
    metadata.setdefault("sort-orders", [{"order-id": 0, "fields": []}])
    metadata.setdefault("default-sort-order-id", 0)
    refs = metadata.setdefault("refs", {})
    if metadata.get("current-snapshot-id", -1) != -1:
        refs.setdefault("main", {"snapshot-id": metadata["current-snapshot-id"], "type": "branch"})
    return metadata
