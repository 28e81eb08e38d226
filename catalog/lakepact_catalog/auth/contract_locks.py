"""The contract lock, a policy that keeps the owners of tables from lifting their own limits.

Under a lock, weakening a contract takes a grant of `manage-contracts` itself, and `own` does not imply it. Such a
grant counts only on a namespace or above, because a table takes its grants along when it is moved under the lock.
"""

from collections.abc import Iterable

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.securables import ResolvedSecurable
from lakepact_catalog.model import principals, privileges
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import SERVER, Securable
from lakepact_catalog.store import policies
from lakepact_common.db.engine import Database
from lakepact_common.errors import AccessDeniedError


def lock_over(connection: Connection, target: Securable) -> Securable | None:
    """Returns the nearest of the target and its containers that is locked."""
    return next(iter(policies.effective(connection, "contract-lock", target)), None)


def overlaps_lock(connection: Connection, resolved: ResolvedSecurable) -> bool:
    """Returns whether a grant on the target would reach any locked contract."""
    target = resolved.target
    if (warehouse := resolved.warehouse) is None:
        return target.kind == "project" and policies.is_set_in_project(connection, "contract-lock", target)
    return lock_over(connection, target) is not None or any(
        container.key == target.key
        for name in policies.namespaces_with(connection, "contract-lock", warehouse)
        for container in privileges.namespace(warehouse.securable, name).ancestors()
    )


def managers(access: AccessControl, target: Securable) -> list[str]:
    """Returns the subjects that may weaken the locked contracts on the target."""
    containers = [ancestor for ancestor in target.ancestors() if ancestor.kind != "table"]
    grants = access.authorizer.grants(containers)
    return sorted({grant.subject for grant in grants if grant.privilege == "manage-contracts"})


def includes(access: AccessControl, subjects: Iterable[str], principal: Principal) -> bool:
    return any(access.is_member_of(principal, subject) for subject in subjects)


def whom_to_ask(subjects: list[str]) -> str:
    if not subjects:
        return "Nobody holds one. Ask an administrator to grant it."
    return f"Ask {', '.join(map(principals.display_name, subjects[:5]))}."


def barring(
    database: Database, access: AccessControl, principal: Principal, target: Securable
) -> tuple[Securable, list[str]] | None:
    """If the target is locked and the principal is not one of its managers, returns the lock and the managers."""
    with database.read() as connection:
        locked = lock_over(connection, target)
    if locked is None:
        return None
    subjects = managers(access, target)
    return None if includes(access, subjects, principal) else (locked, subjects)


def require_control(access: AccessControl, principal: Principal, target: Securable, action: str) -> None:
    """Guards the steps that would undo a lock. The caller has already been found to own the target."""
    if denial := control_denial(access, principal, target, action):
        raise denial


def control_denial(
    access: AccessControl, principal: Principal, target: Securable, action: str
) -> AccessDeniedError | None:
    """Returns the error of `require_control`, for a transaction to raise if it finds a lock."""
    if access.allows(principal, "own", SERVER) or includes(access, managers(access, target), principal):
        return None
    return AccessDeniedError(
        f"{principal.name} may not {action}, because contracts there are locked. "
        f"That takes a grant of 'manage-contracts' on {target} as well as 'own'. Ask an administrator.",
        str(target),
    )
