"""What one commit adds to the database, indexes included, once the workers have seen its event."""

import statistics
from itertools import pairwise

from sqlalchemy import text

from benchmarks import sides
from benchmarks.load import Table, rate
from lakepact_common.db.engine import Database
from tests.support.orders import caught_up

KEPT = ("events", "history", "audit", "inbox")
ROUNDS, SECONDS, TARGET_BYTES = 5, 6, 1500


def run(postgres):
    with sides.ours(postgres.database()) as (server,):
        database, tables = Database(server.database_url), sides.contracted([server], 100)

        def after_a_round():
            """It vacuums, as autovacuum would, so that the space of dead rows is used again."""
            rate(tables, Table.commit, SECONDS)
            caught_up(server.root)
            with database.read() as connection:
                connection.exec_driver_sql("VACUUM")
                sizes = [connection.scalar(text(f"SELECT pg_total_relation_size('{name}')")) for name in KEPT]
                return connection.scalar(text("SELECT count(*) FROM history")), *sizes

        marks = [after_a_round() for _ in range(ROUNDS + 1)]
    rounds = [
        [(last - first) / (new[0] - old[0]) for first, last in zip(old[1:], new[1:], strict=True)]
        for old, new in pairwise(marks)
    ]
    totals = [sum(each) for each in rounds]
    medians = (f"{statistics.median(each):,.0f}" for each in (*zip(*rounds, strict=True), totals))
    sides.heading("commits", *(f"bytes in {name}" for name in KEPT), "in all", f"ratio to {TARGET_BYTES:,}")
    sides.row(
        f"{marks[-1][0] - marks[0][0]:,}", *medians, sides.spread([each / TARGET_BYTES for each in totals])
    )
