"""Sets up brokers, and reads and deletes their topics and streams with plain clients, without Lakepact's code."""

import asyncio
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import nats
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from tests.support import containers, services


class OAuthKafka(services.Kafka):
    """Its secure port takes only the provider's tokens, and ends a connection when its token expires."""

    def __init__(self, pem, provider):
        super().__init__(pem)
        keys = f"{provider.url}/jwks"
        package = "org.apache.kafka.common.security.oauthbearer"
        listener = "listener.name.sasl_ssl.oauthbearer"
        settings = {
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{listener}.sasl.jaas.config": f"{package}.OAuthBearerLoginModule required;",
            f"{listener}.sasl.server.callback.handler.class": f"{package}.OAuthBearerValidatorCallbackHandler",
            # Without this, Kafka 4.1 accepts a token for another audience.
            "sasl.oauthbearer.jwt.validator.class": f"{package}.BrokerJwtValidator",
            "sasl.oauthbearer.jwks.endpoint.url": keys,
            "sasl.oauthbearer.expected.audience": "lakepact",
            "sasl.oauthbearer.expected.issuer": provider.url,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "connections.max.reauth.ms": 3_600_000,
        }
        with self.command[-1].open("a") as config:
            config.writelines(f"{key}={value}\n" for key, value in settings.items())
        self.command.insert(1, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}")


@contextmanager
def broker_of(kind, request):
    """Yields the URL of an empty stream or topic, or None if `kind` is not a broker."""
    if kind == "nats":
        with containers.nats() as running:
            yield running.url
    else:
        yield request.getfixturevalue("kafka").fresh_url() if kind == "kafka" else None


def delete_stream(url):
    """Deletes the NATS stream or the Kafka topic."""
    asyncio.run(_delete_stream(url))


async def _delete_stream(url):
    if url.startswith("nats"):
        async with await nats.connect(url) as client:
            await client.jetstream().delete_stream("LAKEPACT")
        return
    parts = urlsplit(url)
    admin = AIOKafkaAdminClient(bootstrap_servers=parts.netloc)
    await admin.start()
    (topic,) = parse_qs(parts.query)["topic"]
    assert (await admin.delete_topics([topic])).topic_error_codes == [(topic, 0)]
    # The broker still takes messages for a moment after that reply. A running client may create the topic again.
    for _ in range(40):
        if topic not in await admin.list_topics():
            break
        await asyncio.sleep(0.05)
    await admin.close()


def stored(url, pattern=None):
    """Returns every stored message as (subject or topic, key, headers, body)."""
    return asyncio.run(
        _nats(url, pattern or "lakepact.>") if url.startswith("nats") else _kafka(url, pattern)
    )


async def _nats(url, subjects):
    async with await nats.connect(url) as client:
        pull = await client.jetstream().pull_subscribe(subjects, stream="LAKEPACT")
        waiting, found = (await pull.consumer_info()).num_pending, []
        while len(found) < waiting:
            for each in await pull.fetch(min(500, waiting - len(found))):
                found.append((each.subject, None, each.headers, each.data))
                await each.ack()
        return found


async def _kafka(url, topic):
    parts = urlsplit(url)
    topic = topic or parse_qs(parts.query).get("topic", ["lakepact.events"])[0]
    admin = AIOKafkaAdminClient(bootstrap_servers=parts.netloc)
    await admin.start()
    partitions = [
        TopicPartition(topic, each["partition"])
        for each in (await admin.describe_topics([topic]))[0]["partitions"]
    ]
    await admin.close()
    async with AIOKafkaConsumer(bootstrap_servers=parts.netloc, auto_offset_reset="earliest") as consumer:
        consumer.assign(partitions)
        waiting, found = sum((await consumer.end_offsets(partitions)).values()), []
        while len(found) < waiting:
            each = await consumer.getone()
            found.append((each.topic, each.key.decode(), dict(each.headers), each.value))
        return found
