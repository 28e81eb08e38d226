"""Answers the retry of a request that had an `Idempotency-Key`.

The retry of a commit that succeeded never gets a 4xx. On a 4xx the client deletes the files that it wrote, and
those are part of the table.
"""

from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.restrictions import Restrictions
from lakepact_catalog.auth.storage_access import StorageDelegation
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller, IdempotencyKey
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.tables import LoadedTable
from lakepact_catalog.store import dropped_tables, idempotency, tables
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.errors import BadRequestError, NotFoundError, OutcomeUnknownError
from lakepact_common.json_types import Json
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.metadata.metadata_file import MetadataFile

_NO_REPLY = (
    "The request took effect earlier, but its table is gone or may no longer be read. Do not repeat it."
)


@dataclass(frozen=True)
class IdempotencyService:
    log: EventLog
    access: AccessControl
    warehouses: WarehouseStore
    tables: TableStore
    delegation: StorageDelegation
    restrictions: Restrictions

    def earlier_outcome(self, key: IdempotencyKey) -> Json | None:
        with self.log.database.read() as connection:
            return idempotency.lookup(connection, key)

    def save_failure(self, caller: Caller, status: int, body: Json) -> None:
        """A success is saved by the transaction that does the work."""
        with self.log.database.write() as connection:
            idempotency.save(connection, caller, {"status": status, "body": body}, self.log.clock())

    def committed_table(self, caller: Caller, warehouse_name: str, outcome: Json) -> LoadedTable:
        """Returns the commit's own metadata or, once that file has been cleaned up, the table's current metadata."""
        try:
            warehouse = self.warehouses.find(warehouse_name)  # the caller may have lost every grant in it
        except NotFoundError:
            raise OutcomeUnknownError(_NO_REPLY) from None
        record = self._readable_record(caller, warehouse, outcome)
        file = _read(warehouse, outcome["file"])
        if file is None and record:
            file = self.tables.metadata_file(warehouse, record)
        file = file or self._last_before_drop(caller, warehouse, outcome)
        if file is None:
            raise OutcomeUnknownError(_NO_REPLY)
        storage = (
            self.delegation.load_config(caller, warehouse, record)
            if record
            else {"config": warehouse.client_config}
        )
        return LoadedTable(file, storage)

    def _readable_record(self, caller: Caller, warehouse: Warehouse, outcome: Json) -> TableRecord | None:
        with self.log.database.read() as connection:
            if "id" in outcome:
                record = next(iter(tables.by_ids(connection, [outcome["id"]])), None)
            else:  # an earlier release saved only the name
                record = tables.lookup(connection, warehouse, tuple(outcome["name"]))
        if record and self.access.allows(
            caller.principal, "read", privileges.table(warehouse.securable, record.name, record.id)
        ):
            return None if self.restrictions.on(caller.principal, warehouse, record) else record
        return None

    def _last_before_drop(self, caller: Caller, warehouse: Warehouse, outcome: Json) -> MetadataFile | None:
        with self.log.database.read() as connection:
            dropped = dropped_tables.by_ids(connection, [outcome["id"]]) if "id" in outcome else []
            securables = dropped_tables.securables(connection, warehouse, dropped)
        if dropped and self.access.allows(caller.principal, "read", securables[0]):
            return _read(warehouse, dropped[0].record.metadata_location)
        return None


def _read(warehouse: Warehouse, location: str) -> MetadataFile | None:
    try:
        return MetadataFile.read(location, warehouse.store.read(location))
    except (MissingFileError, BadRequestError):
        return None
