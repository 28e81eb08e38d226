"""Tests triggers and runs. The workers are stepped by hand, so that a test can assert that nothing fired."""

import pyarrow as pa
import pytest

import lakepact
from tests.support import lakes
from tests.support.lakes import ORDERS, error, field, new_schema, ok, without
from tests.support.workers import run_workers


@pytest.fixture
def lake(database_url, tmp_path):
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as running:
        running.create()
        yield running


def fired(lake, after_seconds=0):
    """Advances the clock, runs every job that is due, and returns the number of requested runs."""
    lake.clock.ahead += after_seconds
    run_workers(lake)
    return len(lake.events("retraining.requested"))


def trigger(lake, **more):
    return lake.resource("Trigger", "model", **{"inputs": ["sales.orders"], **more})["resources"][0]["result"]


def test_only_rows_on_main_since_the_last_run_count(lake):
    lake.write(rows=100)
    assert [trigger(lake, when={"rowsChanged": 10}) for _ in "12"] == ["created", "unchanged"]
    lake.write(rows=100, operation="replace")
    lake.write(rows=100, branch="audit")
    ok(lake.commit([{"action": "set-properties", "updates": {"a": "b"}}, *without("note")]))
    lake.write(rows=9)
    assert fired(lake) == 0
    lake.write(rows=1)
    assert fired(lake) == 1
    lake.write(rows=50)
    # Its snapshot holds those 50, unseen by any worker.
    assert lake.cli("trigger", "fire", "model").status == 0
    assert fired(lake) == 2


def test_a_percentage_is_relative_to_the_row_count_at_the_last_run(lake):
    lake.write(summary={"operation": "append", "total-records": "1000"})
    trigger(lake, when={"rowsChanged": "5%"})
    lake.write(rows=49)
    assert fired(lake) == 0
    lake.write(rows=1)
    assert fired(lake) == 1


def test_only_the_listed_columns_count_as_a_schema_change(lake):
    trigger(lake, when={"schemaChanged": True}, columns=["orders.amount"])
    ok(lake.commit(new_schema([*ORDERS["fields"], field(9, "coupon")])))
    lake.write(rows=1000)
    assert fired(lake) == 0
    ok(lake.commit(without("amount")))
    assert fired(lake) == 1


def test_a_trigger_waits_for_its_quiet_period_and_minimum_interval(lake):
    trigger(lake, quietFor="5min", atMostEvery="6h")
    lake.write()
    assert fired(lake, 240) == 0
    lake.write()
    assert [fired(lake, 240), fired(lake, 61)] == [0, 1]
    lake.write()
    assert [fired(lake, 5 * 3600), fired(lake, 3600)] == [1, 2]


def test_a_trigger_fires_eventually_under_continuous_commits(lake):
    trigger(lake, quietFor="1min")
    assert [lake.write() and fired(lake, 50) for _ in range(13)][-3:] == [0, 1, 1]


def test_a_paused_trigger_counts_but_does_not_fire(lake):
    trigger(lake)
    lake.cli("trigger", "pause", "model")
    lake.write(rows=3)
    assert (fired(lake), lake.cli("trigger", "list", "--json").json[0]["rows_changed"]) == (0, 3)
    lake.cli("trigger", "resume", "model")
    assert fired(lake) == 1


def test_a_trigger_does_not_fire_while_an_input_is_in_breach(lake):
    lake.create("sales.customers")
    lake.apply(table="sales.customers", sla="[{property: latency, value: 1, unit: h}]")
    trigger(lake, inputs=["sales.orders", "sales.customers"])
    fired(lake, 3700)
    lake.write()
    assert fired(lake, 10) == 0
    assert "held: sales.customers is in breach" in lake.cli("trigger", "list").out
    lake.write("sales.customers")
    assert fired(lake) + fired(lake, 10) > 0


