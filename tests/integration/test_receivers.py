"""Tests what is particular to each kind of receiver. Slack, Teams and PagerDuty are stand-ins."""

import json
import re
import socket
import ssl
from contextlib import contextmanager

import pytest
import requests
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

from lakepact_app.settings import Settings
from lakepact_common.errors import ConfigurationError
from lakepact_workers.delivery import apprise_services
from lakepact_workers.delivery.http_client import GuardedClient, Reply
from tests.support import lakes, orders
from tests.support.docs import snippet
from tests.support.lakes import error, ok
from tests.support.receivers import SECRET, Receiver
from tests.support.services import free_port
from tests.support.workers import run_workers

APPRISE_URLS = {
    "apprise_api": "apprises://apprise.example.com/key",
    "discord": f"discord://{'1' * 18}/{'t' * 64}",
    "google_chat": "gchat://space/key/token",
    "gotify": "gotifys://gotify.example.com/token",
    "mattermost": f"mmosts://chat.example.com/{'a' * 26}",
    "ntfy": "ntfys://ntfy.example.com/topic",
    "opsgenie": "opsgenie://key/@user",
    "pagerduty": "pagerduty://integration@key",
    "pushover": f"pover://{'u' * 30}@{'t' * 30}",
    "rocketchat": f"rockets://{'a' * 17}/{'b' * 48}@chat.example.com",
    "splunk": "splunk://route@abc123",
    "telegram": "tgram://123456789:abcdefg_hijklmnop/12315544",
    "webexteams": f"wxteams://{'a' * 80}",
    "workflows": "https://prod-1.westus.logic.azure.com:443/workflows/abc/triggers/manual/paths/invoke?sig=s1",
    "zulip": f"zulip://bot@org/{'a' * 32}/stream",
}


def try_subscribe(lake, to, **more):
    resource = {"kind": "Subscription", "name": "hook", "to": to, **more}
    return lake.manage("POST", "resources", {"resources": [resource]})


def send_test(lake, to):
    ok(try_subscribe(lake, to))
    return ok(lake.manage("POST", "subscriptions/hook/test"))["error"]


def status(lake):
    run_workers(lake)
    return ok(lake.manage("GET", "subscriptions/hook"))["status"]


@pytest.fixture
def calls(monkeypatch):
    """Records what the guarded client is asked to send. No other name can be resolved, so nothing leaves."""
    made = []
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"{host} was looked up outside the guard"
        return resolve(host, *arguments, **options)

    def request(_, method, url, body, headers, max_reply_bytes=0):
        made.append((url, body))
        return Reply(200, {}, b'{"ok": true, "requestId": "1"}')

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(GuardedClient, "request", request)
    return made


def test_a_webhook_has_its_own_headers_which_are_never_shown(idle_server, receiver, tmp_path):
    (tmp_path / "hook.yaml").write_text(
        f"kind: Subscription\nname: hook\nto:\n  webhook:\n    url: {receiver.url}/hook\n    secret: {SECRET}\n"
        "    headers: {Authorization: 'Bearer ${TOKEN}', X_Tenant-ID: 007, Content-Type: application/json}\n"
    )
    results = [idle_server.cli("apply", tmp_path / "hook.yaml", TOKEN="hunter2").out for _ in "12"]
    assert results == ["Subscription hook: created.\n", "Subscription hook: unchanged.\n"]
    idle_server.cli("subscription", "test", "hook")
    request = receiver.hears("hook")
    Webhook(SECRET).verify(request.body, request.headers)
    sent = [request.headers[name] for name in ("authorization", "x_tenant-id", "content-type")]
    assert sent == ["Bearer hunter2", "007", "application/json"]
    assert "hunter2" not in idle_server.cli("subscription", "show", "hook", "--json").out


