"""Relays every event in the log to the broker, at least once.

The relay's position advances only after the broker has acknowledged. A server that takes over starts from there, so
an event may be sent twice, but its first delivery is never out of order. The lease therefore only avoids duplicate
work, and correctness does not depend on it.
"""

import asyncio
import time
import uuid
from contextlib import suppress

from lakepact_common.background import OwnThread, supervise
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.logs import describe_error, logger
from lakepact_events.brokers import base
from lakepact_events.brokers.base import BrokerUrl, Publisher, TooLarge
from lakepact_events.brokers.factory import open_publisher
from lakepact_events.outbox import sinks
from lakepact_events.outbox.feed import Feed
from lakepact_events.outbox.log import LogRecord

LEASE_SECONDS = 4.0
BATCH = 500
PUBLISH_SECONDS = 20.0
MIN_BYTES = 2048


class Relay:
    def __init__(self, feed: Feed, url: BrokerUrl) -> None:
        self.feed = feed
        self.log = feed.log
        self.url = url
        self.problem = ""
        self._lease_id = uuid.uuid4().hex
        self._max_bytes = 1 << 30
        self._thread = OwnThread("relay")
        self._renew_lease(0, 0)  # registers the sink, so that the log retains events until they are relayed

    async def run(self) -> None:
        await supervise("relay", self._run_if_leader, pause=0.5)

    async def replay(self, after: int | None, until: int) -> int:
        """Sends a range of the log again, and returns the number of events."""
        sent = 0
        async with open_publisher(self.url) as publisher:
            while True:
                page = await asyncio.to_thread(self.log.read, after, BATCH)
                if not (batch := [event for event in page if event.position <= until]):
                    return sent
                await self._send(publisher, batch, replayed=True)
                after = batch[-1].position
                sent += len(batch)

    async def _run_if_leader(self) -> None:
        if (position := await self._thread.run(self._renew_lease, 0)) is None:
            self.problem = ""
            return
        try:
            async with open_publisher(self.url) as publisher:
                logger.info("relaying", broker=str(self.url), after=position)
                await self._relay_events(publisher, position)
        except Exception as error:
            self.problem = describe_error(error)
            raise
        finally:
            with suppress(*DB_UNAVAILABLE):  # a server that can reach the broker may take over at once
                await self._thread.run(self._renew_lease, 0, 0)

    async def _relay_events(self, publisher: Publisher, position: int) -> None:
        saved_at = 0.0
        last_stored = position
        while True:
            if self.feed.head > position and (
                batch := await self._thread.run(self.log.read, position, BATCH)
            ):
                await self._send(publisher, batch)
                position = batch[-1].position
            else:
                await self.feed.wait_after(position, 0.5)
            self.problem = ""
            # Saving is a synced write, so it is not done for each event. A crash resends half a second's events.
            if time.monotonic() - saved_at >= 0.5:
                if await self._thread.run(self._is_rewound, last_stored):
                    return
                if (stored := await self._thread.run(self._renew_lease, position)) is None:
                    return
                last_stored = stored
                position = max(position, stored)
                saved_at = time.monotonic()
            if self.feed.closing:
                await asyncio.sleep(0.1)

    async def _send(self, publisher: Publisher, batch: list[LogRecord], replayed: bool = False) -> None:
        limit = min(publisher.max_bytes, self._max_bytes)
        outgoing = [base.outgoing(event.body, limit, replayed) for event in batch]
        try:
            async with asyncio.timeout(PUBLISH_SECONDS):
                await publisher.publish(outgoing)
        except TooLarge:
            self._max_bytes = max(MIN_BYTES, max(len(message.body) for message in outgoing) // 2)
            raise

    def _is_rewound(self, last_stored: int) -> bool:
        """Detects a restore of the database, after which the position in memory would skip new events."""
        with self.log.database.read() as connection:
            stored = sinks.position(connection, sinks.RELAY)
        return stored is not None and stored < last_stored

    def _renew_lease(self, position: int, seconds: float = LEASE_SECONDS) -> int | None:
        """Saves the position and takes or renews the lease. Returns the stored position, or None without the lease."""
        start = position or self.log.trimmed()
        with self.log.database.write(for_lease=True) as connection:
            sinks.register(connection, sinks.RELAY, start)
            sinks.advance(connection, sinks.RELAY, position)
            return sinks.take_lease(
                connection, sinks.RELAY, self._lease_id, time.time(), time.time() + seconds
            )
