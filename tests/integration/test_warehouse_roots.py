"""Tests warehouses that have extra locations."""

import os
import time
import uuid

import httpx
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from lakepact import Client
from lakepact_catalog.storage import warehouse_storage
from lakepact_catalog.store import reservations
from lakepact_common.errors import BadRequestError, UnavailableError
from tests.support.lakes import TestServer, error, ok
from tests.support.maintenance import maintain

ROWS = pa.table({"id": [1, 2, 3]})


def create(lake, name, location, *extra, **options):
    if extra:
        options["extra-locations"] = ",".join(map(str, extra))
    body = {"name": name, "location": str(location), "options": options}
    return lake.http.post("/management/v1/warehouses", json=body)


def set_extra(lake, *extra, name="default"):
    options = {"extra-locations": ",".join(map(str, extra)) or None}
    return lake.http.patch(f"/management/v1/warehouses/{name}", json={"options": options})


def test_tables_live_under_every_root_and_nowhere_else(sqlite_server, tmp_path):
    roots = [(tmp_path / name).as_uri() for name in ("main", "one", "two")]
    flags = [part for root in roots for part in ("--location", f"{root}/")]
    created = sqlite_server.cli("warehouse", "create", "wide", *flags, "--json").json
    assert [created["location"], *created["extra_locations"]] == roots
    assert Client(sqlite_server.url).warehouses.get("wide").extra_locations == roots[1:]

    wide = TestServer(sqlite_server.url, "wide")
    assert wide.create()["location"].startswith(roots[0])
    spread = {"write.data.path": f"{roots[2]}/data"}
    wide.catalog.create_table("sales.far", ROWS.schema, f"{roots[1]}/far", properties=spread).append(ROWS)
    assert wide.catalog.load_table("sales.far").scan().to_arrow() == ROWS
    for location in (f"{tmp_path}/three/t", f"{roots[1]}x/t", roots[1]):
        assert "not within warehouse" in error(wide.try_create("sales.out", location=location), 400)

    wide.catalog.purge_table("sales.far")
    assert wide.cli("table", "purge", "sales.far", "-w", "wide").status == 0
    assert not list(tmp_path.glob("two/**/*.parquet")) + list(tmp_path.glob("one/**/*.avro"))


def test_roots_are_validated(sqlite_server, tmp_path):
    main = tmp_path / "main"
    (tmp_path / "link").symlink_to(main)
    (tmp_path / "file").touch()
    for extra, message in [
        ([main / "inner"], "cannot overlap"),
        ([tmp_path / "link"], "cannot overlap"),
        ([tmp_path / "a", tmp_path / "a"], "cannot overlap"),
        (["s3://lake/a"], "same kind of storage"),
        (["relative"], "not an absolute location"),
        ([tmp_path / "a", ""], "not an absolute location"),
        ([tmp_path / "file"], "Cannot create"),
        ([tmp_path / str(number) for number in range(101)], "at most 100"),
    ]:
        assert message in error(create(sqlite_server, "wide", main, *extra), 400)
    most = [tmp_path / str(number) for number in range(100)]
    assert len(ok(create(sqlite_server, "wide", main, *most))["extra_locations"]) == 100


def test_warehouses_do_not_overlap_in_any_root(lake, tmp_path):
    ok(set_extra(lake, tmp_path / "taken"))
    assert "overlaps warehouse default" in error(create(lake, "b", tmp_path / "taken/in"), 400)
    assert "overlaps warehouse default" in error(create(lake, "b", tmp_path / "b", tmp_path / "taken"), 400)
    ok(create(lake, "b", tmp_path / "b"))
    assert "overlaps warehouse default" in error(set_extra(lake, tmp_path / "taken/in", name="b"), 400)
    assert not (tmp_path / "taken/in").exists()
    ok(set_extra(lake))
    ok(set_extra(lake, tmp_path / "taken", name="b"))


def test_a_root_that_is_taken_during_the_probe_is_refused(idle_server, tmp_path, monkeypatch):
    def take_it(*_):
        monkeypatch.undo()
        ok(create(idle_server, "quick", tmp_path / "wanted"))

    monkeypatch.setattr(warehouse_storage, "probe", take_it)
    assert "overlaps warehouse quick" in error(set_extra(idle_server, tmp_path / "wanted"), 400)


def test_a_root_with_a_table_or_a_dropped_table_stays(lake, tmp_path):
    ok(set_extra(lake, tmp_path / "far/inner"))
    lake.create(location=f"{tmp_path}/far/inner/orders")
    assert "cannot be removed" in error(set_extra(lake), 409)
    ok(set_extra(lake, tmp_path / "far"))
    lake.catalog.drop_table("sales.orders")
    assert "cannot be removed" in error(set_extra(lake, tmp_path / "other"), 409)
    lake.cli("table", "purge", "sales.orders")
    assert ok(set_extra(lake))["extra_locations"] == []


