"""Reads one row by its key on the event loop, because the hop to a thread would cost more than the query.

It is 26 times as fast as using a thread on SQLite (8 against 214 µs), and 3 times as fast on a local
PostgreSQL (96 against 315 µs). Method: `AsyncLookup.first` against `asyncio.to_thread` running the same `Statement`
on a pooled connection, as the median of 15 alternating rounds of 1,000 sequential calls.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from lakepact_common.db import postgres
from lakepact_common.db.engine import Database
from lakepact_common.db.statements import Statement

if TYPE_CHECKING:
    from psycopg.pq.abc import PGconn, PGresult

CONNECTIONS = 4  # to PostgreSQL, in addition to the pool's


@dataclass(slots=True)
class _Link:
    connection: Any
    is_prepared: bool | None = None  # None until its first use


class AsyncLookup:
    """Runs one short query. On PostgreSQL it calls libpq directly, and returns every value as text.

    psycopg's own asynchronous cursor is not used, because it cannot be cancelled while the database hangs.
    """

    def __init__(self, database: Database, statement: Statement) -> None:
        self._database = database
        self._statement = statement
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._sqlite: Connection | None = None
        self._idle: list[_Link] = []

    async def first(self, values: dict[str, str]) -> Any:
        if self._database.is_sqlite:  # SQLite's readers never block
            self._sqlite = self._sqlite or self._database.read()
            return self._statement.first(self._sqlite, values)
        async with self._slots:
            try:
                result = await self._execute(values)
            except self._database.engine.dialect.loaded_dbapi.Error as error:
                self.close()  # the idle connections are probably broken too
                raise OperationalError(None, None, error) from error
        if not result.ntuples:
            return None
        row = (result.get_value(0, column) for column in range(result.nfields))
        return [None if value is None else value.decode() for value in row]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().connection.pgconn.finish()
        if self._sqlite:
            self._sqlite.close()
            self._sqlite = None

    async def _execute(self, values: dict[str, str]) -> "PGresult":
        if self._idle:
            # An idle time-out may have closed it. The query only reads, so it can be sent again.
            with suppress(self._database.engine.dialect.loaded_dbapi.OperationalError):
                return await self._execute_on(self._idle.pop(), values)
        return await self._execute_on(_Link(await self._database.connect_async()), values)

    async def _execute_on(self, link: _Link, values: dict[str, str]) -> "PGresult":
        names = sorted(values)
        parameters = [values[name].encode() for name in names]
        pgconn = link.connection.pgconn
        try:
            if link.is_prepared is None:
                link.is_prepared = await self._prepare(link.connection, names)
            if link.is_prepared:
                pgconn.send_query_prepared(b"lookup", parameters)
            else:
                pgconn.send_query_params(self._numbered(names), parameters)
            result = await _read_result(pgconn)
        except BaseException:
            pgconn.finish()
            raise
        self._idle.append(link)
        return result

    async def _prepare(self, connection: Any, names: list[str]) -> bool:
        """Returns False behind a pooler, where the statement cannot be prepared."""
        pgconn = connection.pgconn
        pgconn.send_query(postgres.BACKEND_PID.encode())
        if postgres.is_pooled(connection, int((await _read_result(pgconn)).get_value(0, 0) or 0)):
            return False
        pgconn.send_prepare(b"lookup", self._numbered(names))
        await _read_result(pgconn)
        return True

    def _numbered(self, names: list[str]) -> bytes:
        return (self._statement.for_postgres % {name: f"${n}" for n, name in enumerate(names, 1)}).encode()


async def _read_result(pgconn: "PGconn") -> "PGresult":
    loop = asyncio.get_running_loop()
    socket = pgconn.socket
    results: list[PGresult] = []
    while True:  # a short query always fits in an idle socket's buffer, so only reads need waiting for
        while pgconn.is_busy():
            readable = asyncio.Event()
            loop.add_reader(socket, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(socket)
            pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            return results[0]
        if result.error_message:
            from psycopg.errors import error_from_result

            raise error_from_result(result)
        results.append(result)
