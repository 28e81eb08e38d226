"""Normalizes and compares storage locations."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from urllib.parse import unquote

from lakepact_common.errors import BadRequestError

MAX_BYTES = 2000

_IS_WINDOWS = sys.platform == "win32"
# People and engines write C:\lake, /C:/lake, file:/C:/lake, file://C:/lake and file:///C:/lake.
_DRIVE_PATH = re.compile(r"(?:file:/{0,3}|/)?([a-z]):([/\\].*)", re.IGNORECASE | re.DOTALL)
_ON_DRIVE = re.compile(r"file:///[A-Z]:(/|$)")
_SCHEMES = {"s3": "s3", "s3a": "s3", "s3n": "s3", "gs": "gs", "gcs": "gs", "abfs": "abfss", "abfss": "abfss"}
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?(/.*)?", re.DOTALL)
_SCHEME_AND_AUTHORITY = re.compile("^[A-Za-z][A-Za-z0-9+.-]*:(//[^/]*)?")
# Engines disagree on whether to percent-decode a location, so `..` is refused in both forms.
_AMBIGUOUS = re.compile(r"[\x00-\x1f\x7f\\?#]|//|(?:/|%2f|%5c)(?:\.|%2e){1,2}(?:/|%2f|%5c|$)", re.IGNORECASE)
_HDFS_AUTHORITY = re.compile(r"[A-Za-z0-9._-]+(?::([1-9][0-9]{0,4}))?")
# These give a second path to a file that already has one.
_HDFS_ALIAS = re.compile(r"^/\.reserved(/|$)|/\.snapshot(/|$)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def normalize(location: str) -> str:
    """Returns `scheme://authority/path`, with one spelling for each scheme and no trailing slash."""
    if _IS_WINDOWS and (drive := _DRIVE_PATH.fullmatch(location)):
        location = f"file:///{drive[1].upper()}:" + drive[2].replace("\\", "/")
    match = _URI.fullmatch(f"file://{location}" if location.startswith("/") else location)
    if not match or len(location.encode()) > MAX_BYTES:
        raise BadRequestError(f"{location[:200]!r} is not an absolute location of at most {MAX_BYTES} bytes")
    scheme = match[1].lower()
    authority = (match[2] or "").lower()
    path = (match[3] or "").rstrip("/")
    if _AMBIGUOUS.search(path):
        raise BadRequestError(f"Location {location!r} cannot hold '.' or '..' steps, '//', '\\', '?' or '#'")
    if scheme == "file" and authority in ("", "localhost") and path:
        return f"file://{path}"
    if scheme == "hdfs":
        return _on_hdfs(match[2] or "", path)
    if scheme not in _SCHEMES or not re.fullmatch(r"[a-z0-9._-]+(@[a-z0-9.-]+)?", authority):
        raise BadRequestError(
            "A location starts with file:///, s3://BUCKET, gs://BUCKET, abfss://CONTAINER@HOST or hdfs://HOST:PORT"
        )
    return f"{_SCHEMES[scheme]}://{authority}{path}"


def _on_hdfs(authority: str, path: str) -> str:
    """The authority stays as it is. Without a port it may be a name service, whose case matters to Hadoop."""
    if not is_hdfs_authority(authority) or not path:
        raise BadRequestError(
            "A location on HDFS is hdfs://HOST:PORT/PATH or hdfs://NAME_SERVICE/PATH, with no user in it"
        )
    if ":" in path or _HDFS_ALIAS.search(path):
        raise BadRequestError(f"The HDFS path {path!r} cannot hold ':', '.reserved' or '.snapshot'")
    return f"hdfs://{authority}{path}"


def is_hdfs_authority(text: str) -> bool:
    match = _HDFS_AUTHORITY.fullmatch(text)
    return match is not None and int(match[1] or 0) <= 65535


def is_on_hdfs(location: str) -> bool:
    """The location must be normalized."""
    return location.startswith("hdfs://")


def resolve(location: str) -> str:
    """Normalizes a location, and follows symbolic links."""
    location = normalize(location)
    return from_path(os.path.realpath(to_path(location))) if location.startswith("file://") else location


def from_path(path: PurePath | str) -> str:
    """Returns the location of an absolute local path. It is not percent-encoded, because engines do not decode it."""
    if not _IS_WINDOWS:
        return f"file://{path}"
    if not _DRIVE_PATH.fullmatch(str(path)):
        raise BadRequestError(f"{path} is not on a local drive. A warehouse cannot be on a network share.")
    return "file:///" + str(path).replace("\\", "/")


def to_path(location: str) -> str:
    """Returns the local path of a normalized `file://` location."""
    if _IS_WINDOWS and is_on_drive(location):
        drive, _, rest = location.removeprefix("file:///").partition("/")
        return f"{drive}/{rest}"  # without the slash, `C:` would be that drive's working directory
    return location.removeprefix("file://")


def is_on_drive(location: str) -> bool:
    """Returns True if a normalized location starts with a Windows drive letter."""
    return _ON_DRIVE.match(location) is not None


def spellings(files: Iterable[str]) -> set[str]:
    """Returns forms of the files' paths under which two names for the same file are equal.

    The scheme and authority are dropped, because a difference in them could get a live file deleted as an orphan.
    """
    paths = set()
    for file in files:
        forms = [file]
        with suppress(BadRequestError):
            forms.append(resolve(file))
        paths |= {re.sub("//+", "/", unquote(_SCHEME_AND_AUTHORITY.sub("", form))) for form in forms}
    return paths


def is_within(location: str, folder: str) -> bool:
    """Both arguments must be normalized. A folder is not within itself."""
    return location.startswith(f"{folder}/")


def overlap(one: str, other: str) -> bool:
    """Only paths count on HDFS, because one cluster answers to many host names, ports and name services."""
    if is_on_hdfs(one) and is_on_hdfs(other):
        one, other = _SCHEME_AND_AUTHORITY.sub("", one), _SCHEME_AND_AUTHORITY.sub("", other)
    return one == other or is_within(one, other) or is_within(other, one)


def ancestors(location: str) -> list[str]:
    parts = location.split("/")
    return ["/".join(parts[:length]) for length in range(3, len(parts))]


def slug(name: str) -> str:
    """Converts a name to a path segment that no store or engine would escape."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:48]
