"""Registers pages and forms, and gives each its caller, its parameters and the services."""

import hashlib
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from lakepact_app.console.cookies import Cookies
from lakepact_app.console.templating import TEMPLATES
from lakepact_app.services import Services
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import ANONYMOUS
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE
from lakepact_catalog.rest import params
from lakepact_catalog.rest.middleware import RequestContext
from lakepact_catalog.services.forms import Fields, FormOutcome
from lakepact_catalog.services.warehouses import WarehouseView
from lakepact_common import addresses, console_urls
from lakepact_common.errors import AccessDeniedError, BadRequestError, MaskedNotFoundError
from lakepact_common.lazy import lazy
from lakepact_common.models import validate

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
PageHandler = TypeVar("PageHandler", bound=Callable[..., Any])
FormHandler = Callable[["PageContext"], FormOutcome]

PAGE_SIZE = 50
PAGES: dict[tuple[str, str], Callable[..., Any]] = {}
FORMS: set[FormHandler] = set()
LOCAL_PAGE = re.compile(r"/([a-z][a-z/-]*)?(\?[!-~]*)?")
_NOBODY = Caller(ANONYMOUS.name, ANONYMOUS)


def route(method: str, path: str) -> Callable[[PageHandler], PageHandler]:
    def register(handler: PageHandler) -> PageHandler:
        PAGES[method, path] = handler
        return handler

    return register


def form(path: str) -> Callable[[FormHandler], FormHandler]:
    """Registers the handler of a form. `submissions` runs it once, and brings its errors back to the form."""

    def register(handler: FormHandler) -> FormHandler:
        FORMS.add(handler)
        return route("POST", path)(handler)

    return register


class UnconfirmedError(Exception):
    """The message is a question that the user has yet to answer."""


@dataclass(frozen=True, slots=True)
class Typed:
    """What a form held when it was sent. It is false if the page shows the form afresh."""

    fields: Fields

    def __bool__(self) -> bool:
        return bool(self.fields)

    def text(self, name: str, default: str = "") -> str:
        return self.fields.get(name, [""])[0] if self else default

    def has(self, name: str, value: object, default: bool = False) -> bool:
        return str(value) in self.fields.get(name, ()) if self else default


@dataclass
class PageContext:
    request: Request
    services: Services
    cookies: Cookies
    public_url: str
    has_mail: bool
    now: float
    caller: Caller = _NOBODY
    form: Fields = field(default_factory=dict)
    outcome: FormOutcome | None = None  # of the form that led to this page
    error_response: Response | None = None  # what to answer if the request ends in an error
    is_degraded: bool = False  # the page must be rendered without the database
    context: RequestContext[Services] = field(init=False)  # once the middleware has admitted the request

    @property
    def csrf(self) -> str:
        return self.services.sessions.csrf_token(self.cookies.visitor)

    @property
    def base_url(self) -> str:
        return (self.public_url or str(self.request.base_url)).rstrip("/")

    @property
    def is_signed_in(self) -> bool:
        return self.caller is not _NOBODY and bool(self.caller.principal.subject)

    @lazy
    def warehouses(self) -> list[WarehouseView]:
        if self.caller is _NOBODY or self.is_degraded:
            return []
        return self.services.warehouses.list_all(self.caller).warehouses

    @lazy
    def warehouse(self) -> str:
        names = [warehouse.name for warehouse in self.warehouses]
        chosen = self.form.get("w", [""])[0] or self.request.query_params.get("w", "")
        return chosen.replace("\x00", "") or (
            DEFAULT_WAREHOUSE if DEFAULT_WAREHOUSE in names or not names else names[0]
        )

    @property
    def is_gateway(self) -> bool:
        return any(item.upstream and item.name.lower() == self.warehouse.lower() for item in self.warehouses)

    @lazy
    def nonce(self) -> str:
        """It tells a form that is sent twice from the same form on a later page."""
        return secrets.token_hex(8)

    @property
    def back(self) -> str:
        """The page that shows the form: this one, or the one that the submitted form names."""
        if self.request.method == "POST":
            return self.param("back") if LOCAL_PAGE.fullmatch(self.param("back")) else ""
        query = [(name, value) for name, value in self.request.query_params.multi_items() if name != "form"]
        return f"{self.request.url.path}?{urlencode(query)}".removesuffix("?")

    def param(self, name: str) -> str:
        """Returns a field of the form, or else a query parameter."""
        if name in self.form:
            return self.form[name][0].replace("\x00", "")
        return params.query_text(self.request, name)

    def number(self, name: str, minimum: int = 0) -> int | None:
        return params.query_int(self.request, name, minimum)

    def address(self, name: str) -> str:
        """Returns a field that says where alerts go. It refuses an address that no alert could reach."""
        text = self.param(name).strip()
        if not self.has_mail and (parsed := addresses.parse(text)) and parsed.kind == "email":
            raise BadRequestError(
                "This catalog has no mail server, so no e-mail would arrive. Give a webhook's URL, or no address."
            )
        return text

    def typed(self, form_name: str) -> Typed:
        fields = self.outcome.fields if self.outcome else {}
        return Typed(fields if fields.get("form_name") == [form_name] else {})

    def held_on(self, table: str) -> set[Privilege]:
        return self.services.grants.held(self.caller, self.warehouse, f"table:{table}")

    def link(self, path: str, **query: object) -> str:
        return console_urls.page_path(path, self.warehouse, **query)

    def render(self, template: str, status_code: int = 200, **values: Any) -> Response:
        shared = {"page": self, "link": self.link, "now": self.now, "here": self.request.url.path}
        return HTMLResponse(TEMPLATES.get_template(f"{template}.html").render(shared | values), status_code)

    def done(self, notice: str, path: str, **query: object) -> FormOutcome:
        return FormOutcome(location=self.link(path, **query), notice=notice)

    def keep(self, path: str, **query: object) -> FormOutcome:
        """Goes to a page that shows the submitted form again."""
        return FormOutcome(location=self.link(path, **query), fields=self.form)

    def confirm(self, question: str) -> None:
        """Returns only if the user has agreed to exactly this, so a question that has changed is asked again."""
        if self.param("confirmed") != digest(question):
            raise UnconfirmedError(question)

    def require_shown(self, value: object, what: str) -> None:
        """Raises unless the page showed this value, whose digest its form has in the field `shown`."""
        if "shown" in self.form and self.param("shown") != digest(value):
            raise BadRequestError(
                f"{what} changed since the page was shown, so nothing was done. This is how it is now."
            )


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


TEMPLATES.filters["digest"] = digest


def from_form(model: type[M], **fields: Any) -> M:
    return validate(model, fields, "The form")


def if_allowed(method: Callable[..., T], *arguments: Any) -> T | None:
    """Calls a service for a part of a page that is left out if the caller may not see it."""
    try:
        return method(*arguments)
    except (AccessDeniedError, MaskedNotFoundError):
        return None
