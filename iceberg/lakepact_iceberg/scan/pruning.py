"""Decides whether a manifest or a file may hold a row that a filter matches.

Engines differ on NaN, on -0.0 and on the order of UUIDs, so a file is left out only if it matches for none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from pyiceberg.transforms import parse_transform
from pyiceberg.types import IcebergType

from lakepact_iceberg.manifest.manifests import ContentFile, Manifest, null_rows
from lakepact_iceberg.manifest.partitions import PartitionField
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.table import Column
from lakepact_iceberg.scan.expressions import Filter, Junction, Predicate

_TIME_TRANSFORMS = ("year", "month", "day", "hour")
_OR_EQUAL = {"lt": "lt-eq", "gt": "gt-eq"}


@dataclass(frozen=True, slots=True)
class _ValueSummary:
    """What is known of the values of a column or a partition field. The defaults rule nothing out."""

    may_have_null: bool = True
    has_nan: bool | None = None
    may_have_others: bool = True
    lower: Any = None
    upper: Any = None
    is_one_value: bool = False  # bounds may be loose or truncated, so equal ones do not prove that


def file_may_match(expression: Filter, file: ContentFile) -> bool:
    """Tests a file by its column statistics."""
    return file.rows != 0 and _evaluate(expression, lambda column: _from_file_statistics(column, file))


class PartitionFilter:
    """A row filter, projected onto the partition values of one spec. Table spec, "Scan Planning"."""

    def __init__(self, expression: Filter, spec: list[PartitionField]) -> None:
        self._spec = spec
        self._projected = self._project(expression)

    def manifest_may_match(self, manifest: Manifest) -> bool:
        summaries = manifest.summaries
        if summaries is None or len(summaries) != len(self._spec):
            return True
        return _evaluate(
            self._projected, lambda field: _from_partition_summary(summaries[field.id], field.type)
        )

    def file_may_match(self, file: ContentFile) -> bool:
        return _evaluate(self._projected, lambda field: _from_value(file.partition[field.id]))

    def _project(self, expression: Filter) -> Filter:
        """Projects a filter. In the result, a column stands for a partition field, and its id is that field's index."""
        if isinstance(expression, bool):
            return expression
        if isinstance(expression, Junction):
            return Junction(expression.needs_all, tuple(map(self._project, expression.parts)))
        parts = []
        for index, field in enumerate(self._spec):
            if field.source_id == expression.column.id and field.type and not field.is_source_dropped:
                on_field = replace(
                    expression, column=Column(index, (field.name,), field.type, required=False)
                )
                parts.append(_transform_predicate(on_field, field.transform, expression.column.type))
        return Junction(True, tuple(parts))


def _transform_predicate(predicate: Predicate, transform: str, source_type: str) -> Filter:
    """Returns a predicate that holds for the transformed value whenever this one holds for the source value."""
    operation, operands = predicate.operation, predicate.operands
    if transform == "identity" or operation in ("is-null", "not-null"):
        return predicate
    keeps_order = not transform.startswith("bucket")
    if operation != "in" and not (keeps_order and operation in ("lt", "lt-eq", "gt", "gt-eq", "starts-with")):
        return True
    if operation in _OR_EQUAL:
        if isinstance(operands[0], int):
            operands = (operands[0] + (1 if operation == "gt" else -1),)
        operation = _OR_EQUAL[operation]
    if not all(_is_safe_to_transform(operand, source_type) for operand in operands):
        return True
    try:
        apply = parse_transform(transform).transform(IcebergType.model_validate(source_type))
        results: tuple[Any, ...] = tuple(dict.fromkeys(map(apply, operands)))
    except (ValueError, TypeError, ArithmeticError):  # such as a year past 9999
        return True
    if transform in _TIME_TRANSFORMS and operation != "gt-eq":
        # Old Java writers put a time before 1970 one partition too high.
        raised = tuple(result + 1 for result in results if result < 0)
        results = results + raised if operation == "in" else raised or results
    return Predicate(predicate.column, operation, results)


