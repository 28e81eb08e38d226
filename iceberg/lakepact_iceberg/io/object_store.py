"""A file store in a bucket on S3 or a compatible service, ADLS or GCS."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO

from lakepact_common.errors import UnavailableError
from lakepact_common.iterables import chunks
from lakepact_iceberg.io import ambient_credentials, locations
from lakepact_iceberg.io.ranges import open_ranges
from lakepact_iceberg.io.stores import (
    MAX_READ_BYTES,
    PUBLIC,
    SECRET,
    FileInfo,
    MissingFileError,
    check_size,
    inside,
)

STALL_SECONDS = 5  # how long the storage may stay silent
MIN_UPLOAD_BYTES_PER_SECOND = 32 << 10
_PART_BYTES = 5 << 20  # the least that S3 allows
_PARTS_AT_ONCE = 2


class ObjectStore:
    """Reads its options on every use, so that a rotated secret takes effect without a restart."""

    is_remote = True

    def __init__(self, root: str, options: Callable[[], Mapping[str, str]]) -> None:
        self._root = locations.normalize(root)
        self._options = options
        self._connected: tuple[Mapping[str, str], dict[int, Any]] | None = None

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes:
        with self._store_for(location) as store:
            result = store.get(self._key(location))
            check_size(location, result.meta["size"], max_bytes)
            return bytes(result.bytes())

    def open(self, location: str) -> BinaryIO:
        key = self._key(location)

        def fetch(start: int, length: int) -> bytes:
            with self._store_for(location) as store:
                return bytes(store.get_range(key, start=start, length=length))

        with self._store_for(location) as store:
            return open_ranges(store.head(key)["size"], fetch)

    def write(self, location: str, content: bytes) -> None:
        try:
            with self._store_for(location, len(content)) as store:
                store.put(self._key(location), content, use_multipart=False)
        except MissingFileError:
            raise UnavailableError(f"Storage failed at {location}: the bucket does not exist") from None

    def upload(self, location: str, file: Path) -> None:
        with self._store_for(location, min(file.stat().st_size, _PARTS_AT_ONCE * _PART_BYTES)) as store:
            store.put(self._key(location), file, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)

    def prepare(self, folder: str) -> None:
        return

    def has_lost(self, location: str) -> bool:
        return False

    def delete(self, files: Iterable[str]) -> None:
        from obstore.store import S3Store

        keys = [self._key(location) for location in files]
        # The other stores fail a whole batch if one of its files is missing.
        batch_size = 1000 if isinstance(self._store(), S3Store) else 1
        for start in range(0, len(keys), batch_size):
            with suppress(MissingFileError), self._store_for(self._root) as store:
                store.delete(keys[start : start + batch_size] if batch_size > 1 else keys[start])

    def clear(self, folder: str) -> None:
        for page in chunks(self.list(folder)):
            self.delete(file.location for file in page)

    def list(self, folder: str) -> Iterator[FileInfo]:
        bucket = "/".join(self._root.split("/", 3)[:3])
        with self._store_for(folder) as store:
            for page in store.list(self._key(folder), chunk_size=1000):
                for entry in page:
                    yield FileInfo(
                        f"{bucket}/{entry['path']}", entry["size"], entry["last_modified"].timestamp()
                    )

    def _key(self, location: str) -> str:
        return inside(location, self._root).split("/", 3)[3]

    def _store(self, reply_seconds: int = STALL_SECONDS) -> Any:
        options = self._options()
        connected = self._connected
        if connected is None or connected[0] != options:
            ambient_credentials.check_credentials(options)
            connected = self._connected = (options, {})
        clients = connected[1]
        if reply_seconds not in clients:
            with ambient_credentials.hidden_from_obstore(options):
                clients[reply_seconds] = _build_obstore(self._root, options, reply_seconds)
        return clients[reply_seconds]

    @contextmanager
    def _store_for(self, location: str, upload_bytes: int = 0) -> Iterator[Any]:
        from obstore.exceptions import BaseError, NotFoundError

        try:
            yield self._store(_reply_seconds(upload_bytes))
        except (FileNotFoundError, NotFoundError):
            raise MissingFileError(location) from None
        except (BaseError, OSError) as error:
            reason = str(error).partition("\n\nDebug source")[0]
            for name, value in self._options().items():
                # A SAS token is a query string, which comes back in any order.
                for secret in value.split("&") if name in SECRET else ():
                    reason = reason.replace(secret, "***") if secret else reason
            reason = reason.partition("?")[0] if "sig=" in reason else reason
            raise UnavailableError(
                f"Storage failed at {location}: {' '.join(reason.split())[:400]}"
            ) from None


def _reply_seconds(upload_bytes: int) -> int:
    """Returns how long to wait for a reply. obstore counts the time that it takes to send the request.

    The limit is a setting of the whole client, so it goes up in steps that need only a few clients.
    """
    seconds = STALL_SECONDS
    while seconds * MIN_UPLOAD_BYTES_PER_SECOND < upload_bytes:
        seconds *= 2
    return seconds


def _build_obstore(root: str, options: Mapping[str, str], reply_seconds: int = STALL_SECONDS) -> Any:
    from obstore import store

    scheme, _, authority = root.split("/")[:3]
    names = PUBLIC | SECRET
    config: dict[str, Any] = {names[name]: value for name, value in options.items() if name in names}
    endpoint = config.get("endpoint") or config.get("base_url") or ""
    shared: dict[str, Any] = {
        "client_options": {
            "allow_http": endpoint.startswith("http:"),
            "connect_timeout": "2s",
            "read_timeout": timedelta(seconds=reply_seconds),
            "timeout": timedelta(seconds=reply_seconds + 600),  # the default of 30 s ends a slow download
        },
        "retry_config": {
            "max_retries": 3,
            "retry_timeout": timedelta(seconds=min(reply_seconds - 1, 240)),  # a signature lasts five minutes
            "backoff": {
                "init_backoff": timedelta(milliseconds=50),
                "max_backoff": timedelta(seconds=1),
                "base": 2,
            },
        },
    }
    if scheme == "s3:":
        path_style = options.get("s3.path-style-access", "true" if endpoint else "false").lower() == "true"
        config["virtual_hosted_style_request"] = not path_style
        if endpoint and not path_style:  # obstore then expects the bucket in the endpoint
            config["endpoint"] = endpoint.replace("://", f"://{authority}.", 1)
        return store.S3Store(authority, **config, **shared)
    if scheme == "gs:":
        if token := config.pop("bearer_token", None):  # a provider takes the place of every other source
            shared["credential_provider"] = lambda: {"token": token, "expires_at": None}
        return store.GCSStore(authority, **config, **shared)
    container, _, host = authority.partition("@")
    return store.AzureStore(container, **{"account_name": host.partition(".")[0], **config}, **shared)
