"""Runs the checks that need all of a table's rows at once."""

from lakepact_contracts.checks import plugin_checks, sql_checks
from lakepact_contracts.checks.results import CheckResult, QueryLimits
from lakepact_contracts.checks.sql_checks import TableOpener
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


def run(
    snapshot: SnapshotFiles, promises: TablePromises, limits: QueryLimits, open_table: TableOpener
) -> list[CheckResult]:
    return [
        *sql_checks.run(snapshot, promises, limits, open_table),
        *plugin_checks.run(snapshot, promises, limits),
    ]
