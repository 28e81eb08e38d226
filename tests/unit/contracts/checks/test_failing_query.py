"""The query in a refusal, run by DuckDB, finds the same rows as the check."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pytest

from lakepact_contracts.checks import failing_query, from_rows
from lakepact_contracts.checks.bound_promise import bind_all
from lakepact_contracts.checks.results import CheckResult
from lakepact_iceberg.scan.projection import arrow_type
from tests.support.lakes import field, schema
from tests.support.tables import new_table, table_promises
from tests.unit.contracts.rules.test_values import CASES, COUNTS, STRINGS

NAME = 'the "v"; --'
NESTED = {"type": "list", "element-id": 2, "element": schema(field(3, "n")), "element-required": False}
ID = UUID(int=7)

# The promise, the column's type, values that pass and values that fail.
TYPES = {
    "quote": ('enum: ["it\'s", "\'); DROP"]', "string", ["it's", "'); DROP"], ["its"]),
    "float": ("logicalTypeOptions: {maximum: 0.1}", "float", [0.1], [0.11, float("inf"), float("nan")]),
    "double": ("logicalTypeOptions: {exclusiveMinimum: 1e-300}", "double", [1e-299], [1e-300, float("nan")]),
    "long": ("logicalTypeOptions: {minimum: 9007199254740993}", "long", [2**53 + 1], [2**53]),
    "fraction": ("logicalTypeOptions: {maximum: 1.5}", "int", [1], [2]),
    "decimal": ("logicalTypeOptions: {minimum: 0.005}", "decimal(9,2)", [Decimal("0.01")], [Decimal("0.00")]),
    "boolean": ("enum: [true]", "boolean", [True, None], [False]),
    "date": ("logicalTypeOptions: {minimum: '2020-01-01'}", "date", [date(2020, 1, 1)], [date(2019, 12, 31)]),
    "time": ("logicalTypeOptions: {maximum: '12:00:00'}", "time", [time(12)], [time(12, 0, 0, 1)]),
    "timestamp": (
        "logicalTypeOptions: {minimum: '2020-01-01T00:00:00'}",
        "timestamp",
        [datetime.fromisoformat("2020-01-01")],
        [datetime.fromisoformat("2019-01-01")],
    ),
    "timestamptz": (
        "logicalTypeOptions: {minimum: '2020-01-01T01:00:00+01:00'}",
        "timestamptz",
        [datetime(2020, 1, 1, tzinfo=UTC)],
        [datetime(2019, 12, 31, 23, 59, tzinfo=UTC)],
    ),
    "uuid": (f"enum: ['{ID}']", "uuid", [ID.bytes], [UUID(int=8).bytes]),
    "binary": ("logicalTypeOptions: {maxLength: 1}", "binary", [b"\xff"], [b"ab"]),
    "cents": (
        "logicalTypeOptions: {multipleOf: 0.05}",
        "decimal(9,3)",
        [Decimal("-1.150")],
        [Decimal("1.151")],
    ),
    "thirds": ("logicalTypeOptions: {multipleOf: 3}", "long", [3 * 2**60, -3], [3 * 2**60 + 1]),
    "f32": ("logicalTypeOptions: {format: f32}", "double", [3e38, float("inf"), float("nan")], [4e38]),
    "u64": ("physicalType: uint64", "decimal(38,0)", [Decimal(2**64 - 1)], [Decimal(2**64), Decimal(-1)]),
    "varchar": ("physicalType: 'varchar(2)'", "string", ["éé"], ["abc"]),
    "list": ("logicalType: array, logicalTypeOptions: {minItems: 1}", STRINGS, [["a"], None], [[]]),
    "element": (
        "logicalType: array, items: {required: true}",
        STRINGS,
        [["a"], [], None],
        [["a", None, None]],
    ),
    "member": (
        "logicalType: object, properties: [{name: n, required: true}]",
        schema(field(2, "n")),
        [{"n": 1}, None],
        [{"n": None}],
    ),
    "member-of-element": (
        "logicalType: array, items: {logicalType: object, properties: [{name: n, logicalTypeOptions: {minimum: 0}}]}",
        NESTED,
        [[None, {"n": 0}], None, []],
        [[{"n": 1}, {"n": -1}]],
    ),
    "map-value": (
        "properties: [{name: value, logicalTypeOptions: {minimum: 0}}]",
        COUNTS,
        [[("a", 0)], None, []],
        [[("a", 1), ("b", -1)]],
    ),
}
RULES = {rule: (case.promise, case.iceberg_type, case.passing, case.failing) for rule, case in CASES.items()}


@pytest.mark.parametrize("case", RULES | TYPES)
def test_the_query_and_the_check_find_the_failing_rows(case):
    promise, iceberg_type, passing, failing = (RULES | TYPES)[case]
    promises = table_promises(f"- {{name: '{NAME}', {promise}}}")
    (bound,) = bind_all(promises, new_table(schema(field(1, NAME, iceberg_type))))
    values = pa.array(passing + failing, arrow_type(iceberg_type))
    expected = list(range(len(passing), len(values)))
    assert sorted(set(from_rows.failing_indexes(bound, values).to_pylist())) == expected

    with duckdb.connect() as duck:
        duck.register(
            "batch",
            pa.table({NAME: values.cast(arrow_type(iceberg_type, for_sql=True)), "row": range(len(values))}),
        )
        query = failing_query.select_failing([CheckResult("", False, None, bound)], "batch")
        assert [row for (row,) in duck.sql(f"SELECT row FROM ({query}) ORDER BY 1").fetchall()] == expected
