"""The clients of catalogs that only store pointers, judged by PyIceberg's and Java's own catalogs."""

import json
import sqlite3
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from hive_metastore import ttypes
from pyiceberg.exceptions import CommitFailedException, NoSuchIcebergTableError
from pyiceberg.types import StringType

from lakepact_catalog.upstream import aws, hive
from lakepact_catalog.upstream.catalogs import Pointer, PointerSwap
from lakepact_catalog.upstream.glue import GlueUpstream
from lakepact_catalog.upstream.hive import HiveUpstream
from lakepact_catalog.upstream.sql import SqlUpstream
from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    ConcurrentModificationError,
    ConflictError,
    NotFoundError,
    OutcomeUnknownError,
    RateLimitedError,
    UnavailableError,
)
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table
from tests.support.faulty_proxy import http_reply
from tests.support.gateways import behind_proxy
from tests.support.pointer_catalogs import sql_catalog
from tests.support.services import ROOT, classpath

CLIENTS = {"sql": SqlUpstream, "glue": GlueUpstream, "hive": HiveUpstream}
ROWS = pa.table({"id": [1, 2]})
SWAP_REQUESTS = {"sql": b"COMMIT", "glue": b"AWSGlue.UpdateTable", "hive": b"alter_table"}
LOAD_REQUESTS = {"sql": b"iceberg_tables", "glue": b"AWSGlue.GetTable", "hive": b"get_table_req"}
DROP_REQUESTS = {"glue": b"AWSGlue.DeleteTable", "hive": b"drop_table"}


def on(*kinds):
    grouped = [pytest.param(kind, marks=pytest.mark.xdist_group(f"upstream-{kind}")) for kind in kinds]
    return pytest.mark.parametrize("kind", grouped)


on_all = on("sqlite", "postgres", "glue", "hive")
on_servers = on("postgres", "glue", "hive")
on_sql = on("sqlite", "postgres")


def path_of(location):
    return Path(urlsplit(location).path)


def read(location):
    return MetadataFile.read(location, path_of(location).read_bytes())


def write(metadata, previous=None):
    file = MetadataFile.of(Table(metadata), previous)
    path_of(file.location).parent.mkdir(parents=True, exist_ok=True)
    path_of(file.location).write_bytes(file.stored)
    return file


def next_swap(pointer, properties=None, **fields):
    metadata = read(pointer.metadata_location).table.metadata
    metadata = metadata | {"properties": metadata["properties"] | (properties or {})} | fields
    return PointerSwap(pointer.name, pointer.metadata_location, write(metadata, pointer.metadata_location))


def commit(client, name, properties):
    while True:
        with suppress(ConcurrentModificationError):
            return client.swap([next_swap(client.load_pointer(name), properties)])


def set_directly(catalog, name, properties):
    catalog.load_table(name).transaction().set_properties(properties).commit_transaction()


class Scene:
    """A running catalog, a client of it, and a namespace that belongs to one test."""

    def __init__(self, catalog, stack):
        self.catalog = catalog
        self.direct = catalog.direct
        self._stack = stack
        self.client = self.connect()
        self.namespace = (f"ns_{uuid.uuid4().hex[:12]}",)
        self.direct.create_namespace(self.namespace)

    def connect(self, **options):
        client = CLIENTS[self.catalog.kind](self.catalog.options | {"timeout": "20"} | options)
        return self._stack.enter_context(closing(client))

    def through_proxy(self, **options):
        proxy, uri = self._stack.enter_context(behind_proxy(self.catalog))
        return self.connect(uri=uri, **options), proxy

    def name(self, table):
        return (*self.namespace, table)

    def table(self, table="orders", **properties):
        created = self.direct.create_table(self.name(table), ROWS.schema, properties=properties)
        return Pointer(self.name(table), "table", created.metadata_location)

    def location(self, name):
        return self.direct.load_table(name).metadata_location

    def view_file(self):
        version = {
            "version-id": 1,
            "schema-id": 0,
            "timestamp-ms": 1,
            "summary": {},
            "default-namespace": list(self.namespace),
            "representations": [{"type": "sql", "dialect": "spark", "sql": "select 1 as id"}],
        }
        fields = [{"id": 1, "name": "id", "type": "long", "required": False}]
        return write(
            {
                "view-uuid": str(uuid.uuid4()),
                "format-version": 1,
                "location": f"{self.catalog.location}/views/{uuid.uuid4()}",
                "properties": {},
                "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
                "current-version-id": 1,
                "versions": [version],
                "version-log": [{"version-id": 1, "timestamp-ms": 1}],
            }
        )

    @contextmanager
    def metastore(self):
        with self.catalog.connect()._client as thrift:
            yield thrift

    def hive_entry(self, name):
        with self.metastore() as thrift:
            return thrift.get_table_req(ttypes.GetTableRequest(*name)).table

    def hive_locks(self):
        with self.metastore() as thrift:
            return thrift.show_locks(ttypes.ShowLocksRequest(self.namespace[0])).locks

    def foreign_table(self, table, parameters):
        if self.catalog.kind == "glue":
            entry = {"Name": table, "Parameters": parameters}
            self.direct.glue.create_table(DatabaseName=self.namespace[0], TableInput=entry)
            return
        descriptor = ttypes.StorageDescriptor([ttypes.FieldSchema("id", "int")], serdeInfo=ttypes.SerDeInfo())
        entry = ttypes.Table(
            table, self.namespace[0], sd=descriptor, parameters=parameters, tableType="MANAGED_TABLE"
        )
        with self.metastore() as thrift:
            thrift.create_table(entry)


