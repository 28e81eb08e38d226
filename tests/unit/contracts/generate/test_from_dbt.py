"""Covers the tests of dbt's packages, which the real dbt in `acceptance/test_dbt.py` does not have installed."""

import json

import duckdb
import pytest

from lakepact_contracts.generate import dbt_manifest, from_dbt
from lakepact_contracts.generate.documents import ContractOwner
from lakepact_contracts.parser import parse_contract
from lakepact_contracts.rules import describe_promise

METADATA = {
    "dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json",
    "adapter_type": "duckdb",
}
EXPECT = "dbt_expectations.expect_"


def manifest(test=None, arguments=None, config=None, **model):
    node = {"unique_id": "model.p.t", "resource_type": "model", "name": "t", "schema": "s"}
    nodes = {"model.p.t": node | {"config": {"materialized": "table"}} | model}
    if test:
        package, _, name = test.rpartition(".")
        kwargs = {"column_name": "c", **(arguments or {})}
        nodes["test.p.x"] = {
            "unique_id": "test.p.x",
            "resource_type": "test",
            "name": "x",
            "attached_node": "model.p.t",
            "config": config or {},
            "test_metadata": {"name": name, "namespace": package or None, "kwargs": kwargs},
        }
    return json.dumps({"metadata": METADATA, "nodes": nodes})


def imported(text):
    """Returns the promises of the manifest's one model, and the reasons for what was left out."""
    project = from_dbt.import_project(dbt_manifest.read_manifest(text.encode()), ContractOwner(), "1h")
    (model,) = project.models
    parsed = parse_contract(model.source)
    assert parsed.problems == ()
    for omission in project.omissions:
        assert f"# Not enforced: {omission.what}, because {omission.reason}." in model.source
    return parsed.contract.tables[0], [omission.reason for omission in project.omissions]


@pytest.mark.parametrize(
    ("test", "arguments", "expected"),
    [
        ("dbt_utils.accepted_range", {"min_value": 0}, ["no values below 0"]),
        (
            "dbt_utils.accepted_range",
            {"min_value": 0, "max_value": "10", "inclusive": False},
            ["no values at or below 0", "no values at or above 10"],
        ),
        ("dbt_utils.not_null_proportion", {"at_least": 0.95}, ["nulls <= 5%"]),
        ("dbt_utils.not_empty_string", {"trim_whitespace": False}, ["no values shorter than 1"]),
        ("accepted_values", {"values": ["no", "b"]}, ["no values other than 'no', 'b'"]),
        (
            f"{EXPECT}column_values_to_be_in_set",
            {"value_set": ["a"]},
            ["no nulls", "no values other than 'a'"],
        ),
        (
            f"{EXPECT}column_values_to_match_regex",
            {"regex": r"\d", "flags": "i"},
            [r"no values that do not match (?i)\d"],
        ),
        (
            f"{EXPECT}column_value_lengths_to_be_between",
            {"min_value": 1, "max_value": 4, "strictly": True},
            ["no values shorter than 2", "no values longer than 3"],
        ),
    ],
)
def test_a_test_of_values_becomes_value_rules(test, arguments, expected):
    promises, omitted = imported(manifest(test, arguments))
    assert (list(map(describe_promise, promises.values)), omitted) == (expected, [])


@pytest.mark.parametrize(
    ("test", "arguments", "config", "failures"),
    [
        ("dbt_utils.expression_is_true", {"expression": ">= 0"}, {}, 1),
        ("dbt_utils.not_accepted_values", {"values": [0]}, {}, 1),
        ("dbt_utils.accepted_range", {"max_value": "d"}, {}, 2),
        ("not_null", {}, {"where": "d = 1 or d = 2"}, 1),
        ("unique", {}, {"where": "d = 1"}, 1),
        ("unique", {}, {"where": "d = 2"}, 0),
        (f"{EXPECT}column_values_to_be_between", {"min_value": 1, "row_condition": "c <> 0"}, {}, 1),
    ],
)
def test_a_filter_or_an_expression_becomes_a_query_that_counts_failures(test, arguments, config, failures):
    promises, _ = imported(manifest(test, arguments, config))
    (rule,) = promises.queries
    rows = "(VALUES (-1, 1), (0, 1), (5, 1), (5, 1), (NULL, 2)) AS t(c, d)"
    assert duckdb.sql(rule.query.replace("{object}", rows)).fetchone() == (failures,)


