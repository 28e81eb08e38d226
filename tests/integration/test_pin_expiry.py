"""Tests that runs are released by `keepRuns`, by `keepFor` and in bulk."""

import pytest

import lakepact
from lakepact_common.durations import DAY
from lakepact_workers.services import runs
from tests.support import lakes
from tests.support.lakes import ok
from tests.support.workers import run_workers


@pytest.fixture
def lake(database_url, tmp_path):
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as running:
        running.create()
        running.write()
        yield running


def trigger(lake, name="model", **more):
    lake.resource("Trigger", name, inputs="sales.orders", **more)


def fire(lake, times, name="model", days_apart=0.001):
    ids = []
    for _ in range(times):
        lake.clock.ahead += days_apart * DAY
        ids.append(ok(lake.manage("POST", f"triggers/{name}/fire"))["id"])
    return ids


def pinned(lake, after_days=0):
    """Returns the runs whose tags PyIceberg finds, oldest first. Their records must agree."""
    lake.clock.ahead += after_days * DAY
    run_workers(lake)
    refs = lake.catalog.load_table("sales.orders").refs()
    tagged = sorted(name.removeprefix("lakepact-run-") for name in refs if name != "main")
    assert tagged == sorted(
        run["id"] for run in lake.cli("run", "list", "--json").json if not run["released"]
    )
    return tagged


def test_keep_runs_releases_only_the_older_runs_of_its_own_trigger(lake):
    trigger(lake, "other")
    others = fire(lake, 2, "other")
    trigger(lake)
    own = fire(lake, 4)
    assert pinned(lake) == others + own
    trigger(lake, keepRuns=2)
    assert pinned(lake) == others + own[2:]
    own += fire(lake, 1)
    assert pinned(lake) == others + own[3:]
    assert len(lake.events("run.released")) == 3


def test_keep_for_releases_each_run_when_its_time_is_up(lake):
    trigger(lake, keepFor="10d")
    ids = fire(lake, 2, days_apart=5)
    assert [pinned(lake, 4), pinned(lake, 2), pinned(lake, 5)] == [ids, ids[1:], []]


def test_with_both_keys_a_run_stays_while_either_keeps_it(lake):
    trigger(lake, keepRuns=1, keepFor="10d")
    ids = fire(lake, 3)
    assert [pinned(lake), pinned(lake, 11)] == [ids, ids[2:]]


def test_removing_the_key_stops_the_expiry(lake):
    trigger(lake, keepFor="1d")
    ids = fire(lake, 1)
    assert pinned(lake) == ids
    trigger(lake)
    assert pinned(lake, 2) == ids


def test_a_running_run_is_kept_until_it_ends_or_a_week_has_passed(lake):
    trigger(lake, keepRuns=1)
    ends, crashes, newest = fire(lake, 3)
    for run_id in (ends, crashes):
        ok(lake.manage("POST", f"runs/{run_id}/report", {"status": "running"}))
    assert pinned(lake) == [ends, crashes, newest]
    ok(lake.manage("POST", f"runs/{ends}/report", {"status": "succeeded"}))
    assert [pinned(lake), pinned(lake, 8)] == [[crashes, newest], [newest]]


def test_a_run_is_kept_until_its_request_has_been_delivered(lake, receiver):
    receiver.answers["train"] = lambda _: 500
    trigger(lake, keepRuns=1, to=receiver.hook("train"))
    ids = fire(lake, 3, days_apart=0)
    assert pinned(lake) == sorted(ids)
    del receiver.answers["train"]
    pinned(lake, 0.1)
    assert pinned(lake, 0.001) == [max(ids)]


def test_runs_are_released_in_bulk(lake, monkeypatch):
    monkeypatch.setattr(runs, "MAX_RELEASED", 2)
    by_hand = ok(lake.manage("POST", "runs", {"inputs": ["sales.orders"]}))["id"]
    trigger(lake)
    ids = fire(lake, 6, days_apart=1)
    dry_run = lake.cli("run", "release", "--older-than", "84h", "--dry-run").out
    assert dry_run == "".join(f"Would release run {run_id}.\n" for run_id in ids[:2])
    assert pinned(lake) == [by_hand, *ids]
    with lakepact.Client(lake.url) as client:
        assert client.runs.release_many(trigger="MODEL", keep=3) == ids[:3]
    assert lake.cli("run", "release", "--trigger", "model", "--keep", 3).out == "No pinned run matches.\n"
    assert lake.cli("run", "release", "--older-than", "36h", "--include-running").status == 0
    assert pinned(lake) == ids[4:]
    assert lake.cli("run", "release", *ids[4:]).status == 0
    assert pinned(lake) == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "give either"),
        (("--keep", 1), "Name a trigger or an age"),
        (("--keep", 1, "--older-than", "1d"), "needs that trigger's name"),
        (("--older-than", "5m"), "the unit 'm' could be"),
    ],
)
def test_a_bulk_release_needs_a_clear_choice(idle_server, arguments, said):
    ran = idle_server.cli("run", "release", *arguments)
    assert (ran.status != 0, said in ran.err) == (True, True), ran.err


def test_a_run_can_be_released_after_its_block(lake):
    with lakepact.run("sales.orders", url=lake.url) as run:
        assert pinned(lake) == [run.id]
    run.release()
    assert pinned(lake) == []
