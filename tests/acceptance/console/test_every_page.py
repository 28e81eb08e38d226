"""Walks through all pages. Set LAKEPACT_TEST_SHOTS to a directory to save a screenshot of each."""

import os
from pathlib import Path
from urllib.parse import quote, urlsplit

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from lakepact.client import Client
from lakepact_app.console.context import PAGES
from lakepact_app.demo import sample_data
from tests.support import lakes
from tests.support.browsers import main, press
from tests.support.lakes import error, field, new_schema, ok, schema
from tests.support.services import TOOLS, eventually, needed

pytestmark = pytest.mark.timeout(600)
NASTY = """<img src=x onerror="alert('1')">&amp;"""
OVERPRINTED = (
    "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.textContent)"
)
TABS = ("overview", "history", "failing", "usage", "lineage", "health", "access", "query", "connect")
CONTRACT_PAGES = ("", "/promises", "/migration", "/versions", "/notice", "/edit")
LISTS = (
    *(
        "",
        "tables",
        "dropped",
        "contracts",
        "contract/new",
        "contract/edit",
        "dependencies",
        "events?type=table.*",
    ),
    *("alerts", "runs", "admin", "admin/clients", "admin/person", "sign-in", "no-such-page"),
)


def pages_of(table, contract):
    return [
        *(f"table?name={quote(table)}&tab={tab}" for tab in TABS),
        *(f"contract{page}?id={quote(contract)}" for page in CONTRACT_PAGES),
        *(
            f"{page}={quote(table)}"
            for page in ("contract/new?table", "rebuild?name", "replay?name", "restore?to=0&name")
        ),
    ]


def empty_pages(root):
    """Yields the pages of an empty catalog, and then those of objects that nothing has happened to."""
    yield from LISTS
    root.create()
    root.apply()
    root.resource("Trigger", "idle", inputs="sales.orders")
    yield from [*pages_of("sales.orders", "orders"), "trigger?name=idle"]
    yield f"run?id={ok(root.manage('POST', 'runs', {'inputs': []}))['id']}"


def full_pages(root, receiver, tmp_path):
    receiver.answers["gone"] = lambda _: 410
    sample_data.add(Client(root.url, token=root.token), receiver.url, tmp_path)
    eventually(lambda: ok(root.manage("GET", "attention"))["breaches"])
    paths = [
        *LISTS,
        *pages_of("sales.payments", "customers"),
        *(
            "contract/promises?id=payments",
            "contract?id=revenue",
            "table?name=web.clicks&tab=failing",
            "replay?name=web.clicks",
        ),
        *(
            "rebuild?name=finance.rates",
            "restore?name=sales.payments&to=3",
            "table?name=finance.top_markets&tab=lineage",
        ),
        *(
            "trigger?name=fraud-model",
            f"run?id={ok(root.manage('GET', 'runs'))['runs'][0]['id']}",
            "gateway?w=legacy",
        ),
        *(f"refusal?id={item['id']}" for item in ok(root.manage("GET", "refusals"))["refusals"]),
    ]
    served = {
        path for method, path in PAGES if method == "GET" and not path.startswith(("/sign-in/", "/events/"))
    }
    assert served <= {urlsplit(f"/{path}").path for path in paths}
    return paths


@pytest.mark.parametrize("content", ["empty", "full"])
def test_every_page_passes_axe_in_light_and_dark_and_fits_a_phone(root, visit, tmp_path, receiver, content):
    axe = TOOLS / "node/node_modules/axe-core/axe.min.js"
    needed(axe.exists(), "axe-core", "browser")
    page = visit()
    for number, path in enumerate(
        empty_pages(root) if content == "empty" else full_pages(root, receiver, tmp_path)
    ):
        status = page.goto(f"{root.url}/{path}").status
        assert status == (404 if path == "no-such-page" else 200), (path, main(page).text_content())
        if path.endswith("tab=query") or path.startswith("contract/edit?"):
            press(page, "Run" if "query" in path else "Check")
        page.evaluate(axe.read_text())
        for scheme, width in (("light", 1280), ("dark", 375)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 700})
            found = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
            serious = [
                (each["id"], each["nodes"][0]["html"])
                for each in found
                if each["impact"] in ("serious", "critical")
            ]
            assert serious == [], path
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
            assert page.locator("td").evaluate_all(OVERPRINTED) == [], path
            if shots := os.environ.get("LAKEPACT_TEST_SHOTS"):
                page.screenshot(
                    path=Path(shots, f"{content}-{scheme}-{number:02}.png"), full_page=True, caret="initial"
                )


