"""The types that the client's methods return.

They are frozen dataclasses. Fields that a later server adds are ignored. States and kinds are plain strings,
because a later server may add values too.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SignatureInfo:
    """A consumer's signature on a contract."""

    consumer: str
    columns: list[str]
    """The columns that the consumer relies on. Empty means the whole contract."""
    notified: bool
    """Whether the signature has an address for alerts. The address itself is never returned."""
    signed_at: datetime
    holder: str
    """The user, client, group or role that may approve and unsign."""
    ends_at: datetime | None
    """When the signature ends, if the owner has dismissed it."""


@dataclass(frozen=True, kw_only=True)
class NoticeInfo:
    """A notice period in progress."""

    given_at: datetime
    deadline: datetime
    next_version: str | None
    """The version that takes effect at the deadline. Without one, the contract ends."""
    taken_away: list[str]
    """The promises that will be removed."""
    awaited: list[str]
    """The affected consumers that have not approved yet."""
    released: list[str]


@dataclass(frozen=True, kw_only=True)
class ContractInfo:
    """A contract's current state."""

    id: str
    name: str
    version: str
    status: str
    owner: str
    tables: list[str]
    notice_period: str
    signatures: list[SignatureInfo]
    notice: NoticeInfo | None
    override_until: datetime | None
    """Until this time, one breaking commit is allowed."""
    state_id: str = ""
    """Names the terms and the notice, for a step's `if_state`."""


@dataclass(frozen=True, kw_only=True)
class ClauseInfo:
    """One clause of a contract, and how it is enforced."""

    line: int
    table: str
    column: str
    text: str
    enforcement: str
    reason: str
    """Why the clause is not enforced, if it is not."""
    about_data: bool


@dataclass(frozen=True, kw_only=True)
class CheckInfo:
    """The latest result of a check that runs after commits."""

    table: str
    rule: str
    promise: str
    state: str
    """`kept`, `breached`, `warned`, `unproven`, or `pending` if the data has changed since the check passed."""
    message: str
    at: datetime


@dataclass(frozen=True, kw_only=True)
class PeriodInfo:
    """A stretch of time in which a promise had one state."""

    state: str
    start: datetime
    end: datetime | None
    """None while it lasts."""


@dataclass(frozen=True, kw_only=True)
class PromiseHistoryInfo:
    """How one promise about data has fared."""

    table: str
    rule: str
    promise: str
    state: str | None
    """`kept`, `breached`, `warned` or `unproven`. It is None if this is no longer promised."""
    kept_seconds: float
    breached_seconds: float
    warned_seconds: float
    unproven_seconds: float
    kept_share: float
    """From 0 to 1. Unproven time does not count as kept."""
    periods: list[PeriodInfo]
    """The latest 200, newest first."""


@dataclass(frozen=True, kw_only=True)
class AlterationInfo:
    """A change that a table has yet to make in order to match a version of its contract."""

    version: str
    allowed: bool
    """False while that version is waiting."""
    kind: str
    """`rename`, `widen`, `add` or `replace`."""
    table: str
    column: str
    statement: str
    """In Spark's SQL. It is a sentence if no single statement makes the change."""


@dataclass(frozen=True, kw_only=True)
class RevisionInfo:
    """A contract file that was applied."""

    number: int
    version: str
    status: str
    """`in force`, `waiting`, `withdrawn`, `superseded`, `ended`, `draft` or `proposed`."""
    at: datetime
    actor: str


@dataclass(frozen=True, kw_only=True)
class ReaderInfo:
    """Someone who has read a versioned name."""

    actor: str
    last_read: datetime


@dataclass(frozen=True, kw_only=True)
class VersionedNameInfo:
    """A read-only name that shows a table with the columns of one major version of its contract."""

    name: str
    version: str
    status: str
    """`in force`, `waiting` or `ending`."""
    until: datetime | None
    """When the name stops working at the latest, if that is known."""
    readers: list[ReaderInfo]
    """Who has read it in the last 30 days, the latest first."""


@dataclass(frozen=True, kw_only=True)
class TrialInfo:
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


@dataclass(frozen=True, kw_only=True)
class ContractDetails(ContractInfo):
    """A contract with its clauses and its latest check results."""

    clauses: list[ClauseInfo]
    checks: list[CheckInfo]
    alterations: list[AlterationInfo] = field(default_factory=list)
    versioned_names: list[VersionedNameInfo] = field(default_factory=list)
    would_have_refused: list[TrialInfo] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class DifferenceInfo:
    """One difference between two versions of a contract."""

    kind: str
    """`breaking`, `addition` or `cosmetic`."""
    table: str
    column: str
    message: str
    line: int


