"""Tests what a trigger says about itself."""

from datetime import timedelta

import pytest

import lakepact
from tests.support.workers import run_workers


@pytest.fixture
def lake(idle_server):
    idle_server.create()
    return idle_server


def shown(lake, after_seconds=0):
    lake.clock.ahead += after_seconds
    run_workers(lake)
    with lakepact.Client(lake.url) as client:
        return client.triggers.get("model")


def trigger(lake, **more):
    lake.resource("Trigger", "model", inputs="sales.orders", **more)


def test_a_trigger_says_what_it_waits_for_until_when_and_why_it_fired(lake):
    trigger(lake, when={"rowsChanged": 5000, "schemaChanged": True}, quietFor="5min", atMostEvery="6h")
    lake.write(rows=1000)
    info = shown(lake)
    assert (info.waiting_for, info.waiting_until) == ("4,000 more changed rows, or a change of schema", None)
    assert (info.fired_because, info.last_run) == (None, None)

    lake.write(rows=4000)
    info = shown(lake)
    assert info.waiting_for == "5min without a commit (quietFor)"
    assert shown(lake, info.waiting_until.timestamp() - lake.clock() - 30).fired_at is None
    info = shown(lake, 31)
    (run,) = lake.cli("run", "list", "--json").json
    assert (info.fired_because, info.last_run) == ("5,000 rows changed.", run["id"])

    lake.write(rows=5000)
    info = shown(lake)
    assert info.waiting_for == "6h to pass since its last run (atMostEvery)"
    assert abs(info.waiting_until - info.fired_at - timedelta(hours=6)) < timedelta(milliseconds=1)
    lake.cli("trigger", "pause", "model")
    assert (shown(lake).waiting_for, shown(lake).waiting_until) == ("someone to resume it", None)
    lake.cli("trigger", "fire", "model")
    assert shown(lake).fired_because == "It was fired by hand."


def test_a_share_is_shown_as_the_rows_that_are_still_needed(lake):
    lake.write(summary={"operation": "append", "total-records": "1001"})
    trigger(lake, when={"rowsChanged": "5%"})
    lake.write(rows=50)
    assert shown(lake).waiting_for == "1 more changed row"
    lake.write(rows=1)
    assert shown(lake).fired_at is not None


def test_a_trigger_with_a_missing_input_waits_for_it(lake):
    lake.resource("Trigger", "model", inputs="sales.later")
    assert shown(lake).waiting_for == "its inputs, because sales.later is not a table"


def test_a_trigger_shows_a_failing_target_until_a_request_arrives(lake, receiver):
    receiver.answers["train"] = lambda _: (502, {"retry-after": "600"})
    trigger(lake, to=receiver.hook("train"))
    lake.write()
    assert shown(lake).status == "failing: The receiver answered 502."
    assert "failing" in lake.cli("trigger", "list").out
    del receiver.answers["train"]
    info = shown(lake, 700)
    assert (info.status, info.failure) == ("on", None)
