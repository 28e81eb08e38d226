"""`client.tables`."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakepact.api.base import ApiGroup, fetch_all, fetch_newest, parse, parse_all
from lakepact.results import (
    ChangeInfo,
    DroppedTableInfo,
    ImpactResult,
    PreviewResult,
    PublishResult,
    PurgeResult,
    QuarantineReplayResult,
    TableDetails,
    TableHistoryEntry,
    TableInfo,
    UnusedTableInfo,
    UsageInfo,
)


@dataclass(frozen=True, kw_only=True)
class ListedContractInfo:
    """A contract on a listed table."""

    id: str
    version: str
    status: str


@dataclass(frozen=True, kw_only=True)
class ListedTableInfo:
    """A table or a view, with its contracts."""

    name: str
    kind: str
    derived: bool
    """Whether the catalog made it from another table, as it makes a quarantine."""
    contracts: list[ListedContractInfo]


class TablesApi(ApiGroup):
    """`table` is a dotted name, such as `sales.orders`. Quote a part that has a dot: `sales."orders.v2"`.

    Most methods also accept views, generic tables and volumes. To create, read or write an Iceberg table, use
    `lakepact.pyiceberg.catalog`.
    """

    def list(self, namespace: str = "") -> Sequence[ListedTableInfo]:
        """Returns the tables and views at any depth below a namespace, or in the whole warehouse."""
        listed = fetch_all(self._within, "inventory", key="tables", namespace=namespace)
        return parse_all(ListedTableInfo, listed)

    def search(
        self, text: str = "", *, name: str = "", column: str = "", tag: str = "", owner: str = ""
    ) -> Sequence[TableInfo]:
        """Returns the tables that match all given filters. `text` may match any of the other four fields."""
        filters = {"text": text, "name": name, "column": column, "tag": tag, "owner": owner}
        return parse_all(TableInfo, fetch_all(self._within, "tables", key="tables", **filters))

    def get(self, table: str) -> TableDetails:
        """Returns a table's columns, tags, contracts and policies."""
        return parse(TableDetails, self._within("GET", "tables", table))

    def publish(self, table: str, branch: str) -> PublishResult:
        """Puts a branch's net result on `main`, if the contracts allow it."""
        return parse(PublishResult, self._within("POST", "tables", table, "publish", body={"branch": branch}))

    def replay(self, table: str, *, dry_run: bool = False) -> QuarantineReplayResult:
        """Moves the rows of a table's quarantine that now pass its contracts to the table."""
        return parse(
            QuarantineReplayResult, self._within("POST", "tables", table, "replay", body={"dry_run": dry_run})
        )

    def cancel_rebuild(self, table: str) -> None:
        """Ends a rebuild before its window does. The old table stays."""
        self._within("DELETE", "tables", table, "rebuild")

    def preview(self, table: str, sql: str) -> PreviewResult:
        """Runs one SELECT in DuckDB's dialect over a table, which the query calls `t`."""
        return parse(PreviewResult, self._within("POST", "tables", table, "preview", body={"sql": sql}))

    def usage(self, table: str, *, days: int = 30) -> Sequence[UsageInfo]:
        """Returns who has read or written a table in the last `days`."""
        return parse_all(UsageInfo, self._within("GET", "tables", table, "usage", days=days)["usage"])

    def impact(self, name: str, *, days: int = 30) -> ImpactResult:
        """Returns what depends on `NS.TABLE` or `NS.TABLE.COLUMN`, with the readers of the last `days`."""
        return parse(ImpactResult, self._within("GET", "impact", name, days=days))

    def unused(self, *, days: int = 90) -> Sequence[UnusedTableInfo]:
        """Returns the tables that nobody has loaded or written for `days`."""
        return parse_all(UnusedTableInfo, fetch_all(self._within, "unused", key="tables", days=days))

    def history(self, table: str, *, limit: int | None = None) -> Sequence[TableHistoryEntry]:
        """Returns a table's commits, newest first."""
        entries = fetch_newest(self._within, "tables", table, "history", key="steps", limit=limit)
        return parse_all(TableHistoryEntry, entries)

    def restore(self, table: str, to: str | int, *, dry_run: bool = False) -> Sequence[ChangeInfo]:
        """Restores an earlier schema and data as a new commit, and returns the changes.

        `to` is a version from `history`, a metadata file, a time, or an age such as `2h`.
        """
        reply = self._within("POST", "tables", table, "restore", body={"to": str(to), "dry_run": dry_run})
        return parse_all(ChangeInfo, reply["changes"])

    def rename(self, table: str, to: str) -> None:
        """Renames a table, or moves it to another namespace."""
        self._within("POST", "tables", table, "rename", body={"to": to})

    def drop(self, table: str, *, purge: bool = False) -> None:
        """Drops a table. With `purge`, its files are deleted when the grace period ends."""
        self._within("DELETE", "tables", table, purge=purge)

    def dropped(self, *, limit: int | None = None) -> Sequence[DroppedTableInfo]:
        """Returns your dropped tables that can still be recovered, newest first."""
        return parse_all(DroppedTableInfo, fetch_newest(self._within, "dropped", key="tables", limit=limit))

    def undrop(self, table: str, *, to: str | None = None, id: str | None = None) -> None:
        """Recovers a dropped table, optionally under the name `to`.

        `id` comes from `dropped`. The default is the table that was last dropped under that name.
        """
        self._within("POST", "dropped", table, "undrop", body={"to": to, "id": id})

    def purge(self, table: str, *, keep_files: bool = False, id: str | None = None) -> PurgeResult:
        """Permanently deletes a dropped table and, unless `keep_files` is set, its files."""
        body = {"keep_files": keep_files, "id": id, "report": True}
        return parse(PurgeResult, self._within("POST", "dropped", table, "purge", body=body))
