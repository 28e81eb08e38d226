"""Tests the `manage-contracts` privilege and the contract lock."""

import json
import subprocess

import httpx
import pytest
from pyiceberg.exceptions import ForbiddenError

from lakepact_catalog.auth import openfga as fga
from tests.support import identity, orders
from tests.support.lakes import TestServer, contract, error, ok
from tests.support.releases import RELEASES
from tests.support.services import ROOT, needed

LOOSER = orders.PROMISED.replace("minimum: 0", "minimum: -5")
STRICTER = orders.PROMISED + "- {name: note, logicalType: string}"
LOCKED = "the contracts in namespace sales are locked"


def secured(tmp_path, provider, **settings):
    with identity.secured(tmp_path / "data", provider, **settings) as root:
        root.job, root.ci = (TestServer(root.url, token=provider.signed(name)) for name in ("job", "ci"))
        root.grant("create", "warehouse:default", "job")
        root.table = orders.create(root.job, 17, 4321)  # so the job owns the namespace too
        root.grant("manage-contracts", "namespace:sales", "ci")
        yield root


@pytest.fixture(params=["sqlite", "postgres", "openfga", "cedar"])
def root(request, provider, tmp_path):
    settings = identity.authorizer(request.param, request)
    if request.param == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").database()
    yield from secured(tmp_path, provider, **settings)


@pytest.fixture
def sqlite_root(provider, tmp_path):
    yield from secured(tmp_path, provider)


def lock(lake, on="namespace:sales", locked=True):
    return lake.manage("POST", "contract-lock", {"on": on, "locked": locked})


def test_under_a_lock_the_job_cannot_take_over_a_versioned_name(sqlite_root):
    root, job = sqlite_root, sqlite_root.job
    root.ci.apply(orders.PROMISED)
    job.create("sales.copy")
    ok(lock(root))
    assert LOCKED in error(job.rename("sales.copy", "sales.orders__v1"), 403)
    with pytest.raises(ForbiddenError, match=LOCKED):
        job.catalog.create_table("sales.orders__v1", root.table.schema())
    ok(job.rename("sales.copy", "sales.orders__v2"))
    ok(lock(root, locked=False))
    ok(job.rename("sales.orders__v2", "sales.orders__v1"))


def test_the_privilege_manages_contracts_and_nothing_else(root):
    ci = root.ci
    assert ci.plan(orders.PROMISED)["changed"]
    ci.apply(orders.PROMISED)
    root.step("sign", consumer="finance")
    for step, body in (
        ("override", {"reason": "x"}),
        ("dismiss", {"consumer": "finance"}),
        ("terminate", {}),
    ):
        ci.step(step, **body)
    ci.step("withdraw")
    assert [entry["name"] for entry in ok(ci.manage("GET", "tables"))["tables"]] == ["sales.orders"]
    path = ci.path(orders.NAME)
    denied = [
        ("read", ci.iceberg("GET", path)),
        ("read", ci.manage("POST", "tables/sales.orders/preview", {"sql": "FROM t"})),
        ("read", ci.manage("POST", "contracts/orders/check", {"rows": True})),
        ("read", ci.manage("POST", "contracts/orders/sign", {"consumer": "ci"})),
        ("read", ci.manage("POST", "proposals", {"source": contract(id="new"), "consumer": "ci"})),
        ("write", ci.commit([])),
        ("own", ci.iceberg("DELETE", path)),
        ("own", ci.try_grant("read", orders.NAME, "ci")),
        ("own", lock(ci)),
    ]
    for privilege, response in denied:
        assert f"ci lacks '{privilege}'" in error(response, 403)
    root.create("hr.pay")
    error(ci.try_apply(table="hr.pay", id="pay"), 404)


