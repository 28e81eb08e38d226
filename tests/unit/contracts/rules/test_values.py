"""One case for each value rule. It goes from the contract's YAML to the check of a real data file."""

from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakepact_contracts import diff
from lakepact_contracts.checks import from_rows
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.rules.column_values import ColumnValues
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.scan.projection import arrow_type
from tests.support.lakes import field, schema
from tests.support.tables import new_table, parsed_contract, table_promises, table_with_values

STRINGS = {"type": "list", "element-id": 2, "element": "string", "element-required": False}
COUNTS = {
    "type": "map",
    "key-id": 2,
    "key": "string",
    "value-id": 3,
    "value": "long",
    "value-required": False,
}


@dataclass
class Case:
    promise: str  # the YAML keys of the column `v`
    stricter: str  # the same promise, made stricter
    iceberg_type: str | dict
    passing: list
    failing: list
    described_as: str


CASES = {
    "null-values": Case(
        promise="quality: [{metric: nullValues, mustBeLessThan: 2}]",
        stricter="quality: [{metric: nullValues, mustBe: 0}]",
        iceberg_type="long",
        passing=[0, 1],
        failing=[None, None],
        described_as="nulls",
    ),
    "missing-values": Case(
        promise="quality: [{metric: missingValues, mustBe: 0, arguments: {missingValues: [N/A]}}]",
        stricter="quality: [{metric: missingValues, mustBe: 0, arguments: {missingValues: [N/A, none]}}]",
        iceberg_type="string",
        passing=["", "n/a"],
        failing=["N/A", None],
        described_as="missing values (null, 'N/A')",
    ),
    "value-not-allowed": Case(
        promise="enum: [1, 3]",
        stricter="enum: [1]",
        iceberg_type="int",
        passing=[1, 3, None],
        failing=[2],
        described_as="values other than '1', '3'",
    ),
    "value-too-small": Case(
        promise="logicalTypeOptions: {minimum: 0}",
        stricter="logicalTypeOptions: {exclusiveMinimum: 0}",
        iceberg_type="double",
        passing=[-0.0, 1.5, None],
        failing=[-0.1, float("nan")],
        described_as="values below 0",
    ),
    "value-too-large": Case(
        promise="logicalTypeOptions: {exclusiveMaximum: 10}",
        stricter="logicalTypeOptions: {maximum: 5}",
        iceberg_type="long",
        passing=[9, None],
        failing=[10, 2**62],
        described_as="values at or above 10",
    ),
    "value-too-short": Case(
        promise="logicalType: string, logicalTypeOptions: {minLength: 2}",
        stricter="logicalType: string, logicalTypeOptions: {minLength: 3}",
        iceberg_type="string",
        passing=["ab", None],
        failing=["", "é"],
        described_as="values shorter than 2",
    ),
    "value-too-long": Case(
        promise="logicalType: string, logicalTypeOptions: {maxLength: 2}",
        stricter="logicalType: string, logicalTypeOptions: {maxLength: 1}",
        iceberg_type="string",
        passing=["éé", None],
        failing=["abc"],
        described_as="values longer than 2",
    ),
    "pattern-mismatch": Case(
        promise="logicalTypeOptions: {pattern: '^[A-Z]{2}$'}",
        stricter="",  # two patterns cannot be compared
        iceberg_type="string",
        passing=["FR", None],
        failing=["fr", "FRA"],
        described_as="values that do not match ^[A-Z]{2}$",
    ),
    "format-mismatch": Case(
        promise="logicalTypeOptions: {format: email}",
        stricter="",
        iceberg_type="string",
        passing=["o'neil+x@example.com", None],
        failing=["", "a@b@c", "a@example.com\n"],
        described_as="values that are not in the format email",
    ),
    "value-out-of-range": Case(
        promise="logicalTypeOptions: {format: i16}",
        stricter="logicalTypeOptions: {format: u8}",
        iceberg_type="long",
        passing=[-32768, 32767, None],
        failing=[-32769, 32768],
        described_as="values outside the range of i16",
    ),
    "not-a-multiple": Case(
        promise="logicalTypeOptions: {multipleOf: 0.1}",
        stricter="logicalTypeOptions: {multipleOf: 0.5}",
        iceberg_type="double",
        passing=[0.3, 0.1 + 0.2, -7.0, 0.0, None],
        failing=[0.35, float("inf"), float("nan")],
        described_as="values that are not multiples of 0.1",
    ),
    "repeated-items": Case(
        promise="logicalTypeOptions: {uniqueItems: true}",
        stricter="",
        iceberg_type=STRINGS,
        passing=[["a", "b"], ["a", None], [], None],
        failing=[["a", "b", "a"], [None, None]],
        described_as="lists with a repeated item",
    ),
    "too-few-properties": Case(
        promise="logicalTypeOptions: {minProperties: 1}",
        stricter="logicalTypeOptions: {minProperties: 2}",
        iceberg_type=schema(field(2, "a"), field(3, "b")),
        passing=[{"a": 1, "b": None}, None],
        failing=[{"a": None, "b": None}],
        described_as="objects with fewer than 1 properties",
    ),
    "too-many-properties": Case(
        promise="logicalTypeOptions: {maxProperties: 1}",
        stricter="logicalTypeOptions: {maxProperties: 0}",
        iceberg_type=COUNTS,
        passing=[[("a", 1)], [], None],
        failing=[[("a", 1), ("b", None)]],
        described_as="objects with more than 1 properties",
    ),
    "property-missing": Case(
        promise="physicalType: json, logicalTypeOptions: {required: [a]}",
        stricter="physicalType: json, logicalTypeOptions: {required: [a, b]}",
        iceberg_type="string",
        passing=['{"a": null}', '{"b": 1, "a": 2}', None],
        failing=['{"A": 1}', '{"b": {"a": 1}}', '["a"]', '{"a"', ""],
        described_as="objects without the property 'a'",
    ),
}


