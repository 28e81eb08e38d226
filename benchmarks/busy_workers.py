"""How much busy workers slow a commit, and how far behind they fall.

One server has a table that nothing watches, one with 100 subscriptions, and one with 1,000 triggers that count its
rows. Each round commits to the three in turn, at a steady pace, and waits for the workers between them. A ratio
compares a watched table with the unwatched one in the same round.
"""

import asyncio
import random
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load import Table, read_reply
from benchmarks.sides import heading, row, spread
from tests.support.lakes import Process, TestServer, command, ok
from tests.support.services import ROOT, Program, eventually

ROUNDS = 3
COMMITS = 20  # in each round, to each table
PAUSE_SECONDS = 0.25  # between commits, on average
SUBSCRIPTIONS = 100
TRIGGERS = 1000


def receiver():
    """Answers webhooks in a process of its own. It does little, since a real receiver is on another machine."""
    program = Program()
    program.command = [sys.executable, ROOT / "benchmarks/webhook_sink.py", program.port]
    return program


@contextmanager
def server(database_url, flags):
    """A server with identity on. Its `lake` owns the warehouse, and its `root` is an administrator."""
    with ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory())
        settings = {"data": data, "database_url": database_url or f"sqlite:///{data}/catalog.db"}
        running = Process(flags=flags, system_warehouse="none", **settings)
        running.stop_signal = signal.SIGTERM
        admin = command("bootstrap", "--json", **running.environment).json
        stack.enter_context(running)

        def signed_in(client):
            form = {"grant_type": "client_credentials", **client}
            token = ok(running.lake.http.post("/catalog/v1/oauth/tokens", data=form))["access_token"]
            return TestServer(running.lake.url, token=token)

        running.root = signed_in(admin)
        client = ok(running.root.http.post("/management/v1/clients", json={"name": "bench"}))
        running.root.grant("own", "warehouse:default", "client:bench")
        running.lake = signed_in(client)
        yield running


def watched_tables(lake, receiver_url):
    quiet, subscribed, triggering = (Table(f"{lake.url}/catalog", 100, lake.token) for _ in range(3))
    resources = [
        {
            "kind": "Subscription",
            "name": f"s{number}",
            "tables": f"bench.{subscribed.name}",
            "events": "table.updated",
            "to": {"webhook": {"url": f"{receiver_url}/{number}"}},
        }
        for number in range(SUBSCRIPTIONS)
    ] + [
        {
            "kind": "Trigger",
            "name": f"t{number}",
            "inputs": f"bench.{triggering.name}",
            "when": {"rowsChanged": 10**12 + number},
        }
        for number in range(TRIGGERS)
    ]
    for start in range(0, len(resources), 100):
        ok(lake.manage("POST", "resources", {"resources": resources[start : start + 100]}))
    return {
        "nothing": quiet,
        f"{SUBSCRIPTIONS} subscriptions": subscribed,
        f"{TRIGGERS:,} triggers": triggering,
    }


async def commit_seconds(table):
    """The pauses vary, so that the commits do not fall into step with the workers."""
    reader, writer = await asyncio.open_connection(table.url.hostname, table.url.port, limit=1 << 22)
    seconds = []
    due = time.monotonic()
    for _ in range(COMMITS):
        due += PAUSE_SECONDS * random.uniform(0.5, 1.5)
        await asyncio.sleep(due - time.monotonic())
        request = table.commit()
        began = time.monotonic()
        writer.write(request)
        status, body = await read_reply(reader)
        assert status == 200, body[:500]
        seconds.append(time.monotonic() - began)
    writer.close()
    return seconds


def wait_for_workers(root):
    """Returns the seconds until every event is handled and every job is done."""

    def is_idle():
        status = root.status()
        return not (status["jobs"]["pending"] or any(sink["backlog"] for sink in status["sinks"]))

    began = time.monotonic()
    eventually(is_idle, 600, "the workers")
    return time.monotonic() - began


def cpu_seconds(root):
    time.sleep(1.1)  # each process reports once a second
    families = text_string_to_metric_families(root.http.get("/metrics").text)
    return next(family.samples[0].value for family in families if family.name == "process_cpu_seconds")


def measure(database, database_url, flags):
    with receiver() as sink, server(database_url, flags) as running:
        sink_url = f"http://127.0.0.1:{sink.port}"
        tables = watched_tables(running.lake, sink_url)
        wait_for_workers(running.root)
        rounds = {name: [] for name in tables}
        cpu = cpu_seconds(running.root)
        for _ in range(ROUNDS):
            for name, table in tables.items():
                seconds = asyncio.run(commit_seconds(table))
                lag = wait_for_workers(running.root)
                before, cpu = cpu, cpu_seconds(running.root)
                rounds[name].append((seconds, lag, (cpu - before) / COMMITS))
        assert int(httpx.get(sink_url).text) == ROUNDS * COMMITS * SUBSCRIPTIONS
    for name, results in rounds.items():
        seconds, lags, cpus = zip(*results, strict=True)
        pairs = list(zip(seconds, rounds["nothing"], strict=True))
        ratios = [
            spread([statistic(busy) / statistic(quiet) for busy, (quiet, _, _) in pairs])
            for statistic in (statistics.median, statistics.mean, ninetieth)
        ]
        row(
            database,
            " ".join(flags) or "one process",
            name,
            f"{1000 * statistics.median(map(statistics.median, seconds)):.1f} ms",
            *ratios,
            f"{max(lags):.1f} s",
            f"{1000 * statistics.median(cpus):.0f} ms",
        )


def ninetieth(seconds):
    return statistics.quantiles(seconds, n=10)[-1]


def run(postgres):
    heading(
        "database",
        "server",
        "watched by",
        "median commit",
        "median ratio",
        "mean ratio",
        "p90 ratio",
        "workers' lag, at most",
        "CPU a commit",
    )
    for flags in (("--processes", "1"), ()):
        measure("SQLite", None, flags)
        measure("PostgreSQL", postgres.database(), flags)
