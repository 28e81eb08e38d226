"""Housekeeping deletes each kind of record after its own retention, and nothing that is still needed."""

import pytest
from sqlalchemy import select

from lakepact_catalog.store.file_counts import StoredCounts, file_counts
from lakepact_common.durations import DAY
from lakepact_events.outbox import sinks
from lakepact_events.outbox.log import streams
from lakepact_workers.maintenance import task_log
from lakepact_workers.queue.jobs import jobs
from lakepact_workers.runtime.inbox import inbox
from tests.support import lakes
from tests.support.lakes import error, ok
from tests.support.orders import NAME, PROMISED, create, housekeep, orders
from tests.support.workers import handle_events, run_workers

RETENTIONS = {
    "event_retention": "1d",
    "delivery_retention": "2d",
    "dead_retention": "4d",
    "task_retention": "2d",
    "count_retention": "2d",
    "run_retention": "2d",
    "sequence_retention": "1d",
    "refused_rows_retention": "10d",
    "refusal_retention": "12d",
}


@pytest.fixture
def lake(database_url, tmp_path):
    settings = {"database_url": database_url, "workers": False, "drop_grace": 0, **RETENTIONS}
    with lakes.in_thread(tmp_path, **settings) as running:
        yield running


def stored(lake, column, *conditions):
    with lake.container.database.read() as connection:
        return sorted(connection.execute(select(column).where(*conditions)).scalars())


def after_days(lake, days):
    handle_events(lake)
    lake.clock.ahead = days * DAY
    housekeep(lake)


def test_deliveries_tasks_and_counts_expire(lake, receiver):
    receiver.answers["gone"] = lambda _: 410
    for name in ("fine", "gone"):
        lake.resource("Subscription", name, events="table.created", to=receiver.hook(name))
    lake.create()
    run_workers(lake)
    table_id = lake.events("table.created")[0]["data"]["table_id"]
    with lake.container.database.write() as connection:
        task_log.add(connection, table_id, "compact", "ann", "done", {}, lake.clock())
    StoredCounts(lake.container.log).save({"file": (1, 1)})

    def left_after(days):
        after_days(lake, days)
        return (
            stored(lake, jobs.c.state, jobs.c.state != "pending")
            + stored(lake, task_log.task_records.c.task)
            + stored(lake, file_counts.c.key)
        )

    assert left_after(1.9) == ["dead", "done", "compact", "file"]
    assert left_after(2.1) == ["dead"]
    assert left_after(4.1) == []


def test_only_a_released_run_expires_and_its_counter_goes_with_it(lake):
    lake.create()
    released, pinning = (ok(lake.manage("POST", "runs", {"inputs": [NAME]}))["id"] for _ in range(2))
    ok(lake.manage("POST", f"runs/{released}/release"))
    after_days(lake, 1.9)
    ok(lake.manage("GET", f"runs/{released}"))
    after_days(lake, 2.1)
    error(lake.manage("GET", f"runs/{released}"), 404)
    ok(lake.manage("GET", f"runs/{pinning}"))
    assert stored(lake, streams.c.key, streams.c.key.in_([released, pinning])) == [pinning]


def test_a_purged_tables_counter_expires_unless_something_still_counts_on_it(lake):
    uuids = {name: lake.create(f"sales.{name}")["table-uuid"] for name in ("gone", "back", "watched")}
    location = lake.load("sales.back")["metadata-location"]
    lake.resource("Trigger", "model", inputs=["sales.watched"], when={"rowsChanged": 1})
    for name in uuids:
        ok(lake.iceberg("DELETE", lake.path(f"sales.{name}")))
    housekeep(lake)
    assert len(lake.events("table.purged")) == 3
    lake.catalog.register_table("sales.back", location)

    def counted_after(days):
        after_days(lake, days)
        return [name for name, key in uuids.items() if key in stored(lake, streams.c.key)]

    assert counted_after(1.9) == ["gone", "back", "watched"]
    assert counted_after(2.1) == ["back", "watched"]
    ok(lake.manage("DELETE", "triggers/model"))
    assert counted_after(4.2) == ["back"]


def test_the_workers_remember_an_event_for_as_long_as_the_log_has_it(lake):
    lake.create()
    bodies = [record.body for record in lake.container.log.read(None, lake.container.log.head())]
    with lake.container.database.write() as connection:
        sinks.register(connection, sinks.RELAY, 0)  # which holds back the log
    after_days(lake, 3)
    assert len(stored(lake, inbox.c.event_id)) == len(bodies)
    assert lake.cli("events", "forget", sinks.RELAY).status == 0
    after_days(lake, 3)
    assert stored(lake, inbox.c.event_id) == []
    lake.container.log_consumer().dispatch_from_broker(bodies)
    assert stored(lake, inbox.c.event_id) == []


def test_a_refusal_and_its_rows_have_their_own_retentions(lake):
    table = create(lake, 1)
    lake.apply(PROMISED)
    with pytest.raises(Exception, match="ContractViolationException"):
        table.append(orders(-1))
    path = f"refusals/{lake.events('commit.refused')[0]['data']['refusal_id']}"
    after_days(lake, 9)
    assert len(ok(lake.manage("GET", f"{path}/rows"))["rows"]) == 1
    after_days(lake, 11)
    assert "expired" in ok(lake.manage("GET", f"{path}/rows"))["reason"]
    assert not list(lake.data.rglob("_refusals/*"))
    after_days(lake, 13)
    error(lake.manage("GET", path), 404)
