"""Parses a schema object's `properties` into promises about columns."""

from dataclasses import replace

from lakepact_common.names import Identifier, format_name
from lakepact_common.yaml_nodes import DocumentError, Node, normalize_key
from lakepact_contracts import physical_types
from lakepact_contracts.model import ColumnPromise, UnenforcedTerm, UniquePromise, ValuePromise
from lakepact_contracts.parser import quality, type_options
from lakepact_contracts.parser.diagnostics import choice, content, required_text
from lakepact_contracts.parser.promises_builder import TablePromisesBuilder

_ENFORCED = [
    "name",
    "physicalName",
    "logicalType",
    "physicalType",
    "logicalTypeOptions",
    "required",
    "unique",
    "primaryKey",
    "partitioned",
    "properties",
    "items",
    "map",
    "enum",
    "quality",
]
DESCRIPTIVE = [
    "id",
    "description",
    "businessName",
    "deprecated",
    "synonyms",
    "authoritativeDefinitions",
    "tags",
    "customProperties",
    "context",
    "logicalType",
    "physicalType",
    "dataGranularityDescription",
    "relationships",
    "primaryKeyPosition",
    "partitionKeyPosition",
    "semanticType",
    "classification",
    "encryptedName",
    "transformSourceObjects",
    "transformLogic",
    "transformDescription",
    "examples",
    "criticalDataElement",
    "isNullable",
    "isUnique",
    "isPrimaryKey",
]


def read_all(schema_object: Node, builder: TablePromisesBuilder) -> None:
    builder.add_tags(schema_object, ())
    _read_children(schema_object, (), builder)
    if key := tuple(column.path for column in builder.columns.values() if column.primary_key):
        quality.add_unique(schema_object, UniquePromise(key), builder)


def _read_children(node: Node, path: Identifier, builder: TablePromisesBuilder) -> None:
    for child in node["properties"].items():
        with builder.diagnostics.collecting():
            source = child["physicalName"] or child["name"]
            required_text(source, "order_id")
            builder.name_column((*path, source.text()), child["name"].text(), content(child["id"]))
            if path in builder.repeated:
                builder.repeated.add((*path, source.text()))
            _read_property(child, (*path, source.text()), builder)
    for role, child in (
        ("element", node["items"]),
        ("key", node["map"]["key"]),
        ("value", node["map"]["value"]),
    ):
        if child:
            builder.repeated.add((*path, role))
            _read_property(child, (*path, role), builder)
    if node["relationships"]:
        builder.relationships.append((node["relationships"], path))


def _read_property(node: Node, path: Identifier, builder: TablePromisesBuilder) -> None:
    if path in builder.columns:
        raise DocumentError(node.line, f"column {format_name(path)!r} is described twice", "Merge the two.")
    builder.diagnostics.check_keys(node, _ENFORCED, DESCRIPTIVE)
    physical_type = _read_type(node, path, builder)
    # The `is...` spellings are those of ODCS v2, and live on in v3 files.
    primary_key = (node["primaryKey"] or node["isPrimaryKey"]).flag()
    not_nullable = bool(node["isNullable"]) and not node["isNullable"].flag()
    required = node["required"].flag() or not_nullable or primary_key
    types = type_options.narrowed_types(node, path, physical_type.types, builder)
    column = ColumnPromise(path, types, required, primary_key, node["partitioned"].flag())
    with builder.diagnostics.collecting("warning"):
        column = replace(column, id=node["id"].word())
    with builder.diagnostics.collecting("warning"):
        column = replace(column, renamed_from=_renamed_from(node))
    _add_column(node, column, builder)
    builder.add_tags(node, path)
    if (node["unique"] or node["isUnique"]).flag():
        quality.add_unique(node["unique"] or node, UniquePromise((path,)), builder)
    _read_children(node, path, builder)
    _add_type_details(node["physicalType"], path, physical_type, builder)
    type_options.read(node, column, builder)
    quality.read_all(node["quality"], column, builder)


def _renamed_from(node: Node) -> str:
    for entry in node["customProperties"].items():
        if normalize_key(entry["property"].word()) == normalize_key("renamedFrom"):
            return required_text(entry["value"], "amount")
    return ""


def _add_column(node: Node, column: ColumnPromise, builder: TablePromisesBuilder) -> None:
    builder.columns[column.path] = column
    builder.clause(node, column.path, f"exists as {' or '.join(column.types)}" if column.types else "exists")
    if column.required:
        builder.promise(node, ValuePromise("null-values", column.path))
    if column.partitioned:
        builder.clause(node, column.path, "partitions the table")


def _add_type_details(
    node: Node, path: Identifier, physical_type: physical_types.PhysicalType, builder: TablePromisesBuilder
) -> None:
    """Promises what a type such as `array<varchar(3)>` says of its values and its nested types, even without `items`."""
    if physical_type.length is not None:
        builder.promise(node, ValuePromise("value-too-long", path, (str(physical_type.length),)))
    if physical_type.number_format:
        builder.promise(node, ValuePromise("value-out-of-range", path, (physical_type.number_format,)))
    if physical_type.choices:
        builder.promise(node, ValuePromise("value-not-allowed", path, physical_type.choices))
    for name, child in physical_type.children:
        described = builder.columns.get((*path, name))
        if described is None:
            _add_column(node, ColumnPromise((*path, name), child.types), builder)
        elif not described.types:
            builder.columns[described.path] = replace(described, types=child.types)
        _add_type_details(node, (*path, name), child, builder)


def _read_type(node: Node, path: Identifier, builder: TablePromisesBuilder) -> physical_types.PhysicalType:
    physical, logical = node["physicalType"], node["logicalType"]
    physical_type = physical_types.parse(physical.word()) if physical else None
    if physical_type:
        if logical and logical.word().lower() not in physical_types.LOGICAL:
            builder.diagnostics.warn(
                logical, f"logicalType {logical.word()!r} is not in ODCS; physicalType is used"
            )
        return physical_type
    types: tuple[str, ...] = ()
    if (
        logical
        and logical.word().lower() not in physical_types.LOGICAL
        and (physical_type := physical_types.parse(logical.word()))
    ):
        builder.diagnostics.warn(logical, f"logicalType {logical.word()!r} is read as a physicalType")
        return physical_type
    if logical:
        types = physical_types.LOGICAL[choice(logical, physical_types.LOGICAL)]
    if physical:
        fallback = f"logicalType {logical.word()} is used instead" if types else "any type will do"
        message = f"physicalType {physical.word()[:80]!r} has no Iceberg equivalent, so {fallback}"
        builder.diagnostics.warn(physical, message, "Name an Iceberg type to pin it.")
        builder.unenforced(physical, UnenforcedTerm("physicalType", physical.word()[:80], path), fallback)
    return physical_types.PhysicalType(types)
