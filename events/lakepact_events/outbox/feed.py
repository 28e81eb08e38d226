"""Serves pages of the event log, and lets readers wait for the next event without polling the database."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import orjson

from lakepact_common.background import supervise, wait_for_signal
from lakepact_events.cursors import Cursor
from lakepact_events.filters import Filter
from lakepact_events.outbox.log import CHANNEL, EventLog, LogRecord

# Each commit wakes the feed. Polling only covers a commit whose server died before it could do so.
POLL_SECONDS = 1.0
SIBLING_POLL_SECONDS = 0.05  # SQLite cannot tell one process of another's commits
POOLED_POLL_SECONDS = 0.1  # nor can PostgreSQL through a pooler, where LISTEN does not work
BATCHING_SECONDS = 0.1  # with no reader waiting here, a stream of commits is announced in batches
MAX_SCANNED = 50_000  # events that one request scans for a match

# A listener is idle by nature. The setting is new in PostgreSQL 14.
_NO_IDLE_TIMEOUT = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"

VisibilityFilter = Callable[[list[dict[str, Any]]], list[bool]]  # which of these events a reader may see


@dataclass(frozen=True, slots=True)
class FeedPage:
    events: list[LogRecord]
    next: Cursor


class Feed:
    def __init__(self, log: EventLog, eager: bool = False, has_siblings: bool = False) -> None:
        """Set `eager` if a relay on another server may be waiting, so that events are announced without batching.

        Set `has_siblings` if other processes of this server commit too.
        """
        self.log = log
        self._poll_seconds = SIBLING_POLL_SECONDS if has_siblings and log.database.is_sqlite else POLL_SECONDS
        self._waiting = int(eager)
        self._reader_arrived = asyncio.Event()
        self.head = 0
        self.closing = False
        self._appended = asyncio.Event()
        self._head_advanced = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def wake() -> None:
            if not self._appended.is_set():
                with suppress(RuntimeError):  # the loop has closed, which must not fail the commit
                    loop.call_soon_threadsafe(self._appended.set)

        self.log.on_append = wake
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervise("feed", self._follow))
            if not self.log.database.is_sqlite:
                tasks.create_task(supervise("listener", self._listen))

    def close(self) -> None:
        """Wakes every waiting reader, so that a shutdown does not have to wait for them."""
        self.closing = True
        self._head_advanced.set()

    async def wait_after(self, position: int, seconds: float) -> bool:
        """Waits for an event after a position. Returns False if none arrives in time."""
        self._waiting += 1
        self._reader_arrived.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.head <= position and not self.closing:
                        await self._head_advanced.wait()
        finally:
            self._waiting -= 1
        return self.head > position

    async def page(
        self,
        after: Cursor | None,
        limit: int,
        event_filter: Filter,
        wait: float = 0,
        visibility_filter: VisibilityFilter | None = None,
    ) -> FeedPage:
        """Returns up to `limit` matching events. If there are none, waits up to `wait` seconds for one."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + wait
        while True:
            page = await asyncio.to_thread(self._scan, after, limit, event_filter, visibility_filter)
            after = page.next
            if (
                page.events
                or clock() >= deadline
                or not await self.wait_after(after.position, deadline - clock())
            ):
                return page

    def _scan(
        self,
        after: Cursor | None,
        limit: int,
        event_filter: Filter,
        visibility_filter: VisibilityFilter | None,
    ) -> FeedPage:
        self.log.head()  # gives a position to each event that has been committed
        cursor = Cursor(self.log.trimmed()) if after is None else self.log.verified(after)
        scanned = 0
        events: list[LogRecord] = []
        while not events and scanned < MAX_SCANNED:
            batch = matching = self.log.read(
                cursor.position, 1000 if visibility_filter or not event_filter.passes_all else limit
            )
            if not event_filter.passes_all:
                matching = [event for event in matching if event_filter.matches(orjson.loads(event.body))]
            if visibility_filter and matching:
                matching = list(
                    compress(matching, visibility_filter([orjson.loads(event.body) for event in matching]))
                )
            if not batch:
                break
            events = matching[:limit]
            scanned += len(batch)
            cursor = (events if len(events) == limit else batch)[-1].cursor
        return FeedPage(events, cursor)

    def _advance_head(self, head: int) -> None:
        if head > self.head:
            self.head = head
            advanced, self._head_advanced = self._head_advanced, asyncio.Event()
            advanced.set()

    async def _follow(self) -> None:
        self._appended.clear()
        previous_head = self.head
        head = await asyncio.to_thread(self.log.head)
        if head < previous_head:  # the database was restored under this process
            self.head = head
        self._advance_head(head)
        await wait_for_signal(self._appended, self._poll_seconds)
        if not self._waiting:
            self._reader_arrived.clear()
            await wait_for_signal(self._reader_arrived, BATCHING_SECONDS)

    async def _listen(self) -> None:
        if await asyncio.to_thread(self.log.database.is_pooled):
            self._poll_seconds = POOLED_POLL_SECONDS
            await asyncio.Future()  # there is nothing to listen to
        async with await self.log.database.connect_async() as connection:
            await connection.execute(_NO_IDLE_TIMEOUT)
            await connection.execute(f"LISTEN {CHANNEL}")
            async for notification in connection.notifies():
                self._advance_head(int(notification.payload))
