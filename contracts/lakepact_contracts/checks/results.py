"""The result of a data check, and the limits on its SQL queries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_contracts.checks.bound_promise import BoundPromise
from lakepact_contracts.rules import RuleViolation
from lakepact_iceberg.io.budget import Budget, InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError

NO_ANSWER = (InconclusiveError, UnreadableFileError, MissingFileError)


@dataclass(frozen=True, slots=True)
class FailingRow:
    file: str
    position: int
    values: Json  # by top-level column


@dataclass(frozen=True, slots=True)
class CheckResult:
    promise: str
    kept: bool | None  # None means unproven, which is never reported as kept
    violation: RuleViolation  # what to report if `kept` is not True
    bound: BoundPromise | None = None  # for a promise about a column's values
    key: tuple[Identifier, ...] = ()  # for a promise of uniqueness
    preexisting: bool = False  # if `kept` is not True, the table was no better before the commit
    warns: bool = False  # a failure stops nothing
    cannot_run: bool = False  # it is unproven for a reason that checking again does not cure
    # Finds some of the failing rows, for a promise that is not about one column's values.
    failing_rows: Callable[[], Iterator[FailingRow]] | None = None

    @property
    def state(self) -> Literal["kept", "breached", "warned", "unproven"]:
        if self.kept is None:
            return "unproven"
        return "kept" if self.kept else "warned" if self.warns else "breached"


@dataclass(frozen=True, slots=True)
class QueryLimits:
    """The limits on each query and plug-in that checks a whole table."""

    seconds: float = 60
    memory_bytes: int = 512 << 20

    def within(self, budget: Budget) -> "QueryLimits":
        return QueryLimits(min(self.seconds, budget.seconds_left), self.memory_bytes)


def explain(reason: Exception | str) -> str:
    return f"{reason} does not exist" if isinstance(reason, MissingFileError) else str(reason).rstrip(".")


def unproven(
    rule: str, path: Identifier, promise: str, table: str, reason: Exception | str, verb: str = "Having"
) -> RuleViolation:
    detail = f"The promise '{promise}' on {table} is unproven, because {explain(reason)}."
    return RuleViolation(rule, path, f"{verb} unproven data in {table}", detail)
