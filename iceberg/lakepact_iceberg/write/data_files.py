"""Writes rows to a local Parquet file, reads it back, and describes it for a manifest."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import sanitize_column_names

from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.manifest.manifests import FileStatistics
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.schemas import NESTED
from lakepact_iceberg.metadata.table import Table, columns
from lakepact_iceberg.scan import parquet
from lakepact_iceberg.scan.parquet import ParquetReader
from lakepact_iceberg.scan.projection import Projection, field_id
from lakepact_iceberg.scan.scanner import read_projected
from lakepact_iceberg.write import pyiceberg_adapter, write_properties
from lakepact_iceberg.write.metrics import Metrics

_SURROGATES = range(0xD800, 0xE000)


def write(table: Table, batches: Iterable[list[Any]], file: Path, most_rows: int | None) -> None:
    """Writes batches that have one array for each top-level field. `most_rows` sizes the bloom filters."""
    arrow_schema = schema_to_pyarrow(sanitize_column_names(pyiceberg_adapter.schema(table.schema)))
    group_bytes, group_rows = write_properties.row_group_limits(table)
    paths = dict(zip(_leaf_ids(table), _leaf_paths(arrow_schema), strict=True))
    options = write_properties.parquet_options(table, paths, min(most_rows or group_rows, group_rows))
    converted = (
        pa.record_batch(
            [_cast(array, field.type) for array, field in zip(arrays, arrow_schema, strict=True)],
            arrow_schema,
        )
        for arrays in batches
    )
    with pq.ParquetWriter(
        file, arrow_schema, store_decimal_as_integer=True, store_schema=False, **options
    ) as writer:
        for group in _row_groups(converted, group_bytes, group_rows):
            writer.write_table(pa.Table.from_batches(group), group_rows)


def measure(table: Table, file: Path) -> Metrics:
    """Reads a written file back, so that its statistics describe what a reader will find."""
    fields = table.schema["fields"]
    metrics = Metrics(fields)
    with file.open("rb") as source:
        reader = ParquetReader(source, Budget.unlimited())
        metrics.add_all(read_projected(reader, Projection(table, {}, exact=True), fields))
    return metrics


def has_schema(table: Table, file: BinaryIO) -> bool:
    """Returns True if the file has exactly the table's leaf columns, in their order, as `describe` assumes."""

    def leaf_ids(field: Any) -> list[int | None]:
        members = [field.type.field(index) for index in range(field.type.num_fields)]
        return [leaf_id for member in members for leaf_id in leaf_ids(member)] or [field_id(field)]

    return [leaf_id for field in pq.read_schema(file) for leaf_id in leaf_ids(field)] == _leaf_ids(table)


def describe(table: Table, file: Path | BinaryIO, metrics: Metrics) -> tuple[FileStatistics, list[int]]:
    """Returns the statistics that the table's properties ask for, and the offsets of the row groups."""
    footer = pq.read_metadata(file)
    ids = _leaf_ids(table)
    sizes = Counter[int]()
    offsets = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        first = group.column(0)
        offsets.append(first.dictionary_page_offset if first.has_dictionary_page else first.data_page_offset)
        sizes.update(
            {leaf_id: group.column(index).total_compressed_size for index, leaf_id in enumerate(ids)}
        )
    statistics = FileStatistics(dict(sizes), {}, {}, {}, {}, {})
    for column, mode in write_properties.metrics_modes(table).items():
        measured = metrics.columns[column.id]
        if mode.counts:
            statistics.values[column.id], statistics.nulls[column.id] = measured.values, measured.nulls
            # Without a NaN count, Java would delete a whole file by its bounds, which leave NaN out.
            if column.type in values.FLOATS:
                statistics.nans[column.id] = measured.nans
        if mode.bounds and measured.lower is not None:
            lower, upper = measured.lower, measured.upper
            if mode.length and column.type in ("string", "binary"):
                lower, upper = lower[: mode.length], _truncate_upper_bound(upper, mode.length)
            if upper is not None and (bounds := values.to_bounds(lower, upper, column.type)):
                statistics.lower[column.id], statistics.upper[column.id] = bounds
    return statistics, offsets


def _truncate_upper_bound(value: str | bytes, length: int) -> str | bytes | None:
    """Truncates an upper bound to `length` and rounds it up. Returns None if no such bound exists."""
    if len(value) <= length:
        return value
    for index in reversed(range(length)):
        incremented = ord(value[index : index + 1]) + 1
        if isinstance(value, bytes):
            if incremented <= 0xFF:
                return value[:index] + bytes([incremented])
        elif incremented <= 0x10FFFF:
            return value[:index] + chr(_SURROGATES.stop if incremented in _SURROGATES else incremented)
    return None


def _leaf_ids(table: Table) -> list[int]:
    """Returns the ids of the leaf columns, in the order that a file has them."""
    return [column.id for column in columns(table.schema) if column.type not in NESTED]


def _leaf_paths(arrow_schema: Any) -> list[str]:
    pq.write_metadata(arrow_schema, empty := io.BytesIO())
    return [column.path for column in pq.read_metadata(empty).schema]


def _row_groups(batches: Iterable[Any], max_bytes: int, max_rows: int) -> Iterator[list[Any]]:
    group: list[Any] = []
    size = rows = 0
    for batch in batches:
        row_bytes = max(1, batch.nbytes // max(1, batch.num_rows))
        while batch.num_rows:
            fitting = max(1, min(batch.num_rows, max_rows - rows, (max_bytes - size) // row_bytes))
            group.append(batch.slice(0, fitting))
            batch = batch.slice(fitting)
            size += fitting * row_bytes
            rows += fitting
            if size + row_bytes > max_bytes or rows >= max_rows:
                yield group
                group = []
                size = rows = 0
    if group:
        yield group


def _cast(array: Any, target: Any) -> Any:
    """Casts an array. Struct members are matched by position, because a file may have sanitized names."""
    if not pa.types.is_nested(target):
        return array if array.type == target else array.cast(target)
    nulls = array.is_null()
    if pa.types.is_struct(target):
        members = [_cast(array.field(index), field.type) for index, field in enumerate(target)]
        return pa.StructArray.from_arrays(members, fields=list(target), mask=nulls)
    offsets, elements = parquet.offsets(array), parquet.elements(array)
    if pa.types.is_map(target):
        keys, items = _cast(elements.field(0), target.key_type), _cast(elements.field(1), target.item_type)
        return pa.MapArray.from_arrays(offsets, keys, items, target, mask=nulls)
    elements = _cast(elements, target.value_type)
    return pa.LargeListArray.from_arrays(offsets.cast(pa.int64()), elements, target, mask=nulls)