@pytest.mark.parametrize(
    ("to", "said"),
    [
        *(
            ({"webhook": {"url": "https://a.example", "headers": headers}}, said)
            for headers, said in [
                ({"Host": "hunter2"}, "Host is set by Lakepact"),
                ({"Webhook-Signature": "hunter2"}, "is set by Lakepact"),
                ({"X-Key": "hunter2\r\nX-Other: 1"}, "must be one line"),
                ({"X-Key: hunter2": "1"}, "no space or colon"),
                ({"X-Key": "hunter2", "x-key": "2"}, "given twice"),
            ]
        ),
        ({"airflow": {"url": "https://a.example", "password": "hunter2"}}, "both a username and a password"),
        ({"airflow": {"url": "https://a.example", "dag": "a"}}, "dag and asset are for a Trigger"),
        ({"openlineage": {"url": "http://127.0.0.2"}}, "LAKEPACT_WEBHOOK_ALLOW"),
        ({"apprise": {"url": "nothing://hunter2"}}, "Apprise cannot read this URL"),
        ({"apprise": {"url": "pagerduty://hunter2"}}, "lacks a key"),
        ({"apprise": {"url": "syslog://hunter2"}}, "service syslog is not allowed"),
        ({"apprise": {"url": "mailto://a:hunter2@127.0.0.1"}}, "is not allowed"),
        ({"apprise": {"url": "workflows://a.example/id/hunter2?%54emplate=card.json"}}, "template option"),
    ],
)
def test_an_invalid_destination_is_refused_without_quoting_its_secret(idle_server, to, said):
    response = try_subscribe(idle_server, to)
    assert said in error(response, 400)
    assert "hunter2" not in response.text


@pytest.mark.parametrize(
    ("answer", "state", "said"),
    [
        ((404, {}, b"channel_not_found"), "dead", "Slack answered 404: channel_not_found."),
        ((403, {}, b"action_prohibited\n"), "dead", "Slack answered 403: action_prohibited."),
        ((400, {}, b"invalid_payload"), "dead", "Slack answered 400: invalid_payload."),
        ((410, {}, b"channel_is_archived"), "dead", "Slack answered 410: channel_is_archived."),
        ((429, {"retry-after": "600"}, b"rate_limited"), "pending", "Slack answered 429: rate_limited."),
        ((500, {"retry-after": "600"}, b"rollup_error"), "pending", "Slack answered 500: rollup_error."),
        (
            (403, {"retry-after": "600"}, b"<html>A proxy says no</html>"),
            "pending",
            "The receiver answered 403.",
        ),
    ],
)
def test_only_slacks_permanent_errors_end_a_delivery(idle_server, receiver, answer, state, said):
    receiver.answers["slack"] = lambda _: answer
    ok(try_subscribe(idle_server, {"slack": {"url": f"{receiver.url}/slack"}}, events="table.created"))
    idle_server.create()
    run_workers(idle_server)
    (delivery,) = ok(idle_server.manage("GET", "deliveries"))["deliveries"]
    assert (delivery["state"], delivery["attempts"], delivery["error"]) == (state, 1, said)


def test_a_subscription_is_failing_until_a_delivery_succeeds_or_its_receiver_changes(
    database_url, tmp_path, receiver
):
    receiver.answers["down"] = lambda _: (503, {"retry-after": "600"})
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as lake:
        ok(try_subscribe(lake, receiver.hook("down")))
        lake.create()
        assert status(lake) == "failing: The receiver answered 503."
        ok(try_subscribe(lake, receiver.hook("down"), tables="sales.*"))
        assert status(lake).startswith("failing")
        ok(try_subscribe(lake, receiver.hook("other")))
        assert status(lake) == "on"
        ok(try_subscribe(lake, receiver.hook("down")))
        lake.write()
        assert status(lake).startswith("failing")
        del receiver.answers["down"]
        lake.clock.ahead += 700
        assert status(lake) == "on"


@contextmanager
def mail_server(certificates, offers_tls):
    """Yields its port, and for each message whether it came encrypted."""
    encrypted = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            encrypted.append(session.ssl is not None)
            return "250 OK"

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem")
    smtp = Controller(
        Mailbox(), hostname="127.0.0.1", port=free_port(), tls_context=context if offers_tls else None
    )
    smtp.start()
    try:
        yield smtp.port, encrypted
    finally:
        smtp.stop()


@pytest.mark.parametrize(
    ("login", "option", "offers_tls", "is_trusted", "outcome"),
    [
        ("", "", True, False, True),
        ("", "", False, False, False),
        ("", "starttls=off", True, True, False),
        ("", "starttls=required", True, True, True),
        ("", "starttls=required", True, False, "certificate is not trusted"),
        ("", "starttls=required", False, True, "does not offer STARTTLS"),
        ("me:secret@", "starttls=off", False, True, "does not offer STARTTLS"),
        ("me:secret@", "", True, False, "certificate is not trusted"),
    ],
)
def test_mail_is_encrypted_with_starttls(
    tmp_path, certificates, monkeypatch, login, option, offers_tls, is_trusted, outcome
):
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    with (
        mail_server(certificates, offers_tls) as (port, encrypted),
        lakes.in_thread(tmp_path, workers=False, smtp_url=f"smtp://{login}127.0.0.1:{port}?{option}") as lake,
    ):
        failure = send_test(lake, {"email": {"address": "a@example.com"}})
    if isinstance(outcome, bool):
        assert (failure, encrypted) == ("", [outcome])
    else:
        assert (outcome in failure, encrypted) == (True, [])


