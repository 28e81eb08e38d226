"""Runs the operator. Kopf watches the resources, and passes their changes to the scheduler."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import kopf

from lakepact.client import Client
from lakepact_app.operator.cluster import Cluster, ClusterError
from lakepact_app.operator.reconciler import ResourceReconciler
from lakepact_app.operator.resources import GROUP, VERSION, Kind, ResourceAddress
from lakepact_app.operator.scheduler import ReconcileScheduler
from lakepact_common.errors import ConfigurationError
from lakepact_common.logs import logger


def run(namespaces: Sequence[str], name: str, interval: float, health_url: str | None) -> None:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False  # it would copy log lines into Kubernetes events
    settings.scanning.disabled = True  # it would need to watch all namespaces and definitions
    settings.watching.server_timeout = 600
    settings.watching.client_timeout = 660
    login = partial(_login, settings)
    cluster = Cluster(login)
    _check_access(cluster, namespaces)
    scheduler = ReconcileScheduler(
        ResourceReconciler(cluster, Client(), namespaces, name).reconcile, interval
    )

    # Kopf's handlers of changes would copy each spec into an annotation, and would not run again by the clock.
    async def on_event(body: kopf.Body, type: str | None, **_: Any) -> None:
        metadata = body["metadata"]
        revision = [metadata.get(key) for key in ("uid", "generation", "deletionTimestamp")]
        address = ResourceAddress(Kind(body["kind"]), metadata["namespace"], metadata["name"])
        scheduler.notice(address, (revision, type == "DELETED"))

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry, id="login")(lambda **_: login())
    for kind in Kind:
        kopf.on.event(GROUP, VERSION, kind.plural, registry=registry)(on_event)
    logger.info("started", namespaces=list(namespaces))
    kopf.run(
        registry=registry,
        settings=settings,
        namespaces=namespaces,
        standalone=True,
        liveness_endpoint=health_url,
    )


def _login(settings: kopf.OperatorSettings) -> kopf.ConnectionInfo:
    """A kubeconfig comes first, as it does for kubectl."""
    try:
        connection = kopf.login_with_kubeconfig(settings=settings)
    except Exception as error:  # Kopf does not validate the file, and a parser's message may quote a token
        cause = error if isinstance(error, OSError | kopf.LoginError) else "it is malformed"
        raise ConfigurationError(f"The kubeconfig cannot be used: {cause}") from None
    if connection := connection or kopf.login_with_service_account(settings=settings):
        return connection
    raise ConfigurationError("No Kubernetes cluster was found. Run the operator in a pod, or set KUBECONFIG.")


def _check_access(cluster: Cluster, namespaces: Sequence[str]) -> None:
    """Kopf would wait in silence for a kind that is not defined."""
    try:
        for namespace in namespaces:
            for kind in Kind:
                cluster.list_all(kind, namespace)
    except ClusterError as error:
        advice = " Install the chart with operator.enabled=true." if error.status in (403, 404) else ""
        raise ConfigurationError(f"{error}{advice}") from None
