"""The servers that are measured, and how a ratio is reported."""

import os
import statistics
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.load import COLUMNS, CONNECTIONS, Table
from tests.support.buckets import warehouse_on
from tests.support.lakes import Process, TestServer, command, ok
from tests.support.services import ROOT, Program


def spread(ratios, digits=2):
    return f"{statistics.median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def heading(*heads):
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


@contextmanager
def ours(database_url=None, processes=1, **settings):
    """Servers with identity on. Each one's `lake` is a client that owns the warehouse, and is no administrator."""
    with ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory())
        settings |= {
            "data": data,
            "database_url": database_url or f"sqlite:///{data}/catalog.db",
            "secret_key": "k",
            "rate_limit": 10**6,
        }
        admin = command(
            "bootstrap",
            "--json",
            **{f"LAKEPACT_{key.upper()}": str(value) for key, value in settings.items()},
        ).json
        servers = [
            stack.enter_context(Process(**settings | ({"workers": False} if place else {})))
            for place in range(processes)
        ]

        def token(client):
            return ok(
                servers[0].lake.http.post(
                    "/catalog/v1/oauth/tokens", data={"grant_type": "client_credentials", **client}
                )
            )["access_token"]

        root = TestServer(servers[0].lake.url, token=token(admin))
        client = ok(root.http.post("/management/v1/clients", json={"name": "bench"}))
        root.grant("own", "warehouse:default", "client:bench")
        for each in servers:
            each.root, each.login, each.database_url = root, client, settings["database_url"]
            each.lake = TestServer(each.lake.url, token=token(client))
        yield servers


def promised(columns):
    return "\n".join(f"- {{name: {each['name']}, physicalType: long}}" for each in columns)


def contracted(servers, snapshots, count=CONNECTIONS, columns=COLUMNS):
    tables = []
    for place in range(count):
        lake = servers[place % len(servers)].lake
        tables.append(table := Table(f"{lake.url}/catalog", snapshots, lake.token, columns))
        lake.apply(promised(columns), f"bench.{table.name}", id=table.name)
    return tables


def bucket_of(server, storage):
    """Gives a server from `ours` a warehouse in the storage, and returns its owner's client."""
    name = warehouse_on(server.root, storage, f"b{uuid.uuid4().hex[:8]}").warehouse
    server.root.grant("own", f"warehouse:{name}", "client:bench")
    return TestServer(server.lake.url, name, server.lake.token)


def cpu_seconds(program):
    """The user and system time of all of a process's threads, on Linux."""
    fields = Path(f"/proc/{program.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def bare(database_url):
    server = Program()
    server.command = [sys.executable, ROOT / "benchmarks/bare.py", server.port, database_url or "sqlite"]
    return server
