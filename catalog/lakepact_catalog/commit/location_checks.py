"""Checks the locations that a change gives to a table and its files.

Vended credentials give access to a table's locations, so choosing a location is a privilege. A warehouse's
owners may choose any. Anyone else must use an empty one directly inside the location of the table's
namespace.
"""

import hashlib
from dataclasses import dataclass

from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import (
    PendingAssetCreate,
    PendingChange,
    PendingCreate,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.store import dropped_tables, namespaces, reservations
from lakepact_common.errors import AccessDeniedError, BadRequestError
from lakepact_common.names import Identifier
from lakepact_iceberg.io import locations


@dataclass(frozen=True, slots=True)
class LocationClaim:
    """The locations that a change must reserve in its transaction."""

    locations: frozenset[str] = frozenset()
    replaces_dropped: tuple[str, ...] = ()  # the ids of dropped tables that give up those locations


_NO_CLAIM = LocationClaim()


def staging_id(caller: Caller, name: Identifier) -> str:
    """Returns the id under which a staged table reserves its locations, until the commit that finishes it."""
    digest = hashlib.sha256(f"{caller.principal.subject}\n{identifiers.key(name)}".encode())
    return f"staged {digest.hexdigest()}"


def check(context: CommitContext, change: PendingChange) -> LocationClaim:
    if isinstance(change, PendingAssetCreate):
        wanted = reservations.validate(context.warehouse, [change.asset["location"]])
        return _claim(context, change, wanted, _already_reserved(context, change))
    if isinstance(change, PendingCreate | PendingUpdate):
        return _check_iceberg(context, change)
    return _NO_CLAIM


def chosen_by_upstream(context: CommitContext, change: PendingCreate) -> LocationClaim:
    """The locations that an upstream catalog gives a staged table take no privilege, but must still be free."""
    wanted = reservations.validate(context.warehouse, reservations.declared_locations(change.after))
    return _claim(context, change, wanted, reserved=wanted)


def _check_iceberg(context: CommitContext, change: PendingCreate | PendingUpdate) -> LocationClaim:
    before = change.before if isinstance(change, PendingUpdate) else None
    declared = reservations.declared_locations(change.after)
    files = list(reservations.new_files(before, change.after))
    if change.file:
        files.append(change.file.location)
    table_location = change.after.metadata["location"]
    keeps_locations = (
        before is not None
        and not is_registration(change)
        and declared == reservations.declared_locations(before)
    )
    normalized = locations.normalize(table_location)
    if keeps_locations and all(locations.is_within(locations.normalize(file), normalized) for file in files):
        return _NO_CLAIM  # symbolic links are checked by the file store whenever it opens a file

    declared = reservations.validate(context.warehouse, declared)
    outside_files = [file for file in files if not reservations.covers(declared, file)]
    wanted = set() if keeps_locations else declared
    if is_registration(change):  # the table may have moved before it was registered here
        wanted = declared | reservations.validate(
            context.warehouse, {file.rpartition("/")[0] for file in outside_files}
        )
    reserved = _already_reserved(context, change)
    claim = _claim(context, change, wanted, reserved)
    permitted = wanted | reserved
    for file in outside_files:
        if not reservations.covers(permitted, file):
            raise BadRequestError(f"{file} is not within the table's location, {table_location}")
    return claim


def _reservation_ids(context: CommitContext, change: PendingChange) -> list[str]:
    if isinstance(change, PendingCreate | PendingAssetCreate):
        return [change.table_id, staging_id(context.caller, change.name)]
    return [change.table_id]


def _already_reserved(context: CommitContext, change: PendingChange) -> set[str]:
    with context.database.read() as connection:
        return {
            location
            for reservation_id in _reservation_ids(context, change)
            for location in reservations.held_by(connection, reservation_id)
        }


def _claim(
    context: CommitContext, change: PendingChange, wanted: set[str], reserved: set[str]
) -> LocationClaim:
    """A dropped table gives up its location to a table that its owner puts there. Any other overlap is refused."""
    _check_may_choose(context, change.name, wanted, reserved)
    with context.database.read() as connection:
        overlaps = reservations.overlapping(
            connection, context.warehouse, _reservation_ids(context, change), wanted
        )
        dropped = dropped_tables.by_ids(connection, overlaps) if overlaps else []
        securables = dropped_tables.securables(connection, context.warehouse, dropped)
    replaced = [
        table.id for table in securables if context.access.allows(context.caller.principal, "own", table)
    ]
    reservations.check_no_overlap(
        {table_id: location for table_id, location in overlaps.items() if table_id not in replaced}
    )
    return LocationClaim(frozenset(wanted), tuple(replaced))


def _check_may_choose(context: CommitContext, name: Identifier, wanted: set[str], reserved: set[str]) -> None:
    warehouse = context.warehouse
    principal = context.caller.principal
    combined = wanted | reserved
    outermost_new = [
        location for location in wanted - reserved if not reservations.covers(combined, location)
    ]
    if not outermost_new or context.access.allows(principal, "own", warehouse.securable):
        return
    with context.database.read() as connection:
        namespace = namespaces.find(connection, warehouse, name[:-1])
    parent = locations.resolve(namespace.location(warehouse))
    for location in outermost_new:
        if location.rpartition("/")[0] != parent or next(warehouse.store.list(location), None):
            raise AccessDeniedError(
                f"{principal.name} lacks 'own' on {warehouse.securable}, "
                f"so a new location must be empty and directly within {parent}",
                location,
            )
