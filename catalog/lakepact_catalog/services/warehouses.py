"""Creates, lists, updates and drops warehouses and the projects that group them."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

from pydantic import Field

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.model import privileges, warehouse_roots
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.model.records import DEFAULT_PROJECT, DEFAULT_WAREHOUSE, Warehouse
from lakepact_catalog.services import upstream_setup
from lakepact_catalog.storage import storage_options, warehouse_storage
from lakepact_catalog.store import name_reuses, policies, polls, reservations, warehouses
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_catalog.upstream import options as upstream_options
from lakepact_common.encryption import SEALED, SecretCipher
from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    ConcurrentModificationError,
    ConflictError,
    NotFoundError,
)
from lakepact_common.models import RequestModel, ResponseModel
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_events.types import WarehouseData
from lakepact_iceberg.io import locations, stores

_UPDATE_ATTEMPTS = 20
# A warehouse's name is its prefix in a URL, and the default warehouse is also served without a prefix.
_RESERVED_NAMES = {"config", "namespaces", "oauth", "tables", "transactions", "views"}


class CreateProjectRequest(RequestModel):
    name: str


class ProjectList(ResponseModel):
    projects: list[str]


class CreateWarehouseRequest(RequestModel):
    name: str
    location: str
    project: str = DEFAULT_PROJECT
    options: dict[str, str] = Field(default={}, max_length=40)
    """A secret is given as it is, or as `env:NAME`, `file:PATH` or `vault:PATH#KEY`."""


class UpdateWarehouseRequest(RequestModel):
    options: dict[str, str | None] = Field(max_length=40)
    """Null removes an option."""


class WarehouseView(ResponseModel):
    name: str
    project: str
    location: str
    extra_locations: list[str]
    """The other locations that its tables may lie under."""
    upstream: str | None
    """The type of the catalog that it stands in front of."""
    region: str | None
    options: dict[str, str]
    """Only administrators see these."""


class WarehouseList(ResponseModel):
    warehouses: list[WarehouseView]


@dataclass(frozen=True)
class WarehouseService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    store: WarehouseStore
    cipher: SecretCipher
    reconciler: Reconciler

    def list_all(self, caller: Caller) -> WarehouseList:
        everything = self.store.list_all()
        is_visible = self.access.can_see(caller.principal, [warehouse.securable for warehouse in everything])
        return WarehouseList(
            warehouses=[self._view(caller, warehouse) for warehouse in compress(everything, is_visible)]
        )

    def show(self, caller: Caller, name: str) -> WarehouseView:
        return self._view(caller, self.resolver.warehouse(caller, name))

    def catalog_config(self, caller: Caller, name: str) -> dict[str, dict[str, str]]:
        """Returns the `defaults` and `overrides` of an engine's catalog. The prefix is the name in its stored case."""
        warehouse = self.resolver.warehouse(caller, name)
        defaults = {}
        # PyIceberg's default FileIO would look for the path /C:/... This cannot go in a table's `config`, because
        # DuckDB takes anything there for S3 credentials.
        if locations.is_on_drive(warehouse.location):
            defaults["py-io-impl"] = "pyiceberg.io.fsspec.FsspecFileIO"
        return {"defaults": defaults, "overrides": {"prefix": warehouse.name}}

    def has_upstream(self, name: str) -> bool:
        """It only chooses the threads that serve a request, and so takes no caller."""
        try:
            return bool(self.store.find(name).upstream)
        except NotFoundError:
            return False

    def has_upstream_cached(self, name: str) -> bool | None:
        """Returns None if that takes the database."""
        warehouse = self.store.last_known(name)
        return None if warehouse is None else bool(warehouse.upstream)

    def create(self, caller: Caller, request: CreateWarehouseRequest) -> WarehouseView:
        """The server itself connects to the storage, so this is for administrators."""
        self.access.require(caller.principal, "own", SERVER)
        _check_name(request.name)
        if request.name.lower() in _RESERVED_NAMES:
            raise BadRequestError(
                f"A warehouse cannot be called {request.name!r}, because Iceberg's routes use that word"
            )
        options = storage_options.validate_and_encrypt(
            request.location, _for_storage(request.options), self.cipher
        )
        options |= upstream_options.encrypt(request.options, self.cipher)
        upstream_options.validate(options)
        _check_name(request.project)
        roots = warehouse_roots.of(request.location, options)
        with self.log.database.read() as connection:
            warehouses.check_available(connection, request.name, request.project, roots)
        location, *_ = [warehouse_storage.prepare(root) for root in roots]
        warehouse = self.store.build(str(uuid.uuid4()), request.name, request.project, location, options)
        warehouse_storage.probe(warehouse)
        upstream_setup.probe(self.reconciler.links, warehouse)
        with self.log.transaction() as transaction:
            warehouses.lock_all(transaction.connection)
            warehouses.check_available(transaction.connection, request.name, request.project, roots)
            warehouses.add(transaction.connection, warehouse)
            if warehouse.upstream:
                polls.add(transaction.connection, warehouse, self.log.clock())
            name_reuses.mark(transaction.connection, warehouse.securable, self.log.clock())
            _emit(transaction, "created", caller, warehouse)
        return self._view(caller, self.store.find(request.name))

    def create_default(self, location: str) -> None:
        """On a server's first start, creates the default project and warehouse."""
        with self.log.database.read() as connection:
            if warehouses.project_names(connection):
                return
        location = warehouse_storage.prepare(location)
        with self.log.database.write() as connection:
            if warehouses.add_project(connection, str(uuid.uuid4()), DEFAULT_PROJECT):
                warehouses.add(
                    connection,
                    self.store.build(str(uuid.uuid4()), DEFAULT_WAREHOUSE, DEFAULT_PROJECT, location, {}),
                )

    def update(self, caller: Caller, name: str, request: UpdateWarehouseRequest) -> WarehouseView:
        """The storage is probed outside the transaction, so this starts again if another update came first."""
        self.access.require(caller.principal, "own", SERVER)
        warehouse = self.resolver.warehouse(caller, name)
        for _ in range(_UPDATE_ATTEMPTS):
            if (current := self.store.by_id(warehouse.id)) is None:
                raise NotFoundError("Warehouse", warehouse.name)
            with suppress(ConcurrentModificationError):
                return self._view(caller, self._update(caller, current, request.options))
        raise ConflictError(
            f"Warehouse {warehouse.name} changed {_UPDATE_ATTEMPTS} times meanwhile. Try again."
        )

    def drop(self, caller: Caller, name: str) -> None:
        warehouse = self.resolver.warehouse(caller, name)
        self.access.require_throughout(caller.principal, "own", warehouse.securable)
        with self.log.transaction() as transaction:
            warehouses.lock_all(transaction.connection)
            warehouses.lock(transaction.connection, warehouse)
            policies.check_unprotected(transaction.connection, warehouse.securable)
            if warehouse.upstream:
                upstream_setup.forget_mirror(transaction.connection, self.access, warehouse, self.log.clock())
            warehouses.remove(transaction.connection, warehouse)
            self.access.revoke_all(transaction.connection, warehouse.securable)
            _emit(transaction, "dropped", caller, warehouse)
        self.store.invalidate(warehouse.name)
        self.reconciler.links.forget(warehouse)

    def list_projects(self, caller: Caller) -> ProjectList:
        with self.log.database.read() as connection:
            names = warehouses.project_names(connection)
        is_visible = self.access.can_see(caller.principal, list(map(privileges.project, names)))
        return ProjectList(projects=list(compress(names, is_visible)))

    def create_project(self, caller: Caller, name: str) -> None:
        self.access.require(caller.principal, "own", SERVER)
        _check_name(name)
        project_id = str(uuid.uuid4())
        with self.log.transaction() as transaction:
            if not warehouses.add_project(transaction.connection, project_id, name):
                raise AlreadyExistsError(f"Project already exists: {name}")
            name_reuses.mark(transaction.connection, privileges.project(name), self.log.clock())
            # A grant may have been made on an earlier project of this name while that was being dropped.
            self.access.revoke_all(transaction.connection, privileges.project(name))
            transaction.emit(
                "project.created", project_id, name, WarehouseData(project=name, actor=caller.actor)
            )

    def drop_project(self, caller: Caller, name: str) -> None:
        self.access.require(caller.principal, "own", SERVER)
        _check_name(name)
        if name.lower() == DEFAULT_PROJECT:
            raise BadRequestError("The default project cannot be dropped")
        with self.log.transaction() as transaction:
            project_id = warehouses.remove_project(transaction.connection, name)
            self.access.revoke_all(transaction.connection, privileges.project(name))
            transaction.emit(
                "project.dropped", project_id, name, WarehouseData(project=name, actor=caller.actor)
            )

    def _update(self, caller: Caller, old: Warehouse, changes: Mapping[str, str | None]) -> Warehouse:
        options = {name: value for name, value in _for_storage(old.options).items() if name not in changes}
        if any(map(storage_options.is_endpoint, changes)) and not options.keys().isdisjoint(stores.SECRET):
            raise BadRequestError(
                "Give the secrets again with a new endpoint. They are not sent to it unasked."
            )
        new_values = {name: value for name, value in changes.items() if value is not None}
        options |= storage_options.validate_and_encrypt(old.location, _for_storage(new_values), self.cipher)
        options |= upstream_setup.changed_options(old, changes, self.cipher)
        new = self.store.build(old.id, old.name, old.project, old.location, options)
        if old.region not in (None, new.region):
            raise BadRequestError(
                f"Warehouse {old.name} stays in region {old.region}: promises may rest on that"
            )
        added = [root for root in new.roots if root not in old.roots]
        with self.log.database.read() as connection:
            warehouses.check_roots_free(connection, old.name, added)
        for root in added:
            warehouse_storage.prepare(root)
        warehouse_storage.probe(
            new, added if changes.keys() == {warehouse_roots.EXTRA_LOCATIONS} else new.roots
        )
        if any(map(upstream_options.is_upstream, changes)):
            upstream_setup.probe(self.reconciler.links, new)
            upstream_setup.check_same_catalog(self.log.database, self.reconciler.links, old, new)
            upstream_setup.find_remaining(self.reconciler, old, new)
        with self.log.transaction() as transaction:
            warehouses.lock_all(transaction.connection)
            warehouses.replace_options(transaction.connection, old, new)
            warehouses.check_roots_free(transaction.connection, old.name, added)
            reservations.check_none_stranded(transaction.connection, old, new)
            upstream_setup.check_may_detach(transaction.connection, old, new)
            _emit(transaction, "updated", caller, new)
        self.store.invalidate(old.name)
        return new

    def _view(self, caller: Caller, warehouse: Warehouse) -> WarehouseView:
        options = {
            name: "(encrypted)" if _is_secret(name) and value.startswith(SEALED) else value
            for name, value in warehouse.options.items()
        }
        return WarehouseView(
            name=warehouse.name,
            project=warehouse.project,
            location=warehouse.location,
            extra_locations=list(warehouse.roots[1:]),
            upstream=warehouse.upstream or None,
            region=warehouse.region,
            options=options if self.access.allows(caller.principal, "own", SERVER) else {},
        )


def _for_storage(options: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in options.items() if not upstream_options.is_upstream(name)}


def _is_secret(name: str) -> bool:
    return name in stores.SECRET or upstream_options.is_secret(name)


def _check_name(name: str) -> None:
    if not warehouses.NAME_PATTERN.fullmatch(name):
        raise BadRequestError(f"{name[:100]!r} is not a name: use up to 63 letters, digits, _ and -")


def _emit(transaction: UnitOfWork, verb: str, caller: Caller, warehouse: Warehouse) -> None:
    data = WarehouseData(
        warehouse=warehouse.name, project=warehouse.project, location=warehouse.location, actor=caller.actor
    )
    transaction.emit(f"warehouse.{verb}", warehouse.id, warehouse.name, data)
