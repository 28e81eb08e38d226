"""Resolves the names in a query as an engine would, and records those that do not resolve.

sqlglot's own `qualify` is not used, because it stops at the first such name, and expands `*` into references that
can no longer be told from those that the query makes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from sqlglot import exp

from lakepact_common.names import Identifier, fold_case, fold_path, format_name
from lakepact_contracts.views import syntax
from lakepact_contracts.views.scopes import (
    UNKNOWN,
    Origin,
    Output,
    Relation,
    Scope,
    Source,
    changed,
    elements_of,
    is_called,
)
from lakepact_iceberg.metadata.table import Column, Table

MAX_COLUMNS = 1_000_000  # over all of a query's stars, whose expansion can double at each level

ProblemKind = Literal["table", "column", "type", "ambiguous", "shape"]

# A value's type passes through these, from the arguments that are named.
_KEEPS_TYPE: dict[type[exp.Expr], tuple[str, ...]] = {
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul, exp.Mod), ("this", "expression")),
    **dict.fromkeys((exp.Coalesce, exp.Greatest, exp.Least), ("this", "expressions")),
    **dict.fromkeys((exp.Neg, exp.Abs, exp.Min, exp.Max, exp.AnyValue, exp.First, exp.Last), ("this",)),
    **dict.fromkeys((exp.Paren, exp.Window, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue), ("this",)),
    exp.Case: ("ifs", "default"),
    exp.If: ("true", "false"),
}
_ROW_MAKERS = (exp.Explode, exp.Inline, exp.Unnest)
_AFTER_SELECT = ("group", "having", "qualify", "order", "sort", "cluster", "distribute", "windows")
# Engines read these as functions when no column has the name.
_NILADIC = {"user", "current_user", "session_user", "current_catalog", "current_schema", "grouping__id"}


@dataclass(frozen=True, slots=True)
class ViewProblem:
    """A reason why an engine would fail on a view."""

    kind: ProblemKind
    name: Identifier  # of the table or the column, in folded case
    text: str = field(compare=False)  # it follows the view's name
    # If False, the name may belong to a table of another catalog or to an outer query. That matters only if it is new.
    certain: bool = True


class Binder:
    """`find` returns the table or view that a reference names, or None if that is not known."""

    def __init__(self, find: Callable[[exp.Table], Table | None]) -> None:
        self.problems: set[ViewProblem] = set()
        self._find = find
        self._expanded = 0

    def query(self, node: exp.Expr, outer: Scope | None = None) -> Relation:
        """Raises OverflowError past `MAX_COLUMNS`."""
        scope = Scope(outer, dict(outer.ctes) if outer else {})
        if with_ := node.args.get("with_"):
            for cte in with_.expressions:
                if with_.args.get("recursive"):
                    scope.ctes[fold_case(cte.alias)] = UNKNOWN
                scope.ctes[fold_case(cte.alias)] = self._with_aliases(self.query(cte.this, scope), cte)
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            return self._set_operation(node, scope)
        if isinstance(node, exp.Subquery):
            return self.query(node.this, scope)
        self._expression(node, scope)
        return UNKNOWN

    def _set_operation(self, node: exp.SetOperation, scope: Scope) -> Relation:
        operations = [node]
        while isinstance(left := operations[-1].this, exp.SetOperation) and not left.args.get("with_"):
            operations.append(left)
        result = self.query(left, scope)
        for operation in reversed(operations):
            right = self.query(operation.expression, scope)
            if result.is_open or right.is_open or operation.args.get("by_name"):
                result = replace(result, is_open=result.is_open or bool(operation.args.get("by_name")))
            elif len(result.columns) != len(right.columns):
                self._report("shape", (), "combines queries with different numbers of columns")
            else:
                pairs = zip(result.columns, right.columns, strict=True)
                columns = [Output(a.name, changed(a.origins | b.origins)) for a, b in pairs]
                result = replace(result, columns=columns)
        scope.sources.append(Source((), result))
        if order := node.args.get("order"):
            self._expression(order, scope)
        return result

    def _select(self, node: exp.Select, scope: Scope) -> Relation:
        if from_ := node.args.get("from_"):
            self._add_source(from_.this, scope)
        self._add_joins(node, scope)
        columns: list[Output] = []
        is_open = has_star = False
        for projection in node.expressions:
            if isinstance(projection, exp.Star) or (
                isinstance(projection, exp.Column | exp.Dot) and projection.is_star
            ):
                expanded = self._star(projection, scope)
                columns += expanded.columns
                is_open |= expanded.is_open
                has_star = True
            elif isinstance(projection, exp.Aliases):
                self._expression(projection.this, scope)
                columns += [Output(fold_case(alias.name)) for alias in projection.aliases]
            else:
                value = projection.unalias()
                name = projection.alias or (syntax.reference(value) or [""])[-1]
                columns.append(Output(fold_case(name), self._expression(value, scope)))
                if projection.alias:
                    scope.aliases[columns[-1].name] = columns[-1]
        for clause in ("where", "distinct", *_AFTER_SELECT):
            scope.clause = clause
            if clause == "order":
                scope.aliases |= {column.name: column for column in columns}
            for child in syntax.arguments(node, clause):
                self._expression(child, scope)
        return Relation(columns, is_open, has_star)

    def _add_joins(self, node: exp.Expr, scope: Scope) -> None:
        for join in node.args.get("joins") or ():
            left = list(scope.sources)
            self._add_source(join.this, scope)
            right = scope.sources[len(left) :]
            shared = [fold_case(item.name) for item in join.args.get("using") or ()]
            for name in shared:
                for side in (left, right):
                    self._resolve([name], Scope(None, {}, side, [name]))
            if join.method == "NATURAL":
                names = (name for source in left for name in source.by_name)
                shared = [name for name in names if any(name in source.by_name for source in right)]
                self._report("shape", tuple(shared), "joins on other columns than before", certain=False)
            scope.merged += shared
            if on := join.args.get("on"):
                self._expression(on, scope)
            if join.kind in ("SEMI", "ANTI"):
                del scope.sources[len(left) :]
        for lateral in node.args.get("laterals") or ():
            self._add_source(lateral, scope)

    def _add_source(self, node: exp.Expr, scope: Scope) -> None:
        qualifier: Identifier = (node.alias,)
        inner = node.this
        if isinstance(node, exp.Subquery) and syntax.is_join(inner):
            self._add_source(inner, scope)
            relation = UNKNOWN if node.alias else Relation([])
        elif isinstance(node, exp.Table) and isinstance(inner, exp.Identifier | exp.Dot):
            parts = tuple(part.name for part in node.parts)
            qualifier = qualifier if node.alias else parts
            cte = scope.ctes.get(fold_case(parts[0])) if len(parts) == 1 else None
            relation = cte or self._table(node)
        elif isinstance(node, exp.Subquery):
            relation = self.query(inner, Scope(scope.outer, scope.ctes))
        elif isinstance(node, exp.Lateral) and isinstance(inner, exp.Query):
            qualifier = (node.alias or inner.alias,)
            relation = self._with_aliases(self.query(inner, scope), inner)
        else:  # a function, such as explode or unnest, or a list of values
            function = inner if isinstance(inner, _ROW_MAKERS) else node
            arguments = [
                self._expression(item, scope) for item in syntax.arguments(function, "this", "expressions")
            ]
            relation = Relation([], is_open=not node.alias_column_names)
            if isinstance(function, _ROW_MAKERS) and node.alias_column_names:
                relation = self._unnested(function, arguments, len(node.alias_column_names))
        relation = self._with_aliases(relation, node)
        for pivot in node.args.get("pivots") or ():
            self._expression(
                pivot, Scope(None, {}, [Source(fold_path(qualifier), replace(relation, is_open=True))])
            )
            relation = UNKNOWN
            qualifier = (pivot.alias,) if pivot.alias else qualifier
        scope.sources.append(Source(fold_path(qualifier), relation))
        self._add_joins(node, scope)

    def _unnested(self, function: exp.Expr, arguments: list[frozenset[Origin]], count: int) -> Relation:
        """Returns the rows that a function makes of lists and maps, given the number of names that the query has."""
        elements = [Output("", elements_of(origins)) for origins in arguments]
        if isinstance(function, exp.Posexplode):
            return Relation([Output(""), *elements] if count == 2 else [])
        if count == len(elements) and not isinstance(function, exp.Inline):
            return Relation(elements)
        # Spark's inline and Trino's UNNEST give a column for each member of a struct, which are named by position.
        structs = [
            origin for element in elements for origin in element.origins if origin.column.type == "struct"
        ]
        members = [member for origin in structs for member in self._members(origin.table, origin.column.id)]
        return Relation(members if len(structs) == len(elements) else [], has_star=bool(structs))

    def _with_aliases(self, relation: Relation, node: exp.Expr) -> Relation:
        """Applies a list of column names, as in `AS t(a, b)`."""
        names = list(map(fold_case, node.alias_column_names))
        if not names:
            return relation
        known = [] if relation.is_open else relation.columns
        if relation.has_star:
            text = "names columns by their position, and they would no longer be the same"
            self._report("shape", tuple(column.name for column in known), text, certain=False)
        renamed = [
            Output(name, known[index].origins if index < len(known) else frozenset())
            for index, name in enumerate(names)
        ]
        return Relation([*renamed, *known[len(names) :]], relation.is_open)

    def _table(self, node: exp.Table) -> Relation:
        if (table := self._find(node)) is None:
            return UNKNOWN
        return Relation(self._members(table, None))

    def _members(self, table: Table, parent: int | None) -> list[Output]:
        self._count(len(table.columns))
        columns = (column for column in table.columns.values() if column.parent == parent)
        return [Output(fold_case(item.path[-1]), frozenset([Origin(table, item)])) for item in columns]

    def _star(self, node: exp.Expr, scope: Scope) -> Relation:
        qualifier = list(fold_path(tuple(syntax.reference(node) or ["*"])))[:-1]
        sources = [source for source in scope.sources if not qualifier or is_called(source, qualifier)]
        if qualifier and not sources:  # the members of a struct
            origins = [origin for origin in self._resolve(qualifier, scope) if origin.unchanged]
            return Relation(self._members(origins[0].table, origins[0].column.id)) if origins else UNKNOWN
        columns = [column for source in sources for column in source.relation.columns]
        self._count(len(columns))
        if not qualifier and scope.merged:
            by_name = {column.name: column for column in reversed(columns)}
            columns = [
                *(by_name[name] for name in dict.fromkeys(scope.merged) if name in by_name),
                *(column for column in columns if column.name not in scope.merged),
            ]
        star = next(node.find_all(exp.Star))
        excluded = {fold_case(item.name) for item in syntax.arguments(star, "except_")}
        for modifier in syntax.arguments(star, "except_", "replace", "rename"):
            self._expression(modifier, replace(scope, sources=sources))
        is_open = any(source.relation.is_open for source in sources) or any(
            syntax.arguments(star, "replace", "rename")
        )
        return Relation([column for column in columns if column.name not in excluded], is_open)

    def _expression(self, node: exp.Expr, scope: Scope) -> frozenset[Origin]:
        """Resolves every name in an expression, and returns the columns that decide its type."""
        origins: set[Origin] = set()
        pending = [(node, True)]
        while pending:
            current, decides_type = pending.pop()
            found: frozenset[Origin] = frozenset()
            if isinstance(current, exp.Query):
                columns = self.query(current, scope).columns
                found = columns[0].origins if columns else found
            elif path := syntax.reference(current):
                # In `amount.abs()`, the first part may also be the schema of a function.
                is_column = current.find(exp.Column) is not None
                found = self._resolve([part for part in path if part != "*"], scope, is_column)
                pending += [(index, False) for index in syntax.indexes(current)]
            elif isinstance(current, exp.Explode) and current is node:
                return elements_of(self._expression(current.this, scope)) if current.this else found
            elif isinstance(current, exp.Lambda | exp.Comprehension):
                self._lambda(current, scope)
            else:
                keys = _KEEPS_TYPE.get(type(current), ())
                pending += [
                    (child, decides_type and child.arg_key in keys) for child in current.iter_expressions()
                ]
            if decides_type:
                origins |= found if current is node else changed(found)
        return frozenset(origins)

    def _lambda(self, node: exp.Lambda | exp.Comprehension, scope: Scope) -> None:
        """A parameter stands for the elements of the list that the function is given first."""
        if isinstance(node, exp.Comprehension):
            parameters, source = [node.expression], node.args["iterator"]
            self._expression(source, scope)
        else:
            parameters = node.expressions
            source = next(node.parent.iter_expressions()) if node.parent else None
        path = syntax.reference(source) if source else None
        elements = elements_of(self._resolve(path, scope, certain=False)) if path else frozenset()
        inner = Scope(scope, scope.ctes, parameters={fold_case(item.name): Output("") for item in parameters})
        if len(parameters) == 1:  # which of several is the element depends on the function
            inner.parameters[fold_case(parameters[0].name)] = Output("", elements)
        for part in syntax.arguments(node, "this", "condition"):
            self._expression(part, inner)

    def _resolve(self, written: list[str], scope: Scope, certain: bool = True) -> frozenset[Origin]:
        path = list(fold_path(tuple(written)))
        current: Scope | None = scope
        while current and path:
            if parameter := current.parameters.get(path[0]):
                return self._member(parameter, path[1:])
            for length in range(len(path) - 1, 0, -1):
                for source in current.sources:
                    if is_called(source, path[:length]):
                        if output := source.by_name.get(path[length]):
                            return self._member(output, path[length + 1 :])
                        if not any(path[0] in other.by_name for other in current.sources):
                            self._missing((path[length],), certain=not source.relation.is_open)
                            return frozenset()
            matches = [source.by_name[path[0]] for source in current.sources if path[0] in source.by_name]
            alias = current.aliases.get(path[0])
            if alias and current.clause in _AFTER_SELECT and (current.clause == "order" or len(matches) != 1):
                matches = [alias]
            if len(matches) > 1 and path[0] not in current.merged:
                self._report("ambiguous", (path[0],), f"reads {path[0]!r}, which several of its tables have")
            if matches:
                return self._member(matches[0], path[1:])
            if current.sources:
                self._missing((path[0],), certain=False)
            if alias or any(is_called(source, path) for source in current.sources):
                return self._member(alias, path[1:]) if alias else frozenset()
            certain &= not any(source.relation.is_open for source in current.sources)
            current = current.outer
        if path and certain:
            self._missing((path[0],), certain=True)
        return frozenset()

    def _member(self, output: Output, path: list[str]) -> frozenset[Origin]:
        """Follows a path into a struct, a list or a map."""
        if not path:
            return output.origins
        origins = set()
        for origin in output.origins:
            column: Column | None = origin.column
            for part in path:
                column = self._step(origin.table, column, part) if column else None
            if column:
                origins.add(replace(origin, column=column))
        return frozenset(origins)

    def _step(self, table: Table, column: Column, part: str) -> Column | None:
        if column.type == "map":
            return table.column((*column.path, "value"))
        if column.type == "list":
            element = table.column((*column.path, "element"))
            if part == syntax.ELEMENT or element is None:
                return element
            self._step(table, element, part)  # Spark gives a list of the elements' members
        elif column.type == "struct" and part != syntax.ELEMENT:
            if member := table.column((*column.path, part)):
                return member
            self._missing((*column.path, part), certain=True)
        return None

    def _missing(self, path: Identifier, certain: bool) -> None:
        is_built_in = path[0].startswith(("_", "$")) or path[0] in _NILADIC
        text = f"reads a column {format_name(path)!r} that does not exist"
        self._report("column", path, text, certain and not is_built_in)

    def _report(self, kind: ProblemKind, name: Identifier, text: str, certain: bool = True) -> None:
        self.problems.add(ViewProblem(kind, fold_path(name), text, certain))

    def _count(self, columns: int) -> None:
        self._expanded += columns
        if self._expanded > MAX_COLUMNS:
            raise OverflowError
