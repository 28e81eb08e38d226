"""Gives the same contract file and tables to Lakepact and to `datacontract test`, and compares their verdicts."""

import json
import os
import subprocess
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pytest
import yaml

from tests.support.lakes import in_thread, ok
from tests.support.services import ROOT, TOOLS, needed
from tests.support.workers import run_workers

pytestmark = pytest.mark.datacontract

NOW = datetime.now(UTC)
NAN = float("nan")


class Case(NamedTuple):
    """Clauses about the column `v`, with the values of a table that passes them, and of one that does not."""

    column: str
    passing: list | None
    failing: list | None
    table: str = ""
    sla: str = ""
    verdict: str = "failed"


def options(logical_type, text):
    return f"logicalType: {logical_type}, logicalTypeOptions: {{{text}}}"


def rule(text):
    return f"quality: [{{{text}}}]"


def ago(**span):
    return NOW - timedelta(**span)


def pairs(*rows):
    return pa.table(list(zip(*rows, strict=True)), names=["v", "w"])


AT_APPLY = {
    "present": Case("", [1], pa.table({"w": [1]})),
    "integer": Case("logicalType: integer", [1], ["1"]),
    "number": Case("logicalType: number", [Decimal("1.5")], [True]),
    "date": Case("logicalType: date", [date(2024, 1, 1)], ["2024-01-01"]),
    "array": Case("logicalType: array, items: {logicalType: string}", [["a"]], [[1]]),
    "required": Case("required: true", ["a", ""], ["a", None]),
    "unique": Case("unique: true", ["a", "A", None, None], ["a", "a"]),
    "primary_key": Case("primaryKey: true", [1, 2], [1, 1]),
    "null_key": Case("primaryKey: true", None, [1, None]),
    "min_length": Case(options("string", "minLength: 2"), ["éé", None], ["é"]),
    "max_length": Case(options("string", "maxLength: 2"), ["éé", None], ["abc"]),
    "pattern": Case(options("string", "pattern: 'b+$'"), ["abb", None], ["ba"]),
    "minimum": Case(options("integer", "minimum: 1"), [1, None], [0]),
    "maximum": Case(options("number", "maximum: 1.5"), [1.5, None], [1.6]),
    "nan_maximum": Case(options("number", "maximum: 1"), None, [NAN]),
    "above": Case(options("integer", "exclusiveMinimum: 1"), [2], [1]),
    "below": Case(options("integer", "exclusiveMaximum: 1"), [0], [1]),
    "first_day": Case(options("date", "minimum: '2024-01-02'"), [date(2024, 1, 2)], [date(2024, 1, 1)]),
    "min_items": Case(options("array", "minItems: 1") + ", items: {}", [[1], None], [[1], []]),
    "max_items": Case(options("array", "maxItems: 1") + ", items: {}", [[1], None], [[1, 2]]),
    "unique_items": Case(options("array", "uniqueItems: true") + ", items: {}", [[1, 2], [1]], [[1, 1]]),
    "enum": Case("logicalType: string, enum: [{value: a}, {value: b}]", ["a", None], ["A"]),
    "older_enum": Case("customProperties: [{property: enum, value: [a]}]", ["a"], ["b"]),
    "nulls": Case(rule("metric: nullValues, mustBeLessThan: 2"), [1, None], [1, None, None]),
    "null_share": Case(
        rule("metric: nullValues, mustBeLessOrEqualTo: 50, unit: percent"), [1, None], [1, None, None]
    ),
    "missing": Case(
        rule("metric: missingValues, mustBe: 1, arguments: {missingValues: [null, N/A]}"),
        ["N/A", ""],
        ["N/A", None],
    ),
    "invalid": Case(
        rule("metric: invalidValues, mustBe: 0, arguments: {validValues: [1, 2]}"), [1, None], [3]
    ),
    "invalid_once": Case(
        rule("metric: invalidValues, mustBe: 1, arguments: {validValues: [a, b], pattern: a}"),
        ["a", "c"],
        ["b", "c"],
    ),
    "duplicates": Case(rule("metric: duplicateValues, mustBeLessThan: 2"), [1, 1, 2], [1, 1, 2, 2]),
    "compound_key": Case(
        "",
        pairs((1, 1), (1, 2)),
        pairs((1, 1), (1, 1)),
        rule("metric: duplicateValues, mustBe: 0, arguments: {properties: [v, w]}"),
    ),
    "more_rows": Case("", [1, 2], [1], rule("metric: rowCount, mustBeGreaterThan: 1")),
    "enough_rows": Case("", [1, 2], [1], rule("metric: rowCount, mustBeGreaterOrEqualTo: 2")),
    "other_count": Case("", [1, 2], [1], rule("metric: rowCount, mustNotBe: 1")),
    "between": Case("", [1, 2], [1] * 4, rule("metric: rowCount, mustBeBetween: [1, 3]")),
    "not_between": Case("", [1] * 4, [1, 2], rule("metric: rowCount, mustNotBeBetween: [1, 3]")),
    "sql": Case(rule("type: sql, query: 'SELECT sum({property}) FROM {object}', mustBe: 3"), [1, 2], [1]),
    "sql_variables": Case(
        rule("type: sql, query: 'SELECT max(${column}) FROM ${table}', mustBeLessThan: 2"), [1], [2]
    ),
    "relationship": Case("relationships: [{to: present_passing.v}]", [1, None], [2]),
}
AFTER_APPLY = {
    "warning": Case(
        rule("metric: nullValues, mustBe: 0, severity: warning"), [1], [1, None], verdict="warning"
    ),
    "freshness": Case(
        "", [ago(hours=1), ago(days=9)], [ago(days=2)], sla="property: freshness, value: 1, unit: d"
    ),
    "retention": Case("", [ago(days=80)], [NOW, ago(days=99)], sla="property: retention, value: 3, unit: m"),
}
# Each key begins a row of the table in the docs. The verdicts in its case are Lakepact's.
DIFFERENT = {
    "A result at an end": Case("", None, [1], rule("metric: rowCount, mustBeBetween: [1, 3]")),
    "A key in three rows": Case(rule("metric: duplicateValues, mustBeLessThan: 2"), None, [1, 1, 1]),
    "An empty string": Case(rule("metric: missingValues, mustBe: 0"), None, [""]),
    "NaN": Case(options("number", "minimum: 0"), None, [NAN]),
}


