"""The page for a warehouse that stands in front of another catalog."""

from starlette.responses import Response

from lakepact_app.console import event_rows
from lakepact_app.console.context import PAGE_SIZE, PageContext, form, from_form, route
from lakepact_catalog.services.events import event_filter
from lakepact_catalog.services.forms import FormOutcome
from lakepact_catalog.services.gateways import DEFAULT_DAYS, AcknowledgeRequest, PollRequest
from lakepact_common.errors import BadRequestError
from lakepact_common.models import parse_identifier

_MAX_TABLES = 200


@route("GET", "/gateway")
def gateway(page: PageContext) -> Response:
    services = page.services
    within = (page.caller, page.warehouse)
    status = services.gateways.status(*within, DEFAULT_DAYS, _MAX_TABLES + 1)
    bypasses = services.events.recent(
        page.caller, None, PAGE_SIZE, event_filter([], ["contract.bypassed"], page.warehouse)
    )
    open_bypasses = services.gateways.open_bypasses(*within)
    return page.render(
        "gateway",
        status=status,
        days=DEFAULT_DAYS,
        max_tables=_MAX_TABLES,
        open_bypasses=open_bypasses,
        may_acknowledge={name for name in open_bypasses if "manage-contracts" in page.held_on(name)},
        bypasses=list(map(event_rows.of, bypasses.events)),
        older=bypasses.next,
        may_poll="own" in services.grants.held(*within, f"warehouse:{page.warehouse}"),
    )


@form("/gateway")
def act_on_gateway(page: PageContext) -> FormOutcome:
    service = page.services.gateways
    within = (page.caller, page.warehouse)
    if page.param("step") == "poll":
        result = service.poll(*within, PollRequest())
        if result.failure:
            raise BadRequestError(f"The poll failed. {result.failure}")
        return page.done("Polled." if result.done else "The poll is still under way.", "gateway")
    name = page.param("name")
    page.require_shown(service.open_bypasses(*within).get(name), "The table's broken promises have")
    service.acknowledge(
        *within, parse_identifier(name), from_form(AcknowledgeRequest, reason=page.param("reason").strip())
    )
    return page.done("Acknowledged.", "gateway")
