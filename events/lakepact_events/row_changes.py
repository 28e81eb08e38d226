"""Says from a commit's event how the rows under a table's name have changed, for orchestrators and lineage."""

from dataclasses import dataclass

from lakepact_events.types import CommitData, Event

# The kinds that change what a query on the branch returns. `files-compacted` is not among them.
DATA_KINDS = frozenset(
    {
        "rows-appended",
        "rows-overwritten",
        "rows-deleted",
        "branch-reset",
        "branch-removed",
        "version-announced",
    }
)


@dataclass(frozen=True, slots=True)
class RowChange:
    table: str  # the name that the table has after the commit
    snapshot_id: int | None  # None if the event does not say
    rows_added: int
    rows_removed: int


def of(event: Event) -> RowChange | None:
    """Returns None if a reader of `main` gets the same rows as before, or if the table is gone."""
    data = event.data
    noun, _, verb = event.type.removeprefix("lakepact.").partition(".")
    if not isinstance(data, CommitData) or noun == "view" or verb in ("dropped", "purged"):
        return None
    on_main = [change for change in data.changes if change.branch == "main"]
    writes = [change for change in on_main if change.kind in DATA_KINDS or change.kind == "table-replaced"]
    has_moved_in = data.renamed_to or data.registered or data.deed == "undropped"
    if not (writes or has_moved_in):
        return None
    return RowChange(
        table=data.renamed_to or event.subject,
        snapshot_id=on_main[-1].snapshot_id if on_main else None,
        rows_added=data.rows or sum(write.rows_added or 0 for write in writes),
        rows_removed=sum(write.rows_removed or 0 for write in writes),
    )
