"""Who may tag something or lay down a policy for it, and who hears of that?"""

import math
from typing import Any

from sqlalchemy import Connection, select

from lakepact_catalog import entries
from lakepact_catalog.access import reuses
from lakepact_catalog.access.places import Place
from lakepact_catalog.access.privileges import Target
from lakepact_catalog.callers import Caller
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.errors import Conflict, Invalid
from lakepact_catalog.governance import policies, tags
from lakepact_catalog.undo import dropped
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import in_region
from lakepact_events import log
from lakepact_events.types import PolicyData, TagData


def set_policy(catalog: Catalog, caller: Caller, place: Place, name: policies.Name, value: Any) -> None:
    target, warehouse = place.target, place.in_warehouse()
    # A namespace's own owners are those whom residency binds.
    catalog.gate.require(caller.principal, "own", warehouse.target if name == "residency" else target)
    if name == "residency" and target.kind != "namespace":
        raise Invalid("A region can be required of a namespace, or by a contract")
    with catalog.log.recording() as recording:
        place.hold(connection := recording.connection)
        if (
            name == "residency"
            and value
            and not in_region(warehouse.region, value)
            and _has_tables(connection, warehouse, place)
        ):
            raise Conflict(
                f"{target.name} has tables, and warehouse {warehouse.name} is not in region {value}"
            )
        if policies.applying(connection, name, target).get(target) != value:
            policies.save(connection, warehouse, name, target, value)
            data = PolicyData(**place.about(caller), on=target.kind, policy=name, value=value)
            recording.emit("policy.changed", "governance", target.name, data)


def set_tags(
    catalog: Catalog, caller: Caller, place: Place, column: str, add: list[str], remove: list[str]
) -> None:
    """`column` is a key from `tags.column_key`, or empty."""
    catalog.gate.require(caller.principal, "write", target := place.target)
    if target.kind not in ("namespace", "table"):
        raise Invalid("Tags go on namespaces, tables and columns")
    add, remove = ([tags.checked(each) for each in given] for given in (add, remove))
    with catalog.log.recording() as recording:
        place.hold(recording.connection)
        tags.remove(recording.connection, target, column, remove)
        tags.add(recording.connection, target.key, (tags.Tag(column, each) for each in add))
        data = TagData(**place.about(caller), field=column or None, added=add, removed=remove)
        recording.emit("tags.changed", "governance", target.name, data)


def occupy(catalog: Catalog, caller: Caller, connection: Connection, target: Target) -> None:
    """Within the transaction that creates a namespace."""
    if log.sequences(connection, [target.id]):  # an earlier one of this name has had events
        reuses.mark(connection, target, catalog.now())
    catalog.gate.forget(connection, target)  # OpenFGA keeps the grant of a create that was rolled back
    catalog.gate.bestow(connection, caller.principal, target)


def vacate(catalog: Catalog, warehouse: Warehouse, connection: Connection, target: Target) -> None:
    """Within the transaction that drops a namespace. Whoever takes its name inherits nothing."""
    policies.check_unprotected(connection, target)
    policies.forget(connection, target)
    tags.forget(connection, target)
    # The server that dropped one of its tables may have a clock that is ahead of this one's.
    after_last_drop = math.nextafter(dropped.last_drop(connection, warehouse), math.inf)
    reuses.mark(connection, target, max(catalog.now(), after_last_drop))
    catalog.gate.forget(connection, target)


def _has_tables(connection: Connection, warehouse: Warehouse, place: Place) -> bool:
    rows = entries.entries
    query = select(rows.c.id).where(rows.c.warehouse_id == warehouse.id, entries.within(place.name))
    return connection.execute(query.limit(1)).first() is not None
