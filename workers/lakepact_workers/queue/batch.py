"""The batch of events that a handler is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Database
from lakepact_common.names import Identifier, parse_name
from lakepact_events.types import Change, CommitData, Event


@dataclass(frozen=True)
class EventBatch:
    """New events of one warehouse, and the transaction that marks them as handled."""

    connection: Connection
    warehouse: Warehouse
    events: list[Event]
    now: float

    def commits(self) -> Iterator[tuple[Event, CommitData]]:
        """Yields the events of commits to tables, generic tables and volumes."""
        return commits_among(self.events)


BatchHandler = Callable[[EventBatch], None]


@dataclass(frozen=True)
class TwoStepHandler:
    """A handler that does its slow work, and its calls to other services, before the transaction begins.

    `prepare` changes nothing. The function that it returns may be given any of the same events, more than once.
    """

    prepare: Callable[[Database, Warehouse, list[Event]], BatchHandler]


EventHandler = BatchHandler | TwoStepHandler


def commits_among(events: list[Event]) -> Iterator[tuple[Event, CommitData]]:
    for event in events:
        is_view_or_purge = event.type.startswith("lakepact.view.") or event.type.endswith(".purged")
        if isinstance(event.data, CommitData) and not is_view_or_purge:
            yield event, event.data


def table_of(event: Event) -> Identifier:
    """Returns the name that the table has after the event."""
    new_name = getattr(event.data, "renamed_to", None)
    return parse_name(new_name) if new_name else (*event.data.namespace, event.data.name)


def table_key(warehouse: Warehouse, name: Identifier) -> str:
    return f"{warehouse.id} {identifiers.key(name)}"


def changes_on_main(data: CommitData) -> list[Change]:
    return [change for change in data.changes if change.branch == "main"]
