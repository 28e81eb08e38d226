"""Signs in with stand-ins for Okta, Entra ID, Google and Auth0. `test_keycloak.py` uses a real provider."""

import json
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from lakepact import oauth
from lakepact_catalog.store.identities import GROUP_MEMORY_SECONDS
from tests.support import lakes
from tests.support.hosted_providers import Auth0, Entra, Google, HostedProvider, Okta
from tests.support.lakes import command, error, ok


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a provider, and a server that trusts it."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=time.time, sleep=lambda _: None))
    with ExitStack() as stack:

        def started(kind, uses_graph=False, **keys):
            provider = stack.enter_context(kind())
            issuer = provider.issuer | keys | ({"graph_url": provider.url} if uses_graph else {})
            lake = stack.enter_context(
                lakes.in_thread(tmp_path, issuers=[issuer], admins="root", workers=False)
            )
            root = {"aud": issuer["audience"], "sub": "root", "email": "root", "exp": time.time() + 1e9}
            lake.sign_in(provider.sign(root))
            monkeypatch.setenv("LAKEPACT_URL", lake.url)
            return provider, lake

        yield started


def whoami(lake, token):
    return httpx.get(f"{lake.url}/management/v1/whoami", headers={"authorization": f"Bearer {token}"})


def console_user(lake, provider):
    """Signs in as a browser does, and returns the subject and the groups of the session."""
    with httpx.Client(follow_redirects=True) as browser:
        browser.get(f"{lake.url}/sign-in/start", params={"issuer": provider.url}).raise_for_status()
        cookie = browser.cookies["lakepact-visitor"]
    token = lake.container.services(None, None).sessions.bearer_token(cookie)
    user = ok(whoami(lake, token))
    return user["subject"], user["groups"]


def remembered_groups(lake, user):
    return lake.cli("access", "explain", user, "server", "--json").json["groups"]


@pytest.mark.parametrize(
    ("kind", "subject", "groups"),
    [
        (Okta, "user:alice@example.com", ["analysts"]),
        (Google, "user:alice@example.com", []),
        (Auth0, "user:auth0|123", ["analysts"]),
    ],
)
def test_the_cli_and_the_console_sign_in_the_same_user(start, tmp_path, kind, subject, groups):
    provider, lake = start(kind)
    assert (
        command("login").out
        == f"Open {provider.url}/activate and confirm the code ABCD.\nYou are {subject}.\n"
    )
    first = command("token").out
    (file,) = (tmp_path / "config/lakepact").iterdir()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"expires_at": 0}))
    assert command("token").out != first
    assert command("whoami", "--json").json["groups"] == groups
    assert console_user(lake, provider) == (subject, groups)


@pytest.mark.parametrize(
    "keys", [{"request_audience": False}, {"audience": "command"}, {"audience": "console"}]
)
def test_no_audience_is_requested_if_that_is_turned_off_or_it_names_a_client(start, keys):
    provider, lake = start(Auth0, **keys)
    assert console_user(lake, provider) == ("user:auth0|123", [])
    assert "audience" not in provider.authorization
    assert ok(httpx.get(f"{lake.url}/management/v1/login"))["audience"] is None


def test_an_access_token_for_another_api_does_not_name_the_consoles_user(start):
    provider, lake = start(Okta)
    provider.access_claims |= {"aud": "api://other", "sub": "root"}
    assert console_user(lake, provider) == ("user:00u2yulup4eWbOttd1t7", [])


def test_the_console_introspects_an_opaque_token_and_never_takes_the_client_for_the_user(start):
    provider, lake = start(Okta, introspect=True)
    provider.access_token = lambda: "opaque"
    assert console_user(lake, provider) == ("user:alice@example.com", ["analysts"])
    provider.access_claims = {}
    assert console_user(lake, provider) == ("user:00u2yulup4eWbOttd1t7", [])


def test_the_console_has_the_groups_of_both_tokens(start):
    provider, lake = start(HostedProvider, groups_claim="realm.roles")
    provider.id_claims["realm"] = {"roles": ["a"]}
    provider.access_claims["realm"] = {}
    assert console_user(lake, provider)[1] == ["a"]
    provider.access_claims["realm"] = {"roles": "b"}
    assert console_user(lake, provider)[1] == ["a", "b"]


