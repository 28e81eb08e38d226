"""Reads the options of a Kafka URL that say how to sign in with a token."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from lakepact_common.errors import ConfigurationError
from lakepact_common.extras import require_extra
from lakepact_common.net import is_https_or_loopback

OPTIONS = ("token_url", "scope", "audience", "token_file", "extensions", "region")
MSK_IAM = "AWS_MSK_IAM"
_MSK_HOST = re.compile(r".*\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?(?::\d+)?")
_EXTENSION = re.compile(r"(?!auth:)([A-Za-z]+):([!-~]+)")  # RFC 7628, section 3.1


@dataclass(frozen=True, slots=True)
class ClientCredentials:
    token_url: str = field(repr=False)
    client_id: str
    secret: str = field(repr=False)
    scope: str
    audience: str
    ca_file: str


@dataclass(frozen=True, slots=True)
class TokenFile:
    path: str


@dataclass(frozen=True, slots=True)
class MskIam:
    region: str


@dataclass(frozen=True, slots=True)
class TokenLogin:
    source: ClientCredentials | TokenFile | MskIam
    extensions: tuple[tuple[str, str], ...] = ()


def parse(servers: Sequence[str], user: str, password: str, options: Mapping[str, str]) -> TokenLogin | None:
    """Returns None if the URL's mechanism takes no token."""
    mechanism = options.get("sasl", "").upper()
    if mechanism == MSK_IAM:
        _allow_only(options, "sasl=AWS_MSK_IAM", "region")
        return TokenLogin(_msk_iam(servers, user, options))
    if mechanism != "OAUTHBEARER":
        _allow_only(options, "a URL without sasl=OAUTHBEARER or sasl=AWS_MSK_IAM")
        return None
    if "token_file" in options and not user:
        _allow_only(options, "token_file", "token_file", "extensions")
        return TokenLogin(TokenFile(options["token_file"]), _extensions(options))
    if not (user and password and "token_url" in options):
        raise ConfigurationError(
            "In the broker URL, sasl=OAUTHBEARER needs either CLIENT_ID:SECRET@ and token_url, or token_file."
        )
    _allow_only(options, "token_url", "token_url", "scope", "audience", "extensions")
    client = ClientCredentials(
        _checked_token_url(options["token_url"]),
        user,
        password,
        options.get("scope", ""),
        options.get("audience", ""),
        options.get("ca_file", ""),
    )
    return TokenLogin(client, _extensions(options))


def _allow_only(options: Mapping[str, str], chosen: str, *allowed: str) -> None:
    for name in OPTIONS:
        if name in options and name not in allowed:
            raise ConfigurationError(f"In the broker URL, {name} does not go with {chosen}.")


def _msk_iam(servers: Sequence[str], user: str, options: Mapping[str, str]) -> MskIam:
    if user or options.get("tls", "true").lower() != "true":
        raise ConfigurationError(
            "In the broker URL, sasl=AWS_MSK_IAM takes no user or password, and always uses TLS."
        )
    host = _MSK_HOST.fullmatch(servers[0].lower())
    region = options.get("region", host[1] if host else "")
    if not re.fullmatch("[a-z0-9-]+", region):
        raise ConfigurationError(
            "In the broker URL, sasl=AWS_MSK_IAM needs a region, such as region=eu-west-1."
        )
    require_extra("aws_msk_iam_sasl_signer", "msk")
    return MskIam(region)


def _checked_token_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and is_https_or_loopback(parts):
            return url
    raise ConfigurationError("In the broker URL, token_url must start with https://.")


def _extensions(options: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    pairs = []
    for text in filter(None, options.get("extensions", "").split(",")):
        if not (pair := _EXTENSION.fullmatch(text)):
            raise ConfigurationError("In the broker URL, extensions should look like NAME:VALUE,NAME:VALUE.")
        pairs.append((pair[1], pair[2]))
    return tuple(pairs)
