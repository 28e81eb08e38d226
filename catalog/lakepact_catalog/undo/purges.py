"""How are a dropped table's files deleted, even if the server dies half-way?

A folder that the catalog made for the table goes whole. In one that a client chose, other files may live, so
only those that the table points at are deleted. Nothing outside the table's own folders is ever touched.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress

from lakepact_catalog import claims
from lakepact_catalog.access import privileges
from lakepact_catalog.callers import Caller
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.data import manifests
from lakepact_catalog.data.results import Undecided
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import Invalid, LostRace, Unavailable
from lakepact_catalog.governance import policies, tags, usage
from lakepact_catalog.iceberg.builder import enabled
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.registry import subjects
from lakepact_catalog.storage.stores import NoSuchFile, Store
from lakepact_catalog.undo import dropped, history
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import dotted
from lakepact_events.loops import logger
from lakepact_events.types import CommitData

WAIT_SECONDS = 5


def run_soon(catalog: Catalog, caller: Caller, entry_id: str) -> None:
    """A small table is gone on return, and a large one does not time the client out."""
    purge = threading.Thread(target=run, args=(catalog, caller, entry_id), daemon=True)
    purge.start()
    purge.join(WAIT_SECONDS)


def run(catalog: Catalog, caller: Caller, entry_id: str | None = None) -> None:
    """End the grace of one dropped table, or of all that are due. Doing one twice does no harm."""
    with catalog.database.read() as connection:
        waiting = dropped.due(connection, catalog.now(), entry_id)
    for gone in waiting:
        entry, warehouse = gone.entry, catalog.warehouses.by_id(gone.warehouse_id)
        with catalog.database.write() as connection:
            with_files, folders = (
                dropped.begin(connection, entry.id, catalog.now()),
                claims.held(connection, entry.id),
            )
        try:
            if warehouse and with_files is not None:
                if with_files:
                    _purge(warehouse.store, entry, folders)
                with suppress(LostRace):
                    _forget(catalog, caller, warehouse, entry, with_files)
        except Unavailable as error:
            logger.warning("a purge will be tried again", cause=error.message)


def _forget(catalog: Catalog, caller: Caller, warehouse: Warehouse, entry: Entry, with_files: bool) -> None:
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
            purged=with_files,
        )
        recording.emit(f"{entry.kind}.purged", entry.uuid, dotted(entry.name), data)


def _purge(store: Store, row: Entry, folders: set[str]) -> None:
    whole = {folder for folder in folders if row.asset or folder.endswith(f"-{row.uuid}")}
    with suppress(NoSuchFile, Invalid, ValueError, KeyError):
        document = Document.read(row.metadata_location, store.read(row.metadata_location))
        if not enabled(document.table.properties, "gc.enabled", default=True):
            return  # its files are shared with another table
        if folders - whole:
            _delete_reachable(store, document, folders)
    for folder in whole:
        store.clear(folder)


def _delete_reachable(store: Store, document: Document, folders: set[str]) -> None:
    """Leaves first, so that after a crash the rest can still be found."""

    def remove(files: Iterable[str]) -> None:
        store.delete([file for file in files if claims.surely_covers(folders, file)])

    table, seen = document.table, set[str]()
    for snapshot in table.snapshots:
        with suppress(NoSuchFile, manifests.Unreadable, Undecided):
            for manifest in (each for each in manifests.listed(store, snapshot) if each.path not in seen):
                seen.add(manifest.path)
                with suppress(NoSuchFile, manifests.Unreadable, Undecided):
                    remove(file.path for file in manifests.files(store, manifest))
                remove([manifest.path])
    remove(claims.new_files(None, table))
    remove(each["metadata-file"] for each in table.metadata.get("metadata-log", ()))
    remove([document.location])
