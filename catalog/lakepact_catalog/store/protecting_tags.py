"""Keeps the tags that protect a table's values when whatever gave them goes, since the values stay.

A tag protects if a mask or a row filter acts on it, or if a Cedar policy denies something because of it. A tag that is
kept becomes the table's own, so that lifting the protection is a step that someone takes on purpose.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import Connection, select

from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import Securable
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import data_policies, tags
from lakepact_catalog.store.tables import table_records
from lakepact_catalog.store.tags import Tag
from lakepact_common.names import Identifier, fold_case
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True)
class TagKeeper:
    """It lasts for one transaction. Each method finds the tags that one kind of change would take from a table."""

    connection: Connection
    warehouse: Warehouse
    denying: frozenset[str]  # see `AccessControl.denying_tags`

    def after_move(self, record: TableRecord, new_name: Identifier) -> None:
        """A table loses the tags of the namespaces that it leaves."""
        before = privileges.table(self.warehouse.securable, record.name, record.id)
        after = privileges.table(self.warehouse.securable, new_name, record.id)
        left = {item.key for item in before.ancestors()} - {item.key for item in after.ancestors()}
        inherited = tags.by_securable(self.connection, left).values()
        self._keep(after.key, (tag for own in inherited for tag in own))

    def set_by_contract(self, target: str, current: Collection[Tag], promised: Collection[str]) -> None:
        """Replaces the tags that contracts give. `promised` has the keys of the columns that they still name.

        A tag that is taken off such a column is meant to go. One whose column has left the contracts is not.
        """
        stored = tags.of_target(self.connection, target)
        lapsing = (tag for tag in stored if tag.by_contract and tag not in current)
        self._keep(target, (tag for tag in lapsing if tag.column not in promised))
        tags.set_by_contract(self.connection, target, current)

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
                lost.append(replace(tag, column=tags.name_key(column)))
        self._keep(target, lost)

    def _keep(self, target: str, lost: Iterable[Tag]) -> None:
        kept = [replace(tag, by_contract=False) for tag in lost if fold_case(tag.tag) in self._protecting]
        if kept:
            tags.add(self.connection, target, kept)

    @cached_property
    def _protecting(self) -> frozenset[str]:
        return self.denying | data_policies.tag_keys(self.connection, self.warehouse)


def hand_down(connection: Connection, source: Securable) -> None:
    """Gives a table's tags to the quarantines and old versions that outlive it. They have shared all of them so far."""
    if own := tags.of_target(connection, source.key):
        is_derived = (table_records.c.id > f"{source.id}.", table_records.c.id < f"{source.id}/")
        for derived_id in connection.execute(select(table_records.c.id).where(*is_derived)).scalars().all():
            tags.add(connection, f"table:{derived_id}", (Tag(tag.column, tag.tag) for tag in own))
