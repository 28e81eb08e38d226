"""How are the parts put together from the settings?"""

import logging
import re
import sys
import time
from collections.abc import Callable

import structlog
from structlog.typing import EventDict

from lakepact import migrations
from lakepact.settings import Settings
from lakepact_catalog.access import grants
from lakepact_catalog.access.builtin import BuiltIn
from lakepact_catalog.access.openfga import OpenFga
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.data.audits import Auditor
from lakepact_catalog.data.results import Caps
from lakepact_catalog.storage.vault import Vault
from lakepact_catalog.warehouses import DEFAULT
from lakepact_events import restores
from lakepact_events.brokers import BrokerUrl
from lakepact_events.database import Database
from lakepact_events.log import EventLog
from lakepact_events.loops import REQUEST_ID, logger
from lakepact_workers.contexts import Shop
from lakepact_workers.guard import Guard
from lakepact_workers.senders import Sender


def assemble(settings: Settings, clock: Callable[[], float] = time.time) -> Shop:
    database = Database(settings.database(), settings.database_connections)
    migrations.prepare(database)
    restores.detect(EventLog(database, clock))
    auditor = Auditor(
        int(settings.check_mib * 2**20),
        settings.check_time,
        Caps(settings.query_time, settings.query_mib << 20),
    )
    if not (database.is_sqlite or settings.secret_key):
        logger.warning(
            "set LAKEPACT_SECRET_KEY, or only processes with this data folder can read stored secrets"
        )
    vault = Vault(settings.secret_keys(), settings.secrets_dir)
    fga = settings.openfga_url
    authorizer = OpenFga(fga, settings.openfga_token.get_secret_value()) if fga else BuiltIn(database)
    catalog = Catalog(
        EventLog(database, clock), vault, auditor, authorizer, settings.cache_mib << 20, settings.drop_grace
    )
    catalog.links.base = settings.public_url
    admins = [each.strip() for each in settings.admins.split(",") if each.strip()]
    if settings.issuers or admins:
        grants.close(catalog, admins)
    sender = Sender(
        Guard(filter(None, re.split(r"[,\s]+", settings.webhook_allow))),
        settings.smtp_url.get_secret_value(),
        settings.webhook_secret.get_secret_value(),
        settings.webhook_timeout,
        catalog.links,
    )
    # On PostgreSQL the default warehouse may be a folder that only one of the machines has.
    system = settings.system_warehouse or (DEFAULT if database.is_sqlite else "none")
    return Shop(
        catalog, sender, settings.alert_window, "" if system == "none" else system, settings.system_refresh
    )


def broker(settings: Settings) -> BrokerUrl | None:
    if not settings.broker_url:
        return None
    url = BrokerUrl.parse(settings.broker_url.get_secret_value())
    if url.kind == "kafka":
        from lakepact_events import kafka

        kafka.template(url)
    return url


def _with_request_id(_: object, __: str, line: EventDict) -> EventDict:
    return {"request_id": REQUEST_ID.get(), **line} if REQUEST_ID.get() else line


def start_logging() -> None:
    """Lines for people on a terminal, JSON elsewhere. No traceback shows local variables: they hold secrets."""
    logging.basicConfig(level=logging.WARNING)
    for chatty in ("aiokafka", "faust", "mode", "nats"):  # an outage is reported once, by whoever meets it
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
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
