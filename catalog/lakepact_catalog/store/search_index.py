"""The index that finds tables by column or owner, and views by the tables that they read.

Workers update it from events, so it lags slightly behind commits.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    ForeignKey,
    Index,
    Select,
    Table,
    delete,
    func,
    insert,
    or_,
    select,
)

from lakepact_catalog.model import identifiers, table_ids
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import namespaces, tables, tags
from lakepact_catalog.store.protecting_tags import ContractTags, TagKeeper
from lakepact_catalog.store.tables import table_records
from lakepact_common.db.engine import Key, metadata
from lakepact_common.names import Identifier, fold_case

UNKNOWN = ""  # the source of a view whose SQL could not be read

terms = Table(
    "terms",
    metadata,
    Column("entry_id", Key, ForeignKey("entries.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Key, primary_key=True),  # column, owner or source
    Column("key", Key, primary_key=True),
    Column("columns", JSON),  # unused, but earlier releases read it
    Index(None, "kind", "key"),
)


@dataclass(frozen=True, slots=True)
class IndexedTable:
    record: TableRecord
    terms: set[tuple[str, str]]  # each a kind and a key
    by_contract: ContractTags


@dataclass(frozen=True, slots=True)
class SearchQuery:
    """Every field that is set must match. `text` matches a name, a column, a tag or a contract's owner."""

    text: str = ""
    name: str = ""
    column: str = ""
    tag: str = ""
    owner: str = ""
    namespace: Identifier = ()  # the tables at any depth below it


def save(connection: Connection, indexed: IndexedTable, keeper: TagKeeper) -> None:
    """Replaces a table's terms. Does nothing if the table has been dropped."""
    table_id = indexed.record.id
    exists = select(table_records.c.id).where(table_records.c.id == table_id)
    if not connection.execute(exists.with_for_update(read=True, key_share=True)).first():
        return
    connection.execute(delete(terms).where(terms.c.entry_id == table_id))
    new_terms = {(kind, key.replace("\x00", "")) for kind, key in indexed.terms}
    if new_terms:
        rows = [{"entry_id": table_id, "kind": kind, "key": key} for kind, key in sorted(new_terms)]
        connection.execute(insert(terms), rows)
    keeper.set_by_contract(f"table:{table_id}", indexed.by_contract)


def views_on(connection: Connection, warehouse: Warehouse, keys: Collection[str]) -> list[TableRecord]:
    """Returns the views that may read a table with one of these keys."""
    readers = select(terms.c.entry_id).where(terms.c.kind == "source", terms.c.key.in_(keys))
    query = tables.SELECT_RECORDS.where(
        table_records.c.warehouse_id == warehouse.id, table_records.c.id.in_(readers)
    )
    return list(map(TableRecord.of, connection.execute(query.order_by(table_records.c.key))))


def search(
    connection: Connection,
    warehouse: Warehouse,
    query: SearchQuery,
    owned_ids: list[str],
    after: Identifier,
    limit: int,
) -> list[TableRecord]:
    """Returns a page of matching tables. `owned_ids` are the tables that a principal named `query.owner` owns."""
    namespace_records = namespaces.namespaces

    def has_term(kind: str, text: str) -> Any:
        matches = (terms.c.kind == kind, terms.c.key.contains(fold_case(text), autoescape=True))
        return table_records.c.id.in_(select(terms.c.entry_id).where(*matches))

    def has_name(text: str) -> Any:
        spellings = {fold_case(text), fold_case(text).replace(".", identifiers.SEPARATOR)}
        return or_(*(table_records.c.key.contains(spelling, autoescape=True) for spelling in spellings))

    def has_tag(text: str) -> Any:
        key = fold_case(text)
        tagged_targets: Select[Any] = select(tags.tags.c.target).where(
            or_(
                tags.tags.c.key == key,
                tags.tags.c.key.startswith(f"{key}=", autoescape=True),
                tags.tags.c.key.endswith(f"={key}", autoescape=True),
            )
        )
        tagged_namespaces = connection.execute(
            select(namespace_records.c.name)
            .where(
                ("namespace:" + namespace_records.c.id).in_(tagged_targets),
                namespace_records.c.warehouse_id == warehouse.id,
            )
            .limit(500)
        )
        return or_(
            ("table:" + table_records.c.id).in_(tagged_targets),
            ("table:" + func.substr(table_records.c.id, 1, table_ids.SOURCE_LENGTH)).in_(tagged_targets),
            *(tables.within(tuple(name)) for name in tagged_namespaces.scalars()),
        )

    conditions = [
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.key > (identifiers.key(after) if after else ""),
    ]
    if text := query.text:
        conditions.append(
            or_(has_name(text), has_term("column", text), has_tag(text), has_term("owner", text))
        )
    if query.name:
        conditions.append(has_name(query.name))
    if query.namespace:
        conditions.append(tables.within(query.namespace))
    if query.column:
        conditions.append(has_term("column", query.column))
    if query.tag:
        conditions.append(has_tag(query.tag))
    if query.owner:
        conditions.append(or_(has_term("owner", query.owner), table_records.c.id.in_(owned_ids)))
    rows = connection.execute(
        tables.SELECT_RECORDS.where(*conditions).order_by(table_records.c.key).limit(limit)
    )
    return list(map(TableRecord.of, rows))
