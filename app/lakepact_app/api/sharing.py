"""The routes for shares."""

from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_catalog.services.shares import CreateShareRequest, ShareList, ShareView, UpdateShareRequest

router = api_router(IN_WAREHOUSE)


@router.get("/shares")
def list_shares(context: Context, warehouse: str) -> ShareList:
    return context.services.shares.list_all(context.caller, warehouse)


@router.post("/shares", status_code=201)
def create_share(context: Context, warehouse: str, body: CreateShareRequest) -> ShareView:
    """Gives an outside party read-only access to some tables through Iceberg's routes, until the share expires."""
    return context.services.shares.create(context.caller, warehouse, body)


@router.post("/shares/{share}")
def update_share(context: Context, warehouse: str, share: str, body: UpdateShareRequest) -> ShareView:
    return context.services.shares.update(context.caller, warehouse, share, body)


@router.delete("/shares/{share}", status_code=204)
def delete_share(context: Context, warehouse: str, share: str) -> None:
    context.services.shares.delete(context.caller, warehouse, share)
