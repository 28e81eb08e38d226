"""Tests what Cedar policies add to grants. The tests that every authorizer must pass run on Cedar too."""

import re
from contextlib import ExitStack

import pytest
from structlog.testing import capture_logs

from lakepact_app import doctor, wiring
from lakepact_app.settings import Settings
from lakepact_catalog.model import privileges
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.store import containment
from lakepact_common.errors import ConfigurationError
from tests.integration.test_every_route import served_routes
from tests.support import identity, orders, people
from tests.support.lakes import TestServer, error, ok
from tests.support.services import ROOT, eventually
from tests.support.workers import run_workers

NOTE = [{"action": "set-properties", "updates": {"note": "x"}}]
GUIDE = (ROOT / "docs/guides/cedar.md").read_text()
OF_THE_GUIDE = re.search(r"```cedar\n(.*?)```", GUIDE, re.DOTALL)[1]
HIDE = """@id("hide") forbid (principal in Group::"temps", action, resource is Table)
when { resource.tags.contains("secret") };"""


@pytest.fixture
def serve(provider, tmp_path):
    def start(policies, **settings):
        (tmp_path / "policies").mkdir()
        (tmp_path / "policies/data.cedar").write_text(policies)
        settings = {"cedar_policies": tmp_path / "policies", "workers": False, **settings}
        root = stack.enter_context(identity.secured(tmp_path / "data", provider, **settings))
        root.member = lambda name, *groups: TestServer(root.url, token=provider.signed(name, groups=groups))
        return root

    with ExitStack() as stack:
        yield start


def tag(lake, on, *tags):
    return ok(lake.manage("POST", "tags", {"on": on, "add": tags}))


def load(lake, name):
    return lake.iceberg("GET", lake.path(name))


def listed(lake, namespace):
    return [item["name"] for item in ok(lake.iceberg("GET", f"namespaces/{namespace}/tables"))["identifiers"]]


def audit(root, action):
    entries = root.cli("audit", "--action", action, "--json").json
    return [(entry["actor"], entry["object"], entry["detail"]) for entry in entries]


def trino_allows(root, user, groups, operation, table):
    resource = {"table": {"catalogName": "default", "schemaName": "sales", "tableName": table}}
    question = {"context": {"identity": {"user": user, "groups": groups}}}
    question["action"] = {"operation": operation, "resource": resource}
    return ok(root.http.post("/management/v1/trino/allow", json={"input": question}))["result"]


def test_a_principal_whom_only_a_policy_permits_reaches_and_lists_the_table(serve, database_url, monkeypatch):
    monkeypatch.setattr(containment, "_PAGE_SIZE", 2)
    root = serve(OF_THE_GUIDE, database_url=database_url)
    for name in ("hr.pay", "sales.a", "sales.b", "sales.c", "web.logs.clicks"):
        root.create(name)
    orders.create(root, 1.0)
    alice = root.member("alice", "analysts")
    error(alice.iceberg("GET", "namespaces"), 404)

    tag(root, "sales.orders", "Public")
    assert ok(alice.iceberg("GET", "namespaces"))["namespaces"] == [["sales"]]
    assert listed(alice, "sales") == ["orders"]
    assert orders.amounts(alice) == [1.0]
    assert "lacks 'write'" in error(alice.commit(NOTE), 403)
    error(load(alice, "sales.a"), 404)
    error(load(root.member("bob"), "sales.orders"), 404)
    assert trino_allows(root, "erin", ["analysts"], "SelectFromColumns", "orders")
    assert audit(root, "access.permitted") == [
        ("alice", "table sales.orders", "read: policy data.cedar#analysts-read-public permits it")
    ]

    tag(root, "namespace:web", "public")
    ok(load(alice, "web.logs.clicks"))
    assert [table["name"] for table in ok(alice.manage("GET", "tables"))["tables"]] == [
        "sales.orders",
        "web.logs.clicks",
    ]
    ok(root.manage("POST", "tags", {"on": "sales.orders", "remove": ["public"]}))
    error(load(alice, "sales.orders"), 404)


