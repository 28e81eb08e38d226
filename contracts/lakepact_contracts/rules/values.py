"""The rules on a column's values. See `ValueRule` for what each method does."""

from __future__ import annotations

import math
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar

from lakepact_contracts.model import ColumnPromise, ValuePromise
from lakepact_contracts.rules import formats
from lakepact_contracts.rules.base import Proof, ValueRule
from lakepact_contracts.rules.registry import register
from lakepact_contracts.rules.sql_text import SqlColumn, quote_text
from lakepact_iceberg.metadata.literals import literal
from lakepact_iceberg.metadata.values import FLOATS, ROUNDING_ERROR

if TYPE_CHECKING:
    from lakepact_contracts.rules.column_values import ColumnValues, Mask

_MAX_LISTED = 10  # arguments that a message shows
_OWN_FORMATS = {"int": "i32", "long": "i64", "float": "f32"}


@register
class NullValues(ValueRule):
    name = "null-values"
    nulls_fail = True

    def describe(self, promise: ValuePromise) -> str:
        return "nulls"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return values.constant(False)

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return "false"

    def only_nulls_fail(self, arguments: list[Any]) -> bool:
        return True


@register
class MissingValues(ValueRule):
    """The arguments are markers, such as "N/A", that count as null."""

    name = "missing-values"
    nulls_fail = True

    def describe(self, promise: ValuePromise) -> str:
        return (
            f"missing values (null, {_list_arguments(promise)})"
            if promise.arguments
            else "missing values (null)"
        )

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return values.is_in(arguments)

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return column.is_in(arguments)

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        markers = []
        for text in promise.arguments:
            with suppress(ValueError):  # "N/A" cannot occur in a column of numbers
                markers.append(literal(text, iceberg_type, promise.timezone))
        return markers

    def only_nulls_fail(self, arguments: list[Any]) -> bool:
        return not arguments

    def prove_from_bounds(self, lower: Any, upper: Any, promise: ValuePromise, arguments: list[Any]) -> Proof:
        return Proof.UNKNOWN if any(lower <= marker <= upper for marker in arguments) else Proof.NONE_FAIL

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        return set(new.arguments) >= set(old.arguments)


@register
class ValueNotAllowed(ValueRule):
    """The arguments are the allowed values."""

    name = "value-not-allowed"

    def describe(self, promise: ValuePromise) -> str:
        return f"values other than {_list_arguments(promise)}"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return ~values.is_in(arguments)

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return f"NOT {column.is_in(arguments)}" if arguments else f"{column} IS NOT NULL"

    def prove_from_bounds(self, lower: Any, upper: Any, promise: ValuePromise, arguments: list[Any]) -> Proof:
        return Proof.NONE_FAIL if lower == upper and lower in arguments else Proof.UNKNOWN

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        return set(new.arguments) <= set(old.arguments)


class _LimitRule(ValueRule):
    """A rule whose one argument is a minimum or a maximum. NaN fails both."""

    is_minimum: ClassVar[bool]

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        if self.is_minimum:
            return values.is_below(arguments[0], inclusive=promise.exclusive) | values.is_nan()
        return ~values.is_below(arguments[0], inclusive=not promise.exclusive)

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        operator = ("<" if self.is_minimum else ">") + ("=" if promise.exclusive else "")
        comparison = f"{column} {operator} {column.literal(arguments[0])}"
        return f"{comparison} OR isnan({column})" if column.iceberg_type in FLOATS else comparison

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        # If the contract gives no type, the limits are compared as numbers, or else as times.
        for iceberg_type in column.types or ("decimal", "timestamptz"):
            try:
                (new_limit,) = self.typed_arguments(new, iceberg_type)
                (old_limit,) = self.typed_arguments(old, iceberg_type)
            except ValueError:
                continue
            if new_limit == old_limit:
                return new.exclusive or not old.exclusive
            return bool(new_limit > old_limit) == self.is_minimum
        return False


