"""Tests the operator against a real Kubernetes API server, with the chart's definitions and roles."""

import itertools
import json
import signal
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest
from ruamel.yaml import YAML

from lakepact_catalog.model.caller import SYSTEM_CALLER
from tests.support import docs, identity, lakes
from tests.support.faulty_proxy import FaultyProxy
from tests.support.kubernetes import KINDS, Kubectl, NamespaceController, Operator, render_chart
from tests.support.lakes import ORDERS, TestServer, contract, field, new_schema, ok, violated_rules, without
from tests.support.services import eventually

pytestmark = [pytest.mark.helm, pytest.mark.kubernetes]

GUIDE = "docs/guides/kubernetes-operator.md"
NAMESPACES = ("sales", "finance", "doomed")
ADMIN_SECRET = "a bootstrap secret that is long enough"
DAY = 86400
ONLY_ID = "- {name: order_id, logicalType: integer, physicalType: long}"
URL_VARIABLE = {"URL": {"secretKeyRef": {"name": "alerts", "key": "url"}}}

_numbers = itertools.count()


def sign_in(lake):
    login = {"grant_type": "client_credentials", "client_id": "admin", "client_secret": ADMIN_SECRET}
    lake.sign_in(ok(httpx.post(f"{lake.url}/catalog/v1/oauth/tokens", data=login))["access_token"])


@pytest.fixture(scope="module")
def site(certificates, tmp_path_factory):
    """A cluster, a server with authentication, and an operator that reaches the server through a proxy."""
    values = (
        f"operator.enabled=true,operator.intervalSeconds=0.4,operator.namespaces={{{','.join(NAMESPACES)}}}"
    )
    chart = [
        document
        for document in render_chart(values)
        if document["metadata"].get("labels", {}).get("app.kubernetes.io/component") == "operator"
    ]
    (deployment,) = (document for document in chart if document["kind"] == "Deployment")
    with (
        identity.kubernetes(certificates, "authorization-mode=RBAC") as (http, issuer),
        lakes.in_thread(tmp_path_factory.mktemp("operator")) as server,
    ):
        kubectl = Kubectl(http, issuer["ca_file"], "default")
        for name in NAMESPACES:
            kubectl.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for document in chart:
            kubectl.apply(document)
        eventually(lambda: all(kubectl.get(kind) for kind in KINDS))
        server.container.clients.bootstrap(SYSTEM_CALLER, ADMIN_SECRET)
        sign_in(server)
        secret = ok(server.http.post("/management/v1/clients", json={"name": "operator"}))["client_secret"]
        docs.run(server, docs.snippet(GUIDE, "Turn it on", server).splitlines()[1])
        running = SimpleNamespace(
            server=server, kubectl=kubectl, proxy=FaultyProxy(urlsplit(server.url).port)
        )
        login = {
            "LAKEPACT_URL": f"http://127.0.0.1:{running.proxy.port}",
            "LAKEPACT_CREDENTIAL": f"operator:{secret}",
        }
        with running.proxy, Operator(kubectl, deployment, **login) as running.operator:
            yield running
            running.proxy.stop()  # a test may have replaced it
            sign_in(server)


@pytest.fixture
def kubectl(site):
    kubectl = site.kubectl.within("sales")
    yield kubectl
    collections = [(kubectl.within(name), kind) for name in NAMESPACES[:2] for kind in KINDS]
    for client, kind in collections:
        client.delete(kind, wait=False)
    eventually(lambda: not any(client.get(kind)["items"] for client, kind in collections))
    assert '"level": "error"' not in site.operator.log


@pytest.fixture
def absent_lake(site):
    """An administrator's client of a warehouse that does not exist yet."""
    lake = TestServer(site.server.url, f"lake{next(_numbers)}")
    sign_in(lake)
    return lake


@pytest.fixture
def lake(absent_lake, tmp_path):
    body = {"name": absent_lake.warehouse, "location": f"file://{tmp_path}/lake"}
    ok(absent_lake.http.post("/management/v1/warehouses", json=body))
    absent_lake.create()
    return absent_lake


