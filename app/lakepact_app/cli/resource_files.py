"""Parses a YAML file that holds only Subscriptions and Triggers."""

from collections.abc import Mapping

from lakepact_common.names import fold_case
from lakepact_common.yaml_nodes import DocumentError, Node, load
from lakepact_contracts.parser.diagnostics import choice
from lakepact_workers.resources import spec_documents
from lakepact_workers.resources.specs import KINDS, Subscription, Trigger


class OtherKindError(DocumentError):
    """The file holds a contract or a Signature."""


def read(source: str, environment: Mapping[str, str]) -> list[Subscription | Trigger]:
    documents = load(source)
    if not documents:
        raise DocumentError(1, "the file is empty")
    for root in documents:
        if root["dataContractSpecification"] or _kind(root) in ("DataContract", "Signature"):
            raise OtherKindError(root.line, "this is neither a Subscription nor a Trigger")
    resources: dict[tuple[str, str], Subscription | Trigger] = {}
    for root in documents:
        resource = _parse_resource(root, environment)
        if resources.setdefault((resource.kind, fold_case(resource.name)), resource) is not resource:
            raise DocumentError(root.line, f"{resource.kind} {resource.name} is given twice", "Keep one.")
    return list(resources.values())


def _kind(root: Node) -> str:
    return choice(root["kind"], ("Subscription", "Trigger", "Signature", "DataContract"))


def _parse_resource(root: Node, environment: Mapping[str, str]) -> Subscription | Trigger:
    parsed = spec_documents.parse(root, KINDS[_kind(root).lower()], environment)
    if parsed.unset:
        raise parsed.unset[0]
    if parsed.errors:
        # The last error is the most useful: a misspelled key is listed after the key that it leaves missing.
        raise parsed.errors[-1]
    assert isinstance(parsed.spec, Subscription | Trigger)
    return parsed.spec
