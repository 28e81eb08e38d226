"""Tests the console in Chromium. Set LAKEPACT_TEST_SHOTS to a directory to save a screenshot of each page."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import quote

import httpx
import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

from lakepact.client import Client
from lakepact_app.console.context import PAGES
from lakepact_app.demo import sample_data
from lakepact_catalog.services import preview as previews
from lakepact_contracts.checks.results import QueryLimits
from tests.support import identity, lakes
from tests.support.lakes import TestServer, error, field, new_schema, ok, schema, without
from tests.support.services import TOOLS, eventually, needed

pytestmark = pytest.mark.xdist_group("browser")
NASTY = """<img src=x onerror="alert('1')">&amp;"""


@pytest.fixture(scope="module")
def browser():
    program = needed(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium", "browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def tab(browser):
    """Opens pages with separate cookies. A dialog, a script error or a CSP violation fails the test."""
    contexts, faults = [], []

    def new(**options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("dialog", faults.append)
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        )
        return page

    yield new
    for each in contexts:
        each.close()
    assert faults == []


def sign_in(page, address, name):
    page.goto(address)
    page.get_by_role("link", name="Sign in with").click()
    page.fill("[name=login]", name)
    page.fill("[name=password]", "any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return page


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def test_a_contract_is_signed_terminated_and_approved_in_the_console(tab, provider, tmp_path, receiver):
    with identity.secured(tmp_path, provider) as root:
        root.create()
        root.apply()
        root.grant("read", "namespace:sales", "group:analysts")
        alice = sign_in(tab(), f"{root.url}/contract?id=orders", "alice")
        alice.get_by_label("Consumer").fill("finance")
        alice.get_by_label("Tell me at").fill(f"{receiver.url}/finance")
        alice.get_by_label("amount").check()
        press(alice, "Sign")
        expect(alice.get_by_role("region", name="Signatures")).to_contain_text(
            re.compile(r"finance\s*amount")
        )

        link = error(root.commit(without("amount")), 403).rpartition("Details: ")[2]
        assert receiver.hears("finance").json["data"]["alert"]["link"] == link
        alice.goto(link)
        for text in (
            "column dropped",
            "Dropping column 'amount' of sales.orders breaks contract",
            "give notice",
        ):
            expect(alice.locator("main")).to_contain_text(text)
        press(alice, "give notice", "link")
        press(alice, "Give notice")
        expect(alice.get_by_role("alert")).to_contain_text(
            "alice lacks 'manage-contracts' on table sales.orders"
        )

        owner = sign_in(tab(), f"{root.url}/contract?id=orders", "root")
        press(owner, "Give notice", "link")
        expect(owner.get_by_role("region", name="What depends")).to_contain_text("finance")
        press(owner, "Give notice")
        expect(owner.get_by_role("button", name="Approve")).to_have_count(0)
        alice.goto(root.url)
        expect(alice.locator("main")).to_contain_text("ends in 6 d 23 h")
        alice.goto(receiver.hears("finance", "contract.deprecated").json["data"]["alert"]["link"])
        press(alice, "Approve")
        ok(root.commit(without("amount")))
        (cookie,) = (each for each in alice.context.cookies() if each["name"] == "lakepact-visitor")
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        press(alice, "Sign out")
        assert httpx.get(root.url, cookies={cookie["name"]: cookie["value"]}).status_code == 303


def test_the_grant_form_applies_to_the_object_that_it_shows(tab, provider, tmp_path):
    with identity.secured(tmp_path, provider) as root:
        root.create()
        root.create("sales.secret")
        page = sign_in(tab(), f"{root.url}/admin", "root")
        page.get_by_label(re.compile("^On ")).fill("table:sales.orders")
        page.get_by_label(re.compile("^To ")).fill("bob")
        press(page, "Grant")
        expect(page.get_by_role("status")).to_have_text("Granted.")
        bob = root.user("bob")
        bob.load()
        error(bob.iceberg("GET", bob.path("sales.secret")), 404)

        page.get_by_label(re.compile("^To ")).fill("carol")
        page.get_by_label(re.compile("^On ")).fill("server")
        page.keyboard.press("Enter")
        page.wait_for_url("**/admin?*on=server*")
        expect(page.get_by_role("region", name="Grants")).not_to_contain_text("carol")
        expect(page.get_by_label(re.compile("^To "))).to_have_value("carol")
        press(page, "Revoke")
        expect(page.get_by_role("alert")).to_contain_text("without an administrator")


def test_choosing_a_warehouse_switches_to_it_at_once(tab, sqlite_server, tmp_path):
    assert sqlite_server.cli("warehouse", "create", "second", "--location", tmp_path / "second").status == 0
    page = tab()
    page.goto(f"{sqlite_server.url}/admin")
    page.locator("header").get_by_text("Warehouse: default").click()
    page.locator("header").get_by_role("link", name="second").click()
    press(page, "Admin", "link")
    expect(page.locator("header")).to_contain_text("Warehouse: second")
    expect(page.get_by_label(re.compile("^On "))).to_have_value("warehouse:second")


def test_a_contract_that_was_edited_after_its_check_is_checked_again(tab, sqlite_server):
    sqlite_server.create()
    page = tab()
    page.goto(f"{sqlite_server.url}/contract/edit")
    page.get_by_label("Contract YAML").fill(lakes.contract())
    press(page, "Check")
    expect(page.get_by_role("button", name="Apply")).to_be_visible()
    page.get_by_label("Contract YAML").fill(lakes.contract(version="2.0.0"))
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was applied")
    error(sqlite_server.manage("GET", "contracts/orders"), 404)
    press(page, "Apply")
    expect(page.locator("h1")).to_have_text("Contract orders")
    assert ok(sqlite_server.manage("GET", "contracts/orders"))["version"] == "2.0.0"


def test_names_with_html_and_quotes_are_escaped(tab, sqlite_server):
    lake, name = sqlite_server, f"sales.{NASTY}"
    lake.create(["sales", NASTY], schema(field(1, NASTY, doc=NASTY), field(2, "other")))
    quoted = "'" + NASTY.replace("'", "''") + "'"
    lake.apply(f"- name: {quoted}", f"'sales.{quoted[1:]}", id=quoted)
    lake.step("sign", quote(NASTY, safe=""), consumer=NASTY)
    link = error(lake.commit(new_schema([field(2, "other")]), ["sales", NASTY]), 403).rpartition("Details: ")[
        2
    ]
    page, table, contract = tab(), f"name={quote(name)}", f"id={quote(NASTY)}"
    paths = ["", "tables", "contracts", "events", "dependencies", link.partition(f"{lake.url}/")[2]]
    paths += [f"table?{table}&tab={each}" for each in ("overview", "history", "usage", "access", "connect")]
    for path in [
        *paths,
        *(f"contract{each}?{contract}" for each in ("", "/notice", "/versions")),
        f"table?{table}x",
    ]:
        page.goto(f"{lake.url}/{path}")
        assert NASTY in page.locator("main").text_content(), path
        assert page.locator("main img").count() == 0
    page.goto(f"{lake.url}/events")
    lake.cli("tag", "add", "namespace:sales", "x", LAKEPACT_ACTOR=NASTY)
    expect(page.locator("tbody tr").first).to_contain_text(f"tags.changedsales{NASTY}")
    assert page.locator("main img").count() == 0


def test_editing_querying_restoring_and_undropping_work_by_keyboard(tab, sqlite_server):
    rows, page = pa.table({"order_id": [1, 2], "amount": [1.5, None]}), tab()
    sqlite_server.catalog.create_namespace("sales")
    (table := sqlite_server.catalog.create_table("sales.orders", rows.schema)).append(rows)
    table.update_schema().delete_column("amount").commit()

    def reach(text):
        for _ in range(60):
            page.keyboard.press("Tab")
            if (
                page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).textContent")
                .strip()
                .startswith(text)
            ):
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

    page.goto(sqlite_server.url)
    use("Tables", "sales.orders", "History", "Restore version 1", "Restore", "Query")
    retype("Query one", "SELECT sum(amount) AS total, count(*) FROM t")
    use("Run")
    expect(page.get_by_role("region", name="Result")).to_contain_text(re.compile(r"1\.5\s*2"))
    sqlite_server.catalog.drop_table("sales.orders")
    use("Tables", "Dropped tables", "Bring back", "Draft a contract")
    retype("Contract YAML", lakes.contract("- {name: amount, requird: true}", status="activ"))
    use("Check")
    expect(page.locator("main")).to_contain_text("Line 5")
    retype("Contract YAML", lakes.contract("- {name: amount, required: true}"))
    use("Check")
    expect(page.locator("main")).to_contain_text("It would be rejected")
    retype("Contract YAML", lakes.contract("- {name: amount}"))
    use("Check", "Apply")
    expect(page.locator("h1")).to_have_text("Contract orders")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("full", [False, True], ids=["empty", "full"])
def test_every_page_passes_axe_in_light_and_dark_and_fits_a_phone(tab, provider, tmp_path, receiver, full):
    axe, shots = TOOLS / "node/node_modules/axe-core/axe.min.js", os.environ.get("LAKEPACT_TEST_SHOTS")
    needed(axe.exists(), "axe-core", "browser")
    with identity.secured(tmp_path, provider) as root:
        paths = [
            "",
            "tables",
            "dropped",
            "contracts",
            "contract/edit",
            "dependencies",
            "events?type=table.*",
            "alerts",
            "admin",
            "sign-in",
            "table?name=no.such",
        ]
        page = sign_in(tab(), root.url, "root")
        if full:
            receiver.answers["gone"] = lambda _: 410
            sample_data.add(Client(root.url, token=root.token), receiver.url)
            eventually(
                lambda: ok(root.manage("GET", "attention"))["breaches"] and root.events("commit.refused")
            )
            paths += [
                f"table?name=sales.payments&tab={each}"
                for each in ("overview", "history", "usage", "health", "access", "query", "connect")
            ]
            paths += [f"contract{each}?id=customers" for each in ("", "/notice", "/versions", "/edit")] + [
                "restore?name=sales.payments&to=3"
            ]
            paths.append(root.events("commit.refused")[0]["data"]["link"].partition(f"{root.url}/")[2])
        for number, path in enumerate(paths):
            page.goto(f"{root.url}/{path}")
            if path.endswith(("tab=query", "edit?id=customers")):
                press(page, "Run" if "query" in path else "Check")
                page.wait_for_load_state()
            page.evaluate(axe.read_text())
            for scheme, width in (("light", 1200), ("dark", 375)):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 600})
                found = page.evaluate("axe.run({preload: false})")["violations"]
                assert [
                    (each["id"], each["nodes"][0]["html"])
                    for each in found
                    if each["impact"] in ("serious", "critical")
                ] == [], path
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path
                if shots:
                    page.screenshot(
                        path=Path(shots, f"{'full' if full else 'empty'}-{scheme}-{number:02}.png"),
                        full_page=True,
                        caret="initial",
                    )


def test_pages_require_a_session_and_forms_require_a_csrf_token(provider, tmp_path):
    with identity.secured(tmp_path, provider, public_url="https://lake.example.com") as root:
        root.create("sales.hidden")
        root.create()
        root.apply(table="sales.hidden", id="hidden")
        refusal = error(root.commit(without("amount"), "sales.hidden"), 403).rpartition("=")[2]
        secret = ok(root.http.post("/management/v1/clients", json={"name": "guest"}))["client_secret"]
        root.grant("own", "sales.orders", "client:guest")

        def send(method, path, cookie, **form):
            with TestServer(root.url).http as http:
                given = {"data": form} if method == "POST" else {"params": form}
                return http.request(method, path, headers={"cookie": cookie}, **given)

        def visit(cookie=""):
            reply = send("GET", "/sign-in", cookie)
            return cookie or reply.headers["set-cookie"].partition(";")[0], re.search(
                'name="csrf" value="(\\w+)"', reply.text
            )[1]

        cookie, csrf = visit()
        assert send("GET", "/sign-in/done", cookie, code="x", state="y").status_code == 401
        welcome = send(
            "POST", "/sign-in", cookie, csrf=csrf, client="guest", secret=secret, then="//evil.example"
        )
        assert (welcome.headers["location"], "Secure" in welcome.headers["set-cookie"]) == ("/", True)
        session, session_csrf = visit(welcome.headers["set-cookie"].partition(";")[0])
        assert session.startswith("__Host-")
        assert session != cookie
        form = {
            "name": "sales.hidden",
            "table": "sales.hidden",
            "to": "0",
            "step": "terminate",
            "on": "sales.hidden",
            "privilege": "own",
        }
        for method, path in (each for each in PAGES if not each[1].startswith("/sign-")):
            about = form | {
                "id": refusal if path == "/refusal" else "hidden",
                "source": lakes.contract(table="sales.hidden"),
            }
            assert (
                send(method, path, cookie, csrf=csrf, **about).headers["location"].startswith("/sign-in")
            ), path
            if method == "POST":
                assert "not from this console" in send(method, path, session, csrf=csrf, **about).text
            reply = send(method, path, session, csrf=session_csrf, **about)
            assert "default-src 'none'" in reply.headers["content-security-policy"]
            assert reply.status_code in (200, 400, 403, 404), path
            assert "checkout-team" not in reply.text.replace(about["source"], "") or (method, path) == (
                "POST",
                "/contract/edit",
            )
            assert refusal not in reply.text or reply.status_code == 404
        assert ok(root.manage("GET", "contracts/hidden"))["status"] == "active"


def test_a_preview_is_read_only_limited_and_sandboxed(sqlite_server, monkeypatch, receiver):
    rows = pa.table({"v": range(500)})
    sqlite_server.catalog.create_namespace("sales")
    for _ in "12":
        sqlite_server.catalog.create_table_if_not_exists("sales.orders", rows.schema).append(rows)
    monkeypatch.setattr(previews, "ROWS_READ", 400)
    monkeypatch.setattr(previews, "LIMITS", QueryLimits(1, 64 << 20))

    def preview(sql):
        return sqlite_server.manage("POST", "tables/sales.orders/preview", {"sql": sql})

    found = ok(preview("SELECT v, v, NULL FROM sales.orders ORDER BY 1 DESC;"))
    assert (len(found["rows"]), found["rows"][0], found["more"], found["sample"]) == (
        200,
        ["499", "499", None],
        True,
        500,
    )
    for sql, why in (
        (f"FROM read_text('{sqlite_server.data}/secret.key')", "disabled by configuration"),
        (f"FROM glob('{sqlite_server.data}/*')", "disabled by configuration"),
        (f"FROM read_csv('{receiver.url}/x')", "disabled by configuration|httpfs"),
        (f"COPY t TO '{sqlite_server.data}/out.csv'", "not a single SELECT"),
        ("SET enable_external_access = true", "not a single SELECT"),
        ("SELECT sum(a.range * b.range) FROM range(10000000) a, range(10000000) b", "seconds"),
        ("SELECT list(range) FROM range(1000000000)", "(?i)memory|seconds"),
    ):
        assert re.search(why, error(preview(sql), 400)), sql
    assert receiver.requests == []
