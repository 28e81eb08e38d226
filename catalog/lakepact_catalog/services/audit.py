"""Reads the audit log, and records denied requests in it."""

from dataclasses import dataclass
from datetime import datetime

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.store import audit_log
from lakepact_common.errors import AccessDeniedError, MaskedNotFoundError
from lakepact_common.models import ResponseModel, to_datetime
from lakepact_events.outbox.log import EventLog


class AuditEntry(ResponseModel):
    id: int
    at: datetime
    actor: str
    action: str
    warehouse: str
    object: str
    detail: str


class AuditEntryList(ResponseModel):
    entries: list[AuditEntry]


@dataclass(frozen=True)
class AuditService:
    log: EventLog
    access: AccessControl

    def list_recent(
        self, caller: Caller, actor: str, action: str, before: int | None, limit: int
    ) -> AuditEntryList:
        self.access.require(caller.principal, "own", SERVER)
        with self.log.database.read() as connection:
            rows = audit_log.list_recent(connection, actor, action, before, limit)
        return AuditEntryList(
            entries=[AuditEntry(**row._asdict() | {"at": to_datetime(row.at)}) for row in rows]
        )

    def record_denial(
        self, caller: Caller, warehouse_name: str, error: AccessDeniedError | MaskedNotFoundError
    ) -> None:
        note = error.audit_note if isinstance(error, MaskedNotFoundError) else ""
        with self.log.database.write() as connection:
            audit_log.record(
                connection,
                caller,
                self.log.clock(),
                "access.denied",
                warehouse_name,
                error.about,
                f"{error.message.removesuffix('.')}. {note}" if note else error.message,
            )
