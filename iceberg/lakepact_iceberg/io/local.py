"""A file store in a local directory."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileInfo, MissingFileError, check_size, inside


class LocalStore:
    """Syncs every write, so that a committed pointer never names a lost file. obstore's local store does not sync."""

    is_remote = False

    def __init__(self, root: str) -> None:
        self._root = locations.resolve(root)
        self._root_path = Path(locations.to_path(self._root))

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        with self.open(location) as file, self._translate_errors(location):
            check_size(location, os.fstat(file.fileno()).st_size, max_bytes)
            return file.read()

    def open(self, location: str) -> BinaryIO:
        path = self._path(location)
        with self._translate_errors(location):
            if path.is_file():  # opening a pipe would never return
                return path.open("rb")
            self._root_path.stat()  # a volume that is not mounted is an outage, not a missing file
        raise MissingFileError(location)

    def write(self, location: str, content: bytes) -> None:
        self._save(location, [content])

    def upload(self, location: str, file: Path) -> None:
        with file.open("rb") as source:
            self._save(location, iter(lambda: source.read(1 << 20), b""))

    def _save(self, location: str, chunks: Iterable[bytes]) -> None:
        path = self._path(location)
        with self._translate_errors(location):
            self._make_directories(path.parent)
            with path.open("xb", buffering=0) as file:
                for chunk in chunks:
                    view = memoryview(chunk)
                    while view:
                        view = view[file.write(view) :]
                os.fsync(file.fileno())
            _sync_directory(path.parent)

    def prepare(self, folder: str) -> None:
        with self._translate_errors(folder):
            self._make_directories(self._path(folder))

    def has_lost(self, location: str) -> bool:
        return not os.access(locations.to_path(locations.normalize(location)), os.F_OK) and any(
            self._list_root()
        )

    def _list_root(self) -> Iterator[Path]:
        """Lists the root. An empty root means that the volume is not mounted."""
        with self._translate_errors(self._root):
            yield from self._root_path.iterdir()

    def delete(self, files: Iterable[str]) -> None:
        for location in files:
            with self._translate_errors(location):
                self._path(location).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        with self._translate_errors(folder), suppress(FileNotFoundError):
            shutil.rmtree(self._path(folder))

    def list(self, folder: str) -> Iterator[FileInfo]:
        with self._translate_errors(folder):
            for parent, _, names in os.walk(self._path(folder)):
                for name in names:
                    with suppress(FileNotFoundError):
                        status = Path(parent, name).lstat()
                        yield FileInfo(
                            f"{locations.from_path(parent)}/{name}", status.st_size, status.st_mtime
                        )

    def _path(self, location: str) -> Path:
        return Path(locations.to_path(inside(location, self._root)))

    def _make_directories(self, folder: Path) -> None:
        if not folder.is_dir():
            if folder == self._root_path:
                raise FileNotFoundError(errno.ENOENT, "the warehouse's folder is gone")
            self._make_directories(folder.parent)
            folder.mkdir(exist_ok=True)
            _sync_directory(folder.parent)

    @contextmanager
    def _translate_errors(self, location: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_bad_path = (
                isinstance(error, FileExistsError | NotADirectoryError) or error.errno == errno.ENAMETOOLONG
            )
            error_class = BadRequestError if is_bad_path and self._root_path.is_dir() else UnavailableError
            raise error_class(f"Storage failed at {location}: {error.strerror}") from error


def _sync_directory(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