def _is_safe_to_transform(operand: Any, source_type: str) -> bool:
    """Returns True if the source column could hold the value, and no writer's truncation would overflow near it."""
    if source_type in ("int", "long"):
        return isinstance(operand, int) and abs(operand) < 2 ** (30 if source_type == "int" else 62)
    return not isinstance(operand, Decimal) or source_type.endswith(f",{-int(operand.as_tuple().exponent)})")


def _evaluate(expression: Filter, summarize: Callable[[Column], _ValueSummary]) -> bool:
    if isinstance(expression, bool):
        return expression
    if isinstance(expression, Junction):
        return (all if expression.needs_all else any)(_evaluate(part, summarize) for part in expression.parts)
    return _may_match(expression, summarize(expression.column))


def _may_match(predicate: Predicate, summary: _ValueSummary) -> bool:
    operation = predicate.operation
    if operation == "is-null":
        return summary.may_have_null
    if operation == "is-nan":
        return summary.has_nan is not False
    if operation == "not-null":
        return summary.may_have_others or summary.has_nan is not False
    if operation == "not-nan":
        return summary.may_have_others or summary.may_have_null
    operands = list(map(values.comparable, predicate.operands))
    if operation in ("not-in", "not-starts-with"):
        return not (summary.is_one_value and _is_excluded(operation, operands, summary.lower))
    if operation in ("gt", "gt-eq") and summary.has_nan:  # in SQL, NaN is the greatest number
        return True
    if not summary.may_have_others:
        return False
    if predicate.column.type == "uuid" and operation != "in":
        return True
    return _within_bounds(operation, operands, summary.lower, summary.upper)


def _is_excluded(operation: str, operands: list[Any], value: Any) -> bool:
    """Returns True if a value fails a `not-in` or a `not-starts-with`."""
    if operation == "not-in":
        return value in operands and not _is_float_zero(value)
    return bool(value.startswith(operands[0]))


def _within_bounds(operation: str, operands: list[Any], lower: Any, upper: Any) -> bool:
    if operation == "in":
        return any(
            (lower is None or lower <= value) and (upper is None or value <= upper) for value in operands
        )
    (operand,) = operands
    if operation == "starts-with":
        length = len(operand)
        return (lower is None or lower[:length] <= operand) and (upper is None or operand <= upper[:length])
    bound = lower if operation in ("lt", "lt-eq") else upper
    if bound is None:
        return True
    if bound == operand:
        return operation not in _OR_EQUAL or _is_float_zero(operand)
    return bool((bound < operand) == (operation in ("lt", "lt-eq")))


def _is_float_zero(value: Any) -> bool:
    """Detects the value on which engines disagree: for Java, -0.0 is less than 0.0."""
    return isinstance(value, float) and value == 0


def _from_value(value: Any) -> _ValueSummary:
    if value is None or values.is_nan(value):
        return _ValueSummary(may_have_null=value is None, has_nan=value is not None, may_have_others=False)
    value = values.comparable(value)
    return _ValueSummary(may_have_null=False, has_nan=False, lower=value, upper=value, is_one_value=True)


def _from_partition_summary(summary: dict[str, Any], iceberg_type: str) -> _ValueSummary:
    lower, upper = values.from_bounds(summary.get("lower_bound"), summary.get("upper_bound"), iceberg_type)
    may_have_null = summary.get("contains_null") is not False
    has_nan = summary.get("contains_nan") if iceberg_type in values.FLOATS else False
    # Java takes a summary without bounds to have only nulls, but DuckDB writes none for some types.
    return _ValueSummary(may_have_null, has_nan, lower=lower, upper=upper)


def _from_file_statistics(column: Column, file: ContentFile) -> _ValueSummary:
    statistics = file.statistics
    nulls = null_rows(file, column)
    nans = statistics.nans.get(column.id) if column.type in values.FLOATS and nulls != file.rows else 0
    lower, upper = values.from_bounds(
        statistics.lower.get(column.id), statistics.upper.get(column.id), column.type
    )
    return _ValueSummary(
        may_have_null=nulls != 0,
        has_nan=None if nans is None else nans > 0,
        may_have_others=(nulls or 0) + (nans or 0) < file.rows,
        lower=lower,
        upper=upper,
    )
