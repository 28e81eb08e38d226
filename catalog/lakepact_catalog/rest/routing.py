"""Declares the Iceberg REST routes, and serves them on bare Starlette, since loads and commits are the hot path."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, get_type_hints
from urllib.parse import unquote

import orjson
import starlette.routing
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lakepact_catalog.commit.append_groups import WaitingAppend
from lakepact_catalog.model.caller import IdempotencyKey
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE
from lakepact_catalog.rest import error_responses, params
from lakepact_catalog.rest.commit_queue import GroupStages
from lakepact_catalog.rest.load_shedding import LoadClass
from lakepact_catalog.rest.middleware import RequestContext, RequestMiddleware, RouteInfo
from lakepact_catalog.rest.table_response import table_response
from lakepact_catalog.services.authentication import AuthenticationService
from lakepact_catalog.services.idempotency import IdempotencyService
from lakepact_catalog.services.namespaces import NamespaceService
from lakepact_catalog.services.scan_planning import ScanPlanningService
from lakepact_catalog.services.table_storage import TableStorageService
from lakepact_catalog.services.tables import LoadedTable, TableService
from lakepact_catalog.services.usage import UsageService
from lakepact_catalog.services.warehouses import WarehouseService
from lakepact_common.errors import (
    AccessDeniedError,
    BadRequestError,
    CatalogError,
    DuplicateRequestError,
    MaskedNotFoundError,
    RateLimitedError,
)
from lakepact_common.names import Identifier
from lakepact_iceberg.metadata.appends import Append

_PARSE_AT_ONCE_BYTES = 64 << 10  # a larger body would hold up the event loop
_MAY_PASS_LATER = (AccessDeniedError, MaskedNotFoundError, RateLimitedError)

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass(frozen=True)
class IcebergServices:
    authentication: AuthenticationService
    warehouses: WarehouseService
    namespaces: NamespaceService
    tables: TableService
    table_storage: TableStorageService
    scan_planning: ScanPlanningService
    usage: UsageService
    idempotency: IdempotencyService


IcebergContext = RequestContext[IcebergServices]


@dataclass(frozen=True, slots=True)
class QueuedCommit:
    """What a request is going to change, as far as that can be told without the database."""

    names: Sequence[Identifier]
    append: Append | None = None  # set if the request is one append, and its table's name is certain


FindQueued = Callable[[IcebergContext, Any], QueuedCommit]


@dataclass(frozen=True)
class IcebergRoute:
    method: str
    path: str
    handler: Callable[..., Any]  # it takes the context and, if it has a parameter `body`, the request's body
    status: int
    query: Mapping[str, type]
    body: type[BaseModel] | None
    is_idempotent: bool  # whether it honours `Idempotency-Key`
    is_public: bool
    queued: FindQueued | None


@dataclass
class IcebergRouter:
    routes: list[IcebergRoute] = field(default_factory=list)

    def add(
        self,
        method: str,
        path: str,
        status: int = 200,
        *,
        query: Mapping[str, type] | None = None,
        read_only: bool = False,
        public: bool = False,
        queued: FindQueued | None = None,
    ) -> Callable[[Handler], Handler]:
        """`read_only` marks a POST that changes nothing which a retry could repeat.

        A route with `queued` waits for its tables before it takes a thread.
        """

        def register(handler: Handler) -> Handler:
            body = get_type_hints(handler).get("body")
            is_idempotent = method in ("POST", "DELETE") and not read_only
            self.routes.append(
                IcebergRoute(
                    method,
                    f"/catalog/v1{path}",
                    handler,
                    status,
                    query or {},
                    body,
                    is_idempotent,
                    public,
                    queued,
                )
            )
            return handler

        return register


def warehouse_name(context: IcebergContext) -> str:
    """The default warehouse is also served without a prefix."""
    prefix = context.request.path_params.get("prefix")
    return unquote(prefix) if prefix else DEFAULT_WAREHOUSE


def mount(
    routes: Iterable[IcebergRoute], middleware: RequestMiddleware, services: IcebergServices
) -> list[starlette.routing.Route]:
    mounted = []
    for route in routes:
        endpoint = _Endpoint(route, middleware, services)
        for path in dict.fromkeys((route.path, route.path.replace("/{prefix}", ""))):
            mounted.append(starlette.routing.Route(path, endpoint))
            mounted[-1].methods = {route.method}  # Starlette would let a GET answer HEAD
    return mounted


class _Endpoint:
    """An ASGI application that handles its own errors, which Starlette therefore need not wrap."""

    def __init__(self, route: IcebergRoute, middleware: RequestMiddleware, services: IcebergServices) -> None:
        self._route = route
        self._middleware = middleware
        self._services = services
        self._is_async = inspect.iscoroutinefunction(route.handler)
        load: LoadClass = "reads" if route.method in ("GET", "HEAD") else "writes"
        self._info = RouteInfo(route.handler.__name__, load, route.is_public, is_iceberg=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._middleware.handle(
            Request(scope, receive, send), self._info, self._services, self._handle
        )
        await response(scope, receive, send)

    async def _handle(self, context: IcebergContext) -> Response:
        warehouses = context.services.warehouses
        name = warehouse_name(context)
        if self._route.path.endswith("/config"):
            name = params.query_text(context.request, "warehouse") or name
        has_upstream = warehouses.has_upstream_cached(name)
        if has_upstream is None:
            has_upstream = not self._route.is_public and await context.run_read(warehouses.has_upstream, name)
        if not has_upstream:
            return await self._serve(context)
        with self._middleware.gateways.admit(name) as context.threads:
            return await self._serve(context)

    async def _serve(self, context: IcebergContext) -> Response:
        route = self._route
        if self._is_async:
            return _render(await route.handler(context), route.status)
        content = await context.read_body() if route.body else b""
        if route.is_idempotent and (key := _idempotency_key(context, content)):
            context.caller = replace(context.caller, idempotency_key=key)
        if route.queued and route.body:
            parse = partial(_parse_commit, route.body, route.queued, context, content)
            if parsed := parse() if len(content) <= _PARSE_AT_ONCE_BYTES else await context.run(parse):
                return await self._queue(context, *parsed)
        return await context.run(self._answer, context, content)

    async def _queue(self, context: IcebergContext, body: BaseModel, commit: QueuedCommit) -> Response:
        warehouse = warehouse_name(context)
        stages = None
        if commit.append:
            tables = context.services.tables
            stages = GroupStages(
                WaitingAppend(context.caller, commit.append),
                partial(context.run, tables.read_appends, warehouse, commit.names[0]),
                partial(context.run, tables.commit_appends, warehouse, commit.names[0]),
            )
        alone = partial(context.run, self._answer, context, body)
        reply: LoadedTable | Response = await self._middleware.commits.commit(
            warehouse, commit.names, alone, stages
        )
        if isinstance(reply, Response):
            return reply
        return table_response(reply) if self._route.status == 200 else _render(None, self._route.status)

    def _answer(self, context: IcebergContext, body: BaseModel | bytes) -> Response:
        key = context.caller.idempotency_key
        return self._call_once(context, body, key) if key else self._call(context, body)

    def _call(self, context: IcebergContext, body: BaseModel | bytes) -> Response:
        route = self._route
        if route.body is None:
            return _render(route.handler(context), route.status)
        parsed = params.parse_body(route.body, body) if isinstance(body, bytes) else body
        return _render(route.handler(context, parsed), route.status)

    def _call_once(
        self, context: IcebergContext, content: BaseModel | bytes, key: IdempotencyKey
    ) -> Response:
        service = context.services.idempotency
        while (outcome := service.earlier_outcome(key)) is None:
            with suppress(DuplicateRequestError):
                try:
                    return self._call(context, content)
                except CatalogError as error:
                    status, body = error_responses.describe(error)
                    if status < 500 and not isinstance(error, _MAY_PASS_LATER):
                        service.save_failure(context.caller, status, body)
                    raise
        status = outcome.get("status", self._route.status)
        if status == 200 and "file" in outcome:
            return table_response(service.committed_table(context.caller, warehouse_name(context), outcome))
        return _render(outcome.get("body"), status)


def _parse_commit(
    model: type[BaseModel], queued: FindQueued, context: IcebergContext, content: bytes
) -> tuple[BaseModel, QueuedCommit] | None:
    """Returns None for a bad request, which need not wait to be refused."""
    try:
        body = params.parse_body(model, content)
        return body, queued(context, body)
    except BadRequestError:
        return None


def _idempotency_key(context: IcebergContext, content: bytes) -> IdempotencyKey | None:
    request = context.request
    if (key := request.headers.get("idempotency-key")) is None:
        return None
    if not re.fullmatch("[!-~]{1,255}", key):
        raise BadRequestError("An Idempotency-Key should be a UUID")
    parts = (request.method.encode(), request.scope["raw_path"], request.scope["query_string"], content)
    # With the subject in the key, nobody is given the outcome of another's request.
    return IdempotencyKey(
        f"{key.lower()} {context.caller.principal.subject}", hashlib.sha256(b"\n".join(parts)).hexdigest()
    )


def _render(result: Any, status: int) -> Response:
    if isinstance(result, Response):
        return result
    if status == 204:
        return Response(status_code=204)
    return Response(orjson.dumps(result), status, media_type="application/json")
