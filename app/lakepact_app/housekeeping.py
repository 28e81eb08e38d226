"""The periodic tasks of a server. They are independent, so one that fails does not hold up the others."""

from collections.abc import Callable

from sqlalchemy import Connection, select

from lakepact_app.container import Container
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.store import (
    audit_log,
    check_history,
    departed_tags,
    file_counts,
    grant_changes,
    idempotency,
    refusals,
    reservations,
    scan_plans,
    sessions,
    submitted_forms,
    table_history,
    usage,
)
from lakepact_catalog.store.tables import table_records
from lakepact_events.outbox import groups, stream_ends
from lakepact_workers import runs
from lakepact_workers.maintenance import task_log
from lakepact_workers.queue import jobs
from lakepact_workers.resources import resource_store
from lakepact_workers.runtime import inbox

INTERVAL_SECONDS = 60


def trim_events(container: Container) -> None:
    log = container.log
    while log.trim(log.clock() - container.settings.event_retention):
        pass
    now = log.clock()
    oldest_event = log.time_of_next(0) or now
    _in_batches(container, lambda connection: inbox.expire(connection, oldest_event, now))


def delete_expired_rows(container: Container) -> None:
    settings = container.settings
    now = container.log.clock()
    with container.database.write() as connection:
        for store in (
            idempotency,
            reservations,
            scan_plans,
            sessions,
            submitted_forms,
            grant_changes,
            departed_tags,
        ):
            store.expire(connection, now)
        for store in (audit_log, table_history, check_history, usage):
            store.expire(connection, now - settings.audit_retention)
        refusals.expire(connection, now - settings.refusal_retention)
        groups.expire(connection, now - settings.event_retention - settings.group_retention)
        file_counts.expire(connection, now - settings.count_retention)


def delete_finished_work(container: Container) -> None:
    settings = container.settings
    now = container.log.clock()
    _in_batches(
        container, lambda connection: jobs.expire(connection, "done", now - settings.delivery_retention)
    )
    _in_batches(container, lambda connection: jobs.expire(connection, "dead", now - settings.dead_retention))
    with container.database.write() as connection:
        task_log.expire(connection, now - settings.task_retention)
    _in_batches(container, lambda connection: runs.expire(connection, now - settings.run_retention))


def delete_ended_streams(container: Container) -> None:
    """A counter stays while a copy of its table is registered, or a trigger would compare new numbers with it."""
    now = container.log.clock()
    before = now - container.settings.event_retention - container.settings.sequence_retention
    while True:
        with container.database.read() as connection:
            if not (keys := set(stream_ends.older_than(connection, before))):
                return
            registered = select(table_records.c.uuid).where(table_records.c.uuid.in_(keys))
            in_use = {*connection.execute(registered).scalars(), *resource_store.tables_seen(connection)}
        with container.database.write() as connection:
            stream_ends.postpone(connection, keys & in_use, now)
            stream_ends.expire(connection, keys - in_use, before)


def delete_refused_rows(container: Container) -> None:
    container.refusals.delete_expired_rows()


def schedule_system_tables(container: Container) -> None:
    container.system_tables.schedule()


def purge_dropped_tables(container: Container) -> None:
    container.purger.purge_due(SYSTEM_CALLER)


def _in_batches(container: Container, delete_batch: Callable[[Connection], int]) -> None:
    """Each batch has its own transaction, so that a shortened retention does not hold up commits."""
    deleted = 1
    while deleted:
        with container.database.write() as connection:
            deleted = delete_batch(connection)


TASKS = (
    trim_events,
    delete_refused_rows,
    delete_expired_rows,
    delete_finished_work,
    delete_ended_streams,
    schedule_system_tables,
    purge_dropped_tables,
)
