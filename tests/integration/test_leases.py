"""A job keeps its lease while requests hold every shared thread and every pooled connection."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from sqlalchemy import select

from lakepact_common.db.engine import Database
from lakepact_workers.queue import jobs
from lakepact_workers.runtime.job_runner import JobRunner
from tests.support import lakes
from tests.support.services import eventually


def test_a_lease_is_renewed_without_a_free_thread_or_connection(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "LEASE_SECONDS", 0.4)
    url = postgres.database()
    observer = Database(url)
    started, finished = threading.Event(), threading.Event()

    def slow_job(*_):
        started.set()
        finished.wait()

    def lease_end():
        with observer.read() as connection:
            return connection.execute(select(jobs.jobs.c.due_at).where(jobs.jobs.c.kind == "slow")).scalar()

    def wait_for_renewal():
        first = lease_end()
        eventually(lambda: lease_end() > first + jobs.LEASE_SECONDS, 20)

    async def starve(container):
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        executor = replace(container.job_executor(), handlers={"slow": slow_job})
        runner = asyncio.create_task(JobRunner(container.log, executor).run())
        with ThreadPoolExecutor(1) as own, ExitStack() as stack:
            stack.callback(runner.cancel)
            stack.callback(finished.set)
            assert await loop.run_in_executor(own, started.wait, 20)
            loop.run_in_executor(None, finished.wait)
            for _ in range(2):
                stack.enter_context(container.database.engine.connect())
            await loop.run_in_executor(own, wait_for_renewal)

    with lakes.in_thread(tmp_path, database_url=url, workers=False, database_connections=1) as lake:
        warehouse = lake.container.warehouses.find("default")
        with lake.container.database.write() as connection:
            jobs.enqueue_unique(connection, warehouse.id, "slow", "job", {}, 0)
        asyncio.run(starve(lake.container))
    observer.close()
