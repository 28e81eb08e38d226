"""Recognizes a forwarded commit among the changes that are found in an upstream catalog."""

import hashlib

import orjson

from lakepact_catalog.commit import change_summary
from lakepact_catalog.commit.pending import (
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRename,
    PendingUpdate,
)
from lakepact_catalog.store.intents import Intent
from lakepact_iceberg.metadata.table import Table, difference

_MAX_MARKS = 50


def of(change: PendingChange) -> tuple[str, ...]:
    """A REST catalog names the new metadata file itself, so a commit to one is known only by what it does.

    A new snapshot's id is random, and is proof enough. Anything else could also be another writer's very same change.
    """
    if not isinstance(change, PendingCreate | PendingUpdate):
        return ()
    before = change.before if isinstance(change, PendingUpdate) else None
    snapshots = _snapshot_marks(before, change.after)
    return tuple(snapshots[-1:] or sorted(_other_marks(before, change.after))[:_MAX_MARKS])


def matches(intent: Intent, change: PendingChange) -> bool:
    if isinstance(change, PendingRename | PendingDrop):
        verb = "rename" if isinstance(change, PendingRename) else "drop"
        return (intent.verb, intent.table_id) == (verb, change.table_id)
    if not isinstance(change, PendingCreate | PendingUpdate) or change.file is None:
        return False
    before = change.before if isinstance(change, PendingUpdate) else None
    if intent.verb != ("update" if before else "create") or (before and intent.table_id != change.table_id):
        return False
    if intent.metadata_location:
        return intent.metadata_location == change.file.location
    marks = {*_snapshot_marks(before, change.after), *_other_marks(before, change.after)}
    return marks.issuperset(intent.fingerprint) if intent.fingerprint else not marks


def _snapshot_marks(before: Table | None, after: Table) -> list[str]:
    _, added = difference(before.snapshots if before else [], after.snapshots, "snapshot-id")
    return [_digest("snapshot", snapshot["snapshot-id"]) for snapshot in added]


def _other_marks(before: Table | None, after: Table) -> set[str]:
    if before is None:  # the upstream assigns ids, and adds properties of its own
        return {_digest("columns", sorted((column.name, column.type) for column in after.columns.values()))}
    old, new = before.properties, after.properties
    marks = {
        _digest("property", key, new.get(key))
        for key in old.keys() | new.keys()
        if old.get(key) != new.get(key)
    }
    for change in change_summary.between(before, after):
        if not change.kind.startswith("properties-"):
            marks.add(_digest(change.kind, change.column, change.branch, change.snapshot_id))
    return marks


def _digest(*parts: object) -> str:
    """A property's value may be a secret."""
    return hashlib.sha256(orjson.dumps(parts)).hexdigest()[:32]
