"""Runs calls that wait for storage at the same time, on one pool of threads for the process."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

MAX_THREADS = 128

T = TypeVar("T")

_pool = ThreadPoolExecutor(MAX_THREADS, "storage")


def start(call: Callable[[], T]) -> Future[T]:
    """A caller must not wait for a call that has no thread yet. It cancels that call, and makes it itself."""
    return _pool.submit(copy_context().run, call)


def run_all(calls: Iterable[Callable[[], T]]) -> list[T]:
    """Returns the results in order. If a call fails, its error is raised once none of the others is running."""
    pending = list(calls)
    futures = [start(call) for call in pending[1:]]
    try:
        results = [call() for call in pending[:1]]
        for call, future in zip(pending[1:], futures, strict=True):
            results.append(call() if future.cancel() else future.result())
        return results
    finally:
        wait([future for future in futures if not future.cancel()])
