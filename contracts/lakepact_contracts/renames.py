"""Follows a column from one version of a contract to the next, and finds it in a table that has yet to rename it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from lakepact_common.names import Identifier, fold_case, fold_path, format_name, overlap
from lakepact_contracts.model import ColumnPromise, ColumnRename, Contract, TablePromises
from lakepact_iceberg.metadata.table import Column, Table


def link(old: Contract, new: Contract) -> Contract:
    """Returns `new` with the renames that it declares, and those that it inherits from `old`."""
    tables = []
    for promises in new.tables:
        earlier = old.table(promises.name)
        tables.append(_link_table(earlier, promises) if earlier else promises)
    return replace(new, tables=tuple(tables))


def ignored_declarations(old: Contract, linked: Contract) -> Iterator[str]:
    """Explains each `id` or `renamedFrom` that points at another name, and that `link` did not take as a rename."""
    for promises in linked.tables:
        if (earlier := old.table(promises.name)) is None:
            continue
        renamed = {rename.path for rename in promises.renames}
        old_paths = {fold_path(new_path(column.path, promises)) for column in earlier.columns}
        by_id = {
            (fold_path(new_path(column.path[:-1], promises)), column.id): column
            for column in earlier.columns
            if column.id
        }
        for column in promises.columns:
            subject = f"Column {column.name!r} of {format_name(promises.name)}"
            same_id = by_id.get((fold_path(column.path[:-1]), column.id))
            if column.path in renamed:
                continue
            if same_id and fold_case(same_id.path[-1]) != fold_case(column.path[-1]):
                yield (
                    f"{subject} has the id that {same_id.name!r} had, but both versions use one of these names. "
                    "It is matched by its name. To pass a name on, free it in one revision, alter the table, "
                    "and use it in the next."
                )
            elif same_id and same_id.path[-1] != column.path[-1]:
                yield (
                    f"{subject} differs from {same_id.name!r} only by case, which contracts ignore, so it is not "
                    "renamed. To change its case in the table, rename it to another name first, or use an override."
                )
            elif column.renamed_from and fold_path(column.path) not in old_paths:
                yield (
                    f"{subject} is taken as a new column. Its renamedFrom, {column.renamed_from!r}, "
                    f"is not a column that version {old.version} promises and this version does not."
                )


def already_taken(old: TablePromises, new: TablePromises, table: Table) -> Iterator[tuple[Column, Column]]:
    """Yields each column that `new` renames, with another column of the table that has its new name."""
    carried = set(inherited(old, new))
    for rename in declared(new):
        former = find(table, old_path(rename.path, new), old)
        present = find(table, rename.path, new)
        if rename not in carried and former and present and former.id != present.id:
            yield former, present


def new_path(path: Identifier, promises: TablePromises, declared_only: bool = True) -> Identifier:
    """Returns the name that these promises give to a column of an earlier version."""
    if not promises.renames:
        return path
    result: Identifier = ()
    for part in path:
        matches = (
            rename.path
            for rename in promises.renames
            if (rename.declared or not declared_only)
            and fold_path((*rename.path[:-1], rename.former)) == fold_path((*result, part))
        )
        result = next(matches, (*result, part))
    return result


def path_in(table: Table, path: Identifier, renames: Sequence[ColumnRename]) -> Identifier:
    """Returns the name that a promised column has in the table, which is a former one until the table is altered."""
    if not renames:
        return path
    result: Identifier = ()
    for length, part in enumerate(path, 1):
        former = (rename.former for rename in renames if rename.path == path[:length])
        result += (next((name for name in (part, *former) if table.named((*result, name))), part),)
    return result


def declared(promises: TablePromises) -> list[ColumnRename]:
    return [rename for rename in promises.renames if rename.declared]


def find(table: Table, path: Identifier, promises: TablePromises) -> Column | None:
    """Returns a promised column, under its own name or the one that it was declared to be renamed from."""
    return table.column(path_in(table, path, declared(promises)))


def outstanding(promises: TablePromises, table: Table | None) -> TablePromises:
    """Keeps the renames that the table has yet to make, so that it can catch up but not go back to an old name."""
    if not promises.renames:
        return promises
    if table is None:
        return replace(promises, renames=())
    kept = []
    reached: set[Identifier] = set()
    for rename in promises.renames:  # each column's latest rename comes first
        present = path_in(table, rename.path, promises.renames)[-1]
        if present != rename.path[-1] and rename.path not in reached:
            kept.append(rename)
        if present == rename.former:
            reached.add(rename.path)
    return replace(promises, renames=tuple(kept))


def with_paths(promises: TablePromises, convert: Callable[[Identifier], Identifier]) -> TablePromises:
    """Returns the same promises about columns of other names."""
    return replace(
        promises,
        columns=tuple(replace(column, path=convert(column.path)) for column in promises.columns),
        values=tuple(replace(value, path=convert(value.path)) for value in promises.values),
        unique=tuple(replace(key, paths=tuple(map(convert, key.paths))) for key in promises.unique),
        queries=tuple(replace(query, path=convert(query.path)) for query in promises.queries),
        references=tuple(replace(key, paths=tuple(map(convert, key.paths))) for key in promises.references),
        custom=tuple(replace(check, path=convert(check.path)) for check in promises.custom),
        ages=tuple(replace(age, path=convert(age.path)) for age in promises.ages),
        delays=tuple(
            replace(delay, source=convert(delay.source), processed=convert(delay.processed))
            for delay in promises.delays
        ),
        unenforced=tuple(replace(term, path=convert(term.path)) for term in promises.unenforced),
    )


def in_new_names(old: TablePromises, new: TablePromises) -> TablePromises:
    return with_paths(old, lambda path: new_path(path, new)) if new.renames else old


def inherited(old: TablePromises, new: TablePromises) -> Iterator[ColumnRename]:
    """Yields the renames of `old` that `new` still needs, as the table may be several versions behind."""
    promised = {fold_path(column.path): column.path for column in new.columns}
    for rename in old.renames:
        path = promised.get(fold_path(new_path(rename.path, new)))
        if path and fold_path((*path[:-1], rename.former)) not in promised:
            yield replace(rename, path=path)


def only_since(old: Contract, new: Contract) -> Contract:
    """Returns `new` with only the declared renames of columns that `old` promises."""
    tables = []
    for promises in new.tables:
        earlier = old.table(promises.name)
        carried = set(inherited(earlier, promises) if earlier else ())
        tables.append(
            replace(promises, renames=tuple(item for item in declared(promises) if item not in carried))
        )
    return replace(new, tables=tuple(tables))


def old_path(path: Identifier, promises: TablePromises) -> Identifier:
    """Reverses `new_path`, as far as each part's latest rename."""
    former = {rename.path: rename.former for rename in reversed(promises.renames)}
    return tuple(former.get(path[:length], part) for length, part in enumerate(path, 1))


