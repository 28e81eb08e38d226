"""The record of each table and view, which points to its current metadata file.

Only the commit pipeline changes it.
"""

import threading
from collections.abc import Callable, Collection
from dataclasses import asdict, astuple
from typing import Any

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

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Rebuild, TableKind, TableRecord, Warehouse
from lakepact_catalog.store import namespaces, reservations
from lakepact_catalog.store.identities import AuthMode
from lakepact_common.db.async_lookup import AsyncLookup
from lakepact_common.db.engine import Database, Key, metadata
from lakepact_common.db.statements import Statement
from lakepact_common.errors import (
    BadRequestError,
    ConcurrentModificationError,
    DamagedMetadataError,
    NotFoundError,
)
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_iceberg.io.file_cache import CachingReader, FileCache
from lakepact_iceberg.io.stores import FileReader, MissingFileError
from lakepact_iceberg.manifest.manifest_list import ListCache
from lakepact_iceberg.metadata.metadata_file import MetadataFile

_MEMORY_PER_BYTE = 8  # bytes of memory for each byte of a cached file, as text and parsed

table_records = Table(
    "entries",
    metadata,
    Column("id", Key, primary_key=True),
    Column("name", JSON, nullable=False),
    Column("kind", Text, nullable=False),
    Column("uuid", Text, nullable=False),
    Column("metadata_location", Text, nullable=False),
    Column("version", BigInteger, nullable=False),  # counts moves of the pointer
    Column("revision", BigInteger, nullable=False),  # the contract epoch: counts renames and contract changes
    Column("asset", JSON(none_as_null=True)),  # the definition of a generic table or a volume
    Column("rebuild", JSON(none_as_null=True)),
    Column("rebuild_key", Key, index=True),  # of the name that the rebuild's holder has renamed the table to
    Column("created_at", Double, nullable=False),
    Column("warehouse_id", Key, ForeignKey("warehouses.id"), nullable=False),
    Column("namespace_id", Key, ForeignKey("namespaces.id"), nullable=False),
    Column("key", Key, nullable=False),
    UniqueConstraint("warehouse_id", "key"),
    Index(None, "namespace_id", "kind", "key"),
)
_COLUMNS = ("id", "name", "kind", "uuid", "metadata_location", "version", "revision", "asset")
SELECT_RECORDS = select(*table_records.c[_COLUMNS], table_records.c.rebuild)
_BY_NAME = Statement(
    "SELECT id, CAST(name AS text), kind, uuid, metadata_location, version, revision, CAST(asset AS text), "
    "CAST(rebuild AS text) FROM entries WHERE warehouse_id = :warehouse AND key = :wanted"
)
_SET_POINTER = Statement(
    "UPDATE entries SET metadata_location = :location, uuid = :uuid, version = version + 1 "
    "WHERE id = :seen_id AND version = :seen_version AND revision = :seen_revision"
)
_IS_UNCHANGED = (
    table_records.c.id == bindparam("seen_id"),
    table_records.c.version == bindparam("seen_version"),
    table_records.c.revision == bindparam("seen_revision"),
)
_UPDATE_IF_UNCHANGED = update(table_records).where(*_IS_UNCHANGED)


def to_row(record: TableRecord) -> Json:
    """Returns the record under its column names, which is also how a dropped table stores it."""
    return dict(zip(_COLUMNS, astuple(record)[: len(_COLUMNS)], strict=True))


def from_row(row: Json) -> TableRecord:
    return TableRecord.of([*(row[column] for column in _COLUMNS), None])


def lookup(connection: Connection, warehouse: Warehouse, name: Identifier) -> TableRecord | None:
    return _from_text_row(
        _BY_NAME.first(connection, {"warehouse": warehouse.id, "wanted": identifiers.key(name)})
    )


def _from_text_row(row: Any) -> TableRecord | None:
    if row is None:
        return None
    table_id, name, *plain, asset, rebuild = row
    return TableRecord.of(
        (
            table_id,
            orjson.loads(name),
            *plain,
            asset and orjson.loads(asset),
            rebuild and orjson.loads(rebuild),
        )
    )


def lookup_many(
    connection: Connection, warehouse: Warehouse, names: Collection[Identifier]
) -> dict[str, TableRecord]:
    """Returns the records by lookup key. They are read in one query, so they are consistent."""
    return by_keys(connection, warehouse, list(map(identifiers.key, names)))