class _RangeRule(_LimitRule):
    """A limit on the value itself."""

    def prove_from_bounds(self, lower: Any, upper: Any, promise: ValuePromise, arguments: list[Any]) -> Proof:
        def passes(value: Any) -> bool:
            smaller, larger = (arguments[0], value) if self.is_minimum else (value, arguments[0])
            return bool(smaller < larger if promise.exclusive else smaller <= larger)

        worst, best = (lower, upper) if self.is_minimum else (upper, lower)
        if not passes(best):
            return Proof.ALL_FAIL
        return Proof.NONE_FAIL if passes(worst) else Proof.UNKNOWN


@register
class ValueTooSmall(_RangeRule):
    name = "value-too-small"
    is_minimum = True

    def describe(self, promise: ValuePromise) -> str:
        return f"values {'at or ' if promise.exclusive else ''}below {promise.arguments[0]}"


@register
class ValueTooLarge(_RangeRule):
    name = "value-too-large"
    is_minimum = False

    def describe(self, promise: ValuePromise) -> str:
        return f"values {'at or ' if promise.exclusive else ''}above {promise.arguments[0]}"


class _LengthRule(_LimitRule):
    """A limit on the length of a string, a binary value or a list."""

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return super().failing(values.lengths(), promise, arguments)

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return super().sql_condition(column.length(), promise, arguments)

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        if iceberg_type not in ("string", "binary", "list"):
            raise ValueError(f"a length does not apply to type {iceberg_type}")
        return [int(promise.arguments[0])]


@register
class ValueTooShort(_LengthRule):
    name = "value-too-short"
    is_minimum = True

    def describe(self, promise: ValuePromise) -> str:
        return f"values shorter than {promise.arguments[0]}"


@register
class ValueTooLong(_LengthRule):
    name = "value-too-long"
    is_minimum = False

    def describe(self, promise: ValuePromise) -> str:
        return f"values longer than {promise.arguments[0]}"


@register
class PatternMismatch(ValueRule):
    """The argument is an RE2 pattern, which may match anywhere in the value."""

    name = "pattern-mismatch"

    def describe(self, promise: ValuePromise) -> str:
        return f"values that do not match {promise.arguments[0]}"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return ~values.matches(arguments[0])

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return f"NOT regexp_matches({column}, {column.literal(arguments[0])})"

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        if iceberg_type != "string":
            raise ValueError(f"a pattern does not apply to type {iceberg_type}")
        return list(promise.arguments)


@register
class FormatMismatch(ValueRule):
    """The argument is a format for text. A column of another type, such as `uuid` or `date`, has no spelling."""

    name = "format-mismatch"

    def describe(self, promise: ValuePromise) -> str:
        return f"values that are not in the format {promise.arguments[0]}"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return ~values.matches(arguments[0])

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return f"NOT regexp_matches({column}, {column.literal(arguments[0])})"

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        return [formats.pattern(promise.arguments[0])] if iceberg_type == "string" else []

    def only_nulls_fail(self, arguments: list[Any]) -> bool:
        return not arguments


@register
class ValueOutOfRange(ValueRule):
    """The argument is a format for numbers, such as `u8`. Only `f32` holds NaN and the infinities."""

    name = "value-out-of-range"

    def describe(self, promise: ValuePromise) -> str:
        return f"values outside the range of {promise.arguments[0]}"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        inside = ~(
            values.is_below(arguments[0], inclusive=False) | ~values.is_below(arguments[1], inclusive=True)
        )
        return ~(inside | ~values.is_finite()) if promise.arguments[0] == "f32" else ~inside

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        outside = f"{column} NOT BETWEEN {column.literal(arguments[0])} AND {column.literal(arguments[1])}"
        return f"{outside} AND isfinite({column})" if promise.arguments[0] == "f32" else outside

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        _require_number("a number's format", iceberg_type)
        low, high = formats.NUMBERS[promise.arguments[0]]
        own_low, own_high = formats.NUMBERS.get(_OWN_FORMATS.get(iceberg_type, ""), (-math.inf, math.inf))
        if low <= own_low and own_high <= high and (iceberg_type != "float" or promise.arguments[0] == "f32"):
            return []
        return [float(limit) if iceberg_type in FLOATS else Decimal(limit) for limit in (low, high)]

    def only_nulls_fail(self, arguments: list[Any]) -> bool:
        return not arguments

    def prove_from_bounds(self, lower: Any, upper: Any, promise: ValuePromise, arguments: list[Any]) -> Proof:
        return Proof.NONE_FAIL if arguments[0] <= lower and upper <= arguments[1] else Proof.UNKNOWN

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        (new_low, new_high), (low, high) = (formats.NUMBERS[promise.arguments[0]] for promise in (new, old))
        return bool(low <= new_low and new_high <= high)


