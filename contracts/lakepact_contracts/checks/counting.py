"""Counts a snapshot's rows and failing values, reading no more than it takes to decide each promise.

Each count starts as a range, taken from the manifests. Data files are read only while the result
depends on where in that range the count lies.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from lakepact_common.json_types import Json
from lakepact_contracts.checks import from_statistics
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.checks.cache import CheckCache, CountKey, KnownCounts
from lakepact_contracts.checks.from_statistics import Range
from lakepact_contracts.model import Threshold
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.manifest import delete_index
from lakepact_iceberg.manifest.manifests import ContentFile, Manifest
from lakepact_iceberg.scan.snapshot_files import ManifestSlice, SnapshotFiles

if TYPE_CHECKING:
    from lakepact_iceberg.scan.scanner import Scanner


@dataclass(eq=False, slots=True)
class CountRange:
    """The range in which a count lies. It counts the values that fail `bound`, or rows if that is None."""

    bound: BoundPromise | None
    limit: Threshold
    rows: "CountRange | None" = None  # the denominator of a percentage
    exact: bool = False  # whether to go on until the count itself is known
    low: int = 0
    high: int = 0
    complete: bool = False  # whether every manifest is included
    inconclusive_reason: str = ""
    _parts: dict[object, Range] = field(default_factory=dict)

    def set(self, part: object, counted: Range) -> None:
        old = self._parts.get(part, (0, 0))
        self.low += counted[0] - old[0]
        self.high += counted[1] - old[1]
        self._parts[part] = counted

    def of(self, part: object) -> Range:
        return self._parts[part]

    def is_inexact(self, part: object) -> bool:
        return self._parts[part][0] != self._parts[part][1]

    @property
    def passed(self) -> bool | None:
        if self.exact and self.low != self.high:
            return None
        if not self.complete:
            return False if self.bound and self.limit.forbids_any and self.low else None
        if self.rows is None:
            return self.limit.decide(self.low, self.high)
        if not self.rows.high:
            return True
        passed = self.limit.decide(100 * self.low / self.rows.high, 100 * self.high / max(self.rows.low, 1))
        return None if passed is False and not self.rows.low else passed  # an empty table would keep it


@dataclass(frozen=True, slots=True)
class _DataFile:
    part: ManifestSlice
    index: int
    file: ContentFile
    deletes: list[ContentFile]

    @property
    def id(self) -> object:
        return self.part, self.index

    def key(self, bound: BoundPromise | None) -> CountKey:
        return CountKey.of_file(self.file, self.deletes, bound)


class RangeCounter:
    """Narrows a group of counts until each one's promise is decided, or the budget runs out."""

    def __init__(
        self,
        cache: CheckCache,
        snapshot: SnapshotFiles,
        earlier: SnapshotFiles | None,
        counts: list[CountRange],
        only_new_rows: bool = False,
    ) -> None:
        # No later check asks about the same new rows, so only counts for the whole table are stored.
        self._known = KnownCounts(cache, snapshot.table, is_stored=not only_new_rows)
        self._files = snapshot
        self._earlier = earlier
        self._counts = counts
        self._counts_with_denominators = [*counts, *{count.rows for count in counts if count.rows}]
        # For each manifest that has been split into its files: their number, and the counts that it was split for.
        self._split: dict[ManifestSlice, tuple[int, list[CountRange]]] = {}
        self._whole_manifests: list[ManifestSlice] = []  # those among them whose files have all their rows

    def run(self, scope: Callable[[], list[ManifestSlice]]) -> None:
        if not self._counts:
            return
        try:
            parts = scope()
            self._estimate_all(parts)
            self._refine(parts)
        except InconclusiveError as reason:
            self._note(reason)
        for part in self._whole_manifests:
            file_count, counts = self._split[part]
            for count in counts:
                counted = _sum([count.of((part, index)) for index in range(file_count)])
                self._known.put(CountKey.of_manifest(part.manifest, count.bound), counted)
        self._known.save()

    def _estimate_all(self, parts: list[ManifestSlice]) -> None:
        """Bounds the counts from the manifests' statistics."""
        snapshot = self._files
        counts = self._counts_with_denominators
        trusted = self._already_checked_manifests()

        def known(manifest: Manifest, bound: BoundPromise | None) -> Range | None:
            if bound is None and manifest in trusted and manifest.rows is not None:
                return manifest.rows, manifest.rows
            return self._known.get(CountKey.of_manifest(manifest, bound))

        ranges = {part: [known(part.manifest, count.bound) for count in counts] for part in parts}
        unknown = [part for part in parts if None in ranges[part]]
        self._known.load(
            CountKey.of_manifest(part.manifest, count.bound)
            for part in unknown
            if self._is_older(part)
            for count in counts
        )
        for part in unknown:
            ranges[part] = [known(part.manifest, count.bound) for count in counts]
        unread = snapshot.ahead([part.manifest for part in parts if None in ranges[part]])
        for part in parts:
            files = snapshot.files(next(unread)) if None in ranges[part] else []
            for count, counted in zip(counts, ranges[part], strict=True):
                if counted is None:
                    counted = _sum([_range_from_statistics(count.bound, file) for file in files])
                    self._known.put(
                        CountKey.of_manifest(part.manifest, count.bound), counted, part.manifest.size
                    )
                count.set(part, self._of_live_rows(part, counted))
        for count in counts:
            count.complete = True

    def _of_live_rows(self, part: ManifestSlice, counted: Range) -> Range:
        low, high = counted
        if low and self._files.has_deletes:
            low = max(0, low - self._files.deletes.most_rows)
        return (0 if part.only else low), high

    def _is_older(self, part: ManifestSlice) -> bool:
        """Returns False for a manifest that comes with the commit, and so has no stored counts."""
        return self._earlier is None or part.manifest.added_by != self._files.table.main_id

    def _already_checked_manifests(self) -> set[Manifest]:
        """Returns the manifests that were in the table before, whose row counts can be trusted without reading them."""
        try:
            counts_rows = any(count.bound is None for count in self._counts_with_denominators)
            return set(self._earlier.manifests) if self._earlier and counts_rows else set()
        except (MissingFileError, UnreadableFileError):
            return set()

    def _undecided(self, part: object, among: list[CountRange]) -> list[CountRange]:
        """Returns the counts that are inexact for this part, and that an undecided promise depends on."""
        undecided = [count for count in self._counts if count.passed is None]
        wanted = {*undecided, *(count.rows for count in undecided)}
        return [count for count in among if count in wanted and count.is_inexact(part)]

    @property
    def _is_decided(self) -> bool:
        return all(count.passed is not None for count in self._counts)

    def _refine(self, parts: list[ManifestSlice]) -> None:
        """Reads the data files that could still decide a promise."""
        if self._is_decided:
            return
        self._narrow_from_store(parts)
        if self._is_decided:
            return
        files = self._files_to_read(parts)
        if (first := next(files, None)) is None:
            return
        from lakepact_iceberg.scan.scanner import Scanner  # it imports Arrow

        snapshot = self._files
        scanner = Scanner(snapshot.store, snapshot.table, snapshot.budget)
        for data in scanner.ahead(chain([first], files), lambda data: data.file, self._fields(self._counts)):
            if pending := self._undecided(data.id, self._split[data.part][1]):
                try:
                    self._count_file(scanner, data, pending)
                except InconclusiveError as reason:  # another file may still decide the promise
                    self._note(reason)
                    snapshot.budget.spend()
            if self._is_decided:
                return

    def _narrow_from_store(self, parts: list[ManifestSlice]) -> None:
        inexact = {
            (part, count): CountKey.of_manifest(part.manifest, count.bound)
            for part in filter(self._is_older, parts)
            for count in self._counts_with_denominators
            if count.is_inexact(part)
        }
        self._known.load(inexact.values())
        for (part, count), key in inexact.items():
            if counted := self._known.get(key):
                count.set(part, self._of_live_rows(part, counted))

    def _files_to_read(self, parts: list[ManifestSlice]) -> Iterator[_DataFile]:
        open_parts = [part for part in parts if self._undecided(part, self._counts_with_denominators)]
        for part, _ in zip(open_parts, self._files.ahead(part.manifest for part in open_parts), strict=True):
            if counts := self._undecided(part, self._counts_with_denominators):
                yield from (data for data in self._split_up(part, counts) if self._undecided(data.id, counts))

    def _split_up(self, part: ManifestSlice, counts: list[CountRange]) -> list[_DataFile]:
        """Replaces a manifest's range with one for each of its files."""
        snapshot = self._files
        files = [
            _DataFile(part, index, file, snapshot.deletes.for_file(file))
            for index, file in enumerate(filter(part.only, snapshot.files(part.manifest)))
        ]
        inexact = []
        for count in counts:
            count.set(part, (0, 0))
            for data in files:
                low, high = _range_from_statistics(count.bound, data.file)
                low = max(0, low - delete_index.most_rows(data.deletes))
                key = data.key(count.bound)
                count.set(data.id, self._known.get(key) or (low, high))
                if count.is_inexact(data.id) and (self._is_older(part) or not data.file.is_added):
                    inexact.append((count, data, key))
        self._known.load(key for _, _, key in inexact)
        for count, data, key in inexact:
            if counted := self._known.get(key):
                count.set(data.id, counted)
        self._split[part] = len(files), counts
        if part.only is None and not any(data.deletes for data in files):
            self._whole_manifests.append(part)
        return files

    def _count_file(self, scanner: "Scanner", data: _DataFile, counts: list[CountRange]) -> None:
        from lakepact_contracts.checks import from_rows

        fields = self._fields(counts)
        totals = dict.fromkeys(counts, 0)
        for length, arrays in scanner.live(data.file, fields, data.deletes):
            by_id = {field_json["id"]: array for field_json, array in zip(fields, arrays, strict=True)}
            for count in counts:
                bound = count.bound
                totals[count] += from_rows.count(bound, by_id[bound.path[0].id]) if bound else length
        for count, total in totals.items():
            count.set(data.id, (total, total))
            self._known.put(data.key(count.bound), (total, total), data.file.size)

    def _fields(self, counts: list[CountRange]) -> list[Json]:
        wanted = {count.bound.path[0].id for count in counts if count.bound}
        return [field_json for field_json in self._files.table.schema["fields"] if field_json["id"] in wanted]

    def _note(self, reason: InconclusiveError) -> None:
        for count in self._counts:
            count.inconclusive_reason = str(reason)


def _range_from_statistics(bound: BoundPromise | None, file: ContentFile) -> Range:
    return from_statistics.failing_row_bounds(bound, file) if bound else (file.rows, file.rows)


def _sum(ranges: list[Range]) -> Range:
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)
