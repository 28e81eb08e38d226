"""Runs a user's query on a local copy of one table, in a process that can reach nothing else."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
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
        return run(files, record.name, request.sql)


def run(files: SnapshotFiles, name: Identifier, sql: str) -> PreviewResult:
    if not _SLOTS.acquire(blocking=False):
        raise RateLimitedError("Two previews are running on this server. Try again in a moment.", 2)
    try:
        with tempfile.TemporaryDirectory(prefix="lakepact-preview-") as directory:
            copy = Path(directory, "table.parquet")
            sample = _copy_rows(files, copy)
            (answer,) = subprocesses.run_queries(copy, name, "t", [sql], LIMITS, ROWS_SHOWN)
    except MissingFileError as error:
        raise BadRequestError(f"The table cannot be previewed, because {error} does not exist") from None
    except (InconclusiveError, UnreadableFileError) as error:
        raise BadRequestError(f"The table cannot be previewed, because {error}") from None
    finally:
        _SLOTS.release()
    if isinstance(answer, str):
        raise BadRequestError(f"The query gave no result: {answer}")
    return PreviewResult(**answer, sample=sample)


def _copy_rows(files: SnapshotFiles, destination: Path) -> int | None:
    """Returns None if the whole table was copied, and otherwise the number of rows that were."""
    copied = 0
    export = local_copy.export(files, None, destination)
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
