"""Writes the query that finds every row that fails some checks, in DuckDB's dialect."""

from collections.abc import Sequence

from lakepact_common.names import Identifier
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.results import CheckResult
from lakepact_contracts.rules.sql_text import SqlColumn, quote_name


def select_failing(results: Sequence[CheckResult], source: str, target: Identifier = ()) -> str | None:
    """`source` is the SQL of the FROM clause, and `target` the table that its rows were to join.

    Returns None if the promises are not about single rows.
    """
    bounds = dict.fromkeys(result.bound for result in results if result.bound)
    keys = dict.fromkeys(result.key for result in results if result.key)
    conditions = [_condition(bound, quote_name(bound.path[0].path), 0) for bound in bounds]
    conditions += map(_is_duplicate, keys)
    for columns in (", ".join(map(quote_name, key)) for key in keys if target):
        conditions.append(f"({columns}) IN (SELECT {columns} FROM {quote_name(target)})")
    if len(conditions) > 1:
        conditions = [f"({condition})" for condition in conditions]
    clause = "QUALIFY" if keys else "WHERE"
    return f"SELECT * FROM {source} {clause} {' OR '.join(conditions)}" if conditions else None


def _is_duplicate(key: tuple[Identifier, ...]) -> str:
    columns = list(map(quote_name, key))
    present = " AND ".join(f"{column} IS NOT NULL" for column in columns)
    return f"{present} AND count(*) OVER (PARTITION BY {', '.join(columns)}) > 1"


def _condition(bound: BoundPromise, expression: str, depth: int) -> str:
    """`expression` gives the value of the column at this depth of the promise's path."""
    column = bound.path[depth]
    if column is bound.column:
        return _value_condition(bound, SqlColumn(expression, column.type))
    child = bound.path[depth + 1].path[-1]
    if column.type == "struct":
        inner = _condition(bound, f"{expression}.{quote_name((child,))}", depth + 1)
        return f"{expression} IS NOT NULL AND ({inner})"
    items = expression if column.type == "list" else f"map_{child}s({expression})"
    item = f"item_{depth}"
    return f"length(list_filter({items}, lambda {item}: {_condition(bound, item, depth + 1)})) > 0"


def _value_condition(bound: BoundPromise, column: SqlColumn) -> str:
    rule = bound.rule
    conditions = [f"{column} IS NULL"] if rule.nulls_fail else []
    if not rule.only_nulls_fail(bound.arguments):
        conditions.append(rule.sql_condition(column, bound.promise, bound.arguments))
    return " OR ".join(conditions)
