"""The caller of a service: its principal, its engine and its idempotency key."""

import re
from dataclasses import dataclass
from functools import lru_cache

from lakepact_catalog.model.identifiers import SYSTEM_NAMESPACE, is_system
from lakepact_catalog.model.principals import SUPERUSER, Principal
from lakepact_common.errors import ForbiddenError
from lakepact_common.names import Identifier

IDEMPOTENCY_KEY_LIFETIME = "PT30M"  # as it is advertised to clients
_ENGINES = re.compile(
    "pyiceberg|duckdb|trino|spark|flink|starrocks|clickhouse|snowflake|lakepact|iceberg-(?:go|rs|rust)"
)


@dataclass(frozen=True, slots=True)
class IdempotencyKey:
    value: str
    fingerprint: str  # a digest of the request, so that the key cannot be reused for another


@dataclass(frozen=True, slots=True)
class Caller:
    actor: str  # the name in events and in the audit log
    principal: Principal
    engine: str = "other"
    idempotency_key: IdempotencyKey | None = None
    is_engine: bool = False  # whether it calls the Iceberg REST API, through which alone a table is rebuilt
    wants_credentials: bool = False  # whether it has asked for vended credentials

    @property
    def identity(self) -> str:
        """The principal or, without authentication, the name that the caller claims."""
        return self.principal.subject or f"actor:{self.actor}"


SYSTEM_CALLER = Caller("lakepact", SUPERUSER)  # for work that the catalog does by itself
UNKNOWN_CALLER = Caller("unknown", SUPERUSER)  # whoever has written straight to an upstream catalog


def check_may_change(caller: Caller, name: Identifier) -> None:
    if is_system(name) and caller is not SYSTEM_CALLER:
        raise ForbiddenError(f"The namespace {SYSTEM_NAMESPACE} belongs to the catalog and is read-only")


@lru_cache(maxsize=256)
def engine_of(user_agent: str) -> str:
    """Returns one of a few known names, so that a client cannot fill the usage table with made-up ones."""
    if match := _ENGINES.search(user_agent.lower()):
        return match[0]
    return "iceberg-java" if "Apache Iceberg" in user_agent else "other"
