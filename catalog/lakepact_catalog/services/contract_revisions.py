"""Works out from a contract's history what became of each file that was applied."""

from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Connection

from lakepact_catalog.model.records import StoredContract
from lakepact_catalog.store import contracts
from lakepact_catalog.store.contracts import ContractHistoryRecord
from lakepact_common.names import Identifier, fold_path, quote
from lakepact_contracts.diff import same_promises
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import Contract
from lakepact_contracts.parser import parse_contract
from lakepact_contracts.version_numbers import is_same_version

RevisionStatus = Literal["in force", "waiting", "withdrawn", "superseded", "ended", "draft", "proposed"]


@dataclass(slots=True)
class Revision:
    number: int
    step: ContractHistoryRecord  # the step that brought the file
    status: RevisionStatus = "withdrawn"
    # Whether it has been in force or waiting, since the contract's id was last free.
    was_announced: bool = False

    @property
    def version(self) -> str:
        return str(self.step.facts["source_version"])


def of(steps: list[ContractHistoryRecord], state: ContractState) -> list[Revision]:
    """Returns the revisions, oldest first. `state` is as of now, and so may be ahead of the last step."""
    replay = _Replay([])
    for step in steps:
        replay.take(step)
    if state.stage == "retired":
        replay.end()
    elif replay.waiting and state.stage in ("active", "draft"):
        replay.promote(replay.waiting, "in force" if state.binding else "draft")
    return replay.revisions


def current(revisions: list[Revision]) -> Revision | None:
    """Returns the revision that the contract shows as its version."""
    for statuses in (("in force", "draft", "proposed"), ("ended",), ("withdrawn",)):
        if matches := [revision for revision in revisions if revision.status in statuses]:
            return matches[-1]
    return None


def reused_version(
    connection: Connection, stored: StoredContract, new: Contract, namespace: Identifier
) -> str | None:
    """Explains why the file may not have its version number, or returns None.

    Consumers know a contract by that number. The version in force may still be edited while nobody has signed it.
    """
    state = stored.state
    if new.status != "active" or not state.binding:
        return None
    if versions := [version for version in state.contracts if is_same_version(version.version, new.version)]:
        is_reused = bool(state.signatures) and not any(same_promises(version, new) for version in versions)
    else:
        revisions = of(contracts.read_history(connection, stored.id), state)
        used = [
            revision
            for revision in revisions
            if revision.was_announced and is_same_version(revision.version, new.version)
        ]
        earlier = used and parse_contract(contracts.source(connection, used[-1].step), namespace).contract
        is_reused = bool(earlier and not same_promises(earlier, new))
    if not is_reused:
        return None
    subject = f"Version {new.version} of contract {quote(new.id)}"
    return f"{subject} already stands for other promises. Give this file a new version."


def reread(
    connection: Connection, stored: StoredContract, new: Contract, namespace: Identifier
) -> Contract | None:
    """Returns the stored version whose file has the new one's promises, if an earlier release read it as having others."""
    for version in stored.state.contracts:
        is_like = (version.status, _table_names(version)) == (new.status, _table_names(new))
        if is_like and is_same_version(version.version, new.version) and not same_promises(version, new):
            revisions = of(contracts.read_history(connection, stored.id), stored.state)
            status = "in force" if version is stored.state.contract else "waiting"
            for revision in (item for item in revisions if item.status == status):
                parsed = parse_contract(contracts.source(connection, revision.step), namespace).contract
                if parsed and same_promises(parsed, new):
                    return version
    return None


def _table_names(contract: Contract) -> set[Identifier]:
    return {fold_path(table.name) for table in contract.tables}


def with_column_ids(
    connection: Connection, stored: StoredContract, new: Contract, namespace: Identifier
) -> Contract:
    """Returns the version in force. If an earlier release stored it without its columns' ids, its file has them."""
    in_force = stored.state.contract
    if new == in_force or not _column_ids(new) or _column_ids(in_force):
        return in_force
    revision = current(of(contracts.read_history(connection, stored.id), stored.state))
    parsed = revision and parse_contract(contracts.source(connection, revision.step), namespace).contract
    ids = _column_ids(parsed) if parsed else {}
    tables = []
    for table in in_force.tables:
        columns = (replace(column, id=ids.get((table.name, column.path), "")) for column in table.columns)
        tables.append(replace(table, columns=tuple(columns)))
    return replace(in_force, tables=tuple(tables))


def _column_ids(contract: Contract) -> dict[tuple[Identifier, Identifier], str]:
    return {
        (table.name, column.path): column.id
        for table in contract.tables
        for column in table.columns
        if column.id
    }


@dataclass(slots=True)
class _Replay:
    revisions: list[Revision]
    current: Revision | None = None
    waiting: Revision | None = None

    def take(self, step: ContractHistoryRecord) -> None:
        facts = step.facts
        new = Revision(len(self.revisions) + 1, step) if facts["source_version"] else None
        if new:
            self.revisions.append(new)
        match facts["action"]:
            case "reworded" if new:
                self._reword(new)
            case "activated" | "drafted" if revision := new or self.waiting:
                self.promote(revision, "in force" if facts["action"] == "activated" else "draft")
                if facts["stage"] != "deprecated":
                    self._wait_for(None)
            case "proposed":
                self._wait_for(new, "proposed")
            case "deprecated" if new or not facts.get("next_version"):
                self._wait_for(new)
            case "reinstated" | "rejected":
                self._wait_for(None)
            case "retired":
                self._wait_for(new or self.waiting)
                self.end()

    def promote(self, revision: Revision, status: RevisionStatus) -> None:
        if self.current:
            self.current.status = "superseded"
        if revision is self.waiting:
            self.waiting = None
        revision.status = status
        revision.was_announced |= status == "in force"
        self.current = revision

    def end(self) -> None:
        """A file that asked for the end has had its effect. A revision that was waiting has not."""
        waiting = self.waiting
        if waiting and waiting.status == "waiting" and not waiting.step.facts.get("next_version"):
            self.promote(waiting, "ended")
        self._wait_for(None)
        if self.current:
            self.current.status = "ended"
        self.current = None
        for revision in self.revisions:
            revision.was_announced = False

    def _wait_for(self, revision: Revision | None, status: RevisionStatus = "waiting") -> None:
        if self.waiting:
            self.waiting.status = "withdrawn"
        if revision:
            revision.status = status
            revision.was_announced = bool(revision.step.facts.get("next_version"))
        self.waiting = revision

    def _reword(self, new: Revision) -> None:
        is_waiting = self.waiting is not None and self.waiting.version == new.version
        if (old := self.waiting if is_waiting else self.current) is None:
            new.status = "ended"
            return
        new.status, new.was_announced = old.status, old.was_announced
        old.status = "superseded"
        if is_waiting:
            self.waiting = new
        else:
            self.current = new