def test_a_misspelt_starttls_option_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="optional, required or off"):
        Settings.load(data=tmp_path, smtp_url="smtp://relay?starttls=yes")


@pytest.mark.parametrize("service", sorted(apprise_services.SERVICES))
def test_each_allowed_apprise_service_sends_only_through_the_guard(idle_server, calls, service):
    assert type(apprise_services.load(APPRISE_URLS[service])).__module__.endswith(service)
    failure = send_test(idle_server, {"apprise": {"url": APPRISE_URLS[service]}})
    assert failure == ""
    assert any(re.search(rb"hook.was.tested", body) for _, body in calls)


def test_teams_gets_a_card_in_which_a_name_is_no_mention(tmp_path, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem")
    with Receiver(context) as teams, lakes.in_thread(tmp_path, workers=False) as lake:
        url = f"workflows://127.0.0.1:{teams.server_port}/flow/hunter2"
        query = "api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=hunter2"
        teams.answers[f"workflows/flow/triggers/manual/paths/invoke?{query}"] = lambda _: 202
        ok(try_subscribe(lake, {"apprise": {"url": url}}, events="table.created"))
        lake.create(("sales", "<at>boss</at> @everyone [pay](http://a)"))
        assert status(lake) == "on"
        assert ok(lake.manage("GET", "subscriptions/hook"))["to"] == "apprise workflows"
    (request,) = teams.requests
    card = request.json["attachments"][0]["content"]
    assert card["type"] == "AdaptiveCard"
    assert "entities" not in card["msteams"]
    text = json.dumps(card, ensure_ascii=False)
    assert "everyone" in text
    assert not re.search(r"<at>|@everyone|\]\(", text)


def test_apprise_obeys_the_rules_on_addresses_and_redirects(tmp_path, receiver):
    to = {"apprise": {"url": f"gotify://127.0.0.1:{receiver.server_port}/token"}}
    with lakes.in_thread(tmp_path / "closed", workers=False, webhook_allow="") as lake:
        assert "LAKEPACT_WEBHOOK_ALLOW" in send_test(lake, to)
    assert receiver.requests == []
    receiver.answers["message"] = lambda _: (307, {"location": f"{receiver.url}/elsewhere"})
    with lakes.in_thread(tmp_path / "open", workers=False) as lake:
        assert "Redirects are not followed" in send_test(lake, to)
    assert [request.path for request in receiver.requests] == ["message"]
    assert requests.post(f"{receiver.url}/other", data="x").status_code == 204  # other code is not affected


def test_a_recovery_resolves_the_pagerduty_incident_of_its_breach(idle_server, calls, tmp_path):
    (tmp_path / "on-call.yaml").write_text(
        snippet("docs/guides/alerts.md", "Alert Teams, PagerDuty and others", idle_server)
    )
    assert (
        idle_server.cli("apply", tmp_path / "on-call.yaml", INTEGRATION_KEY="route", API_KEY="key").status
        == 0
    )
    table = orders.create(idle_server, 1.0)
    idle_server.apply(orders.PROMISED, sla="[{property: latency, value: 1, unit: h}]")
    run_workers(idle_server)
    idle_server.clock.ahead += 7200
    run_workers(idle_server)
    table.append(orders.orders(2.0))
    run_workers(idle_server)
    opened, resolved = (json.loads(body) for _, body in calls)
    assert {url for url, _ in calls} == {"https://events.pagerduty.com/v2/enqueue"}
    assert (opened["event_action"], opened["routing_key"], resolved["event_action"]) == (
        "trigger",
        "route",
        "resolve",
    )
    assert opened["dedup_key"] == resolved["dedup_key"]
    assert opened["payload"]["summary"].startswith("sales.orders is in breach")
    assert len(opened["payload"]["summary"]) <= 1024
