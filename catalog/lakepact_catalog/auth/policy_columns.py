"""Finds the columns of a table that a policy's tags cover, under every name by which they can be read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lakepact_catalog.store import tags
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, fold_path
from lakepact_iceberg.metadata import table as iceberg_table
from lakepact_iceberg.metadata.table import Column, Table


@dataclass(frozen=True, slots=True)
class Coverage:
    """The part of a table that has one of a policy's tags."""

    whole: bool = False  # the table itself has it, or a namespace that contains it, or an unknown column
    keys: frozenset[str] = frozenset()  # as `tags.column_key` and `tags.name_key` give them

    def __bool__(self) -> bool:
        return self.whole or bool(self.keys)

    def __or__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.whole or other.whole, self.keys | other.keys)

    @classmethod
    def of(cls, own_tags: Iterable[tags.Tag], wanted: set[str]) -> "Coverage":
        keys = frozenset(tag.column for tag in own_tags if fold_case(tag.tag) in wanted)
        return cls("" in keys or tags.UNKNOWN_COLUMN in keys, keys - {""})


class ColumnHistory:
    """A table's columns in all of its schemas. Time travel and versioned names show them under other names."""

    def __init__(self, table: Table, more_schemas: Sequence[Json] = ()) -> None:
        self._table = table
        schemas = [table.schema] if table.is_view else [*table.metadata["schemas"], *more_schemas]
        self.columns = list(
            {
                (column.id, column.path, column.type): column
                for schema in schemas
                for column in iceberg_table.columns(schema)
            }.values()
        )

    def covered(self, coverage: Coverage) -> list[Column]:
        """An engine asks by name. So a column that has ever had a covered column's name is covered too."""
        found = [
            column
            for column in self.columns
            if not coverage.keys.isdisjoint(
                (tags.column_key(self._table, column), tags.name_key(column.path))
            )
        ]
        count = -1
        while len(found) > count:
            count = len(found)
            ids = {column.id for column in found}
            paths: set[Identifier] = {fold_path(column.path) for column in found}
            found = [column for column in self.columns if column.id in ids or fold_path(column.path) in paths]
        return found

    def for_derived(self, coverage: Coverage, same_ids: bool) -> Coverage:
        """Returns the coverage of a table that is derived from this one. A quarantine has the same field ids."""
        names = frozenset(tags.name_key(column.path) for column in self.covered(coverage))
        kept = coverage.keys if same_ids else frozenset(filter(tags.is_name_key, coverage.keys))
        return Coverage(coverage.whole, names | kept)
