"""The routes of server-side scan planning."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lakepact_catalog.data.results import Undecided, Unreadable
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import Invalid, Missing
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.iceberg.requests import FetchTasks, PlanScan
from lakepact_catalog.planning import plans
from lakepact_catalog.rest import iceberg, loads
from lakepact_catalog.rest.naming import entry_in_path
from lakepact_catalog.rest.routing import Call
from lakepact_catalog.storage.stores import NoSuchFile
from lakepact_contracts.tables import Json

if TYPE_CHECKING:
    from lakepact_catalog.planning.tasks import Scan

routes = iceberg.routes


@contextmanager
def _scanning(call: Call, entry: Entry, file: str, asked: PlanScan) -> Iterator["Scan"]:
    from lakepact_catalog.planning.tasks import Scan

    entries, warehouse = call.catalog.entries, call.warehouse
    try:
        current = file == entry.metadata_location
        document = (
            entries.document(warehouse, entry) if current else Document.read(file, warehouse.store.read(file))
        )
        yield Scan(entries.files(warehouse, entry.id), document.table, asked)
    except (NoSuchFile, Unreadable, Undecided) as error:
        told = f"{error} does not exist" if isinstance(error, NoSuchFile) else error
        raise Invalid(f"The scan cannot be planned: {told}") from None


def _result(call: Call, entry: Entry, scan: "Scan", plan_id: str) -> Json:
    """A small scan is answered whole. A large one is handed out in parts, to be fetched side by side."""
    if scan.parts[1:]:
        tasks: Json = {"plan-tasks": [f"{plan_id}:{place}" for place in range(len(scan.parts))]}
    else:
        tasks = scan.tasks(scan.parts[0] if scan.parts else [])
    given = loads.access(call, entry).get("storage-credentials")
    return {"status": "completed", **tasks, **({"storage-credentials": given} if given else {})}


def _plan(call: Call, identifier: str, noun: str) -> tuple[Entry, Any]:
    entry = entry_in_path(call, "table", "read")
    with call.catalog.database.read() as connection:
        if plan := plans.lookup(connection, entry, call.principal.subject, identifier):
            return entry, plan
    raise Missing(noun, identifier[:100])


@routes.add("POST", f"{iceberg.TABLE}/plan")
def plan_table_scan(call: Call, body: PlanScan) -> Json:
    entry = entry_in_path(call, "table", "read")
    with _scanning(call, entry, entry.metadata_location, body) as scan:
        scan.parts  # noqa: B018 - a plan that fails is not kept
        with call.catalog.database.write() as connection:
            plan_id = plans.add(
                connection, entry, call.principal.subject, body.document(), call.catalog.now()
            )
        call.count(entry.id, "scans", scan.selected)
        return _result(call, entry, scan, plan_id) | {"plan-id": plan_id}


@routes.add("GET", f"{iceberg.TABLE}/plan/{{plan_id}}")
def fetch_planning_result(call: Call) -> Json:
    entry, plan = _plan(call, call.part("plan_id"), "Plan id")
    if plan.cancelled:
        return {"status": "cancelled"}
    with _scanning(call, entry, plan.metadata_location, PlanScan.model_validate(plan.request)) as scan:
        return _result(call, entry, scan, plan.id)


@routes.add("DELETE", f"{iceberg.TABLE}/plan/{{plan_id}}", 204)
def cancel_planning(call: Call) -> None:
    _, plan = _plan(call, call.part("plan_id"), "Plan id")
    with call.catalog.database.write() as connection:
        plans.cancel(connection, plan.id)


@routes.add("POST", f"{iceberg.TABLE}/tasks")
def fetch_scan_tasks(call: Call, body: FetchTasks) -> Json:
    identifier, _, place = body.plan_task.partition(":")
    entry, plan = _plan(call, identifier, "Plan task")
    with _scanning(call, entry, plan.metadata_location, PlanScan.model_validate(plan.request)) as scan:
        if plan.cancelled or place not in map(str, range(len(scan.parts))):
            raise Missing("Plan task", body.plan_task[:100])
        return scan.tasks(scan.parts[int(place)])