def declare_contract(kubectl, lake, *arguments, name="orders", **more):
    kubectl.declare(f"DataContract/{name}", warehouse=lake.warehouse, source=contract(*arguments, **more))


def declare_signed_contract(kubectl, lake):
    declare_contract(kubectl, lake)
    kubectl.declare("Signature/finance", warehouse=lake.warehouse, contract="orders", columns=["amount"])
    kubectl.wait("Signature/finance")
    kubectl.wait("DataContract/orders", signers=["finance"])


def stage_and_signers(lake, id="orders"):
    found = ok(lake.manage("GET", f"contracts/{id}"))
    return found["status"], [signature["consumer"] for signature in found["signatures"]]


def pass_days(site, lake, days):
    site.server.clock.ahead += days * DAY
    sign_in(lake)


def unsign_as_operator(site, lake, consumer):
    login = {name: site.operator.environment[name] for name in ("LAKEPACT_URL", "LAKEPACT_CREDENTIAL")}
    ran = lakes.command("contract", "unsign", "orders", "--consumer", consumer, "-w", lake.warehouse, **login)
    assert ran.status == 0, ran.err


def await_comparisons(site, lake, count):
    """Waits until the operator has planned this many more times in the warehouse."""
    route = f"/{lake.warehouse}/folders/plan".encode()
    before = site.proxy.sent.count(route)
    eventually(lambda: site.proxy.sent.count(route) >= before + count)


def test_the_guides_resources_take_effect_in_any_order(site, kubectl, absent_lake, tmp_path, receiver):
    lake = absent_lake
    warehouse, others = docs.snippets(GUIDE, "Declare resources", lake)[:2]
    others = others.replace("warehouse: lake", f"warehouse: {lake.warehouse}")
    kubectl.secret("alerts", url=receiver.url)
    contract_document, *dependents = YAML(typ="safe").load_all(others)
    for document in dependents:
        kubectl.apply(document)
    assert "does not exist" in kubectl.wait("Subscription/refusals", "Waiting")["message"]
    ok(kubectl.http.post(f"{kubectl.path('Warehouse')}?dryRun=All", json=YAML(typ="safe").load(warehouse)))
    kubectl.declare(f"Warehouse/{lake.warehouse}", location=f"file://{tmp_path}/lake")
    kubectl.wait("Subscription/refusals", delivery="on", holder="client:operator")
    assert "has no contract 'orders'" in kubectl.wait("Signature/finance", "Waiting")["message"]
    kubectl.apply(contract_document)
    eventually(lambda: "status" in kubectl.get("DataContract/orders"))

    lake.create()
    kubectl.wait("DataContract/orders", stage="active", signers=["finance"], tables=["sales.orders"])
    kubectl.wait("Trigger/forecast", delivery="on", rowsChanged=0)
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]
    eventually(lambda: receiver.requests)

    for resource in ("Signature/finance", "Subscription/refusals", "Trigger/forecast"):
        kubectl.delete(resource)
    assert stage_and_signers(lake) == ("active", [])
    assert [ok(lake.manage("GET", kind))["resources"] for kind in ("subscriptions", "triggers")] == [[], []]


def test_a_bad_edit_is_refused_and_the_last_good_spec_stays(site, kubectl, lake):
    declare_contract(kubectl, lake)
    kubectl.wait("DataContract/orders")
    edits = [
        ({"source": contract("- {name: order_id, logicalType: [")}, "Invalid", "Line "),
        ({"source": contract(id="other")}, "Invalid", "cannot name 'other'"),
        ({"warehouse": "default"}, "Invalid", "cannot name 'orders' in warehouse default"),
        ({"source": "{kind: Trigger, name: t, inputs: [a.b]}"}, "Invalid", "must declare one DataContract"),
        ({"sauce": "x"}, "Invalid", "spec.sauce is not a known key"),
    ]
    for edit, reason, cause in edits:
        kubectl.declare("DataContract/orders", **{"warehouse": lake.warehouse, "source": contract(), **edit})
        status = kubectl.wait("DataContract/orders", reason, stage="active", version="1.0.0")
        assert (cause in status["message"], status["appliedGeneration"]) == (True, 1), status
    assert [each["id"] for each in ok(lake.manage("GET", "contracts"))["contracts"]] == ["orders"]
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]
    kubectl.delete("DataContract/orders")
    assert stage_and_signers(lake)[0] == "deprecated"
    unsign_as_operator(site, lake, "kubernetes-operator")
    ok(lake.commit(without("amount")))


