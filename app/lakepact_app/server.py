"""Runs a server process and a worker process."""

import asyncio
import gc
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from lakepact_app import event_loop, housekeeping, secret_key, wiring
from lakepact_app.api import application as management_api
from lakepact_app.api.metrics import ProcessMetrics, SharedMetrics
from lakepact_app.console.site import Console
from lakepact_app.container import Container
from lakepact_app.services import Services
from lakepact_app.settings import Settings
from lakepact_catalog.auth.cedar_access import CedarAccessControl
from lakepact_catalog.rest import iceberg, oauth, routing
from lakepact_catalog.rest.host_check import HostCheckMiddleware
from lakepact_catalog.rest.middleware import RequestMiddleware
from lakepact_catalog.services import poller
from lakepact_catalog.store import usage
from lakepact_common.background import supervise
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import ConfigurationError
from lakepact_common.logs import logger
from lakepact_common.net import is_loopback
from lakepact_events.brokers.base import BrokerUrl
from lakepact_events.outbox import restores
from lakepact_events.outbox.feed import Feed
from lakepact_events.outbox.relay import Relay
from lakepact_iceberg.io import locations

_Task = Coroutine[Any, Any, Any]


@dataclass(frozen=True)
class Siblings:
    """What a process of `serve --processes` shares with the others."""

    folder: Path
    metrics: SharedMetrics
    is_first: bool  # the first does what one process can do for all


def application(container: Container, siblings: Siblings | None = None) -> Starlette:
    settings = container.settings
    broker = wiring.broker(settings)
    feed = Feed(container.log, eager=broker is not None, has_siblings=siblings is not None)
    relay = Relay(feed, broker) if broker else None
    services = container.services(feed, relay)
    _create_default_warehouse(settings, services)
    metrics = siblings.metrics if siblings else ProcessMetrics()
    middleware = RequestMiddleware(
        container.database, services.authentication, services.audit, settings.rate_limit, metrics.registry
    )

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
        async with _running(_background_tasks(container, feed, relay, siblings)):
            yield {"services": services, "middleware": middleware, "metrics": metrics}
        container.tables.close()
        await asyncio.to_thread(_save_on_exit, container)

    console = Console(middleware, services, container.urls, bool(settings.smtp_url), container.log.clock)
    iceberg_routes = [*iceberg.router.routes, *oauth.router.routes]
    app = Starlette(
        routes=[
            *routing.mount(iceberg_routes, middleware, container.iceberg_services(services)),
            *console.routes(),
        ],
        middleware=[Middleware(HostCheckMiddleware, services.authentication)],
        exception_handlers={HTTPException: console.on_http_error},
        lifespan=lifespan,
    )
    app.router.default = console.before(management_api.application())
    app.router.redirect_slashes = False
    app.state.feed = feed
    return app


def _create_default_warehouse(settings: Settings, services: Services) -> None:
    services.warehouses.create_default(locations.from_path(settings.folder() / "warehouse"))


def _repeat(name: str, function: Callable[[], None], seconds: float) -> _Task:
    return supervise(name, partial(asyncio.to_thread, function), seconds)


def _renewals(container: Container) -> list[_Task]:
    """Every process has its own Vault token, and its own copy of the secrets and of the Cedar policies."""
    tasks = []
    if container.vault:
        tasks.append(_repeat("vault", container.vault.refresh, 1))
    if isinstance(container.access, CedarAccessControl):
        tasks.append(_repeat("reading the Cedar policies", container.access.refresh, 1))
    return tasks


def _background_tasks(
    container: Container, feed: Feed, relay: Relay | None, siblings: Siblings | None
) -> list[_Task]:
    tasks = [feed.run(), _repeat("usage", container.usage.flush, usage.SAVE_SECONDS), *_renewals(container)]
    if siblings:
        tasks.append(_repeat("sharing", partial(_share, container, siblings, relay), 1))
    elif container.settings.workers:
        tasks.append(container.worker().on_log(feed))
    if siblings and not siblings.is_first:
        return tasks
    for task in housekeeping.TASKS:
        tasks.append(_repeat(task.__name__, partial(task, container), housekeeping.INTERVAL_SECONDS))
    tasks.append(_repeat("polls", container.poller.start_due, poller.TICK_SECONDS))
    if container.database.is_sqlite:
        tasks.append(_repeat("log position", partial(_save_log_position, container), 1))
    if container.settings.openfga_url:
        tasks.append(_repeat("grants", partial(container.access.authorizer.settle, None), 1))
    if relay:
        tasks.append(relay.run())
    return tasks


