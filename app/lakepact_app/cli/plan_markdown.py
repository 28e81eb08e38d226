"""Renders a folder's plan as a comment for a pull request.

All text from users is put in code spans, where it can neither format the comment nor mention anyone.
"""

import re
from collections.abc import Iterator

from lakepact_app.cli import plan_text
from lakepact_app.cli.diagnostics import describe_difference
from lakepact_app.cli.output import counted, escape_control_chars
from lakepact_app.cli.plan_text import Change, Plan

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
MAX_SPAN = 2000


def render(plan: Plan, allow_breaking: bool) -> str:
    lines = list(_lines(plan, allow_breaking))
    size = 0
    for index, line in enumerate(lines):
        size += len(line) + 1
        if size > MAX_CHARACTERS:
            rest = f"This leaves out {counted(len(lines) - index, 'line')}. Run `lakepact plan` to see all."
            return "\n".join([*lines[:index], "", rest])
    return "\n".join(lines)


def code(text: str) -> str:
    """Returns a code span. Its delimiter is longer than any run of backticks in it (CommonMark, section 6.1)."""
    text = escape_control_chars(text).replace("\n", " ")
    text = text if len(text) <= MAX_SPAN else f"{text[:MAX_SPAN]}..."
    delimiter = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return f"{delimiter}{padding}{text}{padding}{delimiter}"


def _lines(plan: Plan, allow_breaking: bool) -> Iterator[str]:
    """The most urgent sections come first, because a long comment is cut short."""
    yield f"### Lakepact plan: {plan_text.totals(plan) or 'nothing can be planned'}"
    yield ""
    if objection := plan_text.objection(plan, allow_breaking):
        yield f"**{objection}**"
    else:
        yield f"To apply exactly this plan, use `--if-plan {plan['id']}`."
    changes = plan_text.changed(plan)
    sections = {
        "Errors": _problems(plan, "error"),
        "Breaking changes": [line for change in changes if change["breaking"] for line in _change(change)],
        "Drift": [f"- {code(drift['message'])}" for drift in plan["drift"]],
        "Changes": [line for change in changes if not change["breaking"] for line in _change(change)],
        "Warnings": _problems(plan, "warning"),
    }
    for heading, items in sections.items():
        if items:
            yield from ("", f"#### {heading}", "", *items)


def _change(change: Change) -> Iterator[str]:
    verb = plan_text.VERBS[change["action"]].capitalize()
    version = f" {code(change['version'])}" if change["version"] else ""
    file = f", in {code(change['file'])}" if change["file"] else ""
    yield f"- **{verb}:** {plan_text.title(change, code)}{version}{file}"
    if change["version_problem"]:
        yield f"  - **Wrong version:** {code(change['version_problem'])}"
    if consequence := plan_text.consequence(change, code):
        yield f"  - {consequence}"
    for difference in change["differences"]:
        yield f"  - {code(describe_difference(difference))}"


def _problems(plan: Plan, severity: str) -> list[str]:
    lines = []
    for problem in plan["problems"]:
        if problem["severity"] == severity:
            place = f"{problem['file']}:{problem['line']}" if problem["line"] else problem["file"]
            lines.append(f"- {code(place)}: {code(problem['message'])}")
    return lines
