"""Tests warehouses on a real HDFS cluster, with Iceberg's Java library as the writer and the reader."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor

import hdfs_native
import pytest

from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_common import extras
from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_iceberg.io import hdfs_connection
from lakepact_iceberg.io.hdfs import HdfsStore
from lakepact_iceberg.io.stores import MissingFileError
from tests.support import lakes
from tests.support.faulty_proxy import FaultyProxy
from tests.support.java import JavaError
from tests.support.lakes import TestServer, error, field, ok, schema
from tests.support.maintenance import maintain
from tests.support.services import eventually, free_port

DAY = 86400
OWN_IDENTITY = {"use-server-identity": "true"}
COLUMNS = schema(field(1, "id"), field(2, "amount"))


def try_create(lake, location, name="lake", **options):
    body = {"name": name, "location": location, "options": OWN_IDENTITY | options}
    return lake.http.post("/management/v1/warehouses", json=body)


def store_at(root, **options):
    return HdfsStore(root, lambda: OWN_IDENTITY | options)


def listed(store, folder):
    return sorted(file.location.removeprefix(f"{folder}/") for file in store.list(folder))


@pytest.fixture
def hdfs_lake(hdfs, tmp_path):
    """A server whose default warehouse is on HDFS, because the Java peer uses that warehouse."""
    with lakes.in_thread(tmp_path / "data") as lake:
        lake.root = hdfs.new_location()
        ok(lake.http.delete("/management/v1/warehouses/default"))
        ok(try_create(lake, lake.root, "default"))
        yield lake


def test_a_file_of_several_blocks_is_read_whole_and_in_ranges(hdfs, tmp_path):
    store = store_at(root := hdfs.new_location())
    content = random.Random(0).randbytes(5 << 19)
    (tmp_path / "big").write_bytes(content)
    store.upload(f"{root}/big", tmp_path / "big")
    store.write(f"{root}/empty", b"")
    assert (store.read(f"{root}/big"), store.read(f"{root}/empty")) == (content, b"")
    with store.open(f"{root}/big") as file:
        file.seek((1 << 20) - 5)
        assert file.read(10) == content[(1 << 20) - 5 : (1 << 20) + 5]
        file.seek(-4, 2)
        assert file.read(100) == content[-4:]
    with pytest.raises(BadRequestError, match="larger than 1 MiB"):
        store.read(f"{root}/big", 1 << 20)


def test_a_write_never_replaces_a_file(hdfs):
    store = store_at(root := hdfs.new_location())
    store.write(f"{root}/t/file", b"first")
    with pytest.raises(BadRequestError, match="exists already"):
        store.write(f"{root}/t/file", b"second")
    with pytest.raises(BadRequestError, match=r"is not a directory\) \(ParentNotDirectoryException\)$"):
        store.write(f"{root}/t/file/below", b"second")
    assert store.read(f"{root}/t/file") == b"first"


def test_listing_and_deleting_stay_within_their_folder(hdfs, monkeypatch):
    monkeypatch.setattr("lakepact_iceberg.io.hdfs._PAGE_ENTRIES", 2)
    store = store_at(root := hdfs.new_location())
    names = ["a", "b", "c", "data/day=1%2B1/é f", "data/x/y/z"]
    for name in [*(f"t/{name}" for name in names), "t2/kept"]:
        store.write(f"{root}/{name}", b"x")
    assert listed(store, f"{root}/t") == names
    assert listed(store, f"{root}/t/a") == listed(store, f"{root}/absent") == []
    store.delete([f"{root}/t/a", f"{root}/t/absent"])
    for location in (f"{root}/t/a", f"{root}/t/data"):
        with pytest.raises(MissingFileError):
            store.read(location)
    for location in (root, f"{root}/t2".replace("127.0.0.1", "localhost")):
        with pytest.raises(BadRequestError, match="outside the warehouse"):
            store.clear(location)
    store.clear(f"{root}/t")
    assert (listed(store, f"{root}/t"), listed(store, f"{root}/t2")) == ([], ["kept"])


def test_java_writes_are_checked_maintained_and_purged(hdfs, hdfs_lake, java):
    lake = hdfs_lake
    location = lake.create(schema=COLUMNS, properties={"write.metadata.previous-versions-max": "1"})[
        "location"
    ]
    store = store_at(lake.root)
    lake.apply("- {name: amount, logicalType: integer, logicalTypeOptions: {minimum: 0, multipleOf: 2}}")
    for number in range(3):
        java.run(lake, "sales.orders", "append", rows=[{"id": number, "amount": 2 * number}])
    rows = [{"id": 7, "amount": 2}, {"id": 8, "amount": 3}, {"id": 9, "amount": 4}]  # the bounds look fine
    with pytest.raises(JavaError, match="breaks contract 'orders'"):
        java.run(lake, "sales.orders", "append", rows=rows)
    java.run(lake, "sales.orders", "delete_by_position", ids=[1], file_for_each=False)
    before = java.run(lake, "sales.orders", "rows")
    assert len(before) == 2

    assert maintain(lake, "orphans")["files"] == 0
    lake.clock.ahead = 10 * DAY
    assert maintain(lake, "compact")["new_files"] == 1
    assert maintain(lake, "expire")["snapshots"] >= 4
    store.write(f"{location}/data/orphan.parquet", b"x")
    assert maintain(lake, "orphans")["files"] >= 1
    (compacted,) = java.run(lake, "sales.orders", "files")
    assert [file.location for file in store.list(f"{location}/data")] == [compacted]
    assert sorted(java.run(lake, "sales.orders", "rows"), key=str) == sorted(before, key=str)

    neighbour = lake.create("sales.orders2", COLUMNS)["location"]
    lake.step("terminate")
    ok(lake.iceberg("DELETE", lake.path("sales.orders"), params={"purgeRequested": "true"}))
    lake.clock.ahead += 100 * DAY
    lake.container.purger.purge_due(SYSTEM_CALLER)
    eventually(lambda: not listed(store, location))
    assert len(listed(store, neighbour)) == 1


def test_a_live_file_under_another_name_of_the_cluster_is_no_orphan(hdfs_lake, java):
    lake = hdfs_lake
    location = lake.create(schema=COLUMNS)["location"]
    store = store_at(lake.root)
    java.run(lake, "sales.orders", "append", rows=[{"id": 1, "amount": 1}])
    content = store.read(*java.run(lake, "sales.orders", "files"))
    for name in ("live", "orphan"):
        store.write(f"{location}/data/{name}.parquet", content)
    alias = location.replace("127.0.0.1", "localhost")
    java.run(lake, "sales.orders", "add_file", location=f"{alias}/data/live.parquet")
    lake.clock.ahead = 10 * DAY
    assert maintain(lake, "orphans")["files"] == 1
    assert "orphan.parquet" not in listed(store, f"{location}/data")
    assert len(java.run(lake, "sales.orders", "rows")) == 2


def test_another_name_of_the_cluster_gives_no_way_into_a_warehouse(hdfs, hdfs_lake):
    lake = hdfs_lake
    alias = lake.root.replace("127.0.0.1", "localhost")
    assert "overlaps warehouse default" in error(try_create(lake, f"{alias}/inner"), 400)
    assert "same account or cluster" in error(
        try_create(lake, hdfs.new_location(), **{"extra-locations": f"{alias}2"}), 400
    )
    location = lake.create()["location"].replace("127.0.0.1", "localhost")
    assert "not within warehouse" in error(lake.try_create("sales.other", location=location), 400)


def test_a_name_service_finds_its_active_namenode(hdfs, idle_server):
    root = hdfs.new_location("Main")
    assert "list the name service's NameNodes in hdfs.namenodes" in error(try_create(idle_server, root), 400)
    namenodes = f"127.0.0.1:{free_port()},{hdfs.standby},{hdfs.active}"
    ok(try_create(idle_server, root, **{"hdfs.namenodes": namenodes}))
    lake = TestServer(idle_server.url, "lake")
    assert lake.create()["location"].startswith(f"{root}/sales/")
    assert "hdfs.namenodes" not in lake.load().get("config", {})


def test_the_servers_hadoop_settings_give_the_name_service_and_the_user(
    hdfs, idle_server, tmp_path, monkeypatch
):
    settings = {"dfs.ha.namenodes.main": "one", "dfs.namenode.rpc-address.main.one": hdfs.active}
    properties = [
        f"<property><name>{name}</name><value>{value}</value></property>" for name, value in settings.items()
    ]
    (tmp_path / "hdfs-site.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("HADOOP_USER_NAME", "catalog")
    message = error(try_create(idle_server, "hdfs://main/private"), 400)
    assert 'Permission denied: user=catalog, access=WRITE, inode="/"' in message
    assert "org.apache" not in message
    ok(try_create(idle_server, root := hdfs.new_location("main")))
    assert (
        hdfs_native.Client("hdfs://main").get_file_info(root.removeprefix("hdfs://main")).owner == "catalog"
    )


def test_a_standby_or_a_closed_port_is_reported(hdfs, idle_server):
    assert "StandbyException" in error(try_create(idle_server, hdfs.new_location(hdfs.standby)), 400)
    closed = hdfs.new_location(f"127.0.0.1:{free_port()}")
    assert "Connection refused" in error(try_create(idle_server, closed), 400)


def test_a_silent_namenode_is_an_outage_that_ends(hdfs, monkeypatch):
    with FaultyProxy(hdfs.port) as proxy:
        store = store_at(root := hdfs.new_location(f"127.0.0.1:{proxy.port}"))
        store.write(f"{root}/file", b"x")
        with monkeypatch.context() as patch:
            patch.setattr(hdfs_connection, "STALL_SECONDS", 0.2)
            proxy.flowing.clear()
            with pytest.raises(UnavailableError, match="HDFS did not answer"):
                store.read(f"{root}/file")
        proxy.flowing.set()
        assert store.read(f"{root}/file") == b"x"


def test_only_one_call_at_a_time_waits_for_a_silent_namenode(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as pool:
        store = store_at(root := f"hdfs://127.0.0.1:{silent.getsockname()[1]}/lake")
        monkeypatch.setattr(hdfs_connection, "STALL_SECONDS", 0.1)
        with pytest.raises(UnavailableError, match="did not answer"):
            store.read(f"{root}/file")
        monkeypatch.setattr(hdfs_connection, "STALL_SECONDS", 60)
        waiting = pool.submit(store.read, f"{root}/file")
        with silent.accept()[0], silent.accept()[0]:
            with pytest.raises(UnavailableError, match="not answering"):
                store.read(f"{root}/file")
            silent.close()
        assert isinstance(waiting.exception(), UnavailableError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use-server-identity": "false"}, "Set use-server-identity=true"),
        ({"hdfs.user": "hdfs"}, "It takes: hdfs.namenodes, use-server-identity, region, extra-locations"),
        ({"hdfs.kerberos-keytab": "keytab"}, "is not an option of this storage"),
        ({"delegation": "credentials"}, "is not an option of this storage"),
        ({"hdfs.namenodes": "127.0.0.1"}, "must be addresses like HOST:PORT"),
        ({"hdfs.namenodes": "127.0.0.1:1"}, "names a name service"),
    ],
)
def test_bad_options_are_refused_before_any_connection(idle_server, options, message):
    with socket.create_server(("127.0.0.1", 0)) as namenode:
        location = f"hdfs://127.0.0.1:{namenode.getsockname()[1]}/lake"
        assert message in error(try_create(idle_server, location, **options), 400)
        namenode.setblocking(False)
        with pytest.raises(BlockingIOError):
            namenode.accept()


def test_a_server_without_the_extra_names_it(idle_server, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert "lakepact[hdfs]" in try_create(idle_server, f"hdfs://127.0.0.1:{free_port()}/lake").text
