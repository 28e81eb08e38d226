"""Migrates the database to the schema that this release expects. The previous release keeps running meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, inspect, select
from sqlalchemy.exc import DBAPIError

from lakepact_app.migrations import locking
from lakepact_common.db import upgrades
from lakepact_common.db.engine import Database
from lakepact_common.errors import ConfigurationError
from lakepact_common.logs import describe_error

# The revision of the oldest release that can run on this release's schema. Raise it with the first migration that
# such a release could not live with, and never past the previous release. Revisions sort as text.
OLDEST_COMPATIBLE = "0001"

_ADVISORY_LOCK_ID = 0x4C50_0000


def config(connection: Connection | None = None) -> Config:
    settings = Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return settings


def migrate(database: Database, finish: bool = False) -> tuple[str | None, str]:
    """Returns the revisions before and after. All steps run in one transaction, one server at a time.

    `finish` declares that no process of an earlier release is left.
    """
    with _exclusively(database) as (connection, current):
        after = _upgrade(connection, current)
        if finish:
            if after != latest_revision():
                raise ConfigurationError(
                    f"The database is at revision {after}. Finish with that newer Lakepact."
                )
            upgrades.finish(connection)
    return current, after


def prepare(database: Database) -> None:
    """Runs at start-up. It migrates SQLite and empty databases, and leaves others to `lakepact migrate`."""
    with _exclusively(database) as (connection, current):
        if current and current < latest_revision() and not database.is_sqlite:
            raise ConfigurationError(
                f"The database is at revision {current}. Back it up, then run: lakepact migrate"
            )
        _upgrade(connection, current)


def is_upgrade_open(database: Database) -> bool:
    with database.read() as connection:
        return upgrades.oldest_revision(connection) is not None


@cache
def latest_revision() -> str:
    return str(ScriptDirectory.from_config(config()).get_current_head())


@contextmanager
def _exclusively(database: Database) -> Iterator[tuple[Connection, str | None]]:
    """Opens the transaction, and gives the database's revision."""
    try:
        with database.write() as connection:
            if not database.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK_ID)))
            yield connection, MigrationContext.configure(connection).get_current_revision()
    except DBAPIError as error:
        raise ConfigurationError(
            f"The database cannot be used. {describe_error(error.orig or error)}"
        ) from None


def _upgrade(connection: Connection, current: str | None) -> str:
    latest = latest_revision()
    if current == latest:
        return latest
    has_record = inspect(connection).has_table(upgrades.open_upgrade.name)
    oldest = upgrades.oldest_revision(connection) if has_record else None
    if current and current > latest:
        if oldest is None or oldest > latest:
            raise ConfigurationError(
                f"The database is at revision {current}, from a newer Lakepact. Upgrade this one."
            )
        return current
    if current is None or connection.dialect.name == "sqlite":
        command.upgrade(config(connection), "head")
    else:
        locking.lock_tables(connection)
        command.upgrade(config(connection), "head")
        upgrades.begin(connection, max(oldest or current, OLDEST_COMPATIBLE))
    return latest