@register
class NotAMultiple(ValueRule):
    """A float or a double passes if it is within rounding error of a multiple, as 0.3 is of 0.1."""

    name = "not-a-multiple"

    def describe(self, promise: ValuePromise) -> str:
        return f"values that are not multiples of {promise.arguments[0]}"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return ~(values.is_multiple_of(arguments[0])) | ~values.is_finite()

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        step = f"{arguments[0]:f}"
        if column.iceberg_type not in FLOATS:
            return f"{column} % {step} <> 0"
        value = f"{column}::DOUBLE"
        error = f"abs({value} - round({value} / {step}) * {step})"
        return f"NOT isfinite({column}) OR {error} > abs({value}) * {ROUNDING_ERROR[column.iceberg_type]!r}"

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        _require_number("multipleOf", iceberg_type)
        return [literal(promise.arguments[0], "decimal")]

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        new_step, old_step = (Fraction(literal(promise.arguments[0], "decimal")) for promise in (new, old))
        return bool(new_step % old_step == 0)


@register
class RepeatedItems(ValueRule):
    """As in JSON Schema, two nulls in a list are a repeat."""

    name = "repeated-items"

    def describe(self, promise: ValuePromise) -> str:
        return "lists with a repeated item"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return values.has_repeated_items()

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        has_null = f"(list_count({column}) < length({column}))::INTEGER"
        return f"list_unique({column}) + {has_null} < length({column})"

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        if iceberg_type != "list":
            raise ValueError(f"uniqueItems does not apply to type {iceberg_type}")
        return []


class _MemberCountRule(_LimitRule):
    """A limit on the keys of a map or of JSON text, or on the members of a struct that are not null."""

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return super().failing(values.member_counts(), promise, arguments)

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return f"{column} IS NOT NULL AND {super().sql_condition(column.member_names().length(), promise, arguments)}"

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        _require_object("a number of properties", iceberg_type)
        return [int(promise.arguments[0])]

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        return (int(new.arguments[0]) > int(old.arguments[0])) == self.is_minimum


@register
class TooFewProperties(_MemberCountRule):
    name = "too-few-properties"
    is_minimum = True

    def describe(self, promise: ValuePromise) -> str:
        return f"objects with fewer than {promise.arguments[0]} properties"


@register
class TooManyProperties(_MemberCountRule):
    name = "too-many-properties"
    is_minimum = False

    def describe(self, promise: ValuePromise) -> str:
        return f"objects with more than {promise.arguments[0]} properties"


@register
class PropertyMissing(ValueRule):
    """The argument is a key that a map or JSON text must have. A described struct's members are columns instead."""

    name = "property-missing"

    def describe(self, promise: ValuePromise) -> str:
        return f"objects without the property {promise.arguments[0]!r}"

    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        return ~values.has_member(arguments[0])

    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        return (
            f"{column} IS NOT NULL AND NOT list_contains({column.member_names()}, {quote_text(arguments[0])})"
        )

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        _require_object("a required property", iceberg_type)
        return list(promise.arguments)


def _require_object(subject: str, iceberg_type: str) -> None:
    if iceberg_type not in ("struct", "map", "string"):
        raise ValueError(f"{subject} does not apply to type {iceberg_type}")


def _require_number(subject: str, iceberg_type: str) -> None:
    if iceberg_type not in ("int", "long", *FLOATS) and not iceberg_type.startswith("decimal"):
        raise ValueError(f"{subject} does not apply to type {iceberg_type}")


def _list_arguments(promise: ValuePromise) -> str:
    listed = ", ".join(map(repr, promise.arguments[:_MAX_LISTED]))
    return f"{listed}, ..." if len(promise.arguments) > _MAX_LISTED else listed
