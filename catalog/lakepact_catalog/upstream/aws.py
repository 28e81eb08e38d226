"""The AWS credentials with which Lakepact signs its requests to an upstream catalog."""

import threading
from collections.abc import Mapping
from typing import Any

from botocore.credentials import Credentials, ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_iceberg.io.ambient_credentials import uses_server_identity


def credentials(options: Mapping[str, str]) -> Any:
    """Returns botocore credentials, without any network call. Keys take precedence over the server's identity."""
    key = options.get("access-key-id")
    secret = options.get("secret-access-key")
    token = options.get("session-token")
    if key and secret:
        return Credentials(key, secret, token or None)
    if key or secret or token:
        raise BadRequestError("AWS keys need both upstream.access-key-id and upstream.secret-access-key")
    if not uses_server_identity(options):
        raise BadRequestError(
            "The upstream catalog needs AWS credentials. Give upstream.access-key-id and upstream.secret-access-key, "
            "or set upstream.use-server-identity=true to use the server's own."
        )
    return _ServerCredentials()


class _ServerCredentials(Credentials):  # type: ignore[misc]
    """Searches the server's chain on first use, because the search may call STS or the metadata service."""

    method = "server-identity"
    account_id = None

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found: Any = None

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        try:
            with self._lock:
                self._found = self._found or Session().get_credentials()
            if self._found is None:
                raise UnavailableError("The server has no AWS identity to use for the upstream catalog")
            return self._found.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise UnavailableError(
                f"The server's AWS identity gave no credentials ({type(error).__name__})"
            ) from None

    @property
    def access_key(self) -> Any:
        return self.get_frozen_credentials().access_key

    @property
    def secret_key(self) -> Any:
        return self.get_frozen_credentials().secret_key

    @property
    def token(self) -> Any:
        return self.get_frozen_credentials().token
