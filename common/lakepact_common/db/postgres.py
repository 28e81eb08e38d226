"""Keeps connections to PostgreSQL working behind a pooler such as PgBouncer, and through idle time-outs."""

import selectors
import time
from typing import TYPE_CHECKING, Any

from sqlalchemy import Engine, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

if TYPE_CHECKING:
    import psycopg

# A connection that has rested for longer is pinged before its next use. Under load, none rests for so long.
PING_AFTER_SECONDS = 0.5

BACKEND_PID = "SELECT pg_backend_pid()"


def is_pooled(connection: "psycopg.BaseConnection[Any]", backend_pid: int) -> bool:
    """Tells from the result of `BACKEND_PID` whether a pooler stands between the connection and PostgreSQL.

    A pooler greets its client with a process id of its own, because it has to route cancellations. Behind one,
    each transaction may run in another session, so nothing may be left in a session: no prepared statement, no
    `LISTEN`, no `SET` and no session lock.
    """
    return connection.info.backend_pid != backend_pid


def watch_connections(engine: Engine) -> None:
    event.listen(engine, "connect", _on_connect)
    event.listen(engine, "checkin", _on_checkin)
    event.listen(engine, "checkout", _on_checkout)


def answers(connection: "psycopg.Connection[Any]", seconds: float) -> bool:
    """Returns False if a query gets no reply in time. The connection is of no further use."""
    connection.pgconn.send_query(b"SELECT 1")
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(seconds))


def _on_connect(connection: Any, entry: ConnectionPoolEntry) -> None:
    (backend_pid,) = connection.execute(BACKEND_PID).fetchone()
    entry.info["is_pooled"] = is_pooled(connection, backend_pid)
    if entry.info["is_pooled"]:
        connection.prepare_threshold = None


def _on_checkin(_: Any, entry: ConnectionPoolEntry) -> None:
    entry.info["used_at"] = time.monotonic()


def _on_checkout(connection: Any, entry: ConnectionPoolEntry, _: Any) -> None:
    """Replaces a connection that was closed while it rested. The ping also restarts the server's idle timer."""
    if "used_at" in entry.info and time.monotonic() - entry.info["used_at"] > PING_AFTER_SECONDS:
        try:
            connection.execute("SELECT 1")
        except connection.Error as error:
            raise DisconnectionError from error
