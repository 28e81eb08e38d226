"""Mirrors an upstream catalog's namespaces."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit import namespace_changes
from lakepact_catalog.model import identifiers
from lakepact_catalog.model.caller import UNKNOWN_CALLER
from lakepact_catalog.model.records import Namespace, Warehouse
from lakepact_catalog.store import mirrors, namespaces
from lakepact_catalog.upstream.catalogs import UpstreamCatalog
from lakepact_catalog.upstream.links import UpstreamLinks
from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    CatalogError,
    ConflictError,
    NotFoundError,
    UnsupportedError,
)
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog


class CaseClashError(BadRequestError):
    def __init__(self, asked: Identifier, mirrored: Identifier) -> None:
        super().__init__(
            f"The upstream catalog has both {format_name(asked)} and {format_name(mirrored)}. Lakepact ignores letter "
            "case, and serves only the second. Rename one of them in the upstream."
        )


@dataclass(frozen=True)
class NamespaceMirror:
    log: EventLog
    access: AccessControl
    links: UpstreamLinks

    def is_upstream(self, warehouse: Warehouse, name: Identifier) -> bool:
        if not warehouse.upstream:
            return False
        with self.log.database.read() as connection:
            return mirrors.owns_namespace(connection, warehouse, name)

    @contextmanager
    def catalog(self, warehouse: Warehouse) -> Iterator[UpstreamCatalog]:
        link = self.links.of(warehouse)
        with link.calling():
            yield link.catalog

    def lookup(self, warehouse: Warehouse, name: Identifier) -> Namespace | None:
        with self.log.database.read() as connection:
            return namespaces.lookup(connection, warehouse, name)

    def spelled(self, warehouse: Warehouse, name: Identifier) -> Identifier:
        """Returns the name in the upstream's letter case, as far as it is mirrored."""
        for length in range(len(name), 0, -1):
            if namespace := self.lookup(warehouse, name[:length]):
                return (*namespace.name, *name[length:])
        return name

    def check_spelling(self, warehouse: Warehouse, name: Identifier) -> None:
        """Refuses a name that is one namespace's in the upstream, and another's when letter case is ignored."""
        mirrored = self.spelled(warehouse, name)
        for depth, (asked, known) in enumerate(zip(name, mirrored, strict=True)):
            if asked != known and self.is_upstream(warehouse, mirrored[: depth + 1]):
                both = name[: depth + 1], mirrored[: depth + 1]
                with suppress(NotFoundError), self.catalog(warehouse) as catalog:
                    siblings = {sibling[-1] for sibling in catalog.list_namespaces(mirrored[:depth])}
                    if {asked, known} <= siblings:
                        raise CaseClashError(*both)

    def follow(self, warehouse: Warehouse, name: Identifier) -> bool:
        """Returns whether the upstream has the namespace. One that it has lost stays here until it is empty."""
        if not self.is_upstream(warehouse, name):
            return False
        self.check_spelling(warehouse, name)
        seen = self.lookup(warehouse, name)
        name = seen.name if seen else self.spelled(warehouse, name)
        properties = None
        with suppress(NotFoundError), self.catalog(warehouse) as catalog:
            properties = catalog.load_namespace(name)
        if properties != (seen.properties if seen else None):
            with suppress(ConflictError):
                self._save(warehouse, name, seen, properties)
        return properties is not None

    def create(self, warehouse: Warehouse, name: Identifier, properties: dict[str, str]) -> dict[str, str]:
        """Creates the namespace in the upstream alone, and returns the properties that it has there.

        The parents that the upstream has are mirrored first, so that the caller does not come to own them.
        """
        for length in range(1, len(name)):
            self.follow(warehouse, name[:length])
        if self.follow(warehouse, name) or self.lookup(warehouse, name):
            raise AlreadyExistsError(f"Namespace already exists: {identifiers.plain(name)}")
        name = self.spelled(warehouse, name)
        with self.catalog(warehouse) as catalog:
            if len(name) > 1 and not catalog.features.nested_namespaces:
                raise UnsupportedError(
                    f"The {warehouse.upstream} upstream does not support nested namespaces"
                )
            catalog.create_namespace(name, properties)
        with suppress(CatalogError), self.catalog(warehouse) as catalog:
            return catalog.load_namespace(name)
        return properties

    def ensure(self, warehouse: Warehouse, name: Identifier) -> Namespace:
        """Returns the namespace of a table that the upstream has. Some catalogs keep tables without one."""
        if not self.lookup(warehouse, name) and not self.follow(warehouse, name):
            self._save(warehouse, name, None, {})
        with self.log.database.read() as connection:
            return namespaces.find(connection, warehouse, name)

    def follow_children(self, warehouse: Warehouse, parent: Identifier) -> None:
        """Mirrors the names directly within a namespace, and leaves the properties of those that it knows."""
        if not self.is_upstream(warehouse, parent) or (parent and not self.follow(warehouse, parent)):
            return
        with self.log.database.read() as connection:
            known = namespaces.children(connection, warehouse, parent, "", None)
        with self.catalog(warehouse) as catalog:
            listed = list(catalog.list_namespaces(self.spelled(warehouse, parent)))
        for name in set(known) ^ set(filter(identifiers.is_valid, listed)):
            with suppress(CaseClashError):
                self.follow(warehouse, name)

    def _save(
        self,
        warehouse: Warehouse,
        name: Identifier,
        seen: Namespace | None,
        properties: dict[str, str] | None,
    ) -> None:
        with namespace_changes.writing(self.log, self.access, UNKNOWN_CALLER, warehouse) as writer:
            if namespaces.lookup(writer.transaction.connection, warehouse, name) != seen:
                return  # someone else has seen a later state
            if seen is None:
                writer.add(name, properties or {})
            elif properties is None:
                writer.remove(seen)
            else:
                updated = sorted(
                    key for key, value in properties.items() if seen.properties.get(key) != value
                )
                writer.set_properties(seen, properties, updated)
