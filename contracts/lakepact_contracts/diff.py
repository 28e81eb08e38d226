"""Compares two versions of a contract, and says how large the difference is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal

from lakepact_common import durations
from lakepact_common.names import Identifier, fold_case, fold_path, format_name, in_region, overlap
from lakepact_contracts import renames
from lakepact_contracts.model import (
    ColumnPromise,
    Contract,
    CustomPromise,
    ReferencePromise,
    TablePromises,
    Threshold,
    UnenforcedTerm,
    ValuePromise,
)
from lakepact_contracts.rules import VALUE_RULES, RuleViolation, describe_promise
from lakepact_contracts.rules.schema import ColumnMissing, TypeMismatch
from lakepact_contracts.version_numbers import Bump


class PromiseKind(Enum):
    """The kinds of promise that messages and `was_forbidden_by` have to tell apart."""

    COLUMN_EXISTS = auto()
    COLUMN_NAME = auto()  # the column stays, under another name
    NARROW_TYPE = auto()  # the column stays, with a type that Iceberg can widen it to
    FROZEN_SCHEMA = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class PromiseRef:
    """A promise that one contract makes and another does not."""

    table: Identifier
    path: Identifier  # empty when it concerns everyone who reads the table
    text: str
    kind: PromiseKind = PromiseKind.OTHER

    def concerns(self, column: Identifier) -> bool:
        """Returns True if the promise affects a signed column, whose name may be qualified with its table."""
        for skip in range(len(self.table)):
            prefix = self.table[skip:]
            qualified = len(column) > len(prefix) and overlap(prefix, column)
            if qualified and overlap(self.path, column[len(prefix) :]):
                return True
        return overlap(self.path, column)

    def is_covered_by(self, announced: Sequence["PromiseRef"]) -> bool:
        """Returns True if a notice that removes `announced` has warned of this loss, or of a greater one."""
        return self in announced or any(
            other.kind is PromiseKind.COLUMN_EXISTS and (other.table, other.path) == (self.table, self.path)
            for other in announced
        )

    def __str__(self) -> str:
        where = " ".join(filter(None, (format_name(self.table), format_name(self.path))))
        return f"{where}: {self.text}" if where else self.text


@dataclass(frozen=True, slots=True)
class Difference:
    kind: Literal["breaking", "addition", "cosmetic"]
    table: str
    column: str
    message: str
    line: int = 1


def removed_promises(old: Contract, new: Contract | None) -> list[PromiseRef]:
    """Returns the promises of `old` that `new` does not imply. `new` is None if the contract ends."""
    if old.status == "draft":
        return []
    if new is None or new.status == "draft":
        return [
            PromiseRef((), (), "every promise" if new is None else "every promise, as a draft binds no one")
        ]
    return list(_only_in(old, new))


def same_promises(one: Contract, other: Contract) -> bool:
    return not any(_only_in(one, other)) and not any(_only_in(other, one))


def differences(old: Contract, new: Contract) -> list[Difference]:
    new = renames.link(old, new)
    ending = new.status in ("deprecated", "retired") and old.status == "active"
    breaking = removed_promises(old, None if ending else new)
    lines = {(clause.table, clause.column): clause.line for clause in reversed(new.clauses)}

    def difference(
        kind: Literal["breaking", "addition", "cosmetic"], verb: str, promise: PromiseRef
    ) -> Difference:
        table, column = format_name(promise.table), format_name(promise.path)
        promises = new.table(promise.table)
        new_column = format_name(renames.new_path(promise.path, promises)) if promises else column
        line = lines.get((table, new_column)) or lines.get((table, ""), 1)
        is_change = promise.kind in (PromiseKind.COLUMN_NAME, PromiseKind.NARROW_TYPE)
        return Difference(kind, table, column, promise.text if is_change else f"{verb}: {promise.text}", line)

    result = [difference("breaking", "no longer promised", removed) for removed in breaking]
    if old.status == "draft":
        result += [difference("cosmetic", "left out of the draft", removed) for removed in _only_in(old, new)]
    result += [difference("addition", "newly promised", added) for added in _added(old, new)]
    for verb, one, other in (("no longer stated", old, new), ("newly stated", new, old)):
        result += [difference("cosmetic", verb, note) for note in _notes_only_in(one, other)]
    for attribute in ("id", "name", "owner", "status"):
        old_value, new_value = getattr(old, attribute), getattr(new, attribute)
        if old_value != new_value:
            kind: Literal["breaking", "cosmetic"] = "breaking" if attribute == "id" else "cosmetic"
            result.append(Difference(kind, "", "", f"{attribute} goes from {old_value!r} to {new_value!r}"))
    if old.support != new.support:
        result.append(Difference("cosmetic", "", "", "the support channels change"))
    return result


def needed_bump(changes: list[Difference]) -> Bump:
    kinds = {change.kind for change in changes}
    if "breaking" in kinds:
        return "major"
    if "addition" in kinds:
        return "minor"
    return "patch" if kinds else "none"


def was_forbidden_by(violation: RuleViolation, new: TablePromises, removed: list[PromiseRef]) -> bool:
    """Returns True if a promise that a revision removes has kept the owner from fixing the revision's violation."""
    promises = [promise for promise in removed if fold_path(promise.table) == fold_path(new.name)]
    kinds = {promise.kind for promise in promises}
    if PromiseKind.FROZEN_SCHEMA in kinds:
        return violation.rule in (ColumnMissing.name, TypeMismatch.name)
    if violation.rule == ColumnMissing.name:  # the column may be about to be renamed
        return PromiseKind.COLUMN_EXISTS in kinds
    return violation.rule == TypeMismatch.name and any(
        promise.path and overlap(renames.new_path(promise.path, new), violation.path)
        for promise in promises
        if promise.kind is not PromiseKind.COLUMN_NAME
    )


