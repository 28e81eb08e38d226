"""A parsed contract and its promises. These values are stored, so a new field is declared with `_added`."""

import hashlib
import itertools
import operator
import re
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from lakepact_common.durations import DAY, format_duration
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_iceberg.metadata.table import promotes

Operator = Literal["=", "!=", ">", ">=", "<", "<=", "between", "not between"]
Status = Literal["draft", "active", "deprecated", "retired"]

DEFAULT_QUARANTINE_RETENTION = 30.0 * DAY
MAX_TERM_SHOWN = 200  # characters

_IS_ADDED = "added"
_COMPARE = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}

_CLOCK = re.compile(
    r"\b((get_)?current_(local)?(date|time)|localtime|(now|today|age|ago|transaction_timestamp)\s*\()",
    re.IGNORECASE,
)


def _added(default: Any) -> Any:
    """Declares a field that digests leave out while it has its default, so that those stored before it stay valid."""
    return field(default=default, repr=False, metadata={_IS_ADDED: True})


def _only_path(paths: tuple[Identifier, ...]) -> Identifier:
    """A key of several columns is reported on the table, and not on one of them."""
    return paths[0] if len(paths) == 1 else ()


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
    warns: bool = _added(False)  # ODCS `severity: warning`: a failure is reported, and stops nothing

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
        if self.warns and not other.warns:
            return False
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
        return f"{self.operator} {self.value:.15g}{upper}{'%' if self.percent else ''}{self.severity_note}"

    @property
    def severity_note(self) -> str:
        return " (warning)" if self.warns else ""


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

    @property
    def path(self) -> Identifier:
        return _only_path(self.paths)

    def __str__(self) -> str:
        names = ", ".join(map(format_name, self.paths))
        return (
            f"no duplicates in ({names}){self.limit.severity_note}"
            if self.limit.forbids_any
            else f"duplicates in ({names}) {self.limit}"
        )


@dataclass(frozen=True, slots=True)
class SqlPromise:
    query: str
    limit: Threshold
    path: Identifier = ()
    # The query in DuckDB's dialect, if it cannot run as it was written. `{table 1}` is the first of `tables`.
    translated: str = _added("")
    tables: tuple[Identifier, ...] = _added(())  # the other tables that it reads

    def __str__(self) -> str:
        return f"({' '.join(self.query.split())}) {self.limit}"

    @property
    def reads_the_clock(self) -> bool:
        """Its result can then change without a commit."""
        return bool(_CLOCK.search(self.translated or self.query))


@dataclass(frozen=True, slots=True)
class ReferencePromise:
    """A foreign key. As in SQL, a row with a null in the key refers to nothing."""

    paths: tuple[Identifier, ...]
    table: Identifier
    targets: tuple[Identifier, ...]

    @property
    def path(self) -> Identifier:
        return _only_path(self.paths)

    def __str__(self) -> str:
        own, other = (", ".join(map(format_name, paths)) for paths in (self.paths, self.targets))
        return f"({own}) refers to {format_name(self.table)} ({other})"


@dataclass(frozen=True, slots=True)
class CustomPromise:
    """A check that the plug-in named `engine` makes."""

    engine: str
    implementation: str  # as JSON
    path: Identifier = ()
    limit: Threshold = Threshold()  # on the number that the plug-in returns
    name: str = ""

    def __str__(self) -> str:
        """The implementation may be long, so its digest tells two checks apart."""
        digest = hashlib.sha256(self.implementation.encode()).hexdigest()[:6]
        limit = self.limit.severity_note if self.limit.forbids_any else f" {self.limit}"
        return f"{' '.join(filter(None, ('custom check', self.name)))} for {self.engine} [{digest}]{limit}"


@dataclass(frozen=True, slots=True)
class AgePromise:
    """A column's newest value (freshness) or its oldest one (retention) is at most this old."""

    of: Literal["newest", "oldest"]
    path: Identifier
    seconds: float
    timezone: str = "UTC"  # of values that have none

    def __str__(self) -> str:
        zone = "" if self.timezone == "UTC" else f" in {self.timezone}"
        return f"the {self.of} value is at most {format_duration(self.seconds)} old{zone}"


