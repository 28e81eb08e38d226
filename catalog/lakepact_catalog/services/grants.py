"""Grants and revokes privileges, and explains why a principal has the access that it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from lakepact_catalog.auth import administrators, contract_locks
from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.securables import ResolvedSecurable
from lakepact_catalog.model import principals
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import GRANTABLE, IMPLIED_BY, SERVER, Grant, Privilege, Securable
from lakepact_catalog.model.records import DEFAULT_WAREHOUSE
from lakepact_catalog.store import warehouses
from lakepact_common.errors import AccessDeniedError, BadRequestError, NotFoundError, UnavailableError
from lakepact_common.models import LongStr, RequestModel, ResponseModel, ShortStr
from lakepact_events.outbox.log import EventLog, UnitOfWork
from lakepact_events.types import GrantData


class GrantRequest(RequestModel):
    to: LongStr
    """user:NAME, client:NAME, group:NAME or role:NAME. A bare name is a user's."""
    privilege: Privilege
    on: LongStr
    """server, project:NAME, warehouse:NAME, namespace:NS, table:NS.NAME or role:NAME. A bare name is a table's."""
    warehouse: ShortStr = DEFAULT_WAREHOUSE


class GrantView(ResponseModel):
    to: str
    privilege: str
    on: str

    @classmethod
    def of(cls, grant: Grant) -> "GrantView":
        return cls(to=grant.subject, privilege=grant.privilege, on=_spelled(grant.target))


class GrantOptions(ResponseModel):
    on: str
    privileges: list[Privilege]
    """Those that the caller may grant and revoke on it."""


class GrantList(ResponseModel):
    grants: list[GrantView]


class GrantResult(ResponseModel):
    changed: bool


class Identity(ResponseModel):
    subject: str
    """Empty on a server without authentication."""
    groups: list[str]
    roles: list[str]
    admin: bool


class PolicyMatch(ResponseModel):
    policy: str
    """The Cedar policy's file, and its @id or its number in that file."""
    effect: Literal["permit", "forbid"]
    error: str | None
    """Why it could not be evaluated. That denies the privilege, whatever its effect."""


class PrivilegeExplanation(ResponseModel):
    privilege: str
    held: bool
    because: list[GrantView]
    policies: list[PolicyMatch]


class AccessExplanation(Identity):
    privileges: list[PrivilegeExplanation]


