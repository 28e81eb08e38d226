"""Applies, lists and deletes subscriptions and triggers."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import orjson
from pydantic import Field
from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit.turns import ATTEMPTS
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import audit_log, table_versions, tables, warehouses
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import AccessDeniedError, BadRequestError, ConflictError
from lakepact_common.models import RequestModel, ResponseModel, parse_identifier, to_datetime
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import versioned_names
from lakepact_events.outbox.log import EventLog, envelope, positioned
from lakepact_events.types import Data
from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.senders import Sender
from lakepact_workers.handlers import triggers
from lakepact_workers.handlers.trigger_progress import TriggerProgress, Waiting
from lakepact_workers.handlers.triggers import TriggerRunner
from lakepact_workers.resources import resource_store
from lakepact_workers.resources.resource_store import ResourceKind, StoredResource
from lakepact_workers.resources.specs import Subscription, Trigger
from lakepact_workers.runs import RunRecord
from lakepact_workers.services.ownership import Ownership


class ApplyResourcesRequest(RequestModel):
    resources: list[Annotated[Subscription | Trigger, Field(discriminator="kind")]] = Field(max_length=1000)


class AppliedResource(ResponseModel):
    kind: str
    name: str
    result: str
    """created, updated or unchanged."""


class AppliedResourceList(ResponseModel):
    resources: list[AppliedResource]


class ResourceView(ResponseModel):
    name: str
    spec: dict[str, Any]
    to: str
    """The kind of destination and its host. The rest may be secret."""
    holder: str
    status: str
    """on, paused, or one of held, failing and off with a colon and the reason."""
    failure: str | None = None
    """Why the last attempt at a delivery failed, if it did."""
    rows_changed: int | None = None
    fired_at: datetime | None = None
    fired_because: str | None = None
    last_run: str | None = None
    waiting_for: str | None = None
    waiting_until: datetime | None = None
    """When the trigger will fire if nothing changes. It is null if that does not depend on time alone."""


class ResourceList(ResponseModel):
    resources: list[ResourceView]


class SubscriptionTestResult(ResponseModel):
    delivered: bool
    error: str = ""


class PauseTriggerRequest(RequestModel):
    paused: bool = True


@dataclass(frozen=True, slots=True)
class PreparedResource:
    """A resource that the caller may apply, with all that its transaction needs from the authorizer and storage."""

    resource: Subscription | Trigger
    holder: str  # with whose privileges it will work
    old: StoredResource | None
    start: TriggerProgress | None

    def is_current(self, connection: Connection, warehouse: Warehouse) -> bool:
        """Returns whether it would still replace the resource that the caller was found to control, if any."""
        stored = resource_store.lookup(connection, warehouse, self.resource.kind, self.resource.name)
        return (stored and (stored.id, stored.holder)) == (self.old and (self.old.id, self.old.holder))


@dataclass(frozen=True)
class ResourceService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    cipher: SecretCipher
    sender: Sender
    triggers: TriggerRunner

    def apply(
        self, caller: Caller, warehouse_name: str, request: ApplyResourcesRequest
    ) -> AppliedResourceList:
        """Creates or updates all of the resources, or none."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        for _ in range(ATTEMPTS):
            prepared = [self.prepare(caller, warehouse, resource) for resource in request.resources]
            with self.log.database.write() as connection:
                warehouses.lock(connection, warehouse)
                if all(item.is_current(connection, warehouse) for item in prepared):
                    applied = [self.save(connection, caller, warehouse, item) for item in prepared]
                    return AppliedResourceList(resources=applied)
        raise ConflictError(
            f"The resources changed {ATTEMPTS} times while they were being applied. Try again."
        )

    def list_all(self, caller: Caller, warehouse_name: str, kind: ResourceKind) -> ResourceList:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        ownership = Ownership(self.access, caller.principal, warehouse)
        with self.log.database.read() as connection:
            everything = resource_store.list_all(connection, warehouse, kind)
        return ResourceList(
            resources=[
                self._view(warehouse, stored) for stored in everything if ownership.controls(stored.holder)
            ]
        )

    def show(self, caller: Caller, warehouse_name: str, kind: ResourceKind, name: str) -> ResourceView:
        return self._view(*self._find(caller, warehouse_name, kind, name))

    def delete(self, caller: Caller, warehouse_name: str, kind: ResourceKind, name: str) -> None:
        warehouse, stored = self._find(caller, warehouse_name, kind, name)
        with self.log.database.write() as connection:
            self.remove(connection, caller, warehouse, stored)

    def test_subscription(self, caller: Caller, warehouse_name: str, name: str) -> SubscriptionTestResult:
        warehouse, stored = self._find(caller, warehouse_name, "Subscription", name)
        destination = stored.decrypt_destination(self.cipher)
        assert destination is not None
        data = Data(warehouse=warehouse.name, actor=caller.actor)
        body = envelope(
            "lakepact.subscription.tested", str(uuid.uuid4()), stored.name, data, self.log.clock(), 1
        )
        event = orjson.loads(positioned(body, 0))
        failure = None
        try:
            self.sender.send(warehouse, destination, stored.holder, event["id"], event)
        except DeliveryError as error:
            failure = str(error)
        with self.log.database.write() as connection:
            resource_store.set_failure(connection, stored, failure)
        return SubscriptionTestResult(delivered=failure is None, error=failure or "")

    def fire_trigger(self, caller: Caller, warehouse_name: str, name: str) -> RunRecord:
        warehouse, stored = self._find(caller, warehouse_name, "Trigger", name)
        return self.triggers.fire(caller, warehouse, stored, "It was fired by hand.")

    def pause_trigger(
        self, caller: Caller, warehouse_name: str, name: str, request: PauseTriggerRequest
    ) -> ResourceView:
        warehouse, stored = self._find(caller, warehouse_name, "Trigger", name)
        with self.log.database.write() as connection:
            resource_store.update_fields(connection, stored.id, paused=request.paused)
            self._audit(
                connection,
                caller,
                warehouse,
                "trigger.paused" if request.paused else "trigger.resumed",
                stored.name,
            )
            triggers.schedule(connection, warehouse, stored.id, self.log.clock())
        return self.show(caller, warehouse_name, "Trigger", name)

    def prepare(
        self, caller: Caller, warehouse: Warehouse, resource: Subscription | Trigger
    ) -> PreparedResource:
        """Raises unless the caller may apply the resource."""
        try:
            if resource.to:
                self.sender.check(resource.to)
        except DeliveryError as error:
            raise BadRequestError(str(error)) from None
        if isinstance(resource, Trigger):
            inputs = list(map(parse_identifier, resource.inputs))
            for table in self.access.table_securables(warehouse, inputs):
                self.access.require(caller.principal, "read", table)
            self.resolver.restrictions.require_none_on(caller.principal, warehouse, inputs)
            for name in filter(versioned_names.split, inputs):
                self._check_not_versioned(caller, warehouse, name)
        holder = self.access.resolve_holder(caller.principal, resource.holder)
        with self.log.database.read() as connection:
            old = resource_store.lookup(connection, warehouse, resource.kind, resource.name)
        if old and not Ownership(self.access, caller.principal, warehouse).controls(old.holder):
            raise AccessDeniedError(
                f"The name {resource.name} is taken by another's {resource.kind}. Choose another.",
                resource.name,
            )
        start = (
            self.triggers.starting_point(warehouse, resource, old) if isinstance(resource, Trigger) else None
        )
        return PreparedResource(resource, holder, old, start)

    def save(
        self, connection: Connection, caller: Caller, warehouse: Warehouse, prepared: PreparedResource
    ) -> AppliedResource:
        """The warehouse must be locked, and the stored resource must be the one that `prepare` found."""
        resource = prepared.resource
        resource_id, result = resource_store.apply(
            connection, warehouse, self.cipher, resource, prepared.holder, self.log.clock()
        )
        if result != "unchanged":
            self._audit(connection, caller, warehouse, f"{resource.kind}.{result}", resource.name)
            if prepared.start:
                self.triggers.set_baseline(connection, warehouse, resource_id, prepared.start)
        return AppliedResource(kind=resource.kind, name=resource.name, result=result)

    def remove(
        self, connection: Connection, caller: Caller, warehouse: Warehouse, stored: StoredResource
    ) -> None:
        """Deletes a resource that the caller controls."""
        resource_store.remove(connection, stored.id)
        self._audit(connection, caller, warehouse, f"{stored.spec['kind']}.deleted", stored.name)

    def _find(
        self, caller: Caller, warehouse_name: str, kind: ResourceKind, name: str
    ) -> tuple[Warehouse, StoredResource]:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        ownership = Ownership(self.access, caller.principal, warehouse)
        with self.log.database.read() as connection:
            stored = resource_store.lookup(connection, warehouse, kind, name)
        if stored is None or not ownership.controls(stored.holder):
            raise ownership.not_found(kind, name)
        return warehouse, stored

    def _check_not_versioned(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> None:
        """A versioned name has no commits of its own, so the trigger would wait for ever."""
        with self.log.database.read() as connection:
            if tables.lookup(connection, warehouse, name):
                return
            versioned = table_versions.lookup(connection, warehouse, name, self.log.clock())
        if versioned and versioned.exists:
            (table,) = self.access.table_securables(warehouse, [versioned.record.name])
            self.access.require(caller.principal, "read", table)
            raise BadRequestError(
                f"{format_name(name)} is a versioned name, and a trigger's input must be a table. "
                f"Use {format_name(versioned.record.name)}."
            )

    def _view(self, warehouse: Warehouse, stored: StoredResource) -> ResourceView:
        failure = stored.failure if stored.is_readable(self.cipher) else resource_store.UNREADABLE
        view = partial(
            ResourceView,
            name=stored.name,
            spec=stored.spec,
            to=stored.label,
            holder=stored.holder,
            failure=failure,
        )
        status = f"failing: {failure}" if failure else "on"
        if stored.spec["kind"] == "Subscription":
            return view(status="off: its receiver answered 410" if stored.paused else status)
        progress = TriggerProgress(**stored.state)
        if stored.paused:
            status = "paused"
            waiting = Waiting("someone to resume it")
        elif blocked := self.triggers.blocked_reason(warehouse, stored):
            status = f"held: {blocked}"
            waiting = Waiting(f"its inputs, because {blocked}")
        else:
            waiting = progress.waiting(Trigger.model_validate(stored.spec), self.log.clock())
        return view(
            status=status,
            rows_changed=sum(progress.rows.values()),
            fired_at=to_datetime(progress.fired_at) if progress.fired_at else None,
            fired_because=progress.fired_because,
            last_run=progress.last_run,
            waiting_for=waiting.what,
            waiting_until=to_datetime(waiting.until) if waiting.until else None,
        )

    def _audit(
        self, connection: Connection, caller: Caller, warehouse: Warehouse, action: str, name: str
    ) -> None:
        audit_log.record(connection, caller, self.log.clock(), action.lower(), warehouse.name, name)
