"""Reads columns of a Parquet file in batches of a bounded decoded size.

A file's size says little about that: a dictionary, a run of equal values or a shared prefix is stored once, however
many rows repeat it.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.scan import bloom

BATCH_ROWS = 65_536
BATCH_BYTES = 32 << 20

_SMALL_BATCH_ROWS = 32  # in a batch whose size cannot be known before it is decoded
_GAP_BYTES = 64 << 10  # reading over a gap of this size costs less than another request
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # other values, and a string's offset, take eight bytes
_LEVEL_BYTES = 4  # a value's definition level and repetition level
_DICTIONARY_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}


class ParquetReader:
    def __init__(self, source: BinaryIO, budget: Budget) -> None:
        self._source = source
        self._budget = budget
        self._file = self._open()
        self._footer = self._file.metadata
        self.schema = self._file.schema_arrow

    def batches(self, names: list[str], extra_row_bytes: int = 0) -> Iterator[Any]:
        """`extra_row_bytes` is what the caller adds to each row. A batch may hold dictionary arrays."""
        selected = self._leaves(names)
        groups = [
            _RowGroup(self._footer.row_group(number), selected)
            for number in range(self._footer.num_row_groups)
        ]
        self._budget.spend(sum(group.stored_bytes for group in groups))
        for number, group in enumerate(groups):
            self._budget.check_memory(group.largest_batch_bytes)
            file = self._file
            if group.as_dictionary:
                file = self._open(metadata=self._footer, read_dictionary=group.as_dictionary)
            rows = max(1, min(BATCH_ROWS, BATCH_BYTES // max(1, group.row_bytes + extra_row_bytes)))
            if group.shares_prefixes:
                small_batches = file.iter_batches(
                    min(rows, _SMALL_BATCH_ROWS), [number], names, use_threads=False
                )
                batches = self._concatenate(small_batches, rows)
            else:
                batches = file.iter_batches(rows, [number], names, use_threads=False)
            for batch in batches:
                yield from self._split(batch)

    def byte_ranges(self, names: list[str]) -> list[tuple[int, int]]:
        """Returns the start and the length of each part of the file that holds these columns."""
        selected = self._leaves(names)
        ranges: list[tuple[int, int]] = []
        for group in map(self._footer.row_group, range(self._footer.num_row_groups)):
            for chunk in map(group.column, selected):
                start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
                end = start + chunk.total_compressed_size
                if ranges and 0 <= start - sum(ranges[-1]) <= _GAP_BYTES:
                    start = ranges.pop()[0]
                ranges.append((start, end - start))
        return ranges

    def rules_out(self, field: Any, values: Any) -> bool:
        """Returns True if Bloom filters prove that one of the schema's fields has none of the values."""
        return bloom.rules_out(self._source, self._footer, field, values, self._budget)

    def _leaves(self, names: list[str]) -> dict[int, Any]:
        prefixes = tuple(f"{name}." for name in names)
        leaves = enumerate(map(self._footer.schema.column, range(self._footer.num_columns)))
        return {number: leaf for number, leaf in leaves if f"{leaf.path}.".startswith(prefixes)}

    def _open(self, **options: Any) -> Any:
        # Arrow would read INT96 as nanoseconds, which overflow outside the years 1677 to 2262.
        return pq.ParquetFile(self._source, coerce_int96_timestamp_unit="us", **options)

    def _concatenate(self, batches: Iterator[Any], max_rows: int) -> Iterator[Any]:
        pending: list[Any] = []
        size = 0
        for batch in batches:
            self._budget.spend()
            pending.append(batch)
            size += batch.get_total_buffer_size()
            self._budget.check_memory(size)
            if size >= BATCH_BYTES or len(pending) * _SMALL_BATCH_ROWS >= max_rows:
                yield pa.concat_batches(pending)
                pending = []
                size = 0
        if pending:
            yield pa.concat_batches(pending)

    def _split(self, batch: Any) -> Iterator[Any]:
        self._budget.spend()
        size = sum(map(_dictionary_bytes, batch.columns))
        if size <= BATCH_BYTES or batch.num_rows <= 1:
            self._budget.check_memory(size)
            yield batch
            return
        middle = batch.num_rows // 2
        yield from self._split(batch.slice(0, middle))
        yield from self._split(batch.slice(middle))


class _RowGroup:
    """Estimates from the footer how much memory it takes to read some columns of a row group."""

    def __init__(self, group: Any, leaves: dict[int, Any]) -> None:
        chunks = {number: group.column(number) for number in leaves}
        rows = max(1, group.num_rows)
        self.stored_bytes = sum(chunk.total_uncompressed_size for chunk in chunks.values())
        self.row_bytes = 0  # on average, with each repeated text counted once
        self.largest_batch_bytes = 0
        text_chunks: dict[int, Any] = {}
        for number, leaf in leaves.items():
            chunk = chunks[number]
            size = chunk.num_values * (_LEVEL_BYTES + max(leaf.length, _WIDTHS.get(leaf.physical_type, 8)))
            self.row_bytes += size // rows
            # One row may hold all of a list's elements.
            largest = size if leaf.max_repetition_level else size // rows
            self.largest_batch_bytes = max(self.largest_batch_bytes, largest)
            if leaf.physical_type == "BYTE_ARRAY":
                self.row_bytes += chunk.total_uncompressed_size // rows
                text_chunks[number] = chunk
        # No value is longer than its whole chunk, so a small row group needs no special handling.
        if (
            sum(chunk.num_values * chunk.total_uncompressed_size for chunk in text_chunks.values())
            <= BATCH_BYTES
        ):
            text_chunks = {}
        encodings = {number: set(chunk.encodings) for number, chunk in text_chunks.items()}
        # Dictionary-encoded text can be measured before it is decoded. Text with shared prefixes cannot.
        self.shares_prefixes = any(
            "DELTA_BYTE_ARRAY" in names
            or ("DELTA_LENGTH_BYTE_ARRAY" in names and names & _DICTIONARY_ENCODINGS)
            for names in encodings.values()
        )
        self.as_dictionary = [
            number
            for number, names in encodings.items()
            if names & _DICTIONARY_ENCODINGS and not self.shares_prefixes
        ]


def _dictionary_bytes(array: Any) -> int:
    """Returns the size that an array's dictionary-encoded text will have once it is decoded."""
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        if pa.types.is_primitive(arrow_type.value_type):
            return 0
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(arrow_type):
        return sum(map(_dictionary_bytes, array.flatten()))
    return _dictionary_bytes(elements(array)) if pa.types.is_nested(arrow_type) else 0


def elements(array: Any) -> Any:
    """Returns the elements of a list array, or the entries of a map array as structs."""
    if not _has_offsets(array.type):
        return array.flatten()
    # Arrow cannot flatten a map, nor a list that holds UUIDs. Its readers leave a null list no elements.
    start, end = array.offsets[0].as_py(), array.offsets[-1].as_py()
    return array.values.slice(start, end - start)


def offsets(array: Any) -> Any:
    """Returns where each list or map starts in `elements(array)`, and where the last one ends."""
    if _has_offsets(array.type):
        return pc.subtract(array.offsets, array.offsets[0]).cast(pa.int32())
    lengths = pc.list_value_length(array).cast(pa.int32()).fill_null(0)
    return pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])


def _has_offsets(arrow_type: Any) -> bool:
    return bool(
        pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type) or pa.types.is_map(arrow_type)
    )
