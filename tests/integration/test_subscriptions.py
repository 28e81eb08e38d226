"""`lakepact.subscribe` authenticates in the same way as the CLI, and renews its token."""

import json

import pytest

import lakepact
from lakepact.login import Login
from lakepact_catalog.auth.tokens import LIFETIME_SECONDS
from tests.support import identity
from tests.support.followers import Follower
from tests.support.lakes import command, ok


@pytest.fixture(autouse=True)
def no_saved_login(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def root(provider, tmp_path):
    with identity.secured(tmp_path / "data", provider) as lake:
        lake.create()
        yield lake


@pytest.fixture
def credential(root, monkeypatch):
    client = ok(root.http.post("/management/v1/clients", json={"name": "etl"}))
    root.grant("describe", "namespace:sales", "client:etl")
    monkeypatch.setenv("LAKEPACT_CREDENTIAL", f"etl:{client['client_secret']}")


@pytest.mark.usefixtures("credential")
def test_a_credential_is_used_and_its_token_renewed(root):
    with Follower(root.url, group="etl") as follower:
        for _ in range(3):
            root.write()
            follower.gets(root.events("table.*"))
            root.clock.ahead += 2 * LIFETIME_SECONDS


@pytest.mark.usefixtures("credential")
def test_a_blocking_subscription_renews_its_token_and_stops_when_its_client_is_deleted(root):
    with lakepact.subscribe_blocking(f"{root.url}/", types="table.*") as subscription:
        events = iter(subscription)
        assert next(events).type == "lakepact.table.created"
        root.clock.ahead += 2 * LIFETIME_SECONDS
        root.write()
        assert next(events).type == "lakepact.table.updated"
        ok(root.http.delete("/management/v1/clients/etl"))
        root.clock.ahead += 2 * LIFETIME_SECONDS
        with pytest.raises(lakepact.SubscriptionError, match="not known"):
            next(events)


@pytest.mark.usefixtures("credential")
def test_an_explicit_token_takes_precedence_and_is_never_replaced(root):
    with pytest.raises(lakepact.SubscriptionError, match="token"):
        next(iter(lakepact.subscribe_blocking(root.url, token="wrong")))


def test_the_saved_login_is_used_and_refreshed(root, provider, tmp_path):
    root.grant("describe", "namespace:sales", "alice")
    Login(root.url).by_device(
        provider.url,
        "command",
        "openid offline_access",
        lambda told: provider.confirm_device(told.split()[1], "alice"),
    )
    (file,) = (tmp_path / "config/lakepact").iterdir()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"access_token": "expired early"}))
    with Follower(f"{root.url}/") as follower:
        follower.gets(root.events("table.*"))
    assert command("whoami", "--json", LAKEPACT_URL=root.url).json["subject"] == "user:alice"


def test_a_renewal_uses_the_refresh_token_that_another_process_saved(receiver, tmp_path):
    def rotate(request):
        assert f"refresh_token=r{len(receiver.requests)}".encode() in request.body
        grant = {"access_token": "a", "expires_in": 0, "refresh_token": f"r{len(receiver.requests) + 1}"}
        return 200, {}, json.dumps(grant).encode()

    receiver.answers["token"] = rotate
    first = Login(receiver.url)
    first._keep({"endpoint": f"{receiver.url}/token", "client_id": "command"}, {"refresh_token": "r1"})
    second = Login(receiver.url)
    assert [login.token() for login in (first, second, first)] == ["a"] * 3


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_token_endpoint_is_retried(receiver, monkeypatch, status):
    monkeypatch.setenv("LAKEPACT_CREDENTIAL", "etl:secret")
    receiver.answers["catalog/v1/oauth/tokens"] = lambda _: (status, {}, b'{"error": {"message": "busy"}}')
    with Follower(receiver.url) as follower:
        receiver.hears("catalog/v1/oauth/tokens", times=3)
    assert follower.error is None
