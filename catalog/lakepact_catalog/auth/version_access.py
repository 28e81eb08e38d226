"""Decides access to a versioned name, which has the grants of its table and can only be read."""

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store.table_versions import VersionedTable
from lakepact_common.errors import ForbiddenError, NotFoundError
from lakepact_common.names import format_name


def authorize_version(
    access: AccessControl, caller: Caller, warehouse: Warehouse, table: VersionedTable, privilege: Privilege
) -> bool:
    """Returns False if the caller is to learn no more than it would about any name that does not exist."""
    record = table.record
    securable = privileges.table(warehouse.securable, record.name, record.id)
    if not (table.versions and access.allows(caller.principal, "describe", securable)):
        return False
    if not table.exists:
        names = ", ".join(dict.fromkeys(format_name(version.name) for version in table.versions))
        raise NotFoundError(
            "Table", identifiers.plain(table.name), f". The versions that can be read: {names}."
        )
    if privilege not in ("describe", "read"):
        raise ForbiddenError(
            f"{format_name(table.name)} is a read-only version of {format_name(record.name)}. "
            "Make the change to that table."
        )
    access.require(caller.principal, privilege, securable, "Table")
    return True
