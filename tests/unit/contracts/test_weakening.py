import pytest

from lakepact_contracts import lifecycle, weakening
from lakepact_contracts.lifecycle import ContractState, Signature
from lakepact_contracts.parser import parse_contract
from tests.support.lakes import contract

ID = "- {name: id, logicalType: integer}\n"
NOTE = "- {name: note, logicalType: string}\n"
SUPPORT = "[{channel: alerts, url: 'mailto:team@example.com'}]"


def version(columns, minimum=0, **top):
    amount = f"- {{name: amount, logicalType: number, logicalTypeOptions: {{minimum: {minimum}}}}}"
    return parse_contract(contract(columns + amount, **{"support": SUPPORT, **top})).contract


def revise(columns=ID, **more):
    return lambda state: lifecycle.revise(state, version(columns, **more), 0)


UNSIGNED = ContractState(version(ID))
SIGNED = lifecycle.sign(UNSIGNED, Signature("finance"))
STEPS = {
    "same file": (revise(), None),
    "new version": (revise(version="1.0.1"), None),
    "new column": (revise(ID + NOTE), None),
    "stricter": (revise(minimum=1), None),
    "looser": (revise(minimum=-1), "it gives up a promise (sales.orders amount: "),
    "fewer columns": (revise(""), "it gives up a promise (sales.orders id: the column)"),
    "other table": (revise(table="sales.other"), "it gives up a promise (sales.orders: the table)"),
    "rebuilds": (revise(sla="[{property: rebuildWindow, value: 1h}]"), "it gives up a promise"),
    "short notice": (revise(sla="[{property: noticePeriod, value: 1h}]"), "it gives up a promise"),
    "no alerts": (revise(support="[]"), "it removes a support channel"),
    "draft": (revise(status="draft"), "it ends the contract"),
    "retired": (revise(status="retired"), "it ends the contract"),
    "terminate": (lambda state: lifecycle.terminate(state, 0), "it ends the contract"),
    "override": (lambda state: lifecycle.override(state, "job", "Late.", 0), "it overrides the contract"),
}


@pytest.mark.parametrize("before", [UNSIGNED, SIGNED], ids=["unsigned", "signed"])
@pytest.mark.parametrize(("step", "expected"), STEPS.values(), ids=STEPS)
def test_a_step_weakens_alike_with_and_without_notice(before, step, expected):
    loss = weakening.describe(before, step(before))
    assert loss.startswith(expected) if expected else loss is None


def test_dismissing_a_signer_weakens():
    assert weakening.describe(SIGNED, lifecycle.dismiss(SIGNED, "finance", 0)) == "it dismisses a signer"


def test_cancelling_a_waiting_revision_weakens_only_if_it_adds_a_promise():
    looser = revise(minimum=-1, version="2.0.0")(SIGNED)
    assert weakening.describe(looser, lifecycle.withdraw(looser, 0)) is None
    mixed = revise(NOTE, version="2.0.0")(SIGNED)
    assert "note: the column" in weakening.describe(mixed, lifecycle.withdraw(mixed, 0))
    assert "note: the column" in weakening.describe(mixed, revise("", version="3.0.0")(mixed))
    assert weakening.describe(mixed, revise(NOTE, minimum=1, version="2.1.0")(mixed)) is None


def test_withdrawing_a_termination_and_editing_a_draft_do_not_weaken():
    ending = lifecycle.terminate(SIGNED, 0)
    assert weakening.describe(ending, lifecycle.withdraw(ending, 0)) is None
    draft = ContractState(version(ID, status="draft"))
    assert weakening.describe(draft, revise("", status="draft")(draft)) is None
