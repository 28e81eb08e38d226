"""Tests the event log, the HTTP feed and consumer groups."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa
import pytest
from sqlalchemy import insert

import lakepact
from lakepact_app import housekeeping, migrations
from lakepact_app.api import status
from lakepact_catalog.rest import load_shedding
from lakepact_common.db.engine import Database
from lakepact_events.outbox import groups, log, sinks
from lakepact_events.types import PropertiesData
from tests.support import identity, lakes
from tests.support.lakes import ORDERS, error, field, new_schema, ok
from tests.support.services import eventually

FEED = "/management/v1/events"
GROUPS = "/management/v1/groups"


def test_events_describe_schema_and_data_changes(sqlite_server):
    sqlite_server.create(
        schema=lakes.schema(field(1, "a", "int"), field(2, "b"), field(3, "c", required=True))
    )

    def told(updates=None, **write):
        ok(sqlite_server.commit(updates)) if updates else sqlite_server.write(**write)
        changes = sqlite_server.events("table.updated")[-1]["data"]["changes"]
        return [
            tuple(
                value
                for key in ("kind", "column", "old", "new", "branch", "rows_added")
                if (value := each[key])
            )
            for each in changes
        ]

    assert told(new_schema([field(1, "a"), field(3, "d"), field(4, "e", "date")])) == [
        ("column-dropped", "b", "long"),
        ("column-retyped", "a", "int", "long"),
        ("column-renamed", "c", "c", "d"),
        ("column-made-optional", "d"),
        ("column-added", "e", "date"),
    ]
    assert told(rows=5) == [("rows-appended", "main", 5)]
    first = sqlite_server.load()["metadata"]["current-snapshot-id"]
    assert told(operation="replace", rows=0) == [("files-compacted", "main")]
    assert told(branch="audit", rows=2) == [("branch-created", "audit"), ("rows-appended", "audit", 2)]
    main = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch"}
    assert told(
        [main | {"snapshot-id": sqlite_server.load()["metadata"]["refs"]["audit"]["snapshot-id"]}]
    ) == [("rows-appended", "main", 2)]
    assert told([main | {"snapshot-id": first}]) == [("branch-reset", "main")]
    assert told([{"action": "set-properties", "updates": {"token": "hunter2"}}]) == [("properties-changed",)]
    assert "hunter2" not in str(sqlite_server.events())


def test_a_tables_event_sequence_continues_across_a_rename(lake):
    lake.create()
    lake.create("archive.other")
    ok(lake.rename("sales.orders", "archive.orders"))
    lake.write("archive.orders")
    lake.catalog.drop_table("archive.orders")
    own = [each for each in lake.events("table.*") if each["subject"].endswith("orders")]
    assert [(int(each["sequence"]), each["type"].rpartition(".")[2]) for each in own] == list(
        enumerate(["created", "renamed", "updated", "dropped"], 1)
    )
    assert [each["subject"] for each in lake.events("table.*", table="ARCHIVE.ord*")] == [
        "sales.orders",
        "archive.orders",
        "archive.orders",
    ]


def test_a_long_poll_is_answered_by_a_commit_on_another_server(lake):
    lake.create(schema=ORDERS)
    cursor = ok(lake.http.get(FEED, params={"after": "now"}))["next"]
    with (
        ThreadPoolExecutor() as pool,
        lakes.in_thread(lake.data, database_url=lake.settings.database()) as other,
    ):
        waiting = pool.submit(
            lake.http.get, FEED, params={"after": cursor, "wait": 50, "type": "table.updated"}
        )
        other.create("sales.noise")
        other.write()
        assert [each["subject"] for each in ok(waiting.result())["events"]] == ["sales.orders"]


def test_server_sent_events_resume_from_the_last_id(sqlite_server):
    sqlite_server.create()
    with sqlite_server.http.stream(
        "GET", FEED, headers={"accept": "text/event-stream", "last-event-id": "1"}
    ) as stream:
        data = (json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: "))
        assert next(data)["type"] == "lakepact.table.created"
        sqlite_server.write()
        assert next(data)["type"] == "lakepact.table.updated"


def test_an_event_whose_transaction_commits_late_is_not_skipped(postgres, tmp_path):
    with lakes.in_thread(tmp_path, database_url=postgres.database()) as lake:
        with lake.container.database.write() as slow:
            body = log.envelope(
                "lakepact.namespace.updated", "late", "late", PropertiesData(), lake.clock(), 1
            )
            slow.execute(insert(log.events), {"at": lake.clock(), "body": body})  # it has the lowest id
            lake.create()
            page = ok(lake.http.get(FEED))
        assert [each["subject"] for each in page["events"] + lake.events(after=page["next"])] == [
            "sales",
            "sales.orders",
            "late",
        ]


def test_a_large_backlog_gets_its_positions_in_order(postgres):
    migrations.migrate(database := Database(postgres.database()))
    with database.write() as connection:
        connection.exec_driver_sql("INSERT INTO events (at, body) VALUES (0, '{}'); ANALYZE events")
        connection.exec_driver_sql(
            "INSERT INTO events (at, body) SELECT 0, '{}' FROM generate_series(2, 50500)"
        )
    assert log.EventLog(database).head() == 50_500
    with database.read() as connection:
        assert (
            connection.exec_driver_sql("SELECT count(*) FROM events WHERE position = id").scalar() == 50_500
        )


def test_a_commit_is_rolled_back_if_its_event_cannot_be_written(lake, monkeypatch):
    before = lake.create()
    monkeypatch.setattr(log, "envelope", None)
    error(lake.commit(lakes.new_snapshot(before)), 500)
    assert lake.load()["metadata"] == before


def test_retention_keeps_events_that_a_sink_has_not_received(database_url, tmp_path):
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as lake:
        events = lake.container.log
        lake.create()
        lake.write()
        with events.database.write() as connection:
            sinks.register(connection, sinks.RELAY, 1)
        assert (events.head(), events.trim(lake.clock() - 60), events.trim(lake.clock())) == (3, 0, 1)
        assert [each["position"] for each in lake.events()] == ["2", "3"]
        assert "Carry on from after=1" in error(lake.http.get(FEED, params={"after": 0}), 410)
        assert lake.cli("events", "forget", "relay").status == 0
        assert events.trim(lake.clock()) == 2
        lake.write()
        assert [each["position"] for each in lake.events(after=3)] == ["4"]


def test_an_invalid_cursor_or_limit_is_rejected(sqlite_server):
    for query in ("after=abc", "after=-1", "after=99", "limit=0"):
        error(sqlite_server.http.get(f"{FEED}?{query}"), 400)


def test_tail_prints_each_event_on_a_line(sqlite_server):
    sqlite_server.catalog.create_namespace("sales")
    sqlite_server.catalog.create_table("sales.t", pa.schema([("v", pa.int64())])).append(pa.table({"v": [1]}))
    assert (
        sqlite_server.cli("events", "tail", "--no-follow")
        .out.splitlines()[-1]
        .endswith("table.updated  sales.t  anonymous  rows-appended")
    )
    assert (
        len(
            sqlite_server.cli("events", "tail", "--no-follow", "--json", "--type", "table.*").out.splitlines()
        )
        == 2
    )


@pytest.mark.parametrize("path", [FEED, "/events/stream"])
def test_streams_and_long_polls_share_one_connection_limit(sqlite_server, monkeypatch, path):
    def open_stream():
        return sqlite_server.http.stream("GET", path, headers={"accept": "text/event-stream"})

    monkeypatch.setattr(load_shedding, "MAX_FOLLOWERS", 2)
    sqlite_server.create()
    with ExitStack() as streams:
        assert [streams.enter_context(open_stream()).status_code for _ in range(3)] == [200, 200, 429]
        error(sqlite_server.http.get(FEED, params={"wait": 1}), 429)
        ok(sqlite_server.http.get(FEED))
        ok(sqlite_server.http.get("/health/live"))
    eventually(lambda: sqlite_server.http.get(FEED, params={"wait": 1}).is_success)


def save_group(lake, name):
    return lake.http.put(f"{GROUPS}/{name}", json={"after": "0"})


def test_consumer_groups_are_limited_per_principal_and_in_total(
    provider, database_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(groups, "MAX_PER_OWNER", 2)
    monkeypatch.setattr(groups, "MAX_TOTAL", 3)
    with identity.secured(tmp_path, provider, database_url=database_url) as root:
        alice = root.user("alice")
        bob = root.user("bob")
        with ThreadPoolExecutor(8) as pool:
            replies = dict(enumerate(pool.map(lambda number: save_group(alice, number), range(8))))
        first, _ = [name for name, reply in replies.items() if reply.is_success]
        assert "delete-group" in error(save_group(alice, "more"), 409)
        ok(save_group(alice, first))
        ok(save_group(bob, "own"))
        assert "The server may have 3" in error(save_group(bob, "more"), 409)
        assert bob.cli("events", "delete-group", first).status == 1  # it is not his
        assert alice.cli("events", "delete-group", first).status == 0
        ok(save_group(bob, "more"))
        root.grant("describe", "warehouse:default", "bob")
        root.create()
        with pytest.raises(lakepact.SubscriptionError, match="may have 2 consumer groups"):
            list(lakepact.subscribe_blocking(bob.url, group="third", token=bob.token))


def test_an_idle_consumer_group_expires_and_an_active_one_is_kept(lake):
    ok(save_group(lake, "abandoned"))
    ok(save_group(lake, "used"))
    lake.clock.ahead = lake.settings.event_retention + lake.settings.group_retention + 1
    ok(save_group(lake, "used"))
    housekeeping.delete_expired_rows(lake.container)
    assert [ok(lake.http.get(f"{GROUPS}/{name}"))["after"] for name in ("abandoned", "used")] == [None, "0"]


def test_only_the_oldest_groups_have_a_metric_series(sqlite_server, monkeypatch):
    monkeypatch.setattr(status, "MAX_GROUP_SERIES", 2)
    for name in "dcba":
        ok(save_group(sqlite_server, name))
    metrics = sqlite_server.http.get("/metrics").text
    assert [name for name in "abcd" if f'lakepact_event_backlog{{sink="group:{name}"}}' in metrics] == [
        "c",
        "d",
    ]
    assert "lakepact_consumer_groups 4.0" in metrics
