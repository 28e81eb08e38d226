"""Verifies tokens from external issuers: by signature, by introspection, or by Kubernetes TokenReview."""

import ssl
import threading
import time
from typing import TYPE_CHECKING, Any

import httpx
from joserfc import jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError, UnsupportedAlgorithmError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from lakepact_catalog.auth.group_overage import GraphGroups, has_overage
from lakepact_catalog.auth.issuer_settings import IssuerSettings
from lakepact_catalog.model.principals import MAX_NAME, Principal
from lakepact_common.errors import UnauthenticatedError, UnavailableError
from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy

if TYPE_CHECKING:
    from authlib.integrations.httpx_client import OAuth2Client

TIMEOUT_SECONDS = 4
LEEWAY_SECONDS = 10
KEY_CACHE_SECONDS = 300  # how long a key that the issuer has withdrawn may still be accepted
KEY_OUTAGE_SECONDS = 3600  # how long cached keys are used while the issuer is down
REFETCH_SECONDS = 2.0  # the minimum interval between fetches of the keys
MAX_GROUPS = 1000
MAX_TOKEN_LENGTH = 64_000  # has room for that many of Entra's group ids


class _Registry(JWSRegistry):
    """A header may carry a whole chain of certificates, so only the token as a whole has a limit."""

    max_header_length = MAX_TOKEN_LENGTH
    max_signature_length = MAX_TOKEN_LENGTH