@dataclass(frozen=True, kw_only=True)
class ViolationInfo:
    """One way in which a table breaks a contract."""

    rule: str
    contract: str
    table: str
    column: str | None = None
    message: str


@dataclass(frozen=True, kw_only=True)
class ProblemInfo:
    """An error or a warning about a line of a contract file."""

    severity: str
    line: int
    message: str
    suggestion: str


@dataclass(frozen=True, kw_only=True)
class PlanResult:
    """What applying a contract file did, or would do."""

    contract: ContractInfo
    changed: bool
    differences: list[DifferenceInfo]
    affected: list[str]
    """The consumers that lose a promise."""
    version_problem: str | None
    """Set if the new version number understates the change."""
    mismatches: list[ViolationInfo]
    """How the tables fail the contract. With any, applying it is rejected."""
    warnings: list[str]
    problems: list[ProblemInfo]
    id: str = ""
    """Pass it to `apply` as `if_plan`."""
    rejection: str | None = None
    """Why the file cannot be applied, if that is not for its mismatches."""


@dataclass(frozen=True, kw_only=True)
class ContractHistoryEntry:
    """One action on a contract."""

    at: datetime
    action: str
    actor: str = ""
    contract: str
    version: str
    stage: str
    """The contract's status after the action."""
    step: str
    """An id that the action's events share."""
    owner: str = ""
    signers: list[str] = field(default_factory=list)
    consumer: str | None = None
    columns: list[str] | None = None
    deadline: datetime | None = None
    next_version: str | None = None
    awaited: list[str] | None = None
    taken_away: list[str] | None = None
    reason: str | None = None
    violations: list[ViolationInfo] | None = None
    state_id: str | None = None
    withdrawn_version: str | None = None
    source_version: str | None = None
    """The version of the file that was applied, if the action had one."""
    table_ids: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class InactiveContractInfo:
    """A contract without recent activity."""

    id: str
    owner: str
    signers: list[str]
    last_heard: datetime
    """The owner's last action, or the last commit to one of the tables."""


@dataclass(frozen=True, kw_only=True)
class TableInfo:
    """A table, view, generic table or volume."""

    name: str
    namespace: str
    kind: str
    tags: list[str]


@dataclass(frozen=True, kw_only=True)
class ColumnInfo:
    """A column of a table or view."""

    name: str
    type: str
    required: bool
    doc: str | None
    tags: list[str]
    promised_by: list[str]
    """The ids of the contracts that promise the column."""


@dataclass(frozen=True, kw_only=True)
class TableDetails(TableInfo):
    """A table with its columns, contracts and policies."""

    location: str
    columns: list[ColumnInfo]
    contracts: list[ContractInfo]
    policies: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ChangeInfo:
    """One change that a commit made. `kind` determines which other fields are set."""

    kind: str
    column: str | None = None
    old: str | None = None
    new: str | None = None
    branch: str | None = None
    operation: str | None = None
    snapshot_id: int | None = None
    previous_snapshot_id: int | None = None
    rows_added: int | None = None
    rows_removed: int | None = None
    count: int | None = None
    keys: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class TableHistoryEntry:
    """One commit to a table."""

    id: int
    version: int
    at: datetime
    actor: str
    action: str
    metadata_location: str
    rows: int | None
    changes: list[ChangeInfo]


@dataclass(frozen=True, kw_only=True)
class DroppedTableInfo:
    """A dropped table that can still be recovered."""

    id: str
    name: str
    kind: str
    actor: str
    dropped_at: datetime
    until: datetime
    """The end of the grace period."""
    purge: bool
    """Whether its files are deleted when the grace period ends."""


@dataclass(frozen=True, kw_only=True)
class PurgeResult:
    """The result of purging a dropped table."""

    finished: bool
    """If false, the purge continues, and a `table.purged` event reports its result."""
    files_deleted: bool
    reason: str | None
    """Why the files were kept."""


@dataclass(frozen=True, kw_only=True)
class NameReadInfo:
    """When a table was last read under its own name, or under a versioned name."""

    name: str
    last_read: datetime


@dataclass(frozen=True, kw_only=True)
class UsageInfo:
    """How one actor has used a table through one engine. The counts cover all time."""

    actor: str
    engine: str
    loads: int
    scans: int
    commits: int
    last_read: datetime | None
    last_write: datetime | None
    columns: list[str] | None
    """The columns that were read, or `None` if the engine does not report them."""
    names: list[NameReadInfo] = field(default_factory=list)
    """The names under which it was read, the latest first."""


