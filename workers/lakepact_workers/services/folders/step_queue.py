"""Queues a folder's steps on each contract, so that every step is planned on the outcome of those before it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lakepact_catalog.commit import contract_transitions
from lakepact_catalog.commit.contract_transitions import Transition
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_common.names import Identifier, fold_case
from lakepact_contracts.lifecycle import ContractState
from lakepact_events.outbox.log import UnitOfWork


@dataclass
class QueuedContract:
    seen_version: int | None
    state: ContractState  # after the steps
    steps: list[Transition] = field(default_factory=list)

    def add(self, step: Transition, now: float) -> bool:
        """Queues the step if it changes anything, and returns whether it does."""
        after = contract_transitions.outcome(step, self.state, now)
        if after == self.state:
            return False
        self.state = after
        self.steps.append(step)
        return True


@dataclass
class StepQueue:
    clock: Callable[[], float]
    _contracts: dict[str, QueuedContract] = field(default_factory=dict)

    def get(self, contract_id: str) -> QueuedContract | None:
        return self._contracts.get(fold_case(contract_id))

    def state(self, contract_id: str) -> ContractState:
        return self._contracts[fold_case(contract_id)].state

    def open(self, seen_version: int | None, state: ContractState) -> QueuedContract:
        """Returns the contract's entry. The arguments count only if it has none yet."""
        return self._contracts.setdefault(fold_case(state.contract.id), QueuedContract(seen_version, state))

    @property
    def checked_tables(self) -> list[Identifier]:
        return [
            name for queued in self._contracts.values() for step in queued.steps for name in step.seen_tables
        ]

    def write(self, unit: UnitOfWork, caller: Caller, warehouse: Warehouse) -> None:
        """Takes every step. It fails if a contract, or a table that it was checked against, has changed."""
        for queued in self._contracts.values():
            for index, step in enumerate(queued.steps):
                step = replace(step, seen_version=None if index else queued.seen_version)
                queued.state = contract_transitions.apply(unit, caller, warehouse, step, self.clock)
