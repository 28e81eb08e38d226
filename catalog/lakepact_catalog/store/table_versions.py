"""Finds the table behind a versioned name, and writes the metadata file that the name points to."""

import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass

import orjson
from cachetools import TTLCache
from sqlalchemy import Connection

from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import contracts, tables
from lakepact_common.errors import CatalogError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_contracts import lifecycle, versioned_names
from lakepact_contracts.versioned_names import MajorVersion
from lakepact_iceberg.metadata import read_only_copy
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

# No table refers to these files, so they may be removed as orphans, which takes an age of at least a day.
SERVED_SECONDS = 3600
KEPT_SECONDS = 24 * 3600
KEPT_FILES = 100
_TIDY_SECONDS = 600


@dataclass(frozen=True, slots=True)
class VersionedTable:
    record: TableRecord  # of the table itself
    major: int
    versions: list[MajorVersion]  # of every major version that can be read

    @property
    def exists(self) -> bool:
        return any(version.major == self.major for version in self.versions)

    @property
    def name(self) -> Identifier:
        return versioned_names.join(self.record.name, self.major)

    def schema(self, table: Table) -> Json:
        return versioned_names.schema(table, (item for item in self.versions if item.major == self.major))


def lookup(
    connection: Connection, warehouse: Warehouse, name: Identifier, now: float
) -> VersionedTable | None:
    """Returns None unless the name is a table's with a version's suffix. That version may not exist."""
    if (parts := versioned_names.split(name)) is None:
        return None
    record = tables.lookup(connection, warehouse, parts[0])
    if record is None or record.kind != "table":
        return None
    return VersionedTable(record, parts[1], of_table(connection, warehouse, record, now))


def of_table(
    connection: Connection, warehouse: Warehouse, record: TableRecord, now: float
) -> list[MajorVersion]:
    return [
        version
        for stored in contracts.governing(connection, warehouse, record.name)
        for version in versioned_names.of_contract(lifecycle.as_of(stored.state, now), record.name)
    ]


def metadata(table: VersionedTable, source: MetadataFile, location: str) -> Table:
    own_uuid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{source.table.uuid}/v{table.major}"))
    schema = table.schema(source.table)
    return Table(read_only_copy.metadata(source.table, schema, own_uuid, source.location, location))


class VersionFiles:
    """A file is written when a versioned name is first loaded after a change, so commits pay nothing for it."""

    def __init__(self, cache_bytes: int) -> None:
        self._lock = threading.Lock()
        # By table id and major version: what the file was built from, and the file.
        self._files: TTLCache[tuple[str, int], tuple[object, MetadataFile]] = TTLCache(
            cache_bytes, SERVED_SECONDS, time.time, lambda item: min(cache_bytes, 2000 + len(item[1].text))
        )
        self._tidied: TTLCache[str, None] = TTLCache(10_000, _TIDY_SECONDS)

    def get(self, warehouse: Warehouse, table: VersionedTable, source: MetadataFile) -> MetadataFile:
        key = (table.record.id, table.major)
        inputs = (source.location, table.schema(source.table))
        with self._lock:
            built_from, file = self._files.get(key, (None, None))
        if file and built_from == inputs and not warehouse.store.has_lost(file.location):
            return file
        folder = f"{source.table.metadata['location']}/metadata/versions/v{table.major}"
        location = f"{folder}/{table.record.version:05}-{uuid.uuid4()}.metadata.json"
        file = MetadataFile(location, orjson.dumps(metadata(table, source, location).metadata))
        self._tidy(warehouse, folder)
        warehouse.store.write(location, file.text)
        with self._lock:
            self._files[key] = (inputs, file)
        return file

    def _tidy(self, warehouse: Warehouse, folder: str) -> None:
        """A running query may open its file long after the load, so a file outlives the time that it is served."""
        with self._lock:
            if folder in self._tidied:
                return
            self._tidied[folder] = None
        now = time.time()
        with suppress(CatalogError):
            newest_first = sorted(warehouse.store.list(folder), key=lambda file: -file.modified)
            warehouse.store.delete(
                file.location
                for rank, file in enumerate(newest_first)
                if now - file.modified > (KEPT_SECONDS if rank < KEPT_FILES else SERVED_SECONDS)
            )
