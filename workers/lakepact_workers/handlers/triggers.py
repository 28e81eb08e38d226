"""Fires a trigger, which starts a run, when its inputs have changed enough."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit.pending import CommitResult
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import SYSTEM_CALLER, Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import check_results, tables, unverified
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.unverified import VerifiedPoint
from lakepact_common.db.engine import Database
from lakepact_common.errors import ConflictError
from lakepact_common.names import Identifier, format_name, parse_name
from lakepact_events.outbox.log import EventLog, UnitOfWork, sequences
from lakepact_events.types import Event
from lakepact_iceberg.metadata.table import Table, summary_count
from lakepact_workers.handlers import pin_expiry, slo_checks
from lakepact_workers.handlers.trigger_counting import AT_ONCE, CommitCounter
from lakepact_workers.handlers.trigger_inputs import RewriteMeter, writes_after
from lakepact_workers.handlers.trigger_progress import TriggerProgress, rows_of
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import BatchHandler, EventBatch, TwoStepHandler, table_key
from lakepact_workers.queue.jobs import Job, NewJob
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.resource_store import StoredResource
from lakepact_workers.resources.specs import Trigger
from lakepact_workers.runs import RunRecord, RunRecorder, TriggerRun

JOB_KIND = "trigger"
_BLOCKED_RETRY_SECONDS = 2
_NO_SNAPSHOT = -1


class AlreadyFiredError(ConflictError):
    """Another worker or request fired the trigger first."""


class InputMovedError(ConflictError):
    """The snapshot that was chosen for a run is no longer on `main`."""


def inputs(stored: StoredResource) -> dict[str, Identifier]:
    """Returns the names of a trigger's inputs, by their keys."""
    return {identifiers.key(name): name for name in map(parse_name, stored.spec["inputs"])}


def _prepare(database: Database, warehouse: Warehouse, events: list[Event]) -> BatchHandler:
    """Counts the commits for each trigger. The transaction counts again only for a trigger that has changed since."""
    counter = CommitCounter(events)
    if not counter.has_commits:
        return lambda _: None
    with database.read() as connection:
        listed = resource_store.raw_triggers(connection, warehouse)
    watching = [raw for raw in listed if counter.concerns(raw)]
    prepared = {raw: counter.count(raw) for raw in watching}

    def save(batch: EventBatch) -> None:
        is_same = len(batch.events) == len(events)
        current = counter if is_same else CommitCounter(batch.events)
        states = []
        evaluations = []
        for raw in resource_store.lock_raw_triggers(batch.connection, [raw.id for raw in watching]):
            state, due = (is_same and prepared.get(raw)) or current.count(raw)
            if state != raw.state:
                states.append((raw.id, state))
            if due is not None:
                due = batch.now if due == AT_ONCE else due
                evaluations.append(_evaluation(warehouse, raw.id, due, current.traceparent(raw)))
        resource_store.set_states(batch.connection, states)
        jobs.schedule_all(batch.connection, evaluations)

    return save


on_events = TwoStepHandler(_prepare)


def _evaluation(warehouse: Warehouse, trigger_id: str, due: float, traceparent: str = "") -> NewJob:
    return NewJob.of(warehouse.id, JOB_KIND, trigger_id, jobs.traced({"id": trigger_id}, traceparent), due)


def schedule(connection: Connection, warehouse: Warehouse, trigger_id: str, due: float) -> None:
    jobs.schedule_all(connection, [_evaluation(warehouse, trigger_id, due)])


