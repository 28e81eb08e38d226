"""The operations on tables and views. Each one proposes a change, and makes none itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from lakepact_catalog.commit import rebasing, view_owners
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import (
    NoChange,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRename,
    PendingUpdate,
    update_or_no_change,
)
from lakepact_catalog.model.identifiers import key, plain
from lakepact_catalog.model.records import TableKind, TableRecord, Warehouse
from lakepact_catalog.store import gc_leases, pins, tables
from lakepact_catalog.store.pins import PIN_PREFIX
from lakepact_catalog.store.unverified import VerifiedPoint
from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
)
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.metadata import requests, requirements, table_builder, updates, view_builder
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table


class Operation(Protocol):
    @property
    def name(self) -> Identifier: ...

    def propose(self, context: CommitContext) -> PendingChange:
        """Checks the caller's privileges and the table's state. It runs again if the commit loses a race."""


@dataclass(frozen=True, slots=True)
class Create:
    name: Identifier
    request: requests.CreateTableRequest | requests.CreateViewRequest

    def propose(self, context: CommitContext) -> PendingCreate:
        kind: TableKind = "table" if isinstance(self.request, requests.CreateTableRequest) else "view"
        new = context.allocate_table(kind, self.name)
        if isinstance(self.request, requests.CreateTableRequest):
            metadata = table_builder.create(self.request, new.uuid, new.default_location, context.now_ms)
        else:
            metadata = view_builder.create(self.request, new.uuid, new.default_location, context.now_ms)
            view_owners.check(context, Table(metadata))
        return PendingCreate(kind, new.name, new.table_id, Table(metadata), request=self.request)


@dataclass(frozen=True, slots=True)
class UpdateTable:
    name: Identifier
    request: requests.CommitTableRequest

    def propose(self, context: CommitContext) -> PendingChange:
        asserts_create = [isinstance(item, requirements.AssertCreate) for item in self.request.requirements]
        if not any(asserts_create):
            record, file = context.load_for_write(self.name, "table")
            request = rebasing.up_to_date(context, record, file.table, self.request)
            return _update_table(context, record, file, request)
        if not all(asserts_create):
            raise BadRequestError("Invalid create requirements: assert-create cannot be joined by others")
        return self._finish_staged_create(context)

    def _finish_staged_create(self, context: CommitContext) -> PendingCreate:
        context.parent_namespace(self.name)
        existing = context.lookup(self.name)
        if existing and existing.kind == "table":
            raise ConflictError(f"Requirement failed: table already exists: {plain(self.name)}")
        new = context.allocate_table("table", self.name)
        format_versions = (
            update.format_version
            for update in self.request.updates
            if isinstance(update, updates.UpgradeFormatVersion)
        )
        empty = table_builder.empty(
            next(format_versions, table_builder.DEFAULT_FORMAT), str(new.uuid), new.default_location
        )
        metadata = table_builder.apply_updates(empty, None, self.request.updates, context.now_ms)
        return PendingCreate("table", new.name, new.table_id, Table(metadata), request=self.request)


@dataclass(frozen=True, slots=True)
class InternalUpdate:
    """A commit by the catalog itself, whose updates are worked out from the table as it is at that moment."""

    name: Identifier
    table_id: str
    updates: Callable[[Table], list[Json]]
    action: str

    def propose(self, context: CommitContext) -> PendingChange:
        record, file = context.load_for_write(self.name, "table")
        if record.id != self.table_id:
            raise ConflictError(f"{plain(self.name)} is now another table")
        request = requests.CommitTableRequest.model_validate({"updates": self.updates(file.table)})
        return _update_table(context, record, file, request, self.action)


@dataclass(frozen=True, slots=True)
class UpdateView:
    name: Identifier
    request: requests.CommitViewRequest

    def propose(self, context: CommitContext) -> PendingChange:
        record, file = context.load_for_write(self.name, "view")
        requirements.check(self.request.requirements or (), file.table.metadata)
        metadata = view_builder.apply_updates(file.table.metadata, self.request.updates, context.now_ms)
        view_owners.check(context, Table(metadata))
        return update_or_no_change(record, file, metadata, self.request)


@dataclass(frozen=True, slots=True)
class Register:
    name: Identifier
    kind: TableKind
    metadata_location: str
    overwrite: bool = False

    def propose(self, context: CommitContext) -> PendingChange:
        # Registering can read any file in the warehouse.
        context.access.require(context.caller.principal, "own", context.warehouse.securable)
        record = context.lookup(self.name)
        if self.overwrite and record and record.kind == self.kind:
            return self._overwrite(context, context.find(self.name, "own", self.kind))
        new = context.allocate_table(self.kind, self.name)
        file = read_for_registration(context.warehouse, self.metadata_location, self.kind)
        return PendingCreate(self.kind, new.name, new.table_id, file.table, file, "registered")

    def _overwrite(self, context: CommitContext, record: TableRecord) -> PendingChange:
        current = context.metadata_file(record)
        if self.metadata_location == record.metadata_location:
            return NoChange(record, current)
        with context.database.read() as connection:
            gc_leases.check_none(connection, record, context.now)
        file = read_for_registration(context.warehouse, self.metadata_location, self.kind)
        _check_pins(context, record, current.table.metadata, file.table.metadata)
        return PendingUpdate(record, current.table, file.table, file, "registered")


@dataclass(frozen=True, slots=True)
class Rename:
    name: Identifier
    kind: TableKind
    to: Identifier

    def propose(self, context: CommitContext) -> PendingRename:
        namespace = context.parent_namespace(self.to)
        record = context.find(self.name, "own", self.kind)
        new_name = (*namespace.name, self.to[-1])
        existing = context.lookup(self.to)
        is_change_of_case = new_name != record.name and key(new_name) == key(record.name)
        if existing and not is_change_of_case:
            raise AlreadyExistsError(
                f"Cannot rename {plain(self.name)} to {plain(self.to)}. {existing.kind.title()} already exists"
            )
        return PendingRename(record, new_name, None if record.asset else context.metadata_file(record))


@dataclass(frozen=True, slots=True)
class Drop:
    name: Identifier
    kind: TableKind
    purge: bool = False
    unregister: bool = False
    expected_location: str | None = None  # the metadata file that the table must still be at

    def propose(self, context: CommitContext) -> PendingDrop:
        record = context.find(self.name, "own", self.kind)
        if self.expected_location not in (None, record.metadata_location):
            raise ConflictError(f"Table {plain(record.name)} is no longer at the expected metadata file")
        file = context.metadata_file(record) if self.unregister else None
        return PendingDrop(record, self.purge, self.unregister, file)


@dataclass(frozen=True, slots=True)
class PinSnapshot:
    """Tags the head of a branch for a run, or removes the tag. Every engine's expiry spares a tagged snapshot."""

    name: Identifier
    run_id: str
    release: bool = False
    branch: str = "main"
    at: VerifiedPoint | None = None  # a snapshot to tag in place of the head

    def propose(self, context: CommitContext) -> PendingChange:
        record = context.find(self.name, "read")
        if record.asset:  # the run only records its version
            return NoChange(record, None)
        file = context.metadata_file(tables.expect(record, "table", self.name))
        head = file.table.metadata["refs"].get(self.branch)
        if head is None and self.branch != "main":
            raise NotFoundError("Branch", f"{self.branch} of {plain(record.name)}")
        if self.at:
            head = None if self.at.snapshot_id is None else file.table.snapshot(self.at.snapshot_id)
        tag = {"ref-name": PIN_PREFIX + self.run_id}
        ref_updates: list[updates.TableUpdate] = []
        if self.release:
            ref_updates.append(
                updates.RemoveSnapshotRef.model_validate({"action": "remove-snapshot-ref", **tag})
            )
        elif head:
            ref = {"action": "set-snapshot-ref", "type": "tag", "snapshot-id": head["snapshot-id"]}
            ref_updates.append(updates.SetSnapshotRef.model_validate(ref | tag))
        metadata = table_builder.apply_updates(
            file.table.metadata, file.location, ref_updates, context.now_ms
        )
        request = requests.CommitTableRequest(updates=ref_updates)
        return update_or_no_change(record, file, metadata, request, "pinned")


