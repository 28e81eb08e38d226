"""The rules on a table's metadata. Each docstring gives the harm that the rule prevents.

Rules compare the table before a commit with the table after it, and never look at the commit's updates.
"""

from collections.abc import Iterator
from dataclasses import replace

from lakepact_common import durations
from lakepact_common.json_types import Json
from lakepact_common.names import format_name, in_region
from lakepact_contracts import alterations, renames
from lakepact_contracts.model import ColumnPromise, TablePromises, ValuePromise
from lakepact_contracts.rules.base import (
    ColumnChange,
    ColumnRule,
    Rule,
    RuleViolation,
    TableChange,
    TableRule,
)
from lakepact_contracts.rules.registry import describe_promise, register, typed_arguments
from lakepact_iceberg.metadata import staging_branches
from lakepact_iceberg.metadata.table import NAME_MAPPING, Column, Table, list_delta, promotes


@register
class ColumnDropped(ColumnRule):
    """A query that selects the column fails once it is gone."""

    name = "column-dropped"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        if change.new is None and change.named is None:
            yield self.violation(change.promise.path, f"Dropping {change.subject}")

    @classmethod
    def check_renamed(
        cls, name: str, promise: ColumnPromise, before: Table, after: Table
    ) -> Iterator[RuleViolation]:
        """A column that has been renamed against its contract can be renamed back, but not once it is dropped."""
        if before.is_view or before.columns.keys() <= after.columns.keys():
            return
        former = (
            before.with_schema(schema).column(promise.path) for schema in reversed(before.metadata["schemas"])
        )
        latest = next(filter(None, former), None)
        if latest and latest.id not in after.columns and (column := before.columns.get(latest.id)):
            detail = f"It is promised as {latest.name!r}."
            yield cls.violation(promise.path, f"Dropping column {column.name!r} of {name}", detail)


@register
class ColumnReplaced(ColumnRule):
    """Iceberg finds values by field id, so under a new id the old rows read as null."""

    name = "column-replaced"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        if change.named is None or change.named is change.new or change.is_renamed_away:
            return
        if change.named.path == change.old.path:
            description = f"Dropping and re-adding {change.subject}"
        else:
            description = f"Adding {change.named.name!r} in place of renaming {change.subject} to it"
        yield self.violation(change.promise.path, description, "Existing rows would read as null.")


@register
class ColumnRenamed(ColumnRule):
    """Queries use the old name, and some engines are case-sensitive."""

    name = "column-renamed"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        if change.new and change.is_renamed_away:
            yield self.violation(change.promise.path, f"Renaming {change.subject} to {change.new.name!r}")


@register
class ColumnShadowed(ColumnRule):
    """Case-insensitive engines cannot choose between `amount` and `AMOUNT`."""

    name = "column-shadowed"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        if len(change.after.named(change.old.path)) > len(change.before.named(change.old.path)):
            description = f"Adding a name that differs only by case from {change.subject}"
            yield self.violation(change.promise.path, description)


@register
class ColumnRetyped(ColumnRule):
    """Readers expect the promised type. It may widen, but only to a type that the contract allows."""

    name = "column-retyped"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        old, new = change.old, change.new
        if (
            new
            and new.type != old.type
            and not (promotes(old.type, new.type) and change.promise.accepts(new.type))
        ):
            yield self.violation(
                change.promise.path, f"Changing {change.subject} from {old.type} to {new.type}"
            )


@register
class ColumnMadeOptional(ColumnRule):
    """Code that was generated from the schema relies on a required column staying required."""

    name = "column-made-optional"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        if change.new and change.promise.required and change.old.required and not change.new.required:
            yield self.violation(change.promise.path, f"Making {change.subject} optional")


@register
class IdentifierChanged(ColumnRule):
    """Upserts and change feeds match rows on the identifier columns."""

    name = "identifier-changed"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        if not (change.new and change.promise.primary_key):
            return
        old_ids = change.before.identifier_ids
        if change.old.id in old_ids and change.after.identifier_ids != old_ids:
            yield self.violation(change.promise.path, f"Changing the identifier that holds {change.subject}")


@register
class PartitionRemoved(ColumnRule):
    """A query that filters on the column would go from reading one partition to a full scan."""

    name = "partition-removed"

    def check(self, change: ColumnChange) -> Iterator[RuleViolation]:
        removed_ids = change.before.partition_source_ids - change.after.partition_source_ids
        if change.new and change.promise.partitioned and change.old.id in removed_ids:
            yield self.violation(change.promise.path, f"No longer partitioning by {change.subject}")


@register
class SchemaFrozen(TableRule):
    """`SELECT *` into a fixed target breaks on any schema change, except one to a column's documentation."""

    name = "schema-frozen"

    def check(
        self, change: TableChange, promises: TablePromises, before: Table, after: Table
    ) -> Iterator[RuleViolation]:
        if not promises.frozen or before.schema is after.schema:
            return
        # The table may still catch up with a revision's renames and widenings, of which every signer has had notice.
        old, new = alterations.made(before, promises), alterations.made(after, promises)
        if self._shape(old, change.is_rebuild) != self._shape(new, change.is_rebuild):
            yield self.violation((), f"Changing the frozen schema of {change.table}")

    @staticmethod
    def _shape(table: Table, is_rebuild: bool) -> object:
        """Each version of a view, and each rebuild of a table, assigns new field ids."""
        by_name = table.is_view or is_rebuild
        columns = [
            replace(column, doc=None, id=0, parent=0) if by_name else replace(column, doc=None)
            for column in table.columns.values()
        ]
        return columns, {table.columns[field_id].path for field_id in table.identifier_ids}


