"""Long and non-Latin names, which OpenFGA limits more than Lakepact does."""

from urllib.parse import quote

import httpx
import pytest

from tests.support import identity
from tests.support.lakes import TestServer, error, ok

NAMES = {
    "short": "分析 team: #1 *",
    "too-long-for-an-object": "Аналитики отдела продаж и маркетинга в Восточной Европе",
    "too-long-to-encode": "データ分析 100%: #*" * 9,
    "longest-cyrillic": "я" * 169,
    "punctuated": "CN=Sales,OU=EU," * 11,
}
UNSTORABLE = "析" * 200


@pytest.fixture
def root(provider, openfga, tmp_path):
    with identity.secured(tmp_path, provider, openfga_url=openfga.store(), workers=False) as lake:
        lake.create()
        lake.member = lambda name, *groups: TestServer(lake.url, token=provider.signed(name, groups=groups))
        yield lake


def sees_the_table(user):
    if user.iceberg("GET", user.path("sales.orders")).status_code == 404:
        return False
    assert ok(user.iceberg("GET", "namespaces"))["namespaces"] == [["sales"]]
    return bool(user.load())


def grantees(root):
    return {grant["to"] for grant in root.cli("access", "list", "sales.orders", "--json").json}


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_a_name_is_granted_listed_and_revoked_as_a_group_a_user_and_a_role(root, name):
    root.grant("member", f"role:{name}", f"group:{name}")
    for subject, user in (
        (f"group:{name}", root.member("alice", name)),
        (f"user:{name}", root.member(name)),
        (f"role:{name}", root.member("bob", name)),
    ):
        assert not sees_the_table(user)
        root.grant("read", "sales.orders", subject)
        assert sees_the_table(user)
        assert not sees_the_table(root.member("carol", name[:-1], quote(name)[:200]))
        assert subject in grantees(root)
        root.revoke("read", "sales.orders", subject)
        assert not sees_the_table(user)
    assert ok(user.http.get("/management/v1/whoami"))["roles"] == [name]


def test_a_name_that_openfga_cannot_store_is_refused_in_a_grant_and_harmless_in_a_token(root):
    for subject in ("group", "user", "role"):
        assert "too long for OpenFGA" in error(
            root.try_grant("read", "server", f"{subject}:{UNSTORABLE}"), 400
        )
    assert "too long for OpenFGA" in error(root.try_grant("member", f"role:{UNSTORABLE}", "bob"), 400)
    root.grant("read", "sales.orders", "group:analysts")
    assert sees_the_table(root.member("alice", UNSTORABLE, "x" * 2000, "analysts"))


@pytest.mark.parametrize("name", [NAMES["short"], NAMES["too-long-for-an-object"]])
def test_a_percent_encoded_tuple_of_an_earlier_release_still_applies(root, name):
    root.grant("describe", "sales.orders", "bob")
    tuples = ok(httpx.post(f"{root.settings.openfga_url}/read", json={}))["tuples"]
    (table,) = (stored["key"]["object"] for stored in tuples if stored["key"]["user"] == "user:bob")
    stored = {"user": f"group:{quote(name, safe='@/')}#member", "relation": "read", "object": table}
    ok(httpx.post(f"{root.settings.openfga_url}/write", json={"writes": {"tuple_keys": [stored]}}))
    alice = root.member("alice", name)
    assert sees_the_table(alice)
    root.revoke("read", "sales.orders", f"group:{name}")
    assert not sees_the_table(alice)
