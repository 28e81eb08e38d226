"""A parsed contract and its promises. These values are stored, so a new field needs a default."""

import hashlib
import itertools
import operator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from lakepact_common.durations import DAY
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_iceberg.metadata.table import promotes

Operator = Literal["=", "!=", ">", ">=", "<", "<=", "between", "not between"]
Status = Literal["draft", "active", "deprecated", "retired"]

DEFAULT_QUARANTINE_RETENTION = 30.0 * DAY

_COMPARE = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


class Enforcement(StrEnum):
    AT_COMMIT = "enforced at commit"
    AFTER_COMMIT = "checked after commit"
    NONE = "not enforced"


@dataclass(frozen=True, slots=True)
class Threshold:
    """A condition on a measured number. As in ODCS, `between` excludes both ends."""

    operator: Operator = "="
    value: float = 0
    upper: float = 0
    percent: bool = False

    def holds(self, number: float) -> bool:
        if self.operator in _COMPARE:
            return bool(_COMPARE[self.operator](number, self.value))
        return (self.value < number < self.upper) == (self.operator == "between")

    def holds_for(self, count: float, rows: int) -> bool:
        if self.percent:
            return self.holds(100 * count / rows) if rows else True
        return self.holds(count)

    def distance(self, number: float) -> float:
        """Returns how far a number that does not meet the threshold is from its nearest edge."""
        edges = (self.value,) if self.operator in _COMPARE else (self.value, self.upper)
        return min(abs(number - edge) for edge in edges)

    def decide(self, low: float, high: float) -> bool | None:
        """Tests a number that is known only to lie in a range. Returns None if the result varies within the range."""
        points = sorted({low, high, *(edge for edge in (self.value, self.upper) if low < edge < high)})
        midpoints = [(a + b) / 2 for a, b in itertools.pairwise(points)]
        outcomes = {self.holds(point) for point in points + midpoints}
        return outcomes.pop() if len(outcomes) == 1 else None

    def implies(self, other: "Threshold") -> bool:
        if self.forbids_any:
            return other.holds(0)
        edges = sorted({self.value, self.upper, other.value, other.upper})
        points = [edges[0] - 1, *edges, edges[-1] + 1]
        points += [(a + b) / 2 for a, b in itertools.pairwise(edges)]
        return self.percent == other.percent and all(
            other.holds(point) for point in points if self.holds(point)
        )

    @property
    def forbids_any(self) -> bool:
        """True if zero is the only count that meets the threshold."""
        less_than_one = self.operator == "<" and self.value == 1 and not self.percent
        return less_than_one or (self.operator in ("=", "<=") and self.value == 0)

    def __str__(self) -> str:
        upper = f" and {self.upper:.15g}" if self.operator not in _COMPARE else ""
        return f"{self.operator} {self.value:.15g}{upper}{'%' if self.percent else ''}"


@dataclass(frozen=True, slots=True)
class ColumnPromise:
    """The column exists under this name, with one of these types. With no types, any type is accepted."""

    path: Identifier
    types: tuple[str, ...] = ()
    required: bool = False
    primary_key: bool = False
    partitioned: bool = False
    # These two tell which column of the version before this one is, and promise nothing.
    id: str = field(default="", compare=False)
    renamed_from: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        return format_name(self.path)

    def accepts(self, iceberg_type: str) -> bool:
        """`decimal` and `fixed` stand for every size, and `decimal(*,0)` for whole numbers."""
        family = iceberg_type.partition("(")[0].partition("[")[0]
        integer_form = "decimal(*,0)" if family == "decimal" and iceberg_type.endswith(",0)") else family
        return not self.types or not {iceberg_type, family, integer_form}.isdisjoint(self.types)

    def widening_of(self, iceberg_type: str, format_version: int = 3) -> str | None:
        """Returns the promised type that Iceberg can widen a column to, if the column's own is not promised."""
        if self.accepts(iceberg_type) or (iceberg_type == "date" and format_version < 3):
            return None
        return next((wider for wider in self.types if promotes(iceberg_type, wider)), None)


@dataclass(frozen=True, slots=True)
class ValuePromise:
    """A limit on how many of a column's values may fail a value rule. The default is none.

    Arguments are stored as they were written, and converted to the column's type when they are checked.
    """

    rule: str  # a name in `rules.VALUE_RULES`
    path: Identifier
    arguments: tuple[str, ...] = ()
    exclusive: bool = False
    limit: Threshold = Threshold()
    timezone: str = "UTC"


@dataclass(frozen=True, slots=True)
class UniquePromise:
    paths: tuple[Identifier, ...]
    limit: Threshold = Threshold()

    def __str__(self) -> str:
        names = ", ".join(map(format_name, self.paths))
        return (
            f"no duplicates in ({names})"
            if self.limit.forbids_any
            else f"duplicates in ({names}) {self.limit}"
        )


