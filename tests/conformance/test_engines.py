"""Tests Spark, Trino and ClickHouse on PostgreSQL and MinIO, configured as in docs/guides/connect-an-engine.md."""

import json
import os
import subprocess
import sys
import time

import pyarrow as pa
import pytest
import trino
from pyiceberg.exceptions import ForbiddenError
from pyspark.sql import SparkSession

from lakepact_catalog.auth.access_control import ALLOW_CACHE_SECONDS
from tests.conformance.trino_server import Trino
from tests.support import identity, migration, people
from tests.support.appends import append_each
from tests.support.docs import snippet, snippets
from tests.support.lakes import Process, TestServer, ok
from tests.support.orders import terms
from tests.support.services import classpath, eventually

pytestmark = [pytest.mark.timeout(900), pytest.mark.java, pytest.mark.trino]

PROMISED = """
- {name: id, logicalType: integer, required: true}
- {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}
"""
QUARANTINING = terms(onViolation="quarantine")


@pytest.fixture(scope="module")
def lake(postgres, minio, provider, tmp_path_factory):
    with identity.secured(
        tmp_path_factory.mktemp("data"), provider, database_url=postgres.database()
    ) as root:
        for name, delegation in (("lake", "credentials"), ("signed", "signing")):
            options = minio.options | {"delegation": delegation, "s3.sts-endpoint": minio.url}
            ok(
                root.http.post(
                    "/management/v1/warehouses",
                    json={"name": name, "location": f"s3://lake/{name}", "options": options},
                )
            )
            lake = TestServer(root.url, name, root.token)
            lake.catalog.create_namespace("sales")
            for who in ("engine", "client:trino"):
                lake.grant("own", "namespace:sales", who)
        lake = TestServer(root.url, "lake", root.token)
        lake.user = lambda name: root.user(name, "lake")
        lake.settings = root.settings
        yield lake


def settings(engine, lake, minio, **more):
    keys = {"http://127.0.0.1:9000": minio.url}
    return snippet("docs/guides/connect-an-engine.md", engine, lake, **keys, **more)


@pytest.fixture(scope="module")
def session(lake, minio, provider, tmp_path_factory):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    login = {"ID:SECRET": "engine:secret", f"{lake.url}/catalog/v1/oauth/tokens": f"{provider.url}/token"}
    config = dict(line.split("=", 1) for line in settings("Spark", lake, minio, **login).splitlines())
    config |= {
        key.replace(".lake", ".signed"): "signed" if value == "lake" else value
        for key, value in config.items()
    }
    config |= {key.replace(".lake", ".planned"): value for key, value in config.items()}
    config["spark.sql.catalog.planned.scan-planning-mode"] = "server"
    config |= {
        "spark.driver.extraClassPath": classpath("spark"),
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    config |= {
        "spark.sql.defaultCatalog": "lake",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("spark")),
    }
    session = SparkSession.builder.master("local[1]").config(map=config).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def spark(session):
    return lambda sql: [tuple(row) for row in session.sql(sql).collect()]


@pytest.fixture(scope="module")
def trino_sql(lake, minio):
    secret = ok(lake.http.post("/management/v1/clients", json={"name": "trino"}))["client_secret"]
    with Trino(settings("Trino", lake, minio, **{"ID:SECRET": f"trino:{secret}"})) as server:
        yield server.as_user("test")


def scan_once_scheduled(trino_sql, table):
    """Returns None while Trino has no node for the catalog, which lasts up to five seconds after its start."""
    try:
        return trino_sql(f"SELECT * FROM {table}")
    except trino.exceptions.TrinoQueryError as error:
        if error.error_name != "NO_NODES_AVAILABLE":
            raise
        return None


def merge(table, rows):
    return f"""MERGE INTO {table} t USING (SELECT * FROM (VALUES {rows}) AS v(id, amount)) s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET amount = s.amount WHEN NOT MATCHED THEN INSERT (id, amount) VALUES (s.id, s.amount)"""


