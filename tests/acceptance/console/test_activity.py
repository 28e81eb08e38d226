"""Tests the pages for events, alerts, triggers, runs, dependencies and gateways."""

import re

import pytest
from playwright.sync_api import expect
from pyiceberg.catalog.sql import SqlCatalog

from tests.support import orders
from tests.support.browsers import buttons, main, press, row
from tests.support.lakes import TestServer, ok
from tests.support.services import eventually

pytestmark = pytest.mark.xdist_group("console-activity")


def test_events_are_those_of_the_chosen_warehouse_and_each_has_its_main_fact(root, visit, tmp_path):
    assert root.cli("warehouse", "create", "second", "--location", tmp_path / "second").status == 0
    second = TestServer(root.url, "second", root.token)
    second.create("other.early")
    root.create()
    root.write(rows=1234)
    page = visit("events")
    expect(page.get_by_text("live", exact=True)).to_be_visible()
    second.create("other.late")
    root.grant("read", "sales.orders", "bob")
    ok(root.rename("sales.orders", "sales.renamed"))
    expect(row(page, "Events", "table.renamed")).to_contain_text("Renamed to sales.renamed.")
    expect(row(page, "Events", "user:bob")).to_contain_text("user:bob gets read on this table.")
    expect(row(page, "Events", "table.updated")).to_contain_text("+1,234 rows")
    assert "other." not in main(page).text_content()
    expect(main(visit("events?w=second"))).to_contain_text("other.late")


def test_a_failing_subscription_says_so_and_its_delivery_shows_the_next_try(root, visit, receiver):
    receiver.answers["down"] = lambda _: (503, {"retry-after": "7200"}, b"")
    root.resource("Subscription", "pager", events=["table.created"], to=receiver.hook("down"))
    root.create()
    eventually(lambda: ok(root.manage("GET", "subscriptions/pager"))["failure"])
    page = visit("alerts")
    expect(row(page, "Subscriptions", "pager").locator(".pill.bad")).to_have_text("failing")
    expect(row(page, "Deliveries", "pager").locator("td").nth(3)).to_have_text("1")
    expect(row(page, "Deliveries", "pager")).to_contain_text(re.compile("Next try in (1 h 59 min|2 h)"))
    del receiver.answers["down"]
    press(page, "Retry")
    receiver.hears("down", times=2)
    eventually(lambda: ok(root.manage("GET", "subscriptions/pager"))["status"] == "on")
    expect(row(visit("alerts"), "Deliveries", "pager")).to_contain_text("done")


def test_a_trigger_says_why_it_fired_and_its_run_shows_what_it_pinned(root, visit):
    table = orders.create(root)
    root.resource("Trigger", "model", inputs="sales.orders", when={"rowsChanged": 2}, atMostEvery="1h")
    page = visit("alerts")
    press(page, "model", "link")
    expect(main(page)).to_contain_text("It is waiting for 2 more changed rows.")
    table.append(orders.orders(1.0, 2.0))
    pinned = table.current_snapshot().snapshot_id
    (run,) = eventually(lambda: ok(root.manage("GET", "runs"))["runs"])
    table.refresh().append(orders.orders(3.0, 4.0))
    eventually(lambda: ok(root.manage("GET", "triggers/model"))["waiting_until"])
    page.reload()
    expect(main(page)).to_contain_text(
        re.compile("atMostEvery.*It fires in 59 min.*2 rows changed", re.DOTALL)
    )
    press(page, "Pause")
    expect(main(page)).to_contain_text("someone to resume it")

    report = {"status": "running", "parameters": {"depth": [3, 4]}, "metrics": {"auc": 0.9}}
    ok(root.manage("POST", f"runs/{run['id']}/report", report))
    press(visit("runs"), run["id"], "link")
    for region, name, value in (
        ("Inputs", "sales.orders", str(pinned)),
        ("Parameters", "depth", "[3, 4]"),
        ("Metrics", "auc", "0.9"),
    ):
        expect(row(page, region, name)).to_contain_text(value)
    press(page, "Release")
    expect(page.get_by_role("alert")).to_contain_text("It has not ended")
    press(page, "Confirm")
    assert ok(root.manage("GET", f"runs/{run['id']}"))["released"]
    visit("trigger?name=model")
    root.resource("Trigger", "model", inputs="sales.orders", when={"rowsChanged": 50})
    press(page, "Fire now")
    expect(page.get_by_role("alert")).to_contain_text("The trigger has changed")
    assert len(ok(root.manage("GET", "runs"))["runs"]) == 1
    press(page, "Fire now")
    expect(main(page)).to_contain_text("It was fired by hand.")


def test_dependencies_reach_every_trigger(root, visit):
    root.create()
    resources = [
        {"kind": "Trigger", "name": f"model-{number:03}", "inputs": ["sales.orders"]} for number in range(230)
    ]
    ok(root.manage("POST", "resources", {"resources": resources}))
    page = visit("dependencies")
    names = page.locator("svg.map a[href*='trigger?'] title").all_text_contents()
    press(page, "Next page", "link")
    names += page.locator("svg.map a[href*='trigger?'] title").all_text_contents()
    assert (names, buttons(page)) == ([item["name"] for item in resources], [])


def test_a_gateway_shows_a_bypass_until_it_is_acknowledged(root, visit, tmp_path):
    uri = f"sqlite:///{tmp_path}/upstream.db"
    location = f"file://{tmp_path}/upstream"
    upstream = SqlCatalog("legacy", uri=uri, warehouse=location)
    upstream.create_namespace("sales")
    table = upstream.create_table(orders.NAME, orders.SCHEMA)
    options = {
        "upstream.type": "sql",
        "upstream.uri": uri,
        "upstream.catalog-name": "legacy",
        "upstream.poll": "365d",
    }
    ok(
        root.http.post(
            "/management/v1/warehouses", json={"name": "legacy", "location": location, "options": options}
        )
    )
    gateway = TestServer(root.url, "legacy", root.token)
    expect(visit().get_by_role("link", name="Gateway")).to_have_count(0)
    page = visit("?w=legacy")
    press(page, "Gateway", "link")
    press(page, "Poll now")
    gateway.apply(orders.PROMISED)
    gateway.grant("read", orders.NAME, "bob")
    table.update_schema().delete_column("amount").commit()
    press(page, "Poll now")
    expect(row(page, "Bypasses", "contract.bypassed")).to_contain_text("Dropping column 'amount'")
    expect(row(page, "Direct writes", orders.NAME)).to_contain_text("breached")
    assert buttons(visit("gateway?w=legacy", "bob")) == []
    page.get_by_label("Reason").fill("Agreed with finance.")
    press(page, "Acknowledge")
    expect(main(page)).to_contain_text("None is open.")
    upstream.close()
