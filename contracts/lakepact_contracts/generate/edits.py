"""Changes one value in a contract's text, and leaves its comments and layout alone."""

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node

from lakepact_common.yaml_nodes import normalize_key


def with_status(source: str, status: str) -> str:
    """The text must be that of a valid contract. In the older specification, the status is under `info`."""
    source = source.removeprefix("\ufeff")
    mapping = next(node for node in YAML(typ="rt").compose_all(source) if isinstance(node, MappingNode))
    if _entry(mapping, "dataContractSpecification") and (info := _entry(mapping, "info")):
        mapping = info[1] if isinstance(info[1], MappingNode) else mapping
    if entry := _entry(mapping, "status"):
        key, old = entry
        if old.start_mark.index == old.end_mark.index:  # the marks of an empty value lie at the next token
            start = source.index(":", key.end_mark.index) + 1
            return f"{source[:start]} {status}{source[start:]}"
        end = len(source[: old.end_mark.index].rstrip())  # a block scalar includes its line end
        return source[: old.start_mark.index] + status + source[end:]
    first = mapping.value[0][0].start_mark
    added = f'"status": "{status}", ' if mapping.flow_style else f"status: {status}\n{' ' * first.column}"
    return source[: first.index] + added + source[first.index :]


def _entry(mapping: MappingNode, key: str) -> tuple[Node, Node] | None:
    return next(
        (entry for entry in mapping.value if normalize_key(str(entry[0].value)) == normalize_key(key)), None
    )