@pytest.mark.parametrize("version", [2, 3])
def test_spark_writes_branches_and_rolls_back_under_a_contract(lake, spark, version):
    table = f"sales.spark{version}"
    properties = f"'format-version'='{version}', 'write.merge.mode'='merge-on-read', 'write.delete.mode'='merge-on-read'"
    columns = "id bigint, amount double, note string"
    spark(f"CREATE TABLE {table} ({columns}) PARTITIONED BY (bucket(1, id)) TBLPROPERTIES ({properties})")
    spark(f"INSERT INTO {table} VALUES (1, 1.0, 'a'), (2, -2.0, 'b'), (3, 3.0, 'c')")
    dirty = lake.load(table)["metadata"]["current-snapshot-id"]
    spark(merge(table, "(2, 2.0), (4, 4.0)"))  # the negative amount stays in its file, under a delete
    clean = lake.load(table)["metadata"]["current-snapshot-id"]
    assert (
        lake.apply(PROMISED.replace("required", "unique: true, required"), table, id=table)["warnings"] == []
    )
    for statement in (
        f"ALTER TABLE {table} ADD COLUMN coupon string",
        f"ALTER TABLE {table} RENAME COLUMN note TO remark",
        f"ALTER TABLE {table} ADD PARTITION FIELD coupon",
        f"ALTER TABLE {table} WRITE ORDERED BY id",
        f"DELETE FROM {table} WHERE id = 3",
        f"ALTER TABLE {table} CREATE BRANCH audit",
        f"INSERT INTO {table}.branch_audit VALUES (NULL, 5.0, 'e', NULL)",
    ):
        spark(statement)
    for statement, message in (
        (
            f"ALTER TABLE {table} DROP COLUMN amount",
            f"Dropping column 'amount' of {table} breaks contract '{table}' 1.0.0",
        ),
        (merge(table, "(1, -1.0)"), "value-too-small"),
        (f"CALL system.fast_forward('{table}', 'main', 'audit')", "null-values"),
        (
            f"CALL system.cherrypick_snapshot('{table}', {lake.load(table)['metadata']['refs']['audit']['snapshot-id']})",
            "null-values",
        ),
        (f"CALL system.rollback_to_snapshot('{table}', {dirty})", "value-too-small"),
        (f"CREATE OR REPLACE TABLE {table} AS SELECT 1L AS id", "column-dropped"),
        (f"DROP TABLE {table} PURGE", "table-dropped"),
    ):
        with pytest.raises(Exception, match=message):
            spark(statement)
    spark(f"CALL system.rollback_to_snapshot('{table}', {clean})")
    spark(f"CALL system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))")
    assert spark(f"SELECT id, amount FROM {table} ORDER BY id") == [(1, 1.0), (2, 2.0), (3, 3.0), (4, 4.0)]
    spark(f"CREATE OR REPLACE TABLE {table} AS SELECT 9L AS id, 9.0D AS amount, 7 AS remark")
    assert spark(f"SELECT * FROM {table}") == [(9, 9.0, 7)]


def test_spark_works_through_remote_signing(spark):
    spark("CREATE TABLE signed.sales.t AS SELECT 1L AS id")
    spark("INSERT INTO signed.sales.t VALUES (2)")
    assert spark("SELECT sum(id) FROM signed.sales.t") == [(3,)]


def test_impact_lists_the_readers_of_three_engines_and_the_columns_that_spark_read(lake, spark):
    rows = pa.table({"id": [1], "amount": [1.0], "note": ["x"]})
    lake.catalog.create_table("sales.read", rows.schema).append(rows)
    for name in ("alice", "bob"):
        lake.grant("read", "sales.read", name)
    lake.user("alice").catalog.load_table("sales.read").scan().to_arrow()
    lake.user("bob").duckdb().execute("FROM lake.sales.read").fetchall()
    spark("SELECT amount FROM sales.read WHERE id = 1")

    def readers():
        found = ok(lake.manage("GET", "impact/sales.read.note"))["dependents"]
        return {
            each["name"]: (each["detail"].partition(";")[0], each["columns"], each["affected"])
            for each in found
        }

    eventually(lambda: readers()["engine"][1])
    assert [readers()[each] for each in ("alice", "bob", "engine")] == [
        ("pyiceberg", None, "unknown"),
        ("duckdb", None, "unknown"),
        ("spark", ["id", "amount"], "no"),
    ]


