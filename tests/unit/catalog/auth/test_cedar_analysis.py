"""Which tags can make a Cedar policy deny."""

from pathlib import Path

import pytest

from lakepact_catalog.auth.cedar_policies import CedarPolicies

A = 'resource.tags.contains("a")'
B = 'resource.columnTags.contains("b")'


@pytest.mark.parametrize(
    ("effect", "conditions", "denying"),
    [
        ("forbid", "", ""),
        ("forbid", f"when {{ {A} || {B} }}", "ab"),
        ("forbid", f"when {{ {A} }} unless {{ {B} }}", "a"),
        ("forbid", f"when {{ {A} && !{B} }}", "a"),
        ("forbid", f"unless {{ !({A} || {B}) }}", "ab"),
        ("permit", f"when {{ {A} }}", ""),
        ("permit", f"when {{ {A} }} unless {{ {B} }}", "b"),
        ("permit", f"when {{ {A} && !{B} }}", "b"),
        ("permit", f"when {{ if {A} then {B} else false }}", "a"),
        ("permit", f"when {{ {A} == false }}", "a"),
        ("permit", f"when {{ [{A}, {B}].contains(false) }}", "ab"),
        ("forbid", 'when { resource.tags.containsAny(["a", "b"]) }', "ab"),
        ("permit", 'when { resource.tags.containsAll(["a", "b"]) }', ""),
        ("forbid", 'when { ["a", "b"].containsAny(resource.columnTags) }', "ab"),
        ("forbid", 'when { resource.tags == ["a"] }', "a"),
        ("forbid", 'when { resource.name == "a" || ["b"].contains(principal.name) }', ""),
        ("forbid", "when { resource.tags.contains(principal.name) }", ""),
    ],
)
def test_a_tag_denies_if_having_it_can_forbid_or_can_withhold_a_permit(effect, conditions, denying):
    text = f"{effect} (principal, action, resource) {conditions};"
    assert CedarPolicies(Path(), {"a.cedar": text}).denying_tags == set(denying)
