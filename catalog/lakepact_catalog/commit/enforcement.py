"""Checks pending changes against the contracts of their tables."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cachetools import LRUCache
from sqlalchemy import Connection

from lakepact_catalog.auth.view_access import ViewAccess
from lakepact_catalog.commit import contract_transitions, view_breaks
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.location_checks import LocationClaim
from lakepact_catalog.commit.pending import (
    PendingAssetCreate,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRebuild,
    PendingRename,
    PendingReplace,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Rebuild, StoredContract, TableRecord, Warehouse
from lakepact_catalog.store import contracts, view_graph
from lakepact_catalog.store.view_graph import ViewGraph
from lakepact_common import tracing
from lakepact_common.errors import BadRequestError, CatalogError, ConcurrentModificationError
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle, renames, rules
from lakepact_contracts.checks import change_checks, commit_checks, sql_checks
from lakepact_contracts.checks.checker import CheckReport, DataChecker
from lakepact_contracts.checks.samples import FailedCheck
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.messages import ContractViolation
from lakepact_contracts.model import Contract, TablePromises
from lakepact_contracts.rules import RuleViolation, TableChange
from lakepact_events.outbox.log import UnitOfWork
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.file_cache import OverlayReader
from lakepact_iceberg.metadata import schemas
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

# The actions of the catalog's own rewrites, which have verified that the rows stay the same.
_KEEPS_ROWS = ("compacted", "manifests-merged")


@dataclass(frozen=True, slots=True)
class QuarantinedRows:
    table: Identifier
    table_id: str
    quarantined: int
    committed: int
    violations: list[ContractViolation]


@dataclass(slots=True)
class EnforcementResult:
    """What the contracts say about one change."""

    change: PendingChange
    claim: LocationClaim
    violations: list[ContractViolation] = field(default_factory=list)  # any of these refuses the commit
    # Those of drafts, warning rules and non-binding views.
    warnings: list[ContractViolation] = field(default_factory=list)
    overridden: list[ContractViolation] = field(default_factory=list)
    # The ids of the contracts that a worker has to check next, by the reason. See `CommitData` for each.
    unchecked: set[str] = field(default_factory=set)
    checked_after: set[str] = field(default_factory=set)
    failing: set[str] = field(default_factory=set)
    contracts_for_new_names: dict[Identifier, list[StoredContract]] = field(default_factory=dict)
    failed_checks: list[FailedCheck] = field(default_factory=list)  # the data checks among `violations`
    quarantining: list[TablePromises] = field(default_factory=list)  # the binding promises with a quarantine
    has_value_promises: bool = False
    quarantined: QuarantinedRows | None = None
    views_seen: set[tuple[str, int, str, int]] | None = None  # set if the change could break a view
    note: str = ""  # a sentence to add to the refusal
    _reported: set[tuple[str, RuleViolation]] = field(default_factory=set)

    @property
    def needs_warehouse_lock(self) -> bool:
        """Whether the change touches more than its table's own row."""
        if isinstance(self.change, PendingRename | PendingDrop | PendingRebuild | PendingReplace):
            return True
        return bool(
            self.claim.locations
            or self.contracts_for_new_names
            or self.overridden
            or self.views_seen is not None
        )

    @property
    def needs_worker(self) -> bool:
        return bool(self.unchecked or self.checked_after or self.failing)

    def add(self, violation: ContractViolation, now: float, refuses: bool = True) -> None:
        """A promise that both a contract and its waiting revision make is reported once."""
        key = (violation.contract.id, violation.violation)
        if key in self._reported:
            return
        self._reported.add(key)
        if violation.warns or not (refuses and violation.state.binding):
            self.warnings.append(violation)
        elif violation.state.overridden(now):
            self.overridden.append(violation)
        else:
            self.violations.append(violation)


@dataclass(frozen=True, slots=True)
class _ContractCheck:
    """One contract's promises about one name, and what happens under that name."""

    result: EnforcementResult
    change: TableChange
    state: ContractState
    contract: Contract
    promises: TablePromises

    def report(self, violation: RuleViolation, about_data: bool = False, warns: bool = False) -> None:
        self.result.add(
            ContractViolation(self.state, self.contract, self.change.name, violation, about_data, warns),
            self.change.now,
        )

    def report_data(self, report: CheckReport) -> None:
        for violation in report.violations:
            self.report(violation, about_data=violation.rule not in change_checks.RULE_NAMES)
        for violation in report.warnings:
            self.report(violation, warns=True)
        for unproven in report.unproven:
            if self.promises.refuse_unproven and not unproven.warns:
                self.report(replace(unproven.violation, rule="data-unproven"), about_data=True)
            elif unproven.violation.rule in change_checks.RULE_NAMES:  # no later check can tell
                self.report(unproven.violation, warns=True)


