"""The pages for contracts, and for a commit that one refused."""

import hashlib
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from lakepact_app.console.context import PAGE_SIZE, PageContext, from_form, if_allowed, route
from lakepact_catalog.services.contract_requests import (
    ConsumerRequest,
    ContractFile,
    SignContractRequest,
    StepRequest,
    TerminateContractRequest,
)
from lakepact_common.errors import BadRequestError, CatalogError, InvalidContractError, NotFoundError
from lakepact_common.models import parse_identifier
from lakepact_contracts import diff, plugins
from lakepact_contracts.parser import parse_contract

MAX_COMPARED_LINES = 3000


@route("GET", "/contracts")
def list_contracts(page: PageContext) -> Response:
    after = page.param("after")
    listed = page.services.contract_queries.list_after(page.caller, page.warehouse, after, PAGE_SIZE)
    inactive = page.services.usage.inactive_contracts(page.caller, page.warehouse, after, PAGE_SIZE)
    return page.render("contracts", listing=listed, quiet={contract.id for contract in inactive.contracts})


@route("GET", "/contract")
def show_contract(page: PageContext) -> Response:
    queries = page.services.contract_queries
    contract = queries.show(page.caller, page.warehouse, page.param("id"))
    steps = queries.history(page.caller, page.warehouse, contract.id).steps
    columns, own_signatures = queries.signing_options(page.caller, page.warehouse, contract.id)
    return page.render(
        "contract", contract=contract, steps=steps[::-1][:PAGE_SIZE], columns=columns, mine=own_signatures
    )


@route("POST", "/contract")
def take_step(page: PageContext) -> Response:
    service = page.services.contracts
    contract_id = page.param("id")
    target = (page.caller, page.warehouse, contract_id)
    fields: dict[str, Any] = {
        name: value
        for name in ("consumer", "notify", "holder", "reason", "if_state")
        if (value := page.param(name).strip())
    }
    if "column" in page.form:
        fields["columns"] = page.form["column"]
    match step := page.param("step"):
        case "sign":
            service.sign(*target, from_form(SignContractRequest, **fields))
        case "approve":
            service.approve(*target, from_form(ConsumerRequest, **fields))
        case "unsign":
            service.unsign(*target, from_form(ConsumerRequest, **fields))
        case "release":
            service.release(*target, from_form(ConsumerRequest, **fields))
        case "terminate":
            service.terminate(*target, from_form(TerminateContractRequest, **fields))
        case "withdraw":
            service.withdraw(*target, from_form(StepRequest, **fields))
        case "accept":
            service.accept(*target, from_form(StepRequest, **fields))
        case "reject":
            service.reject(*target, from_form(StepRequest, **fields))
        case _:
            raise BadRequestError("That is not a step on a contract")
    return page.redirect("contract", step, id=contract_id)


@route("GET", "/contract/notice")
def confirm_notice(page: PageContext) -> Response:
    contract = page.services.contract_queries.show(page.caller, page.warehouse, page.param("id"))
    impacts = []
    for table in contract.tables[:20]:
        with suppress(NotFoundError):  # a contract may govern a table that does not exist yet
            impacts.append(page.services.impact.show(page.caller, page.warehouse, parse_identifier(table)))
    return page.render("notice", contract=contract, impacts=impacts)


@route("GET", "/contract/versions")
def compare_versions(page: PageContext) -> Response:
    queries = page.services.contract_queries
    contract_id = page.param("id")
    steps = queries.history(page.caller, page.warehouse, contract_id).steps
    versions = list(dict.fromkeys(step["source_version"] for step in steps if step["source_version"]))
    versions = versions or [queries.show(page.caller, page.warehouse, contract_id).version]
    chosen = [page.param("old") or versions[-2:][0], page.param("new") or versions[-1]]
    old, new = (
        queries.source(page.caller, page.warehouse, contract_id, version).source for version in chosen
    )
    old_contract, new_contract = (parse_contract(source, ("namespace",)).contract for source in (old, new))
    return page.render(
        "versions",
        id=contract_id,
        known=versions,
        chosen=chosen,
        lines=_side_by_side(old, new),
        differences=diff.differences(old_contract, new_contract) if old_contract and new_contract else [],
        cut=max(old.count("\n"), new.count("\n")) > MAX_COMPARED_LINES,
    )


def _side_by_side(old: str, new: str) -> list[tuple[bool, str | None, str | None]]:
    """Returns rows of whether the line differs, the old line and the new line."""
    left = old.splitlines()[:MAX_COMPARED_LINES]
    right = new.splitlines()[:MAX_COMPARED_LINES]
    return [
        (tag != "equal", old_line, new_line)
        for tag, left_start, left_end, right_start, right_end in SequenceMatcher(
            None, left, right
        ).get_opcodes()
        for old_line, new_line in zip_longest(left[left_start:left_end], right[right_start:right_end])
    ]


@route("GET", "/contract/edit")
def edit_contract(page: PageContext) -> Response:
    queries = page.services.contract_queries
    source = ""
    if contract_id := page.param("id"):
        source = queries.source(page.caller, page.warehouse, contract_id).source
    elif table := page.param("table"):
        source = page.services.contract_drafts.draft(
            page.caller, page.warehouse, parse_identifier(table)
        ).source
    return page.render(
        "edit", source=source, namespace="", checked="", plan=None, problems=(), clauses=(), refusal=None
    )


@route("POST", "/contract/edit")
def check_or_apply(page: PageContext) -> Response:
    """Applies only the text that was checked. An error is shown beside the text, so that no edit is lost."""
    source = page.param("source").replace("\r\n", "\n")
    namespace = page.param("namespace").strip()
    digest = hashlib.sha256(f"{namespace}\n{source}".encode()).hexdigest()
    plan = None
    refusal = None
    try:
        file = from_form(ContractFile, source=source, namespace=namespace or None)
        if page.param("step") == "apply":
            if page.param("checked") == digest:
                applied = page.services.contracts.apply(
                    page.caller, page.warehouse, file, page.param("plan") or None
                )
                return page.redirect("contract", "apply", id=applied.contract.id)
            refusal = (
                "Nothing was applied, because the text has changed since its check. This is the new check."
            )
        plan = page.services.contracts.plan(page.caller, page.warehouse, file)
    except InvalidContractError:
        refusal = None  # the problems are listed by line
    except CatalogError as error:
        refusal = error.message
    parsed = parse_contract(source, (namespace,) if namespace else ())
    return page.render(
        "edit",
        source=source,
        namespace=namespace,
        checked=digest,
        plan=plan,
        problems=parsed.problems,
        clauses=plugins.clauses_here(parsed.contract) if parsed.contract else (),
        refusal=refusal,
    )


@route("GET", "/refusal")
def show_refusal(page: PageContext) -> Response:
    refusal = page.services.refusals.show(page.caller, page.warehouse, page.param("id"))
    contract_ids = list(dict.fromkeys(violation.contract for violation in refusal.data.violations))[:10]
    contracts = [
        if_allowed(page.services.contract_queries.show, page.caller, page.warehouse, contract_id)
        for contract_id in contract_ids
    ]
    return page.render("refusal", refusal=refusal, contracts=list(filter(None, contracts)))
