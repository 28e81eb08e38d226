"""Opens the database, the broker and the log output that the settings name."""

import logging
import sys
import time
from collections.abc import Callable

import structlog
from structlog.typing import EventDict

from lakepact_app import migrations
from lakepact_app.container import Container
from lakepact_app.settings import Settings
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_common import tracing
from lakepact_common.db.engine import Database
from lakepact_common.logs import REQUEST_ID, logger
from lakepact_events.brokers.base import BrokerUrl
from lakepact_events.outbox import restores
from lakepact_events.outbox.log import EventLog


def assemble(settings: Settings, clock: Callable[[], float] = time.time) -> Container:
    tracing.start()
    database = Database(settings.database(), settings.database_connections)
    migrations.prepare(database)
    log = EventLog(database, clock)
    restores.detect(log)
    if not (database.is_sqlite or settings.secret_key):
        logger.warning(
            "set LAKEPACT_SECRET_KEY, or only processes with this data folder can read stored secrets"
        )
    container = Container(settings, log)
    admins = [name.strip() for name in settings.admins.split(",") if name.strip()]
    if settings.issuers or admins:
        container.grants.enable_authentication(SYSTEM_CALLER, admins)
    return container


def broker(settings: Settings) -> BrokerUrl | None:
    if not settings.broker_url:
        return None
    url = BrokerUrl.parse(settings.broker_url.get_secret_value())
    if url.kind == "kafka":
        from lakepact_events.brokers import kafka

        kafka.template(url)
    return url


def _with_request_id(_: object, __: str, line: EventDict) -> EventDict:
    return {"request_id": REQUEST_ID.get(), **line} if REQUEST_ID.get() else line


def start_logging() -> None:
    """Logs readable lines on a terminal, and JSON elsewhere. Tracebacks omit local variables, which hold secrets."""
    logging.basicConfig(level=logging.WARNING)
    for library in ("aiokafka", "faust", "mode", "nats"):  # an outage is reported once, by whoever meets it
        logging.getLogger(library).setLevel(logging.CRITICAL)
    structlog.configure(
        processors=[
            _with_request_id,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
            if sys.stderr.isatty()
            else structlog.processors.JSONRenderer(),
        ],
        cache_logger_on_first_use=True,
    )