def test_a_console_sign_in_without_groups_neither_erases_nor_uses_nor_prolongs_the_remembered_ones(start):
    provider, lake = start(HostedProvider)
    ok(whoami(lake, provider.sign({"aud": "api://lakepact", "sub": "alice", "groups": ["analysts"]})))
    lake.clock.ahead = 1000
    assert console_user(lake, provider) == ("user:alice", [])
    assert remembered_groups(lake, "alice") == ["analysts"]
    lake.clock.ahead = GROUP_MEMORY_SECONDS + 1
    assert remembered_groups(lake, "alice") == []


@pytest.mark.parametrize("through", ["console", "api"])
def test_a_user_who_has_left_every_group_loses_the_remembered_ones(start, through):
    provider, lake = start(HostedProvider)
    ok(whoami(lake, provider.sign({"aud": "api://lakepact", "sub": "alice", "groups": ["analysts"]})))
    console_user(lake, provider)
    if through == "console":
        provider.id_claims["groups"] = []
        console_user(lake, provider)
    else:
        ok(whoami(lake, provider.access_token()))
    assert remembered_groups(lake, "alice") == []


def test_a_tokens_header_may_be_long_and_have_private_fields_that_are_not_critical(start):
    provider, lake = start(HostedProvider)
    claims = {"aud": "api://lakepact", "sub": "alice"}
    for header in ({"nonce": "abc", "tenant": {"id": 1}}, {"x5c": ["A" * 2000] * 3}, {"typ": "at+jwt"}):
        assert ok(whoami(lake, provider.sign(claims, **header)))["subject"] == "user:alice"
    for header, cause in (
        ({"crit": ["tenant"], "tenant": 1}, "unsupported_header"),
        ({"kid": "withdrawn"}, "does not publish"),
        ({"x5c": ["A" * 48_000]}, "at most 64000 characters"),
    ):
        assert cause in error(whoami(lake, provider.sign(claims, **header)), 401)


def test_a_group_overage_is_refused_with_its_cause(start):
    provider, lake = start(Entra)
    assert "group overage" in error(whoami(lake, provider.access_token()), 401)
    short = {"aud": "api://lakepact", "sub": "alice", "hasgroups": True}
    assert "graph_url" in error(whoami(lake, provider.sign(short)), 401)
    with pytest.raises(httpx.HTTPStatusError) as refusal:
        console_user(lake, provider)
    assert "group overage" in refusal.value.response.text


def test_a_group_overage_does_not_matter_if_roles_are_the_groups(start):
    provider, lake = start(Entra, groups_claim="roles")
    provider.access_claims["roles"] = ["analysts"]
    assert ok(whoami(lake, provider.access_token()))["groups"] == ["analysts"]


def test_the_groups_of_an_overage_come_from_microsoft_graph(start):
    provider, lake = start(Entra, uses_graph=True)
    provider.may_read_groups = False
    assert "Microsoft Graph cannot be used (HTTP 403)" in error(whoami(lake, provider.access_token()), 503)
    provider.may_read_groups = True
    assert ok(whoami(lake, provider.access_token()))["groups"] == provider.groups
    provider.may_read_groups = False  # the answer is cached
    assert console_user(lake, provider) == ("user:pairwise-for-the-api", provider.groups)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"graph_url": "https://graph.example"}, "needs client_id"),
        ({"graph_url": "http://graph.example"}, "graph_url must start with https"),
        ({"use_id_token": True, "device_client_id": "command"}, "must be the device_client_id"),
        ({"device_client_secret": "hunter2", "client_secret": "hunter2"}, "given to anyone"),
    ],
)
def test_keys_that_cannot_work_are_refused_at_the_start(tmp_path, keys, cause):
    issuer = {"url": "https://id.example", "audience": "lakepact", **keys}
    ran = command("migrate", "--data", tmp_path, LAKEPACT_ISSUERS=json.dumps(issuer))
    assert (ran.status, cause in ran.err, "hunter2" in ran.err) == (1, True, False)
