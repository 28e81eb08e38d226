"""Runs the same worker scenarios on the database log, NATS JetStream and Kafka with Faust."""

import random
import time
from contextlib import ExitStack

import pytest

from lakepact_workers.runtime import consumers
from lakepact_workers.runtime.dispatcher import Dispatcher
from tests.support import lakes, services
from tests.support.brokers import broker_of, delete_stream
from tests.support.lakes import Process, command, ok, violated_rules, without
from tests.support.receivers import Receiver
from tests.support.services import eventually
from tests.support.workers import worker_in_thread

pytestmark = pytest.mark.xdist_group("brokers")


class WorkerCluster:
    """A server, two workers and a receiver. Without a broker, the workers run inside two more servers."""

    def __init__(self, lake, workers, receiver):
        self.lake, self.workers, self.receiver = lake, workers, receiver

    def contracted(self, name, sla="[]", signers=("finance",)):
        table = f"{name}.orders"
        self.lake.create(table)
        support = f"[{{channel: alerts, tool: webhook, url: '{self.receiver.url}/{name}/owner'}}]"
        self.lake.apply(table=table, id=name, sla=sla, support=support)
        for signer in signers:
            self.lake.step("sign", name, consumer=signer, notify=f"{self.receiver.url}/{name}/{signer}")
        return table

    def settled(self):
        """Waits until a worker has handled a new event, and no delivery is pending."""
        name = f"marker{random.getrandbits(32)}"
        self.lake.resource("Subscription", name, tables=[name], to=self.receiver.hook(name))
        self.lake.catalog.create_namespace(name)
        self.receiver.hears(name)
        eventually(lambda: not ok(self.lake.manage("GET", "deliveries?state=pending"))["deliveries"], 60)


@pytest.fixture(scope="module", params=["log", "jetstream", "faust"])
def plant(request, postgres, tmp_path_factory):
    with ExitStack() as stack:
        settings = {"database_url": postgres.database(), "secret_key": "shared", "alert_window": "3s"}
        if request.param == "jetstream":
            settings["broker_url"] = stack.enter_context(services.Nats()).url
        elif request.param == "faust":
            settings["broker_url"] = (
                request.getfixturevalue("kafka").url + "?partitions=3&topic=work.{warehouse}"
            )
        lake = stack.enter_context(
            lakes.in_thread(tmp_path_factory.mktemp("data"), workers=False, **settings)
        )
        workers = [
            stack.enter_context(Process("serve" if request.param == "log" else "worker", **settings))
            for _ in "12"
        ]
        plant = WorkerCluster(lake, workers, stack.enter_context(Receiver()))
        plant.settled()
        yield plant


def notice(seconds):
    return f"[{{property: noticePeriod, value: {seconds}, unit: s}}]"


def test_owner_and_signer_are_alerted_to_a_refusal_and_repeats_are_grouped(plant):
    table = plant.contracted("refusal")
    for _ in range(50):
        violated_rules(plant.lake.commit(without("amount"), table))
    for side in ("refusal/owner", "refusal/finance"):
        assert (
            "column-dropped" in plant.receiver.hears(side, "commit.refused").json["data"]["alert"]["detail"]
        )
        eventually(
            lambda side=side: (
                sum(each.json["data"].get("repeats", 1) for each in plant.receiver.at(side, "commit.refused"))
                == 50
            )
        )
        assert len(plant.receiver.at(side, "commit.refused")) < 10


def test_a_notice_sends_start_reminder_and_end_alerts(plant):
    plant.contracted("grace", notice(6), signers=("finance", "early"))
    plant.lake.step("terminate", "grace")
    plant.lake.step("release", "grace", consumer="early")
    for who in ("finance", "early", "owner"):
        plant.receiver.hears(f"grace/{who}", "contract.retired")
    alert = plant.receiver.hears("grace/finance", "contract.deprecated").json["data"]["alert"]
    assert "lakepact contract approve grace --consumer NAME --if-state " in alert["action"]
    assert alert["deadline"].endswith("UTC")
    assert [len(plant.receiver.at(f"grace/{who}", "contract.reminded")) for who in ("finance", "early")] == [
        1,
        0,
    ]


def test_late_data_alerts_once_and_compaction_does_not_count_as_fresh(plant):
    table = plant.contracted("fresh", "[{property: frequency, value: 3, unit: s}]")
    plant.lake.write(table)
    assert plant.receiver.hears("fresh/finance", "slo.breached").json["data"]["rule"] == "data-late"
    plant.lake.write(table, operation="replace")
    plant.lake.write(table, branch="audit")
    plant.settled()
    assert [each["type"] for each in plant.lake.events("slo.*", table=table)] == ["lakepact.slo.breached"]
    plant.lake.write(table)
    plant.receiver.hears("fresh/owner", "slo.recovered")


def test_a_burst_of_commits_requests_one_retraining(plant):
    plant.lake.create("ml.features")
    to = plant.receiver.hook("ml")
    plant.lake.resource(
        "Trigger", "burst", inputs=["ml.features"], when={"rowsChanged": 10}, quietFor="2s", to=to
    )
    last = [plant.lake.write("ml.features", rows=10) for _ in range(5)][-1]
    request = plant.receiver.hears("ml", "retraining.requested")
    assert request.headers["webhook-id"] == request.json["data"]["run_id"]
    assert request.json["data"]["inputs"][0]["snapshot_id"] == last["current-snapshot-id"]
    plant.settled()
    assert len(plant.lake.events("retraining.requested", table="ml.features")) == 1


