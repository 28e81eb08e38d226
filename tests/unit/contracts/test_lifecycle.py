"""The cases of each lifecycle step. A case's id starts with the step's name, so `-k dismiss` selects that step."""

import inspect
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from lakepact_common.durations import DAY
from lakepact_contracts import lifecycle
from lakepact_contracts.lifecycle import (
    ContractState,
    FormerVersion,
    Notice,
    Override,
    Signature,
    TransitionError,
)
from tests.support.tables import parsed_contract

NOW = 100 * DAY
DEADLINE = NOW + 7 * DAY
TOMORROW = NOW + DAY

V1 = parsed_contract("- {name: a}\n- {name: b}\n- {name: c}")
WITH_D = parsed_contract("- {name: a}\n- {name: b}\n- {name: c}\n- {name: d}", version="1.1.0")
WITHOUT_C = parsed_contract("- {name: a}\n- {name: b}", version="2.0.0")
ONLY_A = parsed_contract("- {name: a}", version="2.0.0")

FINANCE = Signature("finance")  # relies on the whole contract
MARKETING = Signature("marketing", columns=(("a",),))

UNSIGNED = ContractState(V1)
SIGNED = ContractState(V1, signatures=(FINANCE, MARKETING))
PROPOSED = ContractState(V1, "proposed", (FINANCE,))
RETIRED = ContractState(V1, "retired")
REVISING = replace(SIGNED, notice=Notice(NOW, DEADLINE, WITHOUT_C))
REVISED = replace(SIGNED, contract=WITHOUT_C)
ENDING = replace(SIGNED, notice=Notice(NOW, DEADLINE, None))
DISMISSING = replace(SIGNED, signatures=(replace(FINANCE, ends_at=DEADLINE), MARKETING))
ONLY_MARKETING = replace(SIGNED, signatures=(MARKETING,))
V1_UNTIL_DEADLINE = (FormerVersion(V1, DEADLINE),)  # marketing was not asked, and may read `orders__v1`
APPROVED = replace(
    REVISED, signatures=(replace(FINANCE, approved=REVISING.id), MARKETING), former=V1_UNTIL_DEADLINE
)
HALF_APPROVED = ContractState(
    V1,
    signatures=(replace(FINANCE, approved=ENDING.id), MARKETING),
    notice=Notice(NOW, DEADLINE, None, ("finance",)),
)

