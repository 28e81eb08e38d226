"""Tests `lakepact export` against a PyIceberg SQL catalog and Iceberg's reference server."""

import uuid
from dataclasses import dataclass

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.view.metadata import ViewVersion

from lakepact import Client
from lakepact_app import export_target
from tests.support import lakes
from tests.support.lakes import TestServer, ok
from tests.support.rest_catalogs import reference_catalog

ROW = pa.table({"id": [1]})


@dataclass
class Move:
    """A table with one row in Lakepact, in a namespace of its own, and the catalog that it moves to."""

    lake: TestServer
    properties: dict

    def __post_init__(self):
        self.namespace = f"n{uuid.uuid4().hex[:8]}"
        self.name = f"{self.namespace}.orders"
        self.target = load_catalog("new", **self.properties)
        self.lake.catalog.create_namespace(self.namespace, {"team": "checkout"})
        self.lake.catalog.create_table(self.name, ROW.schema).append(ROW)

    def export(self, *arguments):
        flags = [f"--property={key}={value}" for key, value in self.properties.items()]
        return self.lake.cli("export", "new", *flags, "-n", self.namespace, *arguments)

    def append(self, catalog=None):
        (catalog or self.lake.catalog).load_table(self.name).append(ROW)

    def rows(self, catalog=None):
        return len((catalog or self.target).load_table(self.name).scan().to_arrow())

    @property
    def is_in_lakepact(self):
        return self.lake.catalog.table_exists(self.name)

    def before_unregister(self, monkeypatch, act, times=1, conditional=True):
        send = Client.iceberg
        remaining = [act] * times

        def iceberg(client, method, *parts, **more):
            if parts[-1] != "unregister":
                return send(client, method, *parts, **more)
            if remaining:
                remaining.pop()()
            return send(client, method, *parts, **(more if conditional else {}))

        monkeypatch.setattr(Client, "iceberg", iceberg)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with lakes.in_thread(tmp_path_factory.mktemp("export"), workers=False) as running:
        yield running


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    with reference_catalog(tmp_path_factory.mktemp("reference").as_uri()) as running:
        yield running


@pytest.fixture
def to_sql(server, tmp_path):
    move = Move(server, {"type": "sql", "uri": f"sqlite:///{tmp_path}/new.db"})
    with move.target:
        yield move


@pytest.fixture
def to_reference(server, reference):
    return Move(server, reference.properties)


@pytest.fixture(params=["to_sql", pytest.param("to_reference", marks=pytest.mark.java)])
def move(request):
    return request.getfixturevalue(request.param)


