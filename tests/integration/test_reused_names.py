"""A reused name gives no rights over the object that had it before, on both databases, OpenFGA and Cedar."""

from contextlib import contextmanager

import pytest
from alembic import command
from sqlalchemy import delete, insert, select, update

from lakepact_app import migrations
from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import Grant
from lakepact_catalog.store import audit_log, contracts
from lakepact_events.outbox import log
from lakepact_events.outbox.packing import unpack
from tests.support import identity
from tests.support.lakes import contract, error, ok, without
from tests.support.services import eventually


@pytest.fixture(params=["sqlite", "postgres", "openfga", "cedar"])
def backing(request):
    if request.param == "postgres":
        return {"database_url": request.getfixturevalue("postgres").database()}
    return identity.authorizer(request.param, request)


@pytest.fixture
def serve(backing, provider, tmp_path):
    @contextmanager
    def running(**settings):
        with identity.secured(tmp_path / "data", provider, **backing, **settings) as root:
            for name in ("alice", "bob"):
                ok(root.try_grant("create", "warehouse:default", name))
            yield root

    return running


@pytest.fixture
def root(serve):
    with serve() as running:
        yield running


def drop(lake, table, *namespaces):
    ok(lake.manage("DELETE", f"tables/{table}"))
    for namespace in namespaces:
        ok(lake.iceberg("DELETE", f"namespaces/{namespace.replace('.', '%1F')}"))


def dropped(lake):
    return [each["name"] for each in ok(lake.manage("GET", "dropped"))["tables"]]


def leave_traces(alice):
    """Gives hr.pay a contract, a refusal, a run and a grant, and drops it with its namespace."""
    alice.create("hr.pay")
    alice.apply(table="hr.pay", id="pay")
    refusal = error(alice.commit(without("amount"), "hr.pay"), 403).rpartition("=")[2]
    run = ok(alice.manage("POST", "runs", {"inputs": ["hr.pay"]}))["id"]
    alice.grant("read", "hr.pay", "auditor")
    alice.step("terminate", "pay")
    drop(alice, "hr.pay", "hr")
    return [
        f"refusals/{refusal}",
        f"runs/{run}",
        "contracts/pay",
        "contracts/pay/history",
        "contracts/pay/source",
    ]


def take_the_name(bob):
    bob.create("hr.pay")
    bob.grant("own", "namespace:hr", "carol")


def check_nothing_is_inherited(root, traces):
    bob, carol = root.user("bob"), root.user("carol")
    assert dropped(bob) == dropped(carol) == []
    error(bob.manage("POST", "dropped/hr.pay/undrop", {"to": "hr.stolen"}), 404)
    error(bob.manage("POST", f"{traces[1]}/release"), 403)
    for path in traces:
        ok(root.manage("GET", path))
        error(carol.manage("GET", path), 404)
    ok(root.manage("POST", f"{traces[1]}/release"))
    ok(root.manage("POST", "dropped/hr.pay/purge"))
    assert [(event["type"], event["data"]["actor"]) for event in carol.events()] == [
        ("lakepact.namespace.created", "bob"),
        ("lakepact.table.created", "bob"),
        ("lakepact.grant.added", "bob"),
    ]
    assert [event["data"]["to"] for event in bob.events("grant.*")] == ["user:carol"]


def test_a_new_namespace_has_no_rights_over_the_old_one(root):
    traces = leave_traces(root.user("alice"))
    take_the_name(root.user("bob"))
    check_nothing_is_inherited(root, traces)

    carol = root.user("carol")
    carol.apply("- {name: note}", table="hr.pay", id="pay", version="2.0.0")
    assert [step["actor"] for step in ok(carol.manage("GET", "contracts/pay/history"))["steps"]] == ["carol"]
    error(carol.manage("GET", "contracts/pay/source?version=1.0.0"), 404)
    assert len(ok(root.manage("GET", "contracts/pay/history"))["steps"]) == 3


@pytest.mark.parametrize("evidence", ["events", "audit"])
def test_a_name_that_was_reused_before_the_upgrade_carries_no_rights(serve, evidence):
    with serve() as root:
        traces = leave_traces(root.user("alice"))
        take_the_name(root.user("bob"))
        eventually(lambda: "user:carol" in root.cli("audit", "--action", "grant").out)
        database = root.container.database
    with database.write() as connection:
        connection.exec_driver_sql("DROP TABLE name_reuses")
        for row in connection.execute(select(contracts.history)).all():
            step = {key: value for key, value in row.step.items() if key != "table_ids"}
            connection.execute(
                update(contracts.history).where(contracts.history.c.id == row.id).values(step=step)
            )
        if evidence == "events":
            connection.execute(delete(audit_log.audit))
            for row in connection.execute(select(log.events)).all():  # revision 0002 stored them plain
                connection.execute(
                    update(log.events).where(log.events.c.id == row.id).values(body=unpack(row.body))
                )
        else:
            kept = connection.execute(select(log.events)).mappings().all()
            connection.execute(delete(log.events))
        alembic = migrations.config(connection)
        command.stamp(alembic, "0002")
        command.upgrade(alembic, "0003")
        command.stamp(alembic, "head")  # what later migrations add was left in place
    if evidence == "audit":
        with database.write() as connection:
            connection.execute(insert(log.events), list(map(dict, kept)))
    database.close()
    with serve() as root:
        check_nothing_is_inherited(root, traces)


