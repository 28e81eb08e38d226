"""Parses the entries under `quality` into promises."""

import json
from dataclasses import replace

import re2

from lakepact_common.names import Identifier
from lakepact_common.yaml_nodes import DocumentError, Node, normalize_key
from lakepact_contracts.model import (
    ColumnPromise,
    CustomPromise,
    Operator,
    SqlPromise,
    Threshold,
    UnenforcedTerm,
    UniquePromise,
    ValuePromise,
)
from lakepact_contracts.parser import type_options
from lakepact_contracts.parser.diagnostics import choice, closest, content, required_text
from lakepact_contracts.parser.promises_builder import TablePromisesBuilder

MAX_QUERY_LENGTH = 20_000

_OPERATORS: dict[str, Operator] = {
    "mustBe": "=",
    "mustNotBe": "!=",
    "mustBeGreaterThan": ">",
    "mustBeGreaterOrEqualTo": ">=",
    "mustBeGreaterThanOrEqualTo": ">=",
    "mustBeLessThan": "<",
    "mustBeLessOrEqualTo": "<=",
    "mustBeLessThanOrEqualTo": "<=",
    "mustBeBetween": "between",
    "mustNotBeBetween": "not between",
}
_METRICS = ("nullValues", "missingValues", "invalidValues", "duplicateValues", "rowCount")
_OLDER_METRICS = {
    "nullcheck": "nullValues",
    "validvalues": "invalidValues",
    "duplicatecount": "duplicateValues",
}
_ENFORCED = (*_OPERATORS, "type", "metric", "rule", "arguments", "query", "unit", "validValues")
_IGNORED = [
    "id",
    "name",
    "description",
    "dimension",
    "method",
    "severity",
    "businessImpact",
    "schedule",
    "scheduler",
    "tags",
    "customProperties",
    "authoritativeDefinitions",
    "engine",
    "implementation",
]


# As datacontract-cli reads `severity`. Any other word refuses.
_WARNING_SEVERITIES = ("warning", "warn", "info", "low", "minor", "trivial")
_ERROR_SEVERITIES = ("error", "critical", "fatal", "fail", "blocker", "high", "major", "medium")


def add_unique(node: Node, promise: UniquePromise, builder: TablePromisesBuilder) -> None:
    """As in datacontract-cli, unique items are unique within their list."""
    path = promise.paths[0]
    if builder.repeated.isdisjoint(promise.paths):
        builder.promise(node, promise)
    elif promise.paths == ((*path[:-1], "element"),) and promise.limit.forbids_any:
        builder.promise(node, ValuePromise("repeated-items", path[:-1], limit=promise.limit))
    else:
        builder.unenforced(
            node, UnenforcedTerm(str(promise), path=path), "a key cannot be within a list or a map"
        )


def read_all(checks: Node, column: ColumnPromise | None, builder: TablePromisesBuilder) -> None:
    for node in checks.items():
        with builder.diagnostics.collecting():
            _read_check(node, column, builder)


def _read_check(node: Node, column: ColumnPromise | None, builder: TablePromisesBuilder) -> None:
    path = column.path if column else ()
    kind = choice(node["type"], ("library", "sql", "text", "custom")) if node["type"] else ""
    metric = node["metric"] or node["rule"]
    builder.diagnostics.check_keys(
        node, *(((), (*_ENFORCED, *_IGNORED)) if kind == "custom" else (_ENFORCED, _IGNORED))
    )
    if node["schedule"] or node["scheduler"]:
        schedule = UnenforcedTerm(
            "schedule", f"{content(node['scheduler'])} {content(node['schedule'])}", path, False
        )
        builder.unenforced(node["schedule"] or node, schedule, "a rule is checked whenever the data changes")
    if kind == "custom":
        _read_custom_check(node, path, builder)
    elif kind == "sql" or (not kind and node["query"]):
        _read_query(node, path, builder)
    elif kind == "text" or not (metric or any(node[key] for key in _OPERATORS)):
        note = UnenforcedTerm("", node["description"].word() or "a note", path, is_promise=False)
        builder.unenforced(node, note, "it is prose")
    elif name := _metric(metric):
        for limit in _limits(node, builder, implied=bool(node["rule"]) and name != "rowCount"):
            _read_library_check(node, name, limit, column, builder)
    else:
        details = " ".join(f"{key} {content(node[key])}" for key in (*_OPERATORS, "arguments") if node[key])
        term = UnenforcedTerm(f"rule {metric.word()}", details, path)
        builder.unenforced(node, term, "it is not in the ODCS library")


def _read_custom_check(node: Node, path: Identifier, builder: TablePromisesBuilder) -> None:
    implementation = json.dumps(node["implementation"].plain(), sort_keys=True)
    engine = content(node["engine"])[:100]
    if not engine:
        builder.unenforced(node, UnenforcedTerm("custom check", implementation, path), "it names no engine")
        return
    limits = [Threshold(warns=_warns(node, builder))]
    with builder.diagnostics.collecting("warning"):
        limits = _limits(node, builder, implied=True) if any(node[key] for key in _OPERATORS) else limits
    for limit in limits:
        name = content(node["name"] or node["id"])[:100]
        builder.promise(
            node, CustomPromise(engine, implementation, path, replace(limit, percent=False), name)
        )


