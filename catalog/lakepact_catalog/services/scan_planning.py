"""Plans table scans on the server, as the Iceberg REST specification describes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.storage_access import StorageDelegation
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import scan_plans, table_versions
from lakepact_catalog.store.table_versions import VersionedTable
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.requests import PlanTableScanRequest

if TYPE_CHECKING:
    from lakepact_iceberg.scan.planner import ScanPlanner


@dataclass(frozen=True, slots=True)
class _Target:
    warehouse: Warehouse
    record: TableRecord
    versioned: VersionedTable | None


@dataclass(frozen=True)
class ScanPlanningService:
    log: EventLog
    resolver: NameResolver
    tables: TableStore
    delegation: StorageDelegation
    usage: UsageRecorder

    def plan(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: PlanTableScanRequest
    ) -> Json:
        target = self._authorize(caller, warehouse_name, name)
        record = target.record
        with self._planner(target, record.metadata_location, request) as planner:
            planner.parts  # noqa: B018 - a plan that fails is not stored
            with self.log.database.write() as connection:
                plan_id = scan_plans.add(
                    connection, record, caller.principal.subject, request.document(), self.log.clock()
                )
            major = target.versioned.major if target.versioned else None
            self.usage.count(record.id, caller, "scans", self.log.clock(), planner.selected, major)
            return self._completed(caller, target, planner, plan_id) | {"plan-id": plan_id}

    def fetch_result(self, caller: Caller, warehouse_name: str, name: Identifier, plan_id: str) -> Json:
        target = self._authorize(caller, warehouse_name, name)
        plan = self._find(caller, target.record, plan_id, "Plan id")
        if plan.cancelled:
            return {"status": "cancelled"}
        request = PlanTableScanRequest.model_validate(plan.request)
        with self._planner(target, plan.metadata_location, request) as planner:
            return self._completed(caller, target, planner, plan_id)

    def cancel(self, caller: Caller, warehouse_name: str, name: Identifier, plan_id: str) -> None:
        self._find(caller, self._authorize(caller, warehouse_name, name).record, plan_id, "Plan id")
        with self.log.database.write() as connection:
            scan_plans.cancel(connection, plan_id)

    def fetch_tasks(self, caller: Caller, warehouse_name: str, name: Identifier, plan_task: str) -> Json:
        target = self._authorize(caller, warehouse_name, name)
        plan_id, _, index = plan_task.partition(":")
        plan = self._find(caller, target.record, plan_id, "Plan task")
        request = PlanTableScanRequest.model_validate(plan.request)
        with self._planner(target, plan.metadata_location, request) as planner:
            if plan.cancelled or index not in map(str, range(len(planner.parts))):
                raise NotFoundError("Plan task", plan_task[:100])
            return planner.tasks(planner.parts[int(index)])

    def _authorize(self, caller: Caller, warehouse_name: str, name: Identifier) -> _Target:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        return _Target(warehouse, *self.resolver.table_with_files(caller, warehouse, name))

    def _find(self, caller: Caller, record: TableRecord, plan_id: str, noun: str) -> Any:
        with self.log.database.read() as connection:
            if plan := scan_plans.lookup(connection, record, caller.principal.subject, plan_id):
                return plan
        raise NotFoundError(noun, plan_id[:100])

    @contextmanager
    def _planner(
        self, target: _Target, metadata_location: str, request: PlanTableScanRequest
    ) -> Iterator["ScanPlanner"]:
        from lakepact_iceberg.scan.planner import ScanPlanner  # it loads PyArrow

        warehouse = target.warehouse
        reader = self.tables.manifest_reader(warehouse, target.record.id)
        try:
            if metadata_location == target.record.metadata_location:
                file = self.tables.metadata_file(warehouse, target.record)
            else:
                file = MetadataFile.read(metadata_location, warehouse.store.read(metadata_location))
            table = (
                table_versions.metadata(target.versioned, file, file.location)
                if target.versioned
                else file.table
            )
            yield ScanPlanner(reader, table, request)
        except MissingFileError as error:
            raise BadRequestError(f"The scan cannot be planned: {error} does not exist") from None
        except (UnreadableFileError, InconclusiveError) as error:
            raise BadRequestError(f"The scan cannot be planned: {error}") from None

    def _completed(self, caller: Caller, target: _Target, planner: "ScanPlanner", plan_id: str) -> Json:
        """A small scan is answered whole. A large one is handed out in parts, which clients fetch in parallel."""
        result: Json = {"status": "completed"}
        if len(planner.parts) > 1:
            result["plan-tasks"] = [f"{plan_id}:{index}" for index in range(len(planner.parts))]
        else:
            result |= planner.tasks(planner.parts[0] if planner.parts else [])
        storage = self.delegation.load_config(caller, target.warehouse, target.record, target.versioned)
        if credentials := storage.get("storage-credentials"):
            result["storage-credentials"] = credentials
        return result
