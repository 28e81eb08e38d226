"""Connects to the database, which is SQLite or PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import orjson
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Integer,
    MetaData,
    Table,
    Text,
    create_engine,
    delete,
    event,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from lakepact_common.db import postgres
from lakepact_common.db.statements import Statement
from lakepact_common.errors import ConfigurationError
from lakepact_common.extras import require_extra

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "ix": "%(table_name)s_%(column_0_N_name)s_ix",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
    }
)

Key = Text().with_variant(Text(collation="C"), "postgresql")  # ordered by code point on both databases
Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite auto-increments only an INTEGER key

DB_UNAVAILABLE = (OperationalError, InterfaceError, PoolTimeout)

MIN_SQLITE_VERSION = (3, 35)  # the first with RETURNING
_ANSWER_SECONDS = 3

# An unreachable database must give an error within seconds. The kernel's default timeouts take minutes.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "client_encoding": "utf8",
    "application_name": "lakepact",
}


class Database:
    def __init__(self, address: str, connections: int = 10) -> None:
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):
            raise ConfigurationError(
                "The database URL should look like postgresql://user@host/name."
            ) from None
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite and url.database in (None, "", ":memory:"):
            raise ConfigurationError("A SQLite database needs a file: sqlite:///path/to/catalog.db")
        if self.is_sqlite:
            _require_recent_sqlite()
        else:
            if url.get_backend_name() not in ("postgresql", "postgres"):
                raise ConfigurationError("The database URL must start with postgresql:// or sqlite:///.")
            require_extra("psycopg", "postgres")
            url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
        new_engine = partial(
            create_engine,
            url,
            isolation_level="AUTOCOMMIT",  # a read is then one round trip; `write` sends its own BEGIN
            pool_timeout=5,
            pool_use_lifo=True,
            hide_parameters=True,
            json_serializer=lambda value: orjson.dumps(value).decode(),
            json_deserializer=orjson.loads,
        )
        self.engine = new_engine(pool_size=connections, max_overflow=-1 if self.is_sqlite else connections)
        self._reserve = new_engine(pool_size=1, max_overflow=-1)
        self._begin = Statement("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
        # SQLite writers that race on the busy timeout sleep for far too long, so they queue here.
        self._write_lock: AbstractContextManager[Any] = threading.Lock() if self.is_sqlite else nullcontext()
        for engine in (self.engine, self._reserve):
            if self.is_sqlite:
                event.listen(engine, "connect", _configure_sqlite)
            else:
                postgres.watch_connections(engine)

    def queue_writers_on(self, file: Path) -> None:
        """On SQLite, extends the queue of writers to all processes that name this file. Call it before any writes."""
        if self.is_sqlite:
            from lakepact_common.db.process_lock import ProcessLock

            self._write_lock = ProcessLock(file)

    def read(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def write(self, *, for_lease: bool = False) -> Iterator[Connection]:
        """Runs one transaction, which is durable when the block ends.

        A lease is renewed on a connection from outside the pool, which requests can exhaust.
        """
        with self._write_lock, (self._reserve if for_lease else self.engine).connect() as connection:
            connection.begin()  # so that a lost connection is not silently replaced
            self._begin.execute(connection)
            yield connection
            connection.commit()

    def is_pooled(self) -> bool:
        """Returns True if PostgreSQL is reached through a pooler, such as PgBouncer."""
        with self.read() as connection:
            return bool(connection.info.get("is_pooled"))

    async def connect_async(self) -> Any:
        """Opens an asynchronous connection to PostgreSQL, outside the pool."""
        import psycopg

        _, settings = self.engine.dialect.create_connect_args(self.engine.url)
        return await psycopg.AsyncConnection.connect(**settings, autocommit=True)

    def is_responsive(self) -> bool:
        """Returns False if a new connection, or a query on it, times out. A pooler connects without PostgreSQL.

        Any other error reaches the waiting request by itself, and so counts as a response.
        """
        if self.is_sqlite:
            return True
        import psycopg
        from psycopg.conninfo import conninfo_attempts

        _, settings = self.engine.dialect.create_connect_args(self.engine.url)
        timed_out = False
        # Each address is tried separately, because psycopg raises only the type of the last address's error.
        with suppress(psycopg.Error):  # no host name resolves
            for attempt in conninfo_attempts(settings):
                try:
                    with closing(self.engine.dialect.connect(**attempt)) as connection:
                        return postgres.answers(cast(Any, connection), _ANSWER_SECONDS)
                except psycopg.Error as error:
                    timed_out |= isinstance(error, psycopg.errors.ConnectionTimeout)
        return not timed_out

    def close(self) -> None:
        self.engine.dispose()
        self._reserve.dispose()


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """Returns an INSERT that supports `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_new(connection: Connection, table: Table, **values: Any) -> bool:
    """Inserts a row unless its key exists. Returns True if it was inserted."""
    statement = upsert(connection, table).on_conflict_do_nothing().returning(*table.primary_key)
    return connection.execute(statement, values).first() is not None


def put(connection: Connection, table: Table, **values: Any) -> None:
    """Inserts a row, or updates the given columns of the row with the same primary key."""
    statement = upsert(connection, table).values(values)
    connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=values))


def delete_batch(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> int:
    """Deletes up to 5,000 of the matching rows of a table with a simple key, and returns their number."""
    (key,) = table.primary_key
    batch = select(key).where(*conditions).limit(5000)
    return connection.execute(delete(table).where(key.in_(batch), *conditions)).rowcount


def _require_recent_sqlite() -> None:
    advice = "Use a Python with a newer SQLite, such as uv's, or set LAKEPACT_DATABASE_URL to PostgreSQL."
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        found, needed = (
            ".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, MIN_SQLITE_VERSION)
        )
        raise ConfigurationError(
            f"Lakepact needs SQLite {needed} or later, and this Python has {found}. {advice}"
        )
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT * FROM json_each('[]')")
    except sqlite3.OperationalError:  # they were optional before 3.38
        raise ConfigurationError(
            f"This Python's SQLite was built without its JSON functions. {advice}"
        ) from None


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("busy_timeout=10000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
