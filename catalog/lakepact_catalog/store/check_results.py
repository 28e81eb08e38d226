"""The latest finding about each promise that is checked after commits."""

import hashlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Literal

from sqlalchemy import JSON, BigInteger, Column, Connection, Double, ForeignKey, Table, Text, delete, select

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import check_history
from lakepact_catalog.store.tables import table_records
from lakepact_common.db.engine import Key, metadata, put
from lakepact_common.names import Identifier

CheckState = Literal["kept", "breached", "warned", "unproven"]
CheckKind = Literal["data", "freshness", "view", "bypass"]

checks = Table(
    "checks",
    metadata,
    Column("entry_id", Key, ForeignKey("entries.id", ondelete="CASCADE"), primary_key=True),
    Column(
        "agreement_id", Key, ForeignKey("agreements.id", ondelete="CASCADE"), primary_key=True, index=True
    ),
    Column("key", Key, primary_key=True),
    Column("family", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("finding", JSON, nullable=False),
    Column("snapshot_id", BigInteger),
    Column("at", Double, nullable=False),
)


@dataclass(frozen=True, slots=True)
class CheckFinding:
    contract: str
    rule: str
    promise: str
    state: CheckState
    message: str = ""
    # The table and columns that it is about, if a later check may read only the rows that are new.
    basis: str = ""

    @property
    def key(self) -> str:
        """Identifies the promise within its contract."""
        return hashlib.sha256(f"{self.rule} {self.promise}".encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class CheckRecord:
    table_id: str
    stored_contract_id: str
    kind: CheckKind
    finding: CheckFinding
    snapshot_id: int | None
    at: float


def save(connection: Connection, record: CheckRecord) -> None:
    finding = asdict(record.finding)
    state = finding.pop("state")
    put(
        connection,
        checks,
        entry_id=record.table_id,
        agreement_id=record.stored_contract_id,
        key=record.finding.key,
        family=record.kind,
        state=state,
        finding=finding,
        snapshot_id=record.snapshot_id,
        at=record.at,
    )


def of_table(connection: Connection, table_id: str, kind: CheckKind) -> list[CheckRecord]:
    query = select(checks).where(checks.c.entry_id == table_id, checks.c.family == kind)
    return [_record(row) for row in connection.execute(query)]


def pop_all(connection: Connection, table_id: str, kind: CheckKind) -> list[CheckRecord]:
    """Deletes a table's findings of one kind, and returns them."""
    records = of_table(connection, table_id, kind)
    connection.execute(delete(checks).where(checks.c.entry_id == table_id, checks.c.family == kind))
    return records


def forget(connection: Connection, table_id: str, now: float) -> None:
    connection.execute(delete(checks).where(checks.c.entry_id == table_id))
    check_history.end_all(connection, table_id, now)


def for_contract(connection: Connection, table_id: str, stored_contract_id: str) -> list[CheckRecord]:
    query = select(checks).where(checks.c.entry_id == table_id, checks.c.agreement_id == stored_contract_id)
    return [_record(row) for row in connection.execute(query)]


def of_kind(connection: Connection, warehouse: Warehouse, kind: CheckKind) -> list[CheckRecord]:
    query = (
        select(checks)
        .join(table_records, table_records.c.id == checks.c.entry_id)
        .where(checks.c.family == kind, table_records.c.warehouse_id == warehouse.id)
    )
    return [_record(row) for row in connection.execute(query)]


def breached_tables(connection: Connection, warehouse: Warehouse) -> set[str]:
    query = (
        select(checks.c.entry_id)
        .join(table_records, table_records.c.id == checks.c.entry_id)
        .where(checks.c.state == "breached", table_records.c.warehouse_id == warehouse.id)
    )
    return set(connection.execute(query).scalars())


def breached_contracts(connection: Connection) -> set[str]:
    """Returns the stored ids of the contracts with a breached promise."""
    return set(
        connection.execute(select(checks.c.agreement_id).where(checks.c.state == "breached")).scalars()
    )


def is_breached(connection: Connection, table_id: str) -> bool:
    query = select(checks.c.state).where(checks.c.entry_id == table_id, checks.c.state == "breached")
    return connection.execute(query.limit(1)).first() is not None


def open_findings(connection: Connection, table_id: str) -> list[CheckFinding]:
    """Returns the table's breaches and warnings."""
    query = select(checks).where(checks.c.entry_id == table_id, checks.c.state.in_(("breached", "warned")))
    return [_record(row).finding for row in connection.execute(query.order_by(checks.c.key))]


def with_open_findings(
    connection: Connection, warehouse: Warehouse, names: Collection[Identifier], kind: CheckKind
) -> set[Identifier]:
    """Returns those of the tables that have a promise of this kind in a state other than `kept`."""
    if not names:
        return set()
    by_key = {identifiers.key(name): name for name in names}
    query = (
        select(table_records.c.key)
        .join(checks, table_records.c.id == checks.c.entry_id)
        .where(table_records.c.warehouse_id == warehouse.id, table_records.c.key.in_(by_key))
        .where(checks.c.state != "kept", checks.c.family == kind)
    )
    return {by_key[key] for key in connection.execute(query).scalars()}


def list_breached(connection: Connection, warehouse: Warehouse) -> list[tuple[Identifier, CheckRecord]]:
    """Lists the latest breaches, each with the name of its table."""
    query = (
        select(checks, table_records.c.name)
        .join(table_records, table_records.c.id == checks.c.entry_id)
        .where(checks.c.state == "breached", table_records.c.warehouse_id == warehouse.id)
    )
    rows = connection.execute(query.order_by(checks.c.at.desc()).limit(500))
    return [(tuple(row.name), _record(row)) for row in rows]


def _record(row: Any) -> CheckRecord:
    finding = CheckFinding(state=row.state, **row.finding)
    return CheckRecord(row.entry_id, row.agreement_id, row.family, finding, row.snapshot_id, row.at)
