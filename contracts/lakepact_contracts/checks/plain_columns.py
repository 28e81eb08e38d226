"""Reads columns that have one value in each row, such as those of a key, as an Arrow table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakepact_common.json_types import Json
from lakepact_contracts.rules.column_values import as_group_key
from lakepact_iceberg.io.budget import Budget, InconclusiveError
from lakepact_iceberg.metadata.schemas import column_ancestors
from lakepact_iceberg.metadata.table import Column, Table
from lakepact_iceberg.scan import projection
from lakepact_iceberg.scan.changes import RowsOnlyIn

_JOIN_ROWS = 1 << 20


class PlainColumns:
    """The values are in the form of `as_group_key`."""

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.repeated or projection.is_opaque(column.type):
                raise InconclusiveError(f"column {column.name!r} does not have one plain value in each row")
        self.columns = columns
        self.names = [f"column_{index}" for index in range(len(columns))]
        self._top_ids = [list(column_ancestors(column, table.columns))[-1].id for column in columns]
        self.fields: list[Json] = [field for field in table.schema["fields"] if field["id"] in self._top_ids]

    def select(self, arrays: Sequence[Any]) -> Any:
        """Takes an array for each of `fields`."""
        by_id = {field["id"]: array for field, array in zip(self.fields, arrays, strict=True)}
        selected = []
        for column, top_id in zip(self.columns, self._top_ids, strict=True):
            array = by_id[top_id]
            for name in column.path[1:]:
                array = pc.struct_field(array, [array.type.get_field_index(name)])
            selected.append(as_group_key(array))
        return pa.table(selected, names=self.names)

    def batches(self, side: RowsOnlyIn) -> Iterator[Any]:
        """Rows with a null in any of the columns are left out."""
        return (
            self.select(arrays).drop_null()
            for rows in side.ahead(self.fields)
            for _, arrays in side.read(rows, self.fields)
        )

    def counted(self, batches: Iterable[Any], budget: Budget) -> Any:
        """Returns each distinct row with its `count_all`."""
        kept = [self.select([pa.array([], projection.arrow_type(field["type"])) for field in self.fields])]
        size = 0
        for batch in batches:
            size += batch.nbytes
            budget.check_memory(2 * size)  # grouping them takes as much again
            kept.append(batch)
        return pa.concat_tables(kept).group_by(self.names, use_threads=False).aggregate([([], "count_all")])

    def among(self, batches: Iterable[Any], keys: Any) -> Iterator[Any]:
        """Keeps the rows that have one of the keys. Each join hashes all the keys, so it gets at least as many rows."""
        pending = []
        rows = 0
        wanted = keys.select(self.names)
        for batch in batches:
            pending.append(batch)
            rows += len(batch)
            if rows >= max(_JOIN_ROWS, len(keys)):
                yield self._matching(pending, wanted)
                pending = []
                rows = 0
        if rows:
            yield self._matching(pending, wanted)

    def _matching(self, batches: list[Any], keys: Any) -> Any:
        return pa.concat_tables(batches).join(keys, self.names, join_type="left semi", use_threads=False)
