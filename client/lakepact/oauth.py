"""Requests OAuth 2.0 tokens with Authlib: client credentials, refresh, and the device flow (RFC 8628)."""

import base64
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import httpx

from lakepact.errors import LakepactError, Unreachable

if TYPE_CHECKING:
    from authlib.integrations.httpx_client import OAuth2Client
    from httpx2 import Response

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_DEFAULT_LIFETIME_SECONDS = 3600
# RFC 8628, sections 3.2 and 3.5.
_DEFAULT_POLL_SECONDS = 5
_SLOW_DOWN_SECONDS = 5
# The last is Google's.
_ADDRESS_FIELDS = (
    "verification_uri_complete",
    "verification_uri",
    "verification_url",
)


class TokenDeniedError(LakepactError):
    """The provider refused to issue a token. `code` is OAuth's error code."""

    def __init__(self, code: Any, description: str | None) -> None:
        # An error in the format of Lakepact's own API is an object, not a code.
        reason = code.get("message") if isinstance(code, dict) else description or code
        super().__init__(f"Authentication failed: {reason}", 401)
        self.code = code


def client_credentials(endpoint: str, client_id: str, secret: str) -> dict[str, Any]:
    with _oauth_client(endpoint, client_id, secret) as client:
        return _with_expiry(client.fetch_token(endpoint, grant_type="client_credentials"))


def refresh(endpoint: str, client_id: str, refresh_token: str, secret: str | None = None) -> dict[str, Any]:
    with _oauth_client(endpoint, client_id, secret) as client:
        return _with_expiry(client.refresh_token(endpoint, refresh_token))


def discover_device_flow(issuer: str) -> tuple[str, str]:
    """Returns a provider's device authorization endpoint and its token endpoint."""
    try:
        metadata = (
            httpx.get(f"{issuer.rstrip('/')}/.well-known/openid-configuration").raise_for_status().json()
        )
        return metadata["device_authorization_endpoint"], metadata["token_endpoint"]
    except (httpx.HTTPError, ValueError, KeyError):
        raise Unreachable(f"{issuer} is unreachable, or does not support the device flow.") from None


def run_device_flow(
    device_endpoint: str,
    token_endpoint: str,
    client_id: str,
    scope: str,
    show: Callable[[str], None],
    *,
    audience: str | None = None,
    secret: str | None = None,
) -> dict[str, Any]:
    """Shows the user a code, and polls until they confirm it. Authlib has no method for the whole flow."""
    form = {"client_id": client_id, "scope": scope}
    if audience:
        form["audience"] = audience
    with _oauth_client(device_endpoint, client_id) as client:
        response = client.request("POST", device_endpoint, data=form, withhold_token=True)
        authorization = client.parse_response_token(response)  # its errors are those of a token response
        interval = float(authorization.get("interval", _DEFAULT_POLL_SECONDS))
    address = next(filter(None, map(authorization.get, _ADDRESS_FIELDS)), None)
    if not (address and authorization.get("user_code") and authorization.get("device_code")):
        # `error_code` is Google's name for `error`.
        reason = authorization.get("error_code") or f"HTTP {response.status_code}"
        raise LakepactError(f"The provider gave no code to confirm, or no page to confirm it on ({reason}).")
    show(f"Open {address} and confirm the code {authorization['user_code']}.")
    while True:  # the provider ends the loop with `expired_token`
        try:
            with _oauth_client(token_endpoint, client_id, secret, _raise_if_down) as client:
                tokens = client.fetch_token(
                    token_endpoint, grant_type=_DEVICE_GRANT, device_code=authorization["device_code"]
                )
            return _with_expiry(tokens)
        except TokenDeniedError as error:
            if error.code == "slow_down":  # Auth0 sends this with status 429
                interval += _SLOW_DOWN_SECONDS
            elif error.code != "authorization_pending":
                raise
        time.sleep(interval)


def with_id_token_as_bearer(tokens: dict[str, Any]) -> dict[str, Any]:
    """Puts the ID token in the access token's place. It has an expiry of its own."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(tokens["id_token"].split(".")[1] + "=="))
        lifetime = claims["exp"] - claims["iat"]  # so that this machine's clock may be wrong
    except (KeyError, IndexError, ValueError, TypeError, AttributeError):
        raise LakepactError(
            "The provider gave no ID token. The issuer's scope must include openid.", 401
        ) from None
    return {**tokens, "access_token": tokens["id_token"], "expires_at": time.time() + lifetime}


def _with_expiry(tokens: dict[str, Any]) -> dict[str, Any]:
    lifetime = float(tokens.get("expires_in", _DEFAULT_LIFETIME_SECONDS))  # some providers send a string
    return {**tokens, "expires_at": time.time() + lifetime}


def _raise_if_down(response: "Response") -> None:
    if response.is_server_error:
        response.raise_for_status()


def _raise_if_busy(response: "Response") -> None:
    """An outage or a rate limit says nothing about the credentials, so it must not count as a denial."""
    if response.is_server_error or response.status_code == 429:
        response.raise_for_status()


@contextmanager
def _oauth_client(
    endpoint: str,
    client_id: str,
    secret: str | None = None,
    check: Callable[["Response"], None] = _raise_if_busy,
) -> Iterator["OAuth2Client"]:
    """Yields Authlib's client, and translates its errors into ours."""
    # These imports are slow, and most commands never request a token.
    import httpx2
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.httpx_client import OAuth2Client

    try:
        with OAuth2Client(
            client_id,
            secret,
            token_endpoint_auth_method="none" if secret is None else "client_secret_post",
            timeout=30,
            verify=httpx.create_ssl_context(),  # trusts the same certificates as the client's other requests
            event_hooks={"response": [check]},
        ) as client:
            yield client
    except AuthlibBaseError as error:
        raise TokenDeniedError(error.error, error.description) from None
    except UnicodeEncodeError:
        raise LakepactError("The credential is not valid UTF-8.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, TypeError) as error:
        address = endpoint.rpartition("@")[2]  # without any password
        raise Unreachable(f"Could not get a token from {address} ({type(error).__name__}).") from None
