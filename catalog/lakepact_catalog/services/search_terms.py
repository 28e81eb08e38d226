"""Extracts a table's search terms: its columns, its contracts' owners and tags, and the tables that a view reads."""

from collections.abc import Iterable

from lakepact_catalog.auth.policy_columns import ColumnHistory
from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.store import search_index, tags, view_graph
from lakepact_catalog.store.protecting_tags import ContractTags
from lakepact_catalog.store.search_index import IndexedTable
from lakepact_common.names import Identifier, fold_case
from lakepact_contracts import renames
from lakepact_contracts.model import Contract
from lakepact_iceberg.metadata.table import Table

MAX_KEY_LENGTH = 500


def extract(record: TableRecord, table: Table, governing: Iterable[Contract]) -> IndexedTable:
    terms = {("column", fold_case(column.name)[:MAX_KEY_LENGTH]) for column in table.columns.values()}
    if table.is_view:
        terms.update(("source", key) for key in _sources(table, record.name))
    given: set[tags.Tag] = set()
    promised: set[str] = set()
    for contract in governing:
        if contract.owner:
            terms.add(("owner", fold_case(contract.owner)[:MAX_KEY_LENGTH]))
        if promises := contract.table(record.name):
            given.update(tags.of_contract(table, promises))
            columns = (renames.find(table, promise.path, promises) for promise in promises.columns)
            promised.update(["", *(tags.column_key(table, column) for column in columns if column)])
    ever = [*ColumnHistory(table).columns, *table.columns.values()]  # a name's present column comes last
    by_name = {tags.name_key(column.path): tags.column_key(table, column) for column in ever}
    return IndexedTable(record, terms, ContractTags(given, promised, by_name))


def _sources(view: Table, name: Identifier) -> set[str]:
    """Returns the key of each table that the view may read."""
    from lakepact_contracts.views.definition import ViewDefinition  # it loads sqlglot

    definition = ViewDefinition.parse(name, view)
    return view_graph.keys_of(definition.mentioned) | (
        {search_index.UNKNOWN} if definition.unreadable else set()
    )
