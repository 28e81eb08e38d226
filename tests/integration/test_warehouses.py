"""Tests warehouses, their storage and secrets, and outages of storage or the database."""

import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from sqlalchemy import text

from lakepact_iceberg.io import locations
from tests.support import lakes, services
from tests.support.lakes import TestServer, error, new_snapshot, ok, violated_rules
from tests.support.services import eventually


def create(lake, location, options=None, name="second", **more):
    return lake.http.post(
        "/management/v1/warehouses",
        json={"name": name, "location": location, "options": options or {}, **more},
    )


@pytest.mark.parametrize(("is_on_drive", "file_io"), [(True, "FsspecFileIO"), (False, "PyArrowFileIO")])
def test_pyiceberg_uses_fsspec_on_a_windows_drive_and_duckdb_still_reads(
    sqlite_server, is_on_drive, file_io, monkeypatch
):
    monkeypatch.setattr(locations, "is_on_drive", lambda _: is_on_drive)
    lake = TestServer(sqlite_server.url)
    lake.catalog.create_namespace("drive")
    rows = pa.table({"v": [1]})
    table = lake.catalog.create_table("drive.t", rows.schema)
    table.append(rows)
    assert type(table.io).__name__ == file_io
    assert lake.duckdb().execute("SELECT v FROM lake.drive.t").fetchall() == [(1,)]


def test_warehouses_are_grouped_in_projects_and_isolated(lake, tmp_path):
    assert lake.cli("project", "create", "finance").status == 0
    assert (
        lake.cli(
            "warehouse", "create", "Ledger", "--location", tmp_path / "ledger", "--project", "finance"
        ).status
        == 0
    )
    listed = lake.cli("warehouse", "list", "--json").json
    assert [(each["name"], each["project"]) for each in listed] == [
        ("default", "default"),
        ("Ledger", "finance"),
    ]
    lake.create()
    lake.apply()
    ledger = TestServer(lake.url, "ledger")
    ledger.create()
    ledger.catalog.drop_table("sales.orders")
    assert "not empty" in lake.cli("warehouse", "delete", "ledger").err
    assert "not empty" in lake.cli("project", "delete", "finance").err
    ledger.catalog.drop_namespace("sales")
    assert "dropped tables" in lake.cli("warehouse", "delete", "ledger").err
    lake.cli("table", "purge", "sales.orders", "-w", "ledger")
    assert (
        lake.cli("warehouse", "delete", "ledger").status
        == lake.cli("project", "delete", "finance").status
        == 0
    )
    kinds = [each["type"].removeprefix("lakepact.") for each in lake.events("warehouse.*", "project.*")]
    assert kinds == ["project.created", "warehouse.created", "warehouse.dropped", "project.dropped"]


def test_a_warehouse_needs_a_valid_unique_name_and_location(sqlite_server, tmp_path):
    assert "overlaps warehouse default" in error(
        create(sqlite_server, f"{sqlite_server.data}/warehouse/inner"), 400
    )
    assert "overlaps warehouse default" in error(create(sqlite_server, str(tmp_path)), 400)
    assert "already exists" in error(create(sqlite_server, f"{tmp_path}/x", name="DEFAULT"), 409)
    assert "routes use that word" in error(create(sqlite_server, f"{tmp_path}/x", name="namespaces"), 400)
    assert "starts with" in error(create(sqlite_server, "ftp://host/x"), 400)
    assert "not an option" in error(create(sqlite_server, f"{tmp_path}/x", {"s3.region": "x"}), 400)


def test_client_paths_cannot_leave_the_warehouse_or_overlap_another_table(lake, tmp_path):
    root = lake.data / "warehouse"
    neighbour = lake.create("sales.neighbour", location=f"file://{root}/a/orders")["location"]
    (root / "link").symlink_to(tmp_path)
    own = lake.create(location=f"file:{root}/a/orders2/")
    for bad in (
        f"file://{tmp_path}/outside",
        f"file://{root}",
        f"file://{root}2/t",
        f"file://{root}/x/../../t",
        f"file://{root}/x/%2e%2E/t",
        f"file://{root}/link/t",
        f"file://elsewhere{root}/t",
        "s3://bucket/t",
        "relative/t",
        neighbour,
        f"FILE:{root}/a/orders/inner",
        f"{root}/a",
    ):
        error(lake.try_create("sales.other", location=bad), 400)
        error(lake.try_create("sales.other", location=bad, **{"stage-create": True}), 400)
        error(lake.commit([{"action": "set-location", "location": bad}]), 400)
        for key in ("write.data.path", "write.metadata.path"):
            error(lake.commit([{"action": "set-properties", "updates": {key: bad}}]), 400)
        error(lake.commit(new_snapshot(own, **{"manifest-list": f"{bad}/list.avro"})), 400)
    for file in (lake.load("sales.neighbour")["metadata-location"], "/etc/hostname"):
        error(
            lake.iceberg("POST", "namespaces/sales/register", {"name": "twin", "metadata-location": file}),
            400,
        )
    assert lake.load()["metadata"] == own


