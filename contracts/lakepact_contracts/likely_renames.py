"""Notices a rename that a revision does not declare: one column goes, and a like one comes that the table lacks.

The revision may as well mean a drop and an add, so the table stays free to do either. What carries over can harm
neither: the signatures, and the value promises that both versions make.
"""

from collections.abc import Iterator
from dataclasses import replace

from lakepact_common.names import Identifier, fold_path
from lakepact_contracts import renames
from lakepact_contracts.diff import implied_values
from lakepact_contracts.model import ColumnPromise, ColumnRename, TablePromises, ValuePromise
from lakepact_iceberg.metadata.table import Table, promotes


def add(old: TablePromises, new: TablePromises, table: Table) -> TablePromises:
    """`new` has its declared renames already."""
    earlier = renames.in_new_names(old, new)
    likely = []
    for gone, column in _pairs(earlier, new, table):
        before = _values_within(earlier, gone.path, column.path)
        after = _values_within(new, column.path, column.path)
        in_both = (*implied_values(after, before, new), *implied_values(before, after, new))
        likely.append(ColumnRename(column.path, gone.path[-1], False, tuple(dict.fromkeys(in_both))))
    for rename in renames.inherited(old, new):
        if not rename.declared:
            kept = tuple(implied_values(rename.kept_values, new.values, new))
            likely.append(replace(rename, kept_values=kept))
    return replace(new, renames=(*new.renames, *likely))


def _pairs(
    old: TablePromises, new: TablePromises, table: Table
) -> Iterator[tuple[ColumnPromise, ColumnPromise]]:
    """Pairs the columns in the order of the two files."""
    old_paths = {fold_path(column.path) for column in old.columns}
    new_paths = {fold_path(column.path) for column in new.columns}
    removed = [column for column in old.columns if fold_path(column.path) not in new_paths]
    for column in new.columns:
        if fold_path(column.path) in old_paths or renames.find(table, column.path, new):
            continue
        if gone := next((gone for gone in removed if _could_become(gone, column, new, table)), None):
            removed.remove(gone)
            yield gone, column


def _could_become(gone: ColumnPromise, column: ColumnPromise, new: TablePromises, table: Table) -> bool:
    if fold_path(gone.path[:-1]) != fold_path(column.path[:-1]):
        return False
    present = renames.find(table, gone.path, new)
    return present is not None and (
        column.accepts(present.type) or any(promotes(present.type, wider) for wider in column.types)
    )


def _values_within(promises: TablePromises, path: Identifier, as_path: Identifier) -> list[ValuePromise]:
    return [
        replace(value, path=(*as_path, *value.path[len(path) :]))
        for value in promises.values
        if fold_path(value.path[: len(path)]) == fold_path(path)
    ]
