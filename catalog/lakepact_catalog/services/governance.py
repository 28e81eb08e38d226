"""Sets tags and policies on warehouses, namespaces, tables and columns."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from lakepact_catalog.auth import contract_locks
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.securables import ResolvedSecurable
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import data_policies, policies, tables, tags
from lakepact_catalog.store.policies import PolicyName
from lakepact_catalog.store.protecting_tags import TagKeeper
from lakepact_common.errors import AccessDeniedError, BadRequestError, ConflictError
from lakepact_common.models import LongStr, RequestModel, ResponseModel, ShortStr, parse_identifier
from lakepact_common.names import fold_case, in_region
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_events.types import PolicyData, TagData


class TagRequest(RequestModel):
    on: LongStr
    """namespace:NS, NS.TABLE or NS.TABLE.COLUMN."""
    add: list[LongStr] = Field(default=[], max_length=100)
    remove: list[LongStr] = Field(default=[], max_length=100)


class TagList(ResponseModel):
    tags: list[str]


class ProtectionRequest(RequestModel):
    on: LongStr
    """warehouse:NAME, namespace:NS or NS.TABLE."""
    protected: bool = True


class ContractLockRequest(RequestModel):
    on: LongStr
    """warehouse:NAME or namespace:NS."""
    locked: bool = True


class ContractLockResult(ResponseModel):
    locked: bool
    """Whether the target is now locked, by its own lock or by a parent's."""
    enforced: bool
    """False on a server without authentication, where everyone may do anything."""
    managers: list[str]
    """The subjects that may weaken every contract in the target while it is locked."""


class ResidencyRequest(RequestModel):
    namespace: LongStr
    region: ShortStr | None


