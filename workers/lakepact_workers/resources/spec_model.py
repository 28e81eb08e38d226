"""The base of every model that users write in YAML."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from lakepact_common.yaml_nodes import normalize_key

Text = Annotated[str, Field(min_length=1, max_length=1000)]


def as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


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
