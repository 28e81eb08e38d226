"""Decides whether a step on a contract lifts any limit from those who write its tables, now or after a notice."""

from lakepact_contracts.diff import removed_promises
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract


def describe(before: ContractState | None, after: ContractState) -> str | None:
    """Returns what the step gives up, or None if it only adds promises or rewords them.

    It compares states and not steps, so a new kind of step cannot get around it.
    """
    if before is None or not before.binding or before == after:
        return None
    if after.override and after.override != before.override:
        return "it overrides the contract"
    ends = {signature.consumer: signature.ends_at for signature in after.signatures}
    in_force = after.contract if after.binding else None
    # A waiting revision is enforced too, so cancelling it gives up whatever it adds.
    for old, new in ((before.contract, in_force), (_eventual(before), _eventual(after))):
        if old is None or old == new:
            continue
        if new is None:
            return "it ends the contract"
        if removed := removed_promises(old, new):
            return f"it gives up a promise ({removed[0]})"
        if not {channel.url for channel in old.support} <= {channel.url for channel in new.support}:
            return "it removes a support channel"
    for signature in before.signatures:
        if signature.consumer not in ends or ends[signature.consumer] != signature.ends_at:
            return "it dismisses a signer"
    return None


def _eventual(state: ContractState) -> Contract | None:
    """Returns the version that binds once any notice has run out."""
    contract = state.notice.successor if state.notice else state.contract
    return contract if state.binding and contract and contract.status != "draft" else None
