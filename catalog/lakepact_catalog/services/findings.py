"""Stores the findings of the checks that run after commits, and emits their events."""

from dataclasses import replace

from lakepact_catalog.commit import event_fields
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import check_results, tables, unverified
from lakepact_catalog.store.check_results import CheckFinding, CheckKind, CheckRecord
from lakepact_common.names import format_name
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import SloData

Findings = dict[tuple[str, str], CheckFinding]  # by the stored contract's id and the finding's key


def record_findings(
    log: EventLog,
    warehouse: Warehouse,
    record: TableRecord,
    snapshot_id: int | None,
    kind: CheckKind,
    findings: Findings,
) -> None:
    """Replaces the table's findings of one kind. Only a breach or a recovery gives an event."""
    name = format_name(record.name)
    with log.transaction() as transaction:
        connection = transaction.connection
        if not tables.lock_against_drop(connection, record.id):
            return

        def emit(verb: str, finding: CheckFinding, message: str) -> None:
            data = SloData(
                **event_fields.about(warehouse, record.name, SYSTEM_CALLER, record.id),
                table_uuid=record.uuid,
                contract=finding.contract,
                rule=finding.rule,
                promise=finding.promise,
                message=message,
                snapshot_id=snapshot_id,
            )
            transaction.emit(f"slo.{verb}", record.uuid, name, data)

        breached = {
            (check.stored_contract_id, check.finding.key): check.finding
            for check in check_results.pop_all(connection, record.id, kind)
            if check.finding.state == "breached"
        }
        is_fit = kind == "data"
        for (stored_id, key), finding in findings.items():
            was_breached = breached.pop((stored_id, key), None) is not None
            if was_breached and finding.state == "unproven":
                finding = replace(finding, state="breached")
            is_fit &= finding.state != "breached"
            check_results.save(
                connection,
                CheckRecord(record.id, stored_id, kind, finding, snapshot_id, log.clock()),
            )
            if finding.state == "breached" and not was_breached:
                emit("breached", finding, finding.message)
            elif finding.state == "kept" and was_breached:
                emit("recovered", finding, f"{name} keeps its promise again: {finding.promise}.")
        for finding in breached.values():
            emit("recovered", finding, f"This is no longer promised: {finding.promise}.")
        if is_fit:
            unverified.advance(connection, record, snapshot_id)
