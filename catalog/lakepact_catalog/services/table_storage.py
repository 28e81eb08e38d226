"""Gives engines access to a table's files, through vended credentials or signed requests."""

from dataclasses import dataclass, replace

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.storage_access import StorageAccess, StorageDelegation
from lakepact_catalog.commit import location_checks
from lakepact_catalog.commit.gateway.gateway import Gateway
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.storage import vending
from lakepact_catalog.storage.s3_signer import SignRequest
from lakepact_catalog.store import reservations
from lakepact_catalog.store.tables import TableStore
from lakepact_common.db.engine import Database
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier


@dataclass(frozen=True)
class TableStorageService:
    database: Database
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    delegation: StorageDelegation
    gateway: Gateway

    def credentials(self, caller: Caller, warehouse_name: str, name: Identifier) -> list[Json]:
        access = self._authorize(caller, warehouse_name, name, "read")
        offered = self.gateway.vended_storage(replace(caller, wants_credentials=True), access.warehouse, name)
        # A table's load keeps one entry for each folder, because DuckDB holds every table's prefixes in one list.
        return vending.merged(self.delegation.credentials(access, offered))

    def sign(self, caller: Caller, warehouse_name: str, name: Identifier, request: SignRequest) -> Json:
        storage = self._authorize(caller, warehouse_name, name, "write" if request.writes else "read")
        return self.delegation.sign(replace(storage, write=request.writes), request)

    def _authorize(
        self, caller: Caller, warehouse_name: str, name: Identifier, privilege: Privilege
    ) -> StorageAccess:
        """The name is that of a table, or of one that the caller has staged."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        staging_id = location_checks.staging_id(caller, name)
        with self.database.read() as connection:
            is_staged = bool(reservations.held_by(connection, staging_id))
        if is_staged and not self.tables.lookup_as(caller, warehouse, name):
            self.access.require(
                caller.principal, "create", privileges.namespace(warehouse.securable, name[:-1])
            )
            return StorageAccess(caller, warehouse, name, staging_id, write=True)
        record, versioned = self.resolver.table_with_files(caller, warehouse, name, privilege)
        return self.delegation.access_for(caller, warehouse, record, versioned)
