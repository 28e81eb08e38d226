"""Creates, lists, updates and drops namespaces."""

from dataclasses import dataclass, replace

import orjson
from sqlalchemy import Connection

from lakepact_catalog.auth import contract_locks
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit import namespace_changes
from lakepact_catalog.commit.gateway.namespace_mirror import NamespaceMirror
from lakepact_catalog.commit.gateway.polling import Poll
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.namespace_changes import OnCreate
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller, check_may_change
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Namespace
from lakepact_catalog.services.paging import visible_names
from lakepact_catalog.store import (
    idempotency,
    namespaces,
    policies,
    tables,
)
from lakepact_common.errors import AlreadyExistsError, BadRequestError, UnprocessableError
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog

MAX_PROPERTY_BYTES = 1 << 20


@dataclass(frozen=True)
class NamespaceService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    mirror: NamespaceMirror
    reconciler: Reconciler

    def list_children(
        self, caller: Caller, warehouse_name: str, parent: Identifier, after: str, limit: int | None
    ) -> list[Identifier]:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require_visible(caller.principal, privileges.namespace(warehouse.securable, parent))
        if not after:
            self.mirror.follow_children(warehouse, parent)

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
        self.mirror.follow(warehouse, name)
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
        on_create: OnCreate | None = None,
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
        is_upstream = self.mirror.is_upstream(warehouse, name)
        if is_upstream:
            properties = self.mirror.create(warehouse, name, properties)
        with namespace_changes.writing(self.log, self.access, caller, warehouse) as writer:
            connection = writer.transaction.connection
            if namespaces.lookup(connection, warehouse, name):
                if not is_upstream:
                    raise AlreadyExistsError(f"Namespace already exists: {identifiers.plain(name)}")
                securable = privileges.namespace(warehouse.securable, name)  # a poll has found it first
                self.access.grant_ownership(connection, caller.principal, securable)
            created = writer.add(name, properties, on_create).to_json(warehouse)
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
        seen = None
        if self.mirror.follow(warehouse, name) and (seen := self.mirror.lookup(warehouse, name)):
            _check_size(seen.properties | updates)
            with self.mirror.catalog(warehouse) as catalog:
                catalog.update_namespace(seen.name, updates, removals)
        with namespace_changes.writing(self.log, self.access, caller, warehouse) as writer:
            connection = writer.transaction.connection
            namespace = namespaces.find(connection, warehouse, name)
            old = (seen or namespace).properties
            to_remove = set(removals)
            new = {key: value for key, value in (old | updates).items() if key not in to_remove}
            if new != old:
                _check_size(new)
                writer.set_properties(namespace, new, list(updates))
            result = {
                "updated": list(updates),
                "removed": sorted(to_remove & old.keys()),
                "missing": sorted(to_remove - old.keys()),
            }
            idempotency.save(connection, caller, {"body": result}, self.log.clock())
        return result

    def drop(self, caller: Caller, warehouse_name: str, name: Identifier) -> None:
        """The namespace must be empty. There is no recursive drop, so that each table passes its contracts."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        securable = privileges.namespace(warehouse.securable, name)
        self.access.require_throughout(caller.principal, "own", securable)
        check_may_change(caller, name)
        denial = contract_locks.control_denial(self.access, caller.principal, securable, f"drop {securable}")
        current_grants = self.access.authorizer.prefetch([securable] if denial else [])

        def droppable(connection: Connection) -> Namespace:
            namespace = namespaces.find(connection, warehouse, name)
            if tables.any_within(connection, warehouse, name) or namespaces.children(
                connection, warehouse, name, "", 1
            ):
                raise namespaces.not_empty(namespace.name)
            policies.check_unprotected(connection, securable)
            # Contracts stay with their tables' names, while a namespace's lock and grants go with it.
            if denial and (locked := contract_locks.lock_over(connection, securable)):
                grants = current_grants(connection, securable)
                if locked == securable or any(grant.privilege == "manage-contracts" for grant in grants):
                    raise denial
            return namespace

        is_upstream = self.mirror.follow(warehouse, name)
        if is_upstream:
            self.mirror.follow_children(warehouse, name)
            Poll(self.reconciler, warehouse).names_in(name)
            with self.log.database.read() as connection:
                namespace = droppable(connection)
            with self.mirror.catalog(warehouse) as catalog:
                catalog.drop_namespace(namespace.name)
        with namespace_changes.writing(self.log, self.access, caller, warehouse) as writer:
            connection = writer.transaction.connection
            if not is_upstream or namespaces.lookup(connection, warehouse, name):  # or a poll has removed it
                writer.remove(droppable(connection))
            idempotency.save(connection, caller, {}, self.log.clock())


def _check_size(properties: dict[str, str]) -> None:
    if len(orjson.dumps(properties)) > MAX_PROPERTY_BYTES:
        raise BadRequestError(f"A namespace's properties take at most {MAX_PROPERTY_BYTES >> 20} MiB")
