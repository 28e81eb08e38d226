"""The requests that send a folder, and the response that says what applying it does."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lakepact_common.models import LongStr, RequestModel, ResponseModel, ShortStr
from lakepact_contracts.diff import Difference
from lakepact_workers.resources.folder_parser import MAX_OBJECTS, FileProblem, ObjectKind

Action = Literal["created", "updated", "unchanged", "terminated", "removed"]
DriftReason = Literal["changed", "terminated", "waiting", "paused", "deleted", "not-in-folder"]

# At four bytes a character, a name still fits in a PostgreSQL index.
FolderNameStr = Annotated[str, Field(min_length=1, max_length=600, pattern=r"^[^\x00]*$")]


class FolderFile(RequestModel):
    path: LongStr
    source: str


class FolderIdentity(RequestModel):
    name: FolderNameStr
    """The name under which the server remembers what the folder holds."""
    enclosing: list[FolderNameStr] = Field(default=[], max_length=300)
    """The names of the directories above it, outermost first. If one holds anything, the files are a part of it."""
    is_part: bool = False
    """Whether the files are only a part of the named folder."""


class PlanFolderRequest(RequestModel):
    files: list[FolderFile] = Field(max_length=MAX_OBJECTS)
    variables: dict[str, str] = {}
    """The value of each `${NAME}` in the Signatures, Subscriptions and Triggers."""
    folder: FolderIdentity | None = None
    """Without it, the server does not remember where the objects came from."""
    namespace: LongStr | None = None
    """The namespace of the contracts' tables whose names have none."""
    prune: bool = False
    """Whether to end the objects that the folder used to hold."""
    allow_empty: bool = False
    """Whether `files` may be empty, so that a prune ends everything that the folder holds."""

    @model_validator(mode="after")
    def _require_files(self) -> Self:
        if not (self.files or self.allow_empty):
            raise ValueError("files must have at least 1 item, unless allow_empty is set")
        return self


class ApplyFolderRequest(PlanFolderRequest):
    if_plan: ShortStr | None = None
    """The `id` of a plan. The folder is refused if it would no longer do what that plan showed."""


class ObjectView(ResponseModel):
    kind: ObjectKind
    name: str
    """For a signature, the consumer."""
    contract: str | None
    """The contract that a signature is on."""
    file: str | None
    """Null if the folder no longer declares the object."""
    line: int


class FolderChange(ObjectView):
    action: Action
    version: str | None = None
    breaking: bool = False
    differences: list[Difference] = []
    version_problem: str | None = None
    affected: list[str] = []
    """The consumers that lose a promise, and have yet to approve."""
    deadline: datetime | None = None
    """When a change under notice takes effect."""
    moved_from: str | None = None
    """The other folder that has held the object until now."""


class Drift(ObjectView):
    """A way in which the server differs from what the folder last applied."""

    reason: DriftReason
    message: str


class FolderPlan(ResponseModel):
    """What applying a folder did, or would do."""

    id: str
    """Names every change and the state that it was planned on. Pass it as `if_plan` to apply exactly this."""
    folder: str | None
    valid: bool
    """False if any problem is an error, so that applying the folder would be refused."""
    changed: bool
    breaking: bool
    changes: list[FolderChange]
    drift: list[Drift]
    problems: list[FileProblem]
