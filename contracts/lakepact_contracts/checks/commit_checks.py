"""Runs every check on a commit's data that is made before the commit."""

from lakepact_contracts.checks import change_checks
from lakepact_contracts.checks.checker import CheckReport, DataChecker
from lakepact_contracts.checks.results import CheckResult
from lakepact_contracts.model import TablePromises
from lakepact_contracts.rules.data import DataUnreadable
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.metadata.table import Table


def run(
    checker: DataChecker,
    store: FileReader,
    promises: TablePromises,
    before: Table | None,
    after: Table,
    budget: Budget,
) -> CheckReport:
    report = checker.check(store, promises, before, after, budget)
    if not report.moved or any(item.rule == DataUnreadable.name for item in report.violations):
        return report
    results = [*report.results, *check_keys(checker, store, promises, before, after, budget)]
    if promises.about_change and before and before.main:
        earlier, snapshot = (checker.snapshot_files(store, table, budget) for table in (before, after))
        results += change_checks.run(promises, earlier, snapshot, checker.query_limits)
    return CheckReport(results, report.moved)


def check_keys(
    checker: DataChecker,
    store: FileReader,
    promises: TablePromises,
    before: Table | None,
    after: Table,
    budget: Budget,
    verb: str = "Committing",
) -> list[CheckResult]:
    if not promises.keys_at_commit:
        return []
    from lakepact_contracts.checks import duplicates  # it imports Arrow

    keys = sorted(promises.keys_at_commit, key=lambda key: key.limit.warns)
    return list(
        filter(
            None,
            (duplicates.check(checker, store, promises, key, before, after, budget, verb) for key in keys),
        )
    )
