"""Tests the pages for grants, clients and warehouses."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import identity
from tests.support.browsers import buttons, main, press, row
from tests.support.lakes import error, ok

pytestmark = pytest.mark.xdist_group("console-admin")
ON = re.compile("^On ")
TO = re.compile("^To ")


def grantees(lake, on="sales.orders"):
    return [
        item["to"] for item in lake.cli("access", "list", on, "--json").json if item["privilege"] == "read"
    ]


def test_the_grant_form_applies_to_the_object_that_it_shows(root, visit):
    root.create()
    root.create("sales.secret")
    bob = root.user("bob")
    bob.http.get("/management/v1/whoami")
    page = visit("admin")
    page.get_by_label(ON).fill("table:sales.orders")
    page.get_by_label(TO).fill("bob")
    press(page, "Grant")
    expect(page.get_by_role("status")).to_have_text("Granted.")
    bob.load()
    error(bob.iceberg("GET", bob.path("sales.secret")), 404)

    page.get_by_label(TO).fill("carol")
    page.get_by_label(ON).fill("server")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Grants")).not_to_contain_text("carol")
    expect(page.get_by_label(TO)).to_have_value("carol")


def test_nothing_offers_to_remove_the_last_administrator(root, visit):
    for path in ("admin", "admin/person"):
        assert "Revoke" not in buttons(visit(path))
    secret = ok(root.http.post("/management/v1/clients", json={"name": "ops"}))["client_secret"]
    root.grant("own", "server", "client:ops")
    assert "Delete" in buttons(visit("admin/clients"))
    press(visit("admin/person"), "Revoke")
    page = visit("admin/clients", user=None)
    page.get_by_label("Client").fill("ops")
    page.get_by_label("Secret").fill(secret)
    press(page, "Sign in as a client")
    assert buttons(page) == ["New secret", "Create"]


def test_a_grant_that_would_help_nobody_is_not_made_unasked(root, visit):
    root.create()
    ok(root.http.post("/management/v1/clients", json={"name": "reader"}))
    page = visit("table?name=sales.orders&tab=access")

    def grant(to):
        page.get_by_label(TO).fill(to)
        press(page, "Grant")
        return page.get_by_role("alert").or_(page.get_by_role("status"))

    expect(grant("client:raeder")).to_have_text("The client raeder does not exist, so nothing was granted.")
    expect(grant("group:analysts")).to_contain_text("has no member who has signed in")
    expect(grant("role:audit")).to_contain_text("has no members")
    expect(grant("reader")).to_contain_text("To name the client, write client:reader.")
    assert grantees(root) == []
    press(page, "Confirm")
    expect(row(page, "Grants", "user:reader")).to_contain_text("has never signed in")
    root.user("alice").http.get("/management/v1/whoami")
    for to in ("client:reader", "group:analysts"):
        expect(grant(to)).to_have_text("Granted.")
    expect(grant("client:reader")).to_have_text("client:reader had that grant already.")


def test_revoking_an_inherited_grant_asks_first(root, visit):
    root.create()
    root.grant("read", "namespace:sales", "bob")
    page = visit("table?name=sales.orders&tab=access")
    with page.expect_navigation():
        row(page, "Grants", "bob").get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "This grant is on namespace:sales, so user:bob would lose read on everything"
    )
    assert grantees(root) == ["user:bob"]
    press(page, "Confirm")
    assert grantees(root) == []
    expect(page.locator("h1")).to_have_text("sales.orders")


def test_a_clients_secret_is_shown_once_and_can_be_replaced(root, visit):
    def signs_in(secret):
        form = {"grant_type": "client_credentials", "client_id": "etl", "client_secret": secret}
        return httpx.post(f"{root.url}/catalog/v1/oauth/tokens", data=form).is_success

    page = visit("admin")
    press(page, "Clients", "link")
    page.get_by_label("Name").fill("etl")
    press(page, "Create")
    first = page.get_by_label("Secret", exact=True).text_content()
    assert signs_in(first)
    page.reload()
    assert first not in page.content()
    press(page, "New secret")
    press(page, "Confirm")
    second = page.get_by_label("Secret", exact=True).text_content()
    assert (signs_in(first), signs_in(second)) == (False, True)
    press(page, "Delete")
    press(page, "Confirm")
    assert not signs_in(second)
    expect(visit("admin", "bob").get_by_role("link", name="Clients")).to_have_count(0)


def grant_widely(root, tmp_path):
    assert root.cli("warehouse", "create", "second", "--location", tmp_path / "second").status == 0
    root.create()
    root.grant("write", "sales.orders", "alice")
    root.grant("read", "namespace:sales", "group:analysts")
    root.grant("member", "role:audit", "alice")
    root.grant("describe", "warehouse:second", "role:audit")
    root.grant("own", "sales.orders", "bob")
    root.user("alice").load()
    return [
        ["member", "role:audit", "", "its own grant"],
        ["read", "namespace:sales", "default", "group:analysts"],
        ["write", "table:sales.orders", "default", "its own grant"],
        ["describe", "warehouse:second", "second", "role:audit"],
    ]


def test_all_grants_of_one_person_are_listed_for_an_administrator_and_for_that_person(root, visit, tmp_path):
    def listed(page):
        return [item.locator("td").all_text_contents()[:4] for item in page.locator("tbody tr").all()]

    expected = grant_widely(root, tmp_path)
    page = visit("admin/person")
    page.get_by_label("Who").fill("alice")
    press(page, "Show")
    assert listed(page) == listed(visit("admin/person", "alice")) == expected
    expect(visit("admin/person?who=alice", "bob").locator("h1")).to_have_text("Not allowed")
    with page.expect_navigation():
        row(page, "Grants", "sales.orders").get_by_role("button").click()
    assert listed(page) == expected[:2] + expected[3:]


def test_openfga_gives_the_same_list_of_a_persons_grants(provider, openfga, tmp_path):
    from lakepact_catalog.model.caller import SYSTEM_CALLER
    from lakepact_catalog.services.subjects import SubjectService

    with identity.secured(tmp_path / "data", provider, openfga_url=openfga.store()) as lake:
        expected = grant_widely(lake, tmp_path)
        service = SubjectService(lake.container.database, lake.container.access, lake.container.warehouses)
        grants = service.grants(SYSTEM_CALLER, "alice").grants
        assert [[item.privilege, item.on, item.warehouse] for item in grants] == [
            item[:3] for item in expected
        ]
        assert service.unknown(["role:audit", "role:none"]) == {"role:none"}


def test_choosing_a_warehouse_switches_to_it_at_once(root, visit, tmp_path):
    assert root.cli("warehouse", "create", "second", "--location", tmp_path / "second").status == 0
    page = visit("admin")
    page.locator("header").get_by_text("Warehouse: default").click()
    page.locator("header").get_by_role("link", name="second").click()
    expect(main(page)).to_contain_text("Warehouse second")
    press(page, "Admin", "link")
    expect(page.get_by_label(ON)).to_have_value("warehouse:second")


def test_each_link_in_the_menu_works_for_someone_without_grants(root, visit):
    page = visit("", "bob")
    links = page.get_by_role("navigation", name="Main").get_by_role("link")
    assert {page.goto(url).status for url in links.evaluate_all("links => links.map(link => link.href)")} == {
        200
    }
