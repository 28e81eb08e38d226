"""The routes for grants, clients and the audit log."""

from lakepact_app.api.parameters import DEFAULT_LIMIT, Limit, Number, Text
from lakepact_app.api.routing import MANAGEMENT, PUBLIC, Context, api_router
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE
from lakepact_catalog.services.audit import AuditEntryList
from lakepact_catalog.services.authentication import LoginInfo
from lakepact_catalog.services.clients import ClientList, ClientSecret, CreateClientRequest
from lakepact_catalog.services.grants import AccessExplanation, GrantList, GrantRequest, GrantResult, Identity

router = api_router(MANAGEMENT)


@router.get("/login", openapi_extra=PUBLIC)
def how_to_log_in(context: Context) -> LoginInfo:
    """Tells `lakepact login` which provider to use."""
    return context.services.authentication.login_info()


@router.get("/whoami")
def whoami(context: Context) -> Identity:
    return context.services.grants.whoami(context.caller)


@router.get("/grants")
def list_grants(context: Context, on: Text = "", warehouse: Text = DEFAULT_WAREHOUSE) -> GrantList:
    """Lists the grants on an object and those that it inherits. Only its owners may ask."""
    return context.services.grants.list_grants(context.caller, warehouse, on)


@router.post("/grants")
def add_grant(context: Context, body: GrantRequest) -> GrantResult:
    return context.services.grants.grant(context.caller, body)


@router.post("/grants/revoke")
def revoke_grant(context: Context, body: GrantRequest) -> GrantResult:
    return context.services.grants.revoke(context.caller, body)


@router.get("/grants/explain")
def explain_access(
    context: Context, user: Text = "", on: Text = "", warehouse: Text = DEFAULT_WAREHOUSE
) -> AccessExplanation:
    """Shows what someone may do, and why. Owners may ask about anyone, and others about themselves."""
    return context.services.grants.explain(context.caller, warehouse, on, user)


@router.get("/clients")
def list_clients(context: Context) -> ClientList:
    return context.services.clients.list_all(context.caller)


@router.post("/clients", status_code=201)
def create_client(context: Context, body: CreateClientRequest) -> ClientSecret:
    return context.services.clients.create(context.caller, body.name)


@router.post("/clients/{client}/rotate")
def rotate_client(context: Context, client: str) -> ClientSecret:
    """Replaces the secret. The old one, and every token that was issued for it, stop working."""
    return context.services.clients.rotate(context.caller, client)


@router.delete("/clients/{client}", status_code=204)
def delete_client(context: Context, client: str) -> None:
    context.services.clients.delete(context.caller, client)


@router.get("/audit")
def read_audit(
    context: Context, actor: Text = "", action: Text = "", before: Number = None, limit: Limit = DEFAULT_LIMIT
) -> AuditEntryList:
    """Lists the newest entries first. `action` is a prefix, so `access` finds `access.denied`."""
    return context.services.audit.list_recent(context.caller, actor, action, before, limit)