def needing_proof(old: TablePromises | None, new: TablePromises) -> TablePromises:
    """Returns `new` with only the promises that the table's existing data must be shown to keep.

    A promise that is in force already is left out. If the data breaks it, that is a breach to report, and no reason
    to hold up a revision.
    """
    new = replace(new, renames=tuple(renames.declared(new)))
    if new.ignore_existing_data:
        new = new.without_values()
    if old is None:
        return new
    old = renames.in_new_names(old, new)
    if old.ignore_existing_data:
        old = replace(old, values=())

    def is_new(**part: Any) -> bool:
        return any(_table_checks_only_in(TablePromises(new.name, new.alias, **part), old))

    columns = {fold_path(column.path): column for column in old.columns}
    in_force = _by_rule_and_column(old.values)
    return replace(
        new,
        values=tuple(promise for promise in new.values if not _is_implied(promise, in_force, columns)),
        row_counts=tuple(limit for limit in new.row_counts if is_new(row_counts=(limit,))),
        unique=tuple(promise for promise in new.unique if is_new(unique=(promise,))),
        queries=tuple(promise for promise in new.queries if is_new(queries=(promise,))),
        references=tuple(promise for promise in new.references if is_new(references=(promise,))),
        custom=tuple(promise for promise in new.custom if is_new(custom=(promise,))),
    )


def implied_values(
    promises: Sequence[ValuePromise], by: Sequence[ValuePromise], table: TablePromises
) -> list[ValuePromise]:
    """Returns those of the promises that are about a column of `table`, and that one of `by` implies."""
    columns = {fold_path(column.path): column for column in table.columns}
    index = _by_rule_and_column(by)
    return [
        promise
        for promise in promises
        if fold_path(promise.path) in columns and _is_implied(promise, index, columns)
    ]


_ValueIndex = dict[tuple[str, Identifier], list[ValuePromise]]


def _by_rule_and_column(promises: Sequence[ValuePromise]) -> _ValueIndex:
    index: _ValueIndex = {}
    for promise in promises:
        index.setdefault((promise.rule, fold_path(promise.path)), []).append(promise)
    return index


