"""Stores the findings of the checks that run after commits, and emits their events."""

from dataclasses import dataclass, replace

from lakepact_catalog.commit import event_fields
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.store import check_history, check_results, tables, unverified
from lakepact_catalog.store.check_results import CheckFinding, CheckKind, CheckRecord
from lakepact_common.db.engine import Database
from lakepact_common.lazy import lazy
from lakepact_common.names import format_name
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import SloData
from lakepact_iceberg.metadata.table import Table

RETRY_SECONDS = 3600  # after a check that gave no lasting answer
_FAILURES = ("breached", "warned")
Findings = dict[tuple[str, str], CheckFinding]  # by the stored contract's id and the finding's key


@dataclass(frozen=True)
class PreviousFindings:
    """What the last checks of one contract found, for those that need only look at what is new."""

    database: Database
    record: TableRecord
    stored: StoredContract
    table: Table

    @lazy
    def _by_key(self) -> dict[str, CheckRecord]:
        with self.database.read() as connection:
            checks = check_results.for_contract(connection, self.record.id, self.stored.id)
        return {check.finding.key: check for check in checks}

    def lookup(self, like: CheckFinding) -> tuple[CheckFinding | None, Table | None]:
        """Returns the finding with the same promise and basis, and the table as it was then, if its snapshot is left."""
        check = self._by_key.get(like.key)
        if check is None or check.finding.basis != like.basis or not self.table.snapshot(check.snapshot_id):
            return None, None
        return check.finding, self.table.at(check.snapshot_id)


def record_findings(
    log: EventLog,
    warehouse: Warehouse,
    record: TableRecord,
    snapshot_id: int | None,
    kind: CheckKind,
    findings: Findings,
) -> None:
    """Replaces the table's findings of one kind. Only a failure that is new, or a recovery, gives an event."""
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
                severity="warning" if finding.state == "warned" else "error",
            )
            transaction.emit(f"slo.{verb}", record.uuid, name, data)

        failed = {
            (check.stored_contract_id, check.finding.key): check.finding
            for check in check_results.pop_all(connection, record.id, kind)
            if check.finding.state in _FAILURES
        }
        # These come first, as a promise that was reworded or whose column was renamed may fail again below.
        for ended in (finding for key, finding in failed.items() if key not in findings):
            emit("recovered", ended, f"This is no longer promised: {ended.promise}.")
        now = log.clock()
        is_fit = kind == "data"
        states = {}
        for (stored_id, key), finding in findings.items():
            earlier = failed.get((stored_id, key))
            if earlier and finding.state == "unproven":
                finding = replace(finding, state=earlier.state)
            is_fit &= finding.state != "breached"
            check_results.save(connection, CheckRecord(record.id, stored_id, kind, finding, snapshot_id, now))
            states[stored_id, key] = {
                name: getattr(finding, name) for name in ("contract", "rule", "promise", "state")
            }
            if finding.state in _FAILURES and not earlier:
                emit(finding.state, finding, finding.message)
            elif finding.state == "kept" and earlier:
                emit("recovered", earlier, f"{name} keeps its promise again: {finding.promise}.")
        check_history.record(connection, record.id, kind, states, now)
        if is_fit:
            unverified.advance(connection, record, snapshot_id)