@dataclass(frozen=True, kw_only=True)
class UnusedTableInfo:
    """A table without recent loads or commits."""

    name: str
    kind: str
    last_used: datetime | None
    signers: list[str]


@dataclass(frozen=True, kw_only=True)
class DependentInfo:
    """Something that depends on a table."""

    kind: str
    """`signer`, `reader`, `view`, `trigger` or `run`."""
    name: str
    detail: str
    columns: list[str] | None
    """`None` if the columns are unknown or not limited."""
    affected: str
    """`yes`, `no` or `unknown`."""


@dataclass(frozen=True, kw_only=True)
class ImpactResult:
    """Everything that depends on a table or column."""

    table: str
    column: str | None
    dependents: list[DependentInfo]
    hidden: int
    """The number of other dependents, which you may not see."""


@dataclass(frozen=True, kw_only=True)
class PreviewResult:
    """The first rows of a query's result, as text."""

    columns: list[str]
    rows: list[list[str | None]]
    more: bool
    """Whether the result has more rows."""
    sample: int | None
    """The number of rows that the query saw, if the table was too large to read in full."""
    policies: list[str] = field(default_factory=list)
    """The masks and row filters that the query saw the table through."""


@dataclass(frozen=True, kw_only=True)
class WarehouseInfo:
    """A warehouse."""

    name: str
    project: str
    location: str
    region: str | None
    options: dict[str, str]
    """The storage options, without secrets. Only administrators see them."""
    extra_locations: list[str] = field(default_factory=list)
    """The other locations that its tables may lie under."""
    upstream: str | None = None
    """The type of the catalog that it stands in front of."""


@dataclass(frozen=True, kw_only=True)
class DirectWritesInfo:
    """How many of a table's commits went straight to the upstream catalog."""

    table: str
    commits: int
    direct: int
    share: float
    last_direct_at: datetime | None
    held: bool
    """Whether a direct write has broken a contract, so that retraining waits."""


@dataclass(frozen=True, kw_only=True)
class GatewayProblemInfo:
    """A name in the upstream catalog that Lakepact cannot follow or check."""

    name: str
    message: str


@dataclass(frozen=True, kw_only=True)
class GatewayInfo:
    """The state of a warehouse that stands in front of an upstream catalog."""

    upstream: str
    mirrored: int
    """The number of tables and views that the upstream catalog owns."""
    current_as_of: datetime | None
    """Every change before this time has been found, except in the tables among the problems."""
    active_as_of: datetime | None
    """The same, for the tables that have a contract or are busy."""
    failure: str | None
    """Why the last poll did not reach its end."""
    in_doubt: int
    """The number of forwarded commits whose outcome is not known yet."""
    taken_over: list[str]
    problems: list[GatewayProblemInfo]
    tables: list[DirectWritesInfo]


@dataclass(frozen=True, kw_only=True)
class TakeOverInfo:
    """The tables and views that were taken over or, in a dry run, would be."""

    moved: list[str]
    written_directly: list[str]
    """Those that have had a direct write within the last day."""


@dataclass(frozen=True, kw_only=True)
class AssetInfo:
    """A generic table or volume."""

    name: str
    kind: str
    """`generic` or `volume`."""
    format: str | None
    location: str
    properties: dict[str, str]
    version: str | None
    config: dict[str, Any] = field(repr=False)
    """Storage options and credentials, under Iceberg's names. Only `get` returns them."""


@dataclass(frozen=True, kw_only=True)
class ApplyResult:
    """The result of applying a subscription or trigger."""

    kind: str
    name: str
    result: str
    """`created`, `updated` or `unchanged`."""


@dataclass(frozen=True, kw_only=True)
class ResourceInfo:
    """A subscription or trigger, without its secrets."""

    name: str
    spec: dict[str, Any]
    to: str
    """The destination's kind and host."""
    holder: str
    status: str
    rows_changed: int | None
    """For a trigger, the rows that have changed since it last fired."""
    fired_at: datetime | None
    fired_because: str | None = None
    last_run: str | None = None
    waiting_for: str | None = None
    waiting_until: datetime | None = None
    """When the trigger will fire if nothing changes, if that depends on time alone."""
    failure: str | None = None
    """Why the last attempt at a delivery failed, if it did."""


@dataclass(frozen=True, kw_only=True)
class SendResult:
    """The result of sending a test message."""

    delivered: bool
    error: str


@dataclass(frozen=True, kw_only=True)
class DeliveryInfo:
    """The delivery of one event to one destination."""

    id: int
    to: str
    event: str
    """The event's id."""
    type: str
    subject: str
    state: str
    """`pending`, `done` or `dead`."""
    attempts: int
    at: datetime
    """When the delivery ended, or when it is next attempted."""
    error: str


