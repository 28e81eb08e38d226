"""Column masks and row filters, and what they leave a reader of one table."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lakepact_common.names import fold_case

PolicyKind = Literal["mask", "filter"]
MaskMethod = Literal["null", "redact", "hash", "last4"]

OWN_TAG_PREFIX = "lakepact.policy="
REDACTED = "****"
LAST4_MIN_LENGTH = 9  # of a shorter value, four characters would be half or more
FILTER_TYPES = ("string", "int", "long", "boolean")


@dataclass(frozen=True, slots=True)
class DataPolicy:
    """It is stored as JSON, so a new field needs a default."""

    name: str
    kind: PolicyKind
    tags: tuple[str, ...] = ()
    method: MaskMethod = "null"
    allow: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a filter's values, by subject
    match_user: bool = False
    exempt: tuple[str, ...] = ()

    @property
    def own_tag(self) -> str:
        """The tag on the columns that the policy names. So they follow renames and rebuilds as any tag does."""
        return OWN_TAG_PREFIX + self.name

    @property
    def tag_keys(self) -> set[str]:
        return set(map(fold_case, (self.own_tag, *self.tags)))


@dataclass(frozen=True, slots=True)
class RowFilter:
    """Keeps the rows whose column has one of the values. Without a value, it keeps none."""

    column: str = ""
    values: tuple[str | int | bool, ...] = ()

    @classmethod
    def of(cls, column: str, column_type: str, texts: set[str]) -> "RowFilter":
        """A text that is not a value of the column's type matches no row."""
        values = (parse_value(text, column_type) for text in sorted(texts))
        return cls(column, tuple(value for value in values if value is not None))


@dataclass(frozen=True, slots=True)
class Restriction:
    """What the policies hide from one reader of one table."""

    policies: tuple[str, ...]
    masks: Mapping[str, MaskMethod]  # by every folded name that a top-level column has or has had
    filters: tuple[RowFilter, ...]
    known: frozenset[str] = frozenset()  # the folded names of all top-level columns, masked or not

    def mask_of(self, column: str) -> MaskMethod | None:
        """A name that the table has never had may be a masked column's, so it shows nothing."""
        name = fold_case(column)
        return self.masks.get(name, "null" if self.masks and name not in self.known else None)

    def keeps(self, row: Mapping[str, Any]) -> bool:
        return all(row.get(item.column) in item.values for item in self.filters)

    def masked(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return {name: mask_value(self.mask_of(name), value) for name, value in row.items()}


def mask_value(method: MaskMethod | None, value: Any) -> Any:
    if method is None:
        return value
    if method == "null" or not isinstance(value, str):
        return None
    if method == "hash":
        return hashlib.sha256(value.encode()).hexdigest()
    return REDACTED + (value[-4:] if method == "last4" and len(value) >= LAST4_MIN_LENGTH else "")


def parse_value(text: str, column_type: str) -> str | int | bool | None:
    if column_type == "string":
        return text
    if column_type == "boolean":
        return {"true": True, "false": False}.get(text.lower())
    digits = text.removeprefix("-")
    if column_type in ("int", "long") and digits.isascii() and digits.isdecimal() and len(digits) < 20:
        limit = 2**31 if column_type == "int" else 2**63
        return int(text) if -limit <= int(text) < limit else None
    return None
