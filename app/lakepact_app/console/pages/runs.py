"""The pages for a trigger, and for the runs that pin a job's inputs."""

from starlette.responses import Response

from lakepact_app.console.context import PAGE_SIZE, PageContext, form, route
from lakepact_catalog.services.forms import FormOutcome
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_workers.services.resources import PauseTriggerRequest, ResourceView


@route("GET", "/trigger")
def show_trigger(page: PageContext) -> Response:
    trigger = page.services.resources.show(page.caller, page.warehouse, "Trigger", page.param("name"))
    return page.render(
        "trigger",
        trigger=trigger,
        runs=page.services.runs.list_recent(page.caller, page.warehouse, trigger.name, "", 10).runs,
        may_fire=all("read" in page.held_on(name) for name in trigger.spec["inputs"]),
    )


@form("/trigger")
def control_trigger(page: PageContext) -> FormOutcome:
    service = page.services.resources
    target = (page.caller, page.warehouse, page.param("name"))
    match step := page.param("step"):
        case "fire":
            shown = service.show(page.caller, page.warehouse, "Trigger", page.param("name"))
            page.require_shown(shown.spec, "The trigger has")
            return page.done("Fired. This is its run.", "run", id=service.fire_trigger(*target).id)
        case "pause" | "resume":
            trigger = service.pause_trigger(*target, PauseTriggerRequest(paused=step == "pause"))
            return page.done("Paused." if step == "pause" else "Resumed.", "trigger", name=trigger.name)
    raise BadRequestError("That is not a step on a trigger")


@route("GET", "/runs")
def list_runs(page: PageContext) -> Response:
    listed = page.services.runs.list_recent(
        page.caller, page.warehouse, page.param("trigger"), page.param("before"), PAGE_SIZE
    )
    return page.render("runs", runs=listed.runs)


@route("GET", "/run")
def show_run(page: PageContext) -> Response:
    run = page.services.runs.show(page.caller, page.warehouse, page.param("id"))
    return page.render(
        "run",
        run=run,
        trigger=_visible_trigger(page, run.trigger) if run.trigger else None,
        may_release=page.services.runs.may_release(page.caller, page.warehouse, run.id),
    )


@form("/run")
def release_run(page: PageContext) -> FormOutcome:
    run = page.services.runs.show(page.caller, page.warehouse, page.param("id"))
    warning = "" if run.status in ("succeeded", "failed") else " It has not ended, so its job may fail."
    page.confirm(f"Release run {run.id}? Once its snapshots expire, it cannot be repeated.{warning}")
    page.services.runs.release(page.caller, page.warehouse, run.id)
    return page.done("Released.", "run", id=run.id)


def _visible_trigger(page: PageContext, name: str) -> ResourceView | None:
    try:
        return page.services.resources.show(page.caller, page.warehouse, "Trigger", name)
    except NotFoundError:
        return None
