"""The interface between access control and whatever stores the grants."""

from collections.abc import Callable, Sequence
from typing import Protocol

from sqlalchemy import Connection

from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import Grant, Privilege, Securable, SecurableKind

GrantSource = Callable[[Connection, Securable], list[Grant]]


class Authorizer(Protocol):
    """Stores grants and makes decisions from them. If its backend is unreachable, it raises instead of guessing."""

    def allows(
        self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]
    ) -> list[bool]: ...

    def granted_ids(self, principal: Principal, kind: SecurableKind) -> set[str]:
        """Returns the ids of the securables on which the principal has a grant, ignoring inheritance."""

    def grants(self, targets: Sequence[Securable]) -> list[Grant]: ...

    def prefetch(self, targets: Sequence[Securable]) -> GrantSource:
        """Returns a function that gives a later transaction the current grants on one of these targets."""

    def check_storable(self, grant: Grant) -> None:
        """Raises if the backend would refuse the grant."""

    def add(self, connection: Connection, grant: Grant) -> None:
        """`connection` is the transaction that the grant is part of. Only methods that take one may be used in it."""

    def remove(self, connection: Connection, grant: Grant) -> None: ...

    def remove_all(self, connection: Connection, target: Securable) -> None:
        """Removes every grant on the target."""

    def settle(self, targets: Sequence[Securable] | None) -> None:
        """Returns once the backend has the committed changes on these targets, or else on all."""
