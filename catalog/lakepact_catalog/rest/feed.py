"""The routes for the event feed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial
from itertools import compress
from typing import Annotated, Any

import orjson
from pydantic import Field
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from lakepact_catalog.access import audit, sight
from lakepact_catalog.access.privileges import SERVER
from lakepact_catalog.errors import CatalogError, Conflict, Invalid, Missing, TooMany, Unavailable
from lakepact_catalog.rest import failures
from lakepact_catalog.rest.admission import Admission
from lakepact_catalog.rest.routing import Call, Routes
from lakepact_catalog.rest.shapes import MANAGEMENT, Body, Reply
from lakepact_events import cursors, groups, sinks
from lakepact_events.consumer import GROUP
from lakepact_events.cursors import Cursor, CursorExpired
from lakepact_events.database import DOWN
from lakepact_events.feed import Feed, Page, Sieve
from lakepact_events.filters import Filter
from lakepact_events.loops import cause
from lakepact_events.relay import Relay

MAX_WAIT_SECONDS = 60
MAX_RECENT_SCANNED = 10_000

routes = Routes(MANAGEMENT)

CursorText = Annotated[str, Field(pattern=cursors.PATTERN)]
Position = Annotated[str, Field(pattern="^[0-9]{1,18}$")]


class Place(Body):
    after: CursorText


class SavedPlace(Reply):
    after: str | None


class Span(Body):
    after: CursorText | None = None
    until: Position | None = None


class Recent(Reply):
    events: list[dict[str, Any]]
    head: int
    next: int | None


class Replayed(Reply):
    events: int


@routes.add("GET", "/events", after="string", limit="integer", wait="integer", table="string", type="string")
async def read_events(call: Call) -> Response:
    """`{"events": [...], "next": POSITION, "cursor": CURSOR}`, or server-sent events for `Accept: text/event-stream`."""
    feed, query = call.api.service(Feed), call.request.query_params
    assert feed is not None
    after = call.request.headers.get("last-event-id") or call.text("after")
    if after == "now":
        after = str(await call.read(feed.log.head))
    streaming = "text/event-stream" in call.request.headers.get("accept", "")
    try:
        wanted = Filter(query.getlist("table"), query.getlist("type"))
        wait = 0 if streaming else min(call.number("wait") or 0, MAX_WAIT_SECONDS)
        with call.api.admission.following() if wait else nullcontext():
            page = await feed.page(
                Cursor.parse(after) if after else None, call.limit(), wanted, wait, sieve(call)
            )
    except ValueError as error:
        raise Invalid(str(error)) from None
    if streaming:
        return EventStream(call.api.admission, stream(call, feed, page, wanted))
    events = [orjson.Fragment(event.body) for event in page.events]
    body = orjson.dumps({"events": events, "next": str(page.next.position), "cursor": str(page.next)})
    return Response(body, media_type="application/json")


class EventStream(StreamingResponse):
    """Counts as a follower while it is sent, which is after its request has left admission control."""

    def __init__(self, admission: Admission, content: AsyncIterator[bytes]) -> None:
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        super().__init__(content, media_type="text/event-stream", headers=headers)
        self._admission = admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._admission.following():
                await super().__call__(scope, receive, send)
        except TooMany as error:
            await failures.reply(error)(scope, receive, send)


def sieve(call: Call) -> Sieve | None:
    return None if call.principal.unrestricted else partial(sight.visible, call.catalog, call.principal)


async def stream(call: Call, feed: Feed, page: Page, wanted: Filter) -> AsyncIterator[bytes]:
    """It ends when the caller's token or cursor is no longer good. The client learns why when it reconnects."""
    while not feed.closing:
        messages = (
            b"id: %b\ndata: %b\n\n" % (str(event.cursor).encode(), event.body) for event in page.events
        )
        yield b"".join(messages) or b":\n\n"
        try:
            page = await feed.page(page.next, 100, wanted, 15, sieve(call))
            await call.api.principal(call.request)
        except (CatalogError, CursorExpired, ValueError, *DOWN):
            return


