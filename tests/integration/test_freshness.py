"""Only new rows on `main` make a table fresh, or fire a trigger. The test drives the workers and the clock."""

import pyarrow as pa
import pytest

from lakepact_contracts.checks import new_rows
from tests.support import lakes
from tests.support.lakes import new_snapshot, ok
from tests.support.snapshots import Writer
from tests.support.workers import run_workers

HOUR = 3600
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def rows(*ids):
    return pa.table(
        {"id": pa.array(ids, pa.int64()), "tags": pa.array([[str(n)] for n in ids], pa.list_(pa.string()))}
    )


def work(lake, after_seconds=0):
    lake.clock.ahead += after_seconds
    run_workers(lake)


def state(lake, after_seconds=0):
    work(lake, after_seconds)
    (check,) = ok(lake.manage("GET", "contracts/orders"))["checks"]
    return check["state"]


def table(lake, name="sales.orders"):
    return lake.catalog.load_table(name)


@pytest.fixture
def late(database_url, tmp_path):
    """Yields a server whose table promises new rows every hour, and last had them two hours ago."""
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as lake:
        lake.catalog.create_namespace("sales")
        created = lake.catalog.create_table("sales.orders", rows().schema)
        created.append(rows(1, 2, 3))
        created.append(rows(4))
        lake.apply("- {name: id}", sla="[{property: frequency, value: 1, unit: h}]")
        assert state(lake) == "kept"
        assert state(lake, 2 * HOUR) == "breached"
        yield lake


def drop(lake):
    lake.step("override", reason="a test")
    lake.catalog.drop_table("sales.orders")


def set_main(lake, snapshot_id):
    ref = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}
    ok(lake.commit([ref]))


def append_without_counts(lake, ids):
    """Keeps the table's manifests, and adds one if there are rows."""
    snapshot = table(lake).current_snapshot()
    if not ids:
        listing = {"manifest-list": snapshot.manifest_list}
        ok(lake.commit(new_snapshot(lake.load()["metadata"], summary={"operation": "append"}, **listing)))
        return
    writer = Writer(lake)
    ok(writer.commit(writer.manifest(writer.file({"id": ids})), summary={"operation": "append"}))


def test_commits_without_new_rows_do_not_make_a_table_fresh(late):
    def delete_by_position():
        writer = Writer(late)
        (task,) = table(late).scan().plan_files()
        deletes = writer.manifest(writer.position_deletes({"file_path": task.file.file_path}, [0]))
        ok(writer.commit(deletes, summary={"operation": "overwrite", "added-position-deletes": "1"}))

    first, second = (snapshot.snapshot_id for snapshot in table(late).snapshots())
    for name, commit in {
        "rollback": lambda: set_main(late, first),
        "roll forward": lambda: set_main(late, second),
        "restore": lambda: ok(late.manage("POST", "tables/sales.orders/restore", {"to": "1"})),
        "restore forward": lambda: ok(late.manage("POST", "tables/sales.orders/restore", {"to": "2"})),
        "empty append": lambda: table(late).append(rows()),
        "empty append without counts": lambda: append_without_counts(late, []),
        "copy-on-write delete": lambda: table(late).delete("id = 2"),
        "delete of a whole file": lambda: table(late).delete("id = 4"),
        "overwrite that only adds a delete file": delete_by_position,
        "compaction": lambda: late.write(operation="replace"),
        "claim of no rows": lambda: late.write(rows=0),
    }.items():
        commit()
        assert state(late) == "breached", name
    assert late.events("slo.recovered") == []


def test_commits_with_new_rows_make_a_table_fresh(late):
    def fast_forward():
        table(late).manage_snapshots().create_branch(
            table(late).current_snapshot().snapshot_id, "audit"
        ).commit()
        table(late).append(rows(7), branch="audit")
        assert state(late, 2 * HOUR) == "breached"
        set_main(late, table(late).refs()["audit"].snapshot_id)

    def append_then_delete():
        with table(late).transaction() as transaction:
            transaction.append(rows(10, 11))
            transaction.delete("id = 11")

    def overwrite_with_fewer_rows():
        transaction = table(late).transaction()
        files = [task.file for task in table(late).scan().plan_files()]
        other = late.catalog.create_table("sales.scratch", rows().schema)
        other.append(rows(1, 99))
        with transaction.update_snapshot().overwrite() as overwrite:
            for file in files:
                overwrite.delete_data_file(file)
            overwrite.append_data_file(next(iter(other.scan().plan_files())).file)
        transaction.commit_transaction()

    for name, commit in {
        "append": lambda: table(late).append(rows(5)),
        "upsert": lambda: table(late).overwrite(rows(6), "id = 5"),
        "fast-forward": fast_forward,
        "append and delete in one commit": append_then_delete,
        "overwrite with fewer rows": overwrite_with_fewer_rows,
        "append without counts": lambda: append_without_counts(late, [8]),
        "update": lambda: late.write(
            summary={"operation": "overwrite", "added-records": "2", "deleted-records": "2"}
        ),
    }.items():
        commit()
        assert state(late) == "kept", name
        assert state(late, 2 * HOUR) == "breached", name


def test_an_overwrite_that_is_too_large_to_compare_is_not_reported_as_kept(late, monkeypatch):
    table(late).append(rows(5))
    assert state(late) == "kept"
    monkeypatch.setattr(new_rows, "MAX_BYTES", 1)
    late.clock.ahead += HOUR / 2
    table(late).delete("id = 2")
    assert [state(late), state(late, HOUR * 0.75), state(late, HOUR)] == ["kept", "unproven", "breached"]


def test_a_replacement_table_is_as_fresh_as_its_own_rows(late):
    late.catalog.create_table("sales.stale", rows().schema).append(rows(9))
    work(late, 2 * HOUR)
    table(late).append(rows(5))
    assert state(late) == "kept"
    drop(late)
    ok(late.rename("sales.stale", "sales.orders"))
    assert state(late) == "breached"
    drop(late)
    late.catalog.create_table("sales.orders", rows().schema)
    assert state(late) == "breached"
    drop(late)
    late.catalog.create_table("sales.fresh", rows().schema).append(rows(9))
    ok(late.rename("sales.fresh", "sales.orders"))
    assert state(late) == "kept"


@pytest.mark.parametrize("way", ["undrop", "register"])
def test_an_undropped_or_registered_table_is_not_fresh_and_fires_no_trigger(late, way):
    late.resource("Trigger", "model", inputs=["sales.orders"])
    if way == "undrop":
        drop(late)
        ok(late.manage("POST", "dropped/sales.orders/undrop"))
        assert late.events("table.created")[-1]["data"]["changes"] == []
    else:
        late.step("override", reason="a test")
        file = ok(late.iceberg("POST", f"{late.path('sales.orders')}/unregister"))["metadata-location"]
        late.catalog.register_table("sales.orders", file)
    assert state(late) == "breached"
    assert ok(late.manage("GET", "triggers/model"))["rows_changed"] == 0
    table(late).append(rows(5))
    assert state(late) == "kept"
    work(late, 10)
    assert [event["data"]["reason"] for event in late.events("retraining.requested")] == ["1 row changed."]