def test_a_refused_contract_is_applied_once_its_table_meets_it(kubectl, lake):
    declare_contract(kubectl, lake, "- {name: code, logicalType: string}")
    status = kubectl.wait("DataContract/orders", "Refused")
    assert ("'code'" in status["message"], status["managed"]) == (True, False)
    ok(lake.commit(new_schema([*ORDERS["fields"], field(7, "code", "string")])))
    kubectl.wait("DataContract/orders", stage="active")


def test_a_refused_edit_leaves_the_signature_as_it_was(kubectl, lake):
    declare_signed_contract(kubectl, lake)
    kubectl.declare("Signature/finance", warehouse=lake.warehouse, contract="orders", columns=["note"])
    assert "does not promise column 'note'" in kubectl.wait("Signature/finance", "Refused")["message"]
    assert ok(lake.manage("GET", "contracts/orders"))["signatures"][0]["columns"] == ["amount"]


def test_the_status_follows_a_notice_to_its_end(site, kubectl, lake):
    declare_signed_contract(kubectl, lake)
    declare_contract(kubectl, lake, ONLY_ID, version="2.0.0")
    notice = kubectl.wait("DataContract/orders", stage="deprecated", version="1.0.0")["state"]["notice"]
    assert (notice["nextVersion"], notice["awaited"]) == ("2.0.0", ["finance"])
    kubectl.wait("Signature/finance", notice=notice)
    pass_days(site, lake, 100)
    assert "notice" not in kubectl.wait("DataContract/orders", stage="active", version="2.0.0")["state"]


def test_deleting_an_unsigned_contract_gives_notice_and_declaring_it_again_withdraws_that(
    site, kubectl, lake
):
    declare_contract(kubectl, lake)
    kubectl.wait("DataContract/orders")
    kubectl.delete("DataContract/orders")
    assert stage_and_signers(lake) == ("deprecated", ["kubernetes-operator"])
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]
    declare_contract(kubectl, lake, name="renamed")
    kubectl.wait("DataContract/renamed", stage="active", signers=[])
    kubectl.delete("DataContract/renamed")
    pass_days(site, lake, 100)
    ok(lake.commit(without("amount")))


def test_the_first_of_two_resources_keeps_an_object_and_then_hands_it_over(kubectl, lake):
    declare_contract(kubectl, lake)
    kubectl.wait("DataContract/orders")
    finance = kubectl.within("finance")
    for name in ("second", "third"):
        declare_contract(finance, lake, name=name, id="ORDERS", version="1.0.1")
        assert (
            "DataContract sales/orders already" in finance.wait(f"DataContract/{name}", "Conflict")["message"]
        )
    finance.delete("DataContract/third")
    assert ok(lake.manage("GET", "contracts/orders"))["version"] == "1.0.0"
    kubectl.delete("DataContract/orders")
    finance.wait("DataContract/second", stage="active", version="1.0.1")
    assert "deprecated" not in lake.manage("GET", "contracts/orders/history").text


