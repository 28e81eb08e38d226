"""Lines up the commits to each table on the event loop, so that only the first in a line takes a thread."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar
from weakref import WeakValueDictionary

from lakepact_catalog.commit.append_groups import WaitingAppend
from lakepact_catalog.commit.locks import WAIT_SECONDS
from lakepact_catalog.model import identifiers
from lakepact_catalog.services.tables import LoadedTable
from lakepact_common.errors import OutcomeUnknownError, RateLimitedError, UnavailableError
from lakepact_common.names import Identifier

MAX_WAITING = 256  # for one table: half of the writes that a server admits, so other tables always find room
MAX_GROUP = 64

T = TypeVar("T")
GroupReplies = dict[WaitingAppend, LoadedTable | OutcomeUnknownError]


@dataclass(eq=False)
class _Place:
    append: WaitingAppend | None
    group: "asyncio.Future[GroupReplies] | None" = None  # set once a group has taken the append


@dataclass
class _Line:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: list[_Place] = field(default_factory=list)


class CommitQueue:
    """For use on the event loop only. It saves threads; `TableLocks` is what keeps commits apart."""

    def __init__(self) -> None:
        self._lines: WeakValueDictionary[tuple[str, str], _Line] = WeakValueDictionary()

    async def commit(
        self,
        warehouse: str,
        names: Sequence[Identifier],
        append: WaitingAppend | None,
        together: Callable[[list[WaitingAppend]], Awaitable[GroupReplies]],
        alone: Callable[[], Awaitable[T]],
    ) -> LoadedTable | T:
        """Waits for the tables, and commits. The first append in a line takes those behind it along."""
        keys = sorted(set(map(identifiers.key, names)))
        lines = [self._lines.setdefault((warehouse, key), _Line()) for key in keys]
        if any(len(line.waiting) >= MAX_WAITING for line in lines):
            raise RateLimitedError("Too many commits are waiting for this table. Try again in a moment.", 1)
        place = _Place(append)
        async with AsyncExitStack() as locks:
            is_first = await _wait(place, lines, locks)
            if append and is_first and place.group is None:
                behind = (other for other in lines[0].waiting if other.append and other.group is None)
                if len(places := [place, *islice(behind, MAX_GROUP - 1)]) > 1:
                    group = asyncio.ensure_future(
                        together([other.append for other in places if other.append])
                    )
                    for other in places:
                        other.group = group
            if append and place.group and (reply := (await asyncio.shield(place.group)).get(append)):
                if isinstance(reply, OutcomeUnknownError):
                    raise reply
                return reply
            if not is_first:
                raise UnavailableError("Too many commits are waiting for this table")
            return await alone()


async def _wait(place: _Place, lines: list[_Line], locks: AsyncExitStack) -> bool:
    """Returns False if it takes too long. Lines are entered in order of key, so no two commits deadlock."""
    for line in lines:
        line.waiting.append(place)
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            for line in lines:
                await locks.enter_async_context(line.lock)
    except TimeoutError:
        return False
    finally:
        for line in lines:
            line.waiting.remove(place)
    return True
