"""Tests alert delivery. Slack is a stand-in, whose requests are checked against its API reference."""

import email
import email.policy
import ssl
import threading

import pytest
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

from lakepact_common.durations import DAY
from lakepact_workers.handlers.alerts import AlertHandler
from tests.support import lakes
from tests.support.lakes import error, ok, violated_rules, without
from tests.support.receivers import SECRET, Receiver
from tests.support.services import ROOT, eventually, free_port


def deliveries(lake, state=""):
    return lake.cli("deliveries", "list", "--state", state, "--json").json


def subscribe(lake, receiver, name="hook", **more):
    lake.resource("Subscription", name, **{"events": ["table.created"], "to": receiver.hook(name), **more})


def test_a_subscription_is_applied_shown_tested_and_deleted(lake, receiver):
    def apply(path="hunter2"):
        return lake.cli(
            "apply", ROOT / "examples/alerts.yaml", ALERTS_URL=f"{receiver.url}/{path}", ALERTS_SECRET=SECRET
        ).out

    assert [apply("old"), apply(), apply()] == [
        f"Subscription sales-alerts: {each}.\n" for each in ("created", "updated", "unchanged")
    ]
    assert lake.cli("subscription", "test", "sales-alerts").out == "Delivered.\n"
    test = receiver.hears("hunter2")
    lakes.validator("lakepact.subscription.tested").validate(Webhook(SECRET).verify(test.body, test.headers))
    shown = (
        lake.cli("subscription", "list").out + lake.cli("subscription", "show", "sales-alerts", "--json").out
    )
    with lake.container.database.read() as connection:
        shown += str(connection.exec_driver_sql("SELECT * FROM resources").all())
    assert "sales.*" in shown
    assert "hunter2" not in shown
    assert SECRET not in shown
    assert lake.cli("subscription", "delete", "sales-alerts").status == 0
    assert lake.cli("subscription", "show", "sales-alerts").status == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "kind: Subscription\nname: a\nto:\n  webhook: {url: '${UNSET}'}",
            ":4: error: the environment variable UNSET is not set",
        ),
        (
            "kind: Subscription\nname: a\ntabels: [x]\nto: {email: {address: a@b.c}}",
            ":3: error: tabels is not a known key",
        ),
        (
            "kind: Subscription\nname: a\nevents: [commit.rejected]\nto: {email: {address: a@b.c}}",
            ":3: error: events.0: 'commit.rejected' matches no",
        ),
        (
            "kind: Subscription\nname: a\nto:\n  webhook: {url: 'https://a.example', secret: hunter2!}",
            ":4: error: to.webhook.secret: must be whsec_",
        ),
        ("kind: Subscription\nname: a\nto: {}", "exactly one of"),
        ("kind: Subscription\nname: a\nto: {webhook: {url: 'http://127.0.0.2/x'}}", "LAKEPACT_WEBHOOK_ALLOW"),
        ("kind: Trigger\nname: a\ninputs: [a.b]\nquietFor: 5m", ":4: error: quietFor: the unit 'm' could be"),
        (
            "kind: Trigger\nname: a\ninputs: [a.b]\n---\nkind: Trigger\nname: b\ninputs: [b]",
            ":7: error: inputs.0: must be the name of one table",
        ),
        ("kind: DataContract", ":1: error: apiVersion is missing"),
        ("kind: [", "not valid YAML"),
    ],
)
def test_an_invalid_file_reports_its_line_and_changes_nothing(sqlite_server, tmp_path, text, said):
    (tmp_path / "bad.yaml").write_text(text)
    ran = sqlite_server.cli("apply", tmp_path / "bad.yaml")
    assert (ran.status, said in ran.err, "hunter2" in ran.err) == (1, True, False), ran.err
    assert (
        sqlite_server.cli("subscription", "list", "--json").json
        == sqlite_server.cli("trigger", "list", "--json").json
        == []
    )


