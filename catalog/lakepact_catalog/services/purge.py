"""Deletes a dropped table's files, in a way that survives a crash of the server.

A location that the catalog chose for the table is deleted whole. In one that a client chose, other files may
live, so only the files that the table refers to are deleted. Nothing outside the table's own locations is ever
touched, and nothing at all is deleted if the metadata cannot be read.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit import event_fields
from lakepact_catalog.commit.gateway import shared_files
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.model import privileges, table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import dropped_tables, pins, reservations
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.durations import DAY
from lakepact_common.errors import (
    BadRequestError,
    ConcurrentModificationError,
    RateLimitedError,
    UnavailableError,
)
from lakepact_common.iterables import chunks
from lakepact_common.logs import logger
from lakepact_common.names import format_name
from lakepact_events.outbox import stream_ends
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import CommitData
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import FileStore, MissingFileError
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import Manifest
from lakepact_iceberg.metadata.builder import bool_property
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

WAIT_SECONDS = 5


class PurgeOutcome(Enum):
    """What became of a dropped table's files. The value says why they are still there."""

    DELETED = None
    KEPT = "Their deletion was not asked for."
    SHARED = "The table has gc.enabled=false, so other tables may share its files."
    IN_USE = "A table of the upstream catalog is in the same location, and may share its files."
    NOT_RESERVED = "Its location overlaps another table's, or is outside the warehouse's roots."
    UNREADABLE = "The table's metadata cannot be read, so it is unknown which files are its own."


@dataclass(frozen=True)
class Purger:
    """Purges what is due. Access was decided when the table was dropped, or when its purge was asked for."""

    log: EventLog
    access: AccessControl
    warehouses: WarehouseStore
    reconciler: Reconciler

    def purge_soon(self, caller: Caller, table_id: str) -> PurgeOutcome | None:
        """A small table is gone on return. For a large one this returns None, so that the client does not time out."""
        outcomes: list[PurgeOutcome] = []
        thread = threading.Thread(
            target=lambda: outcomes.extend(self.purge_due(caller, table_id)), daemon=True
        )
        thread.start()
        thread.join(WAIT_SECONDS)
        return outcomes[0] if outcomes else None

    def purge_due(self, caller: Caller, table_id: str | None = None) -> list[PurgeOutcome]:
        """Purges one dropped table, or all whose grace period has ended. Purging a table twice does no harm."""
        with self.log.database.read() as connection:
            due = dropped_tables.due(connection, self.log.clock(), table_id)
        outcomes = []
        for dropped in due:
            record = dropped.record
            warehouse = self.warehouses.by_id(dropped.warehouse_id)
            if warehouse and self._postpone_if_needed(warehouse, record):
                continue
            with self.log.database.write() as connection:
                with_files = dropped_tables.begin_purge(connection, record.id, self.log.clock())
                table_locations = reservations.held_by(connection, record.id)
            if warehouse is None or with_files is None:
                continue
            try:
                if not with_files:
                    outcome = PurgeOutcome.KEPT
                elif not (table_locations or record.asset or table_ids.is_old_version(record.id)):
                    outcome = PurgeOutcome.NOT_RESERVED  # only an upstream catalog allows such a table
                elif shared_files.exist(self.reconciler, warehouse, record):
                    outcome = PurgeOutcome.IN_USE
                else:
                    outcome = _delete_files(warehouse.store, record, table_locations)
                with suppress(ConcurrentModificationError):
                    self._delete_records(caller, warehouse, record, outcome)
                outcomes.append(outcome)
            except (UnavailableError, RateLimitedError) as error:
                logger.warning("a purge will be tried again", cause=error.message)
        return outcomes

    def runs_that_need(self, warehouse: Warehouse, record: TableRecord) -> list[str]:
        """Returns the runs that keep a version from being purged, if a rebuild and not its owner dropped it."""
        if not table_ids.is_old_version(record.id):
            return []
        try:
            file = MetadataFile.read(record.metadata_location, warehouse.store.read(record.metadata_location))
        except (MissingFileError, BadRequestError):
            return []
        with self.log.database.read() as connection:
            active = pins.active(connection, warehouse, file.table.metadata["refs"])
        return sorted(tag.removeprefix(pins.PIN_PREFIX) for tag in active)

    def _postpone_if_needed(self, warehouse: Warehouse, record: TableRecord) -> bool:
        try:
            if not self.runs_that_need(warehouse, record):
                return False
        except UnavailableError as error:
            logger.warning("a purge will be tried again", cause=error.message)
            return True
        with self.log.database.write() as connection:
            dropped_tables.postpone(connection, record.id, self.log.clock() + DAY)
        return True

    def _delete_records(
        self, caller: Caller, warehouse: Warehouse, record: TableRecord, outcome: PurgeOutcome
    ) -> None:
        securable = privileges.table(warehouse.securable, record.name, record.id)
        with self.log.transaction() as transaction:
            connection = transaction.connection
            dropped_tables.remove(connection, record.id, begun=True)
            reservations.release(connection, record.id)
            dropped_tables.delete_traces(connection, securable)
            self.access.authorizer.remove_all(connection, securable)
            stream_ends.mark(connection, record.uuid, self.log.clock())
            data = CommitData(
                **event_fields.about(warehouse, record.name, caller, record.id),
                table_uuid=record.uuid,
                purged=outcome is PurgeOutcome.DELETED,
                reason=outcome.value,
                deed="replaced" if table_ids.is_old_version(record.id) else None,
            )
            transaction.emit(f"{record.kind}.purged", record.uuid, format_name(record.name), data)


