"""A Spark Connect server checks whole tables, and finds what the worker finds."""

from dataclasses import replace
from random import Random

import pyarrow as pa
import pytest

from lakepact_catalog.spark import rule_sql
from lakepact_catalog.spark.connect import SparkServer
from lakepact_catalog.spark.rule_sql import SparkSnapshot
from lakepact_contracts.checks import from_rows, sql_checks
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import QueryLimits
from lakepact_contracts.model import ReferencePromise, TablePromises, UniquePromise, ValuePromise
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.local import LocalStore
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.scanner import Scanner
from tests.conformance.spark_connect import lake_with_spark
from tests.differential import generate
from tests.support.lakes import field, ok, schema
from tests.support.workers import run_workers

pytestmark = [pytest.mark.timeout(900), pytest.mark.java]

ARGUMENTS = [
    *(
        "0",
        "-0.0",
        "1",
        "0.1",
        "1.28",
        "1.275",
        "-2.5",
        "2147483648",
        "9007199254740993",
        "1e30",
        "1e39",
        "1e309",
    ),
    *("true", "", "ab", "\uffff", "é表😀", "it's \\ ${env:HOME}", "80000000-0000-0000-0000-000000000000"),
    *("0001-01-01", "1970-01-01", "2026-01-01T00:00:00.000007"),
]
COMPARING = ("missing-values", "value-not-allowed", "value-too-small", "value-too-large")
PROMISED = """
- {name: id, unique: true, relationships: [{to: sales.customers.id}]}
- {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}
- {name: note, logicalType: string, logicalTypeOptions: {pattern: "^n"}}
"""
QUALITY = "[{type: sql, query: 'SELECT count(*) FROM {object} WHERE amount = 7', mustBe: 0}]"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """A commit may read nothing, so it leaves every promise to the worker."""
    with lake_with_spark(tmp_path_factory.mktemp("data"), check_mib=0) as running:
        running.catalog.create_namespace("sales")
        running.catalog.create_table("sales.customers", pa.schema([("id", pa.int32())])).append(
            pa.table({"id": pa.array([1, 2, 2, 3, None], pa.int32())})
        )
        yield running


@pytest.fixture(scope="module")
def edges(lake, java):
    """Returns a table with the edge values of each type, as Spark and as the worker read it."""
    types = [kind for kind in generate.primitives(2) if kind != "time"]
    items = {"type": "list", "element-id": 50, "element": "int", "element-required": False}
    types += [items, schema(field(51, "inner", schema(field(52, "leaf", "double"))))]
    columns = [field(number, f"c{number}", kind) for number, kind in enumerate(types, 2)]
    created = lake.create("sales.edges", schema(field(1, "id"), *columns))
    java.run(lake, "sales.edges", "append", rows=generate.rows(Random(1), created["schemas"][0], range(200)))
    java.run(lake, "sales.edges", "delete_by_position", ids=[1, 2], file_for_each=False)
    java.run(lake, "sales.edges", "delete_by_equality", ids=[3], columns=["id"], everywhere=False)
    table = Table(lake.load("sales.edges")["metadata"])
    files = DataChecker().snapshot_files(LocalStore(table.metadata["location"]), table, Budget.unlimited())
    return SparkSnapshot(("default", "sales", "edges"), table), files


def value_promises(path):
    yield ValuePromise("null-values", path)
    for exclusive in (False, True):
        yield from (
            ValuePromise(rule, path, ("3",), exclusive) for rule in ("value-too-short", "value-too-long")
        )
        yield from (ValuePromise(rule, path, (text,), exclusive) for rule in COMPARING for text in ARGUMENTS)
    yield ValuePromise("missing-values", path, tuple(ARGUMENTS))
    yield ValuePromise("value-not-allowed", path, tuple(map(str, range(-10, 11))))


def test_spark_counts_the_same_failing_values_as_the_worker(lake, edges):
    snapshot, files = edges
    table = snapshot.table
    fields = table.schema["fields"]
    (file,) = (file for part in files.everything() for file in files.files(part.manifest))
    ((length, arrays),) = Scanner(files.store, table, files.budget).live(
        file, fields, files.deletes.for_file(file)
    )
    by_id = {top["id"]: array for top, array in zip(fields, arrays, strict=True)}
    differences = []
    compared = set()
    for column in (column for column in table.columns.values() if not column.repeated):
        bounds = filter(None, (BoundPromise.of(promise, table) for promise in value_promises(column.path)))
        sent = {
            bound: condition for bound in bounds if (condition := rule_sql.value_condition(snapshot, bound))
        }
        rows, *counts = lake.container.spark.run(rule_sql.failing_values(snapshot, list(sent.values())))
        assert rows == length
        compared |= {bound.promise.rule for bound in sent}
        for bound, count in zip(sent, counts, strict=True):
            if count != (expected := from_rows.count(bound, by_id[bound.path[0].id])):
                differences.append(f"{column.type}: {sent[bound]} gives {count}, not {expected}")
    assert differences == []
    assert compared == {*COMPARING, "null-values", "value-too-short", "value-too-long"}


def test_spark_counts_the_same_duplicates_as_the_worker(lake, edges):
    snapshot, files = edges
    plain = [column for column in snapshot.table.columns.values() if snapshot.key([column])]
    keys = [*([column] for column in plain), plain[1:3], plain[-3:]]
    unique = tuple(UniquePromise(tuple(column.path for column in key)) for key in keys)
    local = sql_checks.run(files, TablePromises(("sales", "edges"), "edges", unique=unique), QueryLimits())
    found = [lake.container.spark.run(rule_sql.duplicates(snapshot, key))[1] for key in keys]
    assert [f"Found: {count}." for count in found] == [result.violation.detail for result in local]


