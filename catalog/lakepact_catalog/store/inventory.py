"""Lists a warehouse's tables and views together with the contracts that are bound to their names."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import tables
from lakepact_catalog.store.contracts import bindings, contracts
from lakepact_catalog.store.tables import table_records
from lakepact_common.iterables import chunks
from lakepact_common.names import Identifier


def tables_and_views(
    connection: Connection, warehouse: Warehouse, namespace: Identifier, after: Identifier, limit: int
) -> list[TableRecord]:
    """Returns a page of those at any depth below the namespace. The empty name stands for the warehouse."""
    query = tables.SELECT_RECORDS.where(
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.kind.in_(("table", "view")),
        table_records.c.key > (identifiers.key(after) if after else ""),
    )
    if namespace:
        query = query.where(tables.within(namespace))
    return list(map(TableRecord.of, connection.execute(query.order_by(table_records.c.key).limit(limit))))


def bound_contract_ids(
    connection: Connection, warehouse: Warehouse, names: Collection[Identifier]
) -> set[str]:
    """Returns the case-folded ids of the contracts on any of these names."""
    query = select(contracts.c.key).join(bindings, contracts.c.id == bindings.c.agreement_id)
    query = query.where(bindings.c.warehouse_id == warehouse.id)
    return {
        contract_id
        for keys in chunks(list(map(identifiers.key, names)))
        for contract_id in connection.execute(query.where(bindings.c.table_key.in_(keys))).scalars()
    }
