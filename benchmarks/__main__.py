"""`make bench`, or some parts of it: python -m benchmarks [PART]..."""

import sys
from importlib import import_module

from tests.support.services import Postgres

PARTS = (
    "throughput",
    "latency",
    "events",
    "compaction",
    "growth",
    "folders",
    "uniqueness",
    "storage",
    "hot_table",
    "commit_cpu",
    "busy_workers",
    "gateway",
)

with Postgres() as postgres:
    for name in sys.argv[1:] or PARTS:
        import_module(f"benchmarks.{name}").run(postgres)
        print()
