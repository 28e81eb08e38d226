"""Follows a table, and reads the rows that each commit added.

The position is a consumer group's on the event feed. An event says which snapshots a commit added to `main`, and
PyIceberg reads them.
"""

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import orjson
import pyarrow as pa
import requests
from pyiceberg.exceptions import NoSuchTableError, ServiceUnavailableError

from lakepact import pyiceberg
from lakepact.client import Client
from lakepact.errors import LakepactError, Unreachable
from lakepact_common.background import MAX_PAUSE_SECONDS
from lakepact_common.lazy import lazy
from lakepact_common.logs import describe_error, logger
from lakepact_common.names import fold_path, format_name, parse_name
from lakepact_events.cursors import Cursor
from lakepact_events.filters import GROUP_NAME
from lakepact_events.types import Change, CommitData, Event

if TYPE_CHECKING:
    from pyiceberg.table import DataScan, IncrementalAppendScan, Table

T = TypeVar("T")

_WAIT_SECONDS = 20
_EVENT_TYPES = ["table.created", "table.updated", "table.renamed", "table.dropped"]
_GONE = "The table was dropped or renamed, or was hidden for a time."
_RELOAD_REASONS = {
    "rows-deleted": "Rows were deleted.",
    "branch-reset": "The table was rolled back, restored or rebuilt.",
    "branch-removed": "The table was replaced.",
}


class TableChange:
    """The rows that one commit added, or the whole table if a copy of it must be reloaded."""

    def __init__(
        self, scans: Sequence["DataScan | IncrementalAppendScan"], snapshot_id: int | None, reason: str | None
    ) -> None:
        self._scans = scans
        self.reload: bool = reason is not None
        """If true, the rows are the whole table, and replace all that came before."""
        self.reason: str | None = reason
        """Why a reload is needed."""
        self.snapshot_id: int | None = snapshot_id
        """The snapshot that a copy equals after this change. It is None if the table has none."""

    @lazy
    def rows(self) -> Any:
        """The rows as an Arrow table, with the table's present columns. They are read on first use."""
        with _files_in_place():
            return pa.concat_tables([scan.to_arrow_batch_reader().read_all() for scan in self._scans])

    def batches(self) -> Iterator[Any]:
        """Yields the same rows as Arrow record batches, for a change that does not fit in memory."""
        with _files_in_place():
            for scan in self._scans:
                yield from scan.to_arrow_batch_reader()


def changes(
    table: str,
    *,
    group: str | None = None,
    follow: bool = True,
    url: str | None = None,
    warehouse: str | None = None,
    storage: Mapping[str, str] | None = None,
) -> Iterator[TableChange]:
    """Yields the whole table once, and then the new rows of each commit to `main`.

    With a `group`, a later call resumes after the last change that you finished, which is when you asked for the
    next one. With `follow=False`, it ends once it has caught up. `storage` holds PyIceberg's options.
    """
    if group is not None and not GROUP_NAME.fullmatch(group):
        raise ValueError("a group's name may have up to 100 letters, digits, _ and -")
    with Client(url, warehouse) as client:
        yield from _Follower(client, table, group, follow, storage or {}).run()


@contextmanager
def _files_in_place() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise LakepactError(
            "A file of this change is gone. If its snapshot has just expired, the next call starts with a reload."
        ) from error


class _ReloadNeeded(Exception):
    """The message is the reason."""


