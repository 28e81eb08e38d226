"""Reads some columns of a data file, without its deleted rows.

PyIceberg's reader cannot apply equality deletes or open a table with a variant column, and has no budget.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from lakepact_common.errors import BadRequestError
from lakepact_common.json_types import Json
from lakepact_iceberg.io.budget import Budget, InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.read_ahead import SMALL_FILE_BYTES, ReadAhead
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest import partitions
from lakepact_iceberg.manifest.manifests import EQUALITY_DELETES, FILE_PATH_ID, POSITION_ID, ContentFile
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.schemas import NESTED
from lakepact_iceberg.metadata.table import Table, columns
from lakepact_iceberg.scan.parquet import ParquetReader
from lakepact_iceberg.scan.projection import Projection, stored_form

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"
_POSITIONS = [{"id": FILE_PATH_ID, "type": "string"}, {"id": POSITION_ID, "type": "long"}]
_DAMAGE = (pa.ArrowException, OSError, ValueError, TypeError, AttributeError, KeyError)
_KEY_BYTES = 100  # Python's overhead for one value of a key

T = TypeVar("T")
Batch = tuple[int, list[Any]]  # how many rows, and an array for each field that was asked for


class Scanner:
    def __init__(self, store: FileReader, table: Table, budget: Budget, exact: bool = False) -> None:
        """Set `exact` for rows that will be rewritten. Anything that could change a value is then an error."""
        self._store = ReadAhead(store)
        self._table = table
        self._budget = budget
        self._exact = exact
        self._positions: dict[str, dict[str, BitMap64]] = {}  # of each position delete file
        self._keys: dict[str, set[Any]] = {}  # of each equality delete file
        self._key_bytes = 0

    def ahead(
        self, items: Iterable[T], file_of: Callable[[T], ContentFile], fields: Sequence[Json]
    ) -> Iterator[T]:
        """Yields items whose files the caller will read these fields of, while the next files are fetched."""

        def readable_file(item: T) -> ContentFile | None:
            return file if (file := file_of(item)).format == "parquet" else None

        return self._store.each(items, readable_file, partial(self._column_parts, list(fields)))

    def live(
        self, file: ContentFile, fields: Sequence[Json], deletes: Sequence[ContentFile]
    ) -> Iterator[Batch]:
        """Yields the rows that are not deleted. `fields` are top-level fields of the table's schema."""
        return without(self.deleted(file, deletes), self.read(file, fields))

    def deleted(self, file: ContentFile, deletes: Sequence[ContentFile]) -> BitMap64:
        """Returns the positions of the rows that the delete files remove."""
        deleted = BitMap64()
        by_columns: dict[tuple[int, ...], list[set[Any]]] = {}
        if self._key_bytes > self._budget.memory // 2:  # the keys of earlier partitions are no longer needed
            self._keys = {}
            self._key_bytes = 0
        for delete_file in self._store.each(deletes, self._unread_delete_file):
            if delete_file.content == EQUALITY_DELETES:
                by_columns.setdefault(delete_file.equality_ids, []).append(self._deleted_keys(delete_file))
            elif delete_file.blob:
                deleted |= self._read_deletion_vector(delete_file)
            else:
                deleted |= self.positions(delete_file).get(file.path, BitMap64())
        for ids, key_sets in by_columns.items():
            keys = (key for _, batch in self._key_batches(file, ids) for key in batch)
            deleted.update(row for row, key in enumerate(keys) if any(key in key_set for key_set in key_sets))
        return deleted

    def positions(self, deletes: ContentFile) -> dict[str, BitMap64]:
        """Returns the rows that a position delete file removes, by data file path."""
        if deletes.path not in self._positions:
            by_path: dict[str, BitMap64] = {}
            for _, (paths, rows) in self.read(deletes, _POSITIONS):
                pairs = pa.table({"path": paths, "row": rows}).filter(pc.greater_equal(rows, 0))
                for group in (
                    pairs.group_by("path", use_threads=False).aggregate([("row", "list")]).to_pylist()
                ):
                    by_path.setdefault(group["path"], BitMap64()).update(group["row_list"])
            self._positions[deletes.path] = by_path
        return self._positions[deletes.path]

    def read(
        self, file: ContentFile, fields: Sequence[Json], sought: Sequence[tuple[Json, Any]] = ()
    ) -> Iterator[Batch]:
        """Yields every row, including deleted ones.

        `sought` pairs fields with arrays of values. Nothing is read if a Bloom filter rules out all of one array.
        """
        if file.format != "parquet":
            raise InconclusiveError(f"{file.format.upper()} files can be checked only by their statistics")
        projection = Projection(self._table, self._constants(file), self._exact)
        rows = 0
        with self._open(file) as source:
            reader = ParquetReader(source, self._budget)
            for field, wanted in sought:
                (index,) = projection.locate([field], list(reader.schema))
                if index is not None and reader.rules_out(reader.schema[index], wanted):
                    return
            for length, arrays in read_projected(reader, projection, list(fields)):
                rows += length
                yield length, arrays
        if self._exact and rows != file.rows:
            raise InconclusiveError(f"{file.path} has {rows:,} rows, and its manifest says {file.rows:,}")

    @contextmanager
    def _open(self, file: ContentFile) -> Iterator[Any]:
        self._budget.spend()
        try:
            with self._store.open_listed(file) as source:
                yield source
        except BadRequestError as error:
            raise InconclusiveError(error.message) from None
        except pa.ArrowNotImplementedError:
            raise InconclusiveError(
                f"{file.path} uses a feature of Parquet that cannot be read here"
            ) from None
        except _DAMAGE as error:
            # Arrow's own message may quote a value, so it is left out.
            raise UnreadableFileError(
                f"{file.path} is damaged, or does not fit the table's schema"
            ) from error

    def _column_parts(self, fields: list[Json], source: BinaryIO) -> list[tuple[int, int]]:
        try:
            reader = ParquetReader(source, Budget.unlimited())
            indexes = Projection(self._table, {}, exact=False).locate(fields, list(reader.schema))
            return reader.byte_ranges([reader.schema[index].name for index in indexes if index is not None])
        except (*_DAMAGE, InconclusiveError):  # reading the file will report it
            return []

    def _unread_delete_file(self, file: ContentFile) -> ContentFile | None:
        is_read = file.path in self._keys or file.path in self._positions
        return None if is_read or file.size > SMALL_FILE_BYTES else file

    def _constants(self, file: ContentFile) -> dict[int, Any]:
        pairs = zip(partitions.fields(self._table, file.spec_id), file.partition, strict=True)
        return {
            field.source_id: value
            for field, value in pairs
            if field.transform == "identity" and field.source_id is not None
        }

    def _read_deletion_vector(self, deletes: ContentFile) -> BitMap64:
        """Puffin spec, `deletion-vector-v1`: a length, the magic, a portable Roaring bitmap and a checksum."""
        assert deletes.blob is not None
        offset, size = deletes.blob
        self._budget.spend(size)
        with self._open(deletes) as source:
            source.seek(offset)
            blob = source.read(size)
            if blob[4:8] != _VECTOR_MAGIC:
                raise ValueError("not a deletion vector")
            return BitMap64.deserialize(blob[8:-4])

    def _deleted_keys(self, deletes: ContentFile) -> set[Any]:
        if deletes.path not in self._keys:
            unique_keys: set[Any] = set()
            for key_bytes, keys in self._key_batches(deletes, deletes.equality_ids):
                size_before = len(unique_keys)
                unique_keys.update(keys)
                self._key_bytes += (len(unique_keys) - size_before) * key_bytes
                self._budget.check_memory(self._key_bytes)
            self._keys[deletes.path] = unique_keys
        return self._keys[deletes.path]

    def _key_batches(self, file: ContentFile, ids: tuple[int, ...]) -> Iterator[tuple[int, Iterator[Any]]]:
        """Yields the average key size and the keys, for each batch of rows."""
        if not ids:
            raise UnreadableFileError("an equality delete file names no columns")
        located = [self._locate_field(field_id) for field_id in ids]
        for length, arrays in self.read(file, [field for field, _ in located]):
            parts = [_key_parts(array, path) for array, (_, path) in zip(arrays, located, strict=True)]
            size = sum(array.nbytes for array in arrays) // max(1, length) + _KEY_BYTES * len(ids)
            yield size, zip(*(part for column in parts for part in column), strict=True)

    def _locate_field(self, field_id: int) -> tuple[Json, tuple[str, ...]]:
        """Finds an equality field's top-level field and the path within it. It still applies after it is dropped."""
        schema = self._table.schema_with([field_id])
        if schema is None:
            raise InconclusiveError(f"rows are deleted by field {field_id}, which no schema has")
        column = next(candidate for candidate in columns(schema) if candidate.id == field_id)
        if column.repeated or column.type in NESTED:
            raise InconclusiveError(f"rows are deleted by {column.name}, which is not a plain column")
        return next(field for field in schema["fields"] if field["name"] == column.path[0]), column.path[1:]


