"""Checks whether the tables, as they are now, meet a contract that is about to be applied."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lakepact_catalog.commit.rebuilds import CLIENT_PURGE_WARNING
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.rule_inputs import RuleInputs
from lakepact_catalog.store.tables import TableStore
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import alterations, likely_renames, renames, rules
from lakepact_contracts.checks import commit_checks, table_checks
from lakepact_contracts.checks.checker import CheckReport, DataChecker
from lakepact_contracts.diff import needing_proof, removed_promises, was_forbidden_by
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract, TablePromises
from lakepact_contracts.parser import Problem
from lakepact_contracts.rules.schema import ColumnMissing, ColumnReplaced, TypeMismatch
from lakepact_events import types
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.metadata.table import Table

WITHHELD = "withheld"  # in place of a rule's name, for a caller who may not know which one the data fails
_NOT_YET_CHANGED = "The table has yet to be changed."
_CHANGE_LATER = "Change the table once this revision is in force."


@dataclass
class ContractValidation:
    """The result of validating a contract. Running it again checks only the data that was committed in between."""

    warehouse: Warehouse
    table_store: TableStore
    checker: DataChecker
    inputs: RuleInputs
    has_namespace: Callable[[Identifier], bool]
    parsed: Contract
    problems: tuple[Problem, ...]  # the warnings about its file
    contract: Contract = field(init=False)  # with its renames
    rejection: str | None = None
    denial: str | None = None  # for a plan: why its maker may not apply it
    is_reread: bool = False  # the file in force is applied again, and this release reads it differently
    tables: dict[Identifier, TableRecord | None] = field(default_factory=dict)
    mismatches: list[types.Violation] = field(default_factory=list)
    warnings: dict[str, None] = field(default_factory=dict)
    _checked: dict[str, Table] = field(default_factory=dict)
    _unreadable: set[Identifier] = field(default_factory=set)
    _is_plan: bool = False
    _principal: Principal = field(init=False)

    def __post_init__(self) -> None:
        self.contract = self.parsed

    def withhold(self, principal: Principal, unreadable: set[Identifier], is_plan: bool) -> None:
        """Keeps the data of these tables from a caller who may not read them.

        Whether each of many rules holds would spell out values. So a plan and a draft check none of them, and a file
        that is applied learns only whether all of them hold.
        """
        self._principal = principal
        self._unreadable = unreadable
        self._is_plan = is_plan

    @property
    def readable_inputs(self) -> list[Identifier]:
        """The other tables that the file's rules read, and that the caller may read too."""
        return [
            name
            for table in self.parsed.tables
            for name in table.other_tables
            if name not in self._unreadable
        ]

    def new_rule_on_unreadable(self, state: ContractState | None) -> str | None:
        """Returns the name of an unreadable table whose values a rule that is not stored yet could reveal."""
        if self.parsed.status not in ("draft", "active"):
            return None
        for promises in self.parsed.tables:
            earlier = (version.table(promises.name) for version in (state.contracts if state else ()))
            known = {rule for table in earlier if table for rule in _revealing_rules(table)}
            for rule, others in _revealing_rules(promises).items():
                hidden = [name for name in (promises.name, *others) if name in self._unreadable]
                if hidden and rule not in known:
                    return format_name(hidden[0])
        return None

    def link(self, current: Contract) -> None:
        """Works out which columns the contract renames, given the version that it is to follow."""
        linked = renames.link(current, self.parsed)
        for message in renames.ignored_declarations(current, linked):
            self._warn(message)
        tables = []
        for promises in linked.tables:
            earlier = current.table(promises.name)
            record = self.table_store.lookup(self.warehouse, promises.name)
            if (
                earlier
                and (earlier.renames or earlier.columns != promises.columns)
                and record
                and not record.asset
            ):
                table = self.table_store.metadata_file(self.warehouse, record).table
                self._check_new_names(earlier, promises, table)
                promises = likely_renames.add(earlier, promises, table)
                self._warn_of_likely_renames(promises, table)
            tables.append(promises)
        self.contract = replace(linked, tables=tuple(tables))

    def run(self, current: Contract | None) -> None:
        """`current` is the version in force. It may forbid the table change that the new version describes."""
        removed = removed_promises(current, self.contract) if current else []
        budget = self.checker.budget()
        for promises in self.contract.tables:
            name = format_name(promises.name)
            record = self.tables[promises.name] = self.table_store.lookup(self.warehouse, promises.name)
            if record is None:
                self._warn(f"{name} does not exist yet. The contract will govern its creation.")
                self._warn_of_catalog_name(promises.name)
                continue
            table = self.table_store.metadata_file(self.warehouse, record).table
            violations = [
                *rules.mismatches(promises, table),
                *rules.wrong_region(promises, self.warehouse.region),
            ]
            self._warn_of_limits(promises, table)
            in_force = current.table(promises.name) if current else None
            # An alteration that the version in force is waiting for is no reason to hold up the next one.
            waited_for = {
                (violation.rule, renames.new_path(violation.path, promises))
                for violation in (rules.mismatches(in_force, table) if in_force else ())
                if violation.rule in (ColumnMissing.name, TypeMismatch.name)
            }
            to_prove = needing_proof(in_force, promises)
            if promises.name in self._unreadable:
                self._check_unreadable_data(to_prove, record, table, budget, schema_matches=not violations)
            else:
                report = self._check_data(to_prove, record, table, budget, not violations)
                violations += report.violations
                for result in report.unproven:
                    self._warn(
                        result.violation.detail + ("" if result.cannot_run else " A worker will check it.")
                    )
                for violation in report.warnings:
                    self._warn(
                        f"{violation.description} fails a rule that only warns [{violation.rule}]. {violation.detail}"
                    )
            # Like a rename, a widening is an ordinary step of a migration. The contract's state lists its ALTER.
            widenings = {
                (TypeMismatch.name, alteration.column)
                for alteration in alterations.outstanding(promises, table)
                if alteration.kind == "widen"
            }
            for violation in violations:
                message = f"{violation.description} does not meet the contract [{violation.rule}]. {violation.detail}"
                message = message.rstrip()
                is_waited_for = (violation.rule, violation.path) in waited_for
                if self.contract.status == "draft":
                    self._warn(message)
                elif is_waited_for or was_forbidden_by(violation, promises, removed):
                    if (violation.rule, format_name(violation.path)) not in widenings:
                        self._warn(f"{message} {_NOT_YET_CHANGED if is_waited_for else _CHANGE_LATER}")
                else:
                    if violation.rule in rules.VALUE_RULES:
                        message += " To bind only new rows, add the term `existingData: ignore`."
                    self._add_mismatch(violation.rule, name, format_name(violation.path) or None, message)

    def _warn_of_catalog_name(self, name: Identifier) -> None:
        """Engines put their own name for the catalog in front. Only a namespace that is not there suggests that."""
        if len(name) > 2 and not self.has_namespace(name[:1]):
            self._warn(
                f"{name[0]!r} in {format_name(name)} is read as a namespace. If it is an engine's name for this "
                f"catalog, the contract governs nothing: write {format_name(name[1:])}, or give it as `catalog` "
                "under `servers`."
            )

    def _check_new_names(self, earlier: TablePromises, promises: TablePromises, table: Table) -> None:
        """Consumers would be told that a column is renamed, and would get the values of another."""
        name = format_name(promises.name)
        for former, present in renames.already_taken(earlier, promises, table):
            message = (
                f"Column {former.name!r} of {name} cannot be renamed to {present.name!r}, because the table has both "
                f"[{ColumnReplaced.name}]. Drop {present.name!r} first. Or, to promise it in place of {former.name!r}, "
                "give it an id of its own and no renamedFrom."
            )
            if self.parsed.status == "active":
                self._add_mismatch(ColumnReplaced.name, name, present.name, message)
            else:
                self._warn(message)

    def _warn_of_likely_renames(self, promises: TablePromises, table: Table) -> None:
        for rename in renames.outstanding(promises, table).renames:
            if not rename.declared:
                self._warn(
                    f"Column {format_name(rename.path)!r} of {format_name(promises.name)} looks like a new name for "
                    f"{rename.former!r}, so signatures and the value promises of both versions will follow it. "
                    "If it is, say so: keep the column's id, or add the custom property renamedFrom."
                )

    def _warn_of_limits(self, promises: TablePromises, table: Table) -> None:
        name = format_name(promises.name)
        if table.is_view:
            if promises.about_data or promises.about_time or promises.about_change:
                self._warn(
                    f"{name} is a view and holds no data, so promises about its data are not enforced."
                )
            if promises.rebuild_window:
                self._warn(f"{name} is a view, and rebuildWindow applies only to tables.")
            return
        if table.main is None and any(not limit.holds(0) for limit in promises.row_counts):
            self._warn(f"{name} has no rows yet. Its first write must meet the row count.")
        if promises.rebuild_window and not table.metadata["location"].endswith(f"-{table.uuid}"):
            self._warn(f"{name}: {CLIENT_PURGE_WARNING}")
        if promises.quarantine and table.format_version > 2:
            self._warn(
                f"{name} is in format v3, so a batch with failing rows is refused and not quarantined."
            )

    def _check_unreadable_data(
        self, promises: TablePromises, record: TableRecord, table: Table, budget: Budget, schema_matches: bool
    ) -> None:
        name = format_name(promises.name)
        if table.main is None or not promises.about_data:
            return
        if self._is_plan or self.contract.status == "draft":
            self._warn(
                f"The data in {name} was not checked, because you lack 'read' on it. "
                "It is checked when the contract is put in force."
            )
            return
        if self._check_data(promises, record, table, budget, schema_matches).violations:
            message = (
                f"The data in {name} does not meet the contract. "
                "Someone with 'read' on it can see why, by planning this file."
            )
            self._add_mismatch(WITHHELD, name, None, message)

    def _check_data(
        self, promises: TablePromises, record: TableRecord, table: Table, budget: Budget, schema_matches: bool
    ) -> CheckReport:
        if table.main is None:
            return CheckReport([], moved=False)
        checked = self._checked.get(record.id)
        self._checked[record.id] = table
        files = self.table_store.file_reader(self.warehouse, record.id)
        report = self.checker.check(files, promises, checked, table, budget, verb="Having")
        more = []
        if schema_matches and checked is None:
            snapshot = self.checker.snapshot_files(files, table, budget)
            open_table = self.inputs.for_caller(self._principal, self.warehouse, self.contract, budget)
            more = table_checks.run(snapshot, promises, self.checker.query_limits, open_table)
        elif schema_matches and report.moved:
            more = commit_checks.check_keys(self.checker, files, promises, checked, table, budget, "Having")
        return CheckReport([*report.results, *more], report.moved)

    def _add_mismatch(self, rule: str, table: str, column: str | None, message: str) -> None:
        self.mismatches.append(
            types.Violation(rule=rule, contract=self.contract.id, table=table, column=column, message=message)
        )

    def _warn(self, message: str) -> None:
        self.warnings[message] = None


def _revealing_rules(promises: TablePromises) -> dict[object, tuple[Identifier, ...]]:
    """Returns what identifies each rule whose result can reveal values, with the other tables that it reads."""
    return {
        **{(sql.query.strip(), sql.path, sql.tables): sql.tables for sql in promises.queries},
        **{reference: (reference.table,) for reference in promises.references},
        **{(check.engine, check.implementation, check.path): () for check in promises.custom},
    }
