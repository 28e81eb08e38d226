"""Expires old snapshots with the files that only they need, and deletes old metadata files."""

import re
from contextlib import suppress

from lakepact_catalog.commit.pending import PendingUpdate
from lakepact_catalog.store import contracts, reservations, unverified
from lakepact_common.durations import DAY
from lakepact_common.errors import DamagedMetadataError
from lakepact_common.json_types import Json
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import Manifest
from lakepact_iceberg.metadata.builder import int_property
from lakepact_iceberg.metadata.table import Table
from lakepact_workers.maintenance import branches, cleanup, streaming
from lakepact_workers.maintenance.context import MaintenanceContext, Report, Skipped

DEFAULT_SNAPSHOT_AGE = 5 * DAY
_NUMBERED_METADATA_FILE = re.compile(r"/v?([0-9]{1,9})(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?$")


def expire_snapshots(context: MaintenanceContext) -> Report:
    cleanup.check_gc_enabled(context.table)
    past_retention = _past_retention(context, context.table)
    kept_for_streaming = past_retention & streaming.needed(context.table, context.log.clock() * 1000)
    report = _expire(context, past_retention - kept_for_streaming)
    if kept_for_streaming:
        report["kept_for_streaming"] = len(kept_for_streaming)
    return report


def remove_old_metadata(context: MaintenanceContext) -> Report:
    """Deletes the metadata files that have left the metadata log.

    A file whose number is not below the current one stays, because it may belong to a commit in progress.
    """
    with cleanup.gc_lease(context) as (leased, delete):
        current_version = _metadata_version(leased.record.metadata_location)
        if current_version is None:
            raise Skipped("The table's metadata files are not numbered.")
        needed = locations.spellings(cleanup.needed_metadata_files(leased))
        for old_version in cleanup.old_versions_in_same_location(leased):
            with suppress(DamagedMetadataError, MissingFileError):  # a client has deleted its files
                needed |= locations.spellings(cleanup.needed_metadata_files(old_version))
        old_files = []
        for file in cleanup.list_files(leased):
            version = _metadata_version(file.location)
            is_older = version is not None and version < current_version
            if is_older and cleanup.is_unreferenced(file.location, needed):
                old_files.append(file)
        return cleanup.delete_and_report(delete, old_files)


def expirable(context: MaintenanceContext, table: Table) -> set[int]:
    """Returns the ids of the snapshots that may be expired."""
    return _past_retention(context, table) - streaming.needed(table, context.log.clock() * 1000)


def _past_retention(context: MaintenanceContext, table: Table) -> set[int]:
    """Follows "Snapshot Retention Policy" in the table spec, except that no ref is removed.

    It also keeps the snapshots that unpublished branches and contracts need.
    """
    now_ms = context.log.clock() * 1000
    snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in table.snapshots}
    refs = table.metadata["refs"].values()
    max_age_ms = int_property(
        table.properties, "history.expire.max-snapshot-age-ms", int(DEFAULT_SNAPSHOT_AGE * 1000)
    )
    if context.older_than is not None:
        max_age_ms = int(context.older_than * 1000)
    min_snapshots = int_property(table.properties, "history.expire.min-snapshots-to-keep", 1)

    kept = {ref["snapshot-id"] for ref in refs}
    on_branches: set[int] = set()
    for ref in refs:
        if ref["type"] != "branch":
            continue
        cutoff_ms = now_ms - ref.get("max-snapshot-age-ms", max_age_ms)
        keep_count = ref.get("min-snapshots-to-keep", min_snapshots)
        for index, snapshot in enumerate(table.ancestry(ref["snapshot-id"])):
            on_branches.add(snapshot["snapshot-id"])
            if index < keep_count or snapshot["timestamp-ms"] >= cutoff_ms:
                kept.add(snapshot["snapshot-id"])
    for snapshot_id in snapshots.keys() - on_branches:
        if snapshots[snapshot_id]["timestamp-ms"] >= now_ms - max_age_ms:
            kept.add(snapshot_id)
    kept |= branches.needed_for_publishing(table, now_ms - max_age_ms)
    return snapshots.keys() - kept - _needed_by_contracts(context, table, now_ms)


