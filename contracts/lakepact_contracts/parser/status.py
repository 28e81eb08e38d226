"""Reads a contract's `status`. ODCS allows any word there, so the common ones are mapped to its own."""

from lakepact_common.yaml_nodes import Node, normalize_key
from lakepact_contracts.model import Status
from lakepact_contracts.parser.diagnostics import Diagnostics, closest

_WORDS: dict[Status, str] = {
    "draft": "draft,proposed,in development,development,dev,in review,review,in progress,wip,planned,pending,"
    "experimental,test,testing,staging",
    "active": "active,current,production,in production,prod,live,published,released,stable,approved,in use,ga",
    "deprecated": "deprecated,sunset,sunsetting",
    "retired": "retired,archived,inactive,obsolete,decommissioned,end of life",
}
_STATUS = {word: status for status, words in _WORDS.items() for word in words.split(",")}
_BY_KEY = {normalize_key(word): status for word, status in _STATUS.items()}


def read(node: Node, diagnostics: Diagnostics) -> Status:
    word = node.word()
    if not word:
        diagnostics.warn(
            node, "there is no status, so this is a draft", "Add `status: active` to enforce it."
        )
    elif status := _BY_KEY.get(normalize_key(word)):
        return status
    elif suggestion := closest(word, _STATUS, 0.8):
        raise node.error(f"cannot be {word!r}", f"Did you mean {suggestion!r}?")
    else:
        diagnostics.warn(
            node,
            f"status {word[:80]!r} is not known, so this is a draft, which binds no one",
            "Only `active`, or a synonym such as `production`, puts a contract in force.",
        )
    return "draft"
