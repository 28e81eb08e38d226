"""Has Spark rewrite the files of a large compaction, and reads its output back before any of it is used."""

import io
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from lakepact_catalog.spark import sql
from lakepact_catalog.spark.connect import SparkServer
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import DATA, ContentFile
from lakepact_iceberg.scan.scanner import Scanner
from lakepact_iceberg.write import data_files, verification
from lakepact_iceberg.write.metrics import Metrics
from lakepact_iceberg.write.row_digest import RowEncoder
from lakepact_iceberg.write.snapshot_writer import SnapshotWriter
from lakepact_iceberg.write.verification import Unverified
from lakepact_workers.maintenance import sorting, staging
from lakepact_workers.maintenance.context import MaintenanceContext, Skipped

_LAYOUT = ("current-schema-id", "default-spec-id")

# Gives the number of a group's live rows, and then the rows. As they are read, they are added to the metrics.
LiveRowReader = Callable[[list[ContentFile], Metrics], tuple[int, Iterable[list[Any]]]]


@dataclass(slots=True)
class _PartitionRows:
    """What one partition's rows add up to, before the rewrite and after it."""

    partition: tuple[Any, ...]
    live: Metrics
    written: Metrics
    expected_rows: int = 0
    live_digest: int = 0
    written_digest: int = 0


@dataclass(frozen=True)
class SparkRewriter:
    context: MaintenanceContext
    spark: SparkServer
    writer: SnapshotWriter
    sort_keys: list[sorting.SortKey]

    def rewrite(
        self, groups: list[list[ContentFile]], with_statistics: Iterable[ContentFile], read: LiveRowReader
    ) -> list[ContentFile]:
        """Returns the verified new files. `with_statistics` has the full manifest entries of the groups' files."""
        table = self.context.table
        fields = table.schema["fields"]
        name = sql.quote_name((self.context.warehouse.name, *self.context.record.name))
        # This fails before the worker has read anything, if Spark cannot open the table.
        self.spark.run(f"SELECT 1 FROM {name} LIMIT 0")
        partitions: dict[Any, _PartitionRows] = {}
        with closing(RowEncoder()) as encoder:
            for group in groups:
                empty = _PartitionRows(group[0].partition, Metrics(fields), Metrics(fields))
                rows = partitions.setdefault(group[0].partition_key, empty)
                count, batches = read(group, rows.live)
                rows.expected_rows += count
                rows.live_digest += sum(map(encoder.digest, batches))
            claimed = self._run(name, with_statistics)
            new_files = []
            for index, file in enumerate(claimed):
                if file.partition_key not in partitions:
                    raise Unverified(f"Spark wrote {file.path} to a partition that it was not given")
                new_files.append(self._read_back(file, partitions[file.partition_key], encoder))
                self.context.progress(index, len(claimed))
        for rows in partitions.values():
            verification.check_file_written(table, rows.written, rows.live, rows.expected_rows)
            if rows.written_digest != rows.live_digest:
                raise Unverified("a row would change in a file that Spark wrote")
        return new_files

    def _run(self, name: str, files: Iterable[ContentFile]) -> list[ContentFile]:
        """Returns the files as Spark describes them. The writer deletes them if they are never committed."""
        context = self.context
        branch = staging.create(context, files)
        try:
            self.spark.run(
                f"CALL {sql.quote_name([context.warehouse.name])}.system.rewrite_data_files("
                f"table => {sql.quote_text(name)}, branch => '{branch}', "
                f"strategy => '{'sort' if self.sort_keys else 'binpack'}', options => map('rewrite-all', 'true'))"
            )
        finally:
            if removed := staging.remove(context, branch):
                self.writer.written += removed.files
        if removed is None:
            raise Skipped("The branch on which Spark was working has been removed meanwhile.")
        result = removed.table
        if any(result.metadata[key] != context.table.metadata[key] for key in _LAYOUT):
            raise Skipped("A writer changed the schema or the partitioning meanwhile. Its commit stands.")
        claimed = [
            file
            for manifest in context.manifests(result)
            if not manifest.deletes
            for file in manifests.read_files(context.files, result, manifest, ())
        ]
        for file in claimed:
            if file.path not in removed.files:
                raise Unverified(f"Spark's result has {file.path}, which is not a new file of this table")
        context.warehouse.store.delete(removed.files - {file.path for file in claimed})
        return claimed

    def _read_back(self, file: ContentFile, rows: _PartitionRows, encoder: RowEncoder) -> ContentFile:
        """Adds a new file to its partition's rows, and describes it from what it holds."""
        context = self.context
        table = context.table
        fields = table.schema["fields"]
        metrics = Metrics(fields)
        directions = [key.direction for key in self.sort_keys]
        is_sorted = bool(directions)
        edges: list[bytes] = []  # the sort keys of each batch's first and last rows
        scanner = Scanner(context.files, table, Budget.unlimited(), exact=True)
        for _, arrays in metrics.measuring(scanner.read(file, fields)):
            rows.written_digest += encoder.digest(arrays)
            if is_sorted:
                keys = [sorting.key_column(key, arrays) for key in self.sort_keys]
                batch_edges = encoder.sorted_range(keys, directions)
                is_sorted = batch_edges is not None
                edges += batch_edges or ()
        rows.written.merge(metrics)
        with context.files.open(file.path) as source:
            size = source.seek(0, io.SEEK_END)
            if metrics.rows == 0 or not data_files.has_schema(table, source):
                raise Unverified(
                    f"Spark wrote {file.path} without rows, or with other columns than the table's"
                )
            statistics, offsets = data_files.describe(table, source, metrics)
        return ContentFile(
            path=file.path,
            content=DATA,
            format="parquet",
            rows=metrics.rows,
            size=size,
            spec_id=file.spec_id,
            partition=rows.partition,
            statistics=statistics,
            split_offsets=offsets,
            sort_order_id=table.sort_order["order-id"] if is_sorted and edges == sorted(edges) else None,
        )
