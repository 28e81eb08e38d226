"""Finds the failing rows that a commit brings, leaving out those that the table had before.

An engine that deletes, updates or compacts copies other rows to new files, so a new file may hold an old failure. A
failure is the same one if its row has the same key and failing column. In a table without a key, the whole row must
be the same.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_common.names import fold_case
from lakepact_contracts.checks import from_rows, from_statistics
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.cache import CheckCache, CountKey
from lakepact_contracts.checks.results import FailingRow
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan import json_rows
from lakepact_iceberg.scan.changes import FileRows, RowsOnlyIn
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

_ROWS_AT_ONCE = 1000  # converted to Python values


class NewFailures:
    def __init__(
        self, cache: CheckCache, promises: TablePromises, before: SnapshotFiles | None, after: SnapshotFiles
    ) -> None:
        """Without `before`, every failing row is new."""
        self._cache = cache
        self._promises = promises
        self.added = RowsOnlyIn(after, before)
        self._removed = RowsOnlyIn(before, after) if before else None

    def count(self, bound: BoundPromise) -> int:
        if self._known(bound):
            return sum(1 for _ in self.rows(bound, self._identity(bound)))
        fields = _fields(self.added.snapshot.table, {fold_case(bound.path[0].path[0])}, bound)
        return sum(
            len(indexes) for _, _, _, indexes in _failing_batches(self._cache, self.added, bound, fields)
        )

    def rows(self, bound: BoundPromise, columns: set[str] | None = None) -> Iterator[FailingRow]:
        """Yields a row for each new failing value. `columns` limits what is read, and must include the identity."""
        known = self._known(bound).copy()
        identity = self._identity(bound)
        for row in _failing_rows(self._cache, self.added, bound, columns):
            if known and known[key := _key(row, identity)]:
                known[key] -= 1
            else:
                yield row

    @lazy
    def _known_by_promise(self) -> dict[BoundPromise, Counter[bytes]]:
        return {}

    def _known(self, bound: BoundPromise) -> Counter[bytes]:
        """Counts the failures among the rows that the commit removes."""
        if bound not in self._known_by_promise:
            earlier = bound.on(self._removed.snapshot.table) if self._removed else None
            identity = self._identity(bound)
            rows = (
                _failing_rows(self._cache, self._removed, earlier, identity)
                if self._removed and earlier
                else ()
            )
            self._known_by_promise[bound] = Counter(_key(row, identity) for row in rows)
        return self._known_by_promise[bound]

    def _identity(self, bound: BoundPromise) -> set[str]:
        """Returns the top-level columns that tell one failure from another, by their folded names."""
        table = self.added.snapshot.table
        shared = _names(table) & _names(self._removed.snapshot.table if self._removed else table)
        paths = [column.path for column in self._promises.columns if column.primary_key]
        paths = paths or [table.columns[field_id].path for field_id in table.identifier_ids]
        key = {fold_case(path[0]) for path in paths}
        return key | {fold_case(bound.path[0].path[0])} if key and key <= shared else shared


def _names(table: Table) -> set[str]:
    return {fold_case(field["name"]) for field in table.schema["fields"]}


def _fields(table: Table, columns: set[str] | None, bound: BoundPromise) -> list[Json]:
    return [
        field
        for field in table.schema["fields"]
        if columns is None or fold_case(field["name"]) in columns or field["id"] == bound.path[0].id
    ]


def _key(row: FailingRow, identity: set[str]) -> bytes:
    values = {folded: value for name, value in row.values.items() if (folded := fold_case(name)) in identity}
    return hashlib.blake2b(orjson.dumps(values, option=orjson.OPT_SORT_KEYS), digest_size=16).digest()


def _failing_batches(
    cache: CheckCache, side: RowsOnlyIn, bound: BoundPromise, fields: Sequence[Json]
) -> Iterator[tuple[str, Any, list[Any], Any]]:
    """Yields each batch's file, positions and arrays, and the indexes of its failing rows."""
    column = [field["id"] for field in fields].index(bound.path[0].id)

    def may_fail(rows: FileRows) -> bool:
        counted = cache.get(CountKey.of_file(rows.file, side.snapshot.deletes.for_file(rows.file), bound))
        return (counted or from_statistics.failing_row_bounds(bound, rows.file))[1] > 0

    for rows in side.ahead(fields, filter(may_fail, side.files)):
        for positions, arrays in side.read(rows, fields):
            yield rows.file.path, positions, arrays, from_rows.failing_indexes(bound, arrays[column])


def _failing_rows(
    cache: CheckCache, side: RowsOnlyIn, bound: BoundPromise, columns: set[str] | None
) -> Iterator[FailingRow]:
    fields = _fields(side.snapshot.table, columns, bound)
    for path, positions, arrays, failing in _failing_batches(cache, side, bound, fields):
        for row in rows_at(path, positions, fields, arrays, failing):
            side.snapshot.budget.spend()
            yield row


def rows_at(
    path: str, positions: Any, fields: Sequence[Json], arrays: list[Any], failing: Any
) -> Iterator[FailingRow]:
    """Converts the rows of a batch that have these indexes."""
    for start in range(0, len(failing), _ROWS_AT_ONCE):
        indexes = failing.slice(start, _ROWS_AT_ONCE)
        by_name = {
            field["name"]: json_rows.to_list(array.take(indexes), field["type"])
            for field, array in zip(fields, arrays, strict=True)
        }
        for row, position in enumerate(positions.take(indexes).to_pylist()):
            yield FailingRow(path, position, {name: column[row] for name, column in by_name.items()})