def define_view(catalog, name, sql):
    """Creates a view, or gives it a new version."""
    representation = {"type": "sql", "sql": sql, "dialect": "spark"}
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}}
    version |= {"representations": [representation], "default-namespace": ["sales"]}
    if not catalog.view_exists(name):
        catalog.create_view(name, ROW.schema, ViewVersion.model_validate(version))
        return
    updates = [
        {"action": "add-view-version", "view-version": version},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    catalog._session.post(
        catalog.url(TestServer.path(name, "views")), json={"updates": updates}
    ).raise_for_status()


def test_an_export_resumes_moves_forward_and_refuses_a_fork(move):
    assert move.export("--dry-run").out.splitlines() == [
        f"would create: namespace {move.namespace}.",
        f"would create: table {move.name}.",
        "Dry run: 1 to create, 0 to update, 0 unchanged, 0 failed.",
    ]
    assert not move.target.namespace_exists(move.namespace)
    assert move.export().out == "1 created, 0 updated, 0 unchanged, 0 failed.\n"
    properties = move.target.load_namespace_properties(move.namespace)
    assert properties["team"] == "checkout"
    assert str(move.lake.data) not in properties.get("location", "")

    move.append()
    assert (move.export("--dry-run", "--json").json["counts"], move.rows()) == ({"updated": 1}, 1)
    assert (move.export().out, move.rows()) == ("0 created, 1 updated, 0 unchanged, 0 failed.\n", 2)
    move.append(move.target)
    assert (move.export("--json").json["counts"], move.rows()) == ({"unchanged": 1}, 3)

    move.append()
    forked = move.export("--unregister")
    assert (forked.status, move.is_in_lakepact) == (1, True)
    assert "changed both here and in the target" in forked.err


def test_a_commit_just_before_the_unregister_reaches_the_target(move, monkeypatch):
    assert f"would unregister: table {move.name}." in move.export("--unregister", "--dry-run").out
    move.before_unregister(monkeypatch, move.append)
    assert move.export("--unregister", "--json").json["unregistered"] == [move.name]
    assert (move.is_in_lakepact, move.rows()) == (False, 2)


def test_the_reply_of_an_unconditional_unregister_is_exported(to_sql, monkeypatch):
    to_sql.before_unregister(monkeypatch, to_sql.append, conditional=False)
    assert to_sql.export("--unregister").status == 0
    assert (to_sql.is_in_lakepact, to_sql.rows()) == (False, 2)


def test_a_table_that_forks_just_before_the_unregister_stays(to_sql, monkeypatch):
    to_sql.before_unregister(monkeypatch, lambda: (to_sql.append(), to_sql.append(to_sql.target)))
    assert "changed both" in to_sql.export("--unregister").err
    assert (to_sql.rows(to_sql.lake.catalog), to_sql.rows()) == (2, 2)


def test_a_table_that_never_rests_stays(to_sql, monkeypatch):
    to_sql.before_unregister(monkeypatch, lambda: to_sql.lake.write(to_sql.name), times=10)
    assert "commits keep arriving" in to_sql.export("--unregister").err
    assert to_sql.is_in_lakepact


def test_a_contract_refuses_the_unregister(to_sql):
    to_sql.lake.apply("- {name: id, physicalType: long}", to_sql.name, id="held")
    ran = to_sql.export("--unregister")
    assert "still in Lakepact too, because a contract refuses to let it go: held." in ran.err
    assert (ran.status, to_sql.is_in_lakepact, to_sql.rows()) == (1, True, 1)


def test_an_ancestor_is_found_beyond_the_metadata_log(to_sql):
    to_sql.export()
    ok(
        to_sql.lake.commit(
            [{"action": "set-properties", "updates": {"write.metadata.previous-versions-max": "1"}}],
            to_sql.name,
        )
    )
    to_sql.append()
    assert (to_sql.export().status, to_sql.rows()) == (0, 2)


def test_another_table_of_the_same_name_is_left_alone(to_sql, tmp_path):
    to_sql.target.create_namespace(to_sql.namespace)
    to_sql.target.create_table(to_sql.name, ROW.schema, tmp_path.as_uri())
    assert "a different table of this name" in to_sql.export("--unregister").err
    assert (to_sql.is_in_lakepact, to_sql.rows()) == (True, 0)


def test_a_commit_to_the_target_is_not_overwritten(move, monkeypatch):
    move.export()
    move.append()
    move_pointer = export_target.move_pointer

    def commit_first(*arguments):
        move.append(move.target)
        move_pointer(*arguments)

    monkeypatch.setattr(export_target, "move_pointer", commit_first)
    assert "changed in the target during the export" in move.export().err


@pytest.mark.java
def test_a_failed_registration_puts_the_old_one_back(to_reference, monkeypatch):
    to_reference.export()
    to_reference.append()
    register = type(to_reference.target).register_table
    newest = to_reference.lake.load(to_reference.name)["metadata-location"]

    def refuse_newest(catalog, name, location, overwrite=False):
        if location == newest:
            raise NotImplementedError if overwrite else OSError("no connection")
        return register(catalog, name, location)

    monkeypatch.setattr(type(to_reference.target), "register_table", refuse_newest)
    assert "no connection" in to_reference.export().err
    assert to_reference.rows() == 1


def test_what_cannot_be_exported_is_reported(to_sql):
    lake, namespace = to_sql.lake, to_sql.namespace
    define_view(lake.catalog, f"{namespace}.recent", "SELECT 1 AS id")
    Client(lake.url).assets.create(f"{namespace}.files")
    Client(lake.url).assets.create(f"{namespace}.vectors", format="lance")
    lake.create(f"{namespace}.eu.orders")
    ran = to_sql.export()
    assert (ran.status, ran.out) == (0, "2 created, 0 updated, 0 unchanged, 3 skipped, 0 failed.\n")
    assert ran.err.splitlines() == [
        f"skipped: view {namespace}.recent. The target does not support views through PyIceberg.",
        f"skipped: volume {namespace}.files. Only Iceberg tables and views can be exported.",
        f"skipped: generic table {namespace}.vectors. Only Iceberg tables and views can be exported.",
    ]


@pytest.mark.java
def test_views_are_copied_and_kept_up_to_date(to_reference):
    move, name = to_reference, f"{to_reference.namespace}.recent"
    for sql in ("SELECT 1 AS id", "SELECT 2 AS id"):
        define_view(move.lake.catalog, name, sql)
        assert move.export().err == ""
        assert move.target.load_view(name).sql_for("spark").sql == sql
    define_view(move.target, name, "SELECT 3 AS id")
    assert move.export("--json").json["counts"] == {"unchanged": 2}
    define_view(move.lake.catalog, name, "SELECT 4 AS id")
    assert "changed both" in move.export().err


def test_the_system_namespace_and_the_warehouse_itself_are_refused(tmp_path):
    with lakes.in_thread(tmp_path / "data", system_warehouse="default") as lake:
        lake.create()
        lake.cli("refresh-system")
        assert lake.catalog.namespace_exists("system")
        flags = ("-p", "type=sql", "-p", f"uri=sqlite:///{tmp_path}/new.db")
        items = lake.cli("export", "new", *flags, "--json").json["items"]
        assert [item["name"] for item in items] == ["sales", "sales.orders"]
        assert "cannot be exported" in lake.cli("export", "new", *flags, "-n", "System").err
        itself = lake.cli("export", "self", "-p", f"uri={lake.url}/catalog", "--unregister")
        assert "is the warehouse that is being exported" in itself.err
        alias = lake.url.replace("127.0.0.1", "localhost")
        assert (
            "registered again" in lake.cli("export", "self", "-p", f"uri={alias}/catalog", "--unregister").err
        )
        assert lake.catalog.table_exists("sales.orders")