class Issuer:
    def __init__(self, settings: IssuerSettings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._keys: KeySet | None = None
        self._keys_fetched_at = self._fetch_tried_at = float("-inf")
        # RFC 7515, section 4: a header field that is not understood is ignored, unless `crit` names it.
        self._registry = _Registry(algorithms=settings.algorithms, strict_check_header=False)
        self._graph = (
            GraphGroups(settings.graph_url, self.call, self._app_token) if settings.graph_url else None
        )

    @lazy
    def discovery(self) -> Json:
        document = self.call("GET", f"{self.settings.url.rstrip('/')}/.well-known/openid-configuration")
        if document.get("issuer") != self.settings.url:
            raise UnavailableError(
                f"The issuer {self.settings.url} reports a different issuer URL: {document.get('issuer')}"
            )
        return document

    def endpoint(self, name: str) -> str:
        if not isinstance(url := self.discovery.get(name), str):
            raise UnavailableError(f"The issuer {self.settings.url} has no {name}")
        return url

    def verify(self, token: str, key_id: Any, now: float, audience: str = "") -> Json:
        """Verifies a JWT from this issuer, and returns its claims."""
        try:
            claims = jwt.decode(token, self._key_set(key_id), registry=self._registry).claims
        except BadSignatureError:
            raise UnauthenticatedError("The token's signature is not its issuer's") from None
        except InvalidKeyIdError:
            raise UnauthenticatedError(
                "The token's signature is by a key that its issuer does not publish"
            ) from None
        except UnsupportedAlgorithmError:
            accepted = ", ".join(self.settings.algorithms)
            raise UnauthenticatedError(f"The token's algorithm is not one of {accepted}") from None
        except JoseError as error:
            raise UnauthenticatedError(f"The token cannot be verified ({error.error})") from None
        except (ValueError, TypeError, KeyError):
            raise UnauthenticatedError("The token, or its issuer's list of keys, is malformed") from None
        if claims.get("iss") != self.settings.url:
            raise UnauthenticatedError("The token is from another issuer")
        check_claims(claims, audience or self.settings.audience, now)
        return claims

    def introspect(self, token: str, now: float) -> Json:
        """Asks the issuer about an opaque token (RFC 7662), and returns its claims."""
        credentials = (self.settings.client_id, self.settings.client_secret.get_secret_value())
        claims = self.call(
            "POST", self.endpoint("introspection_endpoint"), data={"token": token}, auth=credentials
        )
        if claims.get("active") is not True:
            raise UnauthenticatedError("The token's issuer says that it is not active")
        claims = {"exp": now + 60} | claims
        check_claims(claims, self.settings.audience, now)
        return claims

    def token_review(self, token: str, now: float) -> Json:
        """Verifies a token with Kubernetes TokenReview, which also rejects it if its pod or account was deleted."""
        api = "authentication.k8s.io/v1"
        audience = self.settings.audience
        review = {"apiVersion": api, "kind": "TokenReview", "spec": {"token": token, "audiences": [audience]}}
        response = self.call("POST", f"{self.settings.url}/apis/{api}/tokenreviews", json=review)
        status = response.get("status", {})
        if status.get("authenticated") is not True or audience not in status.get("audiences", ()):
            raise UnauthenticatedError(f"Kubernetes does not accept the token for the audience {audience}")
        user = status["user"]
        return {"sub": user.get("username"), "groups": user.get("groups"), "exp": now + 3600}

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, code_verifier: str) -> str:
        """Returns where a browser starts the code flow with PKCE."""
        audience = self.settings.audience_parameter
        parameters = {"audience": audience} if audience else {}
        with self._oauth_client(redirect_uri) as client:
            endpoint = self.endpoint("authorization_endpoint")
            url, _ = client.create_authorization_url(
                endpoint, state, code_verifier, nonce=nonce, **parameters
            )
        return str(url)

    def redeem_code(self, code: str, redirect_uri: str, code_verifier: str) -> tuple[str, str]:
        """Returns the ID token and the access token for an authorization code. Neither has been verified."""
        endpoint = self.endpoint("token_endpoint")
        try:
            with self._oauth_client(redirect_uri) as client:
                tokens = client.fetch_token(
                    endpoint, grant_type="authorization_code", code=code, code_verifier=code_verifier
                )
        except Exception as error:
            # Authlib lets through the errors of its HTTP library, and those from a malformed reply.
            raise UnavailableError(
                f"The issuer {self.settings.url} cannot be used ({type(error).__name__})"
            ) from None
        return str(tokens.get("id_token")), str(tokens.get("access_token"))

    def _oauth_client(self, redirect_uri: str) -> "OAuth2Client":
        from authlib.integrations.httpx_client import OAuth2Client  # only the console's sign-in needs it

        settings = self.settings
        return OAuth2Client(
            settings.client_id,
            settings.client_secret.get_secret_value() or None,
            scope=[scope for scope in settings.scope.split() if scope != "offline_access"],
            redirect_uri=redirect_uri,
            code_challenge_method="S256",
            encode_client_credentials=False,  # as in `introspect`
            timeout=TIMEOUT_SECONDS,
            verify=self._tls,
        )

    def principal(self, claims: Json) -> Principal:
        settings = self.settings
        name = _claim(claims, settings.user_claim)
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME - 31):
            raise UnauthenticatedError(f"The token has no usable {settings.user_claim} claim")
        if settings.user_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise UnauthenticatedError("The token's e-mail address is not verified")
        groups = self._groups(claims)
        if len(groups) > MAX_GROUPS:
            raise UnauthenticatedError(f"A user may be in at most {MAX_GROUPS} groups")
        prefix = f"{settings.prefix}/" if settings.prefix else ""
        usable = {
            prefix + group for group in groups if isinstance(group, str) and group and group.isprintable()
        }
        return Principal(f"user:{prefix}{name}", tuple(sorted(usable)))

    def states_groups(self, claims: Json) -> bool:
        name = self.settings.groups_claim
        return _claim(claims, name) is not None or has_overage(claims, name)

    def merge_claims(self, id_claims: Json, access_claims: Json) -> Json:
        """Combines the two tokens of one sign-in. The access token names the user, as it does for the API."""
        merged = id_claims | access_claims
        settings = self.settings
        # A nested claim may be in only one of the tokens. `_claim` prefers the whole name as a key.
        merged[settings.user_claim] = _claim(access_claims, settings.user_claim) or _claim(
            id_claims, settings.user_claim
        )
        stated = [_claim(claims, settings.groups_claim) for claims in (id_claims, access_claims)]
        if stated != [None, None]:
            groups = (group for value in stated for group in _as_list(value) if isinstance(group, str))
            merged[settings.groups_claim] = list(set(groups))
        return merged

    def _groups(self, claims: Json) -> list[Any]:
        groups = _claim(claims, self.settings.groups_claim)
        if groups is not None or not has_overage(claims, self.settings.groups_claim):
            return _as_list(groups)
        if self._graph is None:
            raise UnauthenticatedError(
                "The provider left the user's groups out of the token, because there are too many (group overage). "
                "An administrator can limit the claim to the groups that are assigned to the application, "
                "or set the issuer's graph_url"
            )
        return self._graph.of(claims)

    def _app_token(self, scope: str) -> str:
        form = {
            "grant_type": "client_credentials",
            "client_id": self.settings.client_id,
            "client_secret": self.settings.client_secret.get_secret_value(),
            "scope": scope,
        }
        return str(self.call("POST", self.endpoint("token_endpoint"), data=form).get("access_token"))

    def call(self, method: str, url: str, service: str = "", bearer: str = "", **arguments: Any) -> Json:
        """Calls the issuer, or another `service` that belongs to it."""
        file = self.settings.token_file
        try:
            bearer = bearer or (file.read_text().strip() if file else "")
            headers = {"authorization": f"Bearer {bearer}"} if bearer else {}
            answer = self._http.request(method, url, headers=headers, **arguments).raise_for_status().json()
            return dict(answer)
        except (httpx.HTTPError, OSError, ValueError, TypeError) as error:
            reason = (
                f"HTTP {error.response.status_code}"
                if isinstance(error, httpx.HTTPStatusError)
                else type(error).__name__
            )
            service = service or f"The issuer {self.settings.url}"
            raise UnavailableError(f"{service} cannot be used ({reason})") from None

    @lazy
    def _tls(self) -> ssl.SSLContext | bool:
        return ssl.create_default_context(cafile=self.settings.ca_file) if self.settings.ca_file else True

    @lazy
    def _http(self) -> httpx.Client:
        return httpx.Client(timeout=TIMEOUT_SECONDS, verify=self._tls)

    def _key_set(self, key_id: Any) -> KeySet:
        with self._lock:
            now = time.monotonic()
            unknown = self._keys is None or (key_id and all(key.kid != key_id for key in self._keys.keys))
            if (
                unknown or now > self._keys_fetched_at + KEY_CACHE_SECONDS
            ) and now > self._fetch_tried_at + REFETCH_SECONDS:
                try:
                    published: Any = self.call("GET", self.endpoint("jwks_uri"))
                    self._keys = KeySet.import_key_set(published)
                    self._keys_fetched_at = now
                except UnavailableError:
                    if unknown or now > self._keys_fetched_at + KEY_OUTAGE_SECONDS:
                        raise
                finally:
                    self._fetch_tried_at = time.monotonic()
            if self._keys is None or now > self._keys_fetched_at + KEY_OUTAGE_SECONDS:
                raise UnavailableError(f"Cannot fetch the keys of the issuer {self.settings.url}")
            return self._keys


def check_claims(claims: Json, audience: str, now: float) -> None:
    """Checks the times and the audience. Other claims are left alone, since providers differ on their types."""
    registry = jwt.JWTClaimsRegistry(int(now), LEEWAY_SECONDS, aud={"value": audience})
    checks = (
        (registry.validate_exp, claims.get("exp"), "The token has expired, or does not say when it will"),
        (registry.validate_nbf, claims.get("nbf", 0), "The token is not valid yet"),
        (registry.validate_aud, claims.get("aud"), f"The token is not meant for the audience {audience}"),
    )
    for validate_claim, value, message in checks:
        try:
            validate_claim(value)
        except JoseError:
            raise UnauthenticatedError(message) from None


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _claim(claims: Json, name: str) -> Any:
    """Returns a claim. A dotted name reads a nested one, such as Keycloak's `realm_access.roles`."""
    value: Any = claims
    for part in [name] if name in claims else name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value
