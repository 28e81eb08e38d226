"""Lists a contract's revisions, and compares two of them."""

from difflib import SequenceMatcher
from itertools import zip_longest

from starlette.responses import Response

from lakepact_app.console.context import PageContext, route
from lakepact_app.console.pages.contracts import render_contract, requested_contract
from lakepact_catalog.services.contract_views import RevisionView
from lakepact_common.errors import NotFoundError
from lakepact_common.models import parse_identifier
from lakepact_contracts import diff
from lakepact_contracts.parser import parse_contract

MAX_COMPARED_LINES = 3000


@route("GET", "/contract/versions")
def compare_versions(page: PageContext) -> Response:
    queries = page.services.contract_queries
    contract = requested_contract(page)
    target = (page.caller, page.warehouse, contract.id)
    revisions = queries.revisions(*target).revisions
    if not revisions:
        raise NotFoundError("Revision", f"of {contract.id}")
    earlier, later = _default_pair(revisions)
    chosen = [_pick(page, revisions, "from", "old") or earlier, _pick(page, revisions, "to", "new") or later]
    old, new = (queries.source(*target, number=revision.number).source for revision in chosen)
    namespace = queries.namespace(*target, new) or queries.namespace(*target, old)
    old_contract, new_contract = (
        parse_contract(source, parse_identifier(namespace) if namespace else ()).contract
        for source in (old, new)
    )
    return render_contract(
        page,
        "contract_versions",
        contract,
        revisions=revisions,
        chosen=chosen,
        lines=_side_by_side(old, new),
        differences=diff.differences(old_contract, new_contract) if old_contract and new_contract else [],
        cut=max(old.count("\n"), new.count("\n")) > MAX_COMPARED_LINES,
    )


def _default_pair(revisions: list[RevisionView]) -> tuple[RevisionView, RevisionView]:
    """Returns the change that is coming, or else the last one that took effect."""
    took_effect = [
        revision for revision in revisions if revision.status not in ("withdrawn", "waiting")
    ] or revisions
    if waiting := next((revision for revision in revisions if revision.status == "waiting"), None):
        return next((item for item in revisions if item.status == "in force"), took_effect[-1]), waiting
    return took_effect[-2:][0], took_effect[-1]


def _pick(
    page: PageContext, revisions: list[RevisionView], by_number: str, by_version: str
) -> RevisionView | None:
    number = page.number(by_number, minimum=1)
    version = page.param(by_version)
    if not (number or version):
        return None
    for revision in reversed(revisions):
        if revision.number == number or (not number and revision.version == version):
            return revision
    raise NotFoundError("Revision", str(number or version[:200]))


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
