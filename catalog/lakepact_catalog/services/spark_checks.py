"""Shares the checks of a large table between Spark and the worker."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from lakepact_catalog.spark import rule_sql
from lakepact_catalog.spark.connect import SparkError, SparkServer
from lakepact_catalog.spark.rule_sql import SparkSnapshot
from lakepact_common.names import Identifier, fold_path, format_name
from lakepact_contracts.checks import local_copy, sql_checks
from lakepact_contracts.checks.bound_promise import BoundPromise, bind_all
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult, unproven
from lakepact_contracts.checks.sql_checks import TableOpener
from lakepact_contracts.model import ReferencePromise, TablePromises, UniquePromise
from lakepact_contracts.rules import RuleViolation, describe_promise
from lakepact_iceberg.io.budget import Budget, InconclusiveError
from lakepact_iceberg.metadata.table import Column, Table
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

_STAYED_LOCAL = "It was not sent to Spark, where it might not mean exactly the same."


def is_large(spark: SparkServer, checker: DataChecker, snapshot: SnapshotFiles) -> bool:
    """Adds up the manifests' entries, because some writers leave sizes out of a snapshot's summary."""
    with suppress(*NO_ANSWER):  # the worker's own checks report that
        known = {
            manifest: checker.cache.get((manifest.content_key, "bytes")) for manifest in snapshot.manifests
        }
        size: int = sum(filter(None, known.values()))
        for manifest in snapshot.ahead(manifest for manifest in known if known[manifest] is None):
            if size >= spark.least_bytes:
                break
            manifest_bytes = sum(file.size for file in snapshot.files(manifest))
            checker.cache.put((manifest.content_key, "bytes"), manifest_bytes)
            size += manifest_bytes
        return size >= spark.least_bytes
    return False


@dataclass(frozen=True)
class SparkChecker:
    """Gives Spark the rules that it can decide. The others go to the function that each method takes."""

    spark: SparkServer
    checker: DataChecker
    snapshot: SparkSnapshot
    files: SnapshotFiles
    promises: TablePromises

    def check_values(
        self, check_locally: Callable[[TablePromises, Budget], list[CheckResult]], budget: Budget
    ) -> list[CheckResult]:
        """Statistics and earlier counts decide most promises, so the worker first tries with a commit's budget."""
        promises = self.promises
        if promises.ignore_existing_data:  # only the new rows are read
            return check_locally(promises, budget)
        results = {result.promise: result for result in check_locally(promises, self.checker.budget())}
        undecided = {promise for promise, result in results.items() if result.kept is None}
        conditions = {
            bound: condition
            for bound in bind_all(promises, self.snapshot.table)
            if _promise_text(bound) in undecided
            and (condition := rule_sql.value_condition(self.snapshot, bound))
        }
        if undecided - set(map(_promise_text, conditions)):
            sent = {bound.as_written for bound in conditions}
            rest = replace(promises, values=tuple(value for value in promises.values if value not in sent))
            results |= {result.promise: result for result in _noted(check_locally(rest, budget))}
        if conditions:
            query = rule_sql.failing_values(self.snapshot, list(conditions.values()))
            rows, answers = self._ask(query, len(conditions))
            for bound, answer in zip(conditions, answers, strict=True):
                results[_promise_text(bound)] = _value_result(bound, answer, rows, format_name(promises.name))
        return list(results.values())

    def check_whole_table(
        self,
        promises: TablePromises,
        open_table: TableOpener,
        check_locally: Callable[[TablePromises], list[CheckResult]],
    ) -> list[CheckResult]:
        queries: dict[UniquePromise | ReferencePromise, str] = {}
        for key in promises.unique:
            if query := rule_sql.duplicates(self.snapshot, self._own_columns(key.paths)):
                queries[key] = query
        for reference in promises.references:
            with suppress(*NO_ANSWER):  # the worker reports why the other table cannot be read
                if query := self._reference_query(reference, open_table):
                    queries[reference] = query
        rest = replace(
            promises,
            unique=tuple(key for key in promises.unique if key not in queries),
            references=tuple(key for key in promises.references if key not in queries),
        )
        results = _noted(check_locally(rest))
        for rule, query in queries.items():
            rows, (answer,) = self._ask(query, 1)
            results.append(sql_checks.result_of(rule, answer, rows, promises))
        return results

    def _reference_query(self, reference: ReferencePromise, open_table: TableOpener) -> str | None:
        other = self.snapshot
        targets = self._own_columns(reference.targets)
        if fold_path(reference.table) != fold_path(self.promises.name):
            files, named = open_table(reference.table)  # it checks the right to read that table
            other = SparkSnapshot((self.snapshot.name[0], *reference.table), files.table)
            targets = _columns(files.table, named, reference.targets)
        return rule_sql.missing_references(self.snapshot, self._own_columns(reference.paths), other, targets)

    def _own_columns(self, paths: Iterable[Identifier]) -> list[Column | None]:
        table = self.snapshot.table
        return _columns(table, local_copy.as_promised(table, self.promises), paths)

    def _ask(self, query: str, count: int) -> tuple[int, list[int | str]]:
        """Returns the table's rows, and `count` answers. Each is a number, or the reason why there is none."""
        try:
            rows, *answers = self.spark.run(query)
            self._check_rows(rows)
        except (SparkError, *NO_ANSWER) as reason:
            return 0, [str(reason)] * count
        return rows, answers

    def _check_rows(self, rows: int) -> None:
        most = self.files.rows_in_files
        if most is not None and (rows > most or (rows < most and not self.files.has_deletes)):
            raise InconclusiveError(f"Spark read {rows:,} rows, and the table's data files have {most:,}")


def _columns(table: Table, named: Table, paths: Iterable[Identifier]) -> list[Column | None]:
    """`named` is the table with the contract's names for its columns."""
    return [table.columns.get(column.id) if column else None for column in map(named.column, paths)]


def _noted(results: list[CheckResult]) -> list[CheckResult]:
    return [
        replace(
            result, violation=replace(result.violation, detail=f"{result.violation.detail} {_STAYED_LOCAL}")
        )
        if result.kept is None and not result.cannot_run
        else result
        for result in results
    ]


def _promise_text(bound: BoundPromise) -> str:
    return f"{format_name(bound.promise.path)}: {describe_promise(bound.promise)}"


def _value_result(bound: BoundPromise, answer: int | str, rows: int, table: str) -> CheckResult:
    promise = bound.promise
    limit = promise.limit
    text = _promise_text(bound)
    if isinstance(answer, str):
        return CheckResult(
            text, None, unproven(promise.rule, promise.path, text, table, answer), warns=limit.warns
        )
    description = f"Having {bound.rule.describe(promise)} in column {bound.column.name!r} of {table}"
    detail = f"Found: {answer:,}." + ("" if limit.forbids_any else f" Promised: {limit}.")
    violation = RuleViolation(promise.rule, promise.path, description, detail)
    return CheckResult(text, limit.holds_for(answer, rows), violation, bound, warns=limit.warns)
