"""Checks a table's keys, foreign keys and SQL rules, by running queries in a sandboxed process."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lakepact_common.names import Identifier, fold_case, fold_path, format_name
from lakepact_contracts import renames
from lakepact_contracts.checks import local_copy
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult, QueryLimits, explain, unproven
from lakepact_contracts.checks.subprocesses import VIEW, InvalidQuery, other_view, run_queries
from lakepact_contracts.model import ReferencePromise, SqlPromise, TablePromises, Threshold, UniquePromise
from lakepact_contracts.rules import RuleViolation
from lakepact_contracts.rules.data import DuplicateValues, ReferenceMissing, SqlRule
from lakepact_contracts.rules.sql_text import quote_name
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

_PLACEHOLDER = re.compile(r"\$?\{(?:(object|model|table)|table (\d+)|property|field|column)\}")

_Rule = UniquePromise | SqlPromise | ReferencePromise
# Opens another table for a rule, with the names that the contract has for its columns. It raises InconclusiveError.
TableOpener = Callable[[Identifier], tuple[SnapshotFiles, Table]]


def run(
    snapshot: SnapshotFiles,
    promises: TablePromises,
    limits: QueryLimits,
    open_table: TableOpener | None = None,
) -> list[CheckResult]:
    """Without `open_table`, the rules that read other tables are left out."""
    # Each query is in a sandbox with only the tables that it was authorized for.
    groups: dict[tuple[Identifier, ...], list[_Rule]] = {}
    all_rules: list[_Rule] = [*promises.unique, *promises.queries, *promises.references]
    for rule in all_rules:
        if open_table or not _other_tables(rule, promises):
            groups.setdefault(_other_tables(rule, promises), []).append(rule)
    if not groups:
        return []
    results = []
    with tempfile.TemporaryDirectory(prefix="lakepact-check-") as folder:
        copies = _Copies(Path(folder), snapshot, promises, open_table)
        for others, rules in groups.items():
            try:
                other_copies = [copies.of(name) for name in others]
                file, rows, table = copies.of(promises.name)
                in_time = limits.within(snapshot.budget)
                tables = [table, *(copy.table for copy in other_copies)]
                queries = [_to_sql(rule, tables) for rule in rules]
                other_files = [copy.file for copy in other_copies]
                answers = run_queries(
                    file, promises.name, promises.alias, queries, in_time, others=other_files
                )
            except NO_ANSWER as reason:
                rows = 0
                answers = [explain(reason)] * len(rules)
            results += [
                result_of(rule, answer, rows, promises) for rule, answer in zip(rules, answers, strict=True)
            ]
    declared = renames.declared(promises)
    return [
        replace(result, key=tuple(renames.path_in(snapshot.table, path, declared) for path in result.key))
        for result in results
    ]


class _Copy(NamedTuple):
    file: Path
    rows: int
    table: Table  # with the file's names for the columns


class _Copies:
    """Local copies of the tables that one table's rules read. Each has only the columns that they may need."""

    def __init__(
        self, folder: Path, snapshot: SnapshotFiles, promises: TablePromises, open_table: TableOpener | None
    ) -> None:
        self._folder = folder
        self._snapshot = snapshot
        self._promises = promises
        self._open_table = open_table
        self._made: dict[Identifier, _Copy] = {}

    def of(self, name: Identifier) -> _Copy:
        key = fold_path(name)
        if key not in self._made:
            is_own = key == fold_path(self._promises.name)
            if self._open_table and not is_own:
                snapshot, named = self._open_table(name)
            else:
                snapshot, named = self._snapshot, local_copy.as_promised(self._snapshot.table, self._promises)
            file = self._folder / f"table{len(self._made)}.parquet"
            columns = self._columns(key, is_own)
            if columns and not any(named.column((column,)) for column in columns):
                raise InconclusiveError(f"{format_name(name)} has no column {min(columns)!r}")
            rows = max(local_copy.export(snapshot, columns, file, named), default=0)
            self._made[key] = _Copy(file, rows, named)
        return self._made[key]

    def _columns(self, key: Identifier, is_own: bool) -> set[str] | None:
        promises = self._promises
        if any(is_own or key in map(fold_path, query.tables) for query in promises.queries):
            return None
        paths = [
            path for item in promises.references if fold_path(item.table) == key for path in item.targets
        ]
        if is_own:
            paths += [path for item in promises.unique for path in item.paths]
            paths += [path for item in promises.references for path in item.paths]
        return {fold_case(path[0]) for path in paths}


