"""When have a model's inputs changed enough to train it again?"""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import BaseModel
from sqlalchemy import Connection

from lakepact_catalog import entries, identifiers
from lakepact_catalog.access import privileges
from lakepact_catalog.callers import CATALOG, Caller
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.differences import DATA_KINDS, SCHEMA_KINDS, summarised
from lakepact_catalog.errors import Conflict
from lakepact_catalog.operations import Change
from lakepact_catalog.registry import checks
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import Path, dotted, undotted
from lakepact_contracts.revisions import Promised
from lakepact_contracts.tables import Table
from lakepact_events import log, types
from lakepact_events.log import Recording
from lakepact_events.types import CommitData, Event
from lakepact_workers import jobs, resources, runs, watches
from lakepact_workers.contexts import Batch, Shop, on_main, table_key, table_of
from lakepact_workers.jobs import Job
from lakepact_workers.kinds import Trigger, seconds
from lakepact_workers.resources import Stored

PATIENCE = 10  # commits that never pause put a firing off by at most this many times `quietFor`
_LOOK_AGAIN_SECONDS = 2
_NO_SNAPSHOT = -1


class Progress(BaseModel):
    """What has happened since the last run. It is stored, so a new field needs a default."""

    seen: dict[str, int] = {}  # by table UUID, the last event that the run's snapshots already hold
    heads: dict[str, int] = {}  # by table UUID, the last snapshot of `main` that was counted or trained on
    baseline: dict[str, int] = {}  # by table key, as is `rows`
    rows: dict[str, int] = {}
    schema_changed: bool = False
    changed_at: float = 0
    ready_at: float | None = None
    fired_at: float | None = None

    def reason(self, trigger: Trigger) -> str | None:
        """Why the trigger should fire, if it should."""
        amount, total = trigger.when.rows_changed, sum(self.rows.values())
        if trigger.when.schema_changed and self.schema_changed:
            return "The schema of an input changed."
        if amount and amount.endswith("%"):
            share = float(amount[:-1])
            enough = any(
                rows and 100 * rows >= share * self.baseline.get(key, 0) for key, rows in self.rows.items()
            )
        else:
            enough = bool(amount) and total >= int(amount or 0)
        return f"{total:,} rows changed." if enough else None

    def due(self, trigger: Trigger) -> float:
        quiet = seconds(trigger.quiet_for)
        settled = min(self.changed_at + quiet, (self.ready_at or self.changed_at) + PATIENCE * quiet)
        return max(settled, self.fired_at + seconds(trigger.at_most_every) if self.fired_at else 0)


def inputs(stored: Stored) -> dict[str, Path]:
    return {identifiers.key(name): name for name in map(undotted, stored.spec["inputs"])}


def on_events(batch: Batch) -> None:
    by_table: dict[str, list[tuple[Event, CommitData]]] = {}
    for event, data in batch.commits():
        by_table.setdefault(identifiers.key(table_of(event)), []).append((event, data))
    for listed in resources.listed(batch.connection, batch.warehouse, "Trigger") if by_table else ():
        commits = [(key, *commit) for key in inputs(listed) for commit in by_table.get(key, ())]
        if not commits or (stored := resources.by_id(batch.connection, listed.id, lock=True)) is None:
            continue
        trigger, progress = Trigger.model_validate(stored.spec), Progress(**stored.state)
        counted = sum(_count(progress, trigger, *commit) for commit in commits)
        if progress.model_dump() != stored.state:
            resources.change(batch.connection, stored.id, state=progress.model_dump())
        if counted and progress.reason(trigger):
            wake(batch.connection, batch.warehouse, stored.id, progress.due(trigger))


def _count(progress: Progress, trigger: Trigger, key: str, event: Event, data: CommitData) -> bool:
    if int(event.sequence) <= progress.seen.get(data.table_uuid, 0):
        return False
    moves = _uncounted(progress, data)
    rows = sum((each.rows_added or 0) + (each.rows_removed or 0) for each in moves if each.kind in DATA_KINDS)
    if moves and moves[-1].snapshot_id is not None:
        progress.heads[data.table_uuid] = moves[-1].snapshot_id
    changed = [
        Promised(table_of(event), undotted(each.column), "")
        for each in data.changes
        if each.kind in SCHEMA_KINDS and each.column
    ]
    schema = any(
        not trigger.columns or any(map(each.concerns, map(undotted, trigger.columns))) for each in changed
    )
    if not (rows or (schema and trigger.when.schema_changed)):
        return False
    progress.rows[key] = min(2**62, progress.rows.get(key, 0) + rows)
    progress.schema_changed |= schema
    progress.changed_at = max(progress.changed_at, event.time.timestamp())
    if progress.ready_at is None and progress.reason(trigger):
        progress.ready_at = progress.changed_at
    return True


