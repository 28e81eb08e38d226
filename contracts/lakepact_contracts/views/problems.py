"""Lists the reasons why an engine would fail on a view, given the tables as they are or as a commit leaves them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from lakepact_common.names import Identifier, fold_case, fold_path, format_name
from lakepact_contracts.views.binder import Binder, ViewProblem
from lakepact_contracts.views.definition import ViewDefinition
from lakepact_contracts.views.scopes import Origin, Output, Relation
from lakepact_iceberg.metadata.table import Column, Table, promotes

Catalog = Callable[[Identifier], Table | None]

_FAMILIES = {
    **dict.fromkeys(("int", "long", "float", "double", "decimal"), "number"),
    **dict.fromkeys(("date", "timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns"), "time"),
    **{name: name for name in ("boolean", "string", "struct", "list", "map")},
}


@dataclass(slots=True)
class Analysis:
    problems: set[ViewProblem] = field(default_factory=set)
    # For each table or view that it reads, by the name that it uses: whether it exists.
    sources: dict[Identifier, bool] = field(default_factory=dict)
    unreadable: str = ""


def analyse(definition: ViewDefinition, catalog: Catalog) -> Analysis:
    analysis = Analysis(unreadable=definition.unreadable)

    def find(reference: exp.Table) -> Table | None:
        candidates = definition.candidates(reference)
        for name in candidates:
            if table := catalog(name):
                analysis.sources[candidates[0]] = True
                return table
        for name in candidates[:1]:
            analysis.sources[name] = False
            text = f"reads {format_name(name)}, which does not exist"
            analysis.problems.add(ViewProblem("table", fold_path(name), text, certain=False))
        return None

    for query in definition.queries:
        binder = Binder(find)
        try:
            result = binder.query(query)
        except (RecursionError, OverflowError):
            analysis.unreadable = "its SQL is nested too deeply, or expands to too many columns"
        else:
            analysis.problems |= {*binder.problems, *_output_problems(definition, result)}
    return analysis


def new_problems(definition: ViewDefinition, before: Catalog, after: Catalog) -> list[ViewProblem]:
    """Returns what a change of its tables breaks in a view, with one problem for each name."""
    found = analyse(definition, after).problems - analyse(definition, before).problems
    missing_tables = [problem for problem in found if problem.kind == "table"]
    by_name = {(problem.kind, problem.name): problem for problem in missing_tables or found}
    return [by_name[key] for key in sorted(by_name)]


def paired_outputs(definition: ViewDefinition, result: Relation) -> list[tuple[Column, Output]]:
    """Pairs the view's top-level columns with its query's: by position, or by name if the query has a star."""
    declared = [column for column in definition.view.columns.values() if column.parent is None]
    if not result.has_star:
        return list(zip(declared, result.columns, strict=False))
    by_name = {output.name: output for output in reversed(result.columns)}
    names = map(fold_case, definition.query_names)
    return [(column, by_name[name]) for column, name in zip(declared, names, strict=True) if name in by_name]


def _output_problems(definition: ViewDefinition, result: Relation) -> Iterator[ViewProblem]:
    """Spark and Trino store a view's schema, and fail once its query no longer gives columns that fit it."""
    view = definition.view
    if result.has_star:
        given = {output.name for output in result.columns}
        names = list(map(fold_case, definition.query_names))
        is_short = len(result.columns) < len(names) and not result.is_open
        for name in names:
            if name not in given:
                certain = is_short or not (result.is_open or "" in given)
                yield ViewProblem(
                    "column", (name,), f"has a column {name!r} that its query no longer gives", certain
                )
    for column, output in paired_outputs(definition, result):
        for origin in output.origins:
            yield from _type_problems(view, column, origin)


def _type_problems(view: Table, declared: Column, origin: Origin) -> Iterator[ViewProblem]:
    source = origin.column
    families = (_family(declared), _family(source))
    is_narrower = (
        declared.type != source.type and declared.type != "unknown" and promotes(declared.type, source.type)
    )
    is_other_family = origin.unchanged and all(families) and families[0] not in (families[1], "string")
    if is_narrower or is_other_family:
        text = f"declares {declared.name!r} as {declared.type}, but reads it from {source.name!r}, which is {source.type}"
        yield ViewProblem("type", fold_path(source.path), text)
    elif declared.type == source.type and declared.type in ("struct", "list", "map"):
        for member in view.columns.values():
            if member.parent == declared.id:
                path = (*source.path, member.path[-1])
                if found := origin.table.column(path):
                    yield from _type_problems(view, member, Origin(origin.table, found, origin.unchanged))
                else:
                    text = f"reads a column {format_name(path)!r} that does not exist"
                    yield ViewProblem("column", fold_path(path), text, origin.unchanged)


def _family(column: Column) -> str | None:
    return _FAMILIES.get(column.type.partition("(")[0])
