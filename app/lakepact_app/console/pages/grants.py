"""Lists the grants on an object or of a person, and grants and revokes."""

from dataclasses import dataclass

from starlette.responses import Response

from lakepact_app.console.context import PageContext, form, from_form, if_allowed, route
from lakepact_catalog.model import principals
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.services.forms import FormOutcome
from lakepact_catalog.services.grants import GrantRequest, GrantView
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_common.models import parse_identifier

NOBODY = {
    "user": "has never signed in",
    "client": "does not exist",
    "group": "has no member who has signed in",
    "role": "has no members",
}


@dataclass(frozen=True, slots=True)
class GrantRow:
    grant: GrantView
    is_inherited: bool
    may_revoke: bool
    warning: str


@dataclass(frozen=True, slots=True)
class GrantPanel:
    rows: list[GrantRow]
    grantable: list[Privilege]


def panel(page: PageContext, on: str) -> GrantPanel | None:
    """Returns None unless the caller owns the object."""
    service = page.services.grants
    within = (page.caller, page.warehouse)
    if (listing := if_allowed(service.list_grants, *within, on)) is None:
        return None
    own = service.options(*within, on)
    if not own.privileges:
        raise NotFoundError("Table", own.on.removeprefix("table:"))
    revocable = {
        target: service.options(*within, target).privileges for target in {item.on for item in listing.grants}
    }
    unknown = page.services.subjects.unknown(item.to for item in listing.grants)
    needed = page.services.subjects.last_administrator(page.caller)
    rows = [
        GrantRow(
            item,
            is_inherited=item.on != own.on,
            may_revoke=item.privilege in revocable[item.on] and item not in needed,
            warning=NOBODY[item.to.partition(":")[0]] if item.to in unknown else "",
        )
        for item in listing.grants
    ]
    return GrantPanel(rows, own.privileges)


@route("GET", "/admin/person")
def show_person(page: PageContext) -> Response:
    me = page.services.grants.whoami(page.caller)
    who = page.param("who").strip() or me.subject
    person = page.services.subjects.grants(page.caller, who) if who else None
    warning = ""
    if person and page.services.subjects.unknown([person.subject]):
        warning = f"{person.subject} {NOBODY[person.subject.partition(':')[0]]}."
    needed = page.services.subjects.last_administrator(page.caller)
    kept = [(item.to, item.privilege, item.on) for item in needed if isinstance(item, GrantView)]
    return page.render("admin_person", me=me, who=who, person=person, warning=warning, kept=kept)


@form("/admin/grants")
def change_grant(page: PageContext) -> FormOutcome:
    fields = {name: page.param(name).strip() for name in ("to", "privilege", "on")}
    if page.param("step") == "show":
        return page.keep("admin", on=fields["on"])
    request = from_form(GrantRequest, **fields, warehouse=page.param("warehouse") or page.warehouse)
    if page.param("form_name") == "table grant":
        name = parse_identifier(request.on.removeprefix("table:"))
        table = page.services.search.describe(page.caller, page.warehouse, name)
        page.require_shown(table.location, "The table under this name has")
    notice = _revoke(page, request) if page.param("step") == "revoke" else _grant(page, request)
    # The grant form can name another object than its page shows.
    if page.back and page.param("form_name") != "grant":
        return FormOutcome(location=page.back, notice=notice)
    return page.done(notice, "admin", on=request.on)


def _grant(page: PageContext, request: GrantRequest) -> str:
    subject = principals.parse_subject(request.to)
    if page.services.grants.options(page.caller, request.warehouse, request.on).privileges:
        _check_grantee(page, subject)
    is_new = page.services.grants.grant(page.caller, request).changed
    return "Granted." if is_new else f"{subject} had that grant already."


def _check_grantee(page: PageContext, subject: str) -> None:
    """A grant to a mistyped name succeeds, and helps nobody."""
    kind, _, name = subject.partition(":")
    namesakes = [f"{other}:{name}" for other in principals.KINDS if other != kind]
    unknown = page.services.subjects.unknown([subject, *namesakes])
    if subject not in unknown:
        return
    hint = "".join(
        f" To name the {other.partition(':')[0]}, write {other}."
        for other in namesakes
        if other not in unknown
    )
    problem = f"The {kind} {name} {NOBODY[kind]}"
    if kind == "client":
        raise BadRequestError(f"{problem}, so nothing was granted.{hint}")
    page.confirm(f"{problem}, so this gives nobody access for now.{hint} Grant it anyway?")


def _revoke(page: PageContext, request: GrantRequest) -> str:
    if page.param("inherited"):
        page.confirm(
            f"This grant is on {request.on}, so {request.to} would lose {request.privilege} on everything in it. "
            "Revoke it there?"
        )
    is_removed = page.services.grants.revoke(page.caller, request).changed
    return "Revoked." if is_removed else "That grant was gone already."
