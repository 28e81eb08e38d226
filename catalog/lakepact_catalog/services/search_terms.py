"""Extracts a table's search terms: its columns, its contracts' owners and tags, and the tables that a view reads."""

from collections.abc import Iterable

from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.store import search_index, tags, view_graph
from lakepact_catalog.store.search_index import IndexedTable
from lakepact_common.names import Identifier, fold_case
from lakepact_contracts import renames
from lakepact_contracts.model import Contract
from lakepact_iceberg.metadata.table import Table

MAX_KEY_LENGTH = 500


def extract(record: TableRecord, table: Table, governing: Iterable[Contract]) -> IndexedTable:
    indexed = IndexedTable(record, set(), set(), set())
    for column in table.columns.values():
        indexed.terms.add(("column", fold_case(column.name)[:MAX_KEY_LENGTH]))
    if table.is_view:
        indexed.terms.update(("source", key) for key in _sources(table, record.name))
    for contract in governing:
        if contract.owner:
            indexed.terms.add(("owner", fold_case(contract.owner)[:MAX_KEY_LENGTH]))
        if promises := contract.table(record.name):
            indexed.tags.update(tags.of_contract(table, promises))
            columns = (renames.find(table, promise.path, promises) for promise in promises.columns)
            indexed.promised.update(["", *(tags.column_key(table, column) for column in columns if column)])
    return indexed


def _sources(view: Table, name: Identifier) -> set[str]:
    """Returns the key of each table that the view may read."""
    from lakepact_contracts.views.definition import ViewDefinition  # it loads sqlglot

    definition = ViewDefinition.parse(name, view)
    return view_graph.keys_of(definition.mentioned) | (
        {search_index.UNKNOWN} if definition.unreadable else set()
    )
