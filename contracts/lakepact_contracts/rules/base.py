"""The kinds of rule, the changes that they examine, and the violation that they report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar

from lakepact_common.names import Identifier, fold_case, format_name
from lakepact_contracts.model import ColumnPromise, TablePromises, ValuePromise
from lakepact_contracts.rules.sql_text import SqlColumn
from lakepact_iceberg.metadata.literals import literal
from lakepact_iceberg.metadata.table import Column, Table

if TYPE_CHECKING:  # Arrow is slow to import, and most commits are decided without it
    from lakepact_contracts.rules.column_values import ColumnValues, Mask


@dataclass(frozen=True, slots=True)
class RuleViolation:
    rule: str
    path: Identifier  # of the column; empty for a violation by the whole table
    description: str  # reads as the subject of "... breaks contract 'orders'"
    detail: str = ""


@dataclass(frozen=True, slots=True)
class TableChange:
    """A commit's effect on one table name. `before` is None for a create, and `after` for a drop or rename."""

    name: Identifier
    before: Table | None
    after: Table | None
    now: float
    renamed_to: Identifier | None = None
    is_rebuild: bool = False  # `after` is another table, whose columns match those of `before` only by name

    @property
    def table(self) -> str:
        return format_name(self.name)


@dataclass(frozen=True, slots=True)
class ColumnChange:
    """A commit's effect on a column that kept its promise before the commit."""

    table: str
    before: Table
    after: Table
    old: Column
    new: Column | None  # the same field after the commit, even if it was renamed
    promise: ColumnPromise
    named: Column | None  # the field that the promise refers to after the commit

    @property
    def is_renamed_away(self) -> bool:
        """True if the field has a new name, other than one that the contract has renamed it to."""
        if self.new is None or self.new.path == self.old.path:
            return False
        if len(self.new.path) != len(self.old.path):
            return True
        is_found = self.named is not None and self.named.id == self.new.id
        return any(
            new != old and (not is_found or fold_case(new) == fold_case(old))
            for old, new in zip(self.old.path, self.new.path, strict=True)
        )

    @property
    def subject(self) -> str:
        return f"column {self.old.name!r} of {self.table}"


class Rule:
    """A named reason to refuse a commit or to raise an alert.

    The subclasses below are run automatically once they are registered. A rule that extends this class directly is
    called by the one check that reports it.
    """

    name: ClassVar[str]

    @classmethod
    def violation(cls, path: Identifier, description: str, detail: str = "") -> RuleViolation:
        return RuleViolation(cls.name, path, description, detail)


class ColumnRule(Rule, ABC):
    """Runs on each promised column when a commit changes the schema or the partition sources."""

    @abstractmethod
    def check(self, change: ColumnChange) -> Iterator[RuleViolation]: ...


class TableRule(Rule, ABC):
    """Runs on every commit to an existing table, so it must return quickly when it does not apply."""

    @abstractmethod
    def check(
        self, change: TableChange, promises: TablePromises, before: Table, after: Table
    ) -> Iterator[RuleViolation]: ...


class Proof(Enum):
    """What a file's lower and upper bounds prove about its non-null values."""

    NONE_FAIL = auto()
    ALL_FAIL = auto()
    UNKNOWN = auto()


class ValueRule(Rule, ABC):
    """Tests each value of a column. A `ValuePromise` names the rule, and limits how many values may fail it.

    Only the abstract methods are required. With the other defaults, every new file is read, and any change to a
    promise's arguments counts as weakening it.
    """

    nulls_fail: ClassVar[bool] = False

    @abstractmethod
    def describe(self, promise: ValuePromise) -> str:
        """Names the failing values with a plural noun phrase, such as "values below 0"."""

    @abstractmethod
    def failing(self, values: ColumnValues, promise: ValuePromise, arguments: list[Any]) -> Mask:
        """Marks the values that fail. `nulls_fail` decides the nulls. `arguments` come from `typed_arguments`."""

    @abstractmethod
    def sql_condition(self, column: SqlColumn, promise: ValuePromise, arguments: list[Any]) -> str:
        """Returns a condition that is true for the same values as `failing`, and is not true for a null."""

    def typed_arguments(self, promise: ValuePromise, iceberg_type: str) -> list[Any]:
        """Converts the arguments to the form that Iceberg stores: dates as days, and times as counts of ticks.

        Raises ValueError if the rule cannot apply to a column of that type.
        """
        return [literal(text, iceberg_type, promise.timezone) for text in promise.arguments]

    def only_nulls_fail(self, arguments: list[Any]) -> bool:
        """Returns True if no other value can fail, so that a file's null count decides the rule."""
        return False

    def prove_from_bounds(self, lower: Any, upper: Any, promise: ValuePromise, arguments: list[Any]) -> Proof:
        """Decides a file without reading it. The bounds may be loose, and are never those of text or bytes."""
        return Proof.UNKNOWN

    def is_at_least_as_strict(self, new: ValuePromise, old: ValuePromise, column: ColumnPromise) -> bool:
        """Returns True if every value that fails `old` also fails `new`. Their arguments differ."""
        return False
