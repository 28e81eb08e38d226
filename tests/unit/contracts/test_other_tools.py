"""Contracts that were written for other tools: their statuses, servers, SQL and types."""

import duckdb
import pytest

from lakepact_contracts.model import Enforcement
from lakepact_contracts.parser import parse_contract
from tests.support.lakes import contract
from tests.support.tables import parsed_contract, table_promises


def said(result):
    return " ".join(f"{problem.message}. {problem.suggestion}" for problem in result.problems)


@pytest.mark.parametrize(
    ("word", "status"),
    [("production", "active"), ("LIVE", "active"), ("in development", "draft"), ("archived", "retired")],
)
def test_common_statuses_are_mapped(word, status):
    result = parse_contract(contract(status=word))
    assert (result.contract.status, said(result)) == (status, "")


def test_an_unknown_status_binds_no_one_and_says_what_does():
    result = parse_contract(contract(status="gold"))
    assert result.contract.status == "draft"
    assert "Only `active`" in said(result)
    misspelt = parse_contract(contract(status="actve"))
    assert misspelt.contract is None
    assert "Did you mean 'active'" in said(misspelt)


@pytest.mark.parametrize(
    ("servers", "table", "name"),
    [
        ("{type: postgres, database: db, schema: sales}", "orders", "sales.orders"),
        ("{type: bigquery, project: p, dataset: sales}", "orders", "sales.orders"),
        ("{type: bigquery, project: p}", "p:sales.orders", "sales.orders"),
        ("{type: glue, database: sales}", "orders", "sales.orders"),
        ("{type: postgres, schema: other}, {type: iceberg, namespace: sales}", "orders", "sales.orders"),
        ("{type: postgres, schema: other}", "sales.orders", "sales.orders"),
        ("{type: databricks, catalog: Lake}", "lake.sales.orders", "sales.orders"),
        ("{type: iceberg, catalog: eu, namespace: eu.sales}", "eu.sales.orders", "eu.sales.orders"),
        ("", "eu.sales.orders", "eu.sales.orders"),
    ],
)
def test_servers_give_the_namespace_and_the_catalog(servers, table, name):
    assert table_promises(table=table, servers=f"[{servers}]").name == tuple(name.split("."))


def test_servers_that_disagree_are_named_as_the_cause():
    text = contract(table="orders", servers="[{type: trino, schema: dev}, {type: trino, schema: prod}]")
    assert "the servers name several (dev, prod)" in said(parse_contract(text))
    assert parse_contract(text, ("sales",)).contract.tables[0].name == ("sales", "orders")


def test_a_catalog_that_no_server_names_is_pointed_out(idle_server):
    warnings = idle_server.plan(table="lake.sales.orders")["warnings"]
    assert any("write sales.orders, or give it as `catalog`" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT count( FROM {object}", "cannot be parsed"),
        ("DELETE FROM {object}", "not a single SELECT"),
        ("SELECT 1; SELECT 2", "not a single SELECT"),
        ("SELECT my_udf(amount) FROM {object}", "no function my_udf"),
        ("SELECT count(*) FROM read_csv('a.csv')", "no files or table functions"),
        ("SELECT count({property}) FROM {object}", "not under a property"),
        ("SELECT count(*) FROM {object} WHERE day = :day", "a parameter"),
    ],
)
def test_lint_says_why_a_query_cannot_run(query, cause):
    result = parse_contract(contract(quality=f'[{{type: sql, mustBe: 0, query: "{query}"}}]'))
    (clause,) = (clause for clause in result.contract.clauses if clause.enforcement != Enforcement.AT_COMMIT)
    assert clause.enforcement == Enforcement.NONE
    assert cause in clause.reason
    assert cause in said(result)


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("metric: nullValues, mustBeBetween: [0, 5]", "excludes both ends"),
        ("metric: duplicateValues, mustBeLessThan: 5", "counts the rows that repeat a key"),
        ("metric: nullValues, mustBe: 0, severity: yellow", "read as error"),
    ],
)
def test_lint_warns_where_another_tool_may_judge_otherwise(rule, warning):
    assert warning in said(parse_contract(contract(f"- {{name: v, quality: [{{{rule}}}]}}")))


@pytest.mark.parametrize(
    ("keys", "clause"),
    [
        ("physicalType: VARCHAR(3)", "no values longer than 3"),
        ("physicalType: char(2)", "no values longer than 2"),
        ("physicalType: array<varchar(3)>", "no values longer than 3"),
        ("physicalType: smallint", "no values outside the range of i16"),
        ("physicalType: tinyint", "no values outside the range of tinyint"),
        ("physicalType: int unsigned", "no values outside the range of u32"),
        ("physicalType: \"enum('a','b')\"", "no values other than 'a', 'b'"),
        ("enum: [{value: a}, b]", "no values other than 'a', 'b'"),
        ("logicalTypeOptions: {enum: [a, b]}", "no values other than 'a', 'b'"),
        ('customProperties: [{property: enum, value: \'["a", "b"]\'}]', "no values other than 'a', 'b'"),
    ],
)
def test_types_and_enums_bind_values_at_commit(keys, clause):
    clauses = parsed_contract(f"- {{name: v, {keys}}}").clauses
    assert {each.text: each.enforcement for each in clauses}[clause] == Enforcement.AT_COMMIT


def test_uniqueness_at_commit_without_a_key_is_pointed_out():
    sla = "[{property: uniqueness, value: commit}]"
    assert "no key" in said(parse_contract(contract("- {name: v}", sla=sla)))
    assert said(parse_contract(contract("- {name: v, unique: true}", sla=sla))) == ""


@pytest.mark.parametrize("term", ["freshness, value: 1d", "appendOnly, value: true"])
@pytest.mark.parametrize(("element", "warns"), [("orders.at", False), ("at", False), ("customers.at", True)])
def test_an_element_in_an_unknown_object_is_pointed_out(term, element, warns):
    result = parse_contract(contract("- {name: at}", sla=f"[{{property: {term}, element: {element}}}]"))
    assert result.contract
    assert ("'customers' is not in the schema" in said(result)) == warns


@pytest.mark.parametrize(
    ("server", "expression", "result"),
    [
        ("postgres", "-7 / 2", -3),
        ("postgres", "7.0 / 2", 3.5),
        ("postgres", "sum(7::bigint) / 2", 3.5),
        ("trino", "15 / 2 / 2", 3),
        ("snowflake", "7 / 2", 3.5),
    ],
)
def test_division_is_that_of_the_servers_dialect(server, expression, result):
    rule = f"[{{type: sql, mustBe: 0, query: 'SELECT {expression}'}}]"
    (query,) = table_promises(quality=rule, servers=f"[{{type: {server}}}]").queries
    assert duckdb.connect().sql(query.translated or query.query).fetchone() == (result,)