def test_spark_reads_the_same_rows_through_maintenance_and_planned_scans(lake, spark, minio):
    spark("CREATE TABLE sales.small (id bigint) TBLPROPERTIES ('write.delete.mode'='merge-on-read')")
    append_each(
        lake, "sales.small", (pa.table({"id": [2 * n, 2 * n + 1]}) for n in range(1000)), minio.options
    )
    spark("DELETE FROM sales.small WHERE id IN (3, 1000)")
    expected = [(each,) for each in range(2000) if each not in (3, 1000)]
    for task in ("", "compact", "manifests", "expire", "metadata", "orphans"):
        if task:
            age = ["--older-than", "0"] * (task == "expire")
            assert (
                lake.cli("table", "maintain", "sales.small", "--task", task, "-w", "lake", *age).status == 0
            )
        for catalog in ("lake", "planned"):
            assert spark(f"SELECT id FROM {catalog}.sales.small WHERE id >= 0 ORDER BY id") == expected
    assert spark("SELECT count(*) FROM sales.small.files") == [(1,)]
    spark("INSERT INTO sales.small VALUES (-1)")
    assert spark("SELECT min(id) FROM sales.small") == [(-1,)]


def test_contracts_apply_to_spark_views_and_variant_columns(lake, spark):
    row = """SELECT 1L AS id, 2.0D AS amount, parse_json('{"a": 5}') AS v"""
    spark(f"CREATE TABLE sales.raw TBLPROPERTIES ('format-version'='3') AS {row}")
    lake.apply(PROMISED + "\n- {name: v, required: true}", "sales.raw", id="raw")
    spark("INSERT INTO sales.raw SELECT * FROM sales.raw")
    with pytest.raises(Exception, match="null-values"):
        spark("INSERT INTO sales.raw SELECT 1, 1, NULL")
    spark("CREATE VIEW sales.recent AS SELECT id, amount FROM sales.raw")
    lake.apply("- {name: amount}", "sales.recent", id="recent")
    spark(
        "CREATE OR REPLACE VIEW sales.recent AS SELECT amount, variant_get(v, '$.a', 'int') AS a FROM sales.raw"
    )
    assert spark("SELECT * FROM sales.recent") == [(2.0, 5)] * 2
    with pytest.raises(Exception, match="column-dropped"):
        spark("CREATE OR REPLACE VIEW sales.recent AS SELECT id FROM sales.raw")


def test_trino_and_spark_read_each_other_and_trino_shows_a_refusal(lake, spark, trino_sql):
    spark("CREATE TABLE sales.by_spark AS SELECT 1L AS id, 1.0D AS amount")
    assert eventually(lambda: scan_once_scheduled(trino_sql, "sales.by_spark")) == [(1, 1.0)]
    trino_sql("CREATE TABLE sales.by_trino AS SELECT * FROM sales.by_spark")
    lake.apply(PROMISED, "sales.by_trino", id="by_trino")
    trino_sql("INSERT INTO sales.by_trino VALUES (2, 2.0), (3, 3.0)")
    trino_sql(merge("sales.by_trino", "(2, 5.0), (4, 4.0)"))
    trino_sql("ALTER TABLE sales.by_trino ADD COLUMN note varchar")
    assert spark("SELECT id, amount FROM sales.by_trino ORDER BY id") == [
        (1, 1.0),
        (2, 5.0),
        (3, 3.0),
        (4, 4.0),
    ]
    for statement, message in (
        (
            "ALTER TABLE sales.by_trino DROP COLUMN amount",
            "Dropping column 'amount' of sales.by_trino breaks contract",
        ),
        ("INSERT INTO sales.by_trino VALUES (NULL, 1.0, 'x')", "null-values"),
    ):
        with pytest.raises(trino.exceptions.TrinoQueryError) as refusal:
            trino_sql(statement)
        assert message in refusal.value.message
    with pytest.raises(trino.exceptions.TrinoQueryError, match="Failed to drop table") as refusal:
        trino_sql("DROP TABLE sales.by_trino")
    assert "table-dropped" in refusal.value.failure_info["cause"]["message"]
    assert trino_sql("SELECT count(*) FROM sales.by_trino") == [(4,)]


def test_compaction_preserves_nan_for_spark_and_a_null_struct_is_refused(lake, spark):
    table = "sales.edges"
    spark(f"CREATE TABLE {table} (x double, place struct<lat: double, lon: double>)")
    for value in ("1.0", "double('NaN')", "2.0"):
        spark(f"INSERT INTO {table} VALUES ({value}, named_struct('lat', 1.0, 'lon', 1.0))")
    lake.apply("- {name: place, required: true}", table, id=table)
    with pytest.raises(Exception, match="null-values"):
        spark(f"INSERT INTO {table} VALUES (3.0, NULL)")
    assert lake.cli("table", "maintain", table, "--task", "compact", "-w", "lake").status == 0
    spark(f"REFRESH TABLE {table}")
    spark(f"DELETE FROM {table} WHERE x < 50")
    assert spark(f"SELECT isnan(x) FROM {table}") == [(True,)]


