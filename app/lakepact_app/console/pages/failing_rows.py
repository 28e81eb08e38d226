"""The pages for a refused commit, and for a table's quarantine and its replay."""

from typing import Any

from starlette.responses import Response

from lakepact_app.console.context import PAGE_SIZE, PageContext, form, from_form, if_allowed, route
from lakepact_catalog.services.forms import FormOutcome
from lakepact_catalog.services.preview import PreviewRequest
from lakepact_catalog.services.replay import QuarantineReplayRequest, QuarantineReplayResult
from lakepact_catalog.services.search import TableDetail
from lakepact_common.errors import BadRequestError, RateLimitedError
from lakepact_common.models import parse_identifier

_MAX_CONTRACTS = 10
_LATEST_ROWS = f"""
SELECT (SELECT count(*) FROM t), _lakepact_rule AS "Failed rule", _lakepact_column AS "Failed column",
  strftime(make_timestamp(epoch_us(_lakepact_quarantined_at)), '%Y-%m-%d %H:%M UTC') AS "Set aside",
  * EXCLUDE (_lakepact_rule, _lakepact_column, _lakepact_snapshot_id, _lakepact_quarantined_at)
FROM t ORDER BY _lakepact_quarantined_at DESC LIMIT {PAGE_SIZE}
"""


@route("GET", "/refusal")
def show_refusal(page: PageContext) -> Response:
    within = (page.caller, page.warehouse)
    queries = page.services.contract_queries
    refusal = page.services.refusals.show(*within, page.param("id"))
    contract_ids = list(dict.fromkeys(violation.contract for violation in refusal.data.violations))
    contracts = filter(
        None, (if_allowed(queries.show, *within, key) for key in contract_ids[:_MAX_CONTRACTS])
    )
    failing = (
        if_allowed(page.services.refusals.rows, *within, refusal.id) if refusal.data.about_data else None
    )
    return page.render(
        "refusal",
        refusal=refusal,
        contracts=[(contract, queries.options(*within, contract.id)) for contract in contracts],
        failing=failing,
        columns=list(dict.fromkeys(name for row in (failing.rows if failing else ()) for name in row.values)),
    )


def tab_values(page: PageContext, table: TableDetail) -> dict[str, Any]:
    """Returns what a table's page shows of its refusals and its quarantine."""
    within = (page.caller, page.warehouse)
    refusals = page.services.refusals.list_groups(
        *within, parse_identifier(table.name), PAGE_SIZE + 1
    ).refusals
    values: dict[str, Any] = {"refusals": refusals, "quarantined": None, "problem": ""}
    if table.quarantine and "read" in page.held_on(table.quarantine):
        try:
            name = parse_identifier(table.quarantine)
            values["quarantined"] = page.services.preview.query(
                *within, name, PreviewRequest(sql=_LATEST_ROWS)
            )
        except (BadRequestError, RateLimitedError) as error:
            values["problem"] = error.message
    return values


@route("GET", "/replay")
def plan_replay(page: PageContext) -> Response:
    plan = _replay(page, QuarantineReplayRequest(dry_run=True))
    return page.render("replay", name=page.param("name"), plan=plan)


@form("/replay")
def replay(page: PageContext) -> FormOutcome:
    result = _replay(page, from_form(QuarantineReplayRequest, if_plan=page.param("plan") or None))
    notice = f"Rows replayed: {result.rows_replayed:,}. Left in the quarantine: {result.rows_left:,}."
    return page.done(notice, "table", name=page.param("name"), tab="failing")


def _replay(page: PageContext, request: QuarantineReplayRequest) -> QuarantineReplayResult:
    name = parse_identifier(page.param("name"))
    return page.services.replay.replay(page.caller, page.warehouse, name, request)
