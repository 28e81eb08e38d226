"""The range of a column's values in a file, and in all the files of a manifest, as far as statistics tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lakepact_contracts.checks.cache import CheckCache
from lakepact_iceberg.manifest.manifests import ContentFile, Manifest, null_rows
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.table import Column
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


@dataclass(frozen=True, slots=True)
class ColumnRange:
    """The bounds may be loose, and are both None if they are unknown. Those of text are bytes."""

    lower: Any = None
    upper: Any = None
    is_empty: bool = False  # there are only nulls, or no rows


def of_file(file: ContentFile, column: Column) -> ColumnRange:
    if not file.rows or null_rows(file, column) == file.rows:
        return ColumnRange(is_empty=True)
    statistics = file.statistics
    lower, upper = values.from_bounds(
        statistics.lower.get(column.id), statistics.upper.get(column.id), column.type
    )
    if lower is None or upper is None or column.type in values.FLOATS:  # their bounds leave NaN out
        return ColumnRange()
    # In case the writer has cut the upper bound short without rounding it up. No UTF-8 text has this byte.
    return ColumnRange(lower, upper + b"\xff" if column.type == "string" else upper)


def of_manifests(
    cache: CheckCache, snapshot: SnapshotFiles, columns: Sequence[Column]
) -> dict[Manifest, list[ColumnRange]]:
    """Returns each data manifest's range of each column. `snapshot` must keep the columns' statistics."""
    column_keys = tuple((column.id, column.type) for column in columns)

    def key(manifest: Manifest) -> object:
        return ColumnRange, manifest.content_key, column_keys

    ranges = {part.manifest: cache.get(key(part.manifest)) for part in snapshot.everything()}
    for manifest in snapshot.ahead([manifest for manifest, known in ranges.items() if known is None]):
        ranges[manifest] = [_of_files(snapshot.files(manifest), column) for column in columns]
        cache.put(key(manifest), ranges[manifest])
    return ranges


def _of_files(files: list[ContentFile], column: Column) -> ColumnRange:
    ranges = [found for file in files if not (found := of_file(file, column)).is_empty]
    if not ranges or any(found.lower is None for found in ranges):
        return ColumnRange(is_empty=not ranges)
    return ColumnRange(min(found.lower for found in ranges), max(found.upper for found in ranges))
