"""Creates, changes and ends shares."""

import secrets
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import Field
from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import table_ids
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.identifiers import is_system
from lakepact_catalog.model.principals import SHARE, Principal
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services import preconditions, share_signatures
from lakepact_catalog.services.contract_requests import check_address
from lakepact_catalog.services.data_policies import end_exemptions
from lakepact_catalog.store import identities, shares, tables, warehouses
from lakepact_catalog.store.shares import Share
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.durations import DAY, format_duration, parse_duration
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import AlreadyExistsError, BadRequestError, NotFoundError
from lakepact_common.models import (
    LongStr,
    PlainName,
    RequestModel,
    ResponseModel,
    ShortStr,
    parse_identifier,
    to_datetime,
)
from lakepact_common.names import format_name
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_events.types import ShareData

MAX_SECONDS = 366 * DAY
MAX_SHARES = 1000  # in one warehouse
MAX_TABLES = 500  # in one share


class CreateShareRequest(RequestModel):
    name: PlainName
    tables: list[LongStr] = Field(min_length=1, max_length=MAX_TABLES)
    """Tables, generic tables and volumes."""
    expires_in: ShortStr = "30d"
    notify: LongStr = ""
    """Where the outside party gets notices: an e-mail address, a Slack webhook or any other webhook."""


class UpdateShareRequest(RequestModel):
    """What is left out stays as it is."""

    tables: list[LongStr] | None = Field(default=None, min_length=1, max_length=MAX_TABLES)
    expires_in: ShortStr | None = None
    """It is counted from now."""
    notify: LongStr | None = None
    rotate: bool = False
    """Whether to replace the credential."""


class ShareView(ResponseModel):
    name: str
    uri: str | None
    """The `uri` of the outside party's Iceberg REST catalog. Null if the server does not know its address."""
    warehouse: str
    credential: str | None = None
    """`ID:SECRET`, for OAuth2 client credentials. It is shown only when it is new."""
    tables: list[str]
    expires_at: datetime
    expired: bool
    notified: bool
    """Whether it has an address for notices."""
    warnings: list[str]


class ShareList(ResponseModel):
    shares: list[ShareView]


