"""A PyIceberg FileIO that renews its vended credentials, which PyIceberg itself never does."""

import time
from collections.abc import Callable

from pyiceberg.io import FileIO, InputFile, OutputFile, load_file_io
from pyiceberg.typedef import Properties

MARGIN_SECONDS = 300  # a file that is open keeps the credentials that it was opened with
RETRY_SECONDS = 10
_EXPIRY_KEYS = (
    "s3.session-token-expires-at-ms",
    "gcs.oauth2.token-expires-at",
    "adls.sas-token-expires-at-ms.",  # followed by the account's host
)


def expiry(properties: Properties) -> float | None:
    """Returns when the credentials in these properties expire, if they do."""
    times = [int(value) / 1000 for name, value in properties.items() if name.startswith(_EXPIRY_KEYS)]
    return min(times, default=None)


class RenewingFileIO(FileIO):
    """Passes each call to an ordinary FileIO, which it replaces before the credentials expire.

    It has no lock, so that it can be pickled. Threads that race each fetch credentials, which does no harm.
    """

    def __init__(self, io: FileIO, location: str, fetch: Callable[[str], Properties]) -> None:
        self._io = io
        self._location = location
        self._fetch = fetch
        self._expires_at = expiry(io.properties) or 0
        self._renew_at = self._expires_at - MARGIN_SECONDS

    @property
    def properties(self) -> Properties:  # type: ignore[override]
        """Polars, Daft and others take their storage credentials from here."""
        return self._current().properties

    def new_input(self, location: str) -> InputFile:
        return self._current().new_input(location)

    def new_output(self, location: str) -> OutputFile:
        return self._current().new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self._current().delete(location)

    def _current(self) -> FileIO:
        if time.time() >= self._renew_at:
            try:
                self._renew()
            except Exception:
                # A short outage of the catalog must not fail a job whose credentials still work.
                if time.time() >= self._expires_at:
                    raise
            self._renew_at = max(self._expires_at - MARGIN_SECONDS, time.time() + RETRY_SECONDS)
        return self._io

    def _renew(self) -> None:
        credentials = self._fetch(self._location)
        if not credentials:  # another table has taken the name
            raise PermissionError(f"The catalog no longer vends credentials for {self._location}")
        self._io = load_file_io({**self._io.properties, **credentials}, self._location)
        self._expires_at = expiry(credentials) or float("inf")
