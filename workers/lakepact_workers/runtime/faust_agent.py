"""Runs the event handlers as a Faust agent on Kafka."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import faust
from faust.auth import OAuthCredentials

from lakepact_common.logs import logger
from lakepact_events.brokers import kafka, kafka_tokens
from lakepact_events.brokers.base import BrokerUrl


async def run(
    url: BrokerUrl, group: str, directory: str, handle: Callable[[Sequence[bytes]], Awaitable[None]]
) -> None:
    """Consumes until the topics change or an error occurs. The caller restarts it from the committed offsets."""
    if "{" not in kafka.template(url):
        await kafka.create_topic(url, kafka.template(url))
    if not (topics := await kafka.topics(url)):
        await asyncio.sleep(1)  # Kafka cannot notify a client of new topics, so the caller polls
        return
    app = faust.App(
        group,
        broker=[f"kafka://{server}" for server in url.servers],
        broker_credentials=_credentials(url),
        broker_commit_interval=1,
        broker_session_timeout=10,
        broker_heartbeat_interval=2,
        broker_request_timeout=40,
        broker_rebalance_timeout=20,
        consumer_auto_offset_reset="earliest",
        datadir=directory,
        loop=asyncio.get_running_loop(),
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    topic = app.topic(*topics, value_serializer="raw", key_serializer="raw")
    failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def consume(stream: Any) -> None:
        # By default, Faust acknowledges an event even if the agent raises or is cancelled.
        async for event in stream.noack().events():
            try:
                await handle([event.message.value or b""])
            except Exception as error:
                failure.set_exception(error)
                await asyncio.Event().wait()  # until the app is stopped, so the event stays unacknowledged
            await stream.ack(event)

    app.agent(topic, name="handlers")(consume)
    try:
        await app.start()
        logger.info("working", broker=str(url))
        while not (failure.done() or app.crashed or app.should_stop):
            await asyncio.wait([failure], timeout=5)
            if await kafka.topics(url) != topics:
                return  # Faust does not notice topics that are added, deleted or replaced
        handler_error = failure.exception() if failure.done() else None
        raise handler_error or app.crash_reason or ConnectionError("Faust stopped")
    finally:
        with suppress(Exception):
            async with asyncio.timeout(5):
                await app.stop()


def _credentials(url: BrokerUrl) -> Any:
    tls_context = url.tls()
    if url.token_login:
        return OAuthCredentials(oauth_cb=kafka_tokens.provider(url.token_login), ssl_context=tls_context)
    if url.user:
        mechanism = url.options.get("sasl", "PLAIN").upper()
        return faust.SASLCredentials(
            username=url.user, password=url.password, ssl_context=tls_context, mechanism=mechanism
        )
    return tls_context