def write_contract(lake, file, cases):
    """Creates each case's tables, and a contract for all of them. Returns the verdict that each table should get."""
    lake.catalog.create_namespace("sales")
    objects, sla, expected = [], [], {}
    for name, case in cases.items():
        for suffix, rows, verdict in (
            ("passing", case.passing, "passed"),
            ("failing", case.failing, case.verdict),
        ):
            if rows is None:
                continue
            table = f"{name.lower().replace(' ', '_')}_{suffix}"
            rows = pa.table({"v": rows}) if isinstance(rows, list) else rows
            lake.catalog.create_table(f"sales.{table}", rows.schema).append(rows)
            others = ", {name: w}" if rows.num_columns > 1 else ""
            objects.append(
                f"{{name: {table}, properties: [{{name: v, {case.column}}}{others}], {case.table}}}"
            )
            sla += [f"{{element: {table}.v, {case.sla}}}"] if case.sla else []
            expected[table] = verdict
    server = {"type": "iceberg", "catalog": "lake", "catalogUrl": f"{lake.url}/catalog", "namespace": "sales"}
    document = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "orders", "version": "1.0.0"} | {
        "status": "active",
        "servers": [{"server": "lake", **server}],
        "schema": list(map(yaml.safe_load, objects)),
        "slaProperties": list(map(yaml.safe_load, sla)),
    }
    file.write_text(yaml.safe_dump(document))
    return expected


def our_verdicts(lake, file, tables):
    source = {"source": file.read_text()}
    verdicts = dict.fromkeys(tables, "passed")
    if failing := ok(lake.manage("POST", "plans", source))["mismatches"]:
        return verdicts | {each["table"].removeprefix("sales."): "failed" for each in failing}
    ok(lake.manage("POST", "contracts", source))
    run_workers(lake)
    states = {"kept": "passed", "breached": "failed", "warned": "warning"}
    checks = ok(lake.manage("GET", "contracts/orders"))["checks"]
    return verdicts | {each["table"].removeprefix("sales."): states[each["state"]] for each in checks}


def their_verdicts(file):
    report = file.with_suffix(".json")
    ran = subprocess.run(
        [
            TOOLS / "datacontract/bin/datacontract",
            "test",
            file,
            "--output",
            report,
            "--output-format",
            "json",
        ],
        env=os.environ | {"HOME": str(file.parent)},
        capture_output=True,
        text=True,
    )
    assert report.exists(), ran.stdout + ran.stderr
    results = defaultdict(set)
    for check in json.loads(report.read_text())["checks"]:
        assert check["model"], check
        results[check["model"]].add(check["result"])
    return {table: "/".join(sorted(found - {"passed"})) or "passed" for table, found in results.items()}


def compare(folder, cases):
    needed((TOOLS / "datacontract/requirements.txt").exists(), "datacontract-cli", "datacontract")
    file = folder / "orders.odcs.yaml"
    with in_thread(folder / "data", workers=False, check_time=200) as lake:
        expected = write_contract(lake, file, cases)
        assert our_verdicts(lake, file, expected) == expected
        return expected, their_verdicts(file)


@pytest.mark.parametrize("cases", [AT_APPLY, AFTER_APPLY], ids=["values", "time_and_warnings"])
def test_the_verdicts_agree(tmp_path, cases):
    ours, theirs = compare(tmp_path, cases)
    assert theirs == ours


def test_each_documented_difference_is_one(tmp_path):
    ours, theirs = compare(tmp_path, DIFFERENT)
    assert theirs == {table: "failed" if verdict == "passed" else "passed" for table, verdict in ours.items()}
    section = (ROOT / "docs/reference/odcs.md").read_text().partition("## Differences")[2]
    rows = [line for line in section.splitlines() if line.startswith("| ")][1:]
    assert all(row.startswith(f"| {case}") for row, case in zip(rows, DIFFERENT, strict=True))