def test_a_run_reads_its_pinned_snapshots_and_protects_them_until_released(lake):
    table = lake.catalog.create_table("sales.t", pa.schema([("v", pa.int64())]))
    table.append(pa.table({"v": [1]}))
    pinned = table.current_snapshot().snapshot_id
    with lakepact.run(["sales.t", "sales.orders"], url=lake.url, parameters={"depth": 3}) as run:
        table.overwrite(pa.table({"v": [2]}))
        assert (run.read("sales.t")["v"].to_pylist(), len(run.read("sales.orders"))) == ([1], 0)
        run.wrote("sales.t")
    shown = lake.cli("run", "show", run.id.lower(), "--json").json
    assert (len(run.id), shown["status"], shown["parameters"]) == (26, "succeeded", {"depth": 3})
    assert shown["outputs"] == [{"table": "sales.t", "snapshot_id": table.current_snapshot().snapshot_id}]

    expire = [{"action": "remove-snapshots", "snapshot-ids": [pinned]}]
    for updates in (expire, [{"action": "remove-snapshot-ref", "ref-name": f"lakepact-run-{run.id}"}]):
        assert f"lakepact run release {run.id}" in error(lake.commit(updates, "sales.t"), 403)
    ok(lake.rename("sales.t", "sales.renamed"))
    with lakepact.run(id=run.id, url=lake.url, parameters={"depth": 9}) as again:
        assert (again.read("sales.t")["v"].to_pylist(), again.parameters) == ([1], {"depth": 3})
    assert lake.cli("run", "release", run.id).status == 0
    ok(lake.commit(expire, "sales.renamed"))
    with (
        pytest.raises(lakepact.LakepactError, match="has expired"),
        lakepact.run(id=run.id, url=lake.url) as again,
    ):
        again.read("sales.t")


def test_an_exception_fails_a_run_and_a_missing_input_prevents_it(lake):
    lake.write()
    with (
        pytest.raises(lakepact.LakepactError, match="does not exist"),
        lakepact.run(["sales.orders", "sales.no"], url=lake.url),
    ):
        pass
    assert list(lake.load()["metadata"]["refs"]) == ["main"]
    with pytest.raises(ZeroDivisionError), lakepact.run("sales.orders", url=lake.url):
        raise ZeroDivisionError
    assert [each["status"] for each in lake.cli("run", "list", "--json").json] == ["failed"]


def start_run(lake):
    """Returns the run's id, and the update that would remove its pin."""
    lake.write()
    run_id = ok(lake.manage("POST", "runs", {"inputs": ["sales.orders"]}))["id"]
    return run_id, [{"action": "remove-snapshot-ref", "ref-name": f"lakepact-run-{run_id}"}]


def unregister(lake):
    return ok(lake.iceberg("POST", f"{lake.path('sales.orders')}/unregister"))["metadata-location"]


def register(lake, file, name="orders"):
    ok(lake.iceberg("POST", "namespaces/sales/register", {"name": name, "metadata-location": file}))


def test_a_pin_is_released_after_its_table_was_registered_again(lake):
    run_id, unpin = start_run(lake)
    register(lake, unregister(lake), "again")
    assert f"lakepact run release {run_id}" in error(lake.commit(unpin, "sales.again"), 403)
    assert lake.cli("run", "release", run_id).status == 0
    assert list(lake.load("sales.again")["metadata"]["refs"]) == ["main"]


def test_an_undrop_restores_only_unreleased_pins(lake):
    table = lake.catalog.create_table("sales.t", pa.schema([("v", pa.int64())]))
    table.append(pa.table({"v": [1]}))
    released, kept = (ok(lake.manage("POST", "runs", {"inputs": ["sales.t"]}))["id"] for _ in range(2))
    lake.catalog.drop_table("sales.t")
    ok(lake.manage("POST", f"runs/{released}/release"))
    ok(lake.manage("POST", "dropped/sales.t/undrop"))
    assert set(lake.load("sales.t")["metadata"]["refs"]) == {"main", f"lakepact-run-{kept}"}
    assert lake.catalog.load_table("sales.t").scan().to_arrow()["v"].to_pylist() == [1]


def test_the_pin_of_a_released_run_is_an_ordinary_tag(lake):
    run_id, unpin = start_run(lake)
    file = unregister(lake)
    ok(lake.manage("POST", f"runs/{run_id}/release"))
    register(lake, file)
    assert list(ok(lake.commit(unpin))["metadata"]["refs"]) == ["main"]


def test_the_pin_of_another_catalogs_run_is_an_ordinary_tag(lake, tmp_path_factory):
    _, unpin = start_run(lake)
    with lakes.in_thread(tmp_path_factory.mktemp("other")) as other:
        ok(
            other.http.post(
                "/management/v1/warehouses", json={"name": "w", "location": f"{lake.data}/warehouse"}
            )
        )
        moved = lakes.TestServer(other.url, "w")
        moved.catalog.create_namespace("sales")
        register(moved, unregister(lake))
        assert list(ok(moved.commit(unpin))["metadata"]["refs"]) == ["main"]
