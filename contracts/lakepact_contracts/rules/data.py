"""The rules on a table's data as a whole. Each docstring names the check that reports the rule."""

from lakepact_contracts.rules.base import Rule
from lakepact_contracts.rules.registry import register


@register
class RowCount(Rule):
    """The table has too few or too many rows. `DataChecker` reports it."""

    name = "row-count"


@register
class DataUnreadable(Rule):
    """A manifest or a data file is missing or damaged. `DataChecker` reports it."""

    name = "data-unreadable"


@register
class DataUnproven(Rule):
    """`DataChecker` ran out of budget. The commit pipeline reports it if the contract refuses unproven data."""

    name = "data-unproven"


@register
class DuplicateValues(Rule):
    """A key occurs more than once. `checks.duplicates` reports it for new rows, and `checks.sql_checks` for all."""

    name = "duplicate-values"


@register
class SqlRule(Rule):
    """A query's result is outside its limit. `checks.sql_checks` reports it after the commit."""

    name = "sql-rule"


@register
class DataLate(Rule):
    """No new rows have arrived in time, or a column's newest value is too old. The catalog's monitoring reports it."""

    name = "data-late"


@register
class ReferenceMissing(Rule):
    """A foreign key has no row in the table that it refers to. `checks.sql_checks` reports it after the commit."""

    name = "reference-missing"


@register
class CustomRule(Rule):
    """A plug-in's check fails. `checks.plugin_checks` reports it after the commit."""

    name = "custom-rule"


@register
class DataTooOld(Rule):
    """A row is older than `retention` allows. The catalog's monitoring reports it."""

    name = "data-too-old"


@register
class DataDelayed(Rule):
    """New rows were processed too long after their source's time. The catalog's monitoring reports it."""

    name = "data-delayed"


@register
class RowsRemoved(Rule):
    """A commit deletes or changes rows of an append-only table. `checks.change_checks` reports it."""

    name = "rows-removed"


@register
class TooManyDeleted(Rule):
    """A commit deletes a larger share of the rows than is allowed. `checks.change_checks` reports it."""

    name = "too-many-deleted"


@register
class UnusualBatchSize(Rule):
    """A batch is far larger or smaller than recent ones. `checks.change_checks` reports it, as a warning."""

    name = "unusual-batch-size"