@dataclass(frozen=True, kw_only=True)
class RunInputInfo:
    """A table as a run pinned it."""

    table: str
    table_id: str | None = None
    table_uuid: str
    snapshot_id: int | None
    """`None` if the table was empty."""
    metadata_location: str
    version: str | None = None
    """The announced version of a generic table or volume."""


@dataclass(frozen=True, kw_only=True)
class RunOutputInfo:
    """A snapshot that a run wrote."""

    table: str
    snapshot_id: int | None


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """A run's record."""

    id: str
    status: str
    """`requested`, `running`, `succeeded` or `failed`."""
    released: bool
    trigger: str | None
    reason: str | None
    actor: str
    holder: str
    started_at: datetime
    inputs: list[RunInputInfo]
    current_names: dict[str, str | None]
    """The new name of each renamed input, or `None` for a dropped one."""
    git_commit: str | None
    parameters: dict[str, Any]
    metrics: dict[str, Any]
    outputs: list[RunOutputInfo]


@dataclass(frozen=True, kw_only=True)
class MaintenanceRunInfo:
    """One run of a maintenance task."""

    id: str
    task: str
    actor: str
    state: str
    """`waiting`, `running`, `done`, `skipped` or `failed`."""
    at: datetime
    dry_run: bool
    done: int
    """Progress so far, out of `total`."""
    total: int
    report: dict[str, int]
    """Counts of what the task processed, such as `files` and `bytes`."""
    reason: str
    """Why the task was skipped or failed."""


@dataclass(frozen=True, kw_only=True)
class EstimateInfo:
    """What a maintenance task would process if it ran now."""

    task: str
    report: dict[str, int]
    reason: str
    """Why the task would be skipped."""


@dataclass(frozen=True, kw_only=True)
class HealthInfo:
    """A table's file counts and maintenance state."""

    snapshots: int
    manifests: int
    data_files: int
    small_files: int
    delete_files: int
    bytes: int
    gains: list[EstimateInfo]
    recent: list[MaintenanceRunInfo]


@dataclass(frozen=True, kw_only=True)
class IdentityInfo:
    """A user or client, as the server sees it."""

    subject: str
    """Empty while authentication is off."""
    groups: list[str]
    roles: list[str]
    admin: bool


@dataclass(frozen=True, kw_only=True)
class GrantInfo:
    """A privilege that was granted."""

    to: str
    privilege: str
    on: str


@dataclass(frozen=True, kw_only=True)
class PolicyMatchInfo:
    """A Cedar policy that permits or forbids a privilege. One that has an `error` denies it."""

    policy: str
    effect: str
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class PrivilegeInfo:
    """Whether someone holds a privilege, and through which grants and policies."""

    privilege: str
    held: bool
    because: list[GrantInfo]
    policies: list[PolicyMatchInfo] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class AccessDetails(IdentityInfo):
    """A user or client, with its privileges on one object."""

    privileges: list[PrivilegeInfo]


@dataclass(frozen=True, kw_only=True)
class ClientInfo:
    """A built-in client."""

    name: str
    secret_set_at: datetime


@dataclass(frozen=True, kw_only=True)
class ClientCredential:
    """A built-in client's new secret, which the server returns only once."""

    client_id: str
    client_secret: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class AuditInfo:
    """One entry of the audit trail."""

    id: int
    at: datetime
    actor: str
    action: str
    warehouse: str
    object: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class SinkInfo:
    """A reader of the event log."""

    name: str
    position: int
    backlog: int
    retains: bool
    """Whether the log keeps events until this sink has read them."""


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """The state of the server, its broker and its workers."""

    version: str
    database: str
    broker: str | None
    broker_problem: str | None
    backlog: int | None
    """The number of events that the broker has not acknowledged."""
    worker_problem: str | None
    """Set if no worker is running, or the workers are stalled."""
    worker_lag_seconds: int
    head: int
    """The position of the newest event."""
    sinks: list[SinkInfo]
    jobs: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class RefusalInfo:
    """The latest of the refusals that have the same table, actor and broken promises."""

    id: str
    at: datetime
    table: str
    actor: str
    contracts: list[str]
    rules: list[str]
    times: int
    first_at: datetime


@dataclass(frozen=True, kw_only=True)
class RefusalDetails:
    """One refused commit."""

    id: str
    at: datetime
    table: str
    actor: str
    message: str
    query: str | None = None
    """A query in DuckDB's dialect that finds every failing row in `batch`, the data that was to be written."""
    rows_captured: int = 0


