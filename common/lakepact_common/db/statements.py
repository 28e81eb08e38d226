"""Sends the few statements that every load and commit needs straight to the database driver.

A primary key lookup is 7 times as fast as through SQLAlchemy on SQLite (7 against 54 µs), and twice as fast on a
local PostgreSQL (90 against 204 µs). Method: `Statement.first` against `Connection.execute(text(...)).first()` on
one open connection, as the median of 15 alternating rounds of 1,000 calls. Use SQLAlchemy for everything else.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError


class Statement:
    """SQL that both databases accept, with `:name` parameters. JSON values are passed and returned as text."""

    def __init__(self, sql: str) -> None:
        self.for_sqlite = sql
        self.for_postgres = re.sub(r":(\w+)", r"%(\1)s", sql)

    def execute(self, connection: Connection, values: Mapping[str, Any] | None = None) -> int:
        """Returns the number of rows changed."""
        return int(self._run(connection, values, fetch=False))

    def first(self, connection: Connection, values: Mapping[str, Any]) -> Any:
        return next(iter(self._run(connection, values, fetch=True)), None)

    def _run(self, connection: Connection, values: Mapping[str, Any] | None, fetch: bool) -> Any:
        dialect = connection.dialect
        pooled = connection.connection
        sql = self.for_sqlite if dialect.name == "sqlite" else self.for_postgres
        try:
            if (cursor := pooled.info.get("cursor")) is None:
                cursor = pooled.info["cursor"] = pooled.cursor()
            cursor.execute(sql, values or ())
            return cursor.fetchall() if fetch else cursor.rowcount
        except dialect.loaded_dbapi.Error as error:
            if dialect.is_disconnect(error, pooled, None):
                connection.invalidate(error)
                connection.engine.dispose()  # the idle connections are broken too
            raise DBAPIError.instance(
                sql, None, error, dialect.loaded_dbapi.Error, dialect=dialect
            ) from error


class BulkStatement:
    """SQL that takes many rows as one parameter, and so costs one call of the driver.

    It reads them `FROM {rows}`, with the given columns and `place`, which is their order.
    """

    def __init__(self, sql: str, **columns: str) -> None:
        """`columns` has the SQL type of each column. JSON values are passed as text."""
        of_sqlite = (f"json_extract(value, '$[{index}]') AS {name}" for index, name in enumerate(columns))
        of_postgres = (
            f"CAST(value ->> {index} AS {kind}) AS {name}"
            for index, (name, kind) in enumerate(columns.items())
        )
        sqlite_rows = f"(SELECT key AS place, {', '.join(of_sqlite)} FROM json_each(:rows))"
        postgres_rows = (
            f"(SELECT place, {', '.join(of_postgres)} "
            "FROM json_array_elements(CAST(:rows AS json)) WITH ORDINALITY AS given (value, place))"
        )
        self._sqlite = Statement(sql.format(rows=sqlite_rows))
        self._postgres = Statement(sql.format(rows=postgres_rows))

    def execute(self, connection: Connection, rows: Sequence[Sequence[Any]]) -> None:
        statement = self._sqlite if connection.dialect.name == "sqlite" else self._postgres
        if rows:
            statement.execute(connection, {"rows": orjson.dumps(rows).decode()})
