"""The routes for a warehouse that stands in front of an upstream catalog."""

from lakepact_app.api.parameters import DEFAULT_LIMIT, LargeLimit, Position, TableName
from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_catalog.services.gateways import (
    DEFAULT_DAYS,
    AcknowledgeRequest,
    AcknowledgeResult,
    GatewayStatus,
    PollRequest,
    PollResult,
    TakeOverRequest,
    TakeOverResult,
)

router = api_router(IN_WAREHOUSE)


@router.get("/gateway")
def gateway_status(
    context: Context, warehouse: str, days: Position = None, limit: LargeLimit = DEFAULT_LIMIT
) -> GatewayStatus:
    """Shows how current the mirror is, and each table's share of direct commits, by default in the last 7 days."""
    return context.services.gateways.status(context.caller, warehouse, days or DEFAULT_DAYS, limit)


@router.post("/gateway/poll")
def poll_upstream(context: Context, warehouse: str, body: PollRequest) -> PollResult:
    """Polls all of the upstream catalog now, and waits up to 20 seconds for that to end."""
    return context.services.gateways.poll(context.caller, warehouse, body)


@router.post("/gateway/take-over")
def take_over(context: Context, warehouse: str, body: TakeOverRequest) -> TakeOverResult:
    """Moves a namespace's tables and views from the upstream catalog to Lakepact. Only administrators may."""
    return context.services.gateways.take_over(context.caller, warehouse, body)


@router.post("/tables/{table}/acknowledge")
def acknowledge_bypass(
    context: Context, warehouse: str, name: TableName, body: AcknowledgeRequest
) -> AcknowledgeResult:
    """Accepts the direct writes that have broken the table's contracts, so that retraining goes on."""
    return context.services.gateways.acknowledge(context.caller, warehouse, name, body)
