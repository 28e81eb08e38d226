"""Keeps a new table from taking over a versioned name whose contract is locked."""

from lakepact_catalog.auth import contract_locks
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import PendingAssetCreate, PendingChange, PendingCreate, PendingRename
from lakepact_catalog.model import privileges
from lakepact_catalog.store import table_versions
from lakepact_common.errors import AccessDeniedError
from lakepact_common.names import format_name
from lakepact_contracts import versioned_names


def check(context: CommitContext, change: PendingChange) -> None:
    """A real table wins over a versioned name, so its maker could give that name's readers any rows."""
    principal = context.caller.principal
    if not isinstance(change, PendingCreate | PendingAssetCreate | PendingRename) or principal.unrestricted:
        return
    name = change.new_name if isinstance(change, PendingRename) else change.name
    if not versioned_names.split(name):
        return
    with context.database.read() as connection:
        versioned = table_versions.lookup(connection, context.warehouse, name, context.now)
    if not (versioned and versioned.exists):
        return
    target = privileges.table(context.warehouse.securable, versioned.record.name, versioned.record.id)
    if barred := contract_locks.barring(context.database, context.access, principal, target):
        locked, managers = barred
        raise AccessDeniedError(
            f"{principal.name} may not take over the versioned name {format_name(name)}, because the contracts in "
            f"{locked} are locked. {contract_locks.whom_to_ask(managers)}",
            str(target),
        )
