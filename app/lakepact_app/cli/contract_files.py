"""The contract commands that check files, for authors and pull requests."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

from lakepact_app.cli import diagnostics, output
from lakepact_app.cli.diagnostics import AsFormat, FileReporter, Format, Namespace
from lakepact_app.cli.output import AsJson, Warehouse, echo

app = output.group("")


@app.command()
def lint(
    files: list[Path], namespace: Namespace = None, format: AsFormat = Format.TEXT, as_json: AsJson = False
) -> None:
    """Check contract files offline, and show how each clause is enforced."""
    format = Format.JSON if as_json else format
    results = []
    for file in files:
        parsed, _ = FileReporter(file, format).parse(namespace)
        contract = parsed.contract
        clauses = list(map(asdict, contract.clauses)) if contract else []
        problems = list(map(asdict, parsed.problems))
        identity = (
            {"id": contract.id, "version": contract.version, "status": contract.status} if contract else {}
        )
        results.append(
            {"file": str(file), "valid": bool(contract), **identity, "problems": problems, "clauses": clauses}
        )
        if contract and format is Format.TEXT:
            echo(f"Contract {contract.id!r} {contract.version} ({contract.status}) is valid.")
            diagnostics.print_clauses(clauses)
    if format is Format.JSON:
        output.dump(results if len(files) > 1 else results[0])
    raise typer.Exit(0 if all(result["valid"] for result in results) else 1)


@app.command()
def diff(
    old: Path, new: Path, namespace: Namespace = None, format: AsFormat = Format.TEXT, as_json: AsJson = False
) -> None:
    """Compare two versions of a contract offline.

    Exits with status 1 if the change is breaking, or if the new version number understates it.
    """
    from lakepact_contracts import diff as contract_diff

    format = Format.JSON if as_json else format
    old_reporter, new_reporter = FileReporter(old, format), FileReporter(new, format)
    old_contract = old_reporter.require_valid(old_reporter.parse(namespace)[0])
    new_contract = new_reporter.require_valid(new_reporter.parse(namespace)[0])
    differences = contract_diff.differences(old_contract, new_contract)
    bump = contract_diff.needed_bump(differences)
    version_problem = contract_diff.version_problem(old_contract.version, new_contract.version, bump)
    differences_json = list(map(asdict, differences))
    new_reporter.report_differences(differences_json, version_problem)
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
    raise typer.Exit(1 if bump == "major" or version_problem else 0)


@app.command()
def plan(
    file: Path,
    namespace: Namespace = None,
    warehouse: Warehouse = "default",
    format: AsFormat = Format.TEXT,
    as_json: AsJson = False,
) -> None:
    """Show what applying a file would change, for whom, and when.

    Exits with status 1 if the change is breaking or would be rejected.
    """
    reporter = FileReporter(file, Format.JSON if as_json else format)
    result = output.client(warehouse).within("POST", "plans", body=reporter.request_body(namespace))
    breaking = any(difference["kind"] == "breaking" for difference in result["differences"])
    reporter.report_differences(result["differences"], result["version_problem"])
    for mismatch in result["mismatches"]:
        reporter.report("error", mismatch["message"])
    if result["rejection"]:
        reporter.report("error", result["rejection"])
    for warning in result["warnings"]:
        reporter.report("warning", warning)
    reporter.report("notice", f"{_summarize_plan(result, breaking)} Plan: {result['id']}.")
    if reporter.format is Format.JSON:
        output.dump({"breaking": breaking, **result})
    raise typer.Exit(
        1 if breaking or result["mismatches"] or result["rejection"] or result["version_problem"] else 0
    )


def _summarize_plan(result: dict[str, Any], breaking: bool) -> str:
    if result["mismatches"] or result["rejection"]:
        return "It would be rejected."
    if breaking and (notice := result["contract"]["notice"]):
        when = f"would take effect at {notice['deadline']} unless they approve sooner"
        return f"It affects {', '.join(result['affected'])}, and {when}."
    if result["changed"]:
        return "It affects no signer, and would take effect immediately."
    return "Nothing would change."
