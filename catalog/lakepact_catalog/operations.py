"""What can be asked of a table or a view? Each operation proposes a change, and does nothing else."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from lakepact_catalog import entries, pins
from lakepact_catalog.access import privileges
from lakepact_catalog.access.gate import Gate
from lakepact_catalog.access.privileges import Privilege
from lakepact_catalog.callers import Caller
from lakepact_catalog.entries import Entries, Entry, Kind
from lakepact_catalog.errors import Conflict, Exists, Forbidden, Invalid, Missing
from lakepact_catalog.iceberg import requests, requirements, tables, updates, views
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.identifiers import plain
from lakepact_catalog.namespaces import Namespace, Namespaces
from lakepact_catalog.pins import PIN_PREFIX
from lakepact_catalog.storage import locations
from lakepact_catalog.storage.stores import NoSuchFile
from lakepact_catalog.undo import sweeps
from lakepact_catalog.warehouses import Warehouse
from lakepact_contracts.names import Path
from lakepact_contracts.tables import Json, Table
from lakepact_events.database import Database


@dataclass(slots=True)
class Change:
    verb: Literal["created", "updated", "renamed", "dropped", "unchanged"]
    kind: Kind
    name: Path
    entry: Entry | None = None
    before: Table | None = None  # a drop does without, so that a table with a lost file can still go
    after: Table | None = None
    document: Document | None = None  # the file that the result is in, once there is one
    renamed_to: Path | None = None
    registered: bool = False
    replaces: bool = False
    purge: bool = False
    folders: set[str] = field(default_factory=set)  # those that it claims anew
    evicts: list[str] = field(default_factory=list)  # dropped tables that held those folders
    unregisters: bool = False
    asset: Json | None = None  # what a generic table or a volume becomes
    revives: Entry | None = None
    deed: str = ""  # what it is called, where the verb says too little
    entry_id: str = ""

    def __post_init__(self) -> None:
        known = self.entry or self.revives
        self.entry_id = known.id if known else str(uuid.uuid4())

    @property
    def uuid(self) -> str:
        known = self.after or self.entry
        return known.uuid if known else self.entry_id

    @property
    def version(self) -> int:
        known = self.entry or self.revives
        return known.version + (self.verb in ("updated", "created")) if known else 0

    @property
    def location(self) -> str:
        """Of its metadata file, or of an asset's folder."""
        if self.document:
            return self.document.location
        return str(self.entry.metadata_location if self.entry else (self.asset or {})["location"])


@dataclass(frozen=True, slots=True)
class Scene:
    """What an operation may look at. It finds a table only through a check of the caller's privileges."""

    caller: Caller
    database: Database
    gate: Gate
    warehouse: Warehouse
    entries: Entries
    namespaces: Namespaces
    now: float

    @property
    def now_ms(self) -> int:
        return int(self.now * 1000)

    def entry(self, kind: str, name: Path, privilege: Privilege) -> Entry:
        found = self.entries.lookup(self.warehouse, name)
        return self.gate.admit(self.caller.principal, privilege, self.warehouse, name, found, kind)

    def home(self, name: Path) -> Namespace:
        """The namespace that a new name is in."""
        self.gate.require(
            self.caller.principal, "create", privileges.namespace(self.warehouse.target, name[:-1])
        )
        return self.namespaces.load(self.warehouse, name[:-1])

    def existing(self, kind: Kind, name: Path, privilege: Privilege = "write") -> tuple[Entry, Document]:
        entry = self.entry(kind, name, privilege)
        return entry, self.entries.document(self.warehouse, entry)

    def vacancy(self, kind: Kind, name: Path) -> tuple[Path, uuid.UUID, str]:
        """For a new table: its name with the namespace spelled as stored, a UUID and a folder."""
        namespace = self.home(name)
        if taken := self.entries.lookup(self.warehouse, name):
            clash = "already exists" if taken.kind == kind else "with same name already exists"
            raise Exists(f"{taken.kind.title()} {clash}: {plain(name)}")
        new = uuid.uuid4()
        return (
            (*namespace.name, name[-1]),
            new,
            f"{namespace.folder(self.warehouse)}/{locations.slug(name[-1])}-{new}",
        )


