"""The contract commands that check files, for authors and pull requests."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from lakepact_app.cli import diagnostics, folders, output, plan_markdown, plan_text
from lakepact_app.cli.diagnostics import (
    AllowBreaking,
    AsFormat,
    AsPlanFormat,
    FileReporter,
    Format,
    Namespace,
    PlanFormat,
    Prune,
)
from lakepact_app.cli.output import AsJson, Warehouse, echo
from lakepact_common.names import fold_case, quote

if TYPE_CHECKING:
    from lakepact_contracts.parser import ParseResult

app = output.group("")


@app.command()
def lint(
    files: list[Path], namespace: Namespace = None, format: AsFormat = Format.TEXT, as_json: AsJson = False
) -> None:
    """Check contract files offline, and show how each clause is enforced.

    Given a folder, it does what `lakepact lint` does.
    """
    if any(file.is_dir() for file in files):
        return folders.lint(files, namespace, format, as_json)
    from lakepact_contracts import plugins

    format = Format.JSON if as_json else format
    results = []
    first_files: dict[str, Path] = {}
    for file in files:
        reporter = FileReporter(file, format)
        parsed, _ = reporter.parse(namespace)
        if parsed.contract:
            first = first_files.setdefault(fold_case(parsed.contract.id), file)
            if first.resolve() != file.resolve():
                parsed = _reject_duplicate(parsed, first, reporter)
        contract = parsed.contract
        clauses = list(map(asdict, plugins.clauses_here(contract))) if contract else []
        problems = list(map(asdict, parsed.problems))
        identity = (
            {"id": contract.id, "version": contract.version, "status": contract.status} if contract else {}
        )
        results.append(
            {"file": str(file), "valid": bool(contract), **identity, "problems": problems, "clauses": clauses}
        )
        if contract and format is Format.TEXT:
            echo(f"Contract {contract.id!r} {contract.version} ({contract.status}) is valid.")
            if contract.status == "draft":
                echo(
                    "A draft refuses nothing. Its clauses are enforced as below once it has `status: active`."
                )
            diagnostics.print_clauses(clauses)
    if format is Format.JSON:
        output.dump(results if len(files) > 1 else results[0])
    raise typer.Exit(0 if all(result["valid"] for result in results) else 1)


def _reject_duplicate(parsed: "ParseResult", first: Path, reporter: FileReporter) -> "ParseResult":
    from lakepact_contracts.parser import ParseResult, Problem

    assert parsed.contract is not None
    message = f"Contract {quote(parsed.contract.id)} is declared twice, here and in {first}"
    problem = Problem("error", 1, message, "Give each contract its own id.")
    reporter.report("error", f"{problem.message}. {problem.suggestion}", problem.line)
    return ParseResult(None, (*parsed.problems, problem))


@app.command()
def diff(
    old: Path,
    new: Path,
    allow_breaking: AllowBreaking = False,
    namespace: Namespace = None,
    format: AsFormat = Format.TEXT,
    as_json: AsJson = False,
) -> None:
    """Compare two versions of a contract offline.

    Exits with status 1 if the change is breaking, or if the new version number understates it.
    """
    from lakepact_contracts import diff as contract_diff
    from lakepact_contracts import version_numbers

    format = Format.JSON if as_json else format
    old_reporter, new_reporter = FileReporter(old, format), FileReporter(new, format)
    old_contract = old_reporter.require_valid(old_reporter.parse(namespace)[0])
    new_contract = new_reporter.require_valid(new_reporter.parse(namespace)[0])
    differences = contract_diff.differences(old_contract, new_contract)
    bump = contract_diff.needed_bump(differences)
    version_problem = version_numbers.version_problem(old_contract.version, new_contract.version, bump)
    differences_json = list(map(asdict, differences))
    new_reporter.report_differences(differences_json, version_problem, allow_breaking)
    if format is Format.JSON:
        output.dump(
            {
                "breaking": bump == "major",
                "needed_bump": bump,
                "version_problem": version_problem,
                "differences": differences_json,
            }
        )
    elif not differences:
        echo("No promise changes.")
    raise typer.Exit(1 if (bump == "major" and not allow_breaking) or version_problem else 0)


@app.command()
def plan(
    file: Path,
    prune: Prune = False,
    allow_breaking: AllowBreaking = False,
    namespace: Namespace = None,
    warehouse: Warehouse = "default",
    format: AsPlanFormat = PlanFormat.TEXT,
    as_json: AsJson = False,
) -> None:
    """Show what applying a file would change, for whom, and when.

    Exits with status 1 if the change is breaking or would be rejected. Given a folder, it does what
    `lakepact plan` does.
    """
    if file.is_dir() or prune:
        return folders.plan(file, prune, allow_breaking, namespace, warehouse, format, as_json)
    format = PlanFormat.JSON if as_json else format
    reporter = FileReporter(file, Format.TEXT if format is PlanFormat.MARKDOWN else Format(format.value))
    result = output.client(warehouse).within("POST", "plans", body=reporter.request_body(namespace))
    folder_plan = _as_folder_plan(result, str(file))
    if format is PlanFormat.MARKDOWN:
        echo(plan_markdown.render(folder_plan, allow_breaking))
    else:
        _report_plan(result, reporter, folder_plan["breaking"], allow_breaking)
    raise typer.Exit(1 if plan_text.objection(folder_plan, allow_breaking) else 0)


def _as_folder_plan(result: dict[str, Any], file: str) -> plan_text.Plan:
    breaking = any(difference["kind"] == "breaking" for difference in result["differences"])
    notice = result["contract"]["notice"] if breaking else None
    errors = [mismatch["message"] for mismatch in result["mismatches"]]
    errors += filter(None, [result["rejection"]])
    change = {
        **result,
        "kind": "Contract",
        "name": result["contract"]["id"],
        "contract": None,
        "file": file,
        "action": "applied" if result["changed"] or breaking else "unchanged",
        "version": None,
        "breaking": breaking,
        "deadline": notice and notice["deadline"],
    }
    problems = [
        {"severity": severity, "file": file, "line": 0, "message": message}
        for severity, messages in (("error", errors), ("warning", result["warnings"]))
        for message in messages
    ]
    return {
        "id": result["id"],
        "valid": not errors,
        "breaking": breaking,
        "changes": [change],
        "drift": [],
        "problems": problems,
    }


def _report_plan(
    result: dict[str, Any], reporter: FileReporter, breaking: bool, allow_breaking: bool
) -> None:
    reporter.report_differences(result["differences"], result["version_problem"], allow_breaking)
    for mismatch in result["mismatches"]:
        reporter.report("error", mismatch["message"])
    if result["rejection"]:
        reporter.report("error", result["rejection"])
    for warning in result["warnings"]:
        reporter.report("warning", warning)
    reporter.report("notice", f"{_summarize_plan(result, breaking)} Plan: {result['id']}.")
    if reporter.format is Format.JSON:
        output.dump({"breaking": breaking, **result})


def _summarize_plan(result: dict[str, Any], breaking: bool) -> str:
    if result["mismatches"] or result["rejection"]:
        return "It would be rejected."
    if breaking and (notice := result["contract"]["notice"]):
        when = f"would take effect at {notice['deadline']} unless they approve sooner"
        return f"It affects {', '.join(result['affected'])}, and {when}."
    if result["changed"]:
        return "It affects no signer, and would take effect immediately."
    return "Nothing would change."