@pytest.fixture
def scene(kind, request, running_upstreams, tmp_path):
    with ExitStack() as stack:
        if kind in ("glue", "hive"):
            yield Scene(running_upstreams.get(kind, request, "pointers"), stack)
        else:
            uri = request.getfixturevalue("postgres").database() if kind == "postgres" else None
            yield Scene(stack.enter_context(sql_catalog(tmp_path.as_uri(), uri)), stack)


@on_all
def test_namespaces_are_shared_with_direct_clients(scene):
    client = scene.client
    name = (f"{scene.namespace[0]}_new",)
    location = f"{scene.catalog.location}/{name[0]}"
    client.create_namespace(name, {"comment": "Sales", "location": location, "team": "a", "tier": "1"})
    with pytest.raises(AlreadyExistsError):
        client.create_namespace(name, {})
    client.update_namespace(name, {"team": "b", "ünï": "çödé"}, ["tier", "absent"])

    for properties in (client.load_namespace(name), scene.direct.load_namespace_properties(name)):
        assert properties.items() >= {"team": "b", "ünï": "çödé"}.items()
        assert properties.get("comment", properties.get("Description")) == "Sales"  # PyIceberg's name in Glue
        assert "tier" not in properties
        assert path_of(properties["location"]) == path_of(location)
    assert sorted(client.list_namespaces(())) == sorted(scene.direct.list_namespaces())
    assert list(client.list_namespaces(name)) == []
    if scene.catalog.kind == "hive":
        with pytest.raises(BadRequestError, match="not remove"):
            client.update_namespace(name, {}, ["comment"])
    else:
        client.update_namespace(name, {}, ["comment"])
        assert "comment" not in client.load_namespace(name)

    path_of(location).mkdir(exist_ok=True)
    (path_of(location) / "kept").touch()
    client.drop_namespace(name)
    assert name not in scene.direct.list_namespaces()
    assert (path_of(location) / "kept").exists()


@on_all
def test_a_missing_namespace_is_reported_by_every_call(scene):
    client = scene.client
    pointer = scene.table()
    for missing in (("missing",), (*scene.namespace, "missing"), (scene.namespace[0].upper(),)):
        for call, *arguments in (
            (client.load_namespace, missing),
            (client.list_namespaces, missing),
            (client.list_pointers, missing),
            (client.update_namespace, missing, {"a": "b"}, []),
            (client.drop_namespace, missing),
            (client.add, (*missing, "orders"), read(pointer.metadata_location)),
            (client.rename, pointer, (*missing, "orders")),
        ):
            with pytest.raises(NotFoundError) as raised:
                call(*arguments)
            assert raised.value.kind == "NoSuchNamespaceException"
        assert client.load_pointer((*missing, "orders")) is None


