"""Turns the query of a SQL rule into one that DuckDB can run, and finds the tables that it reads."""

import re
from dataclasses import dataclass
from functools import cache

import duckdb
import sqlglot
from sqlglot import exp

from lakepact_common.names import Identifier, fold_case, fold_path
from lakepact_contracts.parser.promises_builder import TablePromisesBuilder
from lakepact_contracts.sql_tables import is_common_table_expression

MAX_TABLES = 16  # that one query reads
# Once a file's queries have cost this much parsing, no further dialect is guessed.
_GUESS_CHARACTERS = 300_000
_GUESSES = ("spark", "trino", "snowflake", "bigquery", "postgres", "tsql", "mysql", "oracle")
# Other dialects parse these too, and read a name with dots in it, or a column named `day`.
_HINTS = {
    "bigquery": re.compile(r"`[\w-]+(\.[\w-]+)+`"),
    "snowflake": re.compile(
        r"\b(date|time|timestamp)_?(diff|add|part|trunc)\s*\(\s*(year|quarter|month|week|day|hour|minute|second)s?\s*,",
        re.IGNORECASE,
    ),
}

# The placeholders of ODCS and of datacontract-cli. Each is swapped for a plain name while the query is parsed.
_OBJECT, _PROPERTY, _SCHEMA, _CATALOG = (
    f"lakepact_{role}_" for role in ("object", "property", "schema", "catalog")
)
_STAND_INS = {
    word: name
    for name, words in (
        (_OBJECT, "object model table"),
        (_PROPERTY, "property field column"),
        (_SCHEMA, "schema dataset"),
        (_CATALOG, "catalog project database"),
    )
    for word in words.split()
}
_PLACEHOLDER = re.compile(rf"""(["`']?)\$?\{{({"|".join(_STAND_INS)})\}}(?:(\1)|)""")
_STAND_IN = re.compile(r"lakepact_(object|property|table_\d+)_", re.IGNORECASE)
_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree", "repeat", "repeat_row")
# DuckDB's parser rewrites these calls.
_SYNTAX = (
    "ifnull",
    "if",
    "unlist",
    "date",
    "array",
    "struct",
    "list",
)


class UnrunnableQueryError(Exception):
    """The message completes "it cannot run, because ..."."""


@dataclass(frozen=True, slots=True)
class Translation:
    sql: str  # empty if the query runs as it was written
    tables: tuple[Identifier, ...]


def translate(query: str, path: Identifier, builder: TablePromisesBuilder) -> Translation:
    """ODCS has a query in its server's dialect. Without a server, or if that fails, it is the first that fits."""
    text = _PLACEHOLDER.sub(lambda match: _stand_in(match, path, builder), query)
    if _PROPERTY in text and not path:
        raise UnrunnableQueryError("it names {property}, and is not under a property")
    if _PROPERTY in text and path in builder.repeated:
        raise UnrunnableQueryError("{property} is within a list or a map, and so is not a column")
    scope = builder.scope
    dialects = scope.servers.dialects
    if dialects[:1] in ((), ("duckdb",)):
        dialects = (*(dialect for dialect, hint in _HINTS.items() if hint.search(text)), *dialects)
    guesses = _GUESSES if scope.sql_characters < _GUESS_CHARACTERS else ()
    errors = []
    for dialect in dict.fromkeys((*dialects, "duckdb", *guesses)):
        scope.sql_characters += len(text)
        try:
            sql, tables = _translate_from(dialect, text, builder)
        except UnrunnableQueryError as error:
            errors.append(error)
            continue
        is_plain = sql == text and not any(match[1] for match in _PLACEHOLDER.finditer(query))
        with_placeholders = _STAND_IN.sub(lambda match: f"{{{match[1].lower().replace('_', ' ')}}}", sql)
        return Translation("" if is_plain else with_placeholders, tables)
    raise errors[0]


def _stand_in(match: re.Match[str], path: Identifier, builder: TablePromisesBuilder) -> str:
    opening, name, closing = match[1], _STAND_INS[match[2]], match[3]
    if closing == "'":
        value = {_OBJECT: builder.name[-1], _PROPERTY: "".join(path[-1:])}.get(
            name, ".".join(builder.name[:-1])
        )
        return exp.Literal.string(value).sql()
    return name if closing else opening + name


