"""The state of a contract, and the transitions that signatures, notices and releases make.

Each transition is a pure function from one `ContractState` to the next. Time is an argument, and a state must be
brought up to that time with `as_of` before a transition is applied. These values are stored, so a new field needs a
default.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from lakepact_common.names import Identifier, fold_case, fold_path, format_name, quote
from lakepact_contracts import renames
from lakepact_contracts.diff import PromiseRef, removed_promises, same_promises
from lakepact_contracts.model import Contract
from lakepact_contracts.version_numbers import is_later, major_version

OVERRIDE_SECONDS = 3600

Stage = Literal["proposed", "draft", "active", "deprecated", "retired"]


class TransitionError(Exception):
    """The transition is not valid in the contract's current state."""


class StaleStateError(TransitionError):
    """The step was decided on a state that the contract is no longer in."""

    def __init__(self, state: "ContractState") -> None:
        super().__init__(
            f"Contract {quote(state.contract.id)} has changed since the state that this step names, so nothing was done. "
            "Read it again, and decide anew."
        )


@dataclass(frozen=True, slots=True)
class Signature:
    consumer: str
    columns: tuple[Identifier, ...] = ()  # empty means the whole contract
    notify: str = ""
    signed_at: float = 0
    holder: str = ""  # the only user, client, group or role that may change it or approve
    ends_at: float | None = None  # set when the owner has given notice on it
    approved: str = ""  # the id of the state in which the consumer last approved a notice

    def relies_on(self, promise: PromiseRef) -> bool:
        return not self.columns or any(promise.concerns(column) for column in self.columns)


@dataclass(frozen=True, slots=True)
class Notice:
    given_at: float
    deadline: float
    successor: Contract | None  # None ends the contract
    released: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class FormerVersion:
    """A major version that has given way or was withdrawn, and whose versioned name readers need time to leave."""

    contract: Contract  # its renames lead back to the version that stayed in force, if it was withdrawn
    until: float


@dataclass(frozen=True, slots=True)
class Override:
    by: str
    reason: str
    expires_at: float


@dataclass(frozen=True, slots=True)
class ContractState:
    """A contract with its signatures, pending notice and override."""

    contract: Contract
    standing: Literal["proposed", "accepted", "retired"] = "accepted"
    signatures: tuple[Signature, ...] = ()
    notice: Notice | None = None
    override: Override | None = None
    former: tuple[FormerVersion, ...] = ()
    # Who has applied or accepted it, with what its views read at that time. That is a table owner's consent.
    applied_by: Mapping[str, tuple[Identifier, ...]] = field(default_factory=dict, compare=False)
    # By the folded name of each other table that its rules read: the subject whose rights they read it with.
    read_as: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def id(self) -> str:
        """Names what a person decides on: the terms, and the notice. Other consumers' steps do not change it."""
        notice = self.notice
        terms = [self.standing, self.contract.digest()]
        if notice:
            terms += [f"{notice.deadline:.3f}", notice.successor.digest() if notice.successor else ""]
        return hashlib.sha256(" ".join(terms).encode()).hexdigest()[:12]

    @property
    def stage(self) -> Stage:
        if self.standing != "accepted":
            return self.standing
        if self.notice:
            return "deprecated"
        return "draft" if self.contract.status == "draft" else "active"

    @property
    def binding(self) -> bool:
        return self.stage in ("active", "deprecated")

    @property
    def contracts(self) -> tuple[Contract, ...]:
        """The versions that commits are checked against.

        A pending revision is included, so that the table still meets it when it takes effect.
        """
        successor = self.notice.successor if self.notice else None
        if self.standing != "accepted":
            return ()
        return (self.contract, successor) if successor and successor.status != "draft" else (self.contract,)

    @property
    def signers(self) -> list[str]:
        return [signature.consumer for signature in self.signatures]

    def relying_on(self, promises: list[PromiseRef]) -> list[str]:
        return [
            signature.consumer for signature in self.signatures if any(map(signature.relies_on, promises))
        ]

    @property
    def pending_consumers(self) -> list[str]:
        """The consumers that the current notice affects, and that have not released yet."""
        if self.notice is None:
            return []
        affected = self.relying_on(removed_promises(self.contract, self.notice.successor))
        return [consumer for consumer in affected if consumer not in self.notice.released]

    def overridden(self, now: float) -> bool:
        return self.override is not None and now < self.override.expires_at


