"""Has plug-ins check a table's `type: custom` rules."""

import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from lakepact_common.names import fold_case, format_name
from lakepact_contracts import plugins
from lakepact_contracts.checks import local_copy, subprocesses
from lakepact_contracts.checks.results import NO_ANSWER, CheckResult, QueryLimits, explain, unproven
from lakepact_contracts.model import CustomPromise, TablePromises
from lakepact_contracts.rules.data import CustomRule
from lakepact_iceberg.scan.snapshot_files import SnapshotFiles


def run(snapshot: SnapshotFiles, promises: TablePromises, limits: QueryLimits) -> list[CheckResult]:
    if not promises.custom:
        return []
    table = format_name(promises.name)
    installed = plugins.installed()
    runnable = [check for check in promises.custom if fold_case(check.engine) in installed]
    named = local_copy.as_promised(snapshot.table, promises)
    answers: dict[CustomPromise, bool | float | str] = {}
    with tempfile.TemporaryDirectory(prefix="lakepact-check-") as folder:
        file = Path(folder, "table.parquet")
        try:
            if runnable:
                list(local_copy.export(snapshot, None, file, named))
            for check in runnable:
                seconds = limits.within(snapshot.budget).seconds
                column = named.column(check.path) if check.path else None  # it may be in another case
                spelled = replace(check, path=column.path) if column else check
                answers[check] = _call(
                    installed[fold_case(check.engine)].value, spelled, table, file, seconds
                )
        except NO_ANSWER as reason:
            answers = dict.fromkeys(runnable, explain(reason))
    return [_result(check, answers.get(check), table) for check in promises.custom]


def _call(target: str, check: CustomPromise, table: str, file: Path, seconds: float) -> bool | float | str:
    rule = {
        "implementation": json.loads(check.implementation),
        "table": table,
        "column": format_name(check.path) or None,
    }
    try:
        printed = subprocesses.run_program(
            "plugin_runner.py", {"target": target, "file": str(file), "rule": rule}, seconds
        )
    except subprocess.TimeoutExpired:
        return f"its plug-in ran for more than {seconds:.3g} seconds"
    answer: bool | float | str = printed[0] if printed else "its plug-in ended without an answer"
    return answer


def _result(check: CustomPromise, answer: bool | float | str | None, table: str) -> CheckResult:
    """`answer` is None if the plug-in is missing."""
    promise = f"{format_name(check.path)}: {check}" if check.path else str(check)
    warns = check.limit.warns
    if answer is None or isinstance(answer, str):
        violation = unproven(
            CustomRule.name, check.path, promise, table, answer or plugins.missing_reason(check.engine)
        )
        return CheckResult(promise, None, violation, warns=warns, cannot_run=answer is None)
    kept = answer if isinstance(answer, bool) else check.limit.holds(answer)
    violation = CustomRule.violation(check.path, f"Having data in {table} that fails '{promise}'")
    return CheckResult(promise, kept, violation, warns=warns)
