"""Refuses the changes that cannot be made in an upstream catalog, with the way forward."""

from collections.abc import Iterator, Sequence

from lakepact_catalog.commit.enforcement import EnforcementResult
from lakepact_catalog.commit.pending import (
    NoChange,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import reservations
from lakepact_catalog.upstream.catalogs import UpstreamFeatures
from lakepact_common.db.engine import Database
from lakepact_common.errors import BadRequestError, UnsupportedError
from lakepact_common.names import Identifier, format_name
from lakepact_contracts.model import TablePromises


def unsupported(warehouse: Warehouse, what: str, name: Identifier) -> UnsupportedError:
    return UnsupportedError(
        f"The {warehouse.upstream} upstream of warehouse {warehouse.name} does not support {what}. "
        f"To have Lakepact own these tables: lakepact gateway take-over {format_name(name[:-1])}"
    )


def check(warehouse: Warehouse, features: UpstreamFeatures, changes: Sequence[PendingChange]) -> None:
    for change in changes:
        if what := _obstacle(warehouse, features, change, is_alone=len(changes) == 1):
            raise unsupported(warehouse, what, change.name)


def check_readable(database: Database, verdict: EnforcementResult) -> None:
    """A promise that is unproven at a commit is left to the workers, who cannot read such a table either."""
    if not verdict.unchecked or verdict.claim.locations:
        return
    with database.read() as connection:
        if not reservations.held_by(connection, verdict.change.table_id):
            raise BadRequestError(
                f"The rows of {format_name(verdict.change.name)} cannot be checked against its contract, because its "
                "location is outside the warehouse's roots or overlaps another table's. See: lakepact gateway status"
            )


def warnings_about(promises: TablePromises) -> Iterator[str]:
    """Yields a sentence for each term of a contract that has no effect while an upstream catalog owns the table."""
    owned = f"An upstream catalog owns {format_name(promises.name)}"
    if promises.quarantine:
        yield f"{owned}, so a batch with failing rows is refused and not quarantined."
    if promises.rebuild_window:
        yield f"{owned}, so rebuildWindow has no effect, and a drop or a rename is refused."


def _obstacle(warehouse: Warehouse, features: UpstreamFeatures, change: PendingChange, is_alone: bool) -> str:
    is_rest = warehouse.upstream == "rest"
    if change.kind == "view" and not features.views:
        return "views"
    if isinstance(change, PendingCreate) and change.undrop_of:
        return "undrop"
    if isinstance(change, PendingDrop) and change.unregister:
        return "unregistering a table"
    if is_registration(change) and not features.register:
        return "registering a table"
    if (
        isinstance(change, PendingUpdate)
        and not features.history
        and change.after.metadata.get("refs", {}).keys() - {"main"}
    ):
        return "a table's branches and tags"
    if not (is_alone or features.transactions):
        return "transactions over several tables"
    if not (is_alone or is_rest or isinstance(change, PendingUpdate | NoChange)):
        return "creating a table within a transaction over several tables"
    if is_rest and isinstance(change, PendingUpdate) and not (change.request or is_registration(change)):
        return "restoring a snapshot or a schema that has been removed"
    return ""
