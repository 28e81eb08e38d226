"""Turns the drop, rename and create calls of a tool that rebuilds a table into one atomic replacement.

The table keeps its row, and so its id, throughout. The row records the rebuild, and `TableRecord.seen_by` gives the
tool the view that its own calls would have produced. Operations propose changes to that view, and `resolve` maps
them to changes of the row.
"""

import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from lakepact_catalog.commit import location_checks
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.location_checks import LocationClaim
from lakepact_catalog.commit.pending import (
    NoChange,
    PendingAssetCreate,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRebuild,
    PendingRename,
    PendingReplace,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.model import identifiers, table_ids
from lakepact_catalog.model.records import Rebuild, TableRecord
from lakepact_catalog.store import contracts, mirrors, namespaces, reservations, tables
from lakepact_common.errors import ConflictError, DamagedMetadataError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.checks.results import NO_ANSWER
from lakepact_contracts.messages import format_time
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

CONFLICT = "RebuildInProgressException"
CLIENT_PURGE_WARNING = (
    "A client chose this table's location. If it deletes the files there itself when it drops the table, readers "
    "fail until the rebuild ends. dlt does that unless iceberg_use_catalog_purge is set."
)
_MAX_BYTES = 256 << 20  # for each look at the new table's manifests and deletes
_MAX_SECONDS = 10

Claimed = tuple[PendingChange, LocationClaim]


class OverdueRebuildError(Exception):
    """A commit met a rebuild whose window has ended. The pipeline ends the rebuild, and starts the commit again."""

    def __init__(self, record: TableRecord) -> None:
        self.record = record


@dataclass(frozen=True, slots=True)
class CancelRebuild:
    name: Identifier

    def propose(self, context: CommitContext) -> PendingChange:
        record = context.find(self.name, "own", "table")
        if record.rebuild is None:
            raise ConflictError(f"{format_name(record.name)} is not being rebuilt")
        return _give_up(context, record, "cancelled")


def resolve(context: CommitContext, change: PendingChange) -> list[Claimed]:
    """Returns what to commit for a proposed change. The last item stands for it, and any others go with it."""
    if isinstance(change, PendingCreate | PendingAssetCreate | PendingRename):
        _check_not_set_aside(context, change.new_name if isinstance(change, PendingRename) else change.name)
    if isinstance(change, PendingCreate | PendingAssetCreate):
        if held := _held_by_caller(context, change.name):
            return _create(context, held, change)
    elif change.record.rebuild and not isinstance(change, PendingRebuild):
        return _during_rebuild(context, change.record, change.record.rebuild, change)
    elif isinstance(change, PendingRename) and (held := _held_by_caller(context, change.new_name)):
        return _rename_in(context, held, change)
    elif isinstance(change, PendingDrop | PendingRename) and (rebuild := _start(context, change)):
        warning = _purge_warning(change.record, rebuild)
        return [(PendingRebuild(change.record, rebuild, "started", warning=warning), LocationClaim())]
    return [(change, location_checks.check(context, change))]


def with_held_id(context: CommitContext, change: PendingCreate) -> PendingCreate:
    """A table that is created in a rebuild has the id of the one that it is to replace."""
    held = _held_by_caller(context, change.name)
    return replace(change, table_id=held.id) if held else change


def endings(context: CommitContext, record: TableRecord) -> list[list[Claimed]]:
    """Returns the ways to end an overdue rebuild. The first one that the contracts allow is taken."""
    rebuild = record.rebuild
    assert rebuild is not None
    expiry: list[Claimed] = [(_give_up(context, record, "expired"), LocationClaim())]
    # A table that is empty because its rows were refused is not what its tool meant to build.
    if (
        (replacement := record.replacement)
        and not rebuild.was_refused
        and (file := _read(context, replacement))
    ):
        return [_swap(context, record, file.table, LocationClaim()), expiry]
    return [expiry]


def _held_by_caller(context: CommitContext, name: Identifier) -> TableRecord | None:
    record = context.tables.lookup(context.warehouse, name) if context.caller.is_engine else None
    if record is None or not record.is_rebuilt_by(context.caller, context.now):
        return None
    # The grant that allowed the drop may have been revoked since.
    return context.access.authorize_table(
        context.caller.principal, "own", context.warehouse, name, record, "table"
    )


def _check_not_set_aside(context: CommitContext, name: Identifier) -> None:
    """A tool drops the name that it gave the old table, so nobody else may take that name meanwhile."""
    key = identifiers.key(name)
    with context.database.read() as connection:
        renamed = tables.set_aside_in(connection, context.warehouse, key, key)
    for record in renamed:
        if record.rebuild and context.now < record.rebuild.deadline:
            raise ConflictError(
                f"The name {format_name(name)} is in use by a rebuild, until {format_time(record.rebuild.deadline)} "
                "at the latest",
                CONFLICT,
            )


def _start(context: CommitContext, change: PendingDrop | PendingRename) -> Rebuild | None:
    """Returns None unless an engine drops a table or renames it away, and all of its contracts allow a rebuild."""
    record = change.record
    if not context.caller.is_engine or record.kind != "table":
        return None
    if isinstance(change, PendingDrop) and change.unregister:
        return None
    if isinstance(change, PendingRename) and _is_governed(context, change.new_name):
        return None
    with context.database.read() as connection:
        if mirrors.is_upstream(connection, context.warehouse, record.name, record):
            return None  # its other clients could not be shown the old table
        governing = contracts.governing(connection, context.warehouse, record.name)
        old_locations = reservations.held_by(connection, record.id)
    states = [lifecycle.as_of(stored.state, context.now) for stored in governing]
    windows = [
        (contract.id, promises.rebuild_window or 0)
        for state in states
        for contract in state.contracts
        if state.binding and (promises := contract.table(record.name))
    ]
    if not (window := min((window for _, window in windows), default=0)):
        return None
    return Rebuild(
        holder=context.caller.identity,
        actor=context.caller.actor,
        deadline=context.now + window,
        contracts=tuple(dict(windows)),
        old_locations=tuple(sorted(old_locations)),
        renamed_to=change.new_name if isinstance(change, PendingRename) else None,
        purge=isinstance(change, PendingDrop) and change.purge,
    )


def _purge_warning(record: TableRecord, rebuild: Rebuild) -> str:
    """A tool that chose the table's location, and drops it without a purge, probably deletes the files itself."""
    is_own_location = any(location.endswith(f"-{record.uuid}") for location in rebuild.old_locations)
    return "" if rebuild.renamed_to or rebuild.purge or is_own_location else CLIENT_PURGE_WARNING


def _give_up(
    context: CommitContext, record: TableRecord, event: Literal["cancelled", "expired"]
) -> PendingRebuild:
    try:
        context.warehouse.store.open(record.metadata_location).close()
    except MissingFileError:
        warning = "A client deleted the old table's files, so it cannot be read until it is rebuilt again."
        return PendingRebuild(record, None, event, warning=warning)
    return PendingRebuild(record, None, event)


def _is_governed(context: CommitContext, name: Identifier) -> bool:
    with context.database.read() as connection:
        return bool(contracts.versions(connection, context.warehouse, name))


def _during_rebuild(
    context: CommitContext, seen: TableRecord, rebuild: Rebuild, change: PendingChange
) -> list[Claimed]:
    record = seen.stored or seen
    if context.now >= rebuild.deadline:
        raise OverdueRebuildError(record)

    def record_only(new: Rebuild) -> list[Claimed]:
        return [(PendingRebuild(record, new), LocationClaim())]

    match change:
        case NoChange():
            return [(NoChange(record, change.file), LocationClaim())]
        case PendingUpdate(action="pinned"):
            return [(change, LocationClaim())]
        case _ if seen.stored is None:
            raise ConflictError(
                f"{format_name(record.name)} is being rebuilt by {rebuild.actor}, and takes no other change until "
                f"that ends, by {format_time(rebuild.deadline)}. "
                f"Its owner can end it now: lakepact table cancel-rebuild {format_name(record.name)}",
                CONFLICT,
            )
        case PendingUpdate() if seen.is_replacement:
            context.find(seen.name, "own")
            return _arrive(context, record, change.after, change.file, location_checks.check(context, change))
        case PendingDrop(unregister=False) if seen.is_replacement:
            return record_only(replace(rebuild, new_uuid=None, new_metadata_location=None))
        case PendingDrop(unregister=False):
            return record_only(replace(rebuild, renamed_to=None, purge=change.purge))
        case PendingRename() if seen.is_replacement:
            # The tool's last run built an empty table, and this run starts by setting it aside.
            is_elsewhere = identifiers.key(change.new_name) != identifiers.key(record.name)
            if is_elsewhere and not rebuild.renamed_to and not _is_governed(context, change.new_name):
                return record_only(
                    replace(rebuild, new_uuid=None, new_metadata_location=None, renamed_to=change.new_name)
                )
        case PendingRename():
            if identifiers.key(change.new_name) == identifiers.key(record.name):
                return [(PendingRebuild(record, None, "cancelled"), LocationClaim())]
            if not _is_governed(context, change.new_name):
                return record_only(replace(rebuild, renamed_to=change.new_name))
    raise ConflictError(
        f"{format_name(seen.name)} is part of your rebuild of {format_name(record.name)}, "
        "and cannot be changed in this way until the rebuild ends. "
        f"To end it now: lakepact table cancel-rebuild {format_name(record.name)}",
        CONFLICT,
    )


def _create(
    context: CommitContext, record: TableRecord, change: PendingCreate | PendingAssetCreate
) -> list[Claimed]:
    rebuild = record.rebuild
    assert rebuild is not None
    if isinstance(change, PendingAssetCreate) or change.kind != "table":
        raise _only_a_table(record)
    claim = location_checks.check(context, replace(change, table_id=record.id))
    if change.file and is_registration(change):
        if rebuild.purge and reservations.covers(rebuild.old_locations, change.file.location):
            # The tool asked for these files to be deleted, and finds them only because readers still need them.
            # dlt registers whatever metadata is left in a table's folder, and would then append to the old rows.
            return _arrive(context, record, _emptied(change.after), None, claim)
        if change.file.location == record.metadata_location:
            return [(PendingRebuild(record, None, "cancelled", change.after, change.file), LocationClaim())]
    return _arrive(context, record, change.after, change.file, claim)


def _rename_in(context: CommitContext, record: TableRecord, change: PendingRename) -> list[Claimed]:
    """The renamed table gives up its row, and its metadata and its locations pass to the table that is rebuilt."""
    if change.kind != "table" or change.file is None:
        raise _only_a_table(record)
    with context.database.read() as connection:
        claim = LocationClaim(frozenset(reservations.held_by(connection, change.record.id)))
    absorbed = PendingDrop(change.record, absorbed_by=record)
    return [(absorbed, LocationClaim()), *_arrive(context, record, change.file.table, change.file, claim)]


def _only_a_table(record: TableRecord) -> ConflictError:
    return ConflictError(
        f"{format_name(record.name)} is being rebuilt, and only a table can replace it", CONFLICT
    )


def _arrive(
    context: CommitContext, record: TableRecord, new: Table, file: MetadataFile | None, claim: LocationClaim
) -> list[Claimed]:
    """The new table takes over if it has rows. An empty one waits for them."""
    if _has_rows(context, record, new, claim):
        return _swap(context, record, new, claim)
    old_file = _read(context, record)
    return [
        (PendingRebuild(record, record.rebuild, "", new, file, old_file.table if old_file else None), claim)
    ]


def _swap(context: CommitContext, record: TableRecord, new: Table, claim: LocationClaim) -> list[Claimed]:
    assert record.rebuild is not None
    old_file = _read(context, record)
    old_id = table_ids.derive(record.id, "old")
    name = record.rebuild.renamed_to
    backup: list[Claimed] = []
    if name and old_file and _is_free(context, name):
        backup.append(
            (PendingCreate("table", name, old_id, old_file.table, old_file, "replaced"), LocationClaim())
        )
    new_locations = claim.locations | reservations.validate(
        context.warehouse, reservations.declared_locations(new)
    )
    new_locations |= _old_locations_in_use(context, record, new, claim)
    before = old_file.table if old_file else None
    change = PendingReplace(
        record, before, _as_first_version(new), new_locations, old_id, keeps_old=bool(backup)
    )
    return [*backup, (change, claim)]


def _as_first_version(table: Table) -> Table:
    """Hides the states that the new table went through.

    If a table was updated after a DuckDB transaction began, DuckDB looks for an earlier state in the metadata log.
    A log in which it finds none is an internal error, which ends its session.
    """
    return Table(table.metadata | {"metadata-log": []})


def _is_free(context: CommitContext, name: Identifier) -> bool:
    with context.database.read() as connection:
        has_namespace = namespaces.lookup(connection, context.warehouse, name[:-1]) is not None
    is_taken = context.tables.lookup(context.warehouse, name) is not None
    return has_namespace and not is_taken and not _is_governed(context, name)


def _read(context: CommitContext, record: TableRecord) -> MetadataFile | None:
    """Returns None if a client has deleted the table's files."""
    if context.warehouse.store.has_lost(record.metadata_location):
        return None
    try:
        return context.metadata_file(record)
    except DamagedMetadataError:
        return None


def _snapshot_files(
    context: CommitContext, record: TableRecord, table: Table, claim: LocationClaim
) -> SnapshotFiles:
    reader = context.tables.file_reader(context.warehouse, record.id, claim.locations)
    return SnapshotFiles(reader, table, Budget(_MAX_BYTES, _MAX_SECONDS), lambda _, read: read(), ())


def _old_locations_in_use(
    context: CommitContext, record: TableRecord, new: Table, claim: LocationClaim
) -> set[str]:
    """Returns the old table's locations from which the new one has taken files, as `add_files` does."""
    assert record.rebuild is not None
    snapshot = _snapshot_files(context, record, new, claim)
    in_use = set()
    with suppress(*NO_ANSWER):
        for manifest in snapshot.manifests:
            for folder in {file.path.rpartition("/")[0] for file in snapshot.files(manifest)}:
                in_use |= {
                    old
                    for old in record.rebuild.old_locations
                    if reservations.covers_if_valid({old}, f"{folder}/file")
                }
    return in_use


def _has_rows(context: CommitContext, record: TableRecord, table: Table, claim: LocationClaim) -> bool:
    """A table that cannot be read counts as having rows, so that the data checks report it."""
    snapshot = _snapshot_files(context, record, table, claim)
    with suppress(*NO_ANSWER):
        if not snapshot.has_deletes:
            return snapshot.rows_in_files != 0
        from lakepact_iceberg.scan.changes import RowsOnlyIn  # it imports Arrow

        return RowsOnlyIn(snapshot, None).count > 0
    return True


def _emptied(table: Table) -> Table:
    history = ("snapshots", "snapshot-log", "metadata-log", "statistics", "partition-statistics")
    no_snapshot = None if table.format_version >= 3 else -1
    fresh: Json = {"table-uuid": str(uuid.uuid4()), "refs": {}, "current-snapshot-id": no_snapshot}
    return Table(table.metadata | {key: [] for key in history} | fresh)