def column(promise):
    return f"- {{name: v, {promise}}}"


def check(directory, case, values):
    store, table = table_with_values(directory, case.iceberg_type, values)
    return DataChecker().check(store, table_promises(column(case.promise)), None, table, Budget.unlimited())


@pytest.mark.parametrize("rule", CASES)
def test_passing_values_keep_the_promise(rule, tmp_path):
    case = CASES[rule]
    results = check(tmp_path, case, case.passing).results
    assert [(result.violation.rule, result.kept) for result in results] == [(rule, True)]


@pytest.mark.parametrize("rule", CASES)
def test_failing_values_are_reported(rule, tmp_path):
    case = CASES[rule]
    (violation,) = check(tmp_path, case, case.passing + case.failing).violations
    assert violation.rule == rule
    assert violation.description == f"Committing {case.described_as} in column 'v' of sales.orders"


@pytest.mark.parametrize("rule", CASES)
def test_exactly_the_failing_values_are_counted(rule):
    case = CASES[rule]
    (promise,) = table_promises(column(case.promise)).values
    bound = BoundPromise.of(promise, new_table(schema(field(1, "v", case.iceberg_type))))
    values = pa.array(case.passing + case.failing, arrow_type(case.iceberg_type))
    assert from_rows.count(bound, values) == len(case.failing)


@pytest.mark.parametrize("rule", [rule for rule, case in CASES.items() if case.stricter])
def test_only_relaxing_the_promise_needs_notice(rule):
    relaxed = parsed_contract(column(CASES[rule].promise))
    strict = parsed_contract(column(CASES[rule].stricter))
    assert diff.removed_promises(relaxed, strict) == []
    assert [promise.path for promise in diff.removed_promises(strict, relaxed)] == [("v",)]


@given(
    step=st.decimals("0.001", "1000", places=3),
    numbers=st.lists(st.decimals("-1e6", "1e6", places=2), min_size=1, max_size=20),
)
@settings(max_examples=30)
def test_multiples_agree_with_exact_arithmetic(step, numbers):
    (promise,) = table_promises(column(f"logicalTypeOptions: {{multipleOf: {step}}}")).values
    numbers += [(step * 10 * count).quantize(Decimal("0.01")) for count in (-3, 7)]
    expected = sum(number % step != 0 for number in numbers)
    for iceberg_type, convert in (("decimal(12,2)", Decimal), ("double", float)):
        bound = BoundPromise.of(promise, new_table(schema(field(1, "v", iceberg_type))))
        values = pa.array(list(map(convert, numbers)), arrow_type(iceberg_type))
        assert from_rows.count(bound, values) == expected


@pytest.mark.parametrize("option", ["required: [a]", "minProperties: 1"])
@pytest.mark.parametrize(
    ("iceberg_type", "passing", "failing"),
    [
        ("string", '{"a": 1}', "[1]"),
        (COUNTS, [("a", None)], []),
        (schema(field(2, "a")), {"a": 1}, {"a": None}),
    ],
)
def test_an_object_may_be_json_text_or_a_map_or_a_struct(option, iceberg_type, passing, failing):
    (promise,) = table_promises(column(f"physicalType: json, logicalTypeOptions: {{{option}}}")).values
    bound = BoundPromise.of(promise, new_table(schema(field(1, "v", iceberg_type))))
    assert from_rows.count(bound, pa.array([passing, None, failing], arrow_type(iceberg_type))) == 1


@pytest.mark.parametrize("listed", [0.0, -0.0])
def test_a_listed_zero_matches_zeros_of_both_signs(listed):
    values = ColumnValues(pa.array([0.0, -0.0, 1.0]), "double")
    assert values.is_in([listed]).array.to_pylist() == [True, True, False]
