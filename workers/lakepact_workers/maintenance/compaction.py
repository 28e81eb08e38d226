"""Merges each partition's small files into larger ones, applying deletes and the table's sort order."""

import pickle
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from lakepact_catalog.spark import sql
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.read_ahead import ReadAhead
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.delete_index import DeleteIndex, applies_to_sequence
from lakepact_iceberg.manifest.manifests import (
    EQUALITY_DELETES,
    POSITION_DELETES,
    ContentFile,
    FileStatistics,
    Manifest,
)
from lakepact_iceberg.metadata.builder import int_property
from lakepact_iceberg.write import verification
from lakepact_iceberg.write.verification import Unverified
from lakepact_workers.maintenance import sorting, staging
from lakepact_workers.maintenance.context import MaintenanceContext, Report, Skipped

if TYPE_CHECKING:
    from pyroaring import BitMap64

    from lakepact_iceberg.write.metrics import Metrics
    from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

_NO_STATISTICS = FileStatistics({}, {}, {}, {}, {}, {})

_Group = list[ContentFile]  # files of one partition that are merged into one


@dataclass(frozen=True, slots=True)
class FileInventory:
    """The data and delete files of the `main` branch, by manifest."""

    data_files: dict[Manifest, list[ContentFile]]
    delete_files: dict[Manifest, list[ContentFile]]
    deletes: DeleteIndex
    small_file_bytes: int  # a file below this size counts as small
    # By the data file's path. Statistics are nearly all of an entry's size, and take a tenth of it when pickled.
    statistics: dict[str, bytes]

    @classmethod
    def read(cls, context: MaintenanceContext) -> "FileInventory":
        data_files: dict[Manifest, list[ContentFile]] = {}
        delete_files: dict[Manifest, list[ContentFile]] = {}
        statistics: dict[str, bytes] = {}
        statistics_columns = () if context.dry_run else None  # a dry run needs none, and a rewrite needs all
        all_manifests = context.manifests()
        reader = ReadAhead(context.files)
        for index, manifest in enumerate(reader.each(all_manifests, lambda manifest: manifest)):
            files = manifests.read_files(reader, context.table, manifest, statistics_columns)
            if manifest.deletes:
                delete_files[manifest] = files
            else:
                statistics |= {file.path: pickle.dumps(file.statistics) for file in files}
                data_files[manifest] = [replace(file, statistics=_NO_STATISTICS) for file in files]
            context.progress(index, len(all_manifests))
        deletes = DeleteIndex(context.table, (file for files in delete_files.values() for file in files))
        return cls(data_files, delete_files, deletes, _target_file_bytes(context) * 3 // 4, statistics)

    @property
    def all_data_files(self) -> list[ContentFile]:
        return [file for files in self.data_files.values() for file in files]

    def with_statistics(self, file: ContentFile) -> ContentFile:
        return replace(file, statistics=pickle.loads(self.statistics[file.path]))

    def plan_groups(self, context: MaintenanceContext) -> list[_Group]:
        """Groups the files that are worth rewriting. Each group becomes one file.

        Older files come first, so that rows stay in the order in which they arrived.
        """
        target_bytes = _target_file_bytes(context)
        by_partition: dict[Any, list[ContentFile]] = {}
        for file in sorted(self.all_data_files, key=lambda file: file.sequence):
            if file.format == "parquet" and (file.size < self.small_file_bytes or self._has_deletes(file)):
                by_partition.setdefault(file.partition_key, []).append(file)
        groups: list[_Group] = []
        for files in by_partition.values():
            if len(files) < context.least_files and not any(map(self._has_deletes, files)):
                continue
            group_bytes = target_bytes  # counts as full, so that the partition starts a new group
            for file in files:
                group_bytes += file.size
                if group_bytes > target_bytes:
                    groups.append([])
                    group_bytes = file.size
                groups[-1].append(file)
        return [group for group in groups if len(group) > 1 or self._has_deletes(group[0])]

    def _has_deletes(self, file: ContentFile) -> bool:
        return bool(self.deletes.for_file(file))


def compact(context: MaintenanceContext, inventory: FileInventory | None = None) -> Report:
    from lakepact_iceberg.write import manifest_sets

    if not context.dry_run:
        staging.remove_abandoned(context)
    context.check_rewritable()
    if "write.location-provider.impl" in context.table.properties:
        raise Skipped("The table has a location provider of its own, which this task cannot follow.")
    sort_keys = sorting.sort_keys(context.table)
    inventory = inventory or FileInventory.read(context)
    groups = inventory.plan_groups(context)
    old_files = [file for group in groups for file in group]
    report = {
        "files": len(old_files),
        "bytes": sum(file.size for file in old_files),
        "new_files": len(groups),
    }
    for_spark, for_worker = _share_out(context, groups)
    if for_spark:
        report["spark_files"] = sum(map(len, for_spark))
    if context.dry_run or not groups:
        return report
    with context.snapshot_writer() as writer:
        rewriter = _FileRewriter(context, inventory, old_files, writer, sort_keys)
        new_files = rewriter.merge_in_spark(for_spark) if for_spark else []
        new_files += [file for group in for_worker if (file := rewriter.merge(group))]
        obsolete_manifests = rewriter.obsolete_delete_manifests()
        new_manifests = manifest_sets.write_added(writer, context.files, new_files)
        new_manifests += manifest_sets.rewrite(
            writer, context.files, rewriter.affected_manifests, rewriter.removed_paths, context.progress
        )
        obsolete_deletes = [
            file for manifest in obsolete_manifests for file in inventory.delete_files[manifest]
        ]
        summary = _snapshot_summary(old_files, new_files, obsolete_deletes)
        old_manifests = {*rewriter.affected_manifests, *obsolete_manifests}
        context.replace_manifests(writer, old_manifests, new_manifests, summary, "compacted", moves_rows=True)
    return report | {
        "new_files": len(new_files),
        "new_bytes": summary["added-files-size"],
        "delete_files": summary["removed-delete-files"],
    }


def _share_out(context: MaintenanceContext, groups: list[_Group]) -> tuple[list[_Group], list[_Group]]:
    """Returns the groups for Spark, and those for the worker.

    Spark would move the rows of an earlier partition spec to new partitions, which the worker cannot verify.
    """
    table = context.table
    writes_parquet = table.properties.get("write.format.default", "parquet").lower() == "parquet"
    if context.spark and writes_parquet and sql.can_read(table.schema):
        spec_id = table.metadata["default-spec-id"]
        current = [group for group in groups if group[0].spec_id == spec_id]
        if sum(file.size for group in current for file in group) >= context.spark.least_bytes:
            return current, [group for group in groups if group[0].spec_id != spec_id]
    return [], groups


class _FileRewriter:
    """Turns groups of old files into new ones, and verifies each step."""

    def __init__(
        self,
        context: MaintenanceContext,
        inventory: FileInventory,
        old_files: list[ContentFile],
        writer: "SnapshotWriter",
        sort_keys: list[sorting.SortKey],
    ) -> None:
        from lakepact_iceberg.scan.scanner import Scanner

        self._context = context
        self._inventory = inventory
        self._old_files = old_files
        self._writer = writer
        self._sort_keys = sort_keys
        self._scanner = Scanner(context.files, context.table, Budget.unlimited(), exact=True)
        self._files_read = 0
        self.removed_paths = {file.path for file in old_files}
        self.affected_manifests = [
            manifest
            for manifest, files in inventory.data_files.items()
            if any(file.path in self.removed_paths for file in files)
        ]
        delete_files = [file for files in inventory.delete_files.values() for file in files]
        # For each position delete file, the paths of the data files that it names.
        self._referenced_paths: dict[str, Collection[str]] = {
            file.path: self._scanner.positions(file)
            for file in delete_files
            if file.content == POSITION_DELETES and file.format == "parquet"
        }
        removed_entries = sum(file.path in self.removed_paths for file in inventory.all_data_files)
        if removed_entries > len(self.removed_paths):
            raise Unverified("a data file is listed twice")
        for manifest, files in inventory.delete_files.items():
            verification.check_manifest_read(context.table, manifest, files)
        verification.check_position_deletes(
            self._referenced_paths, inventory.deletes, old_files, delete_files
        )

    def merge(self, group: _Group) -> ContentFile | None:
        """Writes the group's live rows to one file. Returns None if there are none."""
        import pyarrow as pa

        from lakepact_iceberg.write.metrics import Metrics

        table = self._context.table
        live_metrics = Metrics(table.schema["fields"])
        expected_rows, batches = self._read_group(group, live_metrics)
        sort_order_id = None
        if self._sort_keys:
            batches = sorting.sort(table, batches, self._sort_keys)
            sort_order_id = table.sort_order["order-id"]
        try:
            new_file, written_metrics = self._writer.data_file(
                batches, group[0].spec_id, group[0].partition, sort_order_id, expected_rows
            )
        except pa.ArrowException as error:  # its message may quote a value
            raise Skipped(
                f"The rows cannot be written under the present schema ({type(error).__name__})."
            ) from None
        verification.check_file_written(table, written_metrics, live_metrics, expected_rows)
        return new_file

    def merge_in_spark(self, groups: list[_Group]) -> list[ContentFile]:
        from lakepact_workers.maintenance.spark_rewrite import SparkRewriter  # it imports Arrow

        assert self._context.spark
        entries = (self._inventory.with_statistics(file) for group in groups for file in group)
        rewriter = SparkRewriter(self._context, self._context.spark, self._writer, self._sort_keys)
        return rewriter.rewrite(groups, entries, self._read_group)

    def obsolete_delete_manifests(self) -> list[Manifest]:
        """Lists the manifests whose delete files are all known to have no effect after the rewrite.

        That a delete file matches no data file does not prove this.
        """
        inventory = self._inventory
        remaining = [file for file in inventory.all_data_files if file.path not in self.removed_paths]
        needed = {delete.path for file in remaining for delete in inventory.deletes.for_file(file)}
        applied = {delete.path for file in self._old_files for delete in inventory.deletes.for_file(file)}
        remaining_names = {_file_name(file.path) for file in remaining}
        oldest_sequence = min(file.sequence for file in inventory.all_data_files)

        def is_obsolete(delete_file: ContentFile) -> bool:
            if not applies_to_sequence(delete_file, oldest_sequence):
                return True
            if delete_file.path in needed or delete_file.path not in applied:
                return False
            if delete_file.content == EQUALITY_DELETES:
                return True
            referenced = self._referenced_paths[delete_file.path]
            not_removed = set(referenced) - self.removed_paths
            names_a_removed_file = len(not_removed) < len(referenced)
            return names_a_removed_file and remaining_names.isdisjoint(map(_file_name, not_removed))

        return [
            manifest for manifest, files in inventory.delete_files.items() if all(map(is_obsolete, files))
        ]

    def _read_group(self, group: _Group, live_metrics: "Metrics") -> tuple[int, Iterator[list[Any]]]:
        """Returns how many live rows the manifests and deletes imply, and the rows."""
        deleted = {file.path: self._deleted_positions(file) for file in group}
        batches = (
            arrays
            for file in self._scanner.ahead(group, lambda file: file, self._context.table.schema["fields"])
            for arrays in self._read_live_rows(file, deleted[file.path], live_metrics)
        )
        return sum(file.rows - len(deleted[file.path]) for file in group), batches

    def _deleted_positions(self, file: ContentFile) -> "BitMap64":
        table = self._context.table
        deletes = self._inventory.deletes.for_file(file)
        with_statistics = self._inventory.with_statistics(file)
        deleted = self._scanner.deleted(file, deletes)
        undisputed = [
            delete for delete in deletes if not verification.java_may_skip(table, delete, with_statistics)
        ]
        if len(undisputed) < len(deletes) and self._scanner.deleted(file, undisputed) != deleted:
            raise Unverified(
                f"engines may differ on which rows of {file.path} are deleted by a uuid or fixed key"
            )
        return deleted

    def _read_live_rows(
        self, file: ContentFile, deleted: "BitMap64", live_metrics: "Metrics"
    ) -> Iterator[list[Any]]:
        """Yields the rows that are not deleted, in batches, and adds them to `live_metrics`."""
        from lakepact_iceberg.scan.scanner import without
        from lakepact_iceberg.write.metrics import Metrics

        table = self._context.table
        read_metrics = Metrics(table.schema["fields"])
        batches = read_metrics.measuring(self._scanner.read(file, table.schema["fields"]))
        if deleted:
            batches = live_metrics.measuring(without(deleted, batches))
        yield from (arrays for _, arrays in batches)
        if not deleted:
            live_metrics.merge(read_metrics)
        verification.check_file_read(table, self._inventory.with_statistics(file), read_metrics)
        self._files_read += 1
        self._context.progress(self._files_read, len(self._old_files))


def _file_name(path: str) -> str:
    return unquote(path).rpartition("/")[2]


def _target_file_bytes(context: MaintenanceContext) -> int:
    return int_property(context.table.properties, "write.target-file-size-bytes", 512 << 20)


def _snapshot_summary(
    old_files: list[ContentFile], new_files: list[ContentFile], delete_files: list[ContentFile]
) -> Report:
    return {
        "added-data-files": len(new_files),
        "added-records": sum(file.rows for file in new_files),
        "added-files-size": sum(file.size for file in new_files),
        "deleted-data-files": len(old_files),
        "deleted-records": sum(file.rows for file in old_files),
        "removed-files-size": sum(file.size for file in old_files + delete_files),
        "removed-delete-files": len(delete_files),
        "removed-position-deletes": sum(
            file.rows for file in delete_files if file.content != EQUALITY_DELETES
        ),
        "removed-equality-deletes": sum(
            file.rows for file in delete_files if file.content == EQUALITY_DELETES
        ),
    }
