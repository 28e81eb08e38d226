"""Works out the counts in a snapshot's summary. Table spec, "Optional Snapshot Summary Fields"."""

from collections.abc import Mapping

from lakepact_iceberg.metadata.table import Table, summary_count

ENGINE_NAME = "lakepact"  # in the snapshots that the catalog writes itself

# For each total, the field that counts what a snapshot removed from it.
_REMOVED_FIELDS = {
    "records": "deleted-records",
    "data-files": "deleted-data-files",
    "files-size": "removed-files-size",
    "delete-files": "removed-delete-files",
    "position-deletes": "removed-position-deletes",
    "equality-deletes": "removed-equality-deletes",
}
TOTAL_FIELDS = frozenset(f"total-{name}" for name in _REMOVED_FIELDS)


def totals(table: Table, counts: Mapping[str, int]) -> dict[str, int]:
    """Applies a new snapshot's counts to the totals of `main`. A total that `main` lacks stays unknown."""
    parent_summary = (table.main or {}).get("summary") or {}
    result = {}
    for name, removed_field in _REMOVED_FIELDS.items():
        total_field = f"total-{name}"
        if table.main is None or total_field in parent_summary:
            change = counts.get(f"added-{name}", 0) - counts.get(removed_field, 0)
            result[total_field] = max(0, summary_count(table.main, total_field) + change)
    return result
