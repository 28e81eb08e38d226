"""Signs Lakepact in to an upstream REST catalog, with a bearer token, OAuth2 client credentials or SigV4."""

import hashlib
import threading
import time
from collections.abc import Generator, Mapping

import httpx

from lakepact_catalog.upstream import aws
from lakepact_common.errors import BadRequestError, RateLimitedError, UnavailableError

_RENEW_AT = 0.8  # of a token's lifetime


def choose(options: Mapping[str, str], http: httpx.Client) -> httpx.Auth | None:
    chosen = [name for name in ("token", "credential", "sigv4-service") if name in options]
    if len(chosen) > 1:
        raise BadRequestError(f"Give only one of upstream.{' and upstream.'.join(chosen)}")
    if "sigv4-service" in options:
        return _SigV4(options)
    return _Bearer(options, http) if chosen else None


def throttled(response: httpx.Response) -> RateLimitedError:
    header = response.headers.get("retry-after", "")
    seconds = min(int(header), 300) if header.isascii() and header.isdecimal() and len(header) < 10 else 1
    return RateLimitedError(
        "The upstream catalog is throttling requests. Try again in a moment.", max(seconds, 1)
    )


class _Bearer(httpx.Auth):
    def __init__(self, options: Mapping[str, str], http: httpx.Client) -> None:
        self._options = options
        self._http = http
        self._lock = threading.Lock()
        self._token = options.get("token", "")
        self._renew_at = 0.0

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        token = self._current(rejected=None)
        request.headers["authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code in (401, 419) and "credential" in self._options:  # 419: the token has expired
            request.headers["authorization"] = f"Bearer {self._current(rejected=token)}"
            yield request

    def _current(self, rejected: str | None) -> str:
        if not self._lock.acquire(timeout=float(self._options["timeout"])):
            raise UnavailableError("The upstream catalog's token endpoint does not answer")
        try:
            if "credential" in self._options and (
                self._token == rejected or time.monotonic() >= self._renew_at
            ):
                self._renew()
            return self._token
        finally:
            self._lock.release()

    def _renew(self) -> None:
        options = self._options
        client_id, colon, secret = options["credential"].partition(":")
        form = {"grant_type": "client_credentials", "scope": options.get("scope", "catalog")}
        form |= {"client_id": client_id, "client_secret": secret} if colon else {"client_secret": client_id}
        url = options.get("oauth2-server-uri") or f"{options['uri'].rstrip('/')}/v1/oauth/tokens"
        try:
            response = self._http.post(url, data=form)
            if response.status_code == 429:
                raise throttled(response)
            granted = response.raise_for_status().json()
            self._token = str(granted["access_token"])
            self._renew_at = time.monotonic() + _RENEW_AT * float(granted.get("expires_in") or 3600)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            raise UnavailableError(f"The upstream catalog gave Lakepact no token (HTTP {status})") from None
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            raise UnavailableError(
                f"The upstream catalog gave Lakepact no token ({type(error).__name__})"
            ) from None


class _SigV4(httpx.Auth):
    def __init__(self, options: Mapping[str, str]) -> None:
        if "region" not in options:
            raise BadRequestError("upstream.sigv4-service needs upstream.region")
        self._credentials = aws.credentials(options)
        self._service = options["sigv4-service"]
        self._region = options["region"]

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError

        digest = {"x-amz-content-sha256": hashlib.sha256(request.content).hexdigest()}
        signed = AWSRequest(request.method, str(request.url), digest, request.content)
        try:
            SigV4Auth(self._credentials.get_frozen_credentials(), self._service, self._region).add_auth(
                signed
            )
        except BotoCoreError as error:
            raise UnavailableError(f"The server has no AWS credentials ({type(error).__name__})") from None
        request.headers.update(dict(signed.headers))
        yield request
