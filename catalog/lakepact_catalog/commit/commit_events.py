"""Records the event and the history row of a commit, and whether a worker has yet to check it."""

from lakepact_catalog.commit import change_summary, event_fields
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import EnforcementResult, QuarantinedRows
from lakepact_catalog.commit.pending import (
    CommitResult,
    NoChange,
    PendingAssetCreate,
    PendingAssetUpdate,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRebuild,
    PendingRename,
    PendingReplace,
    PendingUpdate,
    existing_record,
    is_registration,
    new_table,
)
from lakepact_catalog.model.caller import UNKNOWN_CALLER
from lakepact_catalog.store import draft_trials, table_history, unverified
from lakepact_common.models import to_datetime
from lakepact_common.names import format_name
from lakepact_events.outbox.log import UnitOfWork
from lakepact_events.types import Change, CommitData, QuarantineData, RebuildData
from lakepact_iceberg.metadata.table import Table, summary_count


def record_commit(
    transaction: UnitOfWork, context: CommitContext, result: CommitResult, enforcement: EnforcementResult
) -> None:
    change = result.change
    if enforcement.needs_worker:
        unverified.mark(transaction.connection, result.record, _previous_snapshot_id(change))
    if isinstance(change, NoChange):
        return
    of_drafts = [
        violation for violation in enforcement.warnings if not (violation.state.binding or violation.warns)
    ]
    draft_trials.count(
        transaction.connection, context.warehouse, of_drafts, context.caller.actor, context.now
    )
    if isinstance(change, PendingRebuild):
        _record_rebuild(transaction, context, change)
        return
    record = result.record
    verb = _verb(change)
    action = _action(change)
    # An undropped or replaced table is as it was. Its snapshots were announced when they were written.
    is_known = action in ("undropped", "replaced")
    changes = [] if is_known else summarize(change, enforcement.has_value_promises)
    is_drop = isinstance(change, PendingDrop)
    rows = None if is_drop else _row_count(new_table(change) or result.table)
    if action != "absorbed":
        table_history.append(
            transaction, record, context.caller.actor, action or verb, rows, changes, context.now
        )
    previous = existing_record(change)
    data = CommitData(
        **event_fields.about(context.warehouse, change.name, context.caller, record.id),
        table_uuid=record.uuid,
        metadata_location=None if is_drop else record.metadata_location,
        previous_metadata_location=previous.metadata_location if previous else None,
        changes=changes,
        deed=action or None,
        renamed_to=_renamed_to(change),
        registered=is_registration(change) or None,
        purged=change.purge if isinstance(change, PendingDrop) else None,
        rows=rows if isinstance(change, PendingRename) else None,
        advisories=event_fields.advisories(enforcement.warnings),
        unchecked=sorted(enforcement.unchecked),
        checked_after=sorted(enforcement.checked_after),
        failing=sorted(enforcement.failing),
        direct=context.caller is UNKNOWN_CALLER or None,
    )
    transaction.emit(f"{change.kind}.{verb}", record.uuid, format_name(change.name), data)
    if enforcement.quarantined:
        _record_quarantine(transaction, context, result, enforcement.quarantined)


def _record_quarantine(
    transaction: UnitOfWork, context: CommitContext, result: CommitResult, rows: QuarantinedRows
) -> None:
    record = result.record
    assert result.table is not None
    data = QuarantineData(
        **event_fields.about(context.warehouse, record.name, context.caller, record.id),
        table_uuid=record.uuid,
        snapshot_id=result.table.main_id,
        quarantine=format_name(rows.table),
        quarantine_id=rows.table_id,
        rows_committed=rows.committed,
        rows_quarantined=rows.quarantined,
        violations=event_fields.violations(rows.violations),
        signers=sorted({signer for violation in rows.violations for signer in violation.state.signers}),
    )
    transaction.emit("commit.quarantined", record.uuid, format_name(record.name), data)


def _record_rebuild(transaction: UnitOfWork, context: CommitContext, change: PendingRebuild) -> None:
    record = change.record
    rebuild = change.rebuild or record.rebuild
    if not change.event or rebuild is None:
        return
    data = RebuildData(
        **event_fields.about(context.warehouse, record.name, context.caller, record.id),
        table_uuid=record.uuid,
        contracts=list(rebuild.contracts),
        rebuilt_by=rebuild.actor,
        deadline=to_datetime(rebuild.deadline),
        warning=change.warning or None,
    )
    transaction.emit(f"rebuild.{change.event}", record.uuid, format_name(record.name), data)


def attempted(change: PendingChange) -> list[Change]:
    """Lists what a refused change would have done."""
    if isinstance(change, PendingUpdate | PendingReplace):
        return summarize(change)
    verb = "created" if isinstance(change, PendingRebuild) else _verb(change)
    return [Change(kind=f"{change.kind}-{verb}", new=_renamed_to(change)), *summarize(change)]


def summarize(change: PendingChange, hide_passing_rows: bool = False) -> list[Change]:
    """Lists what a change does within its table."""
    match change:
        case PendingUpdate():
            return change_summary.between(change.before, change.after, hide_passing_rows)
        case PendingReplace():
            return change_summary.of_rebuild(change.record.uuid, change.before, change.after)
        case PendingCreate():
            return change_summary.between(None, change.after, hide_passing_rows)
        case PendingAssetUpdate():
            old = (change.record.asset or {})["version"]
            new = change.asset["version"]
            return [
                Change(
                    kind="version-announced", branch="main", rows_added=change.asset["rows"], old=old, new=new
                )
            ]
    return []


def _verb(change: PendingChange) -> str:
    match change:
        case PendingCreate() | PendingAssetCreate():
            return "created"
        case PendingRename():
            return "renamed"
        case PendingDrop():
            return "dropped"
    return "updated"


def _action(change: PendingChange) -> str:
    """Returns the more exact name of a change, if it has one. Events carry it as `deed`."""
    if isinstance(change, PendingAssetCreate) and change.undrop_of:
        return "undropped"
    if isinstance(change, PendingReplace):
        return "rebuilt"
    if isinstance(change, PendingDrop) and change.absorbed_by:
        return "absorbed"
    return change.action if isinstance(change, PendingCreate | PendingUpdate) else ""


def _renamed_to(change: PendingChange) -> str | None:
    return format_name(change.new_name) if isinstance(change, PendingRename) else None


def _row_count(table: Table | None) -> int | None:
    if table is None or table.is_view or table.main is None:
        return None
    return summary_count(table.main, "total-records")


def _previous_snapshot_id(change: PendingChange) -> int | None:
    return (
        change.before.main_id
        if isinstance(change, PendingUpdate | PendingReplace) and change.before
        else None
    )
