"""Tests the comparison of two versions of a contract."""

import pytest

from lakepact_contracts import diff
from lakepact_contracts.parser import parse_contract
from lakepact_contracts.rules import RuleViolation
from tests.support.lakes import command, contract
from tests.support.orders import terms
from tests.support.tables import parsed_contract


def v(text=""):
    return f"- {{name: v, {text}}}"


def nulls(limit):
    return v(f"quality: [{{metric: nullValues, {limit}}}]")


def among(values):
    return v(f"quality: [{{metric: invalidValues, mustBe: 0, arguments: {{validValues: [{values}]}}}}]")


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [
        (v(), v() + "\n- {name: w}"),
        (v(), v("required: true")),
        (v(), v("unique: true")),
        (v("logicalType: integer"), v("logicalType: integer, physicalType: int")),
        (v("logicalTypeOptions: {minimum: 9}"), v("logicalTypeOptions: {minimum: 10}")),
        (v("logicalTypeOptions: {maximum: 9}"), v("logicalTypeOptions: {exclusiveMaximum: 9}")),
        (nulls("mustBeLessThan: 10"), nulls("mustBeLessThan: 5")),
        (nulls("mustBeLessThan: 10, unit: percent"), nulls("mustBe: 0")),
        (among("a, b"), among("a")),
        (nulls("mustBe: 0, severity: warning"), nulls("mustBe: 0")),
        (v(), v("relationships: [{to: customers.id}]")),
        (v(), v("quality: [{type: custom, engine: soda, implementation: x}]")),
        (v(), v("logicalTypeOptions: {distanceMetric: cosine}")),
    ],
)
def test_a_stronger_promise_is_an_addition_and_a_weaker_one_breaks(weaker, stronger):
    weak, strong = parse_contract(contract(weaker)).contract, parse_contract(contract(stronger)).contract
    assert diff.needed_bump(diff.differences(weak, strong)) == "minor"
    assert diff.needed_bump(diff.differences(strong, weak)) == "major"


@pytest.mark.parametrize(
    ("name", "weaker", "stronger"),
    [
        ("availability", "99%", "99.9%"),
        ("timeToRepair", "2d", "4h"),
        ("endOfLife", "2030-01-01", "2031-01-01"),
        ("maxDeletedPercent", 50, 10),
        ("appendOnly", "false", "true"),
        ("uniqueness", "after", "commit"),
        ("freshness", "2d, element: v", "1d, element: v"),
    ],
)
def test_a_service_level_is_ranked_whether_or_not_it_is_enforced(name, weaker, stronger):
    weak, strong = (
        parsed_contract(v("unique: true"), sla=terms(**{name: value})) for value in (weaker, stronger)
    )
    assert diff.needed_bump(diff.differences(weak, strong)) == "minor"
    assert diff.needed_bump(diff.differences(strong, weak)) == "major"


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ({"sla": terms(timeOfAvailability="'08:00'")}, {"sla": terms(timeOfAvailability="'07:00'")}, True),
        ({"price": "{priceAmount: 1}"}, {"price": "{priceAmount: 2}"}, False),
        ({"quality": "[{type: text, description: a}]"}, {"quality": "[{type: text, description: b}]"}, False),
    ],
)
def test_diff_lists_a_change_to_a_clause_that_is_not_enforced(tmp_path, old, new, breaks):
    (tmp_path / "old.yaml").write_text(contract(**old))
    (tmp_path / "new.yaml").write_text(contract(**new, version="2.0.0"))
    ran = command("contract", "diff", tmp_path / "old.yaml", tmp_path / "new.yaml")
    assert "not enforced" in ran.out
    assert ran.status == breaks


def test_diff_classifies_each_change_and_checks_the_version(tmp_path):
    def diff(properties, version, *flags):
        (tmp_path / "old.yaml").write_text(contract("- {name: a}\n- {name: b}"))
        (tmp_path / "new.yaml").write_text(contract(properties, version=version))
        return command("contract", "diff", tmp_path / "old.yaml", tmp_path / "new.yaml", *flags)

    more = "- {name: a}\n- {name: b}\n- {name: c}"
    assert diff(more, "1.1.0").status == 0
    assert "should become 1.1.0" in diff(more, "1.0.1").err
    ran = diff("- {name: a}", "2.0.0", "--json")
    assert (ran.status, ran.json["breaking"], ran.json["version_problem"]) == (1, True, None)
    (line,) = diff("- {name: a}", "2.0.0", "--format", "github").out.splitlines()
    assert (
        line
        == f"::error file={tmp_path}/new.yaml,line=9::breaking: sales.orders b: no longer promised: the column"
    )


def test_a_column_name_cannot_inject_a_github_annotation(tmp_path):
    (tmp_path / "old.yaml").write_text(contract('- {name: a}\n- {name: "x\\n::notice::fine\\e[2J"}'))
    (tmp_path / "new.yaml").write_text(contract("- {name: a}", version="2.0.0"))
    for style in ("github", "text"):
        out = command("contract", "diff", tmp_path / "old.yaml", tmp_path / "new.yaml", "--format", style).out
        assert (out.count("\n"), "\x1b" in out) == (1, False)


@pytest.mark.parametrize(
    ("old", "rule", "was_forbidden"),
    [
        pytest.param({"properties": "- {name: w}"}, "column-missing", True, id="renamed-column"),
        pytest.param({"properties": v("logicalType: string")}, "type-mismatch", True, id="retyped-column"),
        pytest.param(
            {"sla": "[{property: schemaStability, value: frozen}]"}, "column-missing", True, id="frozen"
        ),
        pytest.param({"properties": v("required: true")}, "column-missing", False, id="unrelated-promise"),
        pytest.param({"properties": "- {name: w}"}, "type-mismatch", False, id="another-column"),
    ],
)
def test_a_mismatch_is_excused_only_if_a_removed_promise_prevented_its_fix(old, rule, was_forbidden):
    removed = diff.removed_promises(parsed_contract(**{"properties": v(), **old}), parsed_contract(v()))
    violation = RuleViolation(rule, ("v",), "")
    assert diff.was_forbidden_by(violation, parsed_contract(v()).tables[0], removed) is was_forbidden


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [
        ({"rebuildWindow": "1h"}, {}),
        ({"rebuildWindow": "2h"}, {"rebuildWindow": "1h"}),
        ({"onViolation": "quarantine"}, {"onViolation": "refuse"}),
        ({"onViolation": "quarantine", "quarantineRetention": "1d"}, {"onViolation": "quarantine"}),
        ({"existingData": "ignore"}, {}),
    ],
)
def test_a_term_that_allows_more_takes_notice(weaker, stronger):
    weak, strong = (parsed_contract(sla=terms(**values)) for values in (weaker, stronger))
    assert (len(diff.removed_promises(strong, weak)), diff.removed_promises(weak, strong)) == (1, [])
