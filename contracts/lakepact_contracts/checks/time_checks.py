"""Checks promises about a column's times: the age of its newest or oldest value, and its delay after another."""

import math
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pyarrow.compute as pc

from lakepact_common.durations import DAY
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import renames
from lakepact_contracts.checks import column_ranges
from lakepact_contracts.checks.cache import CheckCache
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.column_ranges import ColumnRange
from lakepact_contracts.checks.plain_columns import PlainColumns
from lakepact_contracts.model import AgePromise, DelayPromise, TablePromises
from lakepact_iceberg.io.budget import Budget, InconclusiveError
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest import delete_index
from lakepact_iceberg.manifest.manifests import ContentFile, null_rows
from lakepact_iceberg.metadata.table import Column, Table
from lakepact_iceberg.scan.changes import RowsOnlyIn
from lakepact_iceberg.scan.scanner import Scanner
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


@dataclass(frozen=True, slots=True)
class AgeResult:
    kept: bool
    until: float | None = None  # if it is kept, the time before which that cannot change without a commit
    is_empty: bool = False  # the column has no value


@dataclass(frozen=True)
class TimeChecker:
    """Its methods raise one of `NO_ANSWER` if they cannot tell."""

    checker: DataChecker
    store: FileReader
    promises: TablePromises
    table: Table
    budget: Budget

    def check_age(self, age: AgePromise, now: float) -> AgeResult:
        """A date counts from its first moment."""
        column = self._time_column(age.path)
        cutoff = now - age.seconds
        zone = ZoneInfo("UTC" if "tz" in column.type else age.timezone)
        offset = datetime.fromtimestamp(max(cutoff, 0), zone).utcoffset()
        shift = offset.total_seconds() if offset else 0
        sign = 1 if age.of == "newest" else -1
        snapshot = self.checker.snapshot_files(self.store, self.table, self.budget, {column.id})
        search = _ExtremeSearch(self.checker.cache, snapshot, column, sign)
        is_beyond, ticks = search.find(sign * (cutoff + shift) / _tick_seconds(column))
        if ticks == -math.inf:
            return AgeResult(age.of == "oldest", is_empty=True)
        if is_beyond != (age.of == "newest"):
            return AgeResult(False)
        return AgeResult(True, max(now + 1, sign * ticks * _tick_seconds(column) - shift + age.seconds))

    def count_delayed(self, delay: DelayPromise, before: Table | None) -> int | None:
        """Counts the late rows among those that are new since `before`. Returns None if there is nothing to judge by.

        A late row that a delete or a compaction copies to another file is not new.
        """
        columns = [self._time_column(path) for path in (delay.source, delay.processed)]
        reader = PlainColumns(self.table, columns)

        def count(side: RowsOnlyIn) -> int:
            late = 0
            for batch in reader.batches(side):
                source, processed = (
                    pc.multiply(array.cast("float64", safe=False), _tick_seconds(column) * 1e6)
                    for array, column in zip(batch.columns, columns, strict=True)
                )
                late += pc.sum(pc.greater(pc.subtract(processed, source), delay.seconds * 1e6)).as_py() or 0
            return late

        snapshot = self.checker.snapshot_files(self.store, self.table, self.budget)
        if before is None:
            return count(RowsOnlyIn(snapshot, None))
        earlier = self.checker.snapshot_files(self.store, before, self.budget)
        added, removed = RowsOnlyIn(snapshot, earlier), RowsOnlyIn(earlier, snapshot)
        growth = count(added) - count(removed)
        return max(growth, 0) if growth or added.count > removed.count else None

    def _time_column(self, path: Identifier) -> Column:
        column = renames.find(self.table, path, self.promises)
        if column is None or not column.type.startswith(("date", "timestamp")):
            raise InconclusiveError(f"the table has no date or timestamp column {format_name(path)!r}")
        return column


class _ExtremeSearch:
    """Looks for a value above a target. Every value is multiplied by `sign`, so with -1 it looks for a small one."""

    def __init__(self, cache: CheckCache, snapshot: SnapshotFiles, column: Column, sign: int) -> None:
        self._cache = cache
        self._snapshot = snapshot
        self._column = column
        self._sign = sign
        self._reader = PlainColumns(snapshot.table, [column])
        self._scanner = Scanner(snapshot.store, snapshot.table, snapshot.budget)

    def find(self, target: float) -> tuple[bool, float]:
        """Returns True and a number above the target that some value reaches, or False and one that none exceeds."""
        snapshot = self._snapshot
        ranges = column_ranges.of_manifests(self._cache, snapshot, [self._column])
        highs = {manifest: self._signed(bounds)[1] for manifest, (bounds,) in ranges.items()}
        ceiling = -math.inf
        for manifest in sorted(highs, key=highs.__getitem__, reverse=True):
            if highs[manifest] <= target:
                return False, max(ceiling, highs[manifest])
            files = [
                (*self._signed(column_ranges.of_file(file, self._column)), file)
                for file in snapshot.files(manifest)
            ]
            for low, high, file in sorted(files, key=lambda item: -item[1]):
                if low > target and self._surely_has_value(file):
                    return True, low
                if high > target and (high := self._read_greatest(file)) > target:
                    return True, high
                ceiling = max(ceiling, high)
        return False, ceiling

    def _signed(self, bounds: ColumnRange) -> tuple[float, float]:
        if bounds.lower is None:
            return -math.inf, -math.inf if bounds.is_empty else math.inf
        low, high = sorted((self._sign * bounds.lower, self._sign * bounds.upper))
        return low, high

    def _surely_has_value(self, file: ContentFile) -> bool:
        nulls = null_rows(file, self._column)
        return nulls is not None and file.rows - nulls > delete_index.most_rows(
            self._snapshot.deletes.for_file(file)
        )

    def _read_greatest(self, file: ContentFile) -> float:
        extreme = pc.max if self._sign > 0 else pc.min
        batches = self._scanner.live(file, self._reader.fields, self._snapshot.deletes.for_file(file))
        found = (extreme(self._reader.select(arrays)[0]).as_py() for _, arrays in batches)
        return max((self._sign * value for value in found if value is not None), default=-math.inf)


def _tick_seconds(column: Column) -> float:
    return DAY if column.type == "date" else 1e-9 if column.type.endswith("_ns") else 1e-6
