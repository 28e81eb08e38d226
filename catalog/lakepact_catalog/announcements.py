"""Which event does a commit give, and which does a refusal?"""

import secrets

from lakepact_catalog import differences
from lakepact_catalog.callers import Caller
from lakepact_catalog.errors import Refused
from lakepact_catalog.links import Links
from lakepact_catalog.operations import Scene
from lakepact_catalog.registry import refusals, subjects
from lakepact_catalog.undo import history
from lakepact_catalog.verdicts import Verdict
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import dotted
from lakepact_contracts.refusals import explain
from lakepact_events.log import Recording
from lakepact_events.types import Change, CommitData, RefusalData


def announce(
    recording: Recording, caller: Caller, warehouse: Warehouse, verdict: Verdict, now: float
) -> None:
    change = verdict.change
    if change.verb == "unchanged":
        return
    # An undrop changes nothing within the table. Its snapshots were announced when they were written.
    changes = differences.between(change.before, change.after) if change.after and not change.revives else []
    if change.asset and change.entry and change.entry.asset and change.verb == "updated":
        versions = {"old": change.entry.asset["version"], "new": change.asset["version"]}
        changes = [
            Change(kind="version-announced", branch="main", rows_added=change.asset["rows"], **versions)
        ]
    history.record(recording.connection, caller.actor, change, changes, now)
    data = CommitData(
        **subjects.about(warehouse, change.name, caller, change.entry_id),
        table_uuid=change.uuid,
        metadata_location=None if change.verb == "dropped" else change.location,
        previous_metadata_location=change.entry.metadata_location if change.entry else None,
        changes=changes,
        deed=change.deed or None,
        renamed_to=dotted(change.renamed_to) if change.renamed_to else None,
        registered=change.registered or None,
        purged=change.purge if change.verb == "dropped" else None,
        advisories=subjects.violations(verdict.advisories),
        unchecked=sorted(verdict.unchecked),
    )
    recording.emit(f"{change.kind}.{change.verb}", change.uuid, dotted(change.name), data)


def refuse(recording: Recording, scene: Scene, links: Links, verdicts: list[Verdict]) -> Refused:
    warehouse, pages = scene.warehouse, []
    for verdict in (each for each in verdicts if each.breaches):
        change, identifier = verdict.change, secrets.token_hex(8)
        name, entry = change.name, change.entry
        tried = differences.between(change.before, change.after) if change.after else []
        deed = (
            []
            if change.verb == "updated"
            else [Change(kind=f"{change.kind}-{change.verb}", new=dotted(change.renamed_to or ()) or None)]
        )
        data = RefusalData(
            **subjects.about(warehouse, name, scene.caller, entry.id if entry else None),
            table_uuid=entry.uuid if entry else None,
            message=explain(verdict.breaches),
            violations=subjects.violations(verdict.breaches),
            signers=sorted({signer for breach in verdict.breaches for signer in breach.agreement.signers}),
            changes=[*deed, *tried][: history.MAX_CHANGES],
            about_data=any(breach.about_data for breach in verdict.breaches),
            refusal_id=identifier,
            link=links.to("refusal", warehouse.name, id=identifier),
        )
        refusals.add(recording.connection, warehouse, data, scene.now)
        recording.emit("commit.refused", subjects.key(warehouse, name, entry), dotted(name), data)
        pages.append(data.link)
    return refusal(verdicts, pages[0])


def refusal(verdicts: list[Verdict], link: str | None = None) -> Refused:
    breaches = [breach for verdict in verdicts for breach in verdict.breaches]
    message = explain(breaches) + (f"\nDetails: {link}" if link else "")
    return Refused(message, [each.model_dump() for each in subjects.violations(breaches)])
