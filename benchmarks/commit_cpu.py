"""The server's processor time for a small commit on PostgreSQL and MinIO, with its workers in the same process."""

import asyncio
import statistics

from benchmarks import sides
from benchmarks.load import COLUMNS, CONNECTIONS, Table, drive
from tests.support.orders import caught_up
from tests.support.services import Minio

ROUNDS, SECONDS, SNAPSHOTS, TARGET_MS = 5, 3, 10, 4


def milliseconds(server, tables):
    before = sides.cpu_seconds(server)
    commits = len(asyncio.run(drive(tables, Table.commit, SECONDS)))
    caught_up(server.root)
    return (sides.cpu_seconds(server) - before) / commits * 1000


def run(postgres):
    sides.heading("connections", "processor time for a commit", f"ratio to {TARGET_MS} ms")
    with Minio() as minio, sides.ours(postgres.database()) as (server,):
        lake = sides.bucket_of(server, minio)
        tables = [
            Table(f"{lake.url}/catalog", SNAPSHOTS, lake.token, warehouse=lake.warehouse)
            for _ in range(CONNECTIONS)
        ]
        for table in tables:
            lake.apply(sides.promised(COLUMNS), f"bench.{table.name}", id=table.name)
        milliseconds(server, tables)
        for count in (1, CONNECTIONS):
            rounds = [milliseconds(server, tables[:count]) for _ in range(ROUNDS)]
            sides.row(
                count,
                f"{statistics.median(rounds):.1f} ms",
                sides.spread([each / TARGET_MS for each in rounds]),
            )
