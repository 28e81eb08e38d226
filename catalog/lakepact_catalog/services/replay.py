"""Moves the rows of a quarantine that now pass its table's contracts back to the table."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit import quarantine_table
from lakepact_catalog.commit.operations import InternalUpdate
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.commit.quarantine_table import Layout
from lakepact_catalog.model import table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.data_work import data_work
from lakepact_catalog.store import contracts, table_history
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import ConflictError
from lakepact_common.json_types import Json
from lakepact_common.models import RequestModel, ResponseModel, ShortStr
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import lifecycle
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.model import TablePromises, ValuePromise
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.stores import deleted_on_error
from lakepact_iceberg.metadata.table import Table

if TYPE_CHECKING:
    from lakepact_iceberg.scan.changes import FileRows

MAX_ROWS = 5_000_000  # in one replay; it takes whole files, so it may pass this by one


class QuarantineReplayRequest(RequestModel):
    dry_run: bool = False
    if_plan: ShortStr | None = None
    """The `plan_id` of a dry run. The replay is refused if it would move other rows than that one counted."""


class QuarantineReplayResult(ResponseModel):
    quarantine: str
    rows_replayed: int
    rows_left: int
    more: bool
    """True if the replay stopped at its limit, and some of the rows that are left may pass too."""
    plan_id: str
    """Names the rows that pass. Failing rows that arrive later do not change it."""


@dataclass(frozen=True)
class ReplayService:
    log: EventLog
    resolver: NameResolver
    tables: TableStore
    pipeline: CommitPipeline
    checker: DataChecker

    def replay(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: QuarantineReplayRequest
    ) -> QuarantineReplayResult:
        """The rows leave the quarantine in the transaction that appends them, so none is replayed twice."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        source = self.resolver.table(caller, warehouse, name, "write", "table")
        held_name = quarantine_table.name_for(source.name)
        held = self.tables.lookup(warehouse, held_name)
        if held and not table_ids.is_quarantine(held.id):
            raise ConflictError(
                f"{format_name(held_name)} is not the quarantine of {format_name(source.name)}"
            )
        if held is None or not quarantine_table.belongs_to(held, source.id):
            return QuarantineReplayResult(
                quarantine=format_name(held_name),
                rows_replayed=0,
                rows_left=0,
                more=False,
                plan_id=_plan_id([], request),
            )
        with data_work("The rows cannot be replayed") as budget:
            return self._replay(caller, warehouse, source, held, request, budget)

    def _replay(
        self,
        caller: Caller,
        warehouse: Warehouse,
        source: TableRecord,
        held: TableRecord,
        request: QuarantineReplayRequest,
        budget: Budget,
    ) -> QuarantineReplayResult:
        from lakepact_contracts.checks import row_filter
        from lakepact_iceberg.scan.changes import RowsOnlyIn
        from lakepact_iceberg.write import copying, overwrite
        from lakepact_iceberg.write.partitioned import PartitionedWriter
        from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

        table = self.tables.metadata_file(warehouse, source).table
        file = self.tables.metadata_file(warehouse, held)
        if (layout := Layout.of(table, file.table, file.location)) is None:
            raise ConflictError(
                f"The columns of {format_name(source.name)} have been replaced since these rows were quarantined. "
                "Move the rows with an engine."
            )
        quarantine = layout.build([], int(self.log.clock() * 1000))
        copying.check_supported(table)
        copying.check_supported(quarantine)
        source_reader, held_reader = (
            self.tables.file_reader(warehouse, record.id) for record in (source, held)
        )
        side = RowsOnlyIn(
            self.checker.snapshot_files(held_reader, quarantine, budget, None), None, exact=True
        )
        bounds = row_filter.zero_tolerance(self._promises(warehouse, source, table), quarantine)
        splits = list(row_filter.with_passing_rows(side, bounds, MAX_ROWS))
        replayed = sum(passing.count for passing, _ in splits)
        result = QuarantineReplayResult(
            quarantine=format_name(held.name),
            rows_replayed=replayed,
            rows_left=side.count - replayed,
            more=replayed >= MAX_ROWS,
            plan_id=_plan_id((passing for passing, _ in splits), request),
        )
        if request.dry_run or not replayed:
            return result
        source_writer = SnapshotWriter(warehouse.store, table)
        held_writer = SnapshotWriter(warehouse.store, quarantine, source_writer.written)
        with deleted_on_error(warehouse.store, source_writer.written):
            partitioned = PartitionedWriter(source_writer)
            for passing, _ in splits:
                for positions, arrays in side.read(passing, table.schema["fields"]):
                    partitioned.add(len(positions), arrays)
            appended = partitioned.finish()
            copies = (copying.copy_rows(held_writer, side.scanner, rest) for _, rest in splits if rest.count)
            kept = list(filter(None, copies))
            emptied = [passing.file for passing, _ in splits]
            now = self.log.clock()

            def append(current: Table) -> list[Json]:
                return overwrite.updates(source_writer, source_reader, current, appended, [], now)

            def remove(current: Table) -> list[Json]:
                if current.schema != file.table.schema:
                    raise ConflictError("The quarantine's columns changed meanwhile. Try again.")
                following = Table(
                    current.metadata
                    | {key: quarantine.metadata[key] for key in ("schemas", "current-schema-id")}
                )
                return layout.updates + overwrite.updates(
                    held_writer, held_reader, following, kept, emptied, now
                )

            operations = [
                InternalUpdate(source.name, source.id, append, "replayed"),
                InternalUpdate(held.name, held.id, remove, "replayed"),
            ]
            self.pipeline.commit(caller, warehouse, operations)
        return result

    def _promises(self, warehouse: Warehouse, record: TableRecord, table: Table) -> list[TablePromises]:
        """Returns the binding promises, and more for the table's required columns and for the rows' age."""
        with self.log.database.read() as connection:
            governing = contracts.governing(connection, warehouse, record.name)
            rebuilt = table_history.latest(connection, record.id, "rebuilt")
        states = [lifecycle.as_of(stored.state, self.log.clock()) for stored in governing]
        versions = (contract for state in states if state.binding for contract in state.contracts)
        implied = [
            ValuePromise("null-values", column.path) for column in table.columns.values() if column.required
        ]
        if rebuilt:  # it has loaded the earlier rows again, into the table or into the quarantine
            since = datetime.fromtimestamp(int(rebuilt.at * 1000) / 1000, UTC).isoformat()
            implied.append(ValuePromise("value-too-small", (quarantine_table.TIME_COLUMN,), (since,)))
        return [
            *filter(None, (contract.table(record.name) for contract in versions)),
            TablePromises(record.name, "", values=tuple(implied)),
        ]


def _plan_id(passing: Iterable["FileRows"], request: QuarantineReplayRequest) -> str:
    """Returns a digest of the rows' files and positions. It raises if the request names another."""
    digest = hashlib.sha256()
    for rows in sorted(passing, key=lambda rows: rows.file.path):
        digest.update(rows.file.path.encode() + rows.skipped.to_array().tobytes())
    plan_id = digest.hexdigest()[:12]
    if request.if_plan not in (None, plan_id):
        raise ConflictError(
            "The rows that pass have changed since that preview, so nothing was replayed.",
            "StaleStateException",
        )
    return plan_id
