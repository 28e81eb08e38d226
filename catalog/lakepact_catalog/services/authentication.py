"""Verifies bearer tokens and client secrets, and issues the catalog's own tokens."""

from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.tokens import TokenAuthority, VerifiedToken
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.store import audit_log
from lakepact_common.errors import UnauthenticatedError
from lakepact_common.models import ResponseModel
from lakepact_events.outbox.log import EventLog


class LoginInfo(ResponseModel):
    identity: bool
    """Whether the server requires authentication."""
    issuer: str | None = None
    client_id: str | None = None
    scope: str | None = None
    audience: str | None = None
    """The `audience` parameter of the device authorization request, if it needs one."""
    client_secret: str | None = None
    """Google gives even a public client a secret, which it does not treat as confidential."""
    use_id_token: bool = False
    """Whether the bearer token is the ID token, and not the access token."""


@dataclass(frozen=True, slots=True)
class TokenExchange:
    """A request of RFC 8693. The actor is named by its token, by its client's secret, or not at all."""

    subject_token: str
    actor_token: str
    client_id: str
    client_secret: str


@dataclass(frozen=True)
class AuthenticationService:
    log: EventLog
    access: AccessControl
    tokens: TokenAuthority

    def is_enabled(self) -> bool:
        return bool(self.access.auth_enabled)

    def is_enabled_cached(self) -> bool | None:
        """Returns None if only the database can tell."""
        return self.access.auth_enabled.cached

    def login_info(self) -> LoginInfo:
        for issuer in self.tokens.issuers:
            settings = issuer.settings
            if settings.device_client_id:
                return LoginInfo(
                    identity=True,
                    issuer=settings.url,
                    client_id=settings.device_client_id,
                    scope=settings.scope,
                    audience=settings.audience_parameter,
                    client_secret=settings.device_client_secret.get_secret_value() or None,
                    use_id_token=settings.use_id_token,
                )
        return LoginInfo(identity=self.is_enabled())

    def verify_token(self, token: str) -> VerifiedToken:
        return self.tokens.verify(token)

    def verify_token_cached(self, token: str) -> VerifiedToken | None:
        return self.tokens.cached(token)

    def verify_client(self, client_id: str, secret: str) -> VerifiedToken:
        return self.tokens.verify_client(client_id, secret)

    def issue(self, verified: VerifiedToken) -> tuple[str, int]:
        """Returns a token, and its lifetime in seconds."""
        return self.tokens.issue(verified)

    def exchange(self, request: TokenExchange) -> VerifiedToken:
        actor = None
        if request.actor_token:
            actor = self.tokens.verify(request.actor_token)
        elif request.client_secret:
            actor = self.tokens.verify_client(request.client_id, request.client_secret)
        try:
            verified = self.tokens.exchange(request.subject_token, actor)
        except UnauthenticatedError:
            if (
                request.actor_token
                or not actor
                or not self.tokens.was_issued_to(request.subject_token, actor)
            ):
                raise
            return actor  # Java renews an expired token by showing its secret with it
        if actor and verified.principal.via:
            caller = Caller(actor.principal.name, actor.principal)
            with self.log.database.write() as connection:
                audit_log.record(
                    connection, caller, self.log.clock(), "token.exchanged", "", verified.principal.name
                )
        return verified
