"""Builds the transition for each step that needs no look at a table's data."""

from dataclasses import replace

from lakepact_catalog.commit.contract_transitions import Transition
from lakepact_common.encryption import SecretCipher
from lakepact_common.names import format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.lifecycle import ContractState, Signature


def sign(contract_id: str, signature: Signature, cipher: SecretCipher) -> Transition:
    """The signature's address is in plain text."""
    return Transition(
        contract_id,
        lambda state, now: lifecycle.sign(state, sealed(signature, state, cipher, now)),
        "signed",
        {"consumer": signature.consumer, "columns": list(map(format_name, signature.columns))},
        privilege="read",
    )


def approve(contract_id: str, consumer: str, if_state: str | None = None) -> Transition:
    """Like `unsign`, it compares the state itself, because a repeat names the state that the first step changed."""
    return Transition(
        contract_id,
        lambda state, _: lifecycle.approve(state, consumer, if_state),
        "released",
        {"consumer": consumer},
        privilege="describe",
    )


def unsign(contract_id: str, consumer: str, if_state: str | None = None) -> Transition:
    return Transition(
        contract_id,
        lambda state, _: lifecycle.unsign(state, consumer, if_state),
        "unsigned",
        {"consumer": consumer},
        privilege="describe",
    )


def release(contract_id: str, consumer: str) -> Transition:
    return Transition(
        contract_id,
        lambda state, _: lifecycle.release(state, consumer),
        "released",
        {"consumer": consumer},
        privilege="describe",
    )


def dismiss(contract_id: str, consumer: str) -> Transition:
    return Transition(
        contract_id,
        lambda state, now: lifecycle.dismiss(state, consumer, now),
        "dismissed",
        {"consumer": consumer},
    )


def terminate(contract_id: str, reason: str | None = None) -> Transition:
    return Transition(contract_id, lifecycle.terminate, details={"reason": reason})


def withdraw(contract_id: str) -> Transition:
    return Transition(contract_id, lifecycle.withdraw, "reinstated")


def reject(contract_id: str) -> Transition:
    return Transition(contract_id, lambda state, _: lifecycle.answer(state, False), "rejected")


def override(contract_id: str, actor: str, reason: str) -> Transition:
    return Transition(
        contract_id,
        lambda state, now: lifecycle.override(state, actor, reason, now),
        "overridden",
        {"reason": reason},
    )


def sealed(signature: Signature, state: ContractState | None, cipher: SecretCipher, now: float) -> Signature:
    """Dates a signature and encrypts its address. Encryption is not repeatable, so a stored ciphertext is reused."""
    own = state and lifecycle.signature_of(state, signature.consumer)
    if (
        own
        and own.notify
        and cipher.can_decrypt(own.notify)
        and cipher.decrypt(own.notify) == signature.notify
    ):
        return replace(signature, notify=own.notify, signed_at=now)
    return replace(signature, notify=signature.notify and cipher.encrypt(signature.notify), signed_at=now)
