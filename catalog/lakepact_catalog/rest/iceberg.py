"""The routes of the Iceberg REST specification."""

from functools import partial
from urllib.parse import unquote_plus

from starlette.responses import Response

from lakepact_catalog.commit.operations import (
    Create,
    Drop,
    Operation,
    Register,
    Rename,
    UpdateTable,
    UpdateView,
)
from lakepact_catalog.model.caller import IDEMPOTENCY_KEY_LIFETIME
from lakepact_catalog.model.identifiers import SEPARATOR
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE, TableKind
from lakepact_catalog.rest import params
from lakepact_catalog.rest.pagination import PAGE_PARAMS, paginate
from lakepact_catalog.rest.path_names import name_in_path, name_in_path_and_body, namespace_in_path
from lakepact_catalog.rest.routing import IcebergContext, IcebergRouter, QueuedCommit, warehouse_name
from lakepact_catalog.rest.table_response import etag, table_response
from lakepact_catalog.services.tables import LoadedTable
from lakepact_catalog.storage.s3_signer import SignRequest
from lakepact_catalog.upstream.catalogs import UpstreamFeatures
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_common.json_types import Json
from lakepact_iceberg.metadata import requests
from lakepact_iceberg.metadata.appends import Append

router = IcebergRouter()
_NAMESPACE = "/{prefix}/namespaces/{namespace}"
_TABLE = f"{_NAMESPACE}/tables/{{table}}"
_VIEW = f"{_NAMESPACE}/views/{{view}}"

# Routes are matched in order, so the two that are called most come first.


@router.add("GET", _TABLE, query={"snapshots": str})
async def load_table(context: IcebergContext) -> Response:
    request = context.request
    service = context.services.tables
    snapshots = params.query_text(request, "snapshots", "all").lower()
    if snapshots not in ("all", "refs"):
        raise BadRequestError("snapshots must be all or refs")
    warehouse = warehouse_name(context)
    table = None
    if "+" not in request.scope["path"]:  # with a plus sign, reading the name takes the database
        table = await service.open_cached(context.caller, warehouse, name_in_path(context, "table"))
    table = table or await context.run(
        lambda: service.open(context.caller, warehouse, name_in_path(context, "table"))
    )
    if known := request.headers.get("if-none-match"):
        current = etag(table.metadata_location, table.storage, snapshots == "refs")
        if known == "*" or current.strip('"') in known:
            return Response(status_code=304, headers={"etag": current})
    file = service.cached_metadata(table) or await context.run(service.read_metadata, table)
    return table_response(LoadedTable(file, table.storage), snapshots == "refs")


def _queued_update(context: IcebergContext, body: requests.CommitTableRequest) -> QueuedCommit:
    if "+" in context.request.scope["path"]:  # reading the name takes the database
        return QueuedCommit([(context.request.scope["path"],)])
    return QueuedCommit([name_in_path_and_body(context, "table", body.identifier)], Append.of(body))


def _queued_transaction(_: IcebergContext, body: requests.CommitTransactionRequest) -> QueuedCommit:
    """DuckDB sends even a single append as a transaction."""
    names = [change.identifier.path for change in body.table_changes if change.identifier]
    is_single = len(names) == len(body.table_changes) == 1
    return QueuedCommit(names, Append.of(body.table_changes[0]) if is_single else None)


@router.add("POST", _TABLE, queued=_queued_update)
def update_table(context: IcebergContext, body: requests.CommitTableRequest) -> Response:
    return _commit_and_load(
        context, UpdateTable(name_in_path_and_body(context, "table", body.identifier), body)
    )


@router.add("POST", "/{prefix}/transactions/commit", 204, queued=_queued_transaction)
def commit_transaction(context: IcebergContext, body: requests.CommitTransactionRequest) -> None:
    operations = [
        UpdateTable(change.identifier.path, change) for change in body.table_changes if change.identifier
    ]
    if len(operations) < len(body.table_changes):
        raise BadRequestError("Each of a transaction's table-changes needs an identifier")
    context.services.tables.commit(context.caller, warehouse_name(context), operations)


@router.add("GET", "/config", query={"warehouse": str})
def get_config(context: IcebergContext) -> Json:
    name = params.query_text(context.request, "warehouse") or DEFAULT_WAREHOUSE
    features = context.services.tables.upstream_features(context.caller, name)
    endpoints = [
        f"{route.method} {route.path.removeprefix('/catalog').replace('plan_id', 'plan-id')}"
        for route in router.routes
        if "{prefix}" in route.path and (features is None or _is_served(route.path, features))
    ]
    return {
        **context.services.warehouses.catalog_config(context.caller, name),
        "endpoints": endpoints,
        "idempotency-key-lifetime": IDEMPOTENCY_KEY_LIFETIME,
    }


