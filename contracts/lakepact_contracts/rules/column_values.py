"""Tests the values in an Arrow array against a condition, without rounding integers or decimals."""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from lakepact_iceberg.metadata.values import ROUNDING_ERROR
from lakepact_iceberg.scan import parquet
from lakepact_iceberg.scan.projection import stored_form

_LENGTH_FUNCTIONS = {"string": pc.utf8_length, "binary": pc.binary_length, "list": pc.list_value_length}


def as_group_key(array: Any) -> Any:
    """Arrow cannot group or join by a struct, a list or a map, so those become text."""
    if pa.types.is_nested(array.type):
        return pa.array(
            (None if value is None else repr(value) for value in array.to_pylist()), pa.large_string()
        )
    return as_key(array)


def as_key(array: Any) -> Any:
    """Converts values to a form in which those that SQL takes to be equal have the same bytes."""
    array = stored_form(array)
    if pa.types.is_integer(array.type):
        return array.cast(pa.int64())
    if pa.types.is_floating(array.type):
        array = pc.add(array.cast(pa.float64()), 0.0)  # adding zero turns -0.0 into 0.0
        return pc.if_else(pc.is_nan(array), math.nan, array)
    return array


class Mask:
    """One boolean for each value of a batch. Combine masks with `~` and `|`."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __invert__(self) -> "Mask":
        return Mask(pc.invert(self.array))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(pc.or_(self.array, other.array))


class ColumnValues:
    """A batch of one column's values. What a mask says about a null is ignored.

    `array` has them in the same form as a rule's typed arguments: integers, dates and times are int64, and floats
    are float64.
    """

    def __init__(self, array: Any, iceberg_type: str) -> None:
        self.array = as_key(array)
        self.iceberg_type = iceberg_type

    def lengths(self) -> "ColumnValues":
        return ColumnValues(_LENGTH_FUNCTIONS[self.iceberg_type](self.array), "long")

    def member_counts(self) -> "ColumnValues":
        """Counts the keys of each map or JSON text, or each struct's members that are not null."""
        if self.iceberg_type == "string":
            return ColumnValues(pa.array(map(len, self._json_objects()), pa.int64()), "long")
        if self.iceberg_type == "map":
            offsets = parquet.offsets(self.array)
            return ColumnValues(pc.subtract(offsets[1:], offsets[:-1]), "long")
        present = (member.is_valid().cast(pa.int64()) for member in self.array.flatten())
        return ColumnValues(reduce(pc.add, present, pa.repeat(0, len(self.array))), "long")

    def has_member(self, name: str) -> Mask:
        if self.iceberg_type == "string":
            return Mask(pa.array((name in found for found in self._json_objects()), pa.bool_()))
        if self.iceberg_type == "map":
            if not pa.types.is_string(key_type := self.array.type.key_type) and not pa.types.is_large_string(
                key_type
            ):
                return self.constant(False)
            return Mask(pc.map_lookup(self.array, pa.scalar(name, key_type), "all").is_valid())
        index = self.array.type.get_field_index(name)
        return self.constant(False) if index < 0 else Mask(self.array.field(index).is_valid())

    def _json_objects(self) -> Iterator[dict[str, Any]]:
        """Text that is not a JSON object has no members."""
        for text in self.array.to_pylist():
            try:
                value = orjson.loads(text or "")
            except orjson.JSONDecodeError:
                value = None
            yield value if isinstance(value, dict) else {}

    def constant(self, value: bool) -> Mask:
        return Mask(pa.repeat(value, len(self.array)))

    def is_nan(self) -> Mask:
        return Mask(pc.is_nan(self.array)) if pa.types.is_floating(self.array.type) else self.constant(False)

    def is_finite(self) -> Mask:
        return (
            Mask(pc.is_finite(self.array)) if pa.types.is_floating(self.array.type) else self.constant(True)
        )

    def is_multiple_of(self, step: Decimal) -> Mask:
        if not self._is_exact:
            nearest = pc.multiply(pc.round(pc.divide(self.array, float(step))), float(step))
            allowed = pc.multiply(pc.abs(self.array), ROUNDING_ERROR[self.iceberg_type])
            return Mask(pc.less_equal(pc.abs(pc.subtract(self.array, nearest)), allowed))
        # A whole number is a multiple of the fraction p/q, in its lowest terms, if it is one of p.
        if (multiple := self._rescale(self._unscale(step).numerator)) is None:
            return self.is_in([0])
        rounded = pc.round_to_multiple(self.array, pa.scalar(multiple, self.array.type), "towards_zero")
        return Mask(pc.equal(rounded, self.array))

    def has_repeated_items(self) -> Mask:
        items = parquet.elements(self.array)
        shape = pa.ListArray.from_arrays(parquet.offsets(self.array), pa.nulls(len(items)))
        pairs = pa.table({"row": pc.list_parent_indices(shape), "item": as_group_key(items)})
        counts = pairs.group_by(["row", "item"], use_threads=False).aggregate([([], "count_all")])
        rows = counts["row"].filter(pc.greater(counts["count_all"], 1))
        return Mask(pc.is_in(pa.arange(0, len(self.array)), value_set=rows.combine_chunks()))

    def matches(self, pattern: str) -> Mask:
        return Mask(pc.match_substring_regex(self.array, pattern))

    def is_below(self, limit: Any, inclusive: bool) -> Mask:
        if not self._is_exact:
            compare = pc.less_equal if inclusive else pc.less
            return Mask(compare(self.array, pa.scalar(limit, self.array.type)))
        unscaled = math.floor(self._unscale(limit)) if inclusive else math.ceil(self._unscale(limit)) - 1
        if (largest := self._rescale(unscaled)) is None:
            return self.constant(unscaled > 0)
        return Mask(pc.less_equal(self.array, pa.scalar(largest, self.array.type)))

    def is_in(self, choices: list[Any]) -> Mask:
        if self._is_exact:
            unscaled = map(self._unscale, choices)
            choices = [self._rescale(int(number)) for number in unscaled if number.denominator == 1]
        elif pa.types.is_floating(self.array.type):
            choices = [choice + 0.0 for choice in choices]  # as in `array`, -0.0 becomes 0.0
        if not choices:
            return self.constant(False)
        return Mask(pc.is_in(self.array, value_set=pa.array(choices, self.array.type)))

    @property
    def _is_exact(self) -> bool:
        return bool(pa.types.is_integer(self.array.type) or pa.types.is_decimal(self.array.type))

    def _unscale(self, number: Any) -> Fraction:
        """Expresses a number in units of the column's last digit."""
        return Fraction(number) * Fraction(10 ** getattr(self.array.type, "scale", 0))

    def _rescale(self, unscaled: int) -> Any:
        """Reverses `_unscale`. Returns None if the column's type cannot hold the number."""
        arrow_type = self.array.type
        if pa.types.is_integer(arrow_type):
            return unscaled if -(2**63) <= unscaled < 2**63 else None
        return (
            Decimal(f"{unscaled}e-{arrow_type.scale}") if abs(unscaled) < 10**arrow_type.precision else None
        )
