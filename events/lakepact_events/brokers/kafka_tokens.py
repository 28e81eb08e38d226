"""Gets the tokens for Kafka's OAUTHBEARER mechanism: from an OAuth 2.0 provider, from a file, or from AWS IAM.

aiokafka asks for a token at each new connection. A broker closes a connection whose token has expired.
"""

import asyncio
import ssl
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import quote

import httpx
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from lakepact_events.brokers.kafka_login import ClientCredentials, MskIam, TokenFile, TokenLogin

_TIMEOUT_SECONDS = 5
_DEFAULT_LIFETIME_SECONDS = 60  # of a token whose provider does not say


class KafkaTokenError(KafkaConnectionError):  # type: ignore[misc]
    """aiokafka connects again after an error of this kind. Any other would end its background tasks."""


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Renews a token after half its life. `fetch` returns a token and its lifetime in seconds."""

    def __init__(
        self,
        fetch: Callable[[], tuple[str, float]],
        extensions: dict[str, str],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._fetch = fetch
        self._extensions = extensions
        self._clock = clock
        self._lock = threading.Lock()  # clients on several event loops may share one provider
        self._token = ""
        self._renew_at = 0.0
        self._expires_at = 0.0

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _current(self) -> str:
        with self._lock:
            now = self._clock()
            if now >= self._renew_at:
                try:
                    self._token, lifetime = self._fetch()
                except KafkaTokenError:
                    if self._clock() >= self._expires_at:
                        raise
                else:
                    self._renew_at = now + lifetime / 2
                    self._expires_at = now + lifetime
            return self._token


@lru_cache(maxsize=16)
def provider(login: TokenLogin) -> TokenProvider:
    """Returns the provider that all of a process's clients share, so that each does not fetch its own token."""
    match login.source:
        case ClientCredentials():
            fetch = partial(_request_token, login.source)
        case TokenFile():
            fetch = partial(_read_token, login.source)
        case MskIam():
            fetch = partial(_sign_msk_token, login.source)
    return TokenProvider(fetch, dict(login.extensions))


def _request_token(client: ClientCredentials) -> tuple[str, float]:
    form = {"grant_type": "client_credentials", "scope": client.scope, "audience": client.audience}
    try:
        trust = ssl.create_default_context()
        if client.ca_file:
            trust.load_verify_locations(client.ca_file)
        response = httpx.post(
            client.token_url,
            data={name: value for name, value in form.items() if value},
            auth=(quote(client.client_id, safe=""), quote(client.secret, safe="")),  # RFC 6749, section 2.3.1
            timeout=_TIMEOUT_SECONDS,
            verify=trust,
        )
        reply = response.raise_for_status().json()
        return str(reply["access_token"]), float(reply.get("expires_in", _DEFAULT_LIFETIME_SECONDS))
    except httpx.HTTPStatusError as error:
        raise KafkaTokenError(f"token_url gave no token (HTTP {error.response.status_code})") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, KeyError, TypeError) as error:
        raise KafkaTokenError(f"token_url gave no token ({type(error).__name__})") from None


def _read_token(file: TokenFile) -> tuple[str, float]:
    """Something else renews the file, so it is read for every connection."""
    try:
        return Path(file.path).read_text(encoding="ascii").strip(), 0
    except (OSError, ValueError) as error:
        raise KafkaTokenError(f"token_file cannot be read ({type(error).__name__})") from None


def _sign_msk_token(msk: MskIam) -> tuple[str, float]:
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        token, expires_ms = MSKAuthTokenProvider.generate_auth_token(msk.region)
    except AttributeError:  # the signer does not check that it found credentials
        raise KafkaTokenError("there are no AWS credentials to sign in to MSK with") from None
    except (BotoCoreError, ClientError, ValueError) as error:
        raise KafkaTokenError(f"the AWS credentials cannot be used ({type(error).__name__})") from None
    # The credentials behind a token may expire before it does, so it is not kept for long.
    return token, min(expires_ms / 1000 - time.time(), _DEFAULT_LIFETIME_SECONDS)