@dataclass(frozen=True)
class TriggerRunner:
    log: EventLog
    access: AccessControl
    tables: TableStore
    runs: RunRecorder
    meter: RewriteMeter

    def evaluate(self, warehouse: Warehouse, job: Job) -> None:
        stored = self._measure_rewrites(warehouse, job.payload["id"])
        next_run = self._fire_if_due(warehouse, stored) if stored and not stored.paused else None
        with self.log.database.write() as connection:
            jobs.finish(connection, job, next_run)

    def blocked_reason(self, warehouse: Warehouse, stored: StoredResource) -> str | None:
        """Returns why the trigger must wait however much has changed, or None if it need not."""
        names = inputs(stored)
        holder = self.access.last_known_principal(stored.holder)
        with self.log.database.read() as connection:
            records = tables.lookup_many(connection, warehouse, names.values())
        for key, name in names.items():
            record = records.get(key)
            if not self.access.allows(
                holder, "read", privileges.table(warehouse.securable, name, record.id if record else None)
            ):
                return f"{holder.name} lacks 'read' on {format_name(name)}"
            if record is None or record.kind == "view":
                return f"{format_name(name)} is not a table"
            if self.runs.restrictions.on(holder, warehouse, record):
                return f"a policy hides part of {format_name(name)} from {holder.name}"
            with self.log.database.read() as connection:
                if check_results.is_breached(connection, record.id):
                    return f"{format_name(name)} is in breach of its contract"
                has_check = jobs.exists(connection, slo_checks.DATA_JOB_KIND, table_key(warehouse, name))
                point = unverified.last_verified(connection, record.id)
            if point.snapshot_id is None if point else has_check:  # no snapshot is known to have passed
                return f"{format_name(name)} is being checked"
        return None

    def fire(
        self,
        caller: Caller,
        warehouse: Warehouse,
        stored: StoredResource,
        reason: str,
        snapshots: Mapping[Identifier, VerifiedPoint] | None = None,
    ) -> RunRecord:
        """Pins the inputs at these snapshots, or else at their heads. What came later counts towards the next run."""
        names = inputs(stored)
        trigger = Trigger.model_validate(stored.spec)
        pinned = snapshots or {}

        def reset_progress(transaction: UnitOfWork, results: list[CommitResult], run_id: str) -> None:
            connection = transaction.connection
            current = resource_store.by_id(connection, stored.id, lock=True)
            if current is None or current.state.get("fired_at") != stored.state.get("fired_at"):
                raise AlreadyFiredError(f"Trigger {stored.name} has just fired")
            progress = _starting_from(connection, [(result.record, result.table) for result in results])
            progress.fired_at = progress.changed_at = self.log.clock()
            progress.fired_because = reason
            progress.last_run = run_id
            for (key, name), result in zip(names.items(), results, strict=True):
                if name in pinned and result.table:
                    _carry_over(progress, trigger, key, result.table, pinned[name])
            resource_store.update_fields(connection, stored.id, state=progress.model_dump())
            if progress.unmeasured or progress.reason(trigger):
                schedule(connection, warehouse, stored.id, self.log.clock())
            pin_expiry.schedule(connection, warehouse, current, self.log.clock())

        request = TriggerRun(stored.name, reason, stored.holder, reset_progress, pinned)
        return self.runs.start(caller, warehouse, list(names.values()), request)

    def starting_point(
        self, warehouse: Warehouse, trigger: Trigger, old: StoredResource | None
    ) -> TriggerProgress:
        """Returns how the inputs stand that a trigger does not count yet. It reads their metadata files."""
        counted = old.state.get("baseline", {}) if old else {}
        names = [name for name in map(parse_name, trigger.inputs) if identifiers.key(name) not in counted]
        with self.log.database.read() as connection:
            records = tables.lookup_many(connection, warehouse, names).values()
        current = [
            (record, None if record.asset else self.tables.metadata_file(warehouse, record).table)
            for record in records
        ]
        with self.log.database.read() as connection:
            return _starting_from(connection, current)

    def set_baseline(
        self, connection: Connection, warehouse: Warehouse, trigger_id: str, start: TriggerProgress
    ) -> None:
        """After a trigger is applied, makes each of its new inputs count from its `starting_point`."""
        stored = resource_store.by_id(connection, trigger_id, lock=True)
        assert stored is not None
        progress = TriggerProgress(**stored.state)
        names = inputs(stored)
        progress.seen = start.seen | progress.seen
        progress.baseline = start.baseline | progress.baseline
        progress.heads = start.heads | progress.heads
        progress.rows = {key: rows for key, rows in progress.rows.items() if key in names}
        resource_store.update_fields(connection, trigger_id, state=progress.model_dump())
        schedule(connection, warehouse, trigger_id, self.log.clock())
        pin_expiry.schedule(connection, warehouse, stored, self.log.clock())

    def _measure_rewrites(self, warehouse: Warehouse, trigger_id: str) -> StoredResource | None:
        """Returns the trigger as it is afterwards."""
        with self.log.database.read() as connection:
            stored = resource_store.by_id(connection, trigger_id)
            if stored is None or not (rewrites := TriggerProgress(**stored.state).unmeasured):
                return stored
            records = tables.lookup_many(connection, warehouse, inputs(stored).values())
        measured = {
            item: self.meter.rows_changed(warehouse, records.get(item.key), item) for item in rewrites
        }
        with self.log.database.write() as connection:
            if (stored := resource_store.by_id(connection, trigger_id, lock=True)) is None:
                return None
            progress = TriggerProgress(**stored.state)
            trigger = Trigger.model_validate(stored.spec)
            for rewrite in progress.unmeasured:
                if rewrite in measured and rewrite.key in inputs(stored):
                    progress.add(trigger, rewrite.key, measured[rewrite])
            progress.unmeasured = [rewrite for rewrite in progress.unmeasured if rewrite not in measured]
            resource_store.update_fields(connection, trigger_id, state=progress.model_dump())
            return replace(stored, state=progress.model_dump())

    def _fire_if_due(self, warehouse: Warehouse, stored: StoredResource) -> float | None:
        """Returns when to evaluate the trigger again, if it has to wait."""
        trigger = Trigger.model_validate(stored.spec)
        progress = TriggerProgress(**stored.state)
        if progress.reason(trigger) is None:
            return None
        if self.log.clock() < (due := progress.due(trigger)):
            return due
        snapshots = self._verified_snapshots(warehouse, stored, progress)
        if snapshots is not None and (reason := progress.reason(trigger)):
            with suppress(AlreadyFiredError):
                try:
                    self.fire(SYSTEM_CALLER, warehouse, stored, reason, snapshots)
                except InputMovedError:
                    return self.log.clock()
            return None
        return self.log.clock() + _BLOCKED_RETRY_SECONDS

    def _verified_snapshots(
        self, warehouse: Warehouse, stored: StoredResource, progress: TriggerProgress
    ) -> dict[Identifier, VerifiedPoint] | None:
        """Returns each input's newest snapshot that has passed its checks, or None if the trigger must wait.

        It takes the rows of later snapshots out of `progress`.
        """
        names = inputs(stored)
        with self.log.database.read() as connection:
            records = tables.lookup_many(connection, warehouse, names.values())
            # Read after the tables, so that a table without a point has passed its checks as it was read.
            points = {key: unverified.last_verified(connection, record.id) for key, record in records.items()}
        if self.blocked_reason(warehouse, stored):
            return None
        snapshots = {}
        for key, record in records.items():
            if record.kind != "table":
                continue
            table = self.tables.metadata_file(warehouse, record).table
            point = snapshots[names[key]] = points[key] or VerifiedPoint(table.main_id)
            if (later := writes_after(table, point.snapshot_id)) is None:
                return None
            later_ids = [change.snapshot_id for change in later]
            last_counted = progress.heads.get(record.uuid)
            if last_counted in later_ids:
                amount = rows_of(key, later[: later_ids.index(last_counted) + 1])
                rows = (
                    amount if isinstance(amount, int) else self.meter.rows_changed(warehouse, record, amount)
                )
                progress.rows[key] = max(0, progress.rows.get(key, 0) - rows)
        return snapshots


def _carry_over(
    progress: TriggerProgress, trigger: Trigger, key: str, table: Table, pinned: VerifiedPoint
) -> None:
    if (later := writes_after(table, pinned.snapshot_id)) is None:
        raise InputMovedError("An input was rolled back or replaced while the trigger fired")
    progress.baseline[key] = summary_count(table.snapshot(pinned.snapshot_id), "total-records")
    if later:
        progress.add(trigger, key, rows_of(key, later))


def _starting_from(
    connection: Connection, current: Iterable[tuple[TableRecord, Table | None]]
) -> TriggerProgress:
    baseline = {}
    heads = {}
    for record, table in current:
        main = table.main if table else None
        baseline[identifiers.key(record.name)] = summary_count(main, "total-records")
        heads[record.uuid] = main["snapshot-id"] if main else _NO_SNAPSHOT
    return TriggerProgress(seen=sequences(connection, list(heads)), heads=heads, baseline=baseline)
