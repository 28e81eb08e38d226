"""Writes a reader's masks and row filters in Trino's SQL. Names and values are always quoted."""

from lakepact_catalog.model.data_policies import LAST4_MIN_LENGTH, REDACTED, MaskMethod, RowFilter
from lakepact_contracts.rules.sql_text import quote_name, quote_text  # Trino quotes as DuckDB does


def mask(column: str, method: MaskMethod) -> str:
    """Gives the same values as `data_policies.mask_value`."""
    name = quote_name((column,))
    stars = quote_text(REDACTED)
    return {
        "null": "NULL",
        "redact": f"IF({name} IS NOT NULL, {stars})",
        "hash": f"lower(to_hex(sha256(to_utf8({name}))))",
        "last4": f"{stars} || IF(length({name}) < {LAST4_MIN_LENGTH}, '', substr({name}, -4))",
    }[method]


def row_filter(item: RowFilter) -> str:
    if not item.values:
        return "false"
    values = (quote_text(value) if isinstance(value, str) else str(value).lower() for value in item.values)
    return f"{quote_name((item.column,))} IN ({', '.join(values)})"
