"""Connects each warehouse to its upstream catalog, and keeps a failing upstream from holding up anything else."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from lakepact_catalog.model.records import TableKind, TableRecord, Warehouse
from lakepact_catalog.upstream import options
from lakepact_catalog.upstream.catalogs import Pointer, PointerCatalog, UpstreamFeatures
from lakepact_catalog.upstream.options import UpstreamSettings
from lakepact_catalog.upstream.rest import RestUpstream
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import (
    BadRequestError,
    DamagedMetadataError,
    OutcomeUnknownError,
    RateLimitedError,
    UnavailableError,
)
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_iceberg.io.stores import FileReader, MissingFileError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

MAX_CALLS = 64  # that one process has under way to one upstream


@dataclass(frozen=True, slots=True)
class Fetched:
    """What an upstream holds under a name."""

    pointer: Pointer
    file: MetadataFile | None  # None if it is the file that the caller knows
    storage: Json | None = None

    def is_same_table(self, record: TableRecord) -> bool:
        return self.file is None or parse_table(self.file).uuid == record.uuid


def parse_table(file: MetadataFile) -> Table:
    try:
        _ = file.table.uuid, file.table.columns, file.table.main, file.table.metadata["location"]
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration):
        raise DamagedMetadataError(f"The metadata file {file.location} is damaged") from None
    return file.table


class UpstreamLink:
    def __init__(
        self, catalog: RestUpstream | PointerCatalog, settings: UpstreamSettings, store: FileReader
    ) -> None:
        self.catalog = catalog
        self.settings = settings
        self._store = store
        self._calls = threading.Semaphore(MAX_CALLS)
        self._throttled_until = 0.0
        self._hung_at = -math.inf
        self._lock = threading.Lock()
        self._next_turn = 0.0

    @property
    def features(self) -> UpstreamFeatures:
        with self.calling():
            return self.catalog.features

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Every call is made in this context. While the upstream has asked for a pause, none is sent."""
        started = time.monotonic()
        if started < self._throttled_until:
            seconds = math.ceil(self._throttled_until - started)
            raise RateLimitedError(
                "The upstream catalog is throttling requests. Try again in a moment.", seconds
            )
        if not self._calls.acquire(blocking=False):
            raise RateLimitedError("Too many requests are waiting for the upstream catalog", 1)
        try:
            yield
        except RateLimitedError as error:
            self._throttled_until = time.monotonic() + error.retry_after
            raise
        except (UnavailableError, OutcomeUnknownError):
            if time.monotonic() - started > self.settings.timeout / 2:
                self._hung_at = time.monotonic()
            raise
        else:
            self._hung_at = -math.inf
        finally:
            self._calls.release()

    def take_turn(self) -> float:
        """Returns how long a poll must wait before its next call, to keep to the rate limit."""
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + 1 / self.settings.rate_limit
        return turn - now

    def check_responsive(self) -> None:
        """For callers whose threads serve every warehouse, and so must not wait for an upstream that hangs."""
        if time.monotonic() < self._hung_at + 3 * self.settings.timeout:
            raise UnavailableError("The upstream catalog does not answer")

    def fetch(self, name: Identifier, kind: TableKind | None, known_location: str = "") -> Fetched | None:
        """Without `kind`, this finds a table or a view alike."""
        if isinstance(self.catalog, RestUpstream):
            with self.calling():
                return _fetch_rest(self.catalog, name, kind, known_location)
        with self.calling():
            pointer = self.catalog.load_pointer(name)
        if pointer is None:
            return None
        is_known = pointer.metadata_location == known_location
        return Fetched(pointer, None if is_known else self._read(pointer.metadata_location))

    def fetch_with_storage(self, name: Identifier, wants_credentials: bool) -> Fetched | None:
        """Fetches a table of a REST catalog, with whatever access to its files that catalog gives."""
        assert isinstance(self.catalog, RestUpstream)
        with self.calling():
            table = self.catalog.load(name, "table", wants_credentials)
        return (
            Fetched(Pointer(name, "table", table.file.location), table.file, table.storage) if table else None
        )

    def _read(self, location: str) -> MetadataFile:
        try:
            return MetadataFile.read(location, self._store.read(location))
        except MissingFileError:
            raise DamagedMetadataError(
                f"The upstream catalog points to {location}, which does not exist"
            ) from None
        except BadRequestError as error:
            raise DamagedMetadataError(
                f"The table's metadata cannot be read: {error}. "
                "If it lies under another root, add that to the warehouse's option extra-locations."
            ) from None


def _fetch_rest(
    catalog: RestUpstream, name: Identifier, kind: TableKind | None, known: str
) -> Fetched | None:
    if kind and known:
        location = catalog.metadata_location(name, kind)
        if location in (None, known):
            return Fetched(Pointer(name, kind, known), None) if location else None
    for candidate in catalog.kinds:
        if kind in (None, candidate) and (table := catalog.load(name, candidate)):
            return Fetched(Pointer(name, candidate, table.file.location), table.file)
    return None


class UpstreamLinks:
    """Reads the options on every use, so that a rotated secret takes effect without a restart."""

    def __init__(self, cipher: SecretCipher) -> None:
        self._cipher = cipher
        self._lock = threading.Lock()
        self._links: dict[str, tuple[object, UpstreamLink]] = {}

    def of(self, warehouse: Warehouse) -> UpstreamLink:
        identity = (warehouse.options, options.decrypt(warehouse.options, self._cipher))
        with self._lock:
            made_for, link = self._links.get(warehouse.id, (None, None))
            if link is None or made_for != identity:
                # The old one may be in use, and is left to the garbage collector.
                link = self.connect(warehouse)
                self._links[warehouse.id] = (identity, link)
        return link

    def connect(self, warehouse: Warehouse) -> UpstreamLink:
        """Returns a link that is not shared. It opens no connection yet."""
        settings = UpstreamSettings.of(warehouse.options)
        own = options.decrypt(warehouse.options, self._cipher) | {"timeout": str(settings.timeout)}
        return UpstreamLink(_catalog(warehouse.upstream, own), settings, warehouse.store)

    def forget(self, warehouse: Warehouse) -> None:
        with self._lock:
            _, link = self._links.pop(warehouse.id, (None, None))
        if link:
            link.catalog.close()


def _catalog(kind: str, own_options: Mapping[str, str]) -> RestUpstream | PointerCatalog:
    """Each client is imported only if it is used, to keep the server's start quick."""
    if kind == "glue":
        from lakepact_catalog.upstream.glue import GlueUpstream

        return GlueUpstream(own_options)
    if kind == "hive":
        from lakepact_catalog.upstream.hive import HiveUpstream

        return HiveUpstream(own_options)
    if kind == "sql":
        from lakepact_catalog.upstream.sql import SqlUpstream

        return SqlUpstream(own_options)
    return RestUpstream(own_options)
