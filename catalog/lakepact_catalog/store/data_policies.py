"""The column masks and row filters of each warehouse."""

from pydantic import TypeAdapter
from sqlalchemy import JSON, Column, Connection, ForeignKey, Table, delete, select

from lakepact_catalog.model.data_policies import DataPolicy
from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata, put
from lakepact_common.names import fold_case

_CODEC = TypeAdapter(DataPolicy)

data_policies = Table(
    "data_policies",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Key, primary_key=True),
    Column("document", JSON, nullable=False),
)


def list_all(connection: Connection, warehouse: Warehouse) -> list[DataPolicy]:
    query = select(data_policies.c.document).where(data_policies.c.warehouse_id == warehouse.id)
    return list(
        map(_CODEC.validate_python, connection.execute(query.order_by(data_policies.c.key)).scalars())
    )


def tag_keys(connection: Connection, warehouse: Warehouse) -> set[str]:
    """Returns the keys of the tags that some policy acts on."""
    return {key for policy in list_all(connection, warehouse) for key in policy.tag_keys}


def any_exist(connection: Connection) -> bool:
    return connection.execute(select(data_policies.c.key).limit(1)).first() is not None


def save(connection: Connection, warehouse: Warehouse, policy: DataPolicy) -> None:
    document = _CODEC.dump_python(policy, mode="json")
    put(connection, data_policies, warehouse_id=warehouse.id, key=fold_case(policy.name), document=document)


def remove(connection: Connection, warehouse: Warehouse, name: str) -> None:
    has_name = (data_policies.c.warehouse_id == warehouse.id, data_policies.c.key == fold_case(name))
    connection.execute(delete(data_policies).where(*has_name))
