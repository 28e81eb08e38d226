"""Tests the five maintenance tasks, the files that they must keep, and the policies that run them."""

import datetime as dt
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import DayTransform, IdentityTransform
from pyiceberg.types import StringType

from lakepact_iceberg.io import locations
from lakepact_iceberg.write import manifest_sets
from lakepact_workers.maintenance import cleanup
from tests.support.appends import append_each
from tests.support.lakes import TestServer, field, ok, schema
from tests.support.maintenance import files, ids, maintain
from tests.support.services import eventually
from tests.support.snapshots import Writer

DAY = 86400


def batch(*numbers):
    return pa.table({"id": pa.array(numbers, pa.int64()), "amount": [float(each) for each in numbers]})


def make(lake, appends=3, **properties):
    lake.catalog.create_namespace_if_not_exists("sales")
    table = lake.catalog.create_table("sales.orders", batch(0).schema, properties=properties)
    for number in range(appends):
        table.append(batch(number))
    return table


@pytest.mark.slow
def test_a_thousand_appends_and_some_deletes_compact_to_one_file(sqlite_server):
    lake, table = sqlite_server, make(sqlite_server, 0)
    append_each(lake, "sales.orders", (batch(*range(n * 10, n * 10 + 10)) for n in range(1000)))
    duckdb = lake.duckdb()
    duckdb.execute("DELETE FROM lake.sales.orders WHERE id IN (5, 1234, 9999)")
    expected = sorted(set(range(10_000)) - {5, 1234, 9999})
    assert ids(table) == expected
    lake.apply("- {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}")
    health = lake.cli("table", "health", "sales.orders", "--json").json
    assert (health["small_files"], health["delete_files"], health["gains"][0]["report"]["new_files"]) == (
        1000,
        3,
        1,
    )
    before = files(table)
    assert (maintain(lake, "compact", "--dry-run")["files"], files(table)) == (1000, before)
    report = maintain(lake, "compact")
    assert (report["files"], report["new_files"], report["delete_files"]) == (1000, 1, 3)
    assert (
        ids(table)
        == expected
        == [
            each
            for (each,) in lake.duckdb().execute("SELECT id FROM lake.sales.orders ORDER BY 1").fetchall()
        ]
    )
    assert len(list(table.scan().plan_files())) == 1
    assert [each["kind"] for each in lake.events("table.updated")[-1]["data"]["changes"]] == [
        "files-compacted"
    ]


def test_compaction_is_not_fresh_data_and_fires_no_retraining(lake):
    make(lake)
    lake.apply("- {name: id}", sla="[{property: frequency, value: 1, unit: h}]")
    lake.resource("Trigger", "model", inputs=["sales.orders"])
    lake.clock.ahead = 1800
    assert maintain(lake, "compact")["files"] == 3
    lake.clock.ahead = 3700
    eventually(lambda: lake.events("slo.breached"))
    assert lake.events("retraining.requested") == []


@pytest.mark.parametrize("version", ["1", "2"])
def test_compaction_keeps_partitions_order_field_ids_and_every_type(lake, version):
    def rows(number):
        at = dt.datetime(2026, 1, 1 + number % 2, number, tzinfo=dt.UTC)
        values = {
            "id": number,
            "at": at,
            "kind": "ab"[number % 2],
            "price €": Decimal("1.25"),
            "day": at.date(),
            "clock": at.time(),
        }
        values |= {"key": uuid.UUID(int=number).bytes, "blob": b"\x00", "ratio": float("inf"), "gone": 1}
        nested = {
            "tags": ["x", None],
            "pairs": [("k", {"deep": number})],
            "place": {"city": "Oslo", "zips": [number]},
        }
        return pa.Table.from_pylist(
            [values | nested, values | dict.fromkeys(nested) | {"id": number + 100}], layout
        )

    kinds = {
        "id": pa.int64(),
        "at": pa.timestamp("us", "UTC"),
        "kind": pa.string(),
        "price €": pa.decimal128(9, 2),
        "day": pa.date32(),
    }
    kinds |= {
        "clock": pa.time64("us"),
        "key": pa.uuid(),
        "blob": pa.binary(),
        "ratio": pa.float32(),
        "gone": pa.int32(),
    }
    kinds |= {"tags": pa.list_(pa.string()), "pairs": pa.map_(pa.string(), pa.struct({"deep": pa.int32()}))}
    layout = pa.schema(kinds | {"place": pa.struct({"city": pa.string(), "zips": pa.list_(pa.int64())})})
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table("sales.orders", layout, properties={"format-version": version})
    for number in range(8):
        if number == 2:
            table.update_spec().add_field("at", DayTransform()).add_field(
                "kind", IdentityTransform()
            ).commit()
        table.append(rows(number))
    with table.update_schema() as change:
        change.delete_column("gone").rename_column("place.city", "town").add_column("note", StringType())
    table.update_sort_order().desc("id", IdentityTransform()).commit()
    before = table.scan().to_arrow().sort_by("id").to_pylist()
    assert maintain(lake, "compact")["new_files"] == 3
    assert table.refresh().scan().to_arrow().sort_by("id").to_pylist() == before
    assert ids(table, row_filter="kind = 'a' AND at >= '2026-01-01T01:00:00+00:00' AND id < 100") == [2, 4, 6]
    assert lake.duckdb().execute("SELECT count(place.town), count(*) FROM lake.sales.orders").fetchone() == (
        8,
        16,
    )
    for task in table.scan().plan_files():
        written = pq.ParquetFile(task.file.file_path[7:]).read()
        assert written["id"].to_pylist() == sorted(written["id"].to_pylist(), reverse=True)
        assert (task.file.sort_order_id, written.field("id").metadata[b"PARQUET:field_id"]) == (1, b"1")
    table.append(table.scan(limit=1).to_arrow())
    assert (maintain(lake, "manifests")["new_manifests"], len(ids(table))) == (1, 17)


