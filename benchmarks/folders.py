"""How much longer `lakepact plan` and `lakepact apply` take for a folder of 200 contracts than for one of 1."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from benchmarks import sides
from tests.support.lakes import contract
from tests.support.services import eventually

MANY = 200
ROUNDS = 5
ROWS = pa.table({f"c{number}": range(100) for number in range(20)})
PROMISED = "\n".join(
    [
        "- {name: c0, logicalType: integer, required: true}",
        "- {name: c1, logicalType: integer, logicalTypeOptions: {minimum: 0}}",
        *(f"- {{name: {name}, physicalType: long}}" for name in ROWS.column_names[2:]),
    ]
)
STEPS = (("plan", "new"), ("apply", "new"), ("plan", "applied"), ("apply", "applied"))


def run(postgres):
    sides.heading("Database", "Command", "Contracts", "1 contract", f"{MANY} contracts", "Ratio")
    for database, url in (("SQLite", None), ("PostgreSQL", postgres.database())):
        with sides.ours(url) as (server,), tempfile.TemporaryDirectory() as directory:
            seconds = measure(server, Path(directory))
        for step in STEPS:
            one, many = seconds[step, 1], seconds[step, MANY]
            times = (f"{statistics.median(values):.2f} s" for values in (one, many))
            ratios = [large / small for small, large in zip(one, many, strict=True)]
            sides.row(database, *step, *times, sides.spread(ratios))


def measure(server, directory):
    """Each round has new tables, so that it finds no contract, and no manifest in the server's cache."""
    seconds = defaultdict(list)
    for number in range(ROUNDS):
        folders = {
            size: prepare(server.lake, directory / f"round{number}_{size}", size) for size in (1, MANY)
        }
        for step in STEPS:
            for size, folder in folders.items():
                eventually(lambda: is_idle(server), 120)
                seconds[step, size].append(timed(server.lake, step, folder, size))
    return seconds


def prepare(lake, folder, size):
    folder.mkdir()
    lake.catalog.create_namespace(folder.name)
    for number in range(size):
        name = f"{folder.name}.t{number}"
        lake.catalog.create_table(name, ROWS.schema).append(ROWS)
        (folder / f"t{number}.yaml").write_text(contract(PROMISED, name, id=name))
    return folder


def is_idle(server):
    return all(sink["backlog"] == 0 for sink in server.root.status()["sinks"])


def timed(lake, step, folder, size):
    command, state = step
    environment = os.environ | {"LAKEPACT_URL": lake.url, "LAKEPACT_TOKEN": lake.token}
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-m", "lakepact", command, folder, "--json"],
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    elapsed = time.perf_counter() - started
    actions = [change["action"] for change in json.loads(result.stdout)["changes"]]
    assert actions == ["created" if state == "new" else "unchanged"] * size
    return elapsed