def test_server_side_planning_for_spark_handles_schema_changes_and_infinity(spark):
    table = "sales.altered"
    spark(f"CREATE TABLE {table} (v int, v2 int, f double)")
    spark(f"INSERT INTO {table} VALUES (1, 100, double('inf'))")
    for change in ("DROP COLUMN v", "RENAME COLUMN v2 TO v", "ADD COLUMN z int"):
        spark(f"ALTER TABLE {table} {change}")
    for condition in ("v = 100", "f = double('inf')", "z IS NULL"):
        assert spark(f"SELECT v, z FROM planned.{table} WHERE {condition}") == [(100, None)]


def read(spark, table):
    return spark(f"SELECT id, amount FROM {table} ORDER BY id")


@pytest.mark.parametrize("partitioning", ["", "PARTITIONED BY (bucket(2, id), days(at))"])
def test_sparks_appends_are_quarantined_while_it_merges_manifests(lake, spark, partitioning):
    table = f"sales.merged_{bool(partitioning):d}"
    merging = "TBLPROPERTIES ('commit.manifest.min-count-to-merge'='2')"
    spark(f"CREATE TABLE {table} (id bigint, amount double, at timestamp) {partitioning} {merging}")
    lake.apply(PROMISED, table, id=table, sla=QUARANTINING)
    sent = []
    for amounts in ((1, -2, 3), (4, 5), (-6, -7), (8, -9, 10), (-11,), (12,)):
        batch = list(enumerate(amounts, start=len(sent) + 1))
        values = ", ".join(f"({id}, {amount}, timestamp '2026-01-0{id % 2 + 1}')" for id, amount in batch)
        spark(f"INSERT INTO {table} VALUES {values}")
        sent += batch
        assert read(spark, table) == [(id, amount) for id, amount in sent if amount >= 0]
        assert read(spark, f"{table}__quarantine") == [(id, amount) for id, amount in sent if amount < 0]
    assert spark(f"SELECT count(*) FROM {table}.manifests") == [(1,)]
    assert spark(f"SELECT id FROM {table} WHERE at = timestamp '2026-01-02' ORDER BY id") == [
        (1,),
        (3,),
        (5,),
    ]
    spark(f"CALL system.expire_snapshots('{table}', timestamp '2999-01-01')")
    assert spark(f"SELECT count(*) FROM {table}.snapshots") == [(1,)]
    assert [id for id, _ in read(spark, table)] == [1, 3, 4, 5, 8, 10, 12]


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_spark_repairs_the_quarantined_rows_of_a_create_table_as_for_replay(lake, spark, mode):
    table = f"sales.{mode.replace('-', '_')}"
    quarantine = f"{table}__quarantine"
    lake.apply(PROMISED, table, id=table, sla=QUARANTINING)
    spark(f"CREATE TABLE {table} AS SELECT id, double(if(id = 1, id, -id)) AS amount FROM range(1, 5)")
    assert (read(spark, table), read(spark, quarantine)) == ([(1, 1)], [(2, -2), (3, -3), (4, -4)])

    spark(
        f"ALTER TABLE {quarantine} SET TBLPROPERTIES ('write.update.mode'='{mode}', 'write.merge.mode'='{mode}')"
    )
    spark(f"UPDATE {quarantine} SET amount = -amount WHERE id = 2 AND _lakepact_rule = 'value-too-small'")
    spark(
        f"""MERGE INTO {quarantine} q USING (SELECT 3 AS id, 30 AS amount) fixed ON q.id = fixed.id
        WHEN MATCHED THEN UPDATE SET amount = fixed.amount"""
    )
    for moved in (2, 0):
        assert lake.cli("table", "replay", table, "-w", "lake", "--json").json["rows_replayed"] == moved
        assert (read(spark, table), read(spark, quarantine)) == ([(1, 1), (2, 2), (3, 30)], [(4, -4)])

    spark(f"ALTER TABLE {table} SET TBLPROPERTIES ('write.merge.mode'='{mode}')")
    with pytest.raises(Exception, match="value-too-small"):
        spark(merge(table, "(1, -1.0), (5, 5.0)"))
    assert (read(spark, table), read(spark, quarantine)) == ([(1, 1), (2, 2), (3, 30)], [(4, -4)])


