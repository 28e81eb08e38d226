"""The events and their fields. These are public: add to them, and never rename or remove one."""

from datetime import datetime
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny


class Model(BaseModel):
    # A later release may add fields, and a consumer built on this one must still read its events.
    model_config = ConfigDict(extra="allow", frozen=True, use_attribute_docstrings=True, defer_build=True)


class Change(Model):
    """One change that a commit made. `kind` determines which of the other fields are set."""

    kind: str
    column: str | None = None
    old: str | None = None
    """The earlier type, name, location or version."""
    new: str | None = None
    branch: str | None = None
    operation: str | None = None
    """The snapshot's operation: append, overwrite, delete or replace."""
    snapshot_id: int | None = None
    previous_snapshot_id: int | None = None
    rows_added: int | None = None
    """The count that the writer reported in the snapshot's summary."""
    rows_removed: int | None = None
    count: int | None = None
    keys: list[str] | None = None


class Violation(Model):
    rule: str
    contract: str
    table: str
    column: str | None
    message: str


class Advisory(Violation):
    severity: Literal["error", "warning"] = "error"
    """It is `warning` for a rule that never refuses a commit."""


class Data(Model):
    warehouse: str = ""
    namespace: list[str] = []
    name: str = ""
    """The table or view, if the event is about one."""
    table_id: str | None = None
    """The catalog's own id for the table or view. Unlike the UUID, it cannot be chosen by a writer."""
    actor: str = ""


class CommitData(Data):
    """A table or view was created, updated, renamed or dropped."""

    table_uuid: str
    metadata_location: str | None = None
    previous_metadata_location: str | None = None
    changes: list[Change] = []
    renamed_to: str | None = None
    registered: bool | None = None
    """True if the table was registered from an existing metadata file."""
    purged: bool | None = None
    """For a drop, whether it asked for the files to be deleted. For a purge, whether they were."""
    reason: str | None = None
    """The reason that a purge did not delete the files."""
    deed: str | None = None
    """The operation, if the event type does not identify it: restored, undropped, compacted and so on."""
    rows: int | None = None
    """For a rename, the number of rows that the table's last writer reported."""
    advisories: list[Advisory] = []
    """Violations that refuse nothing: of warning rules, of drafts, and `view-broken` where a view does not bind a table."""
    unchecked: list[str] = []
    """The contracts with a promise that is enforced at commit, but that could not be proven for this commit."""
    checked_after: list[str] = []
    """The contracts with rules that are only ever checked after a commit, and are yet to be for this one."""
    failing: list[str] = []
    """The contracts with a promise that the data fails: under an override, with older rows, or in a warning rule."""
    direct: bool | None = None
    """True if the change was found in an upstream catalog, and did not pass Lakepact. Its actor is `unknown`."""


class RefusalData(Data):
    """A commit was refused, and nothing changed."""

    table_uuid: str | None = None
    message: str
    violations: list[Violation]
    signers: list[str] = []
    affected: list[str] | None = None
    """The signers who rely on what it would have broken. It is null in the events of earlier releases."""
    changes: list[Change] = []
    """The changes that the commit would have made."""
    about_data: bool = False
    refusal_id: str | None = None
    link: str | None = None
    query: str | None = None
    """A query in DuckDB's dialect that finds every failing row in `batch`, the data that was to be written."""
    rows_captured: int = 0
    """How many failing rows were saved for `lakepact refusal show --rows`."""


class QuarantineData(Data):
    """A commit was made without its failing rows, which went to the table's quarantine."""

    table_uuid: str
    snapshot_id: int
    quarantine: str
    """The name of the table that has the failing rows."""
    quarantine_id: str
    rows_committed: int
    rows_quarantined: int
    violations: list[Violation]
    signers: list[str] = []


class RebuildData(Data):
    """A rebuild began, or ended without replacing the table. One that succeeds ends with a `table.updated`."""

    table_uuid: str
    contracts: list[str]
    rebuilt_by: str
    deadline: datetime
    warning: str | None = None
    """Set if the old table's files may be deleted, or have been, while readers still need them."""


class ContractData(Data):
    """A contract changed state. There is one event for each table that it governs."""

    table_uuid: str | None = None
    contract: str
    version: str
    stage: str
    owner: str = ""
    signers: list[str] = []
    """Every consumer that was a signer before or after the change."""
    step: str
    """An id shared by all the events of this change."""
    consumer: str | None = None
    columns: list[str] | None = None
    deadline: datetime | None = None
    next_version: str | None = None
    """The revision that takes effect at the deadline. Without one, the contract ends."""
    awaited: list[str] | None = None
    taken_away: list[str] | None = None
    reason: str | None = None
    violations: list[Violation] | None = None
    state_id: str | None = None
    """The contract's state after the change. A later step can name it, to be refused if it has changed again."""
    withdrawn_version: str | None = None
    """The waiting revision that this change cancels."""


