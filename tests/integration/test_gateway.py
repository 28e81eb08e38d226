"""The same scenarios in front of Iceberg's reference server, Nessie, a Hive Metastore, a SQL catalog and Glue.

What the upstream holds is always read straight from it, with PyIceberg.
"""

import duckdb
import pytest
from pyiceberg.exceptions import CommitFailedException, ForbiddenError, NoSuchTableError, RESTError
from pyiceberg.types import StringType

import lakepact
from tests.support.gateways import commits, in_front_of, poll, storage_options, upstreams
from tests.support.lakes import error, field, new_schema, ok, violated_rules
from tests.support.orders import NAME, PROMISED, SCHEMA, create, orders
from tests.support.races import REBASING
from tests.support.workers import run_workers

pytestmark = upstreams()


def amounts(catalog, name=NAME):
    return sorted(catalog.load_table(name).scan().to_arrow()["amount"].to_pylist())


def create_directly(upstream, *values, name=NAME):
    upstream.direct.create_namespace_if_not_exists(name.rpartition(".")[0])
    table = upstream.direct.create_table(name, SCHEMA)
    if values:
        table.append(orders(*values))
    return table


def keeps_history(upstream):
    """Nessie serves only a table's latest state, with no log of its metadata files."""
    return "nessie" not in upstream.location


def test_commits_through_the_gateway_land_in_the_upstream_with_their_events(gateway, upstream):
    table = create(gateway, 1.0)
    table.append(orders(2.0))
    with table.update_schema() as update:
        update.add_column("region", StringType())
    table.transaction().set_properties(owner="checkout").commit_transaction()
    stored = upstream.direct.load_table(NAME)
    assert amounts(upstream.direct) == [1.0, 2.0]
    assert (stored.properties["owner"], stored.schema().column_names[-1]) == ("checkout", "region")
    assert stored.metadata_location == gateway.load()["metadata-location"]

    gateway.catalog.rename_table(NAME, "sales.renamed")
    assert upstream.direct.list_tables("sales") == [("sales", "renamed")]
    gateway.catalog.drop_table("sales.renamed")
    gateway.catalog.drop_namespace("sales")
    assert ("sales",) not in upstream.direct.list_namespaces()
    assert poll(gateway)["mirrored"] == 0
    verbs = ["created", *["updated"] * 4, "renamed"]
    assert commits(gateway) == [(verb, "anonymous") for verb in verbs]
    assert commits(gateway, "sales.renamed")[-1] == ("dropped", "anonymous")


def test_a_breaking_commit_is_refused_and_never_reaches_the_upstream(gateway, upstream):
    create_directly(upstream, 1.0)
    gateway.apply(PROMISED)
    table = gateway.catalog.load_table(NAME)
    location = table.metadata_location
    with pytest.raises(ForbiddenError, match="column-dropped"), table.update_schema() as update:
        update.delete_column("amount")
    with pytest.raises(ForbiddenError, match="amount"):
        table.append(orders(-1.0))
    assert violated_rules(gateway.iceberg("DELETE", gateway.path(NAME))) == ["table-dropped"]
    assert upstream.direct.load_table(NAME).metadata_location == location
    assert len(gateway.events("commit.refused")) == 3


def test_duckdb_creates_and_changes_a_table_and_is_refused(gateway, upstream):
    upstream.direct.create_namespace("sales")
    with gateway.duckdb(storage_options(upstream)) as duck:
        duck.execute(f"CREATE TABLE lake.{NAME} AS SELECT range AS id, range::DOUBLE AS amount FROM range(3)")
        gateway.apply(PROMISED)
        duck.execute(f"DELETE FROM lake.{NAME} WHERE id = 0")
        with pytest.raises(duckdb.Error, match="value-too-small"):
            duck.execute(f"INSERT INTO lake.{NAME} VALUES (3, -1)")
    assert amounts(upstream.direct) == [1.0, 2.0]
    assert {actor for _, actor in commits(gateway)} == {"anonymous"}


