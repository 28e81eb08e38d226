"""Follows the Airflow guide against a real Airflow, whose tokens last three seconds."""

import time
from types import SimpleNamespace

import pytest

from tests.support import orders
from tests.support.airflow import PASSWORD, USERNAME, Airflow
from tests.support.docs import snippets
from tests.support.lakes import ok
from tests.support.services import eventually
from tests.support.workers import run_workers

GUIDE = "docs/guides/airflow.md"
ASSET_DAG, SUBSCRIPTION, TRIGGER, TRIGGERED_DAG = snippets(
    GUIDE, "Schedule a DAG on a table", SimpleNamespace(url="")
)
OTHER_ASSETS = """
from airflow.sdk import DAG, Asset

dag = DAG("unused", schedule=Asset("features") & Asset("lakepact://default/sales.returns") & Asset("never"))
"""

pytestmark = [
    pytest.mark.airflow,
    pytest.mark.slow,
    pytest.mark.xdist_group("airflow"),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def airflow():
    with Airflow([ASSET_DAG, TRIGGERED_DAG, OTHER_ASSETS]) as running:
        yield running


def read(airflow, path):
    """A token may expire on its way, when the machine is busy."""
    return eventually(lambda: (reply := airflow.get(path)).is_success and reply.json(), 120, path)


def finished_run(airflow, dag):
    def finished():
        time.sleep(1)
        return [run for run in read(airflow, f"dags/{dag}/dagRuns")["dag_runs"] if run["end_date"]]

    (run,) = eventually(finished, 240, f"a run of {dag}")
    assert run["state"] == "success", airflow.log[-5000:]
    return run["dag_run_id"]


def result(airflow, dag, run_id, task):
    return read(airflow, f"dags/{dag}/dagRuns/{run_id}/taskInstances/{task}/xcomEntries/return_value")[
        "value"
    ]


def apply(lake, airflow, tmp_path, text):
    (tmp_path / "airflow.yaml").write_text(text)
    ran = lake.cli("apply", tmp_path / "airflow.yaml", AIRFLOW_URL=airflow.url, AIRFLOW_PASSWORD=PASSWORD)
    assert ran.status == 0, ran.err


def login(airflow, **more):
    return {"airflow": {"url": airflow.url, "username": USERNAME, "password": PASSWORD, **more}}


def deliver(lake):
    """Runs the workers until every delivery is done."""

    def is_done():
        run_workers(lake)
        return all(each["state"] == "done" for each in ok(lake.manage("GET", "deliveries"))["deliveries"])

    eventually(is_done, 120)


def asset_events(airflow, name):
    return [
        event["extra"] for event in read(airflow, "assets/events")["asset_events"] if event["name"] == name
    ]


def test_an_append_runs_a_dag_that_is_scheduled_on_the_table(sqlite_server, airflow, tmp_path):
    table = orders.create(sqlite_server)
    apply(sqlite_server, airflow, tmp_path, SUBSCRIPTION)
    orders.create(sqlite_server, 1.0, name="sales.orders_archive")
    table.transaction().set_properties(owner="me").commit_transaction()
    table.append(orders.orders(1.0, 2.0, 3.0))
    assert result(airflow, "daily_revenue", finished_run(airflow, "daily_revenue"), "summarize") == 3
    (event,) = asset_events(airflow, "lakepact://default/sales.orders")
    assert event["snapshot_id"] == str(table.current_snapshot().snapshot_id)
    eventually(lambda: sqlite_server.cli("subscription", "test", "airflow-assets").status == 0)


def test_an_append_fires_a_trigger_whose_dag_gets_the_run(sqlite_server, airflow, tmp_path):
    table = orders.create(sqlite_server)
    apply(sqlite_server, airflow, tmp_path, TRIGGER)
    table.append(orders.orders(1.0))
    run_id = finished_run(airflow, "churn")
    assert result(airflow, "churn", run_id, "train") == run_id
    assert sqlite_server.cli("trigger", "show", "churn-model", "--json").json["last_run"] == run_id


def test_an_expired_token_is_renewed_and_a_fixed_one_says_why_it_fails(idle_server, airflow):
    orders.create(idle_server, 1.0)
    idle_server.resource("Trigger", "model", inputs="sales.orders", to=login(airflow, asset="features"))
    first = ok(idle_server.manage("POST", "triggers/model/fire"))["id"]
    deliver(idle_server)
    newer_token = airflow.token()
    eventually(lambda: airflow.get("assets", newer_token).status_code == 401)
    second = ok(idle_server.manage("POST", "triggers/model/fire"))["id"]
    deliver(idle_server)
    assert [event["run_id"] for event in asset_events(airflow, "features")] == [first, second]

    fixed = {"airflow": {"url": airflow.url, "token": newer_token, "asset": "features"}}
    idle_server.resource("Trigger", "model", inputs="sales.orders", to=fixed)
    ok(idle_server.manage("POST", "triggers/model/fire"))
    run_workers(idle_server)
    status = ok(idle_server.manage("GET", "triggers/model"))["status"]
    assert status.startswith("failing: Airflow answered 401")
    assert "give a username and a password" in status


def test_a_repeated_delivery_posts_one_asset_event(idle_server, airflow):
    idle_server.resource("Subscription", "assets", to=login(airflow))
    orders.create(idle_server, 1.0, name="sales.Returns")
    deliver(idle_server)
    with idle_server.container.database.write() as connection:  # as if each reply had been lost
        connection.exec_driver_sql("UPDATE jobs SET state = 'pending' WHERE kind = 'delivery'")
    deliver(idle_server)
    assert len(asset_events(airflow, "lakepact://default/sales.returns")) == 1


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ({"dag": "churn", "password": "wrong"}, "the username or the password is wrong"),
        ({"dag": "churn", "username": "viewer"}, "the user viewer lacks a permission"),
        ({"dag": "chrun"}, "it has no DAG chrun"),
        ({"asset": "feature"}, "Airflow has no asset feature."),
    ],
)
def test_a_trigger_names_what_is_wrong_with_its_target(idle_server, airflow, target, said):
    orders.create(idle_server)
    idle_server.resource("Trigger", "model", inputs="sales.orders", to=login(airflow, **target))
    ok(idle_server.manage("POST", "triggers/model/fire"))

    def says_so():
        run_workers(idle_server)
        return said in ok(idle_server.manage("GET", "triggers/model"))["status"]

    eventually(says_so, 60)
