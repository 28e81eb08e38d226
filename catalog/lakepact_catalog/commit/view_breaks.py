"""Finds the views with a contract that a commit would break."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from lakepact_catalog.commit.pending import (
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRename,
    PendingReplace,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.store.view_graph import ContractedView, ViewGraph
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import versioned_names
from lakepact_contracts.rules import RuleViolation, TableChange
from lakepact_contracts.rules.views import ViewBroken, replaced_columns
from lakepact_iceberg.metadata import read_only_copy
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class ViewBreak:
    view: ContractedView
    change: TableChange
    violation: RuleViolation


def effect_on_views(change: PendingChange, now: float) -> TableChange | None:
    """Returns None for a change that no view can notice, which most are."""
    match change:
        case PendingUpdate() if change.before.schema is not change.after.schema:
            is_rebuild = change.replaces_data or is_registration(change)
            return TableChange(change.name, change.before, change.after, now, is_rebuild=is_rebuild)
        case PendingReplace():
            return TableChange(change.name, change.before, change.after, now, is_rebuild=True)
        case PendingRename() if identifiers.key(change.new_name) != identifiers.key(change.name):
            return TableChange(change.name, None, None, now, change.new_name)
        case PendingDrop():
            return TableChange(change.name, None, None, now)
        case PendingCreate() if versioned_names.split(change.name):  # it hides the versioned name
            return TableChange(change.name, None, change.after, now)
    return None


def find(
    graph: ViewGraph,
    changes: Sequence[TableChange],
    after: Callable[[Identifier], Table | None] | None = None,
) -> Iterator[ViewBreak]:
    """`after` gives the tables once the changes are made, if more differs than the changes say."""
    by_key = {identifiers.key(change.name): change for change in changes}
    after = after or partial(
        graph.table, overrides={key: _without_replaced(change) for key, change in by_key.items()}
    )
    known: dict[str, list[tuple[TableChange, Identifier, str]]] = {}
    for view in graph.contracted_views():
        if identifiers.key(view.record.name) in by_key:
            continue  # its own contract judges that
        for inner in graph.views_behind(view.record):
            if inner.id not in known:
                known[inner.id] = list(_problems(graph, inner, by_key, after))
            subject = f"The view {format_name(view.record.name)}"
            if inner is not view.record:
                subject += f" reads the view {format_name(inner.name)}, which"
            for change, column, text in known[inner.id]:
                detail = f"{subject} would fail, because it {text}."
                yield ViewBreak(view, change, ViewBroken.caused_by(change, column, detail))


def _without_replaced(change: TableChange) -> Table | None:
    """A column that is dropped and added again has lost its values, so to a view it counts as gone."""
    after = change.after
    if after and (replaced := replaced_columns(change)):
        return read_only_copy.altered(after, dropped={column.id for column in replaced})
    return after


def _problems(
    graph: ViewGraph,
    view: TableRecord,
    changes: dict[str, TableChange],
    after: Callable[[Identifier], Table | None],
) -> Iterator[tuple[TableChange, Identifier, str]]:
    from lakepact_contracts.views import problems  # it loads sqlglot

    keys = sorted(graph.keys_read_by(view) & changes.keys())
    definition = graph.definition(view)
    if not (keys and definition):
        return
    for problem in problems.new_problems(definition, graph.table, after):
        column = () if problem.kind in ("table", "shape") else problem.name
        causes = [changes[key] for key in keys]
        explains = (change for change in causes if ViewBroken.caused_by(change, column, "").path)
        yield next(explains, causes[0]), column, problem.text
