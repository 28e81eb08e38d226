"""Parses a YAML file of Subscriptions and Triggers."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from lakepact_common.names import fold_case
from lakepact_common.yaml_nodes import DocumentError, Node, decode, load
from lakepact_contracts.parser.diagnostics import choice
from lakepact_workers.resources.specs import KINDS, Subscription, Trigger

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")


def read(content: bytes, environment: Mapping[str, str]) -> list[Subscription | Trigger]:
    """Parses a file. `${NAME}` is substituted after parsing, so that a variable cannot change the structure."""
    documents = load(decode(content))
    if not documents:
        raise DocumentError(1, "the file is empty")
    resources: dict[tuple[str, str], Subscription | Trigger] = {}
    for root in documents:
        resource = _parse_resource(root, environment)
        if resources.setdefault((resource.kind, fold_case(resource.name)), resource) is not resource:
            raise DocumentError(root.line, f"{resource.kind} {resource.name} is given twice", "Keep one.")
    return list(resources.values())


def _parse_resource(root: Node, environment: Mapping[str, str]) -> Subscription | Trigger:
    kind = root["kind"]
    if kind.word().lower() == "datacontract":
        raise kind.error("is DataContract", "Use `lakepact contract apply FILE` for a contract.")
    model = KINDS[choice(kind, ("Subscription", "Trigger")).lower()]
    fields = {key: _substitute(node, environment) for key, node in root.mapping().items() if node is not kind}
    try:
        return model.model_validate({**fields, "kind": model.__name__})
    except ValidationError as error:
        # The last error is the most useful: a misspelled key is listed after the key that it leaves missing.
        detail = error.errors(include_input=False)[-1]
        problem = {"extra_forbidden": "is not a known key", "missing": "is missing"}.get(detail["type"])
        where = ".".join(map(str, detail["loc"])) or model.__name__
        message = (
            f"{where} {problem}" if problem else f"{where}: {detail['msg'].removeprefix('Value error, ')}"
        )
        raise DocumentError(root.line_of(iter(detail["loc"])), message) from None


def _substitute(node: Node, environment: Mapping[str, str]) -> Any:
    def replacement(match: re.Match[str]) -> str:
        if match[1]:  # `$${NAME}` is a literal `${NAME}`
            return match[0][1:]
        if not environment.get(match[2]):
            raise DocumentError(node.line, f"the environment variable {match[2]} is not set")
        return environment[match[2]]

    if isinstance(node.value, dict):
        return {key: _substitute(child, environment) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_substitute(child, environment) for child in node.value]
    return _VARIABLE.sub(replacement, node.text()) if node else None
