"""Binds a value promise to a column of one version of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lakepact_contracts import renames
from lakepact_contracts.model import ColumnRename, TablePromises, ValuePromise
from lakepact_contracts.rules import VALUE_RULES
from lakepact_contracts.rules.base import ValueRule
from lakepact_iceberg.metadata.schemas import NESTED, column_ancestors
from lakepact_iceberg.metadata.table import Column, Table


@dataclass(frozen=True, slots=True)
class BoundPromise:
    """A promise with its column and typed arguments. Equal ones give equal counts for a file, so it is a cache key."""

    promise: ValuePromise  # with the name that the table has for the column
    path: tuple[Column, ...]  # from the top-level column down
    mapped_names: tuple[frozenset[str], ...]  # of each column on the path
    rule: ValueRule = field(compare=False)
    arguments: list[Any] = field(compare=False)
    # A column whose null count is an upper bound on this column's.
    null_count_column: Column | None = field(compare=False)
    as_written: ValuePromise = field(compare=False)
    followed: Sequence[ColumnRename] = field(compare=False)

    @classmethod
    def of(
        cls, as_written: ValuePromise, table: Table, followed: Sequence[ColumnRename] = ()
    ) -> "BoundPromise | None":
        """Returns None if the column is missing or has an unsuitable type. The schema rules report both."""
        promise = as_written
        if followed:
            promise = replace(promise, path=renames.path_in(table, promise.path, followed))
        if (column := table.column(promise.path)) is None:
            return None
        rule = VALUE_RULES[promise.rule]
        try:
            arguments = rule.typed_arguments(promise, column.type)
        except ValueError:
            return None
        path = tuple(column_ancestors(column, table.columns))[::-1]
        mapped_names = tuple(map(table.mapped_names, path))
        return cls(
            promise,
            path,
            mapped_names,
            rule,
            arguments,
            _null_count_column(column, table),
            as_written,
            followed,
        )

    def on(self, table: Table) -> "BoundPromise | None":
        """Binds the same promise to another version of the table."""
        return self.of(self.as_written, table, self.followed)

    @property
    def column(self) -> Column:
        return self.path[-1]

    def has_values_of(self, earlier: "BoundPromise") -> bool:
        """Returns True if old rows have the same values in this column as in that of an earlier version."""
        old, new = earlier.column, self.column
        return (old.id, old.initial_default) == (new.id, new.initial_default)

    def __hash__(self) -> int:
        return hash((self.promise, self.column.id))


def bind_all(promises: TablePromises, table: Table) -> list[BoundPromise]:
    """A promise follows a declared rename. Across a likely one, only those that both versions make do."""
    followed: dict[ValuePromise, Sequence[ColumnRename]] = dict.fromkeys(
        promises.values, renames.declared(promises)
    )
    for rename in promises.renames:
        is_outstanding = renames.find(table, rename.path, promises) is None
        for promise in rename.kept_values:
            if is_outstanding or promise in followed:
                followed[promise] = promises.renames
    return [bound for promise in followed if (bound := BoundPromise.of(promise, table, followed[promise]))]


def null_count_ids(bounds: list[BoundPromise]) -> set[int]:
    """Returns the columns whose statistics can decide these promises."""
    return {bound.null_count_column.id for bound in bounds if bound.null_count_column}


def _null_count_column(column: Column, table: Table) -> Column | None:
    leaf: Column | None = column
    # A struct is not null in a row where one of its members has a value.
    while leaf and leaf.type == "struct":
        leaf = next((member for member in table.columns.values() if member.parent == leaf.id), None)
    if leaf and (leaf.repeated or leaf.type in NESTED):
        return None  # writers disagree on what they count within lists and maps
    return leaf
