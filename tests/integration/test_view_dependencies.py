"""Changes the tables and views that a view with a contract reads."""

import duckdb
import pytest

from lakepact_common.durations import DAY
from tests.support import identity
from tests.support.lakes import (
    ORDERS,
    TestServer,
    contract,
    field,
    new_schema,
    ok,
    schema,
    violated_rules,
    without,
)
from tests.support.orders import caught_up
from tests.support.services import eventually
from tests.support.views import create_view, replace_view, run_view

VIEW = "reports.big"
SQL = "SELECT order_id FROM sales.orders WHERE amount > 100"
TERMS = {"properties": "- {name: order_id, logicalType: integer}", "table": VIEW, "id": "big"}


def signed_view(lake, sql=SQL, **signature):
    create_view(lake, VIEW, sql, order_id="long")
    applied = lake.apply(**TERMS)
    lake.step("sign", "big", consumer="finance", **signature)
    return applied


def findings(lake, state):
    checks = ok(lake.manage("GET", "contracts/big"))["checks"]
    return " ".join(check["message"] or check["promise"] for check in checks if check["state"] == state)


def impact(lake, column):
    dependents = ok(lake.manage("GET", f"impact/sales.orders.{column}"))["dependents"]
    return {item["name"]: item["affected"] for item in dependents if item["kind"] == "view"}


def test_a_column_that_only_a_filter_uses_is_protected_and_the_others_are_free(lake):
    lake.create()
    signed_view(lake)
    refused = lake.commit(without("amount"))
    assert violated_rules(refused) == ["view-broken"]
    for part in ("Dropping column 'amount' of sales.orders", f"The view {VIEW} would fail", "finance"):
        assert part in refused.json()["error"]["message"]
    assert violated_rules(lake.iceberg("DELETE", lake.path("sales.orders"))) == ["view-broken"]
    assert violated_rules(lake.rename("sales.orders", "sales.older")) == ["view-broken"]
    ok(lake.commit(without("note")))
    with lake.duckdb() as duck:
        assert run_view(lake, duck, VIEW) == []

    ok(replace_view(lake, VIEW, "SELECT order_id FROM sales.orders", order_id="long"))
    ok(lake.commit(new_schema(ORDERS["fields"][:1])))


def test_a_column_that_is_dropped_and_added_again_breaks_the_view(sqlite_server):
    sqlite_server.create()
    signed_view(sqlite_server)

    def replacing(name):
        fields = [item | {"id": 9} if item["name"] == name else item for item in ORDERS["fields"]]
        return sqlite_server.commit(new_schema(fields))

    refused = replacing("amount")
    assert violated_rules(refused) == ["view-broken"]
    assert "Dropping and re-adding column 'amount'" in refused.text
    ok(replacing("note"))


def test_a_view_that_is_replaced_with_a_query_that_fails_is_breached(sqlite_server):
    sqlite_server.create()
    signed_view(sqlite_server)
    ok(replace_view(sqlite_server, VIEW, SQL.replace("amount", "amuont"), order_id="long"))
    eventually(lambda: "column 'amuont' that does not exist" in findings(sqlite_server, "breached"))


def test_a_view_with_a_contract_can_itself_be_replaced_renamed_dropped_and_created(lake):
    lake.create()
    signed_view(lake)
    ok(replace_view(lake, VIEW, "SELECT order_id, note FROM sales.orders", order_id="long", note="string"))
    assert violated_rules(lake.commit(without("note"))) == ["view-broken"]
    lake.step("override", "big", reason="A move.")
    ok(lake.rename(VIEW, "reports.moved", "views"))
    ok(lake.rename("reports.moved", VIEW, "views"))
    lake.step("override", "big", reason="A fresh start.")
    ok(lake.iceberg("DELETE", lake.path(VIEW, "views")))
    create_view(lake, VIEW, SQL, order_id="long")
    assert violated_rules(lake.commit(without("amount"))) == ["view-broken"]


