"""How long vended credentials last, and how PyIceberg renews them, on MinIO."""

import pickle
import time
import uuid
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyiceberg.exceptions import NoSuchTableError

import lakepact
from lakepact import Client, vended_io
from lakepact.pyiceberg import catalog
from lakepact_catalog.auth import storage_access
from tests.support import docs, lakes, orders
from tests.support.lakes import TestServer, ok

ROWS = pa.table({"v": [1, 2, 3]})
GUIDE = ("docs/guides/storage.md", "Keep long jobs running")


@pytest.fixture
def clock(monkeypatch):
    clock = lakes.Clock()
    monkeypatch.setattr(vended_io, "time", SimpleNamespace(time=clock))
    return clock


@pytest.fixture
def lake(minio, tmp_path, monkeypatch):
    """The table sales.orders keeps its data in a second folder."""
    monkeypatch.setattr(storage_access, "REUSE_SECONDS", 0)
    with lakes.in_thread(tmp_path, workers=False) as server:
        home = f"s3://lake/{uuid.uuid4().hex}"
        body = {"name": "lake", "location": home, "options": minio.options | {"delegation": "credentials"}}
        ok(server.http.post("/management/v1/warehouses", json=body))
        lake = TestServer(server.url, "lake")
        lake.home = home
        lake.catalog.create_namespace("sales")
        properties = {"write.data.path": f"{home}/elsewhere"}
        lake.catalog.create_table("sales.orders", ROWS.schema, properties=properties).append(ROWS)
        yield lake


def documented_catalog(lake):
    names = {}
    exec(docs.snippet(*GUIDE, lake), names)
    return names["catalog"]


def key_of(io):
    return io.properties["s3.access-key-id"]


def test_the_lifetime_of_credentials_can_be_set(lake):
    def minutes_left():
        return (int(lake.load()["config"]["s3.session-token-expires-at-ms"]) / 1000 - time.time()) / 60

    assert 5 < minutes_left() <= 15
    docs.follow(lake, *GUIDE, block=1)
    assert 50 < minutes_left() <= 60


def test_a_table_with_two_folders_is_refreshed_with_one_credential(lake):
    folders = [credential["prefix"] for credential in lake.load()["storage-credentials"]]
    (refreshed,) = ok(lake.iceberg("GET", lake.path("sales.orders") + "/credentials"))["storage-credentials"]
    assert len(folders) == 2
    assert refreshed["prefix"] == f"{lake.home}/"
    lake.catalog.create_table("sales.other", ROWS.schema)
    io = vended_io.load_file_io(refreshed["config"], lake.home)
    for folder in folders:
        io.new_output(f"{folder}/file").create(overwrite=True).close()
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        io.new_input(lake.load("sales.other")["metadata-location"]).open()


@pytest.mark.parametrize("connect", [documented_catalog, lambda lake: catalog(Client(lake.url, "lake"))])
def test_pyiceberg_renews_credentials_before_they_expire(lake, clock, connect):
    table = connect(lake).load_table("sales.orders")
    first = key_of(table.io)
    table.append(ROWS)
    assert key_of(table.io) == first
    table.io._io = vended_io.load_file_io(table.io.properties | {"s3.session-token": "expired"}, lake.home)
    with pytest.raises(OSError, match="AWS Error"):
        table.scan().to_arrow()
    clock.ahead = 601
    assert len(table.scan().to_arrow()) == 6
    table.append(ROWS)
    assert key_of(table.io) != first


def test_a_staged_table_renews_its_credentials(lake, clock):
    with documented_catalog(lake).create_table_transaction("sales.staged", ROWS.schema) as staged:
        first = key_of(staged._table.io)
        clock.ahead = 601
        staged.append(ROWS)
        assert key_of(staged._table.io) != first
    assert len(lake.catalog.load_table("sales.staged").scan().to_arrow()) == 3


def test_a_pickled_file_io_still_renews(lake, clock):
    io = pickle.loads(pickle.dumps(documented_catalog(lake).load_table("sales.orders").io))
    first = key_of(io)
    clock.ahead = 601
    assert key_of(io) != first


def test_a_failed_renewal_is_an_error_only_once_the_credentials_have_expired(lake, clock):
    table = documented_catalog(lake).load_table("sales.orders")
    ok(lake.rename("sales.orders", "sales.renamed"))
    clock.ahead = 601
    assert len(table.scan().to_arrow()) == 3
    clock.ahead = 901
    with pytest.raises(NoSuchTableError):
        table.scan().to_arrow()
    lake.catalog.create_table("sales.orders", ROWS.schema)
    with pytest.raises(PermissionError, match="no longer vends"):
        table.scan().to_arrow()


def test_a_run_reads_its_input_after_a_rebuild_and_a_rename(lake):
    lake.apply(f"- name: {ROWS.column_names[0]}", sla=orders.terms(rebuildWindow="1h"))
    lake.catalog.create_table("sales.other", ROWS.schema).append(ROWS)
    with lakepact.run(["sales.orders", "sales.other"], url=lake.url, warehouse="lake") as run:
        lake.catalog.drop_table("sales.orders")
        lake.catalog.create_table("sales.orders", ROWS.schema).append(ROWS[:1])
        ok(lake.rename("sales.other", "sales.renamed"))
        assert [len(run.read(name)) for name in ("sales.orders", "sales.other")] == [3, 3]
