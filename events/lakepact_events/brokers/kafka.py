"""Publishes events to Kafka, and consumes them from it."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from lakepact_common.errors import ConfigurationError
from lakepact_events.brokers import kafka_tokens, topic_ids
from lakepact_events.brokers.base import (
    CONTENT_TYPE,
    BrokerUrl,
    Outgoing,
    SourceDeleted,
    TooLarge,
    decode_event,
    shorten,
)
from lakepact_events.watermarks import Watermark

TOPIC = "lakepact.events"
PARTITIONS = 6
_BATCH_BYTES = 16384
_OFFSET_METADATA = re.compile(r"(?P<number>\d+) (?P<time>\d+\.\d+) (?P<topic_id>\S+)")
_PLACEHOLDER = re.compile(r"\{(warehouse|namespace)\}")


def template(url: BrokerUrl) -> str:
    text = url.options.get("topic", TOPIC)
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,80}", _PLACEHOLDER.sub("x", text)):
        raise ConfigurationError(
            "A topic takes up to 80 letters, digits and . _ -, with {warehouse} and {namespace}."
        )
    return text


def topic(text: str, event: dict[str, Any]) -> str:
    """Fills in the template. Kafka treats `a.b` and `a_b` as colliding names, so levels are joined with `--`."""
    parts = {"warehouse": [event["data"]["warehouse"]], "namespace": event["data"]["namespace"]}
    return _PLACEHOLDER.sub(lambda match: shorten("--".join(map(_escape, parts[match[1]])), 80) or "-", text)


def topic_pattern(url: BrokerUrl) -> str:
    return "^" + "[a-z0-9_-]+".join(map(re.escape, _PLACEHOLDER.split(template(url))[::2])) + "$"


def _escape(name: str) -> str:
    return re.sub(
        r"[^a-z0-9_]", lambda match: "".join(f"-{byte:02x}" for byte in match[0].encode()), name.casefold()
    )


def client_settings(url: BrokerUrl) -> dict[str, Any]:
    context = url.tls()
    protocol = ("SASL_" if url.user or url.token_login else "") + ("SSL" if context else "PLAINTEXT")
    settings = {
        "bootstrap_servers": list(url.servers),
        "client_id": "lakepact",
        "security_protocol": protocol,
        "ssl_context": context,
        "request_timeout_ms": 15_000,
    }
    if url.token_login:  # MSK takes its IAM tokens by this mechanism too
        tokens = kafka_tokens.provider(url.token_login)
        return settings | {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
    return settings | {
        "sasl_mechanism": url.options.get("sasl", "PLAIN").upper(),
        "sasl_plain_username": url.user or None,
        "sasl_plain_password": url.password or None,
    }


async def _start(client: Any, url: BrokerUrl) -> None:
    if url.token_login:
        await kafka_tokens.provider(url.token_login).token()  # aiokafka would hide why there is none
        await _check_token(url)
    await client.start()


async def _check_token(url: BrokerUrl) -> None:
    """aiokafka overlooks the refusal of a token. Its client then knows no broker, and never finds one."""
    probe = AIOKafkaClient(**client_settings(url))
    try:
        await probe.bootstrap()
        if not probe.cluster.brokers():
            raise errors.SaslAuthenticationFailed(f"{url} refuses the token")
    finally:
        await probe.close()


@asynccontextmanager
async def _admin(url: BrokerUrl) -> AsyncIterator[Any]:
    admin = AIOKafkaAdminClient(**client_settings(url))
    try:
        await _start(admin, url)
        yield admin
    finally:
        await admin.close()


async def topics(url: BrokerUrl) -> dict[str, str]:
    """Returns the ids, by name, of the existing topics that match the template."""
    async with _admin(url) as admin:
        names = [name for name in await admin.list_topics() if re.match(topic_pattern(url), name)]
        return await topic_ids.fetch(admin._client, names)


async def create_topic(url: BrokerUrl, name: str) -> None:
    async with _admin(url) as admin:
        if name in await admin.list_topics():
            return
        replicas = url.options.get("replicas") or min(3, len((await admin.describe_cluster())["brokers"]))
        partitions = int(url.options.get("partitions", PARTITIONS))
        for _, code, *_ in (
            await admin.create_topics([NewTopic(name, partitions, int(replicas))])
        ).topic_errors:
            if code not in (0, errors.TopicAlreadyExistsError.errno):
                raise errors.for_code(code)(f"topic {name} could not be created")


class KafkaPublisher:
    max_bytes = 1_000_000  # under the broker's default limit, with room for the record's own fields

    def __init__(self, url: BrokerUrl, producer: Any) -> None:
        self._url = url
        self._producer = producer
        self._template = template(url)
        self._topics: set[str] = set()

    async def prepare(self, name: str) -> None:
        if name not in self._topics:
            await create_topic(self._url, name)
            self._topics.add(name)

    async def publish(self, batch: Sequence[Outgoing]) -> None:
        headers = [("content-type", CONTENT_TYPE.encode())]
        pending: list[asyncio.Future[Any]] = []
        try:
            for message in batch:
                await self.prepare(name := topic(self._template, message.event))
                key = message.event["partitionkey"].encode()
                pending.append(await self._producer.send(name, message.body, key, headers=headers))
                # Idempotence orders one partition. It does not cover a record that is refused for its
                # size, nor a rename that moves the table to another topic.
                if len(message.body) > _BATCH_BYTES // 2 or message.event["type"].endswith(".renamed"):
                    await asyncio.gather(*pending)
                    pending.clear()
            await asyncio.gather(*pending)
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError) as error:
            raise TooLarge from error


@asynccontextmanager
async def publisher(url: BrokerUrl) -> AsyncIterator[KafkaPublisher]:
    settings = client_settings(url)
    producer = AIOKafkaProducer(**settings, enable_idempotence=True, acks="all", max_batch_size=_BATCH_BYTES)
    try:
        sender = KafkaPublisher(url, producer)
        if "{" not in template(url):
            await sender.prepare(template(url))
        await _start(producer, url)
        yield sender
    finally:
        await _stop(producer)


class KafkaSource:
    """A consumer that commits a watermark and the topic's id with each offset.

    The watermark identifies duplicates after a restart, and the id identifies a topic that was created again.
    """

    def __init__(self, consumer: Any, grouped: bool) -> None:
        self._consumer = consumer
        self._grouped = grouped
        self._offsets: dict[int, tuple[Any, int]] = {}
        self._watermarks: dict[Any, Watermark] = {}
        self._topic_ids: dict[str, str] = {}

    async def fetch(self) -> list[dict[str, Any]]:
        self._offsets.clear()
        batches = await self._consumer.getmany(timeout_ms=2000, max_records=50)
        await self.check_topics()
        for partition in self._consumer.assignment() - self._watermarks.keys():
            if not await self._resume(partition):
                await self._consumer.seek_to_beginning(partition)
                batches.pop(partition, None)
        events = []
        for partition, records in batches.items():
            watermark = self._watermarks.setdefault(partition, Watermark())
            for record in records:
                if not (event := decode_event(record.value or b"")):
                    continue
                if not event.get("replayed"):
                    if watermark.covers(int(event["position"]), event):
                        continue
                    watermark = watermark.after(int(event["position"]), event)
                self._offsets[id(event)] = (partition, record.offset)
                events.append(event)
        return events

    async def done(self, event: dict[str, Any]) -> None:
        partition, offset = self._offsets[id(event)]
        if not event.get("replayed"):
            self._watermarks[partition] = self._watermarks[partition].after(int(event["position"]), event)
        if self._grouped:
            watermark = self._watermarks[partition]
            metadata = f"{watermark.number} {watermark.time:.6f} {self._topic_ids[partition.topic]}"
            await self._consumer.commit({partition: (offset + 1, metadata)})

    async def check_topics(self) -> None:
        """Raises if a topic was deleted. A new topic of the same name restarts its offsets, so events would be skipped."""
        names = self._topic_ids.keys() | self._consumer.subscription()
        current = await topic_ids.fetch(self._consumer._client, names)
        for name in names:
            if name not in current or self._topic_ids.setdefault(name, current[name]) != current[name]:
                raise SourceDeleted(f"the topic {name} was deleted")

    async def _resume(self, partition: TopicPartition) -> bool:
        """Loads the group's watermark. False if its offset was committed for an earlier topic of this name."""
        self._watermarks[partition] = Watermark()
        if not self._grouped:
            return True
        # `committed` gives the offset without its metadata.
        saved = (await self._consumer._coordinator.fetch_committed_offsets([partition])).get(partition)
        if not (saved and (metadata := _OFFSET_METADATA.fullmatch(saved.metadata))):
            return True
        self._watermarks[partition] = Watermark(int(metadata["number"]), float(metadata["time"]))
        return metadata["topic_id"] == self._topic_ids.get(partition.topic)


@asynccontextmanager
async def source(url: BrokerUrl, group: str | None) -> AsyncIterator[KafkaSource]:
    consumer = AIOKafkaConsumer(
        **client_settings(url),
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        metadata_max_age_ms=5000,  # how soon a new topic is noticed
    )
    try:
        if "{" in template(url):
            consumer.subscribe(pattern=topic_pattern(url))
        else:
            await create_topic(url, template(url))
            consumer.subscribe([template(url)])
        await _start(consumer, url)
        reader = KafkaSource(consumer, group is not None)
        await reader.check_topics()
        yield reader
    finally:
        await _stop(consumer)


async def _stop(client: Any) -> None:
    """Stops a client within a time limit. Stopping flushes first, which never ends while the broker is down.

    A consumer that stops while it retries a fetch raises `CancelledError`, which must not end the caller's task.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(3):
            await asyncio.gather(client.stop(), return_exceptions=True)
