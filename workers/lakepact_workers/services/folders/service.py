"""Validates everything in a folder, and then applies it in one transaction."""

import hmac
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit.turns import ATTEMPTS
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.services.contract_validation import ContractValidation
from lakepact_catalog.services.contracts import ContractService
from lakepact_catalog.store import warehouses
from lakepact_common.errors import BadRequestError, ConcurrentModificationError, ConflictError
from lakepact_common.models import parse_identifier
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog
from lakepact_workers.resources import folder_parser, folder_store
from lakepact_workers.resources.folder_parser import ObjectKey, ParsedFolder
from lakepact_workers.services.folders.contracts import ContractPlanner
from lakepact_workers.services.folders.models import ApplyFolderRequest, FolderPlan, PlanFolderRequest
from lakepact_workers.services.folders.planning import Planning
from lakepact_workers.services.folders.resources import ResourcePlanner
from lakepact_workers.services.folders.signatures import SignaturePlanner
from lakepact_workers.services.folders.step_queue import StepQueue
from lakepact_workers.services.resources import ResourceService


@dataclass(frozen=True)
class _Submission:
    """What stays the same between the attempts to apply a folder."""

    caller: Caller
    warehouse: Warehouse
    request: PlanFolderRequest
    parsed: ParsedFolder
    folder: str | None
    is_whole: bool
    validations: dict[ObjectKey, ContractValidation] = field(default_factory=dict)

    @property
    def keys(self) -> set[ObjectKey]:
        return {declared.key for declared in self.parsed.objects}


@dataclass(frozen=True)
class _PreparedFolder:
    planning: Planning
    queue: StepQueue
    contracts: ContractPlanner
    signatures: SignaturePlanner
    resources: ResourcePlanner


