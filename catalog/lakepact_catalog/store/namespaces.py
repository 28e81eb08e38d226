"""The namespaces of each warehouse. Names are case-preserving and case-insensitive."""

from collections.abc import Collection

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    ForeignKey,
    Index,
    Table,
    UniqueConstraint,
    delete,
    insert,
    select,
    update,
)
from sqlalchemy.exc import IntegrityError

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Namespace, Warehouse
from lakepact_common.db.engine import Key, metadata
from lakepact_common.errors import ConflictError, NotFoundError
from lakepact_common.names import Identifier

namespaces = Table(
    "namespaces",
    metadata,
    Column("id", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), nullable=False),
    Column("parent_id", Key, ForeignKey("namespaces.id")),
    Column("key", Key, nullable=False),
    Column("name", JSON, nullable=False),
    Column("properties", JSON, nullable=False),
    UniqueConstraint("warehouse_id", "key"),
    Index(None, "parent_id", "key"),
)


def lookup(connection: Connection, warehouse: Warehouse, name: Identifier) -> Namespace | None:
    query = select(namespaces).where(
        namespaces.c.warehouse_id == warehouse.id, namespaces.c.key == identifiers.key(name)
    )
    row = connection.execute(query).first()
    return Namespace(row.id, tuple(row.name), row.properties) if row else None


def find(connection: Connection, warehouse: Warehouse, name: Identifier) -> Namespace:
    if namespace := lookup(connection, warehouse, name):
        return namespace
    raise NotFoundError("Namespace", identifiers.plain(name))


def names(connection: Connection, warehouse: Warehouse, ids: Collection[str]) -> list[Identifier]:
    query = select(namespaces.c.name).where(
        namespaces.c.warehouse_id == warehouse.id, namespaces.c.id.in_(ids)
    )
    return list(map(tuple, connection.execute(query).scalars()))


def children(
    connection: Connection, warehouse: Warehouse, parent: Identifier, after: str, limit: int | None
) -> list[Identifier]:
    """Lists the namespaces directly within `parent` whose keys come after `after`."""
    parent_id = find(connection, warehouse, parent).id if parent else None
    query = select(namespaces.c.name).where(
        namespaces.c.warehouse_id == warehouse.id,
        namespaces.c.parent_id == parent_id,
        namespaces.c.key > after,
    )
    return list(map(tuple, connection.execute(query.order_by(namespaces.c.key).limit(limit)).scalars()))


def add(connection: Connection, warehouse: Warehouse, namespace: Namespace, parent: Namespace | None) -> None:
    row = {
        "id": namespace.id,
        "warehouse_id": warehouse.id,
        "parent_id": parent.id if parent else None,
        "key": identifiers.key(namespace.name),
        "name": namespace.name,
        "properties": namespace.properties,
    }
    connection.execute(insert(namespaces), row)


def set_properties(connection: Connection, namespace: Namespace, properties: dict[str, str]) -> None:
    connection.execute(
        update(namespaces).where(namespaces.c.id == namespace.id).values(properties=properties)
    )


def remove(connection: Connection, namespace: Namespace) -> None:
    try:
        connection.execute(delete(namespaces).where(namespaces.c.id == namespace.id))
    except IntegrityError:
        raise not_empty(namespace.name) from None


def not_empty(name: Identifier) -> ConflictError:
    return ConflictError(f"Namespace {identifiers.plain(name)} is not empty", "NamespaceNotEmptyException")


def list_all(connection: Connection, warehouse: Warehouse) -> list[Namespace]:
    """A namespace comes before those within it."""
    query = select(namespaces).where(namespaces.c.warehouse_id == warehouse.id).order_by(namespaces.c.key)
    return [Namespace(row.id, tuple(row.name), row.properties) for row in connection.execute(query)]
