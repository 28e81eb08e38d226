"""Checks that the data on `main` keeps its row count and value promises.

A zero-tolerance promise needs only the commit's new rows. A tolerance or a row count applies to the whole table. A
promise that the table broke already does not refuse a commit that makes it no worse.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lakepact_common.lazy import lazy
from lakepact_common.names import format_name
from lakepact_contracts.checks.bound_promise import BoundPromise, bind_all, null_count_ids
from lakepact_contracts.checks.cache import CheckCache, CountStore
from lakepact_contracts.checks.counting import CountRange, RangeCounter
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult, QueryLimits, unproven
from lakepact_contracts.model import TablePromises, Threshold
from lakepact_contracts.rules import RuleViolation, describe_promise
from lakepact_contracts.rules.data import DataUnreadable, RowCount
from lakepact_iceberg.io.budget import Budget, UnreadableFileError
from lakepact_iceberg.io.stores import FileReader, MissingFileError
from lakepact_iceberg.metadata.table import NAME_MAPPING, Table
from lakepact_iceberg.scan.snapshot_files import ManifestSlice, SnapshotFiles

if TYPE_CHECKING:  # it imports Arrow, which most commits never need
    from lakepact_contracts.checks.new_failures import NewFailures

_READ_ERRORS = (MissingFileError, UnreadableFileError)


@dataclass(frozen=True, slots=True)
class CheckReport:
    results: list[CheckResult]
    moved: bool  # whether the commit changed the data on `main`

    @property
    def failed(self) -> list[CheckResult]:
        """The results that the commit is to blame for."""
        return [result for result in self._new if result.state == "breached"]

    @property
    def violations(self) -> list[RuleViolation]:
        return [result.violation for result in self.failed]

    @property
    def warnings(self) -> list[RuleViolation]:
        return [result.violation for result in self._new if result.state == "warned"]

    @property
    def unproven(self) -> list[CheckResult]:
        return [result for result in self._new if result.kept is None]

    @property
    def _new(self) -> Iterator[CheckResult]:
        return (result for result in self.results if not result.preexisting)


@dataclass(frozen=True, slots=True)
class Baseline:
    """A table as it was when it last passed its checks."""

    table: Table
    has_expired: bool = False  # if so, `table` is the oldest state that is left


class DataChecker:
    def __init__(
        self,
        size: int = 256 << 20,
        seconds: float = 10,
        query_limits: QueryLimits | None = None,
        counts: CountStore | None = None,
    ) -> None:
        """`size` (in bytes) and `seconds` are the budget for one commit."""
        self._size = size
        self._seconds = seconds
        self.query_limits = query_limits or QueryLimits()
        self.cache = CheckCache(counts)

    def budget(self, factor: int = 1) -> Budget:
        return Budget(self._size * factor, self._seconds * factor)

    def snapshot_files(
        self, store: FileReader, table: Table, budget: Budget, columns: Collection[int] | None = ()
    ) -> SnapshotFiles:
        return SnapshotFiles(store, table, budget, self.cache.get_or_compute, columns)

    def check(
        self,
        store: FileReader,
        promises: TablePromises,
        before: Table | None,
        after: Table,
        budget: Budget,
        verb: str = "Committing",
    ) -> CheckReport:
        """Checks what has changed since `before`. If that is None, all of the data is checked."""
        moved = _main_snapshot_key(before) != _main_snapshot_key(after)
        if not moved and (
            before is None or (before.schema is after.schema and not _is_remapped(before, after))
        ):
            return CheckReport([], moved)
        return CheckReport(self._run(store, promises, before, after, budget, verb, moved), moved)

    def _run(
        self,
        store: FileReader,
        promises: TablePromises,
        before: Table | None,
        after: Table,
        budget: Budget,
        verb: str,
        moved: bool,
    ) -> list[CheckResult]:
        """The rules that only warn get what the others leave of the budget."""
        limits = (*(value.limit for value in promises.values), *promises.row_counts)
        if not any(limit.warns for limit in limits):
            return _TableCheck(self, store, promises, before, after, budget, verb).run(moved)
        return [
            replace(result, warns=warns)
            for warns in (False, True)
            for result in _TableCheck(
                self, store, promises.of_severity(warns), before, after, budget, verb
            ).run(moved)
        ]

    def check_current(
        self, store: FileReader, promises: TablePromises, baseline: Baseline, table: Table, budget: Budget
    ) -> list[CheckResult]:
        """Reports on each promise as the table stands.

        Under `existingData: ignore`, the value promises bind only the rows that are new since the baseline.
        """

        def run(part: TablePromises, before: Table | None) -> list[CheckResult]:
            return self._run(store, part, before, table, budget, "Having", moved=True)

        if not promises.ignore_existing_data:
            return run(promises, None)
        about_values = replace(promises, row_counts=())
        on_new_rows = [
            replace(result, kept=True, preexisting=False) if result.preexisting else result
            for result in run(about_values, baseline.table)
        ]
        if baseline.has_expired:
            in_doubt = {result.promise for result in run(about_values, None) if not result.kept}
            on_new_rows = [
                _of_unknown_age(result) if result.kept and result.promise in in_doubt else result
                for result in on_new_rows
            ]
        return run(promises.without_values(), None) + on_new_rows


class _TableCheck:
    """Checks one version of a table against one contract."""

    def __init__(
        self,
        checker: DataChecker,
        store: FileReader,
        promises: TablePromises,
        before: Table | None,
        after: Table,
        budget: Budget,
        verb: str,
    ) -> None:
        self._cache = checker.cache
        self._promises = promises
        self._verb = verb
        self._bounds = bind_all(promises, after)
        self._snapshot = checker.snapshot_files(store, after, budget, null_count_ids(self._bounds))
        self._earlier = (
            checker.snapshot_files(store, before, budget, null_count_ids(bind_all(promises, before)))
            if before
            else None
        )

    def run(self, moved: bool) -> list[CheckResult]:
        try:
            return self._results(moved)
        except _READ_ERRORS as error:
            detail = f"{error} does not exist." if isinstance(error, MissingFileError) else f"{error}."
            description = f"{self._verb} files in {format_name(self._promises.name)} that cannot be read"
            return [
                CheckResult("its files can be read", False, DataUnreadable.violation((), description, detail))
            ]

    def _results(self, moved: bool) -> list[CheckResult]:
        ignores_existing = self._promises.ignore_existing_data and self._earlier is not None
        on_new_rows = []
        on_table = []
        for bound in self._bounds:
            is_unchanged = self._reads_as_before(bound)
            if is_unchanged and (bound.promise.limit.forbids_any or ignores_existing):
                if moved:
                    on_new_rows.append(bound)
            elif moved or not is_unchanged:
                on_table.append(bound)
        results = []
        for count in self._count(list(_ranges(on_new_rows)), only_new_rows=True):
            result = self._result(count)
            if result.kept is False and count.bound and not count.limit.forbids_any:
                on_table.append(count.bound)  # the table as a whole may still be within the tolerance
            else:
                results.append(result)
        row_counts = [CountRange(None, limit) for limit in self._promises.row_counts if moved]
        return results + list(map(self._result, self._count([*row_counts, *_ranges(on_table)])))

    def _count(self, counts: list[CountRange], only_new_rows: bool = False) -> list[CountRange]:
        scope = self._new_slices if only_new_rows else self._snapshot.everything
        RangeCounter(self._cache, self._snapshot, self._earlier, counts, only_new_rows).run(scope)
        return counts

    def _new_slices(self) -> list[ManifestSlice]:
        with suppress(*_READ_ERRORS):  # damage in the earlier snapshot must not block its repair
            if self._earlier:
                return self._snapshot.since(self._earlier)
        return self._snapshot.everything()

    def _earlier_bound(self, bound: BoundPromise) -> BoundPromise | None:
        """Binds the promise to the earlier version, if that has the same values in the promised column."""
        if self._earlier is None or self._is_another_table:
            return None
        earlier = bound.on(self._earlier.table)
        if earlier is None or not bound.has_values_of(earlier):
            return None
        is_remapped = _is_remapped(self._earlier.table, self._snapshot.table)
        return None if is_remapped and earlier.mapped_names != bound.mapped_names else earlier

    def _reads_as_before(self, bound: BoundPromise) -> bool:
        # A float's 0.1 is more than a double's, so a type promotion can change what an argument means.
        earlier = self._earlier_bound(bound)
        return earlier is not None and earlier.arguments == bound.arguments

    @lazy
    def _is_another_table(self) -> bool:
        return self._earlier is not None and self._earlier.table.uuid != self._snapshot.table.uuid

    def _result(self, count: CountRange) -> CheckResult:
        result = _describe(count, format_name(self._promises.name), self._verb)
        if result.kept or self._earlier is None or self._earlier.table.main is None:
            return result
        with suppress(*NO_ANSWER):
            if result.kept is False and count.bound:
                return self._without_existing_failures(count.bound, result)
            if result.kept is False:
                return replace(result, preexisting=self._row_count_is_no_worse(count.limit))
        return replace(result, preexisting=is_compaction(self._earlier, self._snapshot))

    def _without_existing_failures(self, bound: BoundPromise, result: CheckResult) -> CheckResult:
        ignores_existing = self._promises.ignore_existing_data
        limit = bound.promise.limit
        if not (ignores_existing or self._is_another_table or self._earlier_bound(bound)):
            return result  # old rows now read differently, and the commit is what makes them fail
        if limit.forbids_any and self._reads_as_before(bound) and not self._removes_rows():
            return result
        new = self._new_failures.count(bound)
        fits_alone = (limit.percent or ignores_existing) and limit.holds_for(
            new, self._new_failures.added.count
        )
        if new and not fits_alone:
            found = CountRange(bound, Threshold(), low=new, high=new, complete=True)
            return (
                _describe(found, format_name(self._promises.name), self._verb)
                if limit.forbids_any
                else result
            )
        if ignores_existing:
            return replace(result, kept=True)
        is_same_failure = limit.forbids_any and self._reads_as_before(bound)
        return replace(result, preexisting=is_same_failure or self._failed_before(bound))

    @lazy
    def _new_failures(self) -> "NewFailures":
        from lakepact_contracts.checks.new_failures import NewFailures

        return NewFailures(self._cache, self._promises, self._earlier, self._snapshot)

    def _removes_rows(self) -> bool:
        assert self._earlier is not None
        return not self._snapshot.only_adds_to(self._earlier)

    def _failed_before(self, bound: BoundPromise) -> bool:
        assert self._earlier is not None
        earlier = bound.on(self._earlier.table)
        counts = list(_ranges([earlier] if earlier else []))
        RangeCounter(self._cache, self._earlier, None, counts).run(self._earlier.everything)
        return any(count.passed is False for count in counts)

    def _row_count_is_no_worse(self, limit: Threshold) -> bool:
        assert self._earlier is not None
        old, new = (CountRange(None, limit, exact=True) for _ in range(2))
        RangeCounter(self._cache, self._earlier, None, [old]).run(self._earlier.everything)
        if old.passed is not False:
            return False
        self._count([new])
        return new.passed is False and limit.distance(new.low) <= limit.distance(old.low)


def is_compaction(earlier: SnapshotFiles, snapshot: SnapshotFiles) -> bool:
    """Returns True if the writer says that it only rewrote files, and the manifests show no more rows."""
    before, main = earlier.table.main or {}, snapshot.table.main or {}
    if (main.get("summary") or {}).get("operation") != "replace":
        return False
    with suppress(*NO_ANSWER):
        old, new = earlier.rows_in_files, snapshot.rows_in_files
        follows = main.get("parent-snapshot-id") == before.get("snapshot-id")
        return follows and old is not None and new is not None and new <= old
    return False


def _of_unknown_age(result: CheckResult) -> CheckResult:
    detail = (
        f"The promise '{result.promise}' is unproven, because the last snapshot that passed has expired, and the "
        "failing rows may or may not be older than the contract."
    )
    return replace(result, kept=None, violation=replace(result.violation, detail=detail))


def _ranges(bounds: list[BoundPromise]) -> Iterator[CountRange]:
    rows = CountRange(None, Threshold())
    for bound in bounds:
        limit = bound.promise.limit
        if limit.forbids_any:
            yield CountRange(bound, Threshold())
        else:
            yield CountRange(bound, limit, rows if limit.percent else None)


def _main_snapshot_key(table: Table | None) -> object:
    return table and table.main and (table.main["snapshot-id"], table.main.get("manifest-list"))


def _is_remapped(before: Table, after: Table) -> bool:
    """Returns True if imported files may now read differently. A table without a name mapping had no such files."""
    old, new = before.properties.get(NAME_MAPPING), after.properties.get(NAME_MAPPING)
    return old is not None and old != new


def _describe(count: CountRange, table: str, verb: str) -> CheckResult:
    bound = count.bound
    passed = count.passed
    path = bound.promise.path if bound else ()
    rule = bound.promise.rule if bound else RowCount.name
    promise = (
        f"{format_name(path)}: {describe_promise(bound.promise)}" if bound else f"row count {count.limit}"
    )
    if passed is None:
        return CheckResult(
            promise, None, unproven(rule, path, promise, table, count.inconclusive_reason, verb)
        )
    if count.complete and count.low == count.high:
        amount = f"{count.low:,}"
    else:
        amount = f"at least {count.low:,}" if count.low else f"at most {count.high:,}"
    if bound:
        description = (
            f"{verb} {bound.rule.describe(bound.promise)} in column {bound.column.name!r} of {table}"
        )
        detail = f"Found: {amount}." + ("" if count.limit.forbids_any else f" Promised: {count.limit}.")
    else:
        description = f"{verb} a row count of {amount} in {table}"
        detail = f"Promised: {count.limit}."
    return CheckResult(promise, passed, RuleViolation(rule, path, description, detail), bound)
