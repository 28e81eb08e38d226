"""Parses a view's SQL, and lists the tables that it may read."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import sqlglot
from cachetools import LRUCache, cached
from sqlglot import exp

from lakepact_common.lazy import lazy
from lakepact_common.names import Identifier
from lakepact_contracts.sql_tables import is_common_table_expression
from lakepact_iceberg.metadata.table import Table

MAX_SQL_LENGTH = 200_000
_CACHED_CHARACTERS = 2_000_000
_DIALECTS = ("spark", "trino", "duckdb", "hive", "presto", "athena", "starrocks", "snowflake", "dremio")
# Spark keeps the query's own names here if the view was created with a list of column names.
_QUERY_NAMES = ("spark.query-column-names", "queryColumnNames")


@dataclass(frozen=True, slots=True)
class _Parsed:
    size: int
    query: exp.Query | None = None
    tables: tuple[exp.Table, ...] = ()
    unreadable: str = ""  # it never quotes the SQL, whose literals may be private


@dataclass(frozen=True)
class ViewDefinition:
    name: Identifier
    view: Table
    default_namespace: Identifier
    queries: tuple[exp.Query, ...]  # one for each dialect
    references: tuple[exp.Table, ...]
    unreadable: str  # why the SQL cannot be analysed, in one dialect or all

    @classmethod
    def parse(cls, name: Identifier, view: Table) -> "ViewDefinition":
        current_id = view.metadata["current-version-id"]
        version = next(item for item in view.metadata["versions"] if item["version-id"] == current_id)
        results = [
            _parse(item["sql"], item["dialect"].lower())
            for item in version["representations"]
            if "sql" in item
        ] or [_Parsed(0, unreadable="it is not defined in SQL")]
        return cls(
            name,
            view,
            tuple(version.get("default-namespace") or name[:-1]),
            tuple(result.query for result in results if result.query),
            tuple(table for result in results for table in result.tables),
            next((result.unreadable for result in results if result.unreadable), ""),
        )

    def candidates(self, table: exp.Table) -> list[Identifier]:
        """Returns the names that a reference may stand for, the likelier first.

        Each engine has its own name for this catalog, so the first of several parts may or may not be that name.
        """
        parts = tuple(part.name for part in table.parts)
        if not isinstance(table.this, exp.Identifier | exp.Dot) or not all(parts):
            return []  # a table function
        if len(parts) == 1:
            return [(*self.default_namespace, *parts)]
        return [parts] if len(parts) == 2 else [parts, parts[1:]]

    @lazy
    def mentioned(self) -> set[Identifier]:
        """Every name that it may read."""
        return {name for table in self.references for name in self.candidates(table)}

    def sources(self, exists: Callable[[Identifier], bool]) -> set[Identifier]:
        """Returns the tables and views that it reads, of those that exist."""
        matches = (next(filter(exists, self.candidates(table)), None) for table in self.references)
        return set(filter(None, matches))

    @property
    def query_names(self) -> list[str]:
        """The names that the query's columns had when the view was made."""
        names = [field["name"] for field in self.view.schema["fields"]]
        for key in _QUERY_NAMES:
            if len(own := self.view.properties.get(key, "").split(",")) == len(names) and all(own):
                return own
        return names


@cached(LRUCache(_CACHED_CHARACTERS, lambda parsed: 100 + parsed.size), lock=threading.Lock())
def _parse(sql: str, dialect: str) -> _Parsed:
    size = len(sql)
    if size > MAX_SQL_LENGTH:
        return _Parsed(size, unreadable=f"its SQL is longer than {MAX_SQL_LENGTH:,} characters")
    try:
        query = sqlglot.parse_one(sql, dialect=dialect if dialect in _DIALECTS else None)
    except RecursionError:
        return _Parsed(size, unreadable="its SQL is nested too deeply")
    except (sqlglot.errors.SqlglotError, ValueError):
        return _Parsed(size, unreadable="its SQL could not be parsed")
    if not isinstance(query, exp.Query):
        return _Parsed(size, unreadable="its SQL is not a query with SELECT")
    computes_names = any(
        node.name.upper() == "IDENTIFIER" for node in query.find_all(exp.Anonymous)
    ) or query.find(exp.DynamicIdentifier)
    unreadable = "its SQL computes a name with IDENTIFIER()" if computes_names else ""
    tables = (table for table in query.find_all(exp.Table) if not is_common_table_expression(table))
    return _Parsed(size, query, tuple(tables), unreadable)