def test_changes_by_hand_are_undone_but_endings_stand(site, kubectl, lake):
    declare_signed_contract(kubectl, lake)
    unsign_as_operator(site, lake, "finance")
    eventually(lambda: stage_and_signers(lake) == ("active", ["finance"]))
    lake.apply(version="1.0.1")
    eventually(lambda: ok(lake.manage("GET", "contracts/orders"))["version"] == "1.0.0")

    lake.step("dismiss", consumer="finance")
    eventually(lambda: "endsAt" in kubectl.wait("Signature/finance")["state"])
    pass_days(site, lake, 100)
    kubectl.wait("Signature/finance", "Ended")
    assert stage_and_signers(lake) == ("active", [])
    lake.step("terminate")
    kubectl.wait("DataContract/orders", "Ended", stage="retired")
    declare_contract(kubectl, lake, version="1.1.0")
    kubectl.wait("DataContract/orders", stage="active", version="1.1.0")


def test_an_object_that_a_folder_takes_over_is_left_to_it(kubectl, lake, tmp_path):
    declare_contract(kubectl, lake)
    kubectl.declare("Trigger/forecast", warehouse=lake.warehouse, inputs=["sales.orders"])
    resources = ("DataContract/orders", "Trigger/forecast")
    for resource in resources:
        kubectl.wait(resource)
    (folder := tmp_path / "folder").mkdir()
    (folder / ".lakepact-folder").write_text("in-git")
    (folder / "orders.yaml").write_text(contract(version="1.0.1"))
    (folder / "trigger.yaml").write_text("{kind: Trigger, name: forecast, inputs: [sales.orders]}")
    assert lake.cli("apply", folder, "-w", lake.warehouse).status == 0
    for resource in resources:
        assert "The folder in-git has taken it over" in kubectl.wait(resource, "Conflict")["message"]
        kubectl.delete(resource)
    assert stage_and_signers(lake) == ("active", [])
    ok(lake.manage("GET", "triggers/forecast"))


def test_a_warehouse_follows_its_options_and_outlives_its_resource(kubectl, lake, tmp_path):
    resource, location = f"Warehouse/{lake.warehouse}", f"file://{tmp_path}/lake"
    path = f"/management/v1/warehouses/{lake.warehouse}"

    def options():
        return ok(lake.http.get(path))["options"]

    ok(lake.http.patch(path, json={"options": {"region": "eu"}}))
    kubectl.secret("roots", extra=f"{location}2/\n")
    extra = {
        "options": {"extra-locations": "${ROOT}"},
        "variables": {"ROOT": {"secretKeyRef": {"name": "roots", "key": "extra"}}},
    }
    kubectl.declare(resource, location=location, **extra)
    kubectl.wait(resource, location=location)
    assert options() == {"region": "eu", "extra-locations": f"{location}2"}
    ok(lake.http.patch(path, json={"options": {"extra-locations": None}}))
    eventually(lambda: "extra-locations" in options())
    kubectl.secret("roots", extra=f"{location}3")
    eventually(lambda: options()["extra-locations"] == f"{location}3")

    for edit, reason, cause in [
        ({"location": f"{location}4"}, "Invalid", "Neither can change"),
        ({"name": "another"}, "Invalid", "cannot name 'another'"),
        ({"option": {}}, "Invalid", "option"),
        ({"options": {"s3.region": "x"}}, "Refused", "not an option of this storage"),
    ]:
        kubectl.declare(resource, **{"location": location, **edit})
        assert cause in kubectl.wait(resource, reason)["message"]
    kubectl.declare(resource, location=location)
    kubectl.wait(resource)
    kubectl.delete(resource)
    assert options() == {"region": "eu"}
    lake.load()


