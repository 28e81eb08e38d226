"""Finds when a table last got new rows on `main`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lakepact_catalog.store import table_history
from lakepact_catalog.store.table_history import HistoryRecord
from lakepact_common.db.engine import Database
from lakepact_contracts.checks.new_rows import NewRows, has_new_rows_by_counts
from lakepact_iceberg.metadata.table import Table

# These put snapshots on `main` that were written earlier.
RESTORING_ACTIONS = (
    "restored",
    "registered",
    "undropped",
)

Commit = tuple[float, bool | None]  # its time, and whether it brought new rows; None if that is unknown


@dataclass(frozen=True, slots=True)
class LastArrival:
    """When new rows last arrived. Both times are 0 for never."""

    certain: float
    possible: float  # later than `certain` if there has since been a commit whose effect is unknown


def last_arrival(
    database: Database, table_id: str, table: Table, new_rows: NewRows, known: float
) -> LastArrival:
    """Looks back no further than `known`, an arrival that was found earlier.

    The history has the time at which a snapshot reached `main`, and outlasts the snapshot. The snapshots
    themselves cover what was written before the table was registered here.
    """
    versions = table_history.newest_first(database, table_id, known, RESTORING_ACTIONS)
    arrival = _advance(LastArrival(known, known), _commits_in_history(versions, new_rows))
    return _advance(arrival, _commits_in_snapshots(table, new_rows, arrival.certain))


def commits(versions: Sequence[HistoryRecord], table: Table, new_rows: NewRows) -> list[Commit]:
    """Returns the commits among these versions, and those of any snapshots that are newer than the last arrival."""
    written = (version for version in versions if version.action not in RESTORING_ACTIONS)
    found = list(_commits_in_history(written, new_rows))
    latest = max((at for at, brought_rows in found if brought_rows), default=0)
    return [*found, *_commits_in_snapshots(table, new_rows, latest)]


def _advance(arrival: LastArrival, newest_first: Iterator[Commit]) -> LastArrival:
    possible = arrival.possible
    for at, brought_rows in newest_first:
        if brought_rows:
            return LastArrival(at, max(possible, at))
        if brought_rows is None:
            possible = max(possible, at)
    return LastArrival(arrival.certain, possible)


def _commits_in_history(versions: Iterable[HistoryRecord], new_rows: NewRows) -> Iterator[Commit]:
    for version in versions:
        for change in reversed(version.changes):
            if change.get("branch") != "main" or change["kind"] not in ("rows-appended", "rows-overwritten"):
                continue
            if change["snapshot_id"] in new_rows.snapshots:  # one change can stand for several snapshots
                for snapshot in new_rows.between(change.get("previous_snapshot_id"), change["snapshot_id"]):
                    yield version.at, new_rows.added_by(snapshot)
            else:
                yield version.at, has_new_rows_by_counts(change["rows_added"], change["rows_removed"])


def _commits_in_snapshots(table: Table, new_rows: NewRows, since: float) -> Iterator[Commit]:
    unvisited = dict(new_rows.snapshots)
    snapshot = table.main
    while snapshot and snapshot["timestamp-ms"] / 1000 > since:
        yield snapshot["timestamp-ms"] / 1000, new_rows.added_by(snapshot)
        snapshot = unvisited.pop(snapshot.get("parent-snapshot-id"), None)
