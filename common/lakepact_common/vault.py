"""Reads secrets from the KV store of a HashiCorp Vault, and keeps the server's own Vault token valid."""

import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_common.extras import require_extra

TIMEOUT_SECONDS = 5
RETRY_SECONDS = 2  # how long a failure is repeated to callers before Vault is asked again
SERVICE_ACCOUNT_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")

# Nothing that a URL gives a meaning to, so that neither a client, a proxy nor Vault can read it as another path.
_SEGMENT = re.compile(r"(?!\.+\Z)[A-Za-z0-9_.@=+-]+")

AuthMethod = Literal["token", "approle", "kubernetes"]


def is_plain_path(path: str) -> bool:
    return all(map(_SEGMENT.fullmatch, path.split("/")))


@dataclass(frozen=True, slots=True)
class VaultLogin:
    method: AuthMethod
    mount: str
    role: str
    credential: str = field(repr=False)  # a token, an AppRole's secret id or a service account's token
    credential_file: Path | None = None

    def read_credential(self) -> str:
        if self.credential:
            return self.credential
        file = self.credential_file or SERVICE_ACCOUNT_TOKEN
        try:
            return file.read_text("utf-8-sig").strip()
        except (OSError, ValueError):
            raise UnavailableError(f"the credential file {file} cannot be read") from None


class _NoSuchSecretError(UnavailableError):
    """Vault has answered, and has nothing to give under this reference."""


@dataclass(slots=True)
class _Secret:
    values: Mapping[str, Any] = field(repr=False)
    read_at: float
    is_used: bool = False


