"""Makes the database changes of a rebuild, within the commit's transaction."""

from dataclasses import replace

from sqlalchemy import Connection

from lakepact_catalog.commit import location_checks
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import PendingRebuild, PendingReplace
from lakepact_catalog.model import privileges
from lakepact_catalog.model.records import DroppedTable, TableRecord
from lakepact_catalog.store import (
    dropped_tables,
    pins,
    policies,
    reservations,
    tables,
    unverified,
)
from lakepact_iceberg.io import locations


def record_step(
    connection: Connection, context: CommitContext, change: PendingRebuild, new: TableRecord
) -> None:
    record = change.record
    if change.event == "started":
        policies.check_unprotected(
            connection, privileges.table(context.warehouse.securable, record.name, record.id)
        )
    if change.replacement:
        reservations.release(connection, location_checks.staging_id(context.caller, record.name))
    tables.set_rebuild(connection, record, new.rebuild)


def replace_table(
    connection: Connection,
    context: CommitContext,
    change: PendingReplace,
    new: TableRecord,
    drop_grace: float,
) -> None:
    """The name's id goes on with the new table. The old version gets its own id, with its locations and its runs."""
    record = change.record
    rebuild = record.rebuild
    assert rebuild is not None
    tables.swap(connection, record, new)
    tables.set_rebuild(connection, replace(record, version=new.version), None)
    unverified.forget(connection, record.id)
    reservations.release(connection, location_checks.staging_id(context.caller, record.name))
    unshared = [
        old
        for old in rebuild.old_locations
        if not any(locations.overlap(old, new) for new in change.new_locations)
    ]
    reservations.transfer(connection, record.id, change.old_id, unshared)
    if change.before:
        pins.move(connection, context.warehouse, change.before.metadata["refs"], record.id, change.old_id)
        context.tag_keeper(connection).follow_rebuild(f"table:{record.id}", change.before, change.after)
    if not change.keeps_old:
        # Files in a location that the new table uses too are left to the removal of orphans.
        purge = rebuild.purge and len(unshared) == len(rebuild.old_locations)
        old = replace(record, id=change.old_id, rebuild=None)
        due = context.now + drop_grace
        dropped_tables.add(
            connection, DroppedTable(old, context.warehouse.id, rebuild.actor, context.now, due, purge)
        )


def absorb(connection: Connection, context: CommitContext, record: TableRecord, into: TableRecord) -> None:
    """Removes a table that was renamed to a name under rebuild. Its files live on, so it cannot be undropped."""
    securable = privileges.table(context.warehouse.securable, record.name, record.id)
    policies.check_unprotected(connection, securable)
    tables.remove(connection, record)
    reservations.transfer(connection, record.id, into.id, reservations.held_by(connection, record.id))
    dropped_tables.delete_traces(connection, securable)
    context.access.authorizer.remove_all(connection, securable)
