"""The routes of the Iceberg REST specification."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from starlette.responses import Response

from lakepact_catalog import callers, claims, identifiers, placement
from lakepact_catalog.access import privileges
from lakepact_catalog.access.delegation import Leave
from lakepact_catalog.access.privileges import Privilege, Target
from lakepact_catalog.entries import Entry, Kind
from lakepact_catalog.errors import FileLost, Invalid, Missing
from lakepact_catalog.governance import marking
from lakepact_catalog.governance.usage import engine_of
from lakepact_catalog.iceberg import requests
from lakepact_catalog.identifiers import SEPARATOR
from lakepact_catalog.operations import (
    Change,
    Create,
    Drop,
    Operation,
    Register,
    Rename,
    UpdateTable,
    UpdateView,
)
from lakepact_catalog.rest import loads
from lakepact_catalog.rest.naming import agreeing, entry_in_path, name_in_path, namespace_in_path
from lakepact_catalog.rest.paging import paged
from lakepact_catalog.rest.routing import Call, Routes
from lakepact_catalog.storage.signing import SignRequest
from lakepact_catalog.undo import purges
from lakepact_catalog.warehouses import DEFAULT
from lakepact_contracts.names import Path
from lakepact_contracts.tables import Json

routes = Routes("/catalog/v1", idempotent=True)

_NAMESPACE = "/{prefix}/namespaces/{namespace}"
TABLE, _VIEW = f"{_NAMESPACE}/tables/{{table}}", f"{_NAMESPACE}/views/{{view}}"


@routes.add("GET", TABLE, snapshots="string")
async def load_table(call: Call) -> Response:
    if (snapshots := call.text("snapshots", "all").lower()) not in ("all", "refs"):
        raise Invalid("snapshots must be all or refs")
    catalog, refs_only = call.catalog, snapshots == "refs"
    entry, access = await _at_once(call) or await call.read(_loadable, call)
    if call.warehouse.store.has_lost(entry.metadata_location):
        raise FileLost(f"Failed to open input stream for file: {entry.metadata_location}")
    call.count(entry.id, "loads")
    if known := call.request.headers.get("if-none-match"):
        tag = loads.etag(entry.metadata_location, access, refs_only)
        if known == "*" or tag.strip('"') in known:
            return Response(status_code=304, headers={"etag": tag})
    document = catalog.entries.cached(entry) or await call.read(
        catalog.entries.document, call.warehouse, entry
    )
    return loads.reply(document, access, refs_only)


def _loadable(call: Call) -> tuple[Entry, Json]:
    return (entry := entry_in_path(call, "table", "read")), loads.access(call, entry)


async def _at_once(call: Call) -> tuple[Entry, Json] | None:
    """The usual load needs nothing but the pointer, and so no thread."""
    warehouse = call.catalog.warehouses.cached(call.warehouse_name)
    if not warehouse or warehouse.delegation or "+" in call.request.scope["path"]:
        return None
    name = (*call.part("namespace").split(SEPARATOR), call.part("table"))
    entry = await call.catalog.entries.glance(warehouse, name)
    if not entry or entry.kind != "table":
        return None
    if not call.gate.remembers(
        call.principal, "read", privileges.table(warehouse.target, entry.name, entry.id)
    ):
        return None
    call.warehouse = warehouse
    return entry, loads.access(call, entry)


@routes.add("POST", TABLE)
def update_table(call: Call, body: requests.CommitTable) -> Response:
    return _result(call, UpdateTable(agreeing(name_in_path(call, "table"), body.identifier), body))


@routes.add("POST", "/{prefix}/transactions/commit", 204)
def commit_transaction(call: Call, body: requests.CommitTransaction) -> None:
    operations = [UpdateTable(each.identifier.path, each) for each in body.table_changes if each.identifier]
    if len(operations) < len(body.table_changes):
        raise Invalid("Each of a transaction's table-changes needs an identifier")
    call.catalog.pipeline.commit(call.caller, call.warehouse, operations)


@routes.add("GET", "/config", warehouse="string")
def get_config(call: Call) -> Json:
    warehouse = call.enter(call.text("warehouse") or DEFAULT)
    paths = [
        f"{route.method} {route.path.removeprefix('/catalog').replace('plan_id', 'plan-id')}"
        for route in routes.table
    ]
    return {
        "defaults": {},
        "overrides": {"prefix": warehouse.name},
        "endpoints": [path for path in paths if "{prefix}" in path],
        "idempotency-key-lifetime": callers.KEY_LIFETIME,
    }


@routes.add("GET", "/{prefix}/namespaces", parent="string", pageToken="string", pageSize="integer")
def list_namespaces(call: Call) -> Json:
    def children(parent: str) -> Json:
        path = tuple(parent.split(SEPARATOR)) if parent else ()
        call.gate.require_sight(call.principal, _target(call, path))

        def fetch(after: str, limit: int | None) -> list[tuple[Path, Target]]:
            return [
                (e, _target(call, e))
                for e in call.catalog.namespaces.children(call.warehouse, path, after, limit)
            ]

        names, token = paged(call, fetch)
        return {"namespaces": names, "next-page-token": token}

    parent = call.text("parent")
    try:
        return children(parent)
    except Missing:
        if unquote_plus(parent) == parent:
            raise
        return children(unquote_plus(parent))  # some Java clients encode it twice


@routes.add("POST", "/{prefix}/namespaces")
def create_namespace(call: Call, body: requests.CreateNamespace) -> Json:
    name, properties = tuple(body.namespace), body.properties or {}
    identifiers.key(name)
    call.require("create", _target(call, name[:-1]))
    if "location" in properties:
        call.require("own", call.warehouse.target)
    return call.catalog.namespaces.create(
        call.caller,
        call.warehouse,
        name,
        properties,
        partial(marking.occupy, call.catalog, call.caller),
    )


@routes.add("GET", _NAMESPACE)
def load_namespace(call: Call) -> Json:
    call.gate.require_sight(call.principal, target := _target(call, name := namespace_in_path(call)))
    namespace = call.catalog.namespaces.load(call.warehouse, name)
    if not call.gate.allows(call.principal, "describe", target):
        namespace = replace(namespace, properties={"location": namespace.folder(call.warehouse)})
    return namespace.described(call.warehouse)


@routes.add("HEAD", _NAMESPACE, 204)
def namespace_exists(call: Call) -> None:
    load_namespace(call)


@routes.add("DELETE", _NAMESPACE, 204)
def drop_namespace(call: Call) -> None:
    call.require("own", _target(call, name := namespace_in_path(call)))
    call.catalog.namespaces.drop(
        call.caller, call.warehouse, name, partial(marking.vacate, call.catalog, call.warehouse)
    )


@routes.add("POST", f"{_NAMESPACE}/properties")
def update_properties(call: Call, body: requests.UpdateProperties) -> Json:
    updates, removals = body.updates or {}, body.removals or []
    call.require("write", _target(call, namespace_in_path(call)))
    if "location" in (*updates, *removals):
        call.require("own", call.warehouse.target)
    return call.catalog.namespaces.update(
        call.caller, call.warehouse, namespace_in_path(call), updates, removals
    )


@routes.add("GET", f"{_NAMESPACE}/tables", pageToken="string", pageSize="integer")
def list_tables(call: Call) -> Json:
    return _listing(call, "table")


@routes.add("POST", f"{_NAMESPACE}/tables")
def create_table(call: Call, body: requests.CreateTable) -> Response | Json:
    create = Create((*namespace_in_path(call), body.name), body)
    if not body.stage_create:
        return _result(call, create)
    staged = call.catalog.pipeline.stage(call.caller, call.warehouse, create)
    leave = Leave(call.caller, call.warehouse, create.name, placement.staging(call.caller, create.name), True)
    return {"metadata": staged.metadata, **loads.access(call, leave)}


@routes.add("POST", f"{_NAMESPACE}/register")
def register_table(call: Call, body: requests.Register) -> Response:
    return _result(
        call,
        Register(
            (*namespace_in_path(call), body.name), "table", body.metadata_location, bool(body.overwrite)
        ),
    )


@routes.add("HEAD", TABLE, 204)
def table_exists(call: Call) -> None:
    entry_in_path(call, "table")


@routes.add("DELETE", TABLE, 204, purgeRequested="boolean")
def drop_table(call: Call) -> None:
    _drop(call, "table", call.flag("purgeRequested"))


@routes.add("POST", f"{TABLE}/unregister")
def unregister_table(call: Call) -> Response:
    return _result(call, Drop(name_in_path(call, "table"), "table", unregister=True))


@routes.add("POST", "/{prefix}/tables/rename", 204)
def rename_table(call: Call, body: requests.Rename) -> None:
    _commit(call, Rename(body.source.path, "table", body.destination.path))


@routes.add("POST", f"{TABLE}/metrics", 204)
def report_metrics(call: Call, body: requests.MetricsReport) -> None:
    """Of a scan report, the engine and the columns that it selects or filters by are kept."""
    entry = entry_in_path(call, "table", "read")
    if body.report_type == "scan-report":
        table = call.catalog.entries.document(call.warehouse, entry).table
        filtered = (table.column(tuple(each.split("."))) for each in _terms(body.filter))
        fields = table.columns.keys() & {
            *(body.projected_field_ids or ()),
            *(each.id for each in filtered if each),
        }
        if said := (body.metadata or {}).get("engine-name"):
            call.caller = replace(call.caller, engine=engine_of(said[:100]))
        call.count(entry.id, "scans", fields)


def _terms(expression: Any) -> Iterator[str]:
    for key, value in expression.items() if isinstance(expression, dict) else ():
        yield from [value] if key in ("term", "name") and isinstance(value, str) else _terms(value)


@routes.add("GET", f"{TABLE}/credentials", planId="string")
def load_credentials(call: Call) -> Json:
    return {"storage-credentials": call.catalog.delegation.credentials(_leave(call, "read"))}


@routes.add("POST", f"{TABLE}/sign")
def sign_request(call: Call, body: SignRequest) -> Json:
    return call.catalog.delegation.signed(
        replace(_leave(call, "write" if body.writes else "read"), write=body.writes), body
    )


@routes.add("GET", f"{_NAMESPACE}/views", pageToken="string", pageSize="integer")
def list_views(call: Call) -> Json:
    return _listing(call, "view")


@routes.add("POST", f"{_NAMESPACE}/views")
def create_view(call: Call, body: requests.CreateView) -> Response:
    return _result(call, Create((*namespace_in_path(call), body.name), body))


@routes.add("GET", _VIEW)
def load_view(call: Call) -> Response:
    entry = entry_in_path(call, "view", "read")
    call.count(entry.id, "loads")
    return loads.reply(call.catalog.entries.document(call.warehouse, entry), loads.access(call, entry))


@routes.add("POST", _VIEW)
def replace_view(call: Call, body: requests.CommitView) -> Response:
    return _result(call, UpdateView(agreeing(name_in_path(call, "view"), body.identifier), body))


@routes.add("HEAD", _VIEW, 204)
def view_exists(call: Call) -> None:
    entry_in_path(call, "view")


@routes.add("DELETE", _VIEW, 204)
def drop_view(call: Call) -> None:
    _drop(call, "view", False)


@routes.add("POST", "/{prefix}/views/rename", 204)
def rename_view(call: Call, body: requests.Rename) -> None:
    _commit(call, Rename(body.source.path, "view", body.destination.path))


@routes.add("POST", f"{_NAMESPACE}/register-view")
def register_view(call: Call, body: requests.Register) -> Response:
    return _result(call, Register((*namespace_in_path(call), body.name), "view", body.metadata_location))


def _commit(call: Call, operation: Operation) -> Change:
    return call.catalog.pipeline.commit(call.caller, call.warehouse, [operation])[0]


def _drop(call: Call, kind: Kind, purge: bool) -> None:
    change = _commit(call, Drop(name_in_path(call, kind), kind, purge))
    if not call.catalog.pipeline.grace:
        purges.run_soon(call.catalog, call.caller, change.entry_id)


def _result(call: Call, operation: Operation) -> Response:
    change = _commit(call, operation)
    assert change.document is not None
    # A commit's reply carries no credentials in the spec, and one that stands must not fail for want of them.
    opens = change.kind == "table" and isinstance(operation, Create | Register)
    leave = Leave(call.caller, call.warehouse, change.name, change.entry_id, True) if opens else None
    return loads.reply(change.document, loads.access(call, leave))


def _target(call: Call, namespace: Path) -> Target:
    return privileges.namespace(call.warehouse.target, namespace)


def _leave(call: Call, privilege: Privilege) -> Leave:
    """For a table, or for one that the caller has staged."""
    name = name_in_path(call, "table")
    with call.catalog.database.read() as connection:
        staged = claims.held(connection, holder := placement.staging(call.caller, name))
    if staged and not call.catalog.entries.lookup(call.warehouse, name):
        call.require("create", _target(call, name[:-1]))
        return Leave(call.caller, call.warehouse, name, holder, True)
    entry = call.entry(privilege, name, "table")
    return call.catalog.delegation.leave(call.caller, call.warehouse, entry.name, entry.id)


def _listing(call: Call, kind: Kind) -> Json:
    call.gate.require_sight(call.principal, _target(call, namespace := namespace_in_path(call)))

    def fetch(after: str, limit: int | None) -> list[tuple[Path, Target]]:
        found = call.catalog.entries.listed(call.warehouse, kind, namespace, after, limit)
        return [(each.name, privileges.table(call.warehouse.target, each.name, each.id)) for each in found]

    names, token = paged(call, fetch)
    return {
        "identifiers": [{"namespace": name[:-1], "name": name[-1]} for name in names],
        "next-page-token": token,
    }
