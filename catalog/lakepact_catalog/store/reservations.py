"""The storage locations that are reserved for each table. They are inside the warehouse and never overlap.

A table keeps the locations that it has moved away from, because its older files are still there.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import BinaryIO

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Table,
    and_,
    delete,
    or_,
    select,
    update,
)

from lakepact_catalog.model import table_ids
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.storage import vending
from lakepact_catalog.store import warehouses
from lakepact_common.db.engine import Key, insert_new, metadata
from lakepact_common.errors import BadRequestError, ConflictError
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileStore
from lakepact_iceberg.metadata import table

MAX_LOCATIONS = 1000
STAGED_SECONDS = 24 * 3600

PATH_PROPERTIES = (
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
)

reservations = Table(
    "claims",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), primary_key=True),
    Column("folder", Key, primary_key=True),
    Column("entry_id", Key, nullable=False, index=True),  # outlives the table while its files are purged
    Column("until", Double, index=True),  # for a staged table, which may never be finished
)


def declared_locations(table: table.Table) -> set[str]:
    return {
        table.metadata["location"],
        *(table.properties[key] for key in PATH_PROPERTIES if key in table.properties),
    }


def new_files(before: table.Table | None, after: table.Table) -> Iterator[str]:
    """Yields the files that `after` refers to directly and `before` did not."""
    for collection, key in (
        ("snapshots", "manifest-list"),
        ("statistics", "statistics-path"),
        ("partition-statistics", "statistics-path"),
    ):
        old = before.metadata.get(collection, []) if before else []
        new = after.metadata.get(collection, [])
        yield from (item[key] for item in table.difference(old, new, key)[1] if key in item)


def validate(warehouse: Warehouse, table_locations: Collection[str]) -> set[str]:
    """Checks that the locations are inside the warehouse, and returns them in normal form."""
    resolved = {locations.resolve(location): location for location in table_locations}
    if len(resolved) > MAX_LOCATIONS:
        raise BadRequestError(f"A table's files may be spread over at most {MAX_LOCATIONS} locations")
    _check_within(warehouse.name, warehouse.roots, table_locations)
    if warehouse.delegation:
        for location in resolved:
            vending.check_location(location)
    return set(resolved)


def _check_within(warehouse_name: str, roots: Sequence[str], table_locations: Collection[str]) -> None:
    resolved_roots = [locations.resolve(root) for root in roots]
    for location in table_locations:
        if not covers(resolved_roots, location):
            listed = roots[0] if len(roots) == 1 else f"{roots[0]} and its extra locations"
            raise BadRequestError(f"Location {location} is not within warehouse {warehouse_name} ({listed})")


def check_none_stranded(connection: Connection, old: Warehouse, new: Warehouse) -> None:
    """Checks that no table is left outside the roots when some are removed. The warehouse must be locked."""
    kept = [locations.resolve(root) for root in new.roots]
    for root in sorted(set(old.roots) - set(new.roots)):
        query = select(reservations.c.folder).where(
            reservations.c.warehouse_id == old.id, _is_below(locations.resolve(root))
        )
        for location in connection.execute(query).scalars().all():
            if not any(locations.is_within(location, kept_root) for kept_root in kept):
                raise ConflictError(
                    f"{root} cannot be removed from warehouse {old.name}, because {location} belongs to a "
                    "table, or to one that is staged or dropped (see: lakepact table dropped)",
                    "NotEmptyException",
                )


def _is_below(location: str) -> ColumnElement[bool]:
    # '0' follows '/'.
    return and_(reservations.c.folder > f"{location}/", reservations.c.folder < f"{location}0")


def covers(table_locations: Collection[str], file: str) -> bool:
    resolved = locations.resolve(file)
    return any(locations.is_within(resolved, location) for location in table_locations)


def covers_if_valid(table_locations: Collection[str], file: str) -> bool:
    """Like `covers`, but returns False for a malformed path instead of raising."""
    try:
        return covers(table_locations, file)
    except BadRequestError:
        return False


def held_by(connection: Connection, table_id: str) -> set[str]:
    return set(
        connection.execute(select(reservations.c.folder).where(reservations.c.entry_id == table_id)).scalars()
    )


def readable_by(connection: Connection, table_id: str) -> set[str]:
    """Returns the locations that hold a table's files. An old version may share those of the table that replaced it."""
    held = held_by(connection, table_id)
    if held or not table_ids.is_old_version(table_id):
        return held
    return held_by(connection, table_ids.source_of(table_id) or "")


