"""The routes for health probes, the server's status and its metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from lakepact_app.api.routing import MANAGEMENT, PUBLIC, ApiRoute, Context, WaitingRoute, api_router
from lakepact_catalog.model.caller import Caller
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.models import ResponseModel
from lakepact_common.names import format_name
from lakepact_workers.services.status import GatewayHealth, ServerStatus, StatusService

MAX_GROUP_SERIES = 100
MAX_PROMISE_SERIES = 1000


class _MetricsRoute(ApiRoute):
    def render_error(self, error: Exception) -> Response:
        """Without the database, the caller may be unknown. It then learns only what `/health` tells anyone."""
        if isinstance(error, DB_UNAVAILABLE):
            return Response(generate_latest(_DatabaseDown()), media_type=CONTENT_TYPE_LATEST)
        return super().render_error(error)


liveness_router = api_router("", WaitingRoute)
metrics_router = api_router("", _MetricsRoute)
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


@metrics_router.get("/metrics", response_class=PlainTextResponse)
def metrics(context: Context) -> Response:
    """Returns the metrics in Prometheus's text format."""
    counted = context.request.state.metrics
    counted.sample(context.services.status.uncounted_uses())
    content = counted.render() + generate_latest(_DatabaseMetrics(context.services.status, context.caller))
    return Response(content, media_type=CONTENT_TYPE_LATEST)


class _DatabaseDown:
    def collect(self) -> Iterator[Metric]:
        yield _database_up(False)


@dataclass(frozen=True)
class _DatabaseMetrics:
    """The metrics that are read from the database, and so are the same in every process."""

    service: StatusService
    caller: Caller

    def collect(self) -> Iterator[Metric]:
        backlog = _gauge("lakepact_event_backlog", "Events that a sink has yet to receive.", ["sink"])
        jobs = _gauge("lakepact_jobs", "Jobs that are pending, dead, or due for over a minute.", ["state"])
        try:
            current = self.service.status(self.caller)
            exported_groups = self.service.oldest_groups(self.caller, MAX_GROUP_SERIES)
            promises = self.service.promise_totals(self.caller, MAX_PROMISE_SERIES)
            gateways = self.service.gateways(self.caller)
        except DB_UNAVAILABLE:
            yield from (_database_up(False), backlog, jobs)
            return
        for sink in current.sinks:
            if sink.retains or sink.name in exported_groups:
                backlog.add_metric([sink.name], sink.backlog)
        for state, count in current.jobs.items():
            jobs.add_metric([state], count)
        yield from (_database_up(True), backlog, jobs)
        group_count = sum(not sink.retains for sink in current.sinks)
        yield GaugeMetricFamily("lakepact_consumer_groups", "Consumer groups of the HTTP feed.", group_count)
        yield GaugeMetricFamily(
            "lakepact_workers_up",
            "Whether a worker is running and not stalled.",
            current.worker_problem is None,
        )
        yield GaugeMetricFamily(
            "lakepact_worker_lag_seconds", "Age of the oldest unhandled event.", current.worker_lag_seconds
        )
        labels = ["warehouse", "contract", "table", "rule", "promise"]
        breached = _gauge("lakepact_promise_breached", "Whether a promise is in breach now.", labels)
        breach_seconds = _gauge(
            "lakepact_promise_breach_seconds", "Time in breach in the last 30 days.", labels
        )
        kept_ratio = _gauge(
            "lakepact_promise_kept_ratio", "Share of the last 30 days in which it was kept.", labels
        )
        series = {}  # Prometheus refuses a series that is repeated
        for warehouse, totals in promises:
            promise = (
                totals.promise
                if len(totals.promise) <= 120
                else f"{totals.promise[:100]}... {totals.key[:8]}"
            )
            series[warehouse, totals.contract, format_name(totals.table), totals.rule, promise] = totals
        for values, totals in series.items():
            breached.add_metric(values, totals.state == "breached")
            breach_seconds.add_metric(values, totals.seconds["breached"])
            kept_ratio.add_metric(values, totals.kept_share)
        yield from (breached, breach_seconds, kept_ratio)
        yield from _gateway_metrics(gateways)


def _database_up(is_up: bool) -> Metric:
    return GaugeMetricFamily("lakepact_database_up", "Whether the database answers.", is_up)


def _gateway_metrics(gateways: Sequence[GatewayHealth]) -> Iterator[Metric]:
    labels = ["warehouse"]
    lag = _gauge("lakepact_gateway_lag_seconds", "Time since the last poll that ended was started.", labels)
    problems = _gauge("lakepact_gateway_problems", "Upstream tables that cannot be followed.", labels)
    in_doubt = _gauge("lakepact_gateway_commits_in_doubt", "Commits with an unknown outcome.", labels)
    for gateway in gateways:
        lag.add_metric([gateway.warehouse], gateway.lag_seconds)
        problems.add_metric([gateway.warehouse], gateway.problems)
        in_doubt.add_metric([gateway.warehouse], gateway.in_doubt)
    yield from (lag, problems, in_doubt)


def _gauge(name: str, description: str, labels: Sequence[str] = ()) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, description, labels=labels)
