"""What contracts, large tables, a large catalog and a heavy neighbour do to latency. All on PostgreSQL."""

import asyncio
import random
import re
import statistics
import struct
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx
from sqlalchemy import text

from benchmarks import sides
from benchmarks.load import Table, drive
from lakepact_common.db.engine import Database
from tests.support.lakes import field, new_snapshot, ok, schema
from tests.support.snapshots import Writer

ROUNDS = 5


def times(table, request, seconds=1.0, rate=None):
    return [(end - began) * 1000 for _, began, end in asyncio.run(drive([table], request, seconds, rate))]


def compare(measure, target, with_it, without):
    with_it(), without()
    rounds = [(with_it(), without()) for _ in range(ROUNDS)]
    medians = (f"{statistics.median(each):.2f} ms" for each in zip(*rounds, strict=True))
    sides.row(measure, *medians, sides.spread([one / other for one, other in rounds]), target)


def median(table, request):
    return lambda: statistics.median(times(table, request))


def wide_contract(postgres):
    columns = [field(number, f"c{number}") for number in range(1, 201)]
    with sides.ours(postgres.database()) as servers:
        (guarded,), lake = sides.contracted(servers, 100, 1, columns), servers[0].lake
        free = Table(f"{lake.url}/catalog", 100, lake.token, columns)
        compare(
            "a commit under a 200-column contract, against none",
            1.1,
            median(guarded, Table.commit),
            median(free, Table.commit),
        )


def data_promises(postgres):
    """Manifests hold 1,000 files each. The statistics decide, so the data files need not exist."""

    def appender(lake, files):
        name = f"bench.of{files}"
        lake.create(name, schema(field(1, "v")))
        writer, bounds = Writer(lake, name), [{"key": 1, "value": struct.pack("<q", 5)}]
        entry = {
            "content": 0,
            "file_format": "PARQUET",
            "record_count": 9,
            "file_size_in_bytes": 9,
            "null_value_counts": [{"key": 1, "value": 0}],
        }

        def manifest(count):
            paths = (f"/data/{random.getrandbits(64)}" for _ in range(count))
            return writer.manifest(
                *(
                    entry | {"file_path": each, "lower_bounds": bounds, "upper_bounds": bounds}
                    for each in paths
                )
            )

        manifests = [manifest(1000) for _ in range(files // 1000)]
        ok(writer.commit(*manifests))
        promise = "- {name: v, required: true, logicalType: integer, logicalTypeOptions: {minimum: 0}}"
        assert lake.apply(promise, name, id=name)["warnings"] == []

        def append():
            manifests.append(manifest(10))
            updates = new_snapshot(
                lake.load(name)["metadata"], **{"manifest-list": writer.listing(manifests)}
            )
            began = time.perf_counter()
            reply = lake.commit(updates, name)
            assert reply.is_success
            return (time.perf_counter() - began) * 1000

        return lambda: statistics.median(append() for _ in range(5))

    with sides.ours(postgres.database(), workers=False, check_time="120s") as (server,):
        measure = "a 10-file append under data promises, to 100,000 files against 1,000"
        compare(measure, 1.5, appender(server.lake, 100_000), appender(server.lake, 1000))


def fill(server, tables, contracts, events=0):
    """The rows of one real table and its contract, copied under other names. They share its metadata file."""
    statements = f"""
        INSERT INTO entries (id, name, kind, uuid, metadata_location, version, revision,
            created_at, warehouse_id, namespace_id, key)
        SELECT gen_random_uuid(), json_build_array('bench', 'copy' || n), kind, gen_random_uuid(),
            metadata_location, 0, 0, created_at, warehouse_id, namespace_id, 'bench' || chr(31) || 'copy' || n
            FROM entries, generate_series(1, {tables - 1}) n;
        INSERT INTO claims SELECT warehouse_id, 'file:///copies/' || id, id FROM entries WHERE version = 0;
        INSERT INTO grants SELECT 'table:' || id, 'client:bench', 'own' FROM entries WHERE version = 0;
        INSERT INTO agreements (id, warehouse_id, key, version, document)
        SELECT gen_random_uuid(), warehouse_id, 'copy' || n, 1, replace(document, key, 'copy' || n)
            FROM agreements, generate_series(1, {contracts - 1}) n;
        INSERT INTO bindings SELECT warehouse_id, 'bench' || chr(31) || key, id FROM agreements WHERE key LIKE 'copy%';
        INSERT INTO agreement_history (agreement_id, step, at)
        SELECT a.id, step, at FROM agreements a, agreement_history WHERE a.key LIKE 'copy%';
        INSERT INTO events (position, at, body) SELECT position + n, at, body
            FROM (SELECT * FROM events ORDER BY position DESC LIMIT 1) last, generate_series(1, {events}) n;
        ANALYZE"""
    server.root.status()
    with Database(server.database_url).write() as connection:
        for each in statements.split(";"):
            connection.execute(text(each))


def resident(server):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) // 1024
    )


def large_catalog(postgres):
    with (
        sides.ours(postgres.database(), workers=False) as (large,),
        sides.ours(postgres.database(), workers=False) as (small,),
    ):
        (one,), (other,) = sides.contracted([large], 100, 1), sides.contracted([small], 100, 1)
        fill(large, 100_000, 10_000, 1_000_000)
        fill(small, 100, 10)
        for request in (Table.load, Table.commit):
            measure = f"a {request.__name__} with 100,000 tables and 10,000 contracts, against 100 and 10"
            compare(measure, 1.2, median(one, request), median(other, request))

        def any_of(count):
            return lambda table: table.load().replace(
                table.name.encode(), b"copy%d" % random.randrange(1, count)
            )

        compare(
            "the same, with each load of a random table",
            1.5,
            median(one, any_of(100_000)),
            median(other, any_of(100)),
        )
        times(one, any_of(100_000), 10)
        pages = console(large)
        sides.row("the larger server's peak memory", f"{resident(large)} MiB", "", "", "400 MiB")
        sides.row(
            "its slowest console page, with a million events",
            f"{max(pages.values()):.0f} ms",
            "",
            max(pages, key=pages.get),
            "",
        )


def console(server):
    with httpx.Client(base_url=server.lake.url, timeout=60) as browser:
        csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
        browser.post(
            "/sign-in", data={"csrf": csrf, "client": "bench", "secret": server.login["client_secret"]}
        )
        paths = "/ /tables /tables?q=copy777 /contracts /events /events?before=500000"
        paths += " /events?type=slo.* /dependencies /alerts /table?name=bench.copy7 /contract?id=copy7 /dropped /admin"
        return {
            each: min(browser.get(each).raise_for_status().elapsed.total_seconds() for _ in "12") * 1000
            for each in paths.split()
        }


def _commit_on(table, seconds):
    times(table, Table.commit, seconds)
    return table


def heavy_neighbour(postgres):
    with sides.ours(postgres.database()) as servers, ProcessPoolExecutor(1) as pool:
        (small,), heavy = sides.contracted(servers, 10, 1), sides.contracted(servers, 10_000, 1)

        def p99():
            return statistics.quantiles(times(small, Table.load, 3, rate=200), n=100)[-1]

        def disturbed():
            committing = pool.submit(_commit_on, heavy[0], 3.4)
            time.sleep(0.2)
            found, heavy[0] = p99(), committing.result()
            return found

        compare("p99 of small loads beside commits to 10,000 snapshots, against quiet", 3, disturbed, p99)


def run(postgres):
    sides.heading("measure", "with", "against", "ratio", "target")
    for each in (wide_contract, data_promises, large_catalog, heavy_neighbour):
        each(postgres)
