"""Keeps what checks have learned of a table's files. Keys name their content, so nothing here goes stale."""

import hashlib
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from cachetools import TTLCache

from lakepact_common.durations import DAY
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.from_statistics import Range
from lakepact_contracts.model import Threshold
from lakepact_iceberg.manifest.manifests import ContentFile, Manifest
from lakepact_iceberg.metadata.table import Table

# Raise it with any change to what a value rule counts, so that stored counts are made again.
COUNTS_VERSION = 1
# Counts are stored in batches, once they stand for this much reading: 1 for each file, and 1 for each MiB.
SAVE_COST = 16
_MAX_ENTRIES = 100_000

T = TypeVar("T")


class CountStore(Protocol):
    """Keeps counts across restarts, for all servers. A count that it loses is made again."""

    def load(self, keys: Collection[str]) -> dict[str, Range]: ...

    def save(self, counts: Mapping[str, Range]) -> None: ...


class CheckCache:
    def __init__(self, store: CountStore | None = None) -> None:
        self.store = store
        self._lock = threading.Lock()
        # A count that is in use is loaded again each day, which tells the store to keep it.
        self._entries: TTLCache[object, Any] = TTLCache(
            _MAX_ENTRIES,
            DAY,
            getsizeof=lambda item: min(_MAX_ENTRIES, 1 + len(item)) if isinstance(item, list) else 1,
        )
        self._unsaved: dict[str, Range] = {}
        self._unsaved_cost = 0

    def get_or_compute(self, key: object, compute: Callable[[], T]) -> T:
        value: T | None = self.get(key)
        if value is None:
            value = compute()
            self.put(key, value)
        return value

    def get(self, key: object) -> Any:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: object, value: object) -> None:
        with self._lock:
            self._entries[key] = value

    def save(self, counts: Mapping[str, Range], cost: int) -> None:
        with self._lock:
            self._unsaved |= counts
            self._unsaved_cost += cost
            if self._unsaved_cost < SAVE_COST:
                return
            batch = self._unsaved
            self._unsaved = {}
            self._unsaved_cost = 0
        if self.store:
            self.store.save(batch)


@dataclass(frozen=True, slots=True)
class CountKey:
    file: object  # a manifest, or a data file with its deletes. Its `repr` is the same in every process.
    bound: BoundPromise | None  # None for the count of rows

    @classmethod
    def of_file(cls, file: ContentFile, deletes: list[ContentFile], bound: BoundPromise | None) -> "CountKey":
        delete_keys = sorted((delete_file.content_key for delete_file in deletes), key=repr)
        return cls((file.content_key, tuple(delete_keys)), bound)

    @classmethod
    def of_manifest(cls, manifest: Manifest, bound: BoundPromise | None) -> "CountKey":
        return cls(manifest.content_key, bound)


class KnownCounts:
    """The counts for the files of one table, as one check finds and adds to them."""

    def __init__(self, cache: CheckCache, table: Table, is_stored: bool) -> None:
        self._cache = cache
        self._table = table
        self._store = cache.store if is_stored else None
        self._new: dict[CountKey, Range] = {}
        self._cost = 0
        self._prefixes: dict[BoundPromise | None, str] = {}

    def get(self, key: CountKey) -> Range | None:
        known: Range | None = self._cache.get(key)
        return known

    def put(self, key: CountKey, counted: Range, bytes_read: int = 0) -> None:
        if self.get(key) != counted:
            self._cache.put(key, counted)
            self._new[key] = counted
            self._cost += 1 + (max(0, bytes_read) >> 20)

    def load(self, keys: Iterable[CountKey]) -> None:
        """Adds what the store has. Another process may have narrowed a range that is known here."""
        by_digest = {self._digest(key): key for key in keys} if self._store else {}
        if self._store and by_digest:
            for digest, (low, high) in self._store.load(by_digest).items():
                known = self.get(by_digest[digest])
                if known is None or high - low < known[1] - known[0]:
                    self._cache.put(by_digest[digest], (low, high))

    def save(self) -> None:
        if self._store and self._new:
            self._cache.save({self._digest(key): counted for key, counted in self._new.items()}, self._cost)

    def _digest(self, key: CountKey) -> str:
        bound = key.bound
        if bound not in self._prefixes:
            rule = bound and (
                replace(bound.promise, limit=Threshold()),  # a count does not depend on its limit
                bound.path,
                list(map(sorted, bound.mapped_names)),
            )
            # No two tables share a location, so a writer cannot give counts to another's table.
            self._prefixes[bound] = repr((COUNTS_VERSION, self._table.metadata["location"], rule))
        return hashlib.blake2b(f"{self._prefixes[bound]} {key.file!r}".encode(), digest_size=16).hexdigest()
