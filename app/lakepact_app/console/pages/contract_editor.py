"""The page on which a contract's text is checked, and then applied or proposed."""

from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import Response

from lakepact_app.console.context import PageContext, digest, form, from_form, route
from lakepact_catalog.services.contract_drafts import DraftRequest
from lakepact_catalog.services.contract_requests import ContractFile, ProposeContractRequest
from lakepact_catalog.services.contract_views import ContractDetail, ContractPlan
from lakepact_catalog.services.forms import FormOutcome
from lakepact_common.errors import (
    AccessDeniedError,
    BadRequestError,
    CatalogError,
    ConflictError,
    InvalidContractError,
    NotFoundError,
)
from lakepact_common.models import parse_identifier
from lakepact_common.names import format_name
from lakepact_contracts import plugins
from lakepact_contracts.generate import edits, from_table
from lakepact_contracts.model import Clause, Contract
from lakepact_contracts.parser import Problem
from lakepact_contracts.support_channels import channel_address

_APPLIED = {
    "draft": "Saved as a draft, which refuses nothing.",
    "active": "Applied. The contract is in force.",
    "deprecated": "Applied. Notice is running.",
    "retired": "Applied. The contract has ended.",
}


@dataclass
class Check:
    """What the text would do. Each step of the check fills in more, until one fails."""

    problems: tuple[Problem, ...] = ()
    contract: Contract | None = None
    clauses: list[Clause] | None = None
    existing: ContractDetail | None = None  # the contract that has the same id
    may_propose: bool = False
    plan: ContractPlan | None = None
    plan_in_force: ContractPlan | None = None  # of the same text with `status: active`, if it is a draft
    refusal: str = ""
    lacks_mail_server: bool = False  # which one of its support channels needs


@route("GET", "/contract/edit")
def edit_contract(page: PageContext) -> Response:
    typed = page.typed("editor")
    contract_id = page.param("id")
    edited = (
        page.services.contract_queries.show(page.caller, page.warehouse, contract_id) if contract_id else None
    )
    if typed:
        source, namespace = _text(typed.text("source")), typed.text("namespace").strip()
    else:
        source, namespace = _first_text(page, edited)
    return page.render(
        "edit",
        edited=edited,
        source=source,
        namespace=namespace,
        checked=digest([source, namespace]),
        check=_check(page, source, namespace) if typed else None,
    )


def _first_text(page: PageContext, edited: ContractDetail | None) -> tuple[str, str]:
    """During a notice this is the waiting revision, since a file made from the old one would replace it."""
    within = (page.caller, page.warehouse)
    if edited:
        queries = page.services.contract_queries
        waiting = edited.notice.next_version if edited.notice and not page.param("in_force") else None
        source = queries.source(*within, edited.id, waiting or "").source
        namespace = queries.namespace(*within, edited.id, source)
        if not waiting and edited.status in ("proposed", "active", "deprecated"):
            # A proposal binds once it is accepted, whatever status its file has.
            source = _as_active(_file(source, namespace)).source
        return source, namespace
    if table := page.param("table"):
        drafts = page.services.contract_drafts
        basis = drafts.basis(*within, parse_identifier(table), DraftRequest(), reads_data=True)
        return from_table.draft(
            basis.name, basis.table, basis.ownership, basis.profile, drafts.unused_id(*within, basis.name)
        ), ""
    return "", ""


def _check(page: PageContext, source: str, namespace: str) -> Check:
    check = Check()
    within = (page.caller, page.warehouse)
    try:
        file = _file(source, namespace)
        check.contract, check.problems = file.parse()
        addresses = filter(None, map(channel_address, check.contract.support))
        check.lacks_mail_server = not page.has_mail and any(item.kind == "email" for item in addresses)
        stage = "retired" if check.contract.status == "deprecated" else check.contract.status
        check.clauses = plugins.clauses_here(check.contract, stage)
        check.existing = _find(page, check.contract.id)
        check.may_propose = _may_propose(page, check.contract, check.existing)
        check.plan = page.services.contracts.plan(*within, file)
        is_in_force = check.existing is not None and check.existing.status in ("active", "deprecated")
        if check.plan.contract.status == "draft" and not is_in_force:
            check.plan_in_force = page.services.contracts.plan(*within, _in_force(file))
    except InvalidContractError as error:
        check.problems = tuple(Problem(**problem) for problem in error.details["problems"])
    except CatalogError as error:
        check.refusal = error.message
        check.may_propose &= not isinstance(error, AccessDeniedError)
    return check


