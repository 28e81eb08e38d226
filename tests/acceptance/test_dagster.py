"""Follows the Dagster guide with a real daemon, and tests each sensor with Dagster's own evaluation."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import lakepact
from tests.support import orders
from tests.support.docs import snippet
from tests.support.lakes import ok
from tests.support.services import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def dg(monkeypatch):
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    import dagster

    return dagster


@pytest.fixture
def lake(idle_server, monkeypatch):
    monkeypatch.setenv("LAKEPACT_URL", idle_server.url)
    return idle_server


@pytest.fixture
def job(dg):
    @dg.op
    def nothing():
        pass

    @dg.job
    def refresh():
        nothing()

    return refresh


@pytest.fixture
def ticks(dg):
    """Returns a function that evaluates a sensor from where its last tick ended, and returns the runs' tags."""
    cursors = {}

    def tick(sensor):
        result = sensor.evaluate_tick(dg.build_sensor_context(cursor=cursors.get(sensor.name)))
        cursors[sensor.name] = result.cursor
        return [request.tags for request in result.run_requests]

    return tick


@contextmanager
def daemon(home, definitions):
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    (home / "definitions.py").write_text(definitions)
    command = [
        sys.executable,
        "-c",
        "from dagster._daemon.cli import main; main()",
        "run",
        "-f",
        "definitions.py",
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            command,
            cwd=home,
            env=os.environ | {"DAGSTER_HOME": str(home)},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print((home / "log").read_text()[-5000:])


@pytest.mark.timeout(600)
def test_an_append_makes_a_real_daemon_launch_the_runs_of_the_guide(dg, sqlite_server, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEPACT_URL", sqlite_server.url)
    table = orders.create(sqlite_server)
    sqlite_server.apply(orders.PROMISED)
    sqlite_server.resource("Trigger", "churn-model", inputs="sales.orders")
    (home := tmp_path / "dagster").mkdir()
    definitions = snippet("docs/guides/dagster.md", "Define sensors and checks", sqlite_server)
    definitions = definitions.replace(
        "default_status=RUNNING", "default_status=RUNNING, minimum_interval_seconds=1"
    )
    with daemon(home, definitions):
        eventually(
            lambda: (home / "log").read_text().count("No new event matches.") >= 2, 240, "the first ticks"
        )
        table.append(orders.orders(1.0, 2.0))
        with dg.DagsterInstance.from_config(str(home)) as instance:

            def finished():
                time.sleep(1)
                runs = instance.get_runs()
                return len(runs) == 2 and all(run.is_finished for run in runs) and runs

            assert [run.is_success for run in eventually(finished, 300, "two runs")] == [True, True]
            revenue = instance.get_latest_materialization_event(dg.AssetKey("revenue")).asset_materialization
            check = instance.get_latest_asset_check_evaluation_record(
                dg.AssetCheckKey(dg.AssetKey(["sales", "orders"]), "contract_orders")
            )
    assert (revenue.metadata["total"].value, check.status.value) == (3.0, "SUCCEEDED")
    (trained,) = lakepact.Client().runs.list(trigger="churn-model")
    assert (trained.status, trained.metrics) == ("succeeded", {"rows": 2})


def test_a_table_sensor_launches_one_run_for_a_tick_with_new_rows(lake, job, ticks):
    from lakepact.dagster import table_sensor

    sensor = table_sensor("sales.*", job=job)
    lake.create()
    lake.write()
    latest = lake.write()["current-snapshot-id"]
    assert [tags["lakepact/snapshot_id"] for tags in ticks(sensor)] == [str(latest)]
    lake.write(branch="audit")
    lake.write(operation="replace")
    ok(lake.manage("POST", "runs", {"inputs": ["sales.orders"]}))
    assert ticks(sensor) == []
    lake.write()
    latest = lake.write(operation="overwrite")["current-snapshot-id"]
    assert [tags["lakepact/snapshot_id"] for tags in ticks(sensor)] == [str(latest)]
    assert ticks(table_sensor("sales.*", job=job, name="elsewhere", warehouse="other")) == []


def test_a_table_sensor_follows_what_is_under_its_name(lake, job, ticks):
    from lakepact.dagster import table_sensor

    sensor = table_sensor("sales.orders", job=job)
    lake.create()
    assert ticks(sensor) == []
    ok(lake.rename("sales.orders", "sales.old"))
    assert ticks(sensor) == []
    ok(lake.rename("sales.old", "sales.orders"))
    assert len(ticks(sensor)) == 1
    lake.catalog.drop_table("sales.orders")
    assert lake.cli("table", "undrop", "sales.orders").status == 0
    assert len(ticks(sensor)) == 1


def test_sensors_launch_a_run_for_each_request_and_outlast_a_trimmed_log(lake, job, ticks):
    from lakepact.dagster import event_sensor, trigger_sensor

    sensor, on_creation = trigger_sensor("Model", job=job), event_sensor("table.created", job=job)
    assert ticks(sensor) == ticks(on_creation) == []
    lake.create()
    for name in ("model", "other"):
        lake.resource("Trigger", name, inputs="sales.orders")
    run_ids = [ok(lake.manage("POST", f"triggers/{name}/fire"))["id"] for name in ("model", "other", "model")]
    assert [tags["lakepact/run_id"] for tags in ticks(sensor)] == run_ids[::2]
    with lake.container.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM sinks")
    assert lake.container.log.trim(lake.clock() + 1)
    lake.create("sales.later")
    assert [tags["lakepact/subject"] for tags in ticks(on_creation)] == ["sales.later"]


@pytest.mark.parametrize(("severity", "shown"), [("error", "ERROR"), ("warning", "WARN")])
def test_an_asset_check_fails_with_the_promise_that_the_data_breaks(dg, lake, severity, shown):
    from lakepact.dagster import contract_check

    orders.create(lake, 1.0)
    lake.apply(
        orders.PROMISED,
        status="draft",
        quality=f"[{{metric: rowCount, mustBeGreaterThan: 5, severity: {severity}}}]",
    )
    result = contract_check("orders", asset="orders")()
    assert (result.passed, result.severity.value, result.metadata["failing"].value) == (False, shown, 1)
    assert sorted(record.data["state"] == "kept" for record in result.metadata["promises"].records) == [
        False,
        True,
    ]
    lake.step("terminate")
    assert contract_check("orders", asset="orders")().passed
