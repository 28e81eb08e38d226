"""Sets, lists and explains a warehouse's column masks and row filters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, StringConstraints
from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.policy_columns import ColumnHistory, Coverage
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.securables import ResolvedSecurable
from lakepact_catalog.model import principals, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.data_policies import (
    FILTER_TYPES,
    DataPolicy,
    MaskMethod,
    PolicyKind,
    Restriction,
    parse_value,
)
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services import preconditions
from lakepact_catalog.store import data_policies, tables, tags, warehouses
from lakepact_catalog.store.tables import TableStore
from lakepact_common.errors import BadRequestError, NotFoundError
from lakepact_common.iterables import chunks
from lakepact_common.models import LongStr, PlainName, RequestModel, ResponseModel, parse_identifier
from lakepact_common.names import Identifier, fold_case, format_name
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_events.types import PolicyData
from lakepact_iceberg.metadata.table import Column, Table

MAX_POLICIES = 1000  # in one warehouse
MAX_VALUES = 10_000  # in one row filter

FilterValue = Annotated[str, StringConstraints(max_length=1000, pattern=r"^[^\x00]*$")]


class DataPolicyRequest(RequestModel):
    name: PlainName
    kind: PolicyKind
    tags: list[LongStr] = Field(default=[], max_length=100)
    """It covers whatever has one of these tags."""
    columns: list[LongStr] = Field(default=[], max_length=1000)
    """It covers these, each written as NS.TABLE.COLUMN."""
    method: MaskMethod | None = None
    """What a mask shows. The default is `null`."""
    allow: dict[LongStr, list[FilterValue]] = Field(default={}, max_length=MAX_VALUES)
    """For a filter, the values whose rows each user, client, group or role sees."""
    match_user: bool = False
    """For a filter, whether readers also see the rows that have their own name."""
    exempt: list[LongStr] = Field(default=[], max_length=1000)
    """The users, clients, groups, roles and shares that the policy does not bind."""


class DataPolicyView(ResponseModel):
    name: str
    kind: str
    tags: list[str]
    columns: list[str]
    """The columns that it names, under their present names. A dropped column is listed under its last."""
    method: str | None
    allow: dict[str, list[str]]
    match_user: bool
    exempt: list[str]


class DataPolicyList(ResponseModel):
    policies: list[DataPolicyView]


class RowFilterView(ResponseModel):
    column: str | None
    """Null if the table has no column that the filter can use."""
    values: list[str | int | bool]
    """Rows with any other value are hidden."""


class RestrictionView(ResponseModel):
    """What one reader does not see of one table."""

    policies: list[str]
    """Empty if the reader sees all of it."""
    masks: dict[str, str]
    """The method for each masked column."""
    filters: list[RowFilterView]


@dataclass(frozen=True)
class DataPolicyService:
    """A policy binds tables whose owners did not ask for it, so only the warehouse's owners manage policies."""

    log: EventLog
    access: AccessControl
    resolver: NameResolver
    tables: TableStore

    def list_all(self, caller: Caller, warehouse_name: str) -> DataPolicyList:
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        with self.log.database.read() as connection:
            policies = data_policies.list_all(connection, warehouse)
        return DataPolicyList(policies=[self._view(warehouse, policy) for policy in policies])

    def save(self, caller: Caller, warehouse_name: str, request: DataPolicyRequest) -> DataPolicyView:
        """Creates the policy, or replaces the one of that name."""
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        policy = _parse(request)
        columns = [self._column(caller, warehouse, policy, name) for name in request.columns]
        named = {(resolved.target.key, key) for resolved, key in columns}
        named |= self._dropped_columns(warehouse, policy)
        preconditions.require_enforceable(self.log.database, self.access, "A mask or a row filter")
        with self.log.transaction() as transaction:
            connection = transaction.connection
            warehouses.lock(connection, warehouse)
            for resolved in {resolved.target.key: resolved for resolved, _ in columns}.values():
                resolved.lock(connection)
            stored = data_policies.list_all(connection, warehouse)
            others = [other for other in stored if fold_case(other.name) != fold_case(policy.name)]
            if len(others) >= MAX_POLICIES:
                raise BadRequestError(f"A warehouse has at most {MAX_POLICIES} masks and row filters")
            if policy not in stored or named != _tagged(connection, warehouse, policy):
                _untag(connection, warehouse, policy)
                for target, key in named:
                    tags.add(connection, target, [tags.Tag(key, policy.own_tag)])
                data_policies.save(connection, warehouse, policy)
                _emit(transaction, caller, warehouse, policy, is_set=True)
        self.resolver.restrictions.clear_cache()
        return self._view(warehouse, policy)

    def delete(self, caller: Caller, warehouse_name: str, name: str) -> None:
        warehouse = self.resolver.owned_warehouse(caller, warehouse_name)
        with self.log.transaction() as transaction:
            connection = transaction.connection
            warehouses.lock(connection, warehouse)
            stored = data_policies.list_all(connection, warehouse)
            policy = next((policy for policy in stored if fold_case(policy.name) == fold_case(name)), None)
            if policy is None:
                raise NotFoundError("Policy", name[:200])
            data_policies.remove(connection, warehouse, policy.name)
            _untag(connection, warehouse, policy)
            _emit(transaction, caller, warehouse, policy, is_set=False)
        self.resolver.restrictions.clear_cache()

    def explain(
        self, caller: Caller, warehouse_name: str, name: Identifier, user: str = ""
    ) -> RestrictionView:
        """A table's owners may ask about anyone, and others only about themselves."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        subject = principals.parse_subject_or_share(user) if user else caller.principal.subject
        is_self = subject == caller.principal.subject
        record = self.resolver.table(caller, warehouse, name, "describe" if is_self else "own")
        principal = caller.principal if is_self else self.access.last_known_principal(subject)
        restriction = self.resolver.restrictions.on(principal, warehouse, record) or Restriction((), {}, ())
        fields = [] if record.asset else self.tables.metadata_file(warehouse, record).table.schema["fields"]
        return RestrictionView(
            policies=list(restriction.policies),
            masks={item["name"]: method for item in fields if (method := restriction.mask_of(item["name"]))},
            filters=[
                RowFilterView(column=item.column or None, values=list(item.values))
                for item in restriction.filters
            ],
        )

    def _column(
        self, caller: Caller, warehouse: Warehouse, policy: DataPolicy, name: str
    ) -> tuple[ResolvedSecurable, str]:
        """Returns the column's table, and its key."""
        found = self.resolver.table_or_column(caller, warehouse, parse_identifier(name), "own")
        if not (found.table and found.column):
            raise BadRequestError(f"{name} is not a column. Write it as NS.TABLE.COLUMN.")
        _check_fits(policy, found.column, name)
        securable = privileges.table(warehouse.securable, found.record.name, found.record.id)
        resolved = ResolvedSecurable(securable, warehouse, found.record.name)
        return resolved, tags.column_key(found.table, found.column)

    def _named_tables(
        self, warehouse: Warehouse, policy: DataPolicy
    ) -> Iterator[tuple[TableRecord, Table, set[str]]]:
        """Yields each table in which the policy names columns, with those columns' keys."""
        keys: dict[str, set[str]] = {}
        with self.log.database.read() as connection:
            for target, key in _tagged(connection, warehouse, policy):
                keys.setdefault(target.partition(":")[2], set()).add(key)
            records = [record for ids in chunks(keys) for record in tables.by_ids(connection, ids)]
        for record in records:
            if not record.asset:
                yield record, self.tables.metadata_file(warehouse, record).table, keys[record.id]

    def _dropped_columns(self, warehouse: Warehouse, policy: DataPolicy) -> set[tuple[str, str]]:
        """A request cannot name these any more, and their values are still in the files."""
        return {
            (f"table:{record.id}", key)
            for record, table, keys in self._named_tables(warehouse, policy)
            for key in tags.dropped_columns(table, keys)
        }

    def _view(self, warehouse: Warehouse, policy: DataPolicy) -> DataPolicyView:
        columns = set()
        for record, table, keys in self._named_tables(warehouse, policy):
            covered = ColumnHistory(table).covered(Coverage(keys=frozenset(keys)))
            columns |= {
                format_name((*record.name, *table.columns.get(item.id, item).path)) for item in covered
            }
        return DataPolicyView(
            name=policy.name,
            kind=policy.kind,
            tags=list(policy.tags),
            columns=sorted(columns),
            method=policy.method if policy.kind == "mask" else None,
            allow={subject: list(values) for subject, values in policy.allow.items()},
            match_user=policy.match_user,
            exempt=list(policy.exempt),
        )


