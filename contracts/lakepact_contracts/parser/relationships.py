"""Parses `relationships` into foreign keys."""

from lakepact_common.names import Identifier
from lakepact_common.yaml_nodes import DocumentError, Node, normalize_key
from lakepact_contracts.model import ReferencePromise, UnenforcedTerm
from lakepact_contracts.parser.diagnostics import content, dotted_name
from lakepact_contracts.parser.promises_builder import TablePromisesBuilder

_KEYS = ("id", "type", "from", "to", "description", "customProperties")


def read_all(builder: TablePromisesBuilder) -> None:
    """One that cannot be followed is reported as not enforced. It is no error, since the file is valid ODCS."""
    for entries, path in builder.relationships:
        for node in entries.value if isinstance(entries.value, list) else [entries]:
            try:
                builder.promise(node, _read(node, path, builder))
            except DocumentError as error:
                builder.diagnostics.warn(
                    node, f"the relationship is not enforced: {error.message}", error.suggestion
                )
                builder.unenforced(node, UnenforcedTerm("relationship", content(node), path), error.message)


def _read(node: Node, path: Identifier, builder: TablePromisesBuilder) -> ReferencePromise:
    builder.diagnostics.check_keys(node, (), _KEYS)
    if normalize_key(node["type"].word()) not in ("", "foreignkey"):
        raise node["type"].error("is not foreignKey")
    sources = [_own_column(entry, builder) for entry in _entries(node["from"])] or [path]
    targets = [_target(entry, builder) for entry in _entries(node["to"])]
    if not all(sources) or len(sources) != len(targets):
        raise DocumentError(node.line, "`from` and `to` must list the same number of properties")
    if len({table for table, _ in targets}) > 1:
        raise node["to"].error("names properties of several tables")
    table = targets[0][0]
    paths = tuple(column for _, column in targets)
    other = builder.scope.find(table)
    if builder.repeated.intersection(sources) or (other and other.repeated.intersection(paths)):
        raise DocumentError(node.line, "a key cannot be within a list or a map")
    return ReferencePromise(tuple(sources), table, paths)


def _entries(node: Node) -> list[Node]:
    return node.items() if isinstance(node.value, list) or not node else [node]


def _parts(node: Node) -> Identifier:
    """Reads `orders.id`, `schema/orders/properties/id`, or the older `#/models/orders/fields/id`."""
    file, _, reference = node.word().rpartition("#")
    if file:
        raise node.error("points into another file", "Name the table in this catalog, as NS.TABLE.COLUMN.")
    steps = reference.strip("/").split("/")
    return tuple(steps[1::2]) if steps[1:] else dotted_name(node, reference)


def _own_column(node: Node, builder: TablePromisesBuilder) -> Identifier:
    parts = _parts(node)
    owner, path = builder.scope.find_column(parts) or (None, ())
    if owner is not builder or not path:
        path = builder.path_of(parts)
    if path not in builder.columns:
        raise node.error(f"{node.word()!r} is not a property of this object")
    return path


def _target(node: Node, builder: TablePromisesBuilder) -> tuple[Identifier, Identifier]:
    """A table that the contract does not describe is in this one's namespace, unless its name has one."""
    parts = _parts(node)
    if (found := builder.scope.find_column(parts)) and found[1]:
        return found[0].name, found[1]
    if found or len(parts) < 2:
        raise node.error(f"{node.word()!r} names no column", "Write it as TABLE.COLUMN.")
    table = builder.scope.servers.without_catalog(parts[:-1])
    return table if table[1:] else (*builder.name[:-1], *table), parts[-1:]