def test_plans_and_refused_files_tell_nothing_of_the_values_without_read(sqlite_root):
    job, ci = sqlite_root.job, sqlite_root.ci

    def at_most(limit):
        return f"- {{name: amount, logicalType: number, logicalTypeOptions: {{maximum: {limit}}}}}"

    assert "Found: " in job.plan(at_most(1000))["mismatches"][0]["message"]
    failing, passing = ci.plan(at_most(1000)), ci.plan(at_most(9000))
    assert failing["mismatches"] == passing["mismatches"] == []
    assert failing["warnings"] == passing["warnings"]
    assert "was not checked, because you lack 'read'" in failing["warnings"][0]
    assert ci.plan("- {name: missing}")["mismatches"][0]["rule"] == "column-missing"

    one_row = ci.try_apply(at_most(1000))
    other_rule = ci.try_apply("- {name: note, logicalType: string, logicalTypeOptions: {minLength: 5}}")
    assert "The data in sales.orders does not meet the contract" in error(one_row, 409)
    assert one_row.json() == other_rule.json()
    assert ci.apply(at_most(1000), status="draft")["warnings"] == failing["warnings"]
    assert ci.apply(at_most(9000))["contract"]["status"] == "active"


def test_a_new_sql_rule_takes_read(sqlite_root):
    job, ci = sqlite_root.job, sqlite_root.ci
    rule = "[{type: sql, query: 'SELECT count(*) FROM {object} WHERE amount < 0', mustBe: 0}]"
    assert "add or change a SQL rule" in ci.plan(orders.PROMISED, quality=rule)["warnings"][0]
    for status in ("active", "draft"):
        assert "ci lacks 'read'" in error(ci.try_apply(orders.PROMISED, quality=rule, status=status), 403)
    job.apply(orders.PROMISED, quality=rule)
    assert ci.apply(STRICTER, quality=rule, version="1.1.0")["changed"]
    error(ci.try_apply(STRICTER, quality=rule.replace("< 0", "< 1"), version="1.2.0"), 403)


def test_under_a_lock_an_owner_may_tighten_but_only_a_holder_may_weaken(root):
    job, ci = root.job, root.ci
    job.apply(orders.PROMISED)
    root.step("sign", consumer="finance")
    assert root.cli("access", "lock-contracts", "namespace:SALES").out.endswith("weaken them: user:ci.\n")
    assert root.events("lakepact.policy.changed")[-1]["data"]["policy"] == "contract-lock"
    assert ok(job.manage("GET", "tables/sales.orders"))["policies"] == {"contract-lock": True}

    for owner in (job, root):
        for response in (
            owner.try_apply(LOOSER, version="2.0.0"),
            owner.try_apply(orders.PROMISED, status="retired"),
            owner.manage("POST", "contracts/orders/override", {"reason": "Late."}),
            owner.manage("POST", "contracts/orders/terminate", {}),
            owner.manage("POST", "contracts/orders/dismiss", {"consumer": "finance"}),
        ):
            assert LOCKED in error(response, 403)
            assert error(response, 403).endswith("Ask ci.")
    assert LOCKED in job.plan(LOOSER, version="2.0.0")["warnings"][0]
    assert job.apply(STRICTER, version="1.1.0")["changed"]
    # A second, more lenient contract takes nothing from the first.
    job.apply(orders.PROMISED, id="lenient", sla=orders.terms(rebuildWindow="1h", onViolation="quarantine"))
    assert "breaks contract" in error(job.iceberg("DELETE", job.path(orders.NAME)), 403)
    ci.step("terminate", "lenient")
    with pytest.raises(ForbiddenError, match="breaks contract"):
        root.table.append(orders.orders(-1))

    ci.step("override", reason="Refunds.")
    root.table.refresh().append(orders.orders(-1))
    assert ci.apply(LOOSER, version="2.0.0")["affected"] == ["finance"]