def _translate_from(
    dialect: str, text: str, builder: TablePromisesBuilder
) -> tuple[str, tuple[Identifier, ...]]:
    try:
        query = _parse(text, dialect)
        references = [table for table in query.find_all(exp.Table) if _is_catalog_table(table)]
        names = [_resolve(table, builder) for table in references]
        others = tuple(dict.fromkeys(name for name in names if fold_path(name) != fold_path(builder.name)))
        if len(others) >= MAX_TABLES:
            raise UnrunnableQueryError(f"it reads more than {MAX_TABLES} tables")
        sql = text
        if dialect != "duckdb" or others or not all(_is_in_sandbox(table, builder) for table in references):
            for table, name in zip(references, names, strict=True):
                _point_at(table, f"lakepact_table_{others.index(name) + 1}_" if name in others else _OBJECT)
            _unqualify_columns(query, references)
            if dialect in builder.scope.servers.dialects:
                _keep_integer_division(query, dialect)
            sql = query.sql("duckdb", comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
            query = _parse(sql, "duckdb")
    except sqlglot.ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = f" near {place['highlight']!r}, on its line {place['line']}" if place.get("highlight") else ""
        raise UnrunnableQueryError(f"its SQL cannot be parsed{near}") from None
    except sqlglot.UnsupportedError as error:
        raise UnrunnableQueryError(f"DuckDB has no equivalent: {str(error).splitlines()[0]}") from None
    except (sqlglot.errors.SqlglotError, RecursionError, ValueError, AttributeError, TypeError, IndexError):
        # sqlglot raises the built-in errors on some malformed calls.
        raise UnrunnableQueryError("its SQL cannot be parsed") from None
    _check_syntax(sql)
    _check_functions(query, sql)
    return sql, others


def _parse(text: str, dialect: str) -> exp.Query:
    statements = [
        item for item in sqlglot.parse(text, dialect) if item and not isinstance(item, exp.Semicolon)
    ]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query) or statements[0].find(exp.Into):
        raise UnrunnableQueryError("it is not a single SELECT")
    if statements[0].find(exp.Placeholder, exp.Parameter):
        raise UnrunnableQueryError("it has a parameter or a variable that nothing sets")
    if statements[0].find(exp.Version, exp.HistoricalData):
        raise UnrunnableQueryError("a rule sees only the current snapshot of a table")
    return statements[0]


def _is_catalog_table(table: exp.Table) -> bool:
    if isinstance(table.this, exp.Func):
        if not table.this.sql("duckdb").lower().startswith(_TABLE_FUNCTIONS):
            raise UnrunnableQueryError(
                "a rule can read only this catalog's tables, and no files or table functions"
            )
        return False
    return isinstance(table.this, exp.Identifier | exp.Dot) and not is_common_table_expression(table)


def _resolve(table: exp.Table, builder: TablePromisesBuilder) -> Identifier:
    parts = tuple(part.name for part in table.parts)
    if len(parts) == 1 and _OBJECT in parts[0]:  # `{schema}.{table}` in one pair of quotes
        parts = tuple(parts[0].split("."))
    if parts[-1] == _OBJECT:
        return builder.name
    if any("/" in part or _STAND_IN.search(part) for part in parts):
        raise UnrunnableQueryError("it reads something that is not the name of a table")
    namespace = builder.name[:-1]
    parts = tuple(part for part in parts if part not in (_CATALOG, _SCHEMA))
    # Every engine has its own name for this catalog.
    if len(parts) > 2 and fold_case(parts[0]) != fold_case("".join(namespace[:1])):
        parts = parts[1:]
    if described := builder.scope.find(parts):
        return described.name
    if fold_path(parts[:-1]) in map(fold_path, builder.scope.servers.namespaces):
        parts = parts[-1:]
    return parts if parts[1:] else (*namespace, *parts)


def _is_in_sandbox(table: exp.Table, builder: TablePromisesBuilder) -> bool:
    """Such a query is not rewritten, so that all of DuckDB's own syntax stays as it is."""
    name = fold_path(part.name for part in table.parts)
    return name in map(fold_path, ((_OBJECT,), builder.name[-1:], builder.name[-2:], (builder.alias,)))


def _point_at(table: exp.Table, stand_in: str) -> None:
    """The old name becomes an alias, as columns may be qualified with it."""
    if not table.alias and _OBJECT not in table.name:
        table.set("alias", exp.TableAlias(this=table.parts[-1].copy()))
    table.set("this", exp.to_identifier(stand_in))
    table.set("db", None)
    table.set("catalog", None)


def _unqualify_columns(query: exp.Query, tables: list[exp.Table]) -> None:
    """Turns `sales.orders.id` into `orders.id`. `orders.address.city` stays, as it starts with a table's name."""
    names = {fold_case(table.alias_or_name) for table in tables}
    for column in query.find_all(exp.Column):
        if column.db and fold_case(column.table) in names and fold_case(column.db) not in names:
            column.set("db", None)
            column.set("catalog", None)


def _keep_integer_division(query: exp.Query, dialect: str) -> None:
    """DuckDB's `//` drops the remainder only between integers, as `/` does in PostgreSQL, Trino and T-SQL."""
    for division in reversed(list(query.find_all(exp.Div))):
        is_numeric = dialect == "postgres" and division.find(exp.Sum)  # as the sum of a bigint is there
        if division.args.get("typed") and not is_numeric:
            division.replace(exp.IntDiv(this=division.left, expression=division.right))


def _check_syntax(sql: str) -> None:
    """sqlglot reads more as DuckDB's dialect than DuckDB does, such as `RLIKE`."""
    try:
        with _duckdb().cursor() as connection:
            connection.extract_statements(sql)
    except duckdb.Error as error:
        raise UnrunnableQueryError(f"DuckDB cannot parse it: {str(error).splitlines()[0]}") from None


def _check_functions(query: exp.Query, sql: str) -> None:
    for call in query.find_all(exp.Func):
        place = call.meta
        name = sql[place["start"] : place["end"] + 1] if "start" in place else ""
        if name.isidentifier() and name.lower() not in _duckdb_functions():
            raise UnrunnableQueryError(f"DuckDB has no function {name}, and no equivalent is known")


@cache
def _duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


@cache
def _duckdb_functions() -> frozenset[str]:
    with _duckdb().cursor() as connection:
        query = (
            "SELECT function_name FROM duckdb_functions() UNION SELECT keyword_name FROM duckdb_keywords()"
        )
        return frozenset({name.lower() for (name,) in connection.execute(query).fetchall()}).union(_SYNTAX)
