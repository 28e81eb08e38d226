"""Every route rejects a caller who lacks access. A new route fails here until it is listed."""

import re
import time
from functools import partial
from types import SimpleNamespace

import pytest
from pyiceberg.exceptions import ForbiddenError

from lakepact_app.api import openapi
from tests.support import identity, people
from tests.support.lakes import ORDERS, TestServer, contract, ok
from tests.support.orders import terms

SECRET = {"namespace": ["sales"], "name": "secret"}
VERSION = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": []}
VIEW = {
    "view-version": VERSION | {"representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}]}
}
FILE = {"source": contract(table="sales.secret", id="secret")}
GRANT = {"to": "bob", "privilege": "read", "on": "sales.secret"}
OPA = {"input": {"context": {"identity": {"user": "root"}}, "action": {"operation": "ExecuteQuery"}}}
BODIES = {
    "update_table replace_view": {"updates": []},
    "commit_transaction": {"table-changes": [{"identifier": SECRET, "updates": []}]},
    "create_namespace": {"namespace": ["new"]},
    "create_table": {"name": "new", "schema": ORDERS},
    "create_view": {"name": "new_view", "schema": ORDERS, **VIEW},
    "register_table register_view": {"name": "other", "metadata-location": "file:///nowhere"},
    "rename_table": {"source": SECRET, "destination": SECRET},
    "rename_view": dict.fromkeys(("source", "destination"), SECRET | {"name": "secret_view"}),
    "report_metrics": {"report-type": "scan-report"},
    "sign_request": {"region": "x", "uri": "http://127.0.0.1/a", "method": "GET", "headers": {}},
    "move_group": {"after": "0"},
    "apply_contract plan_contract": FILE,
    "plan_folder apply_folder": {"files": [FILE | {"path": "secret.yaml"}]},
    "propose_contract": FILE | {"consumer": "c"},
    "sign_contract approve_notice unsign_contract release_contract dismiss_signer": {"consumer": "c"},
    "take_over": {"namespace": "sales"},
    "poll_upstream": {},
    "override_contract acknowledge_bypass": {"reason": "x"},
    "apply_resources": {"resources": [{"kind": "Trigger", "name": "new", "inputs": ["sales.secret"]}]},
    "start_run": {"inputs": ["sales.secret"]},
    "create_project create_client": {"name": "new"},
    "create_warehouse": {"name": "config", "location": "file:///nowhere"},
    "update_warehouse": {"options": {}},
    "add_grant revoke_grant": GRANT,
    "create_asset": {"name": "sales.volume", "kind": "volume"},
    "announce_version": {"version": "1"},
    "restore_table rename_anything": {"to": "sales.secret"},
    "change_tags": {"on": "sales.secret", "add": ["x"]},
    "set_protection": {"on": "sales.secret"},
    "set_contract_lock": {"on": "namespace:sales"},
    "set_maintenance": {"on": "sales.secret", "policy": None},
    "set_residency": {"namespace": "sales", "region": None},
    "set_contact": {"notify": ""},
    "check_registration": {"metadata_location": "file:///nowhere"},
    "preview_table": {"sql": "FROM t"},
    "maintain_table": {"task": "expire"},
    "fetch_scan_tasks": {"plan-task": "x"},
    "plan_table_scan undrop_table purge_table check_contract replay_quarantine": {},
    "withdraw_notice accept_proposal reject_proposal draft_owned_contract": {},
    "release_runs": {"trigger": "secret", "dry_run": True},
    "publish_branch": {"branch": "audit"},
    "trino_allow trino_batch trino_row_filters trino_column_masks": OPA,
    "set_data_policy": {"name": "new", "kind": "mask", "tags": ["unused"]},
    "create_share": {"name": "new", "tables": ["sales.secret"]},
    "update_share": {},
    "update_properties replay_events terminate_contract retry_deliveries pause_trigger report_run": {},
}
OPEN = "health live how_to_log_in get_token"
# These routes accept any token, or any grant in the warehouse, and filter what they return.
SIFTED = "whoami read_events recent_events show_group move_group delete_group list_projects list_warehouses"
SIFTED_WITHIN = """get_config show_warehouse list_namespaces load_namespace namespace_exists list_tables list_views
    list_contracts list_subscriptions list_triggers list_deliveries retry_deliveries list_runs release_runs
    search_tables list_inventory unused_tables quiet_contracts list_dropped list_refusals show_attention set_contact"""


def served_routes():
    return [
        SimpleNamespace(
            name=operation["operationId"],
            method=method.upper(),
            path=path,
            query=[
                parameter["name"]
                for parameter in operation.get("parameters", ())
                if parameter["in"] == "query"
            ],
            body="requestBody" in operation,
        )
        for path, operations in openapi.document("1")["paths"].items()
        for method, operation in operations.items()
    ]


def send_to(root, parts, route, token):
    bodies = {name: body for names, body in BODIES.items() for name in names.split()}
    table = (
        parts.get("table", "secret")
        if route.path.startswith("/catalog")
        else f"sales.{parts.get('table', 'secret')}"
    )
    path = route.path.replace("refusals/{id}", "refusals/{refusal}")
    path = re.sub(r"{([\w-]+)}", lambda match: {**parts, "table": table}.get(match[1], "secret"), path)
    query = {key: value for key, value in (("on", "sales.secret"), ("user", "root")) if key in route.query}
    if route.name == "get_config":
        query["warehouse"] = parts["warehouse"]
    body = parts.get(route.name, bodies[route.name]) if route.body else None
    with TestServer(root.url, token=token).http as http:
        return http.request(route.method, path, json=body, params=query)


@pytest.fixture(params=["built-in", "openfga", "cedar"])
def root(request, provider, tmp_path):
    settings = identity.authorizer(request.param, request)
    with identity.secured(tmp_path / "data", provider, **settings) as lake:
        yield lake


def test_every_route_rejects_unauthenticated_and_unauthorized_callers(root, provider, receiver, tmp_path):
    root.create("sales.secret")
    ok(root.iceberg("DELETE", root.path("sales.secret")))
    root.create("sales.secret")
    root.create("sales.orders")
    root.create("sales.secret_view", kind="views", **VIEW)
    root.apply(table="sales.secret", id="secret")
    root.resource("Subscription", "secret", to=receiver.hook("secret"))
    root.resource("Trigger", "secret", inputs=["sales.secret"])
    ok(root.http.post("/management/v1/clients", json={"name": "secret"}))
    ok(root.http.post("/management/v1/projects", json={"name": "theirs"}))
    ok(
        root.http.post(
            "/management/v1/warehouses",
            json={"name": "theirs", "project": "theirs", "location": f"{tmp_path}/theirs"},
        )
    )
    root.grant("own", "project:theirs", "carol")
    root.grant("own", "sales.orders", "dave")
    parts = {
        "prefix": "default",
        "warehouse": "default",
        "project": "default",
        "namespace": "sales",
        "group": "g",
    }
    parts |= {
        "view": "secret_view",
        "run": ok(root.manage("POST", "triggers/secret/fire"))["id"],
        "sink": "workers",
    }
    send = partial(send_to, root, parts)
    bad = [None, provider.signed("root", exp=time.time() - 60), provider.token("root", resource="urn:other")]
    bad.append(identity.unsigned(**provider.claims("root")))
    strangers = {"bob": SIFTED, "carol": SIFTED, "dave": f"{SIFTED} {SIFTED_WITHIN}"}
    tokens = {name: provider.token(name) for name in strangers}
    routes = [route for route in served_routes() if route.name not in OPEN.split()]
    for route in routes:
        name = route.name
        assert [send(route, token).status_code for token in bad] == [401] * 4, name
        for who, sifted in strangers.items():
            reply = send(route, tokens[who])
            if (name, who) == ("gateway_status", "dave"):  # test_gateway_access.py shows that it filters
                assert "has no upstream" in reply.text
            elif name in sifted.split():
                assert (reply.is_success, "secret" in reply.text) == (True, False), (name, who, reply.text)
            else:
                assert reply.status_code in (403, 404), (name, who, reply.text)
                assert route.method == "HEAD" or re.search("lacks|Ask ", reply.text), (name, who, reply.text)
    for route in routes:  # the same requests are authorized for an administrator
        if route.method != "DELETE" and "unregister" not in route.path:
            reply = send(route, root.token)
            assert reply.status_code not in (401, 403, 500), (route.path, reply.text)
            assert "lacks" not in reply.text or "audit" in route.path


# A hidden value, the way to a data file, a credential and a signature.
RAW = re.compile(r"hush|\.parquet|manifest-list|session-token|AWS4-HMAC")


@pytest.mark.parametrize("delegation", ["credentials", "signing"])
def test_no_route_gives_a_restricted_reader_or_a_share_what_is_hidden(minio, tmp_path, delegation):
    with people.secured(tmp_path) as admin:
        options = minio.options | {"delegation": delegation, "s3.sts-endpoint": minio.url}
        people.client(admin).warehouses.create("lake", f"s3://lake/walk-{time.time_ns()}", options=options)
        root = TestServer(admin.url, "lake", admin.token)
        table = people.create(root, "sales.secret")
        table.update_spec().add_identity("email").commit()  # so that paths and summaries hold values too
        table.append(people.ROWS)
        root.apply(people.PROMISED, "sales.secret", id="secret")
        with pytest.raises(ForbiddenError):
            table.append(people.people((-1, "EU")))
        quarantining = terms(onViolation="quarantine")
        root.apply(people.PROMISED, "sales.secret", id="secret", version="1.1.0", sla=quarantining)
        table.refresh().append(people.people((-2, "EU")))
        people.create(root, "sales.open")
        reader = admin.user("ann")
        root.grant("read", "warehouse:lake", "client:ann")
        shares = people.client(root).shares
        sharing = people.signed_in(root, shares.create("acme", "sales.secret").credential)
        stranger = people.signed_in(root, shares.create("other", "sales.open").credential)
        refusal = people.client(root).refusals.list()[0].id
        file = f"{minio.url}/{table.metadata_location.removeprefix('s3://')}"
        parts = {"prefix": "lake", "warehouse": "lake", "namespace": "sales", "refusal": refusal}
        parts["sign_request"] = {"region": "us-east-1", "uri": file, "method": "GET", "headers": {}}
        parts["check_contract"] = {"rows": True}
        routes = [route for route in served_routes() if route.name not in OPEN.split()]

        def walk(user):
            return [
                (route, send_to(root, parts | {"table": name}, route, user.token))
                for name in ("secret", "secret__v1", "secret__quarantine")
                for route in routes
            ]

        def giving_raw(user):
            return {route.name for route, reply in walk(user) if RAW.search(reply.text)}

        delegating = "load_credentials" if delegation == "credentials" else "sign_request"
        assert giving_raw(reader) >= {
            "load_table",
            "plan_table_scan",
            "preview_table",
            "show_refused_rows",
            delegating,
        }
        assert giving_raw(sharing) == {"load_table", "plan_table_scan", delegating}
        for route, reply in walk(stranger):
            is_listing = (
                route.name
                in "get_config list_namespaces load_namespace namespace_exists list_tables list_views".split()
            )
            assert reply.status_code in ((200, 204) if is_listing else (403, 404)), (route.name, reply.text)
            assert not (is_listing and "secret" in reply.text), route.name

        people.client(root).policies.mask("pii", tags="classification=pii")
        assert (giving_raw(reader), giving_raw(sharing)) == (set(), set())
        refused = {route.name for route, reply in walk(reader) if "needs all of it" in reply.text}
        assert refused >= {"load_table", "load_credentials", "sign_request", "plan_table_scan", "start_run"}
