"""Checks whether each view with a contract in force still works, given the tables that it reads."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.view_access import ViewAccess
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.findings import Findings, record_findings
from lakepact_catalog.store import check_results, tables
from lakepact_catalog.store.check_results import CheckFinding
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.view_graph import ContractedView, ViewGraph, keys_of
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_contracts.rules.views import ViewBroken
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.table import Table

QUERY_PROMISE = "its query fits the columns that it reads"


@dataclass(frozen=True, slots=True)
class LostTable:
    """A commit has dropped or renamed a table that the views of these contracts read."""

    key: str = ""
    contracts: Collection[str] = ()


@dataclass(frozen=True)
class ViewMonitor:
    """Workers call this on the catalog's own behalf, so it takes no caller."""

    log: EventLog
    access: AccessControl
    tables: TableStore

    def check(self, warehouse: Warehouse, lost: LostTable) -> float | None:
        """Returns when to check again, which is when a versioned name that one of the views reads ends."""
        now = self.log.clock()
        graph = ViewGraph(self.log.database, self.tables, warehouse, now)
        earlier: dict[str, Findings] = defaultdict(dict)
        with self.log.database.read() as connection:
            for check in check_results.of_kind(connection, warehouse, "view"):
                earlier[check.table_id][check.stored_contract_id, check.finding.key] = check.finding
        current: dict[str, Findings] = {view_id: {} for view_id in earlier}
        deadlines = []
        access = ViewAccess(self.access, warehouse)
        for view in graph.contracted_views():
            state = view.contract.state
            if not (state.binding and state.contract.table(view.record.name)):
                continue
            for finding, source in findings(graph, view, partial(access.may_see, view)):
                key = (view.contract.id, finding.key)
                previous = earlier[view.record.id].get(key)
                # A table that was never found may be in another catalog.
                was_found = (previous and previous.state != "unproven") or (
                    source
                    and state.contract.id in lost.contracts
                    and lost.key in keys_of([source, source[1:] or source])
                )
                if source and finding.state == "unproven" and was_found:
                    message = f"{format_name(view.record.name)} fails, because {format_name(source)} no longer exists."
                    finding = replace(finding, state="breached", message=_in_breach(view, message))
                current.setdefault(view.record.id, {})[key] = finding
                deadlines += graph.ends_of(source) if source else []
        changed = [view_id for view_id, found in current.items() if found != earlier[view_id]]
        for view_id in changed:
            with self.log.database.read() as connection:
                record = tables.by_id(connection, view_id)
            if record:
                record_findings(self.log, warehouse, record, None, "view", current[view_id])
        return min(deadlines, default=None)


def findings(
    graph: ViewGraph, view: ContractedView, may_see: Callable[[TableRecord], bool]
) -> Iterator[tuple[CheckFinding, Identifier | None]]:
    """Yields a finding for each table that the view reads, with the name in the query, and one for the columns."""
    from lakepact_contracts.views import problems  # it loads sqlglot

    def visible(name: Identifier) -> Table | None:
        record = graph.record(name)
        return graph.table(name) if record and may_see(record) else None

    name = format_name(view.record.name)
    kept = CheckFinding(view.contract.state.contract.id, ViewBroken.name, QUERY_PROMISE, "kept")
    sources: dict[Identifier, bool] = {}
    failures = []
    unreadable = []
    behind = graph.views_behind(view.record, may_see)
    for inner in behind:
        subject = name if inner is view.record else f"{name} reads {format_name(inner.name)}, which"
        definition = graph.definition(inner)
        analysis = (
            problems.analyse(definition, visible)
            if definition
            else problems.Analysis(unreadable="its metadata file is damaged")
        )
        sources |= {fold_path(source): exists for source, exists in analysis.sources.items()}
        failures += sorted(
            f"{subject} fails, because it {item.text}." for item in analysis.problems if item.certain
        )
        if analysis.unreadable:
            unreadable.append(
                f"{subject} cannot be analysed, because {analysis.unreadable}. A change that breaks it may go unnoticed."
            )
    if _has_cycle(graph, behind):
        unreadable.append(
            f"{name} cannot be analysed, because it or a view that it reads appears to read itself."
        )
    for source, exists in sorted(sources.items()):
        finding = replace(kept, promise=f"{format_name(source)} exists")
        message = (
            f"{name} reads {format_name(source)}, which is not in this warehouse or is hidden from the contract's "
            "owner. A change that breaks the view there goes unnoticed."
        )
        yield finding if exists else replace(finding, state="unproven", message=message), source
    if failures:
        yield replace(kept, state="breached", message=_in_breach(view, " ".join(failures[:5]))), None
    else:
        yield replace(kept, state="unproven", message=unreadable[0]) if unreadable else kept, None


def _has_cycle(graph: ViewGraph, views: list[TableRecord]) -> bool:
    """This proves no failure, since a view may read a table of its own name in another catalog."""
    try:
        TopologicalSorter(
            {view.id: [source.id for source in graph.sources(view)] for view in views}
        ).prepare()
    except CycleError:
        return True
    return False


def _in_breach(view: ContractedView, reason: str) -> str:
    return f"{reason} That breaks contract {view.contract.state.contract.id!r} [{ViewBroken.name}]."
