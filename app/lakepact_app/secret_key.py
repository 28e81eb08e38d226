"""Checks that a process has the catalog's secret key, and replaces a key that is lost.

The database holds a known text that was encrypted with the key. The stored secrets are checked as well, because an
earlier release left no such text, and because a secret keeps the key that it was written with.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import JSON, Column, Connection, Integer, Table, Text, delete, select

from lakepact_app.container import Container
from lakepact_catalog.store.contracts import contacts
from lakepact_catalog.store.identities import addresses
from lakepact_catalog.store.shares import shares
from lakepact_catalog.store.warehouses import warehouses
from lakepact_catalog.upstream import options as upstream_options
from lakepact_common.db.engine import insert_new, metadata, put
from lakepact_common.encryption import SEALED, SecretCipher
from lakepact_common.errors import ConfigurationError
from lakepact_common.iterables import chunks
from lakepact_iceberg.io import stores
from lakepact_workers.resources.resource_store import resources

_KNOWN_TEXT = "lakepact"

key_check = Table(  # a single row
    "key_check",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("sealed", Text, nullable=False),
    Column("lost", JSON, nullable=False),  # the digests of the secrets that `replace` gave up
)


@dataclass(frozen=True, slots=True)
class StoredSecret:
    label: str
    sealed: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.sealed.encode()).hexdigest()


def verify(container: Container) -> list[StoredSecret]:
    """Raises if the key is wrong. Returns the secrets that were lost with an earlier key, and are not yet set again."""
    with container.database.read() as connection:
        check = connection.execute(select(key_check)).first()
        unreadable = _unreadable(connection, container.cipher)
    given_up = set(check.lost if check else ())
    if needed := [secret for secret in unreadable if secret.digest not in given_up]:
        more = f" and {len(needed) - 1} more" if needed[1:] else ""
        raise _wrong_key(container, f"cannot decrypt {needed[0].label}{more}")
    if check and not container.cipher.can_decrypt(check.sealed):
        raise _wrong_key(container, "is not the one that this catalog uses")
    return unreadable


def verify_and_record(container: Container) -> None:
    """Runs when a server or a worker starts. From then on, every other one needs the key that this one encrypts with."""
    sealed = container.cipher.encrypt(_KNOWN_TEXT)
    verify(container)
    # A key that was generated for one data directory says nothing about the other machines on a shared database.
    if container.settings.secret_key or container.database.is_sqlite:
        with container.database.write() as connection:
            insert_new(connection, key_check, id=1, sealed=sealed, lost=[])
            recorded = connection.execute(select(key_check.c.sealed).with_for_update()).scalar_one()
            if not container.cipher.can_decrypt(recorded):  # another process has started in the meantime
                raise _wrong_key(container, "is not the one that this catalog uses")
            connection.execute(key_check.update().values(sealed=sealed))


def unreadable(container: Container) -> list[StoredSecret]:
    with container.database.read() as connection:
        return _unreadable(connection, container.cipher)


def replace(container: Container) -> None:
    """Makes the present key the catalog's key, and gives up the secrets that it cannot decrypt."""
    with container.database.write() as connection:
        lost = _unreadable(connection, container.cipher)
        # One address that cannot be read would hold back an alert for all of its recipients.
        for batch in chunks(secret.sealed for secret in lost):
            for table in (contacts, addresses):
                connection.execute(delete(table).where(table.c.address.in_(batch)))
            connection.execute(shares.update().where(shares.c.address.in_(batch)).values(address=""))
        sealed = container.cipher.encrypt(_KNOWN_TEXT)
        put(connection, key_check, id=1, sealed=sealed, lost=[secret.digest for secret in lost])


def references(container: Container, kind: str) -> list[StoredSecret]:
    """Returns the stored secrets that are references of one kind, such as `vault`."""
    with container.database.read() as connection:
        return [secret for secret in _stored_secrets(connection) if secret.sealed.startswith(f"{kind}:")]


def _unreadable(connection: Connection, cipher: SecretCipher) -> list[StoredSecret]:
    return [
        secret
        for secret in _stored_secrets(connection)
        if secret.sealed.startswith(SEALED) and not cipher.can_decrypt(secret.sealed)
    ]


def _stored_secrets(connection: Connection) -> Iterator[StoredSecret]:
    """Leaves out sessions and queued deliveries, which expire by themselves."""
    secret_options = {*stores.SECRET, *(upstream_options.PREFIX + name for name in upstream_options.SECRETS)}
    for name, options in connection.execute(select(warehouses.c.name, warehouses.c.options)).all():
        for option in sorted(secret_options & options.keys()):
            yield StoredSecret(f"the option {option} of warehouse {name}", options[option])
    destinations = select(resources.c.kind, resources.c.name, resources.c.destination)
    for kind, name, destination in connection.execute(destinations).all():
        yield StoredSecret(f"the destination of {kind.lower()} {name}", destination or "")
    for consumer, address in connection.execute(select(contacts.c.consumer, contacts.c.address)).all():
        yield StoredSecret(f"the address of signer {consumer}", address)
    for actor, address in connection.execute(select(addresses.c.actor, addresses.c.address)).all():
        yield StoredSecret(f"the address of {actor}", address or "")
    for name, address in connection.execute(select(shares.c.name, shares.c.address)).all():
        yield StoredSecret(f"the address of share {name}", address)


def _wrong_key(container: Container, problem: str) -> ConfigurationError:
    settings = container.settings
    source = "LAKEPACT_SECRET_KEY" if settings.secret_key else settings.folder() / "secret.key"
    return ConfigurationError(
        f"The secret key in {source} {problem}. Set LAKEPACT_SECRET_KEY to the catalog's key, or to NEW,OLD "
        "after a rotation. If that key is lost, run: lakepact replace-key"
    )
