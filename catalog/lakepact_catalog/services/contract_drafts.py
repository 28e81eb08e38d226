"""Drafts contracts for tables that exist."""

from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_views import ContractSource
from lakepact_catalog.store.tables import TableStore
from lakepact_common.names import Identifier
from lakepact_contracts import generate
from lakepact_contracts.checks.checker import DataChecker
from lakepact_events.outbox.log import EventLog


@dataclass(frozen=True)
class ContractDraftService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    reader: ContractReader
    checker: DataChecker

    def draft(self, caller: Caller, warehouse_name: str, name: Identifier) -> ContractSource:
        """Returns a contract that promises a table's current schema."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "describe")
        return ContractSource(
            source=generate.draft(record.name, self.tables.metadata_file(warehouse, record).table)
        )
