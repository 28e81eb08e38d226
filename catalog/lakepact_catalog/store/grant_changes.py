"""The changes to grants that OpenFGA has yet to receive, or has just received."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Double, Table, Text, delete, insert, select, update

from lakepact_catalog.model.privileges import Grant, Privilege, Securable, SecurableKind
from lakepact_common.db.engine import Key, Serial, metadata

GrantAction = Literal["add", "remove", "remove-all"]
_SENT_SECONDS = 3600  # far longer than a request that read the grants can wait for its transaction

grant_changes = Table(
    "grant_changes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("action", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("target_id", Key, nullable=False, index=True),
    Column("subject", Text, nullable=False),
    Column("privilege", Text, nullable=False),
    Column("held_until", Double, nullable=False),  # by the server that is sending it
    Column("sent_at", Double, index=True),
    sqlite_autoincrement=True,
)


class GrantChange(NamedTuple):
    id: int
    action: GrantAction
    kind: SecurableKind
    target_id: str
    subject: str
    privilege: Privilege
    held_until: float
    sent_at: float | None

    @property
    def target(self) -> Securable:
        """It has no name and no containers, which OpenFGA does not store."""
        return Securable(self.kind, self.target_id, "")


def add(connection: Connection, action: GrantAction, target: Securable, grant: Grant | None = None) -> None:
    row = {
        "action": action,
        "kind": target.kind,
        "target_id": target.id,
        "subject": grant.subject if grant else "",
        "privilege": grant.privilege if grant else "",
        "held_until": 0,
    }
    connection.execute(insert(grant_changes), row)


def unsent(connection: Connection) -> list[GrantChange]:
    return _select(connection, grant_changes.c.sent_at.is_(None))


def on_targets(connection: Connection, targets: Collection[Securable]) -> list[GrantChange]:
    keys = {target.key for target in targets}
    changes = _select(connection, grant_changes.c.target_id.in_([target.id for target in targets]))
    return [change for change in changes if change.target.key in keys]


def held_until(connection: Connection, change: GrantChange) -> float | None:
    """Returns None if the change has been sent."""
    is_unsent = (grant_changes.c.id == change.id) & grant_changes.c.sent_at.is_(None)
    return connection.execute(select(grant_changes.c.held_until).where(is_unsent)).scalar()


def claim(connection: Connection, change: GrantChange, now: float, until: float) -> bool:
    """Returns False if another thread or server has sent the change, or is sending it."""
    is_free = grant_changes.c.sent_at.is_(None) & (grant_changes.c.held_until <= now)
    statement = update(grant_changes).where(grant_changes.c.id == change.id, is_free)
    return connection.execute(statement.values(held_until=until)).rowcount > 0


def release(connection: Connection, change: GrantChange, until: float, sent_at: float | None) -> bool:
    """Ends the claim that lasts until this time. Returns False if another server has taken it over."""
    is_claimed = (grant_changes.c.id == change.id) & (grant_changes.c.held_until == until)
    statement = update(grant_changes).where(is_claimed).values(held_until=0, sent_at=sent_at)
    return connection.execute(statement).rowcount > 0


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(grant_changes).where(grant_changes.c.sent_at < now - _SENT_SECONDS))


def _select(connection: Connection, condition: ColumnElement[bool]) -> list[GrantChange]:
    rows = connection.execute(select(grant_changes).where(condition))
    return sorted(map(GrantChange._make, rows))