def test_a_failing_delivery_is_retried_with_the_same_id_until_it_is_dead(lake, receiver):
    receiver.answers["hook"] = lambda _: (503, {"retry-after": "7200"})
    subscribe(lake, receiver)
    lake.create()
    eventually(lambda: [each for each in deliveries(lake) if each["error"] == "The receiver answered 503."])
    lake.clock.ahead = 7000
    subscribe(lake, receiver, "marker", events=["table.updated"])
    lake.write()
    receiver.hears("marker")
    assert len(receiver.at("hook")) == 1

    def another_day():
        lake.clock.ahead += DAY
        return deliveries(lake, "dead")

    receiver.answers["hook"] = lambda _: 500
    (dead,) = eventually(another_day)
    assert dead["attempts"] >= 11
    del receiver.answers["hook"]
    assert lake.cli("deliveries", "retry", dead["id"]).status == 0
    eventually(lambda: len(deliveries(lake, "done")) == 2)
    assert len({each.headers["webhook-id"] for each in receiver.at("hook")}) == 1


def test_a_410_disables_the_subscription_and_redirects_are_not_followed(sqlite_server, receiver):
    receiver.answers |= {
        "gone": lambda _: 410,
        "moved": lambda _: (307, {"location": f"{receiver.url}/elsewhere"}),
    }
    subscribe(sqlite_server, receiver, "gone")
    subscribe(sqlite_server, receiver, "moved")
    sqlite_server.create()
    eventually(lambda: deliveries(sqlite_server, "dead"))
    assert sqlite_server.cli("subscription", "show", "gone", "--json").json["status"].startswith("off")
    assert "Redirects are not followed" in sqlite_server.cli("subscription", "test", "moved").err
    assert receiver.at("elsewhere") == []
    subscribe(sqlite_server, receiver, "gone")
    assert sqlite_server.cli("subscription", "show", "gone", "--json").json["status"] == "on"


def test_a_hanging_receiver_times_out_without_delaying_others(tmp_path, receiver):
    release = threading.Event()
    receiver.answers["hung"] = lambda _: release.wait(60) and 204
    with lakes.in_thread(tmp_path, webhook_timeout=3) as lake:
        subscribe(lake, receiver, "hung")
        subscribe(lake, receiver, "well")
        for number in range(10):
            lake.create(f"sales.t{number}")
        receiver.hears("well", times=10)
        assert len(receiver.at("hung")) < 10
        eventually(
            lambda: [each for each in deliveries(lake) if each["error"] == "No answer within 3 seconds."]
        )
        release.set()


def test_an_address_that_is_not_allowed_is_never_called(tmp_path, receiver):
    with lakes.in_thread(tmp_path, webhook_allow="") as lake:
        lake.create()
        lake.apply()
        lake.step("sign", consumer="x", notify=f"http://localhost:{receiver.server_port}/x")
        violated_rules(lake.commit(without("amount")))
        assert "LAKEPACT_WEBHOOK_ALLOW" in eventually(lambda: deliveries(lake, "dead"))[-1]["error"]
    assert receiver.requests == []


def test_tls_is_verified_against_the_host_name_and_not_the_resolved_address(
    tmp_path, certificates, monkeypatch
):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem")
    with Receiver(context) as secure:
        for trusted in (False, True):
            if trusted:
                monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
            with lakes.in_thread(tmp_path, webhook_allow="localhost") as lake:
                lake.resource(
                    "Subscription",
                    "tls",
                    to={"webhook": {"url": f"https://localhost:{secure.server_port}/tls"}},
                )
                ran = lake.cli("subscription", "test", "tls")
                assert ran.status == 0 if trusted else "certificate is not trusted" in ran.err
        assert secure.hears("tls").headers["host"] == f"localhost:{secure.server_port}"


@pytest.fixture(params=["preparing", "recording"])
def crashing_subjects(request, monkeypatch):
    """Makes the alert handler crash on events about these subjects. It must come before the server's fixture."""
    subjects, real = {"sales.poison"}, AlertHandler.prepare

    def crash_on(step, events):
        if step == request.param and any(event.subject in subjects for event in events):
            raise ZeroDivisionError

    def prepare(handler, database, warehouse, events):
        crash_on("preparing", events)
        handle = real(handler, database, warehouse, events)

        def handle_and_crash(batch):
            handle(batch)
            crash_on("recording", batch.events)

        return handle_and_crash

    monkeypatch.setattr(AlertHandler, "prepare", prepare)
    return subjects


def test_an_event_that_crashes_a_handler_is_retried_without_blocking_others(
    crashing_subjects, lake, receiver
):
    subscribe(lake, receiver)
    lake.container.dispatcher().dispatch([b"", b"not json", b"[]", b'{"type": 1}'])
    for name in ("poison", "fine"):
        lake.create(f"sales.{name}")
    assert receiver.hears("hook").json["subject"] == "sales.fine"
    eventually(
        lambda: [
            each
            for each in deliveries(lake)
            if (each["to"], each["error"]) == ("handler alerts", "ZeroDivisionError")
        ]
    )
    crashing_subjects.clear()
    lake.clock.ahead = DAY
    assert receiver.hears("hook", times=2).json["subject"] == "sales.poison"