def test_a_permit_on_a_nested_namespace_shows_the_way_to_it_and_nothing_in_it(serve):
    root = serve('permit (principal, action == Action::"describe", resource == Namespace::"default/hr.pay");')
    for name in ("HR.Pay.slips", "HR.Leave.days", "sales.orders"):
        root.create(name)
    bob = root.member("bob")
    assert ok(bob.iceberg("GET", "namespaces"))["namespaces"] == [["HR"]]
    assert ok(bob.iceberg("GET", "namespaces", params={"parent": "hr"}))["namespaces"] == [["HR", "Pay"]]
    assert listed(bob, "hr%1Fpay") == []
    access, warehouse = root.container.access, root.container.warehouses.find("default")
    access.clear_cache()  # the search of the warehouse has marked the way
    assert access.can_see(Principal("user:bob"), [privileges.namespace(warehouse.securable, ("hr",))]) == [
        True
    ]


def test_the_guide_shows_what_explain_prints(serve):
    root = serve(OF_THE_GUIDE)
    root.create()
    root.grant("read", "namespace:sales", "bob")
    shown = GUIDE.partition("## Find the deciding policy")[2].split("```")[1]
    for step in shown.split("$ lakepact ")[1:]:
        arguments, _, printed = step.partition("\n")
        assert root.cli(*arguments.split()).out.split() == printed.split()


@pytest.mark.parametrize(
    ("policies", "tagged"),
    [
        (OF_THE_GUIDE, "sales.orders.note"),
        (OF_THE_GUIDE, "namespace:sales"),
        (
            'forbid (principal == User::"bob", action == Action::"read", resource == Table::"default/sales.orders");',
            "",
        ),
    ],
    ids=["column", "namespace", "name"],
)
def test_an_owner_cannot_get_around_a_forbid_of_read(serve, policies, tagged):
    root = serve(policies)
    root.grant("member", "role:privacy", "root")
    root.grant("own", "warehouse:default", "bob")
    table = orders.create(root, 1.0)
    root.create("other.table")
    root.apply(orders.PROMISED, sla=orders.terms(onViolation="quarantine"))
    table.append(orders.orders(2.0, -2.0))
    bob = root.member("bob")
    ok(load(bob, "other.table"))  # an allow on the warehouse is now cached
    if tagged:
        tag(root, tagged, "pii")

    path = bob.path(orders.NAME)
    register = {"name": "orders", "metadata-location": table.metadata_location, "overwrite": True}
    for reply in (
        load(bob, orders.NAME),
        load(bob, "SALES.Orders"),
        load(bob, orders.QUARANTINE),
        load(bob, "sales.orders__v1"),
        bob.iceberg("GET", f"{path}/credentials"),
        bob.iceberg("POST", f"{path}/plan", {}),
        bob.commit(NOTE),
        bob.rename(orders.NAME, "other.moved"),
        bob.iceberg("DELETE", path),
        bob.iceberg("POST", "namespaces/sales/register", register),
        bob.manage("POST", "tables/sales.orders/preview", {"sql": "FROM t"}),
        bob.manage("POST", "runs", {"inputs": [orders.NAME]}),
        bob.manage("POST", "contracts/orders/check", {}),
        bob.manage("POST", "tags", {"on": tagged or orders.NAME, "remove": ["pii"]}),
        bob.manage("POST", "protection", {"on": "warehouse:default", "protected": False}),
    ):
        assert re.search(r"policy data\.cedar#\S+ forbids it", error(reply, 403)), reply.url
    assert listed(bob, "sales") == ["orders", "orders__quarantine"]
    for name in ("orders", "orders__quarantine", "orders__v1", "orders$files"):
        assert not trino_allows(root, "bob", [], "SelectFromColumns", name)
    ok(bob.commit(NOTE, "other.table"))
    ok(load(root, orders.QUARANTINE))

    ok(root.iceberg("DELETE", root.path(orders.QUARANTINE)))
    root.step("terminate")
    ok(root.iceberg("DELETE", path))
    assert "something inside namespace sales" in error(bob.iceberg("DELETE", "namespaces/sales"), 403)
    assert not bob.manage("POST", "dropped/sales.orders/undrop", {"to": "other.back"}).is_success


