"""The Hive Metastore's exclusive lock on a table, which Iceberg's writers hold while they move its pointer."""

import socket
import time
import uuid
from contextlib import suppress
from typing import Self

from lakepact_catalog.upstream.hive_api import HiveApi, HiveObjectMissingError, thrift_types
from lakepact_common.errors import OutcomeUnknownError, UnavailableError
from lakepact_common.logs import logger
from lakepact_common.names import Identifier, format_name

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0


class HiveTableLock:
    """It is held for a few calls only, so a heartbeat on each side of the write does the work of Java's timer."""

    def __init__(self, api: HiveApi, name: Identifier, user: str) -> None:
        self._api = api
        self._name = name
        self._user = user
        self._agent = f"Lakepact-{uuid.uuid4()}"
        self._id: int | None = None

    def __enter__(self) -> Self:
        try:
            self._acquire()
        except BaseException:
            self._unlock()
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                with suppress(UnavailableError):  # the write itself has been confirmed
                    self._heartbeat()
        except HiveObjectMissingError:
            raise OutcomeUnknownError(
                f"The lock on {format_name(self._name)} expired during the change, so another writer may undo it"
            ) from None
        finally:
            self._unlock()

    def ensure_held(self) -> None:
        try:
            self._heartbeat()
        except HiveObjectMissingError:
            raise self._expired() from None

    def _acquire(self) -> None:
        types = thrift_types()
        component = types.LockComponent(types.LockType.EXCLUSIVE, types.LockLevel.TABLE, *self._name)
        request = types.LockRequest(
            [component], user=self._user, hostname=socket.gethostname(), agentInfo=self._agent
        )
        deadline = time.monotonic() + self._api.timeout
        response = self._api.read("lock", request)
        self._id = response.lockid
        pause = _FIRST_PAUSE
        while response.state == types.LockState.WAITING and (remaining := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, remaining))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            try:
                response = self._api.read("check_lock", types.CheckLockRequest(self._id))
            except HiveObjectMissingError:
                raise self._expired() from None
        if response.state != types.LockState.ACQUIRED:
            raise UnavailableError(
                f"Another writer holds the Hive Metastore's lock on {format_name(self._name)}"
            )

    def _heartbeat(self) -> None:
        self._api.read("heartbeat", thrift_types().HeartbeatRequest(lockid=self._id, txnid=0))

    def _unlock(self) -> None:
        """Tries twice, because a lock that is left behind stops every writer until the metastore expires it."""
        for _ in range(2):
            with suppress(UnavailableError):
                with suppress(HiveObjectMissingError):
                    for lock_id in self._own_ids():
                        self._api.read("unlock", thrift_types().UnlockRequest(lock_id))
                return
        logger.warning(
            "A lock may be left in the Hive Metastore", table=format_name(self._name), lock=self._id
        )

    def _own_ids(self) -> list[int]:
        """If the answer to the request was lost, the lock is found by the agent's name."""
        if self._id is not None:
            return [self._id]
        locks = self._api.read("show_locks", thrift_types().ShowLocksRequest(*self._name)).locks or ()
        return [lock.lockid for lock in locks if lock.agentInfo == self._agent]

    def _expired(self) -> UnavailableError:
        return UnavailableError(f"The Hive Metastore's lock on {format_name(self._name)} has expired")
