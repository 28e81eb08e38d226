"""The rule that protects a view from changes to what it reads."""

from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_contracts.rules.base import Rule, RuleViolation, TableChange
from lakepact_contracts.rules.registry import register
from lakepact_iceberg.metadata.table import Column, Table


@register
class ViewBroken(Rule):
    """Every query on a view fails once a table or a column that the view reads is gone, even if only a filter uses it."""

    name = "view-broken"

    @classmethod
    def caused_by(cls, change: TableChange, column: Identifier, detail: str) -> RuleViolation:
        """`column` is the name in the view's query that no longer fits, if it is known."""
        before, after = change.before, change.after
        if after is None:
            renaming = change.renamed_to and f"Renaming {change.table} to {format_name(change.renamed_to)}"
            return cls.violation((), renaming or f"Dropping {change.table}", detail)
        if before is None:
            return cls.violation((), f"Creating {change.table}", detail)
        old, new = _ending_in(before, column), _ending_in(after, column)
        if old and new in replaced_columns(change):
            description = f"Dropping and re-adding column {old.name!r} of {change.table}"
            return cls.violation(
                old.path, description, f"{detail} The new one reads as null in existing rows."
            )
        if old and new and old.type != new.type:
            description = f"Changing column {old.name!r} of {change.table} from {old.type} to {new.type}"
            return cls.violation(old.path, description, detail)
        if old and not new:
            renamed = None if after.is_view or change.is_rebuild else after.columns.get(old.id)
            subject = f"column {old.name!r} of {change.table}"
            description = f"Renaming {subject} to {renamed.name!r}" if renamed else f"Dropping {subject}"
            return cls.violation(old.path, description, detail)
        if new and not old:
            return cls.violation(new.path, f"Adding column {new.name!r} to {change.table}", detail)
        return cls.violation((), f"Changing the columns of {change.table}", detail)


def replaced_columns(change: TableChange) -> list[Column]:
    """Returns the new columns that take the name of an old one. Iceberg finds values by field id, so they are empty."""
    before, after = change.before, change.after
    if not (before and after) or after.is_view or change.is_rebuild:
        return []
    return [
        column
        for column in after.columns.values()
        if column.id not in before.columns and before.column(column.path)
    ]


def _ending_in(table: Table, path: Identifier) -> Column | None:
    """A query may reach a nested column through an alias of its struct."""
    nested = (item for item in table.columns.values() if fold_path(item.path[-len(path) :]) == path)
    return table.column(path) or (next(nested, None) if len(path) > 1 else None)