def test_only_labelled_secrets_of_the_same_namespace_are_read_and_none_is_shown(
    site, kubectl, lake, receiver
):
    finance, resource = kubectl.within("finance"), "Subscription/alerts"
    spec = {"warehouse": lake.warehouse, "to": {"webhook": {"url": "${URL}"}}, "variables": URL_VARIABLE}
    kubectl.secret("alerts", url=f"{receiver.url}/hush-0")
    finance.secret("alerts", is_labelled=False, url=f"{receiver.url}/hush-1")
    finance.declare(resource, **spec)
    assert "with the label lakepact.io/readable=true" in finance.wait(resource, "Waiting")["message"]
    shown = []
    for name, reason in (("ftp://hush-2", "Invalid"), (f"{receiver.url}/hush-3", "Applied")):
        finance.secret("alerts", url=name)
        shown.append(finance.wait(resource, reason))

    def is_sent_to(path):
        assert ok(lake.manage("POST", "subscriptions/alerts/test"))["delivered"]
        return bool(receiver.at(path))

    assert is_sent_to("hush-3")
    finance.secret("alerts", url=f"{receiver.url}/hush-4")
    eventually(lambda: is_sent_to("hush-4"))
    assert {request.path for request in receiver.requests} == {"hush-3", "hush-4"}
    for edit, cause in (
        ({"events": ["${URL}"]}, "is not kept secret"),
        ({"variables": {"OTHER": URL_VARIABLE["URL"]}}, "not in spec.variables"),
    ):
        finance.declare(resource, **spec | edit)
        assert cause in finance.wait(resource, "Invalid")["message"]
    assert "annotations" not in finance.get(resource)["metadata"]
    assert ok(kubectl.http.get("/api/v1/namespaces/finance/events"))["items"] == []
    assert "hush" not in json.dumps([shown, finance.get(resource)]) + site.operator.log


def test_work_waits_while_lakepact_is_down(site, kubectl, lake):
    declare_signed_contract(kubectl, lake)
    site.proxy.stop()
    try:
        kubectl.declare("Trigger/forecast", warehouse=lake.warehouse, inputs=["sales.orders"])
        kubectl.delete("DataContract/orders", wait=False)
        kubectl.wait("Trigger/forecast", "Unavailable")
        status = kubectl.wait("DataContract/orders", "Unavailable", stage="active")
        assert status["conditions"][0]["status"] == "Unknown"
    finally:
        site.proxy = FaultyProxy(urlsplit(lake.url).port, site.proxy.port).__enter__()
    kubectl.wait("Trigger/forecast")
    eventually(lambda: kubectl.get("DataContract/orders") is None)
    assert stage_and_signers(lake) == ("deprecated", ["finance", "kubernetes-operator"])


def test_a_restart_repeats_nothing_and_misses_nothing(site, kubectl, lake):
    declare_signed_contract(kubectl, lake)
    site.proxy.cut_reply(f"/{lake.warehouse}/folders/apply".encode(), site.operator.kill)
    kubectl.declare("Trigger/forecast", warehouse=lake.warehouse, inputs=["sales.orders"])
    eventually(lambda: site.operator.process.poll() == -signal.SIGKILL)
    ok(lake.manage("GET", "triggers/forecast"))
    kubectl.delete("Trigger/forecast", wait=False)
    declare_contract(kubectl, lake)

    def written():
        versions = [
            kubectl.get(each)["metadata"]["resourceVersion"]
            for each in ("DataContract/orders", "Signature/finance")
        ]
        return versions, ok(lake.manage("GET", "contracts/orders/history"))

    before = written()
    site.operator.start()
    eventually(lambda: kubectl.get("Trigger/forecast") is None)
    assert lake.manage("GET", "triggers/forecast").status_code == 404
    await_comparisons(site, lake, 4)
    assert written() == before
    ok(httpx.get(f"http://127.0.0.1:{site.operator.port}/health"))


def test_deleting_a_namespace_gives_notice_and_keeps_the_data(site, lake, tmp_path, receiver):
    doomed = site.kubectl.within("doomed")
    with NamespaceController(doomed):
        doomed.secret("alerts", url=receiver.url)
        doomed.declare(f"Warehouse/{lake.warehouse}", location=f"file://{tmp_path}/lake")
        doomed.declare(
            "Subscription/alerts",
            warehouse=lake.warehouse,
            to={"webhook": {"url": "${URL}"}},
            variables=URL_VARIABLE,
        )
        declare_signed_contract(doomed, lake)
        doomed.wait("Subscription/alerts")
        site.proxy.flowing.clear()  # so that the namespace's Secrets and roles are gone first
        try:
            ok(doomed.http.delete("/api/v1/namespaces/doomed"))
            for path in (
                "/api/v1/namespaces/doomed/secrets",
                "/apis/rbac.authorization.k8s.io/v1/namespaces/doomed/roles",
            ):
                eventually(lambda path=path: not ok(doomed.http.get(path))["items"])
        finally:
            site.proxy.flowing.set()
        eventually(lambda: not any(doomed.get(kind)["items"] for kind in KINDS))
    assert stage_and_signers(lake) == ("deprecated", ["kubernetes-operator"])
    assert ok(lake.manage("GET", "subscriptions"))["resources"] == []
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]


