"""Finds the positions of the rows in a data file that fail a promise of zero tolerance."""

from collections.abc import Iterable, Iterator, Sequence

from pyroaring import BitMap64

from lakepact_contracts.checks import from_rows, from_statistics
from lakepact_contracts.checks.bound_promise import BoundPromise, bind_all
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.changes import FileRows, RowsOnlyIn


def zero_tolerance(all_promises: Iterable[TablePromises], table: Table) -> list[BoundPromise]:
    """Returns the promises that a single row can break."""
    bounds = (
        bound for promises in all_promises for bound in bind_all(promises.of_severity(warns=False), table)
    )
    return list(dict.fromkeys(bound for bound in bounds if bound.promise.limit.forbids_any))


def failing_positions(
    side: RowsOnlyIn, rows: FileRows, bounds: Sequence[BoundPromise]
) -> dict[BoundPromise, BitMap64]:
    """Returns the positions for each promise that some of the rows fail."""
    possible = [bound for bound in bounds if from_statistics.failing_row_bounds(bound, rows.file)[1]]
    wanted = {bound.path[0].id for bound in possible}
    fields = [field for field in side.snapshot.table.schema["fields"] if field["id"] in wanted]
    failing: dict[BoundPromise, BitMap64] = {}
    for positions, arrays in side.read(rows, fields) if possible else ():
        by_id = {field["id"]: array for field, array in zip(fields, arrays, strict=True)}
        for bound in possible:
            if len(indexes := from_rows.failing_indexes(bound, by_id[bound.path[0].id])):
                failing.setdefault(bound, BitMap64()).update(positions.take(indexes).to_pylist())
    return failing


def with_passing_rows(
    side: RowsOnlyIn, bounds: Sequence[BoundPromise], enough: int
) -> Iterator[tuple[FileRows, FileRows]]:
    """Yields the passing and the failing rows of each file that has some that pass, until `enough` have."""
    for rows in side.files:
        failing = BitMap64.union(BitMap64(), *failing_positions(side, rows, bounds).values())
        passing = FileRows(rows.file, rows.skipped | failing)
        if passing.count:
            yield passing, FileRows.at(rows.file, failing)
            enough -= passing.count
        if enough <= 0:
            return
