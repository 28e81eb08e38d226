"""Counts how much a trigger's inputs have changed since it last fired."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from lakepact_catalog.commit.change_summary import SCHEMA_KINDS
from lakepact_catalog.model import identifiers
from lakepact_common.names import parse_name
from lakepact_contracts.diff import PromiseRef
from lakepact_events import types
from lakepact_events.row_changes import DATA_KINDS
from lakepact_events.types import CommitData, Event
from lakepact_workers.queue.batch import changes_on_main, table_of
from lakepact_workers.resources.specs import Trigger, seconds

MAX_DEBOUNCE_FACTOR = 10  # commits that never pause delay a trigger by at most this many times `quietFor`
MAX_UNMEASURED = 1000  # further rewrites count as their writers reported them


class Rewrite(BaseModel, frozen=True):
    """A change that removed rows. Its writer's counts include the rows that it only copied to another file."""

    key: str
    previous_snapshot_id: int | None
    snapshot_id: int | None
    reported_rows: int


def rows_of(key: str, changes: Sequence[types.Change]) -> int | Rewrite:
    """Returns how many rows some successive changes on `main` have changed, or else what to measure.

    They are measured together, because an overwrite may come as a delete and an append.
    """
    writes = [change for change in changes if change.kind in DATA_KINDS]
    reported = sum((change.rows_added or 0) + (change.rows_removed or 0) for change in writes)
    if all(change.kind in ("rows-appended", "version-announced") for change in writes):
        return reported
    return Rewrite(
        key=key,
        previous_snapshot_id=writes[0].previous_snapshot_id,
        snapshot_id=writes[-1].snapshot_id,
        reported_rows=reported,
    )


class Waiting(NamedTuple):
    what: str
    until: float | None = None


class InputCommit:
    """A commit to a trigger's input. It holds what is the same for every trigger."""

    def __init__(self, key: str, event: Event, data: CommitData) -> None:
        self.key = key
        self.data = data
        self.sequence = int(event.sequence)
        self.traceparent = event.traceparent
        self.time = event.time.timestamp()
        self.changes = changes_on_main(data)
        self.amount = rows_of(key, self.changes)
        self.replacement = next((change for change in self.changes if change.kind == "table-replaced"), None)
        self.changed_columns = [
            PromiseRef(table_of(event), parse_name(change.column), "")
            for change in data.changes
            if change.kind in SCHEMA_KINDS and change.column
        ]


