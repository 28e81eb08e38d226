"""The routes for runs."""

from typing import Literal

from pydantic import Field

from lakepact_catalog.access import privileges
from lakepact_catalog.access.principals import spoken
from lakepact_catalog.access.privileges import Target
from lakepact_catalog.errors import Denied
from lakepact_catalog.rest.routing import Call, Routes
from lakepact_catalog.rest.shapes import IN_WAREHOUSE, Body, Line, Reply, Word, path
from lakepact_workers import runs
from lakepact_workers.holders import absent, holds
from lakepact_workers.runs import Report, Run

routes = Routes(IN_WAREHOUSE)


class NewRun(Body):
    inputs: list[Line] = Field(max_length=1000)
    branches: dict[Line, Word] = Field(default={}, max_length=1000)
    """For the inputs that are not read from `main`."""


class Runs(Reply):
    runs: list[Run]


def _inputs(call: Call, run: Run) -> list[Target]:
    targets = [
        privileges.table(call.warehouse.target, path(each.table), each.table_id) for each in run.inputs
    ]
    if not targets:
        return [call.warehouse.target]
    return call.gate.as_of([(target, run.started_at.timestamp()) for target in targets])


def _run(call: Call, change: Literal["", "report", "release"] = "") -> Run:
    """Seen by those who may describe its inputs, and changed by its holder. Their owners may release it too."""
    warehouse = call.warehouse
    with call.catalog.database.read() as connection:
        run = runs.lookup(connection, warehouse, call.part("run"))
    held = run is not None and holds(call, run.holder)
    if run is None or not (
        (held and change) or all(call.gate.each(call.principal, "describe", _inputs(call, run)))
    ):
        raise absent(call, "Run", call.part("run"))
    if (
        change
        and not held
        and not (change == "release" and all(call.gate.each(call.principal, "own", _inputs(call, run))))
    ):
        raise Denied(
            f"Run {run.id} is held by {spoken(run.holder) or 'the administrators'}. Ask them.",
            f"run {run.id}",
        )
    return run


@routes.add("POST", "/runs", 201)
def start_run(call: Call, body: NewRun) -> Run:
    branches = {path(name): branch for name, branch in body.branches.items()}
    return runs.start(
        call.catalog, call.caller, call.warehouse, list(map(path, body.inputs)), branches=branches
    )


@routes.add("GET", "/runs", trigger="string", before="string", limit="integer")
def list_runs(call: Call) -> Runs:
    warehouse, before, limit, found = call.warehouse, call.text("before"), call.limit(), list[Run]()
    while len(found) < limit:
        with call.catalog.database.read() as connection:
            page = runs.listed(connection, warehouse, call.text("trigger"), before, limit)
        found += [
            each for each in page if all(call.gate.each(call.principal, "describe", _inputs(call, each)))
        ]
        if len(page) < limit:
            break
        before = page[-1].id
    return Runs(runs=found[:limit])


@routes.add("GET", "/runs/{run}")
def show_run(call: Call) -> Run:
    return _run(call)


@routes.add("POST", "/runs/{run}/report")
def report_run(call: Call, body: Report) -> Run:
    return runs.report(call.catalog, call.caller, call.warehouse, _run(call, "report").id, body)


@routes.add("POST", "/runs/{run}/release")
def release_run(call: Call) -> Run:
    return runs.release(call.catalog, call.caller, call.warehouse, _run(call, "release").id)
