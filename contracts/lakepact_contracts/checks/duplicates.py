"""Finds the duplicate keys that new rows bring, reading only the files that could hold those keys."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from lakepact_common.lazy import lazy
from lakepact_common.names import format_name
from lakepact_contracts import renames
from lakepact_contracts.checks import new_failures
from lakepact_contracts.checks.cache import CheckCache
from lakepact_contracts.checks.checker import DataChecker, is_compaction
from lakepact_contracts.checks.key_search import KeySearch
from lakepact_contracts.checks.plain_columns import PlainColumns
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult, FailingRow, unproven
from lakepact_contracts.model import TablePromises, UniquePromise
from lakepact_contracts.rules.data import DuplicateValues
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest.manifests import ContentFile
from lakepact_iceberg.metadata.table import Column, Table
from lakepact_iceberg.scan import scanner
from lakepact_iceberg.scan.changes import RowsOnlyIn
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


def key_identity(key: UniquePromise, promises: TablePromises, table: Table) -> str:
    """Two versions of a table give the same text if a data file has the same keys in both."""
    paths = [column.path for path in key.paths if (column := renames.find(table, path, promises))]
    parts = [
        (column.id, column.initial_default, sorted(table.mapped_names(column)))
        for path in paths
        for column in table.columns.values()
        if column.path[: len(path)] == path
    ]
    return repr((table.uuid, parts))


def check(
    checker: DataChecker,
    store: FileReader,
    promises: TablePromises,
    key: UniquePromise,
    before: Table | None,
    after: Table,
    budget: Budget,
    verb: str = "Committing",
) -> CheckResult | None:
    """Tests a key of zero tolerance on the rows that `before` lacks. Returns None if a column of it is missing."""
    columns = [column for path in key.paths if (column := renames.find(after, path, promises))]
    if len(columns) < len(key.paths):
        return None
    ids = {column.id for column in columns}
    snapshot = checker.snapshot_files(store, after, budget, ids)
    earlier = None
    if before and before.uuid == after.uuid and ids <= before.columns.keys():
        earlier = checker.snapshot_files(store, before, budget, ids)
    name = format_name(promises.name)
    comparison = _KeyComparison(checker.cache, columns, earlier, snapshot)
    try:
        # Duplicates among the new rows may settle it, however much the older rows would take to read.
        for with_older_rows in (False, True):
            repeats = comparison.repeated_keys(with_older_rows)
            surplus = _total(pc.subtract(repeats["rows"], 1))
            if new := comparison.count_new(repeats) if surplus else 0:
                break
    except NO_ANSWER as reason:
        is_rewrite = earlier is not None and is_compaction(earlier, snapshot)
        violation = unproven(DuplicateValues.name, key.path, str(key), name, reason, verb)
        return CheckResult(str(key), None, violation, preexisting=is_rewrite, warns=key.limit.warns)
    description = f"{verb} duplicates of the key ({', '.join(map(format_name, key.paths))}) in {name}"
    return CheckResult(
        str(key),
        not surplus,
        DuplicateValues.violation(
            key.path, description, f"Found: {'' if with_older_rows else 'at least '}{new or surplus:,}."
        ),
        key=tuple(column.path for column in columns),
        preexisting=bool(surplus) and not new,
        warns=key.limit.warns,
        failing_rows=(lambda: comparison.rows_with(repeats)) if new else None,
    )


class _KeyComparison:
    def __init__(
        self, cache: CheckCache, columns: list[Column], earlier: SnapshotFiles | None, snapshot: SnapshotFiles
    ) -> None:
        self._cache = cache
        self._columns = columns
        self._earlier = earlier
        self._snapshot = snapshot
        self._added = RowsOnlyIn(snapshot, earlier)

    @lazy
    def _key(self) -> PlainColumns:
        return PlainColumns(self._snapshot.table, self._columns)

    @lazy
    def _added_keys(self) -> Any:
        counted = self._key.counted(self._key.batches(self._added), self._snapshot.budget)
        return counted.rename_columns({"count_all": "added"})

    def repeated_keys(self, with_older_rows: bool) -> Any:
        """Returns each new row's key that is in several rows, with how many `rows` that is, and how many were `added`."""
        keys = self._added_keys
        rows = keys["added"]
        if with_older_rows:
            counts = self._with_count(keys, self._older_rows(keys))
            keys = counts.drop_columns("count_all")
            rows = pc.add(counts["added"], counts["count_all"].fill_null(0))
        return keys.append_column("rows", rows).filter(pc.greater(rows, 1))

    def count_new(self, repeats: Any) -> int:
        """A row that takes the place of one with its key, as in an update or a compaction, is no new duplicate."""
        gone = self._key.batches(RowsOnlyIn(self._earlier, self._snapshot)) if self._earlier else iter(())
        counts = self._with_count(repeats, gone)
        growth = pc.subtract(counts["added"], counts["count_all"].fill_null(0))
        return _total(pc.max_element_wise(pc.min_element_wise(growth, pc.subtract(counts["rows"], 1)), 0))

    def rows_with(self, repeats: Any) -> Iterator[FailingRow]:
        fields = self._snapshot.table.schema["fields"]
        for rows in self._added.ahead(fields):
            for positions, arrays in self._added.read(rows, fields):
                of_key = [
                    array for field, array in zip(fields, arrays, strict=True) if field in self._key.fields
                ]
                indexed = self._key.select(of_key).append_column("index", pa.arange(0, len(positions)))
                for found in self._key.among([indexed], repeats):
                    indexes = found["index"].combine_chunks().sort()
                    yield from new_failures.rows_at(rows.file.path, positions, fields, arrays, indexes)

    def _with_count(self, keys: Any, batches: Iterator[Any]) -> Any:
        """Adds `count_all`: how many rows of the batches have each key, or null for none."""
        found = self._key.counted(self._key.among(batches, keys), self._snapshot.budget)
        return keys.join(found, self._key.names, use_threads=False)

    def _older_rows(self, keys: Any) -> Iterator[Any]:
        """Yields the keys of the rows that were there before, from the files that could hold one of the new keys."""
        if not len(keys):
            return
        search = KeySearch(self._cache, self._snapshot, self._key, keys)
        reader = self._added.scanner
        candidates = self._without_new_rows(search.files())
        for file, new_rows in reader.ahead(candidates, lambda candidate: candidate[0], self._key.fields):
            skipped = new_rows | reader.deleted(file, self._snapshot.deletes.for_file(file))
            batches = reader.read(file, self._key.fields, search.probes(file))
            for _, arrays in scanner.without(skipped, batches):
                yield self._key.select(arrays)

    def _without_new_rows(self, files: Iterator[ContentFile]) -> Iterator[tuple[ContentFile, BitMap64]]:
        """Yields the files that have older rows, each with the positions of its new ones."""
        not_new = {rows.file.identity: rows.skipped for rows in self._added.files}
        # In format v1, a file that is added a second time has the same identity as the first time.
        times_new = Counter(rows.file.identity for rows in self._added.files)
        for file in files:
            if not times_new[file.identity]:
                yield file, BitMap64()
                continue
            times_new[file.identity] -= 1
            if not_new[file.identity]:
                yield file, BitMap64(range(file.rows)) - not_new[file.identity]


def _total(array: Any) -> int:
    return int(pc.sum(array).as_py() or 0)
