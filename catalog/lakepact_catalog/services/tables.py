"""Loads, lists and changes Iceberg tables and views."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.storage_access import StorageAccess, StorageDelegation
from lakepact_catalog.commit import location_checks
from lakepact_catalog.commit.append_groups import AppendGroup, WaitingAppend
from lakepact_catalog.commit.operations import Create, Drop, Operation, Register, read_for_registration
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import TableKind, TableRecord, Warehouse
from lakepact_catalog.services.paging import visible_names
from lakepact_catalog.services.purge import Purger
from lakepact_catalog.store import mirrors, reservations
from lakepact_catalog.store.table_versions import VersionedTable, VersionFiles
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_catalog.upstream.catalogs import UpstreamFeatures
from lakepact_common.errors import CatalogError, MetadataFileLostError, OutcomeUnknownError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.metadata_file import MetadataFile


@dataclass(frozen=True, slots=True)
class LoadedTable:
    file: MetadataFile
    storage: Json  # the spec's `config` and `storage-credentials`


@dataclass(frozen=True, slots=True)
class OpenTable:
    """A table that the caller may read. Its metadata is read in a second step, which a 304 never needs."""

    warehouse: Warehouse
    record: TableRecord
    storage: Json
    version_file: MetadataFile | None = None  # set for a versioned name

    @property
    def metadata_location(self) -> str:
        return self.version_file.location if self.version_file else self.record.metadata_location


@dataclass(frozen=True)
class TableService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    warehouses: WarehouseStore
    tables: TableStore
    pipeline: CommitPipeline
    delegation: StorageDelegation
    usage: UsageRecorder
    purger: Purger
    drop_grace: float
    version_files: VersionFiles

    def open(self, caller: Caller, warehouse_name: str, name: Identifier) -> OpenTable:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        offered = self.pipeline.gateway.refresh_for_load(caller, warehouse, name)
        record, versioned = self.resolver.table_with_files(caller, warehouse, name)
        if record.replacement and record.rebuild and record.rebuild.deadline <= self.log.clock():
            self.pipeline.end_overdue_rebuild(warehouse, record)  # the empty table may be due to take over
            record, versioned = self.resolver.table_with_files(caller, warehouse, name)
        return (
            self._open_version(caller, warehouse, versioned)
            if versioned
            else self._open(caller, warehouse, record, offered)
        )

    async def open_cached(self, caller: Caller, warehouse_name: str, name: Identifier) -> OpenTable | None:
        """Opens a table on the event loop. Returns None if that takes more than reading the table's pointer."""
        warehouse = self.warehouses.cached(warehouse_name)
        if warehouse is None or warehouse.delegation or warehouse.upstream:
            return None
        record = await self.tables.lookup_async(warehouse, name)
        if record is None or record.kind != "table" or record.rebuild:
            return None
        securable = privileges.table(warehouse.securable, record.name, record.id)
        if not self.access.is_cached_allow(caller.principal, "read", securable):
            return None
        if not self.resolver.restrictions.is_cached_free(caller.principal, warehouse, securable):
            return None
        return self._open(caller, warehouse, record)

    def cached_metadata(self, table: OpenTable) -> MetadataFile | None:
        return table.version_file or self.tables.cached(table.record)

    def read_metadata(self, table: OpenTable) -> MetadataFile:
        return self.tables.metadata_file(table.warehouse, table.record)

    def load_view(self, caller: Caller, warehouse_name: str, name: Identifier) -> LoadedTable:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.pipeline.gateway.refresh(caller, warehouse, name, "view")
        record = self.resolver.table(caller, warehouse, name, "read", "view")
        self.usage.count(record.id, caller, "loads", self.log.clock())
        return LoadedTable(self.tables.metadata_file(warehouse, record), {"config": warehouse.client_config})

    def check_exists(self, caller: Caller, warehouse_name: str, name: Identifier, kind: TableKind) -> None:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.pipeline.gateway.refresh(caller, warehouse, name, kind)
        self.resolver.table_or_version(caller, warehouse, name, "describe", kind)

    def list_names(
        self,
        caller: Caller,
        warehouse_name: str,
        kind: TableKind,
        namespace: Identifier,
        after: str,
        limit: int | None,
    ) -> list[Identifier]:
        """Lists the tables or the views of a namespace that the caller may see. `after` is a key."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require_visible(caller.principal, privileges.namespace(warehouse.securable, namespace))
        if not after:
            self.pipeline.gateway.refresh_listing(warehouse, namespace)

        def fetch(after: str) -> list[tuple[Identifier, Securable]]:
            records = self.tables.list_as(caller, warehouse, kind, namespace, after, limit)
            return [
                (record.name, privileges.table(warehouse.securable, record.name, record.id))
                for record in records
            ]

        return visible_names(self.access, caller, fetch, after, limit)

    def upstream_features(self, caller: Caller, warehouse_name: str) -> UpstreamFeatures | None:
        """Returns None if Lakepact owns some of the warehouse's namespaces, since those have every feature."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        if not warehouse.upstream:
            return None
        with self.log.database.read() as connection:
            if mirrors.taken_over(connection, warehouse):
                return None
        return self.pipeline.gateway.links.of(warehouse).features

    def choose_spelling(
        self, caller: Caller, warehouse_name: str, preferred: Identifier, other: Identifier
    ) -> Identifier:
        """Returns `preferred` if a table has that name, and `other` if none does. The result is not authorized."""
        return (
            preferred
            if self.tables.lookup_as(caller, self.resolver.warehouse(caller, warehouse_name), preferred)
            else other
        )

    def commit(self, caller: Caller, warehouse_name: str, operations: Sequence[Operation]) -> None:
        """Applies all of the operations or none. Each operation checks the privileges that it needs."""
        self.pipeline.commit(caller, self.resolver.warehouse(caller, warehouse_name), operations)

    def commit_and_load(self, caller: Caller, warehouse_name: str, operation: Operation) -> LoadedTable:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        (result,) = self.pipeline.commit(caller, warehouse, [operation])
        assert result.file is not None
        record = result.record
        # In the spec an update's reply carries no credentials, and a commit that stands must not fail for want of them.
        if record.kind == "table" and isinstance(operation, Create | Register):
            storage = StorageAccess(caller, warehouse, record.name, record.id, write=True)
            offered = None
            with suppress(CatalogError):
                offered = self.pipeline.gateway.vended_storage(caller, warehouse, record.name)
            return LoadedTable(result.file, self.delegation.table_config(storage, offered))
        return LoadedTable(result.file, {"config": warehouse.client_config})

    def commit_appends(
        self, warehouse_name: str, name: Identifier, appends: Sequence[WaitingAppend]
    ) -> dict[WaitingAppend, LoadedTable | OutcomeUnknownError]:
        """Commits those of the appends that can be made as one group. Each of the others must be made alone."""
        group, admitted = self._append_group(warehouse_name, name, appends)
        replies: dict[WaitingAppend, LoadedTable | OutcomeUnknownError] = {}
        if group is None:
            return replies
        for waiting, outcome in group.commit(admitted).items():
            if isinstance(outcome, OutcomeUnknownError):
                replies[waiting] = outcome
            else:
                assert outcome.file is not None
                replies[waiting] = LoadedTable(outcome.file, {"config": group.warehouse.client_config})
        return replies

    def read_appends(self, warehouse_name: str, name: Identifier, appends: Sequence[WaitingAppend]) -> None:
        """Reads ahead what `commit_appends` will need."""
        group, admitted = self._append_group(warehouse_name, name, appends)
        if group:
            group.read_ahead(admitted)

    def stage(self, caller: Caller, warehouse_name: str, create: Create) -> Json:
        """Returns the spec's result of a staged create, which has metadata but no metadata file."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        staged, offered = self.pipeline.stage(caller, warehouse, create)
        storage = StorageAccess(
            caller, warehouse, create.name, location_checks.staging_id(caller, create.name), write=True
        )
        return {"metadata": staged.metadata, **self.delegation.table_config(storage, offered)}

    def drop(self, caller: Caller, warehouse_name: str, drop: Drop) -> None:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        (result,) = self.pipeline.commit(caller, warehouse, [drop])
        if not self.drop_grace or warehouse.upstream:
            self.purger.purge_soon(caller, result.record.id)

    def check_registration(self, caller: Caller, warehouse_name: str, metadata_location: str) -> None:
        """Checks that a metadata file can be read, and that its table's locations are within the warehouse."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require(caller.principal, "own", warehouse.securable)
        file = read_for_registration(warehouse, metadata_location, "table")
        reservations.validate(warehouse, reservations.declared_locations(file.table))

    def _append_group(
        self, warehouse_name: str, name: Identifier, appends: Sequence[WaitingAppend]
    ) -> tuple[AppendGroup | None, list[WaitingAppend]]:
        """Leaves out the appends whose writers may not use the warehouse."""
        warehouse = None
        admitted = []
        for waiting in appends:
            with suppress(CatalogError):
                warehouse = self.resolver.warehouse(waiting.caller, warehouse_name)
                admitted.append(waiting)
        return AppendGroup(self.pipeline, warehouse, name) if warehouse else None, admitted

    def _open(
        self, caller: Caller, warehouse: Warehouse, record: TableRecord, offered: Json | None = None
    ) -> OpenTable:
        storage = self.delegation.load_config(caller, warehouse, record, None, offered)
        if warehouse.store.has_lost(record.metadata_location):
            raise MetadataFileLostError(f"Failed to open input stream for file: {record.metadata_location}")
        self.usage.count(record.id, caller, "loads", self.log.clock())
        return OpenTable(warehouse, record, storage)

    def _open_version(self, caller: Caller, warehouse: Warehouse, table: VersionedTable) -> OpenTable:
        record = table.record
        file = self.version_files.get(warehouse, table, self.tables.metadata_file(warehouse, record))
        storage = self.delegation.load_config(caller, warehouse, record, table)
        self.usage.count(record.id, caller, "loads", self.log.clock(), major=table.major)
        return OpenTable(warehouse, record, storage, file)
