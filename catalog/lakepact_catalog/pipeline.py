"""The one door: every change to a table or a view passes through `Pipeline.commit`."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from lakepact_catalog import announcements, claims, identifiers, placement, pointers
from lakepact_catalog.access.gate import Gate
from lakepact_catalog.callers import CATALOG, AlreadyAnswered, Caller, check_may_change
from lakepact_catalog.entries import Entries
from lakepact_catalog.errors import CatalogError, Conflict, Invalid, LostRace, OutcomeUnknown, Unavailable
from lakepact_catalog.governance.usage import Meter
from lakepact_catalog.iceberg.builder import enabled
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.links import Links
from lakepact_catalog.namespaces import Namespaces
from lakepact_catalog.operations import Change, Create, Operation, Scene
from lakepact_catalog.storage import locations
from lakepact_catalog.undo import dropped
from lakepact_catalog.verdicts import Judge, Verdict
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import Path
from lakepact_contracts.tables import Json, Table
from lakepact_events.database import DOWN
from lakepact_events.log import EventLog, Recording

ATTEMPTS = 20
TURN_SECONDS = 60

Also = Callable[[Recording, list[Change]], None]


@dataclass(frozen=True)
class Pipeline:
    log: EventLog
    gate: Gate
    entries: Entries
    namespaces: Namespaces
    judge: Judge
    turns: "Turns"
    meter: Meter
    links: Links
    grace: float  # for how long a dropped table can be brought back

    def commit(
        self, caller: Caller, warehouse: Warehouse, operations: Sequence[Operation], also: Also | None = None
    ) -> list[Change]:
        """All of the operations take effect, each with its event, or none does. `also` joins the transaction."""
        names = [operation.name for operation in operations]
        if len(set(map(identifiers.key, names))) < len(names):
            raise Invalid("A transaction can change each table only once")
        with self.turns.at(warehouse, names):
            for attempt in range(ATTEMPTS):
                scene = self._scene(caller, warehouse)
                changes, verdicts = self._judged(scene, operations)
                if any(verdict.breaches for verdict in verdicts):
                    with self.log.recording() as recording:
                        refusal = announcements.refuse(recording, scene, self.links, verdicts)
                    raise refusal
                try:
                    with _files_written(scene, changes):
                        self._swap(scene, verdicts, also)
                except LostRace:
                    time.sleep(random.uniform(0, 0.002 * attempt))
                    continue
                for change in changes:
                    self._tidy(scene, change)
                return changes
        raise Conflict(f"The table changed {ATTEMPTS} times while this commit was being made. Try again.")

    def rehearse(self, caller: Caller, warehouse: Warehouse, operations: Sequence[Operation]) -> list[Change]:
        """What a commit would do. Nothing changes, and a refusal is not announced."""
        changes, verdicts = self._judged(self._scene(caller, warehouse), operations)
        if any(verdict.breaches for verdict in verdicts):
            raise announcements.refusal(verdicts)
        return changes

    def stage(self, caller: Caller, warehouse: Warehouse, create: Create) -> Table:
        """The metadata that a create would start from. Contracts judge the commit that finishes it."""
        change = create.propose(scene := self._scene(caller, warehouse))
        check_may_change(caller, change.name)
        placement.check(scene, change)
        assert change.after is not None
        if warehouse.delegation or not caller.principal.unrestricted:  # nobody else may now take its folders
            with self.log.database.write() as connection:
                warehouse.lock(connection)
                holder, until = placement.staging(caller, change.name), scene.now + claims.STAGED_SECONDS
                for each in change.evicts:
                    dropped.abandon(connection, each)
                claims.take(connection, warehouse, holder, change.folders, until)
        for folder in ("data", "metadata"):  # DuckDB makes no folders. A file would put Trino off.
            warehouse.store.prepare(f"{change.after.metadata['location']}/{folder}")
        return change.after

    def _scene(self, caller: Caller, warehouse: Warehouse) -> Scene:
        return Scene(
            caller, self.log.database, self.gate, warehouse, self.entries, self.namespaces, self.log.clock()
        )

    def _judged(self, scene: Scene, operations: Sequence[Operation]) -> tuple[list[Change], list[Verdict]]:
        changes = [operation.propose(scene) for operation in operations]
        for change in changes:
            for name in (change.name, change.renamed_to or ()):
                check_may_change(scene.caller, name)
            placement.check(scene, change)
        return changes, self.judge.verdicts(scene.warehouse, changes, scene.now)

    def _swap(self, scene: Scene, verdicts: list[Verdict], also: Also | None) -> None:
        caller, warehouse, now = scene.caller, scene.warehouse, scene.now
        try:
            with self.log.recording() as recording:
                if len(verdicts) > 1 or any(
                    each.change.folders or each.reaches_beyond_table for each in verdicts
                ):
                    warehouse.lock(recording.connection)
                for verdict in verdicts:
                    pointers.move(recording.connection, scene, verdict.change, self.grace)
                    announcements.announce(recording, caller, warehouse, verdict, now)
                self.judge.uphold(recording, caller, warehouse, verdicts, now)
                if also:
                    also(recording, [verdict.change for verdict in verdicts])
                caller.keep_receipt(recording.connection, _receipt(verdicts), now)
        except DOWN as error:
            raise OutcomeUnknown(
                "The database failed during the commit. Load the table to see if it took effect."
            ) from error

    def _tidy(self, scene: Scene, change: Change) -> None:
        warehouse = scene.warehouse
        if change.verb in ("created", "updated") and scene.caller is not CATALOG and change.deed != "pinned":
            self.meter.count(change.entry_id, scene.caller, "commits", scene.now)
        if change.document is None or change.verb not in ("created", "updated"):
            return
        self.entries.remember(change.entry_id, change.version, change.document)
        table = change.document.table
        if (
            change.before
            and not change.registered
            and enabled(table.properties, "write.metadata.delete-after-commit.enabled")
        ):
            old, kept = (
                {e["metadata-file"] for e in each.metadata.get("metadata-log", ())}
                for each in (change.before, table)
            )
            with suppress(CatalogError):  # the commit stands, whatever becomes of the old files
                own = set(map(locations.resolved, claims.named_folders(table)))
                warehouse.store.delete(file for file in old - kept if claims.covers(own, file))


def _receipt(verdicts: list[Verdict]) -> Json:
    change = verdicts[0].change if verdicts else None
    if change is None or change.document is None:
        return {}
    return {"file": change.document.location, "name": change.name, "id": change.entry_id}


@contextmanager
def _files_written(scene: Scene, changes: list[Change]) -> Iterator[None]:
    """They are deleted again only if it is certain that no pointer names them."""
    warehouse, written = scene.warehouse, []
    try:
        for change in changes:
            if change.after and not change.document:
                entry = change.entry or change.revives
                previous = (entry.metadata_location, scene.entries.cached(entry)) if entry else (None, None)
                change.document = Document.of(change.after, *previous)
                warehouse.store.write(change.document.location, change.document.stored)
                written.append(change.document.location)
        yield
    except OutcomeUnknown:
        raise
    except (LostRace, AlreadyAnswered, CatalogError):
        with suppress(CatalogError):
            warehouse.store.delete(written)
        raise


class Turns:
    """Commits to one table queue within a server, rather than each write a file and all but one lose."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[tuple[str, str], Any] = WeakValueDictionary()

    @contextmanager
    def at(self, warehouse: Warehouse, names: Iterable[Path]) -> Iterator[None]:
        keys = sorted(set(map(identifiers.key, names)))
        with self._guard:
            locks = [self._locks.setdefault((warehouse.id, key), threading.Lock()) for key in keys]
        with ExitStack() as stack:
            for lock in locks:
                if not lock.acquire(timeout=TURN_SECONDS):
                    raise Unavailable("Too many commits are waiting for this table")
                stack.callback(lock.release)
            yield