def test_names_with_html_and_quotes_stay_text(root, visit):
    root.create(["sales", NASTY], schema(field(1, NASTY, doc=NASTY), field(2, "other")))
    quoted = "'" + NASTY.replace("'", "''") + "'"
    root.apply(f"- name: {quoted}", f"'sales.{quoted[1:]}", id=quoted)
    root.step("sign", quote(NASTY, safe=""), consumer=NASTY)
    link = error(root.commit(new_schema([field(2, "other")]), ["sales", NASTY]), 403).rpartition("Details: ")[
        2
    ]
    for path in [
        "",
        "tables",
        "contracts",
        "dependencies",
        link,
        *pages_of(f"sales.{NASTY}", NASTY),
        f"table?name=sales.{quote(NASTY)}x",
        "events",
    ]:
        page = visit(path)
        assert NASTY in main(page).text_content(), path
        assert page.locator("main img").count() == 0
    root.grant("read", "namespace:sales", NASTY)
    expect(page.locator("tbody tr").first).to_contain_text(f"user:{NASTY} gets read")
    assert page.locator("main img").count() == 0


def test_a_long_name_leaves_the_other_columns_in_view(root, visit, receiver):
    name = "x" * 200
    root.create(f"sales.{name}")
    root.apply(table=f"sales.{name}", id=name, team=f"{{name: {name}}}")
    root.resource("Trigger", name[:100], inputs=f"sales.{name}")
    root.resource("Subscription", name[:100], tables=[f"sales.{name}"], to=receiver.hook("x"))
    ok(root.manage("POST", f"triggers/{name[:100]}/fire"))
    for path in ("tables", "contracts", f"contract?id={name}", "events", "alerts", "runs"):
        page = visit(path)
        overflows = page.locator(".scroll").evaluate_all(
            "lists => lists.map(list => list.scrollWidth - list.clientWidth)"
        )
        assert set(overflows) == {0}, path
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        page.set_viewport_size({"width": 1280, "height": 700})


def test_editing_querying_restoring_and_undropping_work_by_keyboard(root, visit):
    rows = pa.table({"order_id": [1, 2], "amount": [1.5, None]})
    root.catalog.create_namespace("sales")
    (table := root.catalog.create_table("sales.orders", rows.schema)).append(rows)
    table.update_schema().delete_column("amount").commit()
    page = visit()

    def reach(text):
        for _ in range(80):
            page.keyboard.press("Tab")
            label = page.evaluate(
                "(document.activeElement.labels?.[0] ?? document.activeElement).textContent"
            )
            if label.strip().startswith(text):
                return
        raise AssertionError(f"{text} cannot be reached")

    def use(*texts):
        for text in texts:
            reach(text)
            with page.expect_navigation():
                page.keyboard.press("Enter")

    def retype(label, text):
        reach(label)
        page.keyboard.press("Control+A")
        page.keyboard.insert_text(text)

    use("Tables", "sales.orders", "History", "Restore version 1", "Restore", "Query")
    retype("Query one", "SELECT sum(amount) AS total, count(*) FROM t")
    use("Run")
    expect(page.locator("tbody td")).to_have_text(["1.5", "2"])
    root.catalog.drop_table("sales.orders")
    use("Tables", "Dropped tables", "Bring back", "Draft a contract")
    reach("order_id")
    page.keyboard.press("Space")
    expect(page.get_by_role("region", name="YAML")).not_to_contain_text("order_id")
    use("Check")
    retype("Contract YAML", lakes.contract("- {name: amount, requird: true}", status="activ"))
    use("Check")
    expect(main(page)).to_contain_text("Line 5")
    retype("Contract YAML", lakes.contract("- {name: amount, required: true}"))
    use("Check")
    expect(main(page)).to_contain_text("It would be rejected")
    retype("Contract YAML", lakes.contract("- {name: amount}"))
    use("Check", "Apply")
    retype("Consumer", "finance")
    use("Sign")
    expect(page.get_by_role("status")).to_have_text("Signed.")
