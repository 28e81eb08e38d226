"""Finds the views that have contracts, and what they read, directly or through other views and versioned names."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sqlalchemy import Connection, select

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.store import contracts, table_versions, tables
from lakepact_catalog.store.contracts import bindings
from lakepact_catalog.store.table_versions import VersionedTable
from lakepact_catalog.store.tables import TableStore, table_records
from lakepact_common.db.engine import Database
from lakepact_common.errors import BadRequestError, DamagedMetadataError
from lakepact_common.iterables import chunks
from lakepact_common.names import Identifier
from lakepact_contracts import lifecycle, versioned_names
from lakepact_contracts.versioned_names import MajorVersion
from lakepact_iceberg.metadata.table import Table

if TYPE_CHECKING:  # sqlglot is slow to import
    from lakepact_contracts.views.definition import ViewDefinition


@dataclass(frozen=True, slots=True)
class ContractedView:
    record: TableRecord
    contract: StoredContract  # as of now


def contracted(connection: Connection, warehouse: Warehouse) -> set[tuple[str, int, str, int]]:
    """Returns the id and the version of each view that a contract names, with those of that contract."""
    agreements = contracts.contracts
    query = (
        select(table_records.c.id, table_records.c.version, agreements.c.id, agreements.c.version)
        .select_from(bindings)
        .join(
            table_records,
            (table_records.c.warehouse_id == bindings.c.warehouse_id)
            & (table_records.c.key == bindings.c.table_key),
        )
        .join(agreements, agreements.c.id == bindings.c.agreement_id)
        .where(bindings.c.warehouse_id == warehouse.id, table_records.c.kind == "view")
    )
    return {(row[0], row[1], row[2], row[3]) for row in connection.execute(query)}


def keys_of(names: Iterable[Identifier]) -> set[str]:
    """Returns the keys of the tables that these names may stand for. SQL can hold names that no table could have."""
    keys = set()
    for name in names:
        versioned = versioned_names.split(name)
        with suppress(BadRequestError):
            keys.add(identifiers.key(name))
            if versioned:
                keys.add(identifiers.key(versioned[0]))
    return keys


class ViewGraph:
    """It remembers what it has read, so it serves one commit, one request or one job."""

    def __init__(self, database: Database, store: TableStore, warehouse: Warehouse, now: float) -> None:
        self._database = database
        self._store = store
        self._warehouse = warehouse
        self._now = now
        self._records: dict[str, TableRecord | None] = {}
        self._versioned: dict[Identifier, VersionedTable | None] = {}
        self._definitions: dict[str, ViewDefinition | None] = {}
        self.seen: set[tuple[str, int, str, int]] = set()  # what `contracted` returned

    def contracted_views(self) -> list[ContractedView]:
        with self._database.read() as connection:
            self.seen = contracted(connection, self._warehouse)
            records = {
                record.id: record
                for ids in chunks({row[0] for row in self.seen})
                for record in tables.by_ids(connection, ids)
            }
            stored = {
                item.id: replace(item, state=lifecycle.as_of(item.state, self._now))
                for ids in chunks({row[2] for row in self.seen})
                for item in contracts.by_ids(connection, ids)
            }
        pairs = ((records.get(row[0]), stored.get(row[2])) for row in self.seen)
        views = [
            ContractedView(record, contract)
            for record, contract in pairs
            if record and contract and any(version.table(record.name) for version in contract.state.contracts)
        ]
        self._load(key for view in views for key in self.keys_read_by(view.record))
        return sorted(views, key=lambda view: (view.contract.state.contract.id, view.record.name))

    def definition(self, view: TableRecord) -> "ViewDefinition | None":
        """Returns None if its metadata file is damaged."""
        from lakepact_contracts.views.definition import ViewDefinition

        if view.id not in self._definitions:
            table = self._metadata(view)
            self._definitions[view.id] = ViewDefinition.parse(view.name, table) if table else None
        return self._definitions[view.id]

    def keys_read_by(self, view: TableRecord) -> set[str]:
        definition = self.definition(view)
        return keys_of(definition.mentioned) if definition else set()

    def sources(self, view: TableRecord) -> list[TableRecord]:
        """Returns the tables and views that a view reads directly."""
        self._load(self.keys_read_by(view))
        definition = self.definition(view)
        names = definition.sources(lambda name: self.record(name) is not None) if definition else ()
        return list(filter(None, map(self.record, sorted(names))))

    def views_behind(
        self, view: TableRecord, follow: Callable[[TableRecord], bool] = bool
    ) -> list[TableRecord]:
        """Returns the view, and then every view that it reads at any depth, through those that may be followed."""
        found = {view.id: view}
        pending = [view]
        while pending:
            for record in self.sources(pending.pop()):
                if record.kind == "view" and record.id not in found and follow(record):
                    found[record.id] = record
                    pending.append(record)
        return list(found.values())

    def names_behind(self, names: Iterable[Identifier]) -> tuple[Identifier, ...]:
        """Returns what the views among these names read, at any depth."""
        views = (record for record in map(self._own_record, names) if record and record.kind == "view")
        behind = (inner for view in views for inner in self.views_behind(view))
        return tuple(sorted({source.name for inner in behind for source in self.sources(inner)}))

    def record(self, name: Identifier) -> TableRecord | None:
        """For a versioned name, this returns the record of the table behind it."""
        record = self._own_record(name)
        versioned = None if record else self._version(name)
        return versioned.record if versioned else record

    def table(self, name: Identifier, overrides: Mapping[str, Table | None] = {}) -> Table | None:
        """Returns what an engine finds under a name, as far as its columns go.

        `overrides` has, by lookup key, the tables as a change would leave them, with None for one that would be gone.
        """
        if not keys_of([name]):
            return None
        if (key := identifiers.key(name)) in overrides:
            return overrides[key]
        if record := self._own_record(name):
            return self._metadata(record)
        versioned = self._version(name)
        table = self.table(versioned.record.name, overrides) if versioned else None
        return table.with_schema(versioned.schema(table)) if versioned and table else None

    def major_versions(self, record: TableRecord) -> list[MajorVersion]:
        with self._database.read() as connection:
            return table_versions.of_table(connection, self._warehouse, record, self._now)

    def ends_of(self, name: Identifier) -> list[float]:
        """Returns when a versioned name is due to stop working, for each contract that gives a time."""
        versioned = self._version(name) or self._version(name[1:] or name)
        versions = versioned.versions if versioned else []
        return [item.until for item in versions if item.until and versioned and item.major == versioned.major]

    def _own_record(self, name: Identifier) -> TableRecord | None:
        keys = keys_of([name])
        self._load(keys)
        return self._records[identifiers.key(name)] if keys else None

    def _version(self, name: Identifier) -> VersionedTable | None:
        if not (versioned_names.split(name) and keys_of([name])):
            return None
        if name not in self._versioned:
            with self._database.read() as connection:
                versioned = table_versions.lookup(connection, self._warehouse, name, self._now)
            self._versioned[name] = versioned if versioned and versioned.exists else None
        return self._versioned[name]

    def _metadata(self, record: TableRecord) -> Table | None:
        with suppress(DamagedMetadataError):
            return None if record.asset else self._store.metadata_file(self._warehouse, record).table
        return None

    def _load(self, keys: Iterable[str]) -> None:
        for chunk in chunks(sorted(set(keys) - self._records.keys())):
            with self._database.read() as connection:
                self._records |= dict.fromkeys(chunk) | tables.by_keys(connection, self._warehouse, chunk)
