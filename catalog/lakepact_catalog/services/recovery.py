"""A table's history, and the changes that can be undone: restoring, renaming, dropping, undropping and purging."""

import hashlib
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import compress
from typing import Annotated

import orjson

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit import commit_events
from lakepact_catalog.commit.operations import Drop, Rename
from lakepact_catalog.commit.pending import PendingChange, existing_record
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.commit.rebuilds import CancelRebuild
from lakepact_catalog.commit.restore_operations import Restore, Undrop, stale_restore
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import DroppedTable, Warehouse
from lakepact_catalog.services.purge import PurgeOutcome, Purger
from lakepact_catalog.store import dropped_tables, table_history
from lakepact_common.errors import ForbiddenError, NotFoundError
from lakepact_common.json_types import Json
from lakepact_common.models import (
    LongStr,
    RequestModel,
    ResponseModel,
    ShortStr,
    documented_as,
    parse_identifier,
    to_datetime,
)
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import Change

ChangeJson = Annotated[Json, documented_as(Change)]


class TableVersion(ResponseModel):
    id: int
    version: int
    at: datetime
    actor: str
    action: str
    metadata_location: str
    rows: int | None
    changes: list[ChangeJson]


class TableHistory(ResponseModel):
    steps: list[TableVersion]


class RestoreRequest(RequestModel):
    to: LongStr
    """A metadata file, a version of the history, a time (UTC unless it says otherwise), or an age like 2h."""
    dry_run: bool = False
    if_plan: ShortStr | None = None
    """The `plan_id` of a dry run. The restore is refused if it would no longer do what that one showed."""


class RestoreResult(ResponseModel):
    changes: list[ChangeJson]
    plan_id: str
    """Names the table's state before the restore, and the changes."""

    @classmethod
    def of(cls, change: PendingChange) -> "RestoreResult":
        changes = [item.model_dump(exclude_none=True) for item in commit_events.summarize(change)]
        decided_on = orjson.dumps([_location(change), changes])
        return cls(changes=changes, plan_id=hashlib.sha256(decided_on).hexdigest()[:12])


class RenameRequest(RequestModel):
    to: LongStr


class DroppedTableView(ResponseModel):
    id: str
    name: str
    kind: str
    actor: str
    dropped_at: datetime
    until: datetime
    purge: bool


class DroppedTableList(ResponseModel):
    tables: list[DroppedTableView]


class UndropRequest(RequestModel):
    id: LongStr | None = None
    """By default, this is the table that was dropped last under the name."""
    to: LongStr | None = None
    """A new name for the table."""


class PurgeRequest(RequestModel):
    id: LongStr | None = None
    """By default, this is the table that was dropped last under the name."""
    keep_files: bool = False
    report: bool = False
    """Answer 200 with the outcome, in place of 204."""


class PurgeResult(ResponseModel):
    finished: bool
    """False if the purge goes on in the background."""
    files_deleted: bool
    reason: str | None
    """Why the files are still there."""


