"""Follows each column of a table or a view through views: back to where it comes from, and on to what it feeds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.services.view_impact import dependent_views
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.view_graph import ViewGraph
from lakepact_common.db.engine import Database
from lakepact_common.models import ResponseModel
from lakepact_common.names import Identifier, fold_case, format_name

MAX_VIEWS = 200


class LinkedColumn(ResponseModel):
    table: str
    column: str
    computed: bool
    """False if the value is passed on unchanged all the way."""
    through: str | None
    """The view next to it on the way, if it is not reached directly."""


class ColumnLinks(ResponseModel):
    column: str
    sources: list[LinkedColumn]
    targets: list[LinkedColumn]


class ColumnLineage(ResponseModel):
    columns: list[ColumnLinks]
    unreadable: list[str]
    """The views whose SQL cannot be analysed."""
    left_out: int
    """How many tables and views the caller may not see, or are past the limit."""


@dataclass(frozen=True, slots=True)
class _Node:
    """A top-level column. Its members count as the column itself."""

    table: str
    key: str
    name: str = field(compare=False)


_Edges = dict[_Node, list[tuple[_Node, bool]]]  # each with whether the value is computed


@dataclass(frozen=True)
class ColumnLineageService:
    database: Database
    access: AccessControl
    resolver: NameResolver
    tables: TableStore

    def show(self, caller: Caller, warehouse_name: str, name: Identifier) -> ColumnLineage:
        from lakepact_contracts.views import lineage  # it loads sqlglot

        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "describe")
        graph = ViewGraph(self.database, self.tables, warehouse, self.tables.clock())
        left_out: set[str] = set()

        def may_see(other: TableRecord) -> bool:
            securable = privileges.table(warehouse.securable, other.name, other.id)
            if not (is_visible := self.access.allows(caller.principal, "describe", securable)):
                left_out.add(other.id)
            return is_visible

        readers = [
            item.record for item in dependent_views(self.database, self.tables, warehouse, record, None)
        ]
        views = [
            *(graph.views_behind(record, may_see) if record.kind == "view" else ()),
            *filter(may_see, readers),
        ]
        left_out.update(view.id for view in views[MAX_VIEWS:])
        back: _Edges = {}
        forward: _Edges = {}
        unreadable = []
        for view in views[:MAX_VIEWS]:
            definition = graph.definition(view)
            if (found := definition and lineage.sources(definition, graph.table)) is None:
                unreadable.append(format_name(view.name))
            for item in sorted(found or (), key=repr):
                if (table := graph.record(item.table)) and may_see(table):
                    source = _node(table, _present_name(graph, table, item.table, item.source[0]))
                    target = _node(view, item.column)
                    computed = item.computed or len(item.source) > 1
                    back.setdefault(target, []).append((source, computed))
                    forward.setdefault(source, []).append((target, computed))
        own = graph.table(record.name)
        nodes = [_node(record, item["name"]) for item in (own.schema["fields"] if own else ())]
        return ColumnLineage(
            columns=[
                ColumnLinks(
                    column=node.name,
                    sources=list(_reached(back, node)),
                    targets=list(_reached(forward, node)),
                )
                for node in nodes
            ],
            unreadable=unreadable,
            left_out=len(left_out),
        )


def _node(record: TableRecord, column: str) -> _Node:
    return _Node(format_name(record.name), fold_case(column), column)


def _present_name(graph: ViewGraph, record: TableRecord, read_as: Identifier, column: str) -> str:
    """Under a versioned name, a column may have another name than it has in its table."""
    version = graph.table(read_as)
    table = graph.table(record.name)
    found = version.column((column,)) if version else None
    present = table.columns.get(found.id) if table and found else None
    return present.path[0] if present else column


def _reached(edges: _Edges, start: _Node) -> Iterator[LinkedColumn]:
    """Yields the nearest columns first."""
    seen = {start}
    pending = [(start, False)]
    for node, was_computed in pending:  # the list grows while it is read
        for other, computed in edges.get(node, ()):
            if other not in seen:
                seen.add(other)
                pending.append((other, was_computed or computed))
                through = None if node == start else node.table
                yield LinkedColumn(
                    table=other.table, column=other.name, computed=was_computed or computed, through=through
                )
