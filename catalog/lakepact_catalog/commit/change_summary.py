"""Describes what a commit changed, as the list of changes in its event and in the table's history."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_events.row_changes import DATA_KINDS
from lakepact_events.types import Change
from lakepact_iceberg.metadata.table import Column, Table, difference, summary_count

SCHEMA_KINDS = frozenset(
    {
        "column-added",
        "column-dropped",
        "column-renamed",
        "column-retyped",
        "column-made-optional",
        "column-made-required",
    }
)

_OPERATIONS = {"append": "rows-appended", "delete": "rows-deleted", "replace": "files-compacted"}


def between(before: Table | None, after: Table, hide_passing_rows: bool = False) -> list[Change]:
    """With `hide_passing_rows`, no change on `main` names a snapshot whose rows the same commit may remove again."""
    if before is after:
        return []
    changes = list(_setting_changes(before, after)) if before else []
    if before and before.schema is not after.schema:
        changes += _schema_changes(before, after, by_name=after.is_view)
    return changes if after.is_view else [*changes, *_snapshot_changes(before, after, hide_passing_rows)]


def of_rebuild(old_uuid: str, before: Table | None, after: Table) -> list[Change]:
    """`branch-reset` is there for consumers that follow only the changes to a branch."""
    ref_fields: dict[str, Any] = {"branch": "main", "snapshot_id": after.main_id}
    replaced = Change(
        kind="table-replaced",
        old=old_uuid,
        new=after.uuid,
        rows_added=_live_rows(after.main) or summary_count(after.main, "added-records"),
        rows_removed=_live_rows(before.main if before else None),
        **ref_fields,
    )
    schema_changes = _schema_changes(before, after, by_name=True) if before else ()
    return [replaced, *schema_changes, Change(kind="branch-reset", **ref_fields)]


def _setting_changes(before: Table, after: Table) -> Iterator[Change]:
    old = before.metadata
    new = after.metadata
    for key, kind in (
        ("table-uuid", "table-replaced"),
        ("format-version", "format-upgraded"),
        ("location", "location-changed"),
        ("default-spec-id", "partitioning-changed"),
        ("default-sort-order-id", "sort-order-changed"),
        ("current-version-id", "query-changed"),
    ):
        if old.get(key) != new.get(key):
            yield Change(kind=kind, old=str(old[key]), new=str(new[key]))
    if before.properties != after.properties:  # keys only: the values may be secrets
        keys = {key for key, _ in before.properties.items() ^ after.properties.items()}
        yield Change(kind="properties-changed", keys=sorted(keys))
    if any(old.get(key) != new.get(key) for key in ("statistics", "partition-statistics")):
        yield Change(kind="statistics-changed")


def _schema_changes(before: Table, after: Table, by_name: bool) -> Iterator[Change]:
    def by_identity(table: Table) -> dict[int | Identifier, Column]:
        return {column.path if by_name else column.id: column for column in table.columns.values()}

    old = by_identity(before)
    new = by_identity(after)
    for identity, old_column in old.items():
        if identity not in new:
            yield Change(kind="column-dropped", column=old_column.name, old=old_column.type)
    for identity, new_column in new.items():
        if identity not in old:
            yield Change(kind="column-added", column=new_column.name, new=new_column.type)
        elif old[identity] != new_column:
            yield from _column_changes(old[identity], new_column)
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield Change(kind="columns-reordered")
    old_key, new_key = (
        {identity for identity, column in side.items() if column.id in table.identifier_ids}
        for side, table in ((old, before), (new, after))
    )
    if old_key != new_key:
        yield Change(
            kind="identifier-changed",
            keys=sorted(after.columns[field_id].name for field_id in after.identifier_ids),
        )


def _column_changes(old: Column, new: Column) -> Iterator[Change]:
    if old.path[-1] != new.path[-1]:
        yield Change(kind="column-renamed", column=old.name, old=old.name, new=new.name)
    if old.type != new.type:
        yield Change(kind="column-retyped", column=new.name, old=old.type, new=new.type)
    if old.required != new.required:
        yield Change(kind=f"column-made-{'required' if new.required else 'optional'}", column=new.name)
    if old.doc != new.doc:
        yield Change(kind="column-described", column=new.name)
    if old.write_default != new.write_default:
        yield Change(kind="column-default-changed", column=new.name)


def _snapshot_changes(before: Table | None, after: Table, hide_passing_rows: bool) -> Iterator[Change]:
    old_refs = before.metadata["refs"] if before else {}
    new_refs = after.metadata["refs"]
    expired, new_snapshots = difference(before.snapshots if before else [], after.snapshots, "snapshot-id")
    if expired:
        yield Change(kind="snapshots-expired", count=len(expired))
    added = {snapshot["snapshot-id"]: snapshot for snapshot in new_snapshots}
    staged = dict(added)
    for name in sorted(old_refs.keys() | new_refs.keys()):
        old, new = (refs.get(name, {}).get("snapshot-id") for refs in (old_refs, new_refs))
        if old == new:
            continue
        ref_fields: dict[str, Any] = {"branch": name, "snapshot_id": new, "previous_snapshot_id": old}
        if new is None:
            emptied = _net_rows(before.main, None) if before and name == "main" else {}
            yield Change(kind=f"{old_refs[name]['type']}-removed", **ref_fields, **emptied)
        elif new_refs[name]["type"] == "tag":
            yield Change(kind="tag-set", **ref_fields)
        elif (name == "main" and new not in added and _was_on_main(before, new)) or (
            gained := _gained_snapshots(old, new, added, after, name)
        ) is None:
            yield Change(
                kind="branch-reset",
                **ref_fields,
                **_net_rows(before.snapshot(old) if before else None, after.snapshot(new)),
            )
            staged.pop(new, None)
        else:
            if old is None and name != "main":
                yield Change(kind="branch-created", **ref_fields)
            for snapshot in gained:
                staged.pop(snapshot["snapshot-id"], None)
            writes = [write_change(snapshot, name) for snapshot in gained]
            yield from _net_writes(writes) if hide_passing_rows and name == "main" else writes
    for snapshot_id in staged:
        yield Change(kind="snapshot-staged", snapshot_id=snapshot_id)


def _was_on_main(table: Table | None, snapshot_id: int) -> bool:
    """Moving `main` back to such a snapshot undoes a rollback, and is not a write of new rows."""
    log = table.metadata.get("snapshot-log", ()) if table else ()
    return any(item["snapshot-id"] == snapshot_id for item in log)


def _gained_snapshots(
    old: int | None, new: int, added: dict[int, Json], after: Table, branch: str
) -> list[Json] | None:
    """Returns the snapshots that a branch has gained, oldest first, or None if it did not move forward."""

    def walk(snapshots: dict[int, Json]) -> tuple[list[Json], int | None]:
        gained: list[Json] = []
        current: int | None = new
        while current != old and current in snapshots and len(gained) < len(snapshots):
            gained.append(snapshots[current])
            current = gained[-1].get("parent-snapshot-id")
        return gained[::-1], current

    gained, reached = walk(added)
    if reached == old or (old is None and branch != "main"):
        return gained
    gained, reached = walk({snapshot["snapshot-id"]: snapshot for snapshot in after.snapshots})
    return gained if reached == old else None


def _net_writes(writes: list[Change]) -> list[Change]:
    """Contracts judge only the last snapshot, so an earlier one may add a row that they forbid."""
    after_first_rows = list(dropwhile(lambda write: write.kind == "rows-deleted", writes))[1:]
    if all(write.kind == "rows-appended" for write in after_first_rows):
        return writes
    counted = [write for write in writes if write.kind in DATA_KINDS]
    net = {
        "kind": "rows-overwritten" if counted else "files-compacted",
        "operation": "overwrite" if counted else "replace",
        "previous_snapshot_id": writes[0].previous_snapshot_id,
        "rows_added": min(2**62, sum(write.rows_added or 0 for write in counted)),
        "rows_removed": min(2**62, sum(write.rows_removed or 0 for write in counted)),
    }
    return [writes[-1].model_copy(update=net)]


def write_change(snapshot: Json, branch: str) -> Change:
    operation = (snapshot.get("summary") or {}).get("operation")
    deletes = ("deleted-records", "added-position-deletes", "added-equality-deletes")
    return Change(
        kind=_OPERATIONS.get(operation or "", "rows-overwritten"),
        branch=branch,
        operation=operation,
        snapshot_id=snapshot["snapshot-id"],
        previous_snapshot_id=snapshot.get("parent-snapshot-id"),
        rows_added=summary_count(snapshot, "added-records"),
        rows_removed=min(2**62, sum(summary_count(snapshot, key) for key in deletes)),
    )


def _net_rows(old: Json | None, new: Json | None) -> dict[str, Any]:
    """Returns no counts if equality deletes differ, because one of those can remove any number of rows."""
    if summary_count(old, "total-equality-deletes") != summary_count(new, "total-equality-deletes"):
        return {}
    growth = _live_rows(new) - _live_rows(old)
    return {"rows_added": max(growth, 0), "rows_removed": max(-growth, 0)}


def _live_rows(snapshot: Json | None) -> int:
    """Too low while delete files still name rows of data files that compaction has removed."""
    return max(
        0, summary_count(snapshot, "total-records") - summary_count(snapshot, "total-position-deletes")
    )
