"""The routes for health probes, the server's status and its metrics."""

from functools import partial
from typing import Literal

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, generate_latest

from lakepact_app.api.routing import MANAGEMENT, PUBLIC, Context, WaitingRoute, api_router
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.models import ResponseModel
from lakepact_common.names import format_name
from lakepact_workers.services.status import ServerStatus

MAX_GROUP_SERIES = 100
MAX_PROMISE_SERIES = 1000

liveness_router = api_router("", WaitingRoute)
router = api_router("")


class ProbeResult(ResponseModel):
    status: Literal["ok"]


@liveness_router.get("/health/live", openapi_extra=PUBLIC)
async def live(context: Context) -> ProbeResult:
    """The liveness probe. It does not use the database, since a restart would not fix an outage of that."""
    return ProbeResult(status="ok")


@router.get("/health", openapi_extra=PUBLIC)
def health(context: Context) -> ProbeResult:
    """The readiness probe. It answers 503 while the database is down. Commits do not need the broker."""
    context.services.status.check_database()
    return ProbeResult(status="ok")


@router.get(f"{MANAGEMENT}/status")
def status(context: Context) -> ServerStatus:
    return context.services.status.status(context.caller)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(context: Context) -> Response:
    """Returns the metrics in Prometheus's text format."""
    service = context.services.status
    registry = CollectorRegistry()
    gauge = partial(Gauge, registry=registry)
    database_up = gauge("lakepact_database_up", "Whether the database answers.")
    backlog = gauge("lakepact_event_backlog", "Events that a sink has yet to receive.", ["sink"])
    jobs = gauge("lakepact_jobs", "Jobs that are pending, dead, or due for over a minute.", ["state"])
    uncounted = Counter(
        "lakepact_usage_uncounted", "Uses that were dropped because the buffer was full.", registry=registry
    )
    uncounted.inc(service.uncounted_uses())
    try:
        current = service.status(context.caller)
        exported_groups = service.oldest_groups(context.caller, MAX_GROUP_SERIES)
        promises = service.promise_totals(context.caller, MAX_PROMISE_SERIES)
    except DB_UNAVAILABLE:
        database_up.set(0)
    else:
        database_up.set(1)
        for sink in current.sinks:
            if sink.retains or sink.name in exported_groups:
                backlog.labels(sink.name).set(sink.backlog)
        for state, count in current.jobs.items():
            jobs.labels(state).set(count)
        group_count = sum(not sink.retains for sink in current.sinks)
        gauge("lakepact_consumer_groups", "Consumer groups of the HTTP feed.").set(group_count)
        gauge("lakepact_workers_up", "Whether a worker is running and not stalled.").set(
            current.worker_problem is None
        )
        gauge("lakepact_worker_lag_seconds", "Age of the oldest unhandled event.").set(
            current.worker_lag_seconds
        )
        labels = ["warehouse", "contract", "table", "rule", "promise"]
        breached = gauge("lakepact_promise_breached", "Whether a promise is in breach now.", labels)
        breach_seconds = gauge(
            "lakepact_promise_breach_seconds", "Time in breach in the last 30 days.", labels
        )
        kept_ratio = gauge(
            "lakepact_promise_kept_ratio", "Share of the last 30 days in which it was kept.", labels
        )
        for warehouse, totals in promises:
            promise = (
                totals.promise
                if len(totals.promise) <= 120
                else f"{totals.promise[:100]}... {totals.key[:8]}"
            )
            values = (warehouse, totals.contract, format_name(totals.table), totals.rule, promise)
            breached.labels(*values).set(totals.state == "breached")
            breach_seconds.labels(*values).set(totals.seconds["breached"])
            kept_ratio.labels(*values).set(totals.kept_share)
    content = generate_latest(context.request.state.metrics) + generate_latest(registry)
    return Response(content, media_type=CONTENT_TYPE_LATEST)
