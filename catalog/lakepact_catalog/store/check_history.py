"""The periods for which each promise was kept, breached, warned of or unproven."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    Double,
    ForeignKey,
    Table,
    Text,
    case,
    delete,
    func,
    insert,
    or_,
    select,
    update,
)

from lakepact_catalog.store.tables import table_records
from lakepact_common.db.engine import Key, Serial, metadata
from lakepact_common.names import Identifier

STATES = ("kept", "breached", "warned", "unproven")

periods = Table(
    "check_periods",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("entry_id", Key, ForeignKey("entries.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("agreement_id", Key, ForeignKey("agreements.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("key", Key, nullable=False),
    Column("family", Text, nullable=False),
    Column("contract", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("promise", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, index=True),  # null while it lasts
)


@dataclass(frozen=True, slots=True)
class PromiseTotals:
    warehouse_id: str
    table_id: str
    table: Identifier
    key: str
    contract: str
    rule: str
    promise: str
    state: str | None  # None if it is no longer promised
    seconds: Mapping[str, float]  # by state

    @property
    def kept_share(self) -> float:
        """Unproven time does not count as kept."""
        total = sum(self.seconds.values())
        return self.seconds["kept"] / total if total else float(self.state == "kept")


def record(
    connection: Connection,
    table_id: str,
    kind: str,
    findings: Mapping[tuple[str, str], Mapping[str, str]],
    now: float,
) -> None:
    """Takes the contract, rule, promise and state of all the table's findings of one kind, by stored contract and key."""
    is_open = (periods.c.entry_id == table_id, periods.c.family == kind, periods.c.ended_at.is_(None))
    starting = dict(findings)
    for row in connection.execute(select(periods).where(*is_open)).all():
        finding = starting.get((row.agreement_id, row.key))
        if finding and finding["state"] == row.state:
            del starting[row.agreement_id, row.key]
        else:
            connection.execute(
                update(periods).where(periods.c.id == row.id).values(ended_at=max(now, row.started_at))
            )
    rows = [
        {
            "entry_id": table_id,
            "agreement_id": stored_id,
            "key": key,
            "family": kind,
            "started_at": now,
            **finding,
        }
        for (stored_id, key), finding in starting.items()
    ]
    if rows:
        connection.execute(insert(periods), rows)


def end_all(connection: Connection, table_id: str, now: float) -> None:
    is_open = (periods.c.entry_id == table_id, periods.c.ended_at.is_(None))
    connection.execute(update(periods).where(*is_open).values(ended_at=now))


def totals(
    connection: Connection, since: float, now: float, limit: int, stored_contract_id: str | None = None
) -> list[PromiseTotals]:
    """Adds up each promise's time in each state. Those that were not kept for longest come first."""
    start = case((periods.c.started_at < since, since), else_=periods.c.started_at)
    end = func.coalesce(periods.c.ended_at, now)
    length = case((end > start, end - start), else_=0.0)
    in_state = [
        func.sum(case((periods.c.state == state, length), else_=0.0)).label(state) for state in STATES
    ]
    names = [func.max(periods.c[name]).label(name) for name in ("contract", "rule", "promise")]
    current = func.max(case((periods.c.ended_at.is_(None), periods.c.state))).label("state")
    identity = (periods.c.entry_id, periods.c.agreement_id, periods.c.key)
    summed = (
        select(*identity, *names, current, *in_state)
        .where(*_within(since, stored_contract_id))
        .group_by(*identity)
        .subquery()
    )
    not_kept = summed.c.breached + summed.c.warned + summed.c.unproven
    query = (
        select(summed, table_records.c.name, table_records.c.warehouse_id)
        .join(table_records, table_records.c.id == summed.c.entry_id)
        .order_by(not_kept.desc(), table_records.c.key, summed.c.promise)
        .limit(limit)
    )
    return [
        PromiseTotals(
            row.warehouse_id,
            row.entry_id,
            tuple(row.name),
            row.key,
            row.contract,
            row.rule,
            row.promise,
            row.state,
            {state: getattr(row, state) for state in STATES},
        )
        for row in connection.execute(query)
    ]


def latest(connection: Connection, stored_contract_id: str, since: float, limit: int) -> list[Any]:
    """Returns the rows of up to `limit` periods of each promise, newest first."""
    rank = func.row_number().over(
        partition_by=(periods.c.entry_id, periods.c.key), order_by=periods.c.id.desc()
    )
    ranked = select(periods, rank.label("rank")).where(*_within(since, stored_contract_id)).subquery()
    return list(connection.execute(select(ranked).where(ranked.c.rank <= limit).order_by(ranked.c.id.desc())))


def list_after(connection: Connection, after: int, limit: int) -> list[Any]:
    """Returns rows in the order of their ids, each with its table's `name` and `warehouse_id`."""
    query = (
        select(periods, table_records.c.name, table_records.c.warehouse_id)
        .join(table_records, table_records.c.id == periods.c.entry_id)
        .where(periods.c.id > after)
    )
    return list(connection.execute(query.order_by(periods.c.id).limit(limit)))


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(periods).where(periods.c.ended_at < before))


def _within(since: float, stored_contract_id: str | None) -> list[Any]:
    conditions = [or_(periods.c.ended_at.is_(None), periods.c.ended_at > since)]
    return [*conditions, periods.c.agreement_id == stored_contract_id] if stored_contract_id else conditions
