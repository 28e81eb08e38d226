"""How are promises checked after a commit: all of the data, and how fresh it is?"""

from collections.abc import Iterator

from sqlalchemy import select

from lakepact_catalog import entries
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.data import queries
from lakepact_catalog.data.results import Budget, Result
from lakepact_catalog.entries import Entry
from lakepact_catalog.registry import agreements, arrivals, checks
from lakepact_catalog.registry.agreements import Held
from lakepact_catalog.registry.arrivals import Arrival
from lakepact_catalog.registry.checks import Family, Finding
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts import durations, lifecycle
from lakepact_contracts.names import Path, dotted
from lakepact_contracts.promises import TablePromises
from lakepact_contracts.refusals import moment
from lakepact_contracts.tables import Table

MAX_BYTES = 16 << 30
MAX_SECONDS = 1800


def check_data(catalog: Catalog, warehouse: Warehouse, name: Path) -> None:
    if (entry := _table(catalog, warehouse, name)) is None:
        return
    table, auditor = catalog.entries.document(warehouse, entry).table, catalog.auditor
    findings, files = {}, catalog.entries.files(warehouse, entry.id)
    for held, promises in _in_force(catalog, warehouse, entry):
        if promises.about_data and table.main:
            budget = Budget(MAX_BYTES, MAX_SECONDS)
            results = auditor.audit(files, promises, None, table, budget, verb="Having").results
            results += queries.run(auditor.evidence(files, table, budget), promises, auditor.caps)
            findings[held.id] = (held, [_finding(result, held) for result in results])
    _record(catalog, warehouse, entry, table, "data", findings)


def check_freshness(
    catalog: Catalog, warehouse: Warehouse, name: Path, changed_at: float | None, since: float
) -> tuple[float | None, float | None]:
    """Returns when the table last got new rows, and when to check it again. Either may be never.

    `changed_at` is the first of those from the last check. A table that has never had data gets its time
    from `since`.
    """
    if (entry := _table(catalog, warehouse, name)) is None:
        return None, None
    table, now = catalog.entries.document(warehouse, entry).table, catalog.now()
    arrival = Arrival(changed_at or 0, changed_at or 0)
    findings, deadlines = {}, []
    for held, promises in _in_force(catalog, warehouse, entry):
        if promises.freshness is None:
            continue
        arrival = arrivals.latest(catalog, warehouse, entry, table, arrival.certain)
        last = min(now, arrival.certain or since)
        last_possible = max(last, min(now, arrival.possible))
        promise = f"new data at least every {durations.spoken(promises.freshness)}"
        if now < last + promises.freshness:
            finding = Finding("data-late", promise, "kept")
            deadlines.append(last + promises.freshness)
        elif now < last_possible + promises.freshness:
            message = f"It cannot be told whether the commit of {moment(last_possible)} brought new rows."
            finding = Finding("data-late", promise, "unproven", message)
            deadlines.append(last_possible + promises.freshness)
        else:
            message = f"{dotted(entry.name)} has had no new data since {moment(last_possible)}."
            finding = Finding("data-late", promise, "breached", f"{message} Its contract promises {promise}.")
        findings[held.id] = (held, [finding])
    _record(catalog, warehouse, entry, table, "freshness", findings)
    # A writer's clock may be ahead, and a time to come must not hide the commits before it.
    changed_at = arrival.certain if 0 < arrival.certain <= now else changed_at
    return changed_at, min(deadlines, default=None)


def _table(catalog: Catalog, warehouse: Warehouse, name: Path) -> Entry | None:
    entry = catalog.entries.lookup(warehouse, name)
    return entry if entry and entry.kind == "table" else None


def _in_force(catalog: Catalog, warehouse: Warehouse, entry: Entry) -> Iterator[tuple[Held, TablePromises]]:
    with catalog.database.read() as connection:
        governing = agreements.governing(connection, warehouse, entry.name)
    for held in governing:
        agreement = lifecycle.settled(held.agreement, catalog.now())
        if agreement.binding and (promises := agreement.contract.table(entry.name)):
            yield held, promises


def _finding(result: Result, held: Held) -> Finding:
    violation = result.violation
    if result.kept is None:
        return Finding(violation.rule, result.promise, "unproven", violation.detail)
    told = f"{violation.deed} breaks contract {held.agreement.contract.id!r} [{violation.rule}]. {violation.detail}"
    return Finding(
        violation.rule, result.promise, "kept" if result.kept else "breached", "" if result.kept else told
    )


def _record(
    catalog: Catalog,
    warehouse: Warehouse,
    entry: Entry,
    table: Table,
    family: Family,
    findings: dict[str, tuple[Held, list[Finding]]],
) -> None:
    with catalog.log.recording() as recording:
        row = select(entries.entries.c.id).where(entries.entries.c.id == entry.id)
        if recording.connection.execute(row.with_for_update(key_share=True)).first():
            snapshot_id = table.main["snapshot-id"] if table.main else None
            checks.record(recording, warehouse, entry, family, findings, snapshot_id, catalog.now())