def as_of(state: ContractState, now: float) -> ContractState:
    """Returns the state at a given time, with every notice whose deadline has passed in effect."""
    if any(signature.ends_at is not None and now >= signature.ends_at for signature in state.signatures):
        kept = tuple(
            signature
            for signature in state.signatures
            if signature.ends_at is None or now < signature.ends_at
        )
        state = _end_notice_if_released(replace(state, signatures=kept))
    if state.notice and now >= state.notice.deadline:
        state = _apply_successor(state, state.notice)
    if any(now >= former.until for former in state.former):
        state = replace(state, former=tuple(former for former in state.former if now < former.until))
    return state


def require_state(state: ContractState, state_id: str | None) -> None:
    if state_id is not None and state_id != state.id:
        raise StaleStateError(state)


def applied_by(state: ContractState, subject: str, sources: tuple[Identifier, ...]) -> ContractState:
    return replace(state, applied_by={**state.applied_by, subject: sources})


def reading_as(state: ContractState, subject: str, readable: Iterable[Identifier]) -> ContractState:
    """The last person to apply a contract lends it their rights on those of its rules' tables that they may read."""
    return replace(
        state, read_as={**state.read_as, **{format_name(fold_path(name)): subject for name in readable}}
    )


def reader_of(state: ContractState, name: Identifier) -> str | None:
    return state.read_as.get(format_name(fold_path(name)))


def reread(state: ContractState, contract: Contract) -> ContractState:
    """Replaces the version in force with this release's reading of the same file. Signers agreed to that file."""
    return replace(state, contract=contract)


def revise(state: ContractState | None, contract: Contract, now: float) -> ContractState:
    """Applies a contract file. A status of `deprecated` or `retired` gives notice on the whole contract.

    The file's renames must have been linked to the version in force.
    """
    ending = contract.status in ("deprecated", "retired")
    contract = replace(contract, status="active") if ending else contract
    if state is None or state.standing == "retired":
        return ContractState(contract, "retired" if ending else "accepted")
    if state.standing == "proposed":
        raise TransitionError(
            f"Contract {quote(contract.id)} is a consumer's proposal. Accept or reject it first."
        )
    if ending:
        return terminate(state, now)
    notice = state.notice
    if _keeps_notice(state, contract):
        return _put_in_force(state, contract, now + state.contract.notice_period)
    if notice and notice.successor is None:
        if state.relying_on(removed_promises(state.contract, contract)):
            advice = f"Withdraw that notice first: lakepact contract withdraw {contract.id}"
            raise TransitionError(f"Contract {quote(contract.id)} is being terminated. {advice}")
        return _put_in_force(state, contract, notice.deadline)
    return _give_notice(state, contract, now)


def terminate(state: ContractState, now: float) -> ContractState:
    return state if state.standing == "retired" else _give_notice(state, None, now)


def withdraw(state: ContractState, now: float) -> ContractState:
    if state.notice is None:
        raise TransitionError(f"No notice is running on contract {quote(state.contract.id)}.")
    return replace(state, notice=None, former=_with_withdrawn(state, None, now))


def sign(state: ContractState, signature: Signature) -> ContractState:
    """Adds a signature, or replaces the consumer's earlier one. Signing never moves a deadline."""
    contract = state.contract
    if state.standing != "accepted":
        raise TransitionError(f"Contract {quote(contract.id)} is {state.stage}, so it cannot be signed.")
    earlier = signature_of(state, signature.consumer)
    # A file may still have the name that was signed at first.
    signature = _follow_renames(signature, contract)
    promised = [promise for version in state.contracts for promise in _promised_columns(version)]
    for column in signature.columns:
        was_signed = earlier is not None and column in earlier.columns
        if not was_signed and not any(promise.concerns(column) for promise in promised):
            names = ", ".join(dict.fromkeys(promise.path[0] for promise in promised))
            raise TransitionError(
                f"Contract {quote(contract.id)} does not promise column {format_name(column)!r}. It promises: {names}."
            )
    if earlier:
        updated = replace(
            signature,
            consumer=earlier.consumer,
            notify=signature.notify or earlier.notify,
            ends_at=earlier.ends_at,
            approved=earlier.approved,
        )
        if replace(updated, signed_at=earlier.signed_at) == earlier:
            return state
        signatures = tuple(updated if other is earlier else other for other in state.signatures)
    else:
        signatures = (*state.signatures, signature)
    return _end_notice_if_released(replace(state, signatures=signatures))


