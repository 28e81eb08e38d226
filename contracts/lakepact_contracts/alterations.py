"""Lists the changes that a table has yet to make in order to match a version of its contract."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from lakepact_common.names import Identifier, fold_case, format_name
from lakepact_contracts import renames
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.metadata import read_only_copy
from lakepact_iceberg.metadata.read_only_copy import ShownColumn
from lakepact_iceberg.metadata.table import Table

AlterationKind = Literal["rename", "widen", "add", "replace"]

_SQL_TYPES = {"long": "bigint", "timestamp": "timestamp_ntz", "timestamptz": "timestamp"}


@dataclass(frozen=True, slots=True)
class Alteration:
    kind: AlterationKind
    table: str
    column: str
    """The column's name in the contract."""
    statement: str
    """In Spark's SQL. It is a sentence if no single statement makes the change."""


def outstanding(promises: TablePromises, table: Table) -> Iterator[Alteration]:
    """Yields them in an order in which they can be made."""
    name = format_name(promises.name)
    alter = f"ALTER TABLE {_quoted(promises.name)}"
    absent: set[Identifier] = set()
    for promise in promises.columns:
        column = renames.find(table, promise.path, promises)
        if promise.path[:-1] in absent:
            absent.add(promise.path)
            continue
        steps: list[tuple[AlterationKind, str]] = []
        if column is None:
            absent.add(promise.path)
            steps.append(("add", _how_to_add(promises, promise.path)))
        else:
            if fold_case(column.path[-1]) != fold_case(promise.path[-1]):
                former = _quoted((*promise.path[:-1], column.path[-1]))
                steps.append(("rename", f"{alter} RENAME COLUMN {former} TO {_quoted(promise.path[-1:])}"))
            if wider := promise.widening_of(column.type, table.format_version):
                wider = _SQL_TYPES.get(wider, wider)
                steps.append(("widen", f"{alter} ALTER COLUMN {_quoted(promise.path)} TYPE {wider}"))
            elif not promise.accepts(column.type):
                absent.add(promise.path)
                types = " or ".join(promise.types)
                steps.append(
                    ("replace", f"Replace column {promise.name!r} of {name} with one of type {types}")
                )
        if table.is_view and steps:
            steps = [
                ("replace", f"Replace the view {name}, so that its column {promise.name!r} is as promised")
            ]
        for kind, statement in steps:
            yield Alteration(kind, name, promise.name, statement)


def made(table: Table, promises: TablePromises, dropped: Collection[int] = ()) -> Table:
    """Returns the table with the columns that it has once its declared renames and its widenings are made."""
    changed = {
        column.id: ShownColumn(promise.path[-1], promise.widening_of(column.type, table.format_version))
        for promise in promises.columns
        if (column := renames.find(table, promise.path, promises))
    }
    return read_only_copy.altered(table, changed, dropped)


def _how_to_add(promises: TablePromises, path: Identifier) -> str:
    likely = next((rename.former for rename in promises.renames if rename.path == path), None)
    alternative = f", or rename {likely!r} to it" if likely else ""
    return f"Add column {format_name(path)!r} to {format_name(promises.name)}{alternative}"


def _quoted(name: Identifier) -> str:
    return ".".join(
        part if part.isascii() and part.isidentifier() else f"`{part.replace('`', '``')}`" for part in name
    )
