"""Checks that every server will honour a data policy or a share, before one is made."""

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_common.db import upgrades
from lakepact_common.db.engine import Database
from lakepact_common.errors import ConflictError

_FIRST_REVISION = "0014"  # earlier releases know neither


def require_enforceable(database: Database, access: AccessControl, noun: str) -> None:
    if not access.auth_enabled:
        raise ConflictError(
            f"{noun} needs authentication, because without it everyone may read everything. "
            "To enable it: lakepact bootstrap"
        )
    with database.read() as connection:
        oldest = upgrades.oldest_revision(connection)
    if oldest and oldest < _FIRST_REVISION:
        raise ConflictError(
            f"{noun} would be ignored by servers of an earlier release. "
            "Once none is running: lakepact migrate --finish"
        )