def approve(state: ContractState, consumer: str, state_id: str | None = None) -> ContractState:
    """Agrees to the change that is under notice. Doing it again, or with no notice running, changes nothing."""
    if state.standing == "retired":
        return state
    signature = _require_signature(state, consumer)
    if state_id == signature.approved != "":
        return state
    require_state(state, state_id)
    if state.notice is None or signature.consumer in state.notice.released:
        return state
    approved = replace(signature, approved=state.id)
    signatures = tuple(approved if other is signature else other for other in state.signatures)
    notice = replace(state.notice, released=(*state.notice.released, signature.consumer))
    return _end_notice_if_released(replace(state, signatures=signatures, notice=notice))


def unsign(state: ContractState, consumer: str, state_id: str | None = None) -> ContractState:
    """Removes a signature, if it is there. For a proposal, that takes the proposal back."""
    if (signature := signature_of(state, consumer)) is None:
        return state
    require_state(state, state_id)
    if state.standing == "proposed":
        return ContractState(state.contract, "retired")
    return _end_notice_if_released(_without(state, signature))


def sign_afresh(state: ContractState, signature: Signature) -> ContractState:
    """Signs for a consumer who has nothing to do with an earlier signer of that name, so nothing is carried over."""
    earlier = signature_of(state, signature.consumer)
    return sign(_without(state, earlier) if earlier else state, signature)


def _without(state: ContractState, signature: Signature) -> ContractState:
    notice = state.notice
    if notice:
        released = tuple(name for name in notice.released if name != signature.consumer)
        notice = replace(notice, released=released)
    signatures = tuple(other for other in state.signatures if other is not signature)
    return replace(state, signatures=signatures, notice=notice)


def release(state: ContractState, consumer: str) -> ContractState:
    """Approves the change that is under notice. If there is no notice, removes the consumer's signature."""
    signature = _require_signature(state, consumer)
    if state.notice is None:
        return _without(state, signature)
    return approve(state, consumer)


def dismiss(state: ContractState, consumer: str, now: float) -> ContractState:
    """Gives notice on one signature, which stays in force until the notice period ends."""
    signature = _require_signature(state, consumer)
    dismissed = replace(signature, ends_at=signature.ends_at or now + state.contract.notice_period)
    signatures = tuple(dismissed if other is signature else other for other in state.signatures)
    return as_of(replace(state, signatures=signatures), now)


def propose(state: ContractState | None, contract: Contract, signature: Signature) -> ContractState:
    is_own_proposal = state and state.standing == "proposed" and signature_of(state, signature.consumer)
    if state and state.standing != "retired" and not is_own_proposal:
        raise TransitionError(
            f"Contract {quote(contract.id)} exists. Sign it, or give the proposal an id of its own."
        )
    return ContractState(replace(contract, status="active"), "proposed", (signature,))


def answer(state: ContractState, accept: bool) -> ContractState:
    if state.standing != "proposed":
        raise TransitionError(f"Contract {quote(state.contract.id)} is {state.stage}, not a proposal.")
    return replace(state, standing="accepted") if accept else ContractState(state.contract, "retired")


def override(state: ContractState, by: str, reason: str, now: float) -> ContractState:
    """Allows one commit that the contract would refuse."""
    if not state.binding:
        raise TransitionError(f"Contract {quote(state.contract.id)} is {state.stage}, so it refuses nothing.")
    if not reason.strip():
        raise TransitionError("An override needs a reason. Every signer will read it.")
    return replace(state, override=Override(by, reason.strip(), now + OVERRIDE_SECONDS))


