"""Reads a trigger's input tables: how many rows a commit really changed, and which snapshot has passed its checks."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from lakepact_catalog.commit.change_summary import write_change
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import BadRequestError, DamagedMetadataError
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import NO_ANSWER
from lakepact_events.types import Change
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.metadata.table import Table
from lakepact_workers.handlers.trigger_progress import Rewrite

MAX_BYTES = 1 << 30
MAX_SECONDS = 120


@dataclass(frozen=True)
class RewriteMeter:
    tables: TableStore
    checker: DataChecker

    def rows_changed(self, warehouse: Warehouse, record: TableRecord | None, rewrite: Rewrite) -> int:
        """Compares the rows. If that cannot be done within the limits, it returns the writer's own count."""
        if record is None or record.kind != "table":
            return rewrite.reported_rows
        key = ("rows changed", record.id, rewrite.previous_snapshot_id, rewrite.snapshot_id)
        return self.checker.cache.get_or_compute(key, lambda: self._compare(warehouse, record, rewrite))

    def _compare(self, warehouse: Warehouse, record: TableRecord, rewrite: Rewrite) -> int:
        from lakepact_contracts.checks import changed_rows  # it imports Arrow

        with suppress(*NO_ANSWER, DamagedMetadataError, BadRequestError):
            table = self.tables.metadata_file(warehouse, record).table
            ids = (rewrite.previous_snapshot_id, rewrite.snapshot_id)
            if all(snapshot_id is None or table.snapshot(snapshot_id) for snapshot_id in ids):
                reader = self.tables.file_reader(warehouse, record.id)
                budget = Budget(MAX_BYTES, MAX_SECONDS)
                before, after = (self.checker.snapshot_files(reader, table.at(end), budget) for end in ids)
                return changed_rows.count(before, after, self.checker.query_limits)
        return rewrite.reported_rows


def writes_after(table: Table, snapshot_id: int | None) -> list[Change] | None:
    """Returns what `main` has gained since a snapshot, oldest first, or None if it does not descend from that one."""
    newer = list(
        takewhile(lambda snapshot: snapshot["snapshot-id"] != snapshot_id, table.ancestry(table.main_id))
    )
    reached = newer[-1].get("parent-snapshot-id") if newer else table.main_id
    if reached != snapshot_id or (snapshot_id is not None and table.snapshot(snapshot_id) is None):
        return None
    return [write_change(snapshot, "main") for snapshot in reversed(newer)]