def test_a_bad_row_that_an_override_let_in_does_not_block_sparks_delete_or_compaction(lake, spark):
    table = "sales.overridden"
    spark(f"CREATE TABLE {table} AS SELECT 1L AS id, 1.0D AS amount")
    lake.apply(PROMISED, table, id=table)
    lake.step("override", table, reason="An emergency.")
    spark(f"INSERT INTO {table} VALUES (2, -2.0), (3, 3.0), (4, 4.0)")
    spark(f"DELETE FROM {table} WHERE id = 3")
    assert spark(f"SELECT content, record_count FROM {table}.files ORDER BY 2") == [(0, 1), (0, 2)]
    spark(f"CALL system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))")
    assert spark(f"SELECT count(*) FROM {table}.files") == [(1,)]
    with pytest.raises(Exception, match="value-too-small"):
        spark(f"INSERT INTO {table} VALUES (2, -2.0)")
    assert read(spark, table) == [(1, 1), (2, -2), (4, 4)]


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_sparks_incremental_read_of_a_published_branch_gives_its_net_result(lake, spark, session, mode):
    table = f"sales.published_{mode.replace('-', '_')}"
    spark(
        f"CREATE TABLE {table} TBLPROPERTIES ('write.delete.mode'='{mode}') AS SELECT 1L AS id, 1.0D AS amount"
    )
    lake.apply(PROMISED, table, id=table)
    start = lake.load(table)["metadata"]["current-snapshot-id"]
    spark(f"ALTER TABLE {table} CREATE BRANCH audit")
    spark(f"INSERT INTO {table}.branch_audit VALUES (2, 5.0), (3, -1.0)")
    spark(f"DELETE FROM {table}.branch_audit WHERE amount < 0")
    assert lake.cli("table", "publish", table, "--from", "audit", "-w", "lake").status == 0

    added = session.read.format("iceberg").option("start-snapshot-id", start).load(table)
    assert [tuple(row) for row in added.collect()] == [(2, 5)]
    spark(f"ALTER TABLE {table} DROP BRANCH audit")
    ((deleted_data_files, *_),) = spark(f"CALL system.expire_snapshots('{table}', timestamp '2999-01-01')")
    assert deleted_data_files > 0
    assert spark(f"SELECT count(*) FROM {table}.snapshots") == [(1,)]
    assert read(spark, table) == [(1, 1), (2, 5)]


def test_no_query_fails_while_a_column_is_renamed_and_another_is_widened(lake, spark, trino_sql, monkeypatch):
    """Spark reads the view, because Trino reads only views in its own dialect."""
    monkeypatch.setenv("LAKEPACT_WAREHOUSE", lake.warehouse)

    def reader(engine):
        return lambda name, columns: engine(f"SELECT {', '.join(columns)} FROM {name}")

    migration.follow_guide(lake, spark, finance=reader(spark), ml=reader(trino_sql), view=reader(spark))


def test_trino_uses_vended_credentials_for_views_updates_and_compaction(lake, spark, trino_sql, minio):
    assert minio.secret not in settings("Trino", lake, minio)
    table = "sales.tended"
    trino_sql(f"CREATE TABLE {table} (id bigint, amount double) WITH (partitioning = ARRAY['bucket(id, 2)'])")
    lake.apply(PROMISED, table, id=table)
    eventually(lambda: scan_once_scheduled(trino_sql, table) is not None)
    for values in ("(1, 1.0), (2, 2.0)", "(3, 3.0), (4, 4.0)"):
        trino_sql(f"INSERT INTO {table} VALUES {values}")
    trino_sql(f"UPDATE {table} SET amount = 9 WHERE id = 1")
    trino_sql(f"DELETE FROM {table} WHERE id = 2")
    with pytest.raises(trino.exceptions.TrinoQueryError, match="value-too-small"):
        trino_sql(f"UPDATE {table} SET amount = -1 WHERE id = 3")
    trino_sql(f"ALTER TABLE {table} EXECUTE optimize")
    trino_sql(f"CREATE VIEW sales.tended_view AS SELECT id, amount FROM {table}")
    assert read(trino_sql, "sales.tended_view") == read(spark, table) == [(1, 9), (3, 3), (4, 4)]


