"""Runs FastAPI's routes inside the request middleware, which Iceberg's routes and the console also use."""

import inspect
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel

from lakepact_app.services import Services
from lakepact_catalog.rest import error_responses, params
from lakepact_catalog.rest.load_shedding import LoadClass
from lakepact_catalog.rest.middleware import RequestContext, RequestMiddleware, RouteInfo
from lakepact_common.errors import BadRequestError
from lakepact_common.models import ResponseModel

MANAGEMENT = "/management/v1"
IN_WAREHOUSE = f"{MANAGEMENT}/warehouses/{{warehouse}}"
PUBLIC: dict[str, Any] = {"security": []}  # as `openapi_extra`, it marks a route that needs no bearer token


class ErrorDetail(ResponseModel):
    message: str
    type: str
    code: int


class ErrorResponse(ResponseModel):
    error: ErrorDetail


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "default": {"model": ErrorResponse, "description": "The request failed."}
}


class _ParsedRequest(Request):
    """A request whose caller is known, whose path parameters are unquoted and whose body is parsed.

    The middleware reads the body, because it limits the size and the time of an upload, and because
    released clients may send JSON under any content type.
    """

    def __init__(self, context: RequestContext[Services], body: BaseModel | None) -> None:
        request = context.request
        path_params = {name: params.path_param(request, name) for name in request.path_params}
        super().__init__({**request.scope, "path_params": path_params, "headers": []})
        self.context = context
        self._parsed_body = body

    async def body(self) -> bytes:
        return b"{}"  # FastAPI asks for the JSON only if there is a body

    async def json(self) -> BaseModel | None:
        return self._parsed_body


async def _request_context(request: Request) -> RequestContext[Services]:
    assert isinstance(request, _ParsedRequest)
    return request.context


Context = Annotated[RequestContext[Services], Depends(_request_context)]


class ApiRoute(APIRoute):
    """Its handler has a parameter `context` and, if the route takes a body, a parameter `body`."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        self._body_model: type[BaseModel] | None = get_type_hints(endpoint).get("body")
        super().__init__(
            path, endpoint if inspect.iscoroutinefunction(endpoint) else _in_thread(endpoint), **options
        )

    def load_class(self) -> LoadClass:
        return "reads" if self.methods == {"GET"} else "writes"

    def render_error(self, error: Exception) -> Response:
        return error_responses.response(error)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        call_handler = super().get_route_handler()
        info = RouteInfo(self.name, self.load_class(), is_public=self.openapi_extra == PUBLIC)

        async def run(context: RequestContext[Services]) -> Response:
            body = None
            if self._body_model:
                body = await context.run_read(params.parse_body, self._body_model, await context.read_body())
            try:
                return await call_handler(_ParsedRequest(context, body))
            except RequestValidationError as invalid:
                error = invalid.errors()[0]
                reason = error.get("ctx", {}).get("error", error["msg"])
                raise BadRequestError(f"{error['loc'][1]} {reason}") from None

        async def handle(request: Request) -> Response:
            middleware: RequestMiddleware = request.state.middleware
            return await middleware.handle(request, info, request.state.services, run, self.render_error)

        return handle


class WaitingRoute(ApiRoute):
    """A route that takes no thread while it waits, and so does not count against the limit on reads."""

    def load_class(self) -> LoadClass:
        return "followers"


def api_router(prefix: str, route_class: type[ApiRoute] = ApiRoute) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        route_class=route_class,
        responses=ERROR_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        strict_content_type=False,
    )


def _in_thread(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a blocking handler in the middleware's pool for reads or for writes, in place of FastAPI's one pool."""

    @wraps(handler)
    async def run(context: RequestContext[Services], **arguments: Any) -> Any:
        return await context.run(partial(handler, context, **arguments))

    return run
