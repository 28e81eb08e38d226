"""Measures rows column by column: the counts and the bounds that a manifest entry records, and a checksum."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakepact_common.json_types import Json
from lakepact_iceberg.scan import parquet
from lakepact_iceberg.scan.projection import stored_form
from lakepact_iceberg.scan.scanner import Batch


@dataclass(slots=True)
class ColumnMetrics:
    """One column's metrics, none of which depends on the order of the rows."""

    values: int = 0  # with nulls and NaN
    nulls: int = 0
    nans: int = 0
    lower: Any = None  # without NaN
    upper: Any = None
    checksum: int = 0  # the sum of the values' bits or, if their size varies, of their lengths

    def merge(self, other: "ColumnMetrics") -> None:
        self.values += other.values
        self.nulls += other.nulls
        self.nans += other.nans
        self.checksum = (self.checksum + other.checksum) % 2**64
        if other.lower is not None:
            self.lower = other.lower if self.lower is None else min(self.lower, other.lower)
            self.upper = other.upper if self.upper is None else max(self.upper, other.upper)


class Metrics:
    def __init__(self, fields: list[Json]) -> None:
        self._fields = fields
        self.rows = 0
        self.columns: dict[int, ColumnMetrics] = {}  # by field id, at any depth

    def measuring(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yields the batches unchanged, and adds each one to the metrics."""
        for length, arrays in batches:
            self.add(length, arrays)
            yield length, arrays

    def add_all(self, batches: Iterable[Batch]) -> None:
        for _ in self.measuring(batches):
            pass

    def add(self, length: int, arrays: list[Any]) -> None:
        if length:
            self.rows += length
            for field, array in zip(self._fields, arrays, strict=True):
                self._add(field["id"], field["type"], array)

    def merge(self, other: "Metrics") -> None:
        self.rows += other.rows
        for field_id, column in other.columns.items():
            self.columns.setdefault(field_id, ColumnMetrics()).merge(column)

    def _add(self, field_id: int, iceberg_type: Any, array: Any) -> None:
        metrics = ColumnMetrics(len(array), array.null_count)
        if isinstance(iceberg_type, str):
            _measure(metrics, stored_form(array))
        elif iceberg_type["type"] == "struct":
            for member, values in zip(iceberg_type["fields"], array.flatten(), strict=True):
                self._add(member["id"], member["type"], values)
        elif iceberg_type["type"] == "list":
            self._add(iceberg_type["element-id"], iceberg_type["element"], parquet.elements(array))
        else:
            keys, items = parquet.elements(array).flatten()
            self._add(iceberg_type["key-id"], iceberg_type["key"], keys)
            self._add(iceberg_type["value-id"], iceberg_type["value"], items)
        self.columns.setdefault(field_id, ColumnMetrics()).merge(metrics)


def _measure(metrics: ColumnMetrics, array: Any) -> None:
    arrow_type = array.type
    summed = None
    if pa.types.is_floating(arrow_type):
        is_nan = pc.is_nan(array)
        metrics.nans = is_nan.true_count
        if metrics.nans:
            array = array.filter(pc.invert(is_nan))
        summed = array.view(pa.int32() if arrow_type.bit_width == 32 else pa.int64())
    elif pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        summed = array
    elif not pa.types.is_decimal(arrow_type):
        summed = pc.binary_length(array)
    bounds = pc.min_max(array)
    metrics.lower, metrics.upper = bounds[0].as_py(), bounds[1].as_py()
    if summed is not None:
        metrics.checksum = pc.sum(summed).as_py() or 0