def _is_implied(promise: ValuePromise, by: _ValueIndex, columns: dict[Identifier, ColumnPromise]) -> bool:
    path = fold_path(promise.path)
    return any(_implies(other, promise, columns[path]) for other in by.get((promise.rule, path), ()))


def _only_in(one: Contract, other: Contract) -> Iterator[PromiseRef]:
    """Yields the promises of `one` that `other` does not imply, with the names that `one` uses."""
    if one.notice_period > other.notice_period:
        yield PromiseRef((), (), f"notice period of {durations.format_duration(one.notice_period)}")
    yield from _unenforced_only_in((), one.unenforced, other.unenforced)
    other_tables = {fold_path(table.name): table for table in other.tables}
    for table in one.tables:
        if (other_table := other_tables.get(fold_path(table.name))) is None:
            yield PromiseRef(table.name, (), "the table")
            continue
        removed = list(_table_only_in(table, other_table))
        yield from removed
        is_altered = any(item.kind in (PromiseKind.COLUMN_NAME, PromiseKind.NARROW_TYPE) for item in removed)
        if is_altered and table.frozen and other_table.frozen:
            yield PromiseRef(
                table.name, (), "a frozen schema, as far as this version renames or widens columns"
            )


def _table_only_in(one: TablePromises, other: TablePromises) -> Iterator[PromiseRef]:
    renamed = renames.in_new_names(one, other)
    own_paths = {new.path: old.path for old, new in zip(one.columns, renamed.columns, strict=True)}
    for path, own_path in own_paths.items():
        if path[-1] != own_path[-1]:
            yield PromiseRef(one.name, own_path, f"renamed to {format_name(path)}", PromiseKind.COLUMN_NAME)
    for compare in (_columns_only_in, _values_only_in, _table_checks_only_in, _times_only_in, _terms_only_in):
        for promise in compare(renamed, other):
            yield replace(promise, path=own_paths.get(promise.path, promise.path))


def _added(old: Contract, new: Contract) -> Iterator[PromiseRef]:
    """A renamed column and a widened type are changes, and are not listed again as additions."""
    tables = []
    for table in old.tables:
        if counterpart := new.table(table.name):
            table = renames.in_new_names(table, counterpart)
            new_columns = {fold_path(column.path): column for column in counterpart.columns}
            columns = []
            for column in table.columns:
                other = new_columns.get(fold_path(column.path), column)
                columns.append(replace(column, types=other.types) if _is_widened(column, other) else column)
            table = replace(table, columns=tuple(columns), renames=())
        tables.append(table)
    return _only_in(new, replace(old, tables=tuple(tables)))


def _is_widened(old: ColumnPromise, new: ColumnPromise) -> bool:
    return bool(old.types) and all(map(new.widening_of, old.types))


def _columns_only_in(one: TablePromises, other: TablePromises) -> Iterator[PromiseRef]:
    other_columns = {fold_path(column.path): column for column in other.columns}
    for column in one.columns:
        counterpart = other_columns.get(fold_path(column.path))
        if counterpart is None:
            yield PromiseRef(one.name, column.path, "the column", PromiseKind.COLUMN_EXISTS)
            continue
        if _is_widened(column, counterpart):
            text = f"widened from {' or '.join(column.types)} to {' or '.join(counterpart.types)}"
            yield PromiseRef(one.name, column.path, text, PromiseKind.NARROW_TYPE)
        elif column.types and not (counterpart.types and all(map(column.accepts, counterpart.types))):
            yield PromiseRef(one.name, column.path, f"type {' or '.join(column.types)}")
        if column.required and not counterpart.required:
            yield PromiseRef(one.name, column.path, "required")
        if column.primary_key and not counterpart.primary_key:
            yield PromiseRef(one.name, column.path, "primary key")
        if column.partitioned and not counterpart.partitioned:
            yield PromiseRef(one.name, column.path, "partitioning")


