"""Records a refused commit: its event, its row in the list of refusals, and its failing rows."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lakepact_catalog.commit import commit_events, event_fields, refused_rows
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import EnforcementResult
from lakepact_catalog.commit.pending import (
    PendingChange,
    PendingRebuild,
    PendingReplace,
    PendingUpdate,
    existing_record,
)
from lakepact_catalog.store import refusals, table_history, tables
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.errors import ConcurrentModificationError, ContractViolationError
from lakepact_common.names import format_name
from lakepact_contracts.checks import failing_query
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.messages import explain, format_time
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import RefusalData


def record(
    log: EventLog,
    urls: ConsoleUrls,
    checker: DataChecker,
    context: CommitContext,
    checked: list[EnforcementResult],
) -> ContractViolationError:
    """Returns the error for the writer. A row comes before its file, so that no file is left that nothing expires."""
    refused = [result for result in checked if result.violations]
    captured = [refused_rows.capture(context, checker, result) for result in refused]
    recorded = [
        _describe(context, urls, result, len(rows.rows))
        for result, rows in zip(refused, captured, strict=True)
    ]
    files = [
        refused_rows.location(result, data.refusal_id or "") if data.rows_captured else None
        for result, data in zip(refused, recorded, strict=True)
    ]
    with log.transaction() as transaction:
        for result, data, file in zip(refused, recorded, files, strict=True):
            change = result.change
            refusals.add(transaction.connection, context.warehouse, data, context.now, file)
            key = event_fields.key(context.warehouse, change.name, existing_record(change))
            transaction.emit("commit.refused", key, format_name(change.name), data)
            if isinstance(change, PendingRebuild | PendingReplace) and (rebuild := change.record.rebuild):
                with suppress(ConcurrentModificationError):
                    tables.set_rebuild(
                        transaction.connection, change.record, replace(rebuild, was_refused=True)
                    )
    for rows, file in zip(captured, files, strict=True):
        if file:
            refused_rows.save(context, rows, file)
    return error(refused, recorded)


def error(checked: list[EnforcementResult], recorded: Sequence[RefusalData] = ()) -> ContractViolationError:
    violations = [violation for result in checked for violation in result.violations]
    pointers = [
        line for data in recorded for line in _pointer(data.refusal_id, data.rows_captured, data.query)
    ]
    pointers += [line for result in checked for line in _open_rebuild(result.change)]
    message = explain(violations, [result.note for result in checked], pointers)
    return ContractViolationError(
        message + (f"\nDetails: {recorded[0].link}" if recorded else ""),
        [item.model_dump() for item in event_fields.violations(violations)],
    )


def _open_rebuild(change: PendingChange) -> list[str]:
    """Readers still have the old table, so the tool's user may think that nothing has happened."""
    if not (isinstance(change, PendingRebuild | PendingReplace) and (rebuild := change.record.rebuild)):
        return []
    return [
        f"The rebuild stays open until {format_time(rebuild.deadline)}, and the next rows that {rebuild.actor} "
        f"commits will replace the table. To keep the old rows: lakepact table cancel-rebuild {format_name(change.name)}"
    ]


def _pointer(refusal_id: str | None, rows: int | None, query: str | None) -> list[str]:
    if rows:
        return [f"See the failing rows: lakepact refusal show {refusal_id} --rows"]
    return [f"Get a query that finds the failing rows: lakepact refusal show {refusal_id}"] if query else []


def _describe(context: CommitContext, urls: ConsoleUrls, result: EnforcementResult, rows: int) -> RefusalData:
    change = result.change
    violations = result.violations
    record = existing_record(change)
    refusal_id = secrets.token_hex(8)
    target = change.name if isinstance(change, PendingUpdate) else ()
    query = failing_query.select_failing([check for _, check in result.failed_checks], "batch", target)
    return RefusalData(
        **event_fields.about(context.warehouse, change.name, context.caller, record.id if record else None),
        table_uuid=record.uuid if record else None,
        message=explain(violations, [result.note], _pointer(refusal_id, rows, query)),
        violations=event_fields.violations(violations),
        signers=sorted({signer for violation in violations for signer in violation.state.signers}),
        affected=sorted({signer for violation in violations for signer in violation.affected}),
        changes=commit_events.attempted(change)[: table_history.MAX_CHANGES],
        about_data=any(violation.about_data for violation in violations),
        refusal_id=refusal_id,
        link=urls.page("refusal", context.warehouse.name, id=refusal_id),
        query=query,
        rows_captured=rows,
    )
