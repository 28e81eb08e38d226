"""Tests authorization, with the built-in authorizer on both databases, with OpenFGA and with Cedar."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lakepact_catalog.auth.access_control import ALLOW_CACHE_SECONDS
from tests.support import identity
from tests.support.identity import unsigned
from tests.support.lakes import ORDERS, TestServer, contract, error, new_snapshot, ok, violated_rules, without
from tests.support.services import eventually
from tests.support.snapshots import Writer

NOTE = [{"action": "set-properties", "updates": {"note": "x"}}]


@pytest.fixture(params=["sqlite", "postgres", "openfga", "cedar"])
def backing(request):
    if request.param == "postgres":
        return {"database_url": request.getfixturevalue("postgres").database()}
    return identity.authorizer(request.param, request)


@pytest.fixture
def root(backing, provider, tmp_path):
    with identity.secured(tmp_path / "data", provider, **backing) as lake:
        for name in ("sales.orders", "sales.secret", "hr.pay.secret"):
            lake.create(name)
        yield lake


def names(lake, path, **query):
    body = ok(lake.iceberg("GET", path, params=query))
    return [each["name"] for each in body["identifiers"]] if "identifiers" in body else body["namespaces"]


@pytest.mark.parametrize(
    "on", ["server", "project:default", "warehouse:default", "namespace:HR", "hr.pay.secret"]
)
def test_a_grant_is_inherited_by_nested_objects(root, on):
    bob = root.user("bob")
    table = "hr.pay.secret"
    root.grant("read", on, "bob")
    bob.load(table)
    assert f"bob lacks 'write' on table {table}. Ask an owner of table {table}: root." in error(
        bob.commit(NOTE, table), 403
    )
    root.grant("write", on, "bob")
    ok(bob.commit(NOTE, table))
    assert "lacks 'own'" in error(bob.iceberg("DELETE", bob.path(table)), 403)
    root.revoke("write", on, "bob")
    error(bob.commit(NOTE, table), 403)


def test_groups_and_roles_give_access_and_explain_shows_the_grant(root):
    root.grant("member", "role:readers", "group:analysts")
    root.grant("read", "namespace:sales", "role:readers")
    root.user("alice").load()
    error(root.user("bob").iceberg("GET", root.path("sales.orders")), 404)
    told = root.cli("access", "explain", "alice", "sales.orders").out
    assert "Groups: analysts. Roles: readers." in told
    assert [" ".join(line.split()) for line in told.splitlines()[3:5]] == [
        "read yes role:readers has read on namespace:sales",
        "write no",
    ]
    assert root.user("alice").cli("access", "explain", "root", "sales.orders").status == 1


def test_hidden_tables_are_not_listed_and_look_like_missing_ones(root):
    root.grant("read", "sales.orders", "bob")
    bob = root.user("bob")
    assert names(bob, "namespaces") == [["sales"]]
    assert (
        names(bob, "namespaces/sales/tables")
        == names(bob, "namespaces/sales/tables", pageSize=1)
        == ["orders"]
    )
    for present, absent in (("sales.secret", "sales.nothing"), ("hr.pay.secret", "hr.nope.nothing")):
        for method, body in (("GET", None), ("POST", {"updates": NOTE}), ("DELETE", None)):
            one, other = (bob.iceberg(method, bob.path(each), body) for each in (present, absent))
            assert error(one, 404).replace(present, absent) == error(other, 404)
            assert "lacks" in one.text
    assert {event["subject"] for event in bob.events()} == {"sales.orders"}
    ok(root.rename("sales.orders", "hr.orders"))
    assert names(bob, "namespaces") == [["hr"]]
    ok(root.iceberg("DELETE", root.path("hr.orders")))
    assert bob.events()[-1]["type"] == "lakepact.table.dropped"
    root.create("hr.orders")
    error(bob.iceberg("GET", bob.path("hr.orders")), 404)


def test_the_creator_becomes_owner_and_grants_are_deleted_with_their_namespace(root):
    root.grant("create", "warehouse:default", "bob")
    bob = root.user("bob")
    carol = root.user("carol")
    bob.create("own.t")
    bob.grant("read", "namespace:own", "carol")
    carol.load("own.t")
    assert "lacks 'own'" in error(bob.try_grant("read", "sales.orders", "carol"), 403)
    assert "lacks 'create'" in error(carol.try_create("own.other"), 403)
    ok(bob.iceberg("DELETE", bob.path("own.t"), params={"purgeRequested": True}))
    ok(bob.iceberg("DELETE", "namespaces/own"))
    root.create("own.t")
    error(carol.iceberg("GET", carol.path("own.t")), 404)
    error(root.try_grant("read", "namespace:later", "carol"), 404)


def signed_in_client(root, name):
    secret = ok(root.http.post("/management/v1/clients", json={"name": name}))["client_secret"]
    form = {"grant_type": "client_credentials", "client_id": name, "client_secret": secret}
    return TestServer(
        root.url, token=ok(root.http.post("/catalog/v1/oauth/tokens", data=form))["access_token"]
    )


def test_the_last_administrator_cannot_be_removed(root):
    def refused(response):
        assert "without an administrator" in error(response, 409)

    root.grant("own", "server", "role:empty")
    root.grant("own", "server", "client:nonexistent")
    refused(root.try_grant("own", "server", "root", "grants/revoke"))

    root.grant("own", "server", "role:admins")
    root.grant("member", "role:admins", "root")
    root.revoke("own", "server", "root")
    refused(root.try_grant("member", "role:admins", "root", "grants/revoke"))
    refused(root.try_grant("own", "server", "role:admins", "grants/revoke"))

    robot = signed_in_client(root, "robot")
    root.grant("member", "role:admins", "client:robot")
    root.revoke("member", "role:admins", "root")
    refused(robot.http.delete("/management/v1/clients/robot"))
    robot.grant("own", "server", "root")
    ok(root.http.delete("/management/v1/clients/robot"))
    refused(root.try_grant("own", "server", "root", "grants/revoke"))


def test_concurrent_revocations_leave_one_administrator(root):
    admins = {"root": root} | {name: root.user(name) for name in ("alice", "bob", "carol")}
    for name in ("alice", "bob", "carol"):
        root.grant("own", "server", name)

    def resign(name):
        return admins[name].try_grant("own", "server", name, "grants/revoke").status_code

    with ThreadPoolExecutor(len(admins)) as pool:
        statuses = dict(zip(admins, pool.map(resign, admins), strict=True))
    assert sorted(statuses.values()) == [200, 200, 200, 409]
    ok(admins[max(statuses, key=statuses.get)].try_grant("own", "server", "root"))


def test_concurrent_creates_of_one_client_issue_one_secret(root):
    def create(_):
        return root.http.post("/management/v1/clients", json={"name": "robot"}).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(create, range(8))) == [201] + [409] * 7


def test_retrying_a_successful_commit_never_returns_4xx(root):
    root.grant("write", "sales.orders", "bob")
    bob = root.user("bob")
    key = {"Idempotency-Key": "once"}
    first = ok(bob.commit(NOTE, headers=key))
    root.revoke("write", "sales.orders", "bob")
    root.write()
    assert ok(bob.commit(NOTE, headers=key)) == first
    Path(first["metadata-location"].removeprefix("file://")).unlink()
    assert "took effect" in error(bob.commit(NOTE, headers=key), 500)


def test_only_one_concurrent_user_gets_a_subscription_name(root, receiver):
    users = [root.user(name) for name in ("alice", "bob", "carol")]
    for name in ("alice", "bob", "carol"):
        root.grant("describe", "sales.orders", name)
    for number in range(5):
        body = {"resources": [{"kind": "Subscription", "name": f"s{number}", "to": receiver.hook("x")}]}
        with ThreadPoolExecutor(len(users)) as pool:
            replies = pool.map(lambda user, body=body: user.manage("POST", "resources", body), users)
        assert sorted(reply.status_code for reply in replies) == [200, 403, 403]


def test_a_transaction_needs_access_to_every_table_and_does_not_leak_contracts(root):
    root.apply(table="sales.secret")
    root.grant("write", "sales.orders", "bob")
    changes = [
        {"identifier": {"namespace": ["sales"], "name": name}, "updates": without("amount")}
        for name in ("orders", "secret")
    ]
    assert "contract" not in error(
        root.user("bob").iceberg("POST", "transactions/commit", {"table-changes": changes}), 404
    )
    assert len(root.load()["metadata"]["schemas"]) == 1


def test_only_owners_change_a_contract_and_only_its_consumer_releases(root):
    alice, bob, carol = map(root.user, ("alice", "bob", "carol"))
    for privilege, who in (("read", "alice"), ("write", "bob"), ("describe", "carol")):
        root.grant(privilege, "sales.orders", who)
    assert "lacks 'manage-contracts'" in error(bob.try_apply(), 403)
    root.apply()
    root.apply(table="sales.secret", id="hidden")
    assert [each["id"] for each in ok(bob.manage("GET", "contracts"))["contracts"]] == ["orders"]
    assert "lacks 'read'" in error(carol.manage("POST", "contracts/orders/sign", {"consumer": "c"}), 403)
    assert "does not belong" in error(
        bob.manage("POST", "contracts/orders/sign", {"consumer": "c", "holder": "group:analysts"}), 403
    )
    stranger = root.user("dave")
    assert "Warehouse" in error(
        stranger.manage("POST", "contracts/orders/sign", {"consumer": "c", "holder": "group:analysts"}), 404
    )
    alice.step("sign", consumer="finance", holder="group:analysts")
    for other in (bob, root):
        for step in ("sign", "release"):
            assert "held by group:analysts" in error(
                other.manage("POST", f"contracts/orders/{step}", {"consumer": "Finance"}), 403
            )
    for step, body in (
        ("terminate", {}),
        ("override", {"reason": "x"}),
        ("dismiss", {"consumer": "finance"}),
    ):
        error(bob.manage("POST", f"contracts/orders/{step}", body), 403)
    root.step("terminate")
    assert violated_rules(bob.commit(without("amount"))) == ["column-dropped"]
    assert alice.step("release", consumer="finance")["status"] == "retired"


def test_an_owner_removes_a_signature_only_by_giving_notice(root, receiver):
    root.apply()
    root.grant("read", "sales.orders", "alice")
    root.user("alice").step("sign", consumer="finance", notify=f"{receiver.url}/finance")
    assert " until " in root.cli("contract", "dismiss", "orders", "--consumer", "finance").out
    assert receiver.hears("finance", "contract.dismissed").json["data"]["alert"]["deadline"]
    assert root.user("alice").step("sign", consumer="finance", columns=["amount"])["signatures"][0]["ends_at"]
    root.clock.ahead = 6 * 86400
    assert root.step("terminate")["status"] == "deprecated"
    assert violated_rules(root.commit(without("amount"))) == ["column-dropped"]
    root.clock.ahead = 7 * 86400 + 1
    ok(root.commit(without("amount")))


def test_a_subscriptions_access_is_checked_at_delivery_time(root, receiver):
    root.grant("describe", "sales.orders", "bob")
    root.grant("describe", "sales.secret", "carol")
    bob = root.user("bob")
    bob.resource("Subscription", "mine", events=["table.updated"], to=receiver.hook("bob"))
    assert "taken" in error(
        root.user("carol").manage(
            "POST",
            "resources",
            {"resources": [{"kind": "Subscription", "name": "mine", "to": receiver.hook("c")}]},
        ),
        403,
    )
    receiver.answers["bob"] = lambda _: (503, {"retry-after": "300"})
    root.write("sales.secret")
    root.write()
    assert receiver.hears("bob").json["subject"] == "sales.orders"
    eventually(lambda: ok(bob.manage("GET", "deliveries"))["deliveries"][0]["error"])
    assert ok(root.user("carol").manage("GET", "deliveries"))["deliveries"] == []
    root.revoke("describe", "sales.orders", "bob")
    root.clock.ahead = 400
    (dead,) = eventually(lambda: ok(root.manage("GET", "deliveries", params={"state": "dead"}))["deliveries"])
    assert (dead["error"], len(receiver.requests)) == ("bob may no longer see this event.", 1)


def test_triggers_and_runs_use_their_owners_privileges(root):
    for who in ("bob", "carol"):
        root.grant("read", "sales.orders", who)
    bob = root.user("bob")
    carol = root.user("carol")
    error(bob.manage("POST", "runs", {"inputs": ["sales.orders", "sales.secret"]}), 404)
    error(
        bob.manage(
            "POST", "resources", {"resources": [{"kind": "Trigger", "name": "t", "inputs": ["sales.secret"]}]}
        ),
        404,
    )
    ok(root.manage("POST", "runs", {"inputs": ["sales.orders", "sales.secret"]}))
    bob.resource("Trigger", "model", inputs=["sales.orders"])
    root.write()
    (run,) = eventually(lambda: ok(carol.manage("GET", "runs"))["runs"])
    assert "held by bob" in error(carol.manage("POST", f"runs/{run['id']}/release"), 403)
    ok(bob.manage("POST", f"runs/{run['id']}/report", {"status": "succeeded"}))
    root.revoke("read", "sales.orders", "bob")
    assert ok(root.manage("GET", "triggers/model"))["status"] == "held: bob lacks 'read' on sales.orders"


def test_neither_a_bulk_release_nor_keep_runs_releases_another_holders_runs(root):
    for who in ("bob", "carol"):
        root.grant("read", "sales.orders", who)
    bob = root.user("bob")
    carol = root.user("carol")
    bob.resource("Trigger", "model", inputs=["sales.orders"])
    bobs = ok(bob.manage("POST", "triggers/model/fire"))["id"]
    assert ok(carol.manage("POST", "runs/release", {"trigger": "model"}))["runs"] == []
    assert bob.manage("DELETE", "triggers/model").is_success
    carol.resource("Trigger", "model", inputs=["sales.orders"], keepRuns=1)
    first, _ = (ok(carol.manage("POST", "triggers/model/fire"))["id"] for _ in range(2))
    eventually(lambda: ok(carol.manage("GET", f"runs/{first}"))["released"])
    assert ok(bob.manage("POST", "runs/release", {"trigger": "model"}))["runs"] == [bobs]


def test_a_table_cannot_be_created_over_another_users_files(root):
    for who in ("bob", "carol"):
        root.grant("create", "namespace:sales", who)
    bob = root.user("bob")
    gone = root.load("sales.secret")
    home = gone["metadata"]["location"].rpartition("/")[0]
    ok(root.iceberg("POST", root.path("sales.secret") + "/unregister"))
    for location in (gone["metadata"]["location"], home.rpartition("/")[0] + "/elsewhere"):
        assert "must be empty and directly within" in error(
            bob.try_create("sales.mine", location=location), 403
        )
    error(
        bob.iceberg(
            "POST", "namespaces/sales/register", {"name": "m", "metadata-location": gone["metadata-location"]}
        ),
        403,
    )
    error(
        bob.iceberg("POST", "namespaces", {"namespace": ["sales", "x"], "properties": {"location": home}}),
        403,
    )
    bob.create("sales.mine", location=f"{home}/mine", **{"stage-create": True})
    assert "overlaps" in error(root.user("carol").try_create("sales.hers", location=f"{home}/mine"), 400)
    bob.create("sales.mine", location=f"{home}/mine")


def test_a_manifest_cannot_make_the_server_read_another_table(root):
    root.grant("own", "sales.orders", "bob")
    bob = root.user("bob")
    theirs = Writer(root, "sales.secret").file({"order_id": [1], "amount": [-5.0]})
    ok((writer := Writer(bob)).commit(writer.manifest(theirs)))
    promise = "- {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}"
    plan = ok(bob.manage("POST", "plans", {"source": contract(promise)}))
    assert plan["mismatches"] == []
    assert "outside the table's locations" in plan["warnings"][0]


def test_a_revocation_reaches_another_server_once_its_cache_expires(root, backing, provider):
    with identity.secured(root.data, provider, **backing) as other:
        root.grant("read", "sales.orders", "bob")
        (bob := other.user("bob")).load()
        root.revoke("read", "sales.orders", "bob")
        time.sleep(ALLOW_CACHE_SECONDS)
        error(bob.iceberg("GET", bob.path("sales.orders")), 404)


def test_an_exchanged_token_has_only_the_users_access_to_iceberg_routes(root, provider):
    root.grant("read", "namespace:sales", "group:analysts")
    root.user("alice").load()
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "actor_token": provider.token("engine"),
    }

    def exchange(token):
        return TestServer(root.url).http.post(
            "/catalog/v1/oauth/tokens", data={**form, "subject_token": token}
        )

    assert "lacks 'impersonate'" in exchange(unsigned(sub="alice")).json()["error_description"]
    TestServer(root.url, token=ok(exchange(provider.token("alice")))["access_token"]).load()
    root.grant("impersonate", "server", "engine")
    alice, admin = (
        TestServer(root.url, token=ok(exchange(unsigned(sub=each)))["access_token"])
        for each in ("alice", "root")
    )
    alice.load()
    assert "alice lacks 'write'" in error(alice.commit(NOTE), 403)
    assert "Iceberg's routes only" in error(admin.try_grant("own", "server", "engine"), 403)


def test_trino_authorization_requests_are_decided_by_grants(root):
    secret = root.cli("client", "create", "trino", "--json").json["client_secret"]
    root.grant("read", "sales.orders", "group:analysts")

    def ask(route, operation, credential=f"trino:{secret}", **action):
        context = {
            "identity": {"user": "erin", "groups": ["analysts"]},
            "softwareStack": {"trinoVersion": "476"},
        }
        body = {"input": {"context": context, "action": {"operation": operation, **action}}}
        query = {"credential": credential, "catalog": "lake:default"}
        return TestServer(root.url).http.post(f"/management/v1/trino/{route}", json=body, params=query)

    def table(name, schema="sales", catalog="lake", **more):
        return {"table": {"catalogName": catalog, "schemaName": schema, "tableName": name, **more}}

    error(ask("allow", "ExecuteQuery"), 403)
    error(ask("allow", "ExecuteQuery", "trino:wrong"), 401)
    root.grant("impersonate", "server", "client:trino")
    for operation, resource, expected in (
        ("ExecuteQuery", {}, True),
        ("AccessCatalog", {"catalog": {"name": "lake"}}, True),
        ("AccessCatalog", {"catalog": {"name": "mysql"}}, False),
        ("SelectFromColumns", table("orders", columns=["amount"]), True),
        ("SelectFromColumns", table("orders$snapshots"), True),
        ("SelectFromColumns", table("tables", "information_schema"), True),
        ("SelectFromColumns", table("secret"), False),
        ("InsertIntoTable", table("orders"), False),
        ("CreateTable", table("new"), False),
        ("CreateViewWithSelectFromColumns", table("orders"), False),
        ("ExecuteProcedure", {"function": {"catalogName": "lake", "schemaName": "system"}}, False),
        ("ImpersonateUser", {"user": {"user": "root"}}, False),
        ("SomethingNew", table("orders"), False),
    ):
        assert ok(ask("allow", operation, resource=resource)) == {"result": expected}, operation
    schemas = [{"schema": {"catalogName": "lake", "schemaName": each}} for each in ("hr", "sales", "hr.pay")]
    assert ok(ask("batch", "FilterSchemas", filterResources=schemas))["result"] == [1]
    assert ok(ask("batch", "FilterTables", filterResources=[table("secret"), table("orders")]))["result"] == [
        1
    ]
    for name, allowed in (("orders", [0, 1]), ("secret", [])):
        assert (
            ok(ask("batch", "FilterColumns", filterResources=[table(name, columns=["a", "b"])]))["result"]
            == allowed
        )
    root.grant("own", "sales.orders", "erin")
    assert not ok(ask("allow", "RenameTable", resource=table("orders"), targetResource=table("new")))[
        "result"
    ]
    root.grant("create", "namespace:sales", "erin")
    assert ok(ask("allow", "RenameTable", resource=table("orders"), targetResource=table("new")))["result"]


def test_the_audit_log_records_changes_and_denials(root):
    root.grant("read", "sales.orders", "bob")
    root.user("bob").commit(new_snapshot(root.load()["metadata"]), headers={"x-lakepact-actor": "root"})
    (denial,) = root.cli("audit", "--actor", "bob", "--json").json
    assert (denial["action"], denial["object"]) == ("access.denied", "table sales.orders")
    eventually(lambda: "privilege: read; to: user:bob" in root.cli("audit", "--action", "grant").out)
    assert len(root.cli("audit", "--action", "table.created", "--actor", "root", "--json").json) == 3


@pytest.mark.openfga
def test_requests_are_denied_while_the_authorizer_is_down(provider, tmp_path):
    with identity.OpenFga() as fga, identity.secured(tmp_path, provider, openfga_url=fga.url) as root:
        root.create(schema=ORDERS)
        root.check_events = lambda: None
        fga.kill()
        time.sleep(ALLOW_CACHE_SECONDS)
        assert "access is denied" in error(root.iceberg("GET", root.path("sales.orders")), 503)
