"""Finds the files that a table refers to, and deletes others under a GC lease.

The tasks that delete files share this code. If a file that says what the table needs cannot be read, the error
propagates and nothing is deleted.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import unquote

from lakepact_catalog.model import table_ids
from lakepact_catalog.store import dropped_tables, gc_leases, reservations, tables
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.stores import FileInfo
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.manifests import Manifest
from lakepact_iceberg.metadata.builder import bool_property
from lakepact_iceberg.metadata.table import Table
from lakepact_workers import runs
from lakepact_workers.maintenance.context import MaintenanceContext, Report, Skipped

DeleteFiles = Callable[[Iterable[str]], int]  # takes locations, and returns how many there were

_DELETE_BATCH_SIZE = 500
_STEPS_PER_RENEWAL = 100


def check_gc_enabled(table: Table) -> None:
    if not bool_property(table.properties, "gc.enabled", default=True):
        raise Skipped("The table has gc.enabled=false, so other tables may share its files.")


def check_not_shared(context: MaintenanceContext) -> None:
    if context.shares_location:
        raise Skipped("A table of the upstream catalog is in the same location. See: lakepact gateway status")


@contextmanager
def gc_lease(context: MaintenanceContext) -> Iterator[tuple[MaintenanceContext, DeleteFiles]]:
    """Holds the table's GC lease, so that no restore can bring old files back into use.

    Yields a context with the table as it is once the lease is held, and a function that deletes files. A dry run
    takes no lease, and its function only counts.
    """
    check_not_shared(context)
    if context.dry_run:
        check_gc_enabled(context.table)
        yield context, lambda paths: sum(1 for _ in paths)
        return
    with gc_leases.hold(context.log, context.warehouse, context.record) as (record, renew):

        def progress(done: int, total: int) -> None:
            context.progress(done, total)
            if (done + 1) % _STEPS_PER_RENEWAL == 0:
                renew()

        def delete(paths: Iterable[str]) -> int:
            all_paths = list(paths)
            deleted = 0
            for batch in chunks(all_paths, _DELETE_BATCH_SIZE):
                renew()
                context.warehouse.store.delete(batch)
                deleted += len(batch)
                context.progress(deleted, len(all_paths))
            return deleted

        leased = replace(context, record=record, progress=progress)
        if record.rebuild:
            raise Skipped("The table is being rebuilt.")
        check_gc_enabled(leased.table)
        yield leased, delete


def delete_and_report(delete: DeleteFiles, files: list[FileInfo]) -> Report:
    return {"files": delete(file.location for file in files), "bytes": sum(file.size for file in files)}


def manifests_by_path(context: MaintenanceContext, snapshots: list[Json]) -> dict[str, Manifest]:
    by_path: dict[str, Manifest] = {}
    for index, snapshot in enumerate(snapshots):
        for manifest in manifests.read_list(context.files, snapshot):
            by_path[manifest.path] = manifest
        context.progress(index, len(snapshots))
    return by_path


def content_paths(context: MaintenanceContext, to_read: list[Manifest]) -> Iterator[str]:
    """Yields the paths of the data and delete files in these manifests."""
    for index, manifest in enumerate(to_read):
        yield from manifests.read_paths(context.files, manifest)
        context.progress(index, len(to_read))


def needed_metadata_files(context: MaintenanceContext) -> list[str]:
    """Lists the current metadata file, those that runs have pinned, and those in the metadata log."""
    with context.log.database.read() as connection:
        pinning_runs = runs.pinning(connection, context.warehouse, context.table.metadata["refs"])
    pinned = [pin.metadata_location for run in pinning_runs for pin in run.inputs]
    logged = [entry["metadata-file"] for entry in context.table.metadata["metadata-log"]]
    return [context.record.metadata_location, *pinned, *logged]


def old_versions_in_same_location(context: MaintenanceContext) -> list[MaintenanceContext]:
    """A table that was rebuilt in place shares its location with the versions that can still be read."""
    table_id = context.record.id
    with context.log.database.read() as connection:
        records = [
            *tables.with_id_prefix(connection, table_ids.prefix(table_id, "old")),
            *(
                dropped.record
                for dropped in dropped_tables.old_versions(connection, context.warehouse, table_id)
            ),
        ]
    return [
        replace(context, record=record)
        for record in records
        if reservations.covers_if_valid(context.locations, record.metadata_location)
    ]


def list_files(context: MaintenanceContext) -> Iterator[FileInfo]:
    """Lists every file under the table's locations. A location that is inside another is not listed twice."""
    for location in context.locations:
        if not reservations.covers(context.locations, location):
            yield from context.warehouse.store.list(location)


def is_unreferenced(path: str, needed: set[str]) -> bool:
    """Returns whether no spelling of the path is in `needed`."""
    return needed.isdisjoint(locations.spellings([path, unquote(path)]))