@router.add("GET", "/{prefix}/namespaces", query={"parent": str, **PAGE_PARAMS})
def list_namespaces(context: IcebergContext) -> Json:
    def list_children(parent: str) -> Json:
        name = tuple(parent.split(SEPARATOR)) if parent else ()
        fetch = partial(
            context.services.namespaces.list_children, context.caller, warehouse_name(context), name
        )
        names, token = paginate(context.request, fetch)
        return {"namespaces": names, "next-page-token": token}

    parent = params.query_text(context.request, "parent")
    try:
        return list_children(parent)
    except NotFoundError:
        if unquote_plus(parent) == parent:
            raise
        return list_children(unquote_plus(parent))  # some Java clients encode it twice


@router.add("POST", "/{prefix}/namespaces")
def create_namespace(context: IcebergContext, body: requests.CreateNamespaceRequest) -> Json:
    return context.services.namespaces.create(
        context.caller, warehouse_name(context), tuple(body.namespace), body.properties or {}
    )


@router.add("GET", _NAMESPACE)
def load_namespace(context: IcebergContext) -> Json:
    return context.services.namespaces.load(
        context.caller, warehouse_name(context), namespace_in_path(context)
    )


@router.add("HEAD", _NAMESPACE, 204)
def namespace_exists(context: IcebergContext) -> None:
    load_namespace(context)


@router.add("DELETE", _NAMESPACE, 204)
def drop_namespace(context: IcebergContext) -> None:
    context.services.namespaces.drop(context.caller, warehouse_name(context), namespace_in_path(context))


@router.add("POST", f"{_NAMESPACE}/properties")
def update_properties(context: IcebergContext, body: requests.UpdateNamespacePropertiesRequest) -> Json:
    return context.services.namespaces.update_properties(
        context.caller,
        warehouse_name(context),
        namespace_in_path(context),
        body.updates or {},
        body.removals or [],
    )


@router.add("GET", f"{_NAMESPACE}/tables", query=PAGE_PARAMS)
def list_tables(context: IcebergContext) -> Json:
    return _list(context, "table")


@router.add("POST", f"{_NAMESPACE}/tables")
def create_table(context: IcebergContext, body: requests.CreateTableRequest) -> Response | Json:
    create = Create((*namespace_in_path(context), body.name), body)
    if body.stage_create:
        return context.services.tables.stage(context.caller, warehouse_name(context), create)
    return _commit_and_load(context, create)


@router.add("POST", f"{_NAMESPACE}/register")
def register_table(context: IcebergContext, body: requests.RegisterTableRequest) -> Response:
    name = (*namespace_in_path(context), body.name)
    return _commit_and_load(context, Register(name, "table", body.metadata_location, bool(body.overwrite)))


@router.add("HEAD", _TABLE, 204)
def table_exists(context: IcebergContext) -> None:
    context.services.tables.check_exists(
        context.caller, warehouse_name(context), name_in_path(context, "table"), "table"
    )


@router.add("DELETE", _TABLE, 204, query={"purgeRequested": bool})
def drop_table(context: IcebergContext) -> None:
    drop = Drop(name_in_path(context, "table"), "table", params.query_flag(context.request, "purgeRequested"))
    context.services.tables.drop(context.caller, warehouse_name(context), drop)


@router.add("POST", f"{_TABLE}/unregister", query={"expectedMetadataLocation": str})
def unregister_table(context: IcebergContext) -> Response:
    """`expectedMetadataLocation` is Lakepact's addition. If the table is at another file, the reply is a 409."""
    expected = params.query_text(context.request, "expectedMetadataLocation") or None
    drop = Drop(name_in_path(context, "table"), "table", unregister=True, expected_location=expected)
    return _commit_and_load(context, drop)


@router.add("POST", "/{prefix}/tables/rename", 204)
def rename_table(context: IcebergContext, body: requests.RenameTableRequest) -> None:
    context.services.tables.commit(
        context.caller, warehouse_name(context), [Rename(body.source.path, "table", body.destination.path)]
    )


@router.add("POST", f"{_TABLE}/metrics", 204, read_only=True)
def report_metrics(context: IcebergContext, body: requests.ReportMetricsRequest) -> None:
    context.services.usage.record_metrics(
        context.caller, warehouse_name(context), name_in_path(context, "table"), body
    )


