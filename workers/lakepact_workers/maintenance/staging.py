"""Keeps a temporary branch on which Spark rewrites files, so that it never commits to `main`.

The branch starts with a snapshot that has no parent, and holds only the files to rewrite and the table's deletes.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from lakepact_catalog.commit.pending import PendingUpdate
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import MAX_ENTRIES, ContentFile
from lakepact_iceberg.metadata.staging_branches import PREFIX, SUMMARY_KEY, is_staging, temporary_snapshots
from lakepact_iceberg.metadata.table import Table
from lakepact_workers.maintenance import cleanup, expiry
from lakepact_workers.maintenance.context import MaintenanceContext


@dataclass(frozen=True, slots=True)
class RemovedBranch:
    table: Table  # with `main` at the branch's head
    files: set[str]  # those that only the branch referred to, which the caller must commit or delete


def create(context: MaintenanceContext, files: Iterable[ContentFile]) -> str:
    """Returns the name of a new branch. The files must all have the same partition spec."""
    from lakepact_iceberg.write import pyiceberg_adapter

    with context.snapshot_writer() as writer:
        branch = f"{PREFIX}{writer.snapshot_id}"
        listed = [writer.write_existing_manifest(batch, ()) for batch in chunks(files, MAX_ENTRIES)]
        listed += [
            pyiceberg_adapter.manifest_file(context.files, manifest)
            for manifest in context.manifests()
            if manifest.deletes
        ]

        def updates(current: Table) -> list[Json]:
            summary = {"operation": "replace", SUMMARY_KEY: "true"}
            add, set_ref = writer.snapshot(current.at(None), listed, summary, context.log.clock())
            return [add, set_ref | {"ref-name": branch}]

        context.commit(updates, "staged")
    return branch


def remove(context: MaintenanceContext, branch: str) -> RemovedBranch | None:
    """Removes the branch and its snapshots. Returns None if it is gone already.

    Its files belong to whoever removed it, so one worker cannot delete what another is about to commit.
    """
    first_id = int(branch.removeprefix(PREFIX))

    def updates(current: Table) -> list[Json]:
        if (head := current.branch_head(branch)) is None:
            return []
        own = _ancestor_ids(current, head)
        if first_id not in own:
            own = {first_id}
        own &= temporary_snapshots(current)
        return [
            {"action": "remove-snapshot-ref", "ref-name": branch},
            {"action": "remove-snapshots", "snapshot-ids": sorted(own)},
        ]

    change = context.commit(updates, "unstaged").change
    if not isinstance(change, PendingUpdate):
        return None
    before, after = change.before, change.after
    files: set[str] = set()
    if first := before.snapshot(first_id):
        with suppress(MissingFileError):  # a restore can bring back a branch whose files are deleted
            listed = manifests.read_list(context.files, first)
            borrowed = {manifest.path for manifest in listed if manifest.deletes}
            borrowed.update(cleanup.content_paths(context, listed))
            files = set(expiry.files_no_longer_needed(context, before, after)) - borrowed
    return RemovedBranch(before.at(before.branch_head(branch)), files)


def remove_abandoned(context: MaintenanceContext) -> None:
    """Removes what a worker left when it died. A table's tasks never run at the same time."""
    for branch in filter(is_staging, context.table.metadata["refs"]):
        if removed := remove(context, branch):
            context.warehouse.store.delete(removed.files)


def _ancestor_ids(table: Table, snapshot_id: int) -> set[int]:
    return {snapshot["snapshot-id"] for snapshot in table.ancestry(snapshot_id)}
