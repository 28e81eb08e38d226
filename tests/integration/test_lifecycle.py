"""Tests applying, signing, revising and terminating contracts through the API."""

import json

import pytest
from ruamel.yaml import YAML

from lakepact_common.durations import DAY
from tests.support.lakes import (
    ORDERS,
    PROMISED,
    contract,
    error,
    in_thread,
    new_schema,
    ok,
    violated_rules,
    without,
)

LESS = PROMISED.replace("- {name: amount, logicalType: number}\n", "").strip()


@pytest.fixture
def signed(lake):
    lake.create()
    lake.apply()
    lake.step("sign", consumer="finance", columns=["amount"])
    lake.step("sign", consumer="geo", columns=["customer.country"])
    return lake


def steps(lake):
    return [each["type"].rpartition(".")[2] for each in lake.events("contract.*")]


def test_every_mismatch_is_listed_and_nothing_is_applied(lake):
    lake.create()
    reply = lake.try_apply(
        "- {name: gone}\n- {name: amount, logicalType: string}\n- {name: note, partitioned: true}"
    )
    error(reply, 409)
    assert [each["rule"] for each in reply.json()["error"]["violations"]] == [
        "column-missing",
        "type-mismatch",
        "partition-missing",
    ]
    assert lake.cli("contract", "list", "--json").json == []


def test_an_unsigned_contract_is_enforced_but_terminates_immediately(lake):
    lake.create()
    lake.apply()
    assert not lake.apply()["changed"]
    assert "Signed by: nobody yet" in error(lake.commit(without("amount")), 403)
    assert lake.step("terminate")["status"] == "retired"
    ok(lake.commit(without("amount")))
    assert steps(lake) == ["activated", "retired"]


def test_a_notice_ends_at_its_deadline_without_a_worker(database_url, tmp_path):
    with in_thread(tmp_path, database_url=database_url, workers=False) as lake:
        lake.create()
        lake.apply()
        lake.step("sign", consumer="finance")
        lake.step("terminate")
        lake.clock.ahead = 7 * DAY - 60
        assert "Notice runs until" in error(lake.commit(without("amount")), 403)
        lake.clock.ahead = 7 * DAY
        ok(lake.commit(without("amount")))
        assert lake.cli("contract", "show", "orders", "--json").json["status"] == "retired"


def with_keys_reversed(source):
    def reverse(node):
        if isinstance(node, dict):
            return {key: reverse(value) for key, value in reversed(node.items())}
        return [reverse(item) for item in node] if isinstance(node, list) else node

    return json.dumps(reverse(YAML(typ="safe").load(source)), indent=1)


def test_reformatting_a_contract_file_is_not_a_change(signed):
    terms = {"sla": "[{property: noticePeriod, value: 7, unit: d}]"}
    signed.apply(**terms)
    notice = signed.apply(LESS, version="2.0.0", **terms)["contract"]["notice"]
    announced = steps(signed)
    for version, properties in (("1.0.0", PROMISED), ("2.0.0", LESS)):
        source = contract(properties, version=version, **terms)
        for variant in (
            f"# A comment\n\n{source}",
            "\ufeff" + source.replace("\n", "\r\n"),
            source.replace("order_id", '"order_id"').replace(version, f"'{version}'"),
            with_keys_reversed(source),
        ):
            applied = ok(signed.manage("POST", "contracts", {"source": variant}))
            assert (applied["changed"], applied["warnings"]) == (False, [])
            assert applied["contract"]["notice"] == notice
            assert ok(signed.manage("GET", f"contracts/orders/source?version={version}"))["source"] == variant
    assert steps(signed) == announced
    lines = signed.cli("contract", "show", "orders", "--source").out.splitlines()
    clauses = ok(signed.manage("GET", "contracts/orders"))["clauses"]
    line = next(clause["line"] for clause in clauses if clause["column"] == "amount")
    assert "amount" in "".join(lines[line - 1 : line + 2])