@dataclass(frozen=True, slots=True)
class SqlPromise:
    query: str
    limit: Threshold
    path: Identifier = ()

    def __str__(self) -> str:
        return f"({' '.join(self.query.split())}) {self.limit}"


@dataclass(frozen=True, slots=True)
class ColumnRename:
    """A promised column had another name in an earlier version, and the table may still use that name."""

    path: Identifier
    former: str  # the last part of the earlier path
    declared: bool = True  # False if it is only likely: see `likely_renames`
    kept_values: tuple[ValuePromise, ...] = ()  # of a likely rename, the promises that both versions make


@dataclass(frozen=True, slots=True)
class TablePromises:
    name: Identifier  # the namespace's levels, then the table
    alias: str  # the schema object's `name`, by which SQL rules may call the table
    columns: tuple[ColumnPromise, ...] = ()
    values: tuple[ValuePromise, ...] = ()
    row_counts: tuple[Threshold, ...] = ()
    unique: tuple[UniquePromise, ...] = ()
    queries: tuple[SqlPromise, ...] = ()
    frozen: bool = False
    time_travel: float | None = None
    max_format_version: int | None = None
    freshness: float | None = None
    refuse_unproven: bool = False
    region: str | None = None
    tags: tuple[tuple[Identifier, str], ...] = ()  # (column, tag); the column is empty for a tag on the table
    rebuild_window: float | None = None
    quarantine: bool = False  # whether a batch's failing rows are set aside, and the others committed
    quarantine_retention: float = DEFAULT_QUARANTINE_RETENTION
    ignore_existing_data: bool = False
    # These are set when the file is applied, with the newest first.
    renames: tuple[ColumnRename, ...] = field(default=(), compare=False)

    @property
    def about_data(self) -> bool:
        return bool(self.values or self.row_counts or self.unique or self.queries)

    def without_values(self) -> "TablePromises":
        declared = tuple(rename for rename in self.renames if rename.declared)
        return replace(self, values=(), renames=declared)


@dataclass(frozen=True, slots=True)
class Clause:
    """One statement of a contract, and how the catalog enforces it."""

    line: int = field(compare=False)
    table: str
    column: str
    text: str
    enforcement: Enforcement
    reason: str = ""
    about_data: bool = False


@dataclass(frozen=True, slots=True)
class SupportChannel:
    """An entry of the contract's `support` section: where its owner can be reached."""

    name: str
    tool: str
    url: str


@dataclass(frozen=True, slots=True)
class Contract:
    """Two contracts are equal if they mean the same, whatever the line numbers and the order in their files."""

    id: str
    version: str
    status: Status
    tables: tuple[TablePromises, ...] = ()
    name: str = ""
    owner: str = ""
    notice_period: float = 7 * DAY
    support: tuple[SupportChannel, ...] = ()
    clauses: tuple[Clause, ...] = ()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Contract) and self._meaning() == other._meaning())

    def __hash__(self) -> int:
        return hash((self.id, self.version))

    def _meaning(self) -> dict[str, object]:
        tables = {table.name: _without_order(table) for table in self.tables}
        return _without_order(self) | {"tables": tables}

    def digest(self) -> str:
        """It is the same for equal contracts with the same renames, in every process."""
        renames = sorted(repr((table.name, rename)) for table in self.tables for rename in table.renames)
        return hashlib.sha256(repr((_canonical(self), renames)).encode()).hexdigest()

    def clauses_at(self, stage: str) -> list[Clause]:
        """Returns the clauses as they are enforced at a stage of the contract's life."""
        if stage in ("active", "deprecated"):
            return list(self.clauses)
        state = {"draft": "is a draft", "proposed": "is only proposed"}.get(stage, "has ended")
        return [
            clause
            if clause.enforcement is Enforcement.NONE
            else replace(
                clause,
                enforcement=Enforcement.NONE,
                reason=f"the contract {state}; in force, this is {clause.enforcement}",
            )
            for clause in self.clauses
        ]

    def table(self, name: Identifier) -> TablePromises | None:
        wanted = fold_path(name)
        return next((table for table in self.tables if fold_path(table.name) == wanted), None)


def _without_order(promises: Contract | TablePromises) -> dict[str, object]:
    """Returns the fields by name, with each tuple as a set."""
    values = _compared_fields(promises)
    return {name: set(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _compared_fields(value: Any) -> dict[str, object]:
    return {
        attribute.name: getattr(value, attribute.name) for attribute in fields(value) if attribute.compare
    }


def _canonical(value: object) -> object:
    if is_dataclass(value):
        return list(map(_canonical, _compared_fields(value).values()))
    if isinstance(value, tuple) and not all(isinstance(item, str) for item in value):
        return sorted(repr(_canonical(item)) for item in value)
    return float(value) if isinstance(value, int) else value  # a stored 7 is read back as 7.0
