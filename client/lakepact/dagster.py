"""Dagster sensors on the event feed, and contracts as asset checks. It needs the `dagster` extra."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import dagster as dg

from lakepact.api.base import as_list
from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact_common.names import fold_case
from lakepact_events import row_changes
from lakepact_events.filters import Filter
from lakepact_events.types import Event, RunData

_MAX_PAGES = 20  # for one tick, which Dagster ends after a minute
_MAX_RUNS = 100
_COMMIT_TYPES = ["table.created", "table.updated", "table.renamed"]
_RUN_TAG = "lakepact/run_id"

RunConfig = Callable[[Event], Any]


def table_sensor(
    tables: str | Iterable[str],
    *,
    name: str | None = None,
    run_config: RunConfig | None = None,
    url: str | None = None,
    warehouse: str | None = None,
    **sensor: Any,
) -> dg.SensorDefinition:
    """Launches one run on each tick in which the rows of a table have changed. `tables` are patterns.

    `run_config` is given the latest event. Other arguments, such as `job` or `target`, go to `dagster.sensor`.
    """
    patterns = as_list(tables)
    watched = Filter(patterns)

    def changes_rows(event: Event) -> bool:
        """The feed also has the rename of a table away from a name that is watched."""
        change = row_changes.of(event)
        return change is not None and watched.matches_table(change.table)

    feed = _Feed(url, warehouse, patterns, _COMMIT_TYPES, changes_rows)
    return _sensor(feed, name or _identifier(*patterns, "changed"), run_config, sensor, only_latest=True)


def trigger_sensor(
    trigger: str,
    *,
    name: str | None = None,
    run_config: RunConfig | None = None,
    url: str | None = None,
    warehouse: str | None = None,
    **sensor: Any,
) -> dg.SensorDefinition:
    """Launches a run each time that a Lakepact trigger fires. `run_id` gives the job the id of its pinned inputs."""

    def is_request(event: Event) -> bool:
        return isinstance(event.data, RunData) and fold_case(event.data.trigger or "") == fold_case(trigger)

    feed = _Feed(url, warehouse, [], ["retraining.requested"], is_request)
    return _sensor(feed, name or _identifier(trigger, "fired"), run_config, sensor, only_latest=False)


def event_sensor(
    types: str | Iterable[str],
    *,
    tables: str | Iterable[str] = (),
    name: str | None = None,
    run_config: RunConfig | None = None,
    url: str | None = None,
    warehouse: str | None = None,
    **sensor: Any,
) -> dg.SensorDefinition:
    """Launches a run for each event that matches patterns such as `slo.*`."""
    feed = _Feed(url, warehouse, as_list(tables), as_list(types), lambda _: True)
    return _sensor(
        feed, name or _identifier(*feed.tables, *feed.types, "events"), run_config, sensor, only_latest=False
    )


def run_id(context: dg.OpExecutionContext | dg.AssetExecutionContext) -> str:
    """Returns the id to pass to `lakepact.run`, in a job that `trigger_sensor` launched."""
    if _RUN_TAG not in context.run.tags:
        raise LakepactError(
            f"This run has no tag {_RUN_TAG}. Launch it with `lakepact trigger fire`, or add the tag."
        )
    return context.run.tags[_RUN_TAG]


def contract_check(
    contract: str,
    *,
    asset: Any,
    table: str | None = None,
    name: str | None = None,
    url: str | None = None,
    warehouse: str | None = None,
    **check: Any,
) -> dg.AssetChecksDefinition:
    """Returns an asset check that judges the data by a contract, as `lakepact contract check` does.

    `table` limits it to one of the contract's tables. Other arguments, such as `blocking`, go to
    `dagster.asset_check`.
    """

    def evaluate() -> dg.AssetCheckResult:
        with Client(url, warehouse) as client:
            if client.contracts.get(contract).status == "retired":
                return dg.AssetCheckResult(
                    passed=True, description=f"Contract {contract} has ended, and promises nothing."
                )
            results = client.within("POST", "contracts", contract, "check", body={})["tables"]
        results = [
            result for result in results if not table or fold_case(result["table"]) == fold_case(table)
        ]
        if not results:
            raise LakepactError(f"Contract {contract} has no table {table}.")
        promises = [{"table": result["table"], **item} for result in results for item in result["checks"]]
        failing = [item for item in promises if item["state"] != "kept"]
        is_warning = bool(failing) and all(item["severity"] == "warning" for item in failing)
        columns = ("table", "promise", "rule", "state", "message")
        records = [dg.TableRecord({column: item[column] for column in columns}) for item in promises]
        return dg.AssetCheckResult(
            passed=not failing,
            severity=dg.AssetCheckSeverity.WARN if is_warning else dg.AssetCheckSeverity.ERROR,
            description=" ".join(item["message"] for item in failing[:10]) or None,
            metadata={
                "promises": dg.MetadataValue.table(
                    records, dg.TableSchema([dg.TableColumn(name) for name in columns])
                ),
                "failing": len(failing),
                "snapshots": {result["table"]: str(result["snapshot_id"]) for result in results},
            },
        )

    check.setdefault("description", f"The data keeps the Lakepact contract {contract}.")
    return dg.asset_check(asset=asset, name=name or _identifier("contract", contract), **check)(evaluate)


class _Feed:
    def __init__(
        self,
        url: str | None,
        warehouse: str | None,
        tables: list[str],
        types: list[str],
        wants: Callable[[Event], bool],
    ) -> None:
        self.tables = tables
        self.types = types
        self._url = url
        self._warehouse = warehouse
        self._wants = wants

    def read(self, context: dg.SensorEvaluationContext, only_latest: bool) -> tuple[list[Event], str]:
        """Returns the wanted events after the sensor's cursor, and the next cursor."""
        with Client(self._url, self._warehouse) as client:
            # As with Dagster's asset sensors, only the latest of the past events counts.
            if not context.cursor:
                page = client.call("GET", "events", "recent", table=self.tables, type=self.types, limit=1000)
                return self._wanted(client, page)[:1], str(page["head"])
            try:
                return self._after(client, context.cursor, only_latest)
            except LakepactError as error:
                if error.status not in (400, 410):  # the cursor is ahead of the log, or behind it
                    raise
                # Dagster drops a request whose run key it has seen.
                context.log.warning(
                    "Lakepact's log no longer has this sensor's place. It goes on from the oldest event."
                )
                return self._after(client, None, only_latest)

    def _after(self, client: Client, cursor: str | None, only_latest: bool) -> tuple[list[Event], str]:
        events: list[Event] = []
        for _ in range(_MAX_PAGES):
            page = client.call("GET", "events", after=cursor, table=self.tables, type=self.types, limit=1000)
            events += self._wanted(client, page)
            if only_latest:
                events = events[-1:]
            elif len(events) >= _MAX_RUNS:
                last = events[_MAX_RUNS - 1]
                return events[:_MAX_RUNS], f"{last.position}:{last.id}"
            if page["cursor"] == cursor:
                break
            cursor = page["cursor"]
        return events, page["cursor"]

    def _wanted(self, client: Client, page: dict[str, Any]) -> list[Event]:
        events = map(Event.parse, page["events"])
        warehouse = fold_case(client.warehouse)
        return [
            event for event in events if fold_case(event.data.warehouse) == warehouse and self._wants(event)
        ]


def _sensor(
    feed: _Feed, name: str, run_config: RunConfig | None, options: dict[str, Any], only_latest: bool
) -> dg.SensorDefinition:
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        events, cursor = feed.read(context, only_latest)
        requests = [
            dg.RunRequest(
                run_key=event.id, run_config=run_config(event) if run_config else None, tags=_tags(event)
            )
            for event in events
        ]
        return dg.SensorResult(
            requests, skip_reason=None if requests else "No new event matches.", cursor=cursor
        )

    return dg.sensor(name=name, **options)(evaluate)


def _tags(event: Event) -> dict[str, str]:
    data = event.data
    tags = {
        "lakepact/event_id": event.id,
        "lakepact/event_type": event.type,
        "lakepact/subject": event.subject,
    }
    if isinstance(data, RunData):
        tags[_RUN_TAG] = data.run_id
    elif change := row_changes.of(event):
        tags["lakepact/subject"] = change.table
        if change.snapshot_id is not None:
            tags["lakepact/snapshot_id"] = str(change.snapshot_id)
    return tags


def _identifier(*parts: str) -> str:
    """Dagster's names take only letters, digits and underscores."""
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join(parts)).strip("_")
