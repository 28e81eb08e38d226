"""Gives engines access to a table's files, by vending credentials or by signing requests."""

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from cachetools import TTLCache

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.identifiers import SEPARATOR, is_system
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.storage import s3_signer, vending
from lakepact_catalog.store import audit_log, reservations
from lakepact_catalog.store.table_versions import VersionedTable
from lakepact_common.errors import BadRequestError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io import locations

REUSE_SECONDS = 300  # so that a cached credential has at least ten minutes left


@dataclass(frozen=True, slots=True)
class StorageAccess:
    """A caller's authorized access to a table's files."""

    caller: Caller
    warehouse: Warehouse
    name: Identifier
    reservation_id: str  # the id under which the table's locations are reserved
    write: bool


class StorageDelegation:
    def __init__(self, log: EventLog, access_control: AccessControl) -> None:
        self._database = log.database
        self._clock = log.clock
        self._access_control = access_control
        self._lock = threading.Lock()
        self._vended: TTLCache[Any, list[Json]] = TTLCache(5000, REUSE_SECONDS, time.monotonic)

    def access_for(
        self,
        caller: Caller,
        warehouse: Warehouse,
        record: TableRecord,
        versioned: VersionedTable | None = None,
    ) -> StorageAccess:
        """Returns the access of a caller who is already known to have `read`. A versioned name gives no writes."""
        if versioned:
            return StorageAccess(caller, warehouse, versioned.name, record.id, write=False)
        write = self._access_control.allows(
            caller.principal, "write", privileges.table(warehouse.securable, record.name, record.id)
        )
        return StorageAccess(caller, warehouse, record.name, record.id, write and not is_system(record.name))

    def load_config(
        self,
        caller: Caller,
        warehouse: Warehouse,
        record: TableRecord,
        versioned: VersionedTable | None = None,
        offered: Json | None = None,
    ) -> Json:
        """Returns `table_config` for a table or a view that the caller may read."""
        self.audit_share(caller, warehouse, record)
        if not (warehouse.delegation or offered) or record.kind == "view":
            return {"config": warehouse.client_config}
        return self.table_config(self.access_for(caller, warehouse, record, versioned), offered)

    def audit_share(self, caller: Caller, warehouse: Warehouse, record: TableRecord) -> None:
        if caller.principal.shared is not None:
            self._audit_once(
                StorageAccess(caller, warehouse, record.name, record.id, write=False), "share.read"
            )

    def table_config(self, access: StorageAccess, offered: Json | None = None) -> Json:
        """Returns the `config` and `storage-credentials` of a load response.

        The REST spec lets the server choose the delegation method, whatever the client asked for. `offered` is what an
        upstream catalog has sent, and is passed on by a warehouse that has no method of its own.
        """
        warehouse = access.warehouse
        config = warehouse.client_config
        if not warehouse.delegation:
            config |= offered["config"] if offered else {}
            if not (offered and offered["storage-credentials"]):
                return {"config": config}
        *namespace, table = access.name
        route = f"v1/{warehouse.name}/namespaces/{quote(SEPARATOR.join(namespace), safe='')}/tables/{quote(table, safe='')}"
        if warehouse.delegation == "signing":
            config |= {"s3.remote-signing-enabled": "true", "s3.signer": "S3V4RestSigner"}
            config |= {"s3.signer.endpoint": f"{route}/sign", "signer.endpoint": f"{route}/sign"}
            return {"config": config | {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}}
        credentials = self.credentials(access, offered)
        config_prefix = {"ab": "adls.", "gs": "gcs.oauth2."}.get(warehouse.location[:2], "client.")
        config[f"{config_prefix}refresh-credentials-endpoint"] = f"{route}/credentials"
        return {"config": config | credentials[0]["config"], "storage-credentials": credentials}

    def credentials(self, access: StorageAccess, offered: Json | None = None) -> list[Json]:
        if offered and offered["storage-credentials"] and not access.warehouse.delegation:
            self._audit_once(access, "credentials.passed-on")
            return list(offered["storage-credentials"])
        if access.warehouse.delegation != "credentials":
            raise BadRequestError(
                f"Warehouse {access.warehouse.name} does not vend credentials: it needs delegation=credentials"
            )
        return self._vend_and_audit(access, self._locations(access), "credentials.vended")

    def sign(self, access: StorageAccess, request: s3_signer.SignRequest) -> Json:
        warehouse = access.warehouse
        if warehouse.delegation != "signing":
            raise BadRequestError(
                f"Warehouse {warehouse.name} does not sign requests: it needs S3, and delegation=signing"
            )
        if request.writes and is_system(access.name):
            raise BadRequestError("The catalog's own tables are read-only")
        table_locations = self._locations(access)
        scoped = self._vend_and_audit(access, table_locations, "requests.signed")
        options = {**warehouse.decrypted_options(), **(scoped[0]["config"] if scoped else {})}
        return s3_signer.sign(request, options, table_locations)

    def _vend_and_audit(
        self, access: StorageAccess, table_locations: tuple[str, ...], action: str
    ) -> list[Json]:
        """Returns cached credentials, or vends new ones and writes the audit record before returning them.

        The list is empty if requests are signed with the warehouse's own credentials.
        """
        caller = access.caller
        warehouse = access.warehouse
        key = (action, caller.actor, table_locations, access.write, tuple(warehouse.options.items()))
        with self._lock:
            credentials = self._vended.get(key)
        if credentials is None:
            vends = action == "credentials.vended" or s3_signer.uses_scoped_credentials(warehouse.options)
            credentials = (
                vending.vend(warehouse.decrypted_options(), table_locations, access.write, caller.actor)
                if vends
                else []
            )
            # After a planned scan, Java builds its client from the credential alone.
            credentials = [
                credential | {"config": warehouse.client_config | credential["config"]}
                for credential in credentials
            ]
            self._audit(access, action)
            with self._lock:
                self._vended[key] = credentials
        return credentials

    def _audit_once(self, access: StorageAccess, action: str) -> None:
        """One record stands for a caller's loads of a table within the time that a vended credential is reused."""
        key = (action, access.caller.actor, access.reservation_id)
        with self._lock:
            if key in self._vended:
                return
        self._audit(access, action)
        with self._lock:
            self._vended[key] = []

    def _audit(self, access: StorageAccess, action: str) -> None:
        level = "write" if access.write else "read"
        name = format_name(access.name)
        with self._database.write() as connection:
            reservations.extend_staged(connection, access.reservation_id, self._clock())
            audit_log.record(
                connection, access.caller, self._clock(), action, access.warehouse.name, name, level
            )

    def _locations(self, access: StorageAccess) -> tuple[str, ...]:
        with self._database.read() as connection:
            return _outermost(reservations.readable_by(connection, access.reservation_id))


def _outermost(table_locations: Collection[str]) -> tuple[str, ...]:
    """Returns the locations that are not inside another of them."""
    if not table_locations:
        raise BadRequestError("The table has no location of its own")
    return tuple(
        sorted(
            location
            for location in table_locations
            if not any(parent in table_locations for parent in locations.ancestors(location))
        )
    )
