"""The routes for finding, describing and previewing tables, and for their tags and policies."""

from lakepact_app.api.parameters import DEFAULT_LIMIT, Limit, TableName, Text
from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_catalog.services.contract_drafts import Inventory
from lakepact_catalog.services.governance import (
    ContractLockRequest,
    ContractLockResult,
    ProtectionRequest,
    ResidencyRequest,
    TagList,
    TagRequest,
)
from lakepact_catalog.services.preview import PreviewRequest, PreviewResult
from lakepact_catalog.services.search import TableDetail, TableList
from lakepact_common.models import LongStr, RequestModel

router = api_router(IN_WAREHOUSE)


class CheckRegistrationRequest(RequestModel):
    metadata_location: LongStr


@router.get("/tables")
def search_tables(
    context: Context,
    warehouse: str,
    text: Text = "",
    name: Text = "",
    column: Text = "",
    tag: Text = "",
    owner: Text = "",
    after: Text = "",
    limit: Limit = DEFAULT_LIMIT,
) -> TableList:
    """Finds tables, views, generic tables and volumes. `text` may match any of the other four fields."""
    terms = {"text": text, "name": name, "column": column, "tag": tag, "owner": owner}
    return context.services.search.search(context.caller, warehouse, terms, after, limit)


@router.get("/inventory")
def list_inventory(
    context: Context, warehouse: str, namespace: Text = "", after: Text = "", limit: Limit = DEFAULT_LIMIT
) -> Inventory:
    """Lists the tables and views at any depth below a namespace, or in the warehouse, with their contracts."""
    return context.services.contract_drafts.list_tables(context.caller, warehouse, namespace, after, limit)


@router.get("/tables/{table}")
def describe_table(context: Context, warehouse: str, name: TableName) -> TableDetail:
    return context.services.search.describe(context.caller, warehouse, name)


@router.post("/tables/{table}/preview")
def preview_table(context: Context, warehouse: str, name: TableName, body: PreviewRequest) -> PreviewResult:
    """Runs one SELECT in DuckDB's dialect on this table alone, which the query calls `t` or by its name."""
    return context.services.preview.query(context.caller, warehouse, name, body)


@router.get("/tags")
def list_tags(context: Context, warehouse: str, on: Text = "") -> TagList:
    return context.services.governance.list_tags(context.caller, warehouse, on)


@router.post("/tags")
def change_tags(context: Context, warehouse: str, body: TagRequest) -> TagList:
    """Adds and removes tags. A tag that comes from a contract is removed only with the contract."""
    return context.services.governance.change_tags(context.caller, warehouse, body)


@router.post("/protection", status_code=204)
def set_protection(context: Context, warehouse: str, body: ProtectionRequest) -> None:
    """A protected object, and everything in it, cannot be dropped or moved out."""
    context.services.governance.set_protection(context.caller, warehouse, body)


@router.post("/contract-lock")
def set_contract_lock(context: Context, warehouse: str, body: ContractLockRequest) -> ContractLockResult:
    """Under a lock, it takes a grant of `manage-contracts` itself to override, end or weaken a contract."""
    return context.services.governance.set_contract_lock(context.caller, warehouse, body)


@router.post("/residency", status_code=204)
def set_residency(context: Context, warehouse: str, body: ResidencyRequest) -> None:
    """Requires a namespace's storage to be in a region. `eu-west-1` meets `eu`."""
    context.services.governance.set_residency(context.caller, warehouse, body)


@router.post("/registrations/check", status_code=204)
def check_registration(context: Context, warehouse: str, body: CheckRegistrationRequest) -> None:
    """Checks, for a dry run, that a metadata file can be read and that its locations are in the warehouse."""
    context.services.tables.check_registration(context.caller, warehouse, body.metadata_location)
