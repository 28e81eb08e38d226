"""Reads a snapshot's manifest list, and the entries of its manifests."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from lakepact_common.json_types import Json
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest import avro, partitions
from lakepact_iceberg.manifest.partitions import PartitionField
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.partitioning import FIRST_PARTITION_ID
from lakepact_iceberg.metadata.table import Column, Table

DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
FILE_PATH_ID, POSITION_ID = 2147483546, 2147483545  # the columns of a position delete file
MAX_ENTRIES = 5000  # in a manifest that Lakepact writes, and so in memory at once
_STATUSES = ("existing", "added", "deleted")  # of an entry
EXISTING, ADDED, DELETED = 0, 1, 2


@dataclass(frozen=True, slots=True)
class Manifest:
    path: str
    size: int
    spec_id: int
    deletes: bool
    sequence: int
    rows: int | None
    added_by: int | None = field(default=None, compare=False, repr=False)
    record: "Record | None" = field(default=None, compare=False, repr=False)

    @property
    def content_key(self) -> tuple[object, ...]:
        """A key for what is learned by reading it. See `ContentFile.content_key`."""
        return self, self.added_by

    @property
    def summaries(self) -> list[Json] | None:
        """The range of each partition field's values, if the manifest list has them."""
        assert self.record is not None
        return self.record(507, "partitions") or None

    @property
    def file_count(self) -> int | None:
        """The number of live files, if the manifest list has it."""
        assert self.record is not None
        counts = (self.record(504, "added_files_count"), self.record(505, "existing_files_count"))
        return None if None in counts else int(sum(counts))


@dataclass(frozen=True, slots=True)
class FileStatistics:
    """A manifest entry's column statistics, by field id."""

    sizes: dict[int, int]
    values: dict[int, int]
    nulls: dict[int, int]
    nans: dict[int, int]
    lower: dict[int, bytes]
    upper: dict[int, bytes]


@dataclass(frozen=True, slots=True)
class ContentFile:
    """A data file or a delete file, with what it inherits from its manifest."""

    path: str
    content: int
    format: str
    rows: int
    size: int
    spec_id: int
    partition: tuple[Any, ...]  # Iceberg values, in the order of the spec's fields
    statistics: FileStatistics
    sequence: int = 0
    file_sequence: int = 0
    snapshot_id: int | None = None
    is_added: bool = True
    equality_ids: tuple[int, ...] = ()
    referenced: str | None = None
    blob: tuple[int, int] | None = None  # a deletion vector's offset and size
    key_metadata: bytes | None = None
    split_offsets: list[int] | None = None
    sort_order_id: int | None = None
    first_row_id: int | None = None

    @property
    def partition_key(self) -> tuple[Any, ...]:
        """A key that is equal for two files if and only if they are in the same partition."""
        return self.spec_id, *map(values.key, self.partition)

    @property
    def identity(self) -> tuple[object, ...]:
        """A key for the file. It includes the sequence number, which decides the deletes that apply."""
        return self.path, self.sequence, self.partition_key, self.blob

    @property
    def content_key(self) -> tuple[object, ...]:
        """A key for what is learned by reading the file.

        Only a committed file never changes. A job that was refused may write other rows to the same path, and it
        then adds them in another snapshot.
        """
        return *self.identity, self.size, self.snapshot_id


def read_list(store: FileReader, snapshot: Json, whole: bool = False) -> list[Manifest]:
    """Reads a snapshot's manifest list. `whole` keeps each Avro record, for callers that rewrite or prune manifests."""
    if "manifest-list" not in snapshot or snapshot.get("key-id"):
        raise InconclusiveError("the snapshot is encrypted, or is older than manifest lists")
    result = []
    for get in records(store, snapshot["manifest-list"]):
        counts = (get(512, "added_rows_count"), get(513, "existing_rows_count"))
        result.append(
            Manifest(
                path=get(500, "manifest_path", str),
                size=get(501, "manifest_length", int),
                spec_id=get(502, "partition_spec_id", int),
                deletes=bool(get(517, "content")),
                sequence=get(515, "sequence_number") or 0,
                rows=sum(counts) if all(isinstance(count, int) for count in counts) else None,
                added_by=get(503, "added_snapshot_id"),
                record=get if whole else None,
            )
        )
    return result


def read_paths(store: FileReader, manifest: Manifest) -> list[str]:
    """Returns the locations of the live files."""
    return [entry.inner(2, "data_file")(100, "file_path", str) for entry in _live_entries(store, manifest)]


def counts(store: FileReader, manifest: Manifest) -> dict[str, int]:
    """Counts a manifest's files and rows by status, under the field names of a manifest list."""
    totals = {f"{status}_{what}_count": 0 for status in _STATUSES for what in ("files", "rows")}
    for entry in records(store, manifest.path):
        status = _STATUSES[entry(0, "status", int)]
        totals[f"{status}_files_count"] += 1
        totals[f"{status}_rows_count"] += entry.inner(2, "data_file")(103, "record_count", int)
    return totals


def read_files(
    store: FileReader, table: Table, manifest: Manifest, columns: Container[int] | None = None
) -> list[ContentFile]:
    """Returns the live files. Statistics are most of an entry's size, so `columns` can limit which are kept."""
    spec = partitions.fields(table, manifest.spec_id)
    try:
        return [_content_file(entry, manifest, spec, columns) for entry in _live_entries(store, manifest)]
    except (TypeError, KeyError, AttributeError):
        raise UnreadableFileError(f"{manifest.path} is not a valid manifest") from None


