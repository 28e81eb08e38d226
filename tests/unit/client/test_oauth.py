"""Token requests, against a stub provider. `test_identity.py` logs in with a real one."""

import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

from lakepact import LakepactError, Unreachable, oauth

AUTHORIZATION = {"device_code": "device", "user_code": "ABCD", "verification_uri": "the-page", "interval": 1}
TOKENS = {"access_token": "access", "token_type": "Bearer"}


def reply_in_turn(receiver, path, *bodies):
    remaining = list(bodies)

    def reply(_):
        body = remaining.pop(0)
        return 400 if "error" in body else 200, {}, json.dumps(body).encode()

    receiver.answers[path] = reply


def form(request):
    return dict(parse_qsl(request.body.decode()))


@pytest.fixture
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=time.time, sleep=seconds.append))
    return seconds


def log_in(receiver, show=print):
    return oauth.run_device_flow(f"{receiver.url}/device", f"{receiver.url}/token", "cli", "openid", show)


def test_the_device_flow_polls_and_slows_down_when_asked(receiver, pauses):
    pending = {"error": "authorization_pending"}
    reply_in_turn(receiver, "device", AUTHORIZATION)
    reply_in_turn(receiver, "token", pending, {"error": "slow_down"}, pending, TOKENS)
    shown = []
    assert log_in(receiver, shown.append)["access_token"] == "access"
    assert shown == ["Open the-page and confirm the code ABCD."]
    assert pauses == [1, 6, 6]
    assert form(receiver.requests[-1]) == {
        "grant_type": "urn:ietf:params:oauth:grant-type:device_code",
        "device_code": "device",
        "client_id": "cli",
    }


@pytest.mark.parametrize("code", ["access_denied", "expired_token"])
def test_the_device_flow_ends_on_any_other_error(receiver, pauses, code):
    reply_in_turn(receiver, "device", AUTHORIZATION)
    reply_in_turn(receiver, "token", {"error": code})
    with pytest.raises(oauth.TokenDeniedError, match=code):
        log_in(receiver)
    assert pauses == []


@pytest.mark.parametrize("missing", ["device_code", "user_code", "verification_uri"])
def test_an_incomplete_device_authorization_is_an_error(receiver, missing):
    reply_in_turn(
        receiver, "device", {name: value for name, value in AUTHORIZATION.items() if name != missing}
    )
    with pytest.raises(LakepactError, match="gave no code"):
        log_in(receiver)


def test_an_id_token_that_is_needed_and_missing_is_an_error():
    with pytest.raises(LakepactError, match="no ID token"):
        oauth.with_id_token_as_bearer(TOKENS)


def test_a_secret_is_sent_unchanged(receiver):
    secret = "a+b c&d=é%20:"
    reply_in_turn(receiver, "token", TOKENS)
    oauth.client_credentials(f"{receiver.url}/token", "etl", secret)
    expected = {"grant_type": "client_credentials", "client_id": "etl", "client_secret": secret}
    assert form(receiver.requests[0]) == expected


def test_a_refresh_token_that_is_not_rotated_is_kept(receiver):
    reply_in_turn(receiver, "token", TOKENS)
    assert oauth.refresh(f"{receiver.url}/token", "cli", "refresh")["refresh_token"] == "refresh"


@pytest.mark.parametrize(
    ("reply", "lifetime"), [({}, 3600), ({"expires_in": 60}, 60), ({"expires_in": "60"}, 60)]
)
def test_the_expiry_follows_the_reply(receiver, reply, lifetime):
    reply_in_turn(receiver, "token", TOKENS | reply)
    tokens = oauth.client_credentials(f"{receiver.url}/token", "etl", "secret")
    assert tokens["expires_at"] - time.time() == pytest.approx(lifetime, abs=20)


@pytest.mark.parametrize(
    ("status", "body"), [(429, b'{"error": "slow_down"}'), (503, b'{"error": "busy"}'), (200, b"<html>")]
)
def test_an_outage_is_not_a_denial(receiver, status, body):
    receiver.answers["token"] = lambda _: (status, {}, body)
    with pytest.raises(Unreachable):
        oauth.refresh(f"{receiver.url}/token", "cli", "refresh")