class BypassData(ContractData):
    """A change that went straight to an upstream catalog has broken a contract. It was too late to refuse it."""

    metadata_location: str | None = None
    changes: list[Change] = []


class SloData(Data):
    """A promise that is checked after commits failed, or holds again."""

    table_uuid: str
    contract: str
    rule: str
    promise: str
    message: str
    snapshot_id: int | None = None
    severity: Literal["error", "warning"] = "error"
    """It is `warning` in `slo.warned`, and in the `slo.recovered` that follows one."""


class PropertiesData(Data):
    """A namespace changed. Values are left out, because people keep secrets in them."""

    updated: list[str] = []
    removed: list[str] = []
    taken_over: bool | None = None
    """True if Lakepact has begun to take the namespace over from an upstream catalog."""


class WarehouseData(Data):
    project: str
    location: str | None = None


class GrantData(Data):
    project: str | None = None
    on: str
    """server, project, warehouse, namespace, table or role. The event's subject is its name."""
    to: str
    privilege: str


class ShareData(Data):
    share: str
    tables: list[str]
    expires: datetime


class PolicyData(Data):
    on: str
    policy: str
    """protected, residency, maintenance, contract-lock, mask or filter. For the last two, the subject is its name."""
    value: Any = None


class TagData(Data):
    field: str | None = None
    """The column's field id, or `name` and its name in a view."""
    added: list[str]
    removed: list[str]


class Pin(Model):
    table: str
    table_id: str | None = None
    table_uuid: str
    snapshot_id: int | None
    """Null if the table was empty."""
    metadata_location: str
    version: str | None = None
    """The last announced version of a generic table or a volume."""


class RunData(Data):
    run_id: str
    status: str
    trigger: str | None = None
    reason: str | None = None
    inputs: list[Pin]


_VERBS: list[tuple[str, str, type[Data]]] = [
    *(
        (kind, "created updated renamed dropped purged", CommitData)
        for kind in ("table", "view", "generic", "volume")
    ),
    ("policy", "changed", PolicyData),
    ("tags", "changed", TagData),
    ("commit", "refused", RefusalData),
    ("commit", "quarantined", QuarantineData),
    ("rebuild", "started cancelled expired", RebuildData),
    ("contract", "drafted activated proposed rejected signed released unsigned dismissed", ContractData),
    ("contract", "deprecated reminded reinstated retired overridden broken", ContractData),
    ("contract", "bypassed", BypassData),
    ("slo", "breached warned recovered", SloData),
    ("namespace", "created updated dropped", PropertiesData),
    ("warehouse", "created updated dropped", WarehouseData),
    ("project", "created dropped", WarehouseData),
    ("grant", "added removed", GrantData),
    ("client", "created rotated deleted", Data),
    ("share", "created updated deleted", ShareData),
    ("retraining", "requested", RunData),
    ("run", "started reported released", RunData),
    ("subscription", "tested", Data),  # sent by `subscription test`, and never logged
]
TYPES = {f"lakepact.{noun}.{verb}": model for noun, verbs, model in _VERBS for verb in verbs.split()}


class Event(Model):
    """A CloudEvent. `data` is of the class that `TYPES` gives for its type."""

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(pattern="^[0-9a-f-]{36}$")
    source: str
    type: str
    subject: str
    time: datetime
    datacontenttype: Literal["application/json"] = "application/json"
    partitionkey: str
    """The table's UUID, or the id of whatever else the event is about."""
    sequence: str = Field(pattern="^[0-9]{20}$")
    """Counts the events of one source from 1, without gaps. After a restore of the database it jumps ahead."""
    position: str = Field(pattern="^[0-9]{1,18}$")
    """The event's position in the log. Pass it as the feed's `after`."""
    requestid: str = ""
    """The id of the request that caused the event, as in the reply's `X-Request-Id` and in the logs."""
    traceparent: str = ""
    """The OpenTelemetry span that caused the event, in the W3C form, if it was recorded."""
    truncated: bool = False
    """The event was too large for the broker. The feed has the complete event."""
    replayed: bool = False
    data: SerializeAsAny[Data]

    @classmethod
    def parse(cls, body: bytes | dict[str, Any]) -> "Event":
        fields = orjson.loads(body) if isinstance(body, bytes) else body
        data = TYPES.get(fields["type"], Data).model_validate(fields["data"])
        return cls.model_validate({**fields, "data": data})