class _Follower:
    def __init__(
        self, client: Client, table: str, group: str | None, follow: bool, storage: Mapping[str, str]
    ) -> None:
        self._client = client
        self._name = parse_name(table)
        self._follow = follow
        self._end = self._head()  # without `follow`, it stops here
        self._catalog = pyiceberg.catalog(client, **storage)
        # One group may follow many tables, and has a position in each.
        digest = hashlib.sha256(
            orjson.dumps([group, *fold_path((client.warehouse, *self._name))])
        ).hexdigest()
        self._group = group and f"{group[:80]}-{digest[:16]}"
        self._cursor: str | None = client.call("GET", "groups", self._group)["after"] if self._group else None
        self._snapshot_id: int | None = None  # of the last change, if that is known

    def run(self) -> Iterator[TableChange]:
        self._check_table()
        reason = None if self._cursor else "This is the first read."
        while True:
            if reason:
                yield from self._reload(reason)
            try:
                yield from self._appends()
                return
            except _ReloadNeeded as needed:
                reason = str(needed)

    def _check_table(self) -> None:
        name = format_name(self._name)
        if len(self._name) < 2 or not self._catalog.table_exists(self._name):
            raise LakepactError(f"There is no table {name}, or you may not see it.")
        if re.search(r"__v\d+$", self._name[-1], re.IGNORECASE):
            listed = map(fold_path, self._catalog.list_tables(self._name[:-1]))
            if fold_path(self._name) not in listed:
                raise LakepactError(
                    f"{name} is a versioned name, which has no commits of its own. Follow its table."
                )

    def _reload(self, reason: str) -> Iterator[TableChange]:
        """Yields the table as it is now, and moves past every commit that this includes."""
        while True:
            cursor = str(self._patiently(self._head))
            if table := self._load():
                break
            if not self._follow:
                raise LakepactError(
                    f"{format_name(self._name)} has been dropped or renamed, or you may no longer see it."
                )
            self._read(cursor, _WAIT_SECONDS)
        # Commits may have landed between the two calls above. Each one's event was saved together with it.
        for event, commit in self._commits_between(cursor, self._patiently(self._head)):
            if commit.metadata_location == table.metadata_location:
                cursor = _cursor_of(event)
        self._snapshot_id = table.metadata.current_snapshot_id
        yield TableChange([table.scan()], self._snapshot_id, reason)
        self._save(cursor)

    def _appends(self) -> Iterator[TableChange]:
        assert self._cursor is not None
        while self._follow or Cursor.parse(self._cursor).position < self._end:
            try:
                commits, cursor = self._read_while_visible(self._cursor)
                if self._follow and cursor == self._cursor:
                    # This only waits. Its page is not used, since the table could be hidden for part of the time.
                    self._read(cursor, _WAIT_SECONDS)
            except LakepactError as error:
                if error.status not in (400, 410):  # the cursor is ahead of the log, or behind it
                    raise
                raise _ReloadNeeded("The event log no longer has the last change that was read.") from None
            for event, commit in commits:
                # The caller may have taken long over the last change, while snapshots expired.
                if (table := self._load()) is None:
                    raise _ReloadNeeded(_GONE)
                if scans := self._scans(table, event, commit):
                    yield TableChange(scans, self._snapshot_id, None)
                    self._save(_cursor_of(event))
            self._save(cursor)

    def _read_while_visible(self, cursor: str) -> tuple[list[tuple[Event, CommitData]], str]:
        """The feed leaves out the events of a table that is hidden, so its silence alone proves nothing."""
        exists = partial(self._patiently, lambda: self._catalog.table_exists(self._name))
        if exists():
            page = self._read(cursor, 0)
            if exists():
                return page
        raise _ReloadNeeded(_GONE)

    def _scans(self, table: "Table", event: Event, commit: CommitData) -> list["IncrementalAppendScan"]:
        """Returns a scan for each append of the commit. It raises if the commit changed rows in any other way."""
        if event.type != "lakepact.table.updated" or commit.table_uuid != str(table.metadata.table_uuid):
            raise _ReloadNeeded(
                "The table was dropped or renamed, and it or another has taken the name since."
            )
        for change in commit.changes:
            _require_same_values(table, change)
        scans = []
        for change in (change for change in commit.changes if change.branch == "main"):
            if change.kind != "files-compacted":
                _require_append(table, change)
                scans.append(
                    table.incremental_append_scan(
                        from_snapshot_id_exclusive=change.previous_snapshot_id,
                        to_snapshot_id_inclusive=change.snapshot_id,
                    )
                )
            if self._snapshot_id not in (None, change.previous_snapshot_id):
                raise _ReloadNeeded("A commit is missing from the event log.")
            self._snapshot_id = change.snapshot_id
        return scans

    def _commits_between(self, cursor: str, end: int) -> Iterator[tuple[Event, CommitData]]:
        while Cursor.parse(cursor).position < end:
            commits, cursor = self._read(cursor, 0)
            yield from commits

    def _read(self, cursor: str, wait: int) -> tuple[list[tuple[Event, CommitData]], str]:
        """Returns the table's commits in the next page of the feed, and the cursor after that page."""
        query = {"table": format_name(self._name), "type": _EVENT_TYPES, "limit": 1000, "wait": wait}
        page = self._patiently(lambda: self._client.call("GET", "events", after=cursor, **query))
        events = map(Event.parse, page["events"])
        commits = [(event, event.data) for event in events if isinstance(event.data, CommitData)]
        return [(event, commit) for event, commit in commits if self._is_own(commit)], page["cursor"]

    def _is_own(self, commit: CommitData) -> bool:
        """The feed covers all warehouses, and takes a `*` in a name for a pattern."""
        names = [
            (*commit.namespace, commit.name),
            *([parse_name(commit.renamed_to)] if commit.renamed_to else []),
        ]
        own = fold_path((self._client.warehouse, *self._name))
        return any(fold_path((commit.warehouse, *name)) == own for name in names)

    def _head(self) -> int:
        return int(self._client.call("GET", "events", after="now", limit=1)["next"])

    def _load(self) -> "Table | None":
        try:
            table: Table = self._patiently(lambda: self._catalog.load_table(self._name))
        except NoSuchTableError:
            return None
        return table

    def _save(self, cursor: str) -> None:
        if (group := self._group) and cursor != self._cursor:
            self._patiently(lambda: self._client.call("PUT", "groups", group, body={"after": cursor}))
        self._cursor = cursor

    def _patiently(self, call: Callable[[], T]) -> T:
        """A follower outlasts a restart of the server."""
        pause = 0.05
        while True:
            try:
                return call()
            except (LakepactError, requests.ConnectionError, ServiceUnavailableError) as error:
                is_permanent = isinstance(error, LakepactError) and not (
                    isinstance(error, Unreachable) or error.status == 429
                )
                if is_permanent or not self._follow:
                    raise
                logger.warning("the follower will reconnect", cause=describe_error(error))
                time.sleep(pause := min(pause * 2, MAX_PAUSE_SECONDS))


def _require_append(table: "Table", change: Change) -> None:
    if change.kind != "rows-appended" or change.rows_removed:
        raise _ReloadNeeded(_RELOAD_REASONS.get(change.kind, "Rows were overwritten."))
    if change.snapshot_id is None or table.snapshot_by_id(change.snapshot_id) is None:
        raise _ReloadNeeded("A snapshot expired before it was read.")


def _require_same_values(table: "Table", change: Change) -> None:
    """A change of schema can alter the rows that a copy has already."""
    if change.kind in ("column-dropped", "column-renamed"):
        raise _ReloadNeeded("A column was dropped or renamed.")
    if change.kind == "column-added":
        with suppress(ValueError):  # it has been dropped or renamed since
            if table.schema().find_field(change.column or "").initial_default is not None:
                raise _ReloadNeeded("A column was added with a default for the earlier rows.")


def _cursor_of(event: Event) -> str:
    return str(Cursor(int(event.position), event.id))