def test_a_forbidden_table_is_hidden_on_every_route_from_the_owner_of_its_warehouse(serve):
    root = serve(HIDE)
    for name in ("sales.orders", "sales.secret_draft"):
        root.create(name)
    ok(root.rename("sales.secret_draft", "sales.secret"))
    root.apply(table="sales.secret", id="secret")
    error(root.iceberg("DELETE", root.path("sales.secret")), 403)  # which leaves a refusal
    root.grant("own", "warehouse:default", "dave")
    tag(root, "sales.secret", "secret")
    run_workers(root)
    dave = root.member("dave", "temps")

    parts = {"prefix": "default", "warehouse": "default", "namespace": "sales", "group": "g"}
    showing = set()
    for route in served_routes():
        if route.method == "GET" and route.name != "how_to_log_in":  # which has a field `client_secret`
            parts["table"] = "secret" if route.path.startswith("/catalog") else "sales.secret"
            path = re.sub(r"{([\w-]+)}", lambda match: parts.get(match[1], "secret"), route.path)
            query = {
                key: value for key, value in (("on", "sales.secret"), ("user", "dave")) if key in route.query
            }
            for who, lake in (("root", root), ("dave", dave)):
                reply = lake.http.get(path, params=query)
                if reply.is_success and "secret" in reply.text:
                    showing.add((who, route.name))
    assert [name for who, name in showing if who == "dave"] == []
    assert {"list_tables", "list_contracts", "read_events", "list_refusals", "search_tables"} <= {
        name for _, name in showing
    }

    hidden, absent = (load(dave, name) for name in ("sales.secret", "sales.absent"))
    assert (hidden.status_code, hidden.text.replace("secret", "absent")) == (404, absent.text)
    assert audit(root, "access.denied")[0] == (
        "dave",
        "table sales.secret",
        "Table does not exist: sales.secret. The policy data.cedar#hide forbids it.",
    )


def test_a_forbid_binds_an_administrator(serve):
    root = serve(HIDE, system_warehouse="default")
    for name in ("sales.orders", "sales.secret"):
        root.create(name)
    root.grant("own", "server", "erin")
    erin = root.member("erin", "temps")
    assert root.cli("refresh-system").status == 0
    ok(load(erin, "system.tables"))

    tag(root, "sales.secret", "secret")
    error(load(erin, "sales.secret"), 404)
    assert "data.cedar#hide" in error(load(erin, "system.tables"), 403)
    ok(load(root, "system.tables"))
    assert {event["subject"] for event in erin.events("table.created", table="sales.*")} == {"sales.orders"}
    assert trino_allows(root, "erin", ["temps"], "SelectFromColumns", "orders")
    assert not trino_allows(root, "erin", ["temps"], "SelectFromColumns", "secret")
    assert not trino_allows(root, "erin", ["temps"], "ExecuteProcedure", "orders")
    assert trino_allows(root, "root", [], "ExecuteProcedure", "orders")


def test_a_share_gains_nothing_from_a_permit_and_is_no_way_around_a_forbid(serve):
    root = serve(
        """permit (principal, action == Action::"read", resource is Table);
        forbid (principal == User::"bob", action == Action::"read", resource is Table);
        forbid (principal is Share, action, resource is Table) when { resource.tags.contains("internal") };"""
    )
    for name in ("sales.orders", "sales.other"):
        root.create(name)
    root.grant("own", "warehouse:default", "bob")
    credential = ok(root.manage("POST", "shares", {"name": "acme", "tables": ["sales.orders"]}))["credential"]
    client_id, _, secret = credential.partition(":")
    form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
    token = ok(TestServer(root.url).http.post("/catalog/v1/oauth/tokens", data=form))["access_token"]
    acme = TestServer(root.url, token=token)
    ok(load(acme, "sales.orders"))
    assert listed(acme, "sales") == ["orders"]
    error(load(acme, "sales.other"), 404)

    bob = root.member("bob")
    assert "forbids it" in error(
        bob.manage("POST", "shares", {"name": "mine", "tables": ["sales.orders"]}), 403
    )
    assert "forbids it" in error(bob.manage("POST", "shares/acme", {"rotate": True}), 403)
    tag(root, "sales.orders", "internal")
    error(load(acme, "sales.orders"), 404)


