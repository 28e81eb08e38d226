"""What does the retry of a commit get, when the commit has already succeeded?

Never a 4xx, because on one the client deletes the files that it wrote, and those are part of the table.
"""

from starlette.responses import Response

from lakepact_catalog import entries
from lakepact_catalog.access import privileges
from lakepact_catalog.access.privileges import Target
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import Invalid, Missing, OutcomeUnknown
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.rest import loads
from lakepact_catalog.rest.routing import Call
from lakepact_catalog.storage.stores import NoSuchFile
from lakepact_catalog.undo import dropped
from lakepact_contracts.tables import Json

_NO_REPLY = (
    "The request took effect earlier, but its table is gone or may no longer be read. Do not repeat it."
)


def table_reply(call: Call, receipt: Json) -> Response:
    """Gives the commit's own metadata or, once that file has been cleaned up, the table's present metadata."""
    try:
        call.warehouse = call.catalog.warehouses.find(
            call.warehouse_name
        )  # the caller may have lost sight of it
    except Missing:
        raise OutcomeUnknown(_NO_REPLY) from None
    live = _live_entry(call, receipt)
    if live and not _may_read(call, privileges.table(call.warehouse.target, live.name, live.id)):
        live = None
    document = _read(call, receipt["file"])
    if document is None and live:
        document = call.catalog.entries.document(call.warehouse, live)
    if document is None:
        document = _last_before_drop(call, receipt)
    if document is None:
        raise OutcomeUnknown(_NO_REPLY)
    return loads.reply(document, loads.access(call, live))


def _live_entry(call: Call, receipt: Json) -> Entry | None:
    with call.catalog.database.read() as connection:
        if "id" in receipt:
            return next(iter(entries.by_ids(connection, [receipt["id"]])), None)
        return entries.lookup(connection, call.warehouse, tuple(receipt["name"]))  # from before an upgrade


def _last_before_drop(call: Call, receipt: Json) -> Document | None:
    with call.catalog.database.read() as connection:
        found = dropped.among(connection, [receipt["id"]]) if "id" in receipt else []
        targets = dropped.targets(connection, call.warehouse, found)
    if found and _may_read(call, targets[0]):
        return _read(call, found[0].entry.metadata_location)
    return None


def _may_read(call: Call, target: Target) -> bool:
    return call.gate.allows(call.principal, "read", target)


def _read(call: Call, file: str) -> Document | None:
    try:
        return Document.read(file, call.warehouse.store.read(file))
    except (NoSuchFile, Invalid):
        return None