def test_a_commit_is_judged_again_if_a_direct_write_came_first(gateway, upstream):
    table = create(gateway, 1.0)
    upstream.direct.load_table(NAME).append(orders(2.0))
    ok(gateway.commit([{"action": "set-properties", "updates": {"owner": "checkout"}}]))
    assert commits(gateway)[2:] == [("updated", "unknown"), ("updated", "anonymous")]

    stale = [
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": table.metadata.current_snapshot_id}
    ]
    refused = gateway.commit(
        [{"action": "set-properties", "updates": {"owner": "other"}}], requirements=stale
    )
    assert "Requirement failed" in error(refused, 409)
    assert upstream.direct.load_table(NAME).properties["owner"] == "checkout"
    assert amounts(upstream.direct) == [1.0, 2.0]


def test_a_stale_append_is_rebased_on_a_direct_write(gateway, upstream):
    stale = create(gateway, 1.0, properties=REBASING | {"commit.retry.num-retries": "0"})
    upstream.direct.load_table(NAME).append(orders(2.0))
    if not keeps_history(upstream):
        with pytest.raises(CommitFailedException, match="not rebased"):
            stale.append(orders(3.0))
        stale.refresh()
    stale.append(orders(3.0))
    assert amounts(upstream.direct) == [1.0, 2.0, 3.0]
    assert commits(gateway)[2:] == [("updated", "unknown"), ("updated", "anonymous")]


def test_a_poll_gives_each_direct_write_an_event_and_reports_their_share(gateway, upstream):
    create(gateway)
    table = upstream.direct.load_table(NAME)
    snapshots = []
    for amount in (1.0, 2.0, 3.0):
        table.append(orders(amount))
        snapshots.append(table.metadata.current_snapshot_id)
        if not keeps_history(upstream):
            poll(gateway)
    poll(gateway)
    (counts,) = poll(gateway)["tables"]
    assert (counts["table"], counts["commits"], counts["direct"], counts["share"]) == (NAME, 4, 3, 0.75)
    found = [event["data"] for event in gateway.events("table.updated")]
    assert [(data["actor"], data["direct"]) for data in found] == [("unknown", True)] * 3
    appended = [[change for change in data["changes"] if change["kind"] == "rows-appended"] for data in found]
    assert [(change["snapshot_id"], change["rows_added"]) for (change,) in appended] == [
        (id, 1) for id in snapshots
    ]


def test_loads_and_listings_show_the_upstream_as_it_is_now(gateway, upstream):
    create_directly(upstream, 1.0)
    assert amounts(gateway.catalog) == [1.0]
    upstream.direct.load_table(NAME).append(orders(2.0))
    assert amounts(gateway.catalog) == [1.0, 2.0]
    create_directly(upstream, name="stock.items")
    assert {("sales",), ("stock",)} <= set(gateway.catalog.list_namespaces())
    assert gateway.catalog.list_tables("stock") == [("stock", "items")]

    table_id = gateway.events("table.created", table=NAME)[0]["data"]["table_id"]
    upstream.direct.rename_table(NAME, "sales.renamed")
    with pytest.raises(NoSuchTableError):
        gateway.catalog.load_table(NAME)
    (renamed,) = gateway.events("table.renamed")
    assert (renamed["data"]["table_id"], renamed["data"]["renamed_to"]) == (table_id, "sales.renamed")
    upstream.direct.drop_table("stock.items")
    assert gateway.catalog.list_tables("stock") == []
    assert commits(gateway, "stock.items") == [("created", "unknown"), ("dropped", "unknown")]


