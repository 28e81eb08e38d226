"""Reads names and arguments from sqlglot's syntax tree."""

from collections.abc import Iterator

from sqlglot import exp

ELEMENT = "[]"  # in a name's parts, it stands for a subscript


def arguments(node: exp.Expr, *keys: str) -> Iterator[exp.Expr]:
    return (child for child in node.iter_expressions() if child.arg_key in keys)


def is_join(node: exp.Expr) -> bool:
    """Tells `(a JOIN b ON c)` from a subquery, given what is in the parentheses."""
    if isinstance(node, exp.Subquery):
        return bool(node.args.get("joins")) or is_join(node.this)
    return isinstance(node, exp.Table)


def reference(node: exp.Expr) -> list[str] | None:
    """Returns the parts of a name such as `o.customer.country` or `items[0].sku`, or None for anything else."""
    if isinstance(node, exp.Column):
        return [part.name for part in node.parts]
    if isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Dot | exp.Bracket):
        return [node.name] if node.arg_key == "this" else None  # a lambda's parameter, or a method's subject
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier | exp.Star):
        return [*start, node.expression.name] if (start := reference(node.this)) else None
    if isinstance(node, exp.Bracket) and (start := reference(node.this)):
        key = node.expressions[0] if node.expressions else None
        return [*start, key.name if key and key.is_string else ELEMENT]
    return None


def indexes(node: exp.Expr) -> Iterator[exp.Expr]:
    while isinstance(node, exp.Dot | exp.Bracket):
        yield from node.expressions
        node = node.this
