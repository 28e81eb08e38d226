"""Access control by Cedar policies as well as grants.

A privilege is held if a grant or a policy permits it, and no policy forbids it. Policies judge each object by itself,
so unlike with grants alone, an allow on a container says nothing about what is inside it.
"""

import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from cachetools import TTLCache

from lakepact_catalog.auth import cedar_entities, cedar_policies
from lakepact_catalog.auth.access_control import ALLOW_CACHE_SECONDS, AccessControl
from lakepact_catalog.auth.authorizer import Authorizer
from lakepact_catalog.auth.cedar_policies import CedarPolicies, Effect, Match
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import GRANTABLE, IMPLIED_BY, SERVER, Privilege, Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import audit_log, containment
from lakepact_common.errors import AccessDeniedError, MaskedNotFoundError
from lakepact_common.logs import logger
from lakepact_common.names import Identifier
from lakepact_events.outbox.log import EventLog

AUDIT_SECONDS = 300  # one record stands for the repeats of a permitted request within this time
# How long a container stays visible for something permitted inside it, which takes a search.
REACH_SECONDS = 30
_MAX_CACHED = 50_000

# For each privilege, the actions whose `forbid` takes it away. A writer's credentials can read the files, and an
# owner can move a table out of a policy's reach.
FORBIDDEN_BY: dict[Privilege, tuple[Privilege, ...]] = {
    "describe": ("describe",),
    "read": ("read", "describe"),
    "write": ("write", "read", "describe"),
    "create": ("create", "describe"),
    "manage-contracts": ("manage-contracts", "describe"),
    "own": ("own", "write", "read", "manage-contracts", "describe"),
    "impersonate": ("impersonate",),
}

T = TypeVar("T")


@dataclass(frozen=True)
class _Cache:
    """What has been worked out from one set of policies. It is replaced whole, so a late answer goes with it."""

    policies: CedarPolicies
    _entries: dict[Hashable, tuple[float, Any]] = field(default_factory=dict)

    def get(self, key: Hashable) -> Any:
        until, value = self._entries.get(key, (0, None))
        return value if until > time.monotonic() else None

    def put(self, key: Hashable, value: T, until: float) -> T:
        if len(self._entries) > _MAX_CACHED:
            self._entries.clear()
        self._entries[key] = (until, value)
        return value


@dataclass(frozen=True, slots=True)
class _Question:
    """Whether policies give or take a principal's privilege, ready to be asked about any object."""

    policies: CedarPolicies
    principal: dict[str, Any]
    actions: dict[Effect, list[Privilege]]  # only those that some policy may apply to

    def matches(self, target: Securable, entities: list[dict[str, Any]]) -> tuple[Match, ...]:
        found = (
            match
            for effect, actions in self.actions.items()
            for entity in entities
            for match in self.policies.matches(
                effect, self.principal, [item for item in actions if item in GRANTABLE[target.kind]], entity
            )
        )
        return tuple(dict.fromkeys(found))