@pytest.fixture(scope="module")
def guarded(lake, minio, certificates):
    """A Trino whose OPA plug-in is set up as the guide shows. It asks a second server, which has TLS."""
    secret = ok(lake.http.post("/management/v1/clients", json={"name": "guarded"}))["client_secret"]
    lake.grant("own", "namespace:sales", "client:guarded")
    lake.grant("impersonate", "server", "client:guarded")
    shared = {"database_url": lake.settings.database(), "secret_key": lake.settings.secret_keys()[0]}
    with Process(workers=False, tls_cert=certificates / "server.pem", **shared) as second:
        replacements = {"user=trino": "user=guarded", "SECRET": secret}
        replacements["lakepact.example.com:8181"] = f"127.0.0.1:{second.port}"
        access_control = snippet(
            "docs/guides/grant-access.md", "Let Trino ask Lakepact", lake, **replacements
        )
        access_control += f"opa.http-client.trust-store-path={certificates / 'ca.pem'}\n"
        catalog = settings("Trino", lake, minio, **{"ID:SECRET": f"guarded:{secret}"})
        with Trino(f"{catalog}iceberg.metadata-cache.enabled=false\n", access_control) as server:
            yield server


def reach_every_server():
    time.sleep(ALLOW_CACHE_SECONDS)


def test_trinos_opa_plug_in_lets_each_user_read_only_what_is_granted(lake, spark, guarded):
    for name in ("granted", "withheld"):
        spark(f"CREATE TABLE sales.{name} AS SELECT 1L AS id")
    lake.grant("read", "sales.granted", "dora")
    dora = guarded.as_user("dora")
    assert eventually(lambda: scan_once_scheduled(dora, "sales.granted")) == [(1,)]
    assert dora("SHOW TABLES FROM sales") == [("granted",)]
    for statement in ("SELECT * FROM sales.withheld", "INSERT INTO sales.granted VALUES (2)"):
        with pytest.raises(trino.exceptions.TrinoUserError, match="Access Denied"):
            dora(statement)


def test_trino_shows_two_users_different_rows_and_masked_values(lake, guarded):
    name = "sales.people"
    odd_region = "x') OR true OR ('\\ \"é"
    table = people.create(lake, name)
    table.append(people.people((4, odd_region)))
    lake.apply(people.PROMISED, name, id=name)
    policies = people.client(lake).policies
    policies.mask("pii", tags="classification=pii", method="last4", exempt="bob")
    policies.filter("regions", columns=f"{name}.region", allow={"alice": "EU", "bob": ["US", odd_region]})
    for user, privilege in (("alice", "read"), ("bob", "read"), ("cy", "read"), ("olga", "own")):
        lake.grant(privilege, name, user)
    alice, bob, cy, olga = map(guarded.as_user, ("alice", "bob", "cy", "olga"))
    everything = f"SELECT * FROM {name} ORDER BY id"
    reach_every_server()

    assert len(eventually(lambda: scan_once_scheduled(olga, name))) == 4
    assert (
        alice(everything)
        == alice(everything.replace(name, f"{name}__v1"))
        == [(1, "****.org", "EU"), (3, "****.org", "EU")]
    )
    assert bob(everything) == [(2, "hush2@example.org", "US"), (4, "hush4@example.org", odd_region)]
    assert cy(everything) == alice(f"SELECT * FROM {name} WHERE email LIKE 'hush%'") == []
    assert "hush" not in str(alice(f"SHOW STATS FOR {name}") + alice(f"EXPLAIN ANALYZE {everything}"))
    for source in ('* FROM sales."people$files"', '* FROM sales."people$partitions"', f'"$path" FROM {name}'):
        with pytest.raises(trino.exceptions.TrinoUserError, match="Access Denied"):
            alice(f"SELECT {source}")
    with pytest.raises(ForbiddenError, match="Query it through Trino"):
        lake.user("alice").catalog.load_table(name)

    policies.mask("ids", columns=f"{name}.id", exempt="bob")
    reach_every_server()
    bounds = [
        next(row[-2:] for row in user(f"SHOW STATS FOR {name}") if row[0] == "id") for user in (olga, alice)
    ]
    assert bounds == [("1", "4"), (None, None)]

    for method in ("null", "redact", "hash", "last4"):
        policies.mask("pii", tags="classification=pii", columns=f"{name}.region", method=method)
        reach_every_server()
        previewed = people.client(lake.user("bob")).tables.preview(
            name, "SELECT email, region FROM t ORDER BY id"
        )
        assert bob(f"SELECT email, region FROM {name} ORDER BY id") == list(map(tuple, previewed.rows))