class Vault:
    """Every method may wait for Vault, so none may be called on the event loop or in a write transaction."""

    def __init__(
        self,
        url: str,
        prefix: str,
        login: VaultLogin,
        cache_seconds: float,
        clock: Callable[[], float],
        namespace: str = "",
        ca_file: Path | None = None,
    ) -> None:
        require_extra("hvac", "vault")
        import hvac

        # Without a token argument, hvac would take one from VAULT_TOKEN or from ~/.vault-token.
        self._client = hvac.Client(
            url,
            token="",
            verify=str(ca_file) if ca_file else None,
            timeout=TIMEOUT_SECONDS,
            namespace=namespace or None,
        )
        self._prefix = prefix
        self._login = login
        self._cache_seconds = cache_seconds
        self._clock = clock
        self._lock = threading.Lock()  # held for every call to Vault
        self._secrets: dict[str, _Secret] = {}
        self._failures: dict[str, tuple[float, str]] = {}  # the time and the message, by path
        self._renew_at = -math.inf
        self._renewable_for = 0  # the seconds that a renewal should give, or 0 if the token cannot be renewed

    def verify(self, reference: str) -> None:
        """Checks a new `PATH#KEY`, and that Vault has it now."""
        path, key = self._parse(reference)
        try:
            with self._calling(f"read {path}"):
                secret = self._fetch(path)
            _value(secret, path, key)
        except _NoSuchSecretError as error:
            raise BadRequestError(error.message) from None

    def read(self, reference: str) -> str:
        """Returns a value that is no older than the cache's lifetime."""
        try:
            path, key = self._parse(reference)
        except BadRequestError as error:  # the prefix has changed since the reference was stored
            raise UnavailableError(error.message) from None
        secret = self._cached(path) or self._fetch_once(path)
        secret.is_used = True
        return _value(secret, path, key)

    def refresh(self) -> None:
        """Renews the token, and reads again the secrets that are in use, so that requests need not wait for either."""
        with self._calling("keep a valid token"):
            self._keep_token_valid()
        for path, secret in list(self._secrets.items()):
            if secret.is_used and not self._is_within(secret.read_at, self._cache_seconds / 2):
                # The next request that needs a missing secret reports it.
                with suppress(_NoSuchSecretError), self._calling(f"read {path}"):
                    self._fetch(path)

    def _parse(self, reference: str) -> tuple[str, str]:
        path, _, key = reference.partition("#")
        if not (key and is_plain_path(path)):
            raise BadRequestError(
                f"A secret in Vault is written as vault:{self._prefix}/NAME#KEY. "
                "Each part of the path may hold letters, digits and _ . @ = + -, and cannot be only dots"
            )
        if not f"{path}/".startswith(f"{self._prefix}/"):
            raise BadRequestError(
                f"A secret's path in Vault must be under {self._prefix} (LAKEPACT_VAULT_PREFIX)"
            )
        return path, key

    def _is_within(self, since: float, seconds: float) -> bool:
        return 0 <= self._clock() - since < seconds

    def _cached(self, path: str) -> _Secret | None:
        secret = self._secrets.get(path)
        if secret and self._is_within(secret.read_at, self._cache_seconds):
            return secret
        failed_at, message = self._failures.get(path, (-math.inf, ""))
        if self._is_within(failed_at, RETRY_SECONDS):
            raise UnavailableError(message)
        return None

    def _fetch_once(self, path: str) -> _Secret:
        """Requests that need a secret at the same moment share one call, and its failure."""
        with self._turn():
            if secret := self._cached(path):
                return secret
            try:
                with self._explaining(f"read {path}"):
                    return self._fetch(path)
            except UnavailableError as error:
                self._failures[path] = (self._clock(), error.message)
                raise

    def _fetch(self, path: str) -> _Secret:
        from hvac.exceptions import Forbidden, InvalidPath

        self._keep_token_valid()
        try:
            try:
                values = self._read_kv(path)
            except Forbidden:
                if self._client.is_authenticated():
                    raise
                self._log_in()  # the token has been revoked
                values = self._read_kv(path)
        except (Forbidden, InvalidPath) as error:
            self._secrets.pop(path, None)
            if isinstance(error, InvalidPath):
                raise _NoSuchSecretError(f"Vault has no secret at {path}") from None
            raise _NoSuchSecretError(f"Vault does not allow this server to read {path}") from None
        self._secrets[path] = secret = _Secret(values, self._clock())
        return secret

    def _read_kv(self, path: str) -> Any:
        # This is how Vault's own CLI finds a path's mount and its version.
        mount = self._client.adapter.get(f"/v1/sys/internal/ui/mounts/{path}")["data"]
        inner = path[len(mount["path"]) :]
        if mount["type"] != "kv" or not inner:
            raise _NoSuchSecretError(f"{path} is not a secret in one of Vault's KV stores")
        kv = self._client.secrets.kv
        if (mount["options"] or {}).get("version") == "2":
            reply = kv.v2.read_secret_version(inner, mount_point=mount["path"], raise_on_deleted_version=True)
            return reply["data"]["data"]
        return kv.v1.read_secret(inner, mount_point=mount["path"])["data"]

    def _keep_token_valid(self) -> None:
        from hvac.exceptions import Forbidden, InvalidRequest

        if self._clock() < self._renew_at:
            return
        if self._renewable_for:
            with suppress(Forbidden, InvalidRequest):
                seconds = self._client.auth.token.renew_self()["auth"]["lease_duration"]
                if seconds >= self._renewable_for:  # it is less when the token nears its maximum lifetime
                    self._renew_at = self._clock() + seconds / 2
                    return
        self._log_in()

    def _log_in(self) -> None:
        from hvac.exceptions import Forbidden, InvalidRequest

        login, auth = self._login, self._client.auth
        self._renew_at = -math.inf
        self._renewable_for = 0
        credential = login.read_credential()
        self._client.token = credential if login.method == "token" else ""
        try:
            if login.method == "approle":
                auth.approle.login(login.role, credential, mount_point=login.mount)
            elif login.method == "kubernetes":
                auth.kubernetes.login(login.role, credential, mount_point=login.mount)
            token = auth.token.lookup_self()["data"]
        except (Forbidden, InvalidRequest) as error:
            cause = _cause(error).replace(credential, "***") if credential else _cause(error)
            raise UnavailableError(f"it refused the {login.method} login: {cause}") from None
        self._renewable_for = token["ttl"] if token.get("renewable") else 0
        self._renew_at = self._clock() + token["ttl"] / 2 if token["expire_time"] else math.inf

    @contextmanager
    def _calling(self, purpose: str) -> Iterator[None]:
        with self._turn(), self._explaining(purpose):
            yield

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=2 * TIMEOUT_SECONDS):
            raise UnavailableError("Vault does not answer")
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def _explaining(self, purpose: str) -> Iterator[None]:
        from hvac.exceptions import VaultError

        try:
            yield
        except _NoSuchSecretError:
            raise
        except (UnavailableError, VaultError, OSError, ValueError, LookupError, TypeError) as error:
            raise UnavailableError(f"Lakepact could not {purpose} in Vault: {_cause(error)}") from None


def _value(secret: _Secret, path: str, key: str) -> str:
    value = secret.values.get(key)
    if not (isinstance(value, str) and value.strip()):
        raise _NoSuchSecretError(f"The secret {path} in Vault has no text under the key {key[:100]!r}")
    return value.strip()


def _cause(error: Exception) -> str:
    """Never quotes the HTTP library or a reply's body, either of which may repeat a header with the token."""
    from hvac.exceptions import VaultError
    from requests import exceptions

    if isinstance(error, UnavailableError):
        return error.message
    if isinstance(error, VaultError):
        return " ".join(" ".join(error.errors or [type(error).__name__]).split())[:300]
    if isinstance(error, exceptions.SSLError):
        return "the TLS handshake failed (see LAKEPACT_VAULT_CA_FILE)"
    if isinstance(error, exceptions.Timeout):
        return f"it did not answer within {TIMEOUT_SECONDS} seconds"
    if isinstance(error, exceptions.ConnectionError):
        return "it cannot be reached"
    if isinstance(error, (exceptions.InvalidHeader, UnicodeError)):
        return "the token holds characters that no token has"
    return f"its reply is not that of a Vault ({type(error).__name__})"