class CedarAccessControl(AccessControl):
    has_policies = True

    def __init__(self, log: EventLog, authorizer: Authorizer, folder: Path) -> None:
        super().__init__(log, authorizer)
        self._grants = AccessControl(log, authorizer)  # decides by grants alone
        self._folder = folder
        self._last_read = cedar_policies.read_files(folder)
        self._cache = _Cache(CedarPolicies(folder, self._last_read))
        self._lock = threading.Lock()
        self._audited: TTLCache[Hashable, bool] = TTLCache(_MAX_CACHED, AUDIT_SECONDS, time.monotonic)

    @property
    def denying_tags(self) -> frozenset[str]:
        return self._cache.policies.denying_tags

    def refresh(self) -> None:
        """Takes up changed files. If they are invalid, this raises, and the present policies stay in force."""
        texts = cedar_policies.read_files(self._folder)
        # A file that is still being written may be valid, and lack a forbid.
        is_settled = texts == self._last_read
        self._last_read = texts
        if is_settled and texts != self._cache.policies.texts:
            policies = CedarPolicies(self._folder, texts)
            with self._lock:
                self._cache = _Cache(policies)
            logger.info("the Cedar policies have changed", policies=len(policies))

    def clear_cache(self) -> None:
        self._grants.clear_cache()
        with self._lock:
            self._cache = _Cache(self._cache.policies)

    def is_cached_allow(self, principal: Principal, privilege: Privilege, target: Securable) -> bool:
        """It is never true of a container, because callers take that to cover what is inside."""
        if principal.unrestricted:
            return True
        matches = self._cache.get((principal, privilege, target)) if target.kind == "table" else None
        if matches is None or _denial(matches):
            return False
        with self._lock:
            is_audited = (principal, privilege, target, matches) in self._audited
        return is_audited or self._grants.is_cached_allow(principal, privilege, target)

    def allows(self, principal: Principal, privilege: Privilege, target: Securable) -> bool:
        (matches,) = self._matches(principal, privilege, [target])
        return not _denial(matches) and (bool(matches) or self._grants.allows(principal, privilege, target))

    def allows_each(
        self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]
    ) -> list[bool]:
        granted = self._grants.allows_each(principal, privilege, targets)
        return [
            not _denial(matches) and (bool(matches) or is_granted)
            for matches, is_granted in zip(self._matches(principal, privilege, targets), granted, strict=True)
        ]

    def covers(self, principal: Principal, privilege: Privilege, container: Securable) -> bool:
        return self._grants.allows(principal, privilege, container) and (
            principal.unrestricted or not self._question(self._cache, principal, privilege).actions["forbid"]
        )

    def can_see(self, principal: Principal, targets: Sequence[Securable]) -> list[bool]:
        by_grants = self._grants.can_see(principal, targets)
        by_policies = self._matches(principal, "describe", targets)
        return [
            not _denial(matches) and (bool(matches) or is_granted or self._leads_to_permit(principal, target))
            for target, matches, is_granted in zip(targets, by_policies, by_grants, strict=True)
        ]

    def policy_matches(
        self, principal: Principal, privilege: Privilege, target: Securable
    ) -> Sequence[Match]:
        return self._matches(principal, privilege, [target])[0]

    def require(self, principal: Principal, privilege: Privilege, target: Securable, noun: str = "") -> None:
        denial = _denial(self.policy_matches(principal, privilege, target))
        if denial and (target is SERVER or self.allows(principal, "describe", target)):
            raise AccessDeniedError(
                f"{principal.name} lacks '{privilege}' on {target}: {denial}.", str(target)
            )
        with self._audited_request(principal, privilege, target):
            super().require(principal, privilege, target, noun)

    def require_throughout(self, principal: Principal, privilege: Privilege, target: Securable) -> None:
        self.require(principal, privilege, target)
        if principal.unrestricted or target.kind == "table":
            return
        if denial := self._denial_within(self._cache, principal, privilege, target):
            raise AccessDeniedError(
                f"{principal.name} lacks '{privilege}' on something inside {target}: {denial}.", str(target)
            )

    def authorize_table(
        self,
        principal: Principal,
        privilege: Privilege,
        warehouse: Warehouse,
        name: Identifier,
        record: TableRecord | None,
        kind: str,
    ) -> TableRecord:
        if record is None or kind not in ("", record.kind):
            return super().authorize_table(principal, privilege, warehouse, name, None, kind)
        target = privileges.table(warehouse.securable, name, record.id)
        with self._audited_request(principal, privilege, target):
            if self.allows(principal, privilege, target):
                return record
            # It must look like any name that is not in use.
            if not self.allows(principal, "describe", target) and self.allows(
                principal, "describe", replace(target, id="")
            ):
                raise MaskedNotFoundError((kind or "table").title(), identifiers.plain(name))
            return super().authorize_table(principal, privilege, warehouse, name, record, kind)

    @contextmanager
    def _audited_request(
        self, principal: Principal, privilege: Privilege, target: Securable
    ) -> Iterator[None]:
        """Names the deciding policy in the audit trail, even where the caller may not be told of it."""
        matches = self.policy_matches(principal, privilege, target)
        try:
            yield
        except MaskedNotFoundError as error:
            if denial := _denial(matches):
                error.audit_note = f"The {denial}."
            raise
        if not matches or _denial(matches):
            return
        key = (principal, privilege, target, matches)
        with self._lock:
            if key in self._audited:
                return
        if self._grants.allows(principal, privilege, target):
            return
        warehouse = next((item.name for item in target.ancestors() if item.kind == "warehouse"), "")
        detail = f"{privilege}: {', '.join(map(str, matches))}"
        with self._database.write() as connection:
            caller = Caller(principal.name, principal)
            audit_log.record(
                connection, caller, self._clock(), "access.permitted", warehouse, str(target), detail
            )
        with self._lock:
            self._audited[key] = True

    def _matches(
        self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]
    ) -> list[tuple[Match, ...]]:
        if principal.unrestricted or privilege == "member":  # only grants make someone a member of a role
            return [()] * len(targets)
        cache = self._cache
        until = time.monotonic() + ALLOW_CACHE_SECONDS
        answers = {target: cache.get((principal, privilege, target)) for target in targets}
        if unknown := [target for target, matches in answers.items() if matches is None]:
            question = self._question(cache, principal, privilege)
            for target, matches in zip(unknown, self._ask(question, unknown), strict=True):
                hidden = self._hidden_in_system_table(cache, principal, privilege, target)
                if privilege == "manage-contracts" and not matches:
                    matches = self._lost_with_ownership(principal, target)
                answers[target] = cache.put((principal, privilege, target), (*matches, *hidden), until)
        return [answers[target] for target in targets]

    def _lost_with_ownership(self, principal: Principal, target: Securable) -> tuple[Match, ...]:
        """An owner who is forbidden a table could otherwise edit its contract, and so remove the tag that forbids it."""
        denial = _denial(self._matches(principal, "own", [target])[0])
        if denial is None or any(
            grant.privilege == "manage-contracts" and self._grants.is_member_of(principal, grant.subject)
            for grant in self.authorizer.grants(list(target.ancestors()))
        ):
            return ()
        return (denial,)

    def _question(self, cache: _Cache, principal: Principal, privilege: Privilege) -> _Question:
        is_share = principal.shared is not None  # an outside party, whom a permit of everyone must not reach
        roles = () if is_share else self.authorizer.granted_ids(principal, "role")
        entity = cedar_entities.principal_entity(principal, roles)
        actions: dict[Effect, list[Privilege]] = {
            "forbid": cache.policies.in_scope("forbid", entity, FORBIDDEN_BY[privilege]),
            "permit": [] if is_share else cache.policies.in_scope("permit", entity, IMPLIED_BY[privilege]),
        }
        return _Question(cache.policies, entity, actions)

    def _ask(self, question: _Question, targets: Sequence[Securable]) -> list[tuple[Match, ...]]:
        if not any(question.actions.values()):
            return [()] * len(targets)
        with self._database.read() as connection:
            entities = cedar_entities.resource_entities(connection, targets, question.policies.denying_tags)
        return list(map(question.matches, targets, entities))

    def _ask_within(
        self, question: _Question, container: Securable, with_dropped: bool
    ) -> Iterator[tuple[Securable, tuple[Match, ...]]]:
        if any(question.actions.values()):
            for page in filter(None, containment.pages_within(self._database, container, with_dropped)):
                yield from zip(page, self._ask(question, page), strict=True)

    def _leads_to_permit(self, principal: Principal, container: Securable) -> bool:
        if container.kind not in ("project", "warehouse", "namespace"):
            return False
        cache = self._cache
        for ancestor in container.ancestors():
            known = cache.get((principal, "reach", ancestor.key))
            if known is False or (known and ancestor is container):
                return bool(known)
        question = self._question(cache, principal, "describe")
        answers = (
            self._ask_within(question, container, with_dropped=False) if question.actions["permit"] else ()
        )
        for target, matches in answers:
            if matches and not _denial(matches):
                for ancestor in (container, *target.ancestors()):
                    cache.put((principal, "reach", ancestor.key), True, time.monotonic() + REACH_SECONDS)
                return True
        return cache.put((principal, "reach", container.key), False, time.monotonic() + ALLOW_CACHE_SECONDS)

    def _denial_within(
        self, cache: _Cache, principal: Principal, privilege: Privilege, container: Securable
    ) -> Match | None:
        question = self._question(cache, principal, privilege)
        forbids = replace(question, actions={"forbid": question.actions["forbid"]})
        for target, matches in self._ask_within(forbids, container, with_dropped=True):
            if matches and containment.is_within(target, container):
                return matches[0]
        return None

    def _hidden_in_system_table(
        self, cache: _Cache, principal: Principal, privilege: Privilege, target: Securable
    ) -> tuple[Match, ...]:
        """The system tables have rows about every table, so whoever may not see one of those cannot read them."""
        is_system = target.kind == "table" and target.name.lower().startswith(
            f"{identifiers.SYSTEM_NAMESPACE}."
        )
        if not (is_system and "read" in FORBIDDEN_BY[privilege]):
            return ()
        hidden: tuple[Match, ...] | None = cache.get((principal, "hidden"))
        if hidden is None:
            denial = self._denial_within(cache, principal, "describe", SERVER)
            until = time.monotonic() + ALLOW_CACHE_SECONDS
            hidden = cache.put((principal, "hidden"), (denial,) if denial else (), until)
        return hidden


def _denial(matches: Sequence[Match]) -> Match | None:
    return next((match for match in matches if match.denies), None)
