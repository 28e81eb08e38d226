"""How does a table come back: as it was at some time, or after a drop? Both are commits through the pipeline."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import TypeAdapter

from lakepact_catalog import claims, pins
from lakepact_catalog.data import manifests
from lakepact_catalog.data.results import Undecided, Unreadable
from lakepact_catalog.entries import Entry
from lakepact_catalog.errors import Conflict, Invalid, Missing
from lakepact_catalog.iceberg import tables, updates
from lakepact_catalog.iceberg.files import Document
from lakepact_catalog.operations import Change, Scene, updated
from lakepact_catalog.storage import locations
from lakepact_catalog.storage.stores import NoSuchFile
from lakepact_catalog.undo import dropped, history, sweeps
from lakepact_contracts import durations
from lakepact_contracts.names import Path, dotted
from lakepact_contracts.tables import NAME_MAPPING, Json, Table

_UPDATES = TypeAdapter(list[updates.TableUpdate])


@dataclass(frozen=True, slots=True)
class Restore:
    """The schema, the layout and `main` of an earlier version. Other branches, tags and properties stay."""

    name: Path
    to: str  # a metadata file, a version number of the history, a time, or how long ago

    def propose(self, scene: Scene) -> Change:
        entry, document = scene.existing("table", self.name)
        current, old = document.table, self._earlier(scene, entry, document)
        if old.uuid != current.uuid:
            raise Invalid(f"That version is of another table than {dotted(entry.name)} is now")
        base, asked = dict(current.metadata), list[Json]()
        for collection, key, pointer, action in (
            ("schemas", "schema-id", "current-schema-id", "set-current-schema"),
            ("partition-specs", "spec-id", "default-spec-id", "set-default-spec"),
            ("sort-orders", "order-id", "default-sort-order-id", "set-default-sort-order"),
        ):
            present = {each[key]: each for each in base[collection]}
            if any(
                present.get(each[key], each) != each
                for each in old.metadata[collection]
                if collection != "schemas" or each is old.schema
            ):
                raise Conflict(f"The ids of that version's {collection} have since been given to others")
            if lost := [each for each in old.metadata[collection] if each[key] not in present]:
                base[collection] = [*base[collection], *lost]
            asked.append(
                {"action": action, "sort-order-id" if key == "order-id" else key: old.metadata[pointer]}
            )
        if old.main is None:
            asked.append({"action": "remove-snapshot-ref", "ref-name": "main"})
        else:
            main = {**base["refs"].get("main", {"type": "branch"}), "snapshot-id": old.main["snapshot-id"]}
            asked.append({"action": "set-snapshot-ref", "ref-name": "main", **main})
            if current.snapshot(old.main["snapshot-id"]) is None:
                with scene.database.read() as connection:
                    sweeps.check_none(connection, entry, scene.now)
                base["snapshots"] = sorted(
                    [*base["snapshots"], old.main], key=lambda each: each["timestamp-ms"]
                )
            check_files(scene, entry, old)
        if NAME_MAPPING in old.properties:
            asked.append(
                {"action": "set-properties", "updates": {NAME_MAPPING: old.properties[NAME_MAPPING]}}
            )
        result = tables.updated(base, document.location, _UPDATES.validate_python(asked), scene.now_ms)
        change = updated(entry, document, current if result is base else Table(result))
        # No file that `main` holds is newer than its schema. Another branch's might be.
        others = (name for name, ref in result["refs"].items() if ref["type"] == "branch" and name != "main")
        change.replaces, change.deed = not any(others), "restored"
        return change

    def _earlier(self, scene: Scene, entry: Entry, current: Document) -> Table:
        file = self.to if "/" in self.to else self._file(scene, entry, current)
        with scene.database.read() as connection:
            own = claims.covers(claims.held(connection, entry.id), file)
        if not own:
            raise Invalid(f"{file} is not a file of {dotted(entry.name)}")
        try:
            document = Document.read(file, scene.warehouse.store.read(file))
        except NoSuchFile:
            raise Conflict(f"That version cannot be restored: its metadata file {file} is gone") from None
        document.check(is_view=False)
        return document.table

    def _file(self, scene: Scene, entry: Entry, current: Document) -> str:
        rows, logged = history.history, []
        if self.to.isascii() and self.to.isdecimal() and len(self.to) < 8:
            wanted = rows.c.version == int(self.to)
        else:
            wanted = rows.c.at <= (moment := _moment(self.to, scene.now))
            # A table that was imported has versions from before its history here.
            logged = [e for e in current.table.metadata["metadata-log"] if e["timestamp-ms"] <= moment * 1000]
        with scene.database.read() as connection:
            found = history.listed(connection, entry.id, None, 1, wanted)
        if not (found or logged):
            raise Missing("Version", f"{self.to}. See: lakepact table history")
        return found[0].metadata_location if found else str(logged[-1]["metadata-file"])


@dataclass(frozen=True, slots=True)
class Undrop:
    name: Path  # what it is to be called
    gone: dropped.Dropped

    def propose(self, scene: Scene) -> Change:
        entry, warehouse = self.gone.entry, scene.warehouse
        with scene.database.read() as connection:
            (target,) = dropped.targets(connection, warehouse, [self.gone])
        scene.gate.require(scene.caller.principal, "own", target)
        name, _, _ = scene.vacancy(entry.kind, self.name)
        with scene.database.read() as connection:
            if not dropped.among(connection, [entry.id]):
                raise Conflict(f"{dotted(entry.name)} has just been purged, or brought back")
        change = Change(
            "created",
            entry.kind,
            name,
            asset=entry.asset,
            revives=replace(entry, name=name),
            deed="undropped",
        )
        if not entry.asset:
            try:
                change.document = Document.read(
                    entry.metadata_location, warehouse.store.read(entry.metadata_location)
                )
            except NoSuchFile:
                raise Conflict(
                    f"It cannot be brought back: its metadata file {entry.metadata_location} is gone"
                ) from None
            change.after = change.document.table
            check_files(scene, entry, change.after)
            if unpinned := _without_ended_pins(scene, change.document):
                change.after = unpinned
                change.document = None
        return change


def _without_ended_pins(scene: Scene, document: Document) -> Table | None:
    """A run that is released while a table is dropped cannot take its tag away. None if there is no such tag."""
    metadata = document.table.metadata
    tags = {name for name in metadata.get("refs", {}) if name.startswith(pins.PIN_PREFIX)}
    with scene.database.read() as connection:
        ended = tags - pins.holding(connection, scene.warehouse, tags)
    if not ended:
        return None
    asked = _UPDATES.validate_python([{"action": "remove-snapshot-ref", "ref-name": tag} for tag in ended])
    return Table(tables.updated(metadata, document.location, asked, scene.now_ms))


def check_files(scene: Scene, entry: Entry, table: Table) -> None:
    """Those of `main`. One listing of the table's folders serves for all that lie in them."""
    if table.is_view or table.main is None:
        return
    store, reader = scene.warehouse.store, scene.entries.files(scene.warehouse, entry.id)
    with scene.database.read() as connection:
        folders = claims.held(connection, entry.id)
    present = {each.location for folder in folders for each in store.list(folder)}
    try:
        for manifest in manifests.listed(reader, table.main):
            for path in manifests.paths(reader, manifest):
                if locations.resolved(path) not in present:
                    reader.open(path).close()
    except NoSuchFile as error:
        raise Conflict(f"That version cannot be restored: its file {error} is gone") from None
    except (Unreadable, Undecided) as error:
        raise Conflict(f"That version's files cannot be checked: {error}") from None


def _moment(text: str, now: float) -> float:
    try:
        given = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        try:
            return now - durations.seconds(text.removesuffix("ago").strip())
        except ValueError:
            forms = "a metadata file, a version number, a time like 2026-03-01T12:00:00Z, or an age like 2h"
            raise Invalid(f"{text[:200]!r} is not {forms}") from None
