"""The command that runs the Kubernetes operator."""

import re
from typing import Annotated

import typer

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NAME = re.compile(r"[A-Za-z0-9._-]{1,120}")


def operator(
    namespaces: Annotated[
        list[str],
        typer.Option("--namespace", "-n", help="A Kubernetes namespace to serve. May be repeated."),
    ],
    name: Annotated[
        str, typer.Option(help="What tells this operator from others that use the same server.")
    ] = "default",
    interval: Annotated[
        float,
        typer.Option(min=0.1, metavar="SECONDS", help="How often to compare each resource with the server."),
    ] = 60,
    health_host: Annotated[str, typer.Option(help="The address to serve /health on.")] = "127.0.0.1",
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /health on this port.")
    ] = None,
) -> None:
    """Apply Kubernetes' custom resources to a server.

    It keeps warehouses, contracts, signatures, subscriptions and triggers in step with their resources. Like any
    client, it uses LAKEPACT_URL and LAKEPACT_CREDENTIAL.
    """
    from lakepact_common.extras import require_extra

    if not all(map(_NAMESPACE.fullmatch, namespaces)):
        raise typer.BadParameter("give the name of one namespace, with no pattern", param_hint="--namespace")
    if not _NAME.fullmatch(name):
        raise typer.BadParameter("use up to 120 letters, digits, ., _ and -", param_hint="--name")
    require_extra("kopf", "operator")
    from lakepact_app import wiring
    from lakepact_app.operator import watcher

    wiring.start_logging()
    health_url = f"http://{health_host}:{health_port}/health" if health_port else None
    watcher.run(sorted(set(namespaces)), name, interval, health_url)
