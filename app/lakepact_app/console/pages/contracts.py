"""The list of contracts, the page of one, and the steps that its owner and its consumers take."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response

from lakepact_app.console import charts
from lakepact_app.console.context import PAGE_SIZE, PageContext, form, from_form, route
from lakepact_app.console.pages import contract_editor
from lakepact_catalog.services.contract_requests import (
    ConsumerRequest,
    SignContractRequest,
    StepRequest,
    TerminateContractRequest,
)
from lakepact_catalog.services.contract_views import ContractDetail, ContractView, StepResult
from lakepact_catalog.services.forms import FormOutcome
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_common.models import parse_identifier, to_datetime
from lakepact_common.names import fold_case

MAX_IMPACTS = 20
_HISTORY_DAYS = (1, 7, 30, 90)
_NOTICES = {
    "sign": "Signed.",
    "approve": "Approved.",
    "unsign": "The signature is removed.",
    "release": "Released.",
    "terminate": "Notice is given.",
    "withdraw": "The notice is withdrawn.",
    "accept": "Accepted. The contract is in force.",
    "reject": "Rejected.",
}


@route("GET", "/contracts")
def list_contracts(page: PageContext) -> Response:
    within = (page.caller, page.warehouse)
    service = page.services.contract_lists
    listed = service.list_after(
        *within, page.param("after"), PAGE_SIZE, page.param("q").strip(), page.param("status")
    )
    ids = [contract.id for contract in listed.contracts]
    return page.render(
        "contracts",
        listing=listed,
        breached=service.breached_among(*within, ids),
        quiet=page.services.usage.inactive_among(*within, ids),
    )


def render_contract(page: PageContext, template: str, contract: ContractDetail, **values: Any) -> Response:
    """Renders one of a contract's tabs, which share their heading and its buttons."""
    within = (page.caller, page.warehouse)
    return page.render(
        template,
        contract=contract,
        options=page.services.contract_queries.options(*within, contract.id),
        breached=page.services.contract_lists.breached_among(*within, [contract.id]),
        **values,
    )


def requested_contract(page: PageContext) -> ContractDetail:
    return page.services.contract_queries.show(page.caller, page.warehouse, page.param("id"))


@route("GET", "/contract")
def show_contract(page: PageContext) -> Response:
    contract = requested_contract(page)
    steps = page.services.contract_queries.history(page.caller, page.warehouse, contract.id).steps
    return render_contract(page, "contract_overview", contract, steps=steps[::-1])


@route("GET", "/contract/promises")
def show_promises(page: PageContext) -> Response:
    contract = requested_contract(page)
    days = min(page.number("days", minimum=1) or 30, 400)
    history = page.services.contract_queries.promises(page.caller, page.warehouse, contract.id, days)
    timeline = charts.timeline(history, to_datetime(page.now))
    return render_contract(
        page, "contract_promises", contract, timeline=timeline, days=days, choices=_HISTORY_DAYS
    )


@route("GET", "/contract/migration")
def show_migration(page: PageContext) -> Response:
    contract = requested_contract(page)
    progress = page.services.migration_progress.show(page.caller, page.warehouse, contract.id)
    statuses = {item.name: item.status for item in contract.versioned_names}
    return render_contract(page, "contract_migration", contract, progress=progress, statuses=statuses)


@route("GET", "/contract/notice")
def confirm_notice(page: PageContext) -> Response:
    contract = requested_contract(page)
    impacts = []
    for table in contract.tables[:MAX_IMPACTS]:
        with suppress(NotFoundError):  # a contract may govern a table that does not exist yet
            impacts.append(page.services.impact.show(page.caller, page.warehouse, parse_identifier(table)))
    return render_contract(
        page,
        "notice",
        contract,
        impacts=impacts,
        max_impacts=MAX_IMPACTS,
        signers=_signers(contract),
        after=page.services.contract_queries.if_terminated(page.caller, page.warehouse, contract.id),
    )


@form("/contract")
def take_step(page: PageContext) -> FormOutcome:
    step = page.param("step")
    if step == "activate":
        return contract_editor.put_draft_in_force(page, requested_contract(page))
    result = _take(page, step)
    notice = _NOTICES[step] if result.changed else "That had been done already."
    if result.changed and result.status == "retired" and step != "reject":
        notice = "The contract has ended."
    return page.done(notice, "contract", id=result.id)


def _take(page: PageContext, step: str) -> StepResult:
    service = page.services.contracts
    target = (page.caller, page.warehouse, page.param("id"))
    fields: dict[str, Any] = {
        name: value
        for name in ("consumer", "holder", "reason", "if_state")
        if (value := page.param(name).strip())
    }
    match step:
        case "sign":
            request = from_form(
                SignContractRequest,
                **fields,
                notify=page.address("notify"),
                columns=page.form.get("column", []),
            )
            _confirm_replacement(page, request)
            return service.sign(*target, request)
        case "approve":
            return service.approve(*target, from_form(ConsumerRequest, **fields))
        case "unsign":
            return service.unsign(*target, from_form(ConsumerRequest, **fields))
        case "release":
            return service.release(*target, from_form(ConsumerRequest, **fields))
        case "terminate":
            # Whether it ends at once depends on its signers, who are no part of its state id.
            page.require_shown(_signers(requested_contract(page)), "The signers have")
            return service.terminate(*target, from_form(TerminateContractRequest, **fields))
        case "withdraw":
            return service.withdraw(*target, from_form(StepRequest, **fields))
        case "accept":
            return service.accept(*target, from_form(StepRequest, **fields))
        case "reject":
            return service.reject(*target, from_form(StepRequest, **fields))
    raise BadRequestError("That is not a step on a contract")


def _confirm_replacement(page: PageContext, request: SignContractRequest) -> None:
    contract = requested_contract(page)
    held = page.services.contract_queries.options(page.caller, page.warehouse, contract.id).held
    for old in contract.signatures:
        if fold_case(old.consumer) == fold_case(request.consumer) and old.consumer in held:
            holder = request.holder or page.caller.principal.subject
            handover = (
                ""
                if old.holder == holder
                else f" It passes from {old.holder or 'the administrators'} to {holder}."
            )
            if handover or set(old.columns) != set(request.columns):
                before, after = (
                    ", ".join(columns) or "the whole contract" for columns in (old.columns, request.columns)
                )
                page.confirm(
                    f"{old.consumer} has signed already, for {before}. Replace that with a signature for {after}?{handover}"
                )


def _signers(contract: ContractView) -> list[str]:
    return [signature.consumer for signature in contract.signatures]
