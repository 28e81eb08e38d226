"""Records and reports who uses each table, and finds the tables and contracts that nobody attends to."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller, engine_of
from lakepact_catalog.model.records import StoredContract, Warehouse
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_requests import check_address
from lakepact_catalog.services.paging import describable_tables
from lakepact_catalog.store import contracts, identities, tables, usage
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UnusedRecord, UsageRecord, UsageRecorder
from lakepact_common.durations import DAY
from lakepact_common.encryption import SecretCipher
from lakepact_common.models import LongStr, RequestModel, ResponseModel, to_datetime
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import versioned_names
from lakepact_events.outbox.log import EventLog
from lakepact_iceberg.metadata.requests import ReportMetricsRequest
from lakepact_iceberg.metadata.table import Column

RECENT_DAYS = 30
INACTIVE_DAYS = 90
_OWNER_ACTIONS = ("drafted", "activated", "deprecated", "reinstated", "overridden", "rejected", "dismissed")


class NameRead(ResponseModel):
    name: str
    last_read: datetime


class UsageView(ResponseModel):
    actor: str
    engine: str
    loads: int
    scans: int
    commits: int
    last_read: datetime | None
    last_write: datetime | None
    columns: list[str] | None
    """Null where the engine does not report them."""
    names: list[NameRead]
    """The table's own name and its versioned names, as far as they were read. The latest comes first."""


class TableUsage(ResponseModel):
    usage: list[UsageView]


class UnusedTable(ResponseModel):
    name: str
    kind: str
    last_used: datetime | None
    signers: list[str]


class UnusedTableList(ResponseModel):
    tables: list[UnusedTable]
    next: str | None


class InactiveContract(ResponseModel):
    id: str
    owner: str
    signers: list[str]
    last_heard: datetime


class InactiveContractList(ResponseModel):
    contracts: list[InactiveContract]
    next: str | None


class ContactRequest(RequestModel):
    notify: LongStr
    """An e-mail address or a webhook. An empty string removes it."""


def days_ago(now: float, days: int) -> float:
    return now - min(days, 36_500) * DAY


