"""Collects a sample of the rows that fail a check, for a person to look at."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from lakepact_common.errors import CatalogError
from lakepact_common.names import format_name
from lakepact_contracts.checks.bound_promise import null_count_ids
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult
from lakepact_contracts.model import TablePromises
from lakepact_iceberg.io.stores import FileReader
from lakepact_iceberg.metadata.table import Table

MAX_ROWS = 100
MAX_VALUE_LENGTH = 1000  # in characters, of text or of a nested value's JSON
MAX_BYTES = 4 << 20

FailedCheck = tuple[TablePromises, CheckResult]


@dataclass(frozen=True, slots=True)
class SampleRow:
    file: str
    position: int
    """The row's place in its file, counted from 0."""
    rules: list[str]
    columns: list[str]
    """The column that failed each rule."""
    values: dict[str, Any]


def collect(
    checker: DataChecker, store: FileReader, failed: Sequence[FailedCheck], before: Table | None, after: Table
) -> list[SampleRow]:
    """Returns up to `MAX_ROWS` of the rows that are new since `before`, shared evenly among the failed promises."""
    from lakepact_contracts.checks.new_failures import NewFailures  # it imports Arrow

    budget = checker.budget()
    bounds = {result.bound: promises for promises, result in failed if result.bound}
    earlier = checker.snapshot_files(store, before, budget) if before else None
    snapshot = checker.snapshot_files(store, after, budget, null_count_ids(list(bounds)))
    sources = deque(
        (
            bound.promise.rule,
            bound.column.name,
            NewFailures(checker.cache, promises, earlier, snapshot).rows(bound),
        )
        for bound, promises in bounds.items()
    )
    sources += [
        (result.violation.rule, ", ".join(map(format_name, result.key)), result.failing_rows())
        for _, result in failed
        if result.failing_rows
    ]
    sample: dict[tuple[str, int], SampleRow] = {}
    size = 0
    with suppress(*NO_ANSWER, CatalogError):
        while sources and len(sample) < MAX_ROWS and size < MAX_BYTES:
            rule, column, source = sources.popleft()
            if (row := next(source, None)) is None:
                continue
            sources.append((rule, column, source))
            if (row.file, row.position) not in sample:
                values = {name: _shortened(value) for name, value in row.values.items()}
                sample[row.file, row.position] = SampleRow(row.file, row.position, [], [], values)
                size += len(orjson.dumps(values))
            known = sample[row.file, row.position]
            if (rule, column) not in zip(known.rules, known.columns, strict=True):
                known.rules.append(rule)
                known.columns.append(column)
    return [sample[key] for key in sorted(sample)]


def _shortened(value: Any) -> Any:
    text = orjson.dumps(value).decode() if isinstance(value, list | dict) else value
    return (
        f"{text[:MAX_VALUE_LENGTH]}..." if isinstance(text, str) and len(text) > MAX_VALUE_LENGTH else value
    )
