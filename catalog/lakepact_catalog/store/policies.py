"""The policies that are set on a warehouse, a namespace or a table.

A policy applies to everything inside its target.
"""

from typing import Any, Literal

from sqlalchemy import JSON, Column, Connection, ForeignKey, Table, delete, select

from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store.namespaces import namespaces
from lakepact_catalog.store.warehouses import warehouses
from lakepact_common.db.engine import Key, metadata, put
from lakepact_common.errors import ForbiddenError
from lakepact_common.iterables import chunks
from lakepact_common.names import Identifier, in_region

PolicyName = Literal["protected", "residency", "maintenance", "contract-lock"]

policies = Table(
    "policies",
    metadata,
    Column("target", Key, primary_key=True),
    Column("name", Key, primary_key=True),
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("value", JSON, nullable=False),
)


def effective(connection: Connection, name: PolicyName, target: Securable) -> dict[Securable, Any]:
    """Returns the values that are set on the target and its containers, nearest first."""
    ancestors = {ancestor.key: ancestor for ancestor in target.ancestors()}
    query = select(policies).where(policies.c.target.in_(ancestors), policies.c.name == name)
    values = {row.target: row.value for row in connection.execute(query)}
    return {ancestor: values[key] for key, ancestor in ancestors.items() if key in values}


def of_warehouse(connection: Connection, name: PolicyName, warehouse: Warehouse) -> dict[str, Any]:
    """Returns a policy's values in a warehouse, by the key of their target."""
    query = select(policies).where(policies.c.warehouse_id == warehouse.id, policies.c.name == name)
    return {row.target: row.value for row in connection.execute(query)}


def namespaces_with(connection: Connection, name: PolicyName, warehouse: Warehouse) -> list[Identifier]:
    """Returns the namespaces on which a policy is set."""
    ids = [key.partition(":")[2] for key in of_warehouse(connection, name, warehouse)]
    queries = (select(namespaces.c.name).where(namespaces.c.id.in_(chunk)) for chunk in chunks(ids))
    return [tuple(found) for query in queries for found in connection.execute(query).scalars()]


def is_set_in_project(connection: Connection, name: PolicyName, project: Securable) -> bool:
    query = (
        select(policies).join(warehouses).where(warehouses.c.project == project.id, policies.c.name == name)
    )
    return connection.execute(query.limit(1)).first() is not None


def save(
    connection: Connection, warehouse: Warehouse, name: PolicyName, target: Securable, value: Any
) -> None:
    """Sets a policy, or removes it if `value` is None."""
    if value is None:
        connection.execute(delete(policies).where(policies.c.target == target.key, policies.c.name == name))
    else:
        put(connection, policies, target=target.key, name=name, warehouse_id=warehouse.id, value=value)


def delete_all(connection: Connection, target: Securable) -> None:
    connection.execute(delete(policies).where(policies.c.target == target.key))


def check_unprotected(connection: Connection, target: Securable, moved: Securable | None = None) -> None:
    """Refuses to drop a protected target, or to move it out of its protection.

    For a rename, `moved` is the target under its new name. The warehouse must be locked.
    """
    for protected in effective(connection, "protected", target):
        if moved is None or protected.key not in {ancestor.key for ancestor in moved.ancestors()}:
            problem = (
                f"{'Moving' if moved else 'Dropping'} {target} is refused, because {protected} is protected"
            )
            raise ForbiddenError(
                f"{problem}. An owner can remove the protection: lakepact unprotect", "ProtectedException"
            )


def check_residency(connection: Connection, warehouse: Warehouse, target: Securable) -> None:
    for policy_target, region in effective(connection, "residency", target).items():
        if not in_region(warehouse.region, region):
            actual = f"is in {warehouse.region}" if warehouse.region else "has no region"
            where = f"warehouse {warehouse.name} {actual}"
            raise ForbiddenError(
                f"{target.name} is refused: {policy_target} requires region {region}, and {where}",
                "ResidencyException",
            )
