"""The routes for history, restoring, dropping and bringing back."""

from datetime import datetime
from itertools import compress
from typing import Any

from starlette.responses import JSONResponse, Response

from lakepact_catalog import differences
from lakepact_catalog.access import privileges
from lakepact_catalog.errors import Missing
from lakepact_catalog.operations import Drop, Rename
from lakepact_catalog.rest.routing import Call, Routes
from lakepact_catalog.rest.shapes import IN_WAREHOUSE, Body, Line, Reply, path, when
from lakepact_catalog.undo import dropped, history, purges
from lakepact_catalog.undo.restores import Restore, Undrop
from lakepact_contracts.names import dotted

routes = Routes(IN_WAREHOUSE)


class TableStep(Reply):
    id: int
    version: int
    at: datetime
    actor: str
    action: str
    metadata_location: str
    rows: int | None
    changes: list[dict[str, Any]]


class TableHistory(Reply):
    steps: list[TableStep]


class Restoring(Body):
    to: Line
    """A metadata file, a version of the history, a time (UTC unless it says otherwise), or an age like 2h."""
    dry_run: bool = False


class Restored(Reply):
    changes: list[dict[str, Any]]


class DroppedTable(Reply):
    id: str
    name: str
    kind: str
    actor: str
    dropped_at: datetime
    until: datetime
    purge: bool


class DroppedTables(Reply):
    tables: list[DroppedTable]


class Choice(Body):
    id: Line | None = None
    """By default, the one that was dropped last under that name."""


class Undropping(Choice):
    to: Line | None = None
    """Another name."""


class Purging(Choice):
    keep_files: bool = False
    report: bool = False
    """Answer 200 with `{"finished", "files_deleted", "reason"}`, in place of 204."""


class Renaming(Body):
    to: Line


@routes.add("GET", "/tables/{table}/history", before="integer", limit="integer")
def table_history(call: Call) -> TableHistory:
    """Newest first. `before` is a step's id."""
    entry = call.entry("describe")
    with call.catalog.database.read() as connection:
        found = history.listed(connection, entry.id, call.number("before"), call.limit())
    return TableHistory(
        steps=[
            TableStep(**{key: getattr(e, key) for key in TableStep.model_fields} | {"at": when(e.at)})
            for e in found
        ]
    )


@routes.add("POST", "/tables/{table}/restore")
def restore_table(call: Call, body: Restoring) -> Restored:
    """Bring back the schema and the data of an earlier version, as a new commit."""
    pipeline, restore = call.catalog.pipeline, Restore(path(call.part("table")), body.to)
    (change,) = (pipeline.rehearse if body.dry_run else pipeline.commit)(
        call.caller, call.warehouse, [restore]
    )
    assert change.after is not None
    return Restored(
        changes=[e.model_dump(exclude_none=True) for e in differences.between(change.before, change.after)]
    )


@routes.add("DELETE", "/tables/{table}", 204, purge="boolean")
def drop_anything(call: Call) -> None:
    """A table, a view, a generic table or a volume."""
    entry = call.entry("own")
    call.catalog.pipeline.commit(
        call.caller, call.warehouse, [Drop(entry.name, entry.kind, call.flag("purge"))]
    )


@routes.add("POST", "/tables/{table}/rename", 204)
def rename_anything(call: Call, body: Renaming) -> None:
    entry = call.entry("own")
    call.catalog.pipeline.commit(call.caller, call.warehouse, [Rename(entry.name, entry.kind, path(body.to))])


def _owned(call: Call, name: str = "") -> list[dropped.Dropped]:
    warehouse = call.warehouse
    with call.catalog.database.read() as connection:
        found = dropped.listed(connection, warehouse, path(name) if name else ())
        targets = dropped.targets(connection, warehouse, found)
    return list(compress(found, call.gate.each(call.principal, "own", targets)))


def _chosen(call: Call, body: Choice) -> dropped.Dropped:
    name = call.part("table")
    if found := next((each for each in _owned(call, name) if body.id in (None, each.entry.id)), None):
        return found
    call.require("own", privileges.table(call.warehouse.target, path(name), None))
    raise Missing("Dropped table", f"{name}. See: lakepact table dropped")


@routes.add("GET", "/dropped", before="string", limit="integer")
def list_dropped(call: Call) -> DroppedTables:
    """Those of the caller's that can still be brought back, the latest first. `before` is an id."""
    found = _owned(call)
    start = next((place for place, each in enumerate(found, 1) if each.entry.id == call.text("before")), 0)
    return DroppedTables(
        tables=[
            DroppedTable(
                id=e.entry.id,
                name=dotted(e.entry.name),
                kind=e.entry.kind,
                actor=e.actor,
                dropped_at=when(e.at),
                until=when(e.due),
                purge=e.purge,
            )
            for e in found[start : start + call.limit(most=10_000)]
        ]
    )


@routes.add("POST", "/dropped/{table}/undrop", 204)
def undrop_table(call: Call, body: Undropping) -> None:
    gone = _chosen(call, body)
    call.catalog.pipeline.commit(
        call.caller, call.warehouse, [Undrop(path(body.to) if body.to else gone.entry.name, gone)]
    )


@routes.add("POST", "/dropped/{table}/purge", 204)
def purge_table(call: Call, body: Purging) -> Response:
    """End its grace period now."""
    entry, catalog = _chosen(call, body).entry, call.catalog
    with catalog.database.write() as connection:
        dropped.hasten(connection, entry.id, not body.keep_files, catalog.now())
    outcome = purges.run_soon(catalog, call.caller, entry.id)
    if not body.report:
        return Response(status_code=204)
    deleted, reason = outcome is purges.Outcome.DELETED, outcome.value if outcome else None
    return JSONResponse({"finished": outcome is not None, "files_deleted": deleted, "reason": reason})
