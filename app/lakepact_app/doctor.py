"""Checks that this machine, with these settings, can reach and use everything that a server needs."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import SecretStr
from sqlalchemy import func, select

from lakepact_app import secret_key, wiring
from lakepact_app.container import Container, open_vault
from lakepact_app.settings import Settings
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.cedar_policies import CedarPolicies, read_files
from lakepact_catalog.auth.oidc import Issuer
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services import upstream_setup
from lakepact_catalog.spark.connect import SparkError, SparkServer
from lakepact_catalog.spark.sql import quote_name
from lakepact_catalog.storage import warehouse_storage
from lakepact_common.db import upgrades
from lakepact_common.db.engine import Database
from lakepact_common.errors import CatalogError, ConfigurationError
from lakepact_common.logs import describe_error
from lakepact_common.vault import Vault
from lakepact_events.brokers.base import BrokerUrl
from lakepact_events.brokers.factory import open_publisher
from lakepact_workers.services.status import StatusService

MAX_SKEW_SECONDS = 2
MAX_BACKLOG = 1000


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    ok: bool
    detail: str


def examine(settings: Settings) -> Iterator[Finding]:
    # With issuers or administrators, assembling would turn authentication on. Spark and Cedar have their own checks.
    left_out = {"issuers": [], "admins": "", "spark_url": SecretStr(""), "cedar_policies": None}
    try:
        open_vault(settings, time.time)
    except ConfigurationError as error:
        yield Finding("vault", False, str(error))
        left_out["vault_url"] = ""
    try:
        container = wiring.assemble(settings.model_copy(update=left_out))
    except ConfigurationError as error:
        yield Finding("database", False, str(error))
        return
    checks: dict[str, Callable[[], str]] = {
        "database": partial(_check_database, container.database),
        "secret key": partial(_check_secret_key, container),
        "identity": partial(_check_authentication, container.access, settings),
    }
    if settings.cedar_policies:
        checks["cedar"] = partial(_check_policies, container.access, settings, settings.cedar_policies)
    if container.vault:
        checks["vault"] = partial(_check_vault, container, container.vault)
    for issuer in settings.issuers:
        if issuer.kind == "oidc":
            checks[f"issuer {issuer.url}"] = partial(_check_issuer, Issuer(issuer))
    for warehouse in container.warehouses.list_all():
        checks[f"warehouse {warehouse.name}"] = partial(_check_warehouse, warehouse)
        if warehouse.upstream:
            checks[f"upstream of {warehouse.name}"] = partial(_check_upstream, container, warehouse)
    checks["broker"] = lambda: asyncio.run(_check_broker(wiring.broker(settings)))
    if spark_url := settings.spark_url.get_secret_value():
        checks["spark"] = partial(_check_spark, spark_url, container.warehouses.list_all())
    checks["workers"] = partial(_check_workers, container)
    for name, check in checks.items():
        try:
            yield Finding(name, True, check())
        except (ConfigurationError, CatalogError, SparkError) as error:
            yield Finding(name, False, str(error))
        except Exception as error:
            yield Finding(name, False, describe_error(error))


def _check_database(database: Database) -> str:
    if database.is_sqlite:
        return "SQLite, up to date"
    with database.read() as connection:
        database_time = connection.execute(select(func.extract("epoch", func.clock_timestamp()))).scalar_one()
        skew = time.time() - float(database_time)
        is_upgrading = upgrades.oldest_revision(connection) is not None
        for setting in ("fsync", "synchronous_commit"):
            if connection.execute(select(func.current_setting(setting))).scalar() == "off":
                raise ConfigurationError(
                    f"PostgreSQL has {setting}=off, so a crash can lose acknowledged commits."
                )
    if abs(skew) > MAX_SKEW_SECONDS:
        raise ConfigurationError(
            f"This clock is {skew:+.0f} s from the database's. Leases and deadlines need them in step."
        )
    route = " through a pooler" if database.is_pooled() else ""
    reminder = ". Once no earlier release is running: lakepact migrate --finish" if is_upgrading else ""
    return f"PostgreSQL{route}, up to date, durable, and in step with this clock{reminder}"


def _check_secret_key(container: Container) -> str:
    if lost := secret_key.verify(container):
        labels = ", ".join(secret.label for secret in lost)
        raise ConfigurationError(f"These were lost with an earlier key, and must be set again: {labels}.")
    return "opens every stored secret"


def _check_vault(container: Container, vault: Vault) -> str:
    vault.refresh()
    secrets = secret_key.references(container, "vault")
    for secret in secrets:
        try:
            container.cipher.decrypt(secret.sealed)
        except CatalogError as error:
            raise ConfigurationError(f"{error}. It is {secret.label}.") from None
    return f"accepts the login, and has every secret that is referred to ({len(secrets)})"


def _check_authentication(access: AccessControl, settings: Settings) -> str:
    if not (access.auth_enabled or settings.issuers or settings.admins):
        return "off, so the server listens on loopback only"
    grants = access.authorizer.grants([SERVER])  # this also shows that the authorizer can be reached
    if not (settings.admins or any(grant.privilege == "own" for grant in grants)):
        raise ConfigurationError(
            "Nobody is an administrator. Set LAKEPACT_ADMINS, or run: lakepact bootstrap"
        )
    return "on, with an administrator"


def _check_policies(access: AccessControl, settings: Settings, folder: Path) -> str:
    policies = CedarPolicies(folder, read_files(folder))
    if not (access.auth_enabled or settings.issuers or settings.admins):
        raise ConfigurationError("The policies have no effect until authentication is enabled.")
    return f"every policy is valid ({len(policies)})"


def _check_issuer(issuer: Issuer) -> str:
    return f"publishes {len(issuer.call('GET', issuer.endpoint('jwks_uri'))['keys'])} keys"


def _check_warehouse(warehouse: Warehouse) -> str:
    warehouse_storage.probe(warehouse)
    where = f" in each of its {len(warehouse.roots)} locations" if len(warehouse.roots) > 1 else ""
    return f"passes a write, a read and a delete{where}"


def _check_upstream(container: Container, warehouse: Warehouse) -> str:
    upstream_setup.probe(container.gateway.links, warehouse)
    return f"{warehouse.upstream}, and lists its namespaces"


async def _check_broker(url: BrokerUrl | None) -> str:
    if url is None:
        return "none; events are served over HTTP"
    async with asyncio.timeout(15), open_publisher(url):
        return f"{url} takes connections"


def _check_spark(url: str, warehouses: list[Warehouse]) -> str:
    spark = SparkServer(url, least_bytes=0, seconds=60)
    (version,) = spark.run("SELECT version()")
    for warehouse in warehouses:
        try:
            spark.run(f"SHOW NAMESPACES IN {quote_name([warehouse.name])}")
        except SparkError as error:
            raise ConfigurationError(
                f"Spark needs a catalog named {warehouse.name!r} that opens that warehouse. {error}."
            ) from None
    return f"version {version.partition(' ')[0]} opens every warehouse"


def _check_workers(container: Container) -> str:
    service = StatusService(container.log, container.access, None, container.usage, container.warehouses)
    status = service.status(SYSTEM_CALLER)
    for sink in status.sinks:
        if sink.retains and sink.backlog > MAX_BACKLOG:
            raise ConfigurationError(f"{sink.name} is {sink.backlog} events behind.")
    has_served = bool(container.warehouses.list_all())  # the doctor may be run before the first start
    if status.worker_problem and has_served:
        raise ConfigurationError(status.worker_problem)
    if status.jobs["overdue"]:
        raise ConfigurationError(f"{status.jobs['overdue']} jobs are overdue. Is a worker running?")
    if status.jobs["dead"]:
        raise ConfigurationError(
            f"{status.jobs['dead']} deliveries were given up on: lakepact deliveries list --state dead"
        )
    return "nothing is overdue"
