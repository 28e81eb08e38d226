"""Tells the tables that a query reads from the names that it defines itself."""

from sqlglot import exp

from lakepact_common.names import fold_case


def is_common_table_expression(table: exp.Table) -> bool:
    """Within its own definition, the name of one that is not recursive is still a table's."""
    if table.args.get("db"):
        return False
    name = fold_case(table.name)
    child: exp.Expr = table
    while parent := child.parent:
        visible: list[exp.Expr] = []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: None if parent.recursive else child.index]
        elif child.arg_key != "with_" and (with_ := parent.args.get("with_")):
            visible = with_.expressions
        if any(fold_case(cte.alias) == name for cte in visible):
            return True
        child = parent
    return False
