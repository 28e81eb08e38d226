"""Tests a Flink SQL job, configured as in docs/guides/flink.md."""

import json
import subprocess
from pathlib import Path

import httpx
import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import DoubleType, LongType, NestedField, StringType

from tests.conformance.streams import (
    SMALL_JVM,
    Orders,
    Streamer,
    follow,
    maintain,
    patiently,
    quarantining,
    sign,
)
from tests.support.docs import snippet, snippets
from tests.support.lakes import contract
from tests.support.orders import NAME, PROMISED, QUARANTINE, create
from tests.support.services import ROOT, classpath

pytestmark = [pytest.mark.timeout(900), pytest.mark.java]

GUIDE = "docs/guides/flink.md"


class Flink(Streamer):
    """A mini-cluster with one job, which streams the CSV files that `send` writes."""

    def __init__(self, lake, classes):
        super().__init__()
        self._incoming = self.folder / "incoming"
        self._incoming.mkdir()
        local = {"1min": "500ms", "/var/flink": str(self.folder)}
        config, job = snippets(GUIDE, "Set up the job", lake, **local)[:2]
        settings = {
            "execution.checkpointing.num-retained": 1000,
            "parallelism.default": 1,
            "io.tmp.dirs": self.folder,
            "rest.port": self.port,
            "rest.bind-address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1",
            "taskmanager.bind-host": "127.0.0.1",
            "web.refresh-interval": "100ms",
        }
        config += "".join(f"{key}: {value}\n" for key, value in settings.items())
        (self.folder / "config.yaml").write_text(config)
        source = f"""CREATE TABLE incoming (id BIGINT NOT NULL, amount DOUBLE, note STRING) WITH (
            'connector' = 'filesystem', 'path' = '{self._incoming.as_uri()}', 'format' = 'csv',
            'source.monitor-interval' = '100ms');"""
        (self.folder / "job.sql").write_text(source + job)
        jars = f"{classes}:{classpath('flink')}"
        opens = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "util")]
        self.command = [*SMALL_JVM, *opens, f"-Djava.io.tmpdir={self.folder}", "-cp", jars, "RunSql"]

    def ready(self):
        return self._get("jobs").get("jobs")

    def _get(self, path):
        return httpx.get(f"http://127.0.0.1:{self.port}/{path}", timeout=60).json()

    def _job(self, path):
        (job,) = self._get("jobs")["jobs"]
        return self._get(f"jobs/{job['id']}/{path}")

    def failures(self):
        return [entry["stacktrace"] for entry in self._job("exceptions")["exceptionHistory"]["entries"]]

    def send(self, rows):
        hidden = self._incoming / ".batch"
        hidden.write_text("".join(f"{id},{amount},n\n" for id, amount in rows))
        hidden.rename(self._incoming / f"{len(list(self._incoming.iterdir()))}.csv")

    def restore(self, number=None):
        """Starts a new job from a checkpoint of the first one, by default the newest."""
        complete = {
            int(file.parent.name.removeprefix("chk-")): file.parent
            for file in self.folder.glob("checkpoints/*/chk-*/_metadata")
        }
        with (self.folder / "config.yaml").open("a") as config:
            config.write(f"execution.state-recovery.path: {complete[number or max(complete)].as_uri()}\n")
        self.start()


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flink")
    source = ROOT / "tests/java/flink/RunSql.java"
    subprocess.run(["javac", "-proc:none", "-cp", classpath("flink"), "-d", folder, source], check=True)
    return folder


@pytest.fixture
def lake(sqlite_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sqlite_server


def wait_for_repeated_refusal(flink):
    """Waits until the job has failed three times, and returns the newest stack trace."""
    patiently(lambda: len(flink.failures()) >= 3, "three failures")
    return flink.failures()[0]


def test_each_row_is_in_one_table_through_compaction_expiry_and_a_restart(lake, classes):
    # Without empty commits, the snapshot of the batch that is entirely bad stays the job's newest.
    table = create(lake, properties={"flink.max-continuous-empty-commits": "100000"})
    sign(lake, quarantining(lake, GUIDE))
    orders = Orders(lake)
    with Flink(lake, classes) as flink:
        for amounts in ((1, -2, 3), (4, 5), (-6, 7), (-8, -9)):
            flink.send(orders.batch(*amounts))
            orders.assert_split()
        assert flink.failures() == []
        flink.kill()
        summary = table.refresh().current_snapshot().summary
        assert summary["added-records"] == "0"
        maintain(lake, GUIDE)

        # This checkpoint holds the bad batch as uncommitted. Only the snapshot's summary tells Flink otherwise.
        flink.send(orders.batch(10, -11))
        flink.restore(int(summary["flink.max-committed-checkpoint-id"]))
        orders.assert_split()
        maintain(lake, GUIDE)
        flink.send(orders.batch(-12, 13))
        orders.assert_split()
        assert flink.failures() == []
    assert lake.events("commit.refused") == []
    assert sum(event["data"]["rows_quarantined"] for event in lake.events("commit.quarantined")) == 6


def test_a_refusal_restarts_the_job_until_the_contract_quarantines(lake, classes):
    create(lake)
    sign(lake, contract(PROMISED))
    orders = Orders(lake)
    with Flink(lake, classes) as flink:
        flink.send(orders.batch(1))
        orders.wait()
        flink.send(orders.batch(2, -3))
        failure = wait_for_repeated_refusal(flink)
        assert snippet(GUIDE, "When a commit is refused", lake).strip() in failure
        flink.send(orders.batch(4))
        flink.kill()
        flink.restore()
        assert "value-too-small" in wait_for_repeated_refusal(flink)
        assert orders.read() == [(1, 1)]
        (refusal,) = json.loads(
            follow(lake, snippets(GUIDE, "When a commit is refused", lake)[1].strip() + " --json")
        )
        assert refusal["actor"] == "orders-job"
        assert refusal["times"] >= 6

        Path("orders.yaml").write_text(quarantining(lake, GUIDE))
        follow(lake, snippet(GUIDE, "Recover", lake))
        orders.assert_split()


def test_a_bad_upsert_is_refused_despite_quarantine_until_an_override(lake, classes):
    schema = Schema(
        NestedField(1, "id", LongType(), required=True),
        NestedField(2, "amount", DoubleType()),
        NestedField(3, "note", StringType()),
        identifier_field_ids=[1],
    )
    lake.catalog.create_namespace("sales")
    lake.catalog.create_table(NAME, schema, properties={"write.upsert.enabled": "true"})
    sign(lake, quarantining(lake, GUIDE))
    orders = Orders(lake)
    with Flink(lake, classes) as flink:
        flink.send(orders.batch(1, 2))
        orders.wait()
        flink.send([(1, -1), (3, 3)])
        failure = wait_for_repeated_refusal(flink)
        assert "cannot be quarantined, because the commit also deletes or overwrites rows" in failure
        assert (orders.read(), orders.read(QUARANTINE)) == ([(1, 1), (2, 2)], [])

        follow(lake, snippets(GUIDE, "Recover", lake)[1])
        patiently(lambda: (3, 3) in orders.read(), "the refused batch")
        assert orders.read() == [(1, -1), (2, 2), (3, 3)]
        flink.send([(1, 10)])
        patiently(lambda: (1, 10) in orders.read(), "the corrected row")
        assert orders.read() == [(1, 10), (2, 2), (3, 3)]
    assert lake.cli("contract", "check", "orders").status == 0
