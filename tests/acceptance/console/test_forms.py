"""Tests what every form does after an error, a second click, Back, and the end of a session."""

import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from lakepact_app.api import openapi
from lakepact_app.console.site import API_PATHS
from lakepact_catalog.services.clients import ClientService
from lakepact_catalog.services.sessions import SESSION_SECONDS
from tests.support import lakes, orders
from tests.support.browsers import main, press, sign_in
from tests.support.lakes import ok

pytestmark = pytest.mark.xdist_group("console-forms")


def test_an_error_stands_above_the_form_with_what_was_typed(visit):
    page = visit("admin")
    page.get_by_label("Name", exact=True).fill("not a name")
    page.get_by_label("Location").fill("/nowhere")
    page.get_by_label("Options").fill("s3.region=eu-west-1")
    press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("name")
    for label, value in (
        ("Name", "not a name"),
        ("Location", "/nowhere"),
        ("Options", "s3.region=eu-west-1"),
    ):
        expect(page.get_by_label(re.compile(f"^{label}"))).to_have_value(value)
    assert "eu-west-1" not in page.url
    other = visit(page.url, "bob")
    assert "eu-west-1" not in other.content()


def test_an_unknown_address_and_a_missing_table_are_pages_with_the_menu(root, visit):
    page = visit()
    for path in ("no-such-page", "admin/grants", "static/none.css", "catalog", "table?name=no.such"):
        assert page.goto(f"{root.url}/{path}").status == 404
        expect(page.locator("h1")).to_have_text("Not found")
        expect(page.get_by_role("navigation", name="Main")).to_be_visible()
    assert root.http.get("/no-such-page").json()["error"]["type"] == "NoSuchRouteException"
    assert all(path.startswith(API_PATHS) for path in openapi.document("1")["paths"])


@pytest.mark.parametrize("in_other_tab", [False, True])
def test_text_outlasts_the_end_of_a_session_and_is_not_applied_unasked(root, visit, provider, in_other_tab):
    root.create()
    page = visit("contract/edit")
    page.get_by_label("Contract YAML").fill(lakes.contract())
    press(page, "Check")
    if in_other_tab:
        other = page.context.new_page()
        other.goto(root.url)
        press(other, "Sign out")
        sign_in(other, "root")
    else:
        root.clock.ahead = SESSION_SECONDS + 60
    press(page, "Apply")
    if not in_other_tab:
        root.clock.ahead = 0  # the provider's clock has not moved
        expect(main(page)).to_contain_text("what you typed is kept")
        sign_in(page, "root")
    expect(page.get_by_role("alert")).to_contain_text("so nothing was done")
    expect(page.get_by_label("Contract YAML")).to_have_value(lakes.contract())
    assert ok(root.manage("GET", "contracts"))["contracts"] == []
    press(page, "Apply")
    expect(page.locator("h1")).to_have_text("Contract orders")


def test_back_and_reload_show_a_query_and_a_check_again(root, visit):
    orders.create(root, 1.5, 2.0)
    page = visit("table?name=sales.orders&tab=query")
    page.get_by_label("Query one").fill("SELECT sum(amount) FROM t")
    press(page, "Run")
    press(page, "Contracts", "link")
    page.go_back()
    expect(page.get_by_role("region", name="Result")).to_contain_text("3.5")

    visit("contract/edit").get_by_label("Contract YAML").fill(lakes.contract(orders.PROMISED))
    press(page, "Check")
    press(page, "Apply")
    page.reload()
    page.go_back()
    expect(main(page)).to_contain_text("Nothing would change")
    assert len(root.events("contract.activated")) == 1


def test_a_double_click_acts_once_and_shows_the_result(root, visit, monkeypatch):
    create = ClientService.create
    calls = []

    def slowly(*arguments):
        calls.append(arguments)
        time.sleep(0.5)
        return create(*arguments)

    monkeypatch.setattr(ClientService, "create", slowly)
    page = visit("admin/clients")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    page.get_by_label("Name").fill("etl")
    page.get_by_role("button", name="Create").evaluate(
        "button => { button.click(); setTimeout(() => button.click(), 150); }"
    )
    expect(page.get_by_role("status")).to_contain_text("Client etl has a new secret")
    assert (len(posts), len(calls)) == (2, 1)


def test_a_form_can_be_sent_again_when_the_database_was_down(root, visit, monkeypatch):
    from sqlalchemy.exc import OperationalError

    from lakepact_catalog.store import sessions

    def fail(*_):
        raise OperationalError("", {}, OSError())

    page = visit("admin/clients")
    page.get_by_label("Name").fill("etl")
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "encrypted_token", fail)
        press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("database cannot be reached")
    expect(page.get_by_role("navigation", name="Main")).to_be_visible()
    press(page, "Send it again")
    expect(page.get_by_role("region", name="Clients")).to_contain_text("etl")


def test_a_client_signs_in_after_a_wrong_secret_and_its_cookie_ends_with_signing_out(root, visit):
    secret = ok(root.http.post("/management/v1/clients", json={"name": "etl"}))["client_secret"]
    page = visit("contracts", user=None)
    page.get_by_label("Client").fill("etl")
    page.get_by_label("Secret").fill("wrong")
    press(page, "Sign in as a client")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    page.get_by_label("Secret").fill(secret)
    press(page, "Sign in as a client")
    expect(page).to_have_url(re.compile("/contracts$"))
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    press(page, "Sign out")
    assert httpx.get(root.url, cookies={cookie["name"]: cookie["value"]}).status_code == 303
