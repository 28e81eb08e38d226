"""Lists and searches a warehouse's contracts."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import StoredContract
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_views import ContractList, ContractView
from lakepact_catalog.store import check_results
from lakepact_common.names import fold_case, format_name
from lakepact_events.outbox.log import EventLog


@dataclass(frozen=True)
class ContractListService:
    log: EventLog
    resolver: NameResolver
    reader: ContractReader

    def list_after(
        self, caller: Caller, warehouse_name: str, after: str, limit: int, text: str = "", status: str = ""
    ) -> ContractList:
        """`text` is part of an id, a name, an owner, a table or a signer. `status` is a stage, or `breached`."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        breached = self._breached_ids() if status == "breached" else set()

        def matches(stored: StoredContract) -> bool:
            state = stored.state
            contract = state.contract
            tables = (format_name(table.name) for table in contract.tables)
            words = (contract.id, contract.name, contract.owner, *state.signers, *tables)
            has_status = status in ("", state.stage) or (state.binding and stored.id in breached)
            return has_status and any(fold_case(text) in fold_case(word) for word in words)

        page = self.reader.list_after(caller, warehouse, after, limit, matches)
        views = [ContractView.of(stored.state, self.log.clock()) for stored in page]
        return ContractList(contracts=views, next=views[-1].id if len(views) == limit else None)

    def breached_among(self, caller: Caller, warehouse_name: str, contract_ids: Iterable[str]) -> set[str]:
        """Returns those of the contracts that are in force and have a breached promise."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        if not (breached := self._breached_ids()):
            return set()
        found = (self.reader.find(caller, warehouse, contract_id) for contract_id in contract_ids)
        return {
            stored.state.contract.id for stored in found if stored.id in breached and stored.state.binding
        }

    def _breached_ids(self) -> set[str]:
        with self.log.database.read() as connection:
            return check_results.breached_contracts(connection)