def test_row_counts_include_both_ends_and_compound_keys_stay_together():
    promises, _ = imported(
        manifest(f"{EXPECT}table_row_count_to_be_between", {"min_value": 2, "max_value": 3})
    )
    assert [count for count in range(6) if promises.row_counts[0].holds(count)] == [2, 3]
    promises, _ = imported(
        manifest("dbt_utils.unique_combination_of_columns", {"combination_of_columns": ["a", "b"]})
    )
    assert [unique.paths for unique in promises.unique] == [(("a",), ("b",))]


@pytest.mark.parametrize(
    ("test", "arguments", "config", "reason"),
    [
        ("elementary.volume_anomalies", {}, {}, "no rule for elementary.volume_anomalies"),
        ("relationships", {"field": "id"}, {"where": "c > 1"}, "only some rows"),
        ("relationships", {"field": "id"}, {"severity": "warn"}, "only warns"),
        ("dbt_utils.relationships_where", {"field": "id", "to_condition": "id > 1"}, {}, "to_condition"),
        ("not_null", {}, {"error_if": ">10"}, "error_if >10"),
        ("not_null", {"column_name": "a || b"}, {}, "about an expression"),
        ("not_null", {}, {"where": "c in (select c from other)"}, "not an expression on one row"),
        ("not_null", {}, {"where": "c = = 1"}, "cannot be parsed"),
        ("accepted_values", {"values": "{{ var('codes') }}"}, {}, "a template"),
        (
            "dbt_utils.not_null_proportion",
            {"at_least": 0.5, "group_by_columns": ["d"]},
            {},
            "group_by_columns",
        ),
        (f"{EXPECT}column_values_to_match_regex", {"regex": "(?=a)"}, {}, "RE2"),
    ],
)
def test_a_test_without_an_equivalent_is_listed_and_promises_nothing(test, arguments, config, reason):
    promises, (omitted,) = imported(manifest(test, arguments, config))
    assert reason in omitted
    assert not promises.about_data


@pytest.mark.parametrize(
    ("test", "arguments"),
    [
        ("accepted_values", {"values": ["DAY"]}),
        ("dbt_utils.not_accepted_values", {"values": ["DAY"]}),
        ("dbt_utils.accepted_range", {"min_value": "'DAY'"}),
    ],
)
def test_a_date_that_engines_read_differently_is_listed_and_not_guessed(test, arguments):
    text = manifest(test, arguments, columns={"c": {"name": "c", "data_type": "date"}})
    promises, omitted = imported(text.replace("DAY", "2024-02-01"))
    assert promises.about_data
    assert omitted == []
    promises, omitted = imported(text.replace("DAY", "01/02/2024"))
    assert not promises.about_data
    assert omitted == ["its value '01/02/2024' is not a date in the form YYYY-MM-DD"]


@pytest.mark.parametrize(
    ("config", "window"),
    [
        ({"materialized": "table"}, 3600),
        ({"materialized": "incremental"}, 3600),
        ({"materialized": "incremental", "full_refresh": False}, None),
        ({"materialized": "view"}, None),
    ],
)
def test_only_a_table_that_dbt_replaces_gets_a_rebuild_window(config, window):
    text = manifest().replace('{"materialized": "table"}', json.dumps(config))
    assert imported(text)[0].rebuild_window == window


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_is_read_in_the_encodings_that_windows_saves(encoding):
    text = manifest("not_null")
    assert dbt_manifest.read_manifest(text.encode(encoding)) == dbt_manifest.read_manifest(text.encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("models: []", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a dbt manifest"),
        (manifest().replace("/manifest/", "/run-results/"), "not a dbt manifest"),
        (manifest(columns=[]), "nodes.model.p.t.columns"),
    ],
    ids=["yaml", "nested", "list", "other artifact", "wrong type"],
)
def test_another_file_is_refused_with_the_cause(content, message):
    with pytest.raises(dbt_manifest.DbtManifestError, match=message):
        dbt_manifest.read_manifest(content.encode())
