"""Verifies bearer tokens, and issues the catalog's own."""

import base64
import hmac
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import orjson
from cachetools import LRUCache
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import OctKey

from lakepact_catalog.auth.access_control import ALLOW_CACHE_SECONDS, AccessControl
from lakepact_catalog.auth.issuer_settings import IssuerSettings
from lakepact_catalog.auth.oidc import MAX_TOKEN_LENGTH, Issuer, check_claims
from lakepact_catalog.model import principals
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.store import identities, shares
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import ConfigurationError, UnauthenticatedError
from lakepact_common.json_types import Json
from lakepact_events.outbox.log import EventLog

CATALOG_ISSUER = "lakepact"  # the issuer and the audience of the catalog's own tokens
LIFETIME_SECONDS = 3600
RECHECK_SECONDS = 30  # how long an external token is cached, since its issuer may revoke it


@dataclass(frozen=True, slots=True)
class VerifiedToken:
    principal: Principal
    expires: float
    # The built-in client behind the token, and a prefix of its secret's digest. A new secret revokes the token.
    client: tuple[str, str] | None = None


class TokenAuthority:
    def __init__(
        self, log: EventLog, access: AccessControl, cipher: SecretCipher, issuers: Sequence[IssuerSettings]
    ) -> None:
        if len({issuer.prefix for issuer in issuers}) < len(issuers):
            raise ConfigurationError(
                "LAKEPACT_ISSUERS: each issuer needs a different prefix. At most one may have no prefix."
            )
        # These tokens are sent to their issuer to be verified, and must never be sent to the wrong one.
        if (
            sum(issuer.introspect for issuer in issuers) > 1
            or sum(issuer.kind == "kubernetes" for issuer in issuers) > 1
        ):
            raise ConfigurationError(
                "LAKEPACT_ISSUERS: at most one issuer may use introspection, and at most one may be Kubernetes."
            )
        self._database = log.database
        self._clock = log.clock
        self._access = access
        self._cipher = cipher
        self.issuers = list(map(Issuer, issuers))
        self._keys = [OctKey.import_key(key) for key in cipher.derive_keys("tokens")]
        self._lock = threading.Lock()
        self._verified: LRUCache[str, tuple[float, VerifiedToken]] = LRUCache(
            8 << 20, lambda entry: 2000 + 150 * len(entry[1].principal.groups)
        )
        self._recorded: LRUCache[str, tuple[float, tuple[Principal, bool]]] = LRUCache(10_000)

    def cached(self, token: str) -> VerifiedToken | None:
        """Returns the result of a recent verification, without any I/O."""
        with self._lock:
            until, verified = self._verified.get(token, (0, None))
        return (
            verified if verified and time.monotonic() < until and self._clock() < verified.expires else None
        )

    def verify(self, token: str) -> VerifiedToken:
        if verified := self.cached(token):
            return verified
        if len(token) > MAX_TOKEN_LENGTH:
            raise UnauthenticatedError(f"A bearer token has at most {MAX_TOKEN_LENGTH} characters")
        if not token.isascii():
            raise UnauthenticatedError("That is not a bearer token")
        started = time.monotonic()
        (header, claims) = unverified_parts(token)
        if claims.get("iss") == CATALOG_ISSUER:
            verified = self._verify_own(token)
            cache_seconds = ALLOW_CACHE_SECONDS
        else:
            verified = self._verify_external(token, header, claims)
            cache_seconds = RECHECK_SECONDS
        with self._lock:
            self._verified[token] = (started + cache_seconds, verified)
        return verified

    def from_sign_in(self, issuer: Issuer, id_claims: Json, access_token: str) -> VerifiedToken:
        """Builds the token for a browser's sign-in, given the claims of its verified ID token.

        Okta and Entra give one user a different `sub` in each token, and grants name the one in the access token.
        """
        claims = issuer.merge_claims(id_claims, self._claims_if_meant_for_us(issuer, access_token))
        # Many providers add groups for some clients or tokens only, so here their absence says nothing.
        return self._from_claims(issuer, claims, knows_groups=issuer.states_groups(claims))

    def _claims_if_meant_for_us(self, issuer: Issuer, access_token: str) -> Json:
        settings = issuer.settings
        header, claims = unverified_parts(access_token)
        audiences = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
        if claims.get("iss") == settings.url and settings.audience in audiences:
            return issuer.verify(access_token, header.get("kid"), self._clock())
        if settings.introspect and not header:
            with suppress(UnauthenticatedError):  # it is for another audience
                return issuer.introspect(access_token, self._clock())
        return {}

    def _from_claims(self, issuer: Issuer, claims: Json, knows_groups: bool = True) -> VerifiedToken:
        """Builds the token for claims that the issuer has verified, and records that the user was seen."""
        principal = issuer.principal(claims)
        other_prefixes = tuple(
            f"{other.settings.prefix}/"
            for other in self.issuers
            if other.settings.prefix and other is not issuer
        )
        if principal.subject.removeprefix("user:").startswith(other_prefixes):
            raise UnauthenticatedError("The token's user has the prefix of another issuer")
        principal = replace(
            principal,
            groups=tuple(group for group in principal.groups if not group.startswith(other_prefixes)),
        )
        email = claims.get("email") if claims.get("email_verified") not in (False, "false") else None
        self._record_seen(
            principal, email if isinstance(email, str) and "/" not in email else "", knows_groups
        )
        return VerifiedToken(principal, claims["exp"])

    def verify_client(self, name: str, secret: str) -> VerifiedToken:
        if name.startswith(shares.CLIENT_PREFIX):
            return self._verify_share(name, identities.digest(secret))
        with self._database.read() as connection:
            digest = identities.verify_secret(connection, name, secret)
        if digest is None:
            raise UnauthenticatedError("The client or its secret is not known")
        principal = Principal(f"client:{name}")
        self._record_seen(principal)
        return VerifiedToken(principal, self._clock() + LIFETIME_SECONDS, (name, digest[:16]))

    def exchange(self, subject_token: str, actor: VerifiedToken | None) -> VerifiedToken:
        """Exchanges a token (RFC 8693). An unsigned token may name any user if the actor has `impersonate`."""
        header, claims = unverified_parts(subject_token)
        if actor and header.get("alg") == "none" and isinstance(name := claims.get("sub"), str):
            if actor.principal.via:
                raise UnauthenticatedError(
                    "A token from a token exchange cannot be used to impersonate another user"
                )
            self._access.require(actor.principal, "impersonate", SERVER)
            user = self._access.last_known_principal(principals.parse_subject(f"user:{name}"))
            return replace(actor, principal=replace(user, via=actor.principal.subject, asserted=True))
        verified = self.verify(subject_token)
        if verified.principal.shared is not None:
            assert verified.client is not None
            return self._verify_share(*verified.client)
        if verified.client and verified.principal == Principal(f"client:{verified.client[0]}"):
            # Iceberg's Java client renews its token by exchanging it.
            return replace(verified, expires=self._clock() + LIFETIME_SECONDS)
        if actor and actor.principal.subject != verified.principal.subject and not verified.principal.via:
            return replace(verified, principal=replace(verified.principal, via=actor.principal.subject))
        return verified

    def issue(self, verified: VerifiedToken, max_seconds: float = LIFETIME_SECONDS) -> tuple[str, int]:
        """Returns a signed token and its lifetime in seconds."""
        principal = verified.principal
        now = self._clock()
        claims: Json = {
            "iss": CATALOG_ISSUER,
            "aud": CATALOG_ISSUER,
            "sub": principal.subject,
            "groups": principal.groups,
        }
        claims |= {"exp": int(min(verified.expires, now + max_seconds)), "client": verified.client}
        if principal.via:
            claims["act"] = {"sub": principal.via, "asserted": principal.asserted}
        return jwt.encode({"alg": "HS256"}, claims, self._keys[0]), max(0, claims["exp"] - int(now))

    def was_issued_to(self, token: str, client: VerifiedToken) -> bool:
        return self._decode_own(token).get("sub") == client.principal.subject

    def _decode_own(self, token: str) -> Json:
        for key in self._keys:
            with suppress(JoseError, ValueError, TypeError):
                return jwt.decode(token, key, algorithms=["HS256"]).claims
        raise UnauthenticatedError("The token's signature or algorithm is not this catalog's")

    def _verify_own(self, token: str) -> VerifiedToken:
        claims = self._decode_own(token)
        check_claims(claims, CATALOG_ISSUER, self._clock())
        client = claims["client"]
        if client and client[0].startswith(shares.CLIENT_PREFIX):
            verified = self._verify_share(*client)
            return replace(verified, expires=min(verified.expires, claims["exp"]))
        if client:
            with self._database.read() as connection:
                if (identities.secret_digest(connection, client[0]) or "")[:16] != client[1]:
                    raise UnauthenticatedError("The token's client has been deleted, or has a new secret")
        actor = claims.get("act", {})
        principal = Principal(
            claims["sub"], tuple(claims["groups"]), actor.get("sub", ""), actor.get("asserted", False)
        )
        return VerifiedToken(principal, claims["exp"], (client[0], client[1]) if client else None)

    def _verify_share(self, client_id: str, digest: str) -> VerifiedToken:
        """`digest` is that of the secret, or the start of it that one of the catalog's own tokens has."""
        with self._database.read() as connection:
            share = shares.lookup(connection, client_id.removeprefix(shares.CLIENT_PREFIX))
        if share is None or not hmac.compare_digest(share.digest[: len(digest)], digest):
            raise UnauthenticatedError("The share or its secret is not known")
        now = self._clock()
        if share.expires <= now:
            raise UnauthenticatedError("The share has expired. Ask whoever shared it to extend it.")
        return VerifiedToken(share.principal(now), share.expires, (share.client_id, share.digest[:16]))

    def _verify_external(self, token: str, header: Json, claims: Json) -> VerifiedToken:
        now = self._clock()
        for issuer in self.issuers:
            settings = issuer.settings
            if settings.kind == "kubernetes":
                if "kubernetes.io" in claims:
                    reviewed = issuer.token_review(token, now)
                    return self._from_claims(issuer, reviewed | {"exp": claims.get("exp", reviewed["exp"])})
            elif claims.get("iss") == settings.url:
                return self._from_claims(issuer, issuer.verify(token, header.get("kid"), now))
            elif settings.introspect and not header:
                active = issuer.introspect(token, now)
                return self._from_claims(issuer, {settings.user_claim: active.get("client_id")} | active)
        raise UnauthenticatedError("The token is not from an issuer that this catalog trusts")

    def _record_seen(self, principal: Principal, email: str = "", knows_groups: bool = True) -> None:
        now = self._clock()
        with self._lock:
            recorded_at, recorded = self._recorded.get(principal.subject, (0, None))
        if recorded != (principal, knows_groups) or now > recorded_at + 600:
            with self._database.write() as connection:
                if knows_groups:
                    identities.record_seen(connection, principal, now)
                else:
                    identities.record_exists(connection, principal.subject)
                if email:
                    identities.set_address(
                        connection, principal.name, self._cipher.encrypt(email[:320]), chosen=False
                    )
            with self._lock:
                self._recorded[principal.subject] = (now, (principal, knows_groups))


def unverified_parts(token: str) -> tuple[Json, Json]:
    """Returns a JWT's header and claims without verifying them. Both are empty if the token is not a JWT."""
    with suppress(ValueError):
        header, claims = (
            orjson.loads(base64.urlsafe_b64decode(part + "==")) for part in token.split(".")[:-1]
        )
        if isinstance(header, dict) and isinstance(claims, dict):
            return header, claims
    return {}, {}
