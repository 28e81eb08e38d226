"""The home page, which shows what needs attention."""

from starlette.responses import Response

from lakepact_app.console.context import PageContext, route
from lakepact_catalog.services.overview import MAX_ITEMS


@route("GET", "/")
def home(page: PageContext) -> Response:
    if not page.warehouses:
        return page.render("no_grants")
    services = page.services
    within = (page.caller, page.warehouse)
    return page.render(
        "home",
        overview=services.overview.overview(*within),
        refusals=services.refusals.list_groups(*within, (), MAX_ITEMS).refusals,
        failed=services.deliveries.list_recent(*within, "dead", None, MAX_ITEMS).deliveries,
        limit=MAX_ITEMS,
        empty=not services.search.search(*within, {}, "", 1).tables,
        uri=f"{page.base_url}/catalog",
    )