@on_all
def test_a_table_is_added_swapped_renamed_and_removed_without_touching_its_files(scene):
    client = scene.client
    source = scene.direct.load_table(scene.table("source").name)
    source.append(ROWS)
    scene.direct.drop_table(source.name())
    name = scene.name("orders")

    client.add(name, read(source.metadata_location))
    with pytest.raises(AlreadyExistsError):
        client.add(name, read(source.metadata_location))
    with pytest.raises(ConflictError) as raised:
        client.drop_namespace(scene.namespace)
    assert raised.value.kind == "NamespaceNotEmptyException"
    swap = next_swap(client.load_pointer(name), {"gc.enabled": "true", "EXTERNAL": "FALSE"})
    client.swap([swap])
    assert scene.location(name) == swap.file.location

    files = sorted(path_of(source.location()).rglob("*"))
    taken = scene.table("taken")
    with pytest.raises(AlreadyExistsError):
        client.rename(client.load_pointer(name), taken.name)
    moved = (f"{scene.namespace[0]}_other", "renamed")
    client.create_namespace(moved[:1], {})
    client.rename(client.load_pointer(name), moved)
    assert list(client.list_pointers(scene.namespace)) == [taken]
    assert scene.direct.load_table(moved).scan().to_arrow() == ROWS

    client.remove(Pointer(moved, "table", swap.file.location))
    assert scene.direct.list_tables(moved[:1]) == []
    client.drop_namespace(moved[:1])
    assert sorted(path_of(source.location()).rglob("*")) == files


@on_all
def test_a_pointer_that_has_moved_or_is_gone_is_not_changed(scene):
    stale = scene.table()
    swap = next_swap(stale)
    set_directly(scene.direct, stale.name, {"by": "direct"})
    current = scene.location(stale.name)
    for call, argument in ((scene.client.swap, [swap]), (scene.client.remove, stale)):
        with pytest.raises(ConcurrentModificationError):
            call(argument)
    assert scene.location(stale.name) == current

    scene.direct.drop_table(stale.name)
    for call, *arguments in (
        (scene.client.swap, [swap]),
        (scene.client.remove, stale),
        (scene.client.rename, stale, scene.name("renamed")),
    ):
        with pytest.raises(ConcurrentModificationError):
            call(*arguments)
    assert scene.direct.list_tables(scene.namespace) == []


@on_all
def test_no_commit_is_lost_among_racing_writers(scene):
    name = scene.table().name
    direct = scene.catalog.connect()

    def through_client(writer):
        for number in range(4):
            commit(scene.client, name, {f"{writer}-{number}": "set"})

    def directly():
        for number in range(4):
            while True:
                with suppress(CommitFailedException):
                    set_directly(direct, name, {f"direct-{number}": "set"})
                    break

    with ThreadPoolExecutor(3) as pool:
        for writer in [pool.submit(directly), *(pool.submit(through_client, writer) for writer in "ab")]:
            writer.result()
    assert list(scene.direct.load_table(name).properties.values()).count("set") == 12


@on("glue", "hive")
def test_a_listing_spans_pages_and_leaves_other_tables_alone(scene, monkeypatch):
    monkeypatch.setattr(hive, "_BATCH_SIZE", 2)
    client = scene.client
    pointers = [scene.table(f"orders_{number}") for number in range(4)]
    file = read(pointers[0].metadata_location)
    scene.foreign_table("delta", {"table_type": "DELTA", "metadata_location": file.location})
    scene.foreign_table("plain", {})
    assert sorted(client.list_pointers(scene.namespace), key=lambda pointer: pointer.name) == pointers

    foreign = Pointer(scene.name("delta"), "table", file.location)
    assert client.load_pointer(foreign.name) is None
    for error, call, *arguments in (
        (ConcurrentModificationError, client.swap, [next_swap(foreign)]),
        (ConcurrentModificationError, client.remove, foreign),
        (ConcurrentModificationError, client.rename, foreign, scene.name("renamed")),
        (AlreadyExistsError, client.add, foreign.name, file),
        (AlreadyExistsError, client.rename, pointers[0], foreign.name),
    ):
        with pytest.raises(error):
            call(*arguments)
    for pointer in pointers:
        client.remove(pointer)
    with pytest.raises(ConflictError, match="not empty"):
        client.drop_namespace(scene.namespace)
    with pytest.raises(NoSuchIcebergTableError, match="DELTA"):
        scene.direct.load_table(foreign.name)


@on("glue", "hive")
def test_a_name_that_the_upstream_would_change_or_refuse_is_a_bad_request(scene):
    pointer = scene.table()
    assert scene.client.load_pointer(scene.name("ORDERS")) is None
    for name in ("Upper", "a.b", "ä", "x" * 300):
        for call, *arguments in (
            (scene.client.create_namespace, (name,), {}),
            (scene.client.create_namespace, scene.name("nested"), {}),
            (scene.client.add, scene.name(name), read(pointer.metadata_location)),
            (scene.client.rename, pointer, scene.name(name)),
        ):
            with pytest.raises(BadRequestError):
                call(*arguments)
    assert list(scene.client.list_pointers(scene.namespace)) == [pointer]