def _find(page: PageContext, contract_id: str) -> ContractDetail | None:
    try:
        return page.services.contract_queries.show(page.caller, page.warehouse, contract_id)
    except NotFoundError:
        return None


def _may_propose(page: PageContext, contract: Contract, existing: ContractDetail | None) -> bool:
    """A consumer may propose a contract whose id is free, or replace its own proposal."""
    if existing and existing.status == "proposed":
        return bool(page.services.contract_queries.options(page.caller, page.warehouse, existing.id).held)
    return (existing is None or existing.status == "retired") and all(
        "read" in page.held_on(format_name(table.name)) for table in contract.tables
    )


@form("/contract/edit")
def check_or_apply(page: PageContext) -> FormOutcome:
    """Acts only on text that has been checked. The page checks whatever it is given back."""
    page.form.setdefault("form_name", ["editor"])
    step = page.param("step")
    if step not in ("apply", "activate", "propose"):
        return page.keep("contract/edit", id=page.param("id"), in_force=page.param("in_force"))
    source, namespace = _text(page.param("source")), page.param("namespace").strip()
    if page.param("checked") != digest([source, namespace]):
        raise BadRequestError(
            "Nothing was applied, because the text has changed since its check. This is the new check."
        )
    file = _file(source, namespace)
    if step == "propose":
        request = from_form(
            ProposeContractRequest,
            **dict(_as_active(file)),
            consumer=page.param("consumer"),
            notify=page.address("notify"),
        )
        proposed = page.services.contracts.propose(page.caller, page.warehouse, request).contract
        return page.done("Proposed. It takes effect if an owner accepts it.", "contract", id=proposed.id)
    if step == "activate":
        return _apply(page, _in_force(file), page.param("plan_in_force"))
    return _apply(page, file, page.param("plan"))


def put_draft_in_force(page: PageContext, draft: ContractDetail) -> FormOutcome:
    queries = page.services.contract_queries
    target = (page.caller, page.warehouse, draft.id)
    source = queries.source(*target).source
    file = _in_force(_file(source, queries.namespace(*target, source)))
    plan = page.services.contracts.plan(page.caller, page.warehouse, file)
    current = queries.show(*target)
    if (current.state_id, current.status) != (page.param("if_state"), "draft"):
        raise ConflictError(
            "The draft has changed since the page was shown, so nothing was done. This is how it is now."
        )
    return _apply(page, file, plan.id)


def _apply(page: PageContext, file: ContractFile, plan_id: str) -> FormOutcome:
    applied = page.services.contracts.apply(page.caller, page.warehouse, file, plan_id)
    notice = _APPLIED[applied.contract.status] if applied.changed else "Nothing changed."
    return page.done(notice, "contract", id=applied.contract.id)


def _in_force(file: ContractFile) -> ContractFile:
    return file.model_copy(update={"source": edits.with_status(file.source, "active")})


def _as_active(file: ContractFile) -> ContractFile:
    """Returns the file, or an active copy if it has another status."""
    with suppress(InvalidContractError):
        if file.parse()[0].status != "active":
            return _in_force(file)
    return file


def _file(source: str, namespace: str) -> ContractFile:
    return from_form(ContractFile, source=source, namespace=namespace or None)


def _text(typed: str) -> str:
    """A browser sends the line ends of a text area as CRLF."""
    return typed.replace("\r\n", "\n").replace("\x00", "")
