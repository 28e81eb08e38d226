"""Decides how far a view's contract reaches into the tables that the view reads."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import Privilege, Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store.view_graph import ContractedView
from lakepact_common.names import fold_path


@dataclass(frozen=True, slots=True)
class ViewAccess:
    access: AccessControl
    warehouse: Warehouse

    def binds(self, view: ContractedView, table: TableRecord) -> bool:
        """Anyone can make a view and give it a contract, so that binds a table only with its owner's consent.

        The view may have been changed to read the table since then. That counts only if it is the owner's own view.
        """
        applied_by = view.contract.state.applied_by
        name = fold_path(table.name)
        informed = [
            subject
            for subject, sources in applied_by.items()
            if not subject or name in map(fold_path, sources)
        ]
        if self._any_has(informed, "manage-contracts", table):
            return True
        owners = self._owners(view)
        is_own_view = owners and all(self._any_has([owner], "manage-contracts", table) for owner in owners)
        return bool(is_own_view) and self._any_has(applied_by, "manage-contracts", table)

    def may_see(self, view: ContractedView, table: TableRecord) -> bool:
        """Whether those who answer for the view may learn what happens to a table. Its SQL can name any."""
        subjects = view.contract.state.applied_by
        if self._any_has(subjects, "describe", table):
            return True
        owners = self._owners(view)
        # With neither, the view and its contract were made without authentication.
        return not (subjects or owners) or self._any_has(owners, "describe", table)

    def _owners(self, view: ContractedView) -> list[str]:
        grants = self.access.authorizer.grants([self._securable(view.record)])
        return [grant.subject for grant in grants if grant.privilege == "own"]

    def _any_has(self, subjects: Iterable[str], privilege: Privilege, table: TableRecord) -> bool:
        target = self._securable(table)
        return any(
            self.access.allows(self.access.last_known_principal(subject), privilege, target)
            for subject in subjects
        )

    def _securable(self, record: TableRecord) -> Securable:
        return privileges.table(self.warehouse.securable, record.name, record.id)
