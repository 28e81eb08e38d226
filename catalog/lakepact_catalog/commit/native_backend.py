"""The backend for tables that the catalog owns: it writes their metadata files and swaps their pointers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import assert_never

from sqlalchemy import Connection

from lakepact_catalog.commit import location_checks, rebuild_records
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import (
    CommitResult,
    NoChange,
    PendingAssetCreate,
    PendingAssetUpdate,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRebuild,
    PendingRename,
    PendingReplace,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.model import identifiers, privileges, table_ids
from lakepact_catalog.model.records import DroppedTable, TableRecord, Warehouse
from lakepact_catalog.store import (
    check_results,
    dropped_tables,
    policies,
    reservations,
    tables,
    unverified,
)
from lakepact_common.errors import (
    CatalogError,
    ConcurrentModificationError,
    DuplicateRequestError,
    OutcomeUnknownError,
)
from lakepact_common.json_types import Json
from lakepact_iceberg.io import locations
from lakepact_iceberg.metadata.builder import bool_property
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True)
class NativeBackend:
    drop_grace: float  # for how many seconds a dropped table can be brought back

    @contextmanager
    def prepare(
        self, context: CommitContext, changes: Sequence[PendingChange]
    ) -> Iterator[list[CommitResult]]:
        """Writes the metadata files. They are deleted again only if it is certain that the commit was not made."""
        written: list[str] = []
        try:
            yield [_prepare(context, change, written) for change in changes]
        except OutcomeUnknownError:
            raise  # a pointer may name the files
        except (ConcurrentModificationError, DuplicateRequestError, CatalogError):
            with suppress(CatalogError):
                context.warehouse.store.delete(written)
            raise

    def apply(self, connection: Connection, context: CommitContext, result: CommitResult) -> None:
        """Within the transaction, changes the table's row. Raises ConcurrentModificationError if it has moved."""
        match change := result.change:
            case PendingUpdate():
                tables.swap(connection, change.record, result.record)
            case PendingAssetUpdate():
                tables.swap_asset(connection, change.record, change.asset)
            case PendingCreate() | PendingAssetCreate():
                _add(connection, context, result.record, is_undrop=change.undrop_of is not None)
                if change.undrop_of:
                    context.tag_keeper(connection).move(change.undrop_of, change.name)
                elif isinstance(change, PendingCreate) and change.file:
                    context.tag_keeper(connection).register(result.record)
            case PendingRename():
                tables.rename(connection, context.warehouse, change.record, change.new_name)
                keeper = context.tag_keeper(connection)
                keeper.leave_name(change.record)
                keeper.move(change.record, change.new_name)
                unverified.forget(connection, change.table_id)  # the old name's contracts no longer apply
                if identifiers.key(change.new_name) != identifiers.key(change.name):
                    check_results.forget(connection, change.table_id, context.now)
            case PendingDrop(absorbed_by=TableRecord() as into):
                rebuild_records.absorb(connection, context, change.record, into)
            case PendingDrop():
                self._drop(connection, context, change)
            case PendingRebuild():
                rebuild_records.record_step(connection, context, change, result.record)
            case PendingReplace():
                rebuild_records.replace_table(connection, context, change, result.record, self.drop_grace)
            case NoChange():
                tables.lock_unchanged(connection, change.record)
            case _:
                assert_never(change)

    def after_commit(self, context: CommitContext, result: CommitResult) -> None:
        """Does what may be lost without harm. It must not fail, since the commit stands."""
        change = result.change
        if isinstance(change, PendingCreate | PendingUpdate | PendingReplace) and result.file:
            context.tables.add_to_cache(result.record.id, result.record.version, result.file)
        delete_old_metadata_files(context.warehouse, change)

    def _drop(self, connection: Connection, context: CommitContext, change: PendingDrop) -> None:
        record = change.record
        tables.remove(connection, record)
        context.tag_keeper(connection).drop(record, context.now)
        due = context.now + self.drop_grace
        dropped = DroppedTable(
            record, context.warehouse.id, context.caller.actor, context.now, due, change.purge
        )
        dropped_tables.add(connection, dropped)
        if change.unregister:
            dropped_tables.forget_keep_files(connection, record.id)


def check_policies(connection: Connection, warehouse: Warehouse, change: PendingChange) -> None:
    """Refuses a change that protection or residency forbids. The warehouse must be locked."""
    securable = privileges.table(warehouse.securable, change.name, change.table_id)
    match change:
        case PendingCreate() | PendingAssetCreate():
            policies.check_residency(connection, warehouse, securable)
        case PendingRename():
            renamed = privileges.table(warehouse.securable, change.new_name, change.table_id)
            policies.check_unprotected(connection, securable, renamed)
            policies.check_residency(connection, warehouse, renamed)
        case PendingDrop(absorbed_by=None):
            policies.check_unprotected(connection, securable)