@dataclass(frozen=True, kw_only=True)
class FailingRowInfo:
    """A row that fails a promise."""

    file: str
    position: int
    """The row's place in its file, counted from 0."""
    rules: list[str]
    columns: list[str]
    """The column that failed each rule."""
    values: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class PromiseCheckInfo:
    """What a check found about one promise."""

    rule: str
    promise: str
    state: str
    """kept, breached, warned or unproven."""
    preexisting: bool
    """Whether the promise is no worse on the branch than on `main`."""
    message: str


@dataclass(frozen=True, kw_only=True)
class TableCheckInfo:
    """What a check found in one table."""

    table: str
    branch: str
    snapshot_id: int | None
    checks: list[PromiseCheckInfo]
    query: str | None
    """A query in DuckDB's dialect that finds every failing row."""
    rows: list[FailingRowInfo]


@dataclass(frozen=True, kw_only=True)
class ContractCheckResult:
    """The result of checking a contract's tables."""

    passed: bool
    tables: list[TableCheckInfo]


@dataclass(frozen=True, kw_only=True)
class PublishResult:
    """The result of publishing a branch."""

    published: bool
    """False if `main` had everything on the branch already."""
    snapshot_id: int | None
    rows_added: int
    rows_removed: int


@dataclass(frozen=True, kw_only=True)
class QuarantineReplayResult:
    """The result of replaying a table's quarantine."""

    quarantine: str
    rows_replayed: int
    rows_left: int
    more: bool
    """Whether the replay stopped at its limit, so that another may move more rows."""


@dataclass(frozen=True, kw_only=True)
class FolderChangeInfo:
    """What applying a folder does to one object."""

    kind: str
    """`Contract`, `Signature`, `Subscription` or `Trigger`."""
    name: str
    """For a signature, the consumer."""
    contract: str | None
    """The contract that a signature is on."""
    file: str | None
    line: int
    action: str
    """`created`, `updated`, `unchanged`, `terminated` or `removed`."""
    version: str | None
    breaking: bool
    differences: list[DifferenceInfo]
    version_problem: str | None
    affected: list[str]
    """The consumers that lose a promise, and have yet to approve."""
    deadline: datetime | None
    """When a change under notice takes effect."""
    moved_from: str | None = None
    """The other folder that has held the object until now."""


@dataclass(frozen=True, kw_only=True)
class DriftInfo:
    """A way in which the server differs from what a folder last applied."""

    kind: str
    name: str
    contract: str | None
    file: str | None
    line: int
    reason: str
    """`changed`, `terminated`, `waiting`, `paused`, `deleted` or `not-in-folder`."""
    message: str


@dataclass(frozen=True, kw_only=True)
class FileProblemInfo:
    """An error or a warning about a line of one of a folder's files."""

    severity: str
    file: str
    line: int
    message: str


@dataclass(frozen=True, kw_only=True)
class FolderResult:
    """What applying a folder did, or would do."""

    id: str
    """Pass it to `apply` as `if_plan`."""
    folder: str | None
    """The name under which the server remembers the folder. A single file has none."""
    valid: bool
    """False if any problem is an error, so that applying the folder would be refused."""
    changed: bool
    breaking: bool
    changes: list[FolderChangeInfo]
    drift: list[DriftInfo]
    problems: list[FileProblemInfo]


@dataclass(frozen=True, kw_only=True)
class DataPolicyInfo:
    """A column mask or a row filter."""

    name: str
    kind: str
    """`mask` or `filter`."""
    tags: list[str]
    columns: list[str]
    """The columns that it names, under their present names."""
    method: str | None
    allow: dict[str, list[str]]
    match_user: bool
    exempt: list[str]


@dataclass(frozen=True, kw_only=True)
class RowFilterInfo:
    """The rows that a reader sees are those that have one of these values in the column."""

    column: str | None
    values: list[str | int | bool]


@dataclass(frozen=True, kw_only=True)
class RestrictionInfo:
    """What one reader does not see of one table."""

    policies: list[str]
    """Empty if the reader sees all of it."""
    masks: dict[str, str]
    """The method for each masked column."""
    filters: list[RowFilterInfo]


@dataclass(frozen=True, kw_only=True)
class ShareInfo:
    """An outside party's read-only access to some tables."""

    name: str
    uri: str | None
    """The `uri` for their Iceberg REST client, if the server knows its own address."""
    warehouse: str
    credential: str | None = field(repr=False)
    """`ID:SECRET`. It is returned only when it is new."""
    tables: list[str]
    expires_at: datetime
    expired: bool
    notified: bool
    """Whether it has an address for notices."""
    warnings: list[str]