@on("sqlite", "postgres", "hive")
def test_views_are_kept_apart_from_tables(scene):
    client = scene.client
    file = scene.view_file()
    view = Pointer(scene.name("recent"), "view", file.location)
    assert client.features.views
    client.add(view.name, file)
    assert list(client.list_pointers(scene.namespace)) == [view]
    assert scene.direct.list_tables(scene.namespace) == []
    client.swap([next_swap(view, {"comment": "Recent"})])
    client.rename(view, scene.name("latest"))
    client.remove(client.load_pointer(scene.name("latest")))
    assert list(client.list_pointers(scene.namespace)) == []


@on_servers
def test_a_dead_upstream_is_unavailable(scene):
    pointer = scene.table()
    client, proxy = scene.through_proxy()
    assert client.load_pointer(pointer.name) == pointer
    proxy.drop_connections()
    assert client.load_pointer(pointer.name) == pointer
    proxy.stop()
    for call, *arguments in (
        (client.create_namespace, ("new",), {}),
        (client.list_namespaces, ()),
        (client.swap, [next_swap(pointer)]),
        (client.remove, pointer),
    ):
        with pytest.raises(UnavailableError):
            call(*arguments)


@on_servers
def test_a_silent_upstream_is_given_up_on(scene):
    pointer = scene.table()
    client, proxy = scene.through_proxy(timeout="0.5")
    proxy.answer(LOAD_REQUESTS[scene.catalog.kind])
    started = time.monotonic()
    with pytest.raises(UnavailableError):
        client.load_pointer(pointer.name)
    assert time.monotonic() - started < 5


@on_servers
def test_a_write_whose_answer_is_lost_has_an_unknown_outcome_and_is_not_repeated(scene):
    swap = next_swap(scene.table())
    client, proxy = scene.through_proxy()
    request = SWAP_REQUESTS[scene.catalog.kind]
    client.load_pointer(swap.name)
    proxy.sent.clear()
    proxy.cut_reply(request + b"\0" if scene.catalog.kind == "sql" else request)
    with pytest.raises(OutcomeUnknownError):
        client.swap([swap])
    assert proxy.sent.count(swap.file.location.encode()) == 1
    assert scene.location(swap.name) == swap.file.location
    commit(client, swap.name, {"next": "commit"})


@on("glue", "hive")
@pytest.mark.parametrize("operation", ["swap", "rename", "remove"])
def test_without_a_lock_a_commit_just_before_the_write_wins(scene, operation):
    pointer = scene.table(**{"engine.hive.lock-enabled": "false"})
    client, proxy = scene.through_proxy()
    arguments = {"swap": [[next_swap(pointer)]], "rename": [pointer, scene.name("new")], "remove": [pointer]}
    proxy.before(
        SWAP_REQUESTS[scene.catalog.kind], lambda: set_directly(scene.direct, pointer.name, {"a": "b"})
    )
    with pytest.raises(ConcurrentModificationError):
        getattr(client, operation)(*arguments[operation])
    assert scene.direct.list_tables(scene.namespace) == [pointer.name]
    assert scene.direct.load_table(pointer.name).properties["a"] == "b"


@on("glue", "hive")
def test_without_a_lock_a_commit_just_before_the_deletion_is_refused(scene):
    pointer = scene.table()
    client, proxy = scene.through_proxy(lock="false")
    table = scene.direct.load_table(pointer.name)
    refusals = []

    def commit_late():
        with pytest.raises((CommitFailedException, NoSuchIcebergTableError)) as raised:
            table.transaction().set_properties({"a": "b"}).commit_transaction()
        refusals.append(raised.value)

    proxy.before(DROP_REQUESTS[scene.catalog.kind], commit_late)
    client.remove(pointer)
    assert len(refusals) == 1
    scene.client.drop_namespace(scene.namespace)


@on("glue", "hive")
def test_a_table_is_reopened_if_the_answer_to_its_fence_is_lost(scene):
    pointer = scene.table()
    client, proxy = scene.through_proxy(lock="false")
    proxy.cut_reply(SWAP_REQUESTS[scene.catalog.kind])
    with pytest.raises(OutcomeUnknownError):
        client.remove(pointer)
    assert scene.location(pointer.name) == pointer.metadata_location


