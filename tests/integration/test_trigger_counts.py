"""A trigger counts the rows that really changed, and pins a snapshot that has passed its checks."""

import pytest

from lakepact_events.types import Event
from lakepact_workers.handlers import slo_checks, triggers
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch
from tests.support import lakes
from tests.support.orders import NAME, PROMISED, create, orders, terms
from tests.support.workers import handle_events, run_workers

UNIQUE = "- {name: id, unique: true}"


@pytest.fixture
def lake(database_url, tmp_path):
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as running:
        yield running


def watch(lake, rows):
    run_workers(lake)
    lake.resource("Trigger", "model", inputs=[NAME], when={"rowsChanged": rows})


def reasons(lake, **more):
    run_workers(lake, **more)
    return [event["data"]["reason"] for event in lake.events("retraining.requested")]


def pinned_ids(lake, table):
    snapshot_id = lake.events("retraining.requested")[-1]["data"]["inputs"][0]["snapshot_id"]
    return sorted(table.refresh().scan(snapshot_id=snapshot_id).to_arrow()["id"].to_pylist())


def test_rows_that_are_only_copied_do_not_count(lake):
    table = create(lake, *range(5000))
    watch(lake, 5)
    start = table.current_snapshot().snapshot_id
    table.overwrite(orders(*range(5000)))
    table.delete("id = 1")
    lake.duckdb().execute("UPDATE lake.sales.orders SET amount = -amount WHERE id = 9")
    assert reasons(lake) == []
    table.refresh().manage_snapshots().rollback_to_snapshot(start).commit()
    assert reasons(lake) == []
    table.append(orders(1))
    assert reasons(lake) == ["5 rows changed."]


@pytest.mark.parametrize("sla", [None, terms(rebuildWindow="1h")], ids=["no-contract", "rebuild"])
def test_a_table_that_takes_the_name_counts_with_all_its_rows(lake, sla):
    create(lake, 1, 2)
    if sla:
        lake.apply(PROMISED, sla=sla)
    watch(lake, 1)
    lake.catalog.rename_table(NAME, "sales.away")
    lake.catalog.rename_table("sales.away", NAME)
    create(lake, 3, 4, 5, name="sales.new")
    lake.catalog.rename_table(NAME, "sales.old")
    assert reasons(lake) == []
    lake.catalog.rename_table("sales.new", NAME)
    assert reasons(lake) == ["3 rows changed."]


def test_a_busy_table_fires_on_the_last_snapshot_that_passed_and_the_rest_counts_next_time(lake, monkeypatch):
    table = create(lake)
    lake.apply(UNIQUE)
    watch(lake, 2)
    monitor = slo_checks.ContractMonitor
    check = monitor.check_data
    table.append(orders(1, 2))

    def never_catching_up(*arguments):
        check(*arguments)
        table.append(orders(3, 4, first=3))

    with monkeypatch.context() as patch:
        patch.setattr(monitor, "check_data", never_catching_up)
        handle_events(lake)
        due = jobs.claim(lake.container.database, lake.clock(), 10)
        for job in sorted(due, key=lambda job: job.kind != slo_checks.DATA_JOB_KIND):
            lake.container.job_executor().execute(job)
    assert reasons(lake, skip=[slo_checks.DATA_JOB_KIND]) == ["2 rows changed."]
    assert pinned_ids(lake, table) == [1, 2]

    lake.clock.ahead = 600
    run_workers(lake)
    lake.clock.ahead = 610
    assert (reasons(lake), pinned_ids(lake, table)) == (["2 rows changed."] * 2, [1, 2, 3, 4])


def test_a_snapshot_with_duplicates_is_never_pinned(lake):
    table = create(lake, 1)
    lake.apply(UNIQUE)
    watch(lake, 1)
    table.append(orders(1, 2))
    assert reasons(lake, skip=[slo_checks.DATA_JOB_KIND]) == []
    lake.clock.ahead = 600
    assert reasons(lake) == []
    assert "breach" in lake.cli("trigger", "show", "model").out
    table.delete("id = 1")
    lake.clock.ahead = 610
    run_workers(lake)
    lake.clock.ahead = 620
    assert (len(reasons(lake)), pinned_ids(lake, table)) == (1, [2])


def test_a_count_that_another_worker_saved_meanwhile_is_kept(lake):
    table = create(lake, 1)
    watch(lake, 100)
    table.append(orders(2, 3))
    table.append(orders(4))
    container = lake.container
    warehouse = container.warehouses.find("default")
    events = list(map(Event.parse, lake.events("table.updated")[-2:]))
    saves = [triggers.on_events.prepare(container.database, warehouse, [event]) for event in events]
    for save, event in zip(saves, events, strict=True):
        with container.database.write() as connection:
            save(EventBatch(connection, warehouse, [event], lake.clock()))
    assert lakes.ok(lake.manage("GET", "triggers/model"))["rows_changed"] == 3
