"""Stores which folder holds each object, and what that folder last applied.

An object has one row, and so belongs to the folder that applied it last. That is how it moves between folders.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Column, Connection, Double, ForeignKey, Index, Table, Text, delete, insert, select

from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Key, metadata
from lakepact_common.iterables import chunks
from lakepact_workers.resources.folder_parser import ObjectKey, ObjectKind

folder_objects = Table(
    "folder_objects",
    metadata,
    Column("warehouse_id", Key, ForeignKey("warehouses.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("folder", Key, nullable=False),
    Column("name", Text, nullable=False),
    Column("applied", Text, nullable=False),
    Column("source_digest", Text, nullable=False),
    Column("notice_given_at", Double),
    Index(None, "warehouse_id", "folder"),
)


@dataclass(frozen=True, slots=True)
class FolderObject:
    kind: ObjectKind
    key: str
    folder: str
    name: str
    applied: str  # what the folder left on the server, in a form that depends on the kind
    source_digest: str = ""  # of a contract's file, or of a signature's columns
    notice_given_at: float | None = None  # identifies the notice that pruning gave on a contract


_SELECT = select(*(folder_objects.c[name] for name in FolderObject.__slots__))


def load(
    connection: Connection, warehouse: Warehouse, folder: str | None, keys: Collection[ObjectKey]
) -> dict[ObjectKey, FolderObject]:
    """Returns everything that the folder holds, and those of the given objects that other folders hold."""
    query = _SELECT.where(folder_objects.c.warehouse_id == warehouse.id)
    rows = connection.execute(query.where(folder_objects.c.folder == folder)).all() if folder else []
    held = {(row.kind, row.key): FolderObject(*row) for row in rows}
    missing = set(keys) - set(held)
    for kind, names in _by_kind(missing):
        for row in connection.execute(
            query.where(folder_objects.c.kind == kind, folder_objects.c.key.in_(names))
        ):
            held[row.kind, row.key] = FolderObject(*row)
    return held


def outermost(connection: Connection, warehouse: Warehouse, nested: Sequence[str]) -> str | None:
    """Takes folders from the outermost to the innermost, and returns the first that holds anything."""
    conditions = (
        folder_objects.c.warehouse_id == warehouse.id,
        folder_objects.c.folder.in_(nested),
        folder_objects.c.notice_given_at.is_(None),
    )
    known = set(connection.scalars(select(folder_objects.c.folder).where(*conditions).distinct()))
    return next((folder for folder in nested if folder in known), None)


def save(connection: Connection, warehouse: Warehouse, objects: Collection[FolderObject]) -> None:
    """The warehouse must be locked."""
    remove(connection, warehouse, [(held.kind, held.key) for held in objects])
    for batch in chunks(objects):
        connection.execute(
            insert(folder_objects), [{"warehouse_id": warehouse.id, **asdict(held)} for held in batch]
        )


def remove(connection: Connection, warehouse: Warehouse, keys: Collection[ObjectKey]) -> None:
    statement = delete(folder_objects).where(folder_objects.c.warehouse_id == warehouse.id)
    for kind, names in _by_kind(keys):
        connection.execute(statement.where(folder_objects.c.kind == kind, folder_objects.c.key.in_(names)))


def _by_kind(keys: Collection[ObjectKey]) -> list[tuple[ObjectKind, Sequence[str]]]:
    return [
        (kind, names)
        for kind in {kind for kind, _ in keys}
        for names in chunks([name for other, name in keys if other == kind])
    ]
