"""Maintenance stops on inconsistent files, follows the table's write properties, and keeps what writers need."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import IdentityTransform

from lakepact_iceberg.write import pyiceberg_adapter
from lakepact_workers.maintenance import sorting, staging
from lakepact_workers.maintenance.compaction import FileInventory
from tests.support.lakes import field, ok, schema, violated_rules
from tests.support.maintenance import files, ids, maintain
from tests.support.orders import terms
from tests.support.snapshots import Writer
from tests.support.workers import run_workers

DAY = 86400


@pytest.fixture
def writer(sqlite_server):
    sqlite_server.create(schema=schema(field(1, "id"), field(2, "v", "double")))
    return Writer(sqlite_server)


def left_alone(lake, task="compact"):
    """Runs a task, asserts that it changed nothing, and returns the reason that it gave."""
    table = lake.catalog.load_table("sales.orders")
    before = files(table)
    reason = maintain(lake, task)
    assert (files(table), lake.load()["metadata-location"]) == (before, table.metadata_location)
    return reason


def filled(lake, rows, appends=2, **properties):
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table("sales.orders", rows.schema)
    for _ in range(appends):
        table.append(rows)
    table.transaction().set_properties(properties).commit_transaction()
    return table


def compacted(lake, table):
    assert maintain(lake, "compact")["new_files"] == 1
    (task,) = table.refresh().scan().plan_files()
    return task.file


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"record_count": 3}, "has 2 rows, and its manifest says 3"),
        ({"null_value_counts": {2: 0}}, "null count"),
        ({"nan_value_counts": {2: 1}}, "NaN count"),
        ({"lower_bounds": {1: struct.pack("<q", 424_243)}}, "bounds"),
        ({"upper_bounds": {2: struct.pack("<d", 0.5)}}, "bounds"),
    ],
)
def test_a_file_that_contradicts_its_manifest_stops_compaction(sqlite_server, writer, claim, reason):
    doubtful = writer.file({"id": [424_242, 424_243], "v": [1.0, None]}, **claim)
    ok(writer.commit(writer.manifest(writer.file({"id": [1]}), doubtful)))
    told = left_alone(sqlite_server)
    assert reason in told
    assert "42424" not in told.replace(doubtful["file_path"], "")


@pytest.mark.parametrize("task", ["compact", "manifests"])
def test_a_wrong_count_in_the_manifest_list_stops_a_rewrite(sqlite_server, writer, task):
    one, other = (writer.manifest(writer.file({"id": [each]})) for each in (1, 2))
    ok(writer.commit(one, other | {"added_rows_count": 0}))
    assert "number of files or rows" in left_alone(sqlite_server, task)


def test_a_column_that_would_lose_precision_stops_compaction(sqlite_server):
    sqlite_server.create(schema=schema(field(1, "at", "timestamp"), field(2, "f", "float")))
    writer = Writer(sqlite_server)
    for column in ({"at": pa.array([1], pa.timestamp("ns"))}, {"f": [0.1]}):
        ok(writer.commit(writer.manifest(writer.file(column), writer.file(column))))
        assert "because a file holds" in left_alone(sqlite_server)


def test_a_file_that_is_listed_twice_stops_compaction(sqlite_server, writer):
    twice = writer.file({"id": [1]})
    ok(writer.commit(writer.manifest(twice), writer.manifest(twice)))
    assert "listed twice" in left_alone(sqlite_server)


def test_a_delete_that_spells_its_data_file_path_differently_stops_compaction(sqlite_server, writer):
    data = writer.file({"id": [1, 2]})
    deletes = writer.position_deletes({"file_path": f"file://{data['file_path']}"}, [0])
    ok(writer.commit(writer.manifest(data), writer.manifest(deletes)))
    assert "engines may differ" in left_alone(sqlite_server)


def test_a_duckdb_delete_under_another_partition_spec_stops_compaction(sqlite_server):
    table = filled(sqlite_server, pa.table({"id": [1, 2], "kind": ["a", "a"]}), appends=0)
    table.update_spec().add_identity("kind").commit()
    for first in (1, 3):
        table.append(pa.table({"id": [first, first + 1], "kind": ["a", "a"]}))
    table.update_spec().remove_field("kind").commit()
    sqlite_server.duckdb().execute("DELETE FROM lake.sales.orders WHERE id = 2")
    assert "engines may differ" in left_alone(sqlite_server)


@pytest.mark.parametrize(("kind", "length"), [("uuid", 16), ("fixed[3]", 3)])
def test_an_equality_delete_that_java_overlooks_stops_compaction(sqlite_server, java, kind, length):
    sqlite_server.create(schema=schema(field(1, "id"), field(2, "key", kind)))
    rows = [{"id": number, "key": byte * length} for number, byte in enumerate(["00", "01", "ff"])]
    java.run(sqlite_server, "sales.orders", "append", rows=rows)
    java.run(
        sqlite_server, "sales.orders", "delete_by_equality", ids=[0, 1], columns=["key"], everywhere=True
    )
    assert rows[0] in java.run(sqlite_server, "sales.orders", "rows")
    assert "engines may differ" in left_alone(sqlite_server)


def test_a_delete_past_the_end_of_its_file_stops_compaction(sqlite_server, writer):
    data = writer.file({"id": [1, 2]})
    ok(writer.commit(writer.manifest(data), writer.manifest(writer.position_deletes(data, [2]))))
    assert "were expected" in left_alone(sqlite_server)


def test_a_delete_file_that_matched_nothing_is_kept_until_it_is_older_than_all_data(sqlite_server, writer):
    stray = writer.position_deletes({"file_path": "/elsewhere/unknown.parquet"}, [0])
    ok(
        writer.commit(
            writer.manifest(writer.file({"id": [1]}), writer.file({"id": [2]})), writer.manifest(stray)
        )
    )
    assert maintain(sqlite_server, "compact")["delete_files"] == 0
    sqlite_server.duckdb().execute("INSERT INTO lake.sales.orders VALUES (3, 3)")
    assert maintain(sqlite_server, "compact")["delete_files"] == 1


@pytest.mark.parametrize("mistake", ["a lost row", "a changed value"])
def test_a_lost_or_changed_row_stops_compaction(sqlite_server, monkeypatch, mistake):
    def wrongly(table, rows, order):
        for (numbers,) in rows:
            yield [numbers.slice(1) if mistake == "a lost row" else pa.array([1, 3, 4])]

    table = filled(sqlite_server, pa.table({"id": [1, 2, 4]}))
    table.update_sort_order().asc("id", IdentityTransform()).commit()
    monkeypatch.setattr(sorting, "sort", wrongly)
    assert re.search("were expected|would change", left_alone(sqlite_server))


def test_a_wrong_entry_in_a_new_manifest_stops_the_task(sqlite_server, monkeypatch):
    filled(sqlite_server, pa.table({"id": [1]}))
    monkeypatch.setattr(
        pyiceberg_adapter,
        "entry",
        lambda file, right=pyiceberg_adapter.entry: right(replace(file, sequence=9)),
    )
    assert "does not read back" in left_alone(sqlite_server, "manifests")


def test_sorting_keeps_the_sign_of_zero(sqlite_server):
    table = filled(sqlite_server, pa.table({"v": [0.0, -0.0, -1.0]}), appends=0)
    for value in (0.0, -0.0, -1.0):
        table.append(pa.table({"v": [value]}))
    table.update_sort_order().asc("v", IdentityTransform()).commit()
    written = pq.read_table(compacted(sqlite_server, table).file_path[7:])["v"].to_pylist()
    assert (written[0], sorted(map(str, written))) == (-1, ["-0.0", "-1.0", "0.0"])


def test_a_new_file_has_complete_statistics_in_the_modes_that_the_table_sets(sqlite_server):
    rows = pa.table(
        {
            "id": [1, 2, None],
            "place": [{"lat": -0.0}, None, {"lat": float("nan")}],
            "text": ["abcd", "xyzz", None],
            "counted": [1.5, 2.5, 3.5],
            "secret": ["a", "b", "c"],
        }
    )
    modes = {"text": "truncate(2)", "counted": "counts", "secret": "none"}
    table = filled(
        sqlite_server, rows, **{f"write.metadata.metrics.column.{name}": mode for name, mode in modes.items()}
    )
    file = compacted(sqlite_server, table)
    assert file.value_counts == {1: 6, 6: 6, 3: 6, 4: 6}
    assert file.null_value_counts == {1: 2, 6: 2, 3: 2, 4: 0}
    assert file.nan_value_counts == {6: 2, 4: 0}
    assert file.lower_bounds == {1: struct.pack("<q", 1), 6: struct.pack("<d", -0.0), 3: b"ab"}
    assert file.upper_bounds == {1: struct.pack("<q", 2), 6: struct.pack("<d", 0.0), 3: b"xz"}
    assert (set(file.column_sizes), file.split_offsets) == ({1, 3, 4, 5, 6}, [4])


def test_a_new_file_has_the_bloom_filters_row_groups_and_codec_that_the_table_sets(sqlite_server):
    rows = pa.table(
        {"id": range(0, 20_000, 2), "odd name": [{"n": n} for n in range(10_000)], "plain": range(10_000)}
    )
    properties = {
        "write.parquet.bloom-filter-enabled.column.id": "true",
        "write.parquet.bloom-filter-enabled.column.odd name.n": "true",
        "write.parquet.row-group-size-bytes": "100000",
        "write.parquet.compression-codec": "gzip",
    }
    file = compacted(sqlite_server, filled(sqlite_server, rows, **properties))
    chunks = duckdb.execute(
        "SELECT column_id, bloom_filter_offset IS NOT NULL, compression, max(total_uncompressed_size), count(*) "
        "FROM parquet_metadata(?) GROUP BY ALL ORDER BY 1",
        [file.file_path[7:]],
    ).fetchall()
    assert [each[:3] for each in chunks] == [(0, True, "GZIP"), (1, True, "GZIP"), (2, False, "GZIP")]
    assert sum(each[3] for each in chunks) < 150_000
    assert chunks[0][4] == len(file.split_offsets) > 3
    probe = "SELECT bool_and(bloom_filter_excludes) FROM parquet_bloom_probe(?, 'id', ?::BIGINT)"
    assert [duckdb.execute(probe, [file.file_path[7:], each]).fetchone()[0] for each in (3, 4)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("with_partitions", "layout"),
    [("true", "([01]{4}/){3}[01]{8}/kind=a_b/[^/]+"), ("false", "([01]{4}/){3}[01]{8}-[^/]+")],
)
def test_a_new_file_follows_the_object_storage_layout(sqlite_server, with_partitions, layout):
    rows = pa.table({"id": [1], "kind": ["a/b"]})
    table = filled(
        sqlite_server, rows, 0, **{"write.data.path": f"file://{sqlite_server.data}/warehouse/hashed"}
    )
    table.update_spec().add_identity("kind").commit()
    for _ in range(2):
        table.append(rows)
    settings = {
        "write.object-storage.enabled": "true",
        "write.object-storage.partitioned-paths": with_partitions,
    }
    table.transaction().set_properties(settings).commit_transaction()
    assert re.fullmatch(layout, compacted(sqlite_server, table).file_path.partition("/warehouse/hashed/")[2])


def flink(job, checkpoint, operator="sink"):
    return {
        "flink.job-id": job,
        "flink.operator-id": operator,
        "flink.max-committed-checkpoint-id": str(checkpoint),
    }


KAFKA, SPARK = {"kafka.connect.offsets.control.group": '{"0":1}'}, {"spark.sql.streaming.queryId": "query"}


@pytest.mark.parametrize(
    ("summaries", "first_kept"),
    [
        ([{}, {}, {}], 2),
        ([flink("a", 1), flink("a", 2), {}, {}], 1),
        ([KAFKA, KAFKA, {}, {}], 1),
        ([SPARK, SPARK, {}, {}], 1),
        ([{}, KAFKA, flink("a", 1), flink("a", 2)], 1),
        ([flink("a", 1), flink("a", 2), flink("b", 3, "other"), {}], 1),
        ([flink("a", 7), flink("unrelated", 1), {}], 0),
        ([flink("a", 1), flink("b", 2), flink("a", 3), flink("b", 4)], 2),
        ([flink("a", 7), flink("restored", 8), flink("restored", 9), {}], 2),
    ],
)
def test_expiry_keeps_the_history_back_to_each_streaming_writers_last_snapshot(
    sqlite_server, summaries, first_kept
):
    table = filled(sqlite_server, rows := pa.table({"id": [1]}), appends=0)
    for summary in summaries:
        table.append(rows, summary)
    snapshots = [each.snapshot_id for each in table.snapshots()]
    sqlite_server.clock.ahead = 400 * DAY
    assert maintain(sqlite_server, "expire").get("kept_for_streaming", 0) == len(summaries) - first_kept - 1
    assert [each.snapshot_id for each in table.refresh().snapshots()] == snapshots[first_kept:]
    ok(
        sqlite_server.commit(
            [{"action": "set-properties", "updates": {"lakepact.expire.max-writer-idle-ms": "1000"}}]
        )
    )
    maintain(sqlite_server, "expire")
    assert (len(table.refresh().snapshots()), len(ids(table))) == (1, len(summaries))


@pytest.mark.parametrize(
    ("location", "damaged"),
    [
        ("own", "metadata file"),
        ("own", "lost metadata file"),
        ("chosen", "metadata file"),
        ("chosen", "manifest"),
    ],
)
def test_a_purge_that_cannot_read_the_metadata_deletes_nothing_and_says_so(sqlite_server, location, damaged):
    sqlite_server.catalog.create_namespace("sales")
    rows, chosen = (
        pa.table({"id": [1]}),
        f"file://{sqlite_server.data}/warehouse/chosen" if location == "chosen" else None,
    )
    table = sqlite_server.catalog.create_table("sales.orders", rows.schema, chosen)
    table.append(rows)
    table.append(rows)
    sqlite_server.catalog.purge_table("sales.orders")
    manifest = table.current_snapshot().manifests(table.io)[0].manifest_path
    file = Path((manifest if damaged == "manifest" else table.metadata_location)[7:])
    file.unlink() if damaged.startswith("lost") else file.write_bytes(file.read_bytes()[:50])
    before = files(table)
    assert (
        "deleted no file. The table's metadata cannot be read"
        in sqlite_server.cli("table", "purge", "sales.orders").out
    )
    (event,) = sqlite_server.events("table.purged")
    assert (files(table), event["data"]["purged"]) == (before, False)


@pytest.mark.parametrize("shared", [False, True])
def test_a_purge_reports_whether_it_deleted_files(sqlite_server, shared):
    table = filled(sqlite_server, pa.table({"id": [1]}), **{"gc.enabled": str(not shared)})
    sqlite_server.catalog.purge_table("sales.orders")
    assert ("gc.enabled=false" if shared else "Purged sales.orders") in sqlite_server.cli(
        "table", "purge", "sales.orders"
    ).out
    assert (bool(files(table)), sqlite_server.events("table.purged")[0]["data"]["purged"]) == (
        shared,
        not shared,
    )


def test_a_policy_records_no_run_that_only_keeps_snapshots_for_a_streaming_writer(idle_server):
    table = filled(idle_server, rows := pa.table({"id": [1]}), appends=0)
    table.append(rows, KAFKA)
    table.append(rows)
    assert idle_server.cli("maintenance", "set", "sales.orders", "--task", "expire").status == 0
    run_workers(idle_server)
    idle_server.clock.ahead = 400 * DAY
    run_workers(idle_server)
    assert ok(idle_server.manage("GET", "tables/sales.orders/health"))["recent"] == []


def staged(server, table):
    """Returns the name of a branch like the one that a compaction gives to Spark."""
    container = server.container
    (warehouse,) = container.warehouses.list_all()
    context = container.maintenance.context(warehouse, container.tables.lookup(warehouse, table.name()))
    return staging.create(context, FileInventory.read(context).all_data_files)


@pytest.mark.parametrize("sla", ["[]", terms(timeTravel="3d", appendOnly="true")])
def test_compaction_removes_an_abandoned_staging_branch_and_none_of_the_files_on_it(sqlite_server, sla):
    table = filled(sqlite_server, pa.table({"id": [1]}), appends=1)
    sqlite_server.apply("- {name: id}", sla=sla)
    before = {file for file in files(table) if file.suffix != ".json"}
    branch = staged(sqlite_server, table)
    assert ids(table, snapshot_id=table.refresh().refs()[branch].snapshot_id) == [1]

    assert maintain(sqlite_server, "compact")["files"] == 0
    assert (ids(table), list(table.refs()), len(table.snapshots())) == ([1], ["main"], 1)
    assert {file for file in files(table) if file.suffix != ".json"} == before


@pytest.mark.parametrize("case", ["tagged", "once on main"])
def test_time_travel_covers_a_staged_snapshot_that_readers_may_have_used(sqlite_server, case):
    lake = sqlite_server
    table = filled(lake, pa.table({"id": [1]}), appends=1)
    main = table.current_snapshot().snapshot_id
    branch = staged(lake, table)
    start = table.refresh().refs()[branch].snapshot_id
    if case == "tagged":
        table.manage_snapshots().create_tag(start, "kept").commit()
    else:
        for snapshot_id in (start, main):
            table.manage_snapshots().set_current_snapshot(snapshot_id).commit()
    lake.apply("- {name: id}", sla=terms(timeTravel="3d"))

    assert maintain(lake, "compact")["files"] == 0
    assert (branch in table.refresh().refs(), ids(table, snapshot_id=start)) == (False, [1])
    removal = lake.commit([{"action": "remove-snapshots", "snapshot-ids": [start]}])
    assert violated_rules(removal) == ["snapshot-expired"]


@pytest.mark.parametrize("case", ["itself", "a branch from it", "made again from main"])
def test_a_staging_branch_cannot_be_published(sqlite_server, case):
    table = filled(sqlite_server, rows := pa.table({"id": [1]}), appends=1)
    branch = staged(sqlite_server, table)
    start = table.refresh().refs()[branch].snapshot_id
    if case == "a branch from it":
        branch = "copy"
    elif case == "made again from main":  # as by an engine that commits after the branch was removed
        start = table.current_snapshot().snapshot_id
    if case != "itself":
        table.manage_snapshots().create_branch(start, branch).commit()
        table.append(rows, branch=branch)

    result = sqlite_server.cli("table", "publish", "sales.orders", "--from", branch)
    assert (result.status, "a compaction's unverified copy" in result.err, ids(table)) == (1, True, [1])
