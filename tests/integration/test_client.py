"""Calls each of the client's typed methods on a real server."""

import dataclasses
import re
from datetime import datetime

import pyarrow as pa
import pytest

import lakepact
from lakepact import pyiceberg
from lakepact.api import base
from lakepact.results import GrantInfo, RunOutputInfo
from tests.support import lakes
from tests.support.docs import snippet, snippets
from tests.support.lakes import contract, ok, without
from tests.support.services import ROOT, eventually

ROWS = pa.table({"id": [1, 2]})


@pytest.fixture(autouse=True)
def no_saved_login(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def client(sqlite_server):
    sqlite_server.create()
    with lakepact.Client(sqlite_server.url) as client:
        yield client


@pytest.fixture
def clicks(client):
    """The table `sales.clicks`, which has two small data files."""
    table = pyiceberg.catalog(client).create_table("sales.clicks", ROWS.schema)
    table.append(ROWS)
    table.append(ROWS)
    return table


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(base, "PAGE_SIZE", 2)


def names(items):
    return [item.name for item in items]


def test_a_contract_is_planned_applied_and_signed(client):
    assert client.contracts.plan(contract()).changed
    assert client.contracts.list() == []
    assert client.contracts.apply(contract()).contract.status == "active"

    signed = client.contracts.sign("orders", "finance", columns="amount")
    (signature,) = signed.signatures
    assert (signature.consumer, signature.columns) == ("finance", ["amount"])
    assert signature.signed_at.tzinfo is not None
    assert client.contracts.list() == [signed]
    assert "amount" in {clause.column for clause in client.contracts.get("orders").clauses}
    assert client.contracts.source("orders") == contract()
    assert client.contracts.history("orders")[-1].consumer == "finance"
    with pytest.raises(dataclasses.FrozenInstanceError):
        signed.status = "retired"


def test_a_plan_reports_mismatches_and_breaking_changes(client):
    (mismatch,) = client.contracts.plan(contract("- {name: gone}")).mismatches
    assert (mismatch.rule, mismatch.column) == ("column-missing", "gone")

    client.contracts.apply(contract())
    client.contracts.sign("orders", "finance")
    plan = client.contracts.plan(contract("- {name: amount}", version="2.0.0"))
    assert plan.affected == ["finance"]
    assert "breaking" in {difference.kind for difference in plan.differences}


def test_notice_is_given_withdrawn_and_released(client):
    client.contracts.apply(contract())
    client.contracts.sign("orders", "finance")
    assert client.contracts.terminate("orders", reason="Moving.").notice.awaited == ["finance"]
    assert client.contracts.withdraw("orders").notice is None
    assert isinstance(client.contracts.override("orders", "An outage.").override_until, datetime)
    assert isinstance(client.contracts.dismiss("orders", "finance").signatures[0].ends_at, datetime)
    assert client.contracts.release("orders", "finance").signatures == []
    assert "An outage." in [entry.reason for entry in client.contracts.history("orders")]


def test_a_proposal_is_accepted_or_rejected(client):
    for identifier in ("first", "second"):
        assert client.contracts.propose(contract(id=identifier), "finance").contract.status == "proposed"
    assert client.contracts.accept("first").status == "active"
    assert client.contracts.reject("second").status not in ("proposed", "active")


def test_a_generated_contract_matches_its_table(client):
    assert client.contracts.plan(client.contracts.generate("sales.orders")).mismatches == []


def test_a_listed_table_shows_the_draft_that_was_generated_for_it(client):
    source = client.contracts.generate("sales.orders", owner="checkout")
    assert client.contracts.apply(source).contract.owner == "checkout"
    (table,) = client.tables.list("sales")
    assert [(listed.id, listed.status) for listed in table.contracts] == [("sales.orders", "draft")]


def test_contracts_are_locked_and_unlocked(client):
    client.governance.lock_contracts("namespace:sales")
    assert client.tables.get("sales.orders").policies == {"contract-lock": True}
    client.governance.unlock_contracts("namespace:sales")
    assert client.tables.get("sales.orders").policies == {}


def test_inactive_contracts_and_unused_tables_are_listed(client, sqlite_server):
    client.contracts.apply(contract())
    assert (client.contracts.inactive(), client.tables.unused()) == ([], [])
    sqlite_server.clock.ahead += 2 * 86_400
    assert [inactive.id for inactive in client.contracts.inactive(days=1)] == ["orders"]
    assert names(client.tables.unused(days=1)) == ["sales.orders"]


def test_a_refusal_carries_its_status_and_violations(client):
    client.contracts.apply(contract())
    with pytest.raises(lakepact.LakepactError) as refusal:
        client.tables.drop("sales.orders")
    assert refusal.value.status == 403
    assert [violation["rule"] for violation in refusal.value.body["violations"]] == ["table-dropped"]


def test_a_table_is_described_with_its_dependents(client):
    client.contracts.apply(contract())
    client.contracts.sign("orders", "finance")
    details = client.tables.get("sales.orders")
    assert [column.promised_by for column in details.columns if column.name == "amount"] == [["orders"]]
    assert details.contracts[0].id == "orders"
    assert "finance" in names(client.tables.impact("sales.orders.amount").dependents)


@pytest.mark.usefixtures("clicks")
def test_a_table_is_previewed_and_its_usage_is_counted(client):
    assert client.tables.preview("sales.clicks", "SELECT sum(id) AS total FROM t").rows == [["6"]]
    eventually(lambda: sum(usage.commits for usage in client.tables.usage("sales.clicks")) >= 2)


def test_a_table_is_restored(client, sqlite_server):
    ok(sqlite_server.commit(without("note")))
    dropped_column, created = client.tables.history("sales.orders")
    assert [(change.kind, change.column) for change in dropped_column.changes] == [("column-dropped", "note")]
    assert client.tables.restore("sales.orders", created.version, dry_run=True)
    assert "note" not in names(client.tables.get("sales.orders").columns)
    client.tables.restore("sales.orders", created.version)
    assert "note" in names(client.tables.get("sales.orders").columns)


def test_a_table_is_renamed_dropped_recovered_and_purged(client):
    client.tables.rename("sales.orders", 'sales."orders.v2"')
    client.tables.drop('sales."orders.v2"')
    (dropped,) = client.tables.dropped()
    client.tables.undrop(dropped.name, to="sales.back", id=dropped.id)
    client.tables.drop("sales.back", purge=True)
    result = client.tables.purge("sales.back")
    assert (result.finished, result.files_deleted, client.tables.dropped()) == (True, True, [])


def test_tags_protection_and_residency_are_set(client):
    assert client.governance.add_tags("sales.orders", "money", "tier=gold") == ["money", "tier=gold"]
    assert client.governance.remove_tags("sales.orders", "money") == ["tier=gold"]
    assert client.governance.tags("sales.orders") == ["tier=gold"]

    with pytest.raises(lakepact.LakepactError, match="region"):
        client.governance.set_residency("sales", "eu")
    client.governance.set_residency("sales", None)

    client.governance.protect("namespace:sales")
    with pytest.raises(lakepact.LakepactError, match="protected"):
        client.tables.drop("sales.orders")
    client.governance.unprotect("namespace:sales")
    client.tables.drop("sales.orders")


def test_an_asset_is_created_and_its_versions_are_announced(client):
    assert client.assets.create("sales.scans").kind == "volume"
    assert client.assets.create("sales.vectors", format="lance").kind == "generic"
    client.assets.announce("sales.vectors", 1)
    with pytest.raises(lakepact.LakepactError):
        client.assets.announce("sales.vectors", 3, previous="2")
    assert client.assets.get("sales.vectors").version == "1"


def test_a_run_is_started_reported_and_released(client, clicks):
    snapshot_id = clicks.current_snapshot().snapshot_id
    run = client.runs.start("sales.clicks")
    assert [(pinned.table, pinned.snapshot_id) for pinned in run.inputs] == [("sales.clicks", snapshot_id)]

    output = RunOutputInfo(table="sales.clicks", snapshot_id=snapshot_id)
    client.runs.report(run.id, parameters={"alpha": 1})
    client.runs.report(run.id, status="succeeded", metrics={"rows": 4}, outputs=[output])
    run = client.runs.get(run.id)
    assert (run.status, run.parameters, run.metrics) == ("succeeded", {"alpha": 1}, {"rows": 4})
    assert run.outputs == [output]
    assert client.runs.release(run.id).released


def test_a_trigger_is_applied_paused_and_fired(client):
    spec = {"inputs": ["sales.orders"], "when": {"rowsChanged": 100}}
    assert [client.triggers.apply("churn", spec).result for _ in range(2)] == ["created", "unchanged"]
    assert client.triggers.pause("churn").status == "paused"
    assert client.triggers.resume("churn").status != "paused"
    assert client.triggers.get("churn").spec["inputs"] == ["sales.orders"]

    run = client.triggers.fire("churn")
    client.runs.start("sales.orders")
    assert [listed.id for listed in client.runs.list(trigger="churn")] == [run.id]
    client.triggers.delete("churn")
    assert client.triggers.list() == []


def test_a_subscription_is_tested_and_its_dead_deliveries_are_retried(client, sqlite_server, receiver):
    spec = {"events": ["table.updated"], "to": receiver.hook("all")}
    client.subscriptions.apply("all", spec)
    assert client.subscriptions.list() == [client.subscriptions.get("all")]
    assert client.subscriptions.test("all").delivered

    receiver.answers["all"] = lambda _: 410  # turns the subscription off until it is applied again
    sqlite_server.write()
    (dead,) = eventually(lambda: client.deliveries.list(state="dead"))
    assert client.deliveries.retry([]) == 0
    assert client.deliveries.retry([dead.id]) == 1
    eventually(lambda: client.deliveries.list(state="dead"))
    receiver.answers.clear()
    client.subscriptions.apply("all", spec)
    assert client.deliveries.retry_dead() == 1
    eventually(lambda: client.deliveries.list(state="done"))
    client.subscriptions.delete("all")
    assert client.subscriptions.list() == []


@pytest.mark.usefixtures("clicks")
def test_a_maintenance_task_is_estimated_and_run(client):
    assert client.maintenance.health("sales.clicks").data_files == 2
    run = client.maintenance.wait("sales.clicks", client.maintenance.start("sales.clicks", "compact").id)
    assert (run.state, run.report["files"], run.report["new_files"]) == ("done", 2, 1)
    health = client.maintenance.health("sales.clicks")
    assert (health.data_files, health.recent[0].id) == (1, run.id)


def test_a_maintenance_policy_is_set_turned_off_and_removed(client):
    def policy():
        return client.tables.get("sales.orders").policies.get("maintenance")

    client.maintenance.set_policy("namespace:sales", tasks="expire")
    inherited = policy()
    assert "expire" in str(inherited)
    client.maintenance.turn_off("sales.orders")
    assert "expire" not in str(policy())
    client.maintenance.unset_policy("sales.orders")
    assert policy() == inherited


def test_projects_and_warehouses_are_managed(client, tmp_path):
    client.projects.create("finance")
    created = client.warehouses.create("ledger", (tmp_path / "ledger").as_uri(), project="finance")
    assert created == client.warehouses.get("ledger")
    assert created in client.warehouses.list()
    assert client.warehouses.update("ledger", {"region": "eu"}).region == "eu"
    with lakepact.Client(client.url, "ledger") as ledger:
        assert ledger.tables.search() == []
    client.warehouses.delete("ledger")
    client.projects.delete("finance")
    assert client.projects.list() == ["default"]


@pytest.mark.usefixtures("small_pages")
def test_lists_are_read_past_their_first_page(client, sqlite_server):
    tables = [f"crm.t{number}" for number in range(5)]
    for table in tables:
        sqlite_server.create(table)
    eventually(lambda: names(client.tables.search(name="crm")) == tables)

    newest_first = [client.runs.start(table).id for table in tables][::-1]
    for limit in (None, 0, 2, 3, 9):
        assert [run.id for run in client.runs.list(limit=limit)] == newest_first[:limit]

    for table in tables:
        client.tables.drop(table)
    assert names(client.tables.dropped()) == tables[::-1]


@pytest.mark.usefixtures("small_pages")
def test_events_are_filtered_and_paged_in_both_directions(client, sqlite_server):
    for _ in range(5):
        sqlite_server.write()
    events = client.events.list(types="table.updated")
    assert [event.id for event in events] == [event["id"] for event in sqlite_server.events("table.updated")]
    assert client.events.list(types="table.updated", after=events[0].position, limit=3) == events[1:4]
    assert client.events.recent(types="table.updated") == events[::-1]
    assert client.events.recent(types="table.updated", limit=3) == events[::-1][:3]
    assert client.events.list(tables="crm.*") == []


def test_the_status_is_read_and_a_consumer_group_is_deleted(client):
    client.call("PUT", "groups", "etl", body={"after": "1"})
    assert client.server.status().head >= 2
    client.events.delete_group("etl")
    assert not any("etl" in name for name in names(client.server.status().sinks))


def test_replaying_needs_a_broker_and_an_unknown_sink_is_reported(client):
    with pytest.raises(lakepact.LakepactError, match="broker"):
        client.events.replay(after="1")
    with pytest.raises(lakepact.LakepactError, match="gone") as failure:
        client.events.forget_sink("gone")
    assert failure.value.status == 404


def test_the_system_tables_are_refreshed(tmp_path):
    with lakes.in_thread(tmp_path, system_warehouse="default") as lake, lakepact.Client(lake.url) as client:
        client.server.refresh_system_tables()
        assert pyiceberg.catalog(client).list_tables("system")


def test_clients_and_grants_are_managed(tmp_path, monkeypatch):
    bootstrapped = lakes.command("bootstrap", "--data", tmp_path, "--json").json
    monkeypatch.setenv("LAKEPACT_CREDENTIAL", f"{bootstrapped['client_id']}:{bootstrapped['client_secret']}")
    with lakes.in_thread(tmp_path) as lake, lakepact.Client(lake.url) as client:
        lake.sign_in(client.token)
        lake.create()
        assert client.access.whoami().admin
        client.contracts.notify_me("")

        credential = client.access.create_client("etl")
        assert credential.client_secret not in repr(credential)
        assert client.access.rotate_client("etl").client_secret != credential.client_secret

        grant = {"on": "namespace:sales", "to": "client:etl"}
        assert [client.access.grant("read", **grant) for _ in range(2)] == [True, False]
        assert GrantInfo(privilege="read", **grant) in client.access.grants("sales.orders")
        privileges = client.access.explain("client:etl", "sales.orders").privileges
        assert {entry.privilege for entry in privileges if entry.held} == {"describe", "read"}
        assert [client.access.revoke("read", **grant) for _ in range(2)] == [True, False]
        eventually(lambda: client.access.audit(action="grant"))

        client.access.delete_client("etl")
        assert names(client.access.clients()) == [bootstrapped["client_id"]]


def test_the_guide_prints_what_it_shows(sqlite_server, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(snippet("docs/tutorial.md", "Create a table", sqlite_server), {})
    connect, *blocks = snippets("docs/guides/python-client.md", "Connect", sqlite_server)
    variables = {}
    exec(connect, variables)
    assert re.search(r"^\d+\.\d+", capsys.readouterr().out, re.MULTILINE)
    with variables["client"] as client:
        eventually(lambda: client.tables.search(column="amount"))
        for code, output in zip(blocks[::2], blocks[1::2], strict=True):
            capsys.readouterr()
            exec(code, variables)
            printed = [line for line in capsys.readouterr().out.splitlines() if not line.startswith('{"')]
            assert printed == output.splitlines()
