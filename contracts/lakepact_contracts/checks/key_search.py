"""Rules out the manifests and files of a snapshot that cannot hold any of some keys."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakepact_common.json_types import Json
from lakepact_contracts.checks import column_ranges
from lakepact_contracts.checks.cache import CheckCache
from lakepact_contracts.checks.column_ranges import ColumnRange
from lakepact_contracts.checks.plain_columns import PlainColumns
from lakepact_iceberg.manifest import partitions
from lakepact_iceberg.manifest.manifests import ContentFile
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.table import Column
from lakepact_iceberg.scan.expressions import Junction, Predicate
from lakepact_iceberg.scan.pruning import PartitionFilter
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

# With more values than this, partitions and Bloom filters rule out too little to be worth asking.
MAX_PROBES = 20_000


class KeySearch:
    def __init__(self, cache: CheckCache, snapshot: SnapshotFiles, key: PlainColumns, keys: Any) -> None:
        self._cache = cache
        self._snapshot = snapshot
        self._key = key
        self._sorted = {}
        for column, name in zip(key.columns, key.names, strict=True):
            distinct = pc.unique(keys[name])
            self._sorted[column.id] = (
                distinct.cast(pa.large_binary()) if column.type == "string" else distinct
            ).sort()
        self._partition_filters: dict[int, PartitionFilter] = {}

    def files(self) -> Iterator[ContentFile]:
        snapshot = self._snapshot
        columns = self._key.columns
        ranges = column_ranges.of_manifests(self._cache, snapshot, columns)
        candidates = (
            manifest
            for manifest in snapshot.manifests
            if not manifest.deletes and all(map(len, map(self._within, columns, ranges[manifest])))
        )
        for file in snapshot.files_in(candidates):
            if all(len(self._in_file(column, file)) for column in columns) and self._partition_may_hold(file):
                yield file

    def probes(self, file: ContentFile) -> list[tuple[Json, Any]]:
        """Returns the top-level fields of the key, each with the values to look up in the file's Bloom filters."""
        fields = {field["id"]: field for field in self._key.fields}
        candidates = (
            (fields[column.id], self._in_file(column, file))
            for column in self._key.columns
            if column.id in fields
            and (column.type in ("int", "long", "date", "string") or values.is_bytes(column.type))
        )
        return [(field, wanted) for field, wanted in candidates if len(wanted) <= MAX_PROBES]

    def _in_file(self, column: Column, file: ContentFile) -> Any:
        return self._within(column, column_ranges.of_file(file, column))

    def _within(self, column: Column, bounds: ColumnRange) -> Any:
        wanted = self._sorted[column.id]
        if bounds.lower is None:
            return wanted[:0] if bounds.is_empty else wanted
        if bounds.upper < wanted[0].as_py():  # the usual case with rising keys
            return wanted[:0]
        start = bisect_left(wanted, bounds.lower, key=lambda value: value.as_py())
        return wanted[start : bisect_right(wanted, bounds.upper, start, key=lambda value: value.as_py())]

    def _partition_may_hold(self, file: ContentFile) -> bool:
        if file.spec_id not in self._partition_filters:
            spec = partitions.fields(self._snapshot.table, file.spec_id)
            sources = {field.source_id for field in spec}
            predicates = tuple(
                Predicate(column, "in", self._operands(column))
                for column in self._key.columns
                if column.id in sources
                and column.type not in values.FLOATS
                and len(self._sorted[column.id]) <= MAX_PROBES
            )
            self._partition_filters[file.spec_id] = PartitionFilter(Junction(True, predicates), spec)
        return self._partition_filters[file.spec_id].file_may_match(file)

    def _operands(self, column: Column) -> tuple[Any, ...]:
        wanted = self._sorted[column.id]
        return tuple((wanted.cast(pa.large_string()) if column.type == "string" else wanted).to_pylist())
