"""Lines up the commits to each table on the event loop, so that a table's waiting commits hold no threads.

Appends to a busy table pass two stages, each of which takes all those that are waiting for it: their files are read,
and then they are committed as a group. So some are read while earlier ones are written.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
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
_CONCURRENT_READS = 6  # for one table, each with a thread
_GATHER_SECONDS = 0.01  # so that a burst of appends does not spend all of those on one append each

T = TypeVar("T")
GroupReplies = dict[WaitingAppend, LoadedTable | OutcomeUnknownError]


@dataclass(frozen=True, slots=True)
class GroupStages:
    """How to handle an append together with others."""

    append: WaitingAppend
    read: Callable[[list[WaitingAppend]], Awaitable[None]]
    commit: Callable[[list[WaitingAppend]], Awaitable[GroupReplies]]


@dataclass
class _Line:
    length: int = 0
    reading: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_CONCURRENT_READS))
    unread: list[WaitingAppend] = field(default_factory=list)
    reads: "dict[WaitingAppend, asyncio.Future[None]]" = field(default_factory=dict)
    committing: asyncio.Lock = field(default_factory=asyncio.Lock)
    ready: list[WaitingAppend] = field(default_factory=list)
    groups: "dict[WaitingAppend, asyncio.Future[GroupReplies]]" = field(default_factory=dict)


class CommitQueue:
    """For use on the event loop only. It saves threads; `TableLocks` is what keeps commits apart."""

    def __init__(self) -> None:
        self._lines: WeakValueDictionary[tuple[str, str], _Line] = WeakValueDictionary()

    async def commit(
        self,
        warehouse: str,
        names: Sequence[Identifier],
        alone: Callable[[], Awaitable[T]],
        stages: GroupStages | None = None,
    ) -> LoadedTable | T:
        """Waits for the tables, and commits. A commit with `stages` has one table."""
        keys = sorted(set(map(identifiers.key, names)))
        lines = [self._lines.setdefault((warehouse, key), _Line()) for key in keys]
        if any(line.length >= MAX_WAITING for line in lines):
            raise RateLimitedError("Too many commits are waiting for this table. Try again in a moment.", 1)
        async with AsyncExitStack() as stack:
            for line in lines:
                stack.enter_context(_standing_in(line, stages.append if stages else None))
            if stages and lines[0].length > 1:
                await _read(lines[0], stages)
            elif stages:
                lines[0].ready.append(stages.append)
            is_first = await _wait(lines, stack)
            if stages and (reply := await _commit_in_group(lines[0], stages, is_first)):
                return reply
            if not is_first:
                raise UnavailableError("Too many commits are waiting for this table")
            return await alone()


@contextmanager
def _standing_in(line: _Line, append: WaitingAppend | None) -> Iterator[None]:
    line.length += 1
    try:
        yield
    finally:
        line.length -= 1
        if append:
            line.reads.pop(append, None)
            line.groups.pop(append, None)
            for waiting in (line.unread, line.ready):
                if append in waiting:
                    waiting.remove(append)


async def _read(line: _Line, stages: GroupStages) -> None:
    """Returns when the append is ready to be committed."""
    append = stages.append
    line.unread.append(append)
    async with line.reading:
        if append in line.unread:
            await asyncio.sleep(_GATHER_SECONDS)
        if append in line.unread:
            members, line.unread = line.unread[:MAX_GROUP], line.unread[MAX_GROUP:]
            line.reads |= dict.fromkeys(members, read := asyncio.ensure_future(stages.read(members)))
            await asyncio.shield(read)
    if append in line.reads:
        await asyncio.shield(line.reads[append])
    line.ready.append(append)
    await asyncio.sleep(0)  # those that were read with it get ready too


async def _wait(lines: list[_Line], stack: AsyncExitStack) -> bool:
    """Returns False if it takes too long. Lines are entered in order of key, so no two commits deadlock."""
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            for line in lines:
                await stack.enter_async_context(line.committing)
    except TimeoutError:
        return False
    return True


async def _commit_in_group(line: _Line, stages: GroupStages, is_first: bool) -> LoadedTable | None:
    """Returns None if the append has to be committed alone."""
    append = stages.append
    if is_first and append in line.ready:
        members, line.ready = line.ready[:MAX_GROUP], line.ready[MAX_GROUP:]
        if len(members) > 1 or append.read_by:
            line.groups |= dict.fromkeys(members, asyncio.ensure_future(stages.commit(members)))
    if append not in line.groups:
        return None
    reply = (await asyncio.shield(line.groups[append])).get(append)
    if isinstance(reply, OutcomeUnknownError):
        raise reply
    return reply
