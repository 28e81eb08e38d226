"""Signs browsers in, by OpenID Connect's code flow with PKCE or as a client, and keeps their sessions."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, replace

from pydantic import BaseModel

from lakepact_catalog.auth.oidc import Issuer
from lakepact_catalog.auth.tokens import TokenAuthority, VerifiedToken, unverified_parts
from lakepact_catalog.store import sessions
from lakepact_common.encryption import SEALED, SecretCipher
from lakepact_common.errors import BadRequestError, UnauthenticatedError, UnavailableError
from lakepact_events.outbox.log import EventLog

SESSION_SECONDS = 8 * 3600
_SESSION_MARK = "session of "


class SignInFlow(BaseModel):
    """What a browser keeps, encrypted, while it visits the provider."""

    issuer: str
    then: str  # the page to return to
    state: str
    nonce: str
    verifier: str


@dataclass(frozen=True, slots=True)
class ProviderCallback:
    """The query parameters with which a provider sends a browser back."""

    code: str
    state: str
    issuer: str


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


@dataclass(frozen=True)
class SessionService:
    """Every browser has a random cookie, which its forms are tied to. Signing in gives a new one, with a session."""

    log: EventLog
    cipher: SecretCipher
    tokens: TokenAuthority

    def csrf_token(self, cookie: str) -> str:
        return hmac.new(self.cipher.derive_keys("forms")[0], cookie.encode(), "sha256").hexdigest()

    def bearer_token(self, cookie: str) -> str:
        """Returns the token of the cookie's session, or an empty string if it has none."""
        with self.log.database.read() as connection:
            encrypted = sessions.encrypted_token(connection, _digest(cookie))
        try:
            return self.cipher.decrypt(encrypted) if encrypted else ""
        except UnavailableError:  # the secret key has changed
            return ""

    def start(self, verified: VerifiedToken) -> str:
        """Returns the cookie of a new session."""
        if verified.principal.shared is not None:
            raise UnauthenticatedError("A share cannot sign in to the console")
        expires = self.log.clock() + SESSION_SECONDS
        token, _ = self.tokens.issue(replace(verified, expires=expires), SESSION_SECONDS)
        cookie = (
            self.cipher.encrypt(_SESSION_MARK + verified.principal.subject).removeprefix(SEALED).rstrip("=")
        )
        with self.log.database.write() as connection:
            sessions.add(connection, _digest(cookie), self.cipher.encrypt(token), expires)
        return cookie

    def former_subject(self, cookie: str) -> str | None:
        """Returns who signed in to get this cookie, even if that session has ended. It gives no access."""
        sealed = f"{SEALED}{cookie}{'=' * (-len(cookie) % 4)}"
        text = self.cipher.decrypt(sealed) if cookie.isascii() and self.cipher.can_decrypt(sealed) else ""
        return text.removeprefix(_SESSION_MARK) if text.startswith(_SESSION_MARK) else None

    def end(self, cookie: str) -> None:
        with self.log.database.write() as connection:
            sessions.remove(connection, _digest(cookie))

    def provider_urls(self) -> list[str]:
        return list(self._providers())

    def begin_sign_in(self, issuer_url: str, redirect_uri: str, then: str) -> tuple[str, str]:
        """Returns the provider's URL to send the browser to, and the encrypted flow for the browser to keep."""
        if (issuer := self._providers().get(issuer_url)) is None:
            raise BadRequestError("That is not a provider of this catalog")
        flow = SignInFlow(
            issuer=issuer_url,
            then=then[:1500],
            state=secrets.token_urlsafe(32),
            nonce=secrets.token_urlsafe(32),
            verifier=secrets.token_urlsafe(32),
        )
        url = issuer.authorization_url(redirect_uri, flow.state, flow.nonce, flow.verifier)
        return url, self.cipher.encrypt(flow.model_dump_json()).removeprefix(SEALED)

    def finish_sign_in(
        self, encrypted_flow: str, callback: ProviderCallback, redirect_uri: str
    ) -> tuple[VerifiedToken, str]:
        """Returns who signed in, and the page to return to."""
        rejected = UnauthenticatedError(
            "The sign-in was not started here, took too long, or was turned down by the provider"
        )
        try:
            flow = SignInFlow.model_validate_json(self.cipher.decrypt(SEALED + encrypted_flow))
        except (UnavailableError, ValueError):
            raise rejected from None
        issuer = self._providers().get(flow.issuer)
        is_same_flow = hmac.compare_digest(flow.state.encode(), callback.state.encode())
        if not (issuer and is_same_flow and callback.code and callback.issuer in ("", flow.issuer)):
            raise rejected
        id_token, access_token = issuer.redeem_code(callback.code, redirect_uri, flow.verifier)
        header, _ = unverified_parts(id_token)
        claims = issuer.verify(id_token, header.get("kid"), self.log.clock(), issuer.settings.client_id)
        if claims.get("nonce") != flow.nonce:
            raise UnauthenticatedError("The provider's answer is to another sign-in")
        return self.tokens.from_sign_in(issuer, claims, access_token), flow.then

    def _providers(self) -> dict[str, Issuer]:
        return {
            issuer.settings.url: issuer
            for issuer in self.tokens.issuers
            if issuer.settings.client_id and issuer.settings.kind == "oidc"
        }


def _digest(cookie: str) -> str:
    return hashlib.sha256(cookie.encode()).hexdigest()
