"""Recovers the commits that were made between two looks at a table, from the table's own log of metadata files."""

from collections.abc import Iterator

from lakepact_catalog.store.mirrors import MirrorState
from lakepact_catalog.upstream.links import parse_table
from lakepact_common.errors import BadRequestError, DamagedMetadataError
from lakepact_common.json_types import Json
from lakepact_iceberg.io.stores import FileReader, MissingFileError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table, summary_count

MAX_COMMITS = 1000  # of one table, that get an event each. Any older ones share the first event.
_NESSIE_COMMIT = "nessie.commit.id"


def follows(file: MetadataFile, location: str) -> bool:
    """Returns False if the file's log shows another commit after the one at `location`."""
    log = _log(file)
    return not log or log[-1]["metadata-file"] == location


def has_logged(file: MetadataFile, location: str) -> bool:
    return any(entry["metadata-file"] == location for entry in _log(file))


def since(store: FileReader, latest: MetadataFile, location: str, seconds: float) -> Iterator[MetadataFile]:
    """Yields the files after the one at `location`, which was written at that time. The last is `latest`."""
    entries = _entries(store, latest, location, seconds)
    paths = [entry["metadata-file"] for entry in entries]
    if location in paths:
        missed = entries[paths.index(location) + 1 :]
    else:
        missed = [entry for entry in entries if _is_after(entry, seconds)]
    yield from _readable(store, missed, latest)


def starting_at(store: FileReader, latest: MetadataFile, seconds: float) -> Iterator[MetadataFile]:
    """Yields the file that was current at that time, or else the first, and then those after it."""
    is_newer = latest.table.metadata.get("last-updated-ms", 0) > seconds * 1000
    entries = _entries(store, latest, "", seconds) if is_newer else []
    start = max((index for index, entry in enumerate(entries) if not _is_after(entry, seconds)), default=0)
    yield from _readable(store, entries[start:], latest)


def as_successor(after: Table, before: Table) -> Table:
    """Returns the table as a commit on top of `before` would have built it, which is how the checks expect it."""
    metadata = after.metadata
    if _NESSIE_COMMIT in after.properties:
        own = {key: value for key, value in after.properties.items() if not key.startswith("nessie.")}
        nessies = {key: value for key, value in before.properties.items() if key.startswith("nessie.")}
        metadata = metadata | {"properties": own | nessies}
        if after.main and before.main and after.main_id != before.main_id:  # Nessie shows only the latest
            metadata = metadata | {"snapshots": [*before.snapshots, _as_child(after.main, before.main)]}
    successor = Table(metadata)
    # A schema that is the same object is known to be unchanged.
    return successor.with_schema(before.schema) if after.schema == before.schema else successor


def _as_child(snapshot: Json, previous: Json) -> Json:
    """What the commits between the two did is unknown, so together they count as one overwrite."""
    steps = snapshot.get("sequence-number", 0) - previous.get("sequence-number", 0)
    if steps < 1:
        return snapshot
    child = snapshot | {"parent-snapshot-id": previous["snapshot-id"]}
    gained = summary_count(snapshot, "total-records") - summary_count(previous, "total-records")
    own = summary_count(snapshot, "added-records") - summary_count(snapshot, "deleted-records")
    if steps == 1 and gained == own:
        return child
    counts = {"added-records": str(max(gained, 0)), "deleted-records": str(max(-gained, 0))}
    return child | {"summary": snapshot.get("summary", {}) | counts | {"operation": "overwrite"}}


def approximate(later: Table, state: MirrorState) -> Table:
    """Stands in for a mirrored file that a direct writer has deleted. It has that file's schema and `main`."""
    schema = next(
        (item for item in later.metadata["schemas"] if item["schema-id"] == state.schema_id), later.schema
    )
    if later.is_view:
        return later.with_schema(schema)
    older = [
        snapshot
        for snapshot in later.snapshots
        if snapshot["snapshot-id"] == state.snapshot_id or not _is_after(snapshot, state.updated_at)
    ]
    earlier = Table(later.metadata | {"snapshots": older, "current-schema-id": schema["schema-id"]})
    return earlier.at(state.snapshot_id)


def _entries(store: FileReader, latest: MetadataFile, location: str, seconds: float) -> list[Json]:
    """A log holds only the last hundred files or so, and the oldest of them has the log before that."""
    entries = _log(latest)
    while 0 < len(entries) < MAX_COMMITS and _is_after(entries[0], seconds):
        if any(entry["metadata-file"] == location for entry in entries):
            break
        oldest = _read(store, entries[0]["metadata-file"])
        if oldest is None or not _log(oldest):
            break
        entries = [*_log(oldest), *entries]
    return entries[-MAX_COMMITS:]


def _readable(store: FileReader, entries: list[Json], latest: MetadataFile) -> Iterator[MetadataFile]:
    for entry in entries:
        file = _read(store, entry["metadata-file"])
        if file and file.table.uuid == latest.table.uuid:
            yield file
    yield latest


def _read(store: FileReader, location: str) -> MetadataFile | None:
    try:
        file = MetadataFile.read(location, store.read(location))
        parse_table(file)
    except (MissingFileError, BadRequestError, DamagedMetadataError):
        return None
    return file


def _log(file: MetadataFile) -> list[Json]:
    return file.table.metadata.get("metadata-log") or []


def _is_after(entry: Json, seconds: float) -> bool:
    return bool(entry["timestamp-ms"] > round(seconds * 1000))
