"""Writes names and values as SQL in DuckDB's dialect."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from lakepact_common.names import Identifier
from lakepact_iceberg.metadata import values

_TYPE_NAMES = {"timestamptz_ns": "TIMESTAMPTZ", "float": "DOUBLE"}  # the others are spelled as in Iceberg


def quote_name(path: Identifier) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in path)


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True, slots=True)
class SqlColumn:
    """An expression that gives one value of a column."""

    expression: str
    iceberg_type: str

    def __str__(self) -> str:
        return self.expression

    def length(self) -> "SqlColumn":
        function = "octet_length" if self.iceberg_type == "binary" else "length"
        return SqlColumn(f"{function}({self})", "long")

    def member_names(self) -> "SqlColumn":
        if self.iceberg_type == "map":
            return SqlColumn(f"map_keys({self})::VARCHAR[]", "list")
        if self.iceberg_type == "string":
            return SqlColumn(f"if(json_valid({self}), list_distinct(json_keys({self})), [])", "list")
        # A merge patch leaves out the members that are null.
        return SqlColumn(f"json_keys(json_merge_patch('{{}}', to_json({self})))", "list")

    def is_in(self, choices: list[Any]) -> str:
        return f"{self} IN ({', '.join(map(self.literal, choices))})" if choices else "false"

    def literal(self, argument: Any) -> str:
        """Writes one of a rule's typed arguments."""
        if self.iceberg_type == "string":
            return quote_text(argument)
        if isinstance(argument, Decimal):
            return f"{argument:f}"
        if self.iceberg_type in ("int", "long", "boolean"):
            return str(argument).lower()
        if isinstance(argument, float) and argument.is_integer() and abs(argument) < 2**24:
            return str(int(argument))
        type_name = _TYPE_NAMES.get(self.iceberg_type, self.iceberg_type.upper())
        return f"CAST({quote_text(str(values.to_json(argument, self.iceberg_type)))} AS {type_name})"
