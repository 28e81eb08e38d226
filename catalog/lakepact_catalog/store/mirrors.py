"""Which of a warehouse's tables an upstream catalog owns, and which namespaces have been taken over from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Table,
    delete,
    func,
    insert,
    or_,
    select,
    true,
    update,
)

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import contracts
from lakepact_catalog.store.contracts import bindings
from lakepact_catalog.store.reservations import reservations
from lakepact_catalog.store.table_history import history
from lakepact_catalog.store.tables import SELECT_RECORDS, table_records, within
from lakepact_common.db.engine import Key, insert_new, metadata
from lakepact_common.db.statements import Statement
from lakepact_common.names import Identifier
from lakepact_iceberg.metadata import table

mirrors = Table(
    "mirrors",
    metadata,
    Column("entry_id", Key, ForeignKey("entries.id", ondelete="CASCADE"), primary_key=True),
    Column("uuid", Key, nullable=False, index=True),
    # A direct writer may delete the mirrored metadata file. These two then tell what it held.
    Column("schema_id", BigInteger, nullable=False),
    Column("snapshot_id", BigInteger),
    Column("updated_at", Double, nullable=False),
    Column("moving", Boolean, nullable=False),  # it is being taken over
)
takeovers = Table(
    "takeovers",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Key, primary_key=True),
    Column("name", JSON, nullable=False),
)
_MIRRORED = SELECT_RECORDS.join(mirrors, mirrors.c.entry_id == table_records.c.id)
_BY_ID = Statement("SELECT schema_id, snapshot_id, updated_at, moving FROM mirrors WHERE entry_id = :id")
_ADVANCE = Statement(
    "UPDATE mirrors SET uuid = :uuid, schema_id = :schema_id, snapshot_id = :snapshot_id, updated_at = :updated_at "
    "WHERE entry_id = :entry_id"
)


@dataclass(frozen=True, slots=True)
class MirrorState:
    schema_id: int
    snapshot_id: int | None
    updated_at: float  # by the clock of the table's last writer
    is_moving: bool


@dataclass(frozen=True, slots=True)
class CommitCounts:
    name: Identifier
    table_id: str
    commits: int
    direct: int
    last_direct_at: float | None


def lookup(connection: Connection, table_id: str) -> MirrorState | None:
    row = _BY_ID.first(connection, {"id": table_id})
    return MirrorState(row[0], row[1], row[2], bool(row[3])) if row else None


def is_upstream(
    connection: Connection, warehouse: Warehouse, name: Identifier, record: TableRecord | None
) -> bool:
    """Returns whether the upstream owns the table or, if there is none, would own one of this name."""
    if not warehouse.upstream:
        return False
    return (
        lookup(connection, record.id) is not None
        if record
        else owns_namespace(connection, warehouse, name[:-1])
    )


def owns_namespace(connection: Connection, warehouse: Warehouse, name: Identifier) -> bool:
    if not warehouse.upstream or identifiers.is_system(name):
        return False
    keys = [identifiers.key(name[:length]) for length in range(1, len(name) + 1)]
    query = select(takeovers.c.key).where(takeovers.c.warehouse_id == warehouse.id, takeovers.c.key.in_(keys))
    return connection.execute(query.limit(1)).first() is None


def add(connection: Connection, table_id: str, current: table.Table, now: float) -> None:
    connection.execute(insert(mirrors), _row(table_id, current, now) | {"moving": False})


def advance(connection: Connection, table_id: str, current: table.Table, now: float) -> None:
    _ADVANCE.execute(connection, _row(table_id, current, now))


def start_moving(connection: Connection, table_id: str) -> None:
    connection.execute(update(mirrors).where(mirrors.c.entry_id == table_id).values(moving=True))


def remove(connection: Connection, table_id: str) -> None:
    connection.execute(delete(mirrors).where(mirrors.c.entry_id == table_id))


def take_over(connection: Connection, warehouse: Warehouse, namespace: Identifier) -> bool:
    """Returns False if that has been done before."""
    return insert_new(
        connection, takeovers, warehouse_id=warehouse.id, key=identifiers.key(namespace), name=namespace
    )


def taken_over(connection: Connection, warehouse: Warehouse) -> list[Identifier]:
    query = select(takeovers.c.name).where(takeovers.c.warehouse_id == warehouse.id).order_by(takeovers.c.key)
    return list(map(tuple, connection.execute(query).scalars()))


def by_uuid(connection: Connection, warehouse: Warehouse, uuid: str) -> list[TableRecord]:
    ids = connection.execute(select(mirrors.c.entry_id).where(mirrors.c.uuid == uuid)).scalars().all()
    return _records(connection, warehouse, table_records.c.id.in_(ids)) if ids else []


def in_namespace(connection: Connection, warehouse: Warehouse, namespace_id: str) -> list[TableRecord]:
    return _records(connection, warehouse, table_records.c.namespace_id == namespace_id)


def below(connection: Connection, warehouse: Warehouse, namespace: Identifier) -> list[TableRecord]:
    return _records(connection, warehouse, _below(namespace))


def active(connection: Connection, warehouse: Warehouse, since: float) -> list[TableRecord]:
    """Returns the tables that have a contract, have changed lately, or are being taken over."""
    governed = select(bindings.c.table_key).where(bindings.c.warehouse_id == warehouse.id)
    is_active = or_(table_records.c.key.in_(governed), mirrors.c.updated_at > since, mirrors.c.moving)
    return _records(connection, warehouse, is_active)


def missing_contracted(connection: Connection, warehouse: Warehouse) -> list[Identifier]:
    """Returns the names that have a contract and no table, as the contracts spell them."""
    existing = select(table_records.c.key).where(table_records.c.warehouse_id == warehouse.id)
    query = select(bindings.c.table_key, bindings.c.agreement_id).where(
        bindings.c.warehouse_id == warehouse.id, bindings.c.table_key.not_in(existing)
    )
    rows = connection.execute(query).all()
    keys = {row.table_key for row in rows}
    governing = contracts.by_ids(connection, list({row.agreement_id for row in rows}))
    names = (name for stored in governing for name in contracts.governed_tables(stored.state))
    return [name for name in names if identifiers.key(name) in keys]


def unreserved(connection: Connection, warehouse: Warehouse, namespace: Identifier) -> list[TableRecord]:
    """Returns the tables below a namespace that have no location of their own."""
    reserved = select(reservations.c.entry_id).where(reservations.c.entry_id == table_records.c.id)
    return _records(connection, warehouse, ~reserved.exists(), _below(namespace))


def count(connection: Connection, warehouse: Warehouse) -> int:
    query = select(func.count()).select_from(mirrors.join(table_records))
    return connection.execute(query.where(table_records.c.warehouse_id == warehouse.id)).scalar_one()


def count_commits(
    connection: Connection,
    warehouse: Warehouse,
    since: float,
    direct_actor: str,
    except_actions: Sequence[str],
) -> list[CommitCounts]:
    """Counts each table's commits in its history. The tables with the most direct ones come first."""
    is_direct = history.c.actor == direct_actor
    counts = (
        select(
            history.c.entry_id,
            func.count().label("commits"),
            func.count().filter(is_direct).label("direct"),
            func.max(history.c.at).filter(is_direct).label("last_direct_at"),
        )
        .join(table_records, table_records.c.id == history.c.entry_id)
        .join(mirrors, mirrors.c.entry_id == history.c.entry_id)
        .where(table_records.c.warehouse_id == warehouse.id)
        .where(history.c.at > since, history.c.action.not_in(except_actions))
        .group_by(history.c.entry_id)
        .subquery()
    )
    query = select(table_records.c.name, counts).join(counts, counts.c.entry_id == table_records.c.id)
    rows = connection.execute(query.order_by(counts.c.direct.desc(), table_records.c.key))
    return [CommitCounts(tuple(name), *rest) for name, *rest in rows]


def _below(namespace: Identifier) -> ColumnElement[bool]:
    """The empty name stands for the warehouse."""
    return within(namespace) if namespace else true()


def _records(
    connection: Connection, warehouse: Warehouse, *conditions: ColumnElement[bool]
) -> list[TableRecord]:
    query = _MIRRORED.where(table_records.c.warehouse_id == warehouse.id, *conditions)
    return list(map(TableRecord.of, connection.execute(query.order_by(table_records.c.key))))


def _row(table_id: str, current: table.Table, now: float) -> dict[str, object]:
    return {
        "entry_id": table_id,
        "uuid": current.uuid,
        "schema_id": current.schema["schema-id"],
        "snapshot_id": current.main_id,
        "updated_at": current.metadata.get("last-updated-ms", now * 1000) / 1000,
    }
