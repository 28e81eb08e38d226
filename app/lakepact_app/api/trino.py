"""The routes that Trino's OPA access control calls."""

import base64
from typing import Annotated

from fastapi import Depends, Query

from lakepact_app.api.parameters import Text
from lakepact_app.api.routing import MANAGEMENT, PUBLIC, Context, api_router
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.services.trino import (
    OpaBatchDecision,
    OpaColumnMasks,
    OpaDecision,
    OpaRequest,
    OpaRowFilters,
    TrinoCatalogs,
)
from lakepact_common.errors import UnauthenticatedError

router = api_router(f"{MANAGEMENT}/trino")


async def _authenticate(context: Context, credential: Text = "") -> Caller:
    """Trino's plug-in sends no bearer token. Its client's `ID:SECRET` comes as a proxy's login, or in the URL."""
    scheme, _, login = context.request.headers.get("proxy-authorization", "").partition(" ")
    if not credential and scheme.lower() == "basic":
        try:
            credential = base64.b64decode(login).decode()
        except ValueError:
            raise UnauthenticatedError("The Proxy-Authorization header is not valid") from None
    if credential:
        client_id, _, secret = credential.partition(":")
        verified = await context.check_secret(
            context.services.authentication.verify_client, client_id, secret
        )
        context.caller = Caller(verified.principal.name, verified.principal)
    else:
        await context.authenticate_from_header()
    return context.caller


async def _catalogs(
    catalog: Annotated[list[str], Query(default_factory=list)], others: Text = "", policies: Text = ""
) -> TrinoCatalogs:
    pairs = (text.partition(":") for text in catalog)
    return TrinoCatalogs(
        {name: warehouse for name, _, warehouse in pairs}, others == "allow", policies == "on"
    )


TrinoClient = Annotated[Caller, Depends(_authenticate)]
Catalogs = Annotated[TrinoCatalogs, Depends(_catalogs)]


@router.post("/allow", openapi_extra=PUBLIC)
async def trino_allow(
    context: Context, caller: TrinoClient, catalogs: Catalogs, body: OpaRequest
) -> OpaDecision:
    """The target of `opa.policy.uri`."""
    return await context.run_read(context.services.trino.allow, caller, body, catalogs)


@router.post("/batch", openapi_extra=PUBLIC)
async def trino_batch(
    context: Context, caller: TrinoClient, catalogs: Catalogs, body: OpaRequest
) -> OpaBatchDecision:
    """The target of `opa.policy.batched-uri`."""
    return await context.run_read(context.services.trino.allow_batch, caller, body, catalogs)


@router.post("/row-filters", openapi_extra=PUBLIC)
async def trino_row_filters(
    context: Context, caller: TrinoClient, catalogs: Catalogs, body: OpaRequest
) -> OpaRowFilters:
    """The target of `opa.policy.row-filters-uri`."""
    return await context.run_read(context.services.trino.row_filters, caller, body, catalogs)


@router.post("/column-masks", openapi_extra=PUBLIC)
async def trino_column_masks(
    context: Context, caller: TrinoClient, catalogs: Catalogs, body: OpaRequest
) -> OpaColumnMasks:
    """The target of `opa.policy.batch-column-masking-uri`."""
    return await context.run_read(context.services.trino.column_masks, caller, body, catalogs)
