"""Stores Subscriptions and Triggers. The whole destination is encrypted, including its URL."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Table,
    Text,
    UniqueConstraint,
    bindparam,
    cast,
    delete,
    or_,
    select,
    update,
)

from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata, put
from lakepact_common.db.statements import BulkStatement
from lakepact_common.encryption import SecretCipher
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_common.names import fold_case, is_readable
from lakepact_workers.resources.destinations import Destination
from lakepact_workers.resources.specs import Subscription, Trigger

ResourceKind = Literal["Subscription", "Trigger"]
UNREADABLE = "The destination was encrypted with a secret key that this server lacks. Apply its file again."

resources = Table(
    "resources",
    metadata,
    Column("id", Key, primary_key=True),
    Column("name", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("destination", Text),
    Column("label", Text, nullable=False),
    Column("paused", Boolean, nullable=False),  # by a user, or because the receiver answered 410
    Column("state", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("holder", Text, nullable=False),  # the user or group whose privileges it uses
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("key", Key, nullable=False),
    Column("failure", Text),  # why the last attempt at a delivery failed, if it did
    UniqueConstraint("warehouse_id", "kind", "key"),
)


@dataclass(frozen=True, slots=True)
class StoredResource:
    id: str
    name: str
    spec: Json  # everything except the destination
    destination: str | None
    label: str  # the part of the destination that is safe to show
    paused: bool
    state: Json
    created_at: float
    holder: str
    failure: str | None

    def decrypt_destination(self, cipher: SecretCipher) -> Destination | None:
        return Destination.model_validate_json(cipher.decrypt(self.destination)) if self.destination else None

    def is_readable(self, cipher: SecretCipher) -> bool:
        return not self.destination or cipher.can_decrypt(self.destination)

    def has_destination(self, cipher: SecretCipher, destination: Destination | None) -> bool:
        return self.is_readable(cipher) and self.decrypt_destination(cipher) == destination


_SELECT = select(*(resources.c[name] for name in StoredResource.__slots__))
_BY_ID = _SELECT.where(resources.c.id == bindparam("id"))
_LOCK_BY_ID = _BY_ID.with_for_update()
_RAW = select(resources.c.id, cast(resources.c.spec, Text), cast(resources.c.state, Text)).order_by(
    resources.c.key
)
_SET_STATES = BulkStatement(
    "UPDATE resources SET state = new.state FROM {rows} AS new WHERE resources.id = new.id",
    id="text",
    state="json",
)


class RawTrigger(NamedTuple):
    """A trigger whose JSON is not parsed, and so is cheap to read and to compare."""

    id: str
    spec: str
    state: str


def _select_kind(warehouse: Warehouse, kind: ResourceKind) -> Any:
    return _SELECT.where(resources.c.warehouse_id == warehouse.id, resources.c.kind == kind)


def list_all(connection: Connection, warehouse: Warehouse, kind: ResourceKind) -> list[StoredResource]:
    query = _select_kind(warehouse, kind).order_by(resources.c.key)
    return [StoredResource(*row) for row in connection.execute(query)]


def lookup(
    connection: Connection, warehouse: Warehouse, kind: ResourceKind, name: str, lock: bool = False
) -> StoredResource | None:
    """Finds a resource by any spelling of its name.

    Earlier releases keyed it by `name.lower()`, and so may have stored two spellings of one name. Each of those
    is found by its own spelling.
    """
    if not is_readable(name):  # no resource has such a name
        return None
    query = select(resources.c.id, resources.c.name).where(
        resources.c.warehouse_id == warehouse.id,
        resources.c.kind == kind,
        # A key with only ASCII in it is already folded.
        or_(resources.c.key == fold_case(name), resources.c.key.regexp_match("[^ -~]")),
    )
    rows = connection.execute(query.order_by(resources.c.created_at, resources.c.key))
    spellings = [row for row in rows if fold_case(row.name) == fold_case(name)]
    best = max(spellings, key=lambda row: row.name.lower() == name.lower(), default=None)
    return by_id(connection, best.id, lock) if best else None


def by_id(connection: Connection, resource_id: str, lock: bool = False) -> StoredResource | None:
    row = connection.execute(_LOCK_BY_ID if lock else _BY_ID, {"id": resource_id}).first()
    return StoredResource(*row) if row else None


def raw_triggers(connection: Connection, warehouse: Warehouse) -> list[RawTrigger]:
    query = _RAW.where(resources.c.warehouse_id == warehouse.id, resources.c.kind == "Trigger")
    return list(map(RawTrigger._make, connection.execute(query).all()))


def lock_raw_triggers(connection: Connection, ids: Sequence[str]) -> list[RawTrigger]:
    """The ids must be in the order of `raw_triggers`, so that two workers cannot deadlock."""
    return [
        RawTrigger._make(row)
        for some in chunks(ids)
        for row in connection.execute(_RAW.where(resources.c.id.in_(some)).with_for_update()).all()
    ]


def tables_seen(connection: Connection) -> set[str]:
    """Returns the UUIDs of the tables for which a trigger holds the number of an event."""
    states = connection.execute(select(resources.c.state).where(resources.c.kind == "Trigger")).scalars()
    return {table_uuid for state in states for table_uuid in state.get("seen", ())}


def set_states(connection: Connection, states: Sequence[tuple[str, str]]) -> None:
    """Takes pairs of an id and a state as JSON text."""
    _SET_STATES.execute(connection, states)


def matches(
    stored: StoredResource, cipher: SecretCipher, resource: Subscription | Trigger, holder: str
) -> bool:
    """Returns True if applying the resource would change nothing."""
    return (
        stored.spec == _spec(resource)
        and stored.has_destination(cipher, resource.to)
        and stored.holder == holder
        and not (stored.paused and resource.kind == "Subscription")
    )


def _spec(resource: Subscription | Trigger) -> Json:
    spec = resource.model_dump(exclude={"to"}, exclude_none=True)
    return spec | {"events": resource.wanted_events} if isinstance(resource, Subscription) else spec


def apply(
    connection: Connection,
    warehouse: Warehouse,
    cipher: SecretCipher,
    resource: Subscription | Trigger,
    holder: str,
    now: float,
) -> tuple[str, Literal["created", "updated", "unchanged"]]:
    """Creates or updates a resource, and returns its id and what happened. The warehouse must be locked.

    Applying a subscription also turns it on again after a 410. A paused trigger stays paused.
    """
    old = lookup(connection, warehouse, resource.kind, resource.name, lock=True)
    if old and matches(old, cipher, resource, holder):
        return old.id, "unchanged"
    encrypted_destination = (
        cipher.encrypt(resource.to.model_dump_json(exclude_none=True)) if resource.to else None
    )
    fields = {
        "name": resource.name,
        "spec": _spec(resource),
        "destination": encrypted_destination,
        "label": str(resource.to or ""),
        "paused": bool(old and old.paused and resource.kind == "Trigger"),
        "holder": holder,
        "failure": old.failure
        if old and not old.paused and old.has_destination(cipher, resource.to)
        else None,
    }
    if old:
        update_fields(connection, old.id, **fields)
        return old.id, "updated"
    resource_id = str(uuid.uuid4())
    unique_key = {"warehouse_id": warehouse.id, "kind": resource.kind, "key": fold_case(resource.name)}
    put(connection, resources, id=resource_id, **fields, **unique_key, state={}, created_at=now)
    return resource_id, "created"


def update_fields(connection: Connection, resource_id: str, **fields: Any) -> None:
    connection.execute(update(resources).where(resources.c.id == resource_id).values(fields))


def set_failure(
    connection: Connection, stored: StoredResource, failure: str | None, pause: bool = False
) -> None:
    """Does nothing if the resource has been given another destination since it was read, or has none."""
    is_same = (resources.c.id == stored.id) & (resources.c.destination == (stored.destination or ""))
    connection.execute(
        update(resources).where(is_same).values(failure=failure, **({"paused": True} if pause else {}))
    )


def remove(connection: Connection, resource_id: str) -> None:
    connection.execute(delete(resources).where(resources.c.id == resource_id))
