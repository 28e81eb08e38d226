"""Writes the catalog's database to one file, and loads such a file into an empty SQLite or PostgreSQL database.

The file is gzipped JSON lines: a header, then for each table its name and columns followed by its rows, then the
row count. Tables are read by reflection, so a later release can load the file as it was written and then migrate.
"""

import base64
import gzip
import time
import zlib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson
from alembic import command
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import Connection, LargeBinary, MetaData, Table, func, insert, select

from lakepact_app import migrations
from lakepact_common.db import upgrades
from lakepact_common.db.engine import Database
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_common.iterables import chunks
from lakepact_common.new_files import create_atomically
from lakepact_events.outbox import restores
from lakepact_events.outbox.log import last_position

FORMAT = "lakepact-backup-1"


def create(database: Database, cipher: SecretCipher, file: Path) -> int:
    """Writes a consistent backup, even while servers are running. Returns the number of rows."""
    count = 0
    with database.read() as connection, create_atomically(file) as stream:
        connection.exec_driver_sql(
            "BEGIN" if database.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )
        if (revision := MigrationContext.configure(connection).get_current_revision()) is None:
            raise BadRequestError(
                "There is no catalog in this database. Set --data or LAKEPACT_DATABASE_URL."
            )
        with gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=3, filename="") as out:
            out.write(_encode_line({"format": FORMAT, "revision": revision, "key": cipher.encrypt(FORMAT)}))
            for table in _reflect_tables(connection).values():
                out.write(_encode_line({"table": table.name, "columns": table.c.keys()}))
                for row in _read_rows(connection, table, database.is_sqlite):
                    out.write(_encode_line(row))
                    count += 1
            out.write(_encode_line({"rows": count}))
        connection.rollback()
    return count


def load(database: Database, cipher: SecretCipher, file: Path) -> int:
    """Loads a backup in one transaction, and migrates it. Returns the number of rows."""
    try:
        with gzip.open(file) as source, database.write() as connection:
            lines = map(orjson.loads, source)
            _create_tables(connection, cipher, next(lines))
            tables = _reflect_tables(connection)
            connection.execute(tables["log_marks"].delete())
            count = _insert_rows(connection, tables, lines)
            if not database.is_sqlite:
                _reset_sequences(connection, tables)
            command.upgrade(migrations.config(connection), "head")
            upgrades.finish(connection)  # no earlier release runs on a new database
            restores.jump(connection, time.time(), resumable=True)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError, TypeError, StopIteration):
        raise BadRequestError(f"{file} is not a whole Lakepact backup. Nothing was loaded.") from None
    return count


def _create_tables(connection: Connection, cipher: SecretCipher, header: dict[str, str]) -> None:
    """Checks the header, and creates the tables as they were at the backup's revision."""
    if header["format"] != FORMAT:
        raise ValueError
    if MigrationContext.configure(connection).get_current_revision():
        raise BadRequestError("A backup is loaded into an empty database, and this one has a catalog.")
    try:
        cipher.decrypt(header["key"])
        command.upgrade(migrations.config(connection), header["revision"])
    except UnavailableError:
        raise BadRequestError(
            "Set LAKEPACT_SECRET_KEY to the key of the backup's catalog: secret.key in its data folder."
        ) from None
    except CommandError:
        raise BadRequestError("The backup is from a newer Lakepact. Upgrade this one.") from None


def _insert_rows(connection: Connection, tables: dict[str, Table], lines: Iterator[Any]) -> int:
    """Inserts the rows that follow the header, and checks their number against the last line."""
    count = 0
    heading: dict[str, Any] = {}  # the latest line that is not a row
    for is_heading, group in groupby(lines, lambda line: isinstance(line, dict)):
        if is_heading:
            heading = list(group)[-1]  # those before it belong to empty tables
            continue
        table = tables[heading["table"]]
        for rows in chunks(group):
            connection.execute(insert(table), [_decode_row(table, heading["columns"], row) for row in rows])
            count += len(rows)
    if heading.get("rows") != count:
        raise EOFError
    return count


def _reflect_tables(connection: Connection) -> dict[str, Table]:
    """Returns the tables by name. A table comes after those that its foreign keys refer to."""
    metadata = MetaData()
    metadata.reflect(connection)
    return {table.name: table for table in metadata.sorted_tables if table.name != "alembic_version"}


def _read_rows(connection: Connection, table: Table, is_sqlite: bool) -> Iterator[list[Any]]:
    # A namespace must be loaded after its parent, whose key sorts first.
    order = [table.c.key] if table.name == "namespaces" else list(table.primary_key)
    query = select(table).order_by(*order)
    if table.name == "events":  # SQLite's positions are its ids. PostgreSQL's are assigned after the commit.
        start = last_position(connection)
        if (jumps := table.metadata.tables.get("log_jumps")) is not None:
            start = max([start, *connection.execute(select(jumps.c.base)).scalars()])
        number = func.row_number().over(partition_by=table.c.position.is_(None), order_by=table.c.id) + start
        position = table.c.id if is_sqlite else func.coalesce(table.c.position, number)
        query = select(position.label("id"), position.label("position"), table.c.at, table.c.body)
    if not is_sqlite:  # without a cursor, the driver would hold a whole table in memory
        sql = str(query.compile(connection, compile_kwargs={"literal_binds": True}))
        connection.exec_driver_sql(f"DECLARE backup CURSOR FOR {sql}")
        while rows := connection.exec_driver_sql("FETCH 1000 FROM backup").all():
            yield from map(list, rows)
        connection.exec_driver_sql("CLOSE backup")
    else:
        yield from map(list, connection.execute(query))


def _reset_sequences(connection: Connection, tables: dict[str, Table]) -> None:
    """Moves PostgreSQL's sequences past the ids that were loaded."""
    for table in tables.values():
        if table.autoincrement_column is not None:
            highest = select(func.max(table.c.id)).scalar_subquery()
            connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), highest)))


def _encode_line(value: Any) -> bytes:
    return orjson.dumps(value, lambda content: base64.b64encode(content).decode(), orjson.OPT_APPEND_NEWLINE)


def _decode_row(table: Table, columns: list[str], row: list[Any]) -> dict[str, Any]:
    pairs = zip(columns, row, strict=True)
    return {
        name: base64.b64decode(value) if isinstance(table.c[name].type, LargeBinary) else value
        for name, value in pairs
    }
