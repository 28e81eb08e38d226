"""Writes names and text in Spark's SQL, and tells which tables Spark can read."""

from collections.abc import Iterable

from lakepact_common.json_types import Json
from lakepact_iceberg.metadata.table import columns

_READABLE_TYPES = frozenset(
    "boolean int long float double decimal date timestamp timestamptz string uuid fixed binary struct list map".split()
)


def quote_name(path: Iterable[str]) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in path)


def quote_text(text: str) -> str:
    """Writes the text as bytes, because the meaning of a backslash depends on the server's settings."""
    return f"CAST(X'{text.encode().hex()}' AS STRING)"


def can_read(schema: Json) -> bool:
    """Iceberg cannot open a table in Spark if any one column has a type that it lacks there, such as `time`."""
    return all(
        column.type.partition("(")[0].partition("[")[0] in _READABLE_TYPES for column in columns(schema)
    )
