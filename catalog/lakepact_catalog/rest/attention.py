"""The routes for what needs looking at: notices, breaches and refusals. And for a preview of a table."""

from datetime import datetime
from itertools import compress
from typing import Any

from pydantic import Field

from lakepact_catalog.access import privileges, sight
from lakepact_catalog.data import previews
from lakepact_catalog.errors import Hidden, Missing
from lakepact_catalog.registry import agreements, checks, refusals
from lakepact_catalog.registry.rights import Rights
from lakepact_catalog.rest.contract_views import ContractView
from lakepact_catalog.rest.routing import Call, Routes
from lakepact_catalog.rest.shapes import IN_WAREHOUSE, Body, Reply, when
from lakepact_contracts.names import dotted
from lakepact_events.types import RefusalData

routes = Routes(IN_WAREHOUSE)


class Refusal(Reply):
    at: datetime
    table: str
    data: RefusalData


class Breached(Reply):
    table: str
    contract: str
    message: str
    at: datetime


class Attention(Reply):
    """At most 50 of each."""

    notices: list[ContractView]
    breaches: list[Breached]
    refusals: list[Refusal]


class Query(Body):
    sql: str = Field(min_length=1, max_length=20_000)


class Preview(Reply):
    columns: list[str]
    rows: list[list[str | None]]
    more: bool
    """The result has more rows than these."""
    sample: int | None
    """If the table was too large, how many of its rows the query saw."""


def _refusals(call: Call, identifier: str = "") -> list[Refusal]:
    warehouse = call.warehouse
    with call.catalog.database.read() as connection:
        rows = refusals.latest(connection, warehouse, identifier)
    events = [{"type": "", "time": when(row.at).isoformat(), "data": row.data} for row in rows]
    seen = sight.visible(call.catalog, call.principal, events)
    found: list[Any] = list(compress(rows, seen))[:50]
    return [
        Refusal(at=when(e.at), table=dotted([*e.data["namespace"], e.data["name"]]), data=e.data)
        for e in found
    ]


@routes.add("GET", "/attention")
def show_attention(call: Call) -> Attention:
    warehouse, now = call.warehouse, call.catalog.now()
    with call.catalog.database.read() as connection:
        running, broken = (
            agreements.under_notice(connection, warehouse, now),
            checks.breached(connection, warehouse),
        )
    rights = Rights(call.catalog.database, call.gate, call.principal, warehouse)
    seen = call.gate.each(
        call.principal,
        "describe",
        [privileges.table(warehouse.target, tuple(e.name), e.entry_id) for e in broken],
    )
    return Attention(
        notices=[ContractView.of(each.agreement, now) for each in running if rights.sees(each.agreement)][
            :50
        ],
        breaches=[
            Breached(
                table=dotted(e.name),
                contract=e.finding["contract"],
                message=e.finding["message"],
                at=when(e.at),
            )
            for e in compress(broken, seen)
        ][:50],
        refusals=_refusals(call),
    )


@routes.add("GET", "/refusals/{id}")
def show_refusal(call: Call) -> Refusal:
    for each in _refusals(call, call.part("id")) if call.part("id").isalnum() else ():
        return each
    if call.gate.allows(call.principal, "describe", call.warehouse.target):
        raise Missing("Refusal", call.part("id")[:100])
    raise Hidden(
        "Refusal",
        call.part("id")[:100],
        f". It is over a month old, or {call.caller.actor} lacks 'describe' on its table.",
    )


@routes.add("POST", "/tables/{table}/preview")
def preview_table(call: Call, body: Query) -> Preview:
    """One SELECT in DuckDB's dialect, over this table alone, which it calls `t` or by its name."""
    entry, catalog = call.entry("read", kind="table"), call.catalog
    table = catalog.entries.document(call.warehouse, entry).table
    call.count(entry.id, "loads")
    evidence = catalog.auditor.evidence(
        catalog.entries.files(call.warehouse, entry.id), table, previews.budget()
    )
    return Preview(**previews.run(evidence, entry.name, body.sql))
