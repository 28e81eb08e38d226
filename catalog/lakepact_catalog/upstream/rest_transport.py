"""Sends requests to an upstream REST catalog, and turns each failure into the error that is safe for a writer."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import httpx
import orjson

from lakepact_catalog.upstream import rest_auth
from lakepact_catalog.upstream.options import SECRETS
from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    CatalogError,
    ConflictError,
    DamagedMetadataError,
    OutcomeUnknownError,
    UnavailableError,
)
from lakepact_common.json_types import Json
from lakepact_iceberg.metadata.metadata_file import MAX_BYTES

# A bare 404 may come from a proxy whose catalog is down, and must never be taken for a dropped table.
_MISSING = re.compile(r"NoSuch(Iceberg)?(Table|View|Namespace)|(Table|View|Namespace|Entity)\w*NotFound")
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class MissingUpstreamError(Exception):
    """The upstream says that the table, the view or the namespace does not exist."""


class UpstreamFileLostError(DamagedMetadataError):
    """The upstream has the table, but not its metadata file."""


@dataclass(frozen=True, slots=True)
class UpstreamReply:
    body: Json  # empty if there is none
    etag: str = ""
    is_unmodified: bool = False


class RestTransport:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._base = options["uri"].rstrip("/")
        self._timeout = float(options["timeout"])
        self._secrets = [
            part for name in SECRETS for part in options.get(name, "").split(":") if len(part) > 3
        ]
        self._http = httpx.Client(
            timeout=self._timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            headers={"user-agent": "lakepact", "accept": "application/json"},
        )
        self._auth = rest_auth.choose(options, self._http)

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> UpstreamReply:
        """`path` follows `/v1/`, and is percent-encoded already."""
        writes = method != "GET" and not (body or {}).get("stage-create")
        url = f"{self._base}/v1/{path}" + (f"?{urlencode(query, quote_via=quote)}" if query else "")
        content = None if body is None else orjson.dumps(body)
        all_headers = {**({"content-type": "application/json"} if content else {}), **(headers or {})}
        deadline = time.monotonic() + self._timeout
        try:
            with self._http.stream(
                method, url, content=content, headers=all_headers, auth=self._auth
            ) as response:
                received = b"".join(_within_limits(response, deadline))
        except httpx.HTTPError as error:
            raise _no_answer(type(error).__name__, writes and not isinstance(error, _NOT_SENT)) from None
        parsed = _parse(received)
        if response.status_code == 304:
            return UpstreamReply({}, is_unmodified=True)
        if not response.is_success:
            raise self._failure(response, parsed or {}, writes)
        if parsed is None and (received or method == "GET"):
            raise _no_answer("its reply is not JSON", writes)
        return UpstreamReply(parsed or {}, response.headers.get("etag", ""))

    def _failure(self, response: httpx.Response, body: Json, writes: bool) -> Exception:
        status = response.status_code
        error = body["error"] if isinstance(body.get("error"), dict) else {}
        kind = str(error.get("type", ""))
        message = str(error.get("message", ""))
        for secret in self._secrets:
            message = message.replace(secret, "***")
        message = " ".join(message.split())[:1000]
        if status == 429 or "Throttl" in kind + response.headers.get("x-amzn-errortype", ""):
            return rest_auth.throttled(response)
        if status in (401, 403, 419):
            return UnavailableError(
                f"The upstream catalog refused Lakepact's credentials (HTTP {status}). {message}"
            )
        if status == 404 and _MISSING.search(kind):
            return MissingUpstreamError(message)
        if status == 404 and kind == "NotFoundException" and not writes:  # Java's name for a missing file
            return UpstreamFileLostError(f"The upstream catalog cannot find the table's metadata. {message}")
        if "NotEmpty" in kind and status < 500:
            return ConflictError(message, "NamespaceNotEmptyException")
        if status == 409 and error:
            return AlreadyExistsError(message) if "AlreadyExists" in kind else ConflictError(message)
        if status in (400, 406, 413, 422) and error:
            return BadRequestError(f"The upstream catalog refused the request: {message}")
        return _no_answer(f"HTTP {status} {kind[:100]}".rstrip(), writes and (status >= 500 or status == 408))


def _within_limits(response: httpx.Response, deadline: float) -> Iterator[bytes]:
    """The client's own timeout is for each read, so a reply that trickles in would never meet it."""
    size = 0
    for chunk in response.iter_bytes():
        size += len(chunk)
        if size > MAX_BYTES:
            raise httpx.DecodingError("too large")
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("too slow")
        yield chunk


def _parse(content: bytes) -> Json | None:
    try:
        parsed = orjson.loads(content)
    except orjson.JSONDecodeError:
        return None
    return parsed if isinstance(parsed, dict) else None


def _no_answer(cause: str, may_have_changed: bool) -> CatalogError:
    if may_have_changed:
        return OutcomeUnknownError(f"The upstream catalog did not say whether the change was made ({cause})")
    return UnavailableError(f"The upstream catalog is not available ({cause})")