def test_a_moved_tables_old_location_stays_reserved(sqlite_server):
    old = sqlite_server.create()["location"]
    ok(sqlite_server.commit([{"action": "set-location", "location": f"{sqlite_server.data}/warehouse/new"}]))
    assert "overlaps" in error(sqlite_server.try_create("sales.other", location=old), 400)


@pytest.mark.parametrize("store", [services.Minio, services.Azurite, services.Gcs])
def test_each_object_store_supports_create_commit_and_load(store, tmp_path):
    with store() as running:
        with lakes.in_thread(tmp_path) as lake:
            ok(create(lake, f"{running.location}/warehouse", running.options))
            second = TestServer(lake.url, "second")
            second.create()
            written = second.write()
        with lakes.in_thread(tmp_path) as lake:  # with nothing cached
            assert TestServer(lake.url, "second").load()["metadata"] == written


def test_data_on_s3_is_written_checked_and_purged(sqlite_server, minio):
    ok(create(sqlite_server, f"s3://lake/{uuid.uuid4()}", minio.options))
    second = TestServer(sqlite_server.url, "second")
    catalog, rows = second.pyiceberg(**minio.keys), pa.table({"city": ["São Paulo/100%"], "code": ["ab"]})
    catalog.create_namespace("sales")
    table = catalog.create_table("sales.orders", rows.schema)
    table.update_spec().add_identity("city").commit()
    second.apply("- {name: code, logicalType: string, logicalTypeOptions: {maxLength: 2}}")
    table.append(rows)
    with pytest.raises(Exception, match="value-too-long"):
        table.append(pa.table({"city": ["São Paulo/100%"], "code": ["abc"]}))
    assert violated_rules(second.iceberg("DELETE", second.path("sales.orders"))) == ["table-dropped"]
    (file,) = (task.file.file_path for task in table.scan().plan_files())
    second.step("terminate")
    catalog.purge_table("sales.orders")
    ok(second.manage("POST", "dropped/sales.orders/purge"))
    assert not table.io.new_input(file).exists()


def test_storage_is_checked_and_its_secrets_are_never_shown(lake, minio, monkeypatch):
    location = f"s3://lake/{uuid.uuid4()}"
    wrong = error(create(lake, location, minio.options | {"s3.secret-access-key": "not-the-secret"}), 400)
    assert "did not pass" in wrong
    assert "not-the-secret" not in wrong
    assert "did not pass" in error(create(lake, "s3://no-such-bucket/x", minio.options), 400)
    shown = [
        ok(create(lake, location, minio.options)),
        ok(TestServer(lake.url, "second").try_create()),
        lake.events(),
    ]
    with lake.container.database.read() as connection:
        shown.append(connection.execute(text("SELECT * FROM warehouses")).all())
    assert minio.secret not in str(shown)
    assert shown[1]["config"]["s3.endpoint"] == minio.url

    monkeypatch.setenv("LAKEPACT_STORAGE_KEY", minio.secret)
    assert (
        lake.cli(
            "warehouse", "update", "second", "-o", "s3.secret-access-key=env:LAKEPACT_STORAGE_KEY"
        ).status
        == 0
    )
    TestServer(lake.url, "second").write()
    for option, cause in (
        ("s3.session-token=env:HOME", "must start with LAKEPACT_STORAGE_"),
        ("s3.session-token=file:/run/secrets/../../etc/hostname", "must be in /run/secrets"),
        (f"s3.endpoint={lake.url}", "Give the secrets again"),
    ):
        assert cause in lake.cli("warehouse", "update", "second", "-o", option).err


def test_concurrent_updates_of_a_warehouse_are_all_kept(lake, minio):
    ok(create(lake, f"s3://lake/{uuid.uuid4()}", minio.options))
    changes = {"s3.path-style-access": "true", "s3.sts-role-arn": "arn:x", "use-server-identity": "false"}

    def update(server, name, value):
        return ok(server.http.patch("/management/v1/warehouses/second", json={"options": {name: value}}))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: update(lake, name, changes[name]), changes))
    assert changes.items() <= ok(lake.http.get("/management/v1/warehouses/second"))["options"].items()

    with lakes.in_thread(
        lake.data, database_url=lake.container.database.engine.url.render_as_string()
    ) as other:
        ok(other.http.get("/management/v1/warehouses/second"))  # which it now has in its cache
        update(lake, "s3.sts-role-arn", "arn:y")
        assert update(other, "use-server-identity", None)["options"]["s3.sts-role-arn"] == "arn:y"


