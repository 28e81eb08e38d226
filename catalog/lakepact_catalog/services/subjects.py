"""Tells whether a grantee exists, and lists all the grants that one has."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakepact_catalog.auth import administrators
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import principals, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import SERVER, Securable
from lakepact_catalog.services.grants import GrantView
from lakepact_catalog.store import identities, namespaces, tables
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.db.engine import Database
from lakepact_common.iterables import chunks
from lakepact_common.models import ResponseModel


class HeldGrant(GrantView):
    warehouse: str
    """Empty for a grant on the server, a project or a role."""


class SubjectGrants(ResponseModel):
    subject: str
    groups: list[str]
    grants: list[HeldGrant]
    """Its own, and those of its groups and roles."""


@dataclass(frozen=True)
class SubjectService:
    database: Database
    access: AccessControl
    warehouses: WarehouseStore

    def unknown(self, subjects: Iterable[str]) -> set[str]:
        """Returns the subjects that nobody is known to be, or to belong to. Only a grant's owners may be told."""
        wanted = set(subjects)
        names: dict[str, set[str]] = {kind: set() for kind in principals.KINDS}
        for subject in wanted:
            kind, _, name = subject.partition(":")
            names[kind].add(name)
        with self.database.read() as connection:
            known = identities.seen_among(connection, [f"user:{name}" for name in names["user"]])
            if names["client"]:
                known |= {f"client:{name}" for name, _ in identities.list_clients(connection)}
            known |= {f"group:{name}" for name in identities.seen_groups(connection, names["group"])}
        memberships = self.access.authorizer.grants(list(map(privileges.role, names["role"])))
        return wanted - known - {grant.target.key for grant in memberships}

    def last_administrator(self, caller: Caller) -> list[GrantView | str]:
        """Returns the grants and the subject that cannot be removed. Only an administrator is told."""
        if not (self.access.auth_enabled and self.access.allows(caller.principal, "own", SERVER)):
            return []
        grants = administrators.prefetch(self.access)
        with self.database.read() as connection:
            needed = administrators.indispensable(connection, grants)
        return [item if isinstance(item, str) else GrantView.of(item) for item in needed]

    def grants(self, caller: Caller, who: str) -> SubjectGrants:
        """Administrators may ask about anyone, and others only about themselves."""
        subject = principals.parse_subject(who)
        if subject == caller.principal.subject:
            principal = caller.principal
        else:
            self.access.require(caller.principal, "own", SERVER)
            principal = self.access.last_known_principal(subject)
        warehouse_of = dict(self._targets(principal))
        held = [
            HeldGrant(**dict(GrantView.of(grant)), warehouse=warehouse_of[grant.target])
            for grant in self.access.authorizer.grants(list(warehouse_of))
            if self.access.is_member_of(principal, grant.subject)
        ]
        held.sort(key=lambda grant: (grant.warehouse, grant.on, grant.privilege, grant.to))
        return SubjectGrants(subject=subject, groups=list(principal.groups), grants=held)

    def _targets(self, principal: Principal) -> Iterable[tuple[Securable, str]]:
        """Yields what the principal has a grant on, each with the name of its warehouse."""
        granted_ids = self.access.authorizer.granted_ids
        yield SERVER, ""
        yield from ((privileges.role(name), "") for name in granted_ids(principal, "role"))
        yield from ((privileges.project(name), "") for name in granted_ids(principal, "project"))
        warehouse_ids = granted_ids(principal, "warehouse")
        namespace_ids = list(granted_ids(principal, "namespace"))
        table_ids = list(granted_ids(principal, "table"))
        for warehouse in self.warehouses.list_all():
            root = warehouse.securable
            found = [root] if warehouse.id in warehouse_ids else []
            with self.database.read() as connection:
                for ids in chunks(namespace_ids):
                    found += [
                        privileges.namespace(root, name)
                        for name in namespaces.names(connection, warehouse, ids)
                    ]
                for ids in chunks(table_ids):
                    found += [
                        privileges.table(root, record.name, record.id)
                        for record in tables.by_ids(connection, ids, warehouse)
                    ]
            yield from ((target, warehouse.name) for target in found)
