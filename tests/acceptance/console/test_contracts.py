"""Tests writing, proposing, signing and changing contracts in the console."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import lakes, orders
from tests.support.browsers import buttons, main, press, row
from tests.support.lakes import error, ok, without
from tests.support.services import eventually

pytestmark = pytest.mark.xdist_group("console-contracts")
WITHOUT_AMOUNT = "- {name: order_id, logicalType: integer, physicalType: long}"


def stored(lake, contract="orders"):
    return ok(lake.manage("GET", f"contracts/{contract}"))


def check(page, source):
    page.get_by_label("Contract YAML").fill(source)
    press(page, "Check")


def test_a_contract_is_signed_terminated_and_approved(root, visit, receiver):
    root.create()
    root.apply()
    root.grant("read", "namespace:sales", "group:analysts")
    alice = visit("contract?id=orders", "alice")
    alice.get_by_label("Consumer").fill("finance")
    alice.get_by_label("Tell me at").fill(f"{receiver.url}/finance")
    alice.get_by_label("amount").check()
    press(alice, "Sign")
    expect(row(alice, "Signatures", "finance")).to_contain_text("amount")

    owner = visit("contract?id=orders")
    press(owner, "Give notice", "link")
    expect(owner.get_by_role("region", name="What depends")).to_contain_text("finance")
    press(owner, "Give notice")
    assert "Approve" not in buttons(owner)
    expect(main(visit("", "alice"))).to_contain_text("ends in 6 d 23 h")
    visit(receiver.hears("finance", "contract.deprecated").json["data"]["alert"]["link"], "alice")
    press(alice, "Approve")
    expect(alice.get_by_role("status")).to_have_text("The contract has ended.")
    ok(root.commit(without("amount")))


def test_a_first_contract_is_made_by_ticking_and_is_a_draft_until_it_is_put_in_force(root, visit):
    table = orders.create(root, 1.0, 2.0)
    page = visit("table?name=sales.orders")
    press(page, "Draft a contract", "link")
    expect(page.get_by_label("Minimum of amount")).to_have_value("0")
    page.get_by_label("Maximum of amount").fill("100")
    page.get_by_label("Allowed values of note").fill("n, no")
    page.get_by_label("id is unique").check()
    page.get_by_label("Contract id").fill("orders")
    expect(page.get_by_role("region", name="YAML")).to_contain_text(
        re.compile("id: orders.*unique: true.*maximum: 100.*'no'", re.DOTALL)
    )
    press(page, "Check")
    expect(main(page)).to_contain_text("It would be saved as a draft")
    assert "at once" not in main(page).text_content()
    assert set(page.get_by_role("region", name="Clauses").locator(".pill").all_text_contents()) == {
        "not enforced"
    }
    press(page, "Apply")
    expect(page.get_by_role("status")).to_contain_text("Saved as a draft")

    press(page, "Put in force")
    assert stored(root)["status"] == "active"
    expect(page.get_by_role("region", name="Clauses")).to_contain_text("enforced at commit")
    for rows in (orders.orders(101.0, first=5), orders.orders(1.0, first=5, note="other")):
        with pytest.raises(Exception, match="breaks contract"):
            table.append(rows)


def test_the_builder_works_without_scripts_and_the_editor_puts_its_draft_in_force(root, visit):
    orders.create(root, 1.0)
    page = visit("contract/new", java_script_enabled=False)
    press(page, "sales.orders", "link")
    page.get_by_label(re.compile(r"^\s*note string")).uncheck()
    page.get_by_label("Maximum of amount").fill("many")
    press(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text("The maximum of amount must be a number")
    page.get_by_label("Maximum of amount").fill("9.5")
    press(page, "Update the YAML")
    text = page.get_by_role("region", name="YAML").text_content()
    assert ("maximum: 9.5" in text, "note" in text) == (True, False)
    press(page, "Check")
    press(page, "Put in force")
    assert stored(root, "sales.orders")["status"] == "active"


@pytest.mark.parametrize("path", ["contract/new", "contract/edit"])
def test_drafting_for_a_table_that_has_a_contract_leaves_that_one_in_force(root, visit, path):
    root.create()
    root.apply(id="sales.orders")
    page = visit(f"{path}?table=sales.orders")
    press(page, "Check")
    press(page, "Apply")
    assert [stored(root, name)["status"] for name in ("sales.orders", "sales.orders-2")] == [
        "active",
        "draft",
    ]


def test_the_editor_says_what_state_a_contract_would_be_in(root, visit):
    root.create()
    root.apply()
    page = visit("contract/edit")
    check(page, lakes.contract(status="draft"))
    expect(main(page)).to_contain_text("which it would replace")
    expect(main(page)).to_contain_text("would turn the contract that is in force into a draft")
    assert "Put in force" not in buttons(page)
    check(page, lakes.contract(status="retired"))
    expect(main(page)).to_contain_text("It would end the contract at once")
    assert set(page.get_by_role("region", name="Clauses").locator(".pill").all_text_contents()) == {
        "not enforced"
    }
    press(page, "Apply")
    expect(main(page)).to_contain_text("This contract has ended, and refuses nothing")
    assert set(page.get_by_role("region", name="Clauses").locator(".pill").all_text_contents()) == {
        "not enforced"
    }


def test_apply_shows_a_fresh_check_if_the_text_or_the_signers_have_changed(root, visit):
    root.create()
    root.apply()
    page = visit("contract/edit?id=orders")
    press(page, "Check")
    page.get_by_label("Contract YAML").fill(lakes.contract(WITHOUT_AMOUNT, version="2.0.0"))
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was applied")
    expect(main(page)).to_contain_text("would take effect at once")
    root.step("sign", consumer="finance")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("nothing was applied")
    expect(main(page)).to_contain_text("It takes promises from finance")
    assert stored(root)["notice"] is None
    press(page, "Apply")
    assert stored(root)["notice"]["next_version"] == "2.0.0"


def test_a_reader_proposes_and_the_owner_accepts_only_what_was_shown(root, visit):
    root.create()
    root.grant("read", "sales.orders", "bob")
    bob = visit("table?name=sales.orders", "bob")
    press(bob, "Propose a contract", "link")
    bob.get_by_label("Contract id").fill("orders")
    press(bob, "Check")
    assert buttons(bob) == ["Check", "Propose"]
    bob.get_by_label("Consumer").fill("finance")
    press(bob, "Propose")
    assert set(bob.get_by_role("region", name="Clauses").locator(".pill").all_text_contents()) == {
        "not enforced"
    }
    assert buttons(bob) == ["Edit", "Take back"]
    assert "Proposals for you" not in main(visit("", "bob")).text_content()

    owner = visit()
    expect(main(owner)).to_contain_text("By finance, on sales.orders")
    press(owner, "orders", "link")
    check(visit("contract/edit?id=orders", "bob"), lakes.contract(version="1.1.0"))
    press(bob, "Propose")
    press(owner, "Accept")
    expect(owner.get_by_role("alert")).to_contain_text("nothing was done")
    expect(main(owner)).to_contain_text("1.1.0")
    assert stored(root)["status"] == "proposed"
    press(owner, "Accept")
    assert stored(root)["status"] == "active"


def test_approve_give_notice_and_put_in_force_act_only_on_what_was_shown(root, visit):
    root.create()
    root.apply(status="draft")
    page = visit("contract?id=orders")
    root.apply(WITHOUT_AMOUNT, status="draft")
    press(page, "Put in force")
    expect(page.get_by_role("alert")).to_contain_text("The draft has changed")
    root.apply()
    root.step("sign", consumer="finance")

    visit("contract/notice?id=orders").get_by_label("Reason").fill("It is replaced.")
    root.step("unsign", consumer="finance")
    press(page, "Give notice")
    expect(main(page)).to_contain_text("Nobody has signed, so it ends at once")
    expect(page.get_by_label("Reason")).to_have_value("It is replaced.")

    root.step("sign", consumer="finance")
    root.apply(WITHOUT_AMOUNT, version="2.0.0")
    visit("contract?id=orders")
    root.step("terminate")
    press(page, "Approve")
    expect(main(page)).to_contain_text("This contract ends in")
    assert stored(root)["notice"]["released"] == []


def test_edit_and_versions_know_what_is_in_force_and_what_is_waiting(root, visit):
    def apply(*arguments, **more):
        source = lakes.contract(*arguments, table="orders", **more)
        ok(root.manage("POST", "contracts", {"source": source, "namespace": "sales"}))

    root.create()
    apply()
    root.step("sign", consumer="finance")
    apply(WITHOUT_AMOUNT, version="2.0.0")
    page = visit("contract/edit?id=orders")
    expect(page.get_by_label("Contract YAML")).to_have_value(re.compile("version: 2.0.0"))
    expect(page.get_by_label("Namespace")).to_have_value("sales")
    expect(main(page)).to_contain_text("Version 1.0.0 is in force until then")
    press(page, "Edit 1.0.0 instead", "link")
    expect(page.get_by_label("Contract YAML")).to_have_value(re.compile("version: 1.0.0"))

    apply(version="1.0.1")
    visit("contract/versions?id=orders")
    expect(page.locator("table.code th")).to_have_text(["1.0.1 in force", "2.0.0 waiting"])
    root.step("withdraw")
    page.reload()
    expect(page.locator("table.code th")).to_have_text(["1.0.0 superseded", "1.0.1 in force"])
    expect(row(page, "Revisions", "2.0.0")).to_contain_text("withdrawn")


def test_signing_again_asks_first_and_an_email_address_needs_a_mail_server(root, visit):
    root.create()
    root.apply()
    root.step("sign", consumer="finance", columns=["order_id"])
    page = visit("contract?id=orders")
    page.get_by_label("Consumer").fill("Finance")
    page.get_by_label("Tell me at").fill("finance@example.com")
    page.get_by_label("amount").check()
    press(page, "Sign")
    expect(page.get_by_role("alert")).to_contain_text("no mail server")
    page.get_by_label("Tell me at").fill("")
    press(page, "Sign")
    expect(page.get_by_role("alert")).to_contain_text(
        "signed already, for order_id. Replace that with a signature for amount?"
    )
    assert stored(root)["signatures"][0]["columns"] == ["order_id"]
    press(page, "Confirm")
    assert stored(root)["signatures"][0]["columns"] == ["amount"]


def test_a_breach_shows_in_the_list_and_in_the_history_of_its_promise(root, visit):
    table = orders.create(root, 1.0)
    root.create("crm.people")
    root.apply("- {name: id, unique: true}")
    root.apply(table="crm.people", id="people", team="{name: crm-team}", status="draft")
    eventually(lambda: stored(root)["checks"])
    table.append(orders.orders(2.0))
    eventually(lambda: ok(root.manage("GET", "attention"))["breaches"])
    page = visit("contracts")
    expect(row(page, "Contracts", "checkout-team").locator(".pill")).to_have_text("breached")

    def found(text="", status="any"):
        page.get_by_label("Search").fill(text)
        page.get_by_label("Status").select_option(label=status)
        press(page, "Search")
        return page.locator("tbody a").all_text_contents()

    assert [found("CRM-"), found(status="breached"), found("crm", "active")] == [["people"], ["orders"], []]
    expect(main(visit("table?name=sales.orders")).locator(".items .pill")).to_have_text("breached")
    bar = visit("contract/promises?id=orders").get_by_role("img", name="no duplicates")
    assert bar.locator("rect").evaluate_all("rects => rects.map(rect => rect.classList[0])") == [
        "kept",
        "breached",
    ]


def test_a_migration_shows_each_consumers_approval_and_the_name_that_it_reads(root, visit):
    root.create()
    root.apply()
    for name in ("alice", "bob", "carol", "dave"):
        root.grant("read", "sales.orders", name)
    root.user("alice").step("sign", consumer="finance", columns=["amount"], holder="group:analysts")
    root.user("bob").step("sign", consumer="churn", columns=["amount"])
    root.user("carol").step("sign", consumer="audit", columns=["order_id"])
    root.apply(WITHOUT_AMOUNT, version="2.0.0")
    root.user("bob").step("approve", consumer="churn")
    for name, suffix in (("alice", "__v1"), ("bob", "__v1"), ("bob", "__v2"), ("dave", "")):
        root.user(name).load(f"sales.orders{suffix}")
    page = visit("contract/migration?id=orders")
    expect(main(page)).to_contain_text("Approved by 1 of 2 affected consumers")
    expect(row(page, "Consumers", "finance")).to_contain_text(
        re.compile(r"waiting\s+sales.orders__v1\s+old version\s+by alice")
    )
    expect(row(page, "Consumers", "churn")).to_contain_text(
        re.compile(r"approved\s+sales.orders__v2\s+new version")
    )
    expect(row(page, "Consumers", "audit")).to_contain_text("not affected")
    expect(row(page, "Other readers", "dave")).to_contain_text("the table's own name")


def test_buttons_appear_only_for_those_who_may_use_them(root, visit):
    orders.create(root, 1.0)
    root.apply(orders.PROMISED)
    for privilege, who in (("describe", "carol"), ("read", "bob"), ("own", "dave")):
        root.grant(privilege, "sales.orders", who)
    root.grant("read", "namespace:sales", "alice")
    link = error(
        root.commit(without("amount", root.load()["metadata"]["schemas"][0]["fields"])), 403
    ).rpartition("Details: ")[2]
    run = ok(root.manage("POST", "runs", {"inputs": ["sales.orders"]}))["id"]

    def offered(user):
        tabs = (f"table?name=sales.orders&tab={tab}" for tab in ("overview", "history", "query", "access"))
        paths = ["contract?id=orders", "contract/notice?id=orders", f"run?id={run}", "admin", *tabs]
        names = {name.partition(" version")[0] for path in paths for name in buttons(visit(path, user))}
        return names - {"Show", "Cancel"} | set(
            visit(link, user).get_by_role("link", name="revise").all_text_contents()
        )

    assert offered("carol") == set()
    assert offered("bob") == {"Sign", "Propose a contract", "Run"}
    owners = {"Sign", "Add another contract", "Run", "Edit", "Restore", "Grant", "Revoke", "Release"}
    assert offered("dave") == owners | {"Give notice", "revise the contract"}
    expect(
        row(visit("table?name=sales.orders&tab=access", "dave"), "Grants", "alice").get_by_role("button")
    ).to_have_count(0)
    assert root.cli("access", "lock-contracts", "namespace:sales").status == 0
    assert offered("dave") == owners
    page = visit("contract/edit?id=orders", "dave")
    check(page, lakes.contract("- {name: id}", version="2.0.0"))
    expect(main(page)).to_contain_text("You may not apply it")
    assert buttons(page) == ["Check"]


def test_notice_on_a_signed_draft_says_that_it_ends_at_once(root, visit):
    root.create()
    root.apply(status="draft")
    root.step("sign", consumer="finance")
    page = visit("contract/notice?id=orders")
    expect(main(page)).to_contain_text("It ends at once")
    press(page, "Give notice")
    assert stored(root)["status"] == "retired"


@pytest.mark.parametrize(("waiting", "is_offered"), [("id", True), ("note", False)])
def test_under_a_lock_a_notice_can_be_withdrawn_only_if_no_promise_is_lost(root, visit, waiting, is_offered):
    orders.create(root, 1.0)
    root.apply(orders.PROMISED)
    root.step("sign", consumer="finance")
    root.apply(f"- {{name: {waiting}}}", version="2.0.0")
    assert root.cli("access", "lock-contracts", "namespace:sales").status == 0
    assert ("Withdraw the notice" in buttons(visit("contract?id=orders"))) is is_offered
    assert root.manage("POST", "contracts/orders/withdraw", {}).is_success is is_offered


@pytest.mark.parametrize("status", ["draft", "retired"])
def test_editing_an_accepted_proposal_keeps_it_in_force(root, visit, status):
    root.create()
    proposal = {"source": lakes.contract(status=status), "consumer": "finance"}
    ok(root.manage("POST", "proposals", proposal))
    root.step("accept")
    page = visit("contract/edit?id=orders")
    press(page, "Check")
    expect(main(page)).to_contain_text("Nothing would change")


def test_no_proposal_is_offered_under_the_id_of_a_hidden_contract(root, visit):
    root.create()
    root.create("sales.secret")
    root.apply(table="sales.secret")
    root.grant("read", "sales.orders", "bob")
    page = visit("contract/edit", "bob")
    check(page, lakes.contract())
    expect(main(page)).to_contain_text("is taken")
    assert buttons(page) == ["Check"]


def test_the_editor_warns_of_a_support_address_that_no_mail_would_reach(root, visit):
    root.create()
    page = visit("contract/edit")
    check(page, lakes.contract())
    assert "no mail server" not in main(page).text_content()
    check(page, lakes.contract() + "\nsupport: [{channel: team, tool: email, url: 'mailto:a@example.com'}]")
    expect(main(page)).to_contain_text("no mail server")