def test_repeated_refusals_send_one_alert_and_then_a_count(sqlite_server, receiver):
    sqlite_server.create()
    sqlite_server.apply()
    subscribe(sqlite_server, receiver, events=["commit.refused"])
    for _ in range(500):
        error(sqlite_server.commit(without("amount")), 403)
    eventually(lambda: not any(each["backlog"] for each in sqlite_server.status()["sinks"]))
    receiver.hears("hook")
    sqlite_server.clock.ahead = 901
    assert (
        receiver.hears("hook", times=2).json["data"]["alert"]["title"].endswith("was refused 499 more times")
    )
    assert len(deliveries(sqlite_server)) == 2


def test_reminders_are_sent_halfway_and_a_day_before_the_deadline(sqlite_server, receiver):
    sqlite_server.create()
    sqlite_server.apply()
    sqlite_server.step("sign", consumer="finance", notify=f"{receiver.url}/finance")
    sqlite_server.step("terminate")
    receiver.hears("finance", "contract.deprecated")
    for days, kind, times in ((3.5, "reminded", 1), (6, "reminded", 2), (7, "retired", 1)):
        sqlite_server.clock.ahead = days * DAY
        receiver.hears("finance", f"contract.{kind}", times)
    assert len(sqlite_server.events("contract.reminded")) == 2


def test_slack_messages_show_names_as_plain_text(sqlite_server, receiver):
    subscribe(sqlite_server, receiver, to={"slack": {"url": f"{receiver.url}/slack"}})
    sqlite_server.create(("sales", "<!channel> *" + "x" * 300))
    message = receiver.hears("slack").json
    assert "<" not in message["text"]
    assert 1 < len(message["blocks"]) <= 50
    for block in message["blocks"]:
        assert block["text"]["type"] == "plain_text"
        assert 1 <= len(block["text"]["text"]) <= {"header": 150, "section": 3000}[block["type"]]


def test_an_airflow_dag_run_is_named_after_the_run_and_a_409_means_it_exists(sqlite_server, receiver):
    path, answers = "api/v2/dags/train%20churn/dagRuns", iter([502, 409])
    receiver.answers[path] = lambda _: next(answers)
    sqlite_server.create()
    sqlite_server.resource(
        "Trigger",
        "churn",
        inputs=["sales.orders"],
        to={"airflow": {"url": receiver.url, "dag": "train churn", "token": "jwt"}},
    )
    run = ok(sqlite_server.manage("POST", "triggers/churn/fire"))
    eventually(lambda: deliveries(sqlite_server, "done"))
    for request in receiver.at(path):
        assert request.headers["authorization"] == "Bearer jwt"
        assert (request.json["dag_run_id"], request.json["logical_date"], request.json["conf"]["inputs"]) == (
            run["id"],
            None,
            run["inputs"],
        )


def test_owner_and_signer_get_mail_from_a_real_smtp_server(tmp_path):
    mails = {}

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
            mails[*envelope.rcpt_tos, "refused" in mail["subject"]] = mail
            return "250 OK"

    smtp = Controller(Mailbox(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    try:
        with lakes.in_thread(
            tmp_path, smtp_url=f"smtp://127.0.0.1:{smtp.port}?from=lake@example.com"
        ) as lake:
            lake.create()
            lake.apply(support="[{channel: mail, tool: email, url: 'mailto:owner@example.com'}]")
            lake.step("sign", consumer="finance", notify="finance@example.com")
            violated_rules(
                lake.commit(
                    without("amount"), headers={"x-lakepact-actor": "nightly%0D%0ABcc: x@example.com"}
                )
            )
            eventually(lambda: {("owner@example.com", True), ("finance@example.com", True)} <= mails.keys())
    finally:
        smtp.stop()
    mail = mails["finance@example.com", True]
    assert (mail["from"], mail["subject"], mail["bcc"]) == (
        "lake@example.com",
        "A breaking commit to sales.orders was refused",
        None,
    )
    assert all(part in mail.get_content() for part in ("[column-dropped]", "By: nightly", "What to do:"))
