"""Lists refused commits, and shows the rows that failed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import compress, count, islice
from typing import Any

from pydantic import ValidationError

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.event_visibility import EventVisibility
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit.refused_rows import CapturedRows
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import refusals, tables
from lakepact_catalog.store.refusals import RefusalGroup
from lakepact_catalog.store.reservations import ScopedReader
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.errors import BadRequestError, MaskedNotFoundError, NotFoundError, UnavailableError
from lakepact_common.logs import logger
from lakepact_common.models import ResponseModel, to_datetime
from lakepact_common.names import Identifier, fold_path, format_name, parse_name
from lakepact_contracts.checks.samples import SampleRow
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import RefusalData
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.stores import MissingFileError

_PAGE_SIZE = 500


class RefusalView(ResponseModel):
    id: str
    at: datetime
    table: str
    data: RefusalData


class RefusalSummary(ResponseModel):
    """The latest of the refusals that have the same table, actor and broken promises."""

    id: str
    at: datetime
    table: str
    actor: str
    contracts: list[str]
    rules: list[str]
    message: str
    """Of the first violation."""
    times: int
    first_at: datetime


class RefusalList(ResponseModel):
    refusals: list[RefusalSummary]


class RefusedRows(ResponseModel):
    rows: list[SampleRow]
    reason: str | None
    """Why there are no rows."""
    policies: list[str] = []
    """The masks and row filters that have been applied to them."""


@dataclass(frozen=True)
class RefusalService:
    """A refusal is visible to those who may see its event, and its rows to those who may read its table."""

    log: EventLog
    access: AccessControl
    resolver: NameResolver
    warehouses: WarehouseStore
    visibility: EventVisibility
    rows_retention: float

    def list_groups(self, caller: Caller, warehouse_name: str, table: Identifier, limit: int) -> RefusalList:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        listed: list[RefusalGroup] = []
        for offset in count(0, _PAGE_SIZE):
            with self.log.database.read() as connection:
                page = refusals.groups(connection, warehouse, table, offset, _PAGE_SIZE)
            wanted = [group for group in page if not table or _is_about(group.latest, table)]
            listed += compress(wanted, self._can_see(caller, [group.latest for group in wanted]))
            if len(page) < _PAGE_SIZE or len(listed) >= limit:
                break
        return RefusalList(refusals=list(map(_summary, listed[:limit])))

    def recent(self, caller: Caller, warehouse: Warehouse, limit: int) -> list[RefusalView]:
        return list(map(_view, islice(self._visible(caller, warehouse), limit)))

    def show(self, caller: Caller, warehouse_name: str, refusal_id: str) -> RefusalView:
        return _view(self._find(caller, self.resolver.warehouse(caller, warehouse_name), refusal_id))

    def rows(self, caller: Caller, warehouse_name: str, refusal_id: str) -> RefusedRows:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        row = self._find(caller, warehouse, refusal_id)
        table = privileges.table(warehouse.securable, _name(row), row.data.get("table_id"))
        self.access.require(caller.principal, "read", self.access.as_of([(table, row.at)])[0])
        if not row.data.get("rows_captured"):
            return RefusedRows(rows=[], reason="No rows were captured for this refusal.")
        if row.rows_until and min(row.rows_until, row.at + self.rows_retention) > self.log.clock():
            # The table's writers can replace the file, for instance with a link to another table's.
            folder = locations.normalize(row.rows_location.rpartition("/")[0])
            with suppress(MissingFileError, BadRequestError, ValidationError):
                content = ScopedReader(warehouse.store, lambda: [folder]).read(row.rows_location)
                return self._shown(caller, warehouse, table, CapturedRows.model_validate_json(content).rows)
        return RefusedRows(rows=[], reason="The rows have expired, or were deleted with the table's files.")

    def delete_expired_rows(self) -> None:
        while True:
            with self.log.database.read() as connection:
                expired = refusals.with_expired_rows(connection, self.log.clock(), self.rows_retention)
            deleted = [row.id for row in expired if self._delete_file(row)]
            if not deleted:
                return
            with self.log.database.write() as connection:
                refusals.forget_rows(connection, deleted)

    def _shown(
        self, caller: Caller, warehouse: Warehouse, table: Securable, rows: list[SampleRow]
    ) -> RefusedRows:
        restrictions = self.resolver.restrictions
        with self.log.database.read() as connection:
            record = tables.by_id(connection, table.id)
        if record is None:
            if restrictions.binding(caller.principal, warehouse, table):
                reason = (
                    "The rows are withheld, because their table does not exist, and a policy may cover them."
                )
                return RefusedRows(rows=[], reason=reason)
        elif restriction := restrictions.on(caller.principal, warehouse, record):
            # A path can hold partition values.
            shown = [
                replace(row, file="", values=restriction.masked(row.values))
                for row in rows
                if restriction.keeps(row.values)
            ]
            hidden = None if shown else "A row filter hides these rows from you."
            return RefusedRows(rows=shown, reason=hidden, policies=list(restriction.policies))
        return RefusedRows(rows=rows, reason=None)

    def _delete_file(self, row: Any) -> bool:
        warehouse = self.warehouses.by_id(row.warehouse_id)
        try:
            with suppress(BadRequestError):  # the path no longer leads into the warehouse
                if warehouse:
                    warehouse.store.delete([row.rows_location])
        except UnavailableError as error:
            logger.warning("the rows of a refusal will be deleted later", cause=error.message)
            return False
        return True

    def _find(self, caller: Caller, warehouse: Warehouse, refusal_id: str) -> Any:
        if refusal_id.isalnum() and (matches := self._visible(caller, warehouse, refusal_id)):
            return matches[0]
        if self.access.allows(caller.principal, "describe", warehouse.securable):
            raise NotFoundError("Refusal", refusal_id[:100])
        hint = f". It has expired, or {caller.actor} lacks 'describe' on its table."
        raise MaskedNotFoundError("Refusal", refusal_id[:100], hint)

    def _visible(self, caller: Caller, warehouse: Warehouse, refusal_id: str = "") -> list[Any]:
        with self.log.database.read() as connection:
            rows = refusals.latest(connection, warehouse, refusal_id)
        return list(compress(rows, self._can_see(caller, rows)))

    def _can_see(self, caller: Caller, rows: list[Any]) -> list[bool]:
        events = [
            {"type": "lakepact.commit.refused", "time": to_datetime(row.at).isoformat(), "data": row.data}
            for row in rows
        ]
        return self.visibility.can_see(caller.principal, events)


def _name(row: Any) -> Identifier:
    return (*row.data["namespace"], row.data["name"])


def _is_about(row: Any, table: Identifier) -> bool:
    return any(fold_path(parse_name(item["table"])) == fold_path(table) for item in row.data["violations"])


def _view(row: Any) -> RefusalView:
    return RefusalView(id=row.id, at=to_datetime(row.at), table=format_name(_name(row)), data=row.data)


def _summary(group: RefusalGroup) -> RefusalSummary:
    row = group.latest
    violations = row.data["violations"]
    return RefusalSummary(
        id=row.id,
        at=to_datetime(row.at),
        table=format_name(_name(row)),
        actor=row.data["actor"],
        contracts=sorted({item["contract"] for item in violations}),
        rules=sorted({item["rule"] for item in violations}),
        message=violations[0]["message"],
        times=group.times,
        first_at=to_datetime(group.first_at),
    )
