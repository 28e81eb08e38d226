"""Shows contracts, their history and their files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import StoredContract, TableRecord, Warehouse
from lakepact_catalog.services import contract_revisions
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.contract_revisions import Revision
from lakepact_catalog.services.contract_views import (
    AlterationView,
    CheckView,
    ContractDetail,
    ContractHistory,
    ContractOptions,
    ContractSource,
    ContractView,
    PeriodView,
    PromiseHistory,
    PromiseHistoryList,
    ReaderView,
    RevisionList,
    RevisionView,
    TrialView,
    VersionedNameView,
)
from lakepact_catalog.store import (
    check_history,
    check_results,
    contracts,
    draft_trials,
    tables,
    unverified,
    usage,
)
from lakepact_catalog.store.check_results import CheckRecord
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_common.durations import DAY
from lakepact_common.errors import DamagedMetadataError, NotFoundError
from lakepact_common.models import to_datetime
from lakepact_common.names import fold_case, fold_path, format_name
from lakepact_contracts import alterations, lifecycle, plugins, versioned_names
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Enforcement
from lakepact_contracts.parser import parse_contract
from lakepact_events.outbox.log import EventLog

MAX_PROMISES = 10_000  # in a history
MAX_PERIODS = 200  # of each promise


@dataclass(frozen=True)
class ContractQueryService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore
    reader: ContractReader
    usage: UsageRecorder

    def show(self, caller: Caller, warehouse_name: str, contract_id: str) -> ContractDetail:
        warehouse, stored = self._find(caller, warehouse_name, contract_id)
        contract = stored.state.contract
        with self.log.database.read() as connection:
            records = tables.lookup_many(connection, warehouse, contracts.governed_tables(stored.state))
            checks = [
                (record, check)
                for record in records.values()
                if not record.asset
                for check in check_results.for_contract(connection, record.id, stored.id)
            ]
            trial = draft_trials.for_contract(connection, warehouse, contract.id)
        view_keys = {key for key, record in records.items() if record.kind == "view"}
        view_names = {
            format_name(table.name) for table in contract.tables if identifiers.key(table.name) in view_keys
        }
        clauses = [
            replace(clause, enforcement=Enforcement.NONE, reason="a view holds no data")
            if clause.about_data and clause.table in view_names
            else clause
            for clause in plugins.clauses_here(contract, stored.state.stage)
        ]
        if stored.state.binding:
            self.usage.flush()  # so that the latest readers of its versioned names are listed
        return ContractDetail(
            **dict(ContractView.of(stored.state, self.log.clock())),
            clauses=clauses,
            checks=[self._check_view(warehouse, record, check) for record, check in checks],
            alterations=list(self._alterations(warehouse, stored.state, records)),
            versioned_names=[
                view
                for record in records.values()
                if record.kind == "table"
                for view in self._versioned_names(warehouse, stored.state, record)
            ],
            would_have_refused=[
                TrialView(
                    **asdict(item.latest),
                    times=item.times,
                    first_at=to_datetime(item.first_at),
                    last_at=to_datetime(item.last_at),
                )
                for item in trial
            ],
        )

    def options(self, caller: Caller, warehouse_name: str, contract_id: str) -> ContractOptions:
        warehouse, stored = self._find(caller, warehouse_name, contract_id)
        permissions = self.reader.permissions(caller, warehouse)
        state = stored.state
        columns = (format_name(column.path) for table in state.contract.tables for column in table.columns)
        may_manage = permissions.allows("manage-contracts", state)
        barrier = permissions.lock_barrier(state) if may_manage and state.binding else None
        withdrawn = state.notice and lifecycle.withdraw(state, self.log.clock())
        return ContractOptions(
            columns=list(dict.fromkeys(columns)),
            held={
                signature.consumer
                for signature in state.signatures
                if self.access.is_member_of(caller.principal, signature.holder)
            },
            may_sign=permissions.allows("read", state),
            may_manage=may_manage,
            may_weaken=may_manage and not barrier,
            may_withdraw=bool(
                may_manage and withdrawn and not permissions.lock_denial(barrier, state, withdrawn)
            ),
        )

    def if_terminated(self, caller: Caller, warehouse_name: str, contract_id: str) -> ContractView:
        """Returns the contract as it would be if notice were given on all of it now."""
        _, stored = self._find(caller, warehouse_name, contract_id)
        now = self.log.clock()
        return ContractView.of(lifecycle.terminate(stored.state, now), now)

    def history(self, caller: Caller, warehouse_name: str, contract_id: str) -> ContractHistory:
        warehouse, stored = self._find(caller, warehouse_name, contract_id)
        with self.log.database.read() as connection:
            steps = contracts.read_history(connection, stored.id)
        visible = self.reader.permissions(caller, warehouse).visible_steps(stored.state, steps)
        return ContractHistory(steps=[{"at": to_datetime(step.at), **step.facts} for step in visible])

    def promises(
        self, caller: Caller, warehouse_name: str, contract_id: str, days: int
    ) -> PromiseHistoryList:
        warehouse, stored = self._find(caller, warehouse_name, contract_id)
        now = self.log.clock()
        since = max(0, now - days * DAY)
        with self.log.database.read() as connection:
            totals = check_history.totals(connection, since, now, MAX_PROMISES, stored.id)
            rows = check_history.latest(connection, stored.id, since, MAX_PERIODS)
        periods: dict[tuple[str, str], list[PeriodView]] = {}
        for row in rows:
            period = PeriodView(
                state=row.state,
                start=to_datetime(row.started_at),
                end=row.ended_at and to_datetime(row.ended_at),
            )
            periods.setdefault((row.entry_id, row.key), []).append(period)
        # An earlier version may have covered a table that the caller cannot see.
        targets = [privileges.table(warehouse.securable, item.table, item.table_id) for item in totals]
        visible = self.access.allows_each(caller.principal, "describe", targets)
        return PromiseHistoryList(
            since=to_datetime(since),
            promises=[
                PromiseHistory.of(item, periods.get((item.table_id, item.key), []))
                for item, may_see in zip(totals, visible, strict=True)
                if may_see
            ],
        )

    def revisions(self, caller: Caller, warehouse_name: str, contract_id: str) -> RevisionList:
        warehouse, stored = self._find(caller, warehouse_name, contract_id)
        views = [
            RevisionView(
                number=revision.number,
                version=revision.version,
                status=revision.status,
                at=to_datetime(revision.step.at),
                actor=revision.step.facts.get("actor", ""),
            )
            for revision in self._revisions(caller, warehouse, stored)
        ]
        return RevisionList(revisions=views)

    def source(
        self,
        caller: Caller,
        warehouse_name: str,
        contract_id: str,
        version: str = "",
        number: int | None = None,
    ) -> ContractSource:
        """Returns the file of a revision, or the latest one of a version, or by default the one in force."""
        warehouse, stored = self._find(caller, warehouse_name, contract_id)
        revisions = self._revisions(caller, warehouse, stored)
        if number is not None:
            revisions = [revision for revision in revisions if revision.number == number]
        if version:
            revisions = [revision for revision in revisions if revision.version == version]
        chosen = (
            next(reversed(revisions), None) if version or number else contract_revisions.current(revisions)
        )
        if chosen is None:
            raise NotFoundError("Version" if number is None else "Revision", version[:200] or str(number))
        with self.log.database.read() as connection:
            return ContractSource(source=contracts.source(connection, chosen.step))

    def namespace(self, caller: Caller, warehouse_name: str, contract_id: str, source: str) -> str:
        """Returns the namespace that one of the contract's files was applied with, if it needed one."""
        _, stored = self._find(caller, warehouse_name, contract_id)
        versions = stored.state.contracts or (stored.state.contract,)
        stored_names = [table.name for version in versions for table in version.tables]
        parsed = parse_contract(source, ()).contract
        for table in parsed.tables if parsed else ():
            if fold_path(table.name) not in map(fold_path, stored_names):
                for name in stored_names:
                    if fold_case(name[-1]) == fold_case(table.name[-1]):
                        return format_name(name[:-1])
        return ""

    def _revisions(self, caller: Caller, warehouse: Warehouse, stored: StoredContract) -> list[Revision]:
        """Whoever sees a contract may read the files that commits are checked against."""
        with self.log.database.read() as connection:
            steps = contracts.read_history(connection, stored.id)
        visible = {
            step.id for step in self.reader.permissions(caller, warehouse).visible_steps(stored.state, steps)
        }
        return [
            revision
            for revision in contract_revisions.of(steps, stored.state)
            if revision.step.id in visible or revision.status in ("in force", "waiting", "draft")
        ]

    def _alterations(
        self, warehouse: Warehouse, state: ContractState, records: dict[str, TableRecord]
    ) -> Iterator[AlterationView]:
        listed = set()
        for version in state.contracts:
            for promises in version.tables:
                record = records.get(identifiers.key(promises.name))
                if record is None or record.asset:
                    continue
                with suppress(DamagedMetadataError):
                    table = self.tables.metadata_file(warehouse, record).table
                    for alteration in alterations.outstanding(promises, table):
                        if alteration not in listed:
                            listed.add(alteration)
                            allowed = version is state.contract
                            yield AlterationView(
                                version=version.version, allowed=allowed, **asdict(alteration)
                            )

    def _versioned_names(
        self, warehouse: Warehouse, state: ContractState, record: TableRecord
    ) -> Iterator[VersionedNameView]:
        versions = versioned_names.of_contract(state, record.name)
        if not versions:
            return
        with self.log.database.read() as connection:
            taken = tables.lookup_many(connection, warehouse, [version.name for version in versions])
            uses = usage.for_table(connection, record.id, self.log.clock() - usage.RECENT_SECONDS)
        for version in versions:
            if identifiers.key(version.name) in taken:
                continue
            reads = sorted(
                (use.names[version.major], use.actor) for use in uses if version.major in use.names
            )
            latest = {actor: read_at for read_at, actor in reads}
            yield VersionedNameView(
                name=format_name(versioned_names.join(record.name, version.major)),
                version=version.version,
                status=version.status,
                until=to_datetime(version.until) if version.until else None,
                readers=[
                    ReaderView(actor=actor, last_read=to_datetime(read_at))
                    for actor, read_at in sorted(latest.items(), key=lambda item: -item[1])
                ],
            )

    def _find(
        self, caller: Caller, warehouse_name: str, contract_id: str
    ) -> tuple[Warehouse, StoredContract]:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        return warehouse, self.reader.find(caller, warehouse, contract_id)

    def _check_view(self, warehouse: Warehouse, record: TableRecord, check: CheckRecord) -> CheckView:
        finding = check.finding
        with self.log.database.read() as connection:
            point = unverified.last_verified(connection, record.id)
        main_id = self.tables.metadata_file(warehouse, record).table.main_id if point else check.snapshot_id
        is_stale = check.kind == "data" and finding.state == "kept" and check.snapshot_id != main_id
        return CheckView(
            table=format_name(record.name),
            rule=finding.rule,
            promise=finding.promise,
            state="pending" if is_stale else finding.state,
            message=finding.message,
            at=to_datetime(check.at),
        )
