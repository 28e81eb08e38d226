"""Keeps Lakepact from deleting files that an upstream catalog's table may be using.

The upstream does not keep tables apart. It gives a new table the default location of one that has been taken over,
and it lets anyone register a table's metadata file under a second name.
"""

from collections.abc import Iterator
from contextlib import suppress

from lakepact_catalog.commit.gateway.polling import Poll
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.pending import PendingChange, PendingDrop
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import mirrors, reservations, tables
from lakepact_common.errors import BadRequestError
from lakepact_common.names import format_name
from lakepact_iceberg.io import locations


def exist(reconciler: Reconciler, warehouse: Warehouse, record: TableRecord) -> bool:
    """Returns whether an upstream table lies in a location that this table holds. It raises if the upstream is down."""
    if not warehouse.upstream:
        return False
    with reconciler.log.database.read() as connection:
        held = reservations.held_by(connection, record.id)
    return bool(held) and record.id in holders(reconciler, warehouse)


def holders(reconciler: Reconciler, warehouse: Warehouse) -> Iterator[str]:
    """Yields the ids of the tables in whose location another table of the upstream lies. It lists all of the upstream."""
    for table_id, location in _without_own_location(reconciler, warehouse):
        yield from _holders_of(reconciler, warehouse, location, table_id)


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
    holder_ids = _holders_of(reconciler, warehouse, record.metadata_location, record.id)
    with reconciler.log.database.read() as connection:
        others = [
            *mirrors.by_uuid(connection, warehouse, record.uuid),
            *tables.by_ids(connection, holder_ids),
        ]
    return [other for other in others if other.uuid == record.uuid and other.id != record.id]


def _holders_of(reconciler: Reconciler, warehouse: Warehouse, file: str, except_id: str) -> list[str]:
    # No table can hold a location that Lakepact refuses.
    with suppress(BadRequestError), reconciler.log.database.read() as connection:
        return list(reservations.overlapping(connection, warehouse, [except_id], [locations.resolve(file)]))
    return []


def _without_own_location(reconciler: Reconciler, warehouse: Warehouse) -> Iterator[tuple[str, str]]:
    """Yields the id and the metadata file of each upstream table that may lie in another's location.

    One that is not mirrored has no id. It may be newer than the last poll, or have a name that Lakepact cannot give it.
    """
    with reconciler.log.database.read() as connection:
        unreserved = mirrors.unreserved(connection, warehouse, ())
        mirrored = {record.name: record for record in mirrors.below(connection, warehouse, ())}
    yield from ((record.id, record.metadata_location) for record in unreserved)
    for pointer in Poll(reconciler, warehouse, waits=True).unknown_pointers(mirrored):
        record = mirrored.get(pointer.name)
        yield record.id if record else "", pointer.metadata_location
