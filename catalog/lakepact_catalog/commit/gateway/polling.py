"""Looks for the changes that have gone straight to an upstream catalog."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from lakepact_catalog.commit.gateway import table_mirror
from lakepact_catalog.commit.gateway.namespace_mirror import CaseClashError
from lakepact_catalog.commit.gateway.reconciler import MOVING_PREFIX, Reconciler
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableKind, TableRecord, Warehouse
from lakepact_catalog.store import intents, mirrors, namespaces, reservations, tables, warehouses
from lakepact_catalog.store.intents import Intent
from lakepact_catalog.upstream.catalogs import Pointer
from lakepact_common.errors import CatalogError, DamagedMetadataError, NotFoundError, RateLimitedError
from lakepact_common.iterables import chunks
from lakepact_common.names import Identifier, format_name
from lakepact_iceberg.io import locations

BUSY_SECONDS = 3600  # for how long after a commit a table counts as busy
_THROTTLED_ATTEMPTS = 10
_OUTSIDE = (
    "Its location is outside the warehouse's roots, so its data cannot be checked. "
    "Add a directory above it to the warehouse's option extra-locations."
)
_OVERLAPS = (
    "Its location overlaps that of another table, or of one that was dropped and not yet purged. "
    "Its data may not be checked, and Lakepact deletes no file there."
)
_SHADOWED = (
    "Lakepact has a table or a view of its own under this name, and serves that one. "
    "Drop or rename the upstream's, without a purge."
)

T = TypeVar("T")


class PollStoppedError(Exception):
    """The server is shutting down."""


@dataclass(frozen=True, slots=True)
class PollProblem:
    name: str
    message: str


def describe_problems(problems: list[PollProblem]) -> str:
    return " ".join(f"{problem.name}: {problem.message}" for problem in problems[:10])


@dataclass(frozen=True, slots=True)
class _Differences:
    new: list[Pointer]
    moved: list[Pointer]  # or, if the listing has no pointers, all that are in both
    missing: list[TableRecord]


class Poll:
    """One round. A table that cannot be followed is a problem, while an upstream that is down ends the round.

    A poll that `waits` keeps to the rate limit, and sits out the upstream's throttling. One for a request does not.
    """

    def __init__(
        self,
        reconciler: Reconciler,
        warehouse: Warehouse,
        waits: bool = False,
        stop: threading.Event | None = None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.problems: list[PollProblem] = []
        self._reconciler = reconciler
        self._database = reconciler.log.database
        self._warehouse = warehouse
        self._link = reconciler.links.of(warehouse)
        self._waits = waits
        self._stop = stop or threading.Event()
        self._on_progress = on_progress

    def active_tables(self) -> None:
        """Follows the tables that have a contract, are busy, or have a commit whose outcome is unknown."""
        now = self._reconciler.log.clock()
        with self._database.read() as connection:
            records = mirrors.active(connection, self._warehouse, now - BUSY_SECONDS)
            doubtful = intents.in_doubt(connection, self._warehouse, now)
            lost = intents.in_doubt(connection, self._warehouse, now - intents.DOUBT_SECONDS)
            missing = mirrors.missing_contracted(connection, self._warehouse)
        names = [*(intent.name for intent in doubtful), *(record.name for record in records), *missing]
        self._follow_all([(name, None) for name in dict.fromkeys(names)], is_listed=False)
        self._forget(lost)

    def everything(self) -> None:
        """New names come first, so that a renamed table is not taken for a dropped one."""
        listed = self._walk(())
        listed_keys = set(map(identifiers.key, listed))
        with self._database.read() as connection:
            known = [namespace.name for namespace in namespaces.list_all(connection, self._warehouse)]
        unlisted = [
            name
            for name in known
            if identifiers.key(name) not in listed_keys and not identifiers.is_system(name)
        ]
        found = [self._compare(name) for name in (*listed, *unlisted)]
        self._follow_all([(pointer.name, pointer.kind) for some in found for pointer in some.new])
        self._follow_all([(pointer.name, pointer.kind) for some in found for pointer in some.moved])
        self._follow_all([(record.name, record.kind) for some in found for record in some.missing])
        for name in reversed(unlisted):
            self._call(partial(self._reconciler.namespaces.follow, self._warehouse, name))
        self._reserve_locations(())

    def below(self, root: Identifier, with_commits: bool = False) -> None:
        """Like `names_in`, at any depth. `with_commits` also follows the tables that are mirrored already."""
        for namespace in self._walk(root):
            self.names_in(namespace, with_commits)
        self._reserve_locations(root)

    def names_in(self, namespace: Identifier, with_commits: bool = False) -> None:
        """Makes a listing of the namespace current."""
        differences = self._compare(namespace)
        self._follow_all([(pointer.name, pointer.kind) for pointer in differences.new])
        if with_commits:
            self._follow_all([(pointer.name, pointer.kind) for pointer in differences.moved])
        self._follow_all([(record.name, record.kind) for record in differences.missing])

    def unknown_pointers(self, mirrored: Mapping[Identifier, TableRecord]) -> Iterator[Pointer]:
        """Yields what all of the upstream's listings show beyond these tables, and mirrors none of it."""
        pending = self._call(partial(self._list_namespaces, ()))
        for namespace in pending:  # the loop appends the namespaces within
            with suppress(NotFoundError):
                pending += self._call(partial(self._list_namespaces, namespace))
            for pointer in self._call(partial(self._reconciler.list_pointers, self._warehouse, namespace)):
                known = mirrored.get(pointer.name)
                if pointer.metadata_location:
                    if known is None or known.metadata_location != pointer.metadata_location:
                        yield pointer
                elif known is None and not pointer.name[-1].startswith(MOVING_PREFIX):
                    with suppress(DamagedMetadataError):
                        if fetched := self._call(partial(self._link.fetch, pointer.name, pointer.kind)):
                            yield fetched.pointer

    def _walk(self, root: Identifier) -> list[Identifier]:
        """Mirrors the namespaces at and below `root`, and returns those that the upstream has."""
        found = []
        pending = [root]
        for name in pending:  # the loop appends the namespaces within
            try:
                if name:
                    self._call(partial(self._reconciler.namespaces.follow, self._warehouse, name))
                    found.append(name)
                children = self._call(partial(self._list_namespaces, name))
            except NotFoundError:
                continue
            except CaseClashError as error:
                self._report(name, error.message)
            else:
                pending += [child for child in children if self._can_mirror(child)]
        return found

    def _compare(self, namespace: Identifier) -> _Differences:
        with self._database.read() as connection:
            mirrored = namespaces.lookup(connection, self._warehouse, namespace)
            records = mirrors.in_namespace(connection, self._warehouse, mirrored.id) if mirrored else []
        spelled = mirrored.name if mirrored else namespace
        known = {identifiers.key(record.name): record for record in records}
        listed: dict[str, Pointer] = {}
        for pointer in self._call(partial(self._reconciler.list_pointers, self._warehouse, spelled)):
            if not self._can_mirror(pointer.name):
                continue
            key = identifiers.key(pointer.name)
            if other := listed.get(key):
                is_mirrored = key in known and known[key].name == pointer.name
                pointer, other = (pointer, other) if is_mirrored else (other, pointer)
                self._report(
                    other.name, f"Its name differs from {format_name(pointer.name)} only in letter case."
                )
            listed[key] = pointer
        new = [pointer for key, pointer in listed.items() if key not in known]
        moved = [
            pointer
            for key, pointer in listed.items()
            if key in known
            and (pointer.name, pointer.metadata_location) != (known[key].name, known[key].metadata_location)
        ]
        return _Differences(
            self._unshadowed(new), moved, [known[key] for key in known.keys() - listed.keys()]
        )

    def _unshadowed(self, pointers: list[Pointer]) -> list[Pointer]:
        taken = set()
        with self._database.read() as connection:
            for some in chunks(pointers):
                records = tables.lookup_many(connection, self._warehouse, [pointer.name for pointer in some])
                taken |= {key for key, record in records.items() if not mirrors.lookup(connection, record.id)}
        for pointer in pointers:
            if identifiers.key(pointer.name) in taken:
                self._report(pointer.name, _SHADOWED)
        return [pointer for pointer in pointers if identifiers.key(pointer.name) not in taken]

    def _follow_all(
        self, names: Iterable[tuple[Identifier, TableKind | None]], is_listed: bool = True
    ) -> None:
        with ThreadPoolExecutor(self._link.settings.concurrency, "poll") as pool:
            for some in chunks(names, 500):
                futures = [pool.submit(self._follow, name, kind, is_listed) for name, kind in some]
                try:
                    for future in futures:
                        future.result()
                        self._on_progress()
                except BaseException:
                    pool.shutdown(cancel_futures=True)
                    raise

    def _follow(self, name: Identifier, kind: TableKind | None, is_listed: bool) -> None:
        try:
            self._call(partial(self._reconciler.follow, self._warehouse, name, kind, None, is_listed))
        except RateLimitedError:
            raise
        except CatalogError as error:
            # The listing raises if the fault is the whole upstream's.
            if not isinstance(error, DamagedMetadataError):
                self._call(partial(self._list_namespaces, ()))
            self._report(name, error.message)

    def _forget(self, lost: list[Intent]) -> None:
        """An intent goes only after a look at its table that has found no trace of it."""
        failed = {problem.name for problem in self.problems}
        if unseen := [intent for intent in lost if format_name(intent.name) not in failed]:
            with self._database.write() as connection:
                for intent in unseen:
                    intents.remove(connection, intent)

    def _reserve_locations(self, root: Identifier) -> None:
        """A root may have been added, or the table that had the location may be gone."""
        warehouse = self._warehouse
        with self._database.read() as connection:
            records = mirrors.unreserved(connection, warehouse, root)
        roots = [locations.resolve(location) for location in warehouse.roots]
        for record in records:
            is_free = False
            with suppress(CatalogError):
                table = self._reconciler.tables.metadata_file(warehouse, record).table
                with self._database.write() as connection:
                    warehouses.lock(connection, warehouse)
                    is_free = not mirrors.lookup(connection, record.id) or table_mirror.reserve_free(
                        connection, warehouse, record.id, table
                    )
            if not is_free:
                is_inside = reservations.covers_if_valid(roots, record.metadata_location.rsplit("/", 2)[0])
                self._report(record.name, _OVERLAPS if is_inside else _OUTSIDE)

    def _list_namespaces(self, parent: Identifier) -> list[Identifier]:
        with self._link.calling():
            return list(self._link.catalog.list_namespaces(parent))

    def _can_mirror(self, name: Identifier) -> bool:
        if not identifiers.is_valid(name):
            self._report(name, "Its name is empty, too long or too deep, or holds a control character.")
        elif identifiers.is_system(name):
            self._report(name, "Lakepact keeps this namespace for its own tables.")
        return identifiers.is_valid(name) and not identifiers.is_system(name)

    def _call(self, call: Callable[[], T]) -> T:
        for _ in range(_THROTTLED_ATTEMPTS if self._waits else 0):
            self._pause(self._link.take_turn())
            try:
                return call()
            except RateLimitedError as error:
                self._pause(error.retry_after)
        return call()

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise PollStoppedError

    def _report(self, name: Identifier, message: str) -> None:
        self.problems.append(PollProblem(format_name(name)[:1000], message))
