"""Registers pages, and gives each its caller, its parameters and the services."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel
from starlette.responses import HTMLResponse, RedirectResponse, Response

from lakepact_app.console.cookies import Cookies
from lakepact_app.console.templating import TEMPLATES
from lakepact_app.services import Services
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE
from lakepact_catalog.rest import params
from lakepact_catalog.rest.middleware import RequestContext
from lakepact_catalog.services.warehouses import WarehouseView
from lakepact_common import console_urls
from lakepact_common.errors import AccessDeniedError, MaskedNotFoundError
from lakepact_common.lazy import lazy
from lakepact_common.models import validate

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
PageHandler = TypeVar("PageHandler", bound=Callable[..., Any])

PAGE_SIZE = 50
PAGES: dict[tuple[str, str], Callable[..., Any]] = {}

# What a page says after an action. Only the key is in the URL, so that a link cannot put its own words on a page.
_CONFIRMATIONS = {
    "sign": "Signed.",
    "approve": "Approved.",
    "unsign": "The signature is removed.",
    "release": "Released.",
    "terminate": "Notice is given.",
    "withdraw": "The notice is withdrawn.",
    "accept": "Accepted.",
    "reject": "Rejected.",
    "apply": "Applied.",
    "retry": "It will be tried again.",
    "restore": "Restored.",
    "undrop": "It is back.",
    "grant": "Granted.",
    "revoke": "Revoked.",
    "create": "Created.",
}


def route(method: str, path: str) -> Callable[[PageHandler], PageHandler]:
    def register(handler: PageHandler) -> PageHandler:
        PAGES[method, path] = handler
        return handler

    return register


@dataclass
class PageContext:
    context: RequestContext[Services]
    cookies: Cookies
    public_url: str
    now: float
    form: dict[str, list[str]] = field(default_factory=dict)

    @property
    def services(self) -> Services:
        return self.context.services

    @property
    def caller(self) -> Caller:
        return self.context.caller

    @property
    def csrf(self) -> str:
        return self.services.sessions.csrf_token(self.cookies.visitor)

    @property
    def base_url(self) -> str:
        return (self.public_url or str(self.context.request.base_url)).rstrip("/")

    @lazy
    def warehouses(self) -> list[WarehouseView]:
        return self.services.warehouses.list_all(self.caller).warehouses

    @lazy
    def warehouse(self) -> str:
        names = [warehouse.name for warehouse in self.warehouses]
        return self.param("w") or (DEFAULT_WAREHOUSE if DEFAULT_WAREHOUSE in names or not names else names[0])

    def param(self, name: str) -> str:
        """Returns a field of the form, or else a query parameter."""
        if name in self.form:
            return self.form[name][0].replace("\x00", "")
        return params.query_text(self.context.request, name)

    def number(self, name: str, minimum: int = 0) -> int | None:
        return params.query_int(self.context.request, name, minimum)

    def link(self, path: str, **query: object) -> str:
        return console_urls.page_path(path, self.warehouse, **query)

    def render(self, template: str, **values: Any) -> Response:
        request = self.context.request
        shared = {
            "page": self,
            "link": self.link,
            "done": _CONFIRMATIONS.get(params.query_text(request, "done")),
            "now": self.now,
            "here": request.url.path,
        }
        return HTMLResponse(TEMPLATES.get_template(f"{template}.html").render(shared | values))

    def redirect(self, path: str, done: str, **query: object) -> Response:
        return RedirectResponse(self.link(path, **query, done=done), 303)


def from_form(model: type[M], **fields: Any) -> M:
    return validate(model, fields, "The form")


def if_allowed(method: Callable[..., T], *arguments: Any) -> T | None:
    """Calls a service for a part of a page that is left out if the caller may not see it."""
    try:
        return method(*arguments)
    except (AccessDeniedError, MaskedNotFoundError):
        return None
