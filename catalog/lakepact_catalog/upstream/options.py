"""Validates the `upstream.*` options of a warehouse, and encrypts the secret ones."""

from collections.abc import Mapping
from dataclasses import dataclass

from lakepact_catalog.storage.storage_options import is_plain_url
from lakepact_common import durations
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import BadRequestError

PREFIX = "upstream."
TYPE = "upstream.type"
SECRETS = ("credential", "token", "password", "access-key-id", "secret-access-key", "session-token")
ADDRESSES = ("uri", "oauth2-server-uri")

_FULL_POLL_FACTOR = 10
_SHARED = ("type", "uri", "poll", "full-poll", "concurrency", "rate-limit", "timeout")
_AWS = ("region", "access-key-id", "secret-access-key", "session-token", "use-server-identity")
_OAUTH = ("credential", "token", "scope", "oauth2-server-uri")
_BY_TYPE = {
    "rest": ("warehouse", *_OAUTH, "sigv4-service", *_AWS, "vend-to-readers"),
    "glue": ("catalog-id", *_AWS),
    "hive": ("user", "lock"),
    "sql": ("catalog-name", "password"),
}
_FLAGS = ("use-server-identity", "vend-to-readers", "lock")


@dataclass(frozen=True, slots=True)
class UpstreamSettings:
    poll: float  # seconds between polls of the tables that are contracted or busy
    full_poll: float  # seconds between polls of everything
    concurrency: int  # of a poll's requests
    rate_limit: int  # of a poll's requests, each second
    timeout: float
    vends_to_readers: bool

    @classmethod
    def of(cls, warehouse_options: Mapping[str, str]) -> "UpstreamSettings":
        options = _own(warehouse_options)
        poll = _seconds(options, "poll", 30)
        return cls(
            poll,
            _seconds(options, "full-poll", _FULL_POLL_FACTOR * poll),
            _count(options, "concurrency", 8, 32),
            _count(options, "rate-limit", 50, 10_000),
            _seconds(options, "timeout", 20),
            options.get("vend-to-readers") == "true",
        )


def is_upstream(name: str) -> bool:
    return name.startswith(PREFIX)


def is_secret(name: str) -> bool:
    return is_upstream(name) and name.removeprefix(PREFIX) in SECRETS


def is_address(name: str) -> bool:
    return is_upstream(name) and name.removeprefix(PREFIX) in ADDRESSES


def identity(options: Mapping[str, str]) -> list[str | None]:
    """Returns the options that say which catalog the upstream is."""
    return [
        options.get(PREFIX + name) for name in ("uri", "warehouse", "catalog-name", "catalog-id", "region")
    ]


def encrypt(options: Mapping[str, str], cipher: SecretCipher) -> dict[str, str]:
    """Returns the upstream's options as they are stored, and leaves out all others."""
    stored = {}
    for name, value in _own(options).items():
        if not (value and value.isprintable()):
            raise BadRequestError(f"{PREFIX}{name[:100]} is empty or holds control characters")
        if name in SECRETS:
            value = cipher.encrypt_or_reference(value)
        stored[PREFIX + name] = value.lower() if name in ("type", *_FLAGS) else value
    return stored


def decrypt(options: Mapping[str, str], cipher: SecretCipher) -> dict[str, str]:
    """Returns the upstream's options without their prefix."""
    return {
        name: cipher.decrypt(value) if name in SECRETS else value for name, value in _own(options).items()
    }


def validate(warehouse_options: Mapping[str, str]) -> None:
    options = _own(warehouse_options)
    if not options:
        return
    kind = options.get("type", "")
    if kind not in _BY_TYPE:
        raise BadRequestError(f"The upstream's type (--upstream, or {TYPE}) must be rest, glue, hive or sql")
    allowed = (*_SHARED, *_BY_TYPE[kind])
    for name, value in options.items():
        if name not in allowed:
            listed = ", ".join(PREFIX + option for option in allowed)
            raise BadRequestError(
                f"{PREFIX + name[:100]!r} is not an option of a {kind} upstream. It takes: {listed}"
            )
        if name in _FLAGS and value not in ("true", "false"):
            raise BadRequestError(f"{PREFIX}{name} must be true or false")
        if name in ADDRESSES and kind in ("rest", "glue") and not is_plain_url(value):
            raise BadRequestError(
                f"{PREFIX}{name} must be an http:// or https:// URL, with no password or query in it"
            )
    if "uri" not in options and kind != "glue":
        raise BadRequestError(f"A {kind} upstream needs its address in {PREFIX}uri")
    UpstreamSettings.of(warehouse_options)


def _own(options: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix(PREFIX): value for name, value in options.items() if is_upstream(name)}


def _seconds(options: Mapping[str, str], name: str, default: float) -> float:
    try:
        seconds = durations.parse_duration(options[name]) if name in options else default
    except ValueError as error:
        raise BadRequestError(f"{PREFIX}{name} is not a duration: {error}") from None
    if seconds < 0.1:
        raise BadRequestError(f"{PREFIX}{name} must be at least 100ms")
    return seconds


def _count(options: Mapping[str, str], name: str, default: int, most: int) -> int:
    text = options.get(name, str(default))
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise BadRequestError(f"{PREFIX}{name} must be a whole number from 1 to {most}")
    return int(text)
