"""Writes the text of an alert: what happened, to which table, by whom, what to do, and by when."""

import shlex
from dataclasses import dataclass, replace

from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.names import quote
from lakepact_contracts.messages import format_time
from lakepact_contracts.rules.views import ViewBroken
from lakepact_events import types
from lakepact_events.types import Event

MAX_LINES = 20


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    detail: str
    action: str
    by: str
    deadline: str = ""
    link: str = ""

    @property
    def parts(self) -> list[str]:
        parts = (
            self.detail,
            f"By: {self.by}",
            self.deadline and f"Deadline: {self.deadline}",
            f"What to do: {self.action}",
            self.link and f"Details: {self.link}",
        )
        return [part for part in parts if part.strip()]


_NO_ACTION = "Nothing. This is for your information."
_ON_WARNING = "Its producer should look at the data. A warning refuses no commit, and holds up no retraining."
_TRANSITION_PHRASES = {
    "drafted": "was drafted",
    "activated": "is in force",
    "proposed": "was proposed by {consumer}",
    "rejected": "was rejected",
    "signed": "was signed by {consumer}",
    "released": "was released by {consumer}",
    "unsigned": "is no longer signed by {consumer}",
    "dismissed": "will no longer count the signature of {consumer}",
    "deprecated": "is under notice",
    "reminded": "is still under notice",
    "reinstated": "is no longer under notice",
    "retired": "has ended",
    "overridden": "may be broken once, in an emergency",
    "broken": "was broken under an override",
}


def compose(event: Event, repeats: int, links: ConsoleUrls) -> Message:
    data = event.data
    link = None
    if _is_for_share(data):
        link = None  # an outside party cannot open the console
    elif isinstance(data, types.RefusalData):
        link = data.link
    elif isinstance(data, types.ContractData | types.SloData):
        link = links.page("contract", data.warehouse, id=data.contract)
    elif isinstance(data, types.QuarantineData | types.RebuildData):
        link = links.page("table", data.warehouse, name=event.subject)
    elif isinstance(data, types.CommitData) and data.metadata_location:
        link = links.page("table", data.warehouse, name=data.renamed_to or event.subject)
    return replace(_describe_event(event, repeats), link=link or "")


def _is_for_share(data: object) -> bool:
    return isinstance(data, types.ContractData | types.SloData) and hasattr(data, "share")


def _describe_event(event: Event, repeats: int) -> Message:
    data = event.data
    table = event.subject
    by = data.actor
    noun, _, verb = event.type.removeprefix("lakepact.").partition(".")
    match data:
        case types.RefusalData():
            title = f"A breaking commit to {table} was refused{_again(repeats)}"
            action = (
                "Its producer should fix the job, or revise the contract. Nothing of this commit reached the table, "
                "but earlier commits of the same job may have, so readers may see part of a load."
            )
            return Message(title, data.message, action, by)
        case types.QuarantineData():
            return _describe_quarantine(data, table, repeats)
        case types.RebuildData():
            return _describe_rebuild(data, table, verb)
        case types.BypassData():
            title = f"A direct write to {table} broke contract {quote(data.contract)}{_again(repeats)}"
            action = (
                "The write went straight to the upstream catalog, so it could not be refused. Its producer should "
                "repair the table, and point the writer at Lakepact. Retraining waits until then."
            )
            return Message(title, _join_lines([item.message for item in data.violations or ()]), action, by)
        case types.ContractData():
            return _describe_contract_event(data, table, verb)
        case types.SloData() if verb == "breached":
            action = "Its producer should repair the table now. Until then, readers should not rely on this promise."
            if data.rule == ViewBroken.name:
                action = "Its owner should replace the view, or have the change to what it reads undone."
            return Message(
                f"{table} is in breach of contract {quote(data.contract)}", data.message, action, by
            )
        case types.SloData() if verb == "warned":
            return Message(
                f"{table} has a warning from contract {quote(data.contract)}", data.message, _ON_WARNING, by
            )
        case types.SloData():
            return Message(
                f"{table} keeps contract {quote(data.contract)} again", data.message, _NO_ACTION, by
            )
        case types.RunData():
            pins = _join_lines([f"{pin.table} at snapshot {pin.snapshot_id}" for pin in data.inputs])
            if noun == "retraining":
                title = f"Retraining of {data.trigger} is requested"
            else:
                title = f"Run {data.run_id} is {data.status}"
            detail = f"{data.reason or ''}\n{pins}".strip()
            return Message(title, detail, f"See: lakepact run show {data.run_id}", by)
        case types.CommitData():
            changes = [
                " ".join(filter(None, (change.kind, change.column, change.branch, change.new)))
                for change in data.changes
            ]
            renamed = f" to {data.renamed_to}" if data.renamed_to else ""
            detail = _join_lines(changes + [warning.message for warning in data.advisories])
            subject = (
                f"An old version of {table}"
                if (data.deed, verb) == ("replaced", "purged")
                else f"{noun.title()} {table}"
            )
            message = Message(f"{subject} was {verb}{renamed}", detail, _NO_ACTION, by)
            return _with_advisories(message, data.advisories, repeats) if data.advisories else message
    return Message(f"{noun.title()} {table} was {verb}", "", _NO_ACTION, by)


