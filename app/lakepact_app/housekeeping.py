"""The periodic tasks of a server. They are independent, so one that fails does not hold up the others."""

from lakepact_app.container import Container
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.store import (
    audit_log,
    check_history,
    idempotency,
    refusals,
    reservations,
    scan_plans,
    sessions,
    table_history,
    usage,
)
from lakepact_events.outbox import groups

INTERVAL_SECONDS = 60


def trim_events(container: Container) -> None:
    while container.log.trim(container.log.clock() - container.settings.event_retention):
        pass


def delete_expired_rows(container: Container) -> None:
    now = container.log.clock()
    with container.database.write() as connection:
        for store in (idempotency, reservations, scan_plans, refusals, sessions):
            store.expire(connection, now)
        for store in (audit_log, table_history, check_history, usage):
            store.expire(connection, now - container.settings.audit_retention)
        groups.expire(connection, now - container.settings.event_retention)


def delete_refused_rows(container: Container) -> None:
    container.refusals.delete_expired_rows()


def schedule_system_tables(container: Container) -> None:
    container.system_tables.schedule()


def purge_dropped_tables(container: Container) -> None:
    container.purger.purge_due(SYSTEM_CALLER)


TASKS = (trim_events, delete_refused_rows, delete_expired_rows, schedule_system_tables, purge_dropped_tables)
