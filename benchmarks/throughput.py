"""Loads and commits a second beside Iceberg's Java reference server and a bare handler, in turns within one run."""

import copy
import statistics
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx

from benchmarks import sides
from benchmarks.load import CONNECTIONS, Table, rate
from tests.support import rest_catalogs

ROUNDS, SECONDS, WARM_UP = 5, 1.5, 8


def mirrored(tables, servers):
    """The same requests and replies, at the bare handlers."""
    for place, table in enumerate(tables):
        twin = copy.deepcopy(table)
        twin.url = urlsplit(f"http://127.0.0.1:{servers[place % len(servers)].port}")
        text = (
            httpx.get(f"http://{table.url.netloc}{table.path}", headers=table.login)
            .raise_for_status()
            .content
        )
        httpx.put(f"http://{twin.url.netloc}{twin.path}", content=text).raise_for_status()
        yield twin


def run(postgres):
    sides.heading(
        "database",
        "snapshots",
        "request",
        "Lakepact /s",
        "reference /s",
        "bare /s",
        "to the reference",
        "to bare",
    )
    for name, database, processes in (("SQLite", None, 1), ("PostgreSQL", postgres, 2)):
        with ExitStack() as stack:
            ours = stack.enter_context(sides.ours(database and database.database(), processes))
            theirs = stack.enter_context(rest_catalogs.reference(database))
            plain = database and database.database()
            bare = [stack.enter_context(sides.bare(plain)) for _ in range(processes)]
            for snapshots in (100, 1000):
                own = sides.contracted(ours, snapshots)
                java = [Table(f"http://127.0.0.1:{theirs.port}", snapshots) for _ in range(CONNECTIONS)]
                everyone = [own, java, list(mirrored(own, bare))]
                for request in (Table.commit, Table.load):
                    rate(own, request, 2)
                    rate(java, request, WARM_UP * (2 if snapshots == 100 else 0.5))  # for the JIT compiler
                    rounds = [[rate(tables, request, SECONDS) for tables in everyone] for _ in range(ROUNDS)]
                    rates = (f"{statistics.median(each):,.0f}" for each in zip(*rounds, strict=True))
                    ratios = (sides.spread([each[0] / each[other] for each in rounds]) for other in (1, 2))
                    sides.row(name, f"{snapshots:,}", request.__name__, *rates, *ratios)
