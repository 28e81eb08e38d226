"""The routes for contracts, and for the notices and breaches that they cause."""

from lakepact_app.api.parameters import DEFAULT_LIMIT, Limit, RecentDays, TableName, Text
from lakepact_app.api.routing import IN_WAREHOUSE, Context, api_router
from lakepact_catalog.services.contract_checks import CheckContractRequest, ContractCheckResult
from lakepact_catalog.services.contract_drafts import DraftRequest
from lakepact_catalog.services.contract_requests import (
    ApplyContractRequest,
    ConsumerRequest,
    ContractFile,
    OverrideContractRequest,
    ProposeContractRequest,
    SignContractRequest,
    StepRequest,
    TerminateContractRequest,
)
from lakepact_catalog.services.contract_views import (
    ContractDetail,
    ContractHistory,
    ContractList,
    ContractPlan,
    ContractSource,
    PromiseHistoryList,
    RevisionList,
    StepResult,
)
from lakepact_catalog.services.overview import Overview
from lakepact_catalog.services.usage import RECENT_DAYS

router = api_router(IN_WAREHOUSE)
_ANY_STATE = StepRequest()


@router.get("/contracts")
def list_contracts(
    context: Context, warehouse: str, after: Text = "", limit: Limit = DEFAULT_LIMIT
) -> ContractList:
    return context.services.contract_lists.list_after(context.caller, warehouse, after, limit)


@router.post("/contracts")
def apply_contract(context: Context, warehouse: str, body: ApplyContractRequest) -> ContractPlan:
    """Registers a contract or a revision. A revision that removes a signed promise starts a notice period."""
    return context.services.contracts.apply(context.caller, warehouse, body, body.if_plan)


@router.post("/plans")
def plan_contract(context: Context, warehouse: str, body: ContractFile) -> ContractPlan:
    """Shows what applying the file would do, and changes nothing."""
    return context.services.contracts.plan(context.caller, warehouse, body)


@router.post("/proposals")
def propose_contract(context: Context, warehouse: str, body: ProposeContractRequest) -> ContractPlan:
    """Proposes a consumer's contract, which takes effect once the owner accepts it."""
    return context.services.contracts.propose(context.caller, warehouse, body)


@router.get("/drafts/{table}")
def draft_contract(context: Context, warehouse: str, name: TableName) -> ContractSource:
    """Generates a contract that promises the current schema of a table. With `read`, it suggests value rules."""
    return context.services.contract_drafts.draft(context.caller, warehouse, name)


@router.post("/drafts/{table}")
def draft_owned_contract(
    context: Context, warehouse: str, name: TableName, body: DraftRequest
) -> ContractSource:
    """Generates a contract with a given owner and address, and changes nothing."""
    return context.services.contract_drafts.draft(context.caller, warehouse, name, body)


@router.get("/contracts/{contract}")
def show_contract(context: Context, warehouse: str, contract: str) -> ContractDetail:
    return context.services.contract_queries.show(context.caller, warehouse, contract)


@router.get("/contracts/{contract}/history")
def contract_history(context: Context, warehouse: str, contract: str) -> ContractHistory:
    return context.services.contract_queries.history(context.caller, warehouse, contract)


@router.get("/contracts/{contract}/promises")
def promise_history(
    context: Context, warehouse: str, contract: str, days: RecentDays = RECENT_DAYS
) -> PromiseHistoryList:
    """Lists how each promise about data has fared in the last `days`. Those that were not kept for longest come first."""
    return context.services.contract_queries.promises(context.caller, warehouse, contract, days)


@router.get("/contracts/{contract}/revisions")
def contract_revisions(context: Context, warehouse: str, contract: str) -> RevisionList:
    """Lists every file that was applied, oldest first, with what became of it."""
    return context.services.contract_queries.revisions(context.caller, warehouse, contract)


@router.get("/contracts/{contract}/source")
def contract_source(
    context: Context, warehouse: str, contract: str, version: Text = "", revision: int | None = None
) -> ContractSource:
    """Returns the file of a revision, or the latest one of a version, or by default the one in force."""
    return context.services.contract_queries.source(context.caller, warehouse, contract, version, revision)


@router.post("/contracts/{contract}/sign")
def sign_contract(context: Context, warehouse: str, contract: str, body: SignContractRequest) -> StepResult:
    return context.services.contracts.sign(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/approve")
def approve_notice(context: Context, warehouse: str, contract: str, body: ConsumerRequest) -> StepResult:
    """Agrees to the change that is under notice. Repeating it changes nothing."""
    return context.services.contracts.approve(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/unsign")
def unsign_contract(context: Context, warehouse: str, contract: str, body: ConsumerRequest) -> StepResult:
    """Removes a signature, or takes a proposal back. Repeating it changes nothing."""
    return context.services.contracts.unsign(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/release")
def release_contract(context: Context, warehouse: str, contract: str, body: ConsumerRequest) -> StepResult:
    """Approves the change that is under notice or, if no notice is running, gives up the signature."""
    return context.services.contracts.release(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/dismiss")
def dismiss_signer(context: Context, warehouse: str, contract: str, body: ConsumerRequest) -> StepResult:
    """Gives notice on one signature, which ends with the notice period."""
    return context.services.contracts.dismiss(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/terminate")
def terminate_contract(
    context: Context, warehouse: str, contract: str, body: TerminateContractRequest
) -> StepResult:
    return context.services.contracts.terminate(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/withdraw")
def withdraw_notice(
    context: Context, warehouse: str, contract: str, body: StepRequest = _ANY_STATE
) -> StepResult:
    return context.services.contracts.withdraw(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/accept")
def accept_proposal(
    context: Context, warehouse: str, contract: str, body: StepRequest = _ANY_STATE
) -> StepResult:
    return context.services.contracts.accept(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/reject")
def reject_proposal(
    context: Context, warehouse: str, contract: str, body: StepRequest = _ANY_STATE
) -> StepResult:
    return context.services.contracts.reject(context.caller, warehouse, contract, body)


@router.post("/contracts/{contract}/override")
def override_contract(
    context: Context, warehouse: str, contract: str, body: OverrideContractRequest
) -> StepResult:
    """Lets one breaking commit through within the next hour. Every signer is notified."""
    return context.services.contracts.override(context.caller, warehouse, contract, body)


@router.get("/attention")
def show_attention(context: Context, warehouse: str) -> Overview:
    """Lists the running notices, the breached promises and the latest refused commits."""
    return context.services.overview.overview(context.caller, warehouse)


@router.post("/contracts/{contract}/check")
def check_contract(
    context: Context, warehouse: str, contract: str, body: CheckContractRequest
) -> ContractCheckResult:
    """Judges the contract's tables, or a branch of them, and changes nothing. It needs `read` on the tables."""
    return context.services.contract_checks.check(context.caller, warehouse, contract, body)
