"""Records that servers of an earlier release may still be running, from a migration until `migrate --finish`."""

from sqlalchemy import Column, Connection, Integer, Table, Text, delete, select

from lakepact_common.db.engine import metadata, put

open_upgrade = Table(  # a single row, or none
    "open_upgrade",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("oldest_revision", Text, nullable=False),
)


def oldest_revision(connection: Connection) -> str | None:
    """Returns the revision of the oldest release that may be running, or None if the upgrade is finished."""
    return connection.execute(select(open_upgrade.c.oldest_revision)).scalar()


def begin(connection: Connection, oldest: str) -> None:
    put(connection, open_upgrade, id=1, oldest_revision=oldest)


def finish(connection: Connection) -> None:
    connection.execute(delete(open_upgrade))
