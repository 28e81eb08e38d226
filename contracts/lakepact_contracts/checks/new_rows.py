"""Decides whether a snapshot adds new rows, or only deletes, rewrites or repeats existing ones."""

import threading
from collections.abc import Iterator

from cachetools import LRUCache

from lakepact_common.json_types import Json
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import NO_ANSWER
from lakepact_iceberg.io.budget import Budget, InconclusiveError
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest.manifests import ContentFile
from lakepact_iceberg.metadata.table import Table, summary_count
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

MAX_BYTES = 1 << 30
MAX_SECONDS = 120

_lock = threading.Lock()
_results: LRUCache[tuple[str, int], bool | None] = LRUCache(10_000)


def has_new_rows_by_counts(added: int, removed: int) -> bool | None:
    """Returns None if fewer rows were added than removed, because a copy-on-write delete looks the same."""
    if not added:
        return False
    return True if added >= removed else None


class NewRows:
    """Examines the snapshots of one table. All of its reads share one budget."""

    def __init__(
        self, checker: DataChecker, store: FileReader, table: Table, budget: Budget | None = None
    ) -> None:
        self._checker = checker
        self._store = store
        self._table = table
        self._has_full_budget = budget is None
        self._budget = budget or Budget(MAX_BYTES, MAX_SECONDS)
        self.snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in table.snapshots}

    def between(self, previous_id: int | None, snapshot_id: int) -> Iterator[Json]:
        """Yields a snapshot and its ancestors, newest first, back to and without the previous one."""
        visited = {previous_id}
        current: int | None = snapshot_id
        while current not in visited and (snapshot := self.snapshots.get(current)):
            visited.add(current)
            yield snapshot
            current = snapshot.get("parent-snapshot-id")

    def added_by(self, snapshot: Json) -> bool | None:
        """Decides from the snapshot's summary if possible, or else from its files. Returns None if neither can tell."""
        summary = snapshot.get("summary") or {}
        if summary.get("operation") in ("replace", "delete"):
            return False
        has_new_rows = None
        if "added-records" in summary:
            # Spark's dynamic overwrite is a load, whatever it replaces.
            removed = (
                0
                if summary.get("replace-partitions") == "true"
                else summary_count(snapshot, "deleted-records")
            )
            has_new_rows = has_new_rows_by_counts(summary_count(snapshot, "added-records"), removed)
        return self._inspect_once(snapshot) if has_new_rows is None else has_new_rows

    def _inspect_once(self, snapshot: Json) -> bool | None:
        key = (snapshot.get("manifest-list", ""), snapshot["snapshot-id"])
        with _lock:
            if key in _results:
                return _results[key]
        try:
            has_new_rows = self._inspect(snapshot)
        except NO_ANSWER:
            has_new_rows = None
        if has_new_rows is not None or self._has_full_budget:  # a larger budget may yet find the answer
            with _lock:
                _results[key] = has_new_rows
        return has_new_rows

    def _inspect(self, snapshot: Json) -> bool:
        """Counts rows in the files, since a missing count in the summary is ambiguous.

        Java and PyIceberg leave out a count that is zero, and other writers may leave out all of them.
        """
        parent_id = snapshot.get("parent-snapshot-id")
        if parent_id is not None and parent_id not in self.snapshots:
            raise InconclusiveError("the snapshot before it has expired")
        before = self._snapshot_files(parent_id)
        after = self._snapshot_files(snapshot["snapshot-id"])
        old = _files_only_in(before, after)
        new = _files_only_in(after, before)
        added = [file for path, file in new.items() if path not in old]
        removed = [file for path, file in old.items() if path not in new]
        has_new_rows = has_new_rows_by_counts(
            sum(file.rows for file in added), sum(file.rows for file in removed)
        )
        return self._compare_rows(added, removed) if has_new_rows is None else has_new_rows

    def _snapshot_files(self, snapshot_id: int | None) -> SnapshotFiles:
        return self._checker.snapshot_files(self._store, self._table.at(snapshot_id), self._budget)

    def _compare_rows(self, added: list[ContentFile], removed: list[ContentFile]) -> bool:
        """Returns True if the added files hold a row that the removed files did not."""
        from lakepact_contracts.checks import changed_rows  # these import Arrow
        from lakepact_iceberg.scan.scanner import Scanner

        scanner = Scanner(self._store, self._table, self._budget)
        fields = self._table.schema["fields"]
        new, old = (
            (
                arrays
                for file in scanner.ahead(files, lambda file: file, fields)
                for _, arrays in scanner.read(file, fields)
            )
            for files in (added, removed)
        )
        return changed_rows.count_new(fields, new, old, self._checker.query_limits) > 0


def _files_only_in(one: SnapshotFiles, other: SnapshotFiles) -> dict[str, ContentFile]:
    """Returns the data files, by path, of the manifests that are in `one` but not in `other`."""
    shared = {manifest.path for manifest in other.manifests}
    unshared = [
        manifest for manifest in one.manifests if not manifest.deletes and manifest.path not in shared
    ]
    return {file.path: file for file in one.files_in(unshared)}
