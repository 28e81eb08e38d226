"""A commit through a gateway against a direct one, and the cost of a poll, with 30 ms to the upstream."""

import asyncio
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx

import lakepact
from benchmarks import sides
from benchmarks.load import COLUMNS, Table, drive
from tests.support import orders, pointer_catalogs, rest_catalogs
from tests.support.gateways import in_front_of
from tests.support.lakes import TestServer, ok
from tests.support.services import DelayProxy

ROUNDS, SECONDS, SNAPSHOTS, TABLES, NAMESPACES = 5, 3, 100, 10_000, 10


@contextmanager
def gateway_to(postgres, upstream, uri):
    """Yields a server, and an owner's client of its gateway."""
    with sides.ours(postgres.database()) as (server,):
        in_front_of(server.root, upstream, uri=uri)
        server.root.grant("own", "warehouse:front", "client:bench")
        yield server, TestServer(server.lake.url, "front", server.lake.token)


@contextmanager
def distant_reference(postgres):
    with (
        tempfile.TemporaryDirectory() as folder,
        rest_catalogs.reference(postgres, location=Path(folder).as_uri()) as server,
        DelayProxy(server.port) as proxy,
    ):
        yield rest_catalogs.RunningRestCatalog(server, Path(folder).as_uri(), {"uri": server.url}, {}), proxy


def commit_seconds(table, seconds=SECONDS):
    return statistics.median(
        end - began for _, began, end in asyncio.run(drive([table], Table.commit, seconds))
    )


def compare(name, rounds):
    medians = (f"{statistics.median(each) * 1000:.1f} ms" for each in zip(*rounds, strict=True))
    sides.row(name, *medians, sides.spread([through / direct for through, direct in rounds]), 1.5)


def rest_commits(postgres):
    with (
        distant_reference(postgres) as (upstream, proxy),
        gateway_to(postgres, upstream, proxy.url) as (_, lake),
    ):
        commit_seconds(Table(upstream.server.url, SNAPSHOTS), 15)  # for the JIT compiler
        through = Table(f"{lake.url}/catalog", SNAPSHOTS, lake.token, warehouse="front")
        lake.apply(sides.promised(COLUMNS), f"bench.{through.name}")
        direct = Table(proxy.url, SNAPSHOTS)
        compare(
            "the reference server", [(commit_seconds(through), commit_seconds(direct)) for _ in range(ROUNDS)]
        )


@contextmanager
def distant_sql_catalog(postgres):
    """Yields the catalog, a proxy to its database, and the `uri` that leads through the proxy."""
    uri = postgres.database()
    with (
        tempfile.TemporaryDirectory() as folder,
        pointer_catalogs.sql_catalog(Path(folder).as_uri(), uri) as upstream,
        DelayProxy(postgres.port, protocol="tcp") as proxy,
    ):
        yield upstream, proxy, uri.replace(f":{postgres.port}", f":{proxy.port}")


def sql_commits(postgres):
    """PyIceberg appends a row. Going direct, it writes the metadata file itself."""

    def append_seconds(table):
        timings = []
        for _ in range(10):
            began = time.monotonic()
            table.append(orders.orders(1.0))
            timings.append(time.monotonic() - began)
        return statistics.median(timings)

    with (
        distant_sql_catalog(postgres) as (upstream, _, uri),
        gateway_to(postgres, upstream, uri) as (_, lake),
    ):
        through = orders.create(lake)
        lake.apply("- {name: id, logicalType: integer}\n- {name: amount, logicalType: number}")
        distant = replace(
            upstream, properties=upstream.properties | {"uri": uri.replace(":", "+psycopg:", 1)}
        )
        direct = distant.direct.create_table("sales.direct", orders.SCHEMA)
        compare("a SQL catalog", [(append_seconds(through), append_seconds(direct)) for _ in range(ROUNDS)])


def poll_cost(name, server, lake, requests):
    with lakepact.Client(lake.url, "front", token=lake.token) as client:

        def measure():
            requests()
            began, cpu = time.monotonic(), sides.cpu_seconds(server)
            status = client.gateway.poll()
            assert (status.failure, status.problems, status.mirrored) == (None, [], TABLES)
            return time.monotonic() - began, sides.cpu_seconds(server) - cpu, requests()

        first = measure()
        seconds, cpu, sent = zip(*(measure() for _ in range(3)), strict=True)
    sides.row(name, max(sent), sides.spread(seconds, 1), sides.spread(cpu, 1), f"{first[0]:.0f}")


def rest_poll(postgres):
    with (
        distant_reference(postgres) as (upstream, proxy),
        gateway_to(postgres, upstream, proxy.url) as (server, lake),
        httpx.Client(base_url=f"{upstream.server.url}/v1", timeout=60) as http,
        ThreadPoolExecutor(4) as pool,
    ):

        def create(number):
            body = {"name": f"t{number}", "schema": {"type": "struct", "fields": COLUMNS}}
            ok(http.post(f"namespaces/n{number % NAMESPACES}/tables", json=body))

        for number in range(NAMESPACES):
            ok(http.post("namespaces", json={"namespace": [f"n{number}"]}))
        list(pool.map(create, range(TABLES)))
        poll_cost("the reference server", server, lake, lambda: len(proxy.requests()))


def sql_poll(postgres):
    with (
        distant_sql_catalog(postgres) as (upstream, proxy, uri),
        gateway_to(postgres, upstream, uri) as (server, lake),
    ):
        for number in range(TABLES):
            namespace = f"n{number % NAMESPACES}"
            upstream.direct.create_namespace_if_not_exists(namespace)
            upstream.direct.create_table((namespace, f"t{number}"), orders.SCHEMA)
        poll_cost("a SQL catalog", server, lake, lambda: len(proxy.requests()))


def run(postgres):
    sides.heading("a commit, with 30 ms to", "through the gateway", "direct", "ratio", "target")
    rest_commits(postgres)
    sql_commits(postgres)
    print()
    sides.heading(
        f"a poll of {TABLES} tables in", "requests", "seconds", "CPU seconds", "the first poll's seconds"
    )
    rest_poll(postgres)
    sql_poll(postgres)
