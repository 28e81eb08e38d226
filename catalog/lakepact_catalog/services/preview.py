"""Runs a user's query on a local copy of one table, in a process that can reach nothing else."""

import tempfile
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.data_policies import Restriction, mask_value
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_common.errors import BadRequestError, RateLimitedError
from lakepact_common.models import RequestModel, ResponseModel
from lakepact_common.names import Identifier
from lakepact_contracts.checks import local_copy, subprocesses
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import QueryLimits
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.budget import Budget, InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

ROWS_SHOWN = 200
ROWS_READ = 1_000_000
LIMITS = QueryLimits(seconds=10, memory_bytes=256 << 20)
_SLOTS = threading.Semaphore(2)


class PreviewRequest(RequestModel):
    sql: str = Field(min_length=1, max_length=20_000)


class PreviewResult(ResponseModel):
    columns: list[str]
    rows: list[list[str | None]]
    cut: list[list[int]]
    """For each row, the positions of the values that were cut at 300 characters."""
    more_columns: int
    """How many columns were left out."""
    more: bool
    """Whether the result has more rows than these."""
    sample: int | None
    """If the table was too large, how many of its rows the query saw."""
    policies: list[str]
    """The masks and row filters that the query saw the table through."""


@dataclass(frozen=True)
class PreviewService:
    log: EventLog
    resolver: NameResolver
    tables: TableStore
    checker: DataChecker
    usage: UsageRecorder

    def query(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: PreviewRequest
    ) -> PreviewResult:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "read", "table")
        table = self.tables.metadata_file(warehouse, record).table
        self.usage.count(record.id, caller, "loads", self.log.clock())
        files = self.checker.snapshot_files(
            self.tables.file_reader(warehouse, record.id), table, Budget(1 << 30, 10)
        )
        return run(
            files,
            record.name,
            request.sql,
            self.resolver.restrictions.on(caller.principal, warehouse, record),
        )


def run(
    files: SnapshotFiles, name: Identifier, sql: str, restriction: Restriction | None = None
) -> PreviewResult:
    """What the restriction hides never reaches the query's process."""
    if not _SLOTS.acquire(blocking=False):
        raise RateLimitedError("Two previews are running on this server. Try again in a moment.", 2)
    try:
        with tempfile.TemporaryDirectory(prefix="lakepact-preview-") as directory:
            copy = Path(directory, "table.parquet")
            sample = _copy_rows(files, copy, restriction)
            (answer,) = subprocesses.run_queries(copy, name, "t", [sql], LIMITS, ROWS_SHOWN)
    except (MissingFileError, InconclusiveError, UnreadableFileError) as error:
        cause = f"{error} does not exist" if isinstance(error, MissingFileError) else str(error)
        if restriction:  # a file's path can hold partition values
            cause = "its files could not be read within the limits"
        raise BadRequestError(f"The table cannot be previewed, because {cause}") from None
    finally:
        _SLOTS.release()
    if isinstance(answer, str):
        raise BadRequestError(f"The query gave no result: {answer}")
    return PreviewResult(**answer, sample=sample, policies=list(restriction.policies) if restriction else [])


def _copy_rows(files: SnapshotFiles, destination: Path, restriction: Restriction | None) -> int | None:
    """Returns None if the whole table was copied, and otherwise the number of rows that were."""
    copied = 0
    export = local_copy.export(
        files, None, destination, transform=partial(_restricted, restriction) if restriction else None
    )
    try:
        for copied in export:
            if copied >= ROWS_READ:
                return copied
    except InconclusiveError:
        if not copied:
            raise
        return copied
    finally:
        export.close()
    return None


def _restricted(restriction: Restriction, batch: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    for item in restriction.filters:
        if item.values:
            column = batch.column(item.column)
            batch = batch.filter(pc.is_in(column, pa.array(item.values, column.type)))
        else:
            batch = batch.slice(0, 0)
    columns = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        method = restriction.mask_of(field.name)
        if method == "null":
            column = pa.nulls(len(column), field.type)
        elif method:
            column = pa.array([mask_value(method, value) for value in column.to_pylist()], field.type)
        columns.append(column)
    return pa.record_batch(columns, batch.schema)
