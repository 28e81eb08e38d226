"""Takes a browser's request to its page: it checks the form's token, finds the session and sets the headers."""

import hmac
import inspect
import mimetypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from lakepact_app.console import activity, admin, contracts, sessions, tables  # noqa: F401 (they register their pages)
from lakepact_app.console.context import PAGES, PageContext
from lakepact_app.console.cookies import Cookies
from lakepact_app.console.templating import TEMPLATES
from lakepact_app.services import Services
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.rest import error_responses, params
from lakepact_catalog.rest.middleware import RequestContext, RequestMiddleware, RouteInfo
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.errors import ForbiddenError, UnauthenticatedError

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
    clock: Callable[[], float]

    def routes(self) -> list[BaseRoute]:
        pages = [
            Route(path, partial(self._serve, handler), methods=[method])
            for (method, path), handler in PAGES.items()
        ]
        # Windows' registry may call scripts plain text, which `nosniff` forbids a browser to run.
        mimetypes.add_type("text/javascript", ".js")
        return [*pages, Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))]

    async def _serve(self, handler: Callable[..., Any], request: Request) -> Response:
        cookies = Cookies(request, self.urls.base)
        # The page is public to the middleware, because a browser has a session cookie and no bearer token.
        info = RouteInfo(
            f"console_{handler.__name__}", "writes" if request.method == "POST" else "reads", is_public=True
        )
        response = await self.middleware.handle(
            request, info, self.services, partial(self._run, handler, cookies), _error_page
        )
        cookies.save_visitor(response)
        response.headers.update(_HEADERS)
        return response

    async def _run(
        self, handler: Callable[..., Any], cookies: Cookies, context: RequestContext[Services]
    ) -> Response:
        request = context.request
        page = PageContext(context, cookies, self.urls.base, self.clock())
        if request.method == "POST":
            page.form = params.parse_form(await context.read_body())
            if not hmac.compare_digest(page.form.get("csrf", [""])[0].encode(), page.csrf.encode()):
                raise ForbiddenError(
                    "This form is not from this console, or is too old. Go back, reload it, and try again."
                )
        if not request.url.path.startswith("/sign-"):
            try:
                token = await context.run_read(self.services.sessions.bearer_token, cookies.visitor)
                principal = await context.authenticate(token)
            except UnauthenticatedError:
                return _redirect_to_sign_in(request)
            context.caller = Caller(principal.name or "console", principal, engine="lakepact")
        response: Response = await (
            handler(page) if inspect.iscoroutinefunction(handler) else context.run(handler, page)
        )
        return response


def _redirect_to_sign_in(request: Request) -> Response:
    then = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
    return RedirectResponse(f"/sign-in?{urlencode({'then': then})}", 303)


def _error_page(error: Exception) -> Response:
    status, body = error_responses.describe(error)
    return HTMLResponse(
        TEMPLATES.get_template("problem.html").render(status=status, message=body["error"]["message"]), status
    )