def _read_query(node: Node, path: Identifier, builder: TablePromisesBuilder) -> None:
    from lakepact_contracts.parser import sql  # sqlglot is slow to import

    query = required_text(node["query"], "SELECT count(*) FROM {object}")
    if len(query) > MAX_QUERY_LENGTH:
        raise node["query"].error(f"is longer than {MAX_QUERY_LENGTH:,} characters")
    promises = [SqlPromise(query, replace(limit, percent=False), path) for limit in _limits(node, builder)]
    try:
        translation = sql.translate(query, path, builder)
    except sql.UnrunnableQueryError as error:
        builder.diagnostics.warn(
            node["query"], f"the query cannot run, because {error}", "It is not enforced."
        )
        for promise in promises:
            builder.unenforced(node, UnenforcedTerm("", str(promise), path), str(error))
        return
    for promise in promises:
        builder.promise(node, replace(promise, translated=translation.sql, tables=translation.tables))


def _warns(node: Node, builder: TablePromisesBuilder) -> bool:
    severity = content(node["severity"]).lower()
    if severity and severity not in (*_WARNING_SEVERITIES, *_ERROR_SEVERITIES):
        message = f"severity {severity[:80]!r} is not known, so it is read as error"
        builder.diagnostics.warn(
            node["severity"], message, "Write `warning` for a rule that should stop nothing."
        )
    return severity in _WARNING_SEVERITIES


def _metric(node: Node) -> str | None:
    """Returns the library metric, or None for a free-form `rule`, which ODCS v3.0 allowed."""
    word = normalize_key(required_text(node, "nullValues"))
    if word in _OLDER_METRICS:
        return _OLDER_METRICS[word]
    if normalize_key(node.key) == "rule" and not closest(word, _METRICS, 0.85):
        return None
    return choice(node, _METRICS)


def _limits(node: Node, builder: TablePromisesBuilder, implied: bool = False) -> list[Threshold]:
    unit = node["unit"].word().lower()
    percent = unit in ("percent", "percentage", "pct", "%")
    if unit not in ("", "rows", "row") and not percent and not node["query"]:
        raise node["unit"].error(f"cannot be {unit!r}", "Use rows or percent.")
    limits = [_limit(node[key], operator, percent) for key, operator in _OPERATORS.items() if node[key]]
    if not limits and not implied:
        raise DocumentError(
            node.line, "the check does not say what the result must be", "Add `mustBe: 0`, say."
        )
    for key in ("mustBeBetween", "mustNotBeBetween"):
        is_count = bool(node["metric"] or node["rule"]) and not percent
        if any(not is_count or end.number() % 1 == 0 for end in node[key].items()):
            message = f"as ODCS specifies, the range of {key} excludes both ends, though datacontract-cli includes them"
            advice = "To include them, use mustBeGreaterOrEqualTo and mustBeLessOrEqualTo."
            builder.diagnostics.warn(node[key], message, advice if key == "mustBeBetween" else "")
    warns = _warns(node, builder)
    return [replace(limit, warns=warns) for limit in limits or [Threshold()]]


def _limit(node: Node, operator: Operator, percent: bool) -> Threshold:
    if not operator.endswith("between"):
        return Threshold(
            operator, int(node.value) if isinstance(node.value, bool) else node.number(), 0, percent
        )
    ends = [end.number() for end in node.items()]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise node.error("must be two numbers, the smaller first", "Write it like [0, 100].")
    return Threshold(operator, ends[0], ends[1], percent)


def _read_library_check(
    node: Node, metric: str, limit: Threshold, column: ColumnPromise | None, builder: TablePromisesBuilder
) -> None:
    arguments = node["arguments"]
    builder.diagnostics.check_keys(arguments, ("validValues", "missingValues", "pattern", "properties"), ())
    if metric == "rowCount":
        if limit.percent:
            raise node["unit"].error("of a row count cannot be percent", "Remove it.")
        builder.promise(node, limit)
    elif metric == "duplicateValues":
        names = [name.text() for name in arguments["properties"].items()]
        if unknown := [name for name in names if builder.path_of((name,)) not in builder.columns]:
            raise arguments.error(
                f"names {unknown[0]!r}, which is not a property", "Describe it in the schema."
            )
        paths = (column.path,) if column and not names else tuple(builder.path_of((name,)) for name in names)
        if not paths:
            raise DocumentError(
                node.line, "duplicateValues needs its columns", "List them in arguments.properties."
            )
        if not limit.forbids_any:
            message = (
                "duplicateValues counts the rows that repeat a key, though datacontract-cli counts the keys"
            )
            builder.diagnostics.warn(
                node, message, "A key in three rows is two duplicates here, and one there."
            )
        add_unique(node, UniquePromise(paths, limit), builder)
    elif column is None:
        raise DocumentError(node.line, f"{metric} is about one column", "Move the check under that property.")
    else:
        for value in _value_promises(node, metric, column, limit):
            type_options.add_promise(node, replace(value, limit=limit), column, builder)


def _value_promises(node: Node, metric: str, column: ColumnPromise, limit: Threshold) -> list[ValuePromise]:
    arguments = node["arguments"]
    if metric == "nullValues":
        return [ValuePromise("null-values", column.path)]
    if metric == "missingValues":
        markers = type_options.read_list(arguments["missingValues"]) if arguments["missingValues"] else ("",)
        return [ValuePromise("missing-values", column.path, markers)]
    promises = []
    if valid := arguments["validValues"] or node["validValues"]:
        promises.append(ValuePromise("value-not-allowed", column.path, type_options.read_list(valid)))
    if arguments["pattern"]:
        promises.append(
            ValuePromise("pattern-mismatch", column.path, (type_options.read_pattern(arguments["pattern"]),))
        )
    if not promises:
        advice = "Add arguments.validValues or arguments.pattern."
        raise DocumentError(node.line, "invalidValues does not say what is valid", advice)
    if promises[1:] and not limit.forbids_any:  # one tolerance covers the values that fail either test
        listed, matching = promises
        pattern = re2.compile(matching.arguments[0])
        return [replace(listed, arguments=tuple(filter(pattern.search, listed.arguments)))]
    return promises