def _live_entries(store: FileReader, manifest: Manifest) -> Iterator["Record"]:
    return (entry for entry in records(store, manifest.path) if entry(0, "status") != DELETED)


def _content_file(
    entry: "Record", manifest: Manifest, spec: list[PartitionField], columns: Container[int] | None
) -> ContentFile:
    get = entry.inner(2, "data_file")

    def by_column(field_id: int, name: str) -> dict[int, Any]:
        pairs = ((pair["key"], pair["value"]) for pair in get(field_id, name) or ())
        return {
            key: value for key, value in pairs if columns is None or key in columns or key == FILE_PATH_ID
        }

    sequence = _own_or_inherited(entry(3, "sequence_number"), manifest.sequence)
    offset = get(144, "content_offset")
    return ContentFile(
        path=get(100, "file_path", str),
        content=get(134, "content") or DATA,
        format=get(101, "file_format", str).lower(),
        rows=get(103, "record_count", int),
        size=get(104, "file_size_in_bytes", int),
        spec_id=manifest.spec_id,
        partition=_partition(get, spec),
        statistics=FileStatistics(
            sizes=by_column(108, "column_sizes"),
            values=by_column(109, "value_counts"),
            nulls=by_column(110, "null_value_counts"),
            nans=by_column(137, "nan_value_counts"),
            lower=by_column(125, "lower_bounds"),
            upper=by_column(128, "upper_bounds"),
        ),
        sequence=sequence,
        file_sequence=_own_or_inherited(entry(4, "file_sequence_number"), manifest.sequence),
        snapshot_id=_own_or_inherited(entry(1, "snapshot_id"), manifest.added_by),
        is_added=entry(0, "status") == ADDED,
        equality_ids=tuple(get(135, "equality_ids") or ()),
        referenced=get(143, "referenced_data_file"),
        blob=None if offset is None else (offset, get(145, "content_size_in_bytes", int)),
        key_metadata=get(131, "key_metadata"),
        split_offsets=get(132, "split_offsets"),
        sort_order_id=get(140, "sort_order_id"),
        first_row_id=get(142, "first_row_id"),
    )


def _own_or_inherited(own: Any, inherited: Any) -> Any:
    return inherited if own is None else own


def _partition(data_file: "Record", spec: list[PartitionField]) -> tuple[Any, ...]:
    """Reads a file's partition values. Engines differ in their encoding, and in the order and names of the fields."""
    if not spec:
        return ()
    stored = data_file(102, "partition", dict)
    declared = _not_null(data_file.fields[102]["type"])["fields"]
    by_id = {
        avro_field.get("field-id", number): avro_field
        for number, avro_field in enumerate(declared, FIRST_PARTITION_ID)
    }
    result = []
    for spec_field in spec:
        column = by_id.get(spec_field.id)
        value = stored[column["name"]] if column and spec_field.transform != "void" else None
        if column and value is not None and _is_in_milliseconds(column["type"]):
            value *= 1000
        try:
            result.append(values.from_avro(value, spec_field.type) if spec_field.type else value)
        except ValueError:
            raise InconclusiveError(
                f"a value of partition field {spec_field.name} in {data_file.path} is not a {spec_field.type}"
            ) from None
    return tuple(result)


def _not_null(avro_type: Any) -> Any:
    return (
        next(branch for branch in avro_type if branch != "null") if isinstance(avro_type, list) else avro_type
    )


def _is_in_milliseconds(avro_type: Any) -> bool:
    avro_type = _not_null(avro_type)
    return isinstance(avro_type, dict) and avro_type.get("logicalType", "").endswith("-millis")


@dataclass(frozen=True, slots=True)
class Record:
    """An Avro record whose fields are looked up by id, as engines do. Names are used only where there are no ids."""

    path: str
    fields: dict[int, Json]
    values: Json

    def __call__(self, field_id: int, name: str, required: type = object) -> Any:
        value = self.values.get(self.fields[field_id]["name"] if field_id in self.fields else name)
        if not isinstance(value, required):
            raise UnreadableFileError(f"{self.path} has an entry without {name}")
        return value

    def name(self, field_id: int, name: str) -> str:
        """Returns what the file calls a field."""
        return str(self.fields[field_id]["name"]) if field_id in self.fields else name

    def inner(self, field_id: int, name: str) -> "Record":
        return Record(self.path, self.fields, self(field_id, name, dict))


def records(store: FileReader, path: str) -> Iterator[Record]:
    by_id = None
    for schema, record in avro.records(store, path):
        if by_id is None:
            by_id = _fields_by_id(schema, path)
        yield Record(path, by_id, record)


def _fields_by_id(schema: Json, path: str) -> dict[int, Json]:
    try:
        fields = list(schema["fields"])
        for outer in schema["fields"]:
            if outer.get("field-id") == 2:
                fields += _not_null(outer["type"])["fields"]
        return {avro_field["field-id"]: avro_field for avro_field in fields if "field-id" in avro_field}
    except (TypeError, KeyError):
        raise UnreadableFileError(f"{path} is not a valid manifest") from None


def null_rows(file: ContentFile, column: Column) -> int | None:
    """Counts the rows in which a column or an enclosing struct is null. Returns None if the statistics do not say."""
    nulls = file.statistics.nulls.get(column.id)
    if nulls is None or column.repeated or not 0 <= nulls <= file.rows:
        return None
    if column.parent is None or column.type not in values.FLOATS:
        return nulls
    # Up to 1.11, Java leaves the rows of a null struct out of both counts of a float or double member.
    counted = file.statistics.values.get(column.id)
    return file.rows - counted + nulls if counted is not None and nulls <= counted <= file.rows else None
