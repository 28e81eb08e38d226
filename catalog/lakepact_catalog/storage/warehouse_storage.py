"""Connects to a warehouse's storage, and checks that it works."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.storage import s3_signer, vending
from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.hdfs import HdfsStore
from lakepact_iceberg.io.local import LocalStore
from lakepact_iceberg.io.object_store import ObjectStore
from lakepact_iceberg.io.routing_store import RoutingStore
from lakepact_iceberg.io.stores import FileStore, MissingFileError


def connect(root: str, options: Callable[[], Mapping[str, str]]) -> FileStore:
    normalized = locations.normalize(root)
    if normalized.startswith("file:"):
        return LocalStore(root)
    return HdfsStore(root, options) if locations.is_on_hdfs(normalized) else ObjectStore(root, options)


def connect_all(roots: Sequence[str], options: Callable[[], Mapping[str, str]]) -> FileStore:
    if len(roots) == 1:
        return connect(roots[0], options)
    return RoutingStore({root: connect(root, options) for root in roots})


def prepare(location: str) -> str:
    """Creates the directory of a local warehouse, and returns the location in normal form."""
    location = locations.normalize(location)
    if location.startswith("file://"):
        try:
            Path(locations.to_path(location)).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadRequestError(f"Cannot create the directory {location}: {error.strerror}") from None
    return location


def probe(warehouse: Warehouse, roots: Iterable[str] | None = None) -> None:
    """Probes some of the warehouse's roots, or all of them."""
    for root in warehouse.roots if roots is None else roots:
        _probe_root(warehouse, root)


def _probe_root(warehouse: Warehouse, root: str) -> None:
    """Writes, reads and deletes a file, and checks that the warehouse's kind of delegation is safe to use."""
    file = f"{root}/lakepact-check-{uuid.uuid4()}"
    content = b"Lakepact checked this storage."
    try:
        warehouse.store.write(file, content)
        is_intact = warehouse.store.read(file) == content
        options = warehouse.decrypted_options()
        signs = warehouse.delegation == "signing"
        vends = warehouse.delegation == "credentials" or (
            signs and s3_signer.uses_scoped_credentials(options)
        )
        is_unsafe = signs and not vends and s3_signer.takes_unsigned_headers(options, file)
        warehouse.store.delete([file, f"{file}-copy"] if is_unsafe else [file])
    except (UnavailableError, MissingFileError) as error:
        raise BadRequestError(f"The storage did not pass a write, a read and a delete. {error}") from None
    if not is_intact:
        raise BadRequestError("The storage returned different content from what was written")
    if is_unsafe:
        raise BadRequestError(
            "This storage obeys unsigned headers, so signing cannot confine a writer. Set s3.sts-endpoint."
        )
    if vends:
        try:
            vending.vend(options, [locations.normalize(file)], False, "check")
        except UnavailableError as error:
            raise BadRequestError(
                f"{error}. For storage without a token service, use delegation=signing."
            ) from None
