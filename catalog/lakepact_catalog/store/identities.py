"""The built-in clients, the users that have signed in, and whether authentication is enabled."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Collection

from sqlalchemy import JSON, Boolean, Column, Connection, Double, Integer, Table, Text, delete, select

from lakepact_catalog.model.principals import SHARE, Principal
from lakepact_catalog.store import shares
from lakepact_common.db.engine import Database, Key, insert_new, metadata, put, upsert
from lakepact_common.durations import DAY
from lakepact_common.errors import BadRequestError
from lakepact_common.iterables import chunks

GROUP_MEMORY_SECONDS = 30 * DAY
MIN_SECRET_LENGTH = 24
_CLIENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

auth_enabled = Table(  # has a row once authentication has been enabled
    "closure", metadata, Column("id", Integer, primary_key=True, autoincrement=False)
)
clients = Table(
    "clients",
    metadata,
    Column("name", Key, primary_key=True),
    # A deleted client keeps its row with an empty digest, so that its name is not reused.
    Column("digest", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)
seen_principals = Table(
    "people",
    metadata,
    Column("subject", Key, primary_key=True),
    Column("groups", JSON, nullable=False),
    Column("seen_at", Double, nullable=False),
)


addresses = Table(  # where a table's readers get deprecation notices
    "addresses",
    metadata,
    Column("actor", Key, primary_key=True),
    Column("address", Text, nullable=False),  # encrypted, or empty for none
    Column("chosen", Boolean, nullable=False),  # set by the user, and not taken from a token's `email`
)


class AuthMode:
    """True if authentication is enabled. The flag is in the database, so no process can start without it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._enabled = False
        self._cached_until = 0.0

    @property
    def cached(self) -> bool | None:
        return self._enabled or (False if time.monotonic() < self._cached_until else None)

    def __bool__(self) -> bool:
        if self.cached is None:
            with self._database.read() as connection:
                self._enabled |= connection.execute(select(auth_enabled)).first() is not None
            self._cached_until = time.monotonic() + 1
        return self._enabled

    def enable(self, connection: Connection) -> None:
        insert_new(connection, auth_enabled, id=1)
        self._enabled = True


def record_seen(connection: Connection, principal: Principal, now: float) -> None:
    put(connection, seen_principals, subject=principal.subject, groups=principal.groups, seen_at=now)


def record_exists(connection: Connection, subject: str) -> None:
    """Notes a user whose groups are not known, without prolonging the memory of earlier ones."""
    insert_new(connection, seen_principals, subject=subject, groups=(), seen_at=0)


def seen_among(connection: Connection, subjects: Collection[str]) -> set[str]:
    column = seen_principals.c.subject
    return {
        subject
        for chunk in chunks(subjects)
        for subject in connection.execute(select(column).where(column.in_(chunk))).scalars()
    }


def seen_groups(connection: Connection, names: set[str]) -> set[str]:
    """Returns those of the groups that were in someone's latest token."""
    memberships = connection.execute(select(seen_principals.c.groups)).scalars() if names else ()
    return names.intersection(group for groups in memberships for group in groups)


def set_address(connection: Connection, actor: str, encrypted_address: str, chosen: bool) -> None:
    """Stores a user's address. One that comes from a token never replaces one that the user chose."""
    values = {"address": encrypted_address, "chosen": chosen}
    statement = upsert(connection, addresses).values(actor=actor, **values)
    replaceable = None if chosen else ~addresses.c.chosen
    connection.execute(
        statement.on_conflict_do_update(index_elements=["actor"], set_=values, where=replaceable)
    )


def address(connection: Connection, actor: str) -> str | None:
    return connection.execute(select(addresses.c.address).where(addresses.c.actor == actor)).scalar()


def last_known_principal(connection: Connection, subject: str, now: float) -> Principal:
    """Returns a subject's principal, with the groups from its most recent token."""
    if subject.startswith(SHARE):
        share = shares.lookup(connection, subject.removeprefix(SHARE))
        return share.principal(now) if share else Principal(subject, shared=frozenset())
    if subject.startswith("client:") and not secret_digest(connection, subject.removeprefix("client:")):
        return Principal("client:(deleted)")
    recent = (seen_principals.c.subject == subject, seen_principals.c.seen_at > now - GROUP_MEMORY_SECONDS)
    return Principal(
        subject, tuple(connection.execute(select(seen_principals.c.groups).where(*recent)).scalar() or ())
    )


def set_secret(connection: Connection, name: str, now: float, secret: str | None = None) -> str:
    if not _CLIENT_NAME.fullmatch(name):
        raise BadRequestError("A client's name takes up to 100 letters, digits, '.', '_' and '-'")
    if secret is not None and len(secret) < MIN_SECRET_LENGTH:
        raise BadRequestError(f"A client's secret has at least {MIN_SECRET_LENGTH} characters")
    secret = secret or secrets.token_urlsafe(32)
    put(connection, clients, name=name, digest=digest(secret), created_at=now)
    return secret


def secret_digest(connection: Connection, name: str) -> str | None:
    query = select(clients.c.digest).where(clients.c.name == name)
    return connection.execute(query).scalar() if _CLIENT_NAME.fullmatch(name) else None


def verify_secret(connection: Connection, name: str, secret: str) -> str | None:
    """Returns the digest of the secret if it is the client's, and None otherwise."""
    stored = secret_digest(connection, name)
    return stored if stored and hmac.compare_digest(stored, digest(secret)) else None


def list_clients(connection: Connection) -> list[tuple[str, float]]:
    query = (
        select(clients.c.name, clients.c.created_at).where(clients.c.digest != "").order_by(clients.c.name)
    )
    return [(name, at) for name, at in connection.execute(query)]


def delete_client(connection: Connection, name: str, now: float) -> None:
    put(connection, clients, name=name, digest="", created_at=now)
    connection.execute(delete(seen_principals).where(seen_principals.c.subject == f"client:{name}"))


def digest(secret: str) -> str:
    """A secret is long and random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()
