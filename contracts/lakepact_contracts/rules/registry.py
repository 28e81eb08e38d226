"""The registered rules, by name and by kind. Rules of one kind run in the order of their registration."""

from typing import Any, TypeVar

from lakepact_contracts.model import ValuePromise
from lakepact_contracts.rules.base import ColumnRule, Rule, TableRule, ValueRule

RuleClass = TypeVar("RuleClass", bound=type[Rule])

RULES: dict[str, Rule] = {}
COLUMN_RULES: list[ColumnRule] = []
TABLE_RULES: list[TableRule] = []
VALUE_RULES: dict[str, ValueRule] = {}


def register(rule_class: RuleClass) -> RuleClass:
    """A class decorator that adds one instance of the rule to the registry."""
    rule = rule_class()
    if rule.name in RULES:
        raise ValueError(f"A rule named {rule.name!r} is already registered")
    RULES[rule.name] = rule
    if isinstance(rule, ColumnRule):
        COLUMN_RULES.append(rule)
    elif isinstance(rule, TableRule):
        TABLE_RULES.append(rule)
    elif isinstance(rule, ValueRule):
        VALUE_RULES[rule.name] = rule
    return rule_class


def describe_promise(promise: ValuePromise) -> str:
    """Returns the promise as messages show it, such as "no nulls" or "values below 0 < 5%"."""
    failing = VALUE_RULES[promise.rule].describe(promise)
    limit = promise.limit
    return f"no {failing}{limit.severity_note}" if limit.forbids_any else f"{failing} {limit}"


def typed_arguments(promise: ValuePromise, iceberg_type: str) -> list[Any]:
    """Converts a promise's arguments for a column. Raises ValueError if its rule cannot apply to that type."""
    return VALUE_RULES[promise.rule].typed_arguments(promise, iceberg_type)
