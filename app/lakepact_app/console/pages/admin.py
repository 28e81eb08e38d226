"""The pages for warehouses and built-in clients."""

from starlette.responses import Response

from lakepact_app.console.context import PageContext, form, from_form, route
from lakepact_app.console.pages import grants
from lakepact_catalog.services.forms import FormOutcome
from lakepact_catalog.services.warehouses import CreateWarehouseRequest
from lakepact_common.errors import BadRequestError, NotFoundError


@route("GET", "/admin")
def admin(page: PageContext) -> Response:
    on = page.typed("grant").text("on", page.param("on")).strip() or f"warehouse:{page.warehouse}"
    panel = None
    problem = ""
    try:
        panel = grants.panel(page, on)
    except (BadRequestError, NotFoundError) as error:
        problem = error.message  # it stands beside the field, so that the name can be corrected
    return page.render(
        "admin_warehouses", me=page.services.grants.whoami(page.caller), on=on, panel=panel, problem=problem
    )


@form("/admin/warehouses")
def create_warehouse(page: PageContext) -> FormOutcome:
    options = {}
    for line in filter(str.strip, page.param("options").splitlines()):
        key, equals, value = line.partition("=")
        if not equals:
            raise BadRequestError("Write each option as KEY=VALUE, one to a line")
        options[key.strip()] = value.strip()
    fields = {name: page.param(name).strip() for name in ("name", "location", "project")}
    page.services.warehouses.create(page.caller, from_form(CreateWarehouseRequest, **fields, options=options))
    return page.done("Created.", "admin")


@route("GET", "/admin/clients")
def list_clients(page: PageContext) -> Response:
    clients = page.services.clients.list_all(page.caller).clients
    return page.render(
        "admin_clients",
        me=page.services.grants.whoami(page.caller),
        clients=clients,
        needed=page.services.subjects.last_administrator(page.caller),
    )


@form("/admin/clients")
def change_client(page: PageContext) -> FormOutcome:
    service = page.services.clients
    name = page.param("name").strip()
    match page.param("step"):
        case "create":
            secret = service.create(page.caller, name).client_secret
        case "rotate":
            page.confirm(
                f"Give client {name} a new secret? Its present secret, tokens and sessions stop working."
            )
            secret = service.rotate(page.caller, name).client_secret
        case "delete":
            page.confirm(
                f"Delete client {name}? It can no longer sign in, and its name cannot be used again."
            )
            service.delete(page.caller, name)
            return page.done("Deleted.", "admin/clients")
        case _:
            raise BadRequestError("That is not a step on a client")
    outcome = page.done(f"Client {name} has a new secret, which is shown only once.", "admin/clients")
    return outcome.model_copy(update={"secret": secret})
