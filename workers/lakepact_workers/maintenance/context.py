"""Gives a maintenance task its table, its options and a way to commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lakepact_catalog.commit.gateway import shared_files
from lakepact_catalog.commit.operations import InternalUpdate
from lakepact_catalog.commit.pending import CommitResult
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.spark.connect import SparkServer
from lakepact_catalog.store import reservations
from lakepact_catalog.store.tables import TableStore
from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.stores import deleted_on_error
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import Manifest
from lakepact_iceberg.metadata import summaries
from lakepact_iceberg.metadata.table import Table
from lakepact_workers.maintenance import branches

if TYPE_CHECKING:
    from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

Report = dict[str, int]  # the counts that a task returns


class Skipped(Exception):
    """The task left the table unchanged. The message says why."""


@dataclass
class MaintenanceContext:
    log: EventLog
    tables: TableStore
    pipeline: CommitPipeline
    warehouse: Warehouse
    record: TableRecord
    spark: SparkServer | None = None
    dry_run: bool = False
    older_than: float | None = None  # overrides the table's retention, or the default age of orphans
    least_files: int = 2  # the fewest small files in a partition, or small manifests, that are merged
    branch_wait: float = 0  # for how many seconds a new branch keeps `main` from being rewritten
    progress: Callable[[int, int], None] = lambda done, total: None

    @lazy
    def table(self) -> Table:
        return self.tables.metadata_file(self.warehouse, self.record).table

    @lazy
    def locations(self) -> set[str]:
        with self.log.database.read() as connection:
            return reservations.held_by(connection, self.record.id)

    @lazy
    def shares_location(self) -> bool:
        return shared_files.exist(self.pipeline.gateway.reconciler, self.warehouse, self.record)

    @lazy
    def files(self) -> Any:
        return self.tables.file_reader(self.warehouse, self.record.id)

    def manifests(self, table: Table | None = None) -> list[Manifest]:
        """Lists the manifests of the `main` branch."""
        main = (table or self.table).main
        return manifests.read_list(self.files, main, whole=True) if main else []

    def commit(self, updates: Callable[[Table], list[Json]], action: str) -> CommitResult:
        operation = InternalUpdate(self.record.name, self.record.id, updates, action)
        return self.pipeline.commit(SYSTEM_CALLER, self.warehouse, [operation])[0]

    def check_rewritable(self) -> None:
        if self.table.metadata.get("encryption-keys") or "encryption.key-id" in self.table.properties:
            raise Skipped("The table is encrypted.")
        if self.table.format_version > 2:
            raise Skipped("The table is in format v3, whose row lineage this task cannot keep.")
        cutoff_ms = (self.log.clock() - self.branch_wait) * 1000
        if self.branch_wait and (waiting := branches.ahead_of_main(self.table, cutoff_ms)):
            raise Skipped(f"Branch {waiting[0]} has commits that have yet to be published.")

    @contextmanager
    def snapshot_writer(self) -> Iterator["SnapshotWriter"]:
        """Yields a writer. After an error its files are deleted, unless the commit may have succeeded."""
        from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

        writer = SnapshotWriter(self.warehouse.store, self.table)
        with deleted_on_error(self.warehouse.store, writer.written):
            yield writer

    def replace_manifests(
        self,
        writer: "SnapshotWriter",
        old: set[Manifest],
        new: list[Any],
        summary: Report,
        action: str,
        moves_rows: bool,
    ) -> None:
        """Commits a snapshot with `new` in place of `old`, on top of any concurrent appends.

        Raises `Skipped` if a concurrent commit conflicts. If the task `moves_rows` to other files, any change to the
        delete manifests is a conflict.
        """
        from lakepact_iceberg.write import pyiceberg_adapter

        delete_manifests = _delete_manifests(self.manifests())

        def updates(current: Table) -> list[Json]:
            current_manifests = self.manifests(current)
            has_conflict = (
                current.uuid != self.table.uuid
                or current.format_version != self.table.format_version
                or current.schema != self.table.schema
                or not old.issubset(current_manifests)
                or (moves_rows and _delete_manifests(current_manifests) != delete_manifests)
            )
            if has_conflict:
                raise Skipped("A writer changed the same files, or the schema, meanwhile. Its commit stands.")
            full_summary = {"operation": "replace", **summary, **summaries.totals(current, summary)}
            kept = [
                pyiceberg_adapter.manifest_file(self.files, manifest)
                for manifest in current_manifests
                if manifest not in old
            ]
            return writer.snapshot(current, new + kept, full_summary, self.log.clock())

        self.commit(updates, action)


def _delete_manifests(all_manifests: list[Manifest]) -> set[Manifest]:
    return {manifest for manifest in all_manifests if manifest.deletes}
