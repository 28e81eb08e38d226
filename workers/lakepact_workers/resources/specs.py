"""Defines and validates the YAML specs of Signatures, Subscriptions and Triggers."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from lakepact_common import addresses, durations
from lakepact_common.models import ShortStr
from lakepact_common.names import is_readable, parse_name
from lakepact_events.filters import Filter
from lakepact_events.types import TYPES
from lakepact_workers.resources.destinations import Destination
from lakepact_workers.resources.spec_model import SpecModel, Text, as_text

_ASSET_EVENTS = [
    f"{noun}.{verb}" for noun in ("table", "generic", "volume") for verb in ("created", "updated", "renamed")
]
_LINEAGE_EVENTS = [
    *("table.*", "view.*", "commit.*", "slo.*", "contract.bypassed"),
    *("retraining.requested", "run.started", "run.reported"),
]


def _validate_name(text: str) -> str:
    if not is_readable(text):
        raise ValueError("cannot hold line breaks or invisible characters")
    return text


def _validate_address(text: str) -> str:
    if text and addresses.parse(text) is None:
        raise ValueError("must be an e-mail address, or an http:// or https:// URL")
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


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[
    Text, BeforeValidator(as_text, json_schema_input_type=str | int), AfterValidator(_validate_duration)
]
Amount = Annotated[
    Text, BeforeValidator(as_text, json_schema_input_type=str | int), AfterValidator(_validate_amount)
]
Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_validate_name)]
_ONE_OR_MANY = BeforeValidator(_as_list, json_schema_input_type=list[str] | str)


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
    def _check_airflow(self) -> Self:
        if self.to.airflow and (self.to.airflow.dag or self.to.airflow.asset):
            raise ValueError(
                "dag and asset are for a Trigger; a Subscription updates the asset lakepact://WAREHOUSE/NS.TABLE"
            )
        return self

    @property
    def wanted_events(self) -> list[str]:
        """Without `events`, these are all the types that the receiver has a use for."""
        if self.to.openlineage:
            return self.events or _LINEAGE_EVENTS
        if self.to.airflow:
            return self.events or _ASSET_EVENTS
        return self.events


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
    keep_runs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    keep_for: Duration | None = None
    to: Destination | None = None

    @model_validator(mode="after")
    def _check_receiver(self) -> Self:
        if self.to and self.to.openlineage:
            raise ValueError("openlineage is for a Subscription, which also gets the runs of triggers")
        if self.to and self.to.airflow and (self.to.airflow.dag is None) == (self.to.airflow.asset is None):
            raise ValueError("to.airflow needs either a dag to start, or an asset to update")
        return self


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
