"""Prints a folder's plan as text or as GitHub annotations, and decides whether the plan passes."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from lakepact_app.cli.diagnostics import FileReporter, Format
from lakepact_app.cli.output import echo
from lakepact_common.names import quote

Plan = dict[str, Any]
Change = dict[str, Any]

VERBS = {
    "created": "create",
    "updated": "update",
    "terminated": "terminate",
    "removed": "remove",
    "applied": "apply",  # the plan of a single contract does not say whether it is new
}


def objection(plan: Plan, allow_breaking: bool) -> str | None:
    """Returns why the plan fails, or None if it passes."""
    if not plan["valid"]:
        return "It would be rejected."
    if any(change["version_problem"] for change in plan["changes"]):
        return "A version number understates its change."
    if plan["breaking"] and not allow_breaking:
        return "It has a breaking change. If that is intended, use --allow-breaking."
    return None


def changed(plan: Plan) -> list[Change]:
    return [change for change in plan["changes"] if change["action"] != "unchanged"]


def totals(plan: Plan, is_applied: bool = False) -> str:
    """Returns text such as `2 to create, 1 unchanged`."""
    counts = Counter(change["action"] for change in plan["changes"])
    labels = {action: action if is_applied else f"to {verb}" for action, verb in VERBS.items()}
    labels["unchanged"] = "unchanged"
    return ", ".join(f"{counts[action]:,} {label}" for action, label in labels.items() if counts[action])


def title(change: Change, quoted: Callable[[str], str] = quote) -> str:
    on_contract = f" on {quoted(change['contract'])}" if change["contract"] else ""
    return f"{change['kind']} {quoted(change['name'])}{on_contract}"


def consequence(change: Change, quoted: Callable[[str], str] = str) -> str | None:
    if change["deadline"]:
        affected = ", ".join(map(quoted, change["affected"]))
        return f"It affects {affected}, and takes effect at {change['deadline']} unless they approve sooner."
    return "It waits for no signer, and takes effect immediately." if change["breaking"] else None


def print_problems(problems: Iterable[dict[str, Any]], format: Format) -> None:
    for problem in problems:
        FileReporter(problem["file"], format).report(problem["severity"], problem["message"], problem["line"])


def print_plan(plan: Plan, format: Format, allow_breaking: bool) -> None:
    for change in changed(plan):
        reporter = FileReporter(change["file"] or plan["folder"], format)
        _print_change(change, f"to {VERBS[change['action']]}", reporter, allow_breaking)
        if change["version_problem"]:
            reporter.report("error", change["version_problem"], change["line"])
    _print_findings(plan, format)
    counts = totals(plan) or "nothing can be planned"
    echo(f"Plan {plan['id']}: {counts}. {objection(plan, allow_breaking) or ''}".rstrip())


def print_applied(plan: Plan) -> None:
    for change in changed(plan):
        reporter = FileReporter(change["file"] or plan["folder"], Format.TEXT)
        _print_change(change, change["action"], reporter, allow_breaking=True)
        if change["version_problem"]:
            reporter.report("warning", change["version_problem"], change["line"])
    _print_findings(plan, Format.TEXT)
    echo(f"Applied: {totals(plan, is_applied=True)}." if plan["changed"] else "Nothing changed.")


def _print_change(change: Change, action: str, reporter: FileReporter, allow_breaking: bool) -> None:
    heading = " ".join(filter(None, (title(change), change["version"])))
    _print_line(f"{heading}: {action}.")
    reporter.report_differences(change["differences"], None, allow_breaking, indent="  ")
    if text := consequence(change):
        _print_line(f"  {text}")


def _print_findings(plan: Plan, format: Format) -> None:
    for drift in plan["drift"]:
        if format is Format.GITHUB and drift["file"]:
            FileReporter(drift["file"], format).report("warning", f"Drift: {drift['message']}", drift["line"])
        else:
            _print_line(f"Drift: {drift['message']}")
    print_problems(plan["problems"], format)


def _print_line(text: str) -> None:
    """A line break in a user's text could otherwise start a workflow command in CI."""
    echo(text.replace("\n", " "))