def test_a_writer_cannot_tag_a_table_into_a_permit(serve):
    root = serve(OF_THE_GUIDE)
    root.create()
    root.grant("write", "sales.orders", "bob")
    reply = root.member("bob").manage("POST", "tags", {"on": "sales.orders", "add": ["public"]})
    assert "lacks 'own'" in error(reply, 403)


def test_policies_work_over_grants_in_openfga(serve, openfga):
    root = serve(OF_THE_GUIDE, openfga_url=openfga.store())
    root.create()
    for name in ("bob", "carol"):
        root.grant("read", "sales.orders", name)
    for member in ("root", "group:lawyers"):
        root.grant("member", "role:privacy", member)
    tag(root, "sales.orders", "pii")
    error(load(root.member("bob"), "sales.orders"), 403)
    ok(load(root.member("carol", "lawyers"), "sales.orders"))


@pytest.mark.parametrize("effect", ["permit", "forbid"])
def test_a_policy_that_fails_in_evaluation_denies(serve, effect):
    root = serve(
        f"""{effect} (principal == User::"bob", action == Action::"read", resource == Table::"default/sales.orders")
        when {{ 9223372036854775807 + 1 > 0 }};"""
    )
    root.create()
    root.create("sales.other")
    root.grant("read", "namespace:sales", "bob")
    bob = root.member("bob")
    assert load(bob, "sales.orders").status_code in (403, 404)
    ok(load(bob, "sales.other"))
    cause = "policy data.cedar#1 could not be evaluated (integer overflow"
    assert cause in audit(root, "access.denied")[0][2]
    assert cause in root.cli("access", "explain", "bob", "sales.orders").out


def test_changed_files_are_taken_up_and_the_last_valid_set_stays(serve, tmp_path):
    root = serve(HIDE)
    root.create()
    bob = root.member("bob")
    file = tmp_path / "policies/new.cedar"
    file.write_text('permit (principal == User::"bob", action == Action::"read", resource is Table);')
    eventually(lambda: load(bob, "sales.orders").is_success)

    with capture_logs() as logs:
        file.write_text('permit (principal, action == Action::"red", resource);')
        (warning,) = eventually(
            lambda: [line for line in logs if line.get("task") == "reading the Cedar policies"]
        )
    assert f"{file}, policy 1: unrecognized action" in warning["cause"]
    root.container.access.clear_cache()
    ok(load(bob, "sales.orders"))
    (finding,) = (finding for finding in doctor.examine(root.settings) if finding.check == "cedar")
    assert (finding.ok, finding.detail.startswith(str(file))) == (False, True)
    with pytest.raises(ConfigurationError, match="unrecognized action"):
        wiring.assemble(root.settings)

    file.unlink()
    eventually(lambda: load(bob, "sales.orders").status_code == 404)


def test_the_doctor_says_that_policies_need_authentication(tmp_path):
    (tmp_path / "a.cedar").write_text(HIDE)
    for admins, expected in (("", "no effect until authentication"), ("root", "every policy is valid (1)")):
        findings = doctor.examine(
            Settings.load(data=tmp_path / "data", cedar_policies=tmp_path, admins=admins)
        )
        assert expected in next(finding.detail for finding in findings if finding.check == "cedar")


def test_a_quarantine_stays_forbidden_after_its_table_is_purged(serve):
    root = serve(OF_THE_GUIDE)
    root.grant("member", "role:privacy", "root")
    table = orders.create(root, 1.0)
    root.apply(orders.PROMISED, sla=orders.terms(onViolation="quarantine"))
    table.append(orders.orders(-1.0))
    tag(root, "sales.orders.note", "pii")
    root.grant("read", "namespace:sales", "bob")
    root.step("terminate")
    root.catalog.drop_table(orders.NAME)
    assert root.cli("table", "purge", orders.NAME, "--yes").status == 0
    assert "pii-needs-clearance" in error(load(root.member("bob"), orders.QUARANTINE), 403)