def test_a_view_is_protected_through_other_views_and_from_them(sqlite_server):
    lake = sqlite_server
    lake.create()
    lake.create("sales.refunds", schema(field(1, "refunded"), field(2, "reason", "string")))
    inner = "SELECT order_id, amount FROM orders LEFT JOIN refunds ON order_id = refunded"
    create_view(lake, "sales.net", inner, order_id="long", amount="double")
    signed_view(lake, SQL.replace("orders", "net"))
    refused = lake.commit(new_schema([field(2, "reason", "string")]), "sales.refunds")
    assert violated_rules(refused) == ["view-broken"]
    assert f"{VIEW} reads the view sales.net, which would fail" in refused.text
    ok(lake.commit(new_schema([field(1, "refunded")]), "sales.refunds"))
    narrower = replace_view(lake, "sales.net", "SELECT order_id FROM orders", order_id="long")
    assert violated_rules(narrower) == ["view-broken"]
    assert violated_rules(lake.iceberg("DELETE", lake.path("sales.net", "views"))) == ["view-broken"]
    eventually(lambda: impact(lake, "amount") == {"sales.net": "yes", VIEW: "yes"})
    assert impact(lake, "note") == {"sales.net": "no", VIEW: "no"}


def test_a_transaction_is_judged_by_the_state_that_it_leaves(sqlite_server):
    lake = sqlite_server
    lake.create()
    lake.create("sales.extra", schema(field(1, "extra_id")))
    signed_view(lake, "SELECT order_id FROM sales.orders, sales.extra WHERE note = 'x'")
    added = new_schema([field(1, "extra_id"), field(2, "note", "string")])
    assert "Adding column 'note'" in lake.commit(added, "sales.extra").json()["error"]["message"]
    changes = [
        {"identifier": {"namespace": ["sales"], "name": name}, "requirements": [], "updates": updates}
        for name, updates in (("orders", without("note")), ("extra", added))
    ]
    ok(lake.iceberg("POST", "transactions/commit", {"table-changes": changes}))
    with lake.duckdb() as duck:
        assert run_view(lake, duck, VIEW) == []


@pytest.mark.parametrize("way", ["override", "notice", "unsign"])
def test_the_views_contract_has_the_usual_ways_out(sqlite_server, way):
    lake = sqlite_server
    lake.create()
    signed_view(lake)
    if way == "override":
        lake.step("override", "big", reason="An emergency.")
    elif way == "unsign":
        lake.step("unsign", "big", consumer="finance")
    else:
        lake.step("terminate", "big")
        assert violated_rules(lake.commit(without("amount"))) == ["view-broken"]
        lake.clock.ahead = 8 * DAY
    ok(lake.commit(without("amount")))
    if way != "notice":
        eventually(lambda: "column 'amount' that does not exist" in findings(lake, "breached"))
        ok(lake.commit(without("note", [item for item in ORDERS["fields"] if item["name"] != "amount"])))


def test_a_dropped_table_is_a_breach_until_it_is_restored(lake):
    lake.create()
    create_view(lake, VIEW, SQL, order_id="long")
    lake.apply(**TERMS)
    ok(lake.iceberg("DELETE", lake.path("sales.orders")))
    eventually(lambda: "sales.orders no longer exists" in findings(lake, "breached"))
    assert lake.cli("table", "undrop", "sales.orders").status == 0
    eventually(lambda: lake.events("lakepact.slo.recovered"))
    assert findings(lake, "breached") == ""


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT order_id FROM FROM", "cannot be analysed, because its SQL could not be parsed"),
        ("SELECT order_id FROM mysql.shop.orders", "which is not in this warehouse"),
        (f"SELECT order_id FROM {VIEW}", "appears to read itself"),
    ],
)
def test_a_view_that_cannot_be_followed_is_reported_and_blocks_nothing(sqlite_server, sql, reason):
    lake = sqlite_server
    lake.create()
    assert reason in " ".join(signed_view(lake, sql)["warnings"])
    eventually(lambda: reason in findings(lake, "unproven"))
    ok(lake.commit(without("amount")))


def test_a_view_on_a_versioned_name_is_breached_when_that_name_ends(sqlite_server):
    lake = sqlite_server
    lake.create()
    first = "- {name: order_id, logicalType: integer}\n- {name: amount, id: a, logicalType: number}"
    lake.apply(first)
    lake.step("sign", consumer="reports")
    signed_view(lake, SQL.replace("orders", "orders__v1"))
    eventually(lambda: "sales.orders__v1 exists" in findings(lake, "kept"))
    warnings = lake.apply(first.replace("amount", "total"), version="2.0.0")["warnings"]
    assert any("Replace a view" in text and VIEW in text for text in warnings)
    lake.step("approve", consumer="reports")
    eventually(lambda: "sales.orders__v1 no longer exists" in findings(lake, "breached"))