@dataclass(frozen=True)
class RecoveryService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    pipeline: CommitPipeline
    purger: Purger

    def history(
        self, caller: Caller, warehouse_name: str, name: Identifier, before: int | None, limit: int
    ) -> TableHistory:
        record = self.resolver.table(
            caller, self.resolver.warehouse(caller, warehouse_name), name, "describe"
        )
        with self.log.database.read() as connection:
            versions = table_history.list_recent(connection, record.id, before, limit)
        return TableHistory(
            steps=[TableVersion(**asdict(version) | {"at": to_datetime(version.at)}) for version in versions]
        )

    def oldest_restorable(self, caller: Caller, warehouse_name: str, name: Identifier) -> int:
        """Returns the id of the latest rebuild's step, or 0. Earlier steps are those of another table."""
        record = self.resolver.table(
            caller, self.resolver.warehouse(caller, warehouse_name), name, "describe"
        )
        with self.log.database.read() as connection:
            rebuilt = table_history.latest(connection, record.id, "rebuilt")
        return rebuilt.id if rebuilt else 0

    def restore(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: RestoreRequest
    ) -> RestoreResult:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        restore = Restore(name, request.to)
        if request.dry_run or request.if_plan:
            (change,) = self.pipeline.dry_run(caller, warehouse, [restore])
            preview = RestoreResult.of(change)
            if request.if_plan not in (None, preview.plan_id):
                raise stale_restore(name)
            if request.dry_run:
                return preview
            restore = Restore(name, request.to, _location(change))
        return RestoreResult.of(self.pipeline.commit(caller, warehouse, [restore])[0].change)

    def drop(self, caller: Caller, warehouse_name: str, name: Identifier, purge: bool) -> None:
        """Drops a table, a view, a generic table or a volume."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "own")
        self.pipeline.commit(caller, warehouse, [Drop(record.name, record.kind, purge)])

    def rename(self, caller: Caller, warehouse_name: str, name: Identifier, request: RenameRequest) -> None:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "own")
        self.pipeline.commit(
            caller, warehouse, [Rename(record.name, record.kind, parse_identifier(request.to))]
        )

    def cancel_rebuild(self, caller: Caller, warehouse_name: str, name: Identifier) -> None:
        self.pipeline.commit(caller, self.resolver.warehouse(caller, warehouse_name), [CancelRebuild(name)])

    def list_dropped(self, caller: Caller, warehouse_name: str, before: str, limit: int) -> DroppedTableList:
        """Lists the caller's tables that can still be undropped, the latest first. `before` is a table's id."""
        owned = self._owned(caller, self.resolver.warehouse(caller, warehouse_name), ())
        start = next((index for index, dropped in enumerate(owned, 1) if dropped.record.id == before), 0)
        return DroppedTableList(tables=list(map(_view, owned[start : start + limit])))

    def undrop(self, caller: Caller, warehouse_name: str, name: Identifier, request: UndropRequest) -> None:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        dropped = self._find_dropped(caller, warehouse, name, request.id)
        new_name = parse_identifier(request.to) if request.to else dropped.record.name
        self.pipeline.commit(caller, warehouse, [Undrop(new_name, dropped)])

    def purge(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: PurgeRequest
    ) -> PurgeResult:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self._find_dropped(caller, warehouse, name, request.id).record
        if run_ids := self.purger.runs_that_need(warehouse, record):
            raise ForbiddenError(
                f"Run {run_ids[0]} has pinned this version. To let it go: lakepact run release {run_ids[0]}"
            )
        with self.log.database.write() as connection:
            dropped_tables.purge_now(connection, record.id, not request.keep_files, self.log.clock())
        outcome = self.purger.purge_soon(caller, record.id)
        return PurgeResult(
            finished=outcome is not None,
            files_deleted=outcome is PurgeOutcome.DELETED,
            reason=outcome.value if outcome else None,
        )

    def _owned(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> list[DroppedTable]:
        with self.log.database.read() as connection:
            recoverable = dropped_tables.list_recoverable(connection, warehouse, name)
            securables = dropped_tables.securables(connection, warehouse, recoverable)
        return list(compress(recoverable, self.access.allows_each(caller.principal, "own", securables)))

    def _find_dropped(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, table_id: str | None
    ) -> DroppedTable:
        for dropped in self._owned(caller, warehouse, name):
            if table_id in (None, dropped.record.id):
                return dropped
        self.access.require(caller.principal, "own", privileges.table(warehouse.securable, name, None))
        raise NotFoundError("Dropped table", f"{format_name(name)}. See: lakepact table dropped")


def _location(change: PendingChange) -> str | None:
    record = existing_record(change)
    return record.metadata_location if record else None


def _view(dropped: DroppedTable) -> DroppedTableView:
    return DroppedTableView(
        id=dropped.record.id,
        name=format_name(dropped.record.name),
        kind=dropped.record.kind,
        actor=dropped.actor,
        dropped_at=to_datetime(dropped.at),
        until=to_datetime(dropped.due),
        purge=dropped.purge,
    )