@register
class SnapshotExpired(TableRule):
    """A time travel query fails once its snapshot is gone."""

    name = "snapshot-expired"

    def check(
        self, change: TableChange, promises: TablePromises, before: Table, after: Table
    ) -> Iterator[RuleViolation]:
        if promises.time_travel is None:
            return
        cutoff_ms = (change.now - promises.time_travel) * 1000
        old, new = list_delta(before.snapshots, after.snapshots) or (before.snapshots, after.snapshots)
        kept = set(map(self._identity, new))
        expired_ids = [
            snapshot["snapshot-id"]
            for snapshot in old
            if snapshot["timestamp-ms"] > cutoff_ms and self._identity(snapshot) not in kept
        ]
        if expired_ids:
            temporary = staging_branches.temporary_snapshots(before)
            expired_ids = [snapshot_id for snapshot_id in expired_ids if snapshot_id not in temporary]
        if expired_ids:
            period = durations.format_duration(promises.time_travel)
            description = f"Expiring snapshots of {change.table} younger than {period}"
            yield self.violation(
                (), description, f"{len(expired_ids)} would go, among them {expired_ids[-1]}."
            )

    @staticmethod
    def _identity(snapshot: Json) -> object:
        return snapshot["snapshot-id"], snapshot.get("manifest-list")


@register
class FormatTooNew(TableRule):
    """A format upgrade cannot be undone, and older readers cannot open the result."""

    name = "format-too-new"

    def check(
        self, change: TableChange, promises: TablePromises, before: Table, after: Table
    ) -> Iterator[RuleViolation]:
        if after.format_version > max(
            before.format_version, promises.max_format_version or after.format_version
        ):
            yield self.violation((), f"Upgrading {change.table} to format version {after.format_version}")

    @classmethod
    def check_existing(
        cls, table_name: str, promises: TablePromises, table: Table
    ) -> Iterator[RuleViolation]:
        if not table.is_view and table.format_version > (promises.max_format_version or table.format_version):
            yield cls.violation((), f"Having {table_name} at format version {table.format_version}")


@register
class ColumnUnmapped(TableRule):
    """Files without field ids are read through the name mapping, and read as null without it."""

    name = "column-unmapped"

    def check(
        self, change: TableChange, promises: TablePromises, before: Table, after: Table
    ) -> Iterator[RuleViolation]:
        if before.properties.get(NAME_MAPPING) == after.properties.get(NAME_MAPPING):
            return
        for promise in promises.columns:
            column = renames.find(before, promise.path, promises)
            if column is None or column.id not in after.columns:
                continue
            if not before.mapped_names(column) <= after.mapped_names(column):
                description = f"Taking column {column.name!r} of {change.table} out of the name mapping"
                yield self.violation(promise.path, description, "Imported files would read it as null.")


@register
class TableDropped(Rule):
    """Every query on the table fails once it is gone."""

    name = "table-dropped"

    @classmethod
    def check(cls, change: TableChange) -> Iterator[RuleViolation]:
        if change.after is None and not change.renamed_to:
            yield cls.violation((), f"Dropping {change.table}")


@register
class TableRenamed(Rule):
    """Queries use the old name."""

    name = "table-renamed"

    @classmethod
    def check(cls, change: TableChange) -> Iterator[RuleViolation]:
        if change.after is None and change.renamed_to:
            yield cls.violation((), f"Renaming {change.table} to {format_name(change.renamed_to)}")


@register
class ColumnMissing(Rule):
    """A query that selects the column fails if the table never had it."""

    name = "column-missing"

    @classmethod
    def check(cls, table_name: str, promise: ColumnPromise, column: Column | None) -> Iterator[RuleViolation]:
        if column is None:
            yield cls.violation(promise.path, f"Having no column {promise.name!r} in {table_name}")


@register
class TypeMismatch(Rule):
    """Readers expect the promised type, and a value rule cannot be checked on a type that it does not fit."""

    name = "type-mismatch"

    @classmethod
    def check(cls, table_name: str, promise: ColumnPromise, column: Column | None) -> Iterator[RuleViolation]:
        if column and not promise.accepts(column.type):
            detail = f"The contract says {' or '.join(promise.types)}."
            yield cls.violation(promise.path, cls._describe(table_name, column), detail)

    @classmethod
    def check_value_promise(
        cls, table_name: str, promise: ValuePromise, column: Column
    ) -> Iterator[RuleViolation]:
        try:
            typed_arguments(promise, column.type)
        except ValueError as error:
            detail = f"The contract says '{describe_promise(promise)}', but {error}."
            yield cls.violation(promise.path, cls._describe(table_name, column), detail)

    @staticmethod
    def _describe(table_name: str, column: Column) -> str:
        return f"Having column {column.name!r} of {table_name} as {column.type}"


@register
class PartitionMissing(Rule):
    """A query that filters on the column scans the whole table."""

    name = "partition-missing"

    @classmethod
    def check(
        cls, table_name: str, promise: ColumnPromise, column: Column, table: Table
    ) -> Iterator[RuleViolation]:
        if promise.partitioned and not table.is_view and column.id not in table.partition_source_ids:
            yield cls.violation(promise.path, f"Not partitioning {table_name} by column {column.name!r}")


@register
class WrongRegion(Rule):
    """The data would be stored outside the region that `residency` requires."""

    name = "wrong-region"

    @classmethod
    def check(cls, promises: TablePromises, region: str | None) -> Iterator[RuleViolation]:
        """`region` is the region of the table's warehouse."""
        if promises.region and not in_region(region, promises.region):
            where = f"region {region}" if region else "a warehouse with no region"
            description = f"Having {format_name(promises.name)} in {where}"
            yield cls.violation((), description, f"The contract says {promises.region}.")
