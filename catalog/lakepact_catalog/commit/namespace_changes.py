"""Changes a namespace and emits its event, in one transaction."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Namespace, Warehouse
from lakepact_catalog.store import dropped_tables, name_reuses, namespaces, policies, tags, warehouses
from lakepact_catalog.store.protecting_tags import TagKeeper
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog, UnitOfWork, sequences
from lakepact_events.types import PropertiesData

OnCreate = Callable[[Connection, Securable], None]


@dataclass(frozen=True, slots=True)
class NamespaceWriter:
    transaction: UnitOfWork
    access: AccessControl
    caller: Caller
    warehouse: Warehouse
    now: float

    def add(
        self, name: Identifier, properties: dict[str, str], on_create: OnCreate | None = None
    ) -> Namespace:
        """Adds the namespace and its parents, as far as they are missing."""
        connection = self.transaction.connection
        parent = None
        for depth, level in enumerate(name, 1):
            path = (*parent.name, level) if parent else (level,)
            namespace = namespaces.lookup(connection, self.warehouse, path)
            if namespace is None:
                securable = privileges.namespace(self.warehouse.securable, path)
                namespace = Namespace(securable.id, path, properties if depth == len(name) else {})
                namespaces.add(connection, self.warehouse, namespace, parent)
                self._reset_access(securable)
                if on_create:
                    on_create(connection, securable)
                self._emit("created", namespace, sorted(namespace.properties))
            parent = namespace
        assert parent is not None
        return parent

    def set_properties(
        self, namespace: Namespace, properties: dict[str, str], updated: Sequence[str]
    ) -> None:
        if properties != namespace.properties:
            namespaces.set_properties(self.transaction.connection, namespace, properties)
            self._emit("updated", namespace, updated, sorted(namespace.properties.keys() - properties.keys()))

    def remove(self, namespace: Namespace) -> None:
        """Also makes sure that the next namespace of this name inherits nothing."""
        connection = self.transaction.connection
        securable = privileges.namespace(self.warehouse.securable, namespace.name)
        namespaces.remove(connection, namespace)
        policies.delete_all(connection, securable)
        dropped_ids = dropped_tables.ids_within(connection, self.warehouse, namespace.name)
        TagKeeper(connection, self.warehouse, self.access.denying_tags).drop_namespace(securable, dropped_ids)
        tags.delete_all(connection, securable)
        # The server that dropped one of its tables may have a clock that is ahead of this one's.
        after_last_drop = math.nextafter(dropped_tables.last_drop(connection, self.warehouse), math.inf)
        name_reuses.mark(connection, securable, max(self.now, after_last_drop))
        self.access.revoke_all(connection, securable)
        self._emit("dropped", namespace)

    def _reset_access(self, securable: Securable) -> None:
        connection = self.transaction.connection
        if sequences(connection, [securable.id]):  # an earlier namespace of this name has had events
            name_reuses.mark(connection, securable, self.now)
        # Earlier releases left the grant of a create that was rolled back in OpenFGA.
        self.access.revoke_all(connection, securable)
        self.access.grant_ownership(connection, self.caller.principal, securable)

    def _emit(
        self, verb: str, namespace: Namespace, updated: Sequence[str] = (), removed: Sequence[str] = ()
    ) -> None:
        data = PropertiesData(
            warehouse=self.warehouse.name,
            namespace=list(namespace.name),
            actor=self.caller.actor,
            updated=list(updated),
            removed=list(removed),
        )
        self.transaction.emit(f"namespace.{verb}", namespace.id, format_name(namespace.name), data)


@contextmanager
def writing(
    log: EventLog, access: AccessControl, caller: Caller, warehouse: Warehouse
) -> Iterator[NamespaceWriter]:
    with log.transaction() as transaction:
        warehouses.lock(transaction.connection, warehouse)
        yield NamespaceWriter(transaction, access, caller, warehouse, log.clock())
