"""Puts an append that lost a race on top of the present head of `main`.

The snapshot keeps its id and its summary's keys, and gets a new manifest list: the writer's own manifests, then the
head's. Its files inherit their sequence number and their row ids from that list.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from lakepact_common.errors import BadRequestError
from lakepact_common.json_types import Json
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.file_cache import OverlayReader
from lakepact_iceberg.io.read_ahead import ReadAhead
from lakepact_iceberg.io.stores import FileReader, MissingFileError
from lakepact_iceberg.manifest import avro, manifest_list, manifests
from lakepact_iceberg.manifest.manifest_list import ListCache, ListEntry
from lakepact_iceberg.metadata.appends import Append, NotRebasedError, next_sequence_number
from lakepact_iceberg.metadata.metadata_file import metadata_folder
from lakepact_iceberg.metadata.requests import CommitTableRequest
from lakepact_iceberg.metadata.table import Table

MAX_HELD_BYTES = 64 << 20  # of the manifests and lists that one `Rebaser` makes
_LIST_BYTES = 1 << 20  # a list's size is not recorded; a larger one is read when its turn comes

_SEQUENCE_FIELDS = ((3, "sequence_number"), (4, "file_sequence_number"))


@dataclass(frozen=True, slots=True)
class Rebased:
    request: CommitTableRequest
    files: dict[str, bytes]  # by location; they must be written before the request is committed


@dataclass(frozen=True, slots=True)
class _File:
    path: str
    size: int = _LIST_BYTES


@dataclass(slots=True)
class _OwnManifest:
    """A manifest that is in the writer's list, and not in its parent's."""

    fields: Json
    is_numbered: bool = False  # its new entries state what they should inherit
    added_only: bytes | None = None  # its new entries without those numbers, if that differs from the file

    @property
    def file(self) -> _File:
        return _File(self.fields["manifest_path"], self.fields["manifest_length"])


@dataclass(slots=True)
class _Difference:
    """How an append's manifest list differs from its parent's."""

    own: list[_OwnManifest] = field(default_factory=list)
    merged: set[str] = field(default_factory=set)  # the parent's manifests whose entries are now in `own`
    problem: str = ""


class Rebaser:
    """Rebases appends to one table at one format version. It reads each file once, and writes none."""

    def __init__(self, reader: FileReader, cache: ListCache, table_id: str, format_version: int) -> None:
        self._reader = ReadAhead(reader)
        self._cache = cache
        self.key = (table_id, format_version)
        self._version = format_version
        self._lists: dict[str, list[ListEntry]] = {}
        self._differences: dict[Append, _Difference] = {}
        self._held_bytes = 0

    def prefetch(self, table: Table, appends: Iterable[Append]) -> None:
        """Reads the files of all the appends together: first the lists, and then the manifests."""
        unread = {append: _Difference() for append in appends if append not in self._differences}
        bases = filter(None, [table.main, *(table.snapshot(append.parent_id) for append in unread)])
        unknown = {base["manifest-list"]: base for base in bases if self._is_unknown(base)}
        wanted: list[tuple[Json, Append | None]] = [(base, None) for base in unknown.values()]
        wanted += [(append.snapshot, append) for append in unread]
        for snapshot, append in self._reader.each(wanted, lambda item: _File(item[0]["manifest-list"])):
            if append is None:
                with suppress(NotRebasedError), _explained():  # each append that needs it will be told
                    self._entries(snapshot)
                continue
            with _noting_problem(unread[append]):
                if (parent := table.snapshot(append.parent_id)) is None and append.parent_id is not None:
                    raise NotRebasedError("its parent snapshot is not in the table")
                self._compare(unread[append], append, self._entries(parent))
        listed = [(append, own) for append, found in unread.items() if not found.problem for own in found.own]
        for append, own in self._reader.each(listed, lambda item: item[1].file):
            with _noting_problem(unread[append]):
                self._read_manifest(own, append)
        self._differences |= unread

    def learn_from(self, other: "Rebaser") -> None:
        """Takes over what another has read, if that was for the same table."""
        if other.key == self.key:
            self._differences |= other._differences

    def rebased(self, table: Table, append: Append, now_ms: int) -> Rebased:
        """Raises NotRebasedError if it is not safe."""
        append.check_rebase(table)
        self.prefetch(table, [append])
        difference = self._differences[append]
        if difference.problem:
            raise NotRebasedError(difference.problem)
        with _explained():
            inherited = self._entries(table.main)
            paths = {entry.path for entry in inherited}
            _check_fits(table, difference, inherited, paths)
            # The writer's merge of older manifests stands only if nobody else has merged or rewritten them.
            keeps_merge = difference.merged <= paths and not any(own.is_numbered for own in difference.own)
            if keeps_merge and difference.merged:
                inherited = [entry for entry in inherited if entry.path not in difference.merged]
            files: dict[str, bytes] = {}
            own, row_ids = self._own_entries(table, difference, keeps_merge, files)
        location = (
            f"{metadata_folder(table)}/snap-{append.snapshot['snapshot-id']}-{uuid.uuid4()}-rebased.avro"
        )
        request = append.on_top_of(table, location, row_ids, now_ms)
        header = {
            "snapshot-id": append.snapshot["snapshot-id"],
            "parent-snapshot-id": table.main_id,
            "sequence-number": next_sequence_number(table),
            "first-row-id": table.metadata.get("next-row-id", 0),
        }
        self._lists[location] = [*own, *inherited]
        files[location] = self._hold(manifest_list.encode(self._lists[location], header, self._version))
        return Rebased(request, files)

    def remember(self, location: str) -> None:
        """Keeps a list for later commits, whose writers will have started from it."""
        if location in self._lists:
            self._cache.put((*self.key, location), self._lists[location])

    def _is_unknown(self, snapshot: Json) -> bool:
        location = snapshot.get("manifest-list")
        if location is None or location in self._lists:
            return False
        if (cached := self._cache.get((*self.key, location))) is not None:
            self._lists[location] = cached
        return cached is None

    def _entries(self, snapshot: Json | None) -> list[ListEntry]:
        if snapshot is None:
            return []
        location = _list_location(snapshot)
        if self._is_unknown(snapshot):
            records = manifests.records(self._reader, location)
            self._lists[location] = [
                ListEntry.of(manifest_list.fields_of(row), self._version) for row in records
            ]
            self.remember(location)
        return self._lists[location]

    def _compare(self, difference: _Difference, append: Append, parent: Sequence[ListEntry]) -> None:
        in_parent = {entry.path for entry in parent}
        listed = set()
        for record in manifests.records(self._reader, _list_location(append.snapshot)):
            listed.add(path := record(500, "manifest_path", str))
            if path not in in_parent:
                difference.own.append(_OwnManifest(manifest_list.fields_of(record)))
        difference.merged = in_parent - listed
        merged = [entry.live for entry in parent if entry.path in difference.merged]
        for index, count in enumerate(("existing_files_count", "existing_rows_count")):
            if sum(own.fields[count] for own in difference.own) != sum(live[index] for live in merged):
                raise NotRebasedError("it does more than add data files")

    def _read_manifest(self, own: _OwnManifest, append: Append) -> None:
        fields = own.fields
        path = fields["manifest_path"]
        if fields["key_metadata"]:
            raise NotRebasedError("its manifests are encrypted")
        content = self._reader.read(path)
        counts = {manifests.EXISTING: 0, manifests.ADDED: 0}
        added = []
        rows = 0
        for entry in manifests.records(OverlayReader(self._reader, {path: content}), path):
            status = entry(0, "status", int)
            file = entry.inner(2, "data_file")
            if status not in counts or (status == manifests.ADDED and file(134, "content")):
                raise NotRebasedError("it does more than add data files")
            counts[status] += 1
            if status == manifests.ADDED:
                own.is_numbered |= _clear_inherited(entry, file, append.snapshot["sequence-number"])
                rows += file(103, "record_count", int)
                added.append(entry.values)
        claimed = [fields[name] for name in ("existing_files_count", "added_files_count", "added_rows_count")]
        if [*counts.values(), rows] != claimed:
            raise NotRebasedError(f"its manifest list has the wrong counts for {path}")
        if added and (own.is_numbered or fields["existing_files_count"]):
            header = avro.header(content)
            encoded = [avro.encode(header["avro.schema"], values) for values in added]
            own.added_only = self._hold(avro.container(header, encoded))

    def _own_entries(
        self, table: Table, difference: _Difference, keeps_merge: bool, files: dict[str, bytes]
    ) -> tuple[list[ListEntry], int]:
        """Returns the new list's first entries, and how many row ids they take. Adds new manifests to `files`."""
        sequence = next_sequence_number(table)
        entries = []
        row_ids = 0
        for own in difference.own:
            fields: Json = own.fields | {"sequence_number": sequence, "first_row_id": None}
            if not keeps_merge and not fields["added_files_count"]:
                continue
            if not keeps_merge and own.added_only:
                files[path := f"{metadata_folder(table)}/{uuid.uuid4()}-m0.avro"] = own.added_only
                fields |= {"manifest_path": path, "manifest_length": len(own.added_only)}
                fields |= {"existing_files_count": 0, "existing_rows_count": 0}
            if not fields["existing_files_count"]:
                fields["min_sequence_number"] = sequence
            if self._version >= 3 and not fields["content"]:  # table spec, "First Row ID Assignment"
                fields["first_row_id"] = table.metadata.get("next-row-id", 0) + row_ids
                row_ids += fields["added_rows_count"] + fields["existing_rows_count"]
            entries.append(ListEntry.of(fields, self._version))
        return entries, row_ids

    def _hold(self, content: bytes) -> bytes:
        if self._held_bytes + len(content) > MAX_HELD_BYTES:
            raise NotRebasedError(f"that would take more than {MAX_HELD_BYTES >> 20} MiB of new manifests")
        self._held_bytes += len(content)
        return content