@dataclass(frozen=True, slots=True)
class Create:
    name: Path
    request: requests.CreateTable | requests.CreateView

    def propose(self, scene: Scene) -> Change:
        kind: Kind = "table" if isinstance(self.request, requests.CreateTable) else "view"
        name, new, folder = scene.vacancy(kind, self.name)
        if isinstance(self.request, requests.CreateTable):
            metadata = tables.created(self.request, new, folder, scene.now_ms)
        else:
            metadata = views.created(self.request, new, folder, scene.now_ms)
        return Change("created", kind, name, after=Table(metadata))


@dataclass(frozen=True, slots=True)
class UpdateTable:
    name: Path
    request: requests.CommitTable

    def propose(self, scene: Scene) -> Change:
        if any(isinstance(each, requirements.Create) for each in self.request.requirements):
            return self._finish_staged(scene, self.request.updates)
        return self.applied(scene, *scene.existing("table", self.name))

    def applied(self, scene: Scene, entry: Entry, document: Document) -> Change:
        base, asked = document.table.metadata, self.request.updates
        requirements.check(self.request.requirements, base)
        metadata = tables.updated(base, document.location, asked, scene.now_ms)
        _keep_pins(scene, entry, base, metadata)
        change = updated(entry, document, Table(metadata))
        change.replaces = tables.replaces(asked, base, metadata)
        return change

    def _finish_staged(self, scene: Scene, asked: Sequence[updates.TableUpdate]) -> Change:
        if not all(isinstance(each, requirements.Create) for each in self.request.requirements):
            raise Invalid("Invalid create requirements: assert-create cannot be joined by others")
        scene.home(self.name)
        if (taken := scene.entries.lookup(scene.warehouse, self.name)) and taken.kind == "table":
            raise Conflict(f"Requirement failed: table already exists: {plain(self.name)}")
        name, new, folder = scene.vacancy("table", self.name)
        versions = (each.format_version for each in asked if isinstance(each, updates.UpgradeFormatVersion))
        start = tables.empty(next(versions, tables.DEFAULT_FORMAT), str(new), folder)
        return Change("created", "table", name, after=Table(tables.updated(start, None, asked, scene.now_ms)))


@dataclass(frozen=True, slots=True)
class UpdateView:
    name: Path
    request: requests.CommitView

    def propose(self, scene: Scene) -> Change:
        entry, document = scene.existing("view", self.name)
        base = document.table.metadata
        requirements.check(self.request.requirements or (), base)
        return updated(entry, document, Table(views.updated(base, self.request.updates, scene.now_ms)))


@dataclass(frozen=True, slots=True)
class Register:
    name: Path
    kind: Kind
    file: str
    overwrite: bool = False

    def propose(self, scene: Scene) -> Change:
        scene.gate.require(scene.caller.principal, "own", scene.warehouse.target)  # it reads any file there
        entry = scene.entries.lookup(scene.warehouse, self.name)
        if not (self.overwrite and entry and entry.kind == self.kind):
            name, _, _ = scene.vacancy(self.kind, self.name)
            document = self.read(scene.warehouse)
            return Change(
                "created",
                self.kind,
                name,
                None,
                None,
                document.table,
                document,
                registered=True,
                deed="registered",
            )
        current = scene.entries.document(scene.warehouse, entry)
        if self.file == entry.metadata_location:
            return updated(entry, current, current.table)
        with scene.database.read() as connection:
            sweeps.check_none(connection, entry, scene.now)
        document = self.read(scene.warehouse)
        _keep_pins(scene, entry, current.table.metadata, document.table.metadata)
        return Change(
            "updated",
            self.kind,
            entry.name,
            entry,
            current.table,
            document.table,
            document,
            registered=True,
            deed="registered",
        )

    def read(self, warehouse: Warehouse) -> Document:
        try:
            document = Document.read(self.file, warehouse.store.read(self.file))
        except NoSuchFile:
            raise Invalid(f"There is no metadata file at {self.file}") from None
        document.check(is_view=self.kind == "view")
        return document


