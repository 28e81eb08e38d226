"""Connects a warehouse to its upstream catalog, changes that connection, and ends it."""

from collections.abc import Mapping
from contextlib import closing, suppress

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit.gateway.polling import Poll, describe_problems
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.model import privileges
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import dropped_tables, mirrors, namespaces, policies, reservations, tables, tags
from lakepact_catalog.upstream import options
from lakepact_catalog.upstream.links import UpstreamLinks
from lakepact_common.db.engine import Database
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import (
    BadRequestError,
    CatalogError,
    ConflictError,
    DamagedMetadataError,
    UnavailableError,
)
from lakepact_common.names import format_name
from lakepact_events.outbox import stream_ends

_SAMPLE_SIZE = 20


def changed_options(
    old: Warehouse, changes: Mapping[str, str | None], cipher: SecretCipher
) -> dict[str, str]:
    """Returns the upstream's options after the changes. Removing the type removes them all."""
    if options.TYPE in changes and changes[options.TYPE] is None:
        return {}
    kept = {
        name: value
        for name, value in old.options.items()
        if options.is_upstream(name) and name not in changes
    }
    if any(map(options.is_address, changes)) and any(map(options.is_secret, kept)):
        raise BadRequestError(
            "Give the upstream's secrets again with a new address. They are not sent to it unasked."
        )
    new = kept | options.encrypt(
        {name: value for name, value in changes.items() if value is not None}, cipher
    )
    if new and not old.upstream:
        raise BadRequestError("A warehouse gets its upstream catalog when it is created")
    if new.get(options.TYPE, "") != old.upstream:
        raise BadRequestError(
            f"The upstream's type stays {old.upstream}. Create another warehouse for another type."
        )
    options.validate(new)
    return new


def probe(links: UpstreamLinks, warehouse: Warehouse) -> None:
    if not warehouse.upstream:
        return
    catalog = links.connect(warehouse).catalog
    try:
        next(catalog.list_namespaces(()), None)
    except CatalogError as error:
        raise BadRequestError(f"The upstream catalog's namespaces could not be listed. {error}") from None
    finally:
        catalog.close()


def check_same_catalog(database: Database, links: UpstreamLinks, old: Warehouse, new: Warehouse) -> None:
    """In front of the wrong catalog, the next poll would record every table as dropped, and its grants would go."""
    if not new.upstream or options.identity(old.options) == options.identity(new.options):
        return
    with database.read() as connection:
        records = mirrors.below(connection, old, ())
    sample = records[:: len(records) // _SAMPLE_SIZE + 1]
    link = links.connect(new)
    with closing(link.catalog):
        for record in sample:
            with suppress(DamagedMetadataError):
                fetched = link.fetch(record.name, record.kind, record.metadata_location)
                if fetched and fetched.is_same_table(record):
                    return
    if sample:
        raise BadRequestError(
            f"These options lead to a catalog without the warehouse's tables, such as {format_name(sample[0].name)}. "
            "To stand in front of another catalog, create another warehouse."
        )


def find_remaining(reconciler: Reconciler, old: Warehouse, new: Warehouse) -> None:
    """Mirrors the upstream's new tables before it is disconnected, and refuses if there is one that cannot be.

    An upstream that has been shut down is taken as empty.
    """
    if new.upstream or not old.upstream:
        return
    poll = Poll(reconciler, old)
    with suppress(UnavailableError):
        reconciler.links.of(old).check_responsive()
        poll.below(())
    if poll.problems:
        raise ConflictError(f"The upstream catalog is not empty. {describe_problems(poll.problems)}")


def check_may_detach(connection: Connection, old: Warehouse, new: Warehouse) -> None:
    if old.upstream and not new.upstream and (count := mirrors.count(connection, old)):
        raise ConflictError(
            f"The upstream catalog still owns {count} of the warehouse's tables and views. "
            "Take them over first: lakepact gateway take-over NAMESPACE"
        )


def forget_mirror(connection: Connection, access: AccessControl, warehouse: Warehouse, now: float) -> None:
    """Deletes the rows about the upstream's tables, so that the warehouse can go. The upstream is not touched."""
    records = mirrors.below(connection, warehouse, ())
    for record in records:
        tables.remove(connection, record)
    for dropped in dropped_tables.forgotten(connection, warehouse):
        dropped_tables.remove(connection, dropped.record.id, begun=True)
        records.append(dropped.record)
    for record in records:
        securable = privileges.table(warehouse.securable, record.name, record.id)
        reservations.release(connection, record.id)
        dropped_tables.delete_traces(connection, securable)
        stream_ends.mark(connection, record.uuid, now)
        access.revoke_all(connection, securable)
    reservations.release_staged(connection, warehouse)
    for namespace in reversed(namespaces.list_all(connection, warehouse)):
        securable = privileges.namespace(warehouse.securable, namespace.name)
        namespaces.remove(connection, namespace)
        policies.delete_all(connection, securable)
        tags.delete_all(connection, securable)
        access.revoke_all(connection, securable)
