"""Decides when each resource is reconciled: on a change, at an interval, and sooner after a failure."""

import asyncio
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from lakepact_app.operator.cluster import ClusterError
from lakepact_app.operator.resources import Reason, ResourceAddress
from lakepact_common.logs import logger

_THREADS = 4  # a contract's data check may take minutes
_FIRST_RETRY_SECONDS = 1.0
_REFUSED_INTERVALS = 5  # the longest pause after a refusal, since each attempt may read a whole table


@dataclass
class _Schedule:
    revision: object
    due: asyncio.Event = field(default_factory=asyncio.Event)
    reason: Reason | None = None
    task: asyncio.Task[None] | None = None


class ReconcileScheduler:
    def __init__(self, reconcile: Callable[[ResourceAddress], Reason | None], interval: float) -> None:
        self._reconcile = reconcile
        self._interval = interval
        self._threads = ThreadPoolExecutor(_THREADS, "reconcile")
        self._schedules: dict[ResourceAddress, _Schedule] = {}

    def notice(self, address: ResourceAddress, revision: object) -> None:
        """`revision` changes with whatever calls for a reconciliation, and so not with the status."""
        if (schedule := self._schedules.get(address)) is None:
            schedule = self._schedules[address] = _Schedule(revision)
            schedule.task = asyncio.create_task(self._follow(address, schedule))
        elif schedule.revision != revision:
            schedule.revision = revision
            schedule.due.set()

    async def _follow(self, address: ResourceAddress, schedule: _Schedule) -> None:
        retry = _FIRST_RETRY_SECONDS
        while True:
            schedule.due.clear()
            revision, before = schedule.revision, schedule.reason
            schedule.reason = await asyncio.get_running_loop().run_in_executor(
                self._threads, self._try, address
            )
            if schedule.reason is None or (
                schedule.reason is Reason.APPLIED and before is not Reason.APPLIED
            ):
                self._wake_dependents()
            if schedule.reason is None and not schedule.due.is_set():
                del self._schedules[address]
                return
            if schedule.reason in (Reason.APPLIED, Reason.INVALID, Reason.ENDED):
                pause, retry = self._interval, _FIRST_RETRY_SECONDS
            else:
                longest = self._interval * (_REFUSED_INTERVALS if schedule.reason is Reason.REFUSED else 1)
                pause = min(retry, longest)
                retry = 2 * pause
            with suppress(TimeoutError):
                await asyncio.wait_for(schedule.due.wait(), pause)
            if schedule.revision != revision:
                retry = _FIRST_RETRY_SECONDS

    def _wake_dependents(self) -> None:
        for schedule in self._schedules.values():
            if schedule.reason in (Reason.WAITING, Reason.CONFLICT):
                schedule.due.set()

    def _try(self, address: ResourceAddress) -> Reason | None:
        try:
            return self._reconcile(address)
        except ClusterError as error:
            logger.warning("cannot reconcile", resource=str(address), error=str(error))
        except Exception as error:  # its message may quote a secret
            stack = "".join(traceback.format_tb(error.__traceback__))
            logger.error("cannot reconcile", resource=str(address), error=type(error).__name__, stack=stack)
        return Reason.UNAVAILABLE