class ContractEnforcer:
    def __init__(self, checker: DataChecker) -> None:
        self.checker = checker
        self._lock = threading.Lock()
        # By table id: the table's contract epoch, and its contracts as of that epoch.
        self._cache: LRUCache[str, tuple[int, list[StoredContract]]] = LRUCache(
            200_000,
            lambda item: min(200_000, 1 + sum(len(stored.state.contract.clauses) for stored in item[1])),
        )

    def check(
        self, context: CommitContext, changes: Sequence[tuple[PendingChange, LocationClaim]]
    ) -> list[EnforcementResult]:
        """Runs the schema rules, then Iceberg's rules of evolution, and then the data checks."""
        results = [EnforcementResult(change, claim) for change, claim in changes]
        checks = [check for result in results for check in self._checks(context, result)]
        for check in checks:
            _check_metadata(check, context.warehouse)
        _check_views(context, results)
        if any(result.violations for result in results):
            return results
        # This comes after the contracts, so that an illegal change to a promised column gets the fuller message.
        for result in results:
            _check_evolution(result.change)
        budget = self.checker.budget()
        for check in sorted(checks, key=lambda check: not check.state.binding):  # drafts get what is left
            with tracing.step("check data"):
                tracing.describe({"lakepact.contract": check.state.contract.id})
                self._check_data(context, check, budget)
        return results

    def review(
        self, context: CommitContext, change: PendingChange, claim: LocationClaim, budget: Budget
    ) -> EnforcementResult:
        """Judges a change that an upstream catalog has made already, so no violation or error ends the checks."""
        result = EnforcementResult(change, claim)
        checks = list(self._checks(context, result))
        for check in checks:
            _check_metadata(check, context.warehouse)
        with suppress(CatalogError):  # a worker checks the views after each such change
            _check_views(context, [result])
        for check in checks:
            try:
                self._check_data(context, check, budget)
            except CatalogError:
                result.unchecked.add(check.contract.id)
        return result

    def revalidate(
        self, transaction: UnitOfWork, context: CommitContext, results: list[EnforcementResult]
    ) -> None:
        """Within the commit's transaction, makes sure that the results still stand, and uses up overrides."""
        revalidate_names(transaction.connection, context.warehouse, results)
        overridden = [violation for result in results for violation in result.overridden]
        for contract_id in sorted({violation.contract.id for violation in overridden}):
            violations = [violation for violation in overridden if violation.contract.id == contract_id]
            contract_transitions.use_override(
                transaction, context.caller, context.warehouse, violations, context.now
            )

    def has_contracts(self, context: CommitContext, record: TableRecord) -> bool:
        return bool(self._contracts_of(context, record))

    def _checks(self, context: CommitContext, result: EnforcementResult) -> Iterator[_ContractCheck]:
        changes_by_name = []
        if leaving := _change_under_current_name(result.change, context.now):
            record, table_change = leaving
            changes_by_name.append((table_change, self._contracts_of(context, record)))
        if arriving := _change_under_new_name(result.change, context.now):
            with context.database.read() as connection:
                governing = contracts.governing(connection, context.warehouse, arriving.name)
            if governing and arriving.after is None:
                raise BadRequestError(
                    f"A contract governs the name {format_name(arriving.name)}, "
                    "and only Iceberg's commits can be held to one"
                )
            result.contracts_for_new_names[arriving.name] = governing
            changes_by_name.append((arriving, governing))
        for table_change, governing in changes_by_name:
            for stored in governing:
                state = lifecycle.as_of(stored.state, context.now)
                for contract in state.contracts:
                    if promises := contract.table(table_change.name):
                        if table_change.before is None and contract is state.contract:
                            # A new table starts with the new names.
                            promises = renames.outstanding(promises, None)
                        yield _ContractCheck(result, table_change, state, contract, promises)

    def _contracts_of(self, context: CommitContext, record: TableRecord) -> list[StoredContract]:
        with self._lock:
            epoch, governing = self._cache.get(record.id, (None, []))
        if epoch != record.contract_epoch:
            with context.database.read() as connection:
                governing = contracts.governing(connection, context.warehouse, record.name)
            with self._lock:
                self._cache[record.id] = (record.contract_epoch, governing)
        return governing

    def _check_data(self, context: CommitContext, check: _ContractCheck, budget: Budget) -> None:
        after = check.change.after
        promises = check.promises
        result = check.result
        if after is None or after.is_view or _brings_no_rows(result.change):
            return
        if not (promises.about_data or promises.about_change):
            return
        files = context.tables.file_reader(context.warehouse, result.change.table_id, result.claim.locations)
        files = OverlayReader(files, context.unwritten) if context.unwritten else files
        report = commit_checks.run(self.checker, files, promises, check.change.before, after, budget)
        has_later_checks = report.moved and bool(promises.after_commit)
        if has_later_checks and check.change.is_rebuild and not report.violations:
            # Readers keep the old table until the new one is known to be fit, so these cannot wait.
            snapshot = self.checker.snapshot_files(files, after, budget)
            rest = replace(promises, unique=promises.keys_after_commit)
            sql_results = sql_checks.run(snapshot, rest, self.checker.query_limits)
            report = CheckReport([*report.results, *sql_results], report.moved)
        check.report_data(report)
        if not check.state.binding:
            return
        result.has_value_promises |= bool(promises.values)
        if promises.quarantine:
            result.quarantining.append(promises)
        if not check.state.overridden(context.now):
            result.failed_checks += [(promises, failed) for failed in report.failed]
        if any(item.kept is None for item in report.results):
            result.unchecked.add(check.contract.id)
        if any(
            item.kept is False and item.violation.rule not in change_checks.RULE_NAMES
            for item in report.results
        ):
            result.failing.add(check.contract.id)
        if has_later_checks:
            result.checked_after.add(check.contract.id)


