"""Compares two snapshots row by row: which positions of which data files each one has that the other lacks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyroaring import BitMap64

from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.manifest import partitions
from lakepact_iceberg.manifest.delete_index import DeleteIndex
from lakepact_iceberg.manifest.manifests import ContentFile, Manifest
from lakepact_iceberg.scan.scanner import Scanner
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

MAX_FILE_ROWS = 2**32


def _every_position(file: ContentFile) -> BitMap64:
    if file.rows > MAX_FILE_ROWS:  # the bitmap's size would be the writer's to choose
        raise InconclusiveError(f"{file.path} is said to have more than {MAX_FILE_ROWS:,} rows")
    return BitMap64(range(file.rows))


@dataclass(frozen=True, slots=True)
class FileRows:
    """Some of the rows of a data file."""

    file: ContentFile
    skipped: BitMap64  # the positions of the other rows

    @classmethod
    def at(cls, file: ContentFile, positions: BitMap64) -> "FileRows":
        return cls(file, _every_position(file) - positions)

    @property
    def count(self) -> int:
        return self.file.rows - len(self.skipped)


class RowsOnlyIn:
    """The live rows of one snapshot that another lacks. A row that was copied to a new file counts as another row."""

    def __init__(self, snapshot: SnapshotFiles, other: SnapshotFiles | None, exact: bool = False) -> None:
        """Without `other`, these are all of the snapshot's rows. `exact` is as for `Scanner`."""
        self.snapshot = snapshot
        self._other = other if other and other.table.uuid == snapshot.table.uuid else None
        self.scanner = Scanner(snapshot.store, snapshot.table, snapshot.budget, exact)

    @lazy
    def files(self) -> list[FileRows]:
        """The files that have such rows."""
        all_rows = (self._rows(file, in_other) for file, in_other in self._candidates())
        return [rows for rows in all_rows if rows.count > 0]

    @property
    def count(self) -> int:
        return sum(rows.count for rows in self.files)

    def ahead(self, fields: Sequence[Json], among: Iterable[FileRows] | None = None) -> Iterator[FileRows]:
        """Yields the `files`, or some of them, for a caller that will read these fields of each."""
        return self.scanner.ahead(self.files if among is None else among, lambda rows: rows.file, fields)

    def read(self, rows: FileRows, fields: Sequence[Json]) -> Iterator[tuple[Any, list[Any]]]:
        """Yields batches of the rows: their positions in the file, and an array for each top-level field."""
        start = 0
        for length, arrays in self.scanner.read(rows.file, fields):
            positions = pa.arange(start, start + length)
            wanted = BitMap64(range(start, start + length)) - rows.skipped
            if len(wanted) < length:
                indexes = pa.array([position - start for position in wanted], pa.int64())
                positions = positions.take(indexes)
                arrays = [array.take(indexes) for array in arrays]
            if wanted:
                yield positions, arrays
            start += length

    def _candidates(self) -> Iterator[tuple[ContentFile, ContentFile | None]]:
        """Yields the files that the other snapshot lacks or deletes more from, each with its entry there."""
        snapshot = self.snapshot
        other = self._other
        shared_manifests = set(snapshot.manifests) & set(other.manifests if other else ())

        def unshared(side: SnapshotFiles | None, deletes: bool) -> dict[object, ContentFile]:
            if side is None:
                return {}
            wanted = [
                item for item in side.manifests if item.deletes == deletes and item not in shared_manifests
            ]
            return {file.identity: file for file in side.files_in(wanted)}

        other_data = {(file.path, file.sequence): file for file in unshared(other, deletes=False).values()}
        other_deletes = unshared(other, deletes=True)
        own_deletes = unshared(snapshot, deletes=True) if other_deletes else {}
        more_deletes = DeleteIndex(
            other.table if other else snapshot.table,
            (file for key, file in other_deletes.items() if key not in own_deletes),
        )

        def is_relevant(manifest: Manifest) -> bool:
            return not manifest.deletes and (manifest not in shared_manifests or more_deletes.most_rows > 0)

        for manifest in snapshot.ahead(filter(is_relevant, snapshot.manifests)):
            for file in snapshot.files(manifest):
                in_other = (
                    file if manifest in shared_manifests else other_data.get((file.path, file.sequence))
                )
                if in_other is None or in_other.identity != file.identity:
                    yield file, in_other if in_other and self._has_same_values(file, in_other) else None
                elif more_deletes.for_file(file):
                    yield file, in_other

    def _has_same_values(self, file: ContentFile, in_other: ContentFile) -> bool:
        """When Java merges manifests, it replaces the partition values of a dropped column with nulls."""
        fields = partitions.fields(self.snapshot.table, file.spec_id)
        pairs = zip(fields, file.partition_key[1:], in_other.partition_key[1:], strict=False)
        return file.spec_id == in_other.spec_id and all(
            field.is_source_dropped or own == other for field, own, other in pairs
        )

    def _rows(self, file: ContentFile, in_other: ContentFile | None) -> FileRows:
        deleted = self.scanner.deleted(file, self.snapshot.deletes.for_file(file))
        if not (deleted or in_other):
            return FileRows(file, deleted)
        every_row = _every_position(file)
        if in_other and self._other:
            deleted |= every_row - self.scanner.deleted(in_other, self._other.deletes.for_file(in_other))
        return FileRows(file, deleted & every_row)
