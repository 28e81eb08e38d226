"""Data checks and scan planning with 30 ms to storage, on PostgreSQL and MinIO."""

import statistics
import time

import pyarrow as pa

from benchmarks import sides
from lakepact_catalog.storage.warehouse_storage import connect
from lakepact_iceberg.manifest import manifests
from tests.support.buckets import prepared_append, warehouse_on
from tests.support.lakes import Process, field, ok, schema, violated_rules
from tests.support.services import DelayedStorage, Minio, eventually

ROUNDS, FILES, MANIFESTS, BUDGET_SECONDS = 3, 1000, 400, 10
COLUMNS = schema(field(1, "code", "string"), field(2, "amount", "double"))
PATTERN = "- {name: code, logicalTypeOptions: {pattern: '^[0-9]+$'}}"
MINIMUM = "- {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}"
TOLERANCE = (
    "- {name: code, quality: [{metric: invalidValues, mustBeLessThan: 5, arguments: {pattern: '^[0-9]+$'}}]}"
)
GOOD = pa.table({"code": pa.array(["12"] * 100, pa.large_string()), "amount": [1.0] * 100})
BAD = pa.table({"code": pa.array(["x"] * 100, pa.large_string()), "amount": [-1.0] * 100})


def timed(storage, call):
    """Returns the call's result, its seconds and the number of requests that it made to storage."""
    storage.requests()
    began = time.perf_counter()
    result = call()
    return result, time.perf_counter() - began, len(storage.requests())


def report(case, rounds, baseline, target):
    """`baseline` has a number of seconds for each round."""
    seconds, requests = zip(*rounds, strict=True)
    ratios = [own / other for own, other in zip(seconds, baseline, strict=True)]
    medians = (f"{statistics.median(each):.2f} s" for each in (seconds, baseline))
    sides.row(case, f"{max(requests):,}", *medians, sides.spread(ratios, 3), target)


def restart(server):
    server.kill()
    server.start()


def many_files(server, lake, minio, storage):
    lake.create("bench.files", COLUMNS)
    updates = prepared_append(lake, "bench.files", minio, [GOOD] * (FILES - 1) + [BAD])
    for major, (name, promise) in enumerate((("a pattern", PATTERN), ("a minimum", MINIMUM)), 1):
        lake.apply(promise, "bench.files", id="files", version=f"{major}.0.0")
        rounds = []
        for _ in range(ROUNDS):
            restart(server)
            reply, *cost = timed(storage, lambda: lake.commit(updates, "bench.files"))
            assert violated_rules(reply)
            rounds.append(cost)
        case = f"refusing {FILES:,} files whose last breaks {name}, against the budget"
        report(case, rounds, [BUDGET_SECONDS] * ROUNDS, 1)


def tolerance(server, lake, minio, storage):
    lake.apply(TOLERANCE, "bench.wide", id="wide")
    eventually(lambda: ok(lake.manage("GET", "contracts/wide"))["checks"], 60)
    updates = prepared_append(lake, "bench.wide", minio, [BAD])
    rounds = []
    for _ in range(ROUNDS):
        restart(server)
        reply, *cost = timed(storage, lambda: lake.commit(updates, "bench.wide"))
        assert violated_rules(reply)
        rounds.append(cost)
    report(
        f"a tolerance on {MANIFESTS} manifests after a restart, against the budget",
        rounds,
        [BUDGET_SECONDS] * ROUNDS,
        1,
    )


def planning(server, lake, storage):
    metadata = lake.load("bench.wide")["metadata"]
    store = connect(metadata["location"], lambda: storage.options)

    def serial():
        return [
            store.read(manifest.path) for manifest in manifests.read_list(store, metadata["snapshots"][-1])
        ]

    def plan(name="bench.wide"):
        return ok(lake.iceberg("POST", f"{lake.path(name)}/plan", {}))["file-scan-tasks"]

    first, repeat, baseline = [], [], []
    for _ in range(ROUNDS):
        restart(server)
        plan("bench.files")  # the first plan of a process imports its libraries
        lake.load("bench.wide")
        for rounds in (first, repeat):
            tasks, *cost = timed(storage, plan)
            assert len(tasks) == MANIFESTS
            rounds.append(cost)
        baseline.append(timed(storage, serial)[1])
    report(f"planning a scan of {MANIFESTS} manifests, against fetching them in turn", first, baseline, 0.05)
    report("the same plan again", repeat, baseline, "no request")


def run(postgres):
    sides.heading("case", "requests", "time", "baseline", "ratio", "target")
    with (
        Minio() as minio,
        DelayedStorage(minio) as storage,
        Process(database_url=postgres.database()) as server,
    ):
        lake = warehouse_on(server.lake, storage)
        many_files(server, lake, minio, storage)
        lake.create("bench.wide", COLUMNS)
        ok(lake.commit(prepared_append(lake, "bench.wide", minio, [GOOD] * MANIFESTS, 1), "bench.wide"))
        planning(server, lake, storage)
        tolerance(server, lake, minio, storage)
