"""Lists everything that lies within a securable."""

from collections.abc import Iterator

from sqlalchemy import select

from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.store import name_reuses, tables
from lakepact_catalog.store.dropped_tables import dropped
from lakepact_catalog.store.namespaces import namespaces
from lakepact_catalog.store.tables import table_records
from lakepact_catalog.store.warehouses import warehouses
from lakepact_common.db.engine import Database
from lakepact_common.iterables import chunks
from lakepact_common.names import parse_name

_PAGE_SIZE = 500


def pages_within(database: Database, container: Securable, with_dropped: bool) -> Iterator[list[Securable]]:
    """Yields the warehouses, namespaces and tables at any depth. It holds no connection between two pages.

    A warehouse's pages include the system tables that it stores, although these do not inherit from it.
    """
    with database.read() as connection:
        rows = connection.execute(select(warehouses.c.id, warehouses.c.name, warehouses.c.project)).all()
    path = {ancestor.key for ancestor in container.ancestors()}
    for row in rows:
        warehouse = Securable("warehouse", row.id, row.name, privileges.project(row.project))
        if warehouse.key in path or is_within(warehouse, container):
            for page in _pages(database, warehouse, container, with_dropped):
                yield [
                    target for target in page if container.kind != "namespace" or is_within(target, container)
                ]


def _pages(
    database: Database, warehouse: Securable, container: Securable, with_dropped: bool
) -> Iterator[list[Securable]]:
    nested = select(namespaces.c.name).where(namespaces.c.warehouse_id == warehouse.id)
    live = select(table_records.c.id, table_records.c.name, table_records.c.key)
    live = (
        live.where(table_records.c.warehouse_id == warehouse.id)
        .order_by(table_records.c.key)
        .limit(_PAGE_SIZE)
    )
    if container.kind == "namespace":
        parent = parse_name(container.name)
        prefix = identifiers.key(parent) + identifiers.SEPARATOR
        nested = nested.where(namespaces.c.key.startswith(prefix, autoescape=True))
        live = live.where(tables.within(parent))

    yield [warehouse]
    with database.read() as connection:
        names = connection.execute(nested).scalars().all()
    for batch in chunks(names, _PAGE_SIZE):
        yield [privileges.namespace(warehouse, tuple(name)) for name in batch]

    after = ""
    while True:
        with database.read() as connection:
            rows = connection.execute(live.where(table_records.c.key > after)).all()
        yield [privileges.table(warehouse, tuple(row.name), row.id) for row in rows]
        if len(rows) < _PAGE_SIZE:
            break
        after = rows[-1].key

    if with_dropped:
        with database.read() as connection:
            entries = connection.execute(
                select(dropped.c.entry, dropped.c.at).where(dropped.c.warehouse_id == warehouse.id)
            )
            records = [(tables.from_row(entry), at) for entry, at in entries]
            moments = [(privileges.table(warehouse, record.name, record.id), at) for record, at in records]
            securables = name_reuses.as_of(connection, moments)
        yield from chunks(securables, _PAGE_SIZE)


def is_within(target: Securable, container: Securable) -> bool:
    return target.key != container.key and any(
        ancestor.key == container.key for ancestor in target.ancestors()
    )
