"""Reports a change that has broken a contract behind Lakepact's back, and holds retraining until it is repaired.

A breach in the data is left to the workers' checks, like any other. For the rest, a finding of the kind `bypass`
stays open until the table keeps that promise again, the promise ends, or an owner acknowledges it.
"""

import uuid
from collections.abc import Callable
from dataclasses import replace

import orjson

from lakepact_catalog.commit import commit_events, event_fields
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import CommitResult, PendingDrop, PendingUpdate
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import check_results, contracts, table_history
from lakepact_catalog.store.check_results import CheckFinding, CheckRecord
from lakepact_common.json_types import Json
from lakepact_common.names import fold_path, format_name
from lakepact_contracts import rules
from lakepact_contracts.messages import ContractViolation
from lakepact_contracts.model import TablePromises
from lakepact_contracts.rules import TableChange
from lakepact_contracts.rules.data import DataUnreadable
from lakepact_contracts.rules.views import ViewBroken
from lakepact_events.outbox.log import UnitOfWork
from lakepact_events.types import BypassData, SloData
from lakepact_iceberg.metadata.table import Table

MAX_FINDINGS = 50  # from one change
# These say only that the change could not be judged. Its files may have been expired since.
_NOT_BREAKS = ("data-unproven", DataUnreadable.name)


def record(
    transaction: UnitOfWork, context: CommitContext, result: CommitResult, violations: list[ContractViolation]
) -> None:
    by_contract: dict[str, list[ContractViolation]] = {}
    for violation in violations:
        if violation.violation.rule not in _NOT_BREAKS:
            by_contract.setdefault(violation.contract.id, []).append(violation)
    for broken in by_contract.values():
        _emit(transaction, context, result, broken)
        _hold(transaction, context, result, broken)


def still_breaks(finding: CheckFinding, promises: TablePromises, table: Table, now: float) -> bool:
    """Judges the whole way from the last good schema, so that a new column of the same name repairs nothing."""
    if not finding.basis:
        return True
    basis = orjson.loads(finding.basis)
    before = table.with_schema(basis["schema"]) if basis["schema"] else None
    violations = rules.violations(TableChange(promises.name, before, table, now), promises)
    return any(list(fold_path(violation.path)) == basis["path"] for violation in violations)


def close(
    transaction: UnitOfWork,
    caller: Caller,
    warehouse: Warehouse,
    record: TableRecord,
    reason_to_close: Callable[[CheckRecord], str | None],
) -> int:
    """Closes the findings for which there is a reason, and returns their number. The table must be locked."""
    closed = 0
    for check in check_results.pop_all(transaction.connection, record.id, "bypass"):
        if (reason := reason_to_close(check)) is None:
            check_results.save(transaction.connection, check)
            continue
        closed += 1
        data = SloData(
            **event_fields.about(warehouse, record.name, caller, record.id),
            table_uuid=record.uuid,
            contract=check.finding.contract,
            rule=check.finding.rule,
            promise=check.finding.promise,
            message=reason,
        )
        transaction.emit("slo.recovered", record.uuid, format_name(record.name), data)
    return closed


def _emit(
    transaction: UnitOfWork, context: CommitContext, result: CommitResult, broken: list[ContractViolation]
) -> None:
    state = broken[0].state
    change = result.change
    data = BypassData(
        **event_fields.about(context.warehouse, change.name, context.caller, result.record.id),
        table_uuid=result.record.uuid,
        contract=state.contract.id,
        version=state.contract.version,
        stage=state.stage,
        owner=state.contract.owner,
        signers=sorted(state.signers),
        step=str(uuid.uuid4()),
        state_id=state.id,
        violations=event_fields.violations(broken),
        metadata_location=None if isinstance(change, PendingDrop) else result.record.metadata_location,
        changes=commit_events.attempted(change)[: table_history.MAX_CHANGES],
    )
    transaction.emit("contract.bypassed", result.record.uuid, format_name(change.name), data)


def _hold(
    transaction: UnitOfWork, context: CommitContext, result: CommitResult, broken: list[ContractViolation]
) -> None:
    """A table that has left its name needs no hold, because a trigger waits for its inputs to exist."""
    connection = transaction.connection
    record = result.record
    table = result.table
    stored = contracts.lookup(connection, context.warehouse, broken[0].contract.id)
    if stored is None or table is None or isinstance(result.change, PendingDrop):
        return
    open_keys = {check.finding.key for check in check_results.for_contract(connection, record.id, stored.id)}
    schema = result.change.before.schema if isinstance(result.change, PendingUpdate) else None
    lasting = [
        item
        for item in broken
        if not item.about_data and item.violation.rule != ViewBroken.name and item.table == record.name
    ]
    for item in lasting[:MAX_FINDINGS]:
        finding = _finding(item, schema, table, context.now)
        if finding.key not in open_keys:
            check_results.save(
                connection, CheckRecord(record.id, stored.id, "bypass", finding, table.main_id, context.now)
            )


def _finding(item: ContractViolation, schema: Json | None, table: Table, now: float) -> CheckFinding:
    """A break that the two schemas alone do not show, such as deleted rows, has no basis for a later check."""
    path = item.violation.path
    promise = f"no direct write breaks {format_name(path) or 'the table'} [{item.violation.rule}]"
    basis = orjson.dumps({"schema": schema, "path": fold_path(path)}).decode()
    message = f"A write went straight to the upstream catalog. {item.message}"
    finding = CheckFinding(item.contract.id, item.violation.rule, promise, "breached", message, basis)
    promises = item.contract.table(item.table)
    return finding if promises and still_breaks(finding, promises, table, now) else replace(finding, basis="")
