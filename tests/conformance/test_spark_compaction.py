"""A Spark Connect server compacts tables, and DuckDB, PyIceberg and Java judge the result."""

import itertools
import json
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from random import Random
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from sqlalchemy import select

from lakepact_app import doctor
from lakepact_catalog.spark.connect import SparkError, SparkServer
from lakepact_workers.maintenance import staging
from lakepact_workers.maintenance.scheduler import POLICY_JOB_KIND, SPARK_RETRY_SECONDS
from lakepact_workers.queue.jobs import jobs
from tests.conformance.spark_connect import TOKEN, SparkConnect, lake_with_spark
from tests.differential import generate
from tests.support import identity, lakes
from tests.support.lakes import TestServer, field, ok, schema
from tests.support.maintenance import files, ids
from tests.support.orders import terms
from tests.support.services import free_port
from tests.support.workers import run_workers

pytestmark = [pytest.mark.timeout(900), pytest.mark.java]

ROWS = pa.table({"id": [1, 2, 3], "day": ["mon", "mon", "tue"], "note": ["aaa", "mmm", "zzz"]})
_numbers = itertools.count()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with lake_with_spark(tmp_path_factory.mktemp("data")) as running:
        running.catalog.create_namespace("sales")
        yield running


@pytest.fixture
def table(lake):
    return filled(lake, f"t{next(_numbers)}")


def filled(lake, name, **properties):
    """Creates a table with three small files in each of two partitions."""
    table = lake.catalog.create_table(("sales", name), ROWS.schema, properties=properties)
    table.update_spec().add_identity("day").commit()
    for start in (0, 10, 20):
        table.append(ROWS.set_column(0, "id", pa.array([start + 1, start + 2, start + 3])))
    return table


def compact(lake, name, server=None, **options):
    """Runs the task with all of its attempts, and returns its report, or else its reason."""
    server = server or lake
    text = name if isinstance(name, str) else ".".join(f'"{part}"' for part in name.name())
    route = f"tables/{quote(text, safe='')}/maintenance"
    asked = ok(lake.manage("POST", route, {"task": "compact", **options}))
    for _ in range(3):
        run_workers(server)
        outcome = ok(lake.manage("GET", f"{route}/{asked['id']}"))
        if outcome["state"] not in ("waiting", "running"):
            return outcome["report"] or f"{outcome['state']}: {outcome['reason']}"
        server.clock.ahead += 6
    raise AssertionError(outcome)


def around_rewrite(monkeypatch, before=lambda branch: None, after=lambda branch: None):
    """Calls the functions with the branch's name, before and after Spark rewrites it."""
    run = SparkServer.run

    def patched(self, statement):
        if "rewrite_data_files" not in statement:
            return run(self, statement)
        branch = statement.partition("branch => '")[2].partition("'")[0]
        before(branch)
        result = run(self, statement)
        after(branch)
        return result

    monkeypatch.setattr(SparkServer, "run", patched)


def state(table):
    """Returns what a failed task must leave as it was."""
    metadata = table.refresh().metadata
    return metadata.refs, metadata.snapshots, stored(table)


def stored(table):
    """Leaves out metadata files, and the checksums that Hadoop adds on a local disk."""
    return {file.name for file in files(table) if file.suffix not in (".json", ".crc")}


def referenced(table):
    paths = set()
    for snapshot in table.refresh().snapshots():
        paths.add(snapshot.manifest_list)
        for manifest in snapshot.manifests(table.io):
            paths.add(manifest.manifest_path)
            paths |= {entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io)}
    return {Path(path).name for path in paths}


