"""The page on which a first contract is made by ticking columns and rules."""

import math
from dataclasses import dataclass

from starlette.responses import PlainTextResponse, Response

from lakepact_app.console.context import PAGE_SIZE, PageContext, Typed, digest, form, route
from lakepact_catalog.services.contract_drafts import DraftBasis, DraftRequest
from lakepact_catalog.services.contract_requests import check_address
from lakepact_catalog.services.forms import Fields, FormOutcome
from lakepact_common.errors import BadRequestError
from lakepact_common.models import parse_identifier
from lakepact_common.names import format_name
from lakepact_contracts.generate import documents, from_choices
from lakepact_contracts.generate.documents import ContractOwner
from lakepact_contracts.generate.from_choices import Choices, ColumnChoice
from lakepact_contracts.rules.values import NullValues, ValueTooSmall

_TERMS = ("id", "owner", "notify", "notice_days", "new_rows_hours", "quarantine")


@dataclass(frozen=True, slots=True)
class _Column:
    """The form names a column by its field id, so a rename meanwhile does no harm."""

    id: int
    name: str
    type: str
    family: str | None  # its logical type


@route("GET", "/contract/new")
def new_contract(page: PageContext) -> Response:
    within = (page.caller, page.warehouse)
    if not page.param("table"):
        listing = page.services.search.search(
            *within, {"name": page.param("q")}, page.param("after"), PAGE_SIZE
        )
        return page.render("contract_table", listing=listing)
    typed = page.typed("builder")
    basis = _basis(page, reads_data=not typed)
    if not typed:
        typed = Typed(_suggested(page, basis))
    elif typed.text("shown") != digest(basis.table.uuid):  # its field ids mean other columns now
        basis = _basis(page, reads_data=True)
        typed = Typed(_suggested(page, basis) | {name: [typed.text(name)] for name in _TERMS})
    return page.render(
        "contract_builder",
        table=page.services.search.describe(*within, basis.name),
        held=page.held_on(format_name(basis.name)),
        columns=_columns(basis),
        typed=typed,
        uuid=basis.table.uuid,
        source=_source_or_problem(basis, typed),
    )


@route("POST", "/contract/new/yaml")
def preview_contract(page: PageContext) -> Response:
    """The page's script calls this after each change."""
    return PlainTextResponse(_source_or_problem(_basis(page, reads_data=False), Typed(page.form)))


@form("/contract/new")
def build_contract(page: PageContext) -> FormOutcome:
    basis = _basis(page, reads_data=False)
    page.require_shown(basis.table.uuid, "The table under this name has")
    if page.param("step") == "update":
        return page.keep("contract/new", table=page.param("table"))
    check_address(page.address("notify"))
    source = _source(basis, Typed(page.form))
    fields = {"form_name": ["editor"], "source": [source]}
    return FormOutcome(location=page.link("contract/edit"), fields=fields)


def _basis(page: PageContext, reads_data: bool) -> DraftBasis:
    name = parse_identifier(page.param("table"))
    return page.services.contract_drafts.basis(page.caller, page.warehouse, name, DraftRequest(), reads_data)


def _columns(basis: DraftBasis) -> list[_Column]:
    return [
        _Column(column.id, column.path[0], column.type, documents.logical_type(column.type))
        for column in basis.table.columns.values()
        if column.parent is None and column.path[0].strip()
    ]


def _suggested(page: PageContext, basis: DraftBasis) -> Fields:
    """Ticks every column, and the rules that today's rows meet."""
    holds = {(promise.rule, promise.path) for promise in basis.profile.suggestions}
    columns = [basis.table.columns[column.id] for column in _columns(basis)]
    keys = basis.table.identifier_ids if basis.profile.key_is_unique else ()
    return {
        "id": [page.services.contract_drafts.unused_id(page.caller, page.warehouse, basis.name)],
        "owner": [basis.ownership.owner],
        "notify": [basis.ownership.notify if page.has_mail else ""],
        "notice_days": ["7"],
        "column": [str(column.id) for column in columns],
        "required": [
            str(column.id) for column in columns if column.required or (NullValues.name, column.path) in holds
        ],
        "unique": [str(key) for key in keys if len(keys) == 1],
        **{f"minimum-{column.id}": ["0"] for column in columns if (ValueTooSmall.name, column.path) in holds},
    }


def _source_or_problem(basis: DraftBasis, typed: Typed) -> str:
    try:
        return _source(basis, typed)
    except BadRequestError as error:
        return f"# {error.message}"


def _source(basis: DraftBasis, typed: Typed) -> str:
    promised, required, unique = (
        set(typed.fields.get(name, ())) for name in ("column", "required", "unique")
    )
    columns = tuple(
        ColumnChoice(
            column.name,
            required=str(column.id) in required,
            unique=str(column.id) in unique,
            minimum=_number(typed, f"minimum-{column.id}", f"The minimum of {column.name}"),
            maximum=_number(typed, f"maximum-{column.id}", f"The maximum of {column.name}"),
            allowed=tuple(filter(None, map(str.strip, typed.text(f"allowed-{column.id}").split(",")))),
        )
        for column in _columns(basis)
        if str(column.id) in promised
    )
    if not columns:
        raise BadRequestError("Tick at least one column to promise.")
    notice_days = _number(typed, "notice_days", "The notice period")
    choices = Choices(
        id=typed.text("id").strip(),
        ownership=ContractOwner(typed.text("owner").strip(), typed.text("notify").strip()),
        columns=columns,
        notice_days=7 if notice_days is None else notice_days,
        new_rows_hours=_number(typed, "new_rows_hours", "The time between new rows"),
        quarantine=typed.has("quarantine", "yes"),
    )
    return from_choices.contract(basis.name, basis.table, choices)


def _number(typed: Typed, field: str, what: str) -> int | float | None:
    if not (text := typed.text(field).strip()[:100]):
        return None
    try:
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise BadRequestError(f"{what} must be a number, such as 10 or 2.5.")
    return number
