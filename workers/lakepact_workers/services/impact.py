"""Finds who and what depends on a table or a column: signers, readers, views, triggers and runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver, TableOrColumn
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.contract_reader import ContractReader
from lakepact_catalog.services.usage import RECENT_DAYS, days_ago
from lakepact_catalog.services.view_impact import DependentView, dependent_views
from lakepact_catalog.store import usage
from lakepact_catalog.store.usage import UsageRecord, UsageRecorder
from lakepact_common.models import ResponseModel, parse_identifier, to_datetime
from lakepact_common.names import Identifier, format_name, overlap
from lakepact_contracts.diff import PromiseRef
from lakepact_contracts.lifecycle import ContractState, Signature
from lakepact_events.outbox.log import EventLog
from lakepact_workers import runs
from lakepact_workers.handlers import triggers
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.resource_store import StoredResource

Affected = Literal["yes", "no", "unknown"]


class Dependent(ResponseModel):
    kind: Literal["signer", "reader", "view", "trigger", "run"]
    name: str
    detail: str
    columns: list[str] | None = None
    """Null where column use is unknown, or is not limited."""
    affected: Affected


class Impact(ResponseModel):
    table: str
    column: str | None
    dependents: list[Dependent]
    hidden: int
    """How many more views, triggers and runs there are, which the caller may not see."""


@dataclass(frozen=True)
class ImpactService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    contracts: ContractReader
    usage: UsageRecorder

    def show(self, caller: Caller, warehouse_name: str, name: Identifier, days: int = RECENT_DAYS) -> Impact:
        """`name` is a table's or a column's. Readers are those of the last `days`."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        target = self.resolver.table_or_column(caller, warehouse, name, "describe")
        states = [stored.state for stored in self.contracts.governing(caller, warehouse, target.record.name)]
        signers = [_signer(target, state, signature) for state in states for signature in state.signatures]
        readers = self._unsigned_readers(target, states, days_ago(self.log.clock(), days))
        objects = list(self._dependent_objects(caller, warehouse, target))
        return Impact(
            table=format_name(target.record.name),
            column=target.column.name if target.column else None,
            dependents=[*signers, *readers, *(dependent for dependent, is_visible in objects if is_visible)],
            hidden=sum(not is_visible for _, is_visible in objects),
        )

    def _unsigned_readers(
        self, target: TableOrColumn, states: list[ContractState], since: float
    ) -> Iterator[Dependent]:
        signing_subjects = [
            subject
            for state in states
            for signature in state.signatures
            for subject in (signature.holder, f"user:{signature.consumer}", f"client:{signature.consumer}")
            if subject
        ]
        self.usage.flush()
        uses_by_actor: dict[str, list[UsageRecord]] = {}
        with self.log.database.read() as connection:
            for use in usage.for_table(connection, target.record.id, since):
                if use.read_at > since:
                    uses_by_actor.setdefault(use.actor, []).append(use)
        for actor, uses in uses_by_actor.items():
            reader = self.access.last_known_principal(uses[0].subject or f"user:{actor}")
            if not any(self.access.is_member_of(reader, subject) for subject in signing_subjects):
                yield _reader(target, actor, uses)

    def _dependent_objects(
        self, caller: Caller, warehouse: Warehouse, target: TableOrColumn
    ) -> Iterator[tuple[Dependent, bool]]:
        """Yields each view, trigger and run, with whether the caller may see it."""
        record = target.record
        with self.log.database.read() as connection:
            all_triggers = resource_store.list_all(connection, warehouse, "Trigger")
            pinning_runs = runs.pinning(
                connection, warehouse, target.table.metadata.get("refs", {}) if target.table else ()
            )

        def may_see(view: TableRecord) -> bool:
            return self.access.allows(
                caller.principal, "describe", privileges.table(warehouse.securable, view.name, view.id)
            )

        for view in dependent_views(
            self.log.database, self.resolver.tables, warehouse, record, target.column
        ):
            yield _view(view, may_see), may_see(view.record)
        is_owner = self.access.allows(
            caller.principal, "own", privileges.table(warehouse.securable, record.name, record.id)
        )
        for trigger in all_triggers:
            if identifiers.key(record.name) in triggers.inputs(trigger):
                yield (
                    _trigger(target, trigger),
                    is_owner or self.access.is_member_of(caller.principal, trigger.holder),
                )
        for run in pinning_runs:
            dependent = Dependent(
                kind="run",
                name=run.id,
                detail=f"{run.status}; pins a snapshot",
                affected="unknown" if target.column else "yes",
            )
            yield dependent, is_owner or self.access.is_member_of(caller.principal, run.holder)


def _signer(target: TableOrColumn, state: ContractState, signature: Signature) -> Dependent:
    promise = PromiseRef(target.record.name, target.column.path if target.column else (), "")
    return Dependent(
        kind="signer",
        name=signature.consumer,
        detail=f"contract {state.contract.id}",
        columns=list(map(format_name, signature.columns)) or None,
        affected="yes" if signature.relies_on(promise) else "no",
    )


def _reader(target: TableOrColumn, actor: str, uses: list[UsageRecord]) -> Dependent:
    field_ids = {field_id for use in uses for field_id in use.fields}
    columns = (
        [column for field_id, column in target.table.columns.items() if field_id in field_ids]
        if target.table
        else []
    )
    engines = {use.engine for use in uses}
    reporting_engines = {use.engine for use in uses if use.scans}
    # Java's loads carry no engine's name, and its scans have that of Spark, Trino or Flink.
    if reporting_engines:
        engines.discard("iceberg-java")
    affected: Affected = "unknown"
    if target.column is None or any(overlap(column.path, target.column.path) for column in columns):
        affected = "yes"
    elif reporting_engines and engines <= reporting_engines:
        affected = "no"
    last_read = to_datetime(max(use.read_at for use in uses))
    return Dependent(
        kind="reader",
        name=actor,
        detail=f"{', '.join(sorted(engines))}; last on {last_read:%Y-%m-%d}; has not signed",
        columns=[column.name for column in columns] if reporting_engines else None,
        affected=affected,
    )


def _view(view: DependentView, may_see: Callable[[TableRecord], bool]) -> Dependent:
    name = format_name(view.record.name)
    if view.breaks is None:
        return Dependent(kind="view", name=name, detail="its SQL could not be read", affected="unknown")
    detail = "reads it"
    if view.through:
        detail += f" through {format_name(view.through.name) if may_see(view.through) else 'another view'}"
    return Dependent(kind="view", name=name, detail=detail, affected="yes" if view.breaks else "no")


def _trigger(target: TableOrColumn, trigger: StoredResource) -> Dependent:
    watched = trigger.spec["columns"]
    is_affected = True
    if target.column and watched:
        is_affected = any(
            map(
                PromiseRef(target.record.name, target.column.path, "").concerns,
                map(parse_identifier, watched),
            )
        )
    return Dependent(
        kind="trigger",
        name=trigger.name,
        detail="retrains on it",
        columns=watched or None,
        affected="yes" if is_affected else "no",
    )
