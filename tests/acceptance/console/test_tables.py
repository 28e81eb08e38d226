"""Tests a table's pages: its charts, its failing rows, its lineage, and restoring and rebuilding it."""

import json
import re

import pyarrow as pa
import pytest
from playwright.sync_api import expect
from pyiceberg.exceptions import ForbiddenError
from ruamel.yaml import YAML

from tests.support import lakes, orders
from tests.support.browsers import buttons, main, press, row
from tests.support.lakes import error, ok, without
from tests.support.orders import NAME, QUARANTINE
from tests.support.services import eventually
from tests.support.views import create_view

pytestmark = pytest.mark.xdist_group("console-tables")


def test_freshness_counts_no_delete_and_outlasts_many_other_commits(root, visit):
    table = orders.create(root, 1.0, 2.0, 3.0)
    with root.duckdb() as duck:
        duck.execute(f"DELETE FROM lake.{NAME} WHERE id = 2")
    root.clock.ahead = 7200
    table.refresh().delete("id = 1")  # PyIceberg writes the other rows again
    for number in range(101):
        ok(root.commit([{"action": "set-properties", "updates": {"n": str(number)}}]))
    root.clock.ahead = 0  # for the provider's sake
    page = visit()
    root.clock.ahead = 7300
    visit(f"table?name={NAME}")
    expect(page.get_by_role("img", name="New rows 2 h 1 min ago").locator("rect")).to_have_count(1)
    rows = table.current_snapshot().summary["total-records"]
    expect(page.get_by_role("img", name=f"From 3 to {rows} row")).to_be_visible()


def test_a_namespaces_link_lists_only_its_own_tables(root, visit):
    for name in ("sales.orders", "sales.eu.orders", "presales.leads", "crm.sales.notes"):
        root.create(name)
    page = visit("tables")
    press(page, "sales", "link")
    assert page.locator("tbody td:first-child").all_text_contents() == ["sales.eu.orders", "sales.orders"]


def test_a_query_marks_the_values_and_columns_that_it_cuts(root, visit):
    orders.create(root, 1.0)
    page = visit(f"table?name={NAME}&tab=query")
    page.get_by_label("Query one").fill(
        f"SELECT repeat('a', 300), repeat('b', 301), {', '.join(['1'] * 200)}"
    )
    press(page, "Run")
    expect(page.locator("tbody td").nth(0)).to_have_text("a" * 300)
    expect(page.locator("tbody td").nth(1)).to_have_text("b" * 300 + "… cut")
    expect(main(page)).to_contain_text("Not shown: 2 more columns")


def test_a_restore_lists_what_it_rolls_back_and_does_nothing_that_it_did_not_list(root, visit):
    table = orders.create(root, 1.0)
    table.append(orders.orders(2.0))
    page = visit(f"table?name={NAME}&tab=history")
    press(page, "Restore version 1", "link")
    expect(main(page)).to_contain_text("Every later write is rolled back")
    table.append(orders.orders(3.0, 4.0))
    press(page, "Restore")
    expect(page.get_by_role("alert")).to_contain_text("nothing was restored")
    expect(row(page, "Later commits", "+2 rows")).to_be_visible()
    assert orders.amounts(root) == [1.0, 2.0, 3.0, 4.0]
    press(page, "Restore")
    assert orders.amounts(root) == [1.0]


def test_a_restore_counts_the_rows_that_delete_files_hide(root, visit):
    orders.create(root, *map(float, range(100)))
    with root.duckdb() as duck:
        duck.execute(f"DELETE FROM lake.{NAME} WHERE amount < 40")
        duck.execute(f"UPDATE lake.{NAME} SET note = 'x' WHERE amount >= 90")
    page = visit(f"restore?name={NAME}&to=1")
    expect(page.get_by_role("listitem").filter(has_text="branch reset")).to_contain_text("about +40 rows")
    press(page, "Restore")
    assert len(orders.amounts(root)) == 100
    expect(main(visit(f"restore?name={NAME}&to=0"))).to_contain_text(
        re.compile(r"branch removed\s+on balance about\s+.100 rows")
    )


