"""Takes the locks of a migration on PostgreSQL, without deadlocking the servers that are running.

A migration that locked tables as it went would deadlock with commits, and PostgreSQL may then abort either side.
So it takes every lock first, and gives way long before PostgreSQL looks for a deadlock, which is after a second.
"""

import time

from sqlalchemy import Connection, text
from sqlalchemy.exc import OperationalError

from lakepact_common.errors import ConfigurationError

ATTEMPTS = 100
PAUSE_SECONDS = 0.3  # lets the requests that queued behind an attempt finish
_ATTEMPT_MILLISECONDS = 300

# The catalog names its primary keys TABLE_pk, which tells its tables from any others in the schema.
_OWN_TABLES = text(
    "SELECT relname FROM pg_class JOIN pg_constraint ON conrelid = pg_class.oid "
    "WHERE conname = relname || '_pk' AND relnamespace = to_regnamespace(quote_ident(current_schema())) "
    "AND pg_has_role(relowner, 'USAGE') AND relname ~ '^[a-z0-9_]+$'"
)
# One statement, so that its time limit covers all the locks, however far away the database is.
_LOCK = """
DO $$
DECLARE wanted text;
BEGIN
    FOREACH wanted IN ARRAY ARRAY[{names}] LOOP
        EXECUTE 'LOCK TABLE ' || quote_ident(wanted) || ' IN ACCESS EXCLUSIVE MODE';
    END LOOP;
EXCEPTION WHEN query_canceled OR deadlock_detected OR lock_not_available THEN
    RAISE lock_not_available USING TABLE = wanted;
END $$
"""


def lock_tables(connection: Connection) -> None:
    """Locks the catalog's tables until the transaction ends."""
    names = sorted(connection.execute(_OWN_TABLES).scalars())
    for _ in range(ATTEMPTS):
        if (busy := _try_to_lock(connection, names)) is None:
            connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            return
        # The transactions in the way hold this table while they wait for others, so it has to come first.
        names.sort(key=lambda name: name != busy)
        time.sleep(PAUSE_SECONDS)
    raise ConfigurationError(
        f"Nothing was migrated, because the table {names[0]} stays locked, perhaps by a backup or a vacuum. "
        "Try again when that has ended."
    )


def _try_to_lock(connection: Connection, names: list[str]) -> str | None:
    """Takes all the locks, or takes none and returns the table that it waited for."""
    from psycopg.errors import LockNotAvailable, QueryCanceled

    connection.exec_driver_sql("SAVEPOINT locks")
    try:
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {_ATTEMPT_MILLISECONDS}")
        connection.exec_driver_sql(_LOCK.format(names=", ".join(f"'{name}'" for name in names)))
    except OperationalError as error:
        if not isinstance(error.orig, LockNotAvailable | QueryCanceled):
            raise
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT locks")
        return error.orig.diag.table_name or names[0]
    return None
