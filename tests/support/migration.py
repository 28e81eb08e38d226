"""Follows the guide "Rename a column without downtime", while readers query the table without a pause."""

import threading
from contextlib import ExitStack, chdir

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError

from tests.support.docs import follow, follow_transcript, snippets
from tests.support.services import ROOT, eventually

GUIDE = "docs/guides/rename-a-column.md"
EXAMPLE = ROOT / "examples/rename-a-column"
TABLE, V1, V2, VIEW = "sales.orders", "sales.orders__v1", "sales.orders__v2", "sales.big_orders"
OLD, NEW = ("order_id", "amount", "quantity"), ("order_id", "total", "quantity")


class Poller(threading.Thread):
    """Repeats a query, and keeps every failure. `select(name, columns)` returns rows as tuples."""

    def __init__(self, select, name, columns):
        super().__init__()
        self.select, self.query = select, (name, columns)
        self.results, self.failures = [], []
        self.stopping = threading.Event()

    def run(self):
        while not self.stopping.wait(0.01):
            query = self.query
            try:
                self.results.append((query, sorted(self.select(*query))))
            except Exception as failure:
                self.failures.append((query, failure))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.join()

    def as_read(self, rows):
        """The view has the id of each order over 100."""
        return [row[:1] for row in rows if row[1] > 100] if self.query[0] == VIEW else rows

    def wait_for(self, rows):
        wanted = (self.query, self.as_read(rows))
        eventually(lambda: self.failures or self.results[-1:] == [wanted], 120, wanted)
        assert self.failures == []


def statements(lake, heading, block=0):
    return [line.removesuffix(";") for line in snippets(GUIDE, heading, lake)[block].splitlines()]


def follow_guide(lake, execute, finance, ml, view):
    """`execute` runs the producer's statements. The other three are the `select` functions of the readers."""
    rows = []
    with ExitStack() as stack:
        stack.enter_context(chdir(EXAMPLE))
        for statement in statements(lake, "The starting point"):
            execute(statement)
        follow(lake, GUIDE, "The starting point", block=1)
        starts = ((finance, TABLE, OLD), (ml, TABLE, OLD), (view, VIEW, OLD[:1]))
        pollers = finance, ml, view = [stack.enter_context(Poller(*start)) for start in starts]

        def append(*row):
            table = lake.catalog.load_table(TABLE)
            table.append(pa.table([[value] for value in row], schema=table.schema().as_arrow()))

        def write_and_read(quantity=1):
            """Every reader must see a row that is written after the latest step, and no forbidden one."""
            with pytest.raises(ForbiddenError, match="value-too-small"):
                append(0, -1.0, 1)
            rows.append((len(rows) + 1, 60.0 * (len(rows) + 1), quantity))
            append(*rows[-1])
            for poller in pollers:
                poller.wait_for(rows)

        write_and_read()
        follow_transcript(lake, GUIDE, "Give notice", block=1)
        write_and_read()

        assert statements(lake, "Move the readers") == [
            f"SELECT {', '.join(columns)} FROM {name}" for name, columns in ((V1, OLD), (V2, NEW))
        ]
        finance.query, ml.query = (V2, NEW), (V1, OLD)
        write_and_read()
        execute(*statements(lake, "Move the readers", block=1))
        follow_transcript(lake, GUIDE, "Approve the change")
        follow(lake, GUIDE, "Approve the change", block=1)
        write_and_read()

        ml.query = (V2, NEW)
        write_and_read()
        follow_transcript(lake, GUIDE, "Approve the change", block=2)
        write_and_read()

        for statement in statements(lake, "Alter the table"):
            assert statement in lake.cli("contract", "show", "orders").out
            execute(statement)
            write_and_read()
        assert "ALTER" not in lake.cli("contract", "show", "orders").out
        finance.query = (TABLE, NEW)
        write_and_read(quantity=2**40)

    for poller in pollers:
        assert poller.failures == []
        whole_results = [poller.as_read(rows[:count]) for count in range(len(rows) + 1)]
        assert all(result in whole_results for _, result in poller.results)