def _uncounted(progress: Progress, data: CommitData) -> list[types.Change]:
    """The changes on `main`. A table that is registered lists all of its snapshots, some of which may be known."""
    moves = on_main(data)
    if data.deed == "undropped":  # events from before an upgrade list its snapshots too
        return []
    snapshot_ids = [move.snapshot_id for move in moves]
    head = progress.heads.get(data.table_uuid)
    if data.registered and data.previous_metadata_location is None:
        if head is not None and head in snapshot_ids:
            return moves[snapshot_ids.index(head) + 1 :]
        if head is None and data.table_uuid in progress.seen:
            return []
    return moves


def wake(connection: Connection, warehouse: Warehouse, trigger_id: str, due: float) -> None:
    jobs.wake(connection, warehouse.id, "trigger", trigger_id, {"id": trigger_id}, due)


def hold(catalog: Catalog, connection: Connection, warehouse: Warehouse, stored: Stored) -> str | None:
    """Why the trigger must wait, however much has changed."""
    names, holder = inputs(stored), catalog.gate.recalled(stored.holder)
    present = entries.lookup_many(connection, warehouse, names.values())
    for key, name in names.items():
        target = privileges.table(warehouse.target, name, present[key].id if key in present else None)
        if not catalog.gate.allows(holder, "read", target):
            return f"{holder.name} lacks 'read' on {dotted(name)}"
        if key not in present or present[key].kind == "view":
            return f"{dotted(name)} is not a table"
        if checks.is_breached(connection, present[key].id):
            return f"{dotted(name)} is in breach of its contract"
        if jobs.waiting(connection, watches.CHECK, [table_key(warehouse, name)]):
            return f"{dotted(name)} is being checked"
    return None


def consider(shop: Shop, warehouse: Warehouse, job: Job) -> None:
    catalog, again = shop.catalog, None
    with catalog.database.read() as connection:
        stored = resources.by_id(connection, job.payload["id"])
        held = stored and hold(catalog, connection, warehouse, stored)
    if stored and not stored.paused:
        trigger, progress = Trigger.model_validate(stored.spec), Progress(**stored.state)
        if reason := progress.reason(trigger):
            if held or catalog.now() < progress.due(trigger):
                again = max(progress.due(trigger), catalog.now() + _LOOK_AGAIN_SECONDS * bool(held))
            else:
                with suppress(FiredMeanwhile):
                    fire(catalog, CATALOG, warehouse, stored, reason)
    with catalog.database.write() as connection:
        jobs.finish(connection, job, again)


class FiredMeanwhile(Conflict):
    pass


def fire(catalog: Catalog, caller: Caller, warehouse: Warehouse, stored: Stored, reason: str) -> runs.Run:
    def reset(recording: Recording, changes: list[Change]) -> None:
        current = resources.by_id(recording.connection, stored.id, lock=True)
        if current is None or current.state.get("fired_at") != stored.state.get("fired_at"):
            raise FiredMeanwhile(f"Trigger {stored.name} has just fired")
        progress = _starting_from(
            recording.connection, ((change.name, change.uuid, change.after) for change in changes)
        )
        progress.fired_at = catalog.now()
        resources.change(recording.connection, stored.id, state=progress.model_dump())

    return runs.start(
        catalog,
        caller,
        warehouse,
        list(inputs(stored).values()),
        runs.Firing(stored.name, reason, stored.holder, reset),
    )


def take_stock(catalog: Catalog, connection: Connection, warehouse: Warehouse, trigger_id: str) -> None:
    """After an apply: an input that is new to the trigger counts from now."""
    stored = resources.by_id(connection, trigger_id, lock=True)
    assert stored is not None
    progress, names = Progress(**stored.state), inputs(stored)
    new = entries.lookup_many(
        connection, warehouse, [name for key, name in names.items() if key not in progress.baseline]
    )
    start = _starting_from(
        connection,
        (
            (e.name, e.uuid, None if e.asset else catalog.entries.document(warehouse, e).table)
            for e in new.values()
        ),
    )
    progress.seen, progress.baseline = start.seen | progress.seen, start.baseline | progress.baseline
    progress.heads = start.heads | progress.heads
    progress.rows = {key: rows for key, rows in progress.rows.items() if key in names}
    resources.change(connection, trigger_id, state=progress.model_dump())
    wake(connection, warehouse, trigger_id, catalog.now())


def _starting_from(connection: Connection, tables: Iterable[tuple[Path, str, Table | None]]) -> Progress:
    baseline, uuids = {}, []
    heads = {}
    for name, uuid, table in tables:
        baseline[identifiers.key(name)] = summarised(table.main if table else None, "total-records")
        uuids.append(uuid)
        heads[uuid] = table.main["snapshot-id"] if table and table.main else _NO_SNAPSHOT
    return Progress(seen=log.sequences(connection, uuids), heads=heads, baseline=baseline)