def _values_only_in(one: TablePromises, other: TablePromises) -> Iterator[PromiseRef]:
    columns = {fold_path(column.path): column for column in one.columns}
    other_columns = {fold_path(column.path): column for column in other.columns}
    other_promises = _by_rule_and_column(other.values)
    for promise in one.values:
        path = fold_path(promise.path)
        is_required_flag = promise == ValuePromise("null-values", promise.path) and columns[path].required
        if path not in other_columns or is_required_flag:
            continue  # `_columns_only_in` reports both
        if not _is_implied(promise, other_promises, other_columns):
            yield PromiseRef(one.name, promise.path, describe_promise(promise))


def _implies(strong: ValuePromise, weak: ValuePromise, column: ColumnPromise) -> bool:
    """Returns True if data that keeps one promise must also keep another of the same rule."""
    if not strong.limit.implies(weak.limit):
        return False
    same_options = (strong.exclusive, strong.timezone) == (weak.exclusive, weak.timezone)
    if same_options and set(strong.arguments) == set(weak.arguments):
        return True
    if weak.limit.operator not in ("<", "<=") and not weak.limit.forbids_any:
        return False  # fewer failing values help only against an upper limit
    return VALUE_RULES[weak.rule].is_at_least_as_strict(strong, weak, column)


def _table_checks_only_in(one: TablePromises, other: TablePromises) -> Iterator[PromiseRef]:
    for row_count in one.row_counts:
        if not any(limit.implies(row_count) for limit in other.row_counts):
            yield PromiseRef(one.name, (), f"row count {row_count}")
    for unique in one.unique:
        key = set(map(fold_path, unique.paths))
        limits = [promise.limit for promise in other.unique if set(map(fold_path, promise.paths)) == key]
        if not any(limit.implies(unique.limit) for limit in limits):
            yield from (PromiseRef(one.name, path, str(unique)) for path in unique.paths)
    for sql in one.queries:
        limits = [
            promise.limit
            for promise in other.queries
            if (promise.query.split(), promise.path) == (sql.query.split(), sql.path)
            and (promise.tables == sql.tables or not (promise.translated and sql.translated))
        ]
        if not any(_implies_for_any_number(limit, sql.limit) for limit in limits):
            yield PromiseRef(one.name, sql.path, str(sql))
    for check in one.custom:
        limits = [item.limit for item in other.custom if _folded_check(item) == _folded_check(check)]
        if not any(_implies_for_any_number(limit, check.limit) for limit in limits):
            yield PromiseRef(one.name, check.path, str(check))
    kept = set(map(_folded_reference, other.references))
    for reference in one.references:
        if _folded_reference(reference) not in kept:
            yield from (PromiseRef(one.name, path, str(reference)) for path in reference.paths)


def _implies_for_any_number(strong: Threshold, weak: Threshold) -> bool:
    """`Threshold.implies` takes "at most 0" for "exactly 0", which holds only for a count."""
    return weak in (strong, replace(strong, warns=True)) if strong.forbids_any else strong.implies(weak)


def _folded_check(check: CustomPromise) -> object:
    return fold_case(check.engine), check.implementation, fold_path(check.path)


def _folded_reference(reference: ReferencePromise) -> object:
    pairs = zip(map(fold_path, reference.paths), map(fold_path, reference.targets), strict=True)
    return fold_path(reference.table), frozenset(pairs)


def _times_only_in(one: TablePromises, other: TablePromises) -> Iterator[PromiseRef]:
    """These concern everyone who reads the table, whichever column they are measured by."""
    if one.freshness is not None and (other.freshness is None or one.freshness < other.freshness):
        yield PromiseRef(one.name, (), f"new data at least every {durations.format_duration(one.freshness)}")
    for age in one.ages:
        limits = [item.seconds for item in other.ages if replace(item, seconds=age.seconds) == age]
        # Consumers also rely on retention to find old rows, so a shorter one is a loss too.
        if not any(limit == age.seconds or (limit < age.seconds and age.of == "newest") for limit in limits):
            yield PromiseRef(one.name, (), f"{format_name(age.path)}: {age}")
    for delay in one.delays:
        limits = [item.seconds for item in other.delays if replace(item, seconds=delay.seconds) == delay]
        if not any(limit <= delay.seconds for limit in limits):
            yield PromiseRef(one.name, (), str(delay))


