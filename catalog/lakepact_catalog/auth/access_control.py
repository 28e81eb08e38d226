"""Decides whether a principal has a privilege, and how much a denial may reveal."""

import time
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, select

from lakepact_catalog.auth.authorizer import Authorizer
from lakepact_catalog.auth.cedar_policies import Match
from lakepact_catalog.model import identifiers, principals, privileges
from lakepact_catalog.model.principals import SUPERUSER, Principal
from lakepact_catalog.model.privileges import SERVER, Grant, Privilege, Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import identities, name_reuses, namespaces, tables
from lakepact_catalog.store.warehouses import warehouses
from lakepact_common.errors import AccessDeniedError, MaskedNotFoundError, NotFoundError
from lakepact_common.iterables import chunks
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog

ALLOW_CACHE_SECONDS = 2.0  # denials are never cached
_MAX_CACHED = 50_000
_TRAVERSE = "traverse"  # cached like a privilege, for a container on the path to a grant


class AccessControl:
    """Decides by grants. `CedarAccessControl` adds policies.

    With policies, an allow on a container says nothing of its contents. Use `covers` or `require_throughout` for that.
    """

    has_policies = False

    def __init__(self, log: EventLog, authorizer: Authorizer) -> None:
        self._database = log.database
        self._clock = log.clock
        self.authorizer = authorizer
        self.auth_enabled = identities.AuthMode(log.database)
        self._allowed_until: dict[tuple[Principal, str, str, str], float] = {}

    @property
    def denying_tags(self) -> frozenset[str]:
        """The keys of the tags because of which a policy may deny something."""
        return frozenset()

    def last_known_principal(self, subject: str) -> Principal:
        """Returns the principal for background work on a subject's behalf.

        Anything that was created before authentication was enabled has an empty subject, and runs as the
        superuser.
        """
        if not subject:
            return SUPERUSER
        with self._database.read() as connection:
            return identities.last_known_principal(connection, subject, self._clock())

    def is_cached_allow(self, principal: Principal, privilege: Privilege, target: Securable) -> bool:
        """Returns True if the privilege is already known to be allowed. It does no I/O."""
        return principal.unrestricted or any(
            self._is_cached(principal, privilege, ancestor) for ancestor in target.ancestors()
        )

    def allows(self, principal: Principal, privilege: Privilege, target: Securable) -> bool:
        if principal.shared is not None:
            return _share_allows(principal.shared, privilege, target)
        if self.is_cached_allow(principal, privilege, target):
            return True
        # Check the containers too, because a cached allow on one of them also covers the target's siblings.
        return any(self.allows_each(principal, privilege, list(target.ancestors())[::-1]))

    def allows_each(
        self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]
    ) -> list[bool]:
        if principal.shared is not None:
            return [_share_allows(principal.shared, privilege, target) for target in targets]
        uncached = {}
        until = time.monotonic() + ALLOW_CACHE_SECONDS
        for index, target in enumerate(targets):
            if not self.is_cached_allow(principal, privilege, target):
                uncached[index] = next(target.ancestors())
        unique = list(dict.fromkeys(uncached.values()))
        answers = {}
        if unique:
            answers = dict(zip(unique, self.authorizer.allows(principal, privilege, unique), strict=True))
        for target in filter(answers.get, answers):
            self._cache_allow(principal, privilege, target, until)
        return [index not in uncached or answers[uncached[index]] for index in range(len(targets))]

    def covers(self, principal: Principal, privilege: Privilege, container: Securable) -> bool:
        """Returns True only if the principal is certain to have the privilege on everything in the container."""
        return self.allows(principal, privilege, container)

    def policy_matches(
        self, principal: Principal, privilege: Privilege, target: Securable
    ) -> Sequence[Match]:
        """Returns the policies that permit or forbid the privilege."""
        return ()

    def can_see(self, principal: Principal, targets: Sequence[Securable]) -> list[bool]:
        """Returns, for each target, whether the principal may describe it or has a grant on something inside it."""
        cached = [self._is_cached(principal, _TRAVERSE, target) for target in targets]
        if all(cached):
            return cached
        until = time.monotonic() + ALLOW_CACHE_SECONDS
        may_describe = self.allows_each(principal, "describe", targets)
        if all(
            allowed or target.kind == "table" for allowed, target in zip(may_describe, targets, strict=True)
        ):
            return may_describe
        traversable = self._ancestors_of_grants(principal)
        for target in targets:
            if target.key in traversable:
                self._cache_allow(principal, _TRAVERSE, target, until)
        return [
            allowed or target.key in traversable
            for allowed, target in zip(may_describe, targets, strict=True)
        ]

    def require(self, principal: Principal, privilege: Privilege, target: Securable, noun: str = "") -> None:
        """Raises unless the principal has the privilege. A hidden object gets the same error as a missing one."""
        if self.allows(principal, privilege, target):
            return
        ancestors = list(target.ancestors())
        visible = [
            ancestor
            for ancestor, is_visible in zip(ancestors, self.can_see(principal, ancestors), strict=True)
            if is_visible
        ]
        advice = f"Ask {self._whom_to_ask(principal, visible)}."
        if target is SERVER or (target.id and target in visible):
            raise AccessDeniedError(
                f"{principal.name} lacks '{privilege}' on {target}. {advice}", str(target)
            )
        hint = f". Or {principal.name} lacks '{privilege}' on it. {advice}"
        if not target.id and self.allows(principal, "describe", target):
            raise AccessDeniedError(
                f"{principal.name} lacks '{privilege}' on {ancestors[0]}. {advice}", str(target)
            )
        raise MaskedNotFoundError(noun or target.kind.title(), target.name, hint)

    def require_throughout(self, principal: Principal, privilege: Privilege, target: Securable) -> None:
        """Like `require`, for a step that also affects everything inside the target."""
        self.require(principal, privilege, target)

    def not_found(self, principal: Principal, noun: str, name: str) -> NotFoundError:
        if self.allows(principal, "describe", SERVER):
            return NotFoundError(noun, name)
        return MaskedNotFoundError(
            noun,
            name,
            f". Or {principal.name} lacks 'describe' on it. Ask {self._whom_to_ask(principal, [])}.",
        )

    def require_visible(self, principal: Principal, target: Securable) -> None:
        if not (self.is_cached_allow(principal, "describe", target) or self.can_see(principal, [target])[0]):
            self.require(principal, "describe", target)

    def authorize_table(
        self,
        principal: Principal,
        privilege: Privilege,
        warehouse: Warehouse,
        name: Identifier,
        record: TableRecord | None,
        kind: str,
    ) -> TableRecord:
        """Returns the record if it exists and the principal has the privilege. An empty `kind` accepts any kind."""
        noun = (kind or "table").title()
        kind_matches = record is not None and kind in ("", record.kind)
        if not principal.unrestricted:
            target = privileges.table(warehouse.securable, name, record.id if record else None)
            if not (kind_matches and self.allows(principal, privilege, target)):
                if not self.allows(principal, "describe", target):
                    self.require(principal, privilege, replace(target, id=""), noun)
                if kind_matches:
                    self.require(principal, privilege, target, noun)
        if record is None or not kind_matches:
            raise NotFoundError(noun, identifiers.plain(name))
        return record

    def table_securables(self, warehouse: Warehouse, names: Sequence[Identifier]) -> list[Securable]:
        """Returns a securable for each name, whether or not the table exists."""
        with self._database.read() as connection:
            records = tables.lookup_many(connection, warehouse, names)
        ids = {key: record.id for key, record in records.items()}
        return [privileges.table(warehouse.securable, name, ids.get(identifiers.key(name))) for name in names]

    def as_of(self, moments: Sequence[tuple[Securable, float]]) -> list[Securable]:
        """Takes pairs of a target and a past time, and returns each target with the containers that it had then."""
        with self._database.read() as connection:
            return name_reuses.as_of(connection, moments)

    def is_member_of(self, principal: Principal, holder: str) -> bool:
        """Returns whether the principal is the holder or one of its members.

        An empty holder means the administrators.
        """
        if principal.unrestricted or holder in principal.subjects:
            return True
        if holder.startswith("role:"):
            return self.allows(principal, "member", privileges.role(holder.removeprefix("role:")))
        return not holder and self.allows(principal, "own", SERVER)

    def resolve_holder(self, principal: Principal, requested: str | None) -> str:
        """Returns the holder of a new signature, subscription or trigger: the caller, or its group or role."""
        holder = (
            principals.parse_subject(requested)
            if requested and not principal.unrestricted
            else principal.subject
        )
        if not self.is_member_of(principal, holder):
            raise AccessDeniedError(
                f"{principal.name} does not belong to {holder}. Ask {self._whom_to_ask(principal, [])}.",
                holder,
            )
        return holder

    def grant_ownership(self, connection: Connection, principal: Principal, target: Securable) -> None:
        """Makes the principal the owner of an object that it has just created."""
        if not principal.unrestricted:
            self.authorizer.add(connection, Grant(principal.subject, "own", target))

    def revoke_all(self, connection: Connection, target: Securable) -> None:
        self.authorizer.remove_all(connection, target)
        self.clear_cache()

    def clear_cache(self) -> None:
        self._allowed_until = {}

    def _is_cached(self, principal: Principal, permission: str, target: Securable) -> bool:
        return self._allowed_until.get(_cache_key(principal, permission, target), 0) > time.monotonic()

    def _cache_allow(self, principal: Principal, permission: str, target: Securable, until: float) -> None:
        if len(self._allowed_until) > _MAX_CACHED:
            self.clear_cache()
        self._allowed_until[_cache_key(principal, permission, target)] = until

    def _whom_to_ask(self, principal: Principal, visible: Sequence[Securable]) -> str:
        if principal.shared is not None:
            return "whoever made the share"
        owners = [grant for grant in self.authorizer.grants([*visible, SERVER]) if grant.privilege == "own"]
        for target in (*visible, SERVER):
            if names := sorted(
                {principals.display_name(grant.subject) for grant in owners if grant.target == target}
            ):
                return f"an owner of {target}: {', '.join(names[:5])}"
        return "an administrator"

    def _ancestors_of_grants(self, principal: Principal) -> set[str]:
        """Returns the keys of the containers on the path to each of the principal's grants."""
        table_records = tables.table_records
        namespace_records = namespaces.namespaces
        if principal.shared is None:
            table_ids = self.authorizer.granted_ids(principal, "table")
            namespace_ids = self.authorizer.granted_ids(principal, "namespace")
            warehouse_ids = self.authorizer.granted_ids(principal, "warehouse")
        else:
            table_ids, namespace_ids, warehouse_ids = set(principal.shared), set(), set()
        keys = set()
        with self._database.read() as connection:
            for ids in chunks(table_ids):
                query = select(table_records.c.namespace_id).where(table_records.c.id.in_(ids)).distinct()
                namespace_ids.update(connection.execute(query).scalars())
            while namespace_ids:
                rows = [
                    row
                    for ids in chunks(namespace_ids)
                    for row in connection.execute(
                        select(namespace_records).where(namespace_records.c.id.in_(ids))
                    )
                ]
                keys |= {f"namespace:{row.id}" for row in rows}
                warehouse_ids |= {row.warehouse_id for row in rows}
                namespace_ids = {row.parent_id for row in rows if row.parent_id}
            for row in connection.execute(select(warehouses).where(warehouses.c.id.in_(warehouse_ids))):
                keys |= {f"warehouse:{row.id}", f"project:{row.project}"}
        return keys


def _share_allows(table_ids: frozenset[str], privilege: Privilege, target: Securable) -> bool:
    """A share has no grants and inherits nothing, so it does not reach a table's quarantine or old versions."""
    return privilege in ("describe", "read") and target.kind == "table" and target.id in table_ids


def _cache_key(principal: Principal, permission: str, target: Securable) -> tuple[Principal, str, str, str]:
    """Includes the parent, because a table is also checked under the namespaces that it had before a rename."""
    parent = target.parent
    if parent and parent.kind == "table":
        parent = parent.parent
    return principal, permission, target.key, parent.id if parent else ""
