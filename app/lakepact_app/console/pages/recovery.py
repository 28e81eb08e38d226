"""The pages for restoring a table, bringing a dropped one back, and following or cancelling a rebuild."""

from itertools import takewhile

from starlette.responses import Response

from lakepact_app.console.context import PAGE_SIZE, PageContext, form, from_form, route
from lakepact_catalog.services.forms import FormOutcome
from lakepact_catalog.services.recovery import RestoreRequest, UndropRequest
from lakepact_common.models import parse_identifier


@route("GET", "/restore")
def plan_restore(page: PageContext) -> Response:
    name = page.param("name")
    target = (page.caller, page.warehouse, parse_identifier(name))
    request = from_form(RestoreRequest, to=page.param("to"), dry_run=True)
    # The history is read last. A commit in between makes the plan stale, so none can be rolled back unlisted.
    plan = page.services.recovery.restore(*target, request)
    later = []
    if request.to.isascii() and request.to.isdecimal():
        steps = page.services.recovery.history(*target, None, PAGE_SIZE + 1).steps
        later = list(takewhile(lambda step: step.version > int(request.to), steps))
    return page.render("restore", name=name, to=request.to, plan=plan, later=later)


@form("/restore")
def restore(page: PageContext) -> FormOutcome:
    name = page.param("name")
    request = from_form(RestoreRequest, to=page.param("to"), if_plan=page.param("plan") or None)
    page.services.recovery.restore(page.caller, page.warehouse, parse_identifier(name), request)
    return page.done("Restored.", "table", name=name, tab="history")


@route("GET", "/dropped")
def list_dropped(page: PageContext) -> Response:
    dropped = page.services.recovery.list_dropped(
        page.caller, page.warehouse, page.param("before"), PAGE_SIZE
    )
    return page.render("dropped", tables=dropped.tables)


@form("/dropped")
def undrop(page: PageContext) -> FormOutcome:
    name = page.param("name")
    request = from_form(UndropRequest, id=page.param("id"), to=page.param("to").strip() or None)
    page.services.recovery.undrop(page.caller, page.warehouse, parse_identifier(name), request)
    return page.done("It is back.", "table", name=request.to or name)


@route("GET", "/rebuild")
def show_rebuild(page: PageContext) -> Response:
    name = parse_identifier(page.param("name"))
    table = page.services.search.describe(page.caller, page.warehouse, name)
    refusals = page.services.refusals.list_groups(page.caller, page.warehouse, name, PAGE_SIZE).refusals
    return page.render(
        "rebuild",
        table=table,
        held=page.held_on(table.name),
        refusals=[item for item in refusals if table.rebuild and item.actor == table.rebuild.actor],
    )


@form("/rebuild")
def cancel_rebuild(page: PageContext) -> FormOutcome:
    name = parse_identifier(page.param("name"))
    table = page.services.search.describe(page.caller, page.warehouse, name)
    page.require_shown(table.rebuild and table.rebuild.deadline, "The rebuild has")
    page.services.recovery.cancel_rebuild(page.caller, page.warehouse, name)
    return page.done("The rebuild is cancelled, and the table stays as it was.", "table", name=table.name)
