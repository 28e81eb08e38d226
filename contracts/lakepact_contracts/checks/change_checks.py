"""Checks what a commit does to a table's rows: whether it removes any, how many it deletes, and how many it adds."""

import statistics
from collections.abc import Iterator
from itertools import islice, takewhile

from lakepact_common.json_types import Json
from lakepact_common.names import format_name
from lakepact_contracts import renames
from lakepact_contracts.checks.checker import is_compaction
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult, QueryLimits, explain, unproven
from lakepact_contracts.model import TablePromises
from lakepact_contracts.rules.data import RowsRemoved, TooManyDeleted, UnusualBatchSize
from lakepact_iceberg.metadata.schemas import column_ancestors
from lakepact_iceberg.metadata.table import Table, summary_count
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

RULE_NAMES = (RowsRemoved.name, TooManyDeleted.name, UnusualBatchSize.name)
RECENT_BATCHES = 30
MIN_BATCHES = 5  # before which no size is unusual


def run(
    promises: TablePromises, earlier: SnapshotFiles, snapshot: SnapshotFiles, limits: QueryLimits
) -> Iterator[CheckResult]:
    if promises.append_only:
        yield _append_only(promises, earlier, snapshot, limits)
    if promises.max_deleted_percent is not None:
        yield _deleted_share(promises, promises.max_deleted_percent, earlier, snapshot, limits)
    if promises.batch_size_factor is not None:
        yield _batch_size(promises, promises.batch_size_factor, earlier.table, snapshot.table)


def _append_only(
    promises: TablePromises, earlier: SnapshotFiles, snapshot: SnapshotFiles, limits: QueryLimits
) -> CheckResult:
    """Nothing can be checked afterwards, so a rewrite that is too large to compare passes only as a compaction."""
    promise = "rows are never deleted or changed"
    description = f"Deleting or changing rows of {format_name(promises.name)}"
    try:
        lost = _count_lost(earlier, snapshot, None, 0, limits)
    except NO_ANSWER as reason:
        detail = (
            f"The commit replaces files, and cannot be shown to keep their rows, because {explain(reason)}."
        )
        violation = RowsRemoved.violation((), description, detail)
        if is_compaction(earlier, snapshot):
            return CheckResult(promise, None, violation, preexisting=True)
        return CheckResult(promise, False, violation)
    return CheckResult(
        promise, not lost, RowsRemoved.violation((), description, f"Found: at least {lost:,}.")
    )


def _deleted_share(
    promises: TablePromises,
    percent: float,
    earlier: SnapshotFiles,
    snapshot: SnapshotFiles,
    limits: QueryLimits,
) -> CheckResult:
    name = format_name(promises.name)
    promise = f"a commit deletes at most {percent:g}% of the rows"
    try:
        total = 0 if snapshot.only_adds_to(earlier) else _count_rows(earlier)
        allowed = int(total * percent / 100 + 1e-9)
        lost = _count_lost(earlier, snapshot, _key_fields(promises, snapshot.table), allowed, limits)
    except NO_ANSWER as reason:
        violation = unproven(TooManyDeleted.name, (), promise, name, reason, "Committing")
        return CheckResult(promise, None, violation, preexisting=is_compaction(earlier, snapshot))
    description = f"Deleting at least {lost:,} of the {total:,} rows of {name}"
    violation = TooManyDeleted.violation((), description, f"Promised: at most {percent:g}% in one commit.")
    return CheckResult(promise, lost <= allowed, violation)


def _count_rows(snapshot: SnapshotFiles) -> int:
    from lakepact_iceberg.scan.changes import RowsOnlyIn  # it imports Arrow

    if snapshot.has_deletes or snapshot.rows_in_files is None:
        return RowsOnlyIn(snapshot, None).count
    return snapshot.rows_in_files


def _count_lost(
    earlier: SnapshotFiles, snapshot: SnapshotFiles, key: list[Json] | None, allowed: int, limits: QueryLimits
) -> int:
    """Returns a lower bound on the rows that are gone and not written back. It exceeds `allowed` if their count does."""
    if snapshot.only_adds_to(earlier):
        return 0
    from lakepact_contracts.checks import changed_rows  # these import Arrow
    from lakepact_iceberg.scan.changes import RowsOnlyIn

    added, removed = RowsOnlyIn(snapshot, earlier), RowsOnlyIn(earlier, snapshot)
    shortfall = max(0, removed.count - added.count)
    # A rebuilt table has other field ids, so only its size is compared.
    if removed.count <= allowed or shortfall > allowed or earlier.table.uuid != snapshot.table.uuid:
        return shortfall
    shared = [field for field in snapshot.table.schema["fields"] if field["id"] in earlier.table.columns]
    if not shared:
        return removed.count
    return changed_rows.came_and_went(added, removed, limits.within(snapshot.budget), key or shared)[1]


def _key_fields(promises: TablePromises, table: Table) -> list[Json]:
    """Returns the top-level fields of the primary key, or else of the table's identifier."""
    promised = (
        renames.find(table, column.path, promises) for column in promises.columns if column.primary_key
    )
    columns = list(filter(None, promised)) or [table.columns[field_id] for field_id in table.identifier_ids]
    ids = {ancestor.id for column in columns for ancestor in column_ancestors(column, table.columns)}
    return [field for field in table.schema["fields"] if field["id"] in ids]


def _batch_size(promises: TablePromises, factor: float, before: Table, after: Table) -> CheckResult:
    """It only warns, so the writers' own counts are good enough. Quartiles are not swayed by a few odd batches."""
    known = {snapshot["snapshot-id"] for snapshot in before.ancestry(before.main_id)}
    gained = takewhile(lambda snapshot: snapshot["snapshot-id"] not in known, after.ancestry(after.main_id))
    recent = list(islice(_batch_sizes(before.ancestry(before.main_id)), RECENT_BATCHES))
    unusual = []
    low = high = 0.0
    if len(recent) >= MIN_BATCHES:
        low, _, high = statistics.quantiles(recent, method="inclusive")
        unusual = [size for size in _batch_sizes(gained) if size > factor * high > 0 or size * factor < low]
    return CheckResult(
        f"a batch is within {factor:g} times the usual size (warning)",
        not unusual,
        UnusualBatchSize.violation(
            (),
            f"Committing a batch of {max(unusual, default=0):,} rows to {format_name(promises.name)}",
            f"The usual size of the last {len(recent)} batches is {low:,.0f} to {high:,.0f}.",
        ),
        warns=True,
    )


def _batch_sizes(snapshots: Iterator[Json]) -> Iterator[int]:
    """An overwrite that adds no more rows than it removes may be an update. Flink commits empty snapshots while idle."""
    for snapshot in snapshots:
        summary = snapshot.get("summary") or {}
        added = summary_count(snapshot, "added-records")
        is_append = summary.get("operation") == "append" and (added or "flink.job-id" not in summary)
        removed = summary_count(snapshot, "deleted-records") + summary_count(
            snapshot, "added-position-deletes"
        )
        is_load = summary.get("replace-partitions") == "true" or added > removed
        if is_append or (summary.get("operation") == "overwrite" and is_load):
            yield added
