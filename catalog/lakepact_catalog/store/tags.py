"""The tags on namespaces, tables and columns. A tag is a word, or `key=value`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from sqlalchemy import Boolean, Column, Connection, Table, Text, delete, func, select, tuple_

from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store.tables import table_records
from lakepact_common.db.engine import Key, metadata, put, upsert
from lakepact_common.errors import BadRequestError
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, format_name, is_readable
from lakepact_contracts import renames
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.metadata import table

MAX_TAGS = 100_000  # on one table with its columns
MAX_LENGTH = 200
_BY_NAME = "name "
UNKNOWN_COLUMN = _BY_NAME  # stands for any column of the table

tags = Table(
    "tags",
    metadata,
    Column("target", Key, primary_key=True),
    Column("column", Key, primary_key=True),  # see `column_key`; empty for the target itself
    Column("key", Key, primary_key=True, index=True),
    Column("by_contract", Boolean, primary_key=True),
    Column("tag", Text, nullable=False),
    Column("lapsed", Boolean),
)


@dataclass(frozen=True, slots=True)
class Tag:
    column: str
    tag: str
    by_contract: bool = False
    lapsed: bool = False  # its column has left the contract, and no worker has settled that yet


def column_key(table: table.Table, column: table.Column) -> str:
    """Returns the field id, which survives a rename. A view's field ids are not stable, so it uses the name."""
    return name_key(column.path) if table.is_view else str(column.id)


def dropped_columns(table: table.Table, keys: set[str]) -> set[str]:
    """Returns those of the column keys that name no column of the table any more."""
    return keys - {"", *(column_key(table, column) for column in table.columns.values())}


def name_key(path: Identifier) -> str:
    return f"{_BY_NAME}{fold_case(format_name(path))}"[:500]


def is_name_key(key: str) -> bool:
    return key.startswith(_BY_NAME)


def of_contract(tagged: table.Table, promises: TablePromises) -> Iterator[Tag]:
    """Yields the tags that a contract puts on a table and its columns."""
    for path, tag in promises.tags:
        # Under a draft or an override, the column may have been renamed or dropped.
        column = (renames.find(tagged, path, promises) or tagged.column_once_named(path)) if path else None
        if column or not path:
            yield Tag(column_key(tagged, column) if column else "", tag[:MAX_LENGTH], by_contract=True)


def validate(tag: str) -> str:
    if not (0 < len(tag := tag.strip()) <= MAX_LENGTH and is_readable(tag)):
        raise BadRequestError(f"A tag has 1 to {MAX_LENGTH} printable characters")
    return tag


def by_securable(connection: Connection, targets: Collection[str]) -> dict[str, list[Tag]]:
    """Returns the tags of each target, by the target's key."""
    by_target: dict[str, list[Tag]] = {}
    for keys in chunks(targets):
        for row in connection.execute(select(tags).where(tags.c.target.in_(keys)).order_by(tags.c.key)):
            by_target.setdefault(row.target, []).append(
                Tag(row.column, row.tag, row.by_contract, bool(row.lapsed))
            )
    return by_target


def of_target(connection: Connection, target: str) -> list[Tag]:
    return by_securable(connection, [target]).get(target, [])


def columns_with(connection: Connection, warehouse: Warehouse, tag: str) -> set[tuple[str, str]]:
    """Returns the key of each table and column in a warehouse that has the tag, unless a contract has given it."""
    in_warehouse = select("table:" + table_records.c.id).where(table_records.c.warehouse_id == warehouse.id)
    query = select(tags.c.target, tags.c.column).where(
        tags.c.key == fold_case(tag), ~tags.c.by_contract, tags.c.target.in_(in_warehouse)
    )
    return {(row.target, row.column) for row in connection.execute(query)}


def add(connection: Connection, target: str, new_tags: Iterable[Tag]) -> None:
    for tag in new_tags:
        put(connection, tags, **_row(target, tag))
    if connection.execute(select(func.count()).where(tags.c.target == target)).scalar_one() > MAX_TAGS:
        raise BadRequestError(f"A table has at most {MAX_TAGS} tags")


def mark_lapsed(connection: Connection, target: str, lapsed: Iterable[Tag]) -> None:
    """Adds those that are missing. It applies no limit, so that it refuses nothing."""
    by_key = {(tag.column, fold_case(tag.tag)): replace(tag, by_contract=True, lapsed=True) for tag in lapsed}
    if by_key:
        statement = upsert(connection, tags).on_conflict_do_update(
            index_elements=tags.primary_key, set_={"lapsed": True}
        )
        connection.execute(statement, [_row(target, tag) for _, tag in sorted(by_key.items())])


def _row(target: str, tag: Tag) -> Json:
    key = fold_case(tag.tag)
    return {
        "target": target,
        "column": tag.column,
        "key": key,
        "by_contract": tag.by_contract,
        "tag": tag.tag,
        "lapsed": tag.lapsed,
    }


def remove(connection: Connection, target: str, column: str, removed: Iterable[str]) -> None:
    conditions = (tags.c.target == target, tags.c.column == column, ~tags.c.by_contract)
    connection.execute(delete(tags).where(*conditions, tags.c.key.in_(map(fold_case, removed))))


def by_name(column_tags: Iterable[Tag], old: table.Table, new: table.Table) -> Iterator[Tag]:
    """Yields each tag for the column of `new` that has the name which the tagged column has in `old`."""
    by_key = {column_key(old, column): column for column in old.columns.values()}
    for tag in column_tags:
        if not tag.column:
            yield tag
        elif tag.column in by_key and (column := new.column(by_key[tag.column].path)):
            yield replace(tag, column=column_key(new, column))


def for_derived(source_tags: list[Tag], source: table.Table, derived: table.Table) -> Iterator[Tag]:
    """Yields a source's tags for a table that is derived from it, which may not have followed a rename yet."""
    yield from by_name(source_tags, source, derived)
    renamed = {str(column.id) for column in derived.columns.values() if source.column(column.path) is None}
    yield from (tag for tag in source_tags if tag.column in renamed)


def replace_all(connection: Connection, target: str, new_tags: Iterable[Tag]) -> None:
    connection.execute(delete(tags).where(tags.c.target == target))
    add(connection, target, new_tags)


def remove_by_contract(connection: Connection, target: str, removed: Iterable[Tag]) -> None:
    for keys in chunks([(tag.column, fold_case(tag.tag)) for tag in removed]):
        is_removed = tuple_(tags.c.column, tags.c.key).in_(keys)
        connection.execute(delete(tags).where(tags.c.target == target, tags.c.by_contract, is_removed))


def delete_all(connection: Connection, target: Securable) -> None:
    connection.execute(delete(tags).where(tags.c.target == target.key))