@dataclass(frozen=True, slots=True)
class Rename:
    name: Path
    kind: Kind
    to: Path

    def propose(self, scene: Scene) -> Change:
        namespace = scene.home(self.to)
        entry = scene.entry(self.kind, self.name, "own")
        taken, target = scene.entries.lookup(scene.warehouse, self.to), (*namespace.name, self.to[-1])
        if taken and (taken.id != entry.id or target == entry.name):
            raise Exists(
                f"Cannot rename {plain(self.name)} to {plain(self.to)}. {taken.kind.title()} already exists"
            )
        if entry.asset:
            return Change("renamed", self.kind, entry.name, entry, renamed_to=target, asset=entry.asset)
        document = scene.entries.document(scene.warehouse, entry)
        return Change(
            "renamed", self.kind, entry.name, entry, document.table, document.table, document, target
        )


@dataclass(frozen=True, slots=True)
class Drop:
    name: Path
    kind: Kind
    purge: bool = False
    unregister: bool = False

    def propose(self, scene: Scene) -> Change:
        entry = scene.entry(self.kind, self.name, "own")
        last = scene.entries.document(scene.warehouse, entry) if self.unregister else None
        return Change(
            "dropped",
            self.kind,
            entry.name,
            entry,
            document=last,
            purge=self.purge,
            unregisters=self.unregister,
        )


@dataclass(frozen=True, slots=True)
class Pin:
    """Tag the snapshot at `main`, or take the tag away. Every engine's expiry spares a tagged snapshot."""

    name: Path
    run_id: str
    release: bool = False
    branch: str = "main"

    def propose(self, scene: Scene) -> Change:
        entry = scene.entry("", self.name, "read")
        if entry.asset:  # only its version is noted
            return Change("unchanged", entry.kind, entry.name, entry, asset=entry.asset)
        document = scene.entries.document(scene.warehouse, entries.expect(entry, "table", self.name))
        main, tag = document.table.metadata["refs"].get(self.branch), {"ref-name": PIN_PREFIX + self.run_id}
        if main is None and self.branch != "main":
            raise Missing("Branch", f"{self.branch} of {plain(entry.name)}")
        asked: list[updates.TableUpdate] = []
        if self.release:
            asked.append(updates.RemoveSnapshotRef.model_validate({"action": "remove-snapshot-ref", **tag}))
        elif main:
            ref = {"action": "set-snapshot-ref", "type": "tag", "snapshot-id": main["snapshot-id"]}
            asked.append(updates.SetSnapshotRef.model_validate(ref | tag))
        metadata = tables.updated(document.table.metadata, document.location, asked, scene.now_ms)
        change = updated(entry, document, Table(metadata))
        change.deed = "pinned"
        return change


@dataclass(frozen=True, slots=True)
class Amend:
    """A commit of the catalog's own, whose updates are worked out from the table as it is at that moment."""

    name: Path
    entry_id: str
    updates: Callable[[Table], list[Json]]
    deed: str

    def propose(self, scene: Scene) -> Change:
        entry, document = scene.existing("table", self.name)
        if entry.id != self.entry_id:
            raise Conflict(f"{plain(self.name)} is now another table")
        request = requests.CommitTable.model_validate({"updates": self.updates(document.table)})
        change = UpdateTable(self.name, request).applied(scene, entry, document)
        change.deed = self.deed
        return change


class Operation(Protocol):
    @property
    def name(self) -> Path: ...

    def propose(self, scene: Scene) -> Change: ...


def _keep_pins(scene: Scene, entry: Entry, before: Json, after: Json) -> None:
    refs = before.get("refs", {})
    touched = [name for name in refs if name.startswith(PIN_PREFIX) and after["refs"].get(name) != refs[name]]
    if touched:
        with scene.database.read() as connection:
            holding = pins.holding(connection, scene.warehouse, touched)
        if holding:
            tag = min(holding)
            run = tag.removeprefix(PIN_PREFIX)
            pinned = f"Snapshot {refs[tag]['snapshot-id']} of {plain(entry.name)} is pinned by run {run}."
            raise Forbidden(f"{pinned} To let it go: lakepact run release {run}")
    if any(
        name.startswith(PIN_PREFIX) for name in after.get("refs", {}).keys() - before.get("refs", {}).keys()
    ):
        raise Invalid(f"Only runs make tags that start with {PIN_PREFIX}")


def updated(entry: Entry, current: Document, after: Table) -> Change:
    if after.metadata is current.table.metadata:
        return Change("unchanged", entry.kind, entry.name, entry, current.table, current.table, current)
    return Change("updated", entry.kind, entry.name, entry, current.table, after)
