"""Keeps Lakepact from deleting files that an upstream catalog's table may be using.

The upstream does not keep tables apart. It gives a new table the default location of one that has been taken over,
and it lets anyone register a table's metadata file under a second name.
"""

from collections.abc import Iterator
from contextlib import suppress

from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.pending import PendingChange, PendingDrop
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import mirrors, reservations, tables
from lakepact_common.errors import BadRequestError, DamagedMetadataError
from lakepact_common.names import format_name
from lakepact_iceberg.io import locations


def exist(reconciler: Reconciler, warehouse: Warehouse, record: TableRecord) -> bool:
    """Returns whether an upstream table lies in a location that this table holds. It raises if the upstream is down."""
    if not warehouse.upstream:
        return False
    with reconciler.log.database.read() as connection:
        held = reservations.held_by(connection, record.id)
    return bool(held) and any(
        reservations.covers_if_valid(held, location)
        for location in _metadata_locations(reconciler, warehouse, record)
    )


def check_purge(reconciler: Reconciler, warehouse: Warehouse, change: PendingChange) -> None:
    """Refuses to purge a table that is registered under two names.

    A shared location alone is no reason to refuse. That is what a rename and a new table under the old name lead to.
    """
    if not (isinstance(change, PendingDrop) and change.purge):
        return
    twins = _twins(reconciler, warehouse, change.record)
    for twin in twins:
        reconciler.follow(warehouse, twin.name)  # it may have been dropped directly
    if twins and _twins(reconciler, warehouse, change.record):
        raise BadRequestError(
            f"{format_name(change.name)} is also registered under another name, which shares its files. "
            "Drop it without a purge."
        )


def _twins(reconciler: Reconciler, warehouse: Warehouse, record: TableRecord) -> list[TableRecord]:
    """A twin that has been taken over is no longer a mirror, but it holds the location."""
    with reconciler.log.database.read() as connection:
        others = mirrors.by_uuid(connection, warehouse, record.uuid)
        with suppress(BadRequestError):  # no table can hold a location that Lakepact refuses
            metadata_file = locations.resolve(record.metadata_location)
            holders = reservations.overlapping(connection, warehouse, [record.id], [metadata_file])
            others += tables.by_ids(connection, holders)
    return [other for other in others if other.uuid == record.uuid and other.id != record.id]


def _metadata_locations(reconciler: Reconciler, warehouse: Warehouse, record: TableRecord) -> Iterator[str]:
    with reconciler.log.database.read() as connection:
        without_location = mirrors.unreserved(connection, warehouse, ())
        is_mirrored = mirrors.lookup(connection, record.id) is not None
    yield from (other.metadata_location for other in without_location)
    if not is_mirrored:  # a table under its own name may not have been found yet, or cannot be mirrored
        with suppress(DamagedMetadataError):
            if fetched := reconciler.links.of(warehouse).fetch(record.name, None):
                yield fetched.pointer.metadata_location