def revalidate_names(
    connection: Connection, warehouse: Warehouse, results: Sequence[EnforcementResult]
) -> None:
    """A table's contract epoch guards its contracts, but a name that is only now being taken has no row."""
    for result in results:
        for name, checked_against in result.contracts_for_new_names.items():
            current = contracts.versions(connection, warehouse, name)
            if current != {(stored.id, stored.version) for stored in checked_against}:
                raise ConcurrentModificationError


def revalidate_views(
    connection: Connection, warehouse: Warehouse, results: Sequence[EnforcementResult]
) -> None:
    """Makes sure that no view with a contract has changed. It must precede the commit's writes, which may change one."""
    seen = next((result.views_seen for result in results if result.views_seen is not None), None)
    if seen is not None and seen != view_graph.contracted(connection, warehouse):
        raise ConcurrentModificationError


def _brings_no_rows(change: PendingChange) -> bool:
    return isinstance(change, PendingRebuild) or (
        isinstance(change, PendingUpdate) and change.action in _KEEPS_ROWS
    )


def _change_under_current_name(change: PendingChange, now: float) -> tuple[TableRecord, TableChange] | None:
    match change:
        case PendingUpdate():
            return change.record, TableChange(change.name, change.before, change.after, now)
        case PendingReplace():
            return change.record, TableChange(change.name, change.before, change.after, now, is_rebuild=True)
        case PendingRebuild(replacement=Table() as new, rebuild=Rebuild()):
            return change.record, TableChange(change.name, change.before, new, now, is_rebuild=True)
        case PendingRename(file=MetadataFile() as file):
            return change.record, TableChange(change.name, file.table, None, now, change.new_name)
        case PendingDrop() if not change.record.asset:
            return change.record, TableChange(change.name, None, None, now)
    return None


def _change_under_new_name(change: PendingChange, now: float) -> TableChange | None:
    """The result has no table `after` if what takes the name is a generic table or a volume."""
    match change:
        case PendingCreate():
            return TableChange(change.name, None, change.after, now)
        case PendingAssetCreate():
            return TableChange(change.name, None, None, now)
        case PendingRename() if identifiers.key(change.new_name) != identifiers.key(change.name):
            return TableChange(change.new_name, None, change.file.table if change.file else None, now)
    return None


def _check_metadata(check: _ContractCheck, warehouse: Warehouse) -> None:
    for violation in rules.violations(check.change, check.promises):
        check.report(violation)
    if check.change.before is None and check.change.after:
        for violation in rules.wrong_region(check.promises, warehouse.region):
            check.report(violation)


def _check_views(context: CommitContext, results: list[EnforcementResult]) -> None:
    effects = ((view_breaks.effect_on_views(result.change, context.now), result) for result in results)
    by_change = {change: result for change, result in effects if change}
    if not by_change:
        return
    graph = ViewGraph(context.database, context.tables, context.warehouse, context.now)
    access = ViewAccess(context.access, context.warehouse)
    for broken in view_breaks.find(graph, list(by_change)):
        state = broken.view.contract.state
        table = graph.record(broken.change.name)
        if table and access.may_see(broken.view, table):
            violation = ContractViolation(state, state.contract, broken.change.name, broken.violation)
            by_change[broken.change].add(
                violation, context.now, bool(state.signers) and access.binds(broken.view, table)
            )
    for result in by_change.values():
        result.views_seen = graph.seen


def _check_evolution(change: PendingChange) -> None:
    if not isinstance(change, PendingUpdate) or change.kind != "table":
        return
    if (
        not (change.replaces_data or is_registration(change))
        and change.before.schema is not change.after.schema
    ):
        schemas.check_evolution(change.before, change.after)
