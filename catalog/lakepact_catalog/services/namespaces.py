"""Creates, lists, updates and drops namespaces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import orjson
from sqlalchemy import Connection

from lakepact_catalog.auth import contract_locks
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller, check_may_change
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Namespace, Warehouse
from lakepact_catalog.services.paging import visible_names
from lakepact_catalog.store import (
    dropped_tables,
    idempotency,
    name_reuses,
    namespaces,
    policies,
    tags,
    warehouses,
)
from lakepact_common.errors import AlreadyExistsError, BadRequestError, UnprocessableError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog, UnitOfWork, sequences
from lakepact_events.types import PropertiesData

MAX_PROPERTY_BYTES = 1 << 20


@dataclass(frozen=True)
class NamespaceService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver

    def list_children(
        self, caller: Caller, warehouse_name: str, parent: Identifier, after: str, limit: int | None
    ) -> list[Identifier]:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require_visible(caller.principal, privileges.namespace(warehouse.securable, parent))

        def fetch(after: str) -> list[tuple[Identifier, Securable]]:
            with self.log.database.read() as connection:
                names = namespaces.children(connection, warehouse, parent, after, limit)
            return [(name, privileges.namespace(warehouse.securable, name)) for name in names]

        return visible_names(self.access, caller, fetch, after, limit)

    def load(self, caller: Caller, warehouse_name: str, name: Identifier) -> Json:
        """A caller who only has a grant further down sees the namespace's location, but no other property."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        securable = privileges.namespace(warehouse.securable, name)
        self.access.require_visible(caller.principal, securable)
        with self.log.database.read() as connection:
            namespace = namespaces.find(connection, warehouse, name)
        if not self.access.allows(caller.principal, "describe", securable):
            namespace = replace(namespace, properties={"location": namespace.location(warehouse)})
        return namespace.to_json(warehouse)

    def choose_spelling(
        self, caller: Caller, warehouse_name: str, preferred: Identifier, other: Identifier
    ) -> Identifier:
        """Returns `preferred` if a namespace has that name, and `other` if none does. The result is not authorized."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        with self.log.database.read() as connection:
            return preferred if namespaces.lookup(connection, warehouse, preferred) else other

    def create(
        self,
        caller: Caller,
        warehouse_name: str,
        name: Identifier,
        properties: dict[str, str],
        on_create: Callable[[Connection, Securable], None] | None = None,
    ) -> Json:
        """Missing parents are created too. `on_create` joins the transaction, once for each new namespace."""
        identifiers.key(name)
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require(caller.principal, "create", privileges.namespace(warehouse.securable, name[:-1]))
        if "location" in properties:
            self.access.require(caller.principal, "own", warehouse.securable)
        check_may_change(caller, name)
        if len(name) > identifiers.MAX_LEVELS:
            raise BadRequestError(f"Namespaces nest at most {identifiers.MAX_LEVELS} levels deep")
        _check_size(properties)
        with self.log.transaction() as transaction:
            connection = transaction.connection
            warehouses.lock(connection, warehouse)
            if namespaces.lookup(connection, warehouse, name):
                raise AlreadyExistsError(f"Namespace already exists: {identifiers.plain(name)}")
            parent = None
            for depth, level in enumerate(name, 1):
                path = (*parent.name, level) if parent else (level,)
                namespace = namespaces.lookup(connection, warehouse, path)
                if namespace is None:
                    securable = privileges.namespace(warehouse.securable, path)
                    namespace = Namespace(securable.id, path, properties if depth == len(name) else {})
                    namespaces.add(connection, warehouse, namespace, parent)
                    self._reset_access(connection, caller, securable)
                    if on_create:
                        on_create(connection, securable)
                    _emit(
                        transaction,
                        "created",
                        caller,
                        warehouse,
                        namespace,
                        updated=sorted(namespace.properties),
                    )
                parent = namespace
            assert parent is not None
            created = parent.to_json(warehouse)
            idempotency.save(connection, caller, {"body": created}, self.log.clock())
        return created

    def update_properties(
        self,
        caller: Caller,
        warehouse_name: str,
        name: Identifier,
        updates: dict[str, str],
        removals: list[str],
    ) -> Json:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require(caller.principal, "write", privileges.namespace(warehouse.securable, name))
        if "location" in updates or "location" in removals:
            self.access.require(caller.principal, "own", warehouse.securable)
        check_may_change(caller, name)
        if both := sorted(updates.keys() & removals):
            raise UnprocessableError(f"Cannot both update and remove properties: {', '.join(both)[:500]}")
        with self.log.transaction() as transaction:
            warehouses.lock(transaction.connection, warehouse)
            namespace = namespaces.find(transaction.connection, warehouse, name)
            old = namespace.properties
            to_remove = set(removals)
            new = {key: value for key, value in (old | updates).items() if key not in to_remove}
            removed = sorted(to_remove & old.keys())
            if new != old:
                _check_size(new)
                namespaces.set_properties(transaction.connection, namespace, new)
                _emit(transaction, "updated", caller, warehouse, namespace, list(updates), removed)
            result = {"updated": list(updates), "removed": removed, "missing": sorted(to_remove - old.keys())}
            idempotency.save(transaction.connection, caller, {"body": result}, self.log.clock())
        return result

    def drop(self, caller: Caller, warehouse_name: str, name: Identifier) -> None:
        """The namespace must be empty. There is no recursive drop, so that each table passes its contracts."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        securable = privileges.namespace(warehouse.securable, name)
        self.access.require(caller.principal, "own", securable)
        check_may_change(caller, name)
        denial = contract_locks.control_denial(self.access, caller.principal, securable, f"drop {securable}")
        current_grants = self.access.authorizer.prefetch([securable] if denial else [])
        with self.log.transaction() as transaction:
            connection = transaction.connection
            warehouses.lock(connection, warehouse)
            namespace = namespaces.find(connection, warehouse, name)
            namespaces.remove(connection, namespace)
            policies.check_unprotected(connection, securable)
            # Contracts stay with their tables' names, while a namespace's lock and grants go with it.
            if denial and (locked := contract_locks.lock_over(connection, securable)):
                grants = current_grants(connection, securable)
                if locked == securable or any(grant.privilege == "manage-contracts" for grant in grants):
                    raise denial
            self._free_name(connection, warehouse, securable)
            _emit(transaction, "dropped", caller, warehouse, namespace)
            idempotency.save(connection, caller, {}, self.log.clock())

    def _reset_access(self, connection: Connection, caller: Caller, securable: Securable) -> None:
        if sequences(connection, [securable.id]):  # an earlier namespace of this name has had events
            name_reuses.mark(connection, securable, self.log.clock())
        # Earlier releases left the grant of a create that was rolled back in OpenFGA.
        self.access.revoke_all(connection, securable)
        self.access.grant_ownership(connection, caller.principal, securable)

    def _free_name(self, connection: Connection, warehouse: Warehouse, securable: Securable) -> None:
        """Makes sure that the next namespace of this name inherits nothing."""
        policies.delete_all(connection, securable)
        tags.delete_all(connection, securable)
        # The server that dropped one of its tables may have a clock that is ahead of this one's.
        after_last_drop = math.nextafter(dropped_tables.last_drop(connection, warehouse), math.inf)
        name_reuses.mark(connection, securable, max(self.log.clock(), after_last_drop))
        self.access.revoke_all(connection, securable)


def _check_size(properties: dict[str, str]) -> None:
    if len(orjson.dumps(properties)) > MAX_PROPERTY_BYTES:
        raise BadRequestError(f"A namespace's properties take at most {MAX_PROPERTY_BYTES >> 20} MiB")


def _emit(
    transaction: UnitOfWork,
    verb: str,
    caller: Caller,
    warehouse: Warehouse,
    namespace: Namespace,
    updated: Sequence[str] = (),
    removed: Sequence[str] = (),
) -> None:
    data = PropertiesData(
        warehouse=warehouse.name,
        namespace=list(namespace.name),
        actor=caller.actor,
        updated=list(updated),
        removed=list(removed),
    )
    transaction.emit(f"namespace.{verb}", namespace.id, format_name(namespace.name), data)
