"""The protocols of a file store, and the options that configure one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from lakepact_common.errors import BadRequestError, CatalogError, OutcomeUnknownError
from lakepact_iceberg.io import locations

MAX_READ_BYTES = 256 << 20

# Maps Iceberg's option names to obstore's. Only the public options are sent to clients.
PUBLIC = {
    "s3.endpoint": "endpoint",
    "s3.region": "region",
    "s3.path-style-access": "virtual_hosted_style_request",
    "adls.account-name": "account_name",
    "adls.endpoint": "endpoint",
    "gcs.service.host": "base_url",
}
SECRET = {
    "s3.access-key-id": "access_key_id",
    "s3.secret-access-key": "secret_access_key",
    "s3.session-token": "session_token",
    "adls.account-key": "account_key",
    "adls.sas-token": "sas_key",
    "adls.tenant-id": "tenant_id",
    "adls.client-id": "client_id",
    "adls.client-secret": "client_secret",
    "gcs.service-account-key": "service_account_key",
    "gcs.oauth2.token": "bearer_token",
}
HDFS_NAMENODES = "hdfs.namenodes"
OTHER = ("s3.sts-role-arn", "s3.sts-endpoint", "s3.kms-key-arn", "gcs.sts-endpoint", HDFS_NAMENODES)
# Left without credentials, obstore asks the machine's metadata service and sends the server's own identity
# to whatever endpoint was named. A warehouse must opt in to that.
OWN_IDENTITY = "use-server-identity"
FAMILIES = {"s3": "s3.", "abfss": "adls.", "gs": "gcs.", "hdfs": "hdfs.", "file": "file."}


class MissingFileError(Exception):
    """The store is reachable, and the file does not exist."""


@dataclass(frozen=True, slots=True)
class FileInfo:
    location: str  # in normal form
    size: int
    modified: float


class FileReader(Protocol):
    """Raises `BadRequestError` for a location outside the root, and `UnavailableError` if the store is unreachable."""

    @property
    def is_remote(self) -> bool:
        """Whether each read waits for a network."""

    def read(self, location: str, max_bytes: int = MAX_READ_BYTES) -> bytes: ...

    def open(self, location: str) -> BinaryIO: ...


class FileStore(FileReader, Protocol):
    def write(self, location: str, content: bytes) -> None:
        """Writes a file, which is durable on return."""

    def upload(self, location: str, file: Path) -> None:
        """Copies a local file of any size, which is durable on return."""

    def prepare(self, folder: str) -> None:
        """Creates the directory, if the store has directories."""

    def has_lost(self, location: str) -> bool:
        """Returns True if a file that existed is known to be gone. It never makes a network request."""

    def delete(self, files: Iterable[str]) -> None: ...

    def clear(self, folder: str) -> None: ...

    def list(self, folder: str) -> Iterator[FileInfo]:
        """Yields every file under the folder, at any depth."""


@contextmanager
def deleted_on_error(store: FileStore, written: list[str]) -> Iterator[None]:
    """Deletes the files that were written for a commit if it fails, unless it may have succeeded."""
    try:
        yield
    except OutcomeUnknownError:
        raise
    except Exception:
        if written:
            with suppress(CatalogError):
                store.delete(written)
        raise


def inside(location: str, root: str) -> str:
    if not locations.is_within(resolved := locations.resolve(location), root):
        raise BadRequestError(f"{location} is outside the warehouse")
    return resolved


def check_size(location: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BadRequestError(f"{location} is larger than {max_bytes >> 20} MiB")