@dataclass(frozen=True)
class GovernanceService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver

    def list_tags(self, caller: Caller, warehouse_name: str, on: str) -> TagList:
        return self._tags(*self._resolve_taggable(caller, warehouse_name, on, "describe"))

    def change_tags(self, caller: Caller, warehouse_name: str, request: TagRequest) -> TagList:
        resolved, column = self._resolve_taggable(caller, warehouse_name, request.on, "write")
        target = resolved.target
        if self.access.has_policies:  # tags then decide access, as grants do
            self.access.require_throughout(caller.principal, "own", target)
        added = list(map(tags.validate, request.add))
        removed = list(map(tags.validate, request.remove))
        warehouse = resolved.in_warehouse()
        columns = [column]
        if removed:
            self._check_removal(caller, warehouse, removed)
            own_tags, protecting = self._stored_tags(resolved)
            _check_settled(resolved, protecting, removed)
            if not column:
                columns += self._dropped_columns(resolved, own_tags)
        with self.log.transaction() as transaction:
            resolved.lock(transaction.connection)
            for key in columns:
                tags.remove(transaction.connection, target.key, key, removed)
            tags.add(transaction.connection, target.key, (tags.Tag(column, tag) for tag in added))
            data = TagData(
                **resolved.event_fields(caller), field=column or None, added=added, removed=removed
            )
            transaction.emit("tags.changed", "governance", target.name, data)
        self.access.clear_cache()
        return self._tags(resolved, column)

    def set_protection(self, caller: Caller, warehouse_name: str, request: ProtectionRequest) -> None:
        resolved = self.resolver.securable(caller, warehouse_name, request.on)
        self.set_policy(caller, resolved, "protected", request.protected or None)

    def set_contract_lock(
        self, caller: Caller, warehouse_name: str, request: ContractLockRequest
    ) -> ContractLockResult:
        resolved = self.resolver.securable(caller, warehouse_name, request.on)
        target = resolved.target
        if target.kind not in ("warehouse", "namespace"):
            raise BadRequestError("Contracts are locked by warehouse:NAME or by namespace:NS")
        self.access.require(caller.principal, "own", target)
        if not request.locked:
            contract_locks.require_control(self.access, caller.principal, target, f"unlock {target}")
        with self.log.transaction() as transaction:
            resolved.lock(transaction.connection)
            _save_policy(transaction, caller, resolved, "contract-lock", request.locked or None)
            is_locked = contract_locks.lock_over(transaction.connection, target) is not None
        return ContractLockResult(
            locked=is_locked,
            enforced=not caller.principal.unrestricted,
            managers=contract_locks.managers(self.access, target),
        )

    def set_residency(self, caller: Caller, warehouse_name: str, request: ResidencyRequest) -> None:
        resolved = self.resolver.securable(caller, warehouse_name, f"namespace:{request.namespace}")
        warehouse = resolved.in_warehouse()
        # A policy binds the namespace's own owners, so it takes more than they have.
        self.access.require(caller.principal, "own", warehouse.securable)
        region = request.region
        with self.log.transaction() as transaction:
            resolved.lock(transaction.connection)
            is_elsewhere = region and not in_region(warehouse.region, region)
            if is_elsewhere and tables.any_within(transaction.connection, warehouse, resolved.name):
                raise ConflictError(
                    f"{resolved.target.name} has tables, and warehouse {warehouse.name} is not in region {region}"
                )
            _save_policy(transaction, caller, resolved, "residency", region)

    def set_policy(
        self,
        caller: Caller,
        resolved: ResolvedSecurable,
        name: Literal["protected", "maintenance"],
        value: Any,
    ) -> None:
        """Sets a policy that is up to the object's owners. None removes it."""
        resolved.in_warehouse()
        self.access.require_throughout(caller.principal, "own", resolved.target)
        with self.log.transaction() as transaction:
            resolved.lock(transaction.connection)
            _save_policy(transaction, caller, resolved, name, value)

    def _check_removal(self, caller: Caller, warehouse: Warehouse, removed: list[str]) -> None:
        """Removing a tag that a mask or a row filter acts on lifts that policy."""
        with self.log.database.read() as connection:
            protecting = data_policies.tag_keys(connection, warehouse)
        tag = next((tag for tag in removed if fold_case(tag) in protecting), None)
        if tag and not self.access.allows(caller.principal, "own", warehouse.securable):
            raise AccessDeniedError(
                f"{caller.principal.name} lacks 'own' on {warehouse.securable}, which it takes to remove the tag "
                f"{tag}, because a mask or a row filter acts on it. Ask an owner of the warehouse.",
                str(warehouse.securable),
            )

    def _stored_tags(self, resolved: ResolvedSecurable) -> tuple[list[tags.Tag], list[tags.Tag]]:
        """Returns all of the target's tags, and those of them that protect it."""
        with self.log.database.read() as connection:
            own_tags = tags.of_target(connection, resolved.target.key)
            keeper = TagKeeper(connection, resolved.in_warehouse(), self.access.denying_tags)
            return own_tags, keeper.protecting(own_tags)

    def _dropped_columns(self, resolved: ResolvedSecurable, among: list[tags.Tag]) -> set[str]:
        """Returns the keys of the tagged columns that a table no longer has. Their tags go with the table's."""
        if not (tagged := {tag.column for tag in among} - {""}):
            return set()
        with self.log.database.read() as connection:
            record = tables.by_id(connection, resolved.target.id)
        if record is None:
            return set()
        table = self.resolver.tables.metadata_file(resolved.in_warehouse(), record).table
        return tags.dropped_columns(table, tagged)

    def _resolve_taggable(
        self, caller: Caller, warehouse_name: str, on: str, privilege: Privilege
    ) -> tuple[ResolvedSecurable, str]:
        """Returns the namespace or table, and the key of the column if `on` names one."""
        if on.lower().startswith("namespace:"):
            resolved = self.resolver.securable(caller, warehouse_name, on)
            self.access.require(caller.principal, privilege, resolved.target)
            return resolved, ""
        name = parse_identifier(on.removeprefix("table:"))
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        target = self.resolver.table_or_column(caller, warehouse, name, privilege)
        securable = privileges.table(warehouse.securable, target.record.name, target.record.id)
        column = tags.column_key(target.table, target.column) if target.table and target.column else ""
        return ResolvedSecurable(securable, warehouse, target.record.name), column

    def _tags(self, resolved: ResolvedSecurable, column: str) -> TagList:
        own_tags, protecting = self._stored_tags(resolved)
        shown = {tag.tag for tag in own_tags if tag.column == column}
        if not column:
            # These keep the table closed, and there is no column to list them on.
            dropped = self._dropped_columns(resolved, protecting)
            shown |= {tag.tag for tag in protecting if tag.column in dropped and not tag.by_contract}
        return TagList(tags=sorted(shown))


def _check_settled(resolved: ResolvedSecurable, protecting: list[tags.Tag], removed: list[str]) -> None:
    """Otherwise the removal would seem to succeed, and the tag would come back."""
    for tag in protecting:
        if tag.lapsed and fold_case(tag.tag) in map(fold_case, removed):
            raise ConflictError(
                f"The tag {tag.tag} has just left a contract of {resolved.target.name}, and can be removed once "
                "a worker has seen that. Try again in a moment, or check the workers: lakepact status"
            )


def _save_policy(
    transaction: UnitOfWork, caller: Caller, resolved: ResolvedSecurable, name: PolicyName, value: Any
) -> None:
    target = resolved.target
    if policies.effective(transaction.connection, name, target).get(target) != value:
        policies.save(transaction.connection, resolved.in_warehouse(), name, target, value)
        data = PolicyData(**resolved.event_fields(caller), on=target.kind, policy=name, value=value)
        transaction.emit("policy.changed", "governance", target.name, data)