def result_of(context: CommitContext, change: PendingChange) -> CommitResult:
    """Returns what a change gives, if its metadata file exists already."""
    return _prepare(context, change, [])


def _prepare(context: CommitContext, change: PendingChange, written: list[str]) -> CommitResult:
    match change:
        case PendingUpdate():
            old = change.record
            file = change.file or _write_metadata(context, change.after, old, written)
            record = TableRecord(
                old.id,
                old.name,
                old.kind,
                change.after.uuid,
                file.location,
                old.version + 1,
                old.contract_epoch,
            )
            return CommitResult(change, record, file)
        case PendingReplace():
            old = change.record
            file = _write_metadata(context, change.after, _latest(old), written)
            moved = replace(old, uuid=change.after.uuid, metadata_location=file.location, rebuild=None)
            return CommitResult(
                change, replace(moved, version=old.version + 1, contract_epoch=old.contract_epoch + 1), file
            )
        case PendingRebuild():
            return _prepare_rebuild(context, change, written)
        case PendingAssetUpdate():
            return CommitResult(
                change, replace(change.record, version=change.record.version + 1, asset=change.asset), None
            )
        case PendingCreate():
            file = change.file or _write_metadata(context, change.after, change.undrop_of, written)
            return CommitResult(change, _new_record(change, change.after.uuid, file.location, None), file)
        case PendingAssetCreate():
            return CommitResult(
                change, _new_record(change, change.table_id, change.asset["location"], change.asset), None
            )
        case PendingRename():
            epoch = change.record.contract_epoch + 1
            return CommitResult(
                change, replace(change.record, name=change.new_name, contract_epoch=epoch), change.file
            )
        case PendingDrop() | NoChange():
            return CommitResult(change, change.record, change.file)


def _prepare_rebuild(context: CommitContext, change: PendingRebuild, written: list[str]) -> CommitResult:
    rebuild = change.rebuild
    file = change.file
    if rebuild and change.replacement:
        file = file or _write_metadata(context, change.replacement, _latest(change.record), written)
        rebuild = replace(rebuild, new_uuid=change.replacement.uuid, new_metadata_location=file.location)
    return CommitResult(change, replace(change.record, rebuild=rebuild), file)


def _latest(record: TableRecord) -> TableRecord:
    """A rebuilt table's metadata files are numbered on from the old one's, since they may share a folder."""
    return record.replacement or record


def _write_metadata(
    context: CommitContext, table: Table, previous: TableRecord | None, written: list[str]
) -> MetadataFile:
    if previous:
        file = MetadataFile.of(table, previous.metadata_location, context.tables.cached(previous))
    else:
        file = MetadataFile.of(table, None, None)
    context.warehouse.store.write(file.location, file.stored)
    written.append(file.location)
    return file


def _new_record(
    change: PendingCreate | PendingAssetCreate, uuid: str, location: str, asset: Json | None
) -> TableRecord:
    """An undropped table's counters go on from where they were, so that no cache takes it for its old self."""
    version = change.undrop_of.version + 1 if change.undrop_of else 0
    epoch = change.undrop_of.contract_epoch + 1 if change.undrop_of else 0
    return TableRecord(change.table_id, change.name, change.kind, uuid, location, version, epoch, asset)


def _add(connection: Connection, context: CommitContext, record: TableRecord, is_undrop: bool) -> None:
    securable = privileges.table(context.warehouse.securable, record.name, record.id)
    tables.add(connection, context.warehouse, record, context.now)
    if is_undrop:
        dropped_tables.remove(connection, record.id)
    elif not table_ids.source_of(record.id):  # a derived table has the owners of its source
        reservations.release(connection, location_checks.staging_id(context.caller, record.name))
        context.access.grant_ownership(connection, context.caller.principal, securable)


def delete_old_metadata_files(warehouse: Warehouse, change: PendingChange) -> None:
    if not isinstance(change, PendingUpdate) or is_registration(change):
        return
    if not bool_property(change.after.properties, "write.metadata.delete-after-commit.enabled"):
        return
    unlisted = _logged_files(change.before) - _logged_files(change.after)
    with suppress(CatalogError):  # the commit stands, whatever becomes of the old files
        table_locations = set(map(locations.resolve, reservations.declared_locations(change.after)))
        warehouse.store.delete(file for file in unlisted if reservations.covers(table_locations, file))


def _logged_files(table: Table) -> set[str]:
    return {item["metadata-file"] for item in table.metadata.get("metadata-log", ())}