def test_partitions_are_sorted_and_deletes_applied_across_a_rename(lake, java):
    name = "sales.mixed"
    tags = {"type": "list", "element-id": 7, "element": "string", "element-required": False}
    address = schema(field(5, "city", "string"), field(6, "tags", tags))
    lake.create(
        name,
        schema(field(1, "id"), field(2, "day", "string"), field(3, "v", "double"), field(4, "a", address)),
    )
    java.run(lake, name, "add_partition_field", column="day", transform="identity")
    table = lake.catalog.load_table(name)
    appended = []
    for start in (0, 10, 20):
        rows = [
            {
                "id": start + n,
                "day": ["mon", "tue", None][n % 3],
                "v": n / 2,
                "a": {"city": "x", "tags": ["t", None]},
            }
            for n in range(9)
        ]
        rows.append({"id": start + 9})
        table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))
        appended += rows
    java.run(lake, name, "delete_by_position", ids=[1, 12], file_for_each=False)
    java.run(lake, name, "delete_by_equality", ids=[3, 24], columns=["id"], everywhere=False)
    java.run(lake, name, "rename_column", column="v", to="amount")
    java.run(lake, name, "sort_by", column="id")
    lake.apply("- {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}", name, id=name)
    before = sorted(java.run(lake, name, "rows"), key=lambda row: row["id"])
    snapshots = table.refresh().snapshots()

    assert compact(lake, name, dry_run=True)["spark_files"] == 9
    report = compact(lake, name)

    assert (report["spark_files"], report["new_files"], len(before)) == (9, 3, 26)
    assert sorted(java.run(lake, name, "rows"), key=lambda row: row["id"]) == before
    live = [row for row in appended if row["id"] not in (1, 12, 3, 24)]
    expected = [(row["id"], row.get("day"), row.get("v"), row.get("a")) for row in live]
    assert lake.duckdb().sql(f"SELECT id, day, amount, a FROM lake.{name} ORDER BY id").fetchall() == expected
    assert ids(table) == [row["id"] for row in live]
    assert java.run(lake, name, "misdescribed") == []
    *kept, new = table.snapshots()
    assert (kept, new.summary["engine-name"], list(table.refs())) == (snapshots, "lakepact", ["main"])
    assert stored(table) == referenced(table)
    for task in table.scan().plan_files():
        written = pq.ParquetFile(task.file.file_path.removeprefix("file:"))
        rows = written.read().to_pydict()
        assert written.metadata.created_by.startswith("parquet-mr")
        assert (rows["id"], set(rows["day"])) == (sorted(rows["id"], reverse=True), {task.file.partition[0]})
        assert (task.file.sort_order_id, task.delete_files) == (table.sort_order().order_id, set())


@pytest.mark.parametrize("version", [1, 2])
def test_the_edge_values_of_every_type_are_kept(lake, java, version):
    name = f"sales.edges{version}"
    random = Random(version)
    types = [kind for kind in generate.primitives(2) if kind != "time"]
    scores = {
        "type": "map",
        "key-id": 50,
        "key": "string",
        "value-id": 51,
        "value": "double",
        "value-required": False,
    }
    columns = [field(number, f"c{number}", kind) for number, kind in enumerate([*types, scores], 2)]
    created = lake.create(name, schema(field(1, "id"), *columns), properties={"format-version": str(version)})
    for start in (0, 100):
        rows = generate.rows(random, created["schemas"][0], range(start, start + 60))
        java.run(lake, name, "append", rows=rows)
    before = sorted(java.run(lake, name, "rows"), key=json.dumps)
    assert compact(lake, name)["spark_files"] == 2
    assert sorted(java.run(lake, name, "rows"), key=json.dumps) == before
    assert java.run(lake, name, "misdescribed") == []


def test_a_table_on_s3_is_compacted(lake, minio):
    options = minio.options | {"delegation": "credentials", "s3.sts-endpoint": minio.url}
    body = {"name": "lake", "location": "s3://lake/connect", "options": options}
    ok(lake.http.post("/management/v1/warehouses", json=body))
    on_s3 = TestServer(lake.url, "lake")
    on_s3.catalog.create_namespace("sales")
    table = filled(on_s3, "orders")
    before = ids(table)
    assert compact(on_s3, table, lake)["spark_files"] == 6
    assert (ids(table), len(list(table.scan().plan_files()))) == (before, 2)


def test_a_table_that_promises_time_travel_is_compacted(lake, table):
    sla = terms(timeTravel="3d", appendOnly="true")
    lake.apply("- {name: id}", ".".join(table.name()), sla=sla, id=table.name()[-1])
    before = ids(table)
    assert compact(lake, table)["spark_files"] == 6
    assert (ids(table), list(table.refs()), len(table.snapshots())) == (before, ["main"], 4)
    assert stored(table) == referenced(table)


def test_a_name_stays_text(lake):
    table = filled(lake, "it's `a` ${env:HOME} \\n; --")
    assert compact(lake, table)["spark_files"] == 6


def test_files_of_an_earlier_spec_are_merged_by_the_worker(lake, table):
    table.update_spec().remove_field("day").commit()
    for _ in range(2):
        table.append(ROWS)
    before = ids(table)
    report = compact(lake, table)
    assert (report["files"], report["spark_files"], report["new_files"], ids(table)) == (8, 2, 3, before)


def test_a_type_that_spark_lacks_keeps_the_task_with_the_worker(lake, table):
    table.update_schema().union_by_name(pa.schema([("at", pa.time64("us"))])).commit()
    assert "spark_files" not in (report := compact(lake, table))
    assert report["new_files"] == 2


def test_an_append_during_the_rewrite_is_kept(lake, table, monkeypatch):
    expected = sorted(ids(table) + [1, 2, 3] * 2)

    def append(branch):
        table.refresh().append(ROWS)

    around_rewrite(monkeypatch, append, append)
    assert compact(lake, table)["new_files"] == 2
    assert (ids(table), len(list(table.scan().plan_files()))) == (expected, 6)


