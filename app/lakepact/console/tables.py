"""The pages for finding a table, for the table itself, and for undoing what happened to it."""

from typing import Any

from starlette.responses import Response

from lakepact.console import drawings
from lakepact.console.visits import Visit, page
from lakepact_catalog.errors import Invalid, Missing
from lakepact_catalog.registry.arrivals import BRINGING_BACK
from lakepact_catalog.rest import access, attention, governance, readers, undo
from lakepact_catalog.rest.shapes import path, when
from lakepact_workers import impact
from lakepact_workers.maintenance import routes as maintenance

_ARRIVALS = ("rows-appended", "rows-overwritten")
_TABS = {
    "overview": "Overview",
    "history": "History",
    "usage": "Who uses it",
    "health": "Health",
    "access": "Access",
    "query": "Query",
    "connect": "Connect",
}


@page("GET", "/tables")
def browse(visit: Visit) -> Response:
    by = visit.given("by") if visit.given("by") in ("name", "column", "tag", "owner") else "text"
    found = visit.ask(
        governance.search_tables, None, **{by: visit.given("q")}, after=visit.given("after"), limit=50
    )
    return visit.show("tables", found=found, by=by, q=visit.given("q"))


@page("GET", "/table")
@page("POST", "/table")
def table(visit: Visit) -> Response:
    found = visit.ask(governance.describe_table, table=visit.given("name"))
    only_tables = ("health", "query") if found.kind != "table" else ()
    tabs, tab = (
        {key: title for key, title in _TABS.items() if key not in only_tables},
        visit.given("tab") or "overview",
    )
    if tab not in tabs:
        raise Missing("Page", tab[:100])
    return visit.show(f"table_{tab}", table=found, tabs=tabs, tab=tab, **_contents(visit, tab, found.name))


def _is_arrival(change: dict[str, Any]) -> bool:
    if change["kind"] == "version-announced":
        return True
    return change["kind"] in _ARRIVALS and change.get("branch") == "main" and bool(change.get("rows_added"))


def _contents(visit: Visit, tab: str, name: str) -> dict[str, Any]:
    match tab:
        case "overview":
            steps = visit.ask(undo.table_history, table=name, limit=100).steps[::-1]
            arrivals = [
                e.at for e in steps if e.action not in BRINGING_BACK and any(map(_is_arrival, e.changes))
            ]
            rows = drawings.rows_over_time([(each.at, each.rows) for each in steps if each.rows is not None])
            return {"rows": rows, "waits": drawings.waits_for_data(arrivals, when(visit.call.catalog.now()))}
        case "history":
            return {
                "steps": visit.ask(
                    undo.table_history, table=name, before=visit.given("before"), limit=50
                ).steps
            }
        case "usage":
            return {
                "usage": visit.ask(readers.table_usage, table=name).usage,
                "impact": visit.ask(impact.show_impact, table=name),
            }
        case "health":
            return {"health": visit.ask_if_allowed(maintenance.table_health, table=name)}
        case "access":
            subject, on = visit.call.principal.subject, f"table:{name}"
            mine = visit.ask(access.explain_access, on=on, user=subject) if subject else None
            return {"mine": mine, "on": on, "grants": visit.ask_if_allowed(access.list_grants, on=on)}
        case "query":
            sql, result, problem = visit.given("sql") or "SELECT * FROM t LIMIT 20", None, None
            try:
                result = visit.ask(attention.preview_table, {"sql": sql}, table=name) if visit.form else None
            except Invalid as error:
                problem = error.message
            return {"sql": sql, "result": result, "problem": problem}
    parts = path(name)
    spelled = (".".join(parts[:-1]), parts[-1])
    return {
        "uri": f"{visit.base}/catalog",
        "in_python": repr(parts),
        "dotted_in_python": repr(name),
        "in_duckdb": ".".join('"' + each.replace('"', '""') + '"' for each in spelled),
        "in_spark": ".".join("`" + each.replace("`", "``") + "`" for each in parts),
    }


@page("GET", "/restore")
def plan_restore(visit: Visit) -> Response:
    name, to = visit.given("name"), visit.given("to")
    return visit.show(
        "restore",
        name=name,
        to=to,
        plan=visit.ask(undo.restore_table, {"to": to, "dry_run": True}, table=name),
    )


@page("POST", "/restore")
def restore(visit: Visit) -> Response:
    visit.ask(undo.restore_table, {"to": visit.given("to")}, table=visit.given("name"))
    return visit.go("table", "restore", name=visit.given("name"), tab="history")


@page("GET", "/dropped")
def dropped(visit: Visit) -> Response:
    found = visit.ask(undo.list_dropped, before=visit.given("before"), limit=50)
    return visit.show("dropped", tables=found.tables)


@page("POST", "/dropped")
def undrop(visit: Visit) -> Response:
    name, to = visit.given("name"), visit.given("to").strip()
    visit.ask(undo.undrop_table, {"id": visit.given("id"), "to": to or None}, table=name)
    return visit.go("table", "undrop", name=to or name)
