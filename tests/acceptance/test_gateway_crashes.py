"""Kills a gateway around its forwards, while a direct writer races with it. `make faults` runs the long form."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import requests
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException, ForbiddenError

from tests.acceptance.test_crashes import LONG
from tests.support import pointer_catalogs, rest_catalogs
from tests.support.gateways import behind_proxy, in_front_of, poll
from tests.support.lakes import Process
from tests.support.orders import NAME, PROMISED, create, orders

ROUNDS = 8 if LONG else 1
FORWARDS = {
    "reference": b'"add-snapshot"',
    "postgres": b"COMMIT\0",
    "glue": b'"TableInput"',
    "hive": b"alter_table",
}
PROPERTIES = {"write.metadata.previous-versions-max": "100000", "commit.retry.num-retries": "0"}


@pytest.fixture(
    params=[
        pytest.param("reference", marks=pytest.mark.java),
        "postgres",
        *(["glue", "hive"] if LONG else []),
    ]
)
def upstream(request, postgres, tmp_path):
    root = (tmp_path / "tables").as_uri()
    start = {
        "reference": rest_catalogs.reference_catalog,
        "postgres": lambda root: pointer_catalogs.sql_catalog(root, postgres.database()),
        "glue": pointer_catalogs.glue_catalog,
        "hive": pointer_catalogs.hive_catalog,
    }
    with start[request.param](root) as running:
        yield running, FORWARDS[request.param]


@pytest.mark.slow
def test_every_upstream_commit_has_one_event_in_order_whenever_the_gateway_is_killed(
    upstream, postgres, tmp_path
):
    upstream, forward = upstream
    numbers = itertools.count(1)
    acknowledged = set()
    stop = threading.Event()

    def append(catalog, writer, amount=1.0):
        number = next(numbers)
        with suppress(CommitFailedException):
            catalog.load_table(NAME).append(orders(amount, first=number), {"writer": writer})
            acknowledged.add(number)

    def write_directly():
        catalog = load_catalog(pointer_catalogs.CATALOG_NAME, **upstream.properties)
        pauses = random.Random(0)
        while not stop.is_set():
            append(catalog, "direct")
            time.sleep(pauses.uniform(0, 0.6))

    def write_until_restarted():
        with suppress(requests.RequestException, CommitStateUnknownException):
            while server.process.poll() is None:
                append(gateway.catalog, "gateway")
        server.process.wait(30)
        if upstream.kind == "hive":
            pointer_catalogs.expire_hive_locks(upstream, "lakepact")
        server.start()

    with ExitStack() as stack:
        server = stack.enter_context(Process(database_url=postgres.database(), data=tmp_path / "data"))
        proxy, uri = stack.enter_context(behind_proxy(upstream))
        gateway = in_front_of(server.lake, upstream, uri=uri, poll="1s")
        create(gateway, properties=PROPERTIES)
        gateway.apply(PROMISED)
        racing = stack.enter_context(ThreadPoolExecutor(1)).submit(write_directly)
        stack.callback(stop.set)
        kills = [
            lambda: proxy.answer(forward, action=server.kill),  # the commit never arrives
            lambda: proxy.before(forward, server.kill),  # it arrives after the server has died
            lambda: proxy.cut_reply(forward, server.kill),  # it is made, and the server never hears of it
        ]
        for arm in kills * ROUNDS:
            arm()
            write_until_restarted()
            with suppress(ForbiddenError):
                append(gateway.catalog, "gateway", -1.0)
            append(gateway.catalog, "gateway")
        stop.set()
        racing.result()
        kills[-1]()  # with no race to lose, this commit is certain to be made
        write_until_restarted()
        assert poll(gateway)["failure"] is None
        events = [event["data"] for event in gateway.events("table.created", "table.updated")]
        assert not gateway.events("contract.bypassed")
        gateway.check_events()

    table = upstream.direct.load_table(NAME)
    files = [*(entry.metadata_file for entry in table.metadata.metadata_log), table.metadata_location]
    assert [data["metadata_location"] for data in events] == files
    writers = [snapshot.summary["writer"] for snapshot in table.snapshots()]
    assert ["direct" if data["actor"] == "unknown" else "gateway" for data in events[1:]] == writers
    rows = table.scan().to_arrow()
    ids = rows["id"].to_pylist()
    assert (len(set(ids)), set(rows["amount"].to_pylist())) == (len(ids), {1.0})
    assert acknowledged < set(ids)
    assert set(writers) == {"direct", "gateway"}
    print(
        f"\n{upstream.kind}: {len(writers)} commits, {len(ids) - len(acknowledged)} unacknowledged, {3 * ROUNDS + 1} kills"
    )
