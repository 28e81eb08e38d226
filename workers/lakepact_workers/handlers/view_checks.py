"""Has the views with contracts checked again whenever something changes that one of them may read."""

from lakepact_catalog.commit.change_summary import SCHEMA_KINDS
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services.view_monitoring import LostTable, ViewMonitor
from lakepact_catalog.store import view_graph
from lakepact_common.names import parse_name
from lakepact_contracts.rules.views import ViewBroken
from lakepact_events.types import CommitData, ContractData, Event
from lakepact_workers.queue import jobs
from lakepact_workers.queue.batch import EventBatch
from lakepact_workers.queue.jobs import Job

JOB_KIND = "views"
_CONTRACT_VERBS = ("drafted", "activated", "deprecated", "reinstated", "retired", "broken")


def on_events(batch: EventBatch) -> None:
    events = list(filter(_may_affect_views, batch.events))
    # The findings of a contract that has ended still have to be cleared.
    has_ended = any(event.type.endswith(".retired") for event in events)
    if not (has_ended or (events and view_graph.contracted(batch.connection, batch.warehouse))):
        return
    warehouse_id = batch.warehouse.id
    payloads = {event.id: payload for event in events if (payload := _lost_table(event))}
    for key, payload in (payloads | {warehouse_id: {}}).items():
        jobs.schedule_by(
            batch.connection, warehouse_id, JOB_KIND, key, payload, batch.now, f"{JOB_KIND} {warehouse_id}"
        )


def run(monitor: ViewMonitor, warehouse: Warehouse, job: Job) -> None:
    again = monitor.check(warehouse, LostTable(**job.payload))
    with monitor.log.database.write() as connection:
        jobs.finish(connection, job, None if job.payload else again)


def _may_affect_views(event: Event) -> bool:
    verb = event.type.rpartition(".")[2]
    if isinstance(event.data, CommitData):
        kinds = {change.kind for change in event.data.changes}
        return verb in ("created", "renamed", "dropped") or not kinds.isdisjoint(
            {"query-changed", "table-replaced", *SCHEMA_KINDS}
        )
    return isinstance(event.data, ContractData) and verb in _CONTRACT_VERBS


def _lost_table(event: Event) -> dict[str, object]:
    """A table may be gone before the first check of its view, which then could not tell that it had been there."""
    data = event.data
    violations = data.advisories if isinstance(data, CommitData) else getattr(data, "violations", None) or []
    broken = [item for item in violations if item.rule == ViewBroken.name and not item.column]
    if not broken:
        return {}
    return {
        "key": identifiers.key(parse_name(broken[0].table)),
        "contracts": [item.contract for item in broken],
    }