def _with_advisories(message: Message, advisories: list[types.Advisory], repeats: int) -> Message:
    title = message.title + (f" {repeats} more times" if repeats > 1 else " again" if repeats else "")
    first = min(advisories, key=lambda item: (item.rule != ViewBroken.name, item.severity == "warning"))
    show = f"lakepact contract show {shlex.quote(first.contract)}"
    if first.rule == ViewBroken.name:
        action = f"Undo the change, or ask the view's owner to adapt the view. See who relies on it: {show}"
        return replace(message, title=f"{title}, which breaks a view", action=action)
    if first.severity == "warning":
        return replace(
            message,
            title=f"{title}, with a warning from contract {quote(first.contract)}",
            action=_ON_WARNING,
        )
    action = f"A draft refuses nothing. Fix the job or the draft before you put it in force. See the whole trial: {show}"
    return replace(
        message, title=f"{title}, which draft {quote(first.contract)} would have refused", action=action
    )


def _again(repeats: int) -> str:
    return {0: "", 1: " again"}.get(repeats, f" {repeats} more times")


def _describe_quarantine(data: types.QuarantineData, table: str, repeats: int) -> Message:
    quarantined = getattr(data, "total_rows_quarantined", data.rows_quarantined)
    committed = getattr(data, "total_rows_committed", data.rows_committed)
    commits = f"{repeats:,} more commits" if repeats > 1 else "another commit" if repeats else "a commit"
    lines = [
        f"Rows committed: {committed:,}. Rows moved to {data.quarantine}: {quarantined:,}.",
        "In the latest commit:" if repeats > 1 else "",
        *(violation.message for violation in data.violations),
    ]
    action = (
        f"Readers should know that {table} lacks these rows. Its producer should repair them in {data.quarantine}, "
        f"and then run: lakepact table replay {shlex.quote(table)}"
    )
    return Message(f"Rows of {commits} to {table} were quarantined", _join_lines(lines), action, data.actor)


def _describe_rebuild(data: types.RebuildData, table: str, verb: str) -> Message:
    if verb == "started":
        deadline = format_time(data.deadline.timestamp())
        action = "Its producer should keep the tool from deleting the files." if data.warning else _NO_ACTION
        return Message(f"{table} is being rebuilt", data.warning or "", action, data.rebuilt_by, deadline)
    outcome = "was cancelled" if verb == "cancelled" else "did not finish within its window"
    detail = data.warning or "The table still has the rows from before the rebuild."
    action = "Its producer should fix the job, and run it again."
    return Message(f"The rebuild of {table} {outcome}", detail, action, data.rebuilt_by)


def _describe_contract_event(data: types.ContractData, table: str, verb: str) -> Message:
    quoted_id = shlex.quote(data.contract)
    if_state = f" --if-state {data.state_id}" if data.state_id else ""
    action = _NO_ACTION
    lines = [data.reason or "", *(violation.message for violation in data.violations or ())]
    if verb == "dismissed":
        action = f"Talk to its owner, {data.owner or 'who is not named'}, if you still rely on it."
    elif data.deadline:
        lines += [
            "What changes at the deadline:",
            *(data.taken_away or ()),
            f"Waiting for: {', '.join(data.awaited or ())}",
        ]
    if _is_for_share(data) and verb == "activated":
        action = "Check that your queries still work."
    elif _is_for_share(data) and verb in ("deprecated", "reminded"):
        action = "Adapt your queries to the change. If you need more time, tell whoever shared the table."
    elif verb in ("deprecated", "reminded"):
        command = f"lakepact contract approve {quoted_id} --consumer NAME{if_state}"
        action = f"Adapt your queries before the deadline, then: {command}"
    elif verb in ("retired", "overridden", "broken"):
        action = f"Check what you read from {table} now, as it may change without further notice."
    elif verb == "activated":
        action = f"See what it promises: lakepact contract show {quoted_id}"
    elif verb == "proposed":
        action = f"The table's owner decides: lakepact contract accept {quoted_id}{if_state}"
    phrase = _TRANSITION_PHRASES.get(verb, verb).format(consumer=data.consumer)
    deadline = format_time(data.deadline.timestamp()) if data.deadline else ""
    return Message(
        f"Contract {quote(data.contract)} {data.version} on {table} {phrase}",
        _join_lines(lines),
        action,
        data.actor,
        deadline,
    )


def _join_lines(lines: list[str]) -> str:
    """Joins the lines that are not empty, and replaces those after `MAX_LINES` with their count."""
    lines = [line for line in lines if line]
    if len(lines) > MAX_LINES:
        lines = [*lines[:MAX_LINES], f"And {len(lines) - MAX_LINES} more."]
    return "\n".join(lines)