def by_keys(connection: Connection, warehouse: Warehouse, keys: Collection[str]) -> dict[str, TableRecord]:
    conditions = (table_records.c.warehouse_id == warehouse.id, table_records.c.key.in_(keys))
    records = map(TableRecord.of, connection.execute(SELECT_RECORDS.where(*conditions)))
    return {identifiers.key(record.name): record for record in records}


def by_ids(
    connection: Connection, ids: Collection[str], warehouse: Warehouse | None = None
) -> list[TableRecord]:
    query = SELECT_RECORDS.where(table_records.c.id.in_(ids))
    if warehouse:
        query = query.where(table_records.c.warehouse_id == warehouse.id)
    return list(map(TableRecord.of, connection.execute(query)))


def creation_times(connection: Connection, ids: Collection[str]) -> dict[str, float]:
    rows = connection.execute(
        select(table_records.c.id, table_records.c.created_at).where(table_records.c.id.in_(ids))
    )
    return {row.id: row.created_at for row in rows}


def within(namespace: Identifier, or_at: bool = False) -> ColumnElement[bool]:
    """Returns a condition that matches the tables at any depth below a namespace."""
    key = identifiers.key(namespace)
    return and_(
        table_records.c.key >= (key if or_at else key + identifiers.SEPARATOR),
        table_records.c.key < f"{key} ",
    )


def expect(record: TableRecord | None, kind: TableKind, name: Identifier) -> TableRecord:
    if record is None or record.kind != kind:
        raise NotFoundError(kind.title(), identifiers.plain(name))
    return record


def add(connection: Connection, warehouse: Warehouse, record: TableRecord, now: float) -> None:
    row = to_row(record)
    connection.execute(
        insert(table_records), row | _name_columns(connection, warehouse, record.name) | {"created_at": now}
    )


def swap(connection: Connection, record: TableRecord, new: TableRecord) -> None:
    changes = {"location": new.metadata_location, "uuid": new.uuid}
    _require_one_row(_SET_POINTER.execute(connection, record.expected_state | changes))


def swap_asset(connection: Connection, record: TableRecord, asset: Json) -> None:
    _require_one_row(
        connection.execute(
            _UPDATE_IF_UNCHANGED, record.expected_state | {"asset": asset, "version": record.version + 1}
        ).rowcount
    )


def set_rebuild(connection: Connection, record: TableRecord, rebuild: Rebuild | None) -> None:
    """It moves the contract epoch, so that a commit in progress on the table starts again."""
    changes = {
        "rebuild": asdict(rebuild) if rebuild else None,
        "rebuild_key": identifiers.key(rebuild.renamed_to) if rebuild and rebuild.renamed_to else None,
        "revision": record.contract_epoch + 1,
    }
    _require_one_row(connection.execute(_UPDATE_IF_UNCHANGED, record.expected_state | changes).rowcount)


def set_aside_in(
    connection: Connection, warehouse: Warehouse, first_key: str, last_key: str
) -> list[TableRecord]:
    """Returns the tables that a rebuild has renamed to a name whose key is in this range."""
    conditions = (
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.rebuild_key >= first_key,
        table_records.c.rebuild_key <= last_key,
    )
    return list(map(TableRecord.of, connection.execute(SELECT_RECORDS.where(*conditions))))


def lock_unchanged(connection: Connection, record: TableRecord) -> None:
    """Locks a table that a transaction has requirements on but does not change. Raises if it has changed."""
    _require_one_row(
        connection.execute(_UPDATE_IF_UNCHANGED, record.expected_state | {"version": record.version}).rowcount
    )


def rename(connection: Connection, warehouse: Warehouse, record: TableRecord, name: Identifier) -> None:
    changes = _name_columns(connection, warehouse, name, record) | {
        "name": name,
        "revision": record.contract_epoch + 1,
    }
    _require_one_row(connection.execute(_UPDATE_IF_UNCHANGED, record.expected_state | changes).rowcount)


def remove(connection: Connection, record: TableRecord) -> None:
    _require_one_row(
        connection.execute(delete(table_records).where(*_IS_UNCHANGED), record.expected_state).rowcount
    )


