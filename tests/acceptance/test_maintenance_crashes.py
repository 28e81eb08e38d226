"""Interleaves writers, all five maintenance tasks and `kill -9`. Every retained snapshot must keep its rows."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException, ValidationException

from lakepact_workers.maintenance.tasks import TASKS
from tests.support.lakes import Process, ok
from tests.support.services import eventually

ROUNDS = 30 if os.environ.get("LAKEPACT_TEST_LONG") else 3


@pytest.mark.slow
def test_every_retained_snapshot_keeps_its_rows(postgres, tmp_path):
    choose, settings = random.Random(9), {"database_url": postgres.database(), "data": tmp_path}
    with Process(workers=False, **settings) as server, Process("worker", **settings) as worker:
        lake, states, stop = server.lake, {}, []
        lake.catalog.create_namespace("sales")
        properties = {
            "write.metadata.previous-versions-max": "3",
            "history.expire.min-snapshots-to-keep": "4",
        }
        table = lake.catalog.create_table(
            "sales.orders", pa.schema({"id": pa.int64()}), properties=properties
        )

        def write():
            """Changes rows. It is the only writer, so it can record the rows at each sequence number."""
            rows, number, own = frozenset(), 0, random.Random(1)
            while not stop:
                number += 1
                # A maintenance task may commit first.
                with suppress(CommitFailedException, ValidationException, FileNotFoundError):
                    table.refresh()
                    if rows and own.random() < 0.25:
                        table.delete(f"id = {(gone := own.choice(sorted(rows)))}")
                        rows -= {gone}
                    else:
                        table.append(pa.table({"id": [number, -number]}))
                        rows |= {number, -number}
                    states[table.current_snapshot().sequence_number] = rows
                    if number % 15 == 0:
                        table.manage_snapshots().create_tag(
                            table.current_snapshot().snapshot_id, f"t{number}"
                        ).commit()
                time.sleep(own.uniform(0, 0.3))

        def age_files():
            """Backdates the files of earlier rounds, so that orphans are really deleted."""
            for file in known:
                with suppress(FileNotFoundError):
                    os.utime(file, (0, 0))
            known[:] = Path(table.location()[7:]).rglob("*.*")

        def ask(task):
            body = {"task": task, "older_than": {"expire": "0", "orphans": "24h"}.get(task)}
            return ok(lake.manage("POST", "tables/sales.orders/maintenance", body))["id"]

        def ended(identifier):
            found = ok(lake.manage("GET", f"tables/sales.orders/maintenance/{identifier}"))
            return found["state"] not in ("waiting", "running") and found

        known, outcomes = [], []
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            try:
                for _ in range(ROUNDS):
                    count = len(states)
                    eventually(lambda count=count: len(states) > count + 5 or writing.done())
                    age_files()
                    asked = list(map(ask, choose.sample(list(TASKS) * 2, 10)))
                    eventually(partial(ended, choose.choice(asked[:4])), 120)
                    time.sleep(choose.uniform(0, 0.15))
                    worker.kill()
                    worker.start()
                    outcomes += [eventually(partial(ended, each), 120) for each in asked]
            finally:
                stop.append(True)
            writing.result()
        assert [
            each for each in outcomes if each["state"] == "failed" or "No file was touched" in each["reason"]
        ] == []
        assert {each["task"] for each in outcomes if any(each["report"].values())} >= {
            "compact",
            "expire",
            "metadata",
        }
        for snapshot in table.refresh().snapshots():
            expected = states[max(each for each in states if each <= snapshot.sequence_number)]
            assert sorted(
                table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()["id"].to_pylist()
            ) == sorted(expected)