def read_for_registration(warehouse: Warehouse, location: str, kind: TableKind) -> MetadataFile:
    try:
        file = MetadataFile.read(location, warehouse.store.read(location))
    except MissingFileError:
        raise BadRequestError(f"There is no metadata file at {location}") from None
    file.check(is_view=kind == "view")
    return file


def _update_table(
    context: CommitContext,
    record: TableRecord,
    file: MetadataFile,
    request: requests.CommitTableRequest,
    action: str = "",
) -> PendingChange:
    before = file.table.metadata
    requirements.check(request.requirements, before)
    after = table_builder.apply_updates(before, file.location, request.updates, context.now_ms)
    _check_pins(context, record, before, after)
    return update_or_no_change(
        record, file, after, request, action, table_builder.replaces(request.updates, before, after)
    )


def _check_pins(context: CommitContext, record: TableRecord, before: Json, after: Json) -> None:
    """Refuses a commit that moves or removes the tag of a run that is not released, or that adds such a tag."""
    old_refs = before.get("refs", {})
    new_refs = after.get("refs", {})
    touched = [
        name for name in old_refs if name.startswith(PIN_PREFIX) and new_refs.get(name) != old_refs[name]
    ]
    if touched:
        with context.database.read() as connection:
            active = pins.active(connection, context.warehouse, touched)
        if active:
            tag = min(active)
            run_id = tag.removeprefix(PIN_PREFIX)
            raise ForbiddenError(
                f"Snapshot {old_refs[tag]['snapshot-id']} of {plain(record.name)} is pinned by run {run_id}. "
                f"To let it go: lakepact run release {run_id}"
            )
    if any(name.startswith(PIN_PREFIX) for name in new_refs.keys() - old_refs.keys()):
        raise BadRequestError(f"Only runs make tags that start with {PIN_PREFIX}")
