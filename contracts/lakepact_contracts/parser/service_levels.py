"""Parses the standard's own `slaProperties`: those about time are promises, and the others are reported."""

from contextlib import suppress
from typing import Literal

from lakepact_common import durations
from lakepact_common.names import Identifier, format_name
from lakepact_common.yaml_nodes import DocumentError, Node, normalize_key
from lakepact_contracts.model import AgePromise, DelayPromise, Enforcement, UnenforcedTerm
from lakepact_contracts.parser.diagnostics import Diagnostics, content, dotted_name, required_text
from lakepact_contracts.parser.promises_builder import ContractScope, TablePromisesBuilder
from lakepact_iceberg.metadata.literals import literal

DELAY = "processing delay"  # what the older specification's `latency` is converted to. `element` has its two fields.

_SYNONYMS = {
    "av": "availability",
    "th": "throughput",
    "er": "errorrate",
    "ga": "generalavailability",
    "es": "endofsupport",
    "el": "endoflife",
    "re": "retention",
    "fy": "frequency",
    "ly": "latency",
    "td": "timetodetect",
    "tn": "timetonotify",
    "tr": "timetorepair",
}
_MORE_IS_BETTER = ("availability", "throughput", "endofsupport", "endoflife")
_LESS_IS_BETTER = ("errorrate", "generalavailability", "timetodetect", "timetonotify", "timetorepair")


def read(node: Node, default_element: Node, scope: ContractScope, diagnostics: Diagnostics) -> None:
    key = normalize_key(node["property"].word())
    key = _SYNONYMS.get(key, key)
    if node["schedule"] or node["scheduler"]:
        schedule = UnenforcedTerm(
            "schedule", f"{content(node['scheduler'])} {content(node['schedule'])}", (), False
        )
        diagnostics.unenforced(
            node["schedule"] or node, schedule, "a promise is checked whenever it could change"
        )
    if key not in ("frequency", "latency", "freshness", "retention", normalize_key(DELAY)):
        diagnostics.unenforced(node, _term(node, key), "Lakepact has no rule for it")
    elif not scope.tables:
        diagnostics.unenforced(node, _term(node, key), "the contract has no table")
    else:
        try:
            _read_promise(node, key, node["element"] or default_element, scope)
        except DocumentError as error:
            diagnostics.warn(node, f"{error.message}, so it is not enforced", error.suggestion)
            diagnostics.unenforced(node, _term(node, key), error.message)
            return
        if node["valueExt"] and content(node["valueExt"]) != content(node["value"]):
            term = UnenforcedTerm(f"valueExt of {node['property'].word()}", content(node["valueExt"]))
            diagnostics.unenforced(node["valueExt"], term, "only `value` is checked")


def elements(element: Node, scope: ContractScope) -> list[tuple[TablePromisesBuilder, Identifier]]:
    """Returns each table that `element` names, with the column if it names one."""
    found = []
    for text in element.word().split(","):
        parts = dotted_name(element, text.strip())
        match = scope.find_column(parts)
        # With one object its name may be left out. If it is unknown, a property that only one object has decides.
        for start in range(min(2, len(parts)) if match is None else 0):
            owners = [table for table in scope.tables if table.path_of(parts[start:]) in table.columns]
            if len(owners) == 1 and match is None:
                match = owners[0], owners[0].path_of(parts[start:])
                if start:
                    message = f"{parts[0]!r} is not in the schema, so it is taken for {owners[0].alias!r}"
                    owners[0].diagnostics.warn(element, message, "Name a schema object.")
        if match is None:
            raise element.error(
                f"{text.strip()!r} is not in the schema", "Name a schema object, or leave it out."
            )
        found.append(match)
    return found


def _read_promise(node: Node, key: str, element: Node, scope: ContractScope) -> None:
    # datacontract-cli reads `m` as months here, and as minutes elsewhere. No one keeps rows for some minutes.
    seconds = duration(node, "months" if key == "retention" else None)
    named: list[tuple[TablePromisesBuilder, Identifier]] = [(table, ()) for table in scope.tables]
    if element and not (key == "frequency" and len(scope.tables) == 1):
        named = elements(element, scope)
    if key == normalize_key(DELAY):
        if len(named) != 2 or named[0][0] is not named[1][0] or not element:
            raise DocumentError(node.line, "latency needs two timestamp fields of one model")
        source, processed = (_time_column(node, *column) for column in named)
        named[0][0].promise(node, DelayPromise(source, processed, seconds))
        return
    of: Literal["newest", "oldest"] = "oldest" if key == "retention" else "newest"
    by_column = [
        (table, path) for table, path in named if key == "retention" or (path and key != "frequency")
    ]
    for table, path in [(table, _time_column(node, table, path)) for table, path in by_column]:
        table.promise(node, AgePromise(of, path, seconds, table.timezones.get(path, "UTC")))
    for table, path in named:
        if key == "frequency" or not path:
            table.terms["freshness"] = min(seconds, table.terms.get("freshness", seconds))
            text = f"new data at least every {durations.format_duration(seconds)}"
            table.clause(node, (), text, Enforcement.AFTER_COMMIT, about_data=True)


def _time_column(node: Node, table: TablePromisesBuilder, path: Identifier) -> Identifier:
    name = node["property"].word()
    if not path:
        raise DocumentError(node.line, f"{name} names no column", "Add `element: TABLE.COLUMN`.")
    types = table.columns[path].types if path in table.columns else ()
    if path in table.repeated or (
        types and not any(kind.startswith(("date", "timestamp")) for kind in types)
    ):
        raise DocumentError(
            node.line, f"{name} needs a date or a timestamp, which {format_name(path)!r} is not"
        )
    return path


def duration(node: Node, meaning_of_m: str | None = None) -> float:
    amount, unit = required_text(node["value"], "7"), node["unit"].word()
    unit = meaning_of_m if meaning_of_m and unit.lower() == "m" else unit
    try:
        return (
            0.0
            if amount == "0"
            else durations.parse_duration(f"{amount} {unit}" if amount[-1].isdigit() else amount)
        )
    except ValueError as error:
        message = f"{node['property'].word()}: {error}"
        raise DocumentError(node["value"].line, message, "Write it like `value: 7` with `unit: d`.") from None


def _term(node: Node, key: str) -> UnenforcedTerm:
    name = node["property"].word()
    value = " ".join(content(node[part]) for part in ("value", "valueExt", "unit") if node[part])
    if node["element"]:
        name += f" of {content(node['element'])}"
    if key == normalize_key(DELAY):
        name = "latency"
    return UnenforcedTerm(name, value, strength=_strength(node, key))


def _strength(node: Node, key: str) -> float | None:
    """Returns a number that grows with what the term promises, if its value is a percentage, a duration or a date."""
    sign = 1 if key in _MORE_IS_BETTER else -1 if key in _LESS_IS_BETTER else 0
    text = f"{content(node['value'])}{content(node['unit']).lower().replace('percent', '%')}"
    if sign and not node["valueExt"]:
        with suppress(ValueError):
            return sign * float(
                literal(text.rstrip("%"), "double") if text.endswith("%") else literal(text, "timestamptz")
            )
        with suppress(DocumentError):
            return sign * duration(node)
    return None
