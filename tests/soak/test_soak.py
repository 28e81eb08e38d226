"""Two servers and two workers under load, while each part in turn is killed, paused or cut off, and a disk fills.

CI runs a seeded few of the faults, and `make soak` all of them.
"""

import json
import os
import random
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from unittest import mock

import pytest

from lakepact_catalog.commit.native_backend import NativeBackend
from lakepact_contracts import rules
from lakepact_events.outbox.log import UnitOfWork
from tests.soak import checker, faults, load
from tests.support import services
from tests.support.brokers import stored
from tests.support.lakes import Process, TestServer, command, ok
from tests.support.services import eventually

LONG = bool(os.environ.get("LAKEPACT_TEST_LONG"))


def finished(history, lake, events, receiver, seconds):
    history.tables, history.events = {each: lake.load(each)["metadata"] for each in load.TABLES}, events
    wanted = {each["id"] for each in events if each["type"] == "lakepact.table.updated"}

    def alerted():
        lake.manage("POST", "deliveries/retry", {})
        history.alerted = {each.headers["webhook-id"] for each in receiver.requests}
        return history.alerted >= wanted or time.sleep(0.5)

    with suppress(AssertionError):  # the checker says what is missing
        eventually(alerted, seconds)
    return checker.faults(history)


@pytest.mark.slow
@pytest.mark.minio
@pytest.mark.postgres
@pytest.mark.timeout(1800 if LONG else 600)
@pytest.mark.parametrize("kind", [services.Nats, services.Kafka])
def test_every_guarantee_holds_under_load_and_injected_faults(kind, receiver):
    choose = random.Random(kind.__name__)
    with ExitStack() as stack:
        disk = stack.enter_context(faults.Disk(stack.enter_context(tempfile.TemporaryDirectory())))
        os.chmod(disk.folder, 0o777)  # noqa: PTH101
        with mock.patch.object(tempfile, "tempdir", disk.folder):
            postgres, minio = (stack.enter_context(each()) for each in (services.Postgres, services.Minio))
        broker = kind()
        links = {
            name: stack.enter_context(faults.Link(port))
            for name, port in (("MinIO", minio.port), ("the broker", broker.port))
        }
        stack.enter_context(broker.reached_at(links["the broker"].port))
        database, parts = postgres.database(), {"PostgreSQL": postgres, "MinIO": minio, "the broker": broker}
        admin = command(
            "bootstrap",
            "--json",
            LAKEPACT_DATABASE_URL=database,
            LAKEPACT_SECRET_KEY="a test key",
            LAKEPACT_DATA=disk.folder,
        ).json
        # Each has a link of its own to the database.
        for name in (
            "serve 1",
            "serve 2",
            "worker 1",
            "worker 2",
        ):
            link = links[name] = stack.enter_context(faults.Link(postgres.port))
            settings = {
                "database_url": database.replace(str(postgres.port), str(link.port), 1),
                "broker_url": broker.url,
                "workers": False,
            }
            parts[name] = stack.enter_context(Process(name.split()[0], **settings))
        token = ok(
            parts["serve 1"].lake.http.post(
                "/catalog/v1/oauth/tokens", data={"grant_type": "client_credentials", **admin}
            )
        )
        lakes = [
            TestServer(parts[each].lake.url, "lake", token["access_token"]) for each in ("serve 1", "serve 2")
        ]
        options = minio.options | {"s3.endpoint": f"http://127.0.0.1:{links['MinIO'].port}"}
        ok(
            lakes[0].http.post(
                "/management/v1/warehouses",
                json={"name": "lake", "location": "s3://lake/soak", "options": options},
            )
        )
        load.prepare(lakes[0], receiver)
        kinds = [[partial(how, part) for part in parts.values()] for how in (faults.killed, faults.paused)]
        kinds += [[each.cut for each in links.values()], [partial(disk.full, postgres, minio)]]
        chosen = [fault for each in kinds for fault in (each if LONG else choose.sample(each, 1))]
        with load.Load(lakes, kind.__name__, pause=0.2) as running:
            history = running.history
            for fault in choose.sample(chosen, len(chosen)):
                with fault():
                    time.sleep(choose.uniform(5, 14) if LONG else 3)
                count = len(history.acknowledged)
                eventually(
                    lambda count=count: len(history.acknowledged) > count + 20,
                    120,
                    f"commits to go on after {fault}",
                )
        eventually(
            lambda: (
                (reply := lakes[0].http.get("/management/v1/status")).is_success
                and reply.json()["backlog"] == 0
            ),
            120,
        )
        events = [json.loads(body) for *_, body in stored(broker.url)]
        assert finished(history, lakes[0], events, receiver, 180) == set()
        assert [
            line
            for name in links
            if name in parts
            for line in parts[name].log.splitlines()
            if '"a request failed"' in line
        ] == []
    counts = f"{len(history.acknowledged)} commits, {history.refused} refusals"
    print(f"\n{kind.__name__}: {len(chosen)} faults, {counts}")


def _sometimes(real, skips):
    return lambda *arguments: None if skips(*arguments) else real(*arguments)


BUGS = {
    "an acknowledged commit is lost": (
        NativeBackend,
        "apply",
        lambda _, connection, context, result: result.record.version == 3,
    ),
    "a transaction is half applied": (
        NativeBackend,
        "apply",
        lambda _, connection, context, result: result.record.name[1] == "t0",
    ),
    "an event is missing, out of order or without its commit": (
        UnitOfWork,
        "emit",
        lambda _, what, key, subject, data: subject == "sales.t1",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "a contract is broken", *BUGS])
def test_the_checker_detects_an_injected_bug(sqlite_server, receiver, monkeypatch, fault):
    load.prepare(sqlite_server, receiver)
    sqlite_server.check_events = lambda: None
    if fault in BUGS:
        owner, name, skips = BUGS[fault]
        monkeypatch.setattr(owner, name, _sometimes(getattr(owner, name), skips))
    elif fault:
        monkeypatch.setattr(rules, "violations", lambda *_: [])
    with load.Load([sqlite_server], 1, pause=0) as running:
        eventually(lambda: len(running.history.acknowledged) > 80)
    found = finished(running.history, sqlite_server, sqlite_server.events(), receiver, 20)
    assert fault in found if fault else not found
