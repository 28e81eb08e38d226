"""Swaps data files in the appends of a commit that is not yet made.

Each snapshot keeps its id and its summary's keys, and gets a new manifest list and corrected counts. Its writer
therefore finds the snapshot and the checkpoint that it recorded there.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lakepact_common.json_types import Json
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import ContentFile, Manifest
from lakepact_iceberg.metadata.table import Table, summary_count
from lakepact_iceberg.write import pyiceberg_adapter, verification
from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

# By the path of a file that goes: the one in its place, if any.
Substitutes = Mapping[str, ContentFile | None]


def amend(
    writer: SnapshotWriter, reader: FileReader, snapshots: Sequence[Json], substitutes: Substitutes
) -> Table:
    """Returns the writer's table with the snapshots amended. They follow one another, oldest first."""
    table = writer.table
    parent = table.snapshot(snapshots[0].get("parent-snapshot-id"))
    amender = _Amender(writer, reader, substitutes, manifests.read_list(reader, parent) if parent else [])
    amended = {snapshot["snapshot-id"]: amender.amend(snapshot) for snapshot in snapshots}
    return Table(
        table.metadata
        | {"snapshots": [amended.get(snapshot["snapshot-id"], snapshot) for snapshot in table.snapshots]}
    )


class _Amender:
    def __init__(
        self, writer: SnapshotWriter, reader: FileReader, substitutes: Substitutes, inherited: list[Manifest]
    ) -> None:
        self._writer = writer
        self._reader = reader
        self._substitutes = substitutes
        self._unchanged = {manifest.path for manifest in inherited}
        self._rewritten: dict[str, Manifest | None] = {}  # by the old manifest's path
        self._total_change = Counter[str]()

    def amend(self, snapshot: Json) -> Json:
        writer = self._writer.for_snapshot(snapshot["snapshot-id"])
        change = Counter[str]()
        listed = []
        new_paths = {}
        for manifest in manifests.read_list(self._reader, snapshot, whole=True):
            if manifest.path in self._rewritten:
                if earlier := self._rewritten[manifest.path]:
                    listed.append(pyiceberg_adapter.manifest_file(self._reader, earlier))
            elif (files := self._substituted(manifest, writer.snapshot_id, change)) is None:
                listed.append(pyiceberg_adapter.manifest_file(self._reader, manifest))
            elif files:
                listed.append(written := writer.write_mixed_manifest(files))
                expected = [replace(file, sequence=0) if file.is_added else file for file in files]
                verification.check_manifest_written(
                    self._reader, writer.table, written.manifest_path, expected
                )
                new_paths[written.manifest_path] = manifest.path
            else:
                self._rewritten[manifest.path] = None
        self._total_change.update(change)
        location = writer.write_list(
            listed, snapshot.get("parent-snapshot-id"), snapshot.get("sequence-number", 0)
        )
        amended = snapshot | {"manifest-list": location, "summary": self._summary(snapshot, change)}
        for manifest in manifests.read_list(self._reader, amended, whole=True):  # now with sequence numbers
            if manifest.path in new_paths:
                self._rewritten[new_paths[manifest.path]] = manifest
        return amended

    def _substituted(
        self, manifest: Manifest, snapshot_id: int, change: Counter[str]
    ) -> list[ContentFile] | None:
        """Returns the manifest's files after the swap, or None if it has none to swap. Adds to `change`."""
        if manifest.path in self._unchanged or manifest.deletes:
            return None
        table = self._writer.table
        files = manifests.read_files(self._reader, table, manifest)
        if not any(file.path in self._substitutes for file in files):
            self._unchanged.add(manifest.path)
            return None
        verification.check_manifest_read(table, manifest, files)
        result = []
        for old in files:
            is_added = old.is_added and old.snapshot_id == snapshot_id
            new = self._substitutes.get(old.path, old)
            if is_added:
                change.update(_counts(new))
                change.subtract(_counts(old))
            if new:
                lineage = {name: getattr(old, name) for name in ("sequence", "file_sequence", "snapshot_id")}
                result.append(replace(new, is_added=is_added, **lineage))
        return result

    def _summary(self, snapshot: Json, change: Counter[str]) -> dict[str, str]:
        """The counts for single partitions are optional, and are left out rather than left wrong."""
        summary = {
            key: value
            for key, value in (snapshot.get("summary") or {"operation": "append"}).items()
            if not key.startswith(("partitions.", "partition-summaries-included"))
        }
        for prefix, changes in (("added", change), ("total", self._total_change)):
            for name, difference in changes.items():
                if summary_count(snapshot, key := f"{prefix}-{name}"):
                    summary[key] = str(max(0, summary_count(snapshot, key) + difference))
        return summary


def _counts(file: ContentFile | None) -> dict[str, int]:
    return {"records": file.rows, "data-files": 1, "files-size": file.size} if file else {}
