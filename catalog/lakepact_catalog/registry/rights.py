"""Who may see a contract, and who may take which step on it? That follows from the tables that it is about."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from lakepact_catalog import entries
from lakepact_catalog.access import principals
from lakepact_catalog.access.gate import Gate
from lakepact_catalog.access.principals import Principal
from lakepact_catalog.access.privileges import Privilege, Target
from lakepact_catalog.errors import Denied, Hidden, Missing
from lakepact_catalog.registry import agreements
from lakepact_catalog.registry.agreements import PastStep
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts import lifecycle
from lakepact_contracts.lifecycle import Agreement
from lakepact_contracts.names import undotted
from lakepact_contracts.promises import Contract
from lakepact_events.database import Database


@dataclass(frozen=True, slots=True)
class Rights:
    database: Database
    gate: Gate
    principal: Principal
    warehouse: Warehouse

    def sees(self, agreement: Agreement) -> bool:
        """A contract that binds goes with its tables' names. Any other stays with the tables of its last step."""
        if self.gate.remembers(self.principal, "describe", self.warehouse.target):
            return True
        if not self._sees_tables(agreement):
            return False
        if agreement.binding:
            return True
        with self.database.read() as connection:
            past = agreements.steps(
                connection, agreements.find(connection, self.warehouse, agreement.contract.id).id
            )
        return bool(self.visible_steps(agreement, past[-1:]))

    def visible_steps(self, agreement: Agreement, past: list[PastStep]) -> list[PastStep]:
        """A step is seen by those who may describe the tables that the contract was then about."""
        if self.gate.allows(self.principal, "describe", self.warehouse.target):
            return past
        visible = []
        for step, targets in zip(past, self._targets_of_steps(agreement, past), strict=True):
            then = self.gate.as_of([(target, step.at) for target in targets])
            if all(self.gate.each(self.principal, "describe", then)):
                visible.append(step)
        return visible

    def absent(self, contract: str) -> Missing:
        if self.gate.allows(self.principal, "describe", self.warehouse.target):
            return Missing("Contract", contract[:300])
        hint = f". Or {self.principal.name} lacks 'describe' on one of its tables. Ask that table's owner."
        return Hidden("Contract", contract[:300], hint)

    def require(self, privilege: Privilege, agreement: Agreement | None, new: Contract | None = None) -> None:
        if self.principal.unrestricted:
            return
        # A retired contract's id may be used again. Its earlier steps stay out of sight.
        restarts = agreement is not None and agreement.standing == "retired" and new is not None
        if agreement and not (self._sees_tables(agreement) if restarts else self.sees(agreement)):
            if new is None:
                raise self.absent(agreement.contract.id)
            self.require(privilege, None, new)
            raise Denied(f"The id {new.id!r} is taken. Choose another.", f"contract {new.id}")
        for target in self._targets([*(_versions(agreement) if agreement else ()), *([new] if new else ())]):
            self.gate.require(self.principal, privilege, target)

    def require_holder(self, agreement: Agreement | None, consumer: str) -> None:
        signature = agreement and lifecycle.signature_of(agreement, consumer)
        if signature and not self.gate.speaks_for(self.principal, signature.holder):
            holder = principals.spoken(signature.holder) or "the administrators"
            raise Denied(
                f"The signature of {consumer!r} is held by {holder}. Ask them.", f"signature {consumer}"
            )

    def _sees_tables(self, agreement: Agreement) -> bool:
        return all(self.gate.each(self.principal, "describe", self._targets(_versions(agreement))))

    def _targets_of_steps(self, agreement: Agreement, past: list[PastStep]) -> Iterator[list[Target]]:
        retirements = [step for step in past if step.facts["stage"] == "retired"]
        for step in past:
            if step.table_ids is None:
                end = next((each for each in retirements if each.id >= step.id), None)
                yield self._unrecorded_targets(agreement, end, past[-1])
            elif step.table_ids:
                present = self.gate.tables(self.warehouse, list(map(undotted, step.table_ids)))
                recorded = zip(present, step.table_ids.values(), strict=True)
                yield [replace(target, id=table_id or target.id) for target, table_id in recorded]
            else:
                yield [self.warehouse.target]

    def _unrecorded_targets(self, agreement: Agreement, end: PastStep | None, last: PastStep) -> list[Target]:
        """For a step that does not name its tables. `end` is the first retirement that is not before it."""
        present = self._targets(_versions(agreement))
        if end is None:
            return present
        if end is not last:  # the id has been used again, perhaps for other tables
            return [self.warehouse.target]
        with self.database.read() as connection:
            created = entries.creation_times(connection, [target.id for target in present])
        return [
            replace(target, id="") if created.get(target.id, 0) > end.at else target for target in present
        ]

    def _targets(self, contracts: Iterable[Contract]) -> list[Target]:
        names = [table.name for contract in contracts for table in contract.tables]
        return self.gate.tables(self.warehouse, names) if names else [self.warehouse.target]


def _versions(agreement: Agreement) -> tuple[Contract, ...]:
    return agreement.contracts or (agreement.contract,)