def _other_tables(rule: _Rule, promises: TablePromises) -> tuple[Identifier, ...]:
    if isinstance(rule, ReferencePromise):
        return () if fold_path(rule.table) == fold_path(promises.name) else (rule.table,)
    return rule.tables if isinstance(rule, SqlPromise) else ()


def _query_text(rule: SqlPromise) -> str:
    column = quote_name(rule.path)
    return _PLACEHOLDER.sub(
        lambda match: VIEW if match[1] else other_view(match[2]) if match[2] else column,
        rule.translated or rule.query,
    )


def _to_sql(rule: _Rule, tables: list[Table]) -> str:
    """`tables` are the rule's own table, and then the others that it reads."""
    if isinstance(rule, SqlPromise):
        return _query_text(rule)
    keys = [f"own.{quote_name(path)}" for path in rule.paths]
    present = " AND ".join(f"{key} IS NOT NULL" for key in keys)  # as in SQL, a null equals nothing
    if isinstance(rule, ReferencePromise):
        other = other_view(1) if tables[1:] else VIEW
        equal = " AND ".join(
            _equal(tables[0], path, tables[-1], target)
            for path, target in zip(rule.paths, rule.targets, strict=True)
        )
        return f"SELECT count(*) FROM {VIEW} own ANTI JOIN {other} other ON {equal} WHERE {present}"
    groups = f"SELECT count(*) AS n FROM {VIEW} own WHERE {present} GROUP BY {', '.join(keys)}"
    return f"SELECT coalesce(sum(n - 1), 0) FROM ({groups})"


def _equal(own: Table, path: Identifier, other: Table, target: Identifier) -> str:
    """DuckDB would convert text to the other type, so that '1.4' equals 1, and 'abc' is an error."""
    types = {column.type for column in (own.column(path), other.column(target)) if column}
    cast = "::VARCHAR" if "string" in types and "uuid" not in types else ""
    return f"own.{quote_name(path)}{cast} = other.{quote_name(target)}{cast}"


def result_of(rule: _Rule, answer: float | str, rows: int, promises: TablePromises) -> CheckResult:
    """`answer` is the query's number, or the reason why there is none."""
    table = format_name(promises.name)
    path = rule.path
    limit = Threshold() if isinstance(rule, ReferencePromise) else rule.limit
    if isinstance(rule, SqlPromise):
        name = SqlRule.name
        promise = f"{format_name(path)}: {rule}" if path else str(rule)
    else:
        name = DuplicateValues.name if isinstance(rule, UniquePromise) else ReferenceMissing.name
        promise = str(rule)
    if isinstance(answer, str):
        cannot_run = isinstance(answer, InvalidQuery)
        violation = unproven(name, path, promise, table, f"it cannot run: {answer}" if cannot_run else answer)
        return CheckResult(promise, None, violation, warns=limit.warns, cannot_run=cannot_run)
    is_count = not isinstance(rule, SqlPromise) or _is_count(_query_text(rule))
    detail = (
        f"Found: {answer:,.15g}."
        if is_count
        else "The query's result is left out, as it may be a value from the table."
    )
    violation = RuleViolation(name, path, f"Having data in {table} that fails '{promise}'", detail)
    key = rule.paths if isinstance(rule, UniquePromise) else ()
    return CheckResult(promise, limit.holds_for(answer, rows), violation, key=key, warns=limit.warns)


def _is_count(query: str) -> bool:
    """Messages reach events, so they give only a result that cannot be a row's value, as `max(salary)` is."""
    import sqlglot  # slow to import

    try:
        select = sqlglot.parse_one(query, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return False
    counts = sqlglot.exp.Count | sqlglot.exp.CountIf
    first = (
        select.expressions[0].unalias()
        if isinstance(select, sqlglot.exp.Select) and select.expressions
        else None
    )
    return isinstance(first.this if isinstance(first, sqlglot.exp.Filter) else first, counts)
