"""Runs the schema rules on a commit, or on a table as it stands.

A promise that the table did not keep before the commit (after an override, or while a revision is pending) blocks
only changes to that column.
"""

from collections.abc import Iterator

from lakepact_common.names import Identifier, format_name
from lakepact_contracts import renames
from lakepact_contracts.model import TablePromises
from lakepact_contracts.rules import schema
from lakepact_contracts.rules.base import ColumnChange, RuleViolation, TableChange
from lakepact_contracts.rules.registry import COLUMN_RULES, TABLE_RULES
from lakepact_iceberg.metadata.table import Table

wrong_region = schema.WrongRegion.check


def violations(change: TableChange, promises: TablePromises) -> list[RuleViolation]:
    """Returns a violation for every promise about metadata that the change breaks."""
    before, after = change.before, change.after
    if after is None:
        return [*schema.TableRenamed.check(change), *schema.TableDropped.check(change)]
    if before is None:
        return list(mismatches(promises, after))
    if change.is_rebuild:
        promises = renames.outstanding(promises, before)
        known = {(violation.rule, violation.path) for violation in mismatches(promises, before)}
        new = [item for item in mismatches(promises, after) if (item.rule, item.path) not in known]
        return [*new, *schema.SchemaFrozen().check(change, promises, before, after)]
    result: list[RuleViolation] = []
    if before.schema is not after.schema or before.partition_source_ids != after.partition_source_ids:
        result += _column_violations(change.table, promises, before, after)
    for rule in TABLE_RULES:
        result += rule.check(change, promises, before, after)
    return result


def mismatches(promises: TablePromises, table: Table) -> Iterator[RuleViolation]:
    """Yields a violation for every promise that the table's current metadata does not keep."""
    name = format_name(promises.name)
    reported: set[Identifier] = set()  # the columns that are missing or have the wrong type
    for promise in promises.columns:
        if _is_nested_in(promise.path, reported):
            continue
        column = renames.find(table, promise.path, promises)
        problems = [
            *schema.ColumnMissing.check(name, promise, column),
            *schema.TypeMismatch.check(name, promise, column),
        ]
        if problems:
            reported.add(promise.path)
            yield from problems
        elif column:
            yield from schema.PartitionMissing.check(name, promise, column, table)
    for value_promise in promises.values:
        if (
            column := renames.find(table, value_promise.path, promises)
        ) and value_promise.path not in reported:
            yield from schema.TypeMismatch.check_value_promise(name, value_promise, column)
    yield from schema.FormatTooNew.check_existing(name, promises, table)


def _column_violations(
    name: str, promises: TablePromises, before: Table, after: Table
) -> Iterator[RuleViolation]:
    removed: set[Identifier] = set()  # a dropped or renamed struct is reported once, not once per member
    promises = renames.outstanding(promises, before)
    for promise in promises.columns:
        if _is_nested_in(promise.path, removed):
            continue
        old = renames.find(before, promise.path, promises)
        named = renames.find(after, promise.path, promises)
        if old is None and named is None:
            dropped = list(schema.ColumnDropped.check_renamed(name, promise, before, after))
            if dropped:
                removed.add(promise.path)
            yield from dropped
            continue
        if old is None or not (promise.accepts(old.type) or promise.widening_of(old.type)):
            if named and (old is None or old.type != named.type):
                yield from schema.TypeMismatch.check(name, promise, named)
            continue
        # A view stores no rows, and each of its versions assigns new field ids.
        new = named if after.is_view else after.columns.get(old.id)
        change = ColumnChange(name, before, after, old, new, promise, named)
        if change.new is None or change.is_renamed_away:
            removed.add(promise.path)
        for rule in COLUMN_RULES:
            yield from rule.check(change)


def _is_nested_in(path: Identifier, parents: set[Identifier]) -> bool:
    return any(path[:length] in parents for length in range(1, len(path)))
