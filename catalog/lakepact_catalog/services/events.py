"""Serves the event log to its readers, and keeps the positions of their consumer groups."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Annotated

import orjson
from pydantic import Field

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.event_visibility import EventVisibility
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.store import audit_log
from lakepact_common.errors import BadRequestError, ConflictError, NotFoundError, UnavailableError
from lakepact_common.json_types import Json
from lakepact_common.logs import describe_error
from lakepact_common.models import RequestModel, ResponseModel, documented_as
from lakepact_events import cursors
from lakepact_events.cursors import Cursor, CursorExpired
from lakepact_events.filters import GROUP_NAME, Filter
from lakepact_events.outbox import groups, sinks
from lakepact_events.outbox.feed import Feed, FeedPage, VisibilityFilter
from lakepact_events.outbox.log import EventLog
from lakepact_events.outbox.relay import Relay
from lakepact_events.types import Event

MAX_RECENT_SCANNED = 10_000

CursorText = Annotated[str, Field(pattern=cursors.PATTERN)]
EventJson = Annotated[Json, documented_as(Event)]


class EventPage(ResponseModel):
    events: list[EventJson]
    next: str
    """The position to read on from."""
    cursor: str
    """The same with the event's id, so that a restore of the database is noticed."""


class RecentEvents(ResponseModel):
    events: list[EventJson]
    head: int
    next: int | None


class ReplayRequest(RequestModel):
    after: CursorText | None = None
    until: Annotated[str, Field(pattern="^[0-9]{1,18}$")] | None = None


class ReplayResult(ResponseModel):
    events: int


class MoveGroupRequest(RequestModel):
    after: CursorText


class GroupPosition(ResponseModel):
    after: str | None


def event_filter(table_patterns: Iterable[str], type_patterns: Iterable[str], warehouse: str = "") -> Filter:
    try:
        return Filter(table_patterns, type_patterns, warehouse)
    except ValueError as error:
        raise BadRequestError(str(error)) from None


@dataclass(frozen=True)
class EventService:
    log: EventLog
    access: AccessControl
    visibility: EventVisibility
    feed: Feed
    relay: Relay | None

    @property
    def is_closing(self) -> bool:
        return self.feed.closing

    async def read(self, caller: Caller, after: str, limit: int, wanted: Filter, wait: float) -> FeedPage:
        """`after` is a cursor, `now` or empty. If no event follows it, this waits up to `wait` seconds for one."""
        if after == "now":
            after = str(await asyncio.to_thread(self.log.head))
        try:
            return await self.feed.page(
                Cursor.parse(after) if after else None, limit, wanted, wait, self._visibility_filter(caller)
            )
        except ValueError as error:
            raise BadRequestError(str(error)) from None

    def recent(self, caller: Caller, before: int | None, limit: int, wanted: Filter) -> RecentEvents:
        can_see = self._visibility_filter(caller)
        head = self.log.head()
        position = before or head + 1
        batch_size = limit if wanted.passes_all and not can_see else 1000
        events: list[Json] = []
        scanned = 0
        while (
            len(events) < limit
            and scanned < MAX_RECENT_SCANNED
            and (batch := self.log.before(position, batch_size))
        ):
            matching = list(filter(wanted.matches, (orjson.loads(record.body) for record in batch)))
            events += compress(matching, can_see(matching)) if can_see else matching
            scanned += len(batch)
            position = batch[-1].position
        if len(events) >= limit:
            position = int(events[limit - 1]["position"])
        return RecentEvents(
            events=events[:limit], head=head, next=position if self.log.before(position, 1) else None
        )

    async def replay(self, caller: Caller, request: ReplayRequest) -> ReplayResult:
        await asyncio.to_thread(self.access.require, caller.principal, "own", SERVER)
        if self.relay is None:
            raise BadRequestError(
                "This server has no broker to replay to. Over HTTP, read the feed from an earlier cursor."
            )
        head = await asyncio.to_thread(self.log.head)
        after = Cursor.parse(request.after).position if request.after else None
        try:
            return ReplayResult(events=await self.relay.replay(after, int(request.until or head)))
        except CursorExpired:
            raise
        except Exception as error:
            raise UnavailableError(f"The replay stopped part-way. {describe_error(error)}") from error

    def group_position(self, caller: Caller, group: str) -> GroupPosition:
        _check_group_name(group)
        with self.log.database.read() as connection:
            position = sinks.position(connection, groups.sink_name(caller.principal.subject, group))
        return GroupPosition(after=None if position is None else str(position))

    def move_group(self, caller: Caller, group: str, request: MoveGroupRequest) -> GroupPosition:
        _check_group_name(group)
        try:
            position = self.log.verified(Cursor.parse(request.after)).position
        except ValueError as error:
            raise BadRequestError(str(error)) from None
        try:
            with self.log.database.write() as connection:
                groups.save(connection, caller.principal.subject, group, position, self.log.clock())
        except groups.TooManyGroups as error:  # not a 429, on which clients would wait for ever
            raise ConflictError(str(error), "TooManyGroupsException") from None
        return GroupPosition(after=str(position))

    def delete_group(self, caller: Caller, group: str) -> None:
        _check_group_name(group)
        with self.log.database.write() as connection:
            if not sinks.forget(connection, groups.sink_name(caller.principal.subject, group)):
                raise NotFoundError("Group", group)

    def forget_sink(self, caller: Caller, sink: str) -> None:
        self.access.require(caller.principal, "own", SERVER)
        with self.log.database.write() as connection:
            if not (sink.isprintable() and sinks.forget(connection, sink)):
                raise NotFoundError("Sink", sink[:200])
            audit_log.record(connection, caller, self.log.clock(), "sink.forgotten", "", sink)

    def _visibility_filter(self, caller: Caller) -> VisibilityFilter | None:
        return None if caller.principal.unrestricted else partial(self.visibility.can_see, caller.principal)


def _check_group_name(group: str) -> None:
    if not GROUP_NAME.fullmatch(group):
        raise BadRequestError("A group's name takes up to 100 letters, digits, _ and -")
