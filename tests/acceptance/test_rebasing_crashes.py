"""Kills servers while PyIceberg, DuckDB and Java append to one table that rebases. `make faults` runs the long form."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import duckdb
import pyarrow as pa
import pytest
import requests
from pyiceberg.exceptions import CommitFailedException

from tests.acceptance.test_crashes import LONG
from tests.support.java import JavaError
from tests.support.lakes import Process, field, schema
from tests.support.races import REBASING
from tests.support.services import eventually

NAME, BATCH, KILLS = "sales.orders", 3, 25 if LONG else 2


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_no_row_is_lost_or_doubled(postgres, java, tmp_path, version):
    def by_pyiceberg(lake, ids):
        lake.catalog.load_table(NAME).append(pa.table({"id": ids}))

    def by_duckdb(lake, ids):
        with lake.duckdb() as connection:
            connection.execute(f"INSERT INTO lake.{NAME} SELECT unnest({ids})")

    def by_java(lake, ids):
        java.run(lake, NAME, "append", rows=[{"id": each} for each in ids])

    def keep_writing(write, server):
        while not stop.is_set():
            batch = next(batches)
            try:
                write(server.lake, list(range(batch * BATCH, (batch + 1) * BATCH)))
            except (requests.RequestException, CommitFailedException, duckdb.Error, JavaError):
                time.sleep(0.5)  # it may or may not have landed
            else:
                acknowledged[batch] = write
                time.sleep(choose.uniform(0, 0.3))  # or the quick engines would leave Java no processor

    def progress():
        wanted = Counter(list(acknowledged.values())) + Counter(engines * 2)
        eventually(
            lambda: Counter(list(acknowledged.values())) >= wanted or any(each.done() for each in running),
            120,
        )

    # PyIceberg cannot write format 3.
    engines = [
        by_java,
        by_duckdb,
        by_duckdb,
        *[by_pyiceberg] * (3 if version == 2 else 0),
    ]
    batches, acknowledged, stop, choose = itertools.count(), {}, threading.Event(), random.Random(version)
    with ExitStack() as stack:
        settings = {"database_url": postgres.database(), "data": tmp_path}
        servers = [stack.enter_context(Process(**settings)) for _ in range(2)]
        lake = servers[0].lake
        lake.create(NAME, schema(field(1, "id")), properties={"format-version": str(version), **REBASING})
        by_java(lake, [-3, -2, -1])  # its first commit takes seconds
        pool = stack.enter_context(ThreadPoolExecutor(len(engines)))
        stack.callback(stop.set)
        running = [pool.submit(keep_writing, *each) for each in zip(engines, itertools.cycle(servers))]
        for _ in range(KILLS):
            progress()
            (victim := choose.choice(servers)).kill()
            victim.start()
        progress()
        stop.set()
        for each in running:
            each.result()
        rows, snapshots = java.run(lake, NAME, "lineage"), lake.load(NAME)["metadata"]["snapshots"]
        announced = [
            change["snapshot_id"] for event in lake.events() for change in event["data"].get("changes", ())
        ]
        lake.check_events()

    assert len({row[0] for row in rows}) == len(rows) == BATCH * len(snapshots)
    sequence_of = {row[0] // BATCH: row[1] for row in rows}
    assert acknowledged.keys() <= sequence_of.keys()
    assert sorted(sequence_of.values()) == [each["sequence-number"] for each in snapshots]
    assert announced == [each["snapshot-id"] for each in snapshots]
    if version == 3:
        assert len({row[3] for row in rows} - {None}) == len(rows)
    assert any(each["manifest-list"].endswith("-rebased.avro") for each in snapshots)
    print(f"\nFormat {version}: {len(acknowledged)} appends acknowledged, {KILLS} kills")
