"""Translates dbt's generic tests into the rules of a contract.

Each function follows the SQL of the test's macro in dbt-core, dbt_utils or dbt_expectations.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import re2
import sqlglot
from sqlglot import exp

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_contracts.rules.sql_text import quote_name, quote_text

_DIALECTS = {"fabric": "tsql", "glue": "spark", "sqlserver": "tsql"}
_MAX_SQL_LENGTH = 10_000
_PLACEHOLDER = re.compile(r"\{[{%]|\{(object|model|table|property|field|column)\}")


class NotTranslatableError(Exception):
    """The message says why a test or a constraint has no equivalent in a contract."""


@dataclass(frozen=True, slots=True)
class TranslatedRule:
    """A rule in up to two forms: as a contract's own keys, and as SQL for when those cannot say it."""

    column: Identifier = ()
    failing: str = ""  # a condition that holds for each failing row
    key: tuple[Identifier, ...] = ()  # the columns that are unique together
    required: bool = False
    also_not_null: bool = False
    options: Json = field(default_factory=dict)  # for `logicalTypeOptions`
    quality: Json = field(default_factory=dict)  # a library check
    literals: tuple[object, ...] = ()  # the values that the column is compared with


@dataclass(frozen=True, slots=True)
class DbtSql:
    """Reads the SQL that a project has written for its own engine."""

    adapter: str

    def parse(self, text: object) -> Any:
        text = str(text)
        if len(text) > _MAX_SQL_LENGTH:
            raise NotTranslatableError(f"its SQL is longer than {_MAX_SQL_LENGTH:,} characters")
        check_literal_text(text)
        dialect = sqlglot.Dialect.get(_DIALECTS.get(self.adapter, self.adapter))
        try:
            (expression,) = sqlglot.parse(text, dialect=dialect)
        except (sqlglot.errors.SqlglotError, RecursionError, ValueError):
            raise NotTranslatableError("its SQL cannot be parsed") from None
        if not isinstance(expression, exp.Condition) or expression.find(exp.Query, exp.Table):
            raise NotTranslatableError("its SQL is not an expression on one row")
        return expression

    def to_duckdb(self, text: object) -> str:
        try:
            sql = self.parse(text).sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE, comments=False)
        except (sqlglot.errors.SqlglotError, RecursionError):
            raise NotTranslatableError("its SQL has no equivalent in DuckDB") from None
        return f"({sql})"

    def constant(self, text: object) -> str | int | float | bool | None:
        """Returns the value of a literal, or None for any other expression."""
        expression = self.parse(text)
        if isinstance(expression, exp.Cast) and expression.to.is_type("date", *exp.DataType.TEMPORAL_TYPES):
            expression = expression.this
        if isinstance(expression, exp.Boolean) or expression.is_string:
            return expression.this  # type: ignore[no-any-return]
        if not expression.is_number:
            return None
        number = expression.to_py()
        if isinstance(number, int):
            return number
        return float(number) if Decimal(repr(float(number))) == number else None


@dataclass(frozen=True, slots=True)
class DbtArguments:
    """The arguments of one test. `resolve` turns a column's name into its path."""

    values: Json
    sql: DbtSql
    resolve: Callable[[str], Identifier]

    @property
    def column(self) -> Identifier:
        return self.resolve(str(self.required("column_name")))

    def required(self, name: str) -> Any:
        if self.values.get(name) is None:
            raise NotTranslatableError(f"it has no {name}")
        check_literal_text(str(self.values[name]) if not isinstance(self.values[name], list) else "")
        return self.values[name]

    def listed(self, name: str) -> list[Any]:
        items = self.required(name)
        if not (isinstance(items, list) and items) or any(isinstance(item, dict | list) for item in items):
            raise NotTranslatableError(f"its {name} is not a list of values")
        for item in items:
            check_literal_text(str(item))
        return items

    def number(self, name: str) -> int | float | None:
        if self.values.get(name) is None:
            return None
        number = self.sql.constant(self.values[name])
        if isinstance(number, bool | str | None):
            raise NotTranslatableError(f"its {name} is not a number")
        return number

    def flag(self, name: str, default: bool) -> bool:
        value = self.values.get(name, default)
        if not isinstance(value, bool):
            raise NotTranslatableError(f"its {name} is not true or false")
        return value

    def refuse(self, *names: str) -> None:
        for name in names:
            if self.values.get(name):
                raise NotTranslatableError(f"a contract has no equivalent of {name}")


