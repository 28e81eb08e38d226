"""Makes commits race in a chosen order, on a server that runs in the test's own process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

from lakepact_catalog.rest import commit_queue
from tests.support.services import eventually

REBASING = {"lakepact.commit.rebase-appends": "true"}


@contextmanager
def held(lake, name):
    """Keeps every commit to the table waiting, as slow storage would."""
    container = lake.container
    with container.locks.acquire(container.warehouses.find(lake.warehouse), [tuple(name.split("."))]):
        yield


def race(lake, name, *writers):
    """Each writer loads the table and sends its commit before any of the commits is made.

    The first is then made alone, and the others as a group. Returns each writer's future, and the number of retries.
    """
    with (
        mock.patch.object(commit_queue, "_wait", wraps=commit_queue._wait) as arrived,
        ThreadPoolExecutor(len(writers)) as pool,
        held(lake, name),
    ):
        futures = []
        for writer in writers:
            futures.append(pool.submit(writer))
            eventually(lambda: arrived.await_count >= len(futures) or futures[-1].done(), 60)
    return futures, arrived.await_count - len(writers)