def _check_fits(table: Table, difference: _Difference, inherited: list[ListEntry], paths: set[str]) -> None:
    spec_ids = {spec["spec-id"] for spec in table.metadata["partition-specs"]}
    for own in difference.own:
        if own.fields["manifest_path"] in paths:
            raise NotRebasedError("the table has one of its manifests already")
        if own.fields["partition_spec_id"] not in spec_ids:
            raise NotRebasedError("its partition spec has been removed")
    if any(entry.lacks_row_ids for entry in inherited):
        raise NotRebasedError("the table's rows have no row ids yet")


def _clear_inherited(entry: manifests.Record, file: manifests.Record, sequence: int) -> bool:
    """Makes a new entry inherit its sequence numbers and row ids. Returns True if it stated any."""
    if any(entry(*place) not in (None, sequence) for place in _SEQUENCE_FIELDS):
        raise NotRebasedError("its files have sequence numbers of their own")
    places = [*((entry, place) for place in _SEQUENCE_FIELDS), (file, (142, "first_row_id"))]
    stated = [(record, place) for record, place in places if record(*place) is not None]
    for record, place in stated:
        record.values[record.name(*place)] = None
    return bool(stated)


def _list_location(snapshot: Json) -> str:
    if "manifest-list" not in snapshot or snapshot.get("key-id"):
        raise NotRebasedError("a snapshot is encrypted, or is older than manifest lists")
    return str(snapshot["manifest-list"])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MissingFileError as error:
        raise NotRebasedError(f"{error} does not exist") from None
    except (InconclusiveError, UnreadableFileError, BadRequestError) as error:
        raise NotRebasedError(str(error)) from None


@contextmanager
def _noting_problem(difference: _Difference) -> Iterator[None]:
    try:
        with _explained():
            yield
    except NotRebasedError as error:
        difference.problem = str(error)
