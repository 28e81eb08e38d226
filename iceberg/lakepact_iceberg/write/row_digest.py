"""Compares rows that another engine wrote with those that it was given, and tells whether they are sorted.

Both use DuckDB's sort keys, which encode any row as bytes that compare as the row does.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from lakepact_iceberg.scan import parquet
from lakepact_iceberg.scan.projection import stored_form


class RowEncoder:
    def __init__(self) -> None:
        self._connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})

    def close(self) -> None:
        self._connection.close()

    def digest(self, arrays: list[Any]) -> int:
        """Returns the sum of a hash of each whole row. Neither the rows' order nor their batches affect a total."""
        key = _sort_key(["ASC NULLS FIRST"] * len(arrays))
        rows = self._relation(map(_exact_form, arrays))
        ((total,),) = rows.aggregate(f"sum(md5_number_lower({key}))").fetchall()
        return int(total or 0)

    def sorted_range(self, keys: list[Any], directions: Sequence[str]) -> list[bytes] | None:
        """Returns the sort keys of the first row and the last, or None if the rows are out of order.

        `directions` are SQL, such as `DESC NULLS LAST`.
        """
        encoded = self._relation(keys).project(_sort_key(directions)).to_arrow_table()[0]
        if pc.any(pc.greater(encoded[:-1], encoded[1:])).as_py():
            return None
        return [*encoded[:1].to_pylist(), *encoded[-1:].to_pylist()]

    def _relation(self, arrays: Iterable[Any]) -> duckdb.DuckDBPyRelation:
        return self._connection.from_arrow(
            pa.table({f"c{index}": array for index, array in enumerate(arrays)})
        )


def _sort_key(directions: Sequence[str]) -> str:
    parts = (f"c{index}, '{direction}'" for index, direction in enumerate(directions))
    return f"create_sort_key({', '.join(parts)})"


def _exact_form(array: Any) -> Any:
    """Converts values to integers and bytes, which DuckDB leaves as they are. It takes -0.0 for 0.0."""
    arrow_type = array.type
    if pa.types.is_struct(arrow_type):
        members = list(map(_exact_form, array.flatten()))
        names = [f"m{index}" for index in range(len(members))]
        return pa.StructArray.from_arrays(members, names, mask=array.is_null())
    if pa.types.is_nested(arrow_type):
        elements = _exact_form(parquet.elements(array))
        return pa.ListArray.from_arrays(parquet.offsets(array), elements, mask=array.is_null())
    if pa.types.is_floating(arrow_type):
        widened = array.cast(pa.float64())
        return pc.if_else(pc.is_nan(widened), math.nan, widened).view(pa.int64())  # Java writes only one NaN
    if pa.types.is_large_string(arrow_type):
        return array.view(pa.large_binary())
    return stored_form(array)
