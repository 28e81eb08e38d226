"""Counts the commits that each draft would have refused, by table, column and rule."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from sqlalchemy import JSON, BigInteger, Column, Connection, Double, ForeignKey, Table, delete, select

from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata, upsert
from lakepact_common.names import fold_case, format_name
from lakepact_contracts.messages import ContractViolation

MAX_LISTED = 200

draft_trials = Table(
    "draft_trials",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("contract_key", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("latest", JSON, nullable=False),
    Column("times", BigInteger, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
)


@dataclass(frozen=True, slots=True)
class TrialViolation:
    """It is stored as JSON, so a new field needs a default."""

    version: str
    rule: str
    table: str
    column: str | None
    message: str
    actor: str


@dataclass(frozen=True, slots=True)
class TrialRecord:
    latest: TrialViolation
    times: int
    first_at: float
    last_at: float


def count(
    connection: Connection,
    warehouse: Warehouse,
    violations: Iterable[ContractViolation],
    actor: str,
    now: float,
) -> None:
    """Counts one commit."""
    rows = {}
    for item in violations:
        latest = TrialViolation(
            item.contract.version,
            item.violation.rule,
            format_name(item.table),
            format_name(item.violation.path) or None,
            item.message,
            actor,
        )
        key = hashlib.sha256(repr((latest.table, latest.column, latest.rule)).encode()).hexdigest()[:32]
        rows[fold_case(item.contract.id), key] = asdict(latest)
    if not rows:
        return
    statement = upsert(connection, draft_trials).values(
        warehouse_id=warehouse.id, times=1, first_at=now, last_at=now
    )
    repeated = {"latest": statement.excluded.latest, "times": draft_trials.c.times + 1, "last_at": now}
    connection.execute(
        statement.on_conflict_do_update(index_elements=draft_trials.primary_key, set_=repeated),
        [
            {"contract_key": contract, "key": key, "latest": rows[contract, key]}
            for contract, key in sorted(rows)
        ],
    )


def for_contract(connection: Connection, warehouse: Warehouse, contract_id: str) -> list[TrialRecord]:
    """Lists the most recent first."""
    query = select(draft_trials).where(
        draft_trials.c.warehouse_id == warehouse.id, draft_trials.c.contract_key == fold_case(contract_id)
    )
    rows = connection.execute(
        query.order_by(draft_trials.c.last_at.desc(), draft_trials.c.key).limit(MAX_LISTED)
    )
    return [TrialRecord(TrialViolation(**row.latest), row.times, row.first_at, row.last_at) for row in rows]


def forget(connection: Connection, warehouse: Warehouse, contract_id: str) -> None:
    connection.execute(
        delete(draft_trials).where(
            draft_trials.c.warehouse_id == warehouse.id, draft_trials.c.contract_key == fold_case(contract_id)
        )
    )
