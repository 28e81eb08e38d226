"""Lists the files in the snapshot at `main`, and those that are new since an earlier snapshot."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from lakepact_common.lazy import lazy
from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.io.read_ahead import ReadAhead
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.manifest.delete_index import DeleteIndex
from lakepact_iceberg.manifest.manifests import ContentFile, Manifest
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class ManifestSlice:
    """The files of a data manifest: all of them, or those that `only` accepts."""

    manifest: Manifest
    only: Callable[[ContentFile], bool] | None = None


ManifestListCache = Callable[[object, Callable[[], list[Manifest]]], list[Manifest]]


class SnapshotFiles:
    def __init__(
        self,
        store: FileReader,
        table: Table,
        budget: Budget,
        cached: ManifestListCache,
        columns: Collection[int] | None,
    ) -> None:
        """Statistics are kept only for `columns`, unless that is None.

        `cached` looks a manifest list up, or reads and caches it.
        """
        self._columns = columns
        self.store = store
        self._reader = ReadAhead(store)
        self.table = table
        self.budget = budget
        self._cached = cached
        self._recent: dict[Manifest, list[ContentFile]] = {}

    @lazy
    def manifests(self) -> list[Manifest]:
        main = self.table.main
        if main is None:
            return []
        key = (main.get("manifest-list"), main["snapshot-id"], self.table.uuid)
        return self._cached(key, lambda: manifests.read_list(self.store, main))

    @lazy
    def deletes(self) -> DeleteIndex:
        return DeleteIndex(self.table, self.files_in(item for item in self.manifests if item.deletes))

    @lazy
    def has_deletes(self) -> bool:
        return any(manifest.deletes for manifest in self.manifests)

    @property
    def rows_in_files(self) -> int | None:
        """The rows of the data files, deleted ones included, if the manifest list has the counts."""
        counts = [manifest.rows for manifest in self.manifests if not manifest.deletes]
        return None if None in counts else sum(filter(None, counts))

    def files(self, manifest: Manifest) -> list[ContentFile]:
        if manifest not in self._recent:
            self.budget.spend(manifest.size)
            if len(self._recent) >= 8:  # enough for a commit's own manifests; a table's would not fit
                del self._recent[next(iter(self._recent))]
            self._recent[manifest] = manifests.read_files(self._reader, self.table, manifest, self._columns)
        return self._recent[manifest]

    def ahead(self, wanted: Iterable[Manifest]) -> Iterator[Manifest]:
        """Yields manifests whose `files` the caller will ask for, while the next ones are fetched."""
        return self._reader.each(wanted, lambda manifest: None if manifest in self._recent else manifest)

    def files_in(self, wanted: Iterable[Manifest]) -> Iterator[ContentFile]:
        return (file for manifest in self.ahead(wanted) for file in self.files(manifest))

    def data_files(self) -> Iterator[ContentFile]:
        return self.files_in(manifest for manifest in self.manifests if not manifest.deletes)

    def delete_files_differ_from(self, other: "SnapshotFiles") -> bool:
        def unshared(one: SnapshotFiles, another: SnapshotFiles) -> set[object]:
            own = set(one.manifests) - set(another.manifests)
            return {file.identity for file in one.files_in(item for item in own if item.deletes)}

        return unshared(self, other) != unshared(other, self)

    def only_adds_to(self, earlier: "SnapshotFiles") -> bool:
        """Returns True if it keeps all of the earlier manifests and adds no delete file, so that no row is gone."""
        old, new = set(earlier.manifests), set(self.manifests)
        return old <= new and not any(manifest.deletes for manifest in new - old)

    def everything(self) -> list[ManifestSlice]:
        return [ManifestSlice(manifest) for manifest in self.manifests if not manifest.deletes]

    def since(self, earlier: "SnapshotFiles") -> list[ManifestSlice]:
        """Returns the files with rows that `earlier` did not have: new files, and files whose delete files were removed."""
        old, new = set(earlier.manifests), set(self.manifests)
        added = [manifest for manifest in self.manifests if manifest not in old]
        removed = [manifest for manifest in earlier.manifests if manifest not in new]
        carried_over = {
            file.identity for file in earlier.files_in(item for item in removed if not item.deletes)
        }
        removed_deletes = list(earlier.files_in(item for item in removed if item.deletes))
        rewritten_deletes = (
            {file.identity for file in self.files_in(item for item in added if item.deletes)}
            if removed_deletes
            else set()
        )
        undone_deletes = DeleteIndex(
            earlier.table, (file for file in removed_deletes if file.identity not in rewritten_deletes)
        )

        def has_undeleted_rows(file: ContentFile) -> bool:
            return bool(undone_deletes.for_file(file))

        def has_new_rows(file: ContentFile) -> bool:
            return file.identity not in carried_over or has_undeleted_rows(file)

        slices = [
            ManifestSlice(manifest, has_new_rows if carried_over else None)
            for manifest in added
            if not manifest.deletes
        ]
        if undone_deletes.most_rows:
            slices += [
                ManifestSlice(manifest, has_undeleted_rows)
                for manifest in self.manifests
                if manifest in old and not manifest.deletes
            ]
        return slices
