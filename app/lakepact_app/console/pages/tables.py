"""The pages for finding a table, and for the table itself."""

from typing import Any

from starlette.responses import Response

from lakepact_app.console import charts
from lakepact_app.console.context import PAGE_SIZE, PageContext, form, from_form, if_allowed, route
from lakepact_app.console.pages import failing_rows, grants
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.services.forms import FormOutcome
from lakepact_catalog.services.preview import PreviewRequest
from lakepact_catalog.services.search import TableDetail
from lakepact_common.errors import BadRequestError, NotFoundError, RateLimitedError
from lakepact_common.models import parse_identifier, to_datetime
from lakepact_common.names import Identifier, format_name

_TAB_TITLES = {
    "overview": "Overview",
    "history": "History",
    "failing": "Failing rows",
    "usage": "Who uses it",
    "lineage": "Lineage",
    "health": "Health",
    "access": "Access",
    "query": "Query",
    "connect": "Connect",
}
_KINDS_OF_TAB = {
    "failing": ("table",),
    "lineage": ("table", "view"),
    "health": ("table",),
    "query": ("table",),
}
_READERS_TABS = ("health", "query")


@route("GET", "/tables")
def search_tables(page: PageContext) -> Response:
    by = page.param("by") if page.param("by") in ("name", "namespace", "column", "tag", "owner") else "text"
    listing = page.services.search.search(
        page.caller, page.warehouse, {by: page.param("q")}, page.param("after"), PAGE_SIZE
    )
    return page.render("tables", listing=listing, by=by, q=page.param("q"))


@route("GET", "/table")
def show_table(page: PageContext) -> Response:
    table = page.services.search.describe(page.caller, page.warehouse, parse_identifier(page.param("name")))
    held = page.held_on(table.name)
    tab = page.param("tab") or "overview"
    tabs = {
        key: title
        for key, title in _TAB_TITLES.items()
        if table.kind in _KINDS_OF_TAB.get(key, [table.kind])
        and ("read" in held or key not in _READERS_TABS or key == tab)
    }
    if tab not in tabs:
        raise NotFoundError("Page", tab[:100])
    return page.render(
        f"table_{tab}", table=table, held=held, tabs=tabs, tab=tab, **_TAB_VALUES[tab](page, table)
    )


@form("/table")
def submit_query(page: PageContext) -> FormOutcome:
    """The page that follows runs it, so that Back shows the result again."""
    page.form.setdefault("form_name", ["query"])
    return page.keep("table", name=page.param("name"), tab="query")


def _target(page: PageContext, table: TableDetail) -> tuple[Caller, str, Identifier]:
    return page.caller, page.warehouse, parse_identifier(table.name)


def _overview_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    activity = page.services.table_activity.show(*_target(page, table)) if table.kind != "view" else None
    contract_ids = [contract.id for contract in table.contracts]
    return {
        "activity": activity,
        "rows": activity and charts.rows_over_time(activity.rows),
        "waits": activity and charts.waits_for_data(activity.arrivals, to_datetime(page.now)),
        "breached": page.services.contract_lists.breached_among(page.caller, page.warehouse, contract_ids),
    }


def _history_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    return {
        "steps": page.services.recovery.history(
            *_target(page, table), page.number("before"), PAGE_SIZE
        ).steps,
        "oldest_restorable": page.services.recovery.oldest_restorable(*_target(page, table)),
    }


def _usage_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    return {
        "usage": page.services.usage.table_usage(*_target(page, table)).usage,
        "impact": page.services.impact.show(*_target(page, table)),
    }


def _lineage_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    return {"lineage": page.services.column_lineage.show(*_target(page, table))}


def _health_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    return {"health": if_allowed(page.services.maintenance.health, *_target(page, table))}


def _access_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    subject = page.caller.principal.subject
    on = f"table:{table.name}"
    return {
        "on": on,
        "mine": page.services.grants.explain(page.caller, page.warehouse, on, subject) if subject else None,
        "panel": grants.panel(page, on),
    }


def _query_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    typed = page.typed("query")
    sql = typed.text("sql", page.param("sql") or "SELECT * FROM t LIMIT 20")
    values: dict[str, Any] = {"sql": sql, "result": None, "problem": None}
    if typed and page.outcome and not page.outcome.error:
        try:
            values["result"] = page.services.preview.query(
                *_target(page, table), from_form(PreviewRequest, sql=sql)
            )
        except (BadRequestError, RateLimitedError) as error:
            values["problem"] = error.message
    return values


def _connect_tab(page: PageContext, table: TableDetail) -> dict[str, Any]:
    name = parse_identifier(table.name)
    schema_and_table = (".".join(name[:-1]), name[-1])
    return {
        "uri": f"{page.base_url}/catalog",
        "in_python": repr(name),
        "dotted_in_python": repr(format_name(name)),
        "in_duckdb": ".".join('"' + part.replace('"', '""') + '"' for part in schema_and_table),
        "in_spark": ".".join("`" + part.replace("`", "``") + "`" for part in name),
    }


_TAB_VALUES = {
    "overview": _overview_tab,
    "history": _history_tab,
    "failing": failing_rows.tab_values,
    "usage": _usage_tab,
    "lineage": _lineage_tab,
    "health": _health_tab,
    "access": _access_tab,
    "query": _query_tab,
    "connect": _connect_tab,
}
