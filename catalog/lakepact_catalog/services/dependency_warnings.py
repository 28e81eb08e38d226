"""Warns, in a contract's plan, of what versioned names cannot show and of views that are or would be broken."""

from collections.abc import Iterator
from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.view_access import ViewAccess
from lakepact_catalog.commit import view_breaks
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.services import view_monitoring
from lakepact_catalog.store.view_graph import ContractedView, ViewGraph
from lakepact_common.names import Identifier, format_name, quote
from lakepact_contracts import alterations, renames, versioned_names
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract, TablePromises
from lakepact_contracts.rules import TableChange
from lakepact_contracts.version_numbers import major_version
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class DependencyWarnings:
    access: AccessControl
    graph: ViewGraph
    caller: Caller
    warehouse: Warehouse

    def about(
        self,
        before: ContractState | None,
        after: ContractState,
        new: Contract,
        record: TableRecord,
        table: Table,
    ) -> Iterator[str]:
        """`record` is one of the tables that the new file names."""
        yield from versioned_names.limitations(after, record.name, table)
        if table.is_view:
            yield from self._about_view(after, record)
        else:
            yield from versioned_names.conflicts(after, new, self.graph.major_versions(record), table)
            yield from versioned_names.losses(before, after, record.name) if before else ()
        if before and before.binding and (old := before.contract.table(record.name)):
            promises = new.table(record.name)
            ending = major_version(before.contract.version)
            ending = None if ending == major_version(new.version) else ending
            if promises and not table.is_view and (ending is not None or promises.columns != old.columns):
                yield from self._about_views_on(record, table, old, promises, ending)

    def _about_view(self, state: ContractState, record: TableRecord) -> Iterator[str]:
        view = ContractedView(record, StoredContract("", 0, state))
        access = ViewAccess(self.access, self.warehouse)
        for finding, _ in view_monitoring.findings(self.graph, view, self._may_see):
            if finding.state != "kept":
                yield finding.message
        for inner in self.graph.views_behind(record, self._may_see):
            for source in filter(self._may_see, self.graph.sources(inner)):
                if not access.binds(view, source):
                    yield (
                        f"A change to {format_name(source.name)} that breaks {format_name(record.name)} will be reported "
                        f"and not refused, until an owner of both applies or accepts contract {quote(state.contract.id)}."
                    )

    def _about_views_on(
        self, record: TableRecord, table: Table, old: TablePromises, new: TablePromises, ending: int | None
    ) -> Iterator[str]:
        kept = {column.id for promise in new.columns if (column := renames.find(table, promise.path, new))}
        promised = {
            column.id for promise in old.columns if (column := renames.find(table, promise.path, old))
        }
        change = TableChange(record.name, table, alterations.made(table, new, promised - kept), 0)
        ended_key = None if ending is None else identifiers.key(versioned_names.join(record.name, ending))

        def later(name: Identifier) -> Table | None:
            source = self.graph.record(name)
            if source and source.id == record.id:
                if identifiers.key(name) == ended_key:
                    return None
                if identifiers.key(name) == identifiers.key(record.name):
                    return change.after
            return self.graph.table(name)

        for broken in view_breaks.find(self.graph, [change], later):
            if self._may_see(broken.view.record):
                yield f"Replace a view before this revision is carried out. {broken.violation.detail}"

    def _may_see(self, record: TableRecord) -> bool:
        securable = privileges.table(self.warehouse.securable, record.name, record.id)
        return self.access.allows(self.caller.principal, "describe", securable)