def test_trino_does_not_read_another_tables_file_through_a_table_of_ones_own(lake, guarded):
    source = people.create(lake, "sales.source")
    own = lake.catalog.create_table("sales.own", people.ROWS.schema)
    with own.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(next(iter(source.scan().plan_files())).file)
    lake.grant("own", "sales.own", "carol")
    assert eventually(lambda: scan_once_scheduled(guarded.as_user("root"), "sales.source"))
    with pytest.raises(trino.exceptions.TrinoQueryError, match=r"(?i)failed to|error opening"):
        guarded.as_user("carol")("SELECT * FROM sales.own")


def test_time_travel_in_trino_shows_a_renamed_column_masked(lake, guarded):
    name = "sales.renamed_people"
    table = people.create(lake, name)
    policies = people.client(lake).policies
    policies.mask("contacts", columns=f"{name}.email")
    policies.filter("first", columns=f"{name}.id", allow={"alice": "1"})
    table.update_schema().rename_column("email", 'Con"tact').commit()
    lake.grant("read", name, "alice")
    alice = guarded.as_user("alice")
    reach_every_server()
    assert eventually(lambda: scan_once_scheduled(alice, name)) == [(1, None, "EU")]
    assert alice(f"SELECT email FROM {name} FOR VERSION AS OF {table.current_snapshot().snapshot_id}") == [
        (None,)
    ]
    policies.mask("contacts", columns=f'{name}."Con""tact"', method="last4")
    reach_every_server()
    assert alice(f"SELECT * FROM {name}") == [(1, "****.org", "EU")]


# It has a process of its own, because chdb brings its own copies of Arrow and of the allocator.
CLICKHOUSE = """
import sys
from chdb.session import Session
session = Session()
session.query(sys.argv[1])
print(session.query(sys.argv[2], "JSONCompactEachRow"), end="")
"""


def test_clickhouse_reads_what_spark_and_pyiceberg_wrote_and_only_what_is_granted(
    lake, spark, minio, tmp_path
):
    secret = ok(lake.http.post("/management/v1/clients", json={"name": "clickhouse"}))["client_secret"]
    replacements = {
        "ID:SECRET": f"clickhouse:{secret}",
        "http://127.0.0.1:9000": minio.url,
        "sales.orders": "sales.clicks",
    }
    attach, total = snippets("docs/guides/connect-an-engine.md", "ClickHouse", lake, **replacements)

    def clickhouse(sql):
        command = [sys.executable, "-c", CLICKHOUSE, attach, sql]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
        if ran.returncode:
            raise RuntimeError(ran.stderr[-2000:])
        return [tuple(json.loads(line)) for line in ran.stdout.splitlines()]

    table = "sales.clicks"
    columns = "id bigint, amount double, note string"
    spark(f"CREATE TABLE {table} ({columns}) TBLPROPERTIES ('write.delete.mode'='merge-on-read')")
    spark("CREATE TABLE sales.private AS SELECT 1L AS id")
    lake.apply(PROMISED, table, id=table, sla=QUARANTINING)
    lake.grant("read", table, "client:clickhouse")
    spark(f"INSERT INTO {table} VALUES (1, 1.5, 'a'), (2, 2.0, 'b'), (3, -3.0, 'quarantined')")
    lake.catalog.load_table(table).append(pa.table({"id": [4], "amount": [4.0], "note": ["d"]}))
    spark(f"DELETE FROM {table} WHERE id = 2")
    spark(f"ALTER TABLE {table} RENAME COLUMN note TO remark")

    assert clickhouse(total) == [(2, 5.5)]
    assert lake.cli("table", "maintain", table, "--task", "compact", "-w", "lake").status == 0
    assert clickhouse(f"SELECT id, remark FROM lake.`{table}` ORDER BY id") == [(1, "a"), (4, "d")]
    assert (table,) in (listed := clickhouse("SHOW TABLES FROM lake"))
    assert ("sales.private",) not in listed
    with pytest.raises(RuntimeError, match=r"sales\.private"):
        clickhouse("SELECT * FROM lake.`sales.private`")
