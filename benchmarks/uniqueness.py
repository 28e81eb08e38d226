"""A 10,000-row append with rising keys under `uniqueness: commit`, to a table of 1 million rows and to one of 10."""

import statistics
import time
from operator import truediv

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.exceptions import ForbiddenError

from benchmarks import sides
from tests.support.appends import append_each
from tests.support.lakes import Process
from tests.support.orders import terms

SIZES = (1_000_000, 10_000_000)
BATCH, ROUNDS, APPENDS = 10_000, 5, 5
CASES = (
    (100_000, "one for each file", "commit"),
    (BATCH, "merged", "commit"),
    (BATCH, "one for each file", "commit"),
    (BATCH, "one for each file", "no contract"),
)


def rows(first, count):
    ids = pa.arange(first, first + count)
    return pa.table(
        {"id": ids, "amount": pc.random(count), "note": pc.bit_wise_and(ids, 1023).cast(pa.string())}
    )


class Growing:
    """A table that was loaded by appends of `per_file` rows, each with its own manifest. Five snapshots are left."""

    def __init__(self, lake, name, size, per_file):
        self.lake, self.name, self.size = lake, name, size
        catalog = lake.pyiceberg()
        catalog._session.hooks["response"].append(self._time_request)
        catalog.create_namespace_if_not_exists("bench")
        self.table = catalog.create_table(self.name, rows(0, 1).schema)
        append_each(lake, self.name, (rows(first, per_file) for first in range(0, size, per_file)))
        self.table.refresh()

    def _time_request(self, response, **_):
        self.request_seconds = response.elapsed.total_seconds()

    def merge_manifests(self):
        assert self.lake.cli("table", "maintain", self.name, "--task", "manifests").status == 0
        self.table.refresh()

    def promise(self):
        sla = terms(uniqueness="commit", unprovenData="refuse")
        self.lake.apply("- {name: id, unique: true}", self.name, sla=sla, id=self.name)
        try:
            self.table.append(rows(self.size // 2, 1))
        except ForbiddenError:
            return
        raise AssertionError("a duplicate key landed")

    def append(self):
        """Returns the time of the whole append, and of its commit request."""
        batch = rows(self.size, BATCH)
        self.size += BATCH
        began = time.perf_counter()
        self.table.append(batch)
        return time.perf_counter() - began, self.request_seconds


def compare(tables, *labels):
    rounds = [[[table.append() for _ in range(APPENDS)] for table in tables] for _ in range(ROUNDS + 1)][1:]
    for part, what in enumerate(("the append", "its commit")):
        small, large = (
            [statistics.median(times[part] for times in each[side]) for each in rounds] for side in (0, 1)
        )
        medians = (f"{statistics.median(times) * 1000:.1f} ms" for times in (small, large))
        sides.row(*labels, what, *medians, sides.spread(list(map(truediv, large, small))))


def run(postgres):
    sides.heading(
        "Rows in a file", "Manifests", "`uniqueness`", "Timed", "1 million rows", "10 million rows", "Ratio"
    )
    with Process(database_url=postgres.database()) as server:
        for number, (per_file, manifests, term) in enumerate(CASES):
            tables = [Growing(server.lake, f"bench.t{number}_{size}", size, per_file) for size in SIZES]
            for table in tables:
                if manifests == "merged":
                    table.merge_manifests()
                if term == "commit":
                    table.promise()
            compare(tables, f"{per_file:,}", manifests, term)