# For each step and case: the state before, the step's other arguments, and the state after.
TRANSITIONS = {
    "reread": {"takes-no-notice": (replace(SIGNED, contract=WITH_D), (V1,), SIGNED)},
    "revise": {
        "new-contract": (None, (V1, NOW), UNSIGNED),
        "retired-contract": (RETIRED, (V1, NOW), UNSIGNED),
        "addition-applies-at-once": (SIGNED, (WITH_D, NOW), replace(SIGNED, contract=WITH_D)),
        "new-major-number-alone-keeps-the-old-name": (
            SIGNED,
            (replace(V1, version="2.0.0"), NOW),
            replace(SIGNED, contract=replace(V1, version="2.0.0"), former=V1_UNTIL_DEADLINE),
        ),
        "removal-gives-notice": (SIGNED, (WITHOUT_C, NOW), REVISING),
        "removal-that-nobody-relies-on": (
            ONLY_MARKETING,
            (WITHOUT_C, NOW),
            replace(ONLY_MARKETING, contract=WITHOUT_C, former=V1_UNTIL_DEADLINE),
        ),
        "same-revision-keeps-the-deadline": (REVISING, (WITHOUT_C, TOMORROW), REVISING),
        "current-file-keeps-the-notice": (REVISING, (V1, TOMORROW), REVISING),
        "cosmetic-version-keeps-the-notice": (
            REVISING,
            (replace(V1, version="1.0.1"), TOMORROW),
            replace(REVISING, contract=replace(V1, version="1.0.1")),
        ),
        "later-version-with-the-old-promises-replaces-the-revision": (
            REVISING,
            (replace(V1, version="2.0.1"), TOMORROW),
            replace(SIGNED, contract=replace(V1, version="2.0.1"), former=(FormerVersion(V1, DEADLINE),)),
        ),
        "further-removal-restarts-the-notice": (
            REVISING,
            (ONLY_A, TOMORROW),
            replace(SIGNED, notice=Notice(TOMORROW, DEADLINE + DAY, ONLY_A)),
        ),
        "deprecated-status-gives-notice": (SIGNED, (replace(V1, status="deprecated"), NOW), ENDING),
    },
    "terminate": {
        "unsigned-ends-at-once": (UNSIGNED, (NOW,), RETIRED),
        "signed-gives-notice": (SIGNED, (NOW,), ENDING),
        "again-keeps-the-deadline": (ENDING, (TOMORROW,), ENDING),
    },
    "withdraw": {
        "removes-the-notice": (ENDING, (NOW,), SIGNED),
        "gives-notice-on-the-waiting-name": (
            REVISING,
            (TOMORROW,),
            replace(SIGNED, former=(FormerVersion(WITHOUT_C, DEADLINE + DAY),)),
        ),
    },
    "sign": {
        "first-time": (UNSIGNED, (MARKETING,), ONLY_MARKETING),
        "again-changes-nothing": (SIGNED, (Signature("FINANCE", signed_at=NOW),), SIGNED),
        "again-keeps-the-end-date": (DISMISSING, (FINANCE,), DISMISSING),
    },
    "sign_afresh": {
        "first-time": (UNSIGNED, (MARKETING,), ONLY_MARKETING),
        "voids-the-approval": (HALF_APPROVED, (FINANCE,), replace(ENDING, signatures=(MARKETING, FINANCE))),
        "drops-the-end-date": (DISMISSING, (FINANCE,), replace(SIGNED, signatures=(MARKETING, FINANCE))),
        "last-awaited-consumer-stays-awaited": (HALF_APPROVED, (MARKETING,), HALF_APPROVED),
    },
    "release": {
        "without-notice-removes-the-signature": (SIGNED, ("finance",), ONLY_MARKETING),
        "with-notice-approves": (REVISING, ("finance",), APPROVED),
    },
    "approve": {
        "last-affected-consumer-ends-the-notice": (REVISING, ("finance",), APPROVED),
        "others-are-still-awaited": (ENDING, ("finance", ENDING.id), HALF_APPROVED),
        "again-while-others-are-awaited": (HALF_APPROVED, ("finance",), HALF_APPROVED),
        "again-after-the-notice": (APPROVED, ("finance",), APPROVED),
        "again-naming-the-notice-that-it-ended": (APPROVED, ("finance", REVISING.id), APPROVED),
        "again-after-the-contract-ended": (RETIRED, ("finance",), RETIRED),
    },
    "unsign": {
        "removes-the-signature": (SIGNED, ("FINANCE",), ONLY_MARKETING),
        "again-changes-nothing": (ONLY_MARKETING, ("finance", REVISING.id), ONLY_MARKETING),
        "forgets-the-approval": (HALF_APPROVED, ("finance",), replace(ENDING, signatures=(MARKETING,))),
        "last-awaited-consumer-ends-the-notice": (HALF_APPROVED, ("marketing",), RETIRED),
        "takes-a-proposal-back": (PROPOSED, ("finance",), RETIRED),
    },
    "dismiss": {
        "sets-an-end-date": (SIGNED, ("finance", NOW), DISMISSING),
        "again-keeps-the-end-date": (DISMISSING, ("finance", TOMORROW), DISMISSING),
    },
    "propose": {
        "new-contract": (None, (V1, FINANCE), PROPOSED),
        "own-proposal-is-replaced": (PROPOSED, (WITH_D, FINANCE), replace(PROPOSED, contract=WITH_D)),
    },
    "answer": {
        "accept": (PROPOSED, (True,), ContractState(V1, signatures=(FINANCE,))),
        "reject": (PROPOSED, (False,), RETIRED),
    },
    "override": {
        "lasts-an-hour": (
            SIGNED,
            ("ana", " outage ", NOW),
            replace(SIGNED, override=Override("ana", "outage", NOW + 3600)),
        ),
    },
    "as_of": {
        "before-the-deadline": (REVISING, (DEADLINE - 1,), REVISING),
        "revision-takes-effect": (REVISING, (DEADLINE,), REVISED),
        "former-version-ends": (APPROVED, (DEADLINE,), replace(APPROVED, former=())),
        "contract-ends": (ENDING, (DEADLINE,), RETIRED),
        "signature-ends": (DISMISSING, (DEADLINE,), ONLY_MARKETING),
    },
}