@on_sql
def test_sql_swaps_several_pointers_or_none(scene):
    first, second = scene.table("first"), scene.table("second")
    set_directly(scene.direct, second.name, {"by": "direct"})
    with pytest.raises(ConcurrentModificationError):
        scene.client.swap([next_swap(first), next_swap(second)])
    assert scene.location(first.name) == first.metadata_location

    swaps = [next_swap(first), next_swap(scene.client.load_pointer(second.name))]
    scene.client.swap(swaps)
    assert [scene.location(swap.name) for swap in swaps] == [swap.file.location for swap in swaps]


@on_sql
def test_sql_namespaces_are_implied_by_their_children_and_match_exactly(scene):
    client = scene.client
    scene.direct.create_namespace(("a_b", "c", "d"), {"only": "property"})
    assert client.load_namespace(("a_b",)) == {}
    assert client.load_namespace(scene.namespace) == {}
    assert list(client.list_namespaces(("a_b",))) == [("a_b", "c")]
    for name in ("a%", "___", "A_B", "a_", "a_b.c"):
        with pytest.raises(NotFoundError):
            client.load_namespace((name,))
    with pytest.raises(AlreadyExistsError):
        client.create_namespace(("a_b",), {})
    with pytest.raises(ConflictError, match="not empty"):
        client.drop_namespace(("a_b", "c"))
    with pytest.raises(BadRequestError, match="dot"):
        client.create_namespace(("x.y",), {})
    with pytest.raises(BadRequestError, match="reserves"):
        client.update_namespace(scene.namespace, {}, ["exists"])

    client.update_namespace(("a_b", "c", "d"), {}, ["only"])
    assert scene.direct.namespace_exists(("a_b", "c", "d"))
    client.add(("a_b", "c", "v1.2"), read(scene.table().metadata_location))
    assert [pointer.name for pointer in client.list_pointers(("a_b", "c"))] == [("a_b", "c", "v1.2")]
    assert client.load_pointer(("a_b.c", "v1.2")) is None
    assert list(scene.connect(**{"catalog-name": "other"}).list_namespaces(())) == []


@on_sql
def test_sql_works_on_the_first_schema_version_and_notices_an_upgrade(scene):
    client = scene.client
    file = read(scene.table().metadata_location)
    with scene.direct.engine.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
    client.add(scene.name("copy"), file)
    commit(client, scene.name("copy"), {"a": "b"})
    client.rename(client.load_pointer(scene.name("copy")), scene.name("renamed"))
    client.remove(client.load_pointer(scene.name("orders")))
    with pytest.raises(BadRequestError, match="iceberg_type"):
        client.add(scene.name("recent"), scene.view_file())
    assert not client.features.views

    with scene.direct.engine.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)")
    assert client.features.views
    commit(client, scene.name("renamed"), {"c": "d"})
    assert scene.direct.load_table(scene.name("renamed")).properties == {"a": "b", "c": "d"}


@on_sql
def test_sql_takes_a_jdbc_url(scene):
    parts = urlsplit(scene.catalog.options["uri"])
    uri = f"jdbc:sqlite:{parts.path[1:]}"
    if parts.port:
        uri = f"jdbc:postgresql://127.0.0.1:{parts.port}{parts.path}?user=postgres&currentSchema=public"
    assert list(scene.connect(uri=uri).list_namespaces(())) == [scene.namespace]


@on("postgres")
def test_sql_sends_no_password_but_the_one_it_was_given(scene, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "of-the-server")
    ask_for_password = b"R\0\0\0\x08\0\0\0\x03"
    for options, expected in (({}, "no password supplied"), ({"password": "given"}, "timeout")):
        client, proxy = scene.through_proxy(timeout="1", **options)
        proxy.answer(b"user\0postgres", ask_for_password)
        with pytest.raises(UnavailableError, match=expected):
            client.list_namespaces(())


def test_sql_creates_neither_a_file_nor_tables(tmp_path):
    path = tmp_path / "catalog.db"
    client = SqlUpstream({"uri": f"sqlite:///{path}", "catalog-name": "a", "timeout": "1"})
    with pytest.raises(UnavailableError, match="unable to open"):
        client.create_namespace(("sales",), {})
    assert not path.exists()
    path.touch()
    with pytest.raises(UnavailableError, match="no such table"):
        client.create_namespace(("sales",), {})


