"""Recognizes a commit that only appends to `main`, and decides whether it may go on top of a newer head."""

from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import TypeGuard

from lakepact_common.json_types import Json
from lakepact_iceberg.metadata import requirements, updates
from lakepact_iceberg.metadata.requests import CommitTableRequest
from lakepact_iceberg.metadata.streaming_jobs import jobs_of
from lakepact_iceberg.metadata.summaries import ENGINE_NAME, TOTAL_FIELDS
from lakepact_iceberg.metadata.table import Table, summary_count


class NotRebasedError(Exception):
    """Its message completes "The append was not rebased, because"."""


@dataclass(frozen=True, slots=True, eq=False)
class Append:
    request: CommitTableRequest
    snapshot: Json

    @classmethod
    def of(cls, request: CommitTableRequest) -> "Append | None":
        """Returns None unless the commit adds one append to `main`, and does nothing else.

        It must require `main` to be at the snapshot's parent, which a commit that replaces the table does not.
        """
        match request.updates:
            case [updates.AddSnapshot(snapshot=added), updates.SetSnapshotRef(ref_name="main") as ref]:
                expected = {item.snapshot_id for item in request.requirements if _is_about_main(item)}
                if (
                    (added.summary or {}).get("operation") == "append"
                    and (ref.type, ref.snapshot_id) == ("branch", added.snapshot_id)
                    and expected == {added.parent_snapshot_id}
                    and None not in (added.manifest_list, added.sequence_number)
                    and not any(isinstance(item, requirements.AssertCreate) for item in request.requirements)
                ):
                    return cls(request, added.document())
        return None

    @property
    def parent_id(self) -> int | None:
        return self.snapshot.get("parent-snapshot-id")

    @property
    def other_requirements(self) -> list[requirements.Requirement]:
        return [item for item in self.request.requirements if not _is_about_main(item)]

    def is_stale(self, table: Table) -> bool:
        """A commit to another branch makes it stale too, by taking its sequence number or its row ids."""
        metadata = table.metadata
        next_row_id = metadata.get("next-row-id", 0)
        return bool(
            table.main_id != self.parent_id
            or self.snapshot["sequence-number"] <= metadata.get("last-sequence-number", -1)
            or self.snapshot.get("first-row-id", next_row_id) < next_row_id
        )

    def check_rebase(self, table: Table) -> None:
        """Raises NotRebasedError if the writer must see what has happened to the table before it appends."""
        snapshot = self.snapshot
        if table.format_version < 2:
            raise NotRebasedError("the table has format version 1")
        if table.format_version >= 3 and "first-row-id" not in snapshot:
            raise NotRebasedError("it has no row ids")
        if table.snapshot(snapshot["snapshot-id"]):
            raise NotRebasedError("the table has its snapshot already")
        if "source-snapshot-id" in snapshot["summary"]:
            raise NotRebasedError("it publishes a staged snapshot, which may have been published since")
        if snapshot.get("schema-id") not in (None, table.schema["schema-id"]):
            raise NotRebasedError("the schema has changed")
        jobs = set(jobs_of(snapshot))
        for later in self._snapshots_since(table):
            summary = later.get("summary") or {}
            # Lakepact's own rewrites have been verified to keep the rows, and a busy table needs them often.
            if summary.get("operation") == "replace" and summary.get("engine-name") != ENGINE_NAME:
                raise NotRebasedError(f"snapshot {later['snapshot-id']} has replaced files")
            if not jobs.isdisjoint(jobs_of(later)):
                raise NotRebasedError(f"snapshot {later['snapshot-id']} is from the same streaming job")

    def on_top_of(self, table: Table, manifest_list: str, row_ids: int, now_ms: int) -> CommitTableRequest:
        """Returns the commit as its writer would have made it from `table`. It takes `row_ids` row ids."""
        head = table.main
        snapshot = self.snapshot | {
            "parent-snapshot-id": table.main_id,
            "sequence-number": next_sequence_number(table),
            "timestamp-ms": max(now_ms, head["timestamp-ms"] + 1) if head else now_ms,
            "manifest-list": manifest_list,
            "summary": self._summary(table),
        }
        if table.format_version >= 3:
            snapshot |= {"first-row-id": table.metadata.get("next-row-id", 0), "added-rows": row_ids}
        main = table.metadata["refs"].get("main", {"type": "branch"}) | {
            "snapshot-id": snapshot["snapshot-id"]
        }
        changes = [
            updates.AddSnapshot.model_validate({"action": "add-snapshot", "snapshot": snapshot}),
            updates.SetSnapshotRef.model_validate({"action": "set-snapshot-ref", "ref-name": "main", **main}),
        ]
        return self.request.model_copy(update={"requirements": self.other_requirements, "updates": changes})

    def _snapshots_since(self, table: Table) -> list[Json]:
        """Returns what `main` has gained since the parent, if it has done nothing but move forward."""
        later = []
        reached = table.main_id
        for snapshot in table.ancestry(table.main_id):
            if reached == self.parent_id:
                break
            later.append(snapshot)
            reached = snapshot.get("parent-snapshot-id")
        logged = [entry["snapshot-id"] for entry in table.metadata["snapshot-log"]]
        if self.parent_id is not None:
            if self.parent_id not in logged or table.snapshot(self.parent_id) is None:
                raise NotRebasedError("its parent snapshot has expired, or was never the head of main")
            logged = self._after_load(table, logged[logged.index(self.parent_id) + 1 :])
        ages = {snapshot["snapshot-id"]: age for age, snapshot in enumerate(later)}
        moves = [len(later), *(ages.get(snapshot_id, len(later)) for snapshot_id in logged)]
        if reached not in (self.parent_id, None) and table.snapshot(reached) is None:
            raise NotRebasedError("the snapshots that were committed since have begun to expire")
        if reached != self.parent_id or any(new >= old for old, new in pairwise(moves)):
            raise NotRebasedError("the table has been rolled back or replaced")
        return later

    def _after_load(self, table: Table, logged: list[int]) -> list[int]:
        """Leaves out of the log the rollbacks to the parent that came before the writer loaded the table.

        A writer numbers its snapshot above all that it has seen.
        """
        if self.parent_id not in logged:
            return logged
        own = self.snapshot["sequence-number"]
        seen = {other["snapshot-id"] for other in table.snapshots if other.get("sequence-number", 0) < own}
        start = 0
        for place, snapshot_id in enumerate(takewhile(seen.__contains__, logged), 1):
            if snapshot_id == self.parent_id:
                start = place
        return logged[start:]

    def _summary(self, table: Table) -> dict[str, str]:
        """Moves each total by what `main` has gained. A total that cannot be worked out is left out."""
        parent = table.snapshot(self.parent_id)
        summary = {}
        for key, value in self.snapshot["summary"].items():
            if key not in TOTAL_FIELDS:
                summary[key] = value
            elif all(key in (other.get("summary") or {}) for other in (parent, table.main) if other):
                gained = summary_count(table.main, key) - summary_count(parent, key)
                summary[key] = str(max(0, summary_count(self.snapshot, key) + gained))
        return summary


def next_sequence_number(table: Table) -> int:
    return int(table.metadata.get("last-sequence-number", 0)) + 1


def _is_about_main(requirement: requirements.Requirement) -> TypeGuard[requirements.AssertRefSnapshotId]:
    return isinstance(requirement, requirements.AssertRefSnapshotId) and requirement.ref == "main"
