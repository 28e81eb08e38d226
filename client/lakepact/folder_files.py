"""Reads the files of a folder, and builds the request that sends them to a server."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lakepact import folder_names
from lakepact.errors import LakepactError
from lakepact_common.yaml_nodes import MAX_BYTES, DocumentError, decode, load, normalize_key

MAX_FILES = 5000
MAX_FOLDER_BYTES = 10 << 20  # as JSON, it still fits in a request

_SUFFIXES = (".yaml", ".yml", ".odcs.json")


@dataclass
class FolderFiles:
    path: Path
    is_directory: bool
    sources: dict[str, str] = field(default_factory=dict)
    unreadable: list[tuple[str, DocumentError]] = field(default_factory=list)

    def add(self, file: Path, content: bytes) -> None:
        name = os.fsencode(file.as_posix()).decode(errors="replace")
        try:
            self.sources[name] = decode(content)
        except DocumentError as error:
            self.unreadable.append((name, error))

    def request(self, namespace: str | None, prune: bool) -> dict[str, Any]:
        """A folder that was read only in part is never sent, because pruning would end the rest."""
        if self.unreadable:
            lines = (
                f"{file}:{error.line}: error: {error.message}. {error.suggestion}".rstrip()
                for file, error in self.unreadable
            )
            raise LakepactError("\n".join(lines))
        return {
            "files": [{"path": path, "source": source} for path, source in self.sources.items()],
            "variables": {name: os.environ[name] for name in self._variables() if name in os.environ},
            "folder": asdict(folder_names.of(self.path)) if self.is_directory else None,
            "namespace": namespace,
            "prune": prune,
        }

    def _variables(self) -> Iterator[str]:
        """Yields the variables that the server substitutes. Those in comments and contracts stay on this machine."""
        for source in self.sources.values():
            with suppress(DocumentError):  # the server reports it
                for root in load(source) if "${" in source else ():
                    if normalize_key(root["kind"].word()) in ("signature", "subscription", "trigger"):
                        yield from (name for name, _ in root.variables())


def read(path: Path) -> FolderFiles:
    """Reads a file, or a directory and all of its subdirectories."""
    folder = FolderFiles(path, path.is_dir())
    size = 0
    try:
        for count, file in enumerate(find(path) if folder.is_directory else [path], 1):
            with file.open("rb") as source:
                content = source.read(MAX_BYTES + 1)
            size += len(content)
            if count > MAX_FILES or size > MAX_FOLDER_BYTES:
                limit = f"{MAX_FILES:,} files or {MAX_FOLDER_BYTES >> 20} MiB"
                raise LakepactError(f"{path} holds more than {limit}. Split it.")
            folder.add(file, content)
    except OSError as error:
        raise LakepactError(f"{error.filename}: {error.strerror}") from None
    return folder


def find(directory: Path) -> Iterator[Path]:
    """Yields the files that a folder consists of, in a fixed order. Hidden files and directories are left out."""
    seen: set[str] = set()
    is_empty = True
    for file in _walk(directory, seen):
        is_empty = False
        yield file
    if is_empty:
        raise LakepactError(f"{directory} holds no .yaml, .yml or .odcs.json file.")


def _walk(directory: Path, seen: set[str]) -> Iterator[Path]:
    """Follows links, but never to the same place twice."""
    seen.add(os.path.realpath(directory))
    for entry in sorted(directory.iterdir()):
        if entry.name.startswith(".") or (target := os.path.realpath(entry)) in seen:
            continue
        if entry.is_symlink():
            entry.stat()  # a broken link may have stood for files, so it is an error
        if entry.is_dir():
            if (entry / folder_names.NAME_FILE).is_file():
                raise LakepactError(
                    f"{entry} is a folder of its own, because it has a {folder_names.NAME_FILE} file. "
                    "Pass each folder separately."
                )
            yield from _walk(entry, seen)
        elif entry.name.lower().endswith(_SUFFIXES) and entry.is_file():
            seen.add(target)
            yield entry
