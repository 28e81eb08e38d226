"""The commits that are being forwarded to an upstream catalog, or whose outcome there is not known yet.

An intent is written before its commit is sent, and deleted in the transaction that records the commit's event. So
whoever finds the commit in the upstream knows whose it was.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Index,
    Table,
    Text,
    select,
    update,
)

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import IdempotencyKey
from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata
from lakepact_common.db.statements import Statement
from lakepact_common.names import Identifier

DOUBT_SECONDS = 3600  # after which a request that has not reached the upstream is taken to be lost

intents = Table(
    "intents",
    metadata,
    Column("id", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    Column("key", Key, nullable=False),  # of the name that the table has afterwards, or had before a drop
    Column("sending_until", Double, nullable=False),
    Column("document", Text, nullable=False),
    Index(None, "warehouse_id", "key"),
)
_ADD = Statement(
    "INSERT INTO intents (id, warehouse_id, key, sending_until, document) "
    "VALUES (:id, :warehouse_id, :key, :sending_until, :document)"
)
_REMOVE = Statement("DELETE FROM intents WHERE id = :id")


@dataclass(frozen=True, slots=True)
class Intent:
    """It is stored as JSON, so a new field needs a default."""

    id: str
    verb: Literal["create", "update", "rename", "drop"]
    name: Identifier
    table_id: str
    actor: str
    subject: str
    action: str = ""
    metadata_location: str = ""  # of the new file, if Lakepact has chosen it
    fingerprint: tuple[str, ...] = ()  # otherwise, what the commit changes
    uses_override: bool = False
    idempotency_key: IdempotencyKey | None = None
    request_id: str = ""


_CODEC = TypeAdapter(Intent)


def add(connection: Connection, warehouse: Warehouse, intent: Intent, sending_until: float) -> None:
    row = {"id": intent.id, "warehouse_id": warehouse.id, "key": identifiers.key(intent.name)}
    _ADD.execute(
        connection, row | {"sending_until": sending_until, "document": _CODEC.dump_json(intent).decode()}
    )


def remove(connection: Connection, intent: Intent) -> bool:
    """Returns False if another transaction has removed it."""
    return _REMOVE.execute(connection, {"id": intent.id}) == 1


def stop_sending(connection: Connection, sent: Collection[Intent], now: float) -> None:
    connection.execute(
        update(intents).where(intents.c.id.in_(item.id for item in sent)).values(sending_until=now)
    )


def remaining(connection: Connection, warehouse: Warehouse, sent: Collection[Intent]) -> list[Intent]:
    return _select(connection, warehouse, intents.c.id.in_(intent.id for intent in sent))


def of_name(connection: Connection, warehouse: Warehouse, name: Identifier) -> list[Intent]:
    return _select(connection, warehouse, intents.c.key == identifiers.key(name))


def list_all(connection: Connection, warehouse: Warehouse) -> list[Intent]:
    return _select(connection, warehouse)


def being_sent(connection: Connection, warehouse: Warehouse, now: float) -> list[Intent]:
    return _select(connection, warehouse, intents.c.sending_until > now)


def in_doubt(connection: Connection, warehouse: Warehouse, before: float) -> list[Intent]:
    return _select(connection, warehouse, intents.c.sending_until <= before)


def _select(connection: Connection, warehouse: Warehouse, *conditions: ColumnElement[bool]) -> list[Intent]:
    """The latest come first."""
    query = select(intents.c.document).where(intents.c.warehouse_id == warehouse.id, *conditions)
    documents = connection.execute(query.order_by(intents.c.sending_until.desc())).scalars()
    return list(map(_CODEC.validate_json, documents))
