"""Which metadata file is each table and view at? Only the pipeline moves a pointer."""

import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import orjson
from cachetools import LRUCache
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Index,
    Table,
    Text,
    UniqueConstraint,
    and_,
    bindparam,
    delete,
    insert,
    select,
    update,
)

from lakepact_catalog import claims, identifiers, namespaces
from lakepact_catalog.access.people import Closure
from lakepact_catalog.errors import Invalid, LostRace, Missing, Unavailable
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.storage.stores import NoSuchFile, Reader
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import Path
from lakepact_contracts.tables import Json
from lakepact_events.database import Database, Key, metadata
from lakepact_events.glances import Glance
from lakepact_events.statements import Statement

Kind = Literal["table", "view", "generic", "volume"]

_PARSED_GROWTH = 8  # a file in memory, as text and as objects, against its size

entries = Table(
    "entries",
    metadata,
    Column("id", Key, primary_key=True),
    Column("name", JSON, nullable=False),
    Column("kind", Text, nullable=False),
    Column("uuid", Text, nullable=False),
    Column("metadata_location", Text, nullable=False),
    Column("version", BigInteger, nullable=False),  # counts moves of the pointer
    Column("revision", BigInteger, nullable=False),  # counts changes of its name or its contracts
    Column("asset", JSON(none_as_null=True)),  # all that is known of a generic table or a volume
    Column("created_at", Double, nullable=False),
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), nullable=False),
    Column("namespace_id", Key, ForeignKey("namespaces.id"), nullable=False),
    Column("key", Key, nullable=False),
    UniqueConstraint("warehouse_id", "key"),
    Index(None, "namespace_id", "kind", "key"),
)
FIELDS = select(*list(entries.c)[:8])
_BY_NAME = Statement(
    "SELECT id, CAST(name AS text), kind, uuid, metadata_location, version, revision, CAST(asset AS text) "
    "FROM entries WHERE warehouse_id = :warehouse AND key = :wanted"
)
_MOVE = Statement(
    "UPDATE entries SET metadata_location = :location, uuid = :uuid, version = version + 1 "
    "WHERE id = :seen_id AND version = :seen_version AND revision = :seen_revision"
)
_AS_SEEN = (
    entries.c.id == bindparam("seen_id"),
    entries.c.version == bindparam("seen_version"),
    entries.c.revision == bindparam("seen_revision"),
)
_SWAP = update(entries).where(*_AS_SEEN)


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    name: Path
    kind: Kind
    uuid: str
    metadata_location: str
    version: int
    revision: int
    asset: Json | None = None

    @classmethod
    def of(cls, row: Any) -> "Entry":
        return cls(row[0], tuple(row[1]), *row[2:])

    @property
    def seen(self) -> dict[str, Any]:
        return {"seen_id": self.id, "seen_version": self.version, "seen_revision": self.revision}


def lookup(connection: Connection, warehouse: Warehouse, name: Path) -> Entry | None:
    return _found(_BY_NAME.first(connection, {"warehouse": warehouse.id, "wanted": identifiers.key(name)}))


def _found(row: Any) -> Entry | None:
    if row is None:
        return None
    identifier, name, kind, uuid, location, version, revision, asset = row
    return Entry(
        identifier,
        tuple(orjson.loads(name)),
        kind,
        uuid,
        location,
        int(version),
        int(revision),
        asset and orjson.loads(asset),
    )


def lookup_many(connection: Connection, warehouse: Warehouse, names: Collection[Path]) -> dict[str, Entry]:
    """By key, and all as of one moment."""
    here = (entries.c.warehouse_id == warehouse.id, entries.c.key.in_(map(identifiers.key, names)))
    found = map(Entry.of, connection.execute(FIELDS.where(*here)))
    return {identifiers.key(entry.name): entry for entry in found}


def by_ids(connection: Connection, ids: Collection[str]) -> list[Entry]:
    return list(map(Entry.of, connection.execute(FIELDS.where(entries.c.id.in_(ids)))))


def creation_times(connection: Connection, ids: Collection[str]) -> dict[str, float]:
    rows = connection.execute(select(entries.c.id, entries.c.created_at).where(entries.c.id.in_(ids)))
    return {row.id: row.created_at for row in rows}


def within(namespace: Path, or_at: bool = False) -> ColumnElement[bool]:
    """At any depth."""
    key = identifiers.key(namespace)
    return and_(entries.c.key >= (key if or_at else key + identifiers.SEPARATOR), entries.c.key < f"{key} ")


def expect(entry: Entry | None, kind: Kind, name: Path) -> Entry:
    if entry is None or entry.kind != kind:
        raise Missing(kind.title(), identifiers.plain(name))
    return entry


def add(connection: Connection, warehouse: Warehouse, entry: Entry, now: float) -> None:
    row = {column.name: getattr(entry, column.name) for column in FIELDS.selected_columns}
    connection.execute(insert(entries), row | _place(connection, warehouse, entry.name) | {"created_at": now})


