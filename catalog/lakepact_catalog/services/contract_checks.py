"""Judges a contract's tables, or a branch of them, on request. Nothing is committed or recorded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.data_work import data_work
from lakepact_catalog.services.monitoring import baseline_of
from lakepact_catalog.services.publishing import PublishService
from lakepact_catalog.services.rule_inputs import RuleInputs
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import NotFoundError
from lakepact_common.models import LongStr, RequestModel, ResponseModel
from lakepact_common.names import format_name
from lakepact_contracts import lifecycle, rules
from lakepact_contracts.checks import commit_checks, failing_query, samples, table_checks
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import CheckResult
from lakepact_contracts.checks.samples import FailedCheck, SampleRow
from lakepact_contracts.checks.sql_checks import TableOpener
from lakepact_contracts.model import TablePromises
from lakepact_contracts.rules.sql_text import quote_name
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.metadata.table import Table


class CheckContractRequest(RequestModel):
    branch: LongStr = "main"
    """A table without this branch is judged as it is on `main`."""
    rows: bool = False
    """Include up to 100 failing rows of each table."""


class PromiseCheck(ResponseModel):
    rule: str
    promise: str
    state: Literal["kept", "breached", "warned", "unproven"]
    preexisting: bool
    """True if the promise is no worse on the branch than on `main`, and so does not stop it from being published."""
    message: str
    severity: Literal["error", "warning"]


class TableCheck(ResponseModel):
    table: str
    branch: str
    snapshot_id: int | None
    checks: list[PromiseCheck]
    query: str | None
    """A query in DuckDB's dialect that finds every failing row."""
    rows: list[SampleRow]


class ContractCheckResult(ResponseModel):
    passed: bool
    """False if a promise is breached or unproven, unless that is preexisting or its rule only warns."""
    tables: list[TableCheck]


@dataclass(frozen=True)
class ContractCheckService:
    log: EventLog
    resolver: NameResolver
    tables: TableStore
    reader: ContractReader
    checker: DataChecker
    publishing: PublishService
    inputs: RuleInputs

    def check(
        self, caller: Caller, warehouse_name: str, contract_id: str, request: CheckContractRequest
    ) -> ContractCheckResult:
        """A pending revision is checked too, as it is for a commit."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        state = lifecycle.as_of(self.reader.find(caller, warehouse, contract_id).state, self.log.clock())
        versions = state.contracts or (state.contract,)
        loaded = []
        for promised in state.contract.tables:
            record = self.resolver.table(caller, warehouse, promised.name, "read")
            self.resolver.restrictions.require_none(caller.principal, warehouse, record)
            loaded.append((record, self.tables.metadata_file(warehouse, record).table))
        if request.branch != "main" and not any(table.branch_head(request.branch) for _, table in loaded):
            raise NotFoundError("Branch", f"{request.branch[:200]}, in any table of the contract")
        results = []
        with data_work("The contract cannot be checked") as budget:
            for record, table in loaded:
                all_promises = [promises for version in versions if (promises := version.table(record.name))]
                open_table = self.inputs.for_caller(caller.principal, warehouse, state.contract, budget)
                results.append(
                    self._check_table(warehouse, record, table, all_promises, request, budget, open_table)
                )
        checks = (check for result in results for check in result.checks)
        passed = all(
            check.state == "kept" or check.preexisting or check.severity == "warning" for check in checks
        )
        return ContractCheckResult(passed=passed, tables=results)

    def _check_table(
        self,
        warehouse: Warehouse,
        record: TableRecord,
        main: Table,
        all_promises: list[TablePromises],
        request: CheckContractRequest,
        budget: Budget,
        open_table: TableOpener,
    ) -> TableCheck:
        files = self.tables.file_reader(warehouse, record.id)
        source = quote_name(record.name)
        branch = request.branch if main.branch_head(request.branch) else "main"
        difference = None if branch == "main" else self.publishing.difference(files, main, branch, budget)
        before: Table | None
        if difference is None or difference.is_published:
            baseline = baseline_of(self.log.database, record, main)
            before, after = baseline.table if all_promises[0].ignore_existing_data else None, main
            checked = self._judge(
                files,
                all_promises,
                main,
                budget,
                open_table,
                lambda promises: self.checker.check_current(files, promises, baseline, main, budget),
            )
        else:
            before, after = main.at(difference.base_id), main.at(difference.head_id)
            source = _rows_after_publishing(source, main, before, after)
            with self.publishing.preview(warehouse, files, main, difference) as published:
                checked = self._judge(
                    files,
                    all_promises,
                    published,
                    budget,
                    open_table,
                    lambda promises: (
                        commit_checks.run(self.checker, files, promises, main, published, budget).results
                    ),
                )
        failed = [item for item in checked if item[1].kept is False and not item[1].preexisting]
        return TableCheck(
            table=format_name(record.name),
            branch=branch,
            snapshot_id=after.main_id,
            checks=[_view(result) for _, result in checked],
            query=failing_query.select_failing([result for _, result in failed], source),
            rows=samples.collect(self.checker, files, failed, before, after) if request.rows else [],
        )

    def _judge(
        self,
        files: FileReader,
        all_promises: list[TablePromises],
        table: Table,
        budget: Budget,
        open_table: TableOpener,
        check_data: Callable[[TablePromises], list[CheckResult]],
    ) -> list[FailedCheck]:
        checked: dict[str, FailedCheck] = {}
        for violation in rules.mismatches(all_promises[0], table):
            checked[violation.description] = all_promises[0], CheckResult("its schema", False, violation)
        snapshot = self.checker.snapshot_files(files, table, budget)
        for promises in all_promises if table.main else ():
            results = check_data(promises)
            decided = {result.promise for result in results if result.kept is not None}
            rest = replace(promises, unique=tuple(key for key in promises.unique if str(key) not in decided))
            on_table = table_checks.run(snapshot, rest, self.checker.query_limits, open_table)
            for result in {result.promise: result for result in (*results, *on_table)}.values():
                checked.setdefault(result.promise, (promises, result))
        return list(checked.values())


def _rows_after_publishing(name: str, main: Table, base: Table, head: Table) -> str:
    """Returns the SQL of a FROM clause."""
    on_branch = f"{name} AT (VERSION => {head.main_id})"
    if base.main_id == main.main_id:
        return on_branch
    in_base = f" EXCEPT ALL FROM {name} AT (VERSION => {base.main_id})" if base.main else ""
    return f"(FROM {name} UNION ALL BY NAME (FROM {on_branch}{in_base}))"


def _view(result: CheckResult) -> PromiseCheck:
    violation = result.violation
    message = (
        f"{violation.description}. {violation.detail}".strip() if result.kept is False else violation.detail
    )
    return PromiseCheck(
        rule=violation.rule,
        promise=result.promise,
        state=result.state,
        preexisting=result.preexisting,
        message="" if result.kept else message,
        severity="warning" if result.warns else "error",
    )
