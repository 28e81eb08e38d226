"""Runs queries and plug-ins in processes of their own, which get none of the server's settings."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case
from lakepact_contracts.checks.results import QueryLimits
from lakepact_contracts.rules.sql_text import quote_name, quote_text

VIEW = '"lakepact table"'


class InvalidQuery(str):
    """The reason for a failure that no retry can cure."""


def other_view(number: int | str) -> str:
    """Returns the name in the sandbox of one of the `others`, which count from 1."""
    return f'"lakepact table {number}"'


def run_queries(
    file: Path,
    name: Identifier,
    alias: str,
    queries: list[str],
    limits: QueryLimits,
    rows: int = 0,
    others: Sequence[Path] = (),
) -> list[Any]:
    """Runs the queries in the sandbox, and returns one result for each.

    A result is a string with the reason for a failure, or else the query's first value. With `rows`, it is up to
    that many rows as text.
    """
    *_, namespace, table = name
    setup = [f"CREATE VIEW {VIEW} AS FROM read_parquet({quote_text(str(file))})"]
    for number, other in enumerate(others, 1):
        setup.append(f"CREATE VIEW {other_view(number)} AS FROM read_parquet({quote_text(str(other))})")
    names: list[Identifier] = [(table,), (alias or table,)]
    if fold_case(namespace) not in ("system", "temp", "memory", "information_schema", "pg_catalog"):
        setup.append(f"CREATE SCHEMA IF NOT EXISTS {quote_name((namespace,))}")
        names.append((namespace, table))
    setup += [f"CREATE VIEW IF NOT EXISTS {quote_name(view_name)} AS FROM main.{VIEW}" for view_name in names]
    job = {
        "files": list(map(str, (file, *others))),
        "spill": f"{file}.spill",
        "setup": setup,
        "memory": limits.memory_bytes,
        "seconds": limits.seconds,
        "rows": rows,
    }
    answers: list[Any] = []
    while remaining := queries[len(answers) :]:
        for answer in run_program("sql_sandbox.py", {**job, "queries": remaining}):
            answers.append(InvalidQuery(answer[0]) if isinstance(answer, list) else answer)
        if len(answers) < len(queries):
            answers.append("it was stopped at its cap on time or memory")
    return answers


def run_program(name: str, job: Json, seconds: float | None = None) -> list[Any]:
    """Runs a program of this folder, and returns the values that it prints. Raises TimeoutExpired after `seconds`."""
    passed_on = ("PYTHONPATH", "HOME", "SYSTEMROOT", "USERPROFILE", "TEMP")  # the last three are for Windows
    environment = {key: os.environ[key] for key in passed_on if key in os.environ}
    process = subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name(name))],
        input=json.dumps(job).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        timeout=seconds,
        check=False,
    )
    return list(map(json.loads, process.stdout.splitlines()))
