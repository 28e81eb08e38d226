"""Plans how a branch's net result reaches `main`, without the rows that the branch added and removed again."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, takewhile

from lakepact_common.errors import ConflictError
from lakepact_common.json_types import Json
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.manifest.manifests import ContentFile
from lakepact_iceberg.metadata import staging_branches
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.changes import FileRows, RowsOnlyIn
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles
from lakepact_iceberg.write import copying, overwrite
from lakepact_iceberg.write.snapshot_writer import SnapshotWriter

FilesAt = Callable[[int | None], SnapshotFiles]  # takes a snapshot's id, and keeps every statistic

_FIRST = "lakepact.published.first-snapshot-id"
_LAST = "lakepact.published.last-snapshot-id"


@dataclass(frozen=True, slots=True)
class NetFiles:
    added: list[ContentFile]
    removed: list[ContentFile]


class BranchDifference:
    """What a branch has changed since it left `main`. Raises ConflictError if that cannot be published."""

    def __init__(self, table: Table, branch: str, files_at: FilesAt) -> None:
        self.branch = branch
        self.head_id = table.branch_head(branch)
        self._files_at = files_at
        self._own, self.base_id = _own_snapshots(table, branch)
        self.main_has_moved = self.base_id != table.main_id
        base, head = files_at(self.base_id), files_at(self.head_id)
        self.gained = RowsOnlyIn(head, base, exact=True)
        self.lost = RowsOnlyIn(base, head, exact=True)
        if self.main_has_moved and self.lost.files:
            raise self.main_has_moved_error()

    @property
    def is_published(self) -> bool:
        return not self._own

    @property
    def _summary(self) -> dict[str, str]:
        """Says, in the snapshot with the net result, which snapshots it stands for."""
        return {_FIRST: str(self._own[-1]["snapshot-id"]), _LAST: str(self.head_id)}

    def main_has_moved_error(self) -> ConflictError:
        return ConflictError(
            f"main has changed since branch {self.branch} left it. Only appends can be published on top of other "
            "commits, so try again if the branch has only appends, or else make its changes on a new branch."
        )

    def has_only_appends(self) -> bool:
        """If so, each of its snapshots holds only rows that its head has too."""
        ids = [self.base_id, *(snapshot["snapshot-id"] for snapshot in reversed(self._own))]
        return not any(
            child.delete_files_differ_from(parent) or RowsOnlyIn(parent, child).files
            for parent, child in pairwise(map(self._files_at, ids))
        )

    def write_net_files(self, writer: SnapshotWriter) -> NetFiles:
        """Writes files that need no delete file, in place of each one whose rows the branch has changed.

        A file that the branch added is copied even if it is unchanged. When the branch's snapshots expire, Iceberg's
        Java library may delete the files that they added, without looking at what `main` refers to.
        """
        copying.check_supported(writer.table)
        head = self.gained.snapshot
        changed = {rows.file.identity: rows.file for rows in (*self.gained.files, *self.lost.files)}
        in_base, in_head = (_present(side.snapshot, changed) for side in (self.lost, self.gained))
        added = []
        for file in in_head:
            deleted = self.gained.scanner.deleted(file, head.deletes.for_file(file))
            if not deleted:
                added.append(writer.copy_file(head.store, file))
            elif copy := copying.copy_rows(writer, self.gained.scanner, FileRows(file, deleted)):
                added.append(copy)
        return NetFiles(added, in_base)

    def updates(
        self, writer: SnapshotWriter, reader: FileReader, current: Table, net: NetFiles, now: float
    ) -> list[Json]:
        """Returns the updates that put the net files on `main`. The first one adds the snapshot."""
        return overwrite.updates(writer, reader, current, net.added, net.removed, now, self._summary)


def _own_snapshots(table: Table, branch: str) -> tuple[list[Json], int | None]:
    """Returns the snapshots that `main` has yet to get, newest first, and the id of the one that they follow."""
    on_main = list(table.ancestry(table.main_id))
    summaries = [snapshot.get("summary") or {} for snapshot in on_main]
    published = {str(snapshot["snapshot-id"]) for snapshot in on_main} | {
        summary.get(_LAST) for summary in summaries
    }
    head_id = table.branch_head(branch)
    own = list(
        takewhile(lambda snapshot: str(snapshot["snapshot-id"]) not in published, table.ancestry(head_id))
    )
    own_ids = {str(snapshot["snapshot-id"]) for snapshot in own}
    base_id = own[-1].get("parent-snapshot-id") if own else head_id
    once_on_main = {str(entry["snapshot-id"]) for entry in table.metadata["snapshot-log"]}
    # A branch that goes back to the table's first snapshot may share commits with an expired part of main.
    oldest_id = on_main[-1].get("parent-snapshot-id") if base_id is None and on_main else base_id
    is_roll_forward = base_id == table.main_id and str(head_id) in once_on_main
    if staging_branches.is_staging(branch) or any(map(staging_branches.starts_one, own)):
        reason = "it holds a compaction's unverified copy of rows that main has already"
    elif oldest_id is not None and table.snapshot(oldest_id) is None:
        reason = "snapshots have expired that are needed to tell where it left main"
    elif any(summary.get(key) in own_ids for summary in summaries for key in (_FIRST, "source-snapshot-id")):
        reason = "some of its commits have reached main already, from another branch or by a cherry-pick"
    elif own_ids & once_on_main and not is_roll_forward:
        reason = "it would bring back commits that were taken off main"
    else:
        return own, base_id
    raise ConflictError(
        f"Branch {branch} cannot be published, because {reason}. Make its changes on a new branch."
    )


def _present(snapshot: SnapshotFiles, wanted: dict[tuple[object, ...], ContentFile]) -> list[ContentFile]:
    return [file for file in snapshot.data_files() if file.identity in wanted]