def _unenforced_only_in(
    table: Identifier, one: Sequence[UnenforcedTerm], other: Sequence[UnenforcedTerm], promises: bool = True
) -> Iterator[PromiseRef]:
    """Yields the promises among the terms, or else the terms that only inform."""
    unchanged = set(other)
    by_subject: dict[object, list[UnenforcedTerm]] = {}
    for term in other:
        by_subject.setdefault(term.subject, []).append(term)
    for term in (term for term in one if term.is_promise == promises and term not in unchanged):
        if not any(item.implies(term) for item in by_subject.get(term.subject, ())):
            yield PromiseRef(table, term.path, f"{term} (not enforced)")


def _notes_only_in(one: Contract, other: Contract) -> Iterator[PromiseRef]:
    yield from _unenforced_only_in((), one.unenforced, other.unenforced, promises=False)
    for table in one.tables:
        if counterpart := other.table(table.name):
            yield from _unenforced_only_in(
                table.name, table.unenforced, counterpart.unenforced, promises=False
            )


def _terms_only_in(one: TablePromises, other: TablePromises) -> Iterator[PromiseRef]:
    if one.frozen and not other.frozen:
        yield PromiseRef(one.name, (), "a frozen schema", PromiseKind.FROZEN_SCHEMA)
    if one.region and not in_region(other.region, one.region):
        yield PromiseRef(one.name, (), f"storage in region {one.region}")
    if (one.rebuild_window or 0) < (other.rebuild_window or 0):
        window = one.rebuild_window and durations.format_duration(one.rebuild_window)
        yield PromiseRef(one.name, (), f"a rebuild takes at most {window}" if window else "no rebuilds")
    if other.quarantine and not one.quarantine:
        yield PromiseRef(one.name, (), "a batch is committed whole or not at all")
    if one.quarantine and other.quarantine and one.quarantine_retention > other.quarantine_retention:
        retention = durations.format_duration(one.quarantine_retention)
        yield PromiseRef(one.name, (), f"quarantined rows are kept for {retention}")
    if other.ignore_existing_data and not one.ignore_existing_data:
        yield PromiseRef(one.name, (), "value rules bind existing rows")
    if one.refuse_unproven and not other.refuse_unproven:
        yield PromiseRef(one.name, (), "refusal of unproven data")
    if (one.time_travel or 0) > (other.time_travel or 0):
        yield PromiseRef(one.name, (), f"time travel for {durations.format_duration(one.time_travel or 0)}")
    if one.max_format_version and one.max_format_version < (other.max_format_version or 99):
        yield PromiseRef(one.name, (), f"format version at most {one.max_format_version}")
    if one.unique_at_commit and not other.unique_at_commit:
        yield PromiseRef(one.name, (), "duplicate keys are refused")
    if one.append_only and not other.append_only:
        yield PromiseRef(one.name, (), "rows are never deleted or changed")
    cap, other_cap = one.max_deleted_percent, 0 if other.append_only else other.max_deleted_percent
    if cap is not None and (other_cap is None or cap < other_cap):
        yield PromiseRef(one.name, (), f"a commit deletes at most {cap:g}% of the rows")
    if one.batch_size_factor and one.batch_size_factor < (other.batch_size_factor or math.inf):
        yield PromiseRef(
            one.name, (), f"a warning of a batch {one.batch_size_factor:g} times off the usual size"
        )
    yield from _unenforced_only_in(one.name, one.unenforced, other.unenforced)
