"""How many values of a manifest or a data file fail a promise. A key is a digest, which names no file or value."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import BigInteger, Column, Connection, Double, Table, delete, select, update

from lakepact_common.db.engine import DB_UNAVAILABLE, Key, metadata, upsert
from lakepact_common.durations import DAY
from lakepact_common.iterables import chunks
from lakepact_contracts.checks.from_statistics import Range
from lakepact_events.outbox.log import EventLog

file_counts = Table(
    "file_counts",
    metadata,
    Column("key", Key, primary_key=True),
    Column("low", BigInteger, nullable=False),
    Column("high", BigInteger, nullable=False),
    Column("used_at", Double, nullable=False, index=True),
)


@dataclass(frozen=True)
class StoredCounts:
    log: EventLog

    def load(self, keys: Collection[str]) -> dict[str, Range]:
        now = self.log.clock()
        with self.log.database.read() as connection:
            queries = (select(file_counts).where(file_counts.c.key.in_(batch)) for batch in chunks(keys))
            rows = [row for query in queries for row in connection.execute(query)]
        for batch in chunks(row.key for row in rows if row.used_at < now - DAY / 2):
            with suppress(*DB_UNAVAILABLE), self.log.database.write() as connection:
                connection.execute(
                    update(file_counts).where(file_counts.c.key.in_(batch)).values(used_at=now)
                )
        return {row.key: (row.low, row.high) for row in rows}

    def save(self, counts: Mapping[str, Range]) -> None:
        """Keeps the narrower of two ranges. Rows are written in order of key, so that no two saves deadlock."""
        now = self.log.clock()
        rows = (
            {"key": key, "low": low, "high": high, "used_at": now}
            for key, (low, high) in sorted(counts.items())
            if 0 <= low <= high < 2**63
        )
        for batch in chunks(rows):
            with suppress(*DB_UNAVAILABLE), self.log.database.write() as connection:
                statement = upsert(connection, file_counts)
                old, new = file_counts.c, statement.excluded
                changes = {"low": new.low, "high": new.high, "used_at": new.used_at}
                is_narrower = new.high - new.low <= old.high - old.low
                connection.execute(
                    statement.on_conflict_do_update(index_elements=["key"], set_=changes, where=is_narrower),
                    batch,
                )


def expire(connection: Connection, before: float) -> None:
    expired = select(file_counts.c.key).where(file_counts.c.used_at < before).limit(100_000)
    connection.execute(delete(file_counts).where(file_counts.c.key.in_(expired)))
