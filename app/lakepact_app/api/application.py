"""Gathers the routes of the management API into one application."""

from functools import cache

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from lakepact_app.api import (
    access,
    assets,
    batches,
    contracts,
    data_policies,
    events,
    folders,
    gateways,
    maintenance,
    recovery,
    refusals,
    runs,
    sharing,
    status,
    subscriptions,
    tables,
    trino,
    usage,
    warehouses,
)
from lakepact_catalog.rest import error_responses

ROUTERS = (
    events.feed_router,
    events.router,
    contracts.router,
    folders.router,
    refusals.router,
    batches.router,
    subscriptions.router,
    runs.router,
    warehouses.router,
    gateways.router,
    tables.router,
    usage.router,
    recovery.router,
    assets.router,
    maintenance.router,
    access.router,
    data_policies.router,
    sharing.router,
    trino.router,
    status.liveness_router,
    status.router,
    status.metrics_router,
)


@cache
def application() -> FastAPI:
    """It holds no state: a request finds `services`, `middleware` and `metrics` in the server's lifespan state."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: error_responses.handle},
        # FastAPI's own telemetry can record request bodies, which may hold secrets.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in ROUTERS:
        app.include_router(router)
    return app
