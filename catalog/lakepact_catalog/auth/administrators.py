"""Keeps the server from losing its last administrator."""

from sqlalchemy import Connection, func, select

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.authorizer import GrantSource
from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import SERVER, Grant, Securable
from lakepact_catalog.store import identities
from lakepact_common.errors import ConflictError

_LOCK = 0x4C50_0100


def lock(connection: Connection) -> None:
    """Serializes changes to clients, and to grants outside warehouses. SQLite's writers are always serialized."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def prefetch(access: AccessControl, *others: Securable) -> GrantSource:
    """Reads what `check_one_remains` needs, and the grants on the other targets, ahead of the transaction."""
    owners = (grant.subject for grant in access.authorizer.grants([SERVER]) if grant.privilege == "own")
    roles = [privileges.role(owner.removeprefix("role:")) for owner in owners if owner.startswith("role:")]
    return access.authorizer.prefetch([SERVER, *roles, *others])


def check_one_remains(connection: Connection, grants: GrantSource, removed: Grant | str) -> None:
    """Refuses to remove a grant, or the client with this subject, if no administrator would be left.

    Call this with the lock held, before the removal.
    """
    if removed in indispensable(connection, grants):
        raise ConflictError(
            "This would leave the server without an administrator. "
            "Add another first: lakepact access grant own --on server --to NAME",
            "LastAdministratorException",
        )


def indispensable(connection: Connection, grants: GrantSource) -> set[Grant | str]:
    """Returns the grants and the subject without which the server would have no administrator."""
    paths = _admin_paths(connection, grants)
    return set.intersection(*paths) if paths else set()


def _admin_paths(connection: Connection, grants: GrantSource) -> list[set[Grant | str]]:
    """Returns one set for each way to own the server: a subject that can sign in, and the grants that it needs."""
    paths: list[set[Grant | str]] = []
    for grant in grants(connection, SERVER):
        if grant.privilege != "own":
            continue
        if grant.subject.startswith("role:"):
            role = privileges.role(grant.subject.removeprefix("role:"))
            for membership in grants(connection, role):
                if _can_sign_in(connection, membership.subject):
                    paths.append({membership.subject, membership, grant})
        elif _can_sign_in(connection, grant.subject):
            paths.append({grant.subject, grant})
    return paths


def _can_sign_in(connection: Connection, subject: str) -> bool:
    """Users and groups are managed by the identity provider, so they are assumed to exist."""
    kind, _, name = subject.partition(":")
    return kind != "client" or bool(identities.secret_digest(connection, name))