def bump_contract_epoch(
    connection: Connection, warehouse: Warehouse, names: Collection[Identifier]
) -> dict[str, TableRecord]:
    """Locks these tables, and makes each commit in progress on them be checked again against their contracts."""
    conditions = (
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.key.in_(map(identifiers.key, names)),
    )
    connection.execute(update(table_records).where(*conditions).values(revision=table_records.c.revision + 1))
    return lookup_many(connection, warehouse, names)


def _name_columns(
    connection: Connection, warehouse: Warehouse, name: Identifier, renamed: TableRecord | None = None
) -> dict[str, Any]:
    """Returns the columns that give a table this name, if the name is free. The warehouse must be locked."""
    namespace = namespaces.lookup(connection, warehouse, name[:-1])
    existing = lookup(connection, warehouse, name)
    if namespace is None or (existing and (renamed is None or existing.id != renamed.id)):
        raise ConcurrentModificationError
    return {"warehouse_id": warehouse.id, "namespace_id": namespace.id, "key": identifiers.key(name)}


def _require_one_row(rows: int) -> None:
    if rows != 1:
        raise ConcurrentModificationError


class TableStore:
    """Reads tables. The pointer always comes from the database, and only the metadata file is cached."""

    def __init__(
        self, database: Database, cache_bytes: int, auth_enabled: AuthMode, clock: Callable[[], float]
    ) -> None:
        self.clock = clock
        self._database = database
        self._auth_enabled = auth_enabled
        self._async_lookup = AsyncLookup(database, _BY_NAME)
        self._lock = threading.Lock()
        self._files: LRUCache[str, tuple[int, MetadataFile]] = LRUCache(
            cache_bytes, lambda item: min(cache_bytes, 2000 + len(item[1].text) * _MEMORY_PER_BYTE)
        )
        self._manifests = FileCache(cache_bytes // 2)
        self.manifest_lists = ListCache()

    def lookup(self, warehouse: Warehouse, name: Identifier) -> TableRecord | None:
        with self._database.read() as connection:
            return lookup(connection, warehouse, name)

    def lookup_as(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> TableRecord | None:
        """Returns what the caller finds under a name, which differs from `lookup` while it rebuilds a table."""
        with self._database.read() as connection:
            if record := lookup(connection, warehouse, name):
                return record.seen_by(caller, self.clock())
            key = identifiers.key(name)
            renamed = set_aside_in(connection, warehouse, key, key) if caller.is_engine else []
        return next(filter(None, (record.set_aside_by(caller, self.clock()) for record in renamed)), None)

    def list_as(
        self,
        caller: Caller,
        warehouse: Warehouse,
        kind: TableKind,
        namespace: Identifier,
        after: str,
        limit: int | None,
    ) -> list[TableRecord]:
        """Like `list_in`, but as `lookup_as` shows the tables."""
        now = self.clock()
        seen: dict[str, TableRecord] = {}
        if kind == "table":
            prefix = identifiers.key(namespace) + identifiers.SEPARATOR
            with self._database.read() as connection:
                renamed = set_aside_in(connection, warehouse, prefix, f"{identifiers.key(namespace)} ")
            for alias in filter(None, (record.set_aside_by(caller, now) for record in renamed)):
                if len(alias.name) == len(namespace) + 1 and identifiers.key(alias.name) > after:
                    seen[identifiers.key(alias.name)] = alias
        listed = 0
        while True:
            page = self.list_in(warehouse, kind, namespace, after, limit)
            for record in page:
                after = identifiers.key(record.name)
                if record.seen_by(caller, now):
                    seen[after] = record
                    listed += 1
            if limit is None or len(page) < limit or listed >= limit:
                return [seen[key] for key in sorted(seen)[:limit]]

    async def lookup_async(self, warehouse: Warehouse, name: Identifier) -> TableRecord | None:
        """Like `lookup`, but does not block the event loop."""
        return _from_text_row(
            await self._async_lookup.first({"warehouse": warehouse.id, "wanted": identifiers.key(name)})
        )

    def close(self) -> None:
        self._async_lookup.close()

    def find(self, warehouse: Warehouse, kind: TableKind, name: Identifier) -> TableRecord:
        return expect(self.lookup(warehouse, name), kind, name)

    def list_in(
        self, warehouse: Warehouse, kind: TableKind, namespace: Identifier, after: str, limit: int | None
    ) -> list[TableRecord]:
        with self._database.read() as connection:
            parent = namespaces.find(connection, warehouse, namespace)
            conditions = (
                table_records.c.namespace_id == parent.id,
                table_records.c.kind == kind,
                table_records.c.key > after,
            )
            query = SELECT_RECORDS.where(*conditions).order_by(table_records.c.key).limit(limit)
            return list(map(TableRecord.of, connection.execute(query)))

    def file_reader(
        self, warehouse: Warehouse, table_id: str, new_locations: Collection[str] = ()
    ) -> FileReader:
        """Returns a reader for the table's own files. Without authentication, it can read the whole warehouse."""

        def table_locations() -> set[str]:
            with self._database.read() as connection:
                return {*reservations.readable_by(connection, table_id), *new_locations}

        return (
            reservations.ScopedReader(warehouse.store, table_locations)
            if self._auth_enabled
            else warehouse.store
        )

    def manifest_reader(self, warehouse: Warehouse, table_id: str) -> FileReader:
        """Like `file_reader`, but it keeps remote files in memory. It does not notice if such a file is lost."""
        reader = self.file_reader(warehouse, table_id)
        return CachingReader(reader, self._manifests, table_id) if reader.is_remote else reader

    def cached(self, record: TableRecord) -> MetadataFile | None:
        with self._lock:
            version, file = self._files.get(record.id, (None, None))
        return file if version == record.version else None

    def metadata_file(self, warehouse: Warehouse, record: TableRecord) -> MetadataFile:
        if record.asset:
            raise BadRequestError(
                f"{identifiers.plain(record.name)} is a generic table or a volume, not an Iceberg table"
            )
        if file := self.cached(record):
            return file
        try:
            file = MetadataFile.read(record.metadata_location, warehouse.store.read(record.metadata_location))
            file.table  # noqa: B018 - a damaged file must not be served
        except (MissingFileError, BadRequestError, ValueError, KeyError, TypeError, AttributeError):
            raise DamagedMetadataError(
                f"The metadata file {record.metadata_location} is missing or damaged"
            ) from None
        self.add_to_cache(record.id, record.version, file)
        return file

    def add_to_cache(self, table_id: str, version: int, file: MetadataFile) -> None:
        with self._lock:
            if version >= self._files.get(table_id, (0, None))[0]:
                self._files[table_id] = (version, file)


def lock_against_drop(connection: Connection, table_id: str) -> bool:
    """Keeps a table from being dropped until the transaction ends. Returns False if it is gone already."""
    query = select(table_records.c.id).where(table_records.c.id == table_id).with_for_update(key_share=True)
    return connection.execute(query).first() is not None


def any_within(connection: Connection, warehouse: Warehouse, namespace: Identifier) -> bool:
    query = select(table_records.c.id).where(table_records.c.warehouse_id == warehouse.id, within(namespace))
    return connection.execute(query.limit(1)).first() is not None


def by_id(connection: Connection, table_id: str) -> TableRecord | None:
    return next(iter(by_ids(connection, [table_id])), None)


def with_id_prefix(connection: Connection, prefix: str) -> list[TableRecord]:
    query = SELECT_RECORDS.where(table_records.c.id > prefix, table_records.c.id < f"{prefix}~")
    return list(map(TableRecord.of, connection.execute(query)))


def by_uuids(connection: Connection, warehouse_id: str, uuids: Collection[str]) -> list[TableRecord]:
    """Returns the Iceberg tables of a warehouse that have these UUIDs."""
    query = SELECT_RECORDS.where(
        table_records.c.warehouse_id == warehouse_id,
        table_records.c.kind == "table",
        table_records.c.uuid.in_(uuids),
    )
    return list(map(TableRecord.of, connection.execute(query)))


def ids_at_or_within(
    connection: Connection, warehouse: Warehouse, name: Identifier, after: str, limit: int
) -> list[str]:
    """Pages through the Iceberg tables that have the name or lie below it. The empty name stands for the warehouse."""
    query = select(table_records.c.id).where(
        table_records.c.warehouse_id == warehouse.id,
        table_records.c.kind == "table",
        table_records.c.id > after,
    )
    if name:
        query = query.where(within(name, or_at=True))
    return list(connection.execute(query.order_by(table_records.c.id).limit(limit)).scalars())


def has_same_epoch(record: TableRecord) -> ColumnElement[bool]:
    """A condition that holds while the table exists and its contract epoch has not moved."""
    return (
        select(table_records.c.id)
        .where(table_records.c.id == record.id, table_records.c.revision == record.contract_epoch)
        .exists()
    )