# For each step and case: the state before, the step's other arguments, and a part of the error message.
REFUSALS = {
    "revise": {
        "proposal": (PROPOSED, (V1, NOW), "Accept or reject it first"),
        "removal-while-ending": (ENDING, (WITHOUT_C, NOW), "is being terminated"),
    },
    "withdraw": {
        "no-notice": (SIGNED, (NOW,), "No notice is running"),
    },
    "sign": {
        "retired-contract": (RETIRED, (FINANCE,), "cannot be signed"),
        "unknown-column": (UNSIGNED, (Signature("finance", (("z",),)),), "does not promise column 'z'"),
    },
    "release": {
        "stranger": (SIGNED, ("sales",), "'sales' has not signed"),
    },
    "approve": {
        "stranger": (ENDING, ("sales",), "'sales' has not signed"),
        "another-notice": (ENDING, ("finance", REVISING.id), "has changed since"),
        "withdrawn-notice": (SIGNED, ("finance", REVISING.id), "has changed since"),
    },
    "unsign": {
        "another-state": (ENDING, ("finance", SIGNED.id), "has changed since"),
    },
    "dismiss": {
        "stranger": (SIGNED, ("sales", NOW), "'sales' has not signed"),
    },
    "propose": {
        "existing-contract": (SIGNED, (V1, FINANCE), "exists"),
        "another-consumers-proposal": (PROPOSED, (V1, MARKETING), "exists"),
    },
    "answer": {
        "not-a-proposal": (SIGNED, (True,), "not a proposal"),
    },
    "override": {
        "retired-contract": (RETIRED, ("ana", "outage", NOW), "refuses nothing"),
        "no-reason": (SIGNED, ("ana", " ", NOW), "needs a reason"),
    },
}


def parameters(steps):
    return [
        pytest.param(getattr(lifecycle, step), *case, id=f"{step}-{name}")
        for step, cases in steps.items()
        for name, case in cases.items()
    ]


@pytest.mark.parametrize(("step", "before", "arguments", "after"), parameters(TRANSITIONS))
def test_transition(step, before, arguments, after):
    assert step(before, *arguments) == after


@pytest.mark.parametrize(("step", "before", "arguments", "message"), parameters(REFUSALS))
def test_invalid_transition(step, before, arguments, message):
    with pytest.raises(TransitionError, match=message):
        step(before, *arguments)


def test_every_step_has_a_case():
    steps = {
        name
        for name, function in inspect.getmembers(lifecycle, inspect.isfunction)
        if not name.startswith("_") and function.__annotations__.get("return") is ContractState
    }
    assert steps - {"applied_by", "reading_as"} == set(TRANSITIONS)  # those two change no compared field


def test_a_states_id_changes_with_its_terms_and_notice_alone():
    different = [SIGNED, PROPOSED, RETIRED, REVISING, REVISED, ENDING, replace(SIGNED, contract=WITH_D)]
    assert len({state.id for state in different}) == len(different)
    assert (UNSIGNED.id, HALF_APPROVED.id) == (SIGNED.id, ENDING.id)
    stored = TypeAdapter(ContractState)
    assert stored.validate_json(stored.dump_json(REVISING)).id == REVISING.id
