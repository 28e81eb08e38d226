"""Reads the contracts that a caller may see, each as of the present time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.contract_permissions import ContractPermissions
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import StoredContract, Warehouse
from lakepact_catalog.store import contracts
from lakepact_common.names import Identifier
from lakepact_contracts import lifecycle
from lakepact_events.outbox.log import EventLog


@dataclass(frozen=True)
class ContractReader:
    log: EventLog
    access: AccessControl

    def permissions(self, caller: Caller, warehouse: Warehouse) -> ContractPermissions:
        return ContractPermissions(self.log.database, self.access, caller.principal, warehouse)

    def find(self, caller: Caller, warehouse: Warehouse, contract_id: str) -> StoredContract:
        permissions = self.permissions(caller, warehouse)
        with self.log.database.read() as connection:
            stored = contracts.lookup(connection, warehouse, contract_id)
        if stored is None or not permissions.can_see(stored.state):
            raise permissions.not_found(contract_id)
        return self._as_of_now(stored)

    def list_after(
        self,
        caller: Caller,
        warehouse: Warehouse,
        after: str,
        limit: int,
        wanted: Callable[[StoredContract], bool] = bool,
    ) -> list[StoredContract]:
        permissions = self.permissions(caller, warehouse)
        visible: list[StoredContract] = []
        while len(visible) < limit:
            with self.log.database.read() as connection:
                page = contracts.list_after(connection, warehouse, after, limit)
            visible += [
                stored
                for stored in page
                if wanted(self._as_of_now(stored)) and permissions.can_see(stored.state)
            ]
            if len(page) < limit:
                break
            after = page[-1].state.contract.id
        return list(map(self._as_of_now, visible[:limit]))

    def governing(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> list[StoredContract]:
        return self.visible_and_hidden(caller, warehouse, name)[0]

    def visible_and_hidden(
        self, caller: Caller, warehouse: Warehouse, name: Identifier
    ) -> tuple[list[StoredContract], int]:
        """Returns a table's contracts that the caller may see, and how many others are in force."""
        permissions = self.permissions(caller, warehouse)
        with self.log.database.read() as connection:
            governing = contracts.governing(connection, warehouse, name)
        visible = []
        hidden = 0
        for stored in governing:
            current = self._as_of_now(stored)
            if permissions.can_see(stored.state):
                visible.append(current)
            elif current.state.binding:
                hidden += 1
        return visible, hidden

    def _as_of_now(self, stored: StoredContract) -> StoredContract:
        return replace(stored, state=lifecycle.as_of(stored.state, self.log.clock()))
