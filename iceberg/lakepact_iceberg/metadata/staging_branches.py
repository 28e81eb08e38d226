"""Recognizes the temporary branches on which another engine rewrites files for a compaction.

Such a branch holds rows that `main` has already, in files that nobody has verified.
"""

import re

from lakepact_common.json_types import Json
from lakepact_iceberg.metadata.table import Table

PREFIX = "lakepact-compaction-"  # then the id of its first snapshot
SUMMARY_KEY = "lakepact.staging"  # the first snapshot has it

_NAME = re.compile(PREFIX + "[0-9]{1,19}")


def is_staging(branch: str | None) -> bool:
    return _NAME.fullmatch(branch or "") is not None


def starts_one(snapshot: Json) -> bool:
    return SUMMARY_KEY in (snapshot.get("summary") or {})


def temporary_snapshots(table: Table) -> set[int]:
    """Returns the ids of the staged snapshots that no reader can rely on.

    They have never been in the history of `main`, and no other branch or tag leads to them.
    """
    parents: dict[int, int | None] = {}
    for snapshot in table.snapshots:
        parent_id = snapshot.get("parent-snapshot-id")
        if starts_one(snapshot) or parent_id in parents:
            parents[snapshot["snapshot-id"]] = parent_id
    in_use = [entry["snapshot-id"] for entry in table.metadata["snapshot-log"]]
    in_use += [ref["snapshot-id"] for name, ref in table.metadata["refs"].items() if not is_staging(name)]
    for snapshot_id in in_use:
        while snapshot_id in parents:
            snapshot_id = parents.pop(snapshot_id)
    return set(parents)
