"""Starts, lists and ends runs. A run is visible to those who may describe its inputs."""

from dataclasses import dataclass
from functools import cache

from pydantic import Field

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import display_name
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import Warehouse
from lakepact_common.db.engine import Database
from lakepact_common.errors import AccessDeniedError, BadRequestError
from lakepact_common.models import LongStr, RequestModel, ResponseModel, ShortStr, parse_identifier
from lakepact_workers import runs
from lakepact_workers.resources.specs import Duration, seconds
from lakepact_workers.runs import RunRecord, RunRecorder, RunReport
from lakepact_workers.services.ownership import Ownership

MAX_RELEASED = 100


class StartRunRequest(RequestModel):
    inputs: list[LongStr] = Field(max_length=1000)
    branches: dict[LongStr, ShortStr] = Field(default={}, max_length=1000)
    """The branch of each input that is not read from `main`."""


class ReleaseRunsRequest(RequestModel):
    """A run is released if it meets every condition that is given. At least one is needed."""

    trigger: ShortStr | None = None
    older_than: Duration | None = None
    keep: int | None = Field(default=None, ge=0)
    """How many of the trigger's newest pinned runs to leave."""
    include_running: bool = False
    dry_run: bool = False


class ReleasedRuns(ResponseModel):
    runs: list[str]
    """The ids, oldest first. A dry run lists all that would be released."""
    remaining: int
    """One request releases at most 100 runs. Repeat it for the rest."""


class RunList(ResponseModel):
    runs: list[RunRecord]


@dataclass(frozen=True)
class RunService:
    database: Database
    access: AccessControl
    resolver: NameResolver
    recorder: RunRecorder

    def start(self, caller: Caller, warehouse_name: str, request: StartRunRequest) -> RunRecord:
        branches = {parse_identifier(name): branch for name, branch in request.branches.items()}
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        return self.recorder.start(
            caller, warehouse, list(map(parse_identifier, request.inputs)), branches=branches
        )

    def list_recent(
        self, caller: Caller, warehouse_name: str, trigger: str, before: str, limit: int
    ) -> RunList:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        visible: list[RunRecord] = []
        while len(visible) < limit:
            with self.database.read() as connection:
                page = runs.list_recent(connection, warehouse, trigger, before, limit)
            visible += [run for run in page if self._has_on_inputs(caller, "describe", warehouse, run)]
            if len(page) < limit:
                break
            before = page[-1].id
        return RunList(runs=visible[:limit])

    def show(self, caller: Caller, warehouse_name: str, run_id: str) -> RunRecord:
        ownership, run = self._find(caller, warehouse_name, run_id)
        self._require_visible(caller, ownership, run, run_id)
        return run

    def report(self, caller: Caller, warehouse_name: str, run_id: str, report: RunReport) -> RunRecord:
        """Only the run's holder may report."""
        ownership, run = self._find(caller, warehouse_name, run_id)
        if not ownership.controls(run.holder):
            self._require_visible(caller, ownership, run, run_id)
            raise _held_by_another(run)
        return self.recorder.report(caller, ownership.warehouse, run.id, report)

    def release(self, caller: Caller, warehouse_name: str, run_id: str) -> RunRecord:
        ownership, run = self._find(caller, warehouse_name, run_id)
        if not self._may_release(caller, ownership, run):
            self._require_visible(caller, ownership, run, run_id)
            raise _held_by_another(run)
        return self.recorder.release(caller, ownership.warehouse, run.id)

    def release_many(self, caller: Caller, warehouse_name: str, request: ReleaseRunsRequest) -> ReleasedRuns:
        """Runs that the caller may not release are passed over, and do not count towards `keep`."""
        if not (request.trigger or request.older_than):
            raise BadRequestError("Name a trigger or an age, to say which runs to release")
        if request.keep is not None and not request.trigger:
            raise BadRequestError("keep counts the runs of one trigger, so it needs that trigger's name")
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        controls = cache(Ownership(self.access, caller.principal, warehouse).controls)
        with self.database.read() as connection:
            pinned = runs.pinned(connection, warehouse, request.trigger or "")
        own = [run for run in pinned if controls(run.holder) or self._owns_inputs(caller, warehouse, run.id)]
        newest = self.recorder.log.clock() - seconds(request.older_than or "0")
        chosen = [
            run.id
            for run in reversed(own[request.keep or 0 :])
            if run.started_at <= newest and (request.include_running or run.status != "running")
        ]
        if request.dry_run:
            return ReleasedRuns(runs=chosen, remaining=0)
        for run_id in chosen[:MAX_RELEASED]:
            self.recorder.release(caller, warehouse, run_id)
        return ReleasedRuns(runs=chosen[:MAX_RELEASED], remaining=len(chosen[MAX_RELEASED:]))

    def may_release(self, caller: Caller, warehouse_name: str, run_id: str) -> bool:
        return self._may_release(caller, *self._find(caller, warehouse_name, run_id))

    def _may_release(self, caller: Caller, ownership: Ownership, run: RunRecord) -> bool:
        """The run's holder may release it, and so may the owner of all of its inputs."""
        return ownership.controls(run.holder) or self._has_on_inputs(caller, "own", ownership.warehouse, run)

    def _owns_inputs(self, caller: Caller, warehouse: Warehouse, run_id: str) -> bool:
        with self.database.read() as connection:
            run = runs.lookup(connection, warehouse, run_id)
        return run is not None and self._has_on_inputs(caller, "own", warehouse, run)

    def _find(self, caller: Caller, warehouse_name: str, run_id: str) -> tuple[Ownership, RunRecord]:
        ownership = Ownership(self.access, caller.principal, self.resolver.warehouse(caller, warehouse_name))
        with self.database.read() as connection:
            run = runs.lookup(connection, ownership.warehouse, run_id)
        if run is None:
            raise ownership.not_found("Run", run_id)
        return ownership, run

    def _require_visible(
        self, caller: Caller, ownership: Ownership, run: RunRecord, requested_id: str
    ) -> None:
        if not self._has_on_inputs(caller, "describe", ownership.warehouse, run):
            raise ownership.not_found("Run", requested_id)

    def _has_on_inputs(
        self, caller: Caller, privilege: Privilege, warehouse: Warehouse, run: RunRecord
    ) -> bool:
        """The inputs count as they were when the run started. A run without inputs goes by its warehouse."""
        started_at = run.started_at.timestamp()
        inputs = [
            (privileges.table(warehouse.securable, parse_identifier(pin.table), pin.table_id), started_at)
            for pin in run.inputs
        ]
        securables = self.access.as_of(inputs) if inputs else [warehouse.securable]
        return all(self.access.allows_each(caller.principal, privilege, securables))


def _held_by_another(run: RunRecord) -> AccessDeniedError:
    return AccessDeniedError(
        f"Run {run.id} is held by {display_name(run.holder) or 'the administrators'}. Ask them.",
        f"run {run.id}",
    )
