"""Parses Lakepact's own terms among the `slaProperties`, and passes the others to `service_levels`."""

from lakepact_common import durations
from lakepact_common.names import format_name
from lakepact_common.yaml_nodes import DocumentError, Node
from lakepact_contracts.model import Clause, Enforcement
from lakepact_contracts.parser import service_levels
from lakepact_contracts.parser.diagnostics import Diagnostics, choice, closest, content, required_text
from lakepact_contracts.parser.promises_builder import ContractScope, TablePromisesBuilder

DEFAULT_NOTICE = 7.0 * durations.DAY
MAX_REBUILD_WINDOW = 7.0 * durations.DAY  # nobody else can write to a table while it is rebuilt

_LAKEPACT_TERMS = (
    "noticePeriod",
    "schemaStability",
    "timeTravel",
    "maxFormatVersion",
    "unprovenData",
    "residency",
    "rebuildWindow",
    "onViolation",
    "quarantineRetention",
    "existingData",
    "uniqueness",
    "appendOnly",
    "maxDeletedPercent",
    "batchSizeFactor",
)
_ABOUT_DATA = ("uniqueness", "appendOnly", "maxDeletedPercent", "batchSizeFactor")
_KEYS = (
    "id property value valueExt unit element driver description scheduler schedule customProperties "
    "authoritativeDefinitions"
)


def read(root: Node, scope: ContractScope, diagnostics: Diagnostics) -> float:
    """Adds each term to the tables that it applies to, and returns the notice period."""
    periods: list[float] = []
    for node in root["slaProperties"].items():
        with diagnostics.collecting():
            name = required_text(node["property"], "noticePeriod")
            diagnostics.check_keys(node, (), _KEYS.split())
            term = _term_named(node, name)
            if term == "noticePeriod":
                periods.append(service_levels.duration(node))
                if len(set(periods)) > 1:
                    raise DocumentError(node.line, "noticePeriod is given twice", "Keep one.")
                text = f"notice period of {durations.format_duration(periods[0])}"
                diagnostics.clauses.append(Clause(node.line, "", "", text, Enforcement.AT_COMMIT))
            elif term:
                _read_lakepact_term(node, term, _tables_named_by(node["element"], scope))
            else:
                service_levels.read(node, root["slaDefaultElement"], scope, diagnostics)
    return periods[0] if periods else DEFAULT_NOTICE


def _term_named(node: Node, name: str) -> str | None:
    """Returns None for another tool's property. `uniqueness: 99.9` is one, as people state it as a quality level."""
    term = choice(node["property"], _LAKEPACT_TERMS) if closest(name, _LAKEPACT_TERMS, 0.85) else None
    is_level = term == "uniqueness" and not closest(content(node["value"]), ("after", "commit"))
    return None if is_level else term


def _read_lakepact_term(node: Node, term: str, builders: list[TablePromisesBuilder]) -> None:
    key, value, text = _parse_term(node, term)
    if term == "uniqueness" and value and builders and not any(table.has_strict_key for table in builders):
        message = "uniqueness: commit refuses nothing, because there is no key"
        builders[0].diagnostics.warn(node, message, "Mark one with `unique` or `primaryKey`.")
    for builder in builders:
        name = format_name(builder.name)
        if builder.terms.setdefault(key, value) != value:
            raise DocumentError(node.line, f"{term} is given twice for {name}", "Keep one.")
        if builder.terms.get("rebuild_window") and builder.terms.get("time_travel"):
            message = f"timeTravel cannot be kept for {name}, because a rebuild ends its history"
            raise DocumentError(node.line, message, "Keep either timeTravel or rebuildWindow.")
        if builder.terms.get("rebuild_window") and builder.terms.get("append_only"):
            message = f"appendOnly cannot be kept for {name}, because a rebuild replaces its rows"
            raise DocumentError(node.line, message, "Keep either appendOnly or rebuildWindow.")
        builder.clause(node, (), text, about_data=term in _ABOUT_DATA)


def _parse_term(node: Node, term: str) -> tuple[str, bool | float | str | None, str]:
    """Returns the field of `TablePromises` that the term sets, its value, and the clause's text."""
    value = node["value"]
    match term:
        case "schemaStability":
            frozen = choice(value, ("compatible", "frozen")) == "frozen"
            return (
                "frozen",
                frozen,
                "the schema is frozen" if frozen else "columns that are not promised are free",
            )
        case "unprovenData":
            refuse = choice(value, ("accept", "refuse")) == "refuse"
            outcome = "refused" if refuse else "checked afterwards"
            return "refuse_unproven", refuse, f"data too large to check at commit is {outcome}"
        case "residency":
            region = required_text(value, "eu").lower()
            return "region", region, f"stored in region {region}"
        case "timeTravel":
            period = service_levels.duration(node)
            return "time_travel", period, f"snapshots are kept for {durations.format_duration(period)}"
        case "rebuildWindow":
            window = service_levels.duration(node)
            if window > MAX_REBUILD_WINDOW:
                raise value.error(
                    "rebuildWindow is at most 7 days", "Give the time that one rebuild may take."
                )
            text = (
                f"may be rebuilt within {durations.format_duration(window)}" if window else "is never rebuilt"
            )
            return "rebuild_window", window or None, text
        case "onViolation":
            quarantine = choice(value, ("refuse", "quarantine")) == "quarantine"
            text = "failing rows are quarantined" if quarantine else "a batch with failing rows is refused"
            return "quarantine", quarantine, text
        case "quarantineRetention":
            if not (period := service_levels.duration(node)):
                raise value.error("quarantineRetention cannot be 0", "Leave time to repair the rows.")
            text = f"quarantined rows are kept for {durations.format_duration(period)}"
            return "quarantine_retention", period, text
        case "existingData":
            ignore = choice(value, ("check", "ignore")) == "ignore"
            return "ignore_existing_data", ignore, f"value rules bind {'only new' if ignore else 'all'} rows"
        case "uniqueness":
            at_commit = choice(value, ("after", "commit")) == "commit"
            return (
                "unique_at_commit",
                at_commit,
                f"duplicate keys are {'refused' if at_commit else 'found after the commit'}",
            )
        case "appendOnly":
            required_text(value, "true")
            return (
                "append_only",
                value.flag(),
                f"rows {'are never' if value.flag() else 'may be'} deleted or changed",
            )
        case "maxDeletedPercent":
            percent = _number_within(node, 0, 100)
            return "max_deleted_percent", percent, f"a commit deletes at most {percent:g}% of the rows"
        case "batchSizeFactor":
            factor = _number_within(node, 1, 1e9)
            return "batch_size_factor", factor, f"a batch is within {factor:g} times the usual size (warning)"
    version = int(choice(value, ("1", "2", "3", "v1", "v2", "v3"))[-1])
    return "max_format_version", version, f"format version at most {version}"


def _tables_named_by(element: Node, scope: ContractScope) -> list[TablePromisesBuilder]:
    """Without `element`, a term is about every table."""
    if element and len(scope.tables) == 1:
        with scope.tables[0].diagnostics.collecting("warning"):
            service_levels.elements(element, scope)
    if not element or len(scope.tables) == 1:
        return scope.tables
    return list({id(builder): builder for builder, _ in service_levels.elements(element, scope)}.values())


def _number_within(node: Node, minimum: float, maximum: float) -> float:
    number = Node(
        node["value"].word().removesuffix("%"), node["value"].line, node["property"].word()
    ).number()
    if not minimum <= number <= maximum:
        raise DocumentError(
            node.line, f"{node['property'].word()} must be from {minimum:g} to {maximum:,.0f}"
        )
    return float(number)
