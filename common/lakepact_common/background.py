"""Keeps background tasks running through outages of the database or the broker."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn, TypeVar

from lakepact_common.logs import describe_error, logger

MAX_PAUSE_SECONDS = 3.0

T = TypeVar("T")


class OwnThread:
    """Runs one task's blocking calls. With `asyncio.to_thread`, they would queue behind those of requests."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)


async def supervise(name: str, step: Callable[[], Awaitable[None]], pause: float = 0) -> NoReturn:
    """Repeats a step forever, with exponential backoff after a failure. A repeated error is logged only once."""
    failures = 0
    last_error = ""
    while True:
        try:
            await step()
        except Exception as error:
            if describe_error(error) != last_error:
                logger.warning("failing, and will keep trying", task=name, cause=describe_error(error))
            failures += 1
            last_error = describe_error(error)
            await asyncio.sleep(min(0.05 * 2 ** min(failures, 10), MAX_PAUSE_SECONDS))
        else:
            if failures:
                logger.info("working again", task=name)
            failures = 0
            last_error = ""
            await asyncio.sleep(pause)


async def wait_for_signal(signal: asyncio.Event, seconds: float) -> None:
    """Waits until the event is set or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await signal.wait()