def test_a_cosmetic_change_to_the_active_version_keeps_its_notice(signed):
    notice = signed.apply(LESS, version="2.0.0")["contract"]["notice"]
    applied = signed.apply(team="{name: new-team}")["contract"]
    assert (applied["owner"], applied["notice"]) == ("new-team", notice)


def test_replacing_a_pending_revision_warns_and_alerts_the_signers(signed, receiver):
    signed.step("sign", consumer="finance", columns=["amount"], notify=f"{receiver.url}/finance")
    signed.apply(LESS, version="2.0.0")
    (warning,) = signed.apply(LESS, version="2.0.1")["warnings"]
    assert "replaces version 2.0.0" in warning
    assert (
        "replaces version 2.0.0" in receiver.hears("finance", "contract.deprecated", 2).json["data"]["reason"]
    )

    source = contract(PROMISED + "- {name: note}", version="1.1.0")
    (warning,) = ok(signed.manage("POST", "plans", {"source": source}))["warnings"]
    assert "replaces version 2.0.1" in warning
    assert "notice is withdrawn" in warning
    applied = ok(signed.manage("POST", "contracts", {"source": source}))
    assert (applied["warnings"], applied["contract"]["notice"]) == ([warning], None)
    assert receiver.hears("finance", "contract.reinstated").json["data"]["reason"] == warning


def test_signing_again_after_a_release_does_not_reuse_the_old_address(signed, receiver):
    signed.step("sign", consumer="ml", notify=f"{receiver.url}/old")
    signed.step("release", consumer="ml")
    signed.step("sign", consumer="ml")
    signed.step("sign", consumer="geo", notify=f"{receiver.url}/geo")
    signed.step("terminate")
    receiver.hears("geo", "contract.deprecated")
    deliveries = ok(signed.manage("GET", "deliveries"))["deliveries"]
    assert len([each for each in deliveries if each["type"] == "lakepact.contract.deprecated"]) == 1


def test_a_revision_waits_only_for_affected_consumers(signed):
    applied = signed.apply(LESS, version="2.0.0")
    assert (applied["affected"], applied["contract"]["status"], applied["contract"]["version"]) == (
        ["finance"],
        "deprecated",
        "1.0.0",
    )
    assert violated_rules(signed.commit(without("amount"))) == ["column-dropped"]
    after = signed.step("release", consumer="Finance")
    assert (after["status"], after["version"]) == ("active", "2.0.0")
    ok(signed.commit(without("amount")))
    assert violated_rules(signed.commit(without("customer"))) == ["column-dropped"]
    assert steps(signed) == ["activated", "signed", "signed", "deprecated", "released", "activated"]
    assert signed.cli("contract", "show", "orders", "--version", "1.0.0").out == contract()


def test_a_promise_that_nobody_signed_for_is_removed_immediately(signed):
    rest = "- {name: amount, logicalType: number}\n" + LESS.partition("\n")[2]
    assert signed.apply(rest, version="2.0.0")["contract"]["version"] == "2.0.0"


@pytest.mark.parametrize(
    "loophole",
    [{"status": "draft"}, {"status": "retired"}, {"sla": "[{property: noticePeriod, value: 1, unit: s}]"}],
)
def test_weakening_the_contract_itself_needs_notice(signed, loophole):
    assert signed.apply(version="2.0.0", **loophole)["affected"] == ["finance", "geo"]
    signed.clock.ahead = DAY
    signed.step("terminate")
    signed.clock.ahead += 60
    assert violated_rules(signed.commit(without("amount"))) == ["column-dropped"]


def test_a_revision_may_describe_a_schema_that_the_active_version_forbids(signed):
    renamed = LESS + "\n- {name: total, logicalType: number}"
    assert "once this revision is in force" in " ".join(signed.apply(renamed, version="2.0.0")["warnings"])
    signed.step("release", consumer="finance")
    ok(
        signed.commit(
            new_schema(
                {**each, "name": "total"} if each["name"] == "amount" else each for each in ORDERS["fields"]
            )
        )
    )
    assert violated_rules(signed.commit(without("amount"))) == ["column-dropped"]


