"""The routes for runs."""

from lakepact_app.api.parameters import DEFAULT_LIMIT, Limit, Text
from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_workers.runs import RunRecord, RunReport
from lakepact_workers.services.runs import ReleasedRuns, ReleaseRunsRequest, RunList, StartRunRequest

router = api_router(IN_WAREHOUSE)


@router.post("/runs", status_code=201)
def start_run(context: Context, warehouse: str, body: StartRunRequest) -> RunRecord:
    return context.services.runs.start(context.caller, warehouse, body)


@router.get("/runs")
def list_runs(
    context: Context, warehouse: str, trigger: Text = "", before: Text = "", limit: Limit = DEFAULT_LIMIT
) -> RunList:
    return context.services.runs.list_recent(context.caller, warehouse, trigger, before, limit)


@router.post("/runs/release")
def release_runs(context: Context, warehouse: str, body: ReleaseRunsRequest) -> ReleasedRuns:
    """Releases the runs of a trigger, or those that are older than an age."""
    return context.services.runs.release_many(context.caller, warehouse, body)


@router.get("/runs/{run}")
def show_run(context: Context, warehouse: str, run: str) -> RunRecord:
    return context.services.runs.show(context.caller, warehouse, run)


@router.post("/runs/{run}/report")
def report_run(context: Context, warehouse: str, run: str, body: RunReport) -> RunRecord:
    return context.services.runs.report(context.caller, warehouse, run, body)


@router.post("/runs/{run}/release")
def release_run(context: Context, warehouse: str, run: str) -> RunRecord:
    return context.services.runs.release(context.caller, warehouse, run)
