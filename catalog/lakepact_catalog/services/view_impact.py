"""Lists the views that read a table, at any depth, and says which would fail without one of its columns."""

from collections.abc import Iterator
from dataclasses import dataclass

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import search_index
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.view_graph import ViewGraph
from lakepact_common.db.engine import Database
from lakepact_common.iterables import chunks
from lakepact_iceberg.metadata import read_only_copy
from lakepact_iceberg.metadata.table import Column, Table


@dataclass(frozen=True, slots=True)
class DependentView:
    record: TableRecord
    breaks: bool | None  # None if its SQL cannot be analysed
    through: TableRecord | None = None


def dependent_views(
    database: Database, store: TableStore, warehouse: Warehouse, table: TableRecord, column: Column | None
) -> list[DependentView]:
    graph = ViewGraph(database, store, warehouse, store.clock())
    without = None
    if column:
        without = read_only_copy.altered(store.metadata_file(warehouse, table).table, dropped={column.id})
    found: dict[str, DependentView] = {}
    for view in _readers(database, warehouse, [table]):
        if table.id in _source_ids(graph, view):
            found[view.id] = DependentView(view, without is None or _breaks(graph, view, table, without))
    pending = list(found.values())
    while pending:
        inner = {item.record.id: item for item in pending}
        pending = []
        for view in _readers(database, warehouse, [item.record for item in inner.values()]):
            for source in sorted(_source_ids(graph, view) & inner.keys()):
                if view.id not in found or (inner[source].breaks and not found[view.id].breaks):
                    found[view.id] = DependentView(view, inner[source].breaks, inner[source].record)
                    pending.append(found[view.id])
    with database.read() as connection:
        for view in search_index.views_on(connection, warehouse, [search_index.UNKNOWN]):
            if not (view.id in found and found[view.id].breaks):
                found[view.id] = DependentView(view, None)
    return [item for item in found.values() if item.record.id != table.id]


def _readers(database: Database, warehouse: Warehouse, records: list[TableRecord]) -> Iterator[TableRecord]:
    for chunk in chunks(records):
        with database.read() as connection:
            views = search_index.views_on(
                connection, warehouse, [identifiers.key(item.name) for item in chunk]
            )
        yield from views


def _source_ids(graph: ViewGraph, view: TableRecord) -> set[str]:
    return {record.id for record in graph.sources(view)}


def _breaks(graph: ViewGraph, view: TableRecord, table: TableRecord, after: Table) -> bool:
    from lakepact_contracts.views import problems  # it loads sqlglot

    definition = graph.definition(view)
    overrides = {identifiers.key(table.name): after}
    return bool(
        definition
        and problems.new_problems(definition, graph.table, lambda name: graph.table(name, overrides))
    )
