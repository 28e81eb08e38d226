"""Counts the rows that differ between two snapshots, leaving out those that were only copied to another file."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakepact_common.json_types import Json
from lakepact_contracts.checks import subprocesses
from lakepact_contracts.checks.results import QueryLimits
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.scan import projection
from lakepact_iceberg.scan.changes import RowsOnlyIn
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

_COUNT_NEW_ROWS = (
    "SELECT count(*) FROM (SELECT * EXCLUDE (added) FROM t WHERE added "
    "EXCEPT ALL SELECT * EXCLUDE (added) FROM t WHERE NOT added)"
)


def count(before: SnapshotFiles, after: SnapshotFiles, limits: QueryLimits) -> int:
    """Returns the larger of the rows that came and the rows that went, so that an updated row counts once."""
    return max(came_and_went(RowsOnlyIn(after, before), RowsOnlyIn(before, after), limits))


def came_and_went(
    added: RowsOnlyIn, removed: RowsOnlyIn, limits: QueryLimits, fields: list[Json] | None = None
) -> tuple[int, int]:
    """Two rows are the same if they are equal in these top-level fields, or by default in all."""
    if not (added.count and removed.count):
        return added.count, removed.count
    fields = fields or added.snapshot.table.schema["fields"]
    came = count_new(fields, _batches(added, fields), _batches(removed, fields), limits)
    return came, came + removed.count - added.count


def count_new(
    fields: list[Json], added: Iterable[list[Any]], removed: Iterable[list[Any]], limits: QueryLimits
) -> int:
    """Counts the added rows that no removed row matches. A batch has an array for each of the fields."""
    if any(projection.is_opaque(field["type"]) for field in fields):
        raise InconclusiveError("the table has a column whose values cannot be compared")
    columns = [(f"field_{field['id']}", projection.arrow_type(field["type"])) for field in fields]
    schema = pa.schema([*columns, ("added", pa.bool_())])
    with tempfile.TemporaryDirectory(prefix="lakepact-check-") as folder:
        copy = Path(folder, "rows.parquet")
        with pq.ParquetWriter(copy, schema) as writer:
            for batches, is_added in ((added, True), (removed, False)):
                for arrays in batches:
                    writer.write_batch(
                        pa.record_batch([*arrays, pa.repeat(is_added, len(arrays[0]))], schema)
                    )
        (answer,) = subprocesses.run_queries(copy, ("rows", "t"), "t", [_COUNT_NEW_ROWS], limits)
    if isinstance(answer, str):
        raise InconclusiveError(answer)
    return int(answer)


def _batches(side: RowsOnlyIn, fields: list[Json]) -> Iterator[list[Any]]:
    return (arrays for rows in side.ahead(fields) for _, arrays in side.read(rows, fields))
