"""Plans what a folder does to subscriptions and triggers: those that it declares, and those that it used to."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import orjson
from sqlalchemy import Connection

from lakepact_common.errors import ConcurrentModificationError
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.folder_parser import Declared
from lakepact_workers.resources.folder_store import FolderObject
from lakepact_workers.resources.resource_store import ResourceKind, StoredResource
from lakepact_workers.resources.specs import Subscription, Trigger
from lakepact_workers.services.folders.models import Action
from lakepact_workers.services.folders.planning import (
    CHANGED_OUTSIDE,
    DELETED_OUTSIDE,
    Planning,
    Subject,
    object_key,
)
from lakepact_workers.services.ownership import Ownership
from lakepact_workers.services.resources import PreparedResource, ResourceService


@dataclass(frozen=True, slots=True)
class _PlannedResource:
    declared: Declared[Subscription | Trigger]
    prepared: PreparedResource


@dataclass
class ResourcePlanner:
    service: ResourceService
    planning: Planning
    _declared: list[_PlannedResource] = field(default_factory=list)
    _pruned: list[tuple[FolderObject, StoredResource]] = field(default_factory=list)

    def declare(self, declared: Declared[Subscription | Trigger]) -> None:
        planning, resource, cipher = self.planning, declared.value, self.service.cipher
        prepared = self.service.prepare(planning.caller, planning.warehouse, resource)
        holder, old = prepared.holder, prepared.old
        action: Action = "updated" if old else "created"
        # Whoever changes a resource becomes its holder. Merely applying the folder does not take it over.
        if old and resource_store.matches(old, cipher, resource, holder if resource.holder else old.holder):
            action, holder = "unchanged", old.holder
        planning.add_change(declared, action, (resource.model_dump(), _marker(old)))
        held = planning.last_applied(declared)
        if held and old is None:
            planning.add_drift(declared, "deleted", DELETED_OUTSIDE)
        elif held and action == "updated" and held.applied != _marker(old):
            planning.add_drift(declared, "changed", CHANGED_OUTSIDE)
        if old and old.paused and isinstance(resource, Trigger):
            planning.add_drift(declared, "paused", "is paused. Applying the folder does not resume it.")
        elif old and old.paused:
            planning.add_drift(
                declared, "paused", "is off after a 410. Applying the folder turns it on again."
            )
        self._declared.append(_PlannedResource(declared, replace(prepared, holder=holder)))

    def prune(self, held: FolderObject) -> None:
        planning = self.planning
        ownership = Ownership(self.service.access, planning.caller.principal, planning.warehouse)
        with self.service.log.database.read() as connection:
            stored = self._lookup(connection, held)
        if stored is None or stored.id != held.applied.partition(" ")[0]:  # another has taken its name
            planning.forgotten.append(object_key(held))
        elif ownership.controls(stored.holder) and planning.should_end(held):
            planning.add_change(held, "removed", _marker(stored))
            planning.forgotten.append(object_key(held))
            self._pruned.append((held, stored))

    def write(self, connection: Connection) -> None:
        """It fails if a resource has changed since it was planned. The warehouse must be locked."""
        caller, warehouse = self.planning.caller, self.planning.warehouse
        for planned in self._declared:
            self._require_same(connection, planned.declared, planned.prepared.old)
            self.service.save(connection, caller, warehouse, planned.prepared)
        for held, stored in self._pruned:
            self._require_same(connection, held, stored)
            self.service.remove(connection, caller, warehouse, stored)

    def records(self, connection: Connection) -> Iterator[FolderObject]:
        for planned in self._declared:
            yield self.planning.record(planned.declared, _marker(self._lookup(connection, planned.declared)))

    def _lookup(self, connection: Connection, subject: Subject) -> StoredResource | None:
        kind = cast(ResourceKind, subject.kind)
        return resource_store.lookup(connection, self.planning.warehouse, kind, subject.name)

    def _require_same(self, connection: Connection, subject: Subject, seen: StoredResource | None) -> None:
        if _marker(self._lookup(connection, subject)) != _marker(seen):
            raise ConcurrentModificationError


def _marker(stored: StoredResource | None) -> str:
    """It changes when the resource is applied anew. The destination is in it only in encrypted form."""
    if stored is None:
        return ""
    content = orjson.dumps([stored.spec, stored.destination, stored.holder], option=orjson.OPT_SORT_KEYS)
    return f"{stored.id} {hashlib.sha256(content).hexdigest()}"