def test_a_delete_during_the_rewrite_stands(lake, table, monkeypatch):
    name = ".".join(table.name())
    around_rewrite(
        monkeypatch, after=lambda _: lake.duckdb().execute(f"DELETE FROM lake.{name} WHERE id = 1")
    )
    assert "Its commit stands" in compact(lake, table)
    assert 1 not in ids(table)
    assert stored(table) == referenced(table)


def test_the_branch_cannot_be_published(lake, table, monkeypatch):
    name = ".".join(table.name())
    main = table.current_snapshot()
    refused = []

    def publish(branch):
        assert "unverified copy" in lake.cli("table", "publish", name, "--from", branch).err
        head = table.refresh().refs()[branch].snapshot_id
        for call in (f"fast_forward('{name}', 'main', '{branch}')", f"cherrypick_snapshot('{name}', {head})"):
            with pytest.raises(SparkError):
                lake.container.spark.run(f"CALL default.system.{call}")
        refused.append(table.refresh().current_snapshot())

    around_rewrite(monkeypatch, publish, publish)
    before = ids(table)
    assert compact(lake, table)["new_files"] == 2
    assert (refused, ids(table)) == ([main, main], before)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("DELETE FROM {} WHERE id = 12", "would have 5 rows, and 6 were expected"),
        ("DELETE FROM {} WHERE day = 'tue'", "would have 0 rows, and 3 were expected"),
        ("INSERT INTO {} VALUES (12, 'mon', 'mmm')", "would have 7 rows, and 6 were expected"),
        ("INSERT INTO {} VALUES (12, 'wed', 'mmm')", "to a partition that it was not given"),
        ("UPDATE {} SET id = 13 WHERE id = 12", "column 'id' would change"),
        ("UPDATE {} SET note = 'mmb' WHERE id = 12", "a row would change"),
        ("UPDATE {} SET id = 23 - id WHERE id IN (11, 12)", "a row would change"),
    ],
)
def test_a_wrong_result_leaves_the_table_as_it_was(lake, table, monkeypatch, statement, reason):
    name = ".".join(table.name())
    around_rewrite(
        monkeypatch,
        after=lambda branch: lake.container.spark.run(statement.format(f"default.{name}.`branch_{branch}`")),
    )
    before = state(table)
    outcome = compact(lake, table)
    assert outcome.startswith("skipped: The table was left as it was, because")
    assert reason in outcome
    assert state(table) == before


def test_a_file_that_is_out_of_order_is_not_recorded_as_sorted(lake, java, table, monkeypatch):
    java.run(lake, ".".join(table.name()), "sort_by", column="id")
    run = SparkServer.run
    ascending = "'sort', sort_order => 'id ASC'"
    monkeypatch.setattr(SparkServer, "run", lambda self, text: run(self, text.replace("'sort'", ascending)))
    assert compact(lake, table)["spark_files"] == 6
    assert [task.file.sort_order_id for task in table.refresh().scan().plan_files()] == [None, None]


def test_a_file_of_the_table_that_spark_passes_off_as_new_is_not_deleted(lake, table, monkeypatch):
    def reset(branch):
        table.refresh().manage_snapshots().create_branch(
            table.current_snapshot().snapshot_id, branch
        ).commit()

    before = ids(table)
    around_rewrite(monkeypatch, after=reset)
    assert "which is not a new file of this table" in compact(lake, table)
    assert (ids(table), list(table.refs())) == (before, ["main"])


def test_a_failure_after_spark_has_committed_leaves_nothing_behind(lake, table, monkeypatch):
    around_rewrite(monkeypatch, after=lambda _: lake.container.spark.run("SELECT CAST('x' AS INT)"))
    before = state(table)
    assert compact(lake, table).startswith(
        "failed: The table was left as it was, because Spark failed with CAST_"
    )
    assert state(table) == before