@pytest.mark.parametrize("kind", ["table", "view", "volume"])
def test_only_previous_owners_can_undrop_a_table(root, kind):
    alice, bob = root.user("alice"), root.user("bob")
    alice.catalog.create_namespace("hr.eu")  # with its parent
    for name in ("pay", "bonus"):
        if kind == "table":
            alice.create(f"hr.eu.{name}")
        elif kind == "view":
            query = {"type": "sql", "sql": "SELECT 1", "dialect": "spark"}
            version = {
                "version-id": 1,
                "timestamp-ms": 1,
                "schema-id": 0,
                "summary": {},
                "default-namespace": [],
            }
            alice.create(
                f"hr.eu.{name}", kind="views", **{"view-version": version | {"representations": [query]}}
            )
        else:
            ok(alice.manage("POST", "assets", {"name": f"hr.eu.{name}", "kind": "volume"}))
    location = ok(alice.manage("GET", "tables/hr.eu.pay"))["location"]
    drop(alice, "hr.eu.bonus")
    drop(alice, "hr.eu.pay", "hr.eu", "hr")

    for namespace in ("hr", "hr.eu"):
        bob.catalog.create_namespace(namespace)
        assert dropped(bob) == []
        error(bob.manage("POST", "dropped/hr.eu.pay/undrop", {"to": "hr.stolen"}), 404)
        error(bob.manage("POST", "dropped/hr.eu.pay/purge"), 404)
    assert bob.try_create("hr.eu.mine", location=location).status_code in (400, 403)

    bob.create("hr.eu.own")
    bob.grant("own", "namespace:hr", "carol")
    drop(bob, "hr.eu.own")
    assert dropped(root.user("carol")) == ["hr.eu.own"]
    alice.catalog.create_namespace("safe")
    ok(alice.manage("POST", "dropped/hr.eu.pay/undrop", {"to": "safe.pay"}))
    root.grant("own", "warehouse:default", "dave")
    ok(root.user("dave").manage("POST", "dropped/hr.eu.bonus/undrop", {"to": "safe.bonus"}))


def test_the_owner_of_a_surviving_parent_namespace_can_undrop(root):
    root.create("hr.eu.pay")
    root.grant("own", "namespace:hr", "carol")
    drop(root, "hr.eu.pay", "hr.eu")
    carol = root.user("carol")
    carol.catalog.create_namespace("hr.eu")
    ok(carol.manage("POST", "dropped/hr.eu.pay/undrop"))


def test_a_new_warehouse_or_project_has_no_rights_over_the_old_one(root, tmp_path):
    def create():
        assert root.cli("project", "create", "p").status == 0
        assert (
            root.cli("warehouse", "create", "w", "--project", "p", "--location", tmp_path / "w").status == 0
        )

    create()
    old = root.user("root", "w")
    old.create("hr.pay")
    drop(old, "hr.pay", "hr")
    ok(old.manage("POST", "dropped/hr.pay/purge"))
    assert root.cli("warehouse", "delete", "w").status == root.cli("project", "delete", "p").status == 0
    create()
    root.grant("describe", "warehouse:w", "carol")
    root.grant("describe", "project:p", "dave")
    assert [event["type"] for event in root.user("carol").events()] == ["lakepact.warehouse.created"]
    seen = [event["type"] for event in root.user("dave").events()]
    assert seen == ["lakepact.project.created", "lakepact.warehouse.created"]


def test_a_new_table_or_contract_has_no_rights_over_the_old_contract(root):
    root.create("hr.pay")
    root.apply(table="hr.pay", id="pay")
    root.step("terminate", "pay")
    drop(root, "hr.pay")
    root.create("hr.pay")
    root.grant("read", "hr.pay", "carol")
    carol = root.user("carol")
    assert ok(carol.manage("GET", "contracts"))["contracts"] == []

    root.apply("- {name: note}", table="sales.orders", id="pay", version="2.0.0")
    root.create()
    root.grant("read", "sales.orders", "carol")
    assert [step["version"] for step in ok(carol.manage("GET", "contracts/pay/history"))["steps"]] == [
        "2.0.0"
    ]
    assert ok(carol.manage("GET", "contracts/pay/source"))["source"] == contract(
        "- {name: note}", id="pay", version="2.0.0"
    )
    error(carol.manage("GET", "contracts/pay/source?version=1.0.0"), 404)


def test_access_to_a_tables_old_namespace_gives_no_rights_after_a_rename(root):
    root.create("hr.pay")
    root.grant("own", "namespace:hr", "carol")
    root.grant("read", "hr.pay", "auditor")
    root.create("vault.other")
    ok(root.rename("hr.pay", "vault.pay"))
    carol = root.user("carol")
    assert "user:auditor" in [event["data"]["to"] for event in carol.events("grant.*")]
    error(carol.manage("DELETE", "tables/vault.pay"), 404)


def test_a_grant_left_by_a_failed_create_does_not_apply_to_a_later_namespace(root):
    """Earlier releases left a grant in OpenFGA even if its transaction was rolled back."""
    container = root.container
    target = privileges.namespace(container.warehouses.find("default").securable, ("hr",))
    with container.database.write() as connection:
        container.access.authorizer.add(connection, Grant("user:bob", "own", target))
    root.user("alice").create("hr.pay")
    error(root.user("bob").iceberg("GET", root.path("hr.pay")), 403)
