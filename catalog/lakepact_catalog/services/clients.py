"""Manages the built-in clients, which sign in with an id and a secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from lakepact_catalog.auth import administrators
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.services.grants import GrantService
from lakepact_catalog.store import identities
from lakepact_common.errors import AlreadyExistsError, NotFoundError
from lakepact_common.models import RequestModel, ResponseModel, to_datetime
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import Data

FIRST_ADMIN = "admin"


class CreateClientRequest(RequestModel):
    name: str


class ClientSecret(ResponseModel):
    client_id: str
    client_secret: str
    """It is shown only this once."""


class ClientView(ResponseModel):
    name: str
    secret_set_at: datetime


class ClientList(ResponseModel):
    clients: list[ClientView]


@dataclass(frozen=True)
class ClientService:
    log: EventLog
    access: AccessControl
    grants: GrantService

    def list_all(self, caller: Caller) -> ClientList:
        self.access.require(caller.principal, "own", SERVER)
        with self.log.database.read() as connection:
            clients = identities.list_clients(connection)
        return ClientList(
            clients=[ClientView(name=name, secret_set_at=to_datetime(at)) for name, at in clients]
        )

    def create(self, caller: Caller, name: str) -> ClientSecret:
        with self._change(caller, name, "created") as connection:
            if identities.secret_digest(connection, name) is not None:
                raise AlreadyExistsError(
                    f"Client {name} exists, or did. A name is not used twice, as its grants outlive it."
                )
            return ClientSecret(
                client_id=name, client_secret=identities.set_secret(connection, name, self.log.clock())
            )

    def rotate(self, caller: Caller, name: str) -> ClientSecret:
        with self._change(caller, name, "rotated") as connection:
            _check_exists(connection, name)
            return ClientSecret(
                client_id=name, client_secret=identities.set_secret(connection, name, self.log.clock())
            )

    def delete(self, caller: Caller, name: str) -> None:
        self.access.require(caller.principal, "own", SERVER)
        grants = administrators.prefetch(self.access) if self.access.auth_enabled else None
        with self._change(caller, name, "deleted") as connection:
            _check_exists(connection, name)
            if grants:
                administrators.check_one_remains(connection, grants, f"client:{name}")
            identities.delete_client(connection, name, self.log.clock())

    def bootstrap(self, caller: Caller, secret: str | None) -> str:
        """Makes a client the first administrator, and returns its secret. Doing it again replaces a lost secret."""
        self.access.require(caller.principal, "own", SERVER)
        with self.log.transaction() as transaction:
            if not (secret and identities.verify_secret(transaction.connection, FIRST_ADMIN, secret)):
                secret = identities.set_secret(transaction.connection, FIRST_ADMIN, self.log.clock(), secret)
                transaction.emit("client.created", "access", FIRST_ADMIN, Data(actor=caller.actor))
        self.grants.enable_authentication(caller, [f"client:{FIRST_ADMIN}"])
        return secret

    @contextmanager
    def _change(self, caller: Caller, name: str, verb: str) -> Iterator[Connection]:
        self.access.require(caller.principal, "own", SERVER)
        with self.log.transaction() as transaction:
            administrators.lock(transaction.connection)
            yield transaction.connection
            transaction.emit(f"client.{verb}", "access", name, Data(actor=caller.actor))


def _check_exists(connection: Connection, name: str) -> None:
    if not identities.secret_digest(connection, name):
        raise NotFoundError("Client", name[:200])
