"""Keeps Lakepact from deleting files that an upstream catalog's table may be using.

The upstream does not keep tables apart. It gives a new table the default location of one that has been taken over,
and it lets anyone register a table's metadata file under a second name.
"""

from collections.abc import Iterator
from contextlib import suppress

from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.pending import PendingChange, PendingDrop
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import mirrors, reservations
from lakepact_common.errors import BadRequestError, DamagedMetadataError
from lakepact_common.names import format_name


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
    if isinstance(change, PendingDrop) and change.purge and exist(reconciler, warehouse, change.record):
        raise BadRequestError(
            f"Another table is in the location of {format_name(change.name)}, and may share its files. "
            "Drop it without a purge."
        )


def _metadata_locations(reconciler: Reconciler, warehouse: Warehouse, record: TableRecord) -> Iterator[str]:
    with reconciler.log.database.read() as connection:
        without_location = mirrors.unreserved(connection, warehouse, ())
        is_mirrored = mirrors.lookup(connection, record.id) is not None
    yield from (other.metadata_location for other in without_location)
    if not is_mirrored:  # a table under its own name may not have been found yet, or cannot be mirrored
        with suppress(DamagedMetadataError):
            if fetched := reconciler.links.of(warehouse).fetch(record.name, None):
                yield fetched.pointer.metadata_location
