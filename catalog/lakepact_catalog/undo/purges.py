"""How are a dropped table's files deleted, even if the server dies half-way?

A folder that the catalog made for the table goes whole. In one that a client chose, other files may live, so
only those that the table points at are deleted. Nothing outside the table's own folders is ever touched.
Nothing at all is deleted if the metadata cannot be read.
"""

import threading
from contextlib import suppress
from enum import Enum

from lakepact_catalog import claims
from lakepact_catalog.access import privileges
from lakepact_catalog.callers import Caller
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.data import manifests
from lakepact_catalog.data.manifests import Manifest
from lakepact_catalog.data.results import Undecided, Unreadable
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import Invalid, LostRace, Unavailable
from lakepact_catalog.governance import policies, tags, usage
from lakepact_catalog.iceberg.builder import enabled
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.registry import subjects
from lakepact_catalog.storage import locations
from lakepact_catalog.storage.stores import NoSuchFile, Store
from lakepact_catalog.undo import dropped, history
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import dotted
from lakepact_contracts.tables import Table
from lakepact_events.database import chunks
from lakepact_events.loops import logger
from lakepact_events.types import CommitData

WAIT_SECONDS = 5


class Outcome(Enum):
    """What became of a dropped table's files. The value says why they are still there."""

    DELETED = None
    KEPT = "Their deletion was not asked for."
    SHARED = "The table has gc.enabled=false, so other tables may share its files."
    UNREADABLE = "The table's metadata cannot be read, so it is unknown which files are its own."


def run_soon(catalog: Catalog, caller: Caller, entry_id: str) -> Outcome | None:
    """A small table is gone on return. A large one gives None, and does not time the client out."""
    outcomes: list[Outcome] = []
    purge = threading.Thread(target=lambda: outcomes.extend(run(catalog, caller, entry_id)), daemon=True)
    purge.start()
    purge.join(WAIT_SECONDS)
    return outcomes[0] if outcomes else None


def run(catalog: Catalog, caller: Caller, entry_id: str | None = None) -> list[Outcome]:
    """End the grace of one dropped table, or of all that are due. Doing one twice does no harm."""
    with catalog.database.read() as connection:
        waiting = dropped.due(connection, catalog.now(), entry_id)
    outcomes = []
    for gone in waiting:
        entry, warehouse = gone.entry, catalog.warehouses.by_id(gone.warehouse_id)
        with catalog.database.write() as connection:
            with_files = dropped.begin(connection, entry.id, catalog.now())
            folders = claims.held(connection, entry.id)
        if warehouse is None or with_files is None:
            continue
        try:
            outcome = _purge(warehouse.store, entry, folders) if with_files else Outcome.KEPT
            with suppress(LostRace):
                _forget(catalog, caller, warehouse, entry, outcome)
            outcomes.append(outcome)
        except Unavailable as error:
            logger.warning("a purge will be tried again", cause=error.message)
    return outcomes


def _forget(catalog: Catalog, caller: Caller, warehouse: Warehouse, entry: Entry, outcome: Outcome) -> None:
    target = privileges.table(warehouse.target, entry.name, entry.id)
    with catalog.log.recording() as recording:
        dropped.take(connection := recording.connection, entry.id, begun=True)
        for forget in (claims.release, history.forget, usage.forget):
            forget(connection, entry.id)
        for erase in (policies.forget, tags.forget, catalog.gate.authorizer.forget):
            erase(connection, target)
        data = CommitData(
            **subjects.about(warehouse, entry.name, caller, entry.id),
            table_uuid=entry.uuid,
            purged=outcome is Outcome.DELETED,
            reason=outcome.value,
        )
        recording.emit(f"{entry.kind}.purged", entry.uuid, dotted(entry.name), data)


def _purge(store: Store, row: Entry, folders: set[str]) -> Outcome:
    """The metadata file goes last, so that after a crash the rest can still be found."""
    whole = {folder for folder in folders if row.asset or folder.endswith(f"-{row.uuid}")}
    if not row.asset:
        try:
            document = Document.read(row.metadata_location, store.read(row.metadata_location))
            if not enabled(document.table.properties, "gc.enabled", default=True):
                return Outcome.SHARED
            reachable = _reachable(store, document.table) if folders - whole else []
        except NoSuchFile:  # an earlier attempt may have finished, and died before it could say so
            is_empty = bool(folders) and not any(next(store.list(folder), None) for folder in folders)
            return Outcome.DELETED if is_empty else Outcome.UNREADABLE
        except (Invalid, Unreadable, Undecided, ValueError, KeyError, TypeError, AttributeError):
            return Outcome.UNREADABLE
        store.delete([file for file in reachable if claims.surely_covers(folders, file)])
        last = locations.resolved(row.metadata_location)
        for page in chunks(file.location for folder in whole for file in store.list(folder)):
            store.delete([file for file in page if file != last])
        if claims.surely_covers(folders, last):
            store.delete([last])
    for folder in whole:
        store.clear(folder)
    return Outcome.DELETED


def _reachable(store: Store, table: Table) -> list[str]:
    """Leaves first. A manifest or a manifest list that is gone has been purged already."""
    listed: dict[str, Manifest] = {}
    for snapshot in table.snapshots:
        with suppress(NoSuchFile):
            listed |= {each.path: each for each in manifests.listed(store, snapshot)}
    leaves: dict[str, None] = {}
    for manifest in listed.values():
        with suppress(NoSuchFile):
            leaves |= dict.fromkeys(manifests.paths(store, manifest))
    earlier = [each["metadata-file"] for each in table.metadata.get("metadata-log", ())]
    return [*leaves, *listed, *claims.new_files(None, table), *earlier]
