"""The audit log of changes, denied requests and storage access."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Connection, Double, Index, Table, Text, delete, insert, select

from lakepact_catalog.model.caller import Caller
from lakepact_common.db.engine import Key, Serial, metadata
from lakepact_events.types import Event

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("noted_at", Double, nullable=False),
    Column("actor", Key, nullable=False),
    Column("action", Key, nullable=False),
    Column("warehouse", Text, nullable=False),
    Column("object", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Index(None, "actor", "id"),
    sqlite_autoincrement=True,
)


def record(
    connection: Connection,
    caller: Caller,
    now: float,
    action: str,
    warehouse: str,
    object_name: str,
    detail: str = "",
) -> None:
    """Records an action that has no event."""
    connection.execute(insert(audit), _row(now, caller.actor, action, warehouse, object_name, detail))


def record_events(connection: Connection, events: Sequence[Event], now: float) -> None:
    """Copies events into the audit log, which is kept for longer than the event log."""
    rows = [
        _row(
            event.time.timestamp(),
            event.data.actor,
            event.type.removeprefix("lakepact."),
            event.data.warehouse,
            event.subject,
            _summarize(event),
        )
        | {"noted_at": now}
        for event in events
    ]
    if rows:
        connection.execute(insert(audit), rows)


def list_recent(connection: Connection, actor: str, action: str, before: int | None, limit: int) -> list[Any]:
    """Lists audit records, newest first. `before` is the id of a record."""
    query = select(audit)
    if actor:
        query = query.where(audit.c.actor == actor)
    if action:
        query = query.where(audit.c.action.startswith(action, autoescape=True))
    if before:
        query = query.where(audit.c.id < before)
    return list(connection.execute(query.order_by(audit.c.id.desc()).limit(limit)))


def expire(connection: Connection, before: float) -> None:
    old = select(audit.c.id).where(audit.c.at < before).limit(500_000)
    connection.execute(delete(audit).where(audit.c.id.in_(old)))


def _summarize(event: Event) -> str:
    data = dict(event.data)
    changes = [
        change.kind + (f" {change.column}" if change.column else "") for change in data.get("changes", ())
    ]
    keys = (
        "contract",
        "consumer",
        "privilege",
        "to",
        "renamed_to",
        "deed",
        "policy",
        "value",
        "added",
        "removed",
        "tables",
        "expires",
        "run_id",
        "reason",
        "message",
    )
    return "; ".join([*changes[:20], *(f"{key}: {data[key]}" for key in keys if data.get(key))])


def _row(at: float, actor: str, action: str, warehouse: str, object_name: str, detail: str) -> dict[str, Any]:
    texts = {
        "actor": actor,
        "action": action,
        "warehouse": warehouse,
        "object": object_name,
        "detail": detail,
    }
    return {"at": at, "noted_at": at} | {key: text[:2000].replace("\x00", "") for key, text in texts.items()}