@routes.add("GET", "/events/recent", before="integer", limit="integer", table="string", type="string")
def recent_events(call: Call) -> Recent:
    """Newest first. One request looks through at most 10,000 events."""
    log, query, limit, allowed = call.catalog.log, call.request.query_params, call.limit(), sieve(call)
    try:
        wanted = Filter(query.getlist("table"), query.getlist("type"))
    except ValueError as error:
        raise Invalid(str(error)) from None
    head = log.head()
    before = call.number("before", 1) or head + 1
    batch_size = limit if wanted.passes_all and not allowed else 1000
    found: list[dict[str, Any]] = []
    scanned = 0
    while len(found) < limit and scanned < MAX_RECENT_SCANNED and (batch := log.before(before, batch_size)):
        matching = list(filter(wanted.matches, (orjson.loads(event.body) for event in batch)))
        found += compress(matching, allowed(matching)) if allowed else matching
        scanned += len(batch)
        before = batch[-1].position
    if len(found) >= limit:
        before = int(found[limit - 1]["position"])
    return Recent(events=found[:limit], head=head, next=before if log.before(before, 1) else None)


@routes.add("POST", "/events/replay")
async def replay_events(call: Call, body: Span) -> Replayed:
    """Send a range of the log to the broker again. The events keep their ids, and are marked `replayed`."""
    await call.read(call.require, "own", SERVER)
    if (relay := call.api.service(Relay)) is None:
        raise Invalid(
            "This server has no broker to replay to. Over HTTP, read the feed from an earlier cursor."
        )
    head = await asyncio.to_thread(relay.log.head)
    after = Cursor.parse(body.after).position if body.after else None
    try:
        return Replayed(events=await relay.replay(after, int(body.until or head)))
    except CursorExpired:
        raise
    except Exception as error:
        raise Unavailable(f"The replay stopped part-way. {cause(error)}") from error


def _group(call: Call) -> str:
    if not GROUP.fullmatch(call.part("group")):
        raise Invalid("A group's name takes up to 100 letters, digits, _ and -")
    return call.part("group")


@routes.add("GET", "/groups/{group}")
def show_group(call: Call) -> SavedPlace:
    with call.catalog.database.read() as connection:
        position = sinks.position(connection, groups.sink_name(call.principal.subject, _group(call)))
    return SavedPlace(after=None if position is None else str(position))


@routes.add("PUT", "/groups/{group}")
def move_group(call: Call, body: Place) -> SavedPlace:
    group = _group(call)
    try:
        position = call.catalog.log.verified(Cursor.parse(body.after)).position
    except ValueError as error:
        raise Invalid(str(error)) from None
    try:
        with call.catalog.database.write() as connection:
            groups.save(connection, call.principal.subject, group, position, call.catalog.now())
    except groups.TooManyGroups as error:
        raise Conflict(
            str(error), "TooManyGroupsException"
        ) from None  # on a 429, clients would wait for ever
    return SavedPlace(after=str(position))


@routes.add("DELETE", "/groups/{group}", 204)
def delete_group(call: Call) -> None:
    """Delete one of the caller's own consumer groups."""
    group = _group(call)
    with call.catalog.database.write() as connection:
        if not sinks.forget(connection, groups.sink_name(call.principal.subject, group)):
            raise Missing("Group", group)


@routes.add("DELETE", "/sinks/{sink}", 204)
def forget_sink(call: Call) -> None:
    """Stop keeping events for a reader that is gone for good."""
    call.require("own", SERVER)
    with call.catalog.database.write() as connection:
        if not (call.part("sink").isprintable() and sinks.forget(connection, call.part("sink"))):
            raise Missing("Sink", call.part("sink")[:200])
        audit.note(connection, call.caller, call.catalog.now(), "sink.forgotten", "", call.part("sink"))