class TriggerProgress(BaseModel):
    """It is stored as JSON, so a new field needs a default."""

    seen: dict[str, int] = {}  # by table UUID, the last event that the last run's snapshots already hold
    heads: dict[str, int] = {}  # by table UUID, the last snapshot of `main` that was counted or trained on
    baseline: dict[str, int] = {}  # by table key, the number of rows at the last run
    rows: dict[str, int] = {}  # by table key, the number of rows that have changed
    unmeasured: list[Rewrite] = []  # a job measures these, and adds them to `rows`
    schema_changed: bool = False
    changed_at: float = 0
    ready_at: float | None = None
    fired_at: float | None = None
    fired_because: str | None = None
    last_run: str | None = None

    def reason(self, trigger: Trigger) -> str | None:
        """Returns why the trigger should fire, or None if it should not."""
        if trigger.when.schema_changed and self.schema_changed:
            return "The schema of an input changed."
        threshold = trigger.when.rows_changed
        total = sum(self.rows.values())
        if threshold and threshold.endswith("%"):
            percent = float(threshold[:-1])
            is_enough = any(
                rows and 100 * rows >= percent * self.baseline.get(key, 0) for key, rows in self.rows.items()
            )
        else:
            is_enough = bool(threshold) and total >= int(threshold or 0)
        return f"{total:,} row{'' if total == 1 else 's'} changed." if is_enough else None

    def due(self, trigger: Trigger) -> float:
        return max(self._quiet_at(trigger), self._allowed_at(trigger))

    def waiting(self, trigger: Trigger, now: float) -> Waiting:
        """Says what keeps the trigger from firing, apart from the state of its inputs."""
        if self.reason(trigger) is None:
            return Waiting(
                "a count of the rows that were rewritten" if self.unmeasured else self._lacking(trigger)
            )
        if (due := self.due(trigger)) <= now:
            return Waiting("a worker to fire it")
        if due == self._allowed_at(trigger):
            return Waiting(f"{trigger.at_most_every} to pass since its last run (atMostEvery)", due)
        return Waiting(f"{trigger.quiet_for} without a commit (quietFor)", due)

    def _quiet_at(self, trigger: Trigger) -> float:
        quiet = seconds(trigger.quiet_for)
        return min(self.changed_at + quiet, (self.ready_at or self.changed_at) + MAX_DEBOUNCE_FACTOR * quiet)

    def _allowed_at(self, trigger: Trigger) -> float:
        return self.fired_at + seconds(trigger.at_most_every) if self.fired_at else 0

    def _lacking(self, trigger: Trigger) -> str:
        conditions = []
        if threshold := trigger.when.rows_changed:
            rows = (
                int(threshold) - sum(self.rows.values())
                if threshold.isdecimal()
                else self._rows_to_share(trigger, threshold)
            )
            conditions.append(f"{rows:,} more changed row{'s' if rows > 1 else ''}")
        if trigger.when.schema_changed:
            conditions.append("a change of schema")
        return ", or ".join(conditions) or "someone to fire it"

    def _rows_to_share(self, trigger: Trigger, threshold: str) -> int:
        """Returns how many rows the input lacks that is closest to its share."""
        keys = (identifiers.key(parse_name(name)) for name in trigger.inputs)
        percent = float(threshold[:-1])
        return min(
            max(1, math.ceil(percent * self.baseline.get(key, 0) / 100) - self.rows.get(key, 0))
            for key in keys
        )

    def count(self, trigger: Trigger, commit: InputCommit) -> bool:
        """Adds a commit to its input. Returns whether the commit matters to the trigger."""
        data = commit.data
        if commit.sequence <= self.seen.get(data.table_uuid, 0):
            return False
        changes = self._uncounted_changes(commit)
        amount: int | Rewrite | None = self._rows_of_new_table(commit)
        if amount is None:
            amount = commit.amount if changes is commit.changes else rows_of(commit.key, changes)
        if changes and changes[-1].snapshot_id is not None:
            self.heads[data.table_uuid] = changes[-1].snapshot_id
        schema_changed = bool(commit.changed_columns) and _changes_watched_column(trigger, commit)
        if not (amount or (schema_changed and trigger.when.schema_changed)):
            return False
        self.schema_changed |= schema_changed
        self.changed_at = max(self.changed_at, commit.time)
        self.add(trigger, commit.key, amount)
        return True

    def add(self, trigger: Trigger, key: str, amount: int | Rewrite) -> None:
        if isinstance(amount, Rewrite):
            if trigger.when.rows_changed and len(self.unmeasured) < MAX_UNMEASURED:
                self.unmeasured.append(amount)
                return
            amount = amount.reported_rows
        self.rows[key] = min(2**62, self.rows.get(key, 0) + amount)
        if self.ready_at is None and self.reason(trigger):
            self.ready_at = self.changed_at

    def _rows_of_new_table(self, commit: InputCommit) -> int | None:
        """If another table has taken the input's name, by a rebuild or a rename, all of its rows are new."""
        if change := commit.replacement:
            return change.rows_added or change.rows_removed or 0
        data = commit.data
        return data.rows if data.renamed_to and data.table_uuid not in self.seen else None

    def _uncounted_changes(self, commit: InputCommit) -> list[types.Change]:
        """Returns the new changes on `main`. A registration lists all of a table's snapshots, even known ones."""
        data = commit.data
        if data.deed == "undropped":  # events from before an upgrade list its snapshots too
            return []
        changes = commit.changes
        if data.registered and data.previous_metadata_location is None:
            snapshot_ids = [change.snapshot_id for change in changes]
            head = self.heads.get(data.table_uuid)
            if head is not None and head in snapshot_ids:
                return changes[snapshot_ids.index(head) + 1 :]
            if head is None and data.table_uuid in self.seen:
                return []
        return changes


def _changes_watched_column(trigger: Trigger, commit: InputCommit) -> bool:
    return any(
        not trigger.columns or any(map(column.concerns, map(parse_name, trigger.columns)))
        for column in commit.changed_columns
    )
