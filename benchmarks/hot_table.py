"""Many writers on one table, on PostgreSQL and with 30 ms to storage, beside the reference server and Nessie."""

import asyncio
import itertools
import logging
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pyiceberg.exceptions import CommitFailedException

from benchmarks import sides
from benchmarks.appenders import HotTable
from benchmarks.load import Table, drive
from tests.support import orders, rest_catalogs
from tests.support.races import REBASING
from tests.support.services import DelayedStorage, Minio

ROUNDS, SECONDS, WRITERS, WAITING = 3, 4, 32, 70


def pyiceberg_writers(lake, storage):
    logging.getLogger("pyiceberg").setLevel(logging.ERROR)  # it reports each retry

    def succeeding(name, properties):
        orders.create(lake, name=name, properties=properties)
        tables = [lake.pyiceberg(**storage.options).load_table(name) for _ in range(WRITERS)]
        start = threading.Barrier(WRITERS)

        def append(table):
            start.wait()
            with suppress(CommitFailedException):
                table.append(orders.orders(1))
                return 1
            return 0

        with ThreadPoolExecutor(WRITERS) as pool:
            done = sum(pool.map(append, tables))
        assert len(tables[0].refresh().scan().to_arrow()) == done
        return done

    rounds = [
        (succeeding(f"bench.a{each}", REBASING), succeeding(f"bench.b{each}", {})) for each in range(ROUNDS)
    ]
    counts = (sides.spread(each, 0) for each in zip(*rounds, strict=True))
    shares = sides.spread([done / WRITERS for done, _ in rounds])
    sides.row(
        f"PyIceberg writers of {WRITERS} that succeed, against no rebasing; share of all", *counts, shares, 1
    )


def append_rates(postgres, lake, storage):
    """A catalog that does not rebase does best with one writer, so it is measured that way too."""
    with (
        rest_catalogs.reference(postgres, storage) as reference,
        rest_catalogs.nessie(postgres, storage) as nessie,
    ):
        ours = (f"{lake.url}/catalog", storage, lake.token, lake.warehouse)
        others = {
            "no rebasing": ours,
            "the reference": (reference.url, storage),
            "Nessie": (nessie.url, storage),
        }
        for arguments in others.values():
            HotTable(*arguments).rate(4, 10)  # for the JIT compilers
        own, rates = [], {name: [] for name in others}
        for _ in range(ROUNDS):
            own.append(HotTable(*ours, REBASING).rate(WRITERS, SECONDS))
            for name, arguments in others.items():
                rates[name].append([HotTable(*arguments).rate(writers, SECONDS) for writers in (WRITERS, 1)])
    for name, rounds in rates.items():
        for index, writers in enumerate((f"{WRITERS} writers", "one writer")):
            theirs = [each[index] for each in rounds]
            medians = (f"{statistics.median(each):.1f}" for each in (own, theirs))
            ratios = sides.spread([mine / other for mine, other in zip(own, theirs, strict=True)], 1)
            sides.row(
                f"appends a second from {WRITERS} writers, against {name} with {writers}",
                *medians,
                ratios,
                10,
            )


def commit_elsewhere(server, minio):
    with DelayedStorage(minio, 0.2) as slow_storage:
        lake, slow_lake = sides.bucket_of(server, minio), sides.bucket_of(server, slow_storage)
        quick, slow = (
            Table(f"{lake.url}/catalog", 10, lake.token, warehouse=each.warehouse)
            for each in (lake, slow_lake)
        )
        numbers = itertools.count()

        def set_property(table):
            return table.post(
                {"updates": [{"action": "set-properties", "updates": {"n": str(next(numbers))}}]}
            )

        async def median():
            return statistics.median(end - began for _, began, end in await drive([quick], Table.commit, 2))

        async def while_waiting():
            waiting = asyncio.create_task(drive([slow] * WAITING, set_property, 3))
            await asyncio.sleep(0.5)
            seconds = await median()
            await waiting
            return seconds

        rounds = [(asyncio.run(while_waiting()), asyncio.run(median())) for _ in range(ROUNDS)]
    medians = (f"{statistics.median(each) * 1000:.1f} ms" for each in zip(*rounds, strict=True))
    ratios = sides.spread([busy / idle for busy, idle in rounds])
    sides.row(f"a commit while {WAITING} wait for a slow table, against none waiting", *medians, ratios, 1.5)


def run(postgres):
    sides.heading("case", "Lakepact", "baseline", "ratio", "target")
    with Minio() as minio, DelayedStorage(minio) as storage, sides.ours(postgres.database()) as (server,):
        lake = sides.bucket_of(server, storage)
        pyiceberg_writers(lake, storage)
        append_rates(postgres, lake, storage)
        commit_elsewhere(server, minio)
