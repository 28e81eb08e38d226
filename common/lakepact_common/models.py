"""Base classes and field types for the requests and responses of the management API."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    SerializeAsAny,
    StringConstraints,
    ValidationError,
)

from lakepact_common.errors import BadRequestError
from lakepact_common.names import Identifier, parse_name

ShortStr = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$"),
]
PlainName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
LongStr = Annotated[str, StringConstraints(max_length=2000, pattern=r"^[^\x00]*$")]

M = TypeVar("M", bound=BaseModel)


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)


class ResponseModel(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


def parse_identifier(name: str) -> Identifier:
    """Parses a dotted name from a request."""
    try:
        return parse_name(name)
    except ValueError as error:
        raise BadRequestError(str(error)) from None


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def validate(model: type[M], value: Any, what: str) -> M:
    """Validates input from a user. `what` names the input in the error, as in "The form"."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid_input(what, error.errors(include_url=False, include_input=False)) from None


def invalid_input(what: str, errors: Sequence[Mapping[str, Any]]) -> BadRequestError:
    """Describes pydantic's first few errors. It never repeats the input, which may hold a secret."""
    descriptions = []
    for error in errors[:5]:
        field = ".".join(map(str, error["loc"]))[-200:] or "top level"
        descriptions.append(f"{field}: {error['msg'][:900]}")
    return BadRequestError(f"{what} is not valid. {'; '.join(descriptions)}")


def documented_as(model: type[BaseModel]) -> PlainSerializer:
    """Annotates a stored JSON object: a response passes it on as it is, and publishes the model's schema for it."""
    published: Any = Annotated[model, SerializeAsAny()]  # type: ignore[type-arg]
    return PlainSerializer(lambda value: value, return_type=published)