def test_an_owner_cannot_undo_the_lock(root):
    job = root.job
    root.grant("own", "project:default", "job")
    ok(job.iceberg("POST", "namespaces", {"namespace": ["sales", "eu", "de"]}))
    job.create("scratch.new")
    job.grant("manage-contracts", "scratch.new", "job")
    root.ci.apply(table="sales.new")
    ok(lock(root))

    for on in ("namespace:sales.eu", "namespace:sales", "warehouse:default", "project:DEFAULT"):
        assert "contracts there are locked" in error(job.try_grant("manage-contracts", on, "job"), 403)
    error(job.try_grant("manage-contracts", "namespace:sales", "ci", "grants/revoke"), 403)
    assert "job may not unlock namespace sales" in error(lock(job, locked=False), 403)
    job.grant("manage-contracts", "namespace:scratch", "job")
    ok(job.rename("scratch.new", "sales.new"))
    assert LOCKED in error(job.manage("POST", "contracts/orders/terminate", {}), 403)

    ok(lock(root, "namespace:sales.eu.de"))
    assert "job may not drop" in error(job.iceberg("DELETE", "namespaces/sales%1Feu%1Fde"), 403)
    assert "still locked by a parent" in root.cli("access", "unlock-contracts", "namespace:sales.eu.de").out
    ok(job.iceberg("DELETE", "namespaces/sales%1Feu%1Fde"))

    root.grant("manage-contracts", "namespace:sales", "role:stewards")
    root.grant("member", "role:stewards", "job")
    job.step("override", reason="Now a steward.")
    assert job.cli("access", "unlock-contracts", "namespace:sales").out.endswith("are unlocked.\n")
    root.step("terminate")


def test_a_file_that_weakens_only_once_a_notice_has_run_out_is_refused(sqlite_root, monkeypatch):
    root = sqlite_root
    root.ci.apply(orders.PROMISED)
    root.step("sign", consumer="finance")
    root.ci.apply(LOOSER + "- {name: note, logicalType: string}", version="2.0.0")
    ok(lock(root, "warehouse:default"))
    assert not root.job.apply(orders.PROMISED)["changed"]
    begin = root.container.log.transaction

    def begin_after_the_deadline():
        root.clock.ahead = 8 * 86400
        return begin()

    monkeypatch.setattr(root.container.log, "transaction", begin_after_the_deadline)
    assert "note: the column" in error(root.job.try_apply(orders.PROMISED), 403)


def test_a_lock_needs_a_container_and_says_when_it_has_no_effect(sqlite_server):
    sqlite_server.create()
    assert "by namespace:NS" in error(lock(sqlite_server, "sales.orders"), 400)
    error(lock(sqlite_server, "namespace:missing"), 404)
    assert (
        "no effect until authentication"
        in sqlite_server.cli("access", "lock-contracts", "namespace:sales").err
    )


@pytest.mark.git
def test_a_released_openfga_model_is_upgraded_and_keeps_its_grants_and_edits(openfga, provider, tmp_path):
    shown = subprocess.run(
        ["git", "show", f"{RELEASES[0]}:schemas/openfga.json"], cwd=ROOT, capture_output=True, check=False
    )
    needed(shown.returncode == 0, "The git history", "git")
    released = json.loads(shown.stdout)
    released["type_definitions"].append({"type": "dashboard"})
    store = openfga.store()
    ok(httpx.post(f"{store}/authorization-models", json=released))
    grant = {"user": "user:bob", "relation": "own", "object": "project:default"}
    ok(httpx.post(f"{store}/write", json={"writes": {"tuple_keys": [grant]}}))

    for root in secured(tmp_path, provider, openfga_url=store):
        root.ci.apply(orders.PROMISED)
        error(root.ci.iceberg("GET", root.path(orders.NAME)), 403)
        root.user("bob").step("terminate")
    newest, _ = ok(httpx.get(f"{store}/authorization-models"))["authorization_models"]
    assert newest["type_definitions"][-1]["type"] == "dashboard"
    assert fga.upgraded(newest) is None