def _delete_files(store: FileStore, record: TableRecord, table_locations: set[str]) -> PurgeOutcome:
    """The metadata file goes last, so that after a crash the other files can still be found."""
    exclusive = {
        location for location in table_locations if record.asset or location.endswith(f"-{record.uuid}")
    }
    if not record.asset:
        try:
            table = MetadataFile.read(record.metadata_location, store.read(record.metadata_location)).table
            if not bool_property(table.properties, "gc.enabled", default=True):
                return PurgeOutcome.SHARED
            reachable = _reachable_files(store, table) if table_locations - exclusive else []
        except MissingFileError:  # an earlier attempt may have finished, and died before it could say so
            has_files = any(next(store.list(location), None) for location in table_locations)
            return PurgeOutcome.DELETED if table_locations and not has_files else PurgeOutcome.UNREADABLE
        except (
            BadRequestError,
            UnreadableFileError,
            InconclusiveError,
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
        ):
            return PurgeOutcome.UNREADABLE
        store.delete([file for file in reachable if reservations.covers_if_valid(table_locations, file)])
        metadata_file = locations.resolve(record.metadata_location)
        for page in chunks(file.location for location in exclusive for file in store.list(location)):
            store.delete([file for file in page if file != metadata_file])
        if reservations.covers_if_valid(table_locations, metadata_file):
            store.delete([metadata_file])
    for location in exclusive:
        store.clear(location)
    return PurgeOutcome.DELETED


def _reachable_files(store: FileStore, table: Table) -> list[str]:
    """Lists data files first. A manifest or a manifest list that is gone has been purged already."""
    by_path: dict[str, Manifest] = {}
    for snapshot in table.snapshots:
        with suppress(MissingFileError):
            by_path |= {manifest.path: manifest for manifest in manifests.read_list(store, snapshot)}
    content_files: dict[str, None] = {}
    for manifest in by_path.values():
        with suppress(MissingFileError):
            content_files |= dict.fromkeys(manifests.read_paths(store, manifest))
    old_metadata = [item["metadata-file"] for item in table.metadata.get("metadata-log", ())]
    return [*content_files, *by_path, *reservations.new_files(None, table), *old_metadata]
