"""Takes a browser's request to its page: it finds the session, shows any error as a page, and sets the headers."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from lakepact_app.console import pages, submissions  # noqa: F401 (the pages register themselves)
from lakepact_app.console.context import FORMS, PAGES, PageContext
from lakepact_app.console.cookies import Cookies
from lakepact_app.services import Services
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.rest import error_responses, params
from lakepact_catalog.rest.middleware import RequestContext, RequestMiddleware, RouteInfo
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.errors import CatalogError, NotFoundError, RateLimitedError, UnauthenticatedError

API_PATHS = ("/catalog/v1/", "/management/v1/", "/health", "/metrics")
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Console:
    middleware: RequestMiddleware
    services: Services
    urls: ConsoleUrls
    has_mail: bool
    clock: Callable[[], float]

    def routes(self) -> list[BaseRoute]:
        own = [
            Route(path, partial(self._serve, handler), methods=[method])
            for (method, path), handler in PAGES.items()
        ]
        return [*own, Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))]

    def before(self, api: ASGIApp) -> ASGIApp:
        """Returns the application for addresses that match no route: a page for a browser, and the API for others."""

        async def application(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http" and _wants_page(request := Request(scope, receive)):
                await (await self._serve(unknown_page, request))(scope, receive, send)
            else:
                await api(scope, receive, send)

        return application

    async def on_http_error(self, request: Request, error: Exception) -> Response:
        if _wants_page(request):
            return await self._serve(unknown_page, request)
        return error_responses.response(error)

    async def _serve(self, handler: Callable[..., Any], request: Request) -> Response:
        page = PageContext(
            request,
            self.services,
            Cookies(request, self.urls.base),
            self.urls.base,
            self.has_mail,
            self.clock(),
        )
        # The page is public to the middleware, because a browser has a session cookie and no bearer token.
        info = RouteInfo(
            f"console_{handler.__name__}", "writes" if request.method == "POST" else "reads", is_public=True
        )
        response = await self.middleware.handle(
            request,
            info,
            self.services,
            partial(_run, handler, page),
            lambda error: page.error_response or _problem(replace(page, is_degraded=True), error),
        )
        page.cookies.save_visitor(response)
        response.headers.update(_HEADERS)
        return response


def unknown_page(page: PageContext) -> Response:
    raise NotFoundError("Page", page.request.url.path[:200])


async def _run(handler: Callable[..., Any], page: PageContext, context: RequestContext[Services]) -> Response:
    page.context = context
    is_post = page.request.method == "POST"
    if is_post:
        fields = params.parse_form(await context.read_body())
        submissions.require_own_form(page, fields, may_be_stale=handler in FORMS)
        page.form = fields
    if not page.request.url.path.startswith("/sign-") and not await _find_session(page):
        return await _redirect_to_sign_in(page, handler in FORMS)
    try:
        if handler in FORMS:
            return await submissions.submit(page, handler)
        if not is_post:
            await submissions.load_outcome(page)
        response: Response = await (
            handler(page) if inspect.iscoroutinefunction(handler) else context.run(handler, page)
        )
    except CatalogError as error:
        # The error goes on to the middleware, which audits a denial.
        if page.error_response is None and not isinstance(error, UnauthenticatedError | RateLimitedError):
            with suppress(CatalogError):
                page.error_response = await context.run(_problem, page, error)
        raise
    return response


async def _find_session(page: PageContext) -> bool:
    context = page.context
    try:
        principal = await context.authenticate(
            await context.run_read(page.services.sessions.bearer_token, page.cookies.visitor)
        )
    except UnauthenticatedError:
        return False
    context.caller = Caller(principal.name or "console", principal, engine="lakepact")
    page.caller = context.caller
    return True


async def _redirect_to_sign_in(page: PageContext, is_form: bool) -> Response:
    """What was typed is kept only for someone who had a session, so that a stranger can store nothing."""
    then = page.back or "/"
    if is_form and (subject := page.services.sessions.former_subject(page.cookies.visitor)):
        then = await submissions.keep_undone(page, subject, "Your session had ended")
    elif page.request.method == "GET":
        then = f"{page.request.url.path}?{page.request.url.query}".removesuffix("?")
    return RedirectResponse(f"/sign-in?{urlencode({'then': then})}", 303)


def _problem(page: PageContext, error: Exception) -> Response:
    status, body = error_responses.describe(error)
    return page.render("problem", status, status=status, message=body["error"]["message"])


def _wants_page(request: Request) -> bool:
    is_browser = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    return is_browser and not request.url.path.startswith(API_PATHS)
