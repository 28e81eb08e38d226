"""Writes in Spark's SQL the rules that mean exactly the same there. Each function gives None for any other.

Every query gives the number of the table's rows, and then its counts of failures.
"""

import uuid
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from lakepact_catalog.spark.sql import can_read, quote_name, quote_text
from lakepact_common.lazy import lazy
from lakepact_common.names import Identifier
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.rules import values as value_rules
from lakepact_iceberg.metadata.schemas import NESTED
from lakepact_iceberg.metadata.table import Column, Table, columns
from lakepact_iceberg.metadata.values import FLOATS

# These give the form that a rule's typed arguments have. Adding zero turns -0.0 into 0.0.
_COMPARED_AS = {
    "int": "CAST({} AS BIGINT)",
    "float": "(CAST({} AS DOUBLE) + 0D)",
    "double": "({} + 0D)",
    "date": "unix_date({})",
    "timestamp": "unix_micros(CAST({} AS TIMESTAMP))",
    "timestamptz": "unix_micros({})",
}


@dataclass(frozen=True)
class SparkSnapshot:
    """The snapshot at `main`, which Spark reads with the schema that the table had when it was written."""

    name: Identifier  # the warehouse, the namespace's levels, and the table
    table: Table

    @property
    def source(self) -> str:
        return f"{quote_name(self.name)} VERSION AS OF {self.table.main_id}"

    def column(self, column: Column | None) -> str | None:
        """Returns the column's name there, if it has the same values as it has now."""
        if column is None or column.repeated or (then := self._columns.get(column.id)) is None:
            return None
        is_same = (then.type, then.initial_default) == (column.type, column.initial_default)
        return quote_name(then.path) if is_same else None

    def key(self, key_columns: list[Column | None]) -> list[str] | None:
        names = [self.column(column) for column in key_columns if column and column.type not in NESTED]
        return list(filter(None, names)) if all(names) and len(names) == len(key_columns) else None

    @lazy
    def _columns(self) -> dict[int, Column]:
        schema_id = (self.table.main or {}).get("schema-id")
        schema = next(
            (item for item in self.table.metadata["schemas"] if item["schema-id"] == schema_id), None
        )
        if schema is None or not (can_read(schema) and can_read(self.table.schema)):
            return {}
        return {column.id: column for column in columns(schema)}


def duplicates(snapshot: SparkSnapshot, key_columns: list[Column | None]) -> str | None:
    if (key := snapshot.key(key_columns)) is None:
        return None
    aliases = [f"k{index}" for index in range(len(key))]
    groups = f"SELECT {_aliased(key, 'k')}, count(*) AS n FROM {snapshot.source} GROUP BY ALL"
    return f"SELECT coalesce(sum(n), 0), coalesce(sum(if({_present(aliases)}, n - 1, 0)), 0) FROM ({groups})"


def missing_references(
    own: SparkSnapshot, key_columns: list[Column | None], other: SparkSnapshot, targets: list[Column | None]
) -> str | None:
    """The two keys must have the same types, because engines differ on how to compare others."""
    key, target = own.key(key_columns), other.key(targets)
    if key is None or target is None or _types(key_columns) != _types(targets):
        return None
    indexes = range(len(key))
    return (
        f"SELECT count(*), count_if({_present([f'k{index}' for index in indexes])} AND t0 IS NULL) "
        f"FROM (SELECT {_aliased(key, 'k')} FROM {own.source}) "
        f"LEFT JOIN (SELECT DISTINCT {_aliased(target, 't')} FROM {other.source}) "
        f"ON {' AND '.join(f'k{index} = t{index}' for index in indexes)}"
    )


def failing_values(snapshot: SparkSnapshot, conditions: list[str]) -> str:
    """`inline` keeps Spark from pushing the counts down to Iceberg.

    Spark 4.1 fails there with an internal error on some conditions, such as a bound beyond an int's range.
    """
    counts = ", ".join(f"count_if(f{index})" for index in range(len(conditions)))
    failures = f"SELECT inline(array(struct({_aliased(conditions, 'f')}))) FROM {snapshot.source}"
    return f"SELECT count(*), {counts} FROM ({failures})"


def value_condition(snapshot: SparkSnapshot, bound: BoundPromise) -> str | None:
    """Returns a condition that is true for the rows that fail. Below a null struct, nothing does."""
    *parents, name = [snapshot.column(column) for column in bound.path]
    if name is None or (test := _failing(name, bound)) is None:
        return None
    condition = f"if({name} IS NULL, {bound.rule.nulls_fail}, {test})"
    return f"{parents[-1]} IS NOT NULL AND {condition}" if parents else condition


def _failing(name: str, bound: BoundPromise) -> str | None:
    rule = bound.rule
    iceberg_type = bound.column.type
    if rule.only_nulls_fail(bound.arguments):
        return "false"
    value = _COMPARED_AS.get(iceberg_type, "{}").format(name)
    if isinstance(rule, value_rules.ValueTooShort | value_rules.ValueTooLong):
        value = f"{'size' if iceberg_type == 'list' else 'length'}({name})"
        iceberg_type = "long"
    literals = [literal for argument in bound.arguments if (literal := _literal(argument, iceberg_type))]
    if not literals or len(literals) < len(bound.arguments):
        return None
    or_equal = "=" if bound.promise.exclusive else ""
    match rule:
        case value_rules.MissingValues():
            return f"{value} IN ({', '.join(literals)})"
        case value_rules.ValueNotAllowed():
            return f"{value} NOT IN ({', '.join(literals)})"
        case value_rules.ValueTooSmall() | value_rules.ValueTooShort():
            or_nan = f" OR isnan({value})" if iceberg_type in FLOATS else ""
            return f"{value} <{or_equal} {literals[0]}{or_nan}"
        case value_rules.ValueTooLarge() | value_rules.ValueTooLong():
            return f"{value} >{or_equal} {literals[0]}"  # in Spark, NaN is above every number
    return None


def _literal(argument: Any, iceberg_type: str) -> str | None:
    """Returns None for a number that the column's type cannot hold, which Spark would round."""
    if iceberg_type == "string":
        return quote_text(argument)
    if iceberg_type == "uuid":
        return quote_text(str(uuid.UUID(bytes=argument)))
    if iceberg_type == "boolean":
        return str(argument)
    if iceberg_type in FLOATS:
        return f"CAST('{argument + 0.0!r}' AS DOUBLE)"
    if iceberg_type.startswith("decimal"):
        precision, scale = map(int, iceberg_type.removeprefix("decimal(").removesuffix(")").split(","))
        unscaled = Fraction(argument) * 10**scale
        fits = unscaled.denominator == 1 and abs(unscaled) < 10**precision
        return f"CAST('{Decimal(f'{unscaled}e-{scale}'):f}' AS {iceberg_type})" if fits else None
    if iceberg_type in ("int", "long", "date", "timestamp", "timestamptz"):
        fits = argument == int(argument) and -(2**63) <= argument < 2**63
        return f"CAST('{int(argument)}' AS BIGINT)" if fits else None
    return None


def _types(key_columns: list[Column | None]) -> list[str]:
    return ["long" if column.type == "int" else column.type for column in key_columns if column]


def _aliased(names: list[str], prefix: str) -> str:
    return ", ".join(f"{name} AS {prefix}{index}" for index, name in enumerate(names))


def _present(names: list[str]) -> str:
    """As in SQL, a null equals nothing."""
    return " AND ".join(f"{name} IS NOT NULL" for name in names)
