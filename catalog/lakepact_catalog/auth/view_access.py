"""Decides how far a view's contract reaches into the tables that the view reads."""

from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import Privilege, Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store.view_graph import ContractedView
from lakepact_contracts.lifecycle import ContractState


@dataclass(frozen=True, slots=True)
class ViewAccess:
    access: AccessControl
    warehouse: Warehouse

    def binds(self, state: ContractState, table: TableRecord) -> bool:
        """Anyone can make a view and give it a contract, so that binds a table only with its owner's consent."""
        return self._any_has(state.applied_by, "manage-contracts", table)

    def may_see(self, view: ContractedView, table: TableRecord) -> bool:
        """Whether those who answer for the view may learn what happens to a table. Its SQL can name any."""
        subjects = view.contract.state.applied_by
        if self._any_has(subjects, "describe", table):
            return True
        grants = self.access.authorizer.grants([self._securable(view.record)])
        owners = tuple(grant.subject for grant in grants if grant.privilege == "own")
        # With neither, the view and its contract were made without authentication.
        return not (subjects or owners) or self._any_has(owners, "describe", table)

    def _any_has(self, subjects: tuple[str, ...], privilege: Privilege, table: TableRecord) -> bool:
        target = self._securable(table)
        return any(
            self.access.allows(self.access.last_known_principal(subject), privilege, target)
            for subject in subjects
        )

    def _securable(self, record: TableRecord) -> Securable:
        return privileges.table(self.warehouse.securable, record.name, record.id)
