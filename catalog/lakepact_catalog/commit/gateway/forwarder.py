"""Forwards a commit that has passed its contracts: it saves an intent, sends the commit, and then records it."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from lakepact_catalog.commit import native_backend
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import EnforcementResult, revalidate_names, revalidate_views
from lakepact_catalog.commit.gateway import fingerprints, metadata_log, rest_requests
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.gateway.table_mirror import TableMirror
from lakepact_catalog.commit.native_backend import NativeBackend
from lakepact_catalog.commit.pending import (
    CommitResult,
    NoChange,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRename,
    PendingUpdate,
    existing_record,
    is_registration,
)
from lakepact_catalog.store import intents, tables, warehouses
from lakepact_catalog.store.intents import Intent
from lakepact_catalog.upstream.catalogs import Pointer, PointerCatalog, PointerSwap
from lakepact_catalog.upstream.links import UpstreamLink
from lakepact_catalog.upstream.rest import RestUpstream
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import CatalogError, ConcurrentModificationError, OutcomeUnknownError
from lakepact_common.logs import REQUEST_ID, describe_error, logger
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.metadata_file import MetadataFile

_CALLS_PER_SEND = 3  # each with its own timeout, such as Hive's lock, its read and its write


@dataclass(frozen=True)
class Forwarder:
    log: EventLog
    files: NativeBackend  # it writes the metadata files for a catalog that only stores pointers
    reconciler: Reconciler
    mirror: TableMirror

    def forward(
        self, context: CommitContext, link: UpstreamLink, checked: Sequence[EnforcementResult]
    ) -> list[CommitResult]:
        """Once the upstream has made the change, this raises nothing but `OutcomeUnknownError`."""
        changes = [verdict.change for verdict in checked]
        catalog = link.catalog
        if isinstance(catalog, RestUpstream):
            with self._intending(context, link, checked, changes) as sent:
                file = rest_requests.send(catalog, changes)
            return self._confirm(context, checked, [_with_file(change, file) for change in changes], sent)
        with self.files.prepare(context, changes) as prepared:
            made = [_with_file(result.change, result.file) for result in prepared]
            with self._intending(context, link, checked, made) as sent:
                _move_pointers(catalog, prepared)
        results = self._confirm(context, checked, made, sent, deletes_files=True)
        for result in prepared:
            native_backend.delete_old_metadata_files(context.warehouse, result.change)
        return results

    @contextmanager
    def _intending(
        self,
        context: CommitContext,
        link: UpstreamLink,
        checked: Sequence[EnforcementResult],
        changes: Sequence[PendingChange],
    ) -> Iterator[list[Intent | None]]:
        """The intents outlast the block, unless it is certain that the upstream has not made the change."""
        planned = [
            _intent(context, verdict, change) for verdict, change in zip(checked, changes, strict=True)
        ]
        saved = list(filter(None, planned))
        self._save(context, checked, saved, self.log.clock() + _CALLS_PER_SEND * link.settings.timeout)
        try:
            with link.calling():
                yield planned
        except Exception as error:
            is_refused = isinstance(error, CatalogError | ConcurrentModificationError)
            is_refused &= not isinstance(error, OutcomeUnknownError)
            with suppress(*DB_UNAVAILABLE), self.log.database.write() as connection:
                for intent in saved if is_refused else ():
                    intents.remove(connection, intent)
                intents.stop_sending(connection, saved, self.log.clock())
            if isinstance(error, CatalogError | ConcurrentModificationError):
                raise
            raise OutcomeUnknownError("The upstream catalog's reply could not be understood") from error

    def _save(
        self, context: CommitContext, checked: Sequence[EnforcementResult], saved: list[Intent], until: float
    ) -> None:
        """Makes the checks that a native commit makes in its transaction, as this is the last chance to refuse."""
        warehouse = context.warehouse
        with self.log.database.write() as connection:
            if len(checked) > 1 or any(verdict.needs_warehouse_lock for verdict in checked):
                warehouses.lock(connection, warehouse)
            revalidate_views(connection, warehouse, checked)
            revalidate_names(connection, warehouse, checked)
            for verdict in checked:
                native_backend.check_policies(connection, warehouse, verdict.change)
                if record := existing_record(verdict.change):
                    tables.lock_unchanged(connection, record)
            # An override is good for one commit, and is used up only when that is recorded.
            if any(intent.uses_override for intent in saved) and any(
                other.uses_override for other in intents.being_sent(connection, warehouse, self.log.clock())
            ):
                raise ConcurrentModificationError
            for intent in saved:
                intents.add(connection, warehouse, intent, until)

    def _confirm(
        self,
        context: CommitContext,
        checked: Sequence[EnforcementResult],
        made: Sequence[PendingChange],
        sent: Sequence[Intent | None],
        deletes_files: bool = False,
    ) -> list[CommitResult]:
        results = []
        for verdict, change, intent in zip(checked, made, sent, strict=True):
            try:
                results.append(self._record(context, verdict, change, intent, deletes_files))
            except Exception as error:  # the intent is still there, so a poll records the commit
                logger.warning("a forwarded commit is not recorded yet", cause=describe_error(error))
                if not _is_complete(change):
                    raise OutcomeUnknownError(
                        "The upstream catalog has taken the commit, but its table could not be loaded"
                    ) from error
                results.append(native_backend.result_of(context, change))
        return results

    def _record(
        self,
        context: CommitContext,
        verdict: EnforcementResult,
        change: PendingChange,
        intent: Intent | None,
        deletes_files: bool,
    ) -> CommitResult:
        if intent is None:
            return native_backend.result_of(context, change)
        if _is_next_version(change):
            result = native_backend.result_of(context, change)
            if isinstance(change, PendingCreate) and change.file:  # the upstream chooses the ids
                result = replace(result, record=replace(result.record, uuid=change.file.table.uuid))
            with suppress(ConcurrentModificationError):
                purges = deletes_files and isinstance(change, PendingDrop) and change.purge
                self.mirror.record(context, verdict, result, intent, purges)
                return result
        # Another change came in between, or someone else has found this one already.
        self.reconciler.follow(context.warehouse, intent.name)
        with self.log.database.write() as connection:
            intents.remove(connection, intent)  # it is left if the upstream saw nothing to change
        if isinstance(change, PendingCreate | PendingUpdate) and (
            record := context.tables.lookup(context.warehouse, intent.name)
        ):
            return CommitResult(change, record, change.file or context.metadata_file(record))
        if not _is_complete(change):
            raise ConcurrentModificationError
        return native_backend.result_of(context, change)


def _move_pointers(catalog: PointerCatalog, prepared: Sequence[CommitResult]) -> None:
    change = prepared[0].change
    file = prepared[0].file
    if isinstance(change, PendingCreate) and file:
        catalog.add(change.name, file)
    elif isinstance(change, PendingRename):
        catalog.rename(Pointer(change.name, change.kind, change.record.metadata_location), change.new_name)
    elif isinstance(change, PendingDrop):
        catalog.remove(Pointer(change.name, change.kind, change.record.metadata_location))
    else:
        catalog.swap([_swap(result) for result in prepared])


def _swap(result: CommitResult) -> PointerSwap:
    record = existing_record(result.change)
    assert record is not None
    assert result.file is not None
    return PointerSwap(record.name, record.metadata_location, result.file)


def _with_file(change: PendingChange, file: MetadataFile | None) -> PendingChange:
    if file and isinstance(change, PendingCreate | PendingUpdate):
        return replace(change, file=file)
    return change


def _is_complete(change: PendingChange) -> bool:
    return not isinstance(change, PendingCreate | PendingUpdate) or change.file is not None


def _is_next_version(change: PendingChange) -> bool:
    if isinstance(change, PendingUpdate) and change.file and not is_registration(change):
        location = change.record.metadata_location
        return change.file.location != location and metadata_log.follows(change.file, location)
    return _is_complete(change)


def _intent(context: CommitContext, verdict: EnforcementResult, change: PendingChange) -> Intent | None:
    if isinstance(change, NoChange):
        return None
    caller = context.caller
    intent = Intent(
        str(uuid.uuid4()),
        "drop",
        change.name,
        change.table_id,
        caller.actor,
        caller.principal.subject,
        uses_override=bool(verdict.overridden),
        idempotency_key=caller.idempotency_key,
        request_id=REQUEST_ID.get(),
    )
    if isinstance(change, PendingRename):
        return replace(intent, verb="rename", name=change.new_name)
    if isinstance(change, PendingCreate | PendingUpdate):
        return replace(
            intent,
            verb="create" if isinstance(change, PendingCreate) else "update",
            action=change.action,
            metadata_location=change.file.location if change.file else "",
            fingerprint=() if change.file else fingerprints.of(change),
        )
    return intent
