"""Tests `approve` and `unsign`, steps that name a state, and what becomes of each revision."""

import pytest

from tests.support.lakes import PROMISED, contract, error, ok

WITHOUT_AMOUNT = "- {name: order_id, logicalType: integer, physicalType: long}"
ONLY_NOTE = "- {name: note, logicalType: string}"


def under_notice(lake, *consumers):
    lake.create()
    lake.apply()
    for consumer in consumers or ["finance"]:
        lake.step("sign", consumer=consumer)
    return lake.apply(WITHOUT_AMOUNT, version="2.0.0")["contract"]


def revisions(lake):
    listed = lake.cli("contract", "revisions", "orders", "--json").json
    return [(revision["version"], revision["status"]) for revision in listed]


@pytest.mark.parametrize("names_state", [False, True])
def test_approving_twice_keeps_the_signature_and_unsigning_twice_is_harmless(lake, names_state):
    state = under_notice(lake)
    body = {"if_state": state["state_id"]} if names_state else {}
    results = [lake.step("approve", consumer="finance", **body) for _ in range(2)]
    assert [(result["changed"], result["version"], len(result["signatures"])) for result in results] == [
        (True, "2.0.0", 1),
        (False, "2.0.0", 1),
    ]
    assert [lake.step("unsign", consumer="finance")["changed"] for _ in range(2)] == [True, False]
    assert (
        len(lake.events("lakepact.contract.released")) == len(lake.events("lakepact.contract.unsigned")) == 1
    )


def test_a_late_repeat_does_not_approve_the_next_notice(sqlite_server):
    lake = sqlite_server
    body = {"consumer": "finance", "if_state": under_notice(lake)["state_id"]}
    lake.step("approve", **body)
    lake.apply(ONLY_NOTE, version="3.0.0")
    assert lake.step("approve", **body)["notice"]["awaited"] == ["finance"]


def test_another_consumers_approval_does_not_make_a_state_stale(sqlite_server):
    state = under_notice(sqlite_server, "finance", "ml")["state_id"]
    results = [sqlite_server.step("approve", consumer=name, if_state=state) for name in ("finance", "ml")]
    assert [result["version"] for result in results] == ["1.0.0", "2.0.0"]


@pytest.mark.parametrize(
    "arguments",
    [
        *([step, "--consumer", "finance"] for step in ("approve", "unsign", "release", "dismiss")),
        ["sign", "--consumer", "ml"],
        ["terminate", "--yes"],
        ["withdraw"],
        ["override", "--yes", "--reason", "An emergency."],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_step_is_refused_if_the_notice_has_changed(sqlite_server, arguments):
    lake = sqlite_server
    stale = under_notice(lake)["state_id"]
    current = lake.apply(ONLY_NOTE, version="2.1.0")["contract"]["state_id"]
    events = len(lake.events())
    refused = lake.cli("contract", *arguments, "orders", "--if-state", stale)
    assert (refused.status, len(lake.events())) == (1, events)
    assert "has changed since" in refused.err
    assert lake.cli("contract", *arguments, "orders", "--if-state", current).status == 0


@pytest.mark.parametrize("answer", ["accept", "reject"])
def test_an_answer_is_refused_if_the_proposal_has_changed(sqlite_server, answer):
    lake = sqlite_server
    lake.create()
    read, changed = (
        ok(lake.manage("POST", "proposals", {"source": contract(text), "consumer": "ml"}))["contract"][
            "state_id"
        ]
        for text in (WITHOUT_AMOUNT, PROMISED)
    )
    assert "has changed" in error(lake.manage("POST", f"contracts/orders/{answer}", {"if_state": read}), 409)
    assert lake.step(answer, if_state=changed)["status"] != "proposed"


def test_a_file_is_refused_if_it_no_longer_does_what_its_plan_showed(sqlite_server):
    lake = sqlite_server
    lake.create()
    lake.apply()
    body = {"source": contract(WITHOUT_AMOUNT, version="2.0.0")}
    harmless = ok(lake.manage("POST", "plans", body))["id"]
    lake.step("sign", consumer="finance")
    assert "plan" in error(lake.manage("POST", "contracts", body | {"if_plan": harmless}), 409)
    current = ok(lake.manage("POST", "plans", body))["id"]
    assert ok(lake.manage("POST", "contracts", body | {"if_plan": current}))["affected"] == ["finance"]


def test_a_cosmetic_version_leaves_the_waiting_revision_alone(lake):
    notice = under_notice(lake)["notice"]
    state = lake.apply(version="1.0.1", name="Orders")["contract"]
    assert (state["version"], state["notice"]) == ("1.0.1", notice)
    assert revisions(lake) == [("1.0.0", "superseded"), ("2.0.0", "waiting"), ("1.0.1", "in force")]
    lake.step("approve", consumer="finance")
    assert revisions(lake) == [("1.0.0", "superseded"), ("2.0.0", "in force"), ("1.0.1", "superseded")]


def test_a_file_that_cancels_a_notice_says_so_in_its_plan_and_in_an_event(sqlite_server):
    lake = sqlite_server
    under_notice(lake)
    addition = {"properties": PROMISED + ONLY_NOTE, "version": "1.1.0"}
    (warning,) = lake.plan(**addition)["warnings"]
    assert "2.0.0" in warning
    assert lake.apply(**addition)["contract"]["notice"] is None
    (event,) = lake.events("lakepact.contract.reinstated")
    assert event["data"]["withdrawn_version"] == "2.0.0"
    assert revisions(lake) == [("1.0.0", "superseded"), ("2.0.0", "withdrawn"), ("1.1.0", "in force")]
    shown = lake.cli("contract", "show", "orders", "--revision", "2").out
    assert shown == contract(WITHOUT_AMOUNT, version="2.0.0")


def test_a_version_number_cannot_be_given_to_other_promises(sqlite_server):
    lake = sqlite_server
    under_notice(lake)
    for version in ("1.0.0", "2.0.0", "v2.0"):
        assert "already stands for other promises" in error(lake.try_apply(ONLY_NOTE, version=version), 409)
    lake.step("withdraw")
    assert "already stands for other promises" in lake.plan(ONLY_NOTE, version="2.0.0")["rejection"]
    assert lake.apply(WITHOUT_AMOUNT, version="2.0.0")["affected"] == ["finance"]
