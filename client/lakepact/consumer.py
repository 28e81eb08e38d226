"""Consumes the catalog's events, in the same way over HTTP, NATS and Kafka."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Protocol, Self, TypeVar

import httpx

from lakepact_common.background import MAX_PAUSE_SECONDS
from lakepact_common.logs import describe_error, logger
from lakepact_events.brokers.base import BrokerUrl
from lakepact_events.cursors import Cursor
from lakepact_events.filters import GROUP_NAME, Filter
from lakepact_events.types import Event
from lakepact_events.watermarks import Watermark

_FIRST_PAUSE_SECONDS = 0.05
MAX_REMEMBERED_KEYS = 100_000  # a redelivery is of recent events, and each run has a key of its own

T = TypeVar("T")
# Returns a valid bearer token. Its argument is one that the server has just rejected. It may block.
TokenSource = Callable[[str | None], str | None]


class SubscriptionError(Exception):
    """The server rejected the subscription, and retrying will not help."""


class Source(Protocol):
    async def fetch(self) -> list[dict[str, Any]]:
        """Returns the next events, or none after a short wait."""

    async def done(self, event: dict[str, Any]) -> None:
        """Acknowledges an event for the group. Events are acknowledged in the order they were fetched."""


class HttpSource:
    def __init__(
        self, http: httpx.AsyncClient, group: str | None, filters: dict[str, list[str]], token: TokenSource
    ) -> None:
        self._http = http
        self._group = group
        self._filters = filters
        self._token = token
        self.after: str | None = None
        self._saved: str | None = None
        self._next: str | None = None
        self._cursor_has_id = False  # an older server accepts only a position as the cursor

    async def start(self, after: str | None) -> None:
        if after is None and self._group:
            after = self._saved = (await self._call("GET", f"groups/{self._group}"))["after"]
        self.after = self._next = after

    async def fetch(self) -> list[dict[str, Any]]:
        await self._save(self._next)  # skips the events that the filter left out
        cursor = {"after": self.after} if self.after else {}
        page = await self._call("GET", "events", params={**self._filters, **cursor, "wait": 20})
        self._cursor_has_id = "cursor" in page
        self._next = page["cursor" if self._cursor_has_id else "next"]
        return list(page["events"])

    async def done(self, event: dict[str, Any]) -> None:
        await self._save(str(Cursor(int(event["position"]), event["id"] if self._cursor_has_id else None)))

    async def _save(self, after: str | None) -> None:
        self.after = after
        if self._group and after != self._saved:
            await self._call("PUT", f"groups/{self._group}", json={"after": after})
            self._saved = after

    async def _call(self, method: str, path: str, **arguments: Any) -> Any:
        async def send(token: str | None) -> httpx.Response:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return await self._http.request(method, f"/management/v1/{path}", headers=headers, **arguments)

        token = await asyncio.to_thread(self._token, None)
        response = await send(token)
        if response.status_code == 401 and (renewed := await asyncio.to_thread(self._token, token)) != token:
            response = await send(renewed)
        if response.is_client_error and response.status_code != 429:
            try:
                message = response.json()["error"]["message"]
            except (ValueError, KeyError, TypeError):
                message = f"HTTP {response.status_code}. Is this the address of a Lakepact server?"
            raise SubscriptionError(message)
        return response.raise_for_status().json()


class EventConsumer:
    """An endless stream of events, which reconnects automatically.

    An event is acknowledged when you ask for the next one, or when an `async with` block around the loop ends
    without an error. After any other exit, the group receives that one event again.
    """

    def __init__(
        self, url: str, tables: list[str], types: list[str], group: str | None, token: TokenSource
    ) -> None:
        if group is not None and not GROUP_NAME.fullmatch(group):
            raise ValueError("a group's name may have up to 100 letters, digits, _ and -")
        self._url = url
        self._group = group
        self._token = token
        self._broker = None if is_http(url) else BrokerUrl.parse(url)
        self._patterns = {"table": tables, "type": types}
        self._filter = Filter(tables, types)
        self._seen: OrderedDict[str, Watermark] = OrderedDict()  # by `_ordering_key`, the most recent last
        self._after: str | None = None
        self._current: tuple[Source, dict[str, Any]] | None = None
        self._scoped: AsyncGenerator[Event] | None = None

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._scoped or self._events()

    async def __aenter__(self) -> Self:
        self._scoped = self._events()
        return self

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        assert self._scoped is not None
        try:
            if error is None and self._current:
                source, event = self._current
                await source.done(event)
        except SubscriptionError:
            raise
        except Exception as failure:  # as in the loop, an outage only causes a redelivery
            logger.warning("the group will get its last event again", cause=describe_error(failure))
        finally:
            await self._scoped.aclose()

    async def _events(self) -> AsyncGenerator[Event]:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                async with self._source() as source:
                    while True:
                        for event in await source.fetch():
                            if self._is_new(event) and self._filter.matches(event):
                                self._current = (source, event)
                                yield Event.parse(event)
                                self._current = None
                                self._mark_seen(event)
                            await source.done(event)
                        pause = _FIRST_PAUSE_SECONDS
            except SubscriptionError:
                raise
            except Exception as error:
                logger.warning("the subscription will reconnect", cause=describe_error(error))
                await asyncio.sleep(pause := min(pause * 2, MAX_PAUSE_SECONDS))

    def _is_new(self, event: dict[str, Any]) -> bool:
        seen = self._seen.get(_ordering_key(event), Watermark())
        return bool(event.get("replayed")) or not seen.covers(int(event["sequence"]), event)

    def _mark_seen(self, event: dict[str, Any]) -> None:
        if not event.get("replayed"):
            seen = self._seen.pop(_ordering_key(event), Watermark())
            self._seen[_ordering_key(event)] = seen.after(int(event["sequence"]), event)
            if len(self._seen) > MAX_REMEMBERED_KEYS:
                self._seen.popitem(last=False)

    def _source(self) -> AbstractAsyncContextManager[Source]:
        if self._broker is None:
            return self._http_source()
        if self._broker.kind == "kafka":
            from lakepact_events.brokers import kafka

            return kafka.source(self._broker, self._group)
        from lakepact_events.brokers import jetstream

        return jetstream.source(self._broker, self._group)

    @asynccontextmanager
    async def _http_source(self) -> AsyncIterator[Source]:
        async with httpx.AsyncClient(base_url=self._url, timeout=40) as http:
            source = HttpSource(http, self._group, self._patterns, self._token)
            await source.start(self._after)
            try:
                yield source
            finally:
                self._after = source.after


class BlockingEventConsumer:
    """An `EventConsumer` for code without asyncio. A thread keeps the connection alive while you handle an event."""

    def __init__(self, subscription: EventConsumer) -> None:
        self._subscription = subscription
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pending: asyncio.Task[Any] | None = None

    def __enter__(self) -> Self:
        loop = self._loop = asyncio.new_event_loop()

        def run() -> None:
            loop.run_forever()
            loop.close()

        threading.Thread(target=run, name="lakepact-subscription", daemon=True).start()
        self._wait(self._subscription.__aenter__())
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        assert self._loop is not None
        try:
            self._wait(self._close(error))
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop = None

    def __iter__(self) -> Iterator[Event]:
        if self._loop is None:
            with self:
                yield from self
        while True:
            yield self._wait(self._next())

    async def _next(self) -> Event:
        self._pending = asyncio.current_task()
        return await anext(aiter(self._subscription))

    async def _close(self, error: type[BaseException] | None) -> None:
        if self._pending and self._pending.cancel():  # Ctrl-C came while it was waiting
            with suppress(asyncio.CancelledError):
                await self._pending
        await self._subscription.__aexit__(error)

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        assert self._loop is not None
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _ordering_key(event: dict[str, Any]) -> str:
    """With a topic for each namespace, a table's events before and after a rename may arrive in either order."""
    return f"{event['source']} {event['data']['namespace']}"
