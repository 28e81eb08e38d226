"""Does the workers' work on a server that runs none, so that a test decides when it happens."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from lakepact_events.brokers.base import BrokerUrl
from lakepact_workers.queue import jobs
from tests.support.lakes import ok


def handle_events(lake):
    """Handles every event, and runs none of the jobs that they schedule."""
    container = lake.container
    while container.log.head() != container.log_consumer().read_log():
        pass


def run_workers(lake, skip=()):
    """Handles every event and runs every due job, except the jobs of the kinds in `skip`."""
    container = lake.container
    while True:
        handle_events(lake)
        if not (due := jobs.claim(container.database, lake.clock(), 1)):
            return
        if due[0].kind not in skip:
            container.job_executor().execute(due[0])


def states(lake, after_seconds=0, contract="orders"):
    """Moves the clock ahead and runs the workers. Returns the state of each of a contract's rules."""
    lake.clock.ahead += after_seconds
    run_workers(lake)
    return {
        check["rule"]: check["state"] for check in ok(lake.manage("GET", f"contracts/{contract}"))["checks"]
    }


@contextmanager
def worker_in_thread(lake, url):
    """Runs a broker worker in this process, so that a test can patch its timeouts."""
    stop = threading.Event()

    async def work():
        task = asyncio.create_task(lake.container.worker().on_broker(BrokerUrl.parse(url)))
        await asyncio.to_thread(stop.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    thread = threading.Thread(target=lambda: asyncio.run(work()), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(30)
