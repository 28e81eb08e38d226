"""Checks promises after commits: those about all of a table's data, and those about its freshness."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from lakepact_catalog.commit.gateway import bypasses
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.services import freshness, spark_checks
from lakepact_catalog.services.findings import Findings, PreviousFindings, record_findings
from lakepact_catalog.services.freshness import LastArrival
from lakepact_catalog.services.rule_inputs import RuleInputs
from lakepact_catalog.services.spark_checks import SparkChecker
from lakepact_catalog.spark.connect import SparkServer
from lakepact_catalog.spark.rule_sql import SparkSnapshot
from lakepact_catalog.store import check_results, contracts, tables, unverified
from lakepact_catalog.store.check_results import CheckFinding, CheckRecord
from lakepact_catalog.store.tables import TableStore
from lakepact_common import durations
from lakepact_common.db.engine import Database
from lakepact_common.errors import ConcurrentModificationError
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.checks import table_checks
from lakepact_contracts.checks.checker import Baseline, DataChecker
from lakepact_contracts.checks.new_rows import NewRows
from lakepact_contracts.checks.results import CheckResult
from lakepact_contracts.messages import format_time
from lakepact_contracts.model import TablePromises
from lakepact_contracts.rules.data import DuplicateValues
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.metadata.table import Table

MAX_BYTES = 16 << 30
MAX_SECONDS = 1800


@dataclass(frozen=True)
class ContractMonitor:
    """Workers call this on the catalog's own behalf, so it takes no caller."""

    log: EventLog
    tables: TableStore
    checker: DataChecker
    inputs: RuleInputs
    spark: SparkServer | None = None

    def check_data(self, warehouse: Warehouse, name: Identifier) -> bool:
        """Returns False if a result may change without a commit: it is unproven, or its query reads the clock."""
        record = self.tables.lookup(warehouse, name)
        if record and not record.asset:
            self._close_repaired_bypasses(warehouse, record)
        if record is None or record.kind != "table":
            return True
        table = self.tables.metadata_file(warehouse, record).table
        files = self.tables.file_reader(warehouse, record.id)
        baseline = baseline_of(self.log.database, record, table)
        findings: Findings = {}
        reads_the_clock = False

        def check_values(promises: TablePromises, budget: Budget) -> list[CheckResult]:
            return self.checker.check_current(files, promises, baseline, table, budget)

        for stored, promises in self._in_force(warehouse, record):
            if promises.about_data and table.main:
                reads_the_clock |= any(query.reads_the_clock for query in promises.queries)
                budget = Budget(MAX_BYTES, MAX_SECONDS)
                if spark := self._spark_checker(warehouse, record, table, promises):
                    results = spark.check_values(check_values, budget)
                    budget = Budget(MAX_BYTES, MAX_SECONDS)  # the wait for Spark does not count
                else:
                    results = check_values(promises, budget)
                found = [_data_finding(stored.state.contract.id, result) for result in results]
                found += self._check_whole_table(warehouse, record, table, stored, promises, budget, spark)
                findings |= {(stored.id, finding.key): finding for finding in found}
        record_findings(self.log, warehouse, record, table.main_id, "data", findings)
        return not reads_the_clock and all(finding.state != "unproven" for finding in findings.values())

    def _close_repaired_bypasses(self, warehouse: Warehouse, record: TableRecord) -> None:
        with self.log.database.read() as connection:
            if not check_results.of_table(connection, record.id, "bypass"):
                return
        table = self.tables.metadata_file(warehouse, record).table
        in_force = {stored.id: promises for stored, promises in self._in_force(warehouse, record)}

        def reason_to_close(check: CheckRecord) -> str | None:
            promises = in_force.get(check.stored_contract_id)
            if promises and bypasses.still_breaks(check.finding, promises, table, self.log.clock()):
                return None
            return f"{format_name(record.name)} has been repaired, or the promise has ended: {check.finding.promise}."

        # A commit that comes in between schedules another check.
        with suppress(ConcurrentModificationError), self.log.transaction() as transaction:
            tables.lock_unchanged(transaction.connection, record)
            bypasses.close(transaction, SYSTEM_CALLER, warehouse, record, reason_to_close)

    def _spark_checker(
        self, warehouse: Warehouse, record: TableRecord, table: Table, promises: TablePromises
    ) -> SparkChecker | None:
        if self.spark is None:
            return None
        reader = self.tables.file_reader(warehouse, record.id)
        files = self.checker.snapshot_files(reader, table, Budget.unlimited())
        if not spark_checks.is_large(self.spark, self.checker, files):
            return None
        snapshot = SparkSnapshot((warehouse.name, *record.name), table)
        return SparkChecker(self.spark, self.checker, snapshot, files, promises)

    def _check_whole_table(
        self,
        warehouse: Warehouse,
        record: TableRecord,
        table: Table,
        stored: StoredContract,
        promises: TablePromises,
        budget: Budget,
        spark: SparkChecker | None,
    ) -> Iterator[CheckFinding]:
        """A key that was unique at the last check needs only the rows that are new since then."""
        contract_id = stored.state.contract.id
        files = self.tables.file_reader(warehouse, record.id)
        previous = PreviousFindings(self.log.database, record, stored, table)
        bases = {}
        remaining = []
        for key in promises.unique:
            from lakepact_contracts.checks import duplicates  # it imports Arrow

            basis = bases[str(key)] = duplicates.key_identity(key, promises, table)
            finding, before = previous.lookup(
                CheckFinding(contract_id, DuplicateValues.name, str(key), "kept", basis=basis)
            )
            result = None
            if key.limit.forbids_any and finding and finding.state == "kept":
                result = duplicates.check(self.checker, files, promises, key, before, table, budget, "Having")
            if result is None or result.kept is None:
                remaining.append(key)
            else:
                yield replace(_data_finding(contract_id, result), basis=basis)
        snapshot = self.checker.snapshot_files(files, table, budget)
        open_table = self.inputs.for_applier(stored.state, warehouse, budget)
        rest = replace(promises, unique=tuple(remaining))
        run_here = partial(
            table_checks.run, snapshot, limits=self.checker.query_limits, open_table=open_table
        )
        for result in spark.check_whole_table(rest, open_table, run_here) if spark else run_here(rest):
            yield replace(_data_finding(contract_id, result), basis=bases.get(result.promise, ""))

    def check_freshness(
        self, warehouse: Warehouse, name: Identifier, changed_at: float | None, since: float
    ) -> tuple[float | None, float | None]:
        """Returns when the table last got new rows, and when to check it again. None means never.

        `changed_at` is the first of those from the last check. A table that has never had data gets its time
        from `since`.
        """
        record = self.tables.lookup(warehouse, name)
        if record is None or record.kind != "table":
            return None, None
        table = self.tables.metadata_file(warehouse, record).table
        now = self.log.clock()
        arrival = LastArrival(changed_at or 0, changed_at or 0)
        findings: Findings = {}
        deadlines = []
        for stored, promises in self._in_force(warehouse, record):
            for finding, deadline in self._check_column_times(
                warehouse, record, table, stored, promises, since
            ):
                findings[stored.id, finding.key] = finding
                if deadline is not None:
                    deadlines.append(deadline)
            if promises.freshness is None:
                continue
            new_rows = NewRows(self.checker, self.tables.file_reader(warehouse, record.id), table)
            arrival = freshness.last_arrival(self.log.database, record.id, table, new_rows, arrival.certain)
            certain = min(now, arrival.certain or since)
            bounded = LastArrival(certain, max(certain, min(now, arrival.possible)))
            finding, deadline = _freshness_finding(
                stored.state.contract.id, record.name, promises.freshness, bounded, now
            )
            findings[stored.id, finding.key] = finding
            if deadline is not None:
                deadlines.append(deadline)
        record_findings(self.log, warehouse, record, table.main_id, "freshness", findings)
        # A writer's clock may be ahead, and a future time must not hide the commits before it.
        if 0 < arrival.certain <= now:
            changed_at = arrival.certain
        return changed_at, min(deadlines, default=None)

    def _check_column_times(
        self,
        warehouse: Warehouse,
        record: TableRecord,
        table: Table,
        stored: StoredContract,
        promises: TablePromises,
        since: float,
    ) -> Iterator[tuple[CheckFinding, float | None]]:
        if not (promises.ages or promises.delays):
            return
        from lakepact_catalog.services import column_times  # these import Arrow
        from lakepact_contracts.checks.time_checks import TimeChecker

        files = self.tables.file_reader(warehouse, record.id)
        times = TimeChecker(self.checker, files, promises, table, Budget(MAX_BYTES, MAX_SECONDS))
        previous = PreviousFindings(self.log.database, record, stored, table)
        yield from column_times.findings(times, previous, since, self.log.clock())

    def _in_force(
        self, warehouse: Warehouse, record: TableRecord
    ) -> Iterator[tuple[StoredContract, TablePromises]]:
        with self.log.database.read() as connection:
            governing = contracts.governing(connection, warehouse, record.name)
        for stored in governing:
            state = lifecycle.as_of(stored.state, self.log.clock())
            if state.binding and (promises := state.contract.table(record.name)):
                yield stored, promises


