"""Keeps the contents of files that never change, such as manifests, so that a repeat makes no request."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO

from cachetools import LRUCache

from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileReader

_ENTRY_BYTES = 500  # the key, and Python's overhead


class FileCache:
    def __init__(self, max_bytes: int) -> None:
        self._lock = threading.Lock()
        self._files: LRUCache[tuple[str, str], bytes] = LRUCache(
            max_bytes, lambda file: _ENTRY_BYTES + len(file)
        )

    def get(self, key: tuple[str, str]) -> bytes | None:
        with self._lock:
            return self._files.get(key)

    def put(self, key: tuple[str, str], content: bytes) -> None:
        # One file must not push out all the others.
        if _ENTRY_BYTES + len(content) <= self._files.maxsize / 4:
            with self._lock:
                self._files[key] = content


@dataclass(frozen=True, slots=True)
class CachingReader:
    store: FileReader
    cache: FileCache
    table_id: str  # a file that was read for one table is not given to another, which may lack the right

    @property
    def is_remote(self) -> bool:
        return self.store.is_remote

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        key = (self.table_id, location)
        if (content := self.cache.get(key)) is None:
            content = self.store.read(location, max_bytes)
            self.cache.put(key, content)
        return content

    def open(self, location: str) -> BinaryIO:
        return self.store.open(location)


@dataclass(frozen=True, slots=True)
class OverlayReader:
    """Reads some files from memory, where they may be before they are written."""

    store: FileReader
    files: Mapping[str, bytes]

    @property
    def is_remote(self) -> bool:
        return self.store.is_remote

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        return self.files[location] if location in self.files else self.store.read(location, max_bytes)

    def open(self, location: str) -> BinaryIO:
        return self.store.open(location)
