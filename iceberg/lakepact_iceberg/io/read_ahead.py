"""Fetches the files that a loop is about to read at the same time, within one memory limit for the process."""

import io
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import BinaryIO, Protocol, TypeVar

from lakepact_common import threads
from lakepact_common.errors import BadRequestError
from lakepact_iceberg.io.ranges import open_ranges
from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileReader

MAX_BYTES = 128 << 20  # that the process holds of files which have yet to be read
WINDOW = 64  # how many files one loop looks ahead
SMALL_FILE_BYTES = 4 << 20  # up to this size, one request for the whole file beats three for parts of it

T = TypeVar("T")
# Finds the start and the length of each part of a large file that will be read. It must not raise for a damaged file.
FindParts = Callable[[BinaryIO], Iterable[tuple[int, int]]]


class ListedFile(Protocol):
    """A file that a manifest or a manifest list names. Its size is only the writer's claim."""

    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...


class _Memory:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may close a loop while the lock is held
        self.reserved = 0

    def reserve(self, size: int) -> bool:
        with self._lock:
            has_room = self.reserved + size <= MAX_BYTES
            self.reserved += size if has_room else 0
            return has_room

    def release(self, size: int) -> None:
        with self._lock:
            self.reserved -= size


memory = _Memory()


class ReadAhead:
    """A file reader for one thread. Without free memory or threads, it reads each file when it is asked to."""

    def __init__(self, store: FileReader) -> None:
        self._store = store
        self.is_remote = store.is_remote
        self._current: dict[str, _Fetch] = {}

    def each(
        self,
        items: Iterable[T],
        file_of: Callable[[T], ListedFile | None],
        find_parts: FindParts | None = None,
    ) -> Iterator[T]:
        """Yields the items. While an item is the current one, reading its file takes what was fetched ahead.

        `file_of` returns None for an item whose file will not be read.
        """
        if not self.is_remote:
            yield from items
            return
        remaining = iter(items)
        window: deque[tuple[T, _Fetch | None]] = deque()
        failure = None
        try:
            while True:
                try:
                    for item in islice(remaining, WINDOW - len(window)):
                        file = file_of(item)
                        window.append((item, _Fetch(self._store, file, find_parts) if file else None))
                except Exception as error:  # the caller may stop before it would have met this error
                    failure = error
                    remaining = iter(())
                if not window:
                    break
                for _, fetch in islice(window, 1, None):
                    if fetch and not fetch.start():
                        break
                item, fetch = window[0]
                if fetch:
                    self._current[fetch.path] = fetch
                yield item
                self._finish(window.popleft()[1])
        finally:
            for _, fetch in window:
                self._finish(fetch)
        if failure:
            raise failure

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        fetched = self._fetched(location)
        return fetched if isinstance(fetched, bytes) else self._store.read(location, max_bytes)

    def open(self, location: str) -> BinaryIO:
        fetched = self._fetched(location)
        return fetched.open() if isinstance(fetched, _Parts) else self._store.open(location)

    def open_listed(self, file: ListedFile) -> BinaryIO:
        """Like `open`, but a small remote file takes one request."""
        if self.is_remote and file.size <= SMALL_FILE_BYTES:
            with suppress(BadRequestError):  # it is larger than its writer says
                return io.BytesIO(self.read(file.path, SMALL_FILE_BYTES))
        return self.open(file.path)

    def _fetched(self, location: str) -> "bytes | _Parts | None":
        return self._current[location].result() if location in self._current else None

    def _finish(self, fetch: "_Fetch | None") -> None:
        if fetch:
            self._current.pop(fetch.path, None)
            fetch.release()


class _Fetch:
    def __init__(self, store: FileReader, file: ListedFile, find_parts: FindParts | None) -> None:
        self.path = file.path
        self._future: Future[bytes | _Parts] | None = None
        self._size = max(0, file.size)
        self._call: Callable[[], bytes | _Parts] = partial(store.read, file.path, self._size)
        if find_parts and file.size > SMALL_FILE_BYTES:
            self._size = SMALL_FILE_BYTES
            self._call = partial(_Parts, store, file.path, find_parts)

    def start(self) -> bool:
        """Returns False if there is no memory for the file."""
        if self._future is None and memory.reserve(self._size):
            self._future = threads.start(self._call)
        return self._future is not None

    def result(self) -> "bytes | _Parts | None":
        if self._future is None or self._future.cancel():
            return None
        try:
            return self._future.result()
        except BadRequestError:  # it may only be larger than its writer says
            return None
        except Exception:
            self.release()  # the future holds the error, whose traceback would keep the loop and its memory alive
            raise

    def release(self) -> None:
        if future := self._future:
            self._future = None
            future.cancel()
            future.add_done_callback(lambda _: memory.release(self._size))


class _Parts:
    """The first few megabytes that will be read of a large file. The rest is read when it is needed."""

    def __init__(self, store: FileReader, location: str, find_parts: FindParts) -> None:
        self._source = store.open(location)
        self._size = self._source.seek(0, io.SEEK_END)
        self._parts: list[tuple[int, bytes]] = []
        self._room = SMALL_FILE_BYTES
        for start, length in find_parts(self.open()):
            if not 0 <= start < start + length <= self._size or length > self._room:
                break
            self._read(start, length)
        self._room = 0

    def open(self) -> BinaryIO:
        return open_ranges(self._size, self._read)

    def _read(self, start: int, length: int) -> bytes:
        for offset, part in self._parts:
            if offset <= start and start + length <= offset + len(part):
                return part[start - offset : start - offset + length]
        self._source.seek(start)
        content = self._source.read(length)
        if length <= self._room:
            self._room -= length
            self._parts.append((start, content))
        return content
