"""Gives each warehouse with an upstream catalog threads of its own, so that a slow upstream stalls no other."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from lakepact_common.errors import RateLimitedError

THREADS = 32
MAX_REQUESTS = 96  # for one warehouse, which is a small part of what a server admits


@dataclass
class _GatewayPool:
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(THREADS, "gateway"))
    under_way: int = 0


class GatewayPools:
    """For use on the event loop only."""

    def __init__(self) -> None:
        self._pools: dict[str, _GatewayPool] = {}

    @contextmanager
    def admit(self, warehouse_name: str) -> Iterator[ThreadPoolExecutor]:
        key = warehouse_name.lower()
        if key not in self._pools:
            self._pools[key] = _GatewayPool()
        pool = self._pools[key]
        if pool.under_way >= MAX_REQUESTS:
            raise RateLimitedError("Too many requests are waiting for this warehouse's upstream catalog", 1)
        pool.under_way += 1
        try:
            yield pool.threads
        finally:
            pool.under_way -= 1
