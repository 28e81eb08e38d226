"""Parses one YAML document into a Signature, a Subscription or a Trigger."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import ValidationError

from lakepact_common.yaml_nodes import MAX_CHARACTERS, VARIABLE, DocumentError, Node, normalize_key
from lakepact_workers.resources.specs import Spec


@dataclass(frozen=True, slots=True)
class ParsedSpec:
    spec: Spec | None
    errors: list[DocumentError]
    unset: list[DocumentError]  # one for each variable that is not set; a value that uses one is not judged


def parse(root: Node, model: type[Spec], variables: Mapping[str, str]) -> ParsedSpec:
    """`${NAME}` is substituted after parsing, so that a variable cannot change the structure."""
    used = list(root.variables())
    if sum(len(variables.get(name, "")) for name, _ in used) > MAX_CHARACTERS:
        raise root.error(f"holds more than {MAX_CHARACTERS >> 20} MiB with its variables substituted")
    unset = [
        DocumentError(line, f"the environment variable {name} is not set")
        for name, line in used
        if not variables.get(name)
    ]
    kind = root["kind"]
    fields = {key: _substitute(node, variables) for key, node in root.mapping().items() if node is not kind}
    try:
        return ParsedSpec(model.model_validate({**fields, "kind": _kind(model)}), [], unset)
    except ValidationError as error:
        details = error.errors(include_url=False)
    errors = [
        DocumentError(_line(root, detail["loc"]), _describe(detail, model))
        for detail in details
        if detail["type"] == "extra_forbidden" or not (unset and _is_unsubstituted(detail["input"]))
    ]
    return ParsedSpec(None, errors, unset)


def _kind(model: type[Spec]) -> str:
    return str(get_args(model.model_fields["kind"].annotation)[0])


def _is_unsubstituted(value: object) -> bool:
    return isinstance(value, str) and VARIABLE.search(value) is not None


def _line(node: Node, path: tuple[str | int, ...]) -> int:
    """Returns the line of the deepest value along the path, however its keys are spelled."""
    if path and isinstance(node.value, dict):
        for key, child in node.value.items():
            if normalize_key(key) == normalize_key(str(path[0])):
                return _line(child, path[1:])
    if path and isinstance(node.value, list) and isinstance(path[0], int):
        return _line(node.value[path[0]], path[1:])
    return node.line


def _describe(detail: Mapping[str, Any], model: type[Spec]) -> str:
    problem = {"extra_forbidden": "is not a known key", "missing": "is missing"}.get(detail["type"])
    where = ".".join(map(str, detail["loc"])) or _kind(model)
    return f"{where} {problem}" if problem else f"{where}: {detail['msg'].removeprefix('Value error, ')}"


def _substitute(node: Node, variables: Mapping[str, str]) -> Any:
    def replacement(match: re.Match[str]) -> str:
        return match[0][1:] if match[1] else variables.get(match[2]) or match[0]

    if isinstance(node.value, dict):
        return {key: _substitute(child, variables) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_substitute(child, variables) for child in node.value]
    return VARIABLE.sub(replacement, node.text()) if node else None