@pytest.fixture
def teams(provider, tmp_path):
    """Yields the owner of sales.orders, an analyst who may read it and make views, and the administrator."""
    with identity.secured(tmp_path / "data", provider) as root:
        owner, analyst = (TestServer(root.url, token=provider.signed(name)) for name in ("owner", "analyst"))
        root.catalog.create_namespace("reports")
        root.grant("create", "warehouse:default", "owner")
        root.grant("create", "namespace:reports", "analyst")
        owner.create()
        owner.grant("read", "sales.orders", "analyst")
        yield owner, analyst, root


def test_a_contract_that_the_tables_owner_never_saw_is_breached_and_both_sides_are_told(teams, receiver):
    owner, analyst, _ = teams
    ok(owner.manage("PUT", "contact", {"notify": f"{receiver.url}/owner"}))
    warnings = signed_view(analyst, notify=f"{receiver.url}/finance")["warnings"]
    assert any("reported and not refused" in text for text in warnings)
    ok(owner.commit(without("amount")))
    (advisory,) = receiver.hears("owner").json["data"]["advisories"]
    assert (advisory["rule"], advisory["contract"]) == ("view-broken", "big")
    assert "'amount'" in receiver.hears("finance", "slo.breached").json["data"]["message"]
    with analyst.duckdb() as duck, pytest.raises(duckdb.BinderException, match="amount"):
        run_view(analyst, duck, VIEW)
    ok(replace_view(analyst, VIEW, "SELECT order_id FROM sales.orders", order_id="long"))
    receiver.hears("finance", "slo.recovered")


@pytest.mark.parametrize("consent", ["apply", "accept"])
def test_the_tables_owner_binds_the_table_by_applying_or_accepting(teams, consent):
    owner, analyst, _ = teams
    create_view(analyst, VIEW, SQL, order_id="long")
    analyst.grant("manage-contracts", VIEW, "owner")
    if consent == "apply":
        analyst.apply(**TERMS)
        analyst.step("sign", "big", consumer="finance")
        owner.apply(**TERMS)
    else:
        ok(analyst.manage("POST", "proposals", {"source": contract(**TERMS), "consumer": "finance"}))
        owner.step("accept", "big")
    assert violated_rules(owner.commit(without("amount"))) == ["view-broken"]


def test_consent_does_not_spread_to_a_table_that_someone_elses_view_reads_later(teams):
    owner, analyst, _ = teams
    for name in ("sales.refunds", "sales.quotes"):
        owner.create(name)
    signed_view(analyst)
    analyst.grant("manage-contracts", VIEW, "owner")
    owner.apply(**TERMS)
    ok(replace_view(analyst, VIEW, SQL.replace("orders", "refunds"), order_id="long"))
    ok(owner.commit(without("amount"), "sales.refunds"))
    ok(replace_view(analyst, VIEW, SQL.replace("orders", "quotes"), order_id="long"))
    owner.apply(**TERMS)
    assert violated_rules(owner.commit(without("amount"), "sales.quotes")) == ["view-broken"]


def test_the_owners_own_view_binds_a_table_that_it_reads_later(teams):
    owner, _, _ = teams
    owner.create("sales.refunds")
    signed_view(owner)
    ok(replace_view(owner, VIEW, SQL.replace("orders", "refunds"), order_id="long"))
    assert violated_rules(owner.commit(without("amount"), "sales.refunds")) == ["view-broken"]


def test_a_view_tells_its_maker_nothing_about_a_hidden_table(teams):
    owner, analyst, root = teams
    owner.create("sales.secret")
    warnings = signed_view(analyst, "SELECT order_id FROM sales.secret WHERE salary > amount")["warnings"]
    assert "salary" not in " ".join(warnings)
    ok(owner.commit(without("amount"), "sales.secret"))
    caught_up(root)
    eventually(lambda: "is hidden from the contract's owner" in findings(analyst, "unproven"))
    assert findings(analyst, "breached") == ""
    assert "view-broken" not in str(root.events("lakepact.table.updated", "lakepact.slo.breached"))
