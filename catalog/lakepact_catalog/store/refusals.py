"""Recently refused commits. The file with a refusal's failing rows has a retention of its own."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import (
    JSON,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Table,
    Text,
    delete,
    func,
    insert,
    or_,
    select,
    update,
)

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata
from lakepact_common.names import Identifier, parse_name
from lakepact_events.types import RefusalData

_NO_DEADLINE = 1e18
ROW_FILES_PER_GROUP = 20  # a job that retries for ever must not fill the table's storage

refusals = Table(
    "refusals",
    metadata,
    Column("id", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False),
    Column("at", Double, nullable=False, index=True),
    Column("data", JSON, nullable=False),
    Column("group_key", Key),  # shared by repeats; null in the rows of earlier releases
    Column("rows_location", Text),
    Column("rows_until", Double, index=True),  # may end the rows before their retention does
    Index(None, "warehouse_id", "at"),
    Index(None, "group_key", "at"),
)


@dataclass(frozen=True, slots=True)
class RefusalGroup:
    latest: Any  # a row of `refusals`
    times: int
    first_at: float


def add(
    connection: Connection, warehouse: Warehouse, data: RefusalData, now: float, rows_location: str | None
) -> None:
    broken = sorted({(item.rule, item.contract, item.column or "") for item in data.violations})
    digest = hashlib.sha256(orjson.dumps([data.name, data.table_id, data.actor, broken])).hexdigest()
    group_key = _group_prefix(warehouse, parse_name(data.violations[0].table)) + digest[:32]
    row = {
        "id": data.refusal_id,
        "warehouse_id": warehouse.id,
        "at": now,
        "data": data.model_dump(mode="json"),
        "group_key": group_key,
        "rows_location": rows_location,
        "rows_until": _NO_DEADLINE if rows_location else None,
    }
    connection.execute(insert(refusals), row)
    if rows_location:
        with_rows = select(refusals.c.id).where(
            refusals.c.group_key == group_key, refusals.c.rows_until > now
        )
        surplus = with_rows.order_by(refusals.c.at.desc()).offset(ROW_FILES_PER_GROUP)
        connection.execute(update(refusals).where(refusals.c.id.in_(surplus)).values(rows_until=now))


def latest(connection: Connection, warehouse: Warehouse, refusal_id: str = "") -> list[Any]:
    query = select(refusals).where(refusals.c.warehouse_id == warehouse.id)
    if refusal_id:
        query = query.where(refusals.c.id == refusal_id)
    return list(connection.execute(query.order_by(refusals.c.at.desc()).limit(500)))


def groups(
    connection: Connection, warehouse: Warehouse, table: Identifier, offset: int, limit: int
) -> list[RefusalGroup]:
    """Lists the most recently refused groups first. Rows of earlier releases are listed whatever their table."""
    key = func.coalesce(refusals.c.group_key, refusals.c.id)
    conditions = [refusals.c.warehouse_id == warehouse.id]
    if table:
        is_of_table = refusals.c.group_key.startswith(_group_prefix(warehouse, table))
        conditions.append(or_(is_of_table, refusals.c.group_key.is_(None)))
    ranked = (
        select(
            refusals.c.id,
            func.row_number().over(partition_by=key, order_by=refusals.c.at.desc()).label("rank"),
            func.count().over(partition_by=key).label("times"),
            func.min(refusals.c.at).over(partition_by=key).label("first_at"),
        )
        .where(*conditions)
        .subquery()
    )
    query = (
        select(refusals, ranked.c.times, ranked.c.first_at)
        .join(ranked, ranked.c.id == refusals.c.id)
        .where(ranked.c.rank == 1)
        .order_by(refusals.c.at.desc(), refusals.c.id)
    )
    return [
        RefusalGroup(row, row.times, row.first_at)
        for row in connection.execute(query.offset(offset).limit(limit))
    ]


def with_expired_rows(connection: Connection, now: float, retention: float) -> list[Any]:
    is_old = (refusals.c.rows_until > now) & (refusals.c.at <= now - retention)
    query = select(*refusals.c["id", "warehouse_id", "rows_location"]).where(
        (refusals.c.rows_until <= now) | is_old
    )
    return list(connection.execute(query.limit(1000)))


def forget_rows(connection: Connection, refusal_ids: Collection[str]) -> None:
    connection.execute(
        update(refusals).where(refusals.c.id.in_(refusal_ids)).values(rows_location=None, rows_until=None)
    )


def expire(connection: Connection, before: float) -> None:
    """A refusal stays until the file with its rows has been deleted."""
    connection.execute(delete(refusals).where(refusals.c.at < before, refusals.c.rows_until.is_(None)))


def _group_prefix(warehouse: Warehouse, table: Identifier) -> str:
    return hashlib.sha256(f"{warehouse.id} {identifiers.key(table)}".encode()).hexdigest()[:32]
