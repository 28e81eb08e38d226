"""The rules that a table can break. Each is one class, registered under the name that a refusal shows.

`schema.py` has the rules on metadata, `values.py` those on a column's values, `data.py` those on a table's
data as a whole, and `views.py` the one on what a view reads. Importing a module registers its rules.
"""

from lakepact_contracts.rules import data, schema, values, views
from lakepact_contracts.rules.base import RuleViolation, TableChange
from lakepact_contracts.rules.evaluate import mismatches, violations, wrong_region
from lakepact_contracts.rules.registry import RULES, VALUE_RULES, describe_promise, typed_arguments

__all__ = [
    "RULES",
    "VALUE_RULES",
    "RuleViolation",
    "TableChange",
    "data",
    "describe_promise",
    "mismatches",
    "schema",
    "typed_arguments",
    "values",
    "views",
    "violations",
    "wrong_region",
]
