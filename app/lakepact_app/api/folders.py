"""The routes that plan and apply a folder."""

from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_workers.services.folders.models import ApplyFolderRequest, FolderPlan, PlanFolderRequest

router = api_router(IN_WAREHOUSE)


@router.post("/folders/plan")
def plan_folder(context: Context, warehouse: str, body: PlanFolderRequest) -> FolderPlan:
    """Reports what applying the files would do, with their problems and drift. Nothing changes."""
    return context.services.folders.plan(context.caller, warehouse, body)


@router.post("/folders/apply")
def apply_folder(context: Context, warehouse: str, body: ApplyFolderRequest) -> FolderPlan:
    """Applies files of contracts, signatures, subscriptions and triggers: all of them, or none."""
    return context.services.folders.apply(context.caller, warehouse, body)
