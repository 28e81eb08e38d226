"""The page of events, and the stream that tells it of new ones."""

from starlette.responses import Response

from lakepact_app.console import event_rows
from lakepact_app.console.context import PAGE_SIZE, PageContext, route
from lakepact_catalog.rest.event_feed import feed_response
from lakepact_catalog.services.events import event_filter
from lakepact_events.filters import Filter


@route("GET", "/events")
def events(page: PageContext) -> Response:
    before = page.number("before", minimum=1)
    listing = page.services.events.recent(page.caller, before, PAGE_SIZE, _wanted(page, page.warehouse))
    return page.render(
        "events", listing=listing, rows=list(map(event_rows.of, listing.events)), live=before is None
    )


@route("GET", "/events/stream")
async def live_events(page: PageContext) -> Response:
    wanted = _wanted(page, page.param("w"))
    return await feed_response(page.context, page.services.events, page.param("after"), 100, wanted, wait=0)


def _wanted(page: PageContext, warehouse: str) -> Filter:
    query = page.request.query_params
    tables, types = (filter(None, map(str.strip, query.getlist(name))) for name in ("table", "type"))
    return event_filter(tables, types, warehouse)
