"""The one commit path: every change to a table or a view passes through `CommitPipeline`."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeVar

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit import (
    commit_events,
    location_checks,
    name_checks,
    quarantine,
    rebasing,
    rebuilds,
    refusal_events,
    transactions,
)
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import ContractEnforcer, EnforcementResult, revalidate_views
from lakepact_catalog.commit.gateway.gateway import Gateway
from lakepact_catalog.commit.locks import TableLocks
from lakepact_catalog.commit.native_backend import NativeBackend, check_policies
from lakepact_catalog.commit.operations import Create, Operation, Rename
from lakepact_catalog.commit.pending import (
    CommitResult,
    NoChange,
    PendingAssetCreate,
    PendingAssetUpdate,
    PendingChange,
    PendingCreate,
    PendingRename,
    PendingReplace,
    PendingUpdate,
)
from lakepact_catalog.commit.rebuilds import OverdueRebuildError
from lakepact_catalog.commit.turns import ATTEMPTS, Turn
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import SYSTEM_CALLER, Caller, check_may_change
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import idempotency, reservations, warehouses
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_common import tracing
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.errors import (
    BadRequestError,
    CatalogError,
    ConcurrentModificationError,
    ConflictError,
)
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_iceberg.io.stores import deleted_on_error
from lakepact_iceberg.metadata.table import Table

T = TypeVar("T")
TransactionHook = Callable[[UnitOfWork, list[CommitResult]], None]


@dataclass(frozen=True)
class CommitPipeline:
    log: EventLog
    access: AccessControl
    tables: TableStore
    enforcer: ContractEnforcer
    backend: NativeBackend
    gateway: Gateway
    locks: TableLocks
    usage: UsageRecorder
    urls: ConsoleUrls

    def commit(
        self,
        caller: Caller,
        warehouse: Warehouse,
        operations: Sequence[Operation],
        hook: TransactionHook | None = None,
    ) -> list[CommitResult]:
        """Applies all of the operations, each with its event, or none. `hook` joins the transaction."""
        names = [operation.name for operation in operations]
        if len(set(map(identifiers.key, names))) < len(names):
            raise BadRequestError("A transaction can change each table only once")
        with self.locks.acquire(warehouse, names), closing(Turn(self.log.database, warehouse, names)) as turn:
            for _ in range(ATTEMPTS):
                context = self.context(caller, warehouse, turn)
                try:
                    with deleted_on_error(warehouse.store, context.written):
                        checked = quarantine.divert(
                            context, self.enforcer, self._check_current(context, operations)
                        )
                        if any(result.violations for result in checked):
                            raise refusal_events.record(
                                self.log, self.urls, self.enforcer.checker, context, checked
                            )
                        with tracing.step("apply commit"):
                            results = self._apply(context, checked, len(operations), hook)
                except OverdueRebuildError as overdue:
                    self.end_overdue_rebuild(warehouse, overdue.record)
                except ConcurrentModificationError:
                    turn.wait()
                else:
                    self._count_writes(context, results)
                    return _requested(results, len(operations))
        raise ConflictError(
            f"The table changed {ATTEMPTS} times while this commit was being made. Try again."
        )

    def end_overdue_rebuild(self, warehouse: Warehouse, record: TableRecord) -> None:
        """Does nothing if the table has changed since `record` was read."""
        context = self.context(SYSTEM_CALLER, warehouse)
        for ending in rebuilds.endings(context, record):
            checked = self.enforcer.check(context, ending)
            if not any(result.violations or result.overridden for result in checked):
                with suppress(ConcurrentModificationError):
                    self._apply(context, checked, 0, None)
                return

    def dry_run(
        self, caller: Caller, warehouse: Warehouse, operations: Sequence[Operation]
    ) -> list[PendingChange]:
        """Returns what a commit would do. Nothing changes, and a refusal gives no event."""
        try:
            self.gateway.refresh_for_commit(caller, warehouse, _names_in(operations))
            checked = self._check(self.context(caller, warehouse), operations)
        except OverdueRebuildError as overdue:
            self.end_overdue_rebuild(warehouse, overdue.record)
            return self.dry_run(caller, warehouse, operations)
        if any(result.violations for result in checked):
            raise refusal_events.error(checked)
        return [result.change for result in _requested(checked, len(operations))]

    def stage(self, caller: Caller, warehouse: Warehouse, create: Create) -> tuple[Table, Json | None]:
        """Returns the metadata that a create would start from, and any access to its files that an upstream gives.

        Contracts check the commit that finishes it.
        """
        self.gateway.refresh_for_commit(caller, warehouse, [create.name])
        context = self.context(caller, warehouse)
        change = rebuilds.with_held_id(context, create.propose(context))
        check_may_change(caller, change.name)
        claim = location_checks.check(context, change)
        if upstream := self.gateway.stage(context, change):
            change = replace(change, after=upstream.file.table)
            claim = location_checks.chosen_by_upstream(context, change)
        # The reservation keeps others from taking its locations.
        if warehouse.delegation or not caller.principal.unrestricted:
            with self.log.database.write() as connection:
                warehouses.lock(connection, warehouse)
                until = context.now + reservations.STAGED_SECONDS
                unreserved = replace(
                    claim, locations=claim.locations - reservations.held_by(connection, change.table_id)
                )
                staging_id = location_checks.staging_id(caller, change.name)
                transactions.reserve(connection, warehouse, staging_id, unreserved, until)
        for directory in ("data", "metadata"):  # DuckDB makes no directories, and Trino wants no file there
            warehouse.store.prepare(f"{change.after.metadata['location']}/{directory}")
        return change.after, upstream.storage if upstream else None

    def context(self, caller: Caller, warehouse: Warehouse, turn: Turn | None = None) -> CommitContext:
        database = self.log.database
        turn = turn or Turn(database, warehouse, ())
        return CommitContext(caller, warehouse, self.log.clock(), database, self.access, self.tables, turn)

    def _check_current(
        self, context: CommitContext, operations: Sequence[Operation]
    ) -> list[EnforcementResult]:
        """The mirror of an upstream catalog may be behind, so no commit is refused on its word alone."""
        warehouse = context.warehouse
        if warehouse.upstream:
            names = _names_in(operations)
            checked = []
            with suppress(CatalogError):
                checked = self._check(context, operations)
                if self.gateway.is_conclusive(names, checked):
                    return checked
            self.gateway.refresh_for_commit(context.caller, warehouse, names)
            self.gateway.refresh_views(warehouse, checked)
        return self._check(context, operations)

    def _check(self, context: CommitContext, operations: Sequence[Operation]) -> list[EnforcementResult]:
        """Proposes the operations' changes, and checks them. The changes that go with them come first."""
        accompanying = []
        requested = []
        for change in [operation.propose(context) for operation in operations]:
            check_may_change(context.caller, change.name)
            if isinstance(change, PendingRename):
                check_may_change(context.caller, change.new_name)
            name_checks.check(context, change)
            rebasing.check_property(change)
            *others, own = rebuilds.resolve(context, change)
            accompanying += others + quarantine.follow_rename(context, own[0])
            requested.append(own)
        with tracing.step("check contracts"):
            checked = self.enforcer.check(context, [*accompanying, *requested])
            tracing.describe({"lakepact.violations": sum(len(result.violations) for result in checked)})
        return checked

    def _apply(
        self,
        context: CommitContext,
        checked: list[EnforcementResult],
        requested: int,
        hook: TransactionHook | None,
    ) -> list[CommitResult]:
        is_forwarded = [
            self.gateway.forwards(context.warehouse, verdict.change)
            and not isinstance(verdict.change, NoChange)
            for verdict in checked
        ]
        if any(is_forwarded) and hook is None:
            return self.gateway.commit(context, checked)
        # A run's pins need not land together, and the run is recorded only once all of them have.
        pinned = [self.gateway.pin(context, verdict) for verdict in compress(checked, is_forwarded)]
        own = [verdict for verdict, forwarded in zip(checked, is_forwarded, strict=True) if not forwarded]
        with self.backend.prepare(context, [verdict.change for verdict in own]) as prepared:
            sources = (iter(prepared), iter(pinned))
            results = [next(sources[forwarded]) for forwarded in is_forwarded]
            self._run_transaction(context, own, prepared, _requested(results, requested), hook)
        for result in prepared:
            self.backend.after_commit(context, result)
        return results

    def _run_transaction(
        self,
        context: CommitContext,
        checked: list[EnforcementResult],
        results: list[CommitResult],
        requested: list[CommitResult],
        hook: TransactionHook | None,
    ) -> None:
        with transactions.begin(self.log) as transaction:
            connection = transaction.connection
            if len(checked) > 1 or any(result.needs_warehouse_lock for result in checked):
                warehouses.lock(connection, context.warehouse)
            revalidate_views(connection, context.warehouse, checked)
            for enforcement, result in zip(checked, results, strict=True):
                check_policies(connection, context.warehouse, result.change)
                self.backend.apply(connection, context, result)
                transactions.reserve(connection, context.warehouse, result.record.id, enforcement.claim)
                commit_events.record_commit(transaction, context, result, enforcement)
            self.enforcer.revalidate(transaction, context, checked)
            if hook:
                hook(transaction, requested)
            idempotency.save(
                connection, context.caller, transactions.idempotent_outcome(requested), context.now
            )

    def _count_writes(self, context: CommitContext, results: list[CommitResult]) -> None:
        for result in results:
            if context.caller is not SYSTEM_CALLER and _counts_as_write(result.change):
                self.usage.count(result.record.id, context.caller, "commits", context.now)


def _requested(items: list[T], count: int) -> list[T]:
    return items[len(items) - count :]


def _names_in(operations: Sequence[Operation]) -> list[Identifier]:
    new_names = [operation.to for operation in operations if isinstance(operation, Rename)]
    return [*(operation.name for operation in operations), *new_names]


def _counts_as_write(change: PendingChange) -> bool:
    if isinstance(change, PendingUpdate):
        return change.action != "pinned"
    return isinstance(change, PendingCreate | PendingAssetCreate | PendingAssetUpdate | PendingReplace)
