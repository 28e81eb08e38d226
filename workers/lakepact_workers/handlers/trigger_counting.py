"""Counts a batch of commits towards many triggers. It does no I/O."""

from functools import lru_cache
from typing import NamedTuple

import orjson

from lakepact_catalog.model import identifiers
from lakepact_common.names import parse_name
from lakepact_events.types import Event
from lakepact_workers.handlers.trigger_progress import InputCommit, TriggerProgress
from lakepact_workers.queue.batch import commits_among, table_of
from lakepact_workers.resources.resource_store import RawTrigger
from lakepact_workers.resources.specs import Trigger

AT_ONCE = 0.0


class Counted(NamedTuple):
    state: str
    due: float | None  # when to evaluate the trigger, if the commits call for that


class CommitCounter:
    def __init__(self, events: list[Event]) -> None:
        self._commits: dict[str, list[InputCommit]] = {}
        for event, data in commits_among(events):
            key = identifiers.key(table_of(event))
            self._commits.setdefault(key, []).append(InputCommit(key, event, data))

    @property
    def has_commits(self) -> bool:
        return bool(self._commits)

    def concerns(self, raw: RawTrigger) -> bool:
        _, keys = _parse(raw.spec)
        return not self._commits.keys().isdisjoint(keys)

    def traceparent(self, raw: RawTrigger) -> str:
        """Returns the trace of one of the commits to the trigger's inputs."""
        _, keys = _parse(raw.spec)
        return next((self._commits[key][-1].traceparent for key in keys if key in self._commits), "")

    def count(self, raw: RawTrigger) -> Counted:
        trigger, keys = _parse(raw.spec)
        progress = TriggerProgress.model_validate_json(raw.state)
        counted = [progress.count(trigger, commit) for key in keys for commit in self._commits.get(key, ())]
        due = None
        if any(counted) and progress.unmeasured:  # before the snapshots expire
            due = AT_ONCE
        elif any(counted) and progress.reason(trigger):
            due = progress.due(trigger)
        return Counted(progress.model_dump_json(), due)


@lru_cache(maxsize=20_000)
def _parse(spec: str) -> tuple[Trigger, tuple[str, ...]]:
    """Returns a trigger, and the keys of its inputs."""
    trigger = Trigger.model_validate(orjson.loads(spec))
    return trigger, tuple(dict.fromkeys(identifiers.key(parse_name(name)) for name in trigger.inputs))
