"""One case for each rule on a table's data as a whole."""

import pytest

from lakepact_contracts.checks import sql_checks
from lakepact_contracts.checks.checker import DataChecker
from lakepact_iceberg.io.budget import Budget
from tests.support.tables import table_promises, table_with_values

# The contract's arguments, values that keep the promise, and values that break it.
CASES = {
    "row-count": ({"quality": "[{metric: rowCount, mustBeGreaterThan: 1}]"}, [1, 2], [1]),
    "duplicate-values": ({"properties": "- {name: v, unique: true}"}, [1, 2], [1, 1]),
    "sql-rule": (
        {"quality": "[{type: sql, query: 'SELECT sum(v) FROM {object}', mustBe: 3}]"},
        [1, 2],
        [2, 2],
    ),
    "reference-missing": (
        {"properties": "- {name: v, relationships: [{to: known.v}]}"},
        [1, None, 2],
        [1, 3],
    ),
}

# Whether the data file is deleted, the bytes that the check may read, and whether the promise is then kept.
READ_CASES = {
    "data-unreadable": (True, 1 << 20, False),
    "data-unproven": (False, 0, None),  # the commit pipeline reports an undecided promise under this name
}

COVERED_RULES = {*CASES, *READ_CASES}


def outcomes(directory, contract_arguments, values):
    promises = table_promises(**{"properties": "- {name: v}", **contract_arguments})
    store, table = table_with_values(directory, "long", values)
    checker = DataChecker()
    results = checker.check(store, promises, None, table, checker.budget()).results
    files = checker.snapshot_files(store, table, checker.budget())

    def open_table(name):
        assert name == ("sales", "known")
        known_store, known = table_with_values(directory, "long", [1, 2])
        return checker.snapshot_files(known_store, known, checker.budget()), known

    results += sql_checks.run(files, promises, checker.query_limits, open_table)
    return [(result.violation.rule, result.kept) for result in results]


@pytest.mark.parametrize("rule", CASES)
def test_the_data_keeps_or_breaks_the_rule(rule, tmp_path):
    contract_arguments, passing, failing = CASES[rule]
    assert outcomes(tmp_path, contract_arguments, passing) == [(rule, True)]
    assert outcomes(tmp_path, contract_arguments, failing) == [(rule, False)]


@pytest.mark.parametrize("rule", READ_CASES)
def test_data_that_is_not_read_never_counts_as_kept(rule, tmp_path):
    is_deleted, budget_bytes, kept = READ_CASES[rule]
    store, table = table_with_values(tmp_path, "string", ["a"])
    if is_deleted:
        next(tmp_path.rglob("*.parquet")).unlink()
    promises = table_promises("- {name: v, enum: [a]}")
    (result,) = DataChecker().check(store, promises, None, table, Budget(budget_bytes, 60)).results
    assert result.kept is kept
    assert result.violation.rule == (rule if kept is False else "value-not-allowed")
