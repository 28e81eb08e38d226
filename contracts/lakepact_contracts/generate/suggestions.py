"""Finds the value rules that a table's statistics suggest.

Only rules that later rows are likely to keep are suggested. The smallest or largest value so far is not one of them.
"""

import re
from collections.abc import Iterable

from lakepact_contracts.model import ValuePromise
from lakepact_contracts.rules.values import NullValues, ValueTooSmall
from lakepact_iceberg.manifest.manifests import ContentFile, null_rows
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.table import Column, Table

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Such a quantity may well be negative tomorrow, even if it has not been so far.
_SIGNED = re.compile(
    "(adjustment|altitude|balance|change|delay|delta|diff|difference|elevation|gain|growth|hash|lat|latitude|lng"
    "|lon|longitude|margin|net|offset|pnl|profit|temp|temperature|variance)s?"
)


def candidates(table: Table, files: Iterable[ContentFile]) -> list[ValuePromise]:
    """Returns the rules that the statistics of every data file support.

    Deleted rows count too, which can only rule a suggestion out. Bounds leave NaN out and some writers do not
    count it, so the caller must confirm the rules against the data.
    """
    leaves = [
        column
        for column in table.columns.values()
        if not column.repeated and column.type not in ("struct", "list", "map")
    ]
    never_null = {column.id: column for column in leaves if not column.required}
    never_negative = {column.id: column for column in leaves if _may_have_minimum(column)}
    with_values = set()
    for file in files:
        never_null = {key: column for key, column in never_null.items() if null_rows(file, column) == 0}
        for column in list(never_negative.values()):
            if null_rows(file, column) == file.rows:
                continue
            with_values.add(column.id)
            if not _is_non_negative(file, column):
                del never_negative[column.id]
        if file.rows:
            with_values.update(never_null)
    return [
        *(
            ValuePromise(NullValues.name, column.path)
            for key, column in never_null.items()
            if key in with_values
        ),
        *(
            ValuePromise(ValueTooSmall.name, column.path, ("0",))
            for key, column in never_negative.items()
            if key in with_values
        ),
    ]


def _may_have_minimum(column: Column) -> bool:
    is_number = column.type in ("int", "long", *values.FLOATS) or column.type.startswith("decimal")
    return is_number and not any(_SIGNED.fullmatch(word.lower()) for word in _WORD.findall(column.path[-1]))


def _is_non_negative(file: ContentFile, column: Column) -> bool:
    statistics = file.statistics
    lower, _ = values.from_bounds(statistics.lower.get(column.id), None, column.type)
    return lower is not None and lower >= 0 and not statistics.nans.get(column.id)
