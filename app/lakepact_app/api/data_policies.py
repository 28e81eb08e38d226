"""The routes for column masks and row filters."""

from lakepact_app.api.parameters import TableName, Text
from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_catalog.services.data_policies import (
    DataPolicyList,
    DataPolicyRequest,
    DataPolicyView,
    RestrictionView,
)

router = api_router(IN_WAREHOUSE)


@router.get("/data-policies")
def list_data_policies(context: Context, warehouse: str) -> DataPolicyList:
    return context.services.data_policies.list_all(context.caller, warehouse)


@router.post("/data-policies")
def set_data_policy(context: Context, warehouse: str, body: DataPolicyRequest) -> DataPolicyView:
    """Creates a mask or a row filter, or replaces the one of that name."""
    return context.services.data_policies.save(context.caller, warehouse, body)


@router.delete("/data-policies/{policy}", status_code=204)
def delete_data_policy(context: Context, warehouse: str, policy: str) -> None:
    context.services.data_policies.delete(context.caller, warehouse, policy)


@router.get("/tables/{table}/restriction")
def explain_restriction(
    context: Context, warehouse: str, name: TableName, user: Text = ""
) -> RestrictionView:
    """Returns the masks and row filters that bind a user on this table. By default, the user is the caller."""
    return context.services.data_policies.explain(context.caller, warehouse, name, user)