@on("sqlite")
@pytest.mark.parametrize("statement", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM iceberg_tables"])
def test_a_busy_sqlite_file_is_unavailable(scene, statement):
    pointer = scene.table()
    with closing(sqlite3.connect(scene.direct.engine.url.database)) as other:
        other.executescript(statement)
        with pytest.raises(UnavailableError, match="locked"):
            scene.connect(timeout="0.1").swap([next_swap(pointer)])
    assert scene.location(pointer.name) == pointer.metadata_location


def glue_error(code, status=400):
    return http_reply(status, json.dumps({"__type": code, "message": "It quotes glue-test-secret"}).encode())


@on("glue")
@pytest.mark.parametrize(
    ("code", "status", "error"),
    [
        ("ThrottlingException", 400, RateLimitedError),
        ("InvalidSignatureException", 400, UnavailableError),
        ("OperationTimeoutException", 400, OutcomeUnknownError),
        ("InternalFailure", 500, OutcomeUnknownError),
    ],
)
def test_glue_errors_say_whether_a_write_may_have_happened(scene, code, status, error):
    pointer = scene.table()
    client, proxy = scene.through_proxy()
    proxy.answer(b"AWSGlue.UpdateTable", glue_error(code, status))
    with pytest.raises(error) as raised:
        client.swap([next_swap(pointer)])
    assert "secret" not in str(raised.value)
    assert scene.location(pointer.name) == pointer.metadata_location


@on("glue")
def test_glue_reopens_a_table_whose_drop_or_rename_is_refused(scene):
    pointer = scene.table()
    client, proxy = scene.through_proxy()
    proxy.answer(b"AWSGlue.DeleteTable", glue_error("AccessDeniedException"))
    with pytest.raises(UnavailableError):
        client.remove(pointer)
    proxy.answer(b"AWSGlue.CreateTable", glue_error("ThrottlingException"))
    with pytest.raises(RateLimitedError):
        client.rename(pointer, scene.name("renamed"))
    assert list(client.list_pointers(scene.namespace)) == [pointer]


@on("glue")
def test_glue_keeps_what_others_wrote_and_updates_the_columns(scene):
    pointer = scene.table(team="sales", Description="Orders")
    table = scene.direct.load_table(pointer.name)
    table.update_schema().add_column("note", StringType(), "Two\nlines").delete_column("id").commit()
    scene.direct.drop_table(pointer.name)
    scene.direct.glue.create_table(
        DatabaseName=pointer.name[0],
        TableInput={
            "Name": "orders",
            "Description": "Orders",
            "Parameters": {
                "table_type": "iceberg",
                "metadata_location": pointer.metadata_location,
                "team": "a",
            },
            "StorageDescriptor": {"Columns": [{"Name": "id", "Type": "bigint", "Comment": "By hand"}]},
        },
    )
    scene.client.swap([PointerSwap(pointer.name, pointer.metadata_location, read(table.metadata_location))])

    entry = scene.direct.glue.get_table(DatabaseName=pointer.name[0], Name="orders")["Table"]
    assert entry["Description"] == "Orders"
    assert entry["Parameters"] == {
        "table_type": "ICEBERG",
        "metadata_location": table.metadata_location,
        "previous_metadata_location": pointer.metadata_location,
        "team": "a",
    }
    assert [
        (column["Name"], column["Type"], column["Comment"], column["Parameters"]["iceberg.field.current"])
        for column in entry["StorageDescriptor"]["Columns"]
    ] == [("note", "string", "Two lines", "true"), ("id", "bigint", "By hand", "false")]


@on("glue")
def test_glue_signs_with_the_servers_identity_only_when_asked(scene, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    client, proxy = scene.through_proxy()
    client.load_namespace(scene.namespace)
    assert b"ambient" not in proxy.sent
    with pytest.raises(BadRequestError, match="use-server-identity"):
        aws.credentials({})

    client, proxy = scene.through_proxy(
        **{"access-key-id": "", "secret-access-key": "", "use-server-identity": "true"}
    )
    client.load_namespace(scene.namespace)
    assert b"Credential=ambient/" in proxy.sent


@on("hive")
def test_hive_waits_for_a_held_lock_and_leaves_none_behind(scene):
    pointer = scene.table()
    swap = next_swap(pointer)
    with scene.metastore() as thrift:
        held = thrift.lock(scene.direct._create_lock_request(*pointer.name)).lockid
        with pytest.raises(UnavailableError, match="holds"):
            scene.connect(timeout="1").swap([swap])
        assert [lock.lockid for lock in scene.hive_locks()] == [held]
        assert scene.location(pointer.name) == pointer.metadata_location

        release = threading.Timer(0.3, thrift.unlock, [ttypes.UnlockRequest(held)])
        release.start()
        scene.client.swap([swap])
        release.join()
    assert scene.location(pointer.name) == swap.file.location
    assert scene.hive_locks() == []


@on("hive")
def test_hive_releases_a_lock_whose_grant_was_lost(scene):
    client, proxy = scene.through_proxy()
    proxy.cut_reply(b"\x04lock")
    with pytest.raises(UnavailableError):
        client.swap([next_swap(scene.table())])
    assert scene.hive_locks() == []


@on("hive")
def test_hive_notices_a_lock_that_has_expired(scene):
    pointer = scene.table()
    client, proxy = scene.through_proxy()

    def expire():
        with scene.metastore() as thrift:
            thrift.unlock(ttypes.UnlockRequest(scene.hive_locks()[0].lockid))

    proxy.before(b"heartbeat", expire)
    with pytest.raises(UnavailableError, match="expired"):
        client.swap([next_swap(pointer)])
    proxy.before(b"alter_table", expire)
    with pytest.raises(OutcomeUnknownError, match="expired"):
        client.swap([next_swap(pointer)])


@on("hive")
def test_hive_tries_each_address_and_avoids_the_calls_that_later_servers_lack(scene):
    pointer = scene.table()
    _, dead = scene.through_proxy()
    _, live = scene.through_proxy()
    dead.answer(b"set_ugi", b"HTTP/1.1 400 Bad Request\r\n\r\n")
    client = scene.connect(uri=f"thrift://127.0.0.1:{dead.port}, thrift://127.0.0.1:{live.port}", user="ann")
    assert list(client.list_pointers(scene.namespace)) == [pointer]
    client.add(scene.name("copy"), read(pointer.metadata_location))
    commit(client, scene.name("copy"), {"a": "b"})
    assert scene.hive_entry(scene.name("copy")).owner == "ann"
    assert b"\x09get_table" not in live.sent
    assert b"\x19get_table_objects_by_name" not in live.sent


@on("hive")
def test_hive_refuses_a_rename_that_would_move_files(scene):
    location = scene.table().metadata_location
    scene.foreign_table("managed", {"table_type": "ICEBERG", "metadata_location": location})
    with pytest.raises(BadRequestError, match="move its files"):
        scene.client.rename(scene.client.load_pointer(scene.name("managed")), scene.name("renamed"))


@on("hive")
def test_hive_takes_every_type_and_forgets_removed_settings(scene):
    pointer = scene.table(**{"write.format.default": "orc"})
    types = [
        "timestamptz",
        "timestamp_ns",
        "uuid",
        "fixed[4]",
        "decimal(9, 2)",
        "variant",
        "unknown",
        "geometry",
    ]
    types.append({"type": "list", "element-id": 99, "element": "long", "element-required": False})
    fields = [
        {"id": number, "name": f"c{number}", "type": field_type, "required": False, "doc": "x" * 5000}
        for number, field_type in enumerate(types, 1)
    ]
    metadata = read(pointer.metadata_location).table.metadata
    file = write(
        metadata | {"properties": {}, "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}]}
    )
    scene.client.swap([PointerSwap(pointer.name, pointer.metadata_location, file)])
    entry = scene.hive_entry(pointer.name)
    assert "write.format.default" not in entry.parameters
    assert [column.type for column in entry.sd.cols] == [
        "timestamp with local time zone",
        *"timestamp string binary decimal(9,2) binary void binary array<bigint>".split(),
    ]


@pytest.mark.java
@on("sqlite", "hive")
def test_java_shares_tables_and_views_with_the_client(scene):
    client = scene.client
    described = scene.direct.load_table(scene.table("described", **{"gc.enabled": "false"}).name)
    described.append(ROWS)
    described.update_spec().add_identity("id").commit()
    client.add(scene.name("recent"), scene.view_file())
    patient = {
        "commit.retry.num-retries": "100",
        "commit.retry.min-wait-ms": "5",
        "commit.retry.max-wait-ms": "50",
    }
    raced = [
        scene.table("locked", **patient).name,
        scene.table("unlocked", **patient, **{"engine.hive.lock-enabled": "false"}).name,
    ]
    uri = scene.catalog.options["uri"]
    catalog = ["hive", uri] if scene.catalog.kind == "hive" else ["jdbc", f"jdbc:{uri.replace('///', '')}"]
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classpath("direct")]
    arguments = [*catalog, scene.catalog.location, *scene.namespace, "locked", "unlocked"]
    commits = 0
    with subprocess.Popen(
        [*java, ROOT / "tests/java/direct/DirectWriter.java", *arguments], stdout=subprocess.PIPE
    ) as writer:
        assert writer.stdout.readline() == b"racing\n"
        while writer.poll() is None and commits < 15:
            for name in raced:
                commit(client, name, {f"client-{commits}": "set"})
            commits += 1
    assert writer.returncode == 0
    for name in raced:
        assert list(scene.direct.load_table(name).properties.values()).count("set") == 5 + commits
    assert client.load_pointer(scene.name("from_java")).kind == "view"

    if scene.catalog.kind == "hive":
        for original in (scene.name("described"), scene.name("from_java")):
            copy = scene.name(f"{original[-1]}_copy")
            client.add(copy, read(client.load_pointer(original).metadata_location))
            assert comparable(scene.hive_entry(copy)) == comparable(scene.hive_entry(original))


def comparable(entry):
    """Leaves out what depends on the entry's history, and what PyIceberg copied without Java's translation."""
    ignored = (
        "previous_metadata_location",
        "transient_lastDdlTime",
        "numFilesErasureCoded",
        "gc.enabled",
        "DO_NOT_UPDATE_STATS",
    )
    parameters = {
        key: json.loads(value) if value.startswith("{") else value
        for key, value in entry.parameters.items()
        if key not in ignored
    }
    return parameters | {
        field: getattr(entry, field) for field in ("tableType", "viewOriginalText", "viewExpandedText", "sd")
    }


@on("hive")
def test_tables_are_imported_from_a_hive_metastore(scene, sqlite_server):
    location = sqlite_server.cli("warehouse", "show", "default", "--json").json["location"]
    namespace = f"{scene.namespace[0]}_old"
    scene.direct.create_namespace(namespace, {"location": f"{location}/{namespace}"})
    table = scene.direct.create_table((namespace, "orders"), ROWS.schema)
    table.append(ROWS)
    source = ("-p", "type=hive", "-p", f"uri={scene.catalog.options['uri']}")
    result = sqlite_server.cli("import", "old", *source, "--namespace", namespace)
    assert result.out == "1 created, 0 updated, 0 unchanged, 0 failed.\n"
    assert sqlite_server.catalog.load_table((namespace, "orders")).scan().to_arrow() == ROWS


@pytest.mark.parametrize(
    ("client", "options", "cause"),
    [
        (SqlUpstream, {"uri": "sqlite:////a.db", "catalog-name": ""}, "catalog-name"),
        (SqlUpstream, {"uri": "postgresql://ann:hunter2@127.0.0.1/a"}, "upstream.password"),
        (SqlUpstream, {"uri": "jdbc:postgresql://127.0.0.1/a?password=hunter2"}, "upstream.password"),
        (SqlUpstream, {"uri": "postgresql://127.0.0.1/a?passfile=/a"}, "passfile"),
        (SqlUpstream, {"uri": "mysql://127.0.0.1/a"}, "must look like"),
        (SqlUpstream, {"uri": "sqlite://"}, "absolute path"),
        (SqlUpstream, {"uri": "sqlite:////a.db", "timeout": "nan"}, "timeout"),
        (GlueUpstream, {}, "region"),
        (GlueUpstream, {"region": "eu-west-1", "uri": "127.0.0.1"}, "must look like"),
        (GlueUpstream, {"region": "eu-west-1", "secret-access-key": "hunter2"}, "both"),
        (HiveUpstream, {"uri": "thrift://127.0.0.1:port"}, "must look like"),
        (HiveUpstream, {"uri": "thrift://127.0.0.1", "lock": "no"}, "true or false"),
    ],
)
def test_bad_options_are_refused_with_the_cause(client, options, cause):
    with pytest.raises(BadRequestError, match=cause) as raised:
        client({"timeout": "1", "catalog-name": "a"} | options)
    assert "hunter2" not in str(raised.value)