@dataclass(frozen=True)
class UsageService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    contracts: ContractReader
    recorder: UsageRecorder
    cipher: SecretCipher

    def record_metrics(
        self, caller: Caller, warehouse_name: str, name: Identifier, report: ReportMetricsRequest
    ) -> None:
        """Of a scan report, this keeps the engine and the columns that the scan selects or filters by."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record, versioned = self.resolver.table_or_version(caller, warehouse, name, "read")
        if report.report_type != "scan-report":
            return
        table = self.tables.metadata_file(warehouse, record).table
        if versioned:
            table = table.with_schema(versioned.schema(table))
        filtered = (table.column(tuple(term.split("."))) for term in _filter_terms(report.filter))
        field_ids = {*(report.projected_field_ids or ()), *(column.id for column in filtered if column)}
        if engine := (report.metadata or {}).get("engine-name"):
            caller = replace(caller, engine=engine_of(engine[:100]))
        major = versioned.major if versioned else None
        self.recorder.count(
            record.id, caller, "scans", self.log.clock(), table.columns.keys() & field_ids, major
        )

    def table_usage(
        self, caller: Caller, warehouse_name: str, name: Identifier, days: int = RECENT_DAYS
    ) -> TableUsage:
        """For a versioned name, this lists only those who have read that name."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record, versioned = self.resolver.table_or_version(caller, warehouse, name, "describe", kind="")
        columns = {} if record.asset else self.tables.metadata_file(warehouse, record).table.columns
        self.recorder.flush()
        with self.log.database.read() as connection:
            uses = usage.for_table(connection, record.id, days_ago(self.log.clock(), days))
        return TableUsage(
            usage=[
                _view(use, record.name, columns)
                for use in uses
                if not versioned or versioned.major in use.names
            ]
        )

    def unused_tables(
        self, caller: Caller, warehouse_name: str, after: str, limit: int, days: int = INACTIVE_DAYS
    ) -> UnusedTableList:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        cutoff = days_ago(self.log.clock(), days)
        self.recorder.flush()

        def fetch(after: Identifier, limit: int) -> list[UnusedRecord]:
            with self.log.database.read() as connection:
                return usage.unused(connection, warehouse, cutoff, after, limit)

        records, next_page = describable_tables(self.access, caller, warehouse, fetch, after, limit)
        unused = [
            UnusedTable(
                name=format_name(record.name),
                kind=record.kind,
                last_used=to_datetime(record.used_at) if record.used_at else None,
                signers=[
                    signer
                    for stored in self.contracts.governing(caller, warehouse, record.name)
                    for signer in stored.state.signers
                ],
            )
            for record in records
        ]
        return UnusedTableList(tables=unused, next=next_page)

    def inactive_contracts(
        self, caller: Caller, warehouse_name: str, after: str, limit: int, days: int = INACTIVE_DAYS
    ) -> InactiveContractList:
        """Lists the contracts in force on which the owner has not acted, and to whose tables nobody has written."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        page = self.contracts.list_after(caller, warehouse, after, limit)
        return InactiveContractList(
            contracts=self._inactive(warehouse, page, days),
            next=page[-1].state.contract.id if len(page) == limit else None,
        )

    def inactive_among(self, caller: Caller, warehouse_name: str, contract_ids: Iterable[str]) -> set[str]:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        found = [self.contracts.find(caller, warehouse, contract_id) for contract_id in contract_ids]
        return {contract.id for contract in self._inactive(warehouse, found, INACTIVE_DAYS)}

    def _inactive(
        self, warehouse: Warehouse, page: list[StoredContract], days: int
    ) -> list[InactiveContract]:
        cutoff = days_ago(self.log.clock(), days)
        self.recorder.flush()
        inactive = []
        with self.log.database.read() as connection:
            for stored in page:
                state = stored.state
                if state.binding and (active_at := _last_activity(connection, warehouse, stored)) <= cutoff:
                    inactive.append(
                        InactiveContract(
                            id=state.contract.id,
                            owner=state.contract.owner,
                            signers=state.signers,
                            last_heard=to_datetime(active_at),
                        )
                    )
        return inactive

    def set_contact(self, caller: Caller, warehouse_name: str, request: ContactRequest) -> None:
        """Sets where the caller gets deprecation notices for tables that they read without having signed."""
        check_address(request.notify)
        self.resolver.warehouse(caller, warehouse_name)
        with self.log.database.write() as connection:
            identities.set_address(
                connection, caller.actor, request.notify and self.cipher.encrypt(request.notify), chosen=True
            )


def _filter_terms(expression: Any) -> Iterator[str]:
    if not isinstance(expression, dict):
        return
    for key, value in expression.items():
        if key in ("term", "name") and isinstance(value, str):
            yield value
        else:
            yield from _filter_terms(value)


def _view(use: UsageRecord, table: Identifier, columns: Mapping[int, Column]) -> UsageView:
    return UsageView(
        actor=use.actor,
        engine=use.engine,
        loads=use.loads,
        scans=use.scans,
        commits=use.commits,
        last_read=to_datetime(use.read_at) if use.read_at else None,
        last_write=to_datetime(use.written_at) if use.written_at else None,
        columns=[column.name for field_id, column in columns.items() if field_id in use.fields]
        if use.scans
        else None,
        names=[
            NameRead(
                name=format_name(table if major == usage.OWN_NAME else versioned_names.join(table, major)),
                last_read=to_datetime(read_at),
            )
            for major, read_at in sorted(use.names.items(), key=lambda item: -item[1])
        ],
    )


def _last_activity(connection: Connection, warehouse: Warehouse, stored: StoredContract) -> float:
    records = tables.lookup_many(connection, warehouse, contracts.governed_tables(stored.state))
    written_at = usage.last_written(connection, [record.id for record in records.values()])
    steps = contracts.read_history(connection, stored.id)
    return max([written_at, *(step.at for step in steps if step.facts["action"] in _OWNER_ACTIONS)])
