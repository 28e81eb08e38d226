"""Splits a commit's appended rows: the good ones stay in its snapshots, and the others go to the quarantine."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import pyarrow as pa
from pyroaring import BitMap64

from lakepact_catalog.commit import quarantine_table
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import EnforcementResult, QuarantinedRows
from lakepact_catalog.commit.location_checks import LocationClaim
from lakepact_catalog.commit.pending import PendingCreate, PendingRename, PendingReplace, PendingUpdate
from lakepact_catalog.commit.quarantine_table import Layout
from lakepact_catalog.commit.rebuilds import Claimed
from lakepact_catalog.model import table_ids
from lakepact_catalog.store import namespaces, reservations
from lakepact_common.json_types import Json
from lakepact_common.names import format_name
from lakepact_contracts.checks import row_filter
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.new_failures import NewFailures
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.changes import FileRows, RowsOnlyIn
from lakepact_iceberg.scan.projection import arrow_type
from lakepact_iceberg.write import amend, copying, overwrite
from lakepact_iceberg.write.partitioned import PartitionedWriter
from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

BUDGET_FACTOR = 4  # a split reads every column of the files with failing rows, and reads them twice

_Failing = dict[BoundPromise, BitMap64]  # positions in one file


@dataclass(frozen=True, slots=True)
class Split:
    amended: Claimed
    on_quarantine: list[Claimed]
    rows: QuarantinedRows


@dataclass(frozen=True, slots=True)
class _DirtyFile:
    snapshot_id: int
    side: RowsOnlyIn
    rows: FileRows
    failing: _Failing

    @property
    def positions(self) -> BitMap64:
        return BitMap64.union(BitMap64(), *self.failing.values())


class BatchSplitter:
    """Raises InconclusiveError, with the reason, for a commit that cannot be split safely."""

    def __init__(self, context: CommitContext, checker: DataChecker, result: EnforcementResult) -> None:
        change = result.change
        if not isinstance(change, PendingCreate | PendingUpdate | PendingReplace) or (
            not isinstance(change, PendingReplace) and change.file
        ):
            raise InconclusiveError("the rows come with a table that is renamed, registered or undropped")
        if isinstance(change, PendingReplace) and len(change.after.metadata["refs"]) > 1:
            raise InconclusiveError("the new table has a tag or a branch, whose rows must not change")
        if isinstance(change, PendingUpdate) and change.action:
            raise InconclusiveError("only an engine's own appends are split")
        copying.check_supported(change.after)
        self._context = context
        self._checker = checker
        self._result = result
        self._change = change
        self._budget = checker.budget(BUDGET_FACTOR)
        self._reader = context.tables.file_reader(context.warehouse, change.table_id, result.claim.locations)

    def split(self) -> Split:
        change = self._change
        bounds = row_filter.zero_tolerance(self._result.quarantining, change.after)
        snapshots = self._new_snapshots()
        sides = {snapshot["snapshot-id"]: self._appended_rows(snapshot) for snapshot in snapshots}
        only_new = self._new_failure_filter()
        dirty = [
            _DirtyFile(snapshot_id, side, rows, failing)
            for snapshot_id, side in sides.items()
            for rows in side.ahead(change.after.schema["fields"])
            if (failing := only_new(rows.file.path, row_filter.failing_positions(side, rows, bounds)))
        ]
        if not dirty or len({file.rows.file.path for file in dirty}) < len(dirty):
            raise InconclusiveError("they are not among the commit's new rows, or their file is added twice")
        quarantined = sum(len(file.positions) for file in dirty)
        committed = sum(side.count for side in sides.values()) - quarantined
        if isinstance(change, PendingReplace) and not committed:
            raise InconclusiveError("that would leave the rebuilt table empty")
        on_quarantine = self._write_quarantine(dirty)
        writer = SnapshotWriter(self._context.warehouse.store, change.after, self._context.written)
        substitutes = {
            file.rows.file.path: copying.copy_rows(
                writer, file.side.scanner, FileRows(file.rows.file, file.positions)
            )
            for file in dirty
        }
        after = amend.amend(writer, self._reader, snapshots, substitutes)
        rows = QuarantinedRows(
            on_quarantine[-1][0].name,
            on_quarantine[-1][0].table_id,
            quarantined,
            committed,
            self._result.violations,
        )
        return Split((replace(change, after=after), self._result.claim), on_quarantine, rows)

    def _new_failure_filter(self) -> Callable[[str, _Failing], _Failing]:
        """A rebuilt table keeps the failing rows that the old one had, as it does if there are no others."""
        change = self._change
        if not isinstance(change, PendingReplace) or change.before is None:
            return lambda _, failing: failing
        before, after = (
            self._checker.snapshot_files(self._reader, table, self._budget, None)
            for table in (change.before, change.after)
        )
        new: defaultdict[tuple[str, BoundPromise], BitMap64] = defaultdict(BitMap64)
        for promises in self._result.quarantining:
            failures = NewFailures(self._checker.cache, promises, before, after)
            for bound in row_filter.zero_tolerance([promises], change.after):
                for row in failures.rows(bound):
                    new[row.file, bound].add(row.position)
        return lambda path, failing: {bound: new[path, bound] for bound in failing if new[path, bound]}

    def _new_snapshots(self) -> list[Json]:
        """Returns the snapshots that `main` gains, oldest first."""
        after = self._change.after
        before = self._change.before if isinstance(self._change, PendingUpdate) else after.at(None)
        gained = list(
            takewhile(
                lambda snapshot: snapshot["snapshot-id"] != before.main_id, after.ancestry(after.main_id)
            )
        )
        if not gained or gained[-1].get("parent-snapshot-id") != before.main_id:
            raise InconclusiveError("the commit does not add to the table's current rows")
        if isinstance(self._change, PendingUpdate) and before.snapshot(gained[-1]["snapshot-id"]):
            raise InconclusiveError("the commit publishes snapshots that were written earlier")
        return gained[::-1]

    def _appended_rows(self, snapshot: Json) -> RowsOnlyIn:
        table = self._change.after
        parent, child = (
            self._checker.snapshot_files(self._reader, table.at(snapshot.get(key)), self._budget, None)
            for key in ("parent-snapshot-id", "snapshot-id")
        )
        added = RowsOnlyIn(child, parent, exact=True)
        # Without its new row, an update or an upsert would only delete the row that it was to replace.
        if (
            child.delete_files_differ_from(parent)
            or RowsOnlyIn(parent, child).files
            or any(rows.skipped for rows in added.files)
        ):
            raise InconclusiveError(
                "the commit also deletes or overwrites rows, and only an append can be split"
            )
        return added

    def _write_quarantine(self, dirty: list[_DirtyFile]) -> list[Claimed]:
        context = self._context
        name = quarantine_table.name_for(self._change.name)
        record = context.tables.lookup(context.warehouse, name)
        if record is None:
            return [self._create_quarantine(dirty)]
        if not table_ids.is_quarantine(record.id):
            raise InconclusiveError(f"another table has the name {format_name(name)}. Rename that one")
        file = context.metadata_file(record)
        is_own = quarantine_table.belongs_to(record, self._change.table_id)  # or else a dropped table's
        if not is_own or (layout := Layout.of(self._change.after, file.table, file.location)) is None:
            aside = PendingRename(record, (*name[:-1], f"{name[-1]}_{table_ids.suffix(record.id)}"), file)
            return [(aside, LocationClaim()), self._create_quarantine(dirty)]
        after = self._append(layout, record.id, frozenset(), dirty)
        return [
            (
                PendingUpdate(record, file.table, after, None, "quarantined", replaces_data=True),
                LocationClaim(),
            )
        ]

    def _create_quarantine(self, dirty: list[_DirtyFile]) -> Claimed:
        warehouse = self._context.warehouse
        name = quarantine_table.name_for(self._change.name)
        with self._context.database.read() as connection:
            namespace = namespaces.find(connection, warehouse, name[:-1])
        table_uuid = uuid.uuid4()
        location = f"{namespace.location(warehouse)}/{locations.slug(name[-1])}-{table_uuid}"
        claim = LocationClaim(frozenset(reservations.validate(warehouse, [location])))
        table_id = table_ids.derive(self._change.table_id, "quarantine")
        layout = Layout.new(self._change.after, table_uuid, location)
        after = self._append(layout, table_id, claim.locations, dirty)
        return PendingCreate("table", name, table_id, after, action="quarantined"), claim

    def _append(
        self, layout: Layout, table_id: str, new_locations: frozenset[str], dirty: list[_DirtyFile]
    ) -> Table:
        context = self._context
        table = layout.build([], context.now_ms)
        copying.check_supported(table)
        writer = SnapshotWriter(context.warehouse.store, table, context.written)
        partitioned = PartitionedWriter(writer)
        source_fields = self._change.after.schema["fields"]
        users_fields = table.schema["fields"][len(source_fields) + len(quarantine_table.ADDED_FIELDS) :]
        for file in dirty:
            for positions, arrays in file.side.read(
                FileRows.at(file.rows.file, file.positions), source_fields
            ):
                nulls = [pa.nulls(len(positions), arrow_type(field["type"])) for field in users_fields]
                partitioned.add(len(positions), [*arrays, *self._added_columns(file, positions), *nulls])
        reader = context.tables.file_reader(context.warehouse, table_id, new_locations)
        return layout.build(
            overwrite.updates(writer, reader, table, partitioned.finish(), [], context.now), context.now_ms
        )

    def _added_columns(self, file: _DirtyFile, positions: Any) -> list[Any]:
        failed = [
            [bound for bound, failing in file.failing.items() if position in failing]
            for position in positions.to_pylist()
        ]
        columns = (
            [",".join(bound.promise.rule for bound in bounds) for bounds in failed],
            [",".join(bound.column.name for bound in bounds) for bounds in failed],
            [file.snapshot_id] * len(failed),
            [self._context.now_ms * 1000] * len(failed),
        )
        return [
            pa.array(column, arrow_type(field["type"]))
            for column, field in zip(columns, quarantine_table.ADDED_FIELDS, strict=True)
        ]