def overlapping(
    connection: Connection,
    warehouse: Warehouse,
    except_table_ids: Collection[str],
    table_locations: Collection[str],
) -> dict[str, str]:
    """Returns the ids of other tables that overlap these locations, each with a location that it overlaps."""
    overlaps: dict[str, str] = {}
    for location in table_locations:
        above = reservations.c.folder.in_([location, *locations.ancestors(location)])
        below = _is_below(location)
        in_warehouse = reservations.c.warehouse_id == warehouse.id
        query = select(reservations.c.entry_id).where(
            or_(and_(in_warehouse, above), and_(in_warehouse, below)),
            reservations.c.entry_id.not_in(except_table_ids),
        )
        overlaps |= dict.fromkeys(connection.execute(query.limit(100)).scalars(), location)
    return overlaps


def check_no_overlap(overlaps: dict[str, str]) -> None:
    for location in overlaps.values():
        raise BadRequestError(
            f"Location {location} overlaps that of another table or view, or of one that was dropped"
        )


def reserve(
    connection: Connection,
    warehouse: Warehouse,
    table_id: str,
    table_locations: Collection[str],
    until: float | None = None,
) -> None:
    """Reserves locations for a table. The warehouse must be locked."""
    if len(warehouse.roots) > 1:  # one may have been removed since the locations were validated
        _check_within(warehouse.name, warehouses.stored_roots(connection, warehouse), table_locations)
    check_no_overlap(overlapping(connection, warehouse, [table_id], table_locations))
    for location in table_locations:
        insert_new(
            connection,
            reservations,
            warehouse_id=warehouse.id,
            folder=location,
            entry_id=table_id,
            until=until,
        )


def release(connection: Connection, table_id: str) -> None:
    connection.execute(delete(reservations).where(reservations.c.entry_id == table_id))


def release_staged(connection: Connection, warehouse: Warehouse) -> None:
    is_staged = (reservations.c.warehouse_id == warehouse.id, reservations.c.until.is_not(None))
    connection.execute(delete(reservations).where(*is_staged))


def transfer(connection: Connection, from_id: str, to_id: str, table_locations: Collection[str]) -> None:
    is_moved = (reservations.c.entry_id == from_id, reservations.c.folder.in_(table_locations))
    connection.execute(update(reservations).where(*is_moved).values(entry_id=to_id))


def extend_staged(connection: Connection, table_id: str, now: float) -> None:
    """Renews the reservations of a staged table. Those of other tables do not expire."""
    staged = (reservations.c.entry_id == table_id, reservations.c.until.is_not(None))
    connection.execute(update(reservations).where(*staged).values(until=now + STAGED_SECONDS))


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(reservations).where(reservations.c.until < now))


class ScopedReader:
    """Opens only one table's files, so that a manifest cannot make the server read another table's."""

    def __init__(self, store: FileStore, table_locations: Callable[[], Collection[str]]) -> None:
        self._store = store
        self.is_remote = store.is_remote
        self._locations = cache(table_locations)
        self._lock = threading.Lock()  # so that concurrent reads look the locations up once

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        return self._store.read(self._checked(location), max_bytes)

    def open(self, location: str) -> BinaryIO:
        return self._store.open(self._checked(location))

    def _checked(self, location: str) -> str:
        with self._lock:
            permitted = self._locations()
        if not covers(permitted, location):
            raise BadRequestError(f"{location} is outside the table's locations")
        return location