def test_workers_handle_the_events_of_a_new_warehouse(plant, tmp_path):
    ok(plant.lake.http.post("/management/v1/warehouses", json={"name": "later", "location": str(tmp_path)}))
    WorkerCluster(lakes.TestServer(plant.lake.url, "later"), plant.workers, plant.receiver).settled()


def test_a_deadline_that_passes_while_workers_are_down_fires_after_a_restart(plant):
    plant.contracted("asleep", notice(2))
    for worker in plant.workers:
        worker.kill()
    plant.lake.step("terminate", "asleep")
    eventually(lambda: ok(plant.lake.manage("GET", "contracts/asleep"))["status"] == "retired")
    assert plant.lake.events("contract.retired", table="asleep.*") == []
    for worker in plant.workers:
        worker.start()
    plant.receiver.hears("asleep/finance", "contract.retired")


def test_killing_workers_neither_loses_nor_duplicates_alerts(plant):
    lake, receiver, choose, rounds = plant.lake, plant.receiver, random.Random(7), range(5)
    lake.resource("Subscription", "all", tables=["kill*"], events=["table.updated"], to=receiver.hook("all"))
    receiver.answers["all"] = lambda _: time.sleep(0.05) or 204  # so that kills find deliveries in flight
    for number in rounds:
        table = plant.contracted(f"kill{number}", notice(3600))
        lake.resource(
            "Trigger",
            f"kill{number}",
            inputs=[table],
            when={"rowsChanged": 10},
            to=receiver.hook(f"kill{number}/ml"),
        )
        lake.clock.ahead = -1799  # so that the half-way reminder is due in a second
        lake.step("terminate", f"kill{number}")
        lake.clock.ahead = 0
        violated_rules(lake.commit(without("amount"), table))
        for _ in range(10):
            lake.write(table)
        time.sleep(choose.uniform(0, 0.6))
        (victim := choose.choice(plant.workers)).kill()
        victim.start()

    def ids(path, kind):
        return {each.headers["webhook-id"] for each in receiver.at(path, kind)}

    expected = [
        (f"kill{n}/finance", kind)
        for n in rounds
        for kind in ("commit.refused", "contract.deprecated", "contract.reminded")
    ]
    expected += [(f"kill{n}/ml", "retraining.requested") for n in rounds]
    for path, kind in expected:
        receiver.hears(path, kind, seconds=90)
    eventually(
        lambda: ids("all", None) == {each["id"] for each in lake.events("table.updated", table="kill*")}, 90
    )
    plant.settled()
    assert [len(ids(*each)) for each in expected] == [1] * len(expected)


@pytest.mark.parametrize("kind", ["nats", "kafka"])
def test_a_worker_reads_the_broker_again_after_its_stream_is_deleted(
    kind, request, receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr(consumers, "BROKER_GRACE_SECONDS", 3600)  # so that only the broker can deliver
    monkeypatch.setattr(consumers, "GROUP", f"workers-{random.getrandbits(32)}")
    with (
        broker_of(kind, request) as url,
        lakes.in_thread(tmp_path, workers=False, broker_url=url) as lake,
        worker_in_thread(lake, url),
    ):
        lake.create()
        lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
        for _ in range(3):
            lake.write()
        receiver.hears("all", times=3)
        delete_stream(url)
        lake.write()
        receiver.hears("all", times=4, seconds=90)
        eventually(
            lambda: (
                {each["name"]: each["backlog"] for each in lake.status()["sinks"]}
                == {"relay": 0, "workers": 0}
            )
        )


@pytest.mark.parametrize("kind", ["nats", "kafka"])
def test_events_that_were_deleted_with_their_stream_still_alert_once(kind, request, receiver, tmp_path):
    with broker_of(kind, request) as url, lakes.in_thread(tmp_path, workers=False, broker_url=url) as lake:
        lake.create()
        lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
        for _ in range(3):
            lake.write()
        eventually(lambda: lake.status()["backlog"] == 0)
        delete_stream(url)
        lake.clock.ahead = consumers.BROKER_GRACE_SECONDS
        with worker_in_thread(lake, url):
            receiver.hears("all", times=3)
            lake.write()
            receiver.hears("all", times=4)
        ids = [each.headers["webhook-id"] for each in receiver.at("all")]
        assert sorted(ids) == sorted(each["id"] for each in lake.events("table.updated"))


def test_an_absent_or_stalled_worker_shows_in_status_metrics_and_the_doctor(tmp_path, monkeypatch):
    def shows(problem):
        assert problem in lake.cli("status").out
        assert "lakepact_workers_up 0.0" in lake.http.get("/metrics").text

    def doctor():
        return next(
            each
            for each in command("doctor", "--json", "--data", tmp_path).json
            if each["check"] == "workers"
        )

    assert doctor()["ok"]  # before the first start
    with lakes.in_thread(tmp_path, workers=False) as lake:
        shows("No worker has started")
        assert doctor() == {"check": "workers", "ok": False, "detail": lake.status()["worker_problem"]}
    with lakes.in_thread(tmp_path) as lake:
        eventually(lambda: lake.status()["worker_problem"] is None)
        assert "lakepact_workers_up 1.0" in lake.http.get("/metrics").text
        assert doctor()["ok"]
    with lakes.in_thread(tmp_path, workers=False) as lake:
        lake.clock.ahead = 120
        shows("No worker has been running")
        lake.clock.ahead = -120
        lake.create()
    monkeypatch.setattr(Dispatcher, "dispatch", None)
    with lakes.in_thread(tmp_path) as lake:
        shows("The workers are stalled")
        assert lake.status()["worker_lag_seconds"] >= 120
        assert "stalled" in doctor()["detail"]
