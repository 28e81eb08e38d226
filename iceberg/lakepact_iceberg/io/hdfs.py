"""A file store in a directory on HDFS."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from lakepact_common.errors import UnavailableError
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.hdfs_connection import HdfsConnection
from lakepact_iceberg.io.ranges import FetchRange, open_ranges
from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileInfo, MissingFileError, check_size, inside

if TYPE_CHECKING:
    from hdfs_native import Client, FileStatus

_SYNC_BYTES = 16 << 20  # a sync covers only the current block, and this divides the usual block sizes
_PAGE_ENTRIES = 1000


class HdfsStore:
    """Never overwrites a file, and has the DataNodes sync every write to disk."""

    is_remote = True

    def __init__(self, root: str, options: Callable[[], Mapping[str, str]]) -> None:
        self._root = locations.normalize(root)
        authority = self._root.split("/")[2]
        self._cluster = f"hdfs://{authority}"
        self._call = HdfsConnection(authority, options).call

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        size, fetch = self._open(location)
        check_size(location, size, max_bytes)
        return fetch(0, size)

    def open(self, location: str) -> BinaryIO:
        return open_ranges(*self._open(location))

    def _open(self, location: str) -> tuple[int, FetchRange]:
        path = self._path(location)
        reader = self._call(location, lambda client: client.read(path))

        def fetch(start: int, length: int) -> bytes:
            content = self._call(location, lambda _: reader.read_range(start, length), length)
            if len(content) != length:
                raise UnavailableError(f"Storage failed at {location}: a part of the file is missing")
            return content

        return reader.size, fetch

    def write(self, location: str, content: bytes) -> None:
        self._save(location, BytesIO(content), len(content))

    def upload(self, location: str, file: Path) -> None:
        with file.open("rb") as source:
            self._save(location, source, file.stat().st_size)

    def _save(self, location: str, source: BinaryIO, size: int) -> None:
        path = self._path(location)

        def save(client: "Client") -> None:
            with client.create(path) as file:
                while chunk := source.read(_SYNC_BYTES):
                    file.write(chunk)
                    with suppress(NotImplementedError):  # HDFS cannot sync an erasure-coded file
                        file.hsync()

        try:
            self._call(location, save, size)
        except MissingFileError:
            raise UnavailableError(f"Storage failed at {location}: it was deleted during the write") from None

    def prepare(self, folder: str) -> None:
        """A write creates its directories. They then inherit their permissions, which engines need to write there."""

    def has_lost(self, location: str) -> bool:
        return False

    def delete(self, files: Iterable[str]) -> None:
        for location in files:
            self._delete(location, recursive=False)

    def clear(self, folder: str) -> None:
        self._delete(folder, recursive=True)

    def _delete(self, location: str, recursive: bool) -> None:
        path = self._path(location)
        self._call(location, lambda client: client.delete(path, recursive))

    def list(self, folder: str) -> Iterator[FileInfo]:
        directories = [self._path(folder)]
        while directories:
            directory = directories.pop()
            for entry in self._entries(directory):
                if entry.isdir:
                    directories.append(entry.path)
                elif entry.path != directory:  # the listing of a file is that file
                    yield FileInfo(self._cluster + entry.path, entry.length, entry.modification_time / 1000)

    def _entries(self, directory: str) -> Iterator["FileStatus"]:
        location = self._cluster + directory
        with suppress(MissingFileError):
            entries = self._call(location, lambda client: client.list_status(directory))
            while page := self._call(location, lambda _: tuple(islice(entries, _PAGE_ENTRIES))):
                yield from page

    def _path(self, location: str) -> str:
        return inside(location, self._root).removeprefix(self._cluster)
