"""Rebases a commit that is made alone, on a table that has opted in."""

from collections.abc import Callable, Mapping
from functools import partial

from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.pending import PendingChange, PendingCreate, PendingUpdate
from lakepact_catalog.model.records import TableRecord
from lakepact_common import threads
from lakepact_common.errors import BadRequestError, ConflictError
from lakepact_iceberg.metadata import requirements
from lakepact_iceberg.metadata.appends import Append, NotRebasedError
from lakepact_iceberg.metadata.builder import bool_property
from lakepact_iceberg.metadata.requests import CommitTableRequest
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.write.rebase import Rebaser

REBASE_PROPERTY = "lakepact.commit.rebase-appends"


def is_enabled(table: Table) -> bool:
    return bool_property(table.properties, REBASE_PROPERTY)


def check_property(change: PendingChange) -> None:
    """Refuses a new value that would silently mean false."""
    # A table that is restored or registered brings no new value.
    if isinstance(change, PendingCreate | PendingUpdate) and not change.action:
        value = change.after.properties.get(REBASE_PROPERTY, "false")
        old = change.before.properties.get(REBASE_PROPERTY) if isinstance(change, PendingUpdate) else None
        if value != old and value.lower() not in ("true", "false"):
            raise BadRequestError(f"{REBASE_PROPERTY} must be true or false, not {value[:100]!r}")


def rebaser_for(context: CommitContext, record: TableRecord, table: Table) -> Rebaser:
    reader = context.tables.file_reader(context.warehouse, record.id)
    return Rebaser(reader, context.tables.manifest_lists, record.id, table.format_version)


def up_to_date(
    context: CommitContext, record: TableRecord, table: Table, request: CommitTableRequest
) -> CommitTableRequest:
    """Returns the request itself, unless it is an append that has lost a race and may be rebased."""
    append = Append.of(request) if is_enabled(table) else None
    if append is None:
        return request
    context.turn.give_way()
    if not append.is_stale(table):
        return request
    requirements.check(append.other_requirements, table.metadata)
    rebaser = rebaser_for(context, record, table)
    try:
        rebased = rebaser.rebased(table, append, context.now_ms)
    except NotRebasedError as error:
        raise ConflictError(
            f"Requirement failed: the table has changed since the writer loaded it. "
            f"The append was not rebased, because {error}."
        ) from None
    threads.run_all(writes(context, rebased.files))
    for location in rebased.files:
        rebaser.remember(location)
    return rebased.request


def writes(context: CommitContext, files: Mapping[str, bytes]) -> list[Callable[[], None]]:
    """Returns a call that writes each file. The files are deleted again if the commit is not made."""
    context.written.extend(files)
    return [partial(context.warehouse.store.write, location, content) for location, content in files.items()]
