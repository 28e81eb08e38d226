"""Copies a table's rows to a local file, for a process that has neither a network nor credentials."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from lakepact_common.names import fold_case
from lakepact_contracts import alterations
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


def as_promised(table: Table, promises: TablePromises | None) -> Table:
    """Rules have the contract's names for the columns, which the table may not have yet."""
    return alterations.made(table, promises) if promises and promises.renames else table


def export(
    snapshot: SnapshotFiles,
    columns: set[str] | None,
    file: Path,
    named: Table | None = None,
    transform: Callable[[Any], Any] | None = None,
) -> Generator[int, None, None]:
    """Copies the live rows, with the top-level columns of these folded names, or with all.

    Yields the running row count after each batch. The file is valid whenever the generator is closed. `named` is
    the table with other names for its columns. `transform` is applied to each Arrow batch, and keeps its schema.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    from lakepact_iceberg.scan import projection, scanner

    fields = [
        field
        for field in (named or snapshot.table).schema["fields"]
        if (columns is None or fold_case(field["name"]) in columns)
        and not projection.is_opaque(field["type"])
    ]
    if not fields:
        raise InconclusiveError("the table has none of the columns")
    schema = pa.schema(
        [(field["name"], projection.arrow_type(field["type"], for_sql=True)) for field in fields]
    )
    reader = scanner.Scanner(snapshot.store, snapshot.table, snapshot.budget)
    rows = 0
    with pq.ParquetWriter(file, schema) as writer:
        for data_file in reader.ahead(snapshot.data_files(), lambda data_file: data_file, fields):
            for _, arrays in reader.live(data_file, fields, snapshot.deletes.for_file(data_file)):
                columns_in_file = [
                    array.cast(arrow_type) for array, arrow_type in zip(arrays, schema.types, strict=True)
                ]
                batch = pa.record_batch(columns_in_file, schema)
                batch = transform(batch) if transform else batch
                writer.write_batch(batch)
                rows += batch.num_rows
                yield rows
