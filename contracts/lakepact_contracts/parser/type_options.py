"""Parses a property's `logicalTypeOptions` and `enum` into value promises."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from zoneinfo import ZoneInfo

import re2

from lakepact_common.names import Identifier
from lakepact_common.yaml_nodes import DocumentError, Node, load, normalize_key
from lakepact_contracts.model import ColumnPromise, UnenforcedTerm, ValuePromise
from lakepact_contracts.parser.diagnostics import content
from lakepact_contracts.parser.promises_builder import TablePromisesBuilder
from lakepact_contracts.physical_types import LOGICAL
from lakepact_contracts.rules import formats, typed_arguments

MAX_PATTERN_LENGTH = 2000
MAX_PATTERN_STEPS = 10_000  # of the compiled pattern; matching costs at most this per character

_BOUNDS = {
    "minimum": "value-too-small",
    "exclusiveMinimum": "value-too-small",
    "maximum": "value-too-large",
    "exclusiveMaximum": "value-too-large",
}
# A likely typo of one of these is only a warning, so that every file that an earlier release read stays valid.
_ALSO_ENFORCED = (
    "format",
    "timezone",
    "multipleOf",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "dimensions",
    "enum",
    "precision",
    "scale",
)
_UNENFORCED = ("elementType", "distanceMetric", "embeddingModel", "embeddingModelVersion", "normalized")
_MAX_FORMAT_LENGTH = 200


def read_pattern(node: Node) -> str:
    """Validates a pattern. Patterns run on RE2, which never backtracks, so none can stall a commit."""
    text = node.text()
    if len(text) > MAX_PATTERN_LENGTH:
        raise node.error(f"is longer than {MAX_PATTERN_LENGTH} characters")
    settings = re2.Options()
    settings.log_errors = False
    settings.max_mem = 1 << 20
    try:
        steps = re2.compile(text, settings).programsize
    except re2.error as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        advice = "Patterns use RE2 syntax, which has no look-around or back-references."
        raise node.error(f"cannot be used: {cause}", advice) from None
    if steps > MAX_PATTERN_STEPS:
        raise node.error(
            f"compiles to more than {MAX_PATTERN_STEPS:,} steps", "Use maxLength for long repeats."
        )
    return text


def _read_length(node: Node) -> str:
    number = node.number()
    if not 0 <= number < 2**31 or number != int(number):
        raise node.error(f"must be a whole number from 0 to {2**31 - 1}")
    return str(int(number))


# For each key of `logicalTypeOptions` with one argument: its rule, and the function that reads the argument.
_OPTIONS: dict[str, tuple[str, Callable[[Node], str]]] = {
    "minLength": ("value-too-short", _read_length),
    "minItems": ("value-too-short", _read_length),
    "maxLength": ("value-too-long", _read_length),
    "maxItems": ("value-too-long", _read_length),
    "pattern": ("pattern-mismatch", read_pattern),
}
_ENFORCED = (*_BOUNDS, *_OPTIONS, "required", "defaultTimezone")


def narrowed_types(
    node: Node, path: Identifier, types: tuple[str, ...], builder: TablePromisesBuilder
) -> tuple[str, ...]:
    """Returns those of a property's types that its `timezone`, `precision` and `scale` allow."""
    options = node["logicalTypeOptions"]
    with _or_unenforced(options["timezone"], path, builder) as option:
        if option:
            fitting = tuple(
                name for name in types if name.startswith("time") and ("tz" in name) == option.flag()
            )
            if not fitting:
                raise option.error("fits none of the column's types")
            types = fitting
    with _or_unenforced(options["precision"] or options["scale"], path, builder) as option:
        if option:
            scale = _read_length(options["scale"]) if options["scale"] else 0
            decimal = f"decimal({_read_length(options['precision'])},{scale})"
            if not ColumnPromise(path, types).accepts(decimal):
                raise option.error("fits none of the column's types")
            # With `logicalType: number` alone, the column may as well be a double.
            types = tuple(decimal if name.startswith("decimal") else name for name in types)
    return types


def read(node: Node, column: ColumnPromise, builder: TablePromisesBuilder) -> None:
    options = node["logicalTypeOptions"]
    builder.diagnostics.check_keys(options, _ENFORCED, (*_ALSO_ENFORCED, *_UNENFORCED))
    for key in _BOUNDS:
        with builder.diagnostics.collecting():
            _read_bound(options, key, column, builder)
    for key, (rule, read_argument) in _OPTIONS.items():
        with builder.diagnostics.collecting():
            if option := options[key]:
                add_promise(
                    option, ValuePromise(rule, column.path, (read_argument(option),)), column, builder
                )
    with builder.diagnostics.collecting():
        if node["enum"]:
            add_promise(
                node["enum"],
                ValuePromise("value-not-allowed", column.path, read_list(node["enum"])),
                column,
                builder,
            )
    for option, read_rules in _lenient_options(node):
        with _or_unenforced(option, column.path, builder):
            rules = read_rules(option, column)
            for rule, arguments in rules:
                add_promise(option, ValuePromise(rule, column.path, arguments), column, builder)
            if read_rules is _format_rules and not rules:
                builder.clause(
                    option, column.path, f"format {option.word()}", reason="every value of the type has it"
                )
    with _or_unenforced(options["defaultTimezone"], column.path, builder):
        builder.timezones[column.path] = _timezone(options)
    # As with `properties`, the members of an object are those of a struct, unless its physical type says otherwise.
    is_struct = bool(node["properties"]) or column.types in (("struct",), LOGICAL["object"])
    for name in options["required"].items():
        _require_member(name, column, is_struct, builder)
    enforced = {normalize_key(key) for key in (*_ENFORCED, *_ALSO_ENFORCED)}
    for key, other in options.mapping().items():
        if normalize_key(key) not in enforced:
            builder.unenforced(
                other, UnenforcedTerm(key, content(other), column.path), "Lakepact has no rule for it"
            )


