"""Reading and validating Cedar policy files."""

import sys

import pytest

from lakepact_catalog.auth.cedar_entities import principal_entity
from lakepact_catalog.auth.cedar_policies import CedarPolicies, read_files
from lakepact_catalog.model.principals import Principal
from lakepact_common.errors import ConfigurationError
from tests.support.lakes import command

GOOD = """// Größe
@id("first")
forbid (principal, action, resource)
when { resource.tags.contains("geschäftlich") };
forbid (principal in Group::"Temps", action == Action::"read", resource in Namespace::"default/sales");
"""
TABLE = {
    "uid": {"type": "Table", "id": "default/sales.orders"},
    "attrs": {"name": "sales.orders", "tags": ["geschäftlich"], "columnTags": []},
    "parents": [{"type": "Namespace", "id": "default/sales"}],
}


def load(folder):
    return CedarPolicies(folder, read_files(folder))


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_bom_and_any_line_ends_read_like_a_clean_file(tmp_path, start, line_end):
    (tmp_path / "a.cedar").write_bytes((start + GOOD.replace("\n", line_end)).encode())
    principal = principal_entity(Principal('user:"; odd\\', ("Temps",)), [])
    matches = load(tmp_path).matches("forbid", principal, ["read"], TABLE)
    assert [match.policy for match in matches] == ["a.cedar#first", "a.cedar#2"]


def test_files_are_found_at_any_depth_and_once_in_a_mounted_config_map(tmp_path):
    (tmp_path / "..data/team").mkdir(parents=True)
    for name in ("..data/a.cedar", "..data/team/B.CEDAR", ".#a.cedar", "README.md"):
        (tmp_path / name).write_text(GOOD)
    for name in ("a.cedar", "team"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert list(read_files(tmp_path)) == ["a.cedar", "team/B.CEDAR"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("permit (principal, action, resource)", ": It cannot be parsed as Cedar: unexpected end of input"),
        (GOOD + 'permit (principal, action == Action::"red", resource);', ", policy 3: unrecognized action"),
        (
            '@id("x") forbid (principal, action, resource) when { resource.tag == "a" };',
            ", policy x: attribute `tag`",
        ),
        ('forbid (principal, action, resource) when { resource.tags == "a" };', ", policy 1: the types"),
        ("permit (principal == ?principal, action, resource);", ": Templates"),
        (
            'forbid (principal, action, resource == Table::"sales.orders");',
            'like Table::"default/sales.orders"',
        ),
        (
            'forbid (principal, action, resource) when { resource in Warehouse::"Lake" };',
            'should be Warehouse::"lake"',
        ),
        (
            'forbid (principal, action, resource) when { resource.tags.contains("PII") };',
            '"PII" should be "pii"',
        ),
        (
            'forbid (principal, action, resource) when { resource.tags.containsAny(["a", "B"]) };',
            '"B" should be',
        ),
        ('forbid (principal, action, resource) when { resource.name like "HR.*" };', '"HR." should be'),
        ("\n", ": It is empty"),
        (GOOD.encode("utf-16"), ": A policy file must be UTF-8 text"),
    ],
)
def test_an_invalid_policy_is_refused_with_its_file_and_reason(tmp_path, text, cause):
    (tmp_path / "good.cedar").write_text(GOOD, "utf-8")
    (tmp_path / "bad.cedar").write_bytes(text if isinstance(text, bytes) else text.encode())
    ran = command("access", "check-policies", tmp_path)
    assert (ran.status, ran.err.startswith(str(tmp_path / "bad.cedar"))) == (1, True)
    assert cause in ran.err


def test_a_missing_or_empty_directory_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="missing: It cannot be read"):
        load(tmp_path / "missing")
    with pytest.raises(ConfigurationError, match="has no policy file"):
        load(tmp_path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cedarpy", None)
    with pytest.raises(ConfigurationError, match=r"pip install 'lakepact\[cedar\]'"):
        CedarPolicies(tmp_path, {})


def test_the_printed_schema_works_with_cedars_own_validator():
    import cedarpy

    assert cedarpy.validate_policies(GOOD, command("access", "cedar-schema").out).validation_passed