def test_a_client_that_is_no_administrator_manages_all_but_warehouses(kubectl, lake, tmp_path):
    lake.revoke("own", "server", "client:operator")
    try:
        lake.grant("manage-contracts", "namespace:sales", "client:operator")
        kubectl.declare("Warehouse/denied", location=f"file://{tmp_path}/denied")
        assert "lacks 'own'" in kubectl.wait("Warehouse/denied", "Refused")["message"]
        declare_contract(kubectl, lake)
        kubectl.declare("Signature/finance", warehouse=lake.warehouse, contract="orders")
        assert "lacks 'read'" in kubectl.wait("Signature/finance", "Refused")["message"]
        kubectl.delete("DataContract/orders", wait=False)
        assert "lacks 'read'" in kubectl.wait("DataContract/orders", "Refused", stage="active")["message"]
        lake.grant("read", "namespace:sales", "client:operator")
        kubectl.declare("Trigger/forecast", warehouse=lake.warehouse, inputs=["sales.orders"])
        kubectl.declare(
            "Subscription/all",
            warehouse=lake.warehouse,
            to={"webhook": {"url": lake.url}},
            events=["lakepact.run.*"],
        )
        for resource in ("Signature/finance", "Trigger/forecast", "Subscription/all"):
            kubectl.wait(resource)
        eventually(lambda: stage_and_signers(lake)[0] == "deprecated")
    finally:
        lake.grant("own", "server", "client:operator")


def test_a_signature_that_the_operator_cannot_see_is_not_left_behind(kubectl, lake):
    declare_signed_contract(kubectl, lake)
    lake.create("other.table")
    lake.grant("describe", "namespace:other", "client:operator")
    lake.revoke("own", "server", "client:operator")
    try:
        kubectl.delete("Signature/finance", wait=False)
        assert "may no longer see" in kubectl.wait("Signature/finance", "Refused")["message"]
    finally:
        lake.grant("own", "server", "client:operator")
    eventually(lambda: stage_and_signers(lake) == ("active", []))


def test_a_contract_that_binds_no_table_yet_can_be_deleted(kubectl, lake):
    declare_contract(kubectl, lake, name="draft", id="draft", status="draft")
    declare_contract(kubectl, lake, name="early", id="early", table="sales.absent")
    for name, stage in (("draft", "draft"), ("early", "active")):
        kubectl.wait(f"DataContract/{name}", stage=stage)
        kubectl.delete(f"DataContract/{name}")
    assert [stage_and_signers(lake, id)[0] for id in ("draft", "early")] == ["retired", "deprecated"]


def test_the_chart_renders_with_the_values_of_a_release_that_had_no_operator():
    assert render_chart("operator=null") == render_chart("operator.enabled=false")


def test_the_operator_may_do_no_more_than_it_needs(site):
    headers = {"authorization": f"Bearer {site.kubectl.token('lake-operator')}"}
    for method, path in [
        ("GET", "/api/v1/namespaces/default/secrets/lakepact"),
        ("GET", "/api/v1/namespaces/sales/secrets"),
        ("GET", "/api/v1/namespaces"),
        ("POST", site.kubectl.path("Warehouse")),
        ("PATCH", site.kubectl.path("Warehouse/lake")),
        ("DELETE", site.kubectl.path("DataContract/orders")),
    ]:
        assert site.kubectl.http.request(method, path, headers=headers).status_code == 403, path
