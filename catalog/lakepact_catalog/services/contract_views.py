"""The responses that show a contract."""

from datetime import datetime
from typing import Annotated

from lakepact_catalog.services.contract_revisions import RevisionStatus
from lakepact_catalog.store.check_history import PromiseTotals
from lakepact_common import durations
from lakepact_common.json_types import Json
from lakepact_common.models import ResponseModel, documented_as, to_datetime
from lakepact_common.names import format_name
from lakepact_contracts.alterations import AlterationKind
from lakepact_contracts.diff import Difference, removed_promises
from lakepact_contracts.lifecycle import ContractState, Signature
from lakepact_contracts.model import Clause
from lakepact_contracts.parser import Problem
from lakepact_contracts.versioned_names import VersionStatus
from lakepact_events.types import ContractData, Violation


class SignatureView(ResponseModel):
    consumer: str
    columns: list[str]
    """Empty if the signature covers the whole contract."""
    notified: bool
    """Whether it came with an address. The address may be a secret, so it is never shown."""
    signed_at: datetime
    holder: str
    ends_at: datetime | None

    @classmethod
    def of(cls, signature: Signature) -> "SignatureView":
        return cls(
            consumer=signature.consumer,
            columns=list(map(format_name, signature.columns)),
            notified=bool(signature.notify),
            signed_at=to_datetime(signature.signed_at),
            holder=signature.holder,
            ends_at=to_datetime(signature.ends_at) if signature.ends_at else None,
        )


class NoticeView(ResponseModel):
    given_at: datetime
    deadline: datetime
    next_version: str | None
    taken_away: list[str]
    awaited: list[str]
    released: list[str]

    @classmethod
    def of(cls, state: ContractState) -> "NoticeView | None":
        if (notice := state.notice) is None:
            return None
        return cls(
            given_at=to_datetime(notice.given_at),
            deadline=to_datetime(notice.deadline),
            next_version=notice.successor.version if notice.successor else None,
            taken_away=list(map(str, removed_promises(state.contract, notice.successor))),
            awaited=state.pending_consumers,
            released=list(notice.released),
        )


class CheckView(ResponseModel):
    table: str
    rule: str
    promise: str
    state: str
    """kept, breached, warned or unproven. It is pending if the data has changed since the promise was last found kept."""
    message: str
    at: datetime


class PeriodView(ResponseModel):
    state: str
    start: datetime
    end: datetime | None
    """Null while it lasts."""


class PromiseHistory(ResponseModel):
    table: str
    rule: str
    promise: str
    state: str | None
    """kept, breached, warned or unproven. It is null if this is no longer promised."""
    kept_seconds: float
    breached_seconds: float
    warned_seconds: float
    unproven_seconds: float
    kept_share: float
    """From 0 to 1. Unproven time does not count as kept."""
    periods: list[PeriodView]
    """The latest 200, newest first. The totals count them all."""

    @classmethod
    def of(cls, totals: PromiseTotals, periods: list[PeriodView]) -> "PromiseHistory":
        return cls(
            table=format_name(totals.table),
            rule=totals.rule,
            promise=totals.promise,
            state=totals.state,
            **{f"{state}_seconds": round(seconds, 3) for state, seconds in totals.seconds.items()},
            kept_share=totals.kept_share,
            periods=periods,
        )


class PromiseHistoryList(ResponseModel):
    since: datetime
    promises: list[PromiseHistory]


class ContractView(ResponseModel):
    id: str
    name: str
    version: str
    status: str
    owner: str
    tables: list[str]
    notice_period: str
    signatures: list[SignatureView]
    notice: NoticeView | None
    override_until: datetime | None
    state_id: str
    """Names the terms and the notice. A step that is given it as `if_state` is refused if either has changed."""

    @classmethod
    def of(cls, state: ContractState, now: float) -> "ContractView":
        contract = state.contract
        return cls(
            id=contract.id,
            name=contract.name,
            version=contract.version,
            status=state.stage,
            owner=contract.owner,
            tables=[format_name(table.name) for table in contract.tables],
            notice_period=durations.format_duration(contract.notice_period),
            signatures=list(map(SignatureView.of, state.signatures)),
            notice=NoticeView.of(state),
            override_until=to_datetime(state.override.expires_at)
            if state.override and state.overridden(now)
            else None,
            state_id=state.id,
        )


class StepResult(ContractView):
    changed: bool
    """False if the step had been taken already."""


class AlterationView(ResponseModel):
    """A change that a table has yet to make."""

    version: str
    allowed: bool
    """False while that version is waiting."""
    kind: AlterationKind
    table: str
    column: str
    statement: str
    """In Spark's SQL. It is a sentence if no single statement makes the change."""


class RevisionView(ResponseModel):
    number: int
    version: str
    status: RevisionStatus
    at: datetime
    actor: str


class RevisionList(ResponseModel):
    revisions: list[RevisionView]


class ReaderView(ResponseModel):
    actor: str
    last_read: datetime


class VersionedNameView(ResponseModel):
    """A read-only name that shows a table with the columns of one major version."""

    name: str
    version: str
    status: VersionStatus
    until: datetime | None
    """When the name stops working at the latest, if that is known."""
    readers: list[ReaderView]
    """Who has read it in the last 30 days, the latest first."""


class TrialView(ResponseModel):
    """Commits that a draft would have refused for one reason. The version, actor and message are of the latest."""

    rule: str
    table: str
    column: str | None
    times: int
    first_at: datetime
    last_at: datetime
    version: str
    actor: str
    message: str


class ContractDetail(ContractView):
    clauses: list[Clause]
    checks: list[CheckView]
    alterations: list[AlterationView]
    versioned_names: list[VersionedNameView]
    would_have_refused: list[TrialView]


class ContractOptions(ResponseModel):
    """What one caller may do with a contract."""

    columns: list[str]
    """Those that can be signed for."""
    held: set[str]
    """The consumers whose signatures the caller holds."""
    may_sign: bool
    may_manage: bool
    may_weaken: bool
    may_withdraw: bool


class ContractList(ResponseModel):
    contracts: list[ContractView]
    next: str | None


class ContractStep(ContractData):
    """A step has those fields of its event that are set."""

    at: datetime
    action: str
    source_version: str | None
    """The version in the file that the step brought, if it brought one."""


class ContractHistory(ResponseModel):
    steps: list[Annotated[Json, documented_as(ContractStep)]]


class ContractSource(ResponseModel):
    source: str


class ContractPlan(ResponseModel):
    """What applying a file did, or would do."""

    id: str
    """Names the file, the contract's state and who is affected. Pass it as `if_plan` to apply exactly this."""
    contract: ContractView
    changed: bool
    differences: list[Difference]
    affected: list[str]
    version_problem: str | None
    mismatches: list[Violation]
    rejection: str | None
    """Why the file cannot be applied, if that is not for its mismatches."""
    warnings: list[str]
    denial: str | None = None
    """In the plan of one file, why the caller may not apply it."""
    problems: list[Problem]