@contextmanager
def _or_unenforced(option: Node, path: Identifier, builder: TablePromisesBuilder) -> Iterator[Node]:
    """Reports an option that cannot be used as not enforced. Earlier releases took such a file, so it stays valid."""
    try:
        yield option
    except DocumentError as error:
        builder.diagnostics.warn(option, f"{error.message}, so it is not enforced", error.suggestion)
        builder.unenforced(option, UnenforcedTerm(option.key, content(option), path), error.message)


_Rules = list[tuple[str, tuple[str, ...]]]  # each with its arguments
_RuleReader = Callable[[Node, ColumnPromise], _Rules]


def _lenient_options(node: Node) -> Iterator[tuple[Node, _RuleReader]]:
    readers: dict[str, _RuleReader] = {
        "format": _format_rules,
        "multipleOf": lambda option, _: [("not-a-multiple", (_read_step(option),))],
        "uniqueItems": lambda option, _: [("repeated-items", ())] if option.flag() else [],
        "minProperties": lambda option, _: [("too-few-properties", (_read_length(option),))],
        "maxProperties": lambda option, _: [("too-many-properties", (_read_length(option),))],
        "dimensions": lambda option, _: [
            (rule, (_read_length(option),)) for rule in ("value-too-short", "value-too-long")
        ],
        "enum": _enum_rules,
    }
    options = node["logicalTypeOptions"]
    yield from ((options[key], reader) for key, reader in readers.items() if options[key])
    # Before ODCS had `enum`, datacontract-cli kept it here.
    for entry in node["customProperties"].value if isinstance(node["customProperties"].value, list) else ():
        if isinstance(entry.value, dict) and content(entry["property"]) == "enum" and entry["value"]:
            yield Node(entry["value"].value, entry.line, "enum", entry["value"].spelling), _enum_rules


def _enum_rules(node: Node, _: ColumnPromise) -> _Rules:
    if isinstance(node.value, str) and node.word().startswith("["):  # a list as JSON text
        node = load(node.word())[0]
    return [("value-not-allowed", read_list(node))]


def _format_rules(node: Node, column: ColumnPromise) -> _Rules:
    name = formats.SYNONYMS.get(node.word().lower(), node.word().lower())
    if name in formats.NUMBERS:
        return [("value-out-of-range", (name,))]
    is_text = column.accepts("string")
    if name in formats.ANY_VALUE or (not is_text and name in formats.TEXT):
        return []
    if not is_text and all(kind.startswith(("date", "time")) for kind in column.types):
        return []
    if name not in formats.TEXT:
        name = node.word()
        try:
            if not is_text or len(name) > _MAX_FORMAT_LENGTH or not re.search("yy|YY|MM|dd|HH|mm", name):
                raise ValueError("Lakepact knows no such format for this type")
            formats.pattern(name)
        except ValueError as error:
            raise node.error(f"{name[:80]!r} cannot be used: {error}") from None
    return [("format-mismatch", (name,))]


def _read_step(node: Node) -> str:
    if not 1e-30 <= node.number() <= 1e30:
        raise node.error("must be a positive number")
    return node.word()


def add_promise(
    node: Node, value: ValuePromise, column: ColumnPromise, builder: TablePromisesBuilder
) -> None:
    """Adds the promise if its rule applies to at least one of the types that the column may have."""
    problem = ""
    for iceberg_type in column.types:
        try:
            typed_arguments(value, iceberg_type)
            problem = ""
            break
        except ValueError as error:
            problem = problem or str(error)
    if problem:
        advice = "Write numbers like 1000.5 and times like 2024-01-31T12:00:00, or correct the column's type."
        raise DocumentError(node.line, f"{node.key} of {column.name!r}: {problem}", advice)
    builder.promise(node, value)


def read_list(node: Node) -> tuple[str, ...]:
    """Returns a list's values as they were written. Null is left out, because `required` governs nulls."""
    entries = (entry["value"] if isinstance(entry.value, dict) else entry for entry in node.items())
    return tuple(dict.fromkeys(entry.text() for entry in entries if entry))


def _read_bound(options: Node, key: str, column: ColumnPromise, builder: TablePromisesBuilder) -> None:
    node = options[key]
    if not node or isinstance(node.value, bool):
        return
    # In ODCS v3.0 `exclusiveMinimum: true` qualifies `minimum`. Since v3.1 it is a bound itself.
    exclusive = key.startswith("exclusive") or options[f"exclusive{key}"].value is True
    zone = _timezone(options)
    add_promise(
        node,
        ValuePromise(_BOUNDS[key], column.path, (node.text(),), exclusive, timezone=zone),
        column,
        builder,
    )


def _timezone(options: Node) -> str:
    zone = options["defaultTimezone"].word() or "UTC"
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise options["defaultTimezone"].error(
            f"{zone!r} is unknown", "Use a name like Europe/Paris."
        ) from None
    return zone


def _require_member(
    name: Node, column: ColumnPromise, is_struct: bool, builder: TablePromisesBuilder
) -> None:
    path = (*column.path, name.text())
    if path not in builder.columns:
        path = builder.path_of(path) if column.path not in builder.repeated else path
    if path not in builder.columns and not is_struct:
        with _or_unenforced(name, column.path, builder):
            add_promise(name, ValuePromise("property-missing", column.path, (name.text(),)), column, builder)
        return
    if path not in builder.columns:
        builder.clause(name, path, "exists")
    builder.columns[path] = replace(builder.columns.get(path, ColumnPromise(path)), required=True)
    builder.promise(name, ValuePromise("null-values", path))