@dataclass(frozen=True, slots=True)
class DelayPromise:
    """In each new row, one timestamp is at most this much later than another."""

    source: Identifier
    processed: Identifier
    seconds: float

    def __str__(self) -> str:
        delay = format_duration(self.seconds)
        return f"{format_name(self.processed)} is at most {delay} after {format_name(self.source)}"


@dataclass(frozen=True, slots=True)
class UnenforcedTerm:
    """A clause that nothing checks. It is kept so that a change to it can be listed, and can take notice."""

    name: str
    value: str = ""
    path: Identifier = ()
    is_promise: bool = True  # or else it only informs, as a price does
    strength: float | None = None  # of two terms with one name, the greater promises more

    @property
    def subject(self) -> tuple[str, Identifier]:
        return self.name.lower(), fold_path(self.path)

    def implies(self, other: "UnenforcedTerm") -> bool:
        """Takes a term with the same subject."""
        if self.strength is not None and other.strength is not None:
            return self.strength >= other.strength
        return self.value.lower().split() == other.value.lower().split()

    def __str__(self) -> str:
        text = " ".join(f"{self.name} {self.value}".split())
        return text if len(text) <= MAX_TERM_SHOWN else f"{text[:MAX_TERM_SHOWN]}..."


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
    references: tuple[ReferencePromise, ...] = _added(())
    custom: tuple[CustomPromise, ...] = _added(())
    ages: tuple[AgePromise, ...] = _added(())
    delays: tuple[DelayPromise, ...] = _added(())
    unique_at_commit: bool = _added(False)
    append_only: bool = _added(False)
    max_deleted_percent: float | None = _added(None)
    batch_size_factor: float | None = _added(None)
    unenforced: tuple[UnenforcedTerm, ...] = _added(())
    # These are set when the file is applied, with the newest first.
    renames: tuple[ColumnRename, ...] = field(default=(), compare=False)

    @property
    def about_data(self) -> bool:
        """Whether it promises anything about the rows that the table has."""
        return bool(self.values or self.row_counts or self.unique or self.after_commit)

    @property
    def about_change(self) -> bool:
        return self.append_only or self.max_deleted_percent is not None or self.batch_size_factor is not None

    @property
    def about_time(self) -> bool:
        return self.freshness is not None or bool(self.ages or self.delays)

    @property
    def keys_at_commit(self) -> list[UniquePromise]:
        return [key for key in self.unique if self.unique_at_commit and key.limit.forbids_any]

    @property
    def keys_after_commit(self) -> tuple[UniquePromise, ...]:
        at_commit = set(self.keys_at_commit)
        return tuple(key for key in self.unique if key not in at_commit)

    @property
    def after_commit(self) -> list[UniquePromise | SqlPromise | ReferencePromise | CustomPromise]:
        """The promises about its rows that no commit is held to."""
        return [*self.keys_after_commit, *self.queries, *self.references, *self.custom]

    @property
    def other_tables(self) -> list[Identifier]:
        """The tables that its rules read, besides this one."""
        names = [name for query in self.queries for name in query.tables]
        names += [reference.table for reference in self.references]
        return [name for name in dict.fromkeys(names) if fold_path(name) != fold_path(self.name)]

    def of_severity(self, warns: bool) -> "TablePromises":
        """Keeps those of the value promises and row counts that only warn, or those that do more."""
        return replace(
            self,
            values=tuple(value for value in self.values if value.limit.warns == warns),
            row_counts=tuple(limit for limit in self.row_counts if limit.warns == warns),
        )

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
    unenforced: tuple[UnenforcedTerm, ...] = _added(())  # those that are not about one table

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
        parts: list[object] = []
        for attribute in fields(value):
            item = getattr(value, attribute.name)
            if attribute.metadata.get(_IS_ADDED):
                parts += [(attribute.name, _canonical(item))] if item != attribute.default else []
            elif attribute.compare:
                parts.append(_canonical(item))
        return parts
    if isinstance(value, tuple) and not all(isinstance(item, str) for item in value):
        return sorted(repr(_canonical(item)) for item in value)
    return float(value) if isinstance(value, int) else value  # a stored 7 is read back as 7.0
