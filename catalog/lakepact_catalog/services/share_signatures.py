"""Keeps each share a signer of the contracts on its tables, so that a breaking change gives it notice."""

from collections.abc import Callable, Collection

from lakepact_catalog.commit import contract_transitions
from lakepact_catalog.commit.contract_transitions import Transition
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import StoredContract, Warehouse
from lakepact_catalog.services import contract_steps
from lakepact_catalog.store import contracts, tables
from lakepact_catalog.store.shares import Share
from lakepact_common.iterables import chunks
from lakepact_contracts import lifecycle
from lakepact_contracts.lifecycle import ContractState, Signature
from lakepact_events.outbox.log import UnitOfWork


def update(
    transaction: UnitOfWork,
    caller: Caller,
    warehouse: Warehouse,
    share: Share,
    clock: Callable[[], float],
    earlier_holder: str | None = None,
) -> None:
    """Adds the signatures that are missing, and removes those that are left over. The warehouse must be locked.

    `earlier_holder` held the share until this transaction.
    """
    connection = transaction.connection
    now = clock()
    wanted = _contracts_on(transaction, warehouse, share.table_ids if now < share.expires else (), now)
    steps = [
        _sign(stored.state.contract.id, share, earlier_holder)
        for stored in wanted.values()
        if not _is_own(lifecycle.signature_of(lifecycle.as_of(stored.state, now), share.subject), share)
    ]
    steps += [
        contract_steps.unsign(stored.state.contract.id, share.subject)
        for stored in contracts.signed_by(connection, warehouse, share.subject)
        if stored.id not in wanted
    ]
    for step in steps:
        contract_transitions.apply(transaction, caller, warehouse, step, clock)


def _contracts_on(
    transaction: UnitOfWork, warehouse: Warehouse, table_ids: Collection[str], now: float
) -> dict[str, StoredContract]:
    connection = transaction.connection
    return {
        stored.id: stored
        for ids in chunks(table_ids)
        for record in tables.by_ids(connection, ids, warehouse)
        for stored in contracts.governing(connection, warehouse, record.name)
        if lifecycle.as_of(stored.state, now).binding
    }


def _is_own(signature: Signature | None, share: Share) -> bool:
    """Anyone may have signed under the share's name before it existed."""
    return signature is not None and signature.holder == share.holder and not signature.columns


def _sign(contract_id: str, share: Share, earlier_holder: str | None) -> Transition:
    """The signature has no address, because a signer's alert names the other signers and the other tables."""

    def sign(state: ContractState, now: float) -> ContractState:
        signature = Signature(share.subject, holder=share.holder, signed_at=now)
        earlier = lifecycle.signature_of(state, share.subject)
        changes_hands = earlier is not None and earlier.holder == earlier_holder
        return (lifecycle.sign if changes_hands else lifecycle.sign_afresh)(state, signature)

    return Transition(contract_id, sign, "signed", {"consumer": share.subject, "columns": []})
