"""The operations that bring a table back: to an earlier version, or after a drop."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import TypeAdapter

from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import (
    NoChange,
    PendingAssetCreate,
    PendingChange,
    PendingCreate,
    PendingUpdate,
)
from lakepact_catalog.model.records import DroppedTable, TableRecord
from lakepact_catalog.store import dropped_tables, gc_leases, pins, reservations, table_history
from lakepact_common import durations
from lakepact_common.errors import BadRequestError, ConflictError, NotFoundError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, format_name
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.metadata import table_builder, updates
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.requests import CommitTableRequest
from lakepact_iceberg.metadata.table import NAME_MAPPING, Table

_UPDATES = TypeAdapter(list[updates.TableUpdate])
# Each list in the metadata, the id of its items, the field that selects one, and the update that sets that field.
_LAYOUT = (
    ("schemas", "schema-id", "current-schema-id", "set-current-schema", "schema-id"),
    ("partition-specs", "spec-id", "default-spec-id", "set-default-spec", "spec-id"),
    ("sort-orders", "order-id", "default-sort-order-id", "set-default-sort-order", "sort-order-id"),
)


def stale_restore(name: Identifier) -> ConflictError:
    return ConflictError(
        f"{format_name(name)} has changed since that preview, so nothing was restored.", "StaleStateException"
    )


@dataclass(frozen=True, slots=True)
class Restore:
    """Restores the schema, the layout and `main` of an earlier version. Other branches, tags and properties stay."""

    name: Identifier
    to: str  # a metadata file, a version number of the history, a time, or an age
    expected_location: str | None = None  # the metadata file that the table must still be at

    def propose(self, context: CommitContext) -> PendingChange:
        record, file = context.load_for_write(self.name, "table")
        if self.expected_location not in (None, record.metadata_location):
            raise stale_restore(record.name)
        earlier = self._read_earlier_version(context, record, file.table)
        if earlier.uuid != file.table.uuid:
            raise BadRequestError(
                f"That version belongs to another table, not to the current {format_name(record.name)}"
            )
        base = dict(file.table.metadata)
        table_updates = [*_restore_layout(base, earlier), _restore_main(context, record, base, earlier)]
        if NAME_MAPPING in earlier.properties:
            table_updates.append(
                {"action": "set-properties", "updates": {NAME_MAPPING: earlier.properties[NAME_MAPPING]}}
            )
        request = CommitTableRequest.model_validate({"updates": table_updates})
        metadata = table_builder.apply_updates(base, file.location, request.updates, context.now_ms)
        if metadata is base:
            return NoChange(record, file)
        # No file that `main` holds is newer than its schema, but a file on another branch might be.
        has_other_branches = any(
            ref["type"] == "branch" and name != "main" for name, ref in metadata["refs"].items()
        )
        # No update can put back a snapshot or a schema under its old id.
        whole = request if base == file.table.metadata else None
        return PendingUpdate(
            record, file.table, Table(metadata), None, "restored", not has_other_branches, whole
        )

    def _read_earlier_version(self, context: CommitContext, record: TableRecord, current: Table) -> Table:
        location = self.to if "/" in self.to else self._find_in_history(context, record, current)
        with context.database.read() as connection:
            table_locations = reservations.held_by(connection, record.id)
        if not reservations.covers(table_locations, location):
            raise BadRequestError(f"{location} is not a file of {format_name(record.name)}")
        try:
            file = MetadataFile.read(location, context.warehouse.store.read(location))
        except MissingFileError:
            raise ConflictError(
                f"That version cannot be restored: its metadata file {location} is gone"
            ) from None
        file.check(is_view=False)
        return file.table

    def _find_in_history(self, context: CommitContext, record: TableRecord, current: Table) -> str:
        logged = []
        with context.database.read() as connection:
            if self.to.isascii() and self.to.isdecimal() and len(self.to) < 8:
                version = table_history.by_version(connection, record.id, int(self.to))
            else:
                at = _parse_time(self.to, context.now)
                version = table_history.as_of(connection, record.id, at)
                # A table that was imported has versions from before its history here.
                logged = [
                    item for item in current.metadata["metadata-log"] if item["timestamp-ms"] <= at * 1000
                ]
            rebuilt = table_history.latest(connection, record.id, "rebuilt")
        if version and rebuilt and version.id < rebuilt.id:
            raise ConflictError(
                f"That version is from before {format_name(record.name)} was rebuilt. "
                f"To recover the old table: lakepact table undrop {format_name(record.name)} --as NAME"
            )
        if version:
            return version.metadata_location
        if logged:
            return str(logged[-1]["metadata-file"])
        raise NotFoundError("Version", f"{self.to}. See: lakepact table history")


@dataclass(frozen=True, slots=True)
class Undrop:
    name: Identifier  # the name that it comes back under
    dropped: DroppedTable

    def propose(self, context: CommitContext) -> PendingChange:
        record = self.dropped.record
        with context.database.read() as connection:
            (securable,) = dropped_tables.securables(connection, context.warehouse, [self.dropped])
        context.access.require(context.caller.principal, "own", securable)
        name = context.allocate_table(record.kind, self.name).name
        with context.database.read() as connection:
            if not dropped_tables.by_ids(connection, [record.id]):
                raise ConflictError(f"{format_name(record.name)} has just been purged or undropped")
        if record.asset:
            return PendingAssetCreate(record.kind, name, record.id, record.asset, record)
        location = record.metadata_location
        try:
            file = MetadataFile.read(location, context.warehouse.store.read(location))
        except MissingFileError:
            raise ConflictError(
                f"The table cannot be undropped: its metadata file {location} is gone"
            ) from None
        _check_files_exist(context, record, file.table)
        if unpinned := _without_released_pins(context, file):
            return PendingCreate(record.kind, name, record.id, unpinned, None, "undropped", record)
        return PendingCreate(record.kind, name, record.id, file.table, file, "undropped", record)


def _restore_layout(base: Json, earlier: Table) -> list[Json]:
    """Puts the earlier schemas, specs and sort orders back into `base`, and returns the updates that select them."""
    table_updates = []
    for collection, id_key, selector, action, action_key in _LAYOUT:
        present = {item[id_key]: item for item in base[collection]}
        needed = [earlier.schema] if collection == "schemas" else earlier.metadata[collection]
        if any(present.get(item[id_key], item) != item for item in needed):
            raise ConflictError(f"The ids of that version's {collection} have since been reused")
        if removed := [item for item in earlier.metadata[collection] if item[id_key] not in present]:
            base[collection] = [*base[collection], *removed]
        table_updates.append({"action": action, action_key: earlier.metadata[selector]})
    return table_updates


def _restore_main(context: CommitContext, record: TableRecord, base: Json, earlier: Table) -> Json:
    """Puts the earlier head back into `base` if it has expired, and returns the update that moves `main` to it."""
    if earlier.main is None:
        return {"action": "remove-snapshot-ref", "ref-name": "main"}
    snapshot_id = earlier.main["snapshot-id"]
    if all(snapshot["snapshot-id"] != snapshot_id for snapshot in base["snapshots"]):
        with context.database.read() as connection:
            gc_leases.check_none(connection, record, context.now)
        base["snapshots"] = sorted(
            [*base["snapshots"], earlier.main], key=lambda snapshot: snapshot["timestamp-ms"]
        )
    _check_files_exist(context, record, earlier)
    ref = base["refs"].get("main", {"type": "branch"})
    return {"action": "set-snapshot-ref", "ref-name": "main", **ref, "snapshot-id": snapshot_id}


def _without_released_pins(context: CommitContext, file: MetadataFile) -> Table | None:
    """Removes the pins of runs that were released while the table was dropped. Returns None if there are none."""
    metadata = file.table.metadata
    tags = {name for name in metadata.get("refs", {}) if name.startswith(pins.PIN_PREFIX)}
    with context.database.read() as connection:
        released = tags - pins.active(connection, context.warehouse, tags)
    if not released:
        return None
    removals = _UPDATES.validate_python(
        [{"action": "remove-snapshot-ref", "ref-name": tag} for tag in released]
    )
    return Table(table_builder.apply_updates(metadata, file.location, removals, context.now_ms))


def _check_files_exist(context: CommitContext, record: TableRecord, table: Table) -> None:
    """Checks that the files of `main` exist. It lists the table's locations once, instead of opening every file."""
    if table.is_view or table.main is None:
        return
    reader = context.tables.file_reader(context.warehouse, record.id)
    with context.database.read() as connection:
        table_locations = reservations.held_by(connection, record.id)
    present = {
        file.location for location in table_locations for file in context.warehouse.store.list(location)
    }
    try:
        for manifest in manifests.read_list(reader, table.main):
            for path in manifests.read_paths(reader, manifest):
                if locations.resolve(path) not in present:
                    reader.open(path).close()
    except MissingFileError as error:
        raise ConflictError(f"That version cannot be restored: its file {error} is gone") from None
    except (UnreadableFileError, InconclusiveError) as error:
        raise ConflictError(f"That version's files cannot be checked: {error}") from None


def _parse_time(text: str, now: float) -> float:
    with suppress(ValueError):
        parsed = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    with suppress(ValueError):
        return now - durations.parse_duration(text.removesuffix("ago").strip())
    forms = "a metadata file, a version number, a time like 2026-03-01T12:00:00Z, or an age like 2h"
    raise BadRequestError(f"{text[:200]!r} is not {forms}")
