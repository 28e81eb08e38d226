"""Calls the Hive Metastore's Thrift API, and sorts its failures by whether a write may have taken effect."""

import selectors
import socket
import threading
import time
from collections.abc import Mapping
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from lakepact_catalog.upstream.pointer_rules import timeout_seconds
from lakepact_common.errors import BadRequestError, ConfigurationError, OutcomeUnknownError, UnavailableError
from lakepact_common.extras import require_extra

_DEFAULT_PORT = 9083
_MAX_IDLE_CONNECTIONS = 4  # each one occupies a thread of the metastore
_MAX_IDLE_SECONDS = 30  # a firewall may drop an older one without a word
_CONDITION_FAILED = "The table has been modified. The parameter value for key"  # it has no type of its own


class HiveObjectMissingError(Exception):
    pass


class HiveObjectExistsError(Exception):
    pass


class HiveConditionError(Exception):
    """The parameter that an alteration expected has another value."""


class HiveOperationError(BadRequestError):
    """The metastore does not allow the operation in the object's present state."""


def thrift_types() -> Any:
    """Imports the metastore's structures on first use, since they need the `hive` extra."""
    return import_module("hive_metastore.ttypes")


class _MetastoreConnection:
    def __init__(self, address: tuple[str, int], timeout: float) -> None:
        from hive_metastore.ThriftHiveMetastore import Client
        from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
        from thrift.transport.TSocket import TSocket
        from thrift.transport.TTransport import TBufferedTransport

        self.socket = socket.create_connection(address, timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = TSocket()
        transport.setHandle(self.socket)
        # Without `strictRead`, the first bytes from some other kind of server would be taken for a length.
        self.client = Client(TBinaryProtocolAccelerated(TBufferedTransport(transport), strictRead=True))
        self.last_used = time.monotonic()

    def is_usable(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            is_closed = bool(selector.select(0))
        return not is_closed and time.monotonic() - self.last_used < _MAX_IDLE_SECONDS


class HiveApi:
    def __init__(self, options: Mapping[str, str]) -> None:
        self.timeout = timeout_seconds(options)
        self._addresses = [_address(uri.strip()) for uri in options.get("uri", "").split(",")]
        self._user = options.get("user")
        try:
            require_extra("thrift", "hive")
        except ConfigurationError as error:
            raise BadRequestError(str(error)) from None
        self._lock = threading.Lock()
        self._idle: list[_MetastoreConnection] = []

    def read(self, method: str, *arguments: Any) -> Any:
        """Makes a call that changes no database and no table."""
        return self._call(method, arguments, is_write=False)

    def write(self, method: str, *arguments: Any) -> None:
        self._call(method, arguments, is_write=True)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.socket.close()

    def _call(self, method: str, arguments: tuple[Any, ...], is_write: bool) -> Any:
        connection = self._reuse() or self._connect()
        try:
            result = getattr(connection.client, method)(*arguments)
        except Exception as error:  # a garbled answer can raise anything in Thrift's decoder
            if type(error).__module__ == thrift_types().__name__:
                self._release(connection)
            else:
                self._discard(connection)
            raise _translate(error, is_write) from None
        self._release(connection)
        return result

    def _reuse(self) -> _MetastoreConnection | None:
        with self._lock:
            while self._idle:
                connection = self._idle.pop()
                if connection.is_usable():
                    return connection
                connection.socket.close()
        return None

    def _connect(self) -> _MetastoreConnection:
        cause = ""
        for address in self._addresses:
            connection = None
            try:
                connection = _MetastoreConnection(address, self.timeout)
                if self._user:
                    connection.client.set_ugi(self._user, [])
                else:
                    connection.client.get_databases("default")  # so that no write goes to a server that hangs
            except Exception as error:
                cause = _cause(error)
                if connection:
                    connection.socket.close()
            else:
                self._addresses = [address, *(other for other in self._addresses if other != address)]
                return connection
        raise UnavailableError(f"The Hive Metastore cannot be reached ({cause})")

    def _release(self, connection: _MetastoreConnection) -> None:
        connection.last_used = time.monotonic()
        with self._lock:
            if len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
                return
        connection.socket.close()

    def _discard(self, connection: _MetastoreConnection) -> None:
        """Closes the idle connections too, as they lead to the same server."""
        connection.socket.close()
        self.close()


def _address(uri: str) -> tuple[str, int]:
    try:
        parts = urlsplit(uri)
        if parts.scheme == "thrift" and parts.hostname and "@" not in parts.netloc:
            return parts.hostname, parts.port or _DEFAULT_PORT
    except ValueError:
        pass
    raise BadRequestError("upstream.uri must look like thrift://host:9083, with commas between several")


def _translate(error: Exception, is_write: bool) -> Exception:
    types = thrift_types()
    if isinstance(error, types.NoSuchObjectException | types.UnknownDBException | types.NoSuchLockException):
        return HiveObjectMissingError()
    if isinstance(error, types.AlreadyExistsException):
        return HiveObjectExistsError()
    if isinstance(error, types.MetaException) and _CONDITION_FAILED in (error.message or ""):
        return HiveConditionError()
    if not is_write:
        return UnavailableError(f"The Hive Metastore failed ({_cause(error)})")
    if isinstance(error, types.InvalidOperationException):
        return HiveOperationError(f"The Hive Metastore refused the change ({_cause(error)})")
    if isinstance(error, types.InvalidObjectException):
        return BadRequestError(f"The Hive Metastore refused the change ({_cause(error)})")
    # A MetaException counts too, because the metastore also sends one for a failure after its own commit.
    return OutcomeUnknownError(f"The Hive Metastore did not confirm the change ({_cause(error)})")


def _cause(error: Exception) -> str:
    return " ".join(str(getattr(error, "message", None) or error).split())[:300] or type(error).__name__
