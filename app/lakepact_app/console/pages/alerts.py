"""The page of subscriptions, triggers and deliveries."""

import re

from starlette.responses import Response

from lakepact_app.console.context import PAGE_SIZE, PageContext, form, route
from lakepact_catalog.services.forms import FormOutcome
from lakepact_common.errors import BadRequestError
from lakepact_workers.services.deliveries import RetryDeliveriesRequest


@route("GET", "/alerts")
def alerts(page: PageContext) -> Response:
    services = page.services
    within = (page.caller, page.warehouse)
    state = page.param("state")
    return page.render(
        "alerts",
        subscriptions=services.resources.list_all(*within, "Subscription").resources,
        triggers=services.resources.list_all(*within, "Trigger").resources,
        deliveries=services.deliveries.list_recent(
            *within, state, page.number("before"), PAGE_SIZE
        ).deliveries,
        state=state,
    )


@form("/alerts")
def retry_delivery(page: PageContext) -> FormOutcome:
    if not re.fullmatch("[0-9]{1,18}", page.param("id")):
        raise BadRequestError("That is not a delivery")
    request = RetryDeliveriesRequest(ids=[int(page.param("id"))])
    if not page.services.deliveries.retry(page.caller, page.warehouse, request).retried:
        raise BadRequestError("That delivery is unknown, under way or delivered")
    return page.done("It will be tried again.", "alerts")