def test_the_servers_credentials_are_never_used_by_default(sqlite_server, monkeypatch):
    for name in ("S3Store", "GCSStore", "AzureStore"):
        monkeypatch.setattr(f"obstore.store.{name}", None)  # so that nothing is called, even if this fails
    for location, options in (
        ("s3://lake/x", {"s3.access-key-id": "half of a pair"}),
        ("gs://lake/x", {}),
        ("abfss://lake@account.dfs.core.windows.net/x", {"adls.client-id": "a managed identity"}),
    ):
        assert "use-server-identity=true" in error(create(sqlite_server, location, options), 400)


def test_a_mounted_secret_is_read_again_on_each_use(minio, tmp_path):
    (tmp_path / "key").write_text(f"{minio.secret}\n")
    with lakes.in_thread(tmp_path / "data", secrets_dir=tmp_path) as lake:
        ok(
            create(
                lake,
                f"s3://lake/{uuid.uuid4()}",
                minio.options | {"s3.secret-access-key": f"file:{tmp_path}/key"},
            )
        )
        (tmp_path / "key").write_text("revoked")
        error(TestServer(lake.url, "second").try_create(), 503)


def prompt_5xx(request):
    started = time.monotonic()
    assert request().status_code >= 500
    assert time.monotonic() - started < 30  # detects a hang, and is not a benchmark


@pytest.mark.minio
def test_a_store_that_is_down_gives_5xx_and_the_server_recovers(sqlite_server):
    with services.Minio() as store:
        ok(create(sqlite_server, "s3://lake/w", store.options))
        second = TestServer(sqlite_server.url, "second")
        updates = new_snapshot(second.create())
        store.kill()
        prompt_5xx(lambda: second.commit(updates))
        prompt_5xx(lambda: second.try_create("sales.other"))
        store.start()
        ok(second.commit(updates))


def test_a_missing_warehouse_directory_gives_5xx(sqlite_server):
    updates = new_snapshot(sqlite_server.create())
    moved = (sqlite_server.data / "warehouse").rename(sqlite_server.data / "unmounted")
    prompt_5xx(lambda: sqlite_server.commit(updates))
    prompt_5xx(lambda: sqlite_server.iceberg("GET", sqlite_server.path("sales.orders")))
    moved.rename(sqlite_server.data / "warehouse")
    ok(sqlite_server.commit(updates))


@pytest.mark.postgres
def test_a_database_that_is_down_gives_5xx_and_the_server_recovers(tmp_path):
    with services.Postgres() as database, lakes.in_thread(tmp_path, database_url=database.url()) as lake:
        updates = new_snapshot(lake.create())
        database.kill()
        for path in (
            "/health",
            "/catalog/v1/namespaces",
            "/catalog/v1/namespaces/sales/tables/orders",
            "/management/v1/events",
        ):
            prompt_5xx(lambda path=path: lake.http.get(path))
        prompt_5xx(lambda: lake.commit(updates))
        assert lake.cli("contract", "list").status == 3
        assert "lakepact_database_up 0" in lake.http.get("/metrics").text
        eventually(lambda: lake.container.access.auth_enabled.cached is None)  # now no caller is known
        scraped = lake.http.get("/metrics")
        samples = [line for line in scraped.text.splitlines() if not line.startswith("#")]
        assert (scraped.status_code, samples) == (200, ["lakepact_database_up 0.0"])
        database.start()
        eventually(lambda: lake.http.get("/health").is_success)
        ok(lake.commit(updates))


@pytest.mark.postgres
def test_a_database_that_freezes_gives_5xx_and_the_server_recovers(tmp_path):
    with services.Postgres() as database, lakes.in_thread(tmp_path, database_url=database.url()) as lake:
        lake.create()
        lake.load()  # which opens a connection of its own
        with lake.container.database.read() as connection:
            frozen = [
                database.process.pid,
                *connection.execute(text("SELECT pid FROM pg_stat_activity")).scalars(),
            ]
        try:
            for pid in frozen:
                os.kill(pid, signal.SIGSTOP)
            with ThreadPoolExecutor() as pool:
                requests = (lambda: lake.iceberg("GET", lake.path("sales.orders")), lambda: lake.commit([]))
                list(pool.map(prompt_5xx, requests))
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)
        lake.write()