def test_spark_counts_the_same_missing_references_as_the_worker(lake, java, edges):
    snapshot, files = edges
    lake.create("sales.targets", snapshot.table.schema)
    java.run(lake, "sales.targets", "append", rows=generate.rows(Random(2), snapshot.table.schema, range(8)))
    table = Table(lake.load("sales.targets")["metadata"])
    other = SparkSnapshot(("default", "sales", "targets"), table)
    other_files = DataChecker().snapshot_files(LocalStore(table.metadata["location"]), table, files.budget)
    plain = [column.path for column in snapshot.table.columns.values() if snapshot.key([column])]
    keys = [*((path,) for path in plain), tuple(plain[1:3])]
    references = tuple(ReferencePromise(key, ("sales", "targets"), key) for key in keys)
    promises = TablePromises(("sales", "edges"), "edges", references=references)
    local = sql_checks.run(files, promises, QueryLimits(), lambda _: (other_files, table))
    queries = [
        rule_sql.missing_references(
            snapshot, list(map(snapshot.table.column, key)), other, list(map(table.column, key))
        )
        for key in keys
    ]
    found = [f"Found: {lake.container.spark.run(query)[1]}." for query in queries]
    assert found == [result.violation.detail for result in local]


def governed(lake, name, **columns):
    """Creates a table under a contract, and then appends rows that no commit checks."""
    rows = pa.table({"id": [1], "amount": [1.0], "note": ["n"]})
    table = lake.catalog.create_table(f"sales.{name}", rows.schema)
    lake.apply(PROMISED, f"sales.{name}", QUALITY, id=name)
    table.append(rows)
    table.append(pa.table(columns, rows.schema))


def findings(lake, name):
    """The worker stops at the first failing row where Spark counts them all, so "at least" is left out."""
    run_workers(lake)
    checks = ok(lake.manage("GET", f"contracts/{name}"))["checks"]
    return {
        check["rule"]: (check["state"], check["message"].replace(name, "NAME").replace("at least ", ""))
        for check in checks
    }


BAD = {"id": [1, 9, None], "amount": [-1.0, 7.0, None], "note": ["x", "n", "n"]}
GOOD = {"id": [2, 3, None], "amount": [0.0, 5.0, None], "note": ["n"] * 3}


@pytest.mark.parametrize(("state", "columns"), [("breached", BAD), ("kept", GOOD)])
def test_the_findings_are_those_of_a_table_below_the_threshold(lake, monkeypatch, state, columns):
    statements = []
    run = SparkServer.run
    monkeypatch.setattr(SparkServer, "run", lambda self, text: statements.append(text) or run(self, text))
    governed(lake, f"large_{state}", **columns)
    from_spark = findings(lake, f"large_{state}")
    assert any("`amount`" in text for text in statements)
    assert any("LEFT JOIN" in text for text in statements)
    assert not any("`note`" in text or "= 7" in text for text in statements)

    statements.clear()
    monkeypatch.setattr(lake.container, "spark", replace(lake.container.spark, least_bytes=2**30))
    governed(lake, f"small_{state}", **columns)
    assert (findings(lake, f"small_{state}"), statements) == (from_spark, [])
    assert [found for found, _ in from_spark.values()] == [state] * 5


def test_columns_that_have_swapped_names_since_the_last_write_are_told_apart(lake, java):
    rows = pa.table({"a": [1, 1], "b": [1, 2]})
    lake.catalog.create_table("sales.swapped", rows.schema).append(rows)
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        java.run(lake, "sales.swapped", "rename_column", column=old, to=new)
    java.run(lake, "sales.swapped", "add_column", parent=None, column="new", type="int")
    table = Table(lake.load("sales.swapped")["metadata"])
    snapshot = SparkSnapshot(("default", "sales", "swapped"), table)
    *queries, of_new_column = (
        rule_sql.duplicates(snapshot, [table.column((name,))]) for name in ("a", "b", "new")
    )
    assert (list(map(lake.container.spark.run, queries)), of_new_column) == ([(2, 0), (2, 1)], None)


def test_a_promise_is_unproven_until_spark_answers(lake, monkeypatch):
    governed(lake, "waiting", **BAD)
    with monkeypatch.context() as patch:
        patch.setattr(SparkSnapshot, "source", "missing")
        found = findings(lake, "waiting")
    state, message = found["duplicate-values"]
    assert (state, "Spark failed with TABLE_OR_VIEW_NOT_FOUND" in message) == ("unproven", True)
    assert found["pattern-mismatch"][0] == "breached"
    lake.clock.ahead += 7200
    assert findings(lake, "waiting")["duplicate-values"][0] == "breached"


def test_an_answer_about_other_rows_is_not_believed(lake, monkeypatch):
    governed(lake, "short", **BAD)
    monkeypatch.setattr(SparkSnapshot, "source", "(SELECT * FROM default.sales.short LIMIT 1)")
    state, message = findings(lake, "short")["duplicate-values"]
    assert (state, "Spark read 1 rows, and the table's data files have 4" in message) == ("unproven", True)


def test_a_rule_that_stays_with_the_worker_says_so_when_it_is_unproven(lake, monkeypatch):
    governed(lake, "huge", **BAD)
    monkeypatch.setattr("lakepact_catalog.services.monitoring.MAX_BYTES", 0)
    found = findings(lake, "huge")
    local = {
        rule
        for rule, (state, message) in found.items()
        if state == "unproven" and "not sent to Spark" in message
    }
    breached = {rule for rule, (state, _) in found.items() if state == "breached"}
    assert (local, breached) == (
        {"pattern-mismatch", "sql-rule"},
        {"duplicate-values", "reference-missing", "value-too-small"},
    )
