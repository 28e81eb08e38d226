"""Connects to the database of an upstream SQL catalog, and bounds how long it is waited for."""

import math
import os
import socket
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, DisconnectionError, SQLAlchemyError

from lakepact_catalog.upstream.pointer_rules import timeout_seconds
from lakepact_common.errors import BadRequestError, ConfigurationError, OutcomeUnknownError, UnavailableError
from lakepact_common.extras import require_extra

_URI_FORMS = "upstream.uri must look like postgresql://user@host/name or sqlite:////path/to/catalog.db"
# Other parameters of libpq name files on the server, such as `passfile` and `service`, or lift the timeouts.
_POSTGRES_PARAMETERS = frozenset(
    "application_name channel_binding options sslmode sslrootcert target_session_attrs".split()
)
_MAX_IDLE_CONNECTIONS = 8


class UpstreamDatabase:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._timeout = timeout_seconds(options)
        self._password = options.get("password", "")
        self._current = threading.local()
        url = _parse(options.get("uri", ""))
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._engine = self._sqlite(url) if self._is_sqlite else self._postgres(url)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self._connection() as connection:
                yield connection
        except DataError as error:
            raise BadRequestError(f"The upstream database refused a value ({self._cause(error)})") from None
        except SQLAlchemyError as error:
            raise UnavailableError(f"The upstream database failed ({self._cause(error)})") from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Runs one transaction. Until COMMIT is sent, any failure leaves the database as it was."""
        with self.read() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            try:
                connection.commit()
            except DBAPIError as error:
                if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    raise
                raise OutcomeUnknownError(
                    f"The upstream database did not confirm the change ({self._cause(error)})"
                ) from None

    def close(self) -> None:
        self._engine.dispose()

    def _sqlite(self, url: URL) -> Engine:
        path = Path(url.database or "")
        if not path.is_absolute() or url.query or url.host:
            raise BadRequestError(f"{_URI_FORMS}, with an absolute path and no parameters")

        def connect() -> sqlite3.Connection:
            return sqlite3.connect(
                f"{path.as_uri()}?mode=rw",  # unlike the default, it does not create a missing file
                uri=True,
                timeout=self._timeout,
                isolation_level=None,
            )

        return create_engine("sqlite://", creator=connect, poolclass=NullPool, hide_parameters=True)

    def _postgres(self, url: URL) -> Engine:
        try:
            require_extra("psycopg", "postgres")
        except ConfigurationError as error:
            raise BadRequestError(str(error)) from None
        parameters = {name: values[-1] for name, values in url.normalized_query.items()}
        user = parameters.pop("user", url.username)
        if parameters.pop("ssl", "false") == "true":
            parameters.setdefault("sslmode", "verify-full")  # what it means to the JDBC driver
        if schema := parameters.pop("currentSchema", ""):
            parameters["options"] = f"{parameters.get('options', '')} -csearch_path={schema}".strip()
        if unknown := sorted(parameters.keys() - _POSTGRES_PARAMETERS):
            raise BadRequestError(f"upstream.uri cannot have the parameter {unknown[0]}")
        if not url.host:
            raise BadRequestError(_URI_FORMS)
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", username=user, query=parameters),
            connect_args={
                "connect_timeout": math.ceil(self._timeout),
                "client_encoding": "utf8",
                "prepare_threshold": None,  # a pooler such as PgBouncer may not keep prepared statements
                # Without these two, libpq would send the server's own PGPASSWORD or ~/.pgpass to the upstream.
                "password": self._password,
                "passfile": f"{os.devnull}/none",
            },
            isolation_level="READ COMMITTED",  # a lost race is then an UPDATE of no rows, and not an error
            pool_size=_MAX_IDLE_CONNECTIONS,
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(engine, "connect", self._on_connect, insert=True)  # ahead of SQLAlchemy's first queries
        event.listen(engine, "checkout", self._on_checkout)
        return engine

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with ExitStack() as deadlines:
            self._current.deadlines = deadlines
            with self._engine.connect() as connection:
                try:
                    yield connection
                finally:
                    with suppress(SQLAlchemyError):
                        connection.rollback()
                    deadlines.close()  # before another thread can take the connection

    def _on_connect(self, connection: Any, *_: object) -> None:
        self._current.deadlines.enter_context(_deadline(connection, self._timeout))

    def _on_checkout(self, connection: Any, *_: object) -> None:
        if not _is_quiet(connection):
            raise DisconnectionError  # the pool then opens another
        self._current.deadlines.enter_context(_deadline(connection, self._timeout))

    def _cause(self, error: SQLAlchemyError) -> str:
        text = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
        return (text.replace(self._password, "***") if self._password else text)[:300]


def _parse(uri: str) -> URL:
    if uri.startswith("jdbc:sqlite:"):
        uri = "sqlite:///" + uri.removeprefix("jdbc:sqlite:").removeprefix("file:")
    try:
        url = make_url(uri.removeprefix("jdbc:"))
    except (ArgumentError, ValueError):
        raise BadRequestError(_URI_FORMS) from None
    if url.password is not None or any("password" in name.lower() for name in url.query):
        raise BadRequestError("upstream.uri must not hold a password. Give it as upstream.password.")
    if url.get_backend_name() not in ("postgresql", "postgres", "sqlite"):
        raise BadRequestError(_URI_FORMS)
    return url


def _socket_of(connection: Any) -> socket.socket:
    return socket.socket(fileno=socket.dup(connection.fileno()))  # on Windows, `os.dup` takes no socket


@contextmanager
def _deadline(connection: Any, seconds: float) -> Iterator[None]:
    """Shuts the socket down once the time is up, because libpq waits for a reply without a limit."""
    with _socket_of(connection) as duplicate:

        def cut() -> None:
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _is_quiet(connection: Any) -> bool:
    """Returns False if the server has closed an idle connection, or has announced that it will."""
    with _socket_of(connection) as duplicate:
        try:
            duplicate.recv(1, socket.MSG_PEEK)  # libpq's sockets do not block
        except BlockingIOError:
            return True
        except OSError:
            pass
    return False
