"""Records a change that an upstream catalog has made: the mirror's row and the event, in one transaction."""

from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit import commit_events, native_backend, transactions
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import ContractEnforcer, EnforcementResult
from lakepact_catalog.commit.gateway import bypasses, fingerprints
from lakepact_catalog.commit.location_checks import LocationClaim
from lakepact_catalog.commit.native_backend import NativeBackend
from lakepact_catalog.commit.pending import (
    CommitResult,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRename,
    PendingUpdate,
)
from lakepact_catalog.commit.turns import Turn
from lakepact_catalog.model.caller import UNKNOWN_CALLER, Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import dropped_tables, idempotency, intents, mirrors, reservations, warehouses
from lakepact_catalog.store.intents import Intent
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import BadRequestError, ConcurrentModificationError, DuplicateRequestError
from lakepact_common.logs import REQUEST_ID
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.metadata.table import Table

_ROWS = NativeBackend(drop_grace=0)  # the upstream has no way to bring a table back


@dataclass(frozen=True)
class TableMirror:
    log: EventLog
    access: AccessControl
    tables: TableStore
    enforcer: ContractEnforcer

    def record_found(self, warehouse: Warehouse, change: PendingChange, budget: Budget) -> CommitResult:
        """Judges a change that was found in the upstream, and records it as its intent's, or as a direct write.

        The intents are read after the upstream, so that of any forwarded commit that it showed is among them.
        """
        name = change.new_name if isinstance(change, PendingRename) else change.name
        with self.log.database.read() as connection:
            candidates = intents.of_name(connection, warehouse, name)
        intent = next((item for item in candidates if fingerprints.matches(item, change)), None)
        caller = UNKNOWN_CALLER
        if intent:
            principal = self.access.last_known_principal(intent.subject)
            caller = Caller(intent.actor, principal, idempotency_key=intent.idempotency_key)
            change = _as_intended(change, intent)
        database = self.log.database
        turn = Turn(database, warehouse, ())
        context = CommitContext(caller, warehouse, self.log.clock(), database, self.access, self.tables, turn)
        verdict = self.enforcer.review(context, change, self._claim(warehouse, change), budget)
        if intent:  # it has passed once. What a second look finds in its data is for the workers to report.
            verdict.violations = [item for item in verdict.violations if not item.about_data]
        result = native_backend.result_of(context, change)
        request_id = REQUEST_ID.set(intent.request_id if intent else "")
        try:
            self.record(context, verdict, result, intent)
        finally:
            REQUEST_ID.reset(request_id)
        return result

    def record(
        self,
        context: CommitContext,
        verdict: EnforcementResult,
        result: CommitResult,
        intent: Intent | None,
        deletes_files: bool = False,
    ) -> None:
        """Raises `ConcurrentModificationError` if the mirror has moved, so a change is recorded only once."""
        with transactions.begin(self.log) as transaction:
            connection = transaction.connection
            if verdict.needs_warehouse_lock or _new_locations(result):
                warehouses.lock(connection, context.warehouse)
            _ROWS.apply(connection, context, result)
            if intent and not intents.remove(connection, intent):
                raise ConcurrentModificationError
            _update_mirror(connection, context, result, deletes_files)
            self._announce(transaction, context, verdict, result)
            with suppress(DuplicateRequestError):  # the change has been made all the same
                idempotency.save(
                    connection, context.caller, transactions.idempotent_outcome([result]), context.now
                )
        if result.file and isinstance(result.change, PendingCreate | PendingUpdate):
            self.tables.add_to_cache(result.record.id, result.record.version, result.file)

    def _announce(
        self,
        transaction: UnitOfWork,
        context: CommitContext,
        verdict: EnforcementResult,
        result: CommitResult,
    ) -> None:
        commit_events.record_commit(transaction, context, result, verdict)
        self.enforcer.revalidate(transaction, context, [verdict])
        bypasses.record(transaction, context, result, verdict.violations)

    def _claim(self, warehouse: Warehouse, change: PendingChange) -> LocationClaim:
        """Lets the checks read from the locations that the change is about to reserve."""
        if not isinstance(change, PendingCreate | PendingUpdate) or not _moves(change, change.after):
            return LocationClaim()
        with self.log.database.read() as connection:
            return LocationClaim(
                frozenset(free_locations(connection, warehouse, change.table_id, change.after))
            )


def free_locations(connection: Connection, warehouse: Warehouse, table_id: str, table: Table) -> set[str]:
    """The upstream need not keep tables apart or within the roots. Such a location is reserved for no table."""
    free = set()
    for declared in reservations.declared_locations(table):
        with suppress(BadRequestError):
            location = reservations.validate(warehouse, [declared])
            if not reservations.overlapping(connection, warehouse, [table_id], location):
                free |= location
    return free


def reserve_free(connection: Connection, warehouse: Warehouse, table_id: str, table: Table) -> bool:
    """Returns False if none of the table's locations is free. The warehouse must be locked."""
    free = free_locations(connection, warehouse, table_id, table)
    reservations.reserve(connection, warehouse, table_id, free)
    return bool(free)


def _as_intended(change: PendingChange, intent: Intent) -> PendingChange:
    if isinstance(change, PendingCreate):
        return replace(change, table_id=intent.table_id, action="registered" if intent.action else "")
    return replace(change, action=intent.action) if isinstance(change, PendingUpdate) else change


def _moves(change: PendingChange, table: Table) -> bool:
    declared = reservations.declared_locations
    return isinstance(change, PendingCreate) or (
        isinstance(change, PendingUpdate) and declared(change.before) != declared(table)
    )


def _new_locations(result: CommitResult) -> bool:
    return result.table is not None and _moves(result.change, result.table)


def _update_mirror(
    connection: Connection, context: CommitContext, result: CommitResult, deletes_files: bool
) -> None:
    change = result.change
    table_id = result.record.id
    if isinstance(change, PendingDrop) and not deletes_files:
        dropped_tables.forget_keep_files(connection, table_id)
    if result.table is None:
        return
    if isinstance(change, PendingCreate):
        mirrors.add(connection, table_id, result.table, context.now)
    elif isinstance(change, PendingUpdate):
        mirrors.advance(connection, table_id, result.table, context.now)
    if _new_locations(result):
        reserve_free(connection, context.warehouse, table_id, result.table)
