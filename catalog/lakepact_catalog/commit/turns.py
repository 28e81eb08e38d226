"""Keeps one process's stream of appends from starving the commits of another.

The loser of a race starts again later than the winner starts its next commit, and so would lose every time. It takes
a turn instead, and rebased appends wait for it. Turns only save work: the swap of the pointer decides every race.
"""

import random
import time
from collections.abc import Iterable
from contextlib import suppress

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import commit_turns
from lakepact_common.db.engine import DB_UNAVAILABLE, Database
from lakepact_common.errors import ConcurrentModificationError
from lakepact_common.names import Identifier

ATTEMPTS = 20
TURN_SECONDS = 5  # how long a slow or crashed commit can keep others waiting
_POLL_SECONDS = 0.005


class Turn:
    """One commit's place in line, from its first attempt until `close`."""

    def __init__(self, database: Database, warehouse: Warehouse, names: Iterable[Identifier]) -> None:
        self._database = database
        self._keys = [f"{warehouse.id} {identifiers.key(name)}" for name in names]
        self._losses = 0
        self._is_contended = False
        self._ids: list[int] = []
        self._expires_at = 0.0

    def give_way(self) -> None:
        """Ends the attempt if another commit is waiting for the table."""
        self._is_contended = True
        if not self._ids and self._first() is not None:
            raise ConcurrentModificationError

    def wait(self) -> None:
        """Call it after a lost attempt. It returns when it is time for the next."""
        self._losses += 1
        if not self._keys or (self._losses == 1 and not self._is_contended):
            return
        if self._expires_at <= time.time():
            self.close()
            self._expires_at = time.time() + TURN_SECONDS
            with self._database.write() as connection:
                self._ids = commit_turns.join(connection, self._keys, self._expires_at)
        else:  # the winner was one that does not give way
            time.sleep(random.uniform(0, 0.002 * self._losses))
        while time.time() < self._expires_at and self._first() not in (None, *self._ids):
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        if self._ids:
            with suppress(*DB_UNAVAILABLE), self._database.write() as connection:  # the commit may stand
                commit_turns.leave(connection, self._ids, time.time())
            self._ids = []

    def _first(self) -> int | None:
        with self._database.read() as connection:
            return commit_turns.first(connection, self._keys, time.time())