def _needed_by_contracts(context: MaintenanceContext, table: Table, now_ms: float) -> set[int]:
    with context.log.database.read() as connection:
        governing = contracts.governing(connection, context.warehouse, context.record.name)
        verified = unverified.last_verified(connection, context.record.id)
    versions = (contract for stored in governing for contract in stored.state.contracts)
    all_promises = [promises for contract in versions if (promises := contract.table(context.record.name))]
    needed = set()
    if window := max((promises.time_travel or 0 for promises in all_promises), default=0):
        needed |= _needed_for_time_travel(table, now_ms - window * 1000)
    # Only this snapshot tells the failing rows that a contract ignores from those that are a breach.
    if verified and verified.snapshot_id and any(promises.ignore_existing_data for promises in all_promises):
        needed.add(verified.snapshot_id)
    return needed


def _needed_for_time_travel(table: Table, cutoff_ms: float) -> set[int]:
    recent = {
        snapshot["snapshot-id"] for snapshot in table.snapshots if snapshot["timestamp-ms"] >= cutoff_ms
    }
    # A query as of the cutoff reads the snapshot that was current then, however old that is.
    snapshot_log = table.metadata["snapshot-log"]
    older_entries = sum(entry["timestamp-ms"] < cutoff_ms for entry in snapshot_log)
    return recent | {entry["snapshot-id"] for entry in snapshot_log[max(0, older_entries - 1) :]}


def _expire(context: MaintenanceContext, expired_ids: set[int]) -> Report:
    before = context.table
    if not expired_ids:
        return {"snapshots": 0, "files": 0}
    cleanup.check_not_shared(context)  # first, because no later run knows the files of these snapshots
    if context.dry_run:
        remaining = [snapshot for snapshot in before.snapshots if snapshot["snapshot-id"] not in expired_ids]
        after = Table(before.metadata | {"snapshots": remaining})
        return {"snapshots": len(expired_ids), "files": len(files_no_longer_needed(context, before, after))}

    def updates(current: Table) -> list[Json]:
        cleanup.check_gc_enabled(current)
        return [{"action": "remove-snapshots", "snapshot-ids": sorted(expirable(context, current))}]

    change = context.commit(updates, "expired").change
    if not isinstance(change, PendingUpdate):  # another commit has expired them in the meantime
        return {"snapshots": 0, "files": 0}
    with cleanup.gc_lease(context) as (leased, delete):
        file_count = delete(files_no_longer_needed(context, change.before, leased.table))
    return {"snapshots": len(change.before.snapshots) - len(change.after.snapshots), "files": file_count}


def files_no_longer_needed(context: MaintenanceContext, before: Table, after: Table) -> list[str]:
    """Lists the files in the table's own locations that `before` needs and `after` does not.

    Data and delete files come first, then manifests, then manifest lists.
    """
    kept_ids = {snapshot["snapshot-id"] for snapshot in after.snapshots}
    kept_manifests = cleanup.manifests_by_path(context, after.snapshots)
    old_manifests: dict[str, Manifest] = {}
    for snapshot in before.snapshots:
        if snapshot["snapshot-id"] in kept_ids:
            continue
        with suppress(MissingFileError):
            old_manifests |= {
                manifest.path: manifest
                for manifest in manifests.read_list(context.files, snapshot)
                if manifest.path not in kept_manifests
            }
    old_content: dict[str, None] = {}  # an ordered set
    for manifest in old_manifests.values():
        with suppress(MissingFileError):
            old_content |= dict.fromkeys(manifests.read_paths(context.files, manifest))

    needed = locations.spellings([*kept_manifests, *reservations.new_files(None, after)])
    if old_content:
        needed |= locations.spellings(cleanup.content_paths(context, list(kept_manifests.values())))
    candidates = (*old_content, *old_manifests, *reservations.new_files(None, before))
    return [
        path
        for path in candidates
        if cleanup.is_unreferenced(path, needed) and reservations.covers_if_valid(context.locations, path)
    ]


def _metadata_version(location: str) -> int | None:
    match = _NUMBERED_METADATA_FILE.search(location)
    return int(match[1]) if match else None