def test_the_branch_of_a_worker_that_died_is_removed_by_the_next_compaction(lake, table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(staging, "remove", lambda context, branch: None)
        compact(lake, table)
    assert len(table.refresh().refs()) == 2
    before = ids(table)
    assert compact(lake, table)["new_files"] == 2
    assert (ids(table), list(table.refs()), len(table.snapshots())) == (before, ["main"], 4)
    assert stored(table) == referenced(table)


def test_a_rejected_result_does_not_start_the_policy_again(lake, table, monkeypatch):
    name = ".".join(table.name())
    branches = []

    def spoil(branch):
        branches.append(branch)
        lake.container.spark.run(f"DELETE FROM default.{name}.`branch_{branch}` WHERE day = 'tue'")

    around_rewrite(monkeypatch, after=spoil)
    # Iceberg's Java library cannot commit if the catalog's clock is a minute ahead, so the wait is short.
    policy = ("--task", "compact", "--least-files", 2, "--quiet-for", "2s")
    assert lake.cli("maintenance", "set", name, *policy).status == 0
    for _ in range(3):
        lake.clock.ahead += 3
        run_workers(lake)
    assert len(branches) == 1, lake.cli("table", "health", name).out


def test_an_error_quotes_no_value(lake, table, capfd, caplog):
    with pytest.raises(SparkError, match="CAST_INVALID_INPUT") as raised:
        lake.container.spark.run(
            f"SELECT CAST(note AS INT) FROM default.{'.'.join(table.name())} WHERE id = 2"
        )
    assert "mmm" not in "".join([*traceback.format_exception(raised.value), *capfd.readouterr(), caplog.text])


def test_a_statement_is_stopped_at_its_time_limit(lake):
    with pytest.raises(SparkError, match="Spark took more than"):
        replace(lake.container.spark, seconds=3).run("SELECT max(xxhash64(id)) FROM range(1000000000000)")
    assert replace(lake.container.spark, seconds=60).run("SELECT count(*) FROM range(5)") == (5,)


def test_statements_run_at_the_same_time(lake):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lake.container.spark.run, [f"SELECT {number}" for number in range(16)]))
    assert answers == [(number,) for number in range(16)]


def test_a_wrong_token_is_reported_as_such(lake):
    spark = replace(lake.container.spark, url=lake.container.spark.url.replace(TOKEN, "wrong"))
    with pytest.raises(SparkError, match=r"^Spark refused the login$"):
        spark.run("SELECT 1")


def test_the_doctor_names_a_warehouse_that_spark_lacks(lake, tmp_path):
    def finding(server):
        return next(finding for finding in doctor.examine(server.settings) if finding.check == "spark")

    with lakes.in_thread(tmp_path / "data", spark_url=lake.container.spark.url, workers=False) as other:
        assert finding(other).detail == f"version {pyspark.__version__} opens every warehouse"
        body = {"name": "unknown", "location": (tmp_path / "unknown").as_uri()}
        ok(other.http.post("/management/v1/warehouses", json=body))
        assert finding(other).detail.startswith("Spark needs a catalog named 'unknown'")
        assert not finding(other).ok


def test_spark_needs_the_write_privilege_to_compact(tmp_path, provider):
    spark = SparkConnect()
    login = {"credential": "engine:secret", "oauth2-server-uri": f"{provider.url}/token"}
    with (
        identity.secured(tmp_path, provider, spark_url=spark.url, spark_mib=0, workers=False) as lake,
        spark.serve(lake, "default", **login),
    ):
        lake.catalog.create_namespace("sales")
        table = filled(lake, "orders")
        before = state(table)
        lake.grant("read", "sales.orders", "engine")
        assert compact(lake, table).startswith("failed: The table was left as it was, because Spark failed")
        assert state(table) == before
        lake.grant("write", "sales.orders", "engine")
        assert compact(lake, table)["spark_files"] == 6


@pytest.mark.filterwarnings("ignore:.*RETRIES_EXCEEDED")
def test_a_spark_that_is_down_is_tried_again_and_holds_up_nothing_else(tmp_path, capfd, caplog):
    url = f"sc://127.0.0.1:{free_port()}/;token={TOKEN}"
    with lakes.in_thread(tmp_path, spark_url=url, spark_mib=0.005, workers=False) as lake:
        lake.catalog.create_namespace("sales")
        small = lake.catalog.create_table("sales.small", ROWS.schema)
        for _ in range(2):
            small.append(ROWS)
        assert compact(lake, small)["new_files"] == 1
        table = filled(lake, "orders")
        before = state(table)
        reason = "The table was left as it was, because Spark cannot be reached."
        assert (compact(lake, table), state(table)) == (f"failed: {reason}", before)
        logged = "".join(capfd.readouterr())
        assert TOKEN not in logged + caplog.text + json.dumps(lake.events())

        tasks = ("--task", "compact", "--task", "manifests")
        lake.cli("maintenance", "set", "sales.orders", *tasks, "--least-files", 2)
        lake.clock.ahead += 61
        run_workers(lake)
        recent = ok(lake.manage("GET", "tables/sales.orders/health"))["recent"]
        assert [(run["task"], run["state"]) for run in recent[:2]] == [
            ("manifests", "done"),
            ("compact", "failed"),
        ]
        lake.clock.ahead += 61  # the merge of manifests was a commit, which starts the policy once more
        run_workers(lake)
        with lake.container.database.read() as connection:
            (due,) = connection.scalars(select(jobs.c.due_at).where(jobs.c.kind == POLICY_JOB_KIND))
        assert due - lake.clock() == pytest.approx(SPARK_RETRY_SECONDS, abs=60)
