"""Decides which events a principal may see."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import compress, islice

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import privileges
from lakepact_catalog.model.principals import Principal
from lakepact_catalog.model.privileges import SERVER, Privilege, Securable
from lakepact_catalog.store import name_reuses, pins
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.db.engine import Database
from lakepact_common.errors import NotFoundError
from lakepact_common.json_types import Json
from lakepact_common.names import parse_name


@dataclass(frozen=True)
class EventVisibility:
    database: Database
    access: AccessControl
    warehouses: WarehouseStore

    def can_see(self, principal: Principal, events: Sequence[Json]) -> list[bool]:
        """Seeing an event requires `describe` on everything that it is about. Events about access require `own`."""
        if self.access.covers(principal, "own", SERVER):
            return [True] * len(events)
        subjects = [self._securables(event) for event in events]
        moments = [
            (securable, _time(event))
            for event, about in zip(events, subjects, strict=True)
            for securable in about
        ]
        as_they_were = iter(self.access.as_of(moments))
        needs = [
            (_privilege(event), list(islice(as_they_were, len(about))))
            for event, about in zip(events, subjects, strict=True)
        ]
        allowed = set()
        for privilege in {privilege for privilege, _ in needs}:
            securables = list(
                {securable for needed, about in needs if needed == privilege for securable in about}
            )
            answers = self.access.allows_each(principal, privilege, securables)
            allowed |= {(privilege, securable) for securable in compress(securables, answers)}
        return [all((privilege, securable) in allowed for securable in about) for privilege, about in needs]

    def holder_can_see(self, holder: str, event: Json) -> bool:
        """Decides for the holder of a subscription or a signature. An empty holder sees everything."""
        return not holder or self.can_see(self.access.last_known_principal(holder), [event])[0]

    def _securables(self, event: Json) -> list[Securable]:
        data = event["data"]
        try:
            warehouse = self.warehouses.find(data.get("warehouse", "")).securable
        except NotFoundError:
            return [privileges.project(data["project"]) if data.get("project") else SERVER]
        if inputs := data.get("inputs"):
            return [
                privileges.table(warehouse, parse_name(pin["table"]), pin.get("table_id")) for pin in inputs
            ]
        namespace = tuple(data.get("namespace", ()))
        if not data.get("name"):
            return [privileges.namespace(warehouse, namespace)]
        table = privileges.table(warehouse, (*namespace, data["name"]), data.get("table_id"))
        if event["type"].endswith(".purged"):
            # The event has the name that the table had when it was dropped, but not the time of the drop.
            with self.database.read() as connection:
                table = name_reuses.outside_reused_namespaces(connection, table)
        return [table]


def _privilege(event: Json) -> Privilege:
    return (
        "own"
        if event["type"].startswith(("lakepact.grant.", "lakepact.client.", "lakepact.share."))
        else "describe"
    )


def _time(event: Json) -> float:
    """Returns the time at which the event's names applied. A run's events repeat the names from its start."""
    if run_id := event["data"].get("run_id"):
        return pins.started_at(run_id)
    return datetime.fromisoformat(event["time"]).timestamp()
