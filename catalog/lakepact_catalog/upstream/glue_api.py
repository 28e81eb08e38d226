"""Calls AWS Glue's API, and sorts its failures by whether a write may have taken effect."""

import re
import threading
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    ParamValidationError,
    ProxyConnectionError,
)
from botocore.parsers import ResponseParserError
from botocore.utils import is_valid_endpoint_url, is_valid_ipv6_endpoint_url

from lakepact_catalog.upstream import aws
from lakepact_catalog.upstream.pointer_rules import timeout_seconds
from lakepact_common.errors import BadRequestError, OutcomeUnknownError, RateLimitedError, UnavailableError
from lakepact_common.json_types import Json
from lakepact_iceberg.io.ambient_credentials import isolated_botocore_session

_THROTTLED = ("ThrottlingException", "Throttling", "TooManyRequestsException", "RequestLimitExceeded")
_INVALID = ("InvalidInputException", "ValidationException", "ResourceNumberLimitExceededException")
_UNFINISHED = ("InternalServiceException", "OperationTimeoutException")  # Glue may send these with a 400


class GlueEntityMissingError(Exception):
    pass


class GlueEntityExistsError(Exception):
    pass


class GlueVersionError(Exception):
    pass


_REFUSALS = {
    "EntityNotFoundException": GlueEntityMissingError,
    "AlreadyExistsException": GlueEntityExistsError,
    "ConcurrentModificationException": GlueVersionError,
    "VersionMismatchException": GlueVersionError,
}


class GlueApi:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._timeout = timeout_seconds(options)
        self._region = options.get("region", "")
        if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", self._region):
            raise BadRequestError("Glue needs upstream.region, such as eu-west-1")
        self._endpoint = options.get("uri") or None
        if self._endpoint and not _is_endpoint(self._endpoint):
            raise BadRequestError("upstream.uri must look like https://glue.eu-west-1.amazonaws.com")
        self._catalog = {"CatalogId": options["catalog-id"]} if options.get("catalog-id") else {}
        self._credentials = aws.credentials(options)
        self._lock = threading.Lock()
        self._client: Any = None

    def read(self, operation: str, **arguments: Any) -> Json:
        return self._call(operation, arguments, is_write=False)

    def write(self, operation: str, **arguments: Any) -> None:
        self._call(operation, arguments, is_write=True)

    def pages(self, operation: str, key: str, **arguments: Any) -> Iterator[Json]:
        while True:
            page = self.read(operation, **arguments)
            if key not in page:
                raise UnavailableError(f"Glue's answer has no {key}")
            yield from page[key]
            if not page.get("NextToken"):
                return
            if page["NextToken"] == arguments.get("NextToken"):
                raise UnavailableError("Glue sent the same page of a listing twice")
            arguments["NextToken"] = page["NextToken"]

    def input_from(self, shape: str, entity: Json) -> Json:
        """Returns the part of a table or database that can be written back. An update erases what it omits."""
        members = self._connected().meta.service_model.shape_for(shape).members
        return {key: value for key, value in entity.items() if key in members}

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client:
            client.close()

    def _connected(self) -> Any:
        with self._lock:
            if self._client is None:
                session = isolated_botocore_session()
                provider = SimpleNamespace(load_credentials=lambda: self._credentials)
                session.register_component("credential_provider", provider)
                config = Config(
                    connect_timeout=self._timeout,
                    read_timeout=self._timeout,
                    retries={"total_max_attempts": 1, "mode": "standard"},
                    max_pool_connections=32,
                    defaults_mode="legacy",  # `auto` would ask the metadata service for the region
                )
                self._client = session.create_client(
                    "glue", region_name=self._region, endpoint_url=self._endpoint, config=config
                )
            return self._client

    def _call(self, operation: str, arguments: Json, is_write: bool) -> Json:
        try:
            reply: Json = getattr(self._connected(), operation)(**self._catalog, **arguments)
        except ParamValidationError as error:
            raise BadRequestError(f"Glue does not allow this: {' '.join(str(error).split())[:300]}") from None
        except (EndpointConnectionError, ConnectTimeoutError, ProxyConnectionError) as error:
            raise UnavailableError(f"Glue cannot be reached ({type(error).__name__})") from None
        except ClientError as error:
            raise _translate(error.response, is_write) from None
        except (BotoCoreError, ResponseParserError) as error:
            raise _no_answer(type(error).__name__, is_write) from None
        return reply


def _translate(response: Json, is_write: bool) -> Exception:
    code = response["Error"].get("Code") or ""
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    if code in _THROTTLED or status == 429:
        return RateLimitedError("Glue is throttling requests", retry_after=1)
    if code in _REFUSALS:
        return _REFUSALS[code]()
    if code in _INVALID:
        return BadRequestError(f"Glue refused the request: {response['Error'].get('Message', code)[:300]}")
    if code in _UNFINISHED or status >= 500:
        return _no_answer(code[:100], is_write)
    # Only the code is shown, because the message about a bad signature quotes the session token.
    return UnavailableError(f"Glue refused Lakepact's request ({code[:100]})")


def _no_answer(cause: str, is_write: bool) -> Exception:
    if is_write:
        return OutcomeUnknownError(f"Glue did not confirm the change ({cause})")
    return UnavailableError(f"Glue failed ({cause})")


def _is_endpoint(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        has_address = is_valid_endpoint_url(uri) or is_valid_ipv6_endpoint_url(uri)
        return (
            parts.scheme in ("http", "https") and has_address and parts.port != 0 and "@" not in parts.netloc
        )
    except ValueError:
        return False