def check_literal_text(text: str) -> None:
    if _PLACEHOLDER.search(text):
        raise NotTranslatableError("it has a template, which only dbt can fill in")


def not_null(column: Identifier) -> TranslatedRule:
    return TranslatedRule(column, f"{quote_name(column)} IS NULL", required=True)


def _value_set(arguments: DbtArguments, name: str, quote: str) -> tuple[list[Any], str]:
    """Returns the values, with None for each that is not a literal, and the SQL condition for being one of them."""
    listed = [value for value in arguments.listed(name) if value is not None]
    if not listed:
        raise NotTranslatableError(f"its {name} is not a list of values")
    if arguments.flag(quote, True):
        values: list[Any] = list(map(str, listed))
        literals = map(quote_text, values)
    else:
        values = list(map(arguments.sql.constant, listed))
        literals = map(arguments.sql.to_duckdb, listed)
    return values, f"{quote_name(arguments.column)} IN ({', '.join(literals)})"


def _in_set(arguments: DbtArguments, name: str, quote: str) -> TranslatedRule:
    values, condition = _value_set(arguments, name, quote)
    check = {"metric": "invalidValues", "arguments": {"validValues": values}, "mustBe": 0}
    quality = {} if None in values else check
    return TranslatedRule(arguments.column, f"NOT {condition}", quality=quality, literals=tuple(values))


def _expect_in_set(arguments: DbtArguments) -> TranslatedRule:
    """Unlike `accepted_values`, the macro joins the values, so a null fails too."""
    return replace(_in_set(arguments, "value_set", "quote_values"), also_not_null=True)


def _not_in_set(arguments: DbtArguments, name: str, quote: str) -> TranslatedRule:
    values, condition = _value_set(arguments, name, quote)
    return TranslatedRule(arguments.column, condition, literals=tuple(values))


def _between(arguments: DbtArguments, inclusive: bool) -> TranslatedRule:
    column = arguments.column
    options = {}
    failing = []
    for name, key, operator in (("min_value", "minimum", "<"), ("max_value", "maximum", ">")):
        if (limit := arguments.values.get(name)) is not None:
            options[key if inclusive else f"exclusive{key.title()}"] = arguments.sql.constant(limit)
            comparison = operator if inclusive else f"{operator}="
            failing.append(f"{quote_name(column)} {comparison} {arguments.sql.to_duckdb(limit)}")
    if not failing:
        raise NotTranslatableError("it has no min_value or max_value")
    limits = tuple(options.values())
    are_literals = not any(isinstance(limit, bool | None) for limit in limits)
    return TranslatedRule(
        column, " OR ".join(failing), options=options if are_literals else {}, literals=limits
    )


def _length(column: Identifier, shortest: float | None, longest: float | None) -> TranslatedRule:
    limits = [("minLength", "<", shortest), ("maxLength", ">", longest)]
    given = [(key, operator, limit) for key, operator, limit in limits if limit is not None]
    if not given or not all(isinstance(limit, int) and 0 <= limit < 2**31 for *_, limit in given):
        raise NotTranslatableError("it gives no length as a whole number")
    failing = " OR ".join(f"length({quote_name(column)}) {operator} {limit}" for _, operator, limit in given)
    return TranslatedRule(column, failing, options={key: limit for key, _, limit in given})


def _length_between(arguments: DbtArguments) -> TranslatedRule:
    step = int(arguments.flag("strictly", False))
    shortest, longest = arguments.number("min_value"), arguments.number("max_value")
    return _length(
        arguments.column,
        None if shortest is None else shortest + step,
        None if longest is None else longest - step,
    )


def _matching(column: Identifier, pattern: str) -> TranslatedRule:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error:
        raise NotTranslatableError("its pattern is not in RE2 syntax") from None
    failing = f"NOT regexp_matches({quote_name(column)}, {quote_text(pattern)})"
    return TranslatedRule(column, failing, options={"pattern": pattern})


def _match_regex(arguments: DbtArguments) -> TranslatedRule:
    flags = arguments.values.get("flags") or ""
    if flags not in ("", "i"):
        raise NotTranslatableError(f"a contract has no equivalent of the flags {flags}")
    pattern = str(arguments.required("regex"))
    # The macro puts the pattern in a string literal, whose escapes the engine reads.
    if not arguments.flag("is_raw", False):
        pattern = str(arguments.sql.constant(f"'{pattern}'") or pattern)
    return _matching(arguments.column, f"(?i){pattern}" if flags else pattern)


