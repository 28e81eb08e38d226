"""Claims the jobs that are due, and runs each in a thread."""

import asyncio
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common import tracing
from lakepact_common.background import OwnThread, supervise, wait_for_signal
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.logs import describe_error, logger
from lakepact_events.outbox.log import EventLog
from lakepact_workers.delivery import deliveries
from lakepact_workers.delivery.deliveries import RETRY_SECONDS
from lakepact_workers.queue import jobs
from lakepact_workers.queue.jobs import Job, JobHandler, JobState

MAX_RUNNING = 100  # a receiver that does not answer takes one of these until it times out
POLL_SECONDS = 0.25
_KINDS_THAT_GIVE_UP = (deliveries.JOB_KIND, deliveries.FAILED_EVENT_JOB_KIND)
_RETRY_FOREVER_SECONDS = RETRY_SECONDS[:5]


@dataclass(frozen=True)
class JobExecutor:
    log: EventLog
    warehouses: WarehouseStore
    handlers: Mapping[str, JobHandler]  # by the kind of job

    def execute(self, job: Job) -> None:
        """A handler ends its own job. If it fails, a delivery is retried for a day, and any other job for ever."""
        try:
            if warehouse := self.warehouses.by_id(job.warehouse_id):
                with tracing.resume(f"job {job.kind}", job.traceparent):
                    tracing.describe({"lakepact.job.attempt": job.attempts})
                    self.handlers[job.kind](warehouse, job)
        except Exception as error:
            logger.warning(
                "a job failed, and will be tried again", kind=job.kind, cause=describe_error(error)
            )
            gives_up = job.kind in _KINDS_THAT_GIVE_UP
            delays = RETRY_SECONDS if gives_up else _RETRY_FOREVER_SECONDS
            state: JobState = "dead" if gives_up and job.attempts > len(delays) else "pending"
            due = self.log.clock() + delays[min(job.attempts, len(delays)) - 1]
            # If this write fails, the job's lease runs out instead.
            with (
                suppress(*DB_UNAVAILABLE),
                self.log.database.write() as connection,
            ):
                jobs.set_state(connection, job, state, due, describe_error(error))


class JobRunner:
    def __init__(self, log: EventLog, executor: JobExecutor) -> None:
        self._log = log
        self._executor = executor
        self._running: dict[tuple[int, str], Job] = {}
        self.wakeup = asyncio.Event()

    async def run(self) -> None:
        renewals = OwnThread("leases")
        await asyncio.gather(
            supervise("jobs", self._claim),
            supervise("leases", lambda: renewals.run(self._renew), pause=jobs.LEASE_SECONDS / 4),
        )

    async def _claim(self) -> None:
        self.wakeup.clear()
        claimed = await asyncio.to_thread(
            jobs.claim, self._log.database, self._log.clock(), MAX_RUNNING - len(self._running)
        )
        for job in claimed:
            self._running[job.id, job.lease_id] = job
            # The thread is a daemon, so that no job holds up a shutdown. To the job, that is the same as a crash.
            threading.Thread(
                target=self._execute, args=(job, asyncio.get_running_loop()), daemon=True
            ).start()
        if not claimed:
            await wait_for_signal(self.wakeup, POLL_SECONDS)

    def _execute(self, job: Job, loop: asyncio.AbstractEventLoop) -> None:
        try:
            self._executor.execute(job)
        finally:
            del self._running[job.id, job.lease_id]
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.wakeup.set)

    def _renew(self) -> None:
        if running := list(self._running.values()):
            with self._log.database.write(for_lease=True) as connection:
                jobs.renew(connection, running, self._log.clock())