def end_exemptions(transaction: UnitOfWork, caller: Caller, warehouse: Warehouse, subject: str) -> None:
    """Takes a subject off every policy's exemptions, before its name can be used again. The warehouse must be locked."""
    for policy in data_policies.list_all(transaction.connection, warehouse):
        if subject in policy.exempt:
            changed = replace(policy, exempt=tuple(other for other in policy.exempt if other != subject))
            data_policies.save(transaction.connection, warehouse, changed)
            _emit(transaction, caller, warehouse, changed, is_set=True)


def _parse(request: DataPolicyRequest) -> DataPolicy:
    if not (request.tags or request.columns):
        raise BadRequestError("A policy needs a tag or a column to cover")
    if request.kind == "mask" and (request.allow or request.match_user):
        raise BadRequestError("Only a row filter takes allow and match_user")
    if request.kind == "filter" and request.method:
        raise BadRequestError("Only a mask takes a method")
    if sum(map(len, request.allow.values())) > MAX_VALUES:
        raise BadRequestError(f"A row filter has at most {MAX_VALUES} values")
    allow: dict[str, set[str]] = {}
    for subject, values in request.allow.items():
        allow.setdefault(principals.parse_subject(subject), set()).update(values)
    return DataPolicy(
        request.name,
        request.kind,
        tuple(sorted(set(map(tags.validate, request.tags)))),
        request.method or "null",
        {subject: tuple(sorted(values)) for subject, values in sorted(allow.items())},
        request.match_user,
        tuple(sorted(set(map(principals.parse_subject_or_share, request.exempt)))),
    )