def _share(container: Container, siblings: Siblings, relay: Relay | None) -> None:
    """Any process may be asked for the metrics and the status of all."""
    siblings.metrics.sample(container.usage.uncounted)
    file = siblings.folder / "relay-problem"
    if relay and siblings.is_first:
        draft = file.with_suffix(".new")
        draft.write_bytes(relay.problem.encode(errors="replace"))
        draft.replace(file)
    elif relay and file.exists():
        relay.problem = file.read_bytes().decode()


def _save_log_position(container: Container) -> None:
    restores.record_head(container.database, container.log.head())


def _save_on_exit(container: Container) -> None:
    container.poller.close()
    with suppress(*DB_UNAVAILABLE):
        container.usage.flush()
    if container.database.is_sqlite:
        with suppress(OSError, *DB_UNAVAILABLE):
            _save_log_position(container)


class Server(uvicorn.Server):
    def __init__(self, app: Starlette, **tls: Any) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Clients' pools keep a connection for a minute or so, and fail a request if the server closes it first.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=20,
            **tls,
        )
        super().__init__(config)
        self._feed: Feed = app.state.feed

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        if sys.platform == "win32":
            event_loop.run(self.serve(sockets))
        else:
            super().run(sockets)  # on uvloop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._feed.close()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {error.strerror}") from None


def serve(settings: Settings, host: str, port: int) -> None:
    container = prepare(settings, host)
    server = Server(application(container), **tls_options(settings))
    gc.freeze()  # the objects of start-up live for ever, so no collection needs to walk them
    with listen(host, port) as listener:
        announce = publish_address(container, host, listener)
        announce()
        server.run([listener])


def prepare(settings: Settings, host: str) -> Container:
    """Checks the settings, and does the work of a first start."""
    wiring.start_logging()
    container = wiring.assemble(settings)
    tls = tls_options(settings)
    if not (container.access.auth_enabled or is_loopback(host)):
        raise ConfigurationError(
            f"Without authentication the server listens on loopback only, and {host} is not. "
            "Set LAKEPACT_ISSUERS, or run: lakepact bootstrap"
        )
    if not (is_loopback(host) or tls or settings.public_url.startswith("https:")):
        logger.warning(
            "tokens travel in the clear: set LAKEPACT_TLS_CERT, or LAKEPACT_PUBLIC_URL behind a proxy"
        )
    wiring.broker(settings)
    secret_key.verify_and_record(container)
    _create_default_warehouse(settings, container.services(Feed(container.log), None))
    return container


def publish_address(container: Container, host: str, listener: socket.socket) -> Callable[[], None]:
    """Makes links point to the listener, if that is where users reach it. Returns a function that logs its URL."""
    settings = container.settings
    scheme = "https" if settings.tls_cert else "http"
    url_host = f"[{host}]" if ":" in host else host
    url = f"{scheme}://{url_host}:{listener.getsockname()[1]}"
    if not settings.public_url and is_loopback(host):
        container.urls.base = url
    return partial(logger.info, "serving", url=url, iceberg=f"{url}/catalog", data=str(settings.folder()))


def tls_options(settings: Settings) -> dict[str, Any]:
    if not (settings.tls_cert or settings.tls_key):
        return {}
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(
            settings.tls_cert or "", settings.tls_key
        )
    except OSError:
        raise ConfigurationError(
            "LAKEPACT_TLS_CERT and LAKEPACT_TLS_KEY must be a PEM certificate and its key."
        ) from None
    return {"ssl_certfile": settings.tls_cert, "ssl_keyfile": settings.tls_key}


def work(settings: Settings) -> None:
    wiring.start_logging()
    broker = wiring.broker(settings)
    announce = partial(logger.info, "started", events=str(broker or "the log"))
    container = wiring.assemble(settings)
    secret_key.verify_and_record(container)
    run_workers(container, broker, None, announce)


def run_workers(
    container: Container, broker: BrokerUrl | None, siblings: Siblings | None, on_started: Callable[[], None]
) -> None:
    async def run_until_signal() -> None:
        stop = asyncio.Event()
        event_loop.on_stop_signal(stop.set)
        worker = container.worker()
        # The feed also numbers the events that jobs emit here, which wakes the relay on a server.
        feed = Feed(container.log, has_siblings=siblings is not None)
        tasks = [
            feed.run(),
            worker.on_broker(broker) if broker else worker.on_log(feed),
            *_renewals(container),
        ]
        if siblings:
            tasks.append(_repeat("sharing", partial(_share, container, siblings, None), 1))
        async with _running(tasks):
            on_started()
            await stop.wait()

    gc.freeze()
    event_loop.run(run_until_signal())


@asynccontextmanager
async def _running(coroutines: list[_Task]) -> AsyncIterator[None]:
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=8)
