"""Every registered rule has a test case and a row in the reference."""

import re

import pytest

from lakepact_contracts.rules import RULES
from lakepact_contracts.rules.base import Rule
from lakepact_contracts.rules.registry import register
from tests.support.services import ROOT
from tests.unit.contracts.rules import test_data, test_schema, test_values, test_views

# These have their cases in `tests/integration`.
NEEDS_A_SERVER = {
    *("data-late", "data-too-old", "data-delayed"),  # test_column_times.py
    *("rows-removed", "too-many-deleted", "unusual-batch-size"),  # test_change_rules.py
    "custom-rule",  # test_rule_plugins.py
}
COVERED_RULES = {
    *test_schema.COVERED_RULES,
    *test_values.CASES,
    *test_data.COVERED_RULES,
    *test_views.COVERED_RULES,
    *NEEDS_A_SERVER,
}

REFERENCE = (ROOT / "docs/reference/rules.md").read_text(encoding="utf-8")
DOCUMENTED_RULES = set(re.findall(r"^\| `([a-z-]+)` \|", REFERENCE, re.MULTILINE))


@pytest.mark.parametrize("rule", RULES)
def test_the_rule_has_a_test_case(rule):
    assert rule in COVERED_RULES, "Add a case to test_schema.py, test_values.py or test_data.py."


@pytest.mark.parametrize("rule", RULES)
def test_the_rule_has_a_row_in_the_reference(rule):
    assert rule in DOCUMENTED_RULES, "Add a row to docs/reference/rules.md."


def test_every_tested_or_documented_rule_is_registered():
    assert (COVERED_RULES | DOCUMENTED_RULES) - set(RULES) == set()


def test_a_name_cannot_be_registered_twice():
    class Duplicate(Rule):
        name = "row-count"

    with pytest.raises(ValueError, match="already registered"):
        register(Duplicate)