def test_compaction_applies_equality_deletes_only_to_older_rows(sqlite_server):
    sqlite_server.create(schema=schema(field(1, "id")))
    writer = Writer(sqlite_server)
    old = writer.manifest(writer.file({"id": [1, 2, 3]}), sequence=1)
    deletes = writer.manifest(writer.equality_deletes({"id": [2, 3]}), sequence=2)
    ok(
        writer.commit(
            old, deletes, writer.manifest(writer.file({"id": [3]}), sequence=3), **{"sequence-number": 3}
        )
    )
    assert maintain(sqlite_server, "compact")["delete_files"] == 1
    assert ids(sqlite_server.catalog.load_table("sales.orders")) == [1, 3]


@pytest.mark.parametrize("rival", ["append", "delete"])
def test_compaction_never_overwrites_a_concurrent_commit(lake, monkeypatch, rival):
    table, rewrite = make(lake), manifest_sets.rewrite
    before = files(table)

    def late(*arguments):
        table.append(batch(9)) if rival == "append" else table.delete("id = 1")
        return rewrite(*arguments)

    monkeypatch.setattr(manifest_sets, "rewrite", late)
    report = maintain(lake, "compact")
    if rival == "append":
        assert (report["files"], ids(table)) == (3, [0, 1, 2, 9])
    else:
        assert ("Its commit stands" in report, ids(table)) == (True, [0, 2])
        assert not any(each.suffix == ".parquet" for each in files(table) - before)


def test_expiry_keeps_branches_tags_pins_and_promised_time_travel(lake):
    table, snapshots = make(lake, 0), []
    for number in range(6):
        table.refresh().overwrite(batch(number)) if number else table.append(batch(0))
        snapshots.append(table.current_snapshot().snapshot_id)
        if number == 2:
            ok(lake.manage("POST", "runs", {"inputs": ["sales.orders"]}))
    table.manage_snapshots().create_tag(snapshots[0], "t").create_branch(snapshots[1], "b").commit()
    assert maintain(lake, "expire")["snapshots"] == 0
    lake.apply("- {name: id}", sla="[{property: timeTravel, value: 30, unit: d}]")
    lake.clock.ahead = 10 * DAY
    assert maintain(lake, "expire", "--older-than", "1h")["snapshots"] == 0
    lake.clock.ahead, before = 31 * DAY, files(table)
    planned = maintain(lake, "expire", "--dry-run")
    assert files(table) == before
    assert maintain(lake, "expire") == planned
    assert {each.snapshot_id for each in table.refresh().snapshots()} == {snapshots[n] for n in (0, 1, 2, 5)}
    assert [ids(table, snapshot_id=snapshots[n]) for n in (0, 1, 2, 5)] == [[0], [1], [2], [5]]
    assert sum(each.suffix == ".parquet" for each in files(table)) == 4
    assert maintain(lake, "orphans")["files"] == 0


def test_old_metadata_files_are_deleted_and_manifests_are_merged(lake):
    table = make(lake, 6, **{"write.metadata.previous-versions-max": "2"})
    assert maintain(lake, "metadata")["files"] == 4
    assert sum(each.name.endswith(".metadata.json") for each in files(table)) == 3
    assert maintain(lake, "manifests") == {"manifests": 6, "new_manifests": 1}
    assert (ids(table), len(table.current_snapshot().manifests(table.io))) == (list(range(6)), 1)