@dataclass(frozen=True)
class FolderService:
    log: EventLog
    resolver: NameResolver
    contracts: ContractService
    resources: ResourceService

    def plan(self, caller: Caller, warehouse_name: str, request: PlanFolderRequest) -> FolderPlan:
        """Returns what applying the folder would do. Nothing changes."""
        return self._describe(self._prepare(self._read(caller, warehouse_name, request), is_applying=False))

    def apply(self, caller: Caller, warehouse_name: str, request: ApplyFolderRequest) -> FolderPlan:
        submission = self._read(caller, warehouse_name, request)
        self.contracts.usage.flush()  # so that the latest readers are notified too
        tables: list[Identifier] = []
        for _ in range(ATTEMPTS):
            # The first pass may read whole tables, so writers carry on. Later passes are brief, and block them.
            with self.contracts.locks.acquire(submission.warehouse, tables):
                prepared = self._prepare(submission, is_applying=True)
                plan = self._describe(prepared)
                _require_applicable(plan, request.if_plan)
                with suppress(ConcurrentModificationError):
                    self._write(submission, prepared)
                    return self._describe(prepared).model_copy(update={"id": plan.id})
            tables = prepared.queue.checked_tables
        raise ConflictError(
            f"The catalog changed {ATTEMPTS} times while the folder was being checked. Try again."
        )

    def _read(self, caller: Caller, warehouse_name: str, request: PlanFolderRequest) -> _Submission:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        folder, is_whole = self._identify(warehouse, request)
        if request.prune and not is_whole:
            what = (
                f"These files are only a part of the folder {folder}" if folder else "This is a single file"
            )
            raise BadRequestError(f"{what}, and pruning needs a whole folder.")
        namespace = parse_identifier(request.namespace) if request.namespace else ()
        files = ((file.path, file.source) for file in request.files)
        parsed = folder_parser.parse(files, namespace, request.variables, unset="error")
        # What a broken file declares is unknown, so nothing can be planned.
        if parsed.problems.counts["error"]:
            return _Submission(
                caller, warehouse, request, ParsedFolder(problems=parsed.problems), folder, False
            )
        return _Submission(caller, warehouse, request, parsed, folder, is_whole)

    def _identify(self, warehouse: Warehouse, request: PlanFolderRequest) -> tuple[str | None, bool]:
        """Returns the folder that the files belong to, and whether they are all of it."""
        if (identity := request.folder) is None:
            return None, False
        with self.log.database.read() as connection:
            enclosing = folder_store.outermost(connection, warehouse, identity.enclosing)
        return enclosing or identity.name, not (enclosing or identity.is_part)

    def _prepare(self, submission: _Submission, is_applying: bool) -> _PreparedFolder:
        request, parsed, keys = submission.request, submission.parsed, submission.keys
        with self.log.database.read() as connection:
            held = folder_store.load(connection, submission.warehouse, submission.folder, keys)
        planning = Planning(
            submission.caller,
            submission.warehouse,
            submission.folder,
            request.prune,
            is_applying,
            held,
            deepcopy(parsed.problems),
        )
        queue = StepQueue(self.log.clock)
        contracts = ContractPlanner(
            self.contracts, planning, queue, request.namespace, submission.validations
        )
        signatures = SignaturePlanner(self.contracts, planning, queue)
        resources = ResourcePlanner(self.resources, planning)
        for contract in parsed.contracts:
            with planning.collecting(contract):
                contracts.declare(contract)
        for signature in parsed.signatures:
            with planning.collecting(signature):
                signatures.declare(signature)
        for resource in parsed.resources:
            with planning.collecting(resource):
                resources.declare(resource)
        pruners = {"Contract": contracts.prune, "Signature": signatures.prune}
        # Contracts come first, so that a signer that leaves with its contract is told of the notice too.
        for key in sorted(held.keys() - keys) if submission.is_whole else ():
            with planning.collecting(held[key]):
                pruners.get(key[0], resources.prune)(held[key])
        return _PreparedFolder(planning, queue, contracts, signatures, resources)

    def _write(self, submission: _Submission, prepared: _PreparedFolder) -> None:
        warehouse, planning = submission.warehouse, prepared.planning
        with self.log.transaction() as unit:
            connection = unit.connection
            warehouses.lock(connection, warehouse)
            if folder_store.load(connection, warehouse, submission.folder, submission.keys) != planning.held:
                raise ConcurrentModificationError
            prepared.queue.write(unit, submission.caller, warehouse)
            prepared.resources.write(connection)
            if submission.folder:
                records = [
                    *prepared.contracts.records(),
                    *prepared.signatures.records(),
                    *prepared.resources.records(connection),
                ]
                changed = [
                    record for record in records if record != planning.held.get((record.kind, record.key))
                ]
                folder_store.save(connection, warehouse, changed)
                folder_store.remove(connection, warehouse, planning.forgotten)

    def _describe(self, prepared: _PreparedFolder) -> FolderPlan:
        planning = prepared.planning
        prepared.contracts.note_notices()
        changes = list(planning.changes.values())
        affected = sorted((change.name, change.affected) for change in changes if change.affected)
        decided_on = repr([planning.warehouse.id, sorted(map(repr, planning.decided_on)), affected])
        # The id is posted in pull requests and stands for secrets too, so it must not help to guess them.
        key = self.contracts.cipher.derive_keys("folder plans")[0]
        return FolderPlan(
            id=hmac.digest(key, decided_on.encode(), "sha256").hex()[:12],
            folder=planning.folder,
            valid=not planning.problems.counts["error"],
            changed=any(change.action != "unchanged" for change in changes),
            breaking=any(change.breaking for change in changes),
            changes=changes,
            drift=planning.drift,
            problems=planning.problems.sorted(),
        )


def _require_applicable(plan: FolderPlan, if_plan: str | None) -> None:
    if not plan.valid:
        errors = [str(problem) for problem in plan.problems if problem.severity == "error"]
        raise BadRequestError(
            "\n".join([*errors, "Nothing was applied."]),
            "InvalidFolderException",
            problems=list(map(asdict, plan.problems)),
        )
    if if_plan not in (None, plan.id):
        raise ConflictError(
            "The folder or the catalog has changed since that plan, so nothing was applied. "
            "Plan it again with `lakepact plan`.",
            "StaleStateException",
        )
