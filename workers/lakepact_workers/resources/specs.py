"""Defines and validates the YAML specs of Signatures, Subscriptions and Triggers."""

import base64
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from lakepact_common import addresses, durations
from lakepact_common.models import ShortStr
from lakepact_common.names import is_readable, parse_name
from lakepact_common.yaml_nodes import normalize_key
from lakepact_events.filters import Filter
from lakepact_events.types import TYPES


def _validate_name(text: str) -> str:
    if not is_readable(text):
        raise ValueError("cannot hold line breaks or invisible characters")
    return text


def _validate_url(text: str) -> str:
    if not addresses.is_url(text):
        raise ValueError("must be an http:// or https:// URL")
    return text


def _validate_email(text: str) -> str:
    address = addresses.parse(text)
    if address is None or address.kind != "email":
        raise ValueError("must be an e-mail address")
    return address.target


def _validate_address(text: str) -> str:
    if text and addresses.parse(text) is None:
        raise ValueError("must be an e-mail address, or an http:// or https:// URL")
    return text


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


def _validate_duration(text: str) -> str:
    seconds(text)
    return text


def seconds(text: str) -> float:
    return 0.0 if text == "0" else durations.parse_duration(text)


def _validate_table(text: str) -> str:
    if len(parse_name(text)) < 2 or "*" in text:
        raise ValueError("must be the name of one table, as NS.TABLE")
    return text


def _validate_column(text: str) -> str:
    parse_name(text)
    return text


def _validate_event_pattern(pattern: str) -> str:
    event_filter = Filter(types=[pattern])
    if not any(event_filter.matches({"type": kind, "subject": "", "data": {}}) for kind in TYPES):
        raise ValueError(
            f"{pattern!r} matches no event type; try lakepact.commit.refused or lakepact.contract.*"
        )
    return pattern


def _validate_amount(text: str) -> str:
    text = text.replace(" ", "").replace("_", "")
    if not re.fullmatch(r"[0-9]{1,18}|[0-9]{1,6}(\.[0-9]{1,6})?%", text) or not float(text.rstrip("%")):
        raise ValueError("must be a number of rows above zero, like 10000, or a share, like 5%")
    return text


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1, max_length=1000)]
Url = Annotated[str, Field(max_length=4000), AfterValidator(_validate_url)]
Duration = Annotated[
    Text, BeforeValidator(_as_text, json_schema_input_type=str | int), AfterValidator(_validate_duration)
]
Amount = Annotated[
    Text, BeforeValidator(_as_text, json_schema_input_type=str | int), AfterValidator(_validate_amount)
]
Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_validate_name)]
_ONE_OR_MANY = BeforeValidator(_as_list, json_schema_input_type=list[str] | str)


class SpecModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=to_camel,
        str_strip_whitespace=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        """Treats `quietFor`, `quiet_for` and `QuietFor` as one key, and drops keys without a value."""
        if not isinstance(data, dict):
            return data
        aliases = {normalize_key(name): to_camel(name) for name in cls.model_fields}
        normalized = {aliases.get(normalize_key(key), key): value for key, value in data.items()}
        if len(normalized) < len(data):
            raise ValueError("a key is given twice, in two spellings")
        return {key: value for key, value in normalized.items() if value is not None}


class Webhook(SpecModel):
    url: Url
    secret: Annotated[Text, AfterValidator(_validate_secret)] | None = None


class Slack(SpecModel):
    url: Url


class Email(SpecModel):
    address: Annotated[Text, AfterValidator(_validate_email)]


class Airflow(SpecModel):
    url: Url
    dag: Text
    token: Annotated[str, Field(pattern=r"^[!-~]{1,8000}$")] | None = None


class Destination(SpecModel):
    webhook: Webhook | None = None
    slack: Slack | None = None
    email: Email | None = None
    airflow: Airflow | None = None

    @model_validator(mode="after")
    def _require_one_receiver(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("must have exactly one of webhook, slack, email and airflow")
        return self

    @classmethod
    def from_address(cls, address: addresses.Address) -> Self:
        key = "address" if address.kind == "email" else "url"
        return cls.model_validate({address.kind: {key: address.target}})

    @property
    def url(self) -> str | None:
        receiver = self.webhook or self.slack or self.airflow
        return receiver.url if receiver else None

    def __str__(self) -> str:
        """Describes the destination without its URL's path, which is often a secret."""
        kind = next(name for name, value in self if value is not None)
        target = self.email.address if self.email else urlsplit(self.url or "").hostname
        return f"{kind} {target}"


class Subscription(SpecModel):
    """Send matching events to a receiver. Without `tables` or `events`, all of them match."""

    kind: Literal["Subscription"]
    name: Name
    holder: Text | None = None
    tables: Annotated[list[Text], Field(max_length=1000), _ONE_OR_MANY] = []
    events: Annotated[
        list[Annotated[Text, AfterValidator(_validate_event_pattern)]], Field(max_length=100), _ONE_OR_MANY
    ] = []
    to: Destination

    @model_validator(mode="after")
    def _reject_airflow(self) -> Self:
        if self.to.airflow:
            raise ValueError("airflow is for a Trigger; a Subscription goes to a webhook, slack or email")
        return self


class When(SpecModel):
    rows_changed: Amount | None = None
    schema_changed: bool = False


class Trigger(SpecModel):
    """Ask for retraining when the inputs have changed enough. Without `when`, any change of rows is enough."""

    kind: Literal["Trigger"]
    name: Name
    holder: Text | None = None
    inputs: Annotated[
        list[Annotated[Text, AfterValidator(_validate_table)]],
        Field(min_length=1, max_length=100),
        _ONE_OR_MANY,
    ]
    columns: Annotated[
        list[Annotated[Text, AfterValidator(_validate_column)]], Field(max_length=10_000), _ONE_OR_MANY
    ] = []
    when: When = When.model_validate({"rowsChanged": 1})
    quiet_for: Duration = "0"
    at_most_every: Duration = "0"
    to: Destination | None = None


class SignatureSpec(SpecModel):
    """Declare that a consumer relies on a contract. Without `columns`, it relies on all of it."""

    model_config = ConfigDict(title="Signature")

    kind: Literal["Signature"]
    contract: Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_validate_name)]
    consumer: ShortStr
    columns: Annotated[
        list[Annotated[Text, AfterValidator(_validate_column)]], Field(max_length=10_000), _ONE_OR_MANY
    ] = []
    notify: Annotated[str, Field(max_length=2000), AfterValidator(_validate_address)] = ""
    holder: ShortStr | None = None


Spec = SignatureSpec | Subscription | Trigger

KINDS: dict[str, type[Spec]] = {"signature": SignatureSpec, "subscription": Subscription, "trigger": Trigger}