def test_no_version_from_before_a_rebuild_is_offered_for_a_restore(root, visit):
    orders.create(root, 1.0)
    root.apply(orders.PROMISED, sla=orders.terms(rebuildWindow="1h"))
    root.catalog.drop_table(NAME)
    orders.create(root, 2.0).append(orders.orders(3.0))
    page = visit(f"table?name={NAME}&tab=history")
    (offered,) = buttons(page)
    press(page, offered, "link")
    press(page, "Restore")
    assert orders.amounts(root) == [2.0]


def test_no_column_is_called_free_that_a_hidden_contract_or_a_waiting_revision_promises(root, visit):
    orders.create(root, 1.0)
    orders.create(root, name="sales.secret")
    root.apply(orders.PROMISED)
    root.step("sign", consumer="finance")
    root.apply("- {name: id, logicalType: integer}\n- {name: note}", version="2.0.0")
    expect(row(visit(f"table?name={NAME}"), "Columns", "note")).to_contain_text("promised")

    orders.create(root, name="sales.shared")
    source = lakes.contract("- {name: id}", table="sales.shared", id="both")
    both = YAML(typ="safe").load(source)
    both["schema"].append(both["schema"][0] | {"name": "sales.secret"})
    ok(root.manage("POST", "contracts", {"source": json.dumps(both)}))
    root.grant("own", "sales.shared", "bob")
    page = visit("table?name=sales.shared", "bob")
    expect(main(page)).to_contain_text("It is bound by 1 contract that you may not see")
    for untrue in ("free to change", "Nothing about it", "both", "secret"):
        assert untrue not in main(page).text_content()


def test_a_form_does_not_act_on_another_table_that_has_taken_the_name(root, visit):
    orders.create(root, 1.0)
    root.user("bob").http.get("/management/v1/whoami")
    access = visit(f"table?name={NAME}&tab=access")
    access.get_by_label(re.compile("^To ")).fill("bob")
    builder = access.context.new_page()
    builder.goto(f"{root.url}/contract/new?table={NAME}")
    builder.get_by_label("Maximum of id").fill("77")
    builder.get_by_label("Contract id").fill("mine")
    root.catalog.drop_table(NAME)
    root.catalog.create_table(NAME, pa.schema({"price": pa.float64()}))
    for page, button in ((access, "Grant"), (builder, "Check")):
        press(page, button)
        expect(page.get_by_role("alert")).to_contain_text("The table under this name has changed")
    expect(row(access, "Grants", "bob")).to_have_count(0)
    expect(builder.get_by_label("Maximum of price")).to_have_value("")
    expect(builder.get_by_label("Contract id")).to_have_value("mine")


def test_repeated_refusals_are_one_item_and_name_only_those_who_rely_on_the_column(root, visit):
    root.create()
    root.apply()
    root.step("sign", consumer="finance", columns=["amount"])
    root.step("sign", consumer="shipping", columns=["customer.country"])
    for _ in range(11):
        error(root.commit(without("amount")), 403)
    page = visit()
    refusals = page.get_by_role("listitem").filter(has_text="Dropping column")
    expect(refusals).to_contain_text(["11 times"])
    refusals.get_by_role("link").click()
    expect(main(page)).to_contain_text("Relied on at that time by: finance.")
    assert "shipping" not in main(page).text_content()
    expect(page.locator("a[href*='contract/notice']")).to_have_count(0)
    expect(main(page)).to_contain_text("Its other promises stay")


def test_failing_rows_are_shown_only_to_readers(root, visit):
    table = orders.create(root, 1.0)
    root.apply(orders.PROMISED)
    root.grant("describe", NAME, "carol")
    with pytest.raises(ForbiddenError):
        table.append(orders.orders(2.0, -7.5))
    page = visit(f"table?name={NAME}&tab=failing")
    page.get_by_role("link", name="values below 0").click()
    expect(row(page, "Failing rows", "value-too-small")).to_contain_text("-7.5")
    expect(main(visit(page.url, "carol"))).to_contain_text("shown to those who may read")
    assert "-7.5" not in visit(page.url, "carol").content()