def _check_fits(policy: DataPolicy, column: Column, name: str) -> None:
    is_nested = column.parent is not None
    if policy.kind == "mask":
        if policy.method != "null" and (column.type != "string" or is_nested):
            raise BadRequestError(f"{name} is not a top-level string column, so its mask can only be null")
        return
    if column.type not in FILTER_TYPES or is_nested:
        raise BadRequestError(
            f"A row filter cannot use {name}. It needs a top-level column of type {', '.join(FILTER_TYPES)}."
        )
    for subject, values in policy.allow.items():
        if any(parse_value(value, column.type) is None for value in values):
            raise BadRequestError(f"A value for {subject} is not of type {column.type}, as {name} is")


def _tagged(connection: Connection, warehouse: Warehouse, policy: DataPolicy) -> set[tuple[str, str]]:
    """Returns the keys of each table and column that the policy names."""
    return tags.columns_with(connection, warehouse, policy.own_tag)


def _untag(connection: Connection, warehouse: Warehouse, policy: DataPolicy) -> None:
    for target, column in _tagged(connection, warehouse, policy):
        tags.remove(connection, target, column, [policy.own_tag])


def _emit(
    transaction: UnitOfWork, caller: Caller, warehouse: Warehouse, policy: DataPolicy, is_set: bool
) -> None:
    """A filter's values are table values, so the event leaves them out."""
    value = {"name": policy.name, "tags": policy.tags, "exempt": policy.exempt} if is_set else None
    data = PolicyData(
        warehouse=warehouse.name, actor=caller.actor, on="warehouse", policy=policy.kind, value=value
    )
    transaction.emit("policy.changed", "governance", policy.name, data)
