"""Checks a table's uniqueness promises and SQL rules, by running queries in a sandboxed process."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lakepact_common.names import Identifier, fold_case, format_name
from lakepact_contracts import alterations, renames
from lakepact_contracts.checks.results import CheckResult, QueryLimits
from lakepact_contracts.model import SqlPromise, TablePromises, UniquePromise
from lakepact_contracts.rules import RuleViolation
from lakepact_contracts.rules.data import DuplicateValues, SqlRule
from lakepact_contracts.rules.sql_text import quote_name, quote_text
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles

_PLACEHOLDER = re.compile(r"\$?\{(object|model|table|property|field|column)\}")
_VIEW = '"lakepact table"'


def run(snapshot: SnapshotFiles, promises: TablePromises, limits: QueryLimits) -> list[CheckResult]:
    rules: list[UniquePromise | SqlPromise] = [*promises.unique, *promises.queries]
    if not rules:
        return []
    limits = replace(limits, seconds=min(limits.seconds, snapshot.budget.seconds_left))
    answers: list[float | str]
    with tempfile.TemporaryDirectory(prefix="lakepact-check-") as folder:
        file = Path(folder, "table.parquet")
        try:
            keys = {fold_case(path[0]) for unique in promises.unique for path in unique.paths}
            # The rules have the contract's names for the columns, which the table may not have yet.
            named = alterations.made(snapshot.table, promises) if promises.renames else snapshot.table
            rows = max(export(snapshot, None if promises.queries else keys, file, named), default=0)
            answers = run_queries(file, promises.name, promises.alias, list(map(_to_sql, rules)), limits)
        except (InconclusiveError, UnreadableFileError, MissingFileError) as reason:
            message = f"{reason} does not exist" if isinstance(reason, MissingFileError) else str(reason)
            rows = 0
            answers = [message] * len(rules)
    results = (
        _result(rule, answer, rows, format_name(promises.name))
        for rule, answer in zip(rules, answers, strict=True)
    )
    declared = renames.declared(promises)
    return [
        replace(result, key=tuple(renames.path_in(snapshot.table, path, declared) for path in result.key))
        for result in results
    ]


def export(
    snapshot: SnapshotFiles, columns: set[str] | None, file: Path, named: Table | None = None
) -> Generator[int, None, None]:
    """Copies the live rows to a local file, so that the sandbox needs neither a network nor credentials.

    Yields the running row count after each batch. The file is valid whenever the generator is closed. `named` is
    the table with other names for its columns.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    from lakepact_iceberg.scan import projection, scanner

    fields = [
        field
        for field in (named or snapshot.table).schema["fields"]
        if (columns is None or fold_case(field["name"]) in columns)
        and not projection.is_opaque(field["type"])
    ]
    if not fields:
        raise InconclusiveError("the table has none of the columns")
    schema = pa.schema(
        [(field["name"], projection.arrow_type(field["type"], for_sql=True)) for field in fields]
    )
    reader = scanner.Scanner(snapshot.store, snapshot.table, snapshot.budget)
    rows = 0
    with pq.ParquetWriter(file, schema) as writer:
        for part in snapshot.everything():
            for data_file in snapshot.files(part.manifest):
                for length, arrays in reader.live(data_file, fields, snapshot.deletes.for_file(data_file)):
                    columns_in_file = [
                        array.cast(arrow_type) for array, arrow_type in zip(arrays, schema.types, strict=True)
                    ]
                    writer.write_batch(pa.record_batch(columns_in_file, schema))
                    rows += length
                    yield rows


def run_queries(
    file: Path, name: Identifier, alias: str, queries: list[str], limits: QueryLimits, rows: int = 0
) -> list[Any]:
    """Runs the queries in the sandbox, and returns one result for each.

    A result is a string with the reason for a failure, or else the query's first value. With `rows`, it is up to
    that many rows as text.
    """
    *_, namespace, table = name
    setup = [f"CREATE VIEW {_VIEW} AS FROM read_parquet({quote_text(str(file))})"]
    names: list[Identifier] = [(table,), (alias or table,)]
    if fold_case(namespace) not in ("system", "temp", "memory", "information_schema", "pg_catalog"):
        setup.append(f"CREATE SCHEMA IF NOT EXISTS {quote_name((namespace,))}")
        names.append((namespace, table))
    setup += [
        f"CREATE VIEW IF NOT EXISTS {quote_name(view_name)} AS FROM main.{_VIEW}" for view_name in names
    ]
    job = {
        "file": str(file),
        "spill": f"{file}.spill",
        "setup": setup,
        "memory": limits.memory_bytes,
        "seconds": limits.seconds,
        "rows": rows,
    }
    environment = {key: os.environ[key] for key in ("PYTHONPATH", "HOME", "SYSTEMROOT") if key in os.environ}
    answers: list[Any] = []
    while remaining := queries[len(answers) :]:
        process = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("sql_sandbox.py"))],
            input=json.dumps({**job, "queries": remaining}).encode(),
            capture_output=True,
            env=environment,
            check=False,
        )
        answers += map(json.loads, process.stdout.splitlines())
        if len(answers) < len(queries):
            answers.append("it was stopped at its cap on time or memory")
    return answers


def _to_sql(rule: UniquePromise | SqlPromise) -> str:
    if isinstance(rule, SqlPromise):
        column = quote_name(rule.path)
        return _PLACEHOLDER.sub(
            lambda match: _VIEW if match[1] in ("object", "model", "table") else column, rule.query
        )
    keys = list(map(quote_name, rule.paths))
    present = " AND ".join(f"{key} IS NOT NULL" for key in keys)  # as in SQL, nulls are not duplicates
    groups = f"SELECT count(*) AS n FROM {_VIEW} WHERE {present} GROUP BY {', '.join(keys)}"
    return f"SELECT coalesce(sum(n - 1), 0) FROM ({groups})"


def _result(rule: UniquePromise | SqlPromise, answer: float | str, rows: int, table: str) -> CheckResult:
    if isinstance(rule, SqlPromise):
        name = SqlRule.name
        path = rule.path
        promise = f"{format_name(path)}: {rule}" if path else str(rule)
    else:
        name = DuplicateValues.name
        path = rule.paths[0] if len(rule.paths) == 1 else ()
        promise = str(rule)
    if isinstance(answer, str):
        detail = f"The promise '{promise}' on {table} is unproven, because {answer.rstrip('.')}."
        return CheckResult(
            promise, None, RuleViolation(name, path, f"Having unproven data in {table}", detail)
        )
    is_count = isinstance(rule, UniquePromise) or _is_count(_to_sql(rule))
    detail = (
        f"Found: {answer:,.15g}."
        if is_count
        else "The query's result is left out, as it may be a value from the table."
    )
    violation = RuleViolation(name, path, f"Having data in {table} that fails '{promise}'", detail)
    key = rule.paths if isinstance(rule, UniquePromise) else ()
    return CheckResult(promise, rule.limit.holds_for(answer, rows), violation, key=key)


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
