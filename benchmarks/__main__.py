"""`make bench`, or some parts of it: python -m benchmarks [throughput] [latency] [events] [compaction] [growth]"""

import sys
from importlib import import_module

from tests.support.services import Postgres

with Postgres() as postgres:
    for name in sys.argv[1:] or ("throughput", "latency", "events", "compaction", "growth"):
        import_module(f"benchmarks.{name}").run(postgres)
        print()