def test_a_quarantine_is_shown_and_replayed_as_previewed(root, visit):
    table = orders.create(root)
    terms = orders.terms(onViolation="quarantine")
    root.apply(orders.PROMISED, sla=terms)
    root.grant("describe", NAME, "carol")
    root.grant("read", NAME, "bob")
    table.append(orders.orders(-1.5, -2.5, -30.5))
    path = f"table?name={NAME}&tab=failing"
    assert "-30.5" not in visit(path, "carol").content()
    assert buttons(visit(path, "bob")) == ["Query it"]
    page = visit(path)
    expect(main(page)).to_contain_text(f"{QUARANTINE} holds 3 rows")
    expect(row(page, "Quarantined rows", "-30.5")).to_contain_text("value-too-small")

    root.apply(orders.PROMISED.replace("minimum: 0", "minimum: -2"), sla=terms, version="2.0.0")
    press(page, "Preview a replay", "link")
    expect(page.locator("dd")).to_have_text(["1", "2"])
    root.apply(orders.PROMISED.replace("minimum: 0", "minimum: -3, maximum: -2"), sla=terms, version="2.1.0")
    press(page, "Replay")  # as many rows pass, but other ones
    expect(page.get_by_role("alert")).to_contain_text("nothing was replayed")
    root.apply(orders.PROMISED.replace("minimum: 0", "minimum: -3"), sla=terms, version="3.0.0")
    press(page, "Replay")
    expect(page.locator("dd")).to_have_text(["2", "1"])
    assert orders.amounts(root) == []
    press(page, "Replay")
    expect(page.get_by_role("status")).to_have_text("Rows replayed: 2. Left in the quarantine: 1.")
    assert orders.amounts(root) == [-2.5, -1.5]


def test_a_rebuild_is_shown_while_it_lasts_and_can_be_cancelled(root, visit):
    orders.create(root, 1.0)
    root.apply(orders.PROMISED, sla=orders.terms(rebuildWindow="1h"))
    root.grant("own", "namespace:sales", "bob")
    root.grant("read", NAME, "carol")
    bob = root.user("bob")
    bob.catalog.drop_table(NAME)
    with pytest.raises(ForbiddenError, match="below 0"):
        bob.catalog.create_table(NAME, orders.SCHEMA).append(orders.orders(-1.0))
    expect(main(visit(f"table?name={NAME}", "carol"))).to_contain_text("A rebuild is under way, by bob")
    assert buttons(visit(f"rebuild?name={NAME}", "carol")) == []
    assert buttons(visit(f"table?name={NAME}&tab=history")) == []
    page = visit()
    press(page, NAME, "link")
    expect(main(page)).to_contain_text("values below 0")
    press(page, "Cancel the rebuild")
    assert orders.amounts(bob) == [1.0]
    assert "rebuild is under way" not in main(page).text_content()


def test_lineage_follows_a_column_through_the_views_that_the_visitor_may_see(root, visit):
    orders.create(root, 1.0)
    create_view(
        root,
        "sales.net",
        "SELECT id AS key, round(amount * 0.8) AS net FROM orders WHERE note = 'n'",
        key="long",
        net="double",
    )
    create_view(root, "sales.report", "SELECT * FROM net", key="long", net="double")
    eventually(lambda: len(root.cli("impact", NAME, "--json").out.split('"view"')) == 3)
    page = visit(f"table?name={NAME}&tab=lineage")
    expect(row(page, "Lineage", "amount").get_by_role("listitem")).to_have_text(
        [
            re.compile(r"sales.net net\s+computed\s*$"),
            re.compile(r"sales.report net\s+computed\s+through sales.net"),
        ]
    )
    expect(row(page, "Lineage", "note")).to_contain_text("None that is known")
    visit("table?name=sales.report&tab=lineage")
    expect(row(page, "Lineage", "key")).to_contain_text(re.compile(r"sales.orders id\s+through sales.net"))
    root.grant("describe", "sales.report", "carol")
    root.grant("describe", NAME, "carol")
    for name in (NAME, "sales.report"):
        text = main(visit(f"table?name={name}&tab=lineage", "carol")).text_content()
        assert ("sales.net" in text, "may not see them or there are too many: 1" in text) == (False, True)
