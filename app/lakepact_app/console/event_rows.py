"""Picks the main fact of an event, and the page that says more about it."""

from dataclasses import dataclass

from lakepact_common.console_urls import page_path
from lakepact_common.json_types import Json
from lakepact_common.names import format_name
from lakepact_events import types
from lakepact_events.types import Event

_GONE = ("dropped", "purged")


@dataclass(frozen=True, slots=True)
class EventRow:
    event: Event
    type: str
    fact: str
    changes: list[Json]
    link: str | None


def of(body: Json) -> EventRow:
    event = Event.parse(body)
    changes = body["data"]["changes"] if isinstance(event.data, types.CommitData) else []
    return EventRow(event, event.type.removeprefix("lakepact."), _fact(event), changes, _link(event))


def _fact(event: Event) -> str:
    data = event.data
    match data:
        case types.CommitData():
            renamed = data.renamed_to and f"Renamed to {data.renamed_to}"
            direct = "Written straight to the upstream catalog" if data.direct else None
            return _sentences(renamed, data.deed and data.deed.capitalize(), direct, data.reason)
        case types.RefusalData():
            return data.message.partition("\n")[0]
        case types.SloData():
            return data.message or data.promise
        case types.QuarantineData():
            return f"Rows set aside: {data.rows_quarantined:,}. Rows committed: {data.rows_committed:,}."
        case types.RebuildData():
            return _sentences(f"By {data.rebuilt_by}, until {data.deadline:%Y-%m-%d %H:%M} UTC", data.warning)
        case types.ContractData():
            return _contract_fact(data)
        case types.RunData():
            origin = data.trigger and f"Trigger {data.trigger}"
            return _sentences(f"Run {data.run_id}: {data.status}", origin, data.reason)
    return _setting_fact(event)


def _contract_fact(data: types.ContractData) -> str:
    consumer = data.consumer and f"Consumer {data.consumer}"
    if consumer and data.columns:
        consumer += f", for {', '.join(data.columns)}"
    deadline = None
    if data.deadline and data.stage == "deprecated" and not consumer:
        outcome = f"Version {data.next_version} takes effect" if data.next_version else "It ends"
        deadline = f"{outcome} by {data.deadline:%Y-%m-%d %H:%M} UTC"
    return _sentences(
        f"Contract {data.contract} {data.version}",
        consumer,
        deadline,
        data.violations[0].message if data.violations else None,
        data.reason,
    )


def _setting_fact(event: Event) -> str:
    data = event.data
    match data:
        case types.GrantData():
            verb = "gets" if event.type.endswith(".added") else "loses"
            return f"{data.to} {verb} {data.privilege} on this {data.on}."
        case types.PolicyData():
            return f"{data.policy} is {'off' if data.value in (None, False) else _setting(data.value)}."
        case types.TagData():
            return _sentences(
                _listed("Added", data.added), _listed("Removed", data.removed), data.field and "On a column"
            )
        case types.PropertiesData():
            taken_over = "Taken over from the upstream catalog" if data.taken_over else None
            return _sentences(_listed("Set", data.updated), _listed("Removed", data.removed), taken_over)
        case types.WarehouseData():
            return data.location or ""
    return ""


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return "on" + "".join(f", {key} {_setting(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " and ".join(map(str, value))
    return "on" if value is True else str(value)


def _link(event: Event) -> str | None:
    data = event.data
    match data:
        case types.RefusalData() if data.refusal_id:
            return page_path("refusal", data.warehouse, id=data.refusal_id)
        case types.ContractData() | types.SloData():
            return page_path("contract", data.warehouse, id=data.contract)
        case types.RunData():
            return page_path("run", data.warehouse, id=data.run_id)
        case types.QuarantineData():
            return page_path("table", data.warehouse, name=event.subject, tab="failing")
    if data.name and data.warehouse and not event.type.endswith(_GONE):
        name = getattr(data, "renamed_to", None) or format_name((*data.namespace, data.name))
        return page_path("table", data.warehouse, name=name)
    return None


def _listed(verb: str, items: list[str]) -> str | None:
    return f"{verb} {', '.join(items)}" if items else None


def _sentences(*parts: str | None) -> str:
    return " ".join(f"{part.removesuffix('.')}." for part in parts if part)
