"""Brings one resource and its object in Lakepact into step, and records the outcome in the resource's `status`."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact_app.operator.cluster import Cluster
from lakepact_app.operator.folders import FolderApplier
from lakepact_app.operator.resources import (
    FINALIZER,
    Condition,
    CustomResource,
    Kind,
    NotApplied,
    Reason,
    ResourceAddress,
    Target,
)
from lakepact_app.operator.variables import Variables
from lakepact_app.operator.warehouses import WarehouseApplier
from lakepact_common.errors import BadRequestError
from lakepact_common.logs import logger

_MAX_MESSAGE = 4000
_REFUSALS = (400, 403, 404, 409, 413, 422)
_READY = {Reason.APPLIED: "True", Reason.UNAVAILABLE: "Unknown"}


class ResourceReconciler:
    """It remembers nothing, so it can stop at any point. No two calls for one address may run at once."""

    def __init__(
        self, cluster: Cluster, client: Client, namespaces: Sequence[str], operator_name: str
    ) -> None:
        self._cluster = cluster
        self._client = client
        self._namespaces = namespaces
        self._folders = FolderApplier(client, operator_name)
        self._warehouses = WarehouseApplier(client)
        self._claiming = threading.Lock()

    def reconcile(self, address: ResourceAddress) -> Reason | None:
        """Returns None if nothing is left to do, because the resource is gone or going."""
        if (resource := self._cluster.get(address)) is None:
            return None
        variables = Variables()
        reason, message = Reason.APPLIED, "Lakepact has what this resource declares."
        try:
            with self._as_not_applied():
                if resource.is_deleted:
                    self._release(resource)
                    return None
                self._apply(resource, variables)
        except NotApplied as error:
            reason, message = error.reason, variables.hide(str(error))[:_MAX_MESSAGE]
        if reason is not Reason.UNAVAILABLE:
            self._observe(resource)
        if reason is not resource.status.reason:
            logger.info("reconciled", resource=str(address), reason=str(reason))
        _set_ready(resource, reason, message)
        self._cluster.save_status(resource)
        return reason

    def _apply(self, resource: CustomResource, variables: Variables) -> None:
        variables.load(self._cluster, resource)
        applier = self._warehouses if resource.address.kind is Kind.WAREHOUSE else self._folders
        applier.apply(resource, variables, partial(self._claim, resource))
        resource.status.applied_generation = resource.generation

    def _observe(self, resource: CustomResource) -> None:
        """It runs after a refusal too, since the last good spec is still in force."""
        kind, status = resource.address.kind, resource.status
        if not (status.managed and status.target):
            return
        with suppress(LakepactError):
            if kind is Kind.WAREHOUSE:
                state = self._warehouses.state(status.target)
            else:
                state = self._folders.state(kind, status.target)
            status.state = state or status.state

    def _claim(self, resource: CustomResource, target: Target) -> None:
        """Records the claim before anything is applied, so that a crash cannot leave an object without a resource."""
        status = resource.status
        status.check_target(target)
        if status.managed:
            self._protect(resource)
            return
        status.target = target
        with self._claiming:
            for rival in self._rivals(resource, target):
                if rival.status.managed:
                    raise NotApplied(Reason.CONFLICT, f"{rival.address} already manages {target}.")
            self._protect(resource)
            status.managed = True
            self._cluster.save_status(resource)

    def _protect(self, resource: CustomResource) -> None:
        if resource.address.kind is not Kind.WAREHOUSE and FINALIZER not in resource.finalizers:
            self._cluster.set_finalizers(resource, [*resource.finalizers, FINALIZER])

    def _release(self, resource: CustomResource) -> None:
        if FINALIZER not in resource.finalizers:
            return
        if target := resource.status.target:
            # A resource that is being renamed or moved leaves its object to the one that waits for it.
            if successor := next(filter(_is_successor, self._rivals(resource, target)), None):
                self._protect(successor)  # so that the object is released if that one is deleted next
            else:
                self._folders.release(resource.address.kind, target)
        self._cluster.set_finalizers(resource, [name for name in resource.finalizers if name != FINALIZER])
        logger.info("released", resource=str(resource.address))

    def _rivals(self, resource: CustomResource, target: Target) -> Iterator[CustomResource]:
        """Yields the other resources that name the same object."""
        for namespace in self._namespaces:
            for other in self._cluster.list_all(resource.address.kind, namespace):
                named = other.status.target
                if other.address != resource.address and named and named.key == target.key:
                    yield other

    @contextmanager
    def _as_not_applied(self) -> Iterator[None]:
        try:
            yield
        except BadRequestError as error:
            raise NotApplied(Reason.INVALID, error.message) from None
        except LakepactError as error:
            if error.status == 401:  # the server's key may have changed before the token expired
                with suppress(LakepactError):
                    self._client.login.token(rejected=self._client.token)
            reason = Reason.REFUSED if error.status in _REFUSALS else Reason.UNAVAILABLE
            raise NotApplied(reason, str(error)) from None


def _is_successor(rival: CustomResource) -> bool:
    return not rival.is_deleted and (rival.status.managed or rival.status.reason is Reason.CONFLICT)


def _set_ready(resource: CustomResource, reason: Reason, message: str) -> None:
    status = resource.status
    ready = _READY.get(reason, "False")
    since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if status.conditions and status.conditions[0].status == ready:
        since = status.conditions[0].last_transition_time
    status.observed_generation = resource.generation
    status.conditions = [
        Condition(
            status=ready,
            reason=reason,
            message=message,
            observed_generation=resource.generation,
            last_transition_time=since,
        )
    ]