def test_tables_that_swap_names_directly_keep_their_ids_and_get_no_event_twice(gateway, upstream):
    for name, amount in ((NAME, 1.0), ("sales.next", 2.0)):
        create(gateway, amount, name=name)
    ids = [event["data"]["table_id"] for event in gateway.events("table.created")]
    seen = len(gateway.events("table.*"))
    for old, new in ((NAME, "sales.old"), ("sales.next", NAME), ("sales.old", "sales.next")):
        upstream.direct.rename_table(old, new)
    assert (poll(gateway)["mirrored"], amounts(gateway.catalog)) == (2, [2.0])
    found = gateway.events("table.*")[seen:]
    names = {
        event["data"]["table_id"]: event["data"]["renamed_to"] for event in gateway.events("table.renamed")
    }
    assert [names[id] for id in ids] == ["sales.next", NAME]
    assert not any(
        change["kind"] == "rows-appended" for event in found for change in event["data"]["changes"]
    )


def test_with_no_engine_pointed_at_it_a_break_alerts_both_sides_and_holds_retraining(
    idle_server, upstream, receiver
):
    table = create_directly(upstream, 1.0)
    gateway = in_front_of(idle_server, upstream)
    gateway.apply(PROMISED, support=f"[{{channel: alerts, tool: webhook, url: '{receiver.url}/owner'}}]")
    gateway.step("sign", consumer="finance", notify=f"{receiver.url}/signer")
    gateway.resource("Trigger", "churn", inputs=[NAME])
    run_workers(gateway)

    with table.update_schema() as update:
        update.rename_column("amount", "total")
    table.append(orders(2.0).rename_columns(["id", "total", "note"]))
    assert poll(gateway)["tables"][0]["held"]
    run_workers(gateway)
    (bypassed,) = gateway.events("contract.bypassed")
    assert [violation["rule"] for violation in bypassed["data"]["violations"]] == ["column-renamed"]
    alerted = [request.path for request in receiver.requests if b"contract.bypassed" in request.body]
    assert sorted(alerted) == ["owner", "signer"]
    assert not gateway.events("retraining.requested")

    with table.update_schema() as update:
        update.rename_column("total", "amount")
    poll(gateway)
    run_workers(gateway)
    gateway.clock.ahead += 5
    run_workers(gateway)
    assert len(gateway.events("slo.recovered")) == 1
    (requested,) = gateway.events("retraining.requested")
    assert requested["data"]["inputs"][0]["snapshot_id"] == table.metadata.current_snapshot_id


def test_bad_rows_that_are_written_directly_are_a_bypass_and_a_breach(gateway, upstream):
    table = create_directly(upstream, 1.0)
    gateway.apply(PROMISED)
    table.append(orders(-1.0))
    poll(gateway)
    run_workers(gateway)
    (bypassed,) = gateway.events("contract.bypassed")
    assert [violation["column"] for violation in bypassed["data"]["violations"]] == ["amount"]
    assert (len(gateway.events("slo.breached")), poll(gateway)["tables"][0]["held"]) == (1, True)
    gateway.catalog.load_table(NAME).delete("amount < 0")
    run_workers(gateway)
    assert len(gateway.events("slo.recovered")) == 1


def test_taking_a_namespace_over_changes_nothing_for_engines_and_fails_direct_writers(gateway, upstream):
    direct = create_directly(upstream, 1.0)
    create_directly(upstream, 5.0, name="stock.items")
    gateway.apply(PROMISED)
    table = gateway.catalog.load_table(NAME)
    assert "direct write" in gateway.cli("gateway", "take-over", "sales", "-w", "front").err
    assert gateway.cli("gateway", "take-over", "sales", "-w", "front", "--force", "--json").json["moved"] == [
        NAME
    ]
    assert gateway.cli("gateway", "take-over", "sales", "-w", "front", "--json").json["moved"] == []

    assert upstream.direct.list_tables("sales") == []
    with pytest.raises((NoSuchTableError, CommitFailedException, RESTError)):
        direct.append(orders(9.0))
    table.append(orders(2.0))
    with pytest.raises(ForbiddenError, match="amount"):
        table.append(orders(-1.0))
    create(gateway, 3.0, name="sales.refunds")
    status = poll(gateway)
    assert (status["mirrored"], status["taken_over"], status["problems"]) == (1, ["sales"], [])
    assert upstream.direct.list_tables("sales") == []
    assert (amounts(gateway.catalog), amounts(gateway.catalog, "stock.items")) == ([1.0, 2.0], [5.0])
    assert not gateway.events("table.dropped")


