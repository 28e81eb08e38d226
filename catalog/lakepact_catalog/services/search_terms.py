"""Extracts a table's search terms: its columns, its contracts' owners and tags, and the tables that a view reads."""

from collections.abc import Iterable, Iterator

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.store import search_index, tags
from lakepact_catalog.store.search_index import IndexedTable
from lakepact_common.errors import BadRequestError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case
from lakepact_contracts import renames
from lakepact_contracts.model import Contract
from lakepact_iceberg.metadata.table import Table

MAX_SQL_LENGTH = 200_000
MAX_KEY_LENGTH = 500
_DIALECTS = ("spark", "trino", "duckdb", "hive")


def extract(record: TableRecord, table: Table, governing: Iterable[Contract]) -> IndexedTable:
    indexed = IndexedTable(record, {}, set())
    for column in table.columns.values():
        indexed.terms["column", fold_case(column.name)[:MAX_KEY_LENGTH]] = None
    if table.is_view:
        for key, columns in _sources(table, record.name):
            indexed.terms["source", key] = columns
    for contract in governing:
        if contract.owner:
            indexed.terms["owner", fold_case(contract.owner)[:MAX_KEY_LENGTH]] = None
        promises = contract.table(record.name)
        for path, tag in promises.tags if promises else ():
            tagged_column = renames.find(table, path, promises) if promises and path else None
            if tagged_column or not path:
                key = tags.column_key(table, tagged_column) if tagged_column else ""
                indexed.tags.add(tags.Tag(key, tag[: tags.MAX_LENGTH], by_contract=True))
    return indexed


def _sources(view: Table, name: Identifier) -> Iterator[tuple[str, list[str] | None]]:
    """Yields the key of each table that the view may read, with the names that it mentions, or None for `*`."""
    import sqlglot  # slow to import

    current_id = view.metadata["current-version-id"]
    version = next(version for version in view.metadata["versions"] if version["version-id"] == current_id)
    default_namespace = tuple(version.get("default-namespace") or name[:-1])
    for representation in version["representations"]:
        try:
            yield from _tables_in(representation, default_namespace)
        except (sqlglot.errors.SqlglotError, ValueError, KeyError, RecursionError, BadRequestError):
            yield search_index.UNKNOWN, None


def _tables_in(representation: Json, default_namespace: Identifier) -> Iterator[tuple[str, list[str] | None]]:
    import sqlglot
    from sqlglot import exp

    if len(representation["sql"]) > MAX_SQL_LENGTH:
        raise ValueError("the query is too long to parse")
    dialect = representation.get("dialect", "").lower()
    query = sqlglot.parse_one(representation["sql"], dialect=dialect if dialect in _DIALECTS else None)
    selects_all = any(not isinstance(star.parent, exp.Count) for star in query.find_all(exp.Star))
    columns = sorted({fold_case(part.name) for column in query.find_all(exp.Column) for part in column.parts})
    for table in query.find_all(exp.Table):
        parts = tuple(part.name for part in table.parts if part.name)
        # The first of several parts may be the engine's name for the catalog.
        candidates = [parts, (*default_namespace, *parts) if len(parts) == 1 else parts[1:]]
        for candidate in filter(None, candidates):
            yield identifiers.key(candidate), None if selects_all else columns
