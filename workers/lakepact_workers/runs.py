"""Records runs. A run's id pins the snapshot of each of its inputs as of one moment, which makes it reproducible."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import orjson
from pydantic import Field
from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from lakepact_catalog.auth.restrictions import Restrictions
from lakepact_catalog.commit.operations import PinSnapshot
from lakepact_catalog.commit.pending import CommitResult
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.model import table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import SUPERUSER
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import dropped_tables, tables
from lakepact_catalog.store.pins import CROCKFORD, PIN_PREFIX, runs, started_at
from lakepact_catalog.store.unverified import VerifiedPoint
from lakepact_common.errors import (
    BadRequestError,
    CatalogError,
    NotFoundError,
    OutcomeUnknownError,
    UnavailableError,
)
from lakepact_common.json_types import Json
from lakepact_common.models import LongStr, RequestModel, ResponseModel, ShortStr, to_datetime
from lakepact_common.names import Identifier, fold_case, format_name
from lakepact_events import types
from lakepact_events.outbox import stream_ends
from lakepact_events.outbox.log import EventLog, UnitOfWork

MAX_BYTES = 1 << 20


class RunOutput(RequestModel):
    table: LongStr
    snapshot_id: int | None = Field(default=None, ge=-(2**63), lt=2**63)


class RunReport(RequestModel):
    """A field that is left out keeps its value."""

    status: Literal["running", "succeeded", "failed"] | None = None
    git_commit: ShortStr | None = None
    parameters: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None
    outputs: list[RunOutput] | None = Field(default=None, max_length=1000)


class RunRecord(ResponseModel):
    id: str
    status: str
    released: bool = False
    trigger: str | None
    reason: str | None
    actor: str
    holder: str = ""
    started_at: datetime
    inputs: list[types.Pin]
    current_names: dict[str, str | None] = {}
    """The current name of each input that has since been renamed or rebuilt, or null if it was dropped."""
    git_commit: str | None = None
    parameters: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    outputs: list[RunOutput] = []


class PinnedRun(NamedTuple):
    """What is needed to choose the runs to release."""

    id: str
    status: str
    holder: str

    @property
    def started_at(self) -> float:
        return started_at(self.id)


@dataclass(frozen=True, slots=True)
class TriggerRun:
    """Says that a trigger requests the run. Its `hook` joins the transaction that starts the run."""

    trigger: str
    reason: str
    holder: str
    hook: Callable[[UnitOfWork, list[CommitResult], str], None]  # its last argument is the run's id
    snapshots: Mapping[Identifier, VerifiedPoint]  # the inputs that are not to be pinned at their heads


@dataclass(frozen=True)
class RunRecorder:
    log: EventLog
    pipeline: CommitPipeline
    restrictions: Restrictions

    def start(
        self,
        caller: Caller,
        warehouse: Warehouse,
        inputs: Sequence[Identifier],
        request: TriggerRun | None = None,
        branches: Mapping[Identifier, str] | None = None,
    ) -> RunRecord:
        """The pins, the run and its event are one commit."""
        run_id = ulid(self.log.clock())

        def save(transaction: UnitOfWork, results: list[CommitResult]) -> None:
            run = RunRecord(
                id=run_id,
                status="requested" if request else "running",
                trigger=request.trigger if request else None,
                reason=request.reason if request else None,
                actor=caller.actor,
                holder=request.holder if request else caller.principal.subject,
                started_at=to_datetime(self.log.clock()),
                inputs=[_pin(result, run_id) for result in results],
            )
            if request:
                request.hook(transaction, results, run_id)
            row = {
                "id": run_id,
                "warehouse_id": warehouse.id,
                "trigger": run.trigger and fold_case(run.trigger),
                "entry_ids": [result.record.id for result in results],
                "document": run.model_dump(mode="json"),
            }
            transaction.connection.execute(insert(runs), row)
            _emit(transaction, "retraining.requested" if request else "run.started", caller, warehouse, run)

        self.restrictions.require_none_on(caller.principal, warehouse, inputs)
        snapshots = request.snapshots if request else {}
        operations = [
            PinSnapshot(name, run_id, branch=(branches or {}).get(name, "main"), at=snapshots.get(name))
            for name in inputs
        ]
        try:
            self.pipeline.commit(caller, warehouse, operations, save)
        except CatalogError as error:
            if warehouse.upstream and not isinstance(error, UnavailableError | OutcomeUnknownError):
                self._remove_pins(caller, warehouse, inputs, run_id)
            raise
        with self.log.database.read() as connection:
            return find(connection, warehouse, run_id)

    def _remove_pins(
        self, caller: Caller, warehouse: Warehouse, inputs: Sequence[Identifier], run_id: str
    ) -> None:
        """An upstream catalog takes the pins one by one, so a run that did not start may have left some."""
        for name in inputs:
            with suppress(CatalogError):
                self.pipeline.commit(caller, warehouse, [PinSnapshot(name, run_id, release=True)])

    def report(self, caller: Caller, warehouse: Warehouse, run_id: str, report: RunReport) -> RunRecord:
        with self.log.transaction() as transaction:
            _update(
                transaction, "run.reported", caller, warehouse, run_id, report.model_dump(exclude_none=True)
            )
            return find(transaction.connection, warehouse, run_id)

    def release(self, caller: Caller, warehouse: Warehouse, run_id: str) -> RunRecord:
        """Lets the pinned snapshots expire, and keeps the record."""
        with self.log.database.read() as connection:
            row = _row(connection, warehouse, run_id)
            operations = [PinSnapshot(name, row.id, release=True) for name in _pinned_tables(connection, row)]

        def mark_released(transaction: UnitOfWork, _: list[CommitResult]) -> None:
            _update(transaction, "run.released", caller, warehouse, run_id, {"released": True})

        # The service has checked the right to release. The run's holder may have lost access to its inputs since.
        self.pipeline.commit(Caller(caller.actor, SUPERUSER), warehouse, operations, mark_released)
        with self.log.database.read() as connection:
            return find(connection, warehouse, run_id)


def ulid(now: float) -> str:
    number = int(now * 1000) << 80 | secrets.randbits(80)
    return "".join(CROCKFORD[number >> shift & 31] for shift in range(125, -1, -5))


def find(connection: Connection, warehouse: Warehouse, run_id: str) -> RunRecord:
    row = _row(connection, warehouse, run_id)
    run = RunRecord.model_validate(row.document)
    names = {record.id: format_name(record.name) for record in tables.by_ids(connection, row.entry_ids)}
    if old_ids := list(filter(table_ids.is_old_version, row.entry_ids)):
        for dropped in dropped_tables.by_ids(connection, old_ids):
            names[dropped.record.id] = format_name(
                table_ids.old_version_name(dropped.record.name, dropped.record.id)
            )
    current_names = {
        pin.table: names.get(table_id)
        for pin, table_id in zip(run.inputs, row.entry_ids, strict=True)
        if names.get(table_id) != pin.table
    }
    return run.model_copy(update={"current_names": current_names})


def lookup(connection: Connection, warehouse: Warehouse, run_id: str) -> RunRecord | None:
    with suppress(NotFoundError):
        return find(connection, warehouse, run_id)
    return None


def pinning(connection: Connection, warehouse: Warehouse, ref_names: Iterable[str]) -> list[RunRecord]:
    """Returns the runs that these refs of a table are the pins of."""
    run_ids = [name.removeprefix(PIN_PREFIX) for name in ref_names if name.startswith(PIN_PREFIX)]
    return [run for run_id in run_ids if (run := lookup(connection, warehouse, run_id))]


def list_recent(
    connection: Connection, warehouse: Warehouse, trigger: str, before: str, limit: int
) -> list[RunRecord]:
    query = select(runs.c.document).where(*_of_trigger(warehouse, trigger))
    if before:
        query = query.where(runs.c.id < before.upper())
    documents = connection.execute(query.order_by(runs.c.id.desc()).limit(limit)).scalars()
    return list(map(RunRecord.model_validate, documents))


def pinned(connection: Connection, warehouse: Warehouse, trigger: str) -> list[PinnedRun]:
    """Lists the runs that are not released, newest first. An empty `trigger` stands for all runs."""
    document = runs.c.document
    query = select(runs.c.id, document["status"].as_string(), document["holder"].as_string()).where(
        *_of_trigger(warehouse, trigger), ~document["released"].as_boolean()
    )
    return list(map(PinnedRun._make, connection.execute(query.order_by(runs.c.id.desc()))))


def _of_trigger(warehouse: Warehouse, trigger: str) -> list[ColumnElement[bool]]:
    keys = (fold_case(trigger), trigger.lower())  # earlier releases stored the second
    return [runs.c.warehouse_id == warehouse.id, *([runs.c.trigger.in_(keys)] if trigger else [])]


def expire(connection: Connection, before: float) -> int:
    """Deletes a batch of the released runs that started before a time. Any other run still pins its inputs."""
    expired = select(runs.c.id).where(
        runs.c.id < ulid(max(0, before)), runs.c.document["released"].as_boolean()
    )
    deleted = delete(runs).where(runs.c.id.in_(expired.limit(1000))).returning(runs.c.id)
    run_ids = connection.execute(deleted).scalars().all()
    stream_ends.forget(connection, run_ids)
    return len(run_ids)


def _update(
    transaction: UnitOfWork, event_type: str, caller: Caller, warehouse: Warehouse, run_id: str, changes: Json
) -> None:
    row = _row(transaction.connection, warehouse, run_id, lock=True)
    if (document := row.document | changes) != row.document:
        if len(orjson.dumps(document)) > MAX_BYTES:
            raise BadRequestError(f"A run's record takes at most {MAX_BYTES >> 20} MiB")
        transaction.connection.execute(update(runs).where(runs.c.id == row.id).values(document=document))
        _emit(transaction, event_type, caller, warehouse, RunRecord.model_validate(document))


def _row(connection: Connection, warehouse: Warehouse, run_id: str, lock: bool = False) -> Any:
    query = select(runs).where(runs.c.warehouse_id == warehouse.id, runs.c.id == run_id.upper())
    if run_id.isalnum() and (row := connection.execute(query.with_for_update() if lock else query).first()):
        return row
    raise NotFoundError("Run", run_id[:200])


def _pinned_tables(connection: Connection, row: Any) -> list[Identifier]:
    """A table that was unregistered and registered again has a new id, but keeps its UUID and its tags."""
    names = {record.id: record.name for record in tables.by_ids(connection, row.entry_ids)}
    pins = zip(row.document["inputs"], row.entry_ids, strict=True)
    if uuids := [pin["table_uuid"] for pin, table_id in pins if table_id not in names]:
        names |= {record.id: record.name for record in tables.by_uuids(connection, row.warehouse_id, uuids)}
    return list(names.values())


def _pin(result: CommitResult, run_id: str) -> types.Pin:
    record = result.record
    refs = result.table.metadata["refs"] if result.table else {}
    return types.Pin(
        table=format_name(record.name),
        table_id=record.id,
        table_uuid=record.uuid,
        snapshot_id=refs.get(PIN_PREFIX + run_id, {}).get("snapshot-id"),
        metadata_location=record.metadata_location,
        version=record.asset["version"] if record.asset else None,
    )


def _emit(
    transaction: UnitOfWork, event_type: str, caller: Caller, warehouse: Warehouse, run: RunRecord
) -> None:
    fields = run.model_dump(include={"status", "trigger", "reason", "inputs"})
    data = types.RunData(warehouse=warehouse.name, actor=caller.actor, run_id=run.id, **fields)
    transaction.emit(event_type, run.id, run.trigger or run.id, data)
