"""Broker URLs, the publisher protocol, and the message handling that Kafka and NATS share."""

import hashlib
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

import orjson

from lakepact_common.errors import ConfigurationError
from lakepact_common.extras import require_extra
from lakepact_common.logs import logger
from lakepact_events.brokers import kafka_login
from lakepact_events.types import Event

CONTENT_TYPE = "application/cloudevents+json"

_TLS = ("tls", "ca_file", "cert_file", "key_file")
_OPTIONS = {
    "kafka": (*_TLS, "sasl", "topic", "partitions", "replicas", *kafka_login.OPTIONS),
    "nats": (*_TLS, "credentials", "replicas"),
}


# Earlier versions log in without TLS if the server's greeting does not ask for it.
_NATS_PY_FOR_TLS = (2, 17)


class SourceDeleted(Exception):
    """The stream or topic that was being read was deleted, and perhaps created again."""


class TooLarge(Exception):
    """The broker rejected an event because of its size."""


@dataclass(frozen=True, slots=True)
class BrokerUrl:
    """`kafka://user:password@host:port,host:port?tls=true`, or the same with `nats://`."""

    kind: str
    servers: tuple[str, ...]
    user: str = field(default="", repr=False)  # on NATS, a user without a password is a token
    password: str = field(default="", repr=False)
    options: dict[str, str] = field(default_factory=dict)
    token_login: kafka_login.TokenLogin | None = None

    @classmethod
    def parse(cls, url: str) -> "BrokerUrl":
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            raise ConfigurationError("The broker URL cannot be read.") from None
        login, _, hosts = parts.netloc.rpartition("@")
        if parts.scheme not in _OPTIONS or not hosts:
            raise ConfigurationError("The broker URL should look like nats://host:4222 or kafka://host:9092.")
        if parts.fragment or not {"=", "@"}.isdisjoint(parts.path):
            raise ConfigurationError(
                "In the broker URL, options follow a ?, and a password's / and # are written %2F and %23."
            )
        options = _parse_options(parts.query)
        if options.keys() - set(_OPTIONS[parts.scheme]):
            raise ConfigurationError(f"A {parts.scheme} URL takes only: {', '.join(_OPTIONS[parts.scheme])}.")
        if not all(options.get(name, "1").isdecimal() for name in ("partitions", "replicas")):
            raise ConfigurationError("In the broker URL, partitions and replicas must be whole numbers.")
        if options.get("tls", "true").lower() not in ("true", "false"):
            raise ConfigurationError("In the broker URL, tls must be true or false.")
        require_extra("aiokafka" if parts.scheme == "kafka" else "nats", parts.scheme)
        user, _, password = login.partition(":")
        servers = tuple(hosts.split(","))
        token_login = kafka_login.parse(servers, unquote(user), unquote(password), options)
        broker = cls(parts.scheme, servers, unquote(user), unquote(password), options, token_login)
        if broker.kind == "nats" and broker.uses_tls:
            _require_nats_py_for_tls()
        return broker

    @property
    def uses_tls(self) -> bool:
        if self.token_login and isinstance(self.token_login.source, kafka_login.MskIam):
            return True
        return self.options.get("tls", "").lower() == "true" or not self.options.keys().isdisjoint(_TLS[1:])

    def tls(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=self.options.get("ca_file"))
        if "cert_file" in self.options:
            context.load_cert_chain(self.options["cert_file"], self.options.get("key_file"))
        return context

    def __str__(self) -> str:
        return f"{self.kind}://{','.join(self.servers)}"


@dataclass(frozen=True, slots=True)
class Outgoing:
    event: dict[str, Any]
    body: bytes


class Publisher(Protocol):
    max_bytes: int

    async def publish(self, batch: Sequence[Outgoing]) -> None:
        """Returns once the broker has stored the whole batch. Events with the same key stay in order."""


def outgoing(body: bytes, max_bytes: int, replayed: bool = False) -> Outgoing:
    """Prepares an event for sending. One that is too large has its lists and long strings cut, and is marked."""
    event = orjson.loads(body)
    if replayed:
        event["replayed"] = True
        body = orjson.dumps(event)
    keep = 1024
    while len(body) > max_bytes and keep:
        keep //= 4
        data = {
            key: value if key == "namespace" else _truncate(value, keep)
            for key, value in event["data"].items()
        }
        body = orjson.dumps({**event, "data": data, "truncated": True})
    return Outgoing(event, body)


def parse_event(body: bytes) -> Event | None:
    """Returns None for a foreign message on the topic, which must not stall a consumer."""
    try:
        return Event.parse(body)
    except (ValueError, KeyError, TypeError):
        logger.warning("skipped a message that is not a Lakepact event")
        return None


def decode_event(body: bytes) -> dict[str, Any] | None:
    return orjson.loads(body) if parse_event(body) else None


def shorten(name: str, length: int) -> str:
    """Shortens a name to `length`, ending it with a hash so that it stays unique."""
    if len(name) <= length:
        return name
    return f"{name[: length - 17]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _parse_options(query: str) -> dict[str, str]:
    """Parses the query string. An option without a value is ignored, unless that could silently turn TLS off."""
    pairs = parse_qsl(query, keep_blank_values=True)
    options = {name: value for name, value in pairs if value}
    if len({value.lower() for name, value in pairs if name == "tls"}) > 1:
        raise ConfigurationError("In the broker URL, give tls only once.")
    blank = {name for name, value in pairs if not value}
    if blank - {"sasl", "topic", "partitions", "replicas", "credentials"} and options.keys().isdisjoint(_TLS):
        raise ConfigurationError("In the broker URL, an option has no value. For TLS, write tls=true.")
    return options


def _require_nats_py_for_tls() -> None:
    major, minor = metadata.version("nats-py").split(".")[:2]
    if (int(major), int(minor)) < _NATS_PY_FOR_TLS:
        raise ConfigurationError(
            "TLS to NATS needs nats-py 2.17 or later: pip install --upgrade 'lakepact[nats]'"
        )


def _truncate(value: Any, keep: int) -> Any:
    if isinstance(value, list):
        return [_truncate(item, keep) for item in value[:keep]]
    if isinstance(value, dict):
        return {key: _truncate(item, keep) for key, item in value.items()}
    return value[: 256 + 16 * keep] if isinstance(value, str) else value