def test_a_notice_can_be_withdrawn(signed):
    signed.step("terminate")
    assert signed.step("withdraw")["status"] == "active"
    signed.clock.ahead = 8 * DAY
    assert violated_rules(signed.commit(without("amount"))) == ["column-dropped"]
    assert "No notice" in error(signed.manage("POST", "contracts/orders/withdraw"), 409)


def test_an_override_allows_one_commit_and_is_recorded(signed):
    assert "needs a reason" in signed.cli("contract", "override", "orders", "--reason", " ").err
    assert (
        signed.cli("contract", "override", "orders", "--reason", "legal hold", LAKEPACT_ACTOR="Zoë").status
        == 0
    )
    signed.write()  # a harmless commit does not use it up
    ok(signed.commit(without("amount")))
    assert violated_rules(
        signed.commit(without("customer", [each for each in ORDERS["fields"] if each["name"] != "amount"]))
    ) == ["column-dropped"]
    signed.write()
    (event,) = signed.events("contract.broken")
    assert (event["data"]["signers"], event["data"]["reason"]) == (["finance", "geo"], "legal hold")
    history = signed.cli("contract", "history", "orders", "--json").json
    assert [(each["action"], each["actor"]) for each in history[-2:]] == [
        ("overridden", "Zoë"),
        ("broken", "anonymous"),
    ]


def test_an_unused_override_expires(signed):
    signed.step("override", reason="just in case")
    signed.clock.ahead = 3601
    assert violated_rules(signed.commit(without("amount"))) == ["column-dropped"]


def test_a_proposal_is_enforced_once_it_is_accepted(lake, tmp_path):
    lake.create()
    (tmp_path / "wish.yaml").write_text(contract("- {name: amount}", id="wish"))
    assert lake.cli("contract", "propose", tmp_path / "wish.yaml", "--consumer", "bi").status == 0
    assert lake.cli("contract", "reject", "wish").status == 0
    assert lake.cli("contract", "propose", tmp_path / "wish.yaml", "--consumer", "bi").status == 0
    ok(lake.rename("sales.orders", "sales.away"))
    ok(lake.rename("sales.away", "sales.orders"))
    assert lake.cli("contract", "accept", "wish").status == 0
    assert "Signed by: bi." in error(lake.commit(without("amount")), 403)
    assert steps(lake) == ["proposed", "rejected", "proposed", "activated"]


def test_one_contract_may_govern_several_tables(lake):
    lake.create()
    lake.create("sales.returns")
    lake.apply(properties="- {name: amount}")
    source = contract("- {name: amount}", version="1.1.0") + "\n- name: returns\n  properties: [{name: note}]"
    assert "has no namespace" in error(lake.manage("POST", "contracts", {"source": source}), 400)
    ok(lake.manage("POST", "contracts", {"source": source, "namespace": "sales"}))
    assert violated_rules(lake.commit(without("note"), "sales.returns")) == ["column-dropped"]
    assert sorted(each["subject"] for each in lake.events("contract.activated")) == [
        "sales.orders",
        "sales.orders",
        "sales.returns",
    ]


def test_a_signature_needs_promised_columns_and_its_address_is_never_shown(signed):
    assert (
        "does not promise column 'note'"
        in signed.cli("contract", "sign", "orders", "--consumer", "x", "--columns", "note").err
    )
    assert "has not signed" in signed.cli("contract", "release", "orders", "--consumer", "x").err
    for _ in "12":
        shown = signed.step("sign", consumer="x", notify="http://127.0.0.1:9/hunter2")
    assert "hunter2" not in str(
        [shown, signed.events(), signed.cli("contract", "history", "orders", "--json").out]
    )
    assert steps(signed).count("signed") == 3
