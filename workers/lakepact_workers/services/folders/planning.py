"""What the planners of all kinds of object share while one folder is being planned."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_common.errors import (
    AccessDeniedError,
    BadRequestError,
    CatalogError,
    ConflictError,
    MaskedNotFoundError,
    NotFoundError,
)
from lakepact_workers.resources.folder_parser import (
    Declared,
    FileProblem,
    ObjectKey,
    Problems,
    Severity,
    describe,
    summarize,
)
from lakepact_workers.resources.folder_store import FolderObject
from lakepact_workers.services.folders.models import Action, Drift, DriftReason, FolderChange

Subject = Declared[object] | FolderObject  # an object that the folder declares, or that it used to

CHANGED_OUTSIDE = "was changed outside this folder. Applying the folder replaces that change."
DELETED_OUTSIDE = "was removed outside this folder. Applying the folder brings it back."


@dataclass
class Planning:
    caller: Caller
    warehouse: Warehouse
    folder: str | None
    prune: bool
    is_applying: bool
    held: dict[ObjectKey, FolderObject]  # by this folder, or by another if this one declares it too
    problems: Problems
    changes: dict[ObjectKey, FolderChange] = field(default_factory=dict)
    drift: list[Drift] = field(default_factory=list)
    forgotten: list[ObjectKey] = field(default_factory=list)  # what the folder will no longer hold
    decided_on: list[object] = field(default_factory=list)  # what the plan's id stands for

    def last_applied(self, declared: Declared[object]) -> FolderObject | None:
        held = self.held.get(declared.key)
        return held if held and held.folder == self.folder else None

    def other_folder(self, declared: Declared[object]) -> str | None:
        """Returns the folder that this one takes the object from."""
        held = self.held.get(declared.key)
        return held.folder if held and self.folder not in (None, held.folder) else None

    def record(self, declared: Declared[object], applied: str, source_digest: str = "") -> FolderObject:
        """Returns the row which says that this folder holds the object."""
        return FolderObject(*declared.key, self.folder or "", declared.name, applied, source_digest)

    def add_change(self, subject: Subject, action: Action, decided_on: object, **details: Any) -> None:
        key = object_key(subject)
        other = self.other_folder(subject) if isinstance(subject, Declared) else None
        self.changes[key] = FolderChange(**_view_fields(subject), action=action, moved_from=other, **details)
        if action != "unchanged":
            self.decided_on.append((key, action, decided_on))
        if other:
            message = f"{describe(subject.kind, subject.name)} moves here from the folder {other}."
            self.report("warning", subject, message)

    def add_drift(self, subject: Subject, reason: DriftReason, predicate: str) -> None:
        message = f"{describe(subject.kind, subject.name)} {predicate}"
        self.drift.append(Drift(**_view_fields(subject), reason=reason, message=message))

    def should_end(self, held: FolderObject) -> bool:
        """Takes an object that has left the folder but is still on the server. Without a prune, that is drift."""
        if not self.prune:
            self.add_drift(held, "not-in-folder", "is no longer in the folder. Use --prune to end it.")
        return self.prune

    def report(self, severity: Severity, subject: Subject, message: str, line: int = 0) -> None:
        file, first_line = self._place(subject)
        self.problems.add(severity, file, line or first_line, message)

    @contextmanager
    def collecting(self, subject: Subject) -> Iterator[None]:
        """Records a refusal and carries on, so that one run reports all. A denial ends the request, and is audited."""
        try:
            yield
        except (AccessDeniedError, MaskedNotFoundError) as denial:
            # Reviewers plan a folder too, although the pipeline holds its signatures and subscriptions.
            if not self.is_applying and subject.kind != "Contract" and isinstance(denial, AccessDeniedError):
                message = f"{describe(subject.kind, subject.name)} is left out of this plan, and you could not apply it."
                self.report("warning", subject, f"{message} {denial.message}")
                return
            denial.message = str(FileProblem("error", *self._place(subject), _refusal(subject, denial)))
            raise
        except (BadRequestError, ConflictError, NotFoundError) as error:
            self.report("error", subject, _refusal(subject, error))

    def _place(self, subject: Subject) -> tuple[str, int]:
        return (subject.file, subject.line) if isinstance(subject, Declared) else (subject.folder, 0)


def _refusal(subject: Subject, error: CatalogError) -> str:
    if isinstance(subject, Declared):
        return error.message
    return f"{describe(subject.kind, subject.name)} cannot be pruned. {error.message}"


def object_key(subject: Subject) -> ObjectKey:
    return subject.key if isinstance(subject, Declared) else (subject.kind, subject.key)


def _view_fields(subject: Subject) -> dict[str, Any]:
    return subject.summary() if isinstance(subject, Declared) else summarize(subject.kind, subject.name)
