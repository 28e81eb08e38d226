"""Opens the other tables that a contract's SQL rules and foreign keys read, with someone's rights."""

from collections.abc import Callable
from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.restrictions import Restrictions
from lakepact_catalog.model import privileges
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import DamagedMetadataError
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.checks import local_copy
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.sql_checks import TableOpener
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract
from lakepact_iceberg.io.budget import Budget, InconclusiveError
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


@dataclass(frozen=True)
class RuleInputs:
    access: AccessControl
    tables: TableStore
    checker: DataChecker
    restrictions: Restrictions

    def for_caller(
        self, principal: Principal, warehouse: Warehouse, contract: Contract, budget: Budget
    ) -> TableOpener:
        return self._opener(lambda _: principal, "you lack 'read' on {}", warehouse, contract, budget)

    def for_applier(self, state: ContractState, warehouse: Warehouse, budget: Budget) -> TableOpener:
        """The rights are looked up at each check, so a revoked grant stops the reading."""

        def applier(name: Identifier) -> Principal | None:
            subject = lifecycle.reader_of(state, name)
            return None if subject is None else self.access.last_known_principal(subject)

        denial = (
            "whoever applied the contract lacks 'read' on {}. Someone who has it can apply the file again"
        )
        return self._opener(applier, denial, warehouse, state.contract, budget)

    def _opener(
        self,
        reader_of: Callable[[Identifier], Principal | None],
        denial: str,
        warehouse: Warehouse,
        contract: Contract,
        budget: Budget,
    ) -> TableOpener:
        def open_table(name: Identifier) -> tuple[SnapshotFiles, Table]:
            record = self.tables.lookup(warehouse, name)
            reader = reader_of(name)
            securable = privileges.table(warehouse.securable, name, record.id if record else None)
            if reader is None or not self.access.allows(reader, "read", securable):
                raise InconclusiveError(denial.format(format_name(name)))
            if record is None or record.kind != "table":
                problem = (
                    f"is a {record.kind}, and a rule reads only Iceberg tables"
                    if record
                    else "does not exist"
                )
                raise InconclusiveError(f"{format_name(name)} {problem}")
            if self.restrictions.on(reader, warehouse, record):
                raise InconclusiveError(f"a policy hides part of {format_name(name)} from {reader.name}")
            try:
                table = self.tables.metadata_file(warehouse, record).table
            except DamagedMetadataError:
                raise InconclusiveError(f"the metadata of {format_name(name)} is damaged") from None
            snapshot = self.checker.snapshot_files(
                self.tables.file_reader(warehouse, record.id), table, budget
            )
            return snapshot, local_copy.as_promised(table, contract.table(name))

        return open_table
