"""Sorts rows by a table's sort order, in DuckDB, which spills to disk."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lakepact_iceberg.metadata.table import Table
from lakepact_workers.maintenance.context import Skipped

MEMORY_LIMIT_MIB = 256  # above this, DuckDB sorts on disk
_MONOTONIC = ("year", "month", "day", "hour", "truncate")


@dataclass(frozen=True, slots=True)
class SortKey:
    field_index: int  # of the top-level field
    nested_path: tuple[str, ...]  # the struct members below that field
    direction: str  # as SQL


def sort_keys(table: Table) -> list[SortKey]:
    """Translates the table's sort order. Raises `Skipped` if sorting by columns alone cannot keep it."""
    sort_fields = table.sort_order["fields"]
    names = [field["name"] for field in table.schema["fields"]]
    keys = []
    for field in sort_fields:
        transform = field["transform"].lower()
        # For the last key, sorting by a column also sorts by its day or its prefix.
        follows_column = field is sort_fields[-1] and transform.startswith(_MONOTONIC)
        if transform != "identity" and not follows_column:
            raise Skipped(f"The table is sorted by {field['transform']}, which this task cannot keep.")
        top_level, *nested_path = table.columns[field["source-id"]].path
        direction = "DESC" if field["direction"] == "desc" else "ASC"
        nulls = "LAST" if field["null-order"] == "nulls-last" else "FIRST"
        keys.append(SortKey(names.index(top_level), tuple(nested_path), f"{direction} NULLS {nulls}"))
    return keys


def sort(table: Table, rows: Iterator[list[Any]], keys: list[SortKey]) -> Iterator[list[Any]]:
    """Sorts batches of rows.

    DuckDB gets copies of the key columns to sort by, because it changes the values of a key: -0.0 becomes 0.0.
    """
    import duckdb
    import pyarrow as pa

    from lakepact_iceberg.scan.projection import arrow_type

    column_types = [arrow_type(field["type"]) for field in table.schema["fields"]]
    empty_batch = [pa.array([], column_type) for column_type in column_types]
    key_types = [key_column(key, empty_batch).type for key in keys]
    schema = pa.schema((f"c{index}", kind) for index, kind in enumerate([*column_types, *key_types]))
    selected = ", ".join(schema.names[: len(column_types)])
    order_by = ", ".join(f"c{index} {key.direction}" for index, key in enumerate(keys, len(column_types)))
    failures: list[Exception] = []

    def batches() -> Iterator[Any]:
        try:
            for arrays in rows:
                yield pa.record_batch([*arrays, *(key_column(key, arrays) for key in keys)], schema)
        except Exception as error:  # DuckDB would wrap it in an error of its own
            failures.append(error)

    with tempfile.TemporaryDirectory(prefix="lakepact-sort-") as spill_directory:
        config: Any = {
            "threads": 1,
            "memory_limit": f"{MEMORY_LIMIT_MIB}MiB",
            "temp_directory": spill_directory,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=config) as connection:
                connection.execute("SET TimeZone = 'UTC'")
                # Pass a bare stream. DuckDB wraps a reader in Arrow's scanner, which reads ahead without limit.
                stream = pa.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__()
                connection.register("rows", stream)
                query = f'SELECT {selected} FROM "rows" ORDER BY {order_by}'
                for batch in connection.execute(query).to_arrow_reader(8192):
                    yield batch.columns
        except duckdb.Error as error:  # its message may quote a value
            raise Skipped(f"The rows cannot be sorted ({type(error).__name__}).") from None
    if failures:
        raise failures[0]


def key_column(key: SortKey, arrays: list[Any]) -> Any:
    import pyarrow.compute as pc

    from lakepact_iceberg.scan.projection import stored_form

    array = arrays[key.field_index]
    for name in key.nested_path:
        array = pc.struct_field(array, [array.type.get_field_index(name)])
    return stored_form(array)