def _keeps_notice(state: ContractState, contract: Contract) -> bool:
    """Returns True if the file has the promises in force, and so says nothing about a change that is under notice.

    A pipeline that applies every file again must not withdraw a notice, and neither must a cosmetic version. With a
    number at or past that of the waiting revision, the file is meant to take that revision's place.
    """
    current = state.contract
    if contract.status != current.status or not (
        current.status == "draft" or same_promises(current, contract)
    ):
        return False
    successor = state.notice.successor if state.notice else None
    if successor is None or contract.version == current.version:
        return True
    return contract.version != successor.version and not is_later(contract.version, successor.version)


def _give_notice(state: ContractState, successor: Contract | None, now: float) -> ContractState:
    current = state.notice
    removed = removed_promises(state.contract, successor)
    announced = removed_promises(state.contract, current.successor) if current else []
    if current and (
        current.successor is None or all(promise.is_covered_by(announced) for promise in removed)
    ):
        notice = replace(current, successor=successor)  # no further promise is removed, so the deadline stays
    else:
        notice = Notice(now, now + state.contract.notice_period, successor)
    state = replace(state, notice=notice, former=_with_withdrawn(state, successor, now))
    return as_of(_end_notice_if_released(state), now)


def _with_withdrawn(
    state: ContractState, replacement: Contract | None, now: float
) -> tuple[FormerVersion, ...]:
    """Consumers are asked to move to the waiting version's name, so it gets notice too when it is withdrawn."""
    if len(state.contracts) < 2:
        return state.former
    in_force, waiting = state.contracts
    major = major_version(waiting.version)
    if major in (None, major_version(in_force.version), replacement and major_version(replacement.version)):
        return state.former
    withdrawn = FormerVersion(renames.only_since(in_force, waiting), now + in_force.notice_period)
    return (*_other_than(major, state.former), withdrawn)


def _other_than(major: int | None, former: tuple[FormerVersion, ...]) -> list[FormerVersion]:
    return [version for version in former if major_version(version.contract.version) != major]


def _end_notice_if_released(state: ContractState) -> ContractState:
    if state.notice and not state.pending_consumers:
        return _apply_successor(state, state.notice)
    return state


def _apply_successor(state: ContractState, notice: Notice) -> ContractState:
    successor = notice.successor
    if successor is None:
        return ContractState(state.contract, "retired")
    state = _put_in_force(state, successor, notice.deadline, notice.released)
    signatures = tuple(_follow_renames(signature, successor) for signature in state.signatures)
    return replace(state, notice=None, signatures=signatures)


def _put_in_force(
    state: ContractState, contract: Contract, until: float, approved: tuple[str, ...] = ()
) -> ContractState:
    """A signer who has not approved may still be reading the old versioned name, so that lasts `until` then."""
    major = major_version(contract.version)
    former = _other_than(major, state.former)
    is_new_major = state.binding and major_version(state.contract.version) != major
    if is_new_major and not set(state.signers) <= set(approved):
        former.append(FormerVersion(renames.only_since(state.contract, state.contract), until))
    return replace(state, contract=contract, former=tuple(former))


def _promised_columns(contract: Contract) -> list[PromiseRef]:
    return [PromiseRef(table.name, column.path, "") for table in contract.tables for column in table.columns]


def _follow_renames(signature: Signature, contract: Contract) -> Signature:
    return replace(signature, columns=renames.signed_columns(signature.columns, contract))


def signature_of(state: ContractState, consumer: str) -> Signature | None:
    return next(
        (signature for signature in state.signatures if fold_case(signature.consumer) == fold_case(consumer)),
        None,
    )


def _require_signature(state: ContractState, consumer: str) -> Signature:
    if signature := signature_of(state, consumer):
        return signature
    signers = ", ".join(state.signers) or "nobody"
    raise TransitionError(
        f"{quote(consumer)} has not signed contract {quote(state.contract.id)}. Signed by: {signers}."
    )
