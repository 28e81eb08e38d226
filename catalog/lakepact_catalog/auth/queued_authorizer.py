"""The authorizer for OpenFGA. It never calls OpenFGA inside a transaction.

A change to a grant is a row in the transaction that has its event, and is sent afterwards. The changes on one object
are sent in order, by one server at a time. No question is put to OpenFGA before the changes that bear on it.
"""

import time
from collections.abc import Callable, Iterable, Sequence

from sqlalchemy import Connection

from lakepact_catalog.auth.authorizer import GrantSource
from lakepact_catalog.auth.openfga import OpenFgaClient, TupleRejectedError
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import Grant, Privilege, Securable, SecurableKind
from lakepact_catalog.store import grant_changes
from lakepact_catalog.store.grant_changes import GrantChange
from lakepact_common.errors import ConflictError, UnavailableError
from lakepact_common.logs import logger
from lakepact_events.outbox.log import EventLog

LEASE_SECONDS = 15  # several times the timeout of a call
WAIT_SECONDS = 5  # for a change that another server is sending


class QueuedAuthorizer:
    def __init__(self, log: EventLog, openfga: OpenFgaClient) -> None:
        self._database = log.database
        self._clock = log.clock
        self._openfga = openfga

    def allows(self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]) -> list[bool]:
        keys = {ancestor.key for target in targets for ancestor in target.ancestors()}
        self._send(lambda change: change.kind == "role" or change.target.key in keys)
        return self._openfga.allows(principal, privilege, targets)

    def granted_ids(self, principal: Principal, kind: SecurableKind) -> set[str]:
        self._send(lambda change: change.kind in ("role", kind))
        return self._openfga.granted_ids(principal, kind)

    def grants(self, targets: Sequence[Securable]) -> list[Grant]:
        self.settle(targets)
        return self._openfga.grants(targets)

    def prefetch(self, targets: Sequence[Securable]) -> GrantSource:
        with self._database.read() as connection:
            sent = {change.id for change in grant_changes.on_targets(connection, targets) if change.sent_at}
        fetched = {target.key: self._openfga.grants([target]) for target in targets}

        def current(connection: Connection, target: Securable) -> list[Grant]:
            if target.key not in fetched:
                raise ConflictError("The grants changed meanwhile. Try again.")
            later = (item for item in grant_changes.on_targets(connection, [target]) if item.id not in sent)
            return _after(fetched[target.key], later, target)

        return current

    def check_storable(self, grant: Grant) -> None:
        self._openfga.validate(grant)

    def add(self, connection: Connection, grant: Grant) -> None:
        grant_changes.add(connection, "add", grant.target, grant)

    def remove(self, connection: Connection, grant: Grant) -> None:
        grant_changes.add(connection, "remove", grant.target, grant)

    def remove_all(self, connection: Connection, target: Securable) -> None:
        grant_changes.add(connection, "remove-all", target)

    def settle(self, targets: Sequence[Securable] | None) -> None:
        keys = {target.key for target in targets or ()}
        self._send(lambda change: targets is None or change.target.key in keys)

    def _send(self, is_wanted: Callable[[GrantChange], bool]) -> None:
        """Sends the wanted changes that are committed by now. All changes on one object must be wanted alike."""
        for change in filter(is_wanted, self._unsent()):
            deadline = time.monotonic() + WAIT_SECONDS
            while not self._send_if_free(change):
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        "A change of grants has not reached the authorizer, so access is denied"
                    )
                time.sleep(0.01)

    def _unsent(self) -> list[GrantChange]:
        with self._database.read() as connection:
            return grant_changes.unsent(connection)

    def _send_if_free(self, change: GrantChange) -> bool:
        """Returns whether the change has been sent, by this thread or by another."""
        now = self._clock()
        with self._database.read() as connection:
            held_until = grant_changes.held_until(connection, change)
        if held_until is None or held_until > now:
            return held_until is None
        with self._database.write() as connection:
            now = self._clock()
            if not grant_changes.claim(connection, change, now, now + LEASE_SECONDS):
                return False
        sent_at = None
        try:
            self._write(change)
            sent_at = self._clock()
        finally:
            with self._database.write() as connection:
                is_released = grant_changes.release(connection, change, now + LEASE_SECONDS, sent_at)
        return is_released

    def _write(self, change: GrantChange) -> None:
        grant = Grant(change.subject, change.privilege, change.target)
        if change.action == "remove-all":
            self._openfga.delete(self._openfga.grants([change.target]))
        elif change.action == "remove":
            self._openfga.delete([grant])
        else:
            try:
                self._openfga.write(grant)
            except TupleRejectedError:  # the model has changed. A retry would hold up the object for ever.
                logger.error(
                    "OpenFGA refused a grant",
                    to=grant.subject,
                    privilege=grant.privilege,
                    on=grant.target.key,
                )


def _after(grants: list[Grant], changes: Iterable[GrantChange], target: Securable) -> list[Grant]:
    """It does no harm if the grants already reflect some of the changes."""
    for change in changes:
        changed = Grant(change.subject, change.privilege, target)
        grants = [] if change.action == "remove-all" else [grant for grant in grants if grant != changed]
        if change.action == "add":
            grants.append(changed)
    return grants
