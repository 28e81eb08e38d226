"""The settings of one identity provider, which are an entry of `LAKEPACT_ISSUERS`."""

from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, field_validator, model_validator

from lakepact_common.net import is_https_or_loopback

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class IssuerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: str
    audience: str = Field(min_length=1)
    kind: Literal["oidc", "kubernetes"] = "oidc"
    prefix: str = Field("", pattern="^[A-Za-z0-9_-]{0,30}$")
    user_claim: str = "sub"
    groups_claim: str = "groups"
    algorithms: tuple[Algorithm, ...] = ("RS256", "ES256")
    client_id: str = ""
    client_secret: SecretStr = SecretStr("")
    device_client_id: str = ""
    device_client_secret: SecretStr = SecretStr("")
    use_id_token: bool = False
    scope: str = "openid profile email offline_access"
    request_audience: bool = True
    graph_url: str | None = None
    introspect: bool = False
    ca_file: Path | None = None
    token_file: Path | None = None

    @property
    def audience_parameter(self) -> str | None:
        """The `audience` of a sign-in request. Auth0 needs it to issue a JWT, and refuses a client's id there."""
        names_an_api = self.audience not in (self.client_id, self.device_client_id)
        return self.audience if self.request_audience and names_an_api else None

    @field_validator("url", "graph_url")
    @classmethod
    def _require_https(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is not None and not is_https_or_loopback(urlsplit(url)):
            raise ValueError(f"an issuer's {info.field_name} must start with https://")
        return url

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.graph_url and not (self.client_id and self.client_secret):
            raise ValueError("graph_url needs client_id and client_secret")
        if self.use_id_token and self.audience != self.device_client_id:
            raise ValueError("with use_id_token, the audience must be the device_client_id")
        if self.device_client_secret and self.device_client_secret == self.client_secret:
            raise ValueError(
                "device_client_secret is given to anyone who asks, so it cannot be the client_secret"
            )
        return self