def signed_columns(columns: tuple[Identifier, ...], contract: Contract) -> tuple[Identifier, ...]:
    """Returns the names that the contract has for the columns of a signature."""
    if not any(table.renames for table in contract.tables):
        return columns
    followed = []
    for column in columns:
        followed += [name for table in contract.tables for name in _names_in(table, column)] or [column]
    return tuple(dict.fromkeys(followed))


def _names_in(table: TablePromises, signed: Identifier) -> Iterator[Identifier]:
    """Yields what one table calls a signed column, whose name may start with the table's."""
    for length in range(min(len(table.name) + 1, len(signed))):
        qualifier = signed[:length]
        if fold_path(qualifier) == fold_path(table.name[len(table.name) - length :]):
            path = new_path(signed[length:], table, declared_only=False)
            if any(overlap(column.path, path) for column in table.columns):
                yield (*qualifier, *path)


def _link_table(old: TablePromises, new: TablePromises) -> TablePromises:
    if not old.renames and not any(column.id or column.renamed_from for column in new.columns):
        return new
    new_paths = {fold_path(column.path) for column in new.columns}
    children: dict[Identifier, list[ColumnPromise]] = {}
    for column in old.columns:
        children.setdefault(fold_path(column.path[:-1]), []).append(column)
    old_paths = {fold_path(column.path) for column in old.columns}
    former_paths: dict[Identifier, Identifier] = {(): ()}
    found: dict[ColumnRename, None] = {}
    for column in new.columns:  # parents come first
        parent, former_parent = column.path[:-1], former_paths[column.path[:-1]]
        former_paths[column.path] = (*former_parent, fold_case(column.path[-1]))
        if former_paths[column.path] in old_paths or not (column.id or column.renamed_from):
            continue
        freed = [
            sibling
            for sibling in children.get(former_parent, ())
            if fold_path((*parent, sibling.path[-1])) not in new_paths
        ]
        if source := _declared_source(column, freed):
            children[former_parent].remove(source)
            former_paths[column.path] = fold_path(source.path)
            found[ColumnRename(column.path, source.path[-1])] = None
    carried = [rename for rename in inherited(old, replace(new, renames=tuple(found))) if rename.declared]
    return replace(new, renames=tuple(dict.fromkeys([*found, *carried, *new.renames])))


def _declared_source(column: ColumnPromise, freed: list[ColumnPromise]) -> ColumnPromise | None:
    wanted = fold_case(column.renamed_from)
    by_name = (old for old in freed if wanted in (fold_case(old.path[-1]), fold_case(old.name)))
    by_id = (old for old in freed if column.id and old.id == column.id)
    return next(by_name, None) or next(by_id, None)