def _not_empty(arguments: DbtArguments) -> TranslatedRule:
    if arguments.flag("trim_whitespace", True):
        return _matching(arguments.column, "[^ ]")
    return _length(arguments.column, 1, None)


def _unique_together(arguments: DbtArguments, name: str) -> TranslatedRule:
    return TranslatedRule(key=tuple(arguments.resolve(str(column)) for column in arguments.listed(name)))


def _expression_is_true(arguments: DbtArguments) -> TranslatedRule:
    expression = f"{arguments.values.get('column_name') or ''} {arguments.required('expression')}"
    return TranslatedRule(failing=f"NOT {arguments.sql.to_duckdb(expression)}")


def _not_null_proportion(arguments: DbtArguments) -> TranslatedRule:
    arguments.refuse("group_by_columns")
    at_least = arguments.number("at_least")
    if at_least is None or arguments.number("at_most") not in (None, 1):
        raise NotTranslatableError("a contract can only limit the share of nulls from above")
    percent = float(100 - 100 * Decimal(str(at_least)))
    check = {"metric": "nullValues", "mustBeLessOrEqualTo": percent, "unit": "percent"}
    return TranslatedRule(arguments.column, quality=check)


def _row_count_between(arguments: DbtArguments) -> TranslatedRule:
    arguments.refuse("group_by")
    low, high = arguments.number("min_value"), arguments.number("max_value")
    strictly = arguments.flag("strictly", False)
    if low is not None and high is not None:
        step = -0.5 if strictly else 0.5  # no count is at an end, so all tools agree on what is between
        limit: Json = {"mustBeBetween": [low - step, high + step]}
    elif low is not None:
        limit = {"mustBeGreaterThan" if strictly else "mustBeGreaterOrEqualTo": low}
    elif high is not None:
        limit = {"mustBeLessThan" if strictly else "mustBeLessOrEqualTo": high}
    else:
        raise NotTranslatableError("it has no min_value or max_value")
    return TranslatedRule(quality={"metric": "rowCount", **limit})


def _row_count_equal(arguments: DbtArguments) -> TranslatedRule:
    arguments.refuse("group_by")
    arguments.required("value")
    return TranslatedRule(quality={"metric": "rowCount", "mustBe": arguments.number("value")})


_CORE: dict[str, Callable[[DbtArguments], TranslatedRule]] = {
    "not_null": lambda arguments: not_null(arguments.column),
    "unique": lambda arguments: TranslatedRule(key=(arguments.column,)),
    "accepted_values": lambda arguments: _in_set(arguments, "values", "quote"),
}
_UTILS: dict[str, Callable[[DbtArguments], TranslatedRule]] = {
    "accepted_range": lambda arguments: _between(arguments, arguments.flag("inclusive", True)),
    "expression_is_true": _expression_is_true,
    "not_accepted_values": lambda arguments: _not_in_set(arguments, "values", "quote"),
    "not_empty_string": _not_empty,
    "not_null_proportion": _not_null_proportion,
    "unique_combination_of_columns": lambda arguments: _unique_together(arguments, "combination_of_columns"),
}
_EXPECTATIONS: dict[str, Callable[[DbtArguments], TranslatedRule]] = {
    "expect_column_values_to_not_be_null": _CORE["not_null"],
    "expect_column_values_to_be_unique": _CORE["unique"],
    "expect_column_values_to_be_in_set": _expect_in_set,
    "expect_column_values_to_not_be_in_set": lambda arguments: _not_in_set(
        arguments, "value_set", "quote_values"
    ),
    "expect_column_values_to_be_between": lambda arguments: _between(
        arguments, not arguments.flag("strictly", False)
    ),
    "expect_column_values_to_match_regex": _match_regex,
    "expect_column_value_lengths_to_be_between": _length_between,
    "expect_column_value_lengths_to_equal": lambda arguments: _length(
        arguments.column, arguments.number("value"), arguments.number("value")
    ),
    "expect_compound_columns_to_be_unique": lambda arguments: _unique_together(arguments, "column_list"),
    "expect_table_row_count_to_be_between": _row_count_between,
    "expect_table_row_count_to_equal": _row_count_equal,
}
_PACKAGES = {None: _CORE, "dbt": _CORE, "dbt_utils": _UTILS, "dbt_expectations": _EXPECTATIONS}


def translate(package: str | None, name: str, arguments: DbtArguments) -> TranslatedRule:
    translator = _PACKAGES.get(package, {}).get(name)
    if translator is None:
        raise NotTranslatableError(f"Lakepact has no rule for {'.'.join(filter(None, (package, name)))}")
    return translator(arguments)