@dataclass(frozen=True)
class ShareService:
    """A share lets data leave the organization, so it takes an owner of the warehouse."""

    log: EventLog
    access: AccessControl
    resolver: NameResolver
    cipher: SecretCipher
    urls: ConsoleUrls

    def list_all(self, caller: Caller, warehouse_name: str) -> ShareList:
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        with self.log.database.read() as connection:
            stored = shares.list_all(connection, warehouse)
        return ShareList(shares=[self._view(warehouse, share) for share in stored])

    def create(self, caller: Caller, warehouse_name: str, request: CreateShareRequest) -> ShareView:
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        preconditions.require_enforceable(self.log.database, self.access, "A share")
        name = request.name.lower()
        secret = secrets.token_urlsafe(32)
        share = Share(
            name,
            warehouse.id,
            identities.digest(secret),
            self._table_ids(caller, warehouse, name, request.tables),
            self._expiry(request.expires_in),
            caller.principal.subject,
            self._sealed(request.notify),
        )
        with self.log.transaction() as transaction:
            warehouses.lock(transaction.connection, warehouse)
            if len(shares.list_all(transaction.connection, warehouse)) >= MAX_SHARES:
                raise BadRequestError(f"A warehouse has at most {MAX_SHARES} shares")
            if not shares.add(transaction.connection, share):
                raise AlreadyExistsError(f"Share {name} already exists. To change it: lakepact share update")
            self._record(transaction, caller, warehouse, share, "created")
        return self._view(warehouse, share, secret)

    def update(
        self, caller: Caller, warehouse_name: str, name: str, request: UpdateShareRequest
    ) -> ShareView:
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        if request.rotate and not request.tables:
            self._require_read(caller, warehouse, name)
        secret = secrets.token_urlsafe(32) if request.rotate else None
        new_ids = request.tables and self._table_ids(caller, warehouse, name.lower(), request.tables)
        expires = self._expiry(request.expires_in) if request.expires_in else None
        address = None if request.notify is None else self._sealed(request.notify)
        with self.log.transaction() as transaction:
            old = _find(transaction.connection, warehouse, name)
            share = replace(
                old,
                digest=identities.digest(secret) if secret else old.digest,
                table_ids=new_ids or old.table_ids,
                expires=expires or old.expires,
                holder=caller.principal.subject,
                address=old.address if address is None else address,
            )
            if share != old:
                shares.save(transaction.connection, share)
                self._record(transaction, caller, warehouse, share, "updated", old.holder)
        return self._view(warehouse, share, secret)

    def delete(self, caller: Caller, warehouse_name: str, name: str) -> None:
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        with self.log.transaction() as transaction:
            share = _find(transaction.connection, warehouse, name)
            shares.remove(transaction.connection, share)
            ended = replace(share, expires=min(share.expires, self.log.clock()))
            self._record(transaction, caller, warehouse, ended, "deleted")
            end_exemptions(transaction, caller, warehouse, share.subject)
        self.resolver.restrictions.clear_cache()

    def _require_read(self, caller: Caller, warehouse: Warehouse, name: str) -> None:
        """A new credential reads the share's tables, which a Cedar policy may forbid an owner of the warehouse."""
        with self.log.database.read() as connection:
            share = shares.lookup(connection, name)
            records = tables.by_ids(connection, share.table_ids, warehouse) if share else []
        for record in records:
            self.access.authorize_table(caller.principal, "read", warehouse, record.name, record, "")

    def _table_ids(self, caller: Caller, warehouse: Warehouse, name: str, names: list[str]) -> list[str]:
        records = [self.resolver.table(caller, warehouse, parse_identifier(text), "read") for text in names]
        for record in records:
            if problem := _unshareable(record) or self._restricted(warehouse, name, record):
                raise BadRequestError(problem)
        return sorted({record.id for record in records})

    def _restricted(self, warehouse: Warehouse, name: str, record: TableRecord) -> str | None:
        principal = Principal(SHARE + name, shared=frozenset([record.id]))
        if restriction := self.resolver.restrictions.on(principal, warehouse, record):
            return (
                f"{format_name(record.name)} cannot be read through a share, which gives the files themselves, "
                f"because it is covered by: {', '.join(restriction.policies)}. Share a masked copy, or exempt "
                f"{principal.subject} from each of those policies."
            )
        return None

    def _expiry(self, duration: str) -> float:
        try:
            seconds = parse_duration(duration)
        except ValueError as error:
            raise BadRequestError(f"The share's lifetime is not valid: {error}") from None
        if not 1 <= seconds <= MAX_SECONDS:
            raise BadRequestError(f"A share lasts from a second to {format_duration(MAX_SECONDS)}")
        return self.log.clock() + seconds

    def _sealed(self, address: str) -> str:
        check_address(address)
        return address and self.cipher.encrypt(address)

    def _record(
        self,
        transaction: UnitOfWork,
        caller: Caller,
        warehouse: Warehouse,
        share: Share,
        verb: str,
        earlier_holder: str | None = None,
    ) -> None:
        records = tables.by_ids(transaction.connection, share.table_ids, warehouse)
        data = ShareData(
            warehouse=warehouse.name,
            actor=caller.actor,
            share=share.name,
            tables=sorted(format_name(record.name) for record in records),
            expires=to_datetime(share.expires),
        )
        transaction.emit(f"share.{verb}", "access", share.name, data)
        share_signatures.update(transaction, caller, warehouse, share, self.log.clock, earlier_holder)

    def _view(self, warehouse: Warehouse, share: Share, secret: str | None = None) -> ShareView:
        with self.log.database.read() as connection:
            records = tables.by_ids(connection, share.table_ids, warehouse)
        warnings = [self._restricted(warehouse, share.name, record) for record in records]
        if not (warehouse.delegation or warehouse.upstream):
            warnings.append(
                f"Warehouse {warehouse.name} vends no credentials, so the outside party needs access of its own "
                "to the files, and that does not expire with the share."
            )
        return ShareView(
            name=share.name,
            uri=f"{self.urls.base.rstrip('/')}/catalog" if self.urls.base else None,
            warehouse=warehouse.name,
            credential=secret and f"{share.client_id}:{secret}",
            tables=sorted(format_name(record.name) for record in records),
            expires_at=to_datetime(share.expires),
            expired=share.expires <= self.log.clock(),
            notified=bool(share.address),
            warnings=list(filter(None, warnings)),
        )


def _find(connection: Connection, warehouse: Warehouse, name: str) -> Share:
    """Locks the warehouse."""
    warehouses.lock(connection, warehouse)
    share = shares.lookup(connection, name)
    if share is None or share.warehouse_id != warehouse.id:
        raise NotFoundError("Share", name[:200])
    return share


def _unshareable(record: TableRecord) -> str | None:
    name = format_name(record.name)
    if record.kind == "view":
        return f"{name} is a view, which an engine can read only through its tables. Share those, or a copy."
    if table_ids.is_old_version(record.id):
        return f"{name} is from before a rebuild, so its folder may hold the rebuilt table's files too. Share a copy."
    if is_system(record.name) or table_ids.source_of(record.id):
        return f"{name} is kept by the catalog, and cannot be shared. Share a copy."
    return None
