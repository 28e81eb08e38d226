"""Projects and their warehouses."""

import re
import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import JSON, Column, Connection, ForeignKey, Table, Text, delete, insert, select, text, update
from sqlalchemy.exc import IntegrityError

from lakepact_catalog.model import privileges, warehouse_roots
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.storage import storage_options, warehouse_storage
from lakepact_common.db.engine import Database, Key, insert_new, metadata
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import (
    AlreadyExistsError,
    BadRequestError,
    ConcurrentModificationError,
    ConflictError,
    NotFoundError,
)
from lakepact_iceberg.io import locations

CACHE_SECONDS = 1.0  # how long another server may take to notice new storage options
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")

projects = Table(
    "projects",
    metadata,
    Column("key", Key, primary_key=True),
    Column("id", Text, nullable=False),
    Column("name", Text, nullable=False),
)
warehouses = Table(
    "warehouses",
    metadata,
    Column("id", Key, primary_key=True),
    Column("key", Key, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("project", Key, ForeignKey("projects.key"), nullable=False),
    Column("location", Text, nullable=False),
    Column("options", JSON, nullable=False),  # a secret one is encrypted, or is a reference
)
_ALL = select(warehouses, projects.c.name.label("project_name")).join(projects).order_by(warehouses.c.key)


class WarehouseStore:
    """Reads warehouses through a short-lived cache, and connects each to its storage."""

    def __init__(self, database: Database, cipher: SecretCipher) -> None:
        self._database = database
        self._cipher = cipher
        self._cache: dict[str, tuple[float, Warehouse]] = {}

    def cached(self, name: str) -> Warehouse | None:
        expires, warehouse = self._cache.get(name.lower(), (0, None))
        return warehouse if time.monotonic() < expires else None

    def last_known(self, name: str) -> Warehouse | None:
        return self._cache.get(name.lower(), (0, None))[1]

    def find(self, name: str) -> Warehouse:
        if warehouse := self.cached(name):
            return warehouse
        matches = self._select(warehouses.c.key == name.lower()) if NAME_PATTERN.fullmatch(name) else []
        if not matches:
            raise NotFoundError("Warehouse", name[:200])
        return matches[0]

    def by_id(self, warehouse_id: str) -> Warehouse | None:
        return next(iter(self._select(warehouses.c.id == warehouse_id)), None)

    def list_all(self) -> list[Warehouse]:
        return self._select()

    def invalidate(self, name: str) -> None:
        self._cache.pop(name.lower(), None)

    def build(
        self, warehouse_id: str, name: str, project: str, location: str, options: dict[str, str]
    ) -> Warehouse:
        """Makes the record, without storing it. The secrets among the options are encrypted already."""

        def decrypted_options() -> dict[str, str]:
            return storage_options.decrypt(options, self._cipher)

        store = warehouse_storage.connect_all(warehouse_roots.of(location, options), decrypted_options)
        securable = Securable("warehouse", warehouse_id, name, privileges.project(project))
        return Warehouse(warehouse_id, name, project, location, options, store, decrypted_options, securable)

    def _select(self, *conditions: Any) -> list[Warehouse]:
        with self._database.read() as connection:
            rows = connection.execute(_ALL.where(*conditions)).all()
        selected = []
        for row in rows:
            _, warehouse = self._cache.get(row.key, (0, None))
            if warehouse is None or (warehouse.id, warehouse.options) != (row.id, row.options):
                warehouse = self.build(row.id, row.name, row.project_name, row.location, row.options)
            self._cache[row.key] = (time.monotonic() + CACHE_SECONDS, warehouse)
            selected.append(warehouse)
        return selected


def lock(connection: Connection, warehouse: Warehouse) -> None:
    """Serializes the transactions that give out names or locations, or that touch more than one table."""
    row = select(warehouses.c.id).where(warehouses.c.id == warehouse.id).with_for_update(key_share=True)
    if connection.execute(row).first() is None:
        raise NotFoundError("Warehouse", warehouse.name)


def lock_all(connection: Connection) -> None:
    """Serializes changes to warehouses. SQLite's writers are always serialized.

    A transaction that writes a warehouse's row takes this before `lock`, or it could deadlock with another.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(text("LOCK TABLE warehouses IN SHARE ROW EXCLUSIVE MODE"))


def check_available(connection: Connection, name: str, project: str, roots: Collection[str]) -> None:
    """Checks that the project exists, and that no warehouse has the name or overlaps the roots."""
    if not connection.execute(select(projects).where(projects.c.key == project.lower())).first():
        raise NotFoundError("Project", project)
    if connection.execute(select(warehouses.c.id).where(warehouses.c.key == name.lower())).first():
        raise AlreadyExistsError(f"Warehouse already exists: {name}")
    check_roots_free(connection, name, roots)


def check_roots_free(connection: Connection, name: str, roots: Collection[str]) -> None:
    """Checks that the roots overlap those of no warehouse but the named one."""
    wanted = {locations.resolve(root): root for root in roots}
    for row in connection.execute(select(warehouses).where(warehouses.c.key != name.lower())).all():
        for taken in map(locations.resolve, warehouse_roots.of(row.location, row.options)):
            for resolved, root in wanted.items():
                if locations.overlap(taken, resolved):
                    why = ". On HDFS, only paths are compared." if locations.is_on_hdfs(taken) else ""
                    raise BadRequestError(f"{root} overlaps warehouse {row.name}{why}")


def stored_roots(connection: Connection, warehouse: Warehouse) -> tuple[str, ...]:
    """Returns the roots as they are now. Those of a cached record may be out of date."""
    row = connection.execute(select(warehouses).where(warehouses.c.id == warehouse.id)).one()
    return warehouse_roots.of(row.location, row.options)


def add(connection: Connection, warehouse: Warehouse) -> None:
    row = {
        "id": warehouse.id,
        "key": warehouse.name.lower(),
        "name": warehouse.name,
        "project": warehouse.project.lower(),
        "location": warehouse.location,
        "options": warehouse.options,
    }
    connection.execute(insert(warehouses), row)


def replace_options(connection: Connection, old: Warehouse, new: Warehouse) -> None:
    """Stores the new options, unless the stored ones are no longer the old ones."""
    lock(connection, old)
    is_this_one = warehouses.c.id == old.id
    if connection.execute(select(warehouses.c.options).where(is_this_one)).scalar_one() != old.options:
        raise ConcurrentModificationError
    connection.execute(update(warehouses).where(is_this_one).values(options=new.options))


def remove(connection: Connection, warehouse: Warehouse) -> None:
    try:
        connection.execute(delete(warehouses).where(warehouses.c.id == warehouse.id))
    except IntegrityError:
        raise ConflictError(
            f"Warehouse {warehouse.name} is not empty: it has namespaces, contracts in force, subscriptions, "
            "triggers or dropped tables (see: lakepact table dropped)",
            "NotEmptyException",
        ) from None


def project_names(connection: Connection) -> list[str]:
    return list(connection.execute(select(projects.c.name).order_by(projects.c.key)).scalars())


def add_project(connection: Connection, project_id: str, name: str) -> bool:
    """Returns False if the name is taken."""
    return insert_new(connection, projects, key=name.lower(), id=project_id, name=name)


def remove_project(connection: Connection, name: str) -> str:
    """Returns the id that the project had."""
    statement = delete(projects).where(projects.c.key == name.lower()).returning(projects.c.id)
    try:
        project_id: str | None = connection.execute(statement).scalar()
    except IntegrityError:
        raise ConflictError(f"Project {name} is not empty: it has warehouses", "NotEmptyException") from None
    if project_id is None:
        raise NotFoundError("Project", name)
    return project_id