def test_a_server_with_stale_roots_reserves_nothing_in_a_removed_one(idle_server, tmp_path):
    ok(set_extra(idle_server, tmp_path / "far"))
    stale = idle_server.container.warehouses.find("default")
    wanted = reservations.validate(stale, [f"{tmp_path}/far/orders"])
    ok(set_extra(idle_server))
    with (
        pytest.raises(BadRequestError, match="not within warehouse"),
        idle_server.container.log.database.write() as connection,
    ):
        reservations.reserve(connection, stale, "a table", wanted)


def test_a_root_that_is_gone_fails_the_probe_and_can_be_removed(idle_server, tmp_path):
    ok(set_extra(idle_server, tmp_path / "far"))
    (tmp_path / "far").rmdir()
    with pytest.raises(BadRequestError, match="far/lakepact-check"):
        warehouse_storage.probe(idle_server.container.warehouses.find("default"))
    ok(set_extra(idle_server))


def test_orphans_are_removed_from_an_extra_root(sqlite_server, tmp_path):
    ok(set_extra(sqlite_server, tmp_path / "far"))
    sqlite_server.catalog.create_namespace("sales")
    table = sqlite_server.catalog.create_table("sales.orders", ROWS.schema, f"file://{tmp_path}/far/orders")
    table.append(ROWS)
    orphan = tmp_path / "far/orders/data/orphan.parquet"
    orphan.touch()
    for file in (tmp_path / "far").rglob("*"):
        os.utime(file, (time.time() - 10**6,) * 2)
    assert maintain(sqlite_server, "orphans")["files"] == 1
    assert not orphan.exists()
    assert table.scan().to_arrow() == ROWS


@pytest.fixture
def two_buckets(minio):
    """Returns two roots with the same path in different buckets."""
    name = uuid.uuid4().hex
    (minio.folder / "data" / name).mkdir()
    return f"{minio.location}/{name}", f"s3://{name}/{name}"


def spread_table(lake, minio, roots, **options):
    """Creates a table with its metadata in the second bucket, and its data in the first."""
    ok(create(lake, "wide", *roots, **minio.options, **options))
    wide = TestServer(lake.url, "wide")
    wide.catalog.create_namespace("sales")
    properties = {"write.data.path": f"{roots[0]}/data"}
    return wide, wide.catalog.create_table(
        "sales.orders", ROWS.schema, f"{roots[1]}/t", properties=properties
    )


def test_vended_credentials_cover_a_table_in_two_buckets(idle_server, minio, two_buckets):
    wide, table = spread_table(idle_server, minio, two_buckets, delegation="credentials")
    table.append(ROWS)
    assert wide.catalog.load_table("sales.orders").scan().to_arrow() == ROWS
    vended = wide.load()["config"]
    # The table's paths, in the wrong buckets.
    for root, folder in zip(two_buckets, ("t", "data"), strict=True):
        with pytest.raises(UnavailableError, match="403"):
            warehouse_storage.connect(root, lambda: vended).write(f"{root}/{folder}/file", b"")


def test_requests_are_signed_for_a_table_in_two_buckets(idle_server, minio, two_buckets):
    options = {"delegation": "signing", "s3.sts-endpoint": minio.url}
    wide, _ = spread_table(idle_server, minio, two_buckets, **options)

    def sign(location):
        uri = location.replace("s3:/", minio.url)
        body = {"region": "us-east-1", "uri": uri, "method": "PUT", "headers": {}}
        return wide.iceberg("POST", f"{wide.path('sales.orders')}/sign", body)

    for root, own, other in zip(two_buckets, ("data", "t"), ("t", "data"), strict=True):
        signed = ok(sign(f"{root}/{own}/file"))
        headers = {name: value for name, (value,) in signed["headers"].items()}
        ok(httpx.put(signed["uri"], headers=headers, content=b"rows"))
        error(sign(f"{root}/{other}/file"), 403)


def test_an_import_names_a_missing_root_and_adds_it(idle_server, tmp_path):
    uri = f"sqlite:///{tmp_path}/old.db"
    root = f"file://{tmp_path}/old"
    with SqlCatalog("old", uri=uri, warehouse=root) as old:
        old.create_namespace("sales")
        old.create_table("sales.orders", ROWS.schema).append(ROWS)
    arguments = ("import", "old", "-p", "type=sql", "-p", f"uri={uri}")

    assert f"again with --root {root}/sales\n" in idle_server.cli(*arguments, "--dry-run").err
    assert idle_server.cli(*arguments, "--root", root, "--dry-run").out.splitlines() == [
        f"would add: root {root}.",
        "would create: namespace sales.",
        "would create: table sales.orders.",
        "Dry run: 1 to create, 0 to update, 0 unchanged, 0 failed.",
    ]
    assert "cannot overlap" in idle_server.cli(*arguments, "--root", tmp_path, "--dry-run").err
    assert f"again with --root {root}/sales\n" in idle_server.cli(*arguments).err
    assert idle_server.cli(*arguments, "--root", root).out.splitlines() == [
        f"added: root {root}.",
        "1 created, 0 updated, 0 unchanged, 0 failed.",
    ]
    assert idle_server.catalog.load_table("sales.orders").scan().to_arrow() == ROWS
    again = idle_server.cli(*arguments, "--root", root, "--root", f"{root}/sales", "--json").json
    assert (again["added_roots"], again["counts"]) == ([], {"unchanged": 1})
