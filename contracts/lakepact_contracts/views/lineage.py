"""Finds the columns from which each column of a view takes its values."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp

from lakepact_common.names import Identifier
from lakepact_contracts.views.binder import Binder
from lakepact_contracts.views.definition import ViewDefinition
from lakepact_contracts.views.problems import Catalog, paired_outputs
from lakepact_contracts.views.scopes import Origin, Output, Scope, changed
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class ColumnSource:
    column: str  # of the view
    table: Identifier
    source: Identifier  # the path of a column of that table
    computed: bool  # False if the view passes the column on as it is


def sources(definition: ViewDefinition, catalog: Catalog) -> set[ColumnSource] | None:
    """Returns None if the SQL cannot be analysed. A column that only filters, joins or sorts is not a source."""
    found: dict[Identifier, Table | None] = {}

    def find(reference: exp.Table) -> Table | None:
        for name in definition.candidates(reference):
            if name not in found:
                found[name] = catalog(name)
            if table := found[name]:
                return table
        return None

    if definition.unreadable:
        return None
    try:
        results = [_ValueBinder(find).query(query) for query in definition.queries]
    except (RecursionError, OverflowError):
        return None
    names = {id(table): name for name, table in found.items()}
    return {
        ColumnSource(column.name, names[id(origin.table)], origin.column.path, not origin.unchanged)
        for result in results
        for column, output in paired_outputs(definition, result)
        for origin in output.origins
    }


class _ValueBinder(Binder):
    """Gives an expression every column that it reads as an origin, and not only those that decide its type."""

    def __init__(self, find: Callable[[exp.Table], Table | None]) -> None:
        super().__init__(find)
        self._read: list[set[Origin]] = []  # for each expression that is being resolved

    def _expression(self, node: exp.Expr, scope: Scope) -> frozenset[Origin]:
        self._read.append(set())
        typed = super()._expression(node, scope)
        read = frozenset(self._read.pop())
        if self._read:
            self._read[-1] |= read
        return typed if typed and all(origin.unchanged for origin in typed) else changed(typed | read)

    def _resolve(self, written: list[str], scope: Scope, certain: bool = True) -> frozenset[Origin]:
        origins = super()._resolve(written, scope, certain)
        if self._read:
            self._read[-1] |= origins
        return origins

    def _member(self, output: Output, path: list[str]) -> frozenset[Origin]:
        """A member of a computed value may come from any column that went into it."""
        computed = frozenset(origin for origin in output.origins if not origin.unchanged)
        return computed | super()._member(Output(output.name, output.origins - computed), path)
