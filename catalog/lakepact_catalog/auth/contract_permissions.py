"""Decides who may see or change a contract, from the privileges on the tables that it covers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from lakepact_catalog.auth import contract_locks
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import principals
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import Privilege, Securable
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import contracts, tables
from lakepact_catalog.store.contracts import ContractHistoryRecord
from lakepact_common.db.engine import Database
from lakepact_common.errors import AccessDeniedError, MaskedNotFoundError, NotFoundError
from lakepact_common.names import Identifier, parse_name, quote
from lakepact_contracts import lifecycle, weakening
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract


@dataclass(frozen=True, slots=True)
class ContractPermissions:
    database: Database
    access: AccessControl
    principal: Principal
    warehouse: Warehouse

    def can_see(self, state: ContractState) -> bool:
        """Returns whether the principal may see the contract.

        For a contract in force, that depends on the tables that have its names now. For any other, it also
        depends on the tables that it covered at its last step.
        """
        if self.access.is_cached_allow(self.principal, "describe", self.warehouse.securable):
            return True
        if not self._can_see_tables(state):
            return False
        if state.binding:
            return True
        with self.database.read() as connection:
            history = contracts.read_history(
                connection, contracts.find(connection, self.warehouse, state.contract.id).id
            )
        return bool(self.visible_steps(state, history[-1:]))

    def visible_steps(
        self, state: ContractState, history: list[ContractHistoryRecord]
    ) -> list[ContractHistoryRecord]:
        """Returns the steps at which the principal may describe every table that the contract then covered."""
        if self.access.covers(self.principal, "describe", self.warehouse.securable):
            return history
        visible = []
        for step, targets in zip(history, self._targets_of_steps(state, history), strict=True):
            targets_then = self.access.as_of([(target, step.at) for target in targets])
            if all(self.access.allows_each(self.principal, "describe", targets_then)):
                visible.append(step)
        return visible

    def not_found(self, contract: str) -> NotFoundError:
        if self.access.covers(self.principal, "describe", self.warehouse.securable):
            return NotFoundError("Contract", contract[:300])
        hint = f". Or {self.principal.name} lacks 'describe' on one of its tables. Ask that table's owner."
        return MaskedNotFoundError("Contract", contract[:300], hint)

    def require(
        self,
        privilege: Privilege,
        state: ContractState | None,
        new: Contract | None = None,
        alternative: Privilege | None = None,
    ) -> None:
        """Requires the privilege, or the alternative, on each table of the contract and of a new file for it."""
        if self.principal.unrestricted:
            return
        # A retired contract's id may be used again. Its earlier steps stay hidden.
        reuses_id = state is not None and state.standing == "retired" and new is not None
        if state and not (self._can_see_tables(state) if reuses_id else self.can_see(state)):
            if new is None:
                raise self.not_found(state.contract.id)
            self.require(privilege, None, new, alternative)
            raise AccessDeniedError(f"The id {new.id!r} is taken. Choose another.", f"contract {new.id}")
        versions = list(_versions(state)) if state else []
        if new:
            versions.append(new)
        for target in self._targets(versions):
            if not (alternative and self.access.allows(self.principal, alternative, target)):
                self.access.require(self.principal, privilege, target)

    def allows(self, privilege: Privilege, state: ContractState) -> bool:
        """Returns whether the principal sees the contract, and has the privilege on each of its tables."""
        targets = self._targets(_versions(state))
        return all(self.access.allows_each(self.principal, privilege, targets)) and self.can_see(state)

    def unreadable_tables(self, contract: Contract) -> set[Identifier]:
        """Looks at the contract's own tables, and at the others that its rules read."""
        if self.access.is_cached_allow(self.principal, "read", self.warehouse.securable):
            return set()
        names = [name for table in contract.tables for name in (table.name, *table.other_tables)]
        targets = self.access.table_securables(self.warehouse, names)
        allowed = self.access.allows_each(self.principal, "read", targets)
        return {name for name, may_read in zip(names, allowed, strict=True) if not may_read}

    def lock_barrier(self, state: ContractState | None) -> tuple[Securable, list[str]] | None:
        """Returns a lock that keeps the principal from weakening the contract, and those who may."""
        if self.principal.unrestricted or state is None:
            return None
        for target in self._targets(_versions(state)):
            if barrier := contract_locks.barring(self.database, self.access, self.principal, target):
                return barrier
        return None

    def lock_denial(
        self, barrier: tuple[Securable, list[str]] | None, before: ContractState | None, after: ContractState
    ) -> AccessDeniedError | None:
        """Returns the error for a step that weakens a contract despite its `lock_barrier`. It does no I/O."""
        if barrier is None or before is None or not (loss := weakening.describe(before, after)):
            return None
        locked, managers = barrier
        return AccessDeniedError(
            f"{self.principal.name} may not take this step on contract {quote(before.contract.id)}: {loss}, "
            f"and the contracts in {locked} are locked. That takes a grant of 'manage-contracts' on the "
            f"table's namespace or above, and 'own' is not enough. {contract_locks.whom_to_ask(managers)}",
            f"contract {before.contract.id}",
        )

    def require_holder(self, state: ContractState | None, consumer: str) -> None:
        signature = state and lifecycle.signature_of(state, consumer)
        if signature and not self.access.is_member_of(self.principal, signature.holder):
            holder = principals.display_name(signature.holder) or "the administrators"
            raise AccessDeniedError(
                f"The signature of {consumer!r} is held by {holder}. Ask them.", f"signature {consumer}"
            )

    def _can_see_tables(self, state: ContractState) -> bool:
        return all(self.access.allows_each(self.principal, "describe", self._targets(_versions(state))))

    def _targets_of_steps(
        self, state: ContractState, history: list[ContractHistoryRecord]
    ) -> Iterator[list[Securable]]:
        retirements = [step for step in history if step.facts["stage"] == "retired"]
        for step in history:
            if step.table_ids is None:
                end = next((retirement for retirement in retirements if retirement.id >= step.id), None)
                yield self._unrecorded_targets(state, end, history[-1])
            elif step.table_ids:
                current = self.access.table_securables(self.warehouse, list(map(parse_name, step.table_ids)))
                recorded = zip(current, step.table_ids.values(), strict=True)
                yield [replace(target, id=table_id or target.id) for target, table_id in recorded]
            else:
                yield [self.warehouse.securable]

    def _unrecorded_targets(
        self, state: ContractState, end: ContractHistoryRecord | None, last: ContractHistoryRecord
    ) -> list[Securable]:
        """Infers the targets of a step that did not record its tables.

        `end` is the first retirement at or after it.
        """
        current = self._targets(_versions(state))
        if end is None:
            return current
        if end is not last:  # the id has been used again, perhaps for other tables
            return [self.warehouse.securable]
        with self.database.read() as connection:
            created = tables.creation_times(connection, [target.id for target in current])
        return [
            replace(target, id="") if created.get(target.id, 0) > end.at else target for target in current
        ]

    def _targets(self, contracts: Iterable[Contract]) -> list[Securable]:
        names = [table.name for contract in contracts for table in contract.tables]
        return self.access.table_securables(self.warehouse, names) if names else [self.warehouse.securable]


def _versions(state: ContractState) -> tuple[Contract, ...]:
    return state.contracts or (state.contract,)
