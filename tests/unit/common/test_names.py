"""Tests formatting, parsing and comparing names."""

import pytest

from lakepact_common.names import (
    escape_unreadable,
    fold_case,
    format_name,
    in_region,
    is_readable,
    parse_name,
    quote,
)


def test_a_name_with_dots_quotes_and_spaces_round_trips():
    parts = ("a.b", '"c', "d e")
    assert parse_name(format_name(parts)) == parts


@pytest.mark.parametrize("name", ["", "a.", "a..b", '"a'])
def test_a_malformed_name_is_rejected(name):
    with pytest.raises(ValueError, match="not a dotted name"):
        parse_name(name)


@pytest.mark.parametrize(("one", "other"), [("Straße", "STRASSE"), ("Caf\u00e9", "CAFE\u0301")])
def test_names_are_compared_without_case_or_unicode_form(one, other):
    assert fold_case(one) == fold_case(other)


@pytest.mark.parametrize(
    ("region", "matches"), [("eu", True), ("EU-west-1", True), ("europe-west1", False), (None, False)]
)
def test_a_region_matches_by_its_leading_parts(region, matches):
    assert in_region(region, "eu") is matches


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("team \U0001f469\u200d\U0001f4bb", id="joined-emoji"),
        pytest.param("\U0001f3f3\ufe0f\u200d\U0001f308", id="variation-selector"),
        pytest.param("\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f", id="flag"),
        pytest.param("\U0001fae9", id="recent-emoji"),
        pytest.param("\u0633\u0641\u0627\u0631\u0634\u200c\u0647\u0627", id="persian"),
        pytest.param("PDF\u200c\u0647\u0627", id="persian-suffix"),
    ],
)
def test_a_name_with_joiners_is_readable_and_printed_intact(name):
    assert is_readable(name)
    assert escape_unreadable(f"{name}\x1b\n") == f"{name}\\x1b\n"
    assert quote(name) == f"'{name}'"


@pytest.mark.parametrize(
    "name",
    ["a\tb", "a\x00", "a\x85", "a\u202eb", "\u00e9\u2066", "a\u2028", "a\u200db", "a\u200b", "a\U000e0067"],
)
def test_a_name_with_control_or_hidden_characters_is_unreadable_and_escaped(name):
    assert not is_readable(name)
    assert escape_unreadable(name).isprintable()
    assert quote(name) == repr(name)
