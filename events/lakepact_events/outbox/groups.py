"""Stores the positions of the HTTP feed's consumer groups, and limits their number. Each principal has its own."""

from sqlalchemy import Connection, delete, func, select, update

from lakepact_common.db.engine import put
from lakepact_events.outbox import sinks
from lakepact_events.outbox.log import marks

MAX_PER_OWNER = 100
MAX_TOTAL = 10_000

_table = sinks.sinks
_IS_GROUP = _table.c.owner.is_not(None)


class TooManyGroups(Exception):
    pass


def sink_name(owner: str, group: str) -> str:
    """`owner` is empty on a server without authentication."""
    return f"group:{group} {owner}".rstrip()


def save(connection: Connection, owner: str, group: str, position: int, now: float) -> None:
    name = sink_name(owner, group)
    update_position = update(_table).where(_table.c.name == name).values(position=position, active_at=now)
    if connection.execute(update_position).rowcount:
        return
    connection.execute(select(marks).with_for_update())  # so that two new groups do not take one free slot
    _check_limits(connection, owner, name)
    # An abandoned group must not make the log grow forever, so groups do not hold back retention.
    put(
        connection,
        _table,
        name=name,
        position=position,
        retains=False,
        owner=owner,
        created_at=now,
        active_at=now,
    )


def oldest(connection: Connection, limit: int) -> list[str]:
    """Returns the sink names of the groups that were created first."""
    query = select(_table.c.name).where(_IS_GROUP).order_by(_table.c.created_at, _table.c.name)
    return list(connection.execute(query.limit(limit)).scalars())


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(_table).where(_IS_GROUP, _table.c.active_at < before))


def _check_limits(connection: Connection, owner: str, name: str) -> None:
    counts = select(func.count(), func.count().filter(_table.c.owner == owner))
    total, owned = connection.execute(counts.where(_IS_GROUP, _table.c.name != name)).one()
    if owner and owned >= MAX_PER_OWNER:
        raise TooManyGroups(
            f"A principal may have {MAX_PER_OWNER} consumer groups. "
            "Delete one with: lakepact events delete-group NAME"
        )
    if total >= MAX_TOTAL:
        raise TooManyGroups(
            f"The server may have {MAX_TOTAL} consumer groups. "
            "An administrator can delete one with: lakepact events forget SINK"
        )
