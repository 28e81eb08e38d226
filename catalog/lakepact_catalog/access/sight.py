"""Which events may a principal see?"""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice

from lakepact_catalog import pins
from lakepact_catalog.access import privileges, reuses
from lakepact_catalog.access.principals import Principal
from lakepact_catalog.access.privileges import SERVER, Privilege, Target
from lakepact_catalog.catalog import Catalog
from lakepact_catalog.errors import Missing
from lakepact_contracts.names import undotted
from lakepact_contracts.tables import Json


def visible(catalog: Catalog, principal: Principal, events: Sequence[Json]) -> list[bool]:
    """An event is seen by those who may describe all that it is about. One about grants, by the owners."""
    gate = catalog.gate
    if gate.allows(principal, "own", SERVER):
        return [True] * len(events)
    named = [_needs(catalog, event) for event in events]
    moments = [
        (target, _time(event)) for event, (_, about) in zip(events, named, strict=True) for target in about
    ]
    past = iter(gate.as_of(moments))
    needs = [(privilege, list(islice(past, len(about)))) for privilege, about in named]
    held = set()
    for privilege in {privilege for privilege, _ in needs}:
        targets = list({each for needed, about in needs if needed == privilege for each in about})
        answers = gate.each(principal, privilege, targets)
        held |= {(privilege, each) for each, yes in zip(targets, answers, strict=True) if yes}
    return [all((privilege, each) in held for each in about) for privilege, about in needs]


def _time(event: Json) -> float:
    """When the names in the event meant what it is about. A run's events repeat the names from its start."""
    if run_id := event["data"].get("run_id"):
        return pins.started_at(run_id)
    return datetime.fromisoformat(event["time"]).timestamp()


def _needs(catalog: Catalog, event: Json) -> tuple[Privilege, list[Target]]:
    data = event["data"]
    privilege: Privilege = (
        "own" if event["type"].startswith(("lakepact.grant.", "lakepact.client.")) else "describe"
    )
    try:
        warehouse = catalog.warehouses.find(data.get("warehouse", "")).target
    except Missing:
        return privilege, [privileges.project(data["project"]) if data.get("project") else SERVER]
    namespace = tuple(data.get("namespace", ()))
    if inputs := data.get("inputs"):
        return privilege, [
            privileges.table(warehouse, undotted(e["table"]), e.get("table_id")) for e in inputs
        ]
    if data.get("name"):
        table = privileges.table(warehouse, (*namespace, data["name"]), data.get("table_id"))
        if event["type"].endswith(".purged"):  # it has the name from its drop, but not the time of that
            with catalog.database.read() as connection:
                table = reuses.outside_reused_namespaces(connection, table)
        return privilege, [table]
    return privilege, [privileges.namespace(warehouse, namespace)]