@dataclass(frozen=True)
class GrantService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver

    def whoami(self, caller: Caller) -> Identity:
        return self._identity(caller.principal)

    def held(self, caller: Caller, warehouse_name: str, on: str) -> set[Privilege]:
        """Returns the privileges that the caller has on an object."""
        target = self.resolver.securable(caller, warehouse_name, on).target
        return {item for item in GRANTABLE[target.kind] if self.access.allows(caller.principal, item, target)}

    def options(self, caller: Caller, warehouse_name: str, on: str) -> GrantOptions:
        resolved = self.resolver.securable(caller, warehouse_name, on)
        target = resolved.target
        may_grant = target.id and self.access.allows(caller.principal, "own", resolved.governed_by)
        grantable = list(GRANTABLE[target.kind]) if may_grant else []
        if "manage-contracts" in grantable and self._lock_denial(
            caller, Grant("", "manage-contracts", target), "grant"
        ):
            with self.log.database.read() as connection:
                if contract_locks.overlaps_lock(connection, resolved):
                    grantable.remove("manage-contracts")
        return GrantOptions(on=_spelled(target), privileges=grantable)

    def list_grants(self, caller: Caller, warehouse_name: str, on: str) -> GrantList:
        """Lists the grants on an object and those that it inherits, for its owners."""
        resolved = self.resolver.securable(caller, warehouse_name, on)
        self.access.require(caller.principal, "own", resolved.governed_by)
        ancestors = list(resolved.target.ancestors())
        grants = self.access.authorizer.grants(ancestors)
        grants.sort(key=lambda grant: (ancestors.index(grant.target), grant.subject, grant.privilege))
        return GrantList(grants=list(map(GrantView.of, grants)))

    def grant(self, caller: Caller, request: GrantRequest) -> GrantResult:
        resolved, grant = self._authorize(caller, request)
        denial = self._lock_denial(caller, grant, "grant")
        self.access.authorizer.check_storable(grant)
        grants = self.access.authorizer.prefetch([grant.target])
        with self.log.transaction() as transaction:
            connection = transaction.connection
            _lock(connection, resolved, denial)
            if changed := grant not in grants(connection, grant.target):
                self.access.authorizer.add(connection, grant)
                _emit(transaction, "added", caller, resolved, grant)
        self._settle(grant)
        return GrantResult(changed=changed)

    def revoke(self, caller: Caller, request: GrantRequest) -> GrantResult:
        resolved, grant = self._authorize(caller, request)
        denial = self._lock_denial(caller, grant, "revoke")
        may_end_admin = resolved.governed_by is SERVER and bool(self.access.auth_enabled)
        if may_end_admin:
            grants = administrators.prefetch(self.access, grant.target)
        else:
            grants = self.access.authorizer.prefetch([grant.target])
        with self.log.transaction() as transaction:
            connection = transaction.connection
            _lock(connection, resolved, denial)
            if may_end_admin:
                administrators.check_one_remains(connection, grants, grant)
            if changed := grant in grants(connection, grant.target):
                self.access.authorizer.remove(connection, grant)
                _emit(transaction, "removed", caller, resolved, grant)
        self._settle(grant)
        return GrantResult(changed=changed)

    def explain(self, caller: Caller, warehouse_name: str, on: str, user: str) -> AccessExplanation:
        """Owners may ask about anyone, and others only about themselves."""
        resolved = self.resolver.securable(caller, warehouse_name, on)
        subject = principals.parse_subject(user)
        is_self = subject == caller.principal.subject
        # An administrator whom a policy forbids a table must still be able to find out which policy that is.
        if not (self.access.has_policies and self.access.allows(caller.principal, "own", SERVER)):
            self.access.require(caller.principal, "describe" if is_self else "own", resolved.governed_by)
        principal = caller.principal if is_self else self.access.last_known_principal(subject)
        target = resolved.target
        grants = [
            grant
            for grant in self.access.authorizer.grants(list(target.ancestors()))
            if self.access.is_member_of(principal, grant.subject)
        ]
        explanations = [
            PrivilegeExplanation(
                privilege=privilege,
                held=self.access.allows(principal, privilege, target),
                because=[GrantView.of(grant) for grant in grants if grant.privilege in IMPLIED_BY[privilege]],
                policies=[
                    PolicyMatch(policy=match.policy, effect=match.effect, error=match.error or None)
                    for match in self.access.policy_matches(principal, privilege, target)
                ],
            )
            for privilege in GRANTABLE[target.kind]
        ]
        return AccessExplanation(**dict(self._identity(principal)), privileges=explanations)

    def enable_authentication(self, caller: Caller, admins: Sequence[str]) -> None:
        """Requires a token of every request from now on, and makes these subjects administrators."""
        self.access.require(caller.principal, "own", SERVER)
        with self.log.database.write() as connection:
            self.access.auth_enabled.enable(connection)
        for admin in admins:
            self.grant(caller, GrantRequest(to=principals.parse_subject(admin), privilege="own", on="server"))

    def _authorize(self, caller: Caller, request: GrantRequest) -> tuple[ResolvedSecurable, Grant]:
        resolved = self.resolver.securable(caller, request.warehouse, request.on)
        subject = principals.parse_subject(request.to)
        self.access.require(caller.principal, "own", resolved.governed_by)
        kind = resolved.target.kind
        if request.privilege not in GRANTABLE[kind]:
            raise BadRequestError(f"On a {kind}, these can be granted: {', '.join(GRANTABLE[kind])}")
        if kind == "role" and subject.startswith("role:"):
            raise BadRequestError("A role's members are users, clients and groups, and not other roles")
        return resolved, Grant(subject, request.privilege, resolved.target)

    def _lock_denial(self, caller: Caller, grant: Grant, verb: str) -> AccessDeniedError | None:
        """An owner does not choose who may weaken the locked contracts. A grant on a table never allows that."""
        if grant.privilege != "manage-contracts" or grant.target.kind == "table":
            return None
        action = f"{verb} 'manage-contracts' on {grant.target}"
        return contract_locks.control_denial(self.access, caller.principal, grant.target, action)

    def _settle(self, grant: Grant) -> None:
        self.access.clear_cache()
        try:
            self.access.authorizer.settle([grant.target])
        except UnavailableError:
            raise UnavailableError(
                "The change is saved, and takes effect when the authorizer can be used again"
            ) from None

    def _identity(self, principal: Principal) -> Identity:
        roles = (
            [] if principal.unrestricted else sorted(self.access.authorizer.granted_ids(principal, "role"))
        )
        is_admin = self.access.allows(principal, "own", SERVER)
        return Identity(subject=principal.subject, groups=list(principal.groups), roles=roles, admin=is_admin)


def _spelled(target: Securable) -> str:
    return f"{target.kind}:{target.name}".rstrip(":")


def _lock(connection: Connection, resolved: ResolvedSecurable, lock_denial: AccessDeniedError | None) -> None:
    """Serializes the changes to an object's grants. Checks that it exists, and that no contract lock is in the way."""
    target = resolved.target
    if resolved.warehouse:
        resolved.lock(connection)
    else:
        administrators.lock(connection)
    if target.kind == "project" and target.id not in map(str.lower, warehouses.project_names(connection)):
        raise NotFoundError("Project", target.name)
    if lock_denial and contract_locks.overlaps_lock(connection, resolved):
        raise lock_denial


def _emit(
    transaction: UnitOfWork, verb: str, caller: Caller, resolved: ResolvedSecurable, grant: Grant
) -> None:
    target = resolved.target
    data = GrantData(
        **resolved.event_fields(caller),
        project=target.name if target.kind == "project" else None,
        on=target.kind,
        to=grant.subject,
        privilege=grant.privilege,
    )
    transaction.emit(f"grant.{verb}", "access", target.name or "server", data)