def read_projected(reader: ParquetReader, projection: Projection, fields: list[Json]) -> Iterator[Batch]:
    """Yields the rows of a Parquet file, converted to these top-level fields of a schema."""
    file_fields = list(reader.schema)
    indexes = projection.locate(fields, file_fields)
    sources = [None if index is None else file_fields[index] for index in indexes]
    names = list(dict.fromkeys(source.name for source in sources if source))
    pairs = list(zip(fields, sources, strict=True))
    default_bytes = sum(projection.absent(field, 1).nbytes for field, source in pairs if source is None)
    for batch in reader.batches(names, default_bytes):
        arrays = [
            projection.conform(batch[source.name], field["type"], source.type)
            if source
            else projection.absent(field, batch.num_rows)
            for field, source in pairs
        ]
        yield batch.num_rows, arrays


def without(deleted: BitMap64, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Removes the rows at the given positions from one file's batches."""
    start = 0
    for length, arrays in batches:
        deleted_in_batch = deleted & BitMap64(range(start, start + length))
        if deleted_in_batch:
            keep = pc.invert(
                pc.is_in(pa.arange(start, start + length), value_set=pa.array(deleted_in_batch, pa.int64()))
            )
            arrays = [array.filter(keep) for array in arrays]
        yield length - len(deleted_in_batch), arrays
        start += length


def _key_parts(array: Any, path: tuple[str, ...]) -> list[Iterable[Any]]:
    """Returns the parts of each row's key. As in Java, a null struct differs from a struct with a null member."""
    parts: list[Iterable[Any]] = []
    for name in path:
        parts.append(array.is_null().to_pylist())
        array = pc.struct_field(array, [array.type.get_field_index(name)])
    return [*parts, map(values.key, stored_form(array).to_pylist())]
