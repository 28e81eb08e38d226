"""Compares server-side scan planning with PyIceberg's own planning."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import expressions as ex
from pyiceberg.transforms import BucketTransform, DayTransform

from lakepact_iceberg.scan import planner
from tests.support.lakes import error, ok

START = dt.datetime(2026, 1, 1)  # noqa: DTZ001 - the column has no zone
VALUES = {
    "id": lambda choose: choose.randrange(60),
    "at": lambda choose: START + dt.timedelta(hours=choose.randrange(96)),
    "kind": lambda choose: choose.choice(["ant", "anvil", "bee"]),
    "price": lambda choose: Decimal(choose.randrange(500)).scaleb(-2),
}
LAYOUT = pa.schema(
    {"id": pa.int64(), "at": pa.timestamp("us"), "kind": pa.string(), "price": pa.decimal128(9, 2)}
)


@pytest.fixture
def table(sqlite_server):
    sqlite_server.catalog.create_namespace("sales")
    made, choose = sqlite_server.catalog.create_table("sales.orders", LAYOUT), random.Random(1)
    for number in range(9):
        if number == 2:
            made.update_spec().add_field("at", DayTransform()).add_identity("kind").commit()
        if number == 6:
            made.update_spec().remove_field("kind").add_field("id", BucketTransform(3)).commit()
        # PyIceberg cannot read a null partition value in a plan.
        nullable = VALUES if number < 2 else ["price"]
        rows = [
            {
                name: None if name in nullable and choose.random() < 0.2 else value(choose)
                for name, value in VALUES.items()
            }
            for _ in range(6)
        ]
        made.append(pa.Table.from_pylist(rows, LAYOUT))
    return made


def a_filter(choose, depth=2):
    if depth and (shape := choose.random()) < 0.6:
        one, other = a_filter(choose, depth - 1), a_filter(choose, depth - 1)
        return ex.And(one, other) if shape < 0.3 else ex.Or(one, other) if shape < 0.5 else ex.Not(one)
    name = choose.choice(list(VALUES))
    one, other = (
        str(v).replace(" ", "T") if name != "id" else v for v in (VALUES[name](choose), VALUES[name](choose))
    )
    tests = [each(name, one) for each in (ex.EqualTo, ex.NotEqualTo, ex.LessThan, ex.GreaterThanOrEqual)]
    tests += [ex.In(name, [one, other]), ex.NotIn(name, [one, other]), ex.IsNull(name), ex.NotNull(name)]
    return choose.choice([*tests, ex.StartsWith("kind", "an")])


def plan(lake, **body):
    return lake.iceberg("POST", lake.path("sales.orders") + "/plan", body)


@pytest.mark.parametrize("files_in_a_task", [1000, 10])
def test_server_side_plans_match_pyicebergs_files_and_rows(
    sqlite_server, table, monkeypatch, files_in_a_task
):
    monkeypatch.setattr(planner, "FILES_IN_A_TASK", files_in_a_task)
    remote = sqlite_server.pyiceberg(**{"scan-planning-mode": "server"}).load_table("sales.orders")
    choose, sizes = random.Random(files_in_a_task), set()
    for number in range(40):
        scan = {"row_filter": a_filter(choose), "snapshot_id": choose.choice(table.snapshots()).snapshot_id}
        ours, theirs = (
            sorted(task.file.file_path for task in each.scan(**scan).plan_files()) for each in (remote, table)
        )
        assert ours == theirs, scan
        sizes.add(len(ours))
        if number % 8 == 0:
            ours, theirs = (
                sorted(map(str, each.scan(**scan).to_arrow().to_pylist())) for each in (remote, table)
            )
            assert (ours, remote.scan(**scan).count()) == (theirs, len(theirs))
    assert len(sizes) > 10
    assert (
        sum(each["scans"] for each in ok(sqlite_server.manage("GET", "tables/sales.orders/usage"))["usage"])
        >= 40
    )


def test_a_plan_attaches_delete_files_to_their_data_files(sqlite_server):
    sqlite_server.catalog.create_namespace("sales")
    duckdb = sqlite_server.duckdb()
    duckdb.execute("CREATE TABLE lake.sales.orders AS SELECT range AS id FROM range(5)")
    duckdb.execute("DELETE FROM lake.sales.orders WHERE id = 3; INSERT INTO lake.sales.orders VALUES (7)")
    planned = ok(plan(sqlite_server, **{"stats-fields": ["id"]}))
    assert sorted(each["delete-file-references"] for each in planned["file-scan-tasks"]) == [[], [0]]
    assert {"keys": [1], "values": ["0700000000000000"]} in [
        each["data-file"]["lower-bounds"] for each in planned["file-scan-tasks"]
    ]
    remote = sqlite_server.pyiceberg(**{"scan-planning-mode": "server"}).load_table("sales.orders")
    assert sorted(remote.scan().to_arrow()["id"].to_pylist()) == [0, 1, 2, 4, 7]


def test_an_incremental_scan_has_the_appends_between_two_snapshots(sqlite_server, table):
    first, *_, last = (each.snapshot_id for each in table.snapshots()[3:6])
    planned = ok(plan(sqlite_server, **{"start-snapshot-id": first, "end-snapshot-id": last}))
    early, late = (
        {task.file.file_path for task in table.scan(snapshot_id=each).plan_files()} for each in (first, last)
    )
    assert {each["data-file"]["file-path"] for each in planned["file-scan-tasks"]} == late - early
    for body in (
        {"start-snapshot-id": last, "end-snapshot-id": first},
        {"start-snapshot-id": first},
        {"snapshot-id": first, "end-snapshot-id": last},
        {"snapshot-id": 1},
        {"select": ["nope"]},
        {"filter": {"type": "eq", "term": "id", "value": "many"}},
        {"filter": {"type": "eq", "term": "ID", "value": 1}},
    ):
        error(plan(sqlite_server, **body), 400)


def test_a_plan_ignores_later_commits_and_can_be_cancelled(sqlite_server, table, monkeypatch):
    monkeypatch.setattr(planner, "FILES_IN_A_TASK", 10)
    planned, path, count = (
        ok(plan(sqlite_server)),
        sqlite_server.path("sales.orders"),
        len(list(table.scan().plan_files())),
    )
    table.delete()
    pages = [
        ok(sqlite_server.iceberg("POST", f"{path}/tasks", {"plan-task": each}))
        for each in planned["plan-tasks"]
    ]
    assert (len(pages) > 2, sum(len(each["file-scan-tasks"]) for each in pages)) == (True, count)
    assert (
        ok(sqlite_server.iceberg("GET", f"{path}/plan/{planned['plan-id']}"))["plan-tasks"]
        == planned["plan-tasks"]
    )
    ok(sqlite_server.iceberg("DELETE", f"{path}/plan/{planned['plan-id']}"))
    assert ok(sqlite_server.iceberg("GET", f"{path}/plan/{planned['plan-id']}")) == {"status": "cancelled"}
    assert (
        sqlite_server.iceberg("POST", f"{path}/tasks", {"plan-task": planned["plan-tasks"][0]}).json()[
            "error"
        ]["type"]
        == "NoSuchPlanTaskException"
    )
    assert (
        sqlite_server.iceberg("GET", f"{path}/plan/other").json()["error"]["type"] == "NoSuchPlanIdException"
    )
