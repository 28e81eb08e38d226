"""What every commit's transaction does, whichever catalog owns the table."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from lakepact_catalog.commit.location_checks import LocationClaim
from lakepact_catalog.commit.pending import CommitResult
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import dropped_tables, reservations
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import OutcomeUnknownError
from lakepact_common.json_types import Json
from lakepact_events.outbox.log import EventLog, UnitOfWork


@contextmanager
def begin(log: EventLog) -> Iterator[UnitOfWork]:
    try:
        with log.transaction() as transaction:
            yield transaction
    except DB_UNAVAILABLE as error:
        raise OutcomeUnknownError(
            "The database failed during the commit. Load the table to see if it took effect."
        ) from error


def reserve(
    connection: Connection,
    warehouse: Warehouse,
    reservation_id: str,
    claim: LocationClaim,
    until: float | None = None,
) -> None:
    for table_id in claim.replaces_dropped:
        dropped_tables.forget_keep_files(connection, table_id)
    if claim.locations:
        reservations.reserve(connection, warehouse, reservation_id, claim.locations, until)


def idempotent_outcome(results: list[CommitResult]) -> Json:
    """Returns what a retry needs in order to be answered like the request itself."""
    if not results or results[0].file is None:
        return {}
    return {"file": results[0].file.location, "name": results[0].change.name, "id": results[0].record.id}
