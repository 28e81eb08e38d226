"""Changes one value in a contract's text, and leaves its comments and layout alone."""

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node

from lakepact_common.yaml_nodes import normalize_key


def with_status(source: str, status: str) -> str:
    """The text must be that of a valid contract. In the older specification, the status is under `info`."""
    source = source.removeprefix("\ufeff")
    mapping = next(node for node in YAML(typ="rt").compose_all(source) if isinstance(node, MappingNode))
    if _value(mapping, "dataContractSpecification") and isinstance(
        info := _value(mapping, "info"), MappingNode
    ):
        mapping = info
    if old := _value(mapping, "status"):
        start = old.start_mark.index
        return f"{source[:start]}{'' if old.value else ' '}{status}{source[old.end_mark.index :]}"
    first = mapping.value[0][0].start_mark
    entry = f'"status": "{status}", ' if mapping.flow_style else f"status: {status}\n{' ' * first.column}"
    return source[: first.index] + entry + source[first.index :]


def _value(mapping: MappingNode, key: str) -> Node | None:
    return next(
        (value for name, value in mapping.value if normalize_key(str(name.value)) == normalize_key(key)), None
    )