def test_orphans_are_deleted_only_when_old_and_every_manifest_is_readable(sqlite_server):
    lake, table = sqlite_server, make(sqlite_server)
    (orphan := Path(table.location()[7:], "data/orphan.parquet")).write_bytes(b"x")
    assert (
        "24 hours"
        in lake.cli("table", "maintain", "sales.orders", "--task", "orphans", "--older-than", "23h").err
    )
    assert maintain(lake, "orphans", "--older-than", "24h")["files"] == 0
    lake.clock.ahead = 4 * DAY
    manifest = Path(table.current_snapshot().manifests(table.io)[0].manifest_path[7:])
    content = manifest.read_bytes()
    manifest.write_bytes(content[:50])
    assert "not a valid Avro file" in maintain(lake, "orphans")
    manifest.write_bytes(content)
    table.transaction().set_properties({"gc.enabled": "false"}).commit_transaction()
    assert all("gc.enabled" in maintain(lake, task) for task in ("orphans", "expire", "metadata"))
    table.transaction().remove_properties("gc.enabled").commit_transaction()
    before = files(table)
    assert (maintain(lake, "orphans"), before - files(table)) == ({"files": 1, "bytes": 1}, {orphan})


@pytest.mark.parametrize("spelled", ["s3a://Lake/w/a b/f", "s3://alias:9000/w/a%20b/f", "/w//a b/f"])
def test_a_file_referenced_under_another_spelling_is_not_an_orphan(spelled):
    assert not cleanup.is_unreferenced("s3://lake/w/a b/f", locations.spellings([spelled]))


def test_all_five_tasks_work_on_s3(sqlite_server, minio):
    options = minio.options | {"delegation": "credentials"}
    ok(
        sqlite_server.http.post(
            "/management/v1/warehouses",
            json={"name": "s3", "location": f"s3://lake/{uuid.uuid4()}", "options": options},
        )
    )
    table = make(
        lake := TestServer(sqlite_server.url, "s3"), 0, **{"write.metadata.previous-versions-max": "1"}
    )
    table.update_spec().add_identity("amount").commit()
    for number in range(3):
        # The + in 1e+20 is escaped in its folder.
        table.append(pa.table({"id": [number, number], "amount": [1.5, 1e20]}))
    with table.io.new_output(f"{table.location()}/data/a%2Bb=1/orphan").create() as stream:
        stream.write(b"x")
    sqlite_server.clock.ahead = 10 * DAY
    assert maintain(lake, "metadata")["files"] == 3
    assert maintain(lake, "orphans")["files"] == 1
    assert maintain(lake, "orphans")["files"] == 0
    assert [
        maintain(lake, "manifests")["manifests"],
        maintain(lake, "compact")["files"],
        maintain(lake, "expire")["snapshots"],
    ] == [3, 6, 3]
    assert maintain(lake, "metadata")["files"] == 3
    assert (ids(table), maintain(lake, "orphans")["files"]) == ([0, 0, 1, 1, 2, 2], 0)


def test_a_task_skips_a_table_with_a_feature_that_it_cannot_preserve(sqlite_server):
    order = {
        "order-id": 1,
        "fields": [
            {"source-id": 1, "transform": "bucket[4]", "direction": "asc", "null-order": "nulls-first"}
        ],
    }
    sqlite_server.create(**{"write-order": order})
    assert "sorted by bucket[4]" in maintain(sqlite_server, "compact")
    ok(sqlite_server.commit([{"action": "upgrade-format-version", "format-version": 3}]))
    assert "row lineage" in sqlite_server.cli("table", "maintain", "sales.orders", "--task", "manifests").err


@pytest.mark.parametrize("schedule", [[], ["--every", "1h"]])
def test_the_nearest_maintenance_policy_decides_which_tasks_run(lake, schedule):
    table, other = make(lake, 0), lake.catalog.create_table("sales.other", batch(0).schema)
    assert (
        lake.cli(
            "maintenance", "set", "namespace:sales", "--task", "compact", "--least-files", 3, *schedule
        ).status
        == 0
    )
    lake.cli("maintenance", "off", "sales.other")
    for number in range(3):
        for each in (table, other):
            each.append(batch(number))
    eventually(lambda: all(sink["backlog"] == 0 for sink in lake.status()["sinks"]))
    lake.clock.ahead = 3601 if schedule else 61
    eventually(lambda: "policy" in lake.cli("table", "health", "sales.orders").out)
    assert [len(list(each.refresh().scan().plan_files())) for each in (table, other)] == [1, 3]