@router.add("GET", f"{_TABLE}/credentials", query={"planId": str})
def load_credentials(context: IcebergContext) -> Json:
    name = name_in_path(context, "table")
    return {
        "storage-credentials": context.services.table_storage.credentials(
            context.caller, warehouse_name(context), name
        )
    }


@router.add("POST", f"{_TABLE}/sign", read_only=True)
def sign_request(context: IcebergContext, body: SignRequest) -> Json:
    return context.services.table_storage.sign(
        context.caller, warehouse_name(context), name_in_path(context, "table"), body
    )


@router.add("GET", f"{_NAMESPACE}/views", query=PAGE_PARAMS)
def list_views(context: IcebergContext) -> Json:
    return _list(context, "view")


@router.add("POST", f"{_NAMESPACE}/views")
def create_view(context: IcebergContext, body: requests.CreateViewRequest) -> Response:
    return _commit_and_load(context, Create((*namespace_in_path(context), body.name), body))


@router.add("GET", _VIEW)
def load_view(context: IcebergContext) -> Response:
    return table_response(
        context.services.tables.load_view(
            context.caller, warehouse_name(context), name_in_path(context, "view")
        )
    )


@router.add("POST", _VIEW)
def replace_view(context: IcebergContext, body: requests.CommitViewRequest) -> Response:
    return _commit_and_load(
        context, UpdateView(name_in_path_and_body(context, "view", body.identifier), body)
    )


@router.add("HEAD", _VIEW, 204)
def view_exists(context: IcebergContext) -> None:
    context.services.tables.check_exists(
        context.caller, warehouse_name(context), name_in_path(context, "view"), "view"
    )


@router.add("DELETE", _VIEW, 204)
def drop_view(context: IcebergContext) -> None:
    context.services.tables.drop(
        context.caller, warehouse_name(context), Drop(name_in_path(context, "view"), "view")
    )


@router.add("POST", "/{prefix}/views/rename", 204)
def rename_view(context: IcebergContext, body: requests.RenameTableRequest) -> None:
    context.services.tables.commit(
        context.caller, warehouse_name(context), [Rename(body.source.path, "view", body.destination.path)]
    )


@router.add("POST", f"{_NAMESPACE}/register-view")
def register_view(context: IcebergContext, body: requests.RegisterTableRequest) -> Response:
    return _commit_and_load(
        context, Register((*namespace_in_path(context), body.name), "view", body.metadata_location)
    )


@router.add("POST", f"{_TABLE}/plan", read_only=True)
def plan_table_scan(context: IcebergContext, body: requests.PlanTableScanRequest) -> Json:
    return context.services.scan_planning.plan(
        context.caller, warehouse_name(context), name_in_path(context, "table"), body
    )


@router.add("GET", f"{_TABLE}/plan/{{plan_id}}")
def fetch_planning_result(context: IcebergContext) -> Json:
    plan_id = params.path_param(context.request, "plan_id")
    return context.services.scan_planning.fetch_result(
        context.caller, warehouse_name(context), name_in_path(context, "table"), plan_id
    )


@router.add("DELETE", f"{_TABLE}/plan/{{plan_id}}", 204)
def cancel_planning(context: IcebergContext) -> None:
    plan_id = params.path_param(context.request, "plan_id")
    context.services.scan_planning.cancel(
        context.caller, warehouse_name(context), name_in_path(context, "table"), plan_id
    )


@router.add("POST", f"{_TABLE}/tasks", read_only=True)
def fetch_scan_tasks(context: IcebergContext, body: requests.FetchScanTasksRequest) -> Json:
    name = name_in_path(context, "table")
    return context.services.scan_planning.fetch_tasks(
        context.caller, warehouse_name(context), name, body.plan_task
    )


def _is_served(path: str, features: UpstreamFeatures) -> bool:
    needs = {
        "view": features.views,
        "/transactions/": features.transactions,
        "/register": features.register,
        "/unregister": False,
    }
    return all(is_met for part, is_met in needs.items() if part in path)


def _commit_and_load(context: IcebergContext, operation: Operation) -> Response:
    return table_response(
        context.services.tables.commit_and_load(context.caller, warehouse_name(context), operation)
    )


def _list(context: IcebergContext, kind: TableKind) -> Json:
    fetch = partial(
        context.services.tables.list_names,
        context.caller,
        warehouse_name(context),
        kind,
        namespace_in_path(context),
    )
    names, token = paginate(context.request, fetch)
    return {
        "identifiers": [{"namespace": name[:-1], "name": name[-1]} for name in names],
        "next-page-token": token,
    }