def test_a_forbidden_owner_manages_the_contract_only_with_a_grant_of_that_privilege(serve):
    root = serve(OF_THE_GUIDE)
    root.create()
    root.apply()
    root.grant("own", "sales.orders", "bob")
    root.grant("member", "role:privacy", "root")
    tag(root, "sales.orders", "pii")
    bob = root.member("bob")
    assert "pii-needs-clearance" in error(bob.manage("POST", "contracts/orders/terminate", {}), 403)
    root.grant("manage-contracts", "namespace:sales", "bob")
    assert bob.step("terminate")["status"] == "retired"


CLASSIFIED = """
@id("pii") forbid (principal == User::"bob", action == Action::"read", resource is Table)
when { resource.columnTags.contains("classification=pii") || resource.tags.contains("secret") };
@id("open") permit (principal, action == Action::"read", resource is Table)
when { resource.tags.contains("public") };
"""


def test_a_classification_forbids_before_any_worker_has_seen_it(serve, database_url):
    root = serve(CLASSIFIED, database_url=database_url)
    root.apply(people.PROMISED, people.NAME)
    people.create(root)
    root.create("hr.offices")
    root.grant("read", "namespace:hr", "bob")
    bob = root.member("bob")
    assert "data.cedar#pii forbids it" in error(load(bob, people.NAME), 403)
    ok(load(bob, "hr.offices"))


@pytest.mark.parametrize("change", ["ended", "column given up", "table renamed", "declassified"])
def test_a_forbid_lapses_only_when_the_classification_is_taken_off_its_column(serve, change):
    root, name = serve(CLASSIFIED), people.NAME
    people.create(root)
    root.apply(people.PROMISED, name)
    root.grant("read", "namespace:hr", "bob")
    run_workers(root)
    if change == "ended":
        root.step("terminate")
    elif change == "column given up":
        root.apply("- {name: id}", name, version="2.0.0")
    elif change == "table renamed":
        root.step("override", reason="A move.")
        ok(root.rename(people.NAME, name := "hr.staff"))
    else:
        root.apply(people.PROMISED.replace(", classification: pii", ""), name, version="1.0.1")
    run_workers(root)
    bob = root.member("bob")
    assert load(bob, name).status_code == (200 if change == "declassified" else 403)
    ok(root.manage("POST", "tags", {"on": f"{name}.email", "remove": ["classification=pii"]}))
    ok(load(bob, name))


def test_a_moved_table_keeps_the_tags_that_forbid_and_loses_those_that_permit(serve):
    root = serve(CLASSIFIED)
    root.create("hr.pay")
    root.catalog.create_namespace("open")
    tag(root, "namespace:hr", "secret", "public")
    root.grant("read", "namespace:open", "bob")
    ok(load(root.member("erin"), "hr.pay"))
    ok(root.rename("hr.pay", "open.pay"))
    assert ok(root.manage("GET", "tags", params={"on": "open.pay"}))["tags"] == ["secret"]
    error(load(root.member("bob"), "open.pay"), 403)
    error(load(root.member("erin"), "open.pay"), 404)


def test_a_rebuild_without_the_forbidden_column_leaves_the_old_version_forbidden(serve):
    root = serve(CLASSIFIED)
    people.create(root)
    root.apply("- {name: id}", people.NAME, sla=orders.terms(rebuildWindow="10min"))
    tag(root, f"{people.NAME}.email", "classification=pii")
    root.grant("read", "namespace:hr", "bob")
    rows = people.ROWS.select(["id"])
    ok(root.rename(people.NAME, "hr.backup"))
    root.catalog.create_table(people.NAME, rows.schema).append(rows)
    assert "data.cedar#pii forbids it" in error(load(root.member("bob"), "hr.backup"), 403)
