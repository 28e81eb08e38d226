"""Marks the jobs that were claimed together as done in one transaction, and not in one synced write each."""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from lakepact_events.outbox.log import EventLog
from lakepact_workers.queue import jobs
from lakepact_workers.queue.jobs import Job

MAX_WAIT_SECONDS = 0.25  # for the slower jobs of the same claim


@dataclass
class _Group:
    jobs: list[Job] = field(default_factory=list)
    saved: Future[None] = field(default_factory=Future)


class Completions:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._changed = threading.Condition()
        self._running: Counter[str] = Counter()  # by the id of the lease
        self._groups: dict[str, _Group] = {}

    @contextmanager
    def attempt(self, job: Job) -> Iterator[None]:
        """If the block succeeds, the job is durably done when this returns."""
        with self._changed:
            self._running[job.lease_id] += 1
        try:
            yield
            with self._changed:
                group = self._groups.setdefault(job.lease_id, _Group())
                group.jobs.append(job)
        finally:
            with self._changed:
                self._running[job.lease_id] -= 1
                if not self._running[job.lease_id]:
                    del self._running[job.lease_id]
                    self._changed.notify_all()
        if group.jobs[0] is job:
            self._save(job.lease_id, group)
        group.saved.result()

    def _save(self, lease_id: str, group: _Group) -> None:
        with self._changed:
            self._changed.wait_for(lambda: lease_id not in self._running, MAX_WAIT_SECONDS)
            del self._groups[lease_id]
        try:
            with self._log.database.write() as connection:
                jobs.mark_done(connection, lease_id, [job.id for job in group.jobs], self._log.clock())
        except Exception as error:
            group.saved.set_exception(error)
        else:
            group.saved.set_result(None)