def baseline_of(database: Database, record: TableRecord, table: Table) -> Baseline:
    with database.read() as connection:
        point = unverified.last_verified(connection, record.id)
    if point is None or table.main is None:
        return Baseline(table)
    if point.snapshot_id is None or table.snapshot(point.snapshot_id):
        return Baseline(table.at(point.snapshot_id))
    *_, oldest = table.ancestry(table.main_id)
    return Baseline(table.at(oldest["snapshot-id"]), has_expired=True)


def _data_finding(contract_id: str, result: CheckResult) -> CheckFinding:
    violation = result.violation
    if result.kept is None:
        return CheckFinding(contract_id, violation.rule, result.promise, "unproven", violation.detail)
    if result.kept:
        return CheckFinding(contract_id, violation.rule, result.promise, "kept")
    message = (
        f"{violation.description} breaks contract {contract_id!r} [{violation.rule}]. {violation.detail}"
    )
    return CheckFinding(contract_id, violation.rule, result.promise, result.state, message)


def _freshness_finding(
    contract_id: str, name: Identifier, period: float, arrival: LastArrival, now: float
) -> tuple[CheckFinding, float | None]:
    """Returns the finding, and the time at which it changes if no new rows come."""
    promise = f"new data at least every {durations.format_duration(period)}"
    if now < arrival.certain + period:
        return CheckFinding(contract_id, "data-late", promise, "kept"), arrival.certain + period
    if now < arrival.possible + period:
        message = f"It is unknown whether the commit of {format_time(arrival.possible)} brought new rows."
        return CheckFinding(contract_id, "data-late", promise, "unproven", message), arrival.possible + period
    message = (
        f"{format_name(name)} has had no new data since {format_time(arrival.possible)}. "
        f"Its contract promises {promise}."
    )
    return CheckFinding(contract_id, "data-late", promise, "breached", message), None
