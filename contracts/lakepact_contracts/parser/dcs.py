"""Converts the older Data Contract Specification to ODCS. Converted values keep their line numbers."""

from collections.abc import Mapping

from lakepact_common.yaml_nodes import MAX_DEPTH, Node
from lakepact_contracts.model import UnenforcedTerm
from lakepact_contracts.parser.diagnostics import Diagnostics, content
from lakepact_contracts.parser.service_levels import DELAY

MAX_FIELDS = 100_000  # with every `$ref` expanded

_OPTIONS = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "pattern",
    "format",
]
_COPIED = ("required", "unique", "enum", "quality")
_ENFORCED = (
    *_OPTIONS,
    *_COPIED,
    "type",
    "primaryKey",
    "primary",
    "fields",
    "items",
    "keys",
    "values",
    "$ref",
)
_IGNORED = (
    "title description pii classification tags links examples example config lineage precision scale "
    "references"
)
_TYPES = {"numeric": "number", "null": "unknown"}


def to_odcs(root: Node, diagnostics: Diagnostics) -> Node:
    info = root["info"]
    converter = _ModelConverter(root, diagnostics)
    contact = info["contact"]["email"]
    email = (
        [_mapping(contact, channel=contact, tool="email", url=f"mailto:{contact.word()}")] if contact else []
    )
    if root["quality"]:
        term = UnenforcedTerm("quality", content(root["quality"]))
        diagnostics.unenforced(root["quality"], term, "another engine runs it", "quality")
    return _mapping(
        root,
        apiVersion="v3.1.0",
        kind="DataContract",
        id=root["id"],
        name=info["title"],
        version=info["version"],
        status=info["status"],
        team=_mapping(info, name=info["owner"]),
        support=email,
        servers=list(root["servers"].value.values()) if isinstance(root["servers"].value, dict) else [],
        schema=[converter.model(name, model) for name, model in root["models"].mapping().items()],
        slaProperties=_sla_properties(root),
    )


def _sla_properties(root: Node) -> list[Node]:
    levels = root["servicelevels"].mapping()
    terms = (
        [_mapping(period, property="noticePeriod", value=period)]
        if (period := root["terms"]["noticePeriod"])
        else []
    )
    for name, level in levels.items():
        values = (
            level[key]
            for key in ("threshold", "interval", "period", "percentage", "cron", "time", "description")
        )
        value = next(filter(None, values), Node(content(level), level.line, name))
        element = level["timestampField"]
        if name.lower() == "latency":
            name = DELAY
            fields = [
                level[key].word() for key in ("sourceTimestampField", "processedTimestampField") if level[key]
            ]
            element = Node(",".join(fields) or None, level.line, "the timestamp field")
        elif name.lower() == "retention" and level["unlimited"].flag():
            name, value = "unlimited retention", level["unlimited"]
        terms.append(_mapping(level, property=name, value=value, element=element))
    return terms


def _mapping(source: Node, /, **entries: Node | list[Node] | str | bool) -> Node:
    nodes = {
        key: value if isinstance(value, Node) else Node(value, source.line, key)
        for key, value in entries.items()
    }
    return Node({key: node for key, node in nodes.items() if node}, source.line, source.key)


class _ModelConverter:
    def __init__(self, root: Node, diagnostics: Diagnostics) -> None:
        self._root = root
        self._diagnostics = diagnostics
        self._count = 0

    def model(self, name: str, model: Node) -> Node:
        key = {column.text() for column in model["primaryKey"].items()}
        properties = [
            self._field(field_name, field, 0, primary=field_name in key)
            for field_name, field in model["fields"].mapping().items()
        ]
        return _mapping(model, name=name, properties=properties, quality=model["quality"])

    def _field(self, name: str, field: Node, depth: int, primary: bool = False) -> Node:
        self._count += 1
        if depth > MAX_DEPTH // 2 or self._count > MAX_FIELDS:
            raise field.error("nests too deeply or grows too large once its $ref is followed")
        field = Node(self._resolve_ref(field), field.line, name)
        self._diagnostics.check_keys(field, _ENFORCED, _IGNORED.split())
        type_name = field["type"].word()
        if type_name.lower() in ("decimal", "numeric") and field["precision"]:
            type_name = f"decimal({field['precision'].word()},{field['scale'].word() or 0})"
        children = {
            role: self._field(role, field[role], depth + 1)
            for role in ("items", "keys", "values")
            if field[role]
        }
        absent = Node(None, field.line)
        return _mapping(
            field,
            name=name,
            physicalType=Node(_TYPES.get(type_name.lower(), type_name) or None, field["type"].line, "type"),
            primaryKey=primary or field["primaryKey"] or field["primary"],
            logicalTypeOptions=_mapping(field, **{key: field[key] for key in _OPTIONS}),
            properties=[
                self._field(child_name, child, depth + 1)
                for child_name, child in field["fields"].mapping().items()
            ],
            items=children.get("items", absent),
            map=_mapping(field, key=children.get("keys", absent), value=children.get("values", absent)),
            relationships=[_mapping(field["references"], to=field["references"])]
            if field["references"]
            else absent,
            **{key: field[key] for key in _COPIED},
        )

    def _resolve_ref(self, field: Node) -> dict[str, Node]:
        """Returns a field's keys merged over those of the definition that its `$ref` names."""
        entries: Mapping[str, Node] = field.mapping()
        reference = field["$ref"]
        for _ in range(MAX_DEPTH):
            if not reference:
                return dict(entries)
            if not reference.word().startswith("#/"):
                raise reference.error("points outside this file", "Copy the definition under `definitions`.")
            target = self._root
            for step in reference.word()[2:].split("/"):
                target = target[step]
            if not target:
                raise reference.error(f"{reference.word()!r} is not defined")
            entries = {
                key: node for key, node in target.mapping().items() if key not in ("name", "domain")
            } | dict(entries)
            reference = target["$ref"]
        raise reference.error("refers to itself")