def swap(connection: Connection, entry: Entry, document: Document) -> None:
    moved = {"location": document.location, "uuid": document.table.uuid}
    _must_match(_MOVE.changed(connection, entry.seen | moved))


def swap_asset(connection: Connection, entry: Entry, asset: Json) -> None:
    _must_match(
        connection.execute(_SWAP, entry.seen | {"asset": asset, "version": entry.version + 1}).rowcount
    )


def confirm(connection: Connection, entry: Entry) -> None:
    """Hold a table that a transaction has requirements on, but does not change."""
    _must_match(connection.execute(_SWAP, entry.seen | {"version": entry.version}).rowcount)


def rename(connection: Connection, warehouse: Warehouse, entry: Entry, name: Path) -> None:
    moved = _place(connection, warehouse, name, entry) | {"name": name, "revision": entry.revision + 1}
    _must_match(connection.execute(_SWAP, entry.seen | moved).rowcount)


def remove(connection: Connection, entry: Entry) -> None:
    _must_match(connection.execute(delete(entries).where(*_AS_SEEN), entry.seen).rowcount)


def unsettle(connection: Connection, warehouse: Warehouse, names: Collection[Path]) -> dict[str, Entry]:
    """Lock these tables, and make every commit in flight on them start again with fresh contracts."""
    here = (entries.c.warehouse_id == warehouse.id, entries.c.key.in_(map(identifiers.key, names)))
    connection.execute(update(entries).where(*here).values(revision=entries.c.revision + 1))
    return lookup_many(connection, warehouse, names)


def _place(
    connection: Connection, warehouse: Warehouse, name: Path, own: Entry | None = None
) -> dict[str, Any]:
    """The warehouse must be locked."""
    namespace, taken = (
        namespaces.lookup(connection, warehouse, name[:-1]),
        lookup(connection, warehouse, name),
    )
    if namespace is None or (taken and (own is None or taken.id != own.id)):
        raise LostRace
    return {"warehouse_id": warehouse.id, "namespace_id": namespace.id, "key": identifiers.key(name)}


def _must_match(rows: int) -> None:
    if rows != 1:
        raise LostRace


class Entries:
    """Reads. The pointer always comes from the database; only the file that it names is cached."""

    def __init__(self, database: Database, cache_bytes: int, closed: Closure) -> None:
        self._database, self._closed, self._glance = database, closed, Glance(database, _BY_NAME)
        self._lock = threading.Lock()
        self._documents: LRUCache[str, tuple[int, Document]] = LRUCache(
            cache_bytes, lambda item: min(cache_bytes, 2000 + len(item[1].text) * _PARSED_GROWTH)
        )

    def lookup(self, warehouse: Warehouse, name: Path) -> Entry | None:
        with self._database.read() as connection:
            return lookup(connection, warehouse, name)

    async def glance(self, warehouse: Warehouse, name: Path) -> Entry | None:
        """`lookup`, for the event loop."""
        return _found(await self._glance.first({"warehouse": warehouse.id, "wanted": identifiers.key(name)}))

    def close(self) -> None:
        self._glance.close()

    def find(self, warehouse: Warehouse, kind: Kind, name: Path) -> Entry:
        return expect(self.lookup(warehouse, name), kind, name)

    def listed(
        self, warehouse: Warehouse, kind: Kind, namespace: Path, after: str, limit: int | None
    ) -> list[Entry]:
        with self._database.read() as connection:
            parent = namespaces.find(connection, warehouse, namespace)
            here = (entries.c.namespace_id == parent.id, entries.c.kind == kind, entries.c.key > after)
            return list(
                map(Entry.of, connection.execute(FIELDS.where(*here).order_by(entries.c.key).limit(limit)))
            )

    def files(self, warehouse: Warehouse, entry_id: str, new_folders: Collection[str] = ()) -> Reader:
        """What the server may open on a table's behalf. Where there are no grants, that is the warehouse."""

        def folders() -> set[str]:
            with self._database.read() as connection:
                return {*claims.held(connection, entry_id), *new_folders}

        return claims.Confined(warehouse.store, folders) if self._closed else warehouse.store

    def cached(self, entry: Entry) -> Document | None:
        with self._lock:
            version, document = self._documents.get(entry.id, (None, None))
        return document if version == entry.version else None

    def document(self, warehouse: Warehouse, entry: Entry) -> Document:
        if entry.asset:
            raise Invalid(
                f"{identifiers.plain(entry.name)} is a generic table or a volume, and not Iceberg's"
            )
        if document := self.cached(entry):
            return document
        try:
            document = Document.read(entry.metadata_location, warehouse.store.read(entry.metadata_location))
            document.table  # noqa: B018 - a damaged file must not be served
        except (NoSuchFile, Invalid, ValueError, KeyError, TypeError, AttributeError):
            raise Unavailable(f"The metadata file {entry.metadata_location} is missing or damaged") from None
        self.remember(entry.id, entry.version, document)
        return document

    def remember(self, entry_id: str, version: int, document: Document) -> None:
        with self._lock:
            if version >= self._documents.get(entry_id, (0, None))[0]:
                self._documents[entry_id] = (version, document)
