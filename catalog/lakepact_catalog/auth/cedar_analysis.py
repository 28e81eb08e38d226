"""Reads facts off a policy in Cedar's JSON form, without evaluating it."""

import re
from collections.abc import Iterator
from typing import Any

from lakepact_catalog.model.privileges import SERVER
from lakepact_common.json_types import Json
from lakepact_common.names import fold_case

_ID_FORMS = {
    "Server": (SERVER.id, SERVER.id),
    "Project": ("[^/]+", "default"),
    "Warehouse": ("[^/]+", "default"),
    "Namespace": ("[^/]*/.+", "default/sales"),
    "Table": (r"[^/]*/.+\..+", "default/sales.orders"),
}
_TAG_ATTRIBUTES = ("tags", "columnTags")
_SET_TESTS = ("contains", "containsAll", "containsAny")


def denying_tags(policy: Json) -> Iterator[str]:
    """Yields the tags that the policy names, if having them can lead to a denial."""
    for condition in policy["conditions"]:
        denies_if = (policy["effect"] == "forbid") == (condition["kind"] == "when")
        yield from _tags_that_make(condition["body"], {denies_if})


def _tags_that_make(expression: Any, outcomes: set[bool]) -> Iterator[str]:
    """Yields the tags whose presence can give the expression one of the outcomes."""
    either = {True, False}
    match expression:
        case {"!": {"arg": operand}}:
            yield from _tags_that_make(operand, {not outcome for outcome in outcomes})
        case {"&&": operands} | {"||": operands}:
            for operand in operands.values():
                yield from _tags_that_make(operand, outcomes)
        case {"if-then-else": parts}:
            for name, part in parts.items():
                yield from _tags_that_make(part, either if name == "if" else outcomes)
        case dict():
            test = next((expression[name] for name in _SET_TESTS if name in expression), None)
            if test and _resource_attribute(test.get("left")) in _TAG_ATTRIBUTES:
                if True in outcomes:
                    yield from _literals(test["right"])
            elif _resource_attribute(expression.get("left")) in _TAG_ATTRIBUTES:
                yield from _literals(expression.get("right"))
            elif _resource_attribute(expression.get("right")) in _TAG_ATTRIBUTES:
                yield from _literals(expression.get("left"))
            else:
                yield from _tags_that_make(list(expression.values()), either)
        case list():
            for item in expression:
                yield from _tags_that_make(item, either)


def never_matching(policy: Json) -> Iterator[str]:
    """Finds the ids and tags that no resource can have. The schema allows them, and a `forbid` would do nothing."""
    for node in _nodes(policy):
        if (kind := node.get("type")) in tuple(_ID_FORMS) and isinstance(name := node.get("id"), str):
            pattern, example = _ID_FORMS[kind]
            if not re.fullmatch(pattern, name):
                yield f'{kind}::"{name}" should look like {kind}::"{example}"'
            elif name != fold_case(name):
                yield f'{kind}::"{name}" should be {kind}::"{fold_case(name)}": the ids of resources are in lower case'
        operands = [node.get("left"), node.get("right")]
        if any(map(_resource_attribute, operands)):
            texts = [text for operand in operands for text in _literals(operand)]
            texts.append("".join(part["Literal"] for part in node.get("pattern", ()) if part != "Wildcard"))
            for text in texts:
                if text != fold_case(text):
                    yield f'"{text}" should be "{fold_case(text)}": the names and tags of resources are in lower case'


def _resource_attribute(expression: Any) -> str | None:
    """Returns `NAME` if the expression is `resource.NAME`."""
    access = expression.get(".", {}) if isinstance(expression, dict) else {}
    return access["attr"] if access.get("left") == {"Var": "resource"} else None


def _literals(expression: Any) -> Iterator[str]:
    if isinstance(expression, dict):
        if isinstance(expression.get("Value"), str):
            yield expression["Value"]
        for item in expression.get("Set", ()):
            yield from _literals(item)


def _nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = [child for key, child in value.items() if key != "annotations"]
    for child in value if isinstance(value, list) else ():
        yield from _nodes(child)
