"""Defines and validates the `to` of a Subscription or a Trigger."""

import base64
import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lakepact_common import addresses
from lakepact_workers.resources.spec_model import SpecModel, Text, as_text

MAX_HEADERS = 50
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,200}")  # a token of RFC 9110
_HEADER_VALUE = re.compile(r"[ -~]{1,8000}")
# The first group would change where a request goes or where it ends. Lakepact sets the others for each message.
_RESERVED_HEADERS = {
    *"host connection content-length expect keep-alive te trailer transfer-encoding upgrade".split(),
    *"accept-encoding traceparent webhook-id webhook-signature webhook-timestamp".split(),
}


def _validate_url(text: str) -> str:
    if not addresses.is_url(text):
        raise ValueError("must be an http:// or https:// URL")
    return text


def _validate_email(text: str) -> str:
    address = addresses.parse(text)
    if address is None or address.kind != "email":
        raise ValueError("must be an e-mail address")
    return address.target


def signing_key(secret: str) -> bytes:
    """Decodes a Standard Webhooks secret, which is `whsec_` followed by base64."""
    encoded = secret.removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError("must be whsec_ and then base64, as from: echo whsec_$(openssl rand -base64 32)")
    return key


def _validate_secret(text: str) -> str:
    signing_key(text)
    return text


def _validate_headers(headers: dict[str, str]) -> dict[str, str]:
    """No message quotes a value, which is often a secret."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("a header's name takes letters, digits and -, and no space or colon")
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f"{name} is set by Lakepact")
        if not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"the value of {name} must be one line of 1 to 8,000 ASCII characters")
    by_lower_name = {name.lower(): value for name, value in headers.items()}
    if len(by_lower_name) < len(headers):
        raise ValueError("a header is given twice, in two spellings")
    return by_lower_name


Url = Annotated[str, Field(max_length=4000), AfterValidator(_validate_url)]
Token = Annotated[str, Field(pattern=r"^[!-~]{1,8000}$")]
Headers = Annotated[
    dict[str, Annotated[str, BeforeValidator(as_text, json_schema_input_type=str | int)]],
    Field(max_length=MAX_HEADERS),
    AfterValidator(_validate_headers),
]


class Webhook(SpecModel):
    url: Url
    secret: Annotated[Text, AfterValidator(_validate_secret)] | None = None
    headers: Headers | None = None


class Slack(SpecModel):
    url: Url


class Email(SpecModel):
    address: Annotated[Text, AfterValidator(_validate_email)]


class Airflow(SpecModel):
    """A Trigger starts a `dag`, or updates an `asset`. A Subscription updates the asset of each table."""

    url: Url
    dag: Text | None = None
    asset: Text | None = None
    token: Token | None = None
    username: Text | None = None
    password: Text | None = None

    @model_validator(mode="after")
    def _require_one_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("needs both a username and a password")
        if self.username and self.token:
            raise ValueError("takes either a token, or a username and a password")
        return self


class Apprise(SpecModel):
    url: Annotated[str, Field(max_length=4000, pattern=r"^[A-Za-z0-9]{1,30}://[^\s]+$")]


class OpenLineage(SpecModel):
    url: Url
    token: Token | None = None
    namespace: Text | None = None


class Destination(SpecModel):
    webhook: Webhook | None = None
    slack: Slack | None = None
    email: Email | None = None
    airflow: Airflow | None = None
    apprise: Apprise | None = None
    openlineage: OpenLineage | None = None

    @model_validator(mode="after")
    def _require_one_receiver(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"must have exactly one of {', '.join(type(self).model_fields)}")
        return self

    @classmethod
    def from_address(cls, address: addresses.Address) -> Self:
        key = "address" if address.kind == "email" else "url"
        return cls.model_validate({address.kind: {key: address.target}})

    @property
    def url(self) -> str | None:
        """The receiver's HTTP address, if the destination states one."""
        receiver = self.webhook or self.slack or self.airflow or self.openlineage
        return receiver.url if receiver else None

    def __str__(self) -> str:
        """Describes the destination without its URL's path, which is often a secret. So is an Apprise URL's host."""
        if self.apprise:
            return f"apprise {self.apprise.url.partition(':')[0].lower()}"
        kind = next(name for name, value in self if value is not None)
        target = self.email.address if self.email else urlsplit(self.url or "").hostname
        return f"{kind} {target}"
