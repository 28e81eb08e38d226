"""Brings the mirror of one table up to date with its upstream catalog, with an event for each change that it finds.

The mirror is always read before the upstream, and changed only if it is still as it was read. So any number of
requests and servers may do this at once, and no change is recorded twice or out of order.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from lakepact_catalog.commit.gateway import metadata_log
from lakepact_catalog.commit.gateway.namespace_mirror import NamespaceMirror
from lakepact_catalog.commit.gateway.table_mirror import TableMirror
from lakepact_catalog.commit.locks import TableLocks
from lakepact_catalog.commit.pending import PendingCreate, PendingDrop, PendingRename, PendingUpdate
from lakepact_catalog.commit.turns import ATTEMPTS
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableKind, TableRecord, Warehouse
from lakepact_catalog.store import intents, mirrors, polls, tables
from lakepact_catalog.store.mirrors import MirrorState
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.upstream.catalogs import Pointer
from lakepact_catalog.upstream.links import Fetched, UpstreamLinks, parse_table
from lakepact_catalog.upstream.rest import RestUpstream
from lakepact_common.errors import (
    ConcurrentModificationError,
    DamagedMetadataError,
    NotFoundError,
    UnavailableError,
)
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_events.outbox.log import EventLog, sequences
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

# It starts the name that a table has in a REST catalog while it is being taken over.
MOVING_PREFIX = "lakepact_moving_"
_SWAPPING_PREFIX = "lakepact_swapping_"
_MAX_RENAME_CANDIDATES = 100

Fetch = Callable[[Identifier, TableKind | None, str], Fetched | None]


@dataclass(frozen=True)
class Reconciler:
    log: EventLog
    tables: TableStore
    links: UpstreamLinks
    namespaces: NamespaceMirror
    mirror: TableMirror
    _locks: TableLocks = field(default_factory=TableLocks)  # so that a process judges each change once

    def follow(
        self,
        warehouse: Warehouse,
        name: Identifier,
        kind: TableKind | None = None,
        fetch: Fetch | None = None,
        is_listed: bool = False,
    ) -> Fetched | None:
        """Returns what the upstream has under the name, or None if it has nothing or Lakepact owns the table.

        `is_listed` says that the caller works from a listing, and follows its new names before the others.
        """
        fetch = fetch or self.links.of(warehouse).fetch
        for _ in range(ATTEMPTS):
            with suppress(ConcurrentModificationError):
                record, state = self._read(warehouse, name)
                if record is None:
                    return self._follow_free_name(warehouse, name, kind, fetch, is_listed)
                if state is None:
                    return None
                if state.is_moving:
                    self._finish_move(warehouse, record)
                    return None
                return self._follow_record(warehouse, record, fetch, is_listed and record.name == name)
        raise UnavailableError(f"{format_name(name)} changes too fast in the upstream catalog. Try again.")

    def list_pointers(self, warehouse: Warehouse, namespace: Identifier) -> list[Pointer]:
        with suppress(NotFoundError), self.namespaces.catalog(warehouse) as catalog:
            return list(catalog.list_pointers(namespace))
        return []

    def _read(self, warehouse: Warehouse, name: Identifier) -> tuple[TableRecord | None, MirrorState | None]:
        with self.log.database.read() as connection:
            record = tables.lookup(connection, warehouse, name)
            return record, mirrors.lookup(connection, record.id) if record else None

    def _follow_free_name(
        self, warehouse: Warehouse, name: Identifier, kind: TableKind | None, fetch: Fetch, is_listed: bool
    ) -> Fetched | None:
        if name[-1].startswith(MOVING_PREFIX):
            return None
        fetched = fetch((*self.namespaces.spelled(warehouse, name[:-1]), name[-1]), kind, "")
        if fetched and warehouse.upstream == "rest" and not is_listed:
            # The catalog may answer to other spellings of a table's name, under which no contract would guard it.
            listed = {
                fold_path(item.name) for item in self.list_pointers(warehouse, fetched.pointer.name[:-1])
            }
            fetched = fetched if fold_path(name) in listed else None
        if fetched and fetched.file:
            with self._locks.acquire(warehouse, [name]):
                if self.tables.lookup(warehouse, name):
                    raise ConcurrentModificationError
                self._discover(warehouse, fetched.pointer, fetched.file)
        return fetched

    def _follow_record(
        self, warehouse: Warehouse, record: TableRecord, fetch: Fetch, is_listed: bool
    ) -> Fetched | None:
        fetched = fetch(record.name, record.kind, record.metadata_location)
        if fetched and fetched.pointer.metadata_location == record.metadata_location:
            if fetched.file and not self.tables.cached(record):
                self.tables.add_to_cache(record.id, record.version, fetched.file)
            return fetched
        with self._locks.acquire(warehouse, [record.name]):
            if fetched and fetched.file and fetched.is_same_table(record):
                self._advance(warehouse, record, fetched.file)
                return fetched
            if not (fetched and fetched.file):
                self._lose(warehouse, record, is_listed)
            elif not self._swap(warehouse, record, fetched.file):
                # A name may have become free since the listing.
                self._lose(warehouse, record, is_listed=False)
        raise ConcurrentModificationError  # something else may have the name now

    def _discover(self, warehouse: Warehouse, pointer: Pointer, latest: MetadataFile) -> None:
        table = parse_table(latest)
        name = (*self.namespaces.ensure(warehouse, pointer.name[:-1]).name, pointer.name[-1])
        with self.log.database.read() as connection:
            twins = mirrors.by_uuid(connection, warehouse, table.uuid)
            renaming = {item.table_id for item in intents.of_name(connection, warehouse, name)}
            since = polls.states(connection, warehouse)["full"].since
            has_events = bool(sequences(connection, [table.uuid]))
        for twin in twins:
            if twin.id in renaming or not self._is_in_place(warehouse, twin):
                self._rename(warehouse, twin, name, latest)
                raise ConcurrentModificationError  # it may have had commits too
        # A table that has been registered again must not have its commits announced twice.
        files = iter([latest]) if has_events else metadata_log.starting_at(warehouse.store, latest, since)
        first = next(files)
        is_older = first.table.metadata.get("last-updated-ms", _created_ms(first.table)) <= since * 1000
        create = PendingCreate(pointer.kind, name, str(uuid.uuid4()), first.table, first)
        if is_older or has_events:
            create = replace(create, action="discovered" if is_older else "registered")
        budget = self._budget()
        record = self.mirror.record_found(warehouse, create, budget).record
        self._replay(warehouse, record, first.table, files, budget)

    def _advance(self, warehouse: Warehouse, seen: TableRecord, latest: MetadataFile) -> TableRecord:
        record, state = self._read(warehouse, seen.name)
        if record is None or state is None or record.id != seen.id:
            raise ConcurrentModificationError
        current = self._mirrored_file(warehouse, record)
        if record.metadata_location == latest.location:
            return record
        if record.version != seen.version and not metadata_log.has_logged(latest, record.metadata_location):
            if current and metadata_log.has_logged(current, latest.location):  # it is ahead of this look
                return record
            raise ConcurrentModificationError
        files = metadata_log.since(warehouse.store, latest, record.metadata_location, state.updated_at)
        first = next(files)
        before = current.table if current else metadata_log.approximate(first.table, state)
        return self._replay(warehouse, record, before, chain([first], files), self._budget())

    def _replay(
        self,
        warehouse: Warehouse,
        record: TableRecord,
        before: Table,
        files: Iterable[MetadataFile],
        budget: Budget,
    ) -> TableRecord:
        for file in files:
            after = metadata_log.as_successor(file.table, before)
            record = self.mirror.record_found(
                warehouse, PendingUpdate(record, before, after, file), budget
            ).record
            before = file.table
        return record

    def _swap(self, warehouse: Warehouse, record: TableRecord, successor: MetadataFile) -> bool:
        """If two tables have swapped names, records that by way of a third, as the writer must have done it."""
        with self.log.database.read() as connection:
            others = mirrors.by_uuid(connection, warehouse, parse_table(successor).uuid)
        for other in others:
            fetched = self.links.of(warehouse).fetch(other.name, record.kind)
            if fetched and fetched.file and fetched.is_same_table(record):
                third = (*record.name[:-1], _SWAPPING_PREFIX + record.id.replace("-", ""))
                self._rename(warehouse, record, third, fetched.file)
                self._rename(warehouse, other, record.name, successor)
                if aside := self.tables.lookup(warehouse, third):
                    self._rename(warehouse, aside, other.name, fetched.file)
                return True
        return False

    def _lose(self, warehouse: Warehouse, record: TableRecord, is_listed: bool) -> None:
        if self.tables.lookup(warehouse, record.name) != record:
            raise ConcurrentModificationError
        link = self.links.of(warehouse)
        for name in islice(self._possible_names(warehouse, record, is_listed), _MAX_RENAME_CANDIDATES):
            with suppress(DamagedMetadataError):
                fetched = link.fetch(name, record.kind)
                if fetched and fetched.file and fetched.is_same_table(record):
                    namespace = self.namespaces.ensure(warehouse, name[:-1])
                    self._rename(warehouse, record, (*namespace.name, name[-1]), fetched.file)
                    return
        self.mirror.record_found(warehouse, PendingDrop(record), self._budget())

    def _possible_names(
        self, warehouse: Warehouse, record: TableRecord, is_listed: bool
    ) -> Iterator[Identifier]:
        """Yields the names that a lost table may have been renamed to."""
        with self.log.database.read() as connection:
            own = [item for item in intents.list_all(connection, warehouse) if item.table_id == record.id]
        yield from (item.name for item in own if item.verb == "rename")
        for pointer in () if is_listed else self.list_pointers(warehouse, record.name[:-1]):
            if pointer.name != record.name and identifiers.is_valid(pointer.name):
                holder = self.tables.lookup(warehouse, pointer.name)
                if holder is None or holder.id == record.id:  # the letter case alone may have changed
                    yield pointer.name

    def _rename(
        self, warehouse: Warehouse, record: TableRecord, name: Identifier, latest: MetadataFile
    ) -> None:
        file = self._mirrored_file(warehouse, record) or latest
        self.mirror.record_found(warehouse, PendingRename(record, name, file), self._budget())

    def _finish_move(self, warehouse: Warehouse, record: TableRecord) -> None:
        """Removes a table from the upstream, after its last commit there. Each step may be repeated, by anyone.

        A REST catalog has no conditional drop. There the table is renamed first, which fails every later commit.
        """
        link = self.links.of(warehouse)
        catalog = link.catalog
        name = record.name
        if isinstance(catalog, RestUpstream):
            name = (*record.name[:-1], MOVING_PREFIX + record.id.replace("-", ""))
            fetched = link.fetch(record.name, record.kind)
            if fetched and fetched.is_same_table(record):
                with link.calling():
                    catalog.rename(fetched.pointer, name)
        fetched = link.fetch(name, record.kind)
        if fetched and fetched.file and fetched.is_same_table(record):
            with self._locks.acquire(warehouse, [record.name]):
                if isinstance(catalog, RestUpstream) and record.kind == "view":
                    self._copy_view(warehouse, record, fetched.file)
                else:
                    self._advance(warehouse, record, fetched.file)
            with link.calling():
                if isinstance(catalog, RestUpstream):
                    catalog.drop(name, record.kind, purge=False)
                else:
                    catalog.remove(fetched.pointer)
        with self.log.database.write() as connection:
            # A commit under way starts again.
            tables.bump_contract_epoch(connection, warehouse, [record.name])
            mirrors.remove(connection, record.id)

    def _copy_view(self, warehouse: Warehouse, seen: TableRecord, latest: MetadataFile) -> None:
        """Moves a view to a copy of its last metadata file, because a catalog may delete that when it drops the view."""
        own = self._mirrored_file(warehouse, seen)
        if own and own.location != latest.location and own.table.metadata == latest.table.metadata:
            return  # an earlier attempt has made the copy
        record = self._advance(warehouse, seen, latest)
        copy = MetadataFile.of(latest.table, latest.location)
        warehouse.store.write(copy.location, copy.stored)
        with self.log.database.write() as connection:
            tables.swap(connection, record, replace(record, metadata_location=copy.location))

    def _is_in_place(self, warehouse: Warehouse, record: TableRecord) -> bool:
        fetched = self.links.of(warehouse).fetch(record.name, record.kind, record.metadata_location)
        return fetched is not None and fetched.is_same_table(record)

    def _mirrored_file(self, warehouse: Warehouse, record: TableRecord) -> MetadataFile | None:
        try:
            return self.tables.metadata_file(warehouse, record)
        except DamagedMetadataError:
            return None

    def _budget(self) -> Budget:
        """All the commits that one look finds share a budget. Past it, they are left to the workers' checks."""
        return self.mirror.enforcer.checker.budget()


def _created_ms(view: Table) -> int:
    return min((version.get("timestamp-ms", 0) for version in view.metadata.get("versions", ())), default=0)
