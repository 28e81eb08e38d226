"""Keeps the tags that protect a table's values when whatever gave them goes, since the values stay.

A tag protects if a mask or a row filter acts on it, or if a Cedar policy denies something because of it. A tag that is
kept becomes the table's own, so that lifting the protection is a step that someone takes on purpose.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import Connection

from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import contracts, data_policies, departed_tags, mirrors, tables, tags
from lakepact_catalog.store.tags import Tag
from lakepact_common.names import Identifier, fold_case, fold_path
from lakepact_contracts.model import Contract
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class ContractTags:
    """What a table's contracts say of its tags."""

    tags: Collection[Tag]
    # The keys of the columns that they name, and an empty one if there is a contract.
    promised: Collection[str]
    columns: Mapping[str, str]  # the key of each column that the table has ever had, by its `tags.name_key`


@dataclass(frozen=True)
class TagKeeper:
    """It lasts for one transaction. Each method finds the tags that one kind of change would take from a table."""

    connection: Connection
    warehouse: Warehouse
    denying: frozenset[str]  # see `AccessControl.denying_tags`

    def protecting(self, candidates: Iterable[Tag]) -> list[Tag]:
        return [tag for tag in candidates if fold_case(tag.tag) in self._protecting_keys]

    def move(self, record: TableRecord, new_name: Identifier) -> None:
        """A table loses the tags of the namespaces that it leaves."""
        self._keep(f"table:{record.id}", self._inherited(record.name, but_not_by=new_name))

    def leave_name(self, record: TableRecord) -> None:
        """A table that is renamed or dropped leaves the contracts of its name."""
        governing = contracts.governing(self.connection, self.warehouse, record.name)
        mark_lapsed(self.connection, record, [stored.state.contract for stored in governing])

    def drop(self, record: TableRecord, now: float) -> None:
        """The table may come back as a new one with the same UUID. Those derived from it may be in other namespaces."""
        self.leave_name(record)
        for derived in tables.with_id_prefix(self.connection, f"{record.id}."):
            self._keep(f"table:{derived.id}", self._inherited(record.name, but_not_by=derived.name))
        had = self._protection_of(record)
        departed_tags.save(self.connection, self.warehouse, record.uuid, had, now)
        for twin in self._twins(record) if had else ():
            self._keep(f"table:{twin.id}", self._not_inherited(twin, had))

    def register(self, record: TableRecord) -> None:
        """Gives a table what protected it when it was dropped, and what protects it under any other name."""
        target = f"table:{record.id}"
        if had := departed_tags.lookup(self.connection, self.warehouse, record.uuid):
            tags.add(self.connection, target, self._not_inherited(record, had))
        for twin in self._twins(record):
            self._keep(target, self._not_inherited(record, self._protection_of(twin)))

    def drop_namespace(self, namespace: Securable, dropped_ids: Iterable[str]) -> None:
        """The tables that were dropped from it can still be brought back."""
        own = tags.of_target(self.connection, namespace.key)
        for table_id in dropped_ids:
            self._keep(f"table:{table_id}", own)

    def set_by_contract(self, target: str, current: ContractTags) -> None:
        """A tag that is taken off a promised column is meant to go. One whose column has left the contracts is not."""
        stored = {tag for tag in tags.of_target(self.connection, target) if tag.by_contract}
        lapsing = stored.difference(current.tags)
        lost = []
        for tag in lapsing:
            column = current.columns.get(tag.column) if tags.is_name_key(tag.column) else tag.column
            if column is not None and (tag.lapsed or column not in current.promised):
                settled = replace(tag, column=column, lapsed=False)
                if settled not in current.tags:
                    lost.append(settled)
        self._keep(target, lost)
        tags.remove_by_contract(self.connection, target, lapsing)
        if new := set(current.tags) - stored:
            tags.add(self.connection, target, new)

    def follow_rebuild(self, target: str, old: Table, new: Table) -> None:
        """Moves column tags to the field ids that the same names have after a rebuild.

        If a column is gone, its tags are kept by name, because the old version and the quarantine have its values.
        """
        if not (stored := tags.of_target(self.connection, target)):
            return
        tags.replace_all(self.connection, target, tags.by_name(stored, old, new))
        lost = [tag for tag in stored if tags.is_name_key(tag.column)]
        for tag in stored:
            column = old.column_ever(int(tag.column)) if tag.column.isdecimal() else None
            if column and not (column.id in old.columns and new.column(column.path)):
                lost.append(replace(tag, column=tags.name_key(column.path)))
        self._keep(target, lost)

    def _twins(self, record: TableRecord) -> list[TableRecord]:
        """An upstream catalog may have one table under several names."""
        if not self.warehouse.upstream:
            return []
        same = mirrors.by_uuid(self.connection, self.warehouse, record.uuid)
        return [other for other in same if other.id != record.id]

    def _protection_of(self, record: TableRecord) -> list[Tag]:
        own = tags.of_target(self.connection, f"table:{record.id}")
        return self.protecting([*own, *self._inherited(record.name)])

    def _not_inherited(self, record: TableRecord, candidates: Iterable[Tag]) -> list[Tag]:
        inherited = self._inherited(record.name)
        return [tag for tag in candidates if tag not in inherited]

    def _inherited(self, name: Identifier, but_not_by: Identifier = ()) -> list[Tag]:
        """Returns the tags that a table of this name has from its namespaces, and one of the other name has not."""
        own, other = (
            {item.key for item in privileges.namespace(self.warehouse.securable, each[:-1]).ancestors()}
            for each in (name, but_not_by)
        )
        return [tag for found in tags.by_securable(self.connection, own - other).values() for tag in found]

    def _keep(self, target: str, lost: Iterable[Tag]) -> None:
        if kept := [Tag(tag.column, tag.tag) for tag in self.protecting(lost)]:
            tags.add(self.connection, target, kept)

    @cached_property
    def _protecting_keys(self) -> frozenset[str]:
        return self.denying | data_policies.tag_keys(self.connection, self.warehouse)


def mark_lapsed(
    connection: Connection, record: TableRecord, leaving: Iterable[Contract], staying: Contract | None = None
) -> None:
    """Marks the tags of the columns that leave a contract. `staying` is the version that takes its place.

    No worker may have stored them yet, and the table's metadata is not at hand, so they go by the columns' names.
    `TagKeeper.set_by_contract` settles them later.
    """
    kept = staying.table(record.name) if staying else None
    promised: set[Identifier] = set()
    if kept:
        paths = [*(promise.path for promise in kept.columns), *(path for path, _ in kept.tags)]
        promised = {(), *map(fold_path, paths)}
    lapsed = [
        Tag(tags.name_key(path) if path else "", tag[: tags.MAX_LENGTH])
        for promises in filter(None, (version.table(record.name) for version in leaving))
        for path, tag in promises.tags
        if fold_path(path) not in promised
    ]
    if not record.asset:
        tags.mark_lapsed(connection, f"table:{record.id}", lapsed)


def hand_down(connection: Connection, source: Securable) -> None:
    """Gives a table's tags to the quarantines and old versions that outlive it. They have shared all of them so far."""
    if own := tags.of_target(connection, source.key):
        # Their field ids may differ from the table's.
        handed = {Tag(tag.column and tags.UNKNOWN_COLUMN, tag.tag) for tag in own}
        for derived in tables.with_id_prefix(connection, f"{source.id}."):
            tags.add(connection, f"table:{derived.id}", handed)
