"""Calls one HDFS cluster through hdfs-native, with a time limit and with errors that name their cause."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_common.extras import require_extra
from lakepact_iceberg.io import ambient_credentials
from lakepact_iceberg.io.stores import HDFS_NAMENODES, OWN_IDENTITY, MissingFileError

if TYPE_CHECKING:
    from hdfs_native import Client

STALL_SECONDS = 20.0  # the library may wait 15 seconds for the NameNode to close a file
MIN_BYTES_PER_SECOND = 1 << 20

_SETTINGS = {
    "dfs.client.socket-timeout": "5000",  # after which another DataNode is tried
    # By default, a cluster that is down is tried again for minutes.
    "dfs.client.failover.max.attempts": "3",
    "dfs.client.failover.sleep.base.millis": "100",
}
# The library passes on a NameNode's exception only as text, with its stack trace.
_REMOTE_ERROR = re.compile(r'RPCError\("[\w.$]*?(\w+)", "(.*?)(?:\\n|"\)$)', re.DOTALL)
_BAD_PATH_ERRORS = ("InvalidPathException", "ParentNotDirectoryException", "PathComponentTooLongException")

T = TypeVar("T")


class HdfsConnection:
    """The library has no time limit for a NameNode, and its async client panics in a failover. So each call runs on
    a thread of its own, which is left behind if the cluster stays silent.
    """

    def __init__(self, authority: str, options: Callable[[], Mapping[str, str]]) -> None:
        self._authority = authority
        self._options = options
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._is_stalled = False
        self._retrying = threading.Lock()

    def call(self, location: str, action: Callable[["Client"], T], size: int = 0) -> T:
        """`size` is the number of bytes that the action moves."""
        outcome: Future[T] = Future()

        def run(client: "Client") -> None:
            try:
                outcome.set_result(action(client))
            except BaseException as error:  # a panic in the library is not an Exception
                outcome.set_exception(_translate(error, location))

        seconds = STALL_SECONDS + size / MIN_BYTES_PER_SECOND
        with self._admitted(location):
            threading.Thread(target=run, args=(self._connect(),), name="hdfs", daemon=True).start()
            self._is_stalled = not wait([outcome], seconds).done
            if not outcome.done():
                self._client = None
                raise UnavailableError(
                    f"Storage failed at {location}: HDFS did not answer in {seconds:.0f} seconds"
                )
        return outcome.result()

    @contextmanager
    def _admitted(self, location: str) -> Iterator[None]:
        """Lets one call at a time through to a silent cluster, so that threads do not pile up."""
        if not self._is_stalled:
            yield
        elif self._retrying.acquire(blocking=False):
            try:
                yield
            finally:
                self._retrying.release()
        else:
            raise UnavailableError(f"Storage failed at {location}: HDFS is not answering")

    def _connect(self) -> "Client":
        with self._connecting:
            client = self._client = self._client or _build_client(self._authority, self._options())
            return client


def _build_client(authority: str, options: Mapping[str, str]) -> "Client":
    # The library takes its user and its Kerberos ticket from the process, so a warehouse has no others.
    if not ambient_credentials.uses_server_identity(options):
        raise UnavailableError(
            f"HDFS is reached as the server's own user. Set {OWN_IDENTITY}=true to allow that."
        )
    require_extra("hdfs_native", "hdfs")
    from hdfs_native import Client

    # In a fixed order, every new client would wait for the same silent NameNode.
    settings = _SETTINGS | {f"dfs.client.failover.random.order.{authority}": "true"}
    if listed := options.get(HDFS_NAMENODES):
        addresses = {f"nn{index}": address for index, address in enumerate(listed.split(","))}
        settings[f"dfs.ha.namenodes.{authority}"] = ",".join(addresses)
        for name, address in addresses.items():
            settings[f"dfs.namenode.rpc-address.{authority}.{name}"] = address
    try:
        return Client(f"hdfs://{authority}", settings)
    except (RuntimeError, OSError) as error:
        advice = f" Give a NameNode's port, or list the name service's NameNodes in {HDFS_NAMENODES}."
        raise UnavailableError(
            f"Cannot connect to hdfs://{authority}: {_first_line(error)}.{'' if ':' in authority else advice}"
        ) from None


def _translate(error: BaseException, location: str) -> Exception:
    if isinstance(error, FileNotFoundError):
        return MissingFileError(location)
    if isinstance(error, FileExistsError):
        return BadRequestError(f"Storage failed at {location}: it exists already")
    if remote := _REMOTE_ERROR.search(str(error)):
        error_class = BadRequestError if remote[1] in _BAD_PATH_ERRORS else UnavailableError
        reason = remote[2].replace('\\"', '"')[:400]
        return error_class(f"Storage failed at {location}: {reason} ({remote[1]})")
    return UnavailableError(f"Storage failed at {location}: {_first_line(error)}")


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:400] or type(error).__name__
