"""Lists what needs attention in a warehouse: notices, proposals, breaches, rebuilds and refused commits."""

from dataclasses import dataclass
from datetime import datetime
from itertools import compress

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.contract_permissions import ContractPermissions
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services.contract_views import ContractView
from lakepact_catalog.services.refusals import RefusalService, RefusalView
from lakepact_catalog.services.search import RebuildView
from lakepact_catalog.store import check_results, contracts
from lakepact_common.models import ResponseModel, to_datetime
from lakepact_common.names import format_name
from lakepact_events.outbox.log import EventLog

MAX_ITEMS = 50


class BreachView(ResponseModel):
    table: str
    contract: str
    message: str
    at: datetime


class TableRebuild(RebuildView):
    table: str


class Overview(ResponseModel):
    """Each list has at most 50 items."""

    notices: list[ContractView]
    breaches: list[BreachView]
    refusals: list[RefusalView]
    proposals: list[ContractView]
    """Those that the caller may accept or reject."""
    rebuilds: list[TableRebuild]


@dataclass(frozen=True)
class OverviewService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    refusals: RefusalService

    def overview(self, caller: Caller, warehouse_name: str) -> Overview:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        return Overview(
            notices=self._notices(caller, warehouse)[:MAX_ITEMS],
            breaches=self._breaches(caller, warehouse)[:MAX_ITEMS],
            refusals=self.refusals.recent(caller, warehouse, MAX_ITEMS),
            proposals=self._proposals(caller, warehouse)[:MAX_ITEMS],
            rebuilds=self._rebuilds(caller, warehouse)[:MAX_ITEMS],
        )

    def _proposals(self, caller: Caller, warehouse: Warehouse) -> list[ContractView]:
        with self.log.database.read() as connection:
            proposed = contracts.proposed(connection, warehouse)
        permissions = ContractPermissions(self.log.database, self.access, caller.principal, warehouse)
        return [
            ContractView.of(stored.state, self.log.clock())
            for stored in proposed
            if permissions.allows("manage-contracts", stored.state)
        ]

    def _rebuilds(self, caller: Caller, warehouse: Warehouse) -> list[TableRebuild]:
        with self.log.database.read() as connection:
            records = contracts.being_rebuilt(connection, warehouse)
        securables = [privileges.table(warehouse.securable, record.name, record.id) for record in records]
        return [
            TableRebuild(**dict(view), table=format_name(record.name))
            for record in compress(records, self.access.allows_each(caller.principal, "describe", securables))
            if (view := RebuildView.of(record, self.log.clock()))
        ]

    def _notices(self, caller: Caller, warehouse: Warehouse) -> list[ContractView]:
        now = self.log.clock()
        with self.log.database.read() as connection:
            under_notice = contracts.under_notice(connection, warehouse, now)
        permissions = ContractPermissions(self.log.database, self.access, caller.principal, warehouse)
        return [
            ContractView.of(stored.state, now) for stored in under_notice if permissions.can_see(stored.state)
        ]

    def _breaches(self, caller: Caller, warehouse: Warehouse) -> list[BreachView]:
        with self.log.database.read() as connection:
            breached = check_results.list_breached(connection, warehouse)
        securables = [privileges.table(warehouse.securable, name, check.table_id) for name, check in breached]
        return [
            BreachView(
                table=format_name(name),
                contract=check.finding.contract,
                message=check.finding.message,
                at=to_datetime(check.at),
            )
            for name, check in compress(
                breached, self.access.allows_each(caller.principal, "describe", securables)
            )
        ]
