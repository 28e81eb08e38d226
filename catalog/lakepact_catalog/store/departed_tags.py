"""The protecting tags of dropped tables, by each table's UUID, in case the same table is registered again."""

from pydantic import TypeAdapter
from sqlalchemy import JSON, Column, Connection, Double, ForeignKey, Table, delete, select

from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store.tags import Tag
from lakepact_common.db.engine import Key, metadata, put
from lakepact_common.durations import DAY

KEEP_SECONDS = 366 * DAY
_CODEC = TypeAdapter(list[Tag])

departed_tags = Table(
    "departed_tags",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("table_uuid", Key, primary_key=True),
    Column("tags", JSON, nullable=False),
    Column("at", Double, nullable=False, index=True),
)


def save(connection: Connection, warehouse: Warehouse, table_uuid: str, tags: list[Tag], now: float) -> None:
    """Replaces what an earlier drop of the table has left."""
    if tags:
        document = _CODEC.dump_python(tags, mode="json")
        put(
            connection, departed_tags, warehouse_id=warehouse.id, table_uuid=table_uuid, tags=document, at=now
        )
    else:
        connection.execute(delete(departed_tags).filter_by(warehouse_id=warehouse.id, table_uuid=table_uuid))


def lookup(connection: Connection, warehouse: Warehouse, table_uuid: str) -> list[Tag]:
    query = select(departed_tags.c.tags).filter_by(warehouse_id=warehouse.id, table_uuid=table_uuid)
    return _CODEC.validate_python(connection.execute(query).scalar() or [])


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(departed_tags).where(departed_tags.c.at < now - KEEP_SECONDS))
