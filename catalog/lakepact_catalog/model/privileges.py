"""The privileges, the objects that they can be granted on, and how grants are inherited."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from lakepact_catalog.model import identifiers, table_ids
from lakepact_common.names import Identifier, format_name

Privilege = Literal["describe", "read", "write", "create", "own", "manage-contracts", "impersonate", "member"]
SecurableKind = Literal["server", "project", "warehouse", "namespace", "table", "role"]

# For each privilege, the grants that imply it.
IMPLIED_BY: dict[Privilege, tuple[Privilege, ...]] = {
    "describe": ("describe", "read", "write", "create", "own", "manage-contracts"),
    "read": ("read", "write", "own"),
    "write": ("write", "own"),
    "create": ("create", "own"),
    "own": ("own",),
    "manage-contracts": ("manage-contracts", "own"),
    "impersonate": ("impersonate", "own"),
    "member": ("member",),
}
_ON_CONTAINERS: tuple[Privilege, ...] = ("describe", "read", "write", "create", "own", "manage-contracts")
GRANTABLE: dict[SecurableKind, tuple[Privilege, ...]] = {
    "server": (*_ON_CONTAINERS, "impersonate"),
    "project": _ON_CONTAINERS,
    "warehouse": _ON_CONTAINERS,
    "namespace": _ON_CONTAINERS,
    "table": ("describe", "read", "write", "own", "manage-contracts"),
    "role": ("member",),
}


@dataclass(frozen=True, slots=True)
class Securable:
    """An object that privileges are granted on. The kind `table` also covers views, generic tables and volumes."""

    kind: SecurableKind
    id: str  # empty for a table that does not exist, which has only inherited grants
    name: str
    parent: "Securable | None" = None

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.id}"

    def ancestors(self) -> Iterator["Securable"]:
        """Yields this object, if it exists, and then its containers from the innermost to the outermost."""
        current: Securable | None = self
        while current:
            if current.id:
                yield current
            current = current.parent

    def __str__(self) -> str:
        return "the server" if self.kind == "server" else f"{self.kind} {self.name}"


SERVER = Securable("server", "lakepact", "")


def role(name: str) -> Securable:
    return Securable("role", name, name)


def project(name: str) -> Securable:
    return Securable("project", name.lower(), name, SERVER)


@lru_cache(maxsize=4096)
def namespace(warehouse: Securable, name: Identifier) -> Securable:
    """Returns the securable for a namespace.

    Its id is derived from its name, so checking a table needs no query for the namespaces above it.
    """
    if not name:
        return warehouse
    namespace_id = uuid.uuid5(uuid.UUID(warehouse.id), f"namespace {identifiers.key(name)}")
    # The system namespace has data about every warehouse, so it inherits only from the server.
    is_system_root = len(name) == 1 and identifiers.is_system(name)
    parent = SERVER if is_system_root else namespace(warehouse, name[:-1])
    return Securable("namespace", str(namespace_id), format_name(name), parent)


@lru_cache(maxsize=4096)
def table(warehouse: Securable, name: Identifier, table_id: str | None) -> Securable:
    """A table that the catalog has derived from another lies within that one, and so inherits from it."""
    parent = namespace(warehouse, name[:-1])
    if source_id := table_ids.source_of(table_id or ""):
        parent = Securable("table", source_id, f"{format_name(name)}'s source", parent)
    return Securable("table", table_id or "", format_name(name), parent)


@dataclass(frozen=True, slots=True)
class Grant:
    subject: str
    privilege: Privilege
    target: Securable
