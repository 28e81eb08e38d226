"""Finds the files that a scan has to read, and the deletes that apply to each."""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import Any

from lakepact_common import threads
from lakepact_common.errors import BadRequestError
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.io.read_ahead import ReadAhead
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest import manifests, partitions
from lakepact_iceberg.manifest.delete_index import DeleteIndex
from lakepact_iceberg.manifest.manifests import DATA, ContentFile, Manifest
from lakepact_iceberg.manifest.partitions import PartitionField
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.requests import PlanTableScanRequest
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan import expressions, pruning

_LISTS_AT_ONCE = 16
FILES_IN_A_TASK = 1000  # but a manifest is never split
_CONTENTS = ("data", "position-deletes", "equality-deletes")


class ScanPlanner:
    def __init__(self, store: FileReader, table: Table, request: PlanTableScanRequest) -> None:
        self._store = ReadAhead(store)
        self._table = table
        self._request = request
        if request.snapshot_id is not None and (request.start_snapshot_id, request.end_snapshot_id) != (
            None,
            None,
        ):
            raise BadRequestError("A scan is either of one snapshot, or incremental")
        if request.start_snapshot_id is not None and request.end_snapshot_id is None:
            raise BadRequestError("An incremental scan needs an end-snapshot-id")
        snapshot_id = request.end_snapshot_id if request.snapshot_id is None else request.snapshot_id
        self._snapshot = table.main if snapshot_id is None else table.snapshot(snapshot_id)
        if snapshot_id is not None and self._snapshot is None:
            raise BadRequestError(f"Cannot find snapshot with ID {snapshot_id}")
        snapshot_schema_id = (self._snapshot or {}).get("schema-id") if request.use_snapshot_schema else None
        # Spark asks for the snapshot's schema even when its names are of the current one, so both count.
        earlier = [
            candidate
            for candidate in table.metadata["schemas"]
            if candidate["schema-id"] == snapshot_schema_id and candidate is not table.schema
        ]
        schemas = [expressions.Columns(schema, request.case_sensitive) for schema in (*earlier, table.schema)]
        self._filter = expressions.parsed(request.filter, schemas)
        self._residual = expressions.as_residual(request.filter, self._filter)
        self._stats_field_ids = expressions.named_ids(request.stats_fields or [], schemas)
        # A name that starts with an underscore may be a metadata column's.
        self.selected = expressions.named_ids(
            [name for name in request.select or () if name != "*" and not name.startswith("_")], schemas
        )
        if request.select is None or "*" in request.select:
            self.selected = set(schemas[0].by_id)
        self._spec = cache(lambda spec_id: partitions.fields(table, spec_id))
        self._partition_filter = cache(
            lambda spec_id: pruning.PartitionFilter(self._filter, self._spec(spec_id))
        )

    @lazy
    def parts(self) -> list[list[Manifest]]:
        """The manifests that may hold matching files, in groups. The same scan always gives the same groups."""
        parts: list[list[Manifest]] = []
        files = FILES_IN_A_TASK
        for manifest in (candidate for candidate in self._manifests if not candidate.deletes):
            if files >= FILES_IN_A_TASK:
                parts.append([])
                files = 0
            parts[-1].append(manifest)
            files += manifest.file_count or FILES_IN_A_TASK
        return parts

    def tasks(self, part: list[Manifest]) -> Json:
        """Returns the REST spec's `ScanTasks` for one group of manifests."""
        delete_manifests = self._ahead([manifest for manifest in self._manifests if manifest.deletes])
        deletes = DeleteIndex(self._table, chain.from_iterable(map(self._files, delete_manifests)))
        delete_indexes: dict[tuple[object, ...], int] = {}
        delete_files: list[Json] = []
        tasks = []
        for file, first_row_id in chain.from_iterable(map(self._matching_files, self._ahead(part))):
            task: Json = {"data-file": self._file_to_json(file, first_row_id), "delete-file-references": []}
            for delete_file in deletes.for_file(file):
                self._check_equality_keys(delete_file, file)
                if delete_file.identity not in delete_indexes:
                    delete_indexes[delete_file.identity] = len(delete_files)
                    delete_files.append(self._file_to_json(delete_file))
                task["delete-file-references"].append(delete_indexes[delete_file.identity])
            if self._request.filter is not None:  # PyIceberg takes none to mean that every row matches
                task["residual-filter"] = self._residual
            tasks.append(task)
        return {"file-scan-tasks": tasks, "delete-files": delete_files}

    @lazy
    def _manifests(self) -> list[Manifest]:
        if self._request.end_snapshot_id is None:
            candidates = (
                manifests.read_list(self._store, self._snapshot, whole=True) if self._snapshot else []
            )
        else:
            groups = chunks(self._appends(), _LISTS_AT_ONCE)
            lists = (threads.run_all(partial(self._added_by, item) for item in group) for group in groups)
            candidates = [manifest for group in lists for added in group for manifest in added]
        return [
            manifest
            for manifest in candidates
            if self._partition_filter(manifest.spec_id).manifest_may_match(manifest)
        ]

    def _added_by(self, snapshot: Json) -> list[Manifest]:
        listed = manifests.read_list(self._store, snapshot, whole=True)
        return [item for item in listed if item.added_by == snapshot["snapshot-id"] and not item.deletes]

    def _appends(self) -> Iterator[Json]:
        """Yields the append snapshots in the range. As in Java, an incremental scan skips other operations."""
        start, current_id = self._request.start_snapshot_id, self._request.end_snapshot_id
        by_id = {candidate["snapshot-id"]: candidate for candidate in self._table.snapshots}
        while current_id != start and (snapshot := by_id.pop(current_id, None)):
            if (snapshot.get("summary") or {}).get("operation") == "append":
                yield snapshot
            current_id = snapshot.get("parent-snapshot-id")
        if start is not None and current_id != start:
            raise BadRequestError(
                f"Snapshot {start} is not a known ancestor of snapshot {self._request.end_snapshot_id}"
            )

    def _check_equality_keys(self, deletes: ContentFile, data: ContentFile) -> None:
        """Refuses to plan an equality delete on a dropped identity partition column.

        Java takes such a key from the partition value, which a plan cannot carry once the column is dropped.
        """
        for field in self._spec(data.spec_id):
            if (
                field.is_source_dropped
                and field.transform == "identity"
                and field.source_id in deletes.equality_ids
            ):
                raise InconclusiveError(
                    f"rows are deleted by the dropped partition column {field.name}. "
                    "Compact the table, or plan on the client."
                )

    def _ahead(self, part: list[Manifest]) -> Iterator[Manifest]:
        return self._store.each(part, lambda manifest: manifest)

    def _files(self, manifest: Manifest) -> list[ContentFile]:
        return manifests.read_files(
            self._store, self._table, manifest, self._stats_field_ids | expressions.column_ids(self._filter)
        )

    def _matching_files(self, manifest: Manifest) -> Iterator[tuple[ContentFile, int | None]]:
        assert manifest.record is not None
        next_row_id = manifest.record(520, "first_row_id")
        is_incremental = self._request.end_snapshot_id is not None
        for file in self._files(manifest):
            first_row_id = file.first_row_id
            if first_row_id is None and next_row_id is not None:  # table spec, "First Row ID Inheritance"
                first_row_id, next_row_id = next_row_id, next_row_id + file.rows
            if is_incremental and not (file.is_added and file.snapshot_id == manifest.added_by):
                continue
            in_partition = self._partition_filter(manifest.spec_id).file_may_match(file)
            if in_partition and pruning.file_may_match(self._filter, file):
                yield file, first_row_id

    def _file_to_json(self, file: ContentFile, first_row_id: int | None = None) -> Json:
        result: Json = {
            "content": _CONTENTS[file.content],
            "file-path": file.path,
            "file-format": file.format,
            "spec-id": file.spec_id,
            "partition": list(map(_partition_value, self._spec(file.spec_id), file.partition)),
            "file-size-in-bytes": file.size,
            "record-count": file.rows,
            "key-metadata": file.key_metadata and file.key_metadata.hex(),
            "split-offsets": file.split_offsets,
            "sort-order-id": file.sort_order_id,
            "first-row-id": first_row_id,
            "equality-ids": file.equality_ids or None,
            "referenced-data-file": file.referenced,
            "content-offset": file.blob and file.blob[0],
            "content-size-in-bytes": file.blob and file.blob[1],
        }
        statistics = file.statistics
        by_column: dict[str, dict[int, Any]] = {
            "column-sizes": statistics.sizes,
            "value-counts": statistics.values,
            "null-value-counts": statistics.nulls,
            "nan-value-counts": statistics.nans,
            "lower-bounds": statistics.lower,
            "upper-bounds": statistics.upper,
        }
        for name, statistic in by_column.items() if file.content == DATA else ():
            if kept := {key: value for key, value in statistic.items() if key in self._stats_field_ids}:
                encoded = [item.hex().upper() if isinstance(item, bytes) else item for item in kept.values()]
                result[name] = {"keys": list(kept), "values": encoded}
        return {key: value for key, value in result.items() if value is not None}


def _partition_value(field: PartitionField, value: Any) -> Any:
    if field.type is None or field.is_source_dropped:  # a client has no type to parse it by
        return None
    if isinstance(value, float) and math.isinf(value):
        return expressions.INFINITIES["Infinity" if value > 0 else "-Infinity"]
    return values.to_json(value, field.type)