def test_views_and_transactions_work_or_are_absent_from_the_config(gateway, upstream):
    create(gateway)
    create(gateway, name="sales.refunds")
    endpoints = ok(gateway.http.get("/catalog/v1/config", params={"warehouse": "front"}))["endpoints"]
    changes = [
        {
            "identifier": {"namespace": ["sales"], "name": name},
            "updates": [{"action": "set-properties", "updates": {"a": "b"}}],
        }
        for name in ("orders", "refunds")
    ]
    transaction = gateway.iceberg("POST", "transactions/commit", {"table-changes": changes})
    has_transactions = upstream.kind in ("rest", "sql")
    assert ("POST /v1/{prefix}/transactions/commit" in endpoints) == has_transactions
    if has_transactions:
        ok(transaction)
        assert commits(gateway, "sales.refunds") == [("created", "anonymous"), ("updated", "anonymous")]
    else:
        assert "does not support transactions" in error(transaction, 400)
    assert upstream.direct.load_table(NAME).properties.get("a") == ("b" if has_transactions else None)

    created = try_create_view(gateway)
    if "GET /v1/{prefix}/namespaces/{namespace}/views" not in endpoints:
        assert (upstream.kind, "does not support views" in error(created, 400)) == ("glue", True)
        return
    ok(created)
    ok(gateway.iceberg("POST", gateway.path("sales.big", "views"), {"updates": changes[0]["updates"]}))
    assert poll(gateway)["mirrored"] == 3
    assert (
        ok(gateway.iceberg("GET", gateway.path("sales.big", "views")))["metadata"]["properties"]["a"] == "b"
    )
    ok(gateway.iceberg("DELETE", gateway.path("sales.big", "views")))
    assert poll(gateway)["mirrored"] == 2
    assert [event["data"]["actor"] for event in gateway.events("view.*")][:3] == ["anonymous"] * 3


def try_create_view(gateway):
    version = {
        "version-id": 1,
        "schema-id": 0,
        "timestamp-ms": 1,
        "summary": {},
        "default-namespace": ["sales"],
        "representations": [{"type": "sql", "dialect": "spark", "sql": "SELECT id FROM sales.orders"}],
    }
    columns = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    return gateway.iceberg(
        "POST", "namespaces/sales/views", {"name": "big", "schema": columns, "view-version": version}
    )


def test_a_run_reads_its_pinned_rows_after_later_writes(gateway, upstream):
    create(gateway, 1.0)
    create_directly(upstream, 5.0, name="sales.refunds")
    names = [NAME, "sales.refunds"]
    with lakepact.run(names, url=gateway.url, warehouse="front", storage=storage_options(upstream)) as run:
        for name in names:
            upstream.direct.load_table(name).append(orders(2.0))
        assert [run.read(name)["amount"].to_pylist() for name in names] == [[1.0], [5.0]]
        tags = {f"lakepact-run-{run.id}"} if keeps_history(upstream) else set()
        assert upstream.direct.load_table(NAME).refs().keys() == {"main", *tags}
    ok(gateway.manage("POST", f"runs/{run.id}/release"))
    assert upstream.direct.load_table(NAME).refs().keys() == {"main"}


def test_another_spelling_of_a_name_is_no_way_around_its_contract(gateway, upstream):
    create_directly(upstream, 1.0)
    gateway.apply(PROMISED)
    drop_amount = new_schema([field(1, "id"), field(3, "note", "string")])
    for spelling in ("orders@main", "`orders@main`", "ORDERS", "..", "orders/../orders"):
        path = gateway.path(("sales", spelling)).replace("..", "%2E%2E")
        gateway.iceberg("GET", path)
        assert gateway.iceberg("POST", path, {"updates": drop_amount}).status_code in (403, 404), spelling
    assert upstream.direct.load_table(NAME).schema().column_names == ["id", "amount", "note"]
    assert poll(gateway)["mirrored"] == 1
