"""The steps that every request passes, whether it is for Iceberg, the management API or the console."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

from prometheus_client import CollectorRegistry, Histogram
from starlette.requests import Request
from starlette.responses import Response

from lakepact_catalog.model.caller import Caller, engine_of
from lakepact_catalog.model.principals import ANONYMOUS, SUPERUSER, Principal
from lakepact_catalog.rest import error_responses
from lakepact_catalog.rest.commit_queue import CommitQueue
from lakepact_catalog.rest.db_timeout import DatabaseTimeout
from lakepact_catalog.rest.gateway_pools import GatewayPools
from lakepact_catalog.rest.load_shedding import Admission, LoadClass, LoadShedder
from lakepact_catalog.rest.rate_limit import RateLimiter
from lakepact_catalog.services.audit import AuditService
from lakepact_catalog.services.authentication import AuthenticationService
from lakepact_common import tracing
from lakepact_common.db.engine import Database
from lakepact_common.errors import (
    AccessDeniedError,
    BadRequestError,
    MaskedNotFoundError,
    PayloadTooLargeError,
    UnauthenticatedError,
)
from lakepact_common.logs import REQUEST_ID, logger

ACTOR_HEADER = "x-lakepact-actor"
MAX_BODY_BYTES = 16 << 20
BODY_SECONDS = 60
_TOO_COMMON_TO_LOG = (
    "sign_request",
    "report_metrics",
    "trino_allow",
    "trino_batch",
    "trino_row_filters",
    "trino_column_masks",
)
_OPEN_TO_SHARES = set(
    "get_config list_namespaces load_namespace namespace_exists list_tables load_table table_exists list_views "
    "load_view view_exists load_credentials sign_request plan_table_scan fetch_planning_result cancel_planning "
    "fetch_scan_tasks report_metrics load_asset".split()
)
_REQUEST_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)
_ANONYMOUS_CALLER = Caller(ANONYMOUS.name, ANONYMOUS)

S = TypeVar("S")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RouteInfo:
    name: str  # in metrics and logs
    load: LoadClass
    is_public: bool = False  # it needs no bearer token
    is_iceberg: bool = False


class RequestMiddleware:
    def __init__(
        self,
        database: Database,
        authentication: AuthenticationService,
        audit: AuditService,
        rate_limit: float,
        metrics: CollectorRegistry,
    ) -> None:
        self.authentication = authentication
        self.shedder = LoadShedder()
        self.commits = CommitQueue()
        self.rate_limiter = RateLimiter(rate_limit, burst=2 * rate_limit)
        self.failed_login_limiter = RateLimiter(5, burst=100)
        # There are two pools, so that commits that wait for storage or for a lock never hold up a read.
        self.readers = ThreadPoolExecutor(16, "read")
        self.writers = ThreadPoolExecutor(64, "write")
        self.gateways = GatewayPools()
        self._audit = audit
        self._database_timeout = DatabaseTimeout(database)
        seconds = Histogram(
            "lakepact_request_seconds", "Time to answer a request.", ["route", "status"], registry=metrics
        )
        self._seconds = cache(seconds.labels)

    async def handle(
        self,
        request: Request,
        route: RouteInfo,
        services: S,
        handler: Callable[["RequestContext[S]"], Awaitable[Response]],
        render_error: Callable[[Exception], Response] = error_responses.response,
    ) -> Response:
        """Gives the request an id, runs its handler within the limits, and records how it went."""
        started = time.perf_counter()
        given_id = request.headers.get("x-request-id", "")
        REQUEST_ID.set(given_id if _REQUEST_ID.fullmatch(given_id) else f"{random.getrandbits(64):016x}")
        writes = route.load == "writes"
        with tracing.request(route.name, request.headers.get("traceparent", "")):
            try:
                response = await self._database_timeout.watch(
                    self._run(request, route, services, handler), writes
                )
            except Exception as error:
                response = render_error(error)
            status = response.status_code
            tracing.describe(
                {
                    "http.request.method": request.method,
                    "http.response.status_code": status,
                    "lakepact.request_id": REQUEST_ID.get(),
                },
                failed=status >= 500,
            )
        seconds = time.perf_counter() - started
        response.raw_headers.append((b"x-request-id", REQUEST_ID.get().encode()))
        self._seconds(route.name, status).observe(seconds)
        if writes and route.name not in _TOO_COMMON_TO_LOG and status not in (401, 429):
            logger.info(
                "request",
                route=route.name,
                path=request.scope["path"][:500],
                status=status,
                ms=round(seconds * 1000, 1),
            )
        return response

    async def _run(
        self,
        request: Request,
        route: RouteInfo,
        services: S,
        handler: Callable[["RequestContext[S]"], Awaitable[Response]],
    ) -> Response:
        with self.shedder.admit(route.load) as admission:
            context = RequestContext(self, request, route, services, admission)
            try:
                if not route.is_public:
                    await context.authenticate_from_header()
                    if context.caller.principal.asserted and not route.is_iceberg:
                        raise AccessDeniedError(
                            "An engine may act for a user on Iceberg's routes only",
                            request.scope["path"][:200],
                        )
                return await handler(context)
            except (AccessDeniedError, MaskedNotFoundError) as error:
                warehouse = unquote(
                    request.path_params.get("prefix") or request.path_params.get("warehouse") or ""
                )
                await context.run_write(self._audit.record_denial, context.caller, warehouse, error)
                raise


class RequestContext(Generic[S]):
    """What a handler is given: the request, its caller and the services."""

    def __init__(
        self,
        middleware: RequestMiddleware,
        request: Request,
        route: RouteInfo,
        services: S,
        admission: Admission,
    ) -> None:
        self.middleware = middleware
        self.request = request
        self.route = route
        self.services = services
        self.caller = _ANONYMOUS_CALLER
        self.token: str | None = None
        self.threads = middleware.writers if route.load == "writes" else middleware.readers
        self._admission = admission

    async def authenticate_from_header(self) -> None:
        headers = self.request.headers
        scheme, _, token = headers.get("authorization", "").partition(" ")
        principal = await self.authenticate(token if scheme.lower() == "bearer" else None)
        engine = engine_of(
            f"{headers.get('user-agent', '')[:100]} {headers.get('x-client-version', '')[:100]}"
        )
        actor = _claimed_actor(headers.get(ACTOR_HEADER, "")) if principal.unrestricted else principal.name
        wants_credentials = "vended-credentials" in headers.get("x-iceberg-access-delegation", "")
        self.caller = Caller(actor, principal, engine, None, self.route.is_iceberg, wants_credentials)

    async def authenticate(self, token: str | None) -> Principal:
        """Verifies a bearer token, and counts the request against its principal's rate limit."""
        authentication = self.middleware.authentication
        self.token = token
        is_enabled = authentication.is_enabled_cached()
        if is_enabled is None:
            is_enabled = await self.run_read(authentication.is_enabled)
        if not is_enabled:
            return SUPERUSER
        if token is None:
            raise UnauthenticatedError("This needs a bearer token. For the command: lakepact login")
        verified = authentication.verify_token_cached(token) or await self.run_read(
            authentication.verify_token, token
        )
        self.middleware.rate_limiter.check(verified.principal.name)
        if verified.principal.shared is not None and self.route.name not in _OPEN_TO_SHARES:
            self.caller = Caller(verified.principal.name, verified.principal)  # for the audit log
            raise AccessDeniedError(
                "A share can only list and read its tables and volumes", self.request.scope["path"][:200]
            )
        return verified.principal

    async def check_secret(self, verify: Callable[..., T], *arguments: Any) -> T:
        """Runs a check of a secret. An address whose secrets keep being wrong is slowed down, and no other is."""
        try:
            return await self.run_read(verify, *arguments)
        except UnauthenticatedError:
            self.middleware.failed_login_limiter.check(
                self.request.client.host if self.request.client else ""
            )
            raise

    async def read_body(self, max_bytes: int = MAX_BODY_BYTES) -> bytes:
        too_large = PayloadTooLargeError(f"The request body is larger than {max_bytes / 2**20:g} MiB")
        if int(self.request.headers.get("content-length", 0)) > max_bytes:
            raise too_large
        content = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in self.request.stream():
                    if len(content) + len(chunk) > max_bytes:
                        raise too_large
                    self.middleware.shedder.reserve(self._admission, len(chunk))
                    content += chunk
        except TimeoutError:
            raise BadRequestError(
                f"The request body took more than {BODY_SECONDS} seconds to arrive"
            ) from None
        return bytes(content)

    def run(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        """Runs blocking work in the thread pool that suits the route."""
        return asyncio.get_running_loop().run_in_executor(
            self.threads, copy_context().run, function, *arguments
        )

    def run_read(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(
            self.middleware.readers, copy_context().run, function, *arguments
        )

    def run_write(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(
            self.middleware.writers, copy_context().run, function, *arguments
        )


def _claimed_actor(header: str) -> str:
    """Without authentication, a client says who it is. The name is only a label, so no request is refused for it."""
    return "".join(filter(str.isprintable, unquote(header[:600])))[:200] or "anonymous"
