"""A file store with several roots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from lakepact_iceberg.io import locations
from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileInfo, FileStore


class RoutingStore:
    """Passes each location to the store of its root. The roots are of one kind, and do not overlap."""

    def __init__(self, stores_by_root: Mapping[str, FileStore]) -> None:
        self._stores = {locations.resolve(root): store for root, store in stores_by_root.items()}
        self._first = next(iter(stores_by_root.values()))
        self.is_remote = self._first.is_remote

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        return self._store_for(location).read(location, max_bytes)

    def open(self, location: str) -> BinaryIO:
        return self._store_for(location).open(location)

    def write(self, location: str, content: bytes) -> None:
        self._store_for(location).write(location, content)

    def upload(self, location: str, file: Path) -> None:
        self._store_for(location).upload(location, file)

    def prepare(self, folder: str) -> None:
        self._store_for(folder).prepare(folder)

    def has_lost(self, location: str) -> bool:
        return self._store_for(location).has_lost(location)

    def delete(self, files: Iterable[str]) -> None:
        files_by_store = defaultdict(list)
        for location in files:
            files_by_store[self._store_for(location)].append(location)
        for store, batch in files_by_store.items():
            store.delete(batch)

    def clear(self, folder: str) -> None:
        self._store_for(folder).clear(folder)

    def list(self, folder: str) -> Iterator[FileInfo]:
        return self._store_for(folder).list(folder)

    def _store_for(self, location: str) -> FileStore:
        """A location outside every root goes to the first store, which refuses it."""
        for folder in locations.ancestors(locations.resolve(location)):
            if folder in self._stores:
                return self._stores[folder]
        return self._first
