"""What Glue and the Hive Metastore have in common in how they describe an Iceberg table."""

from typing import Any

from lakepact_iceberg.metadata.table import type_name

TABLE_TYPE = "table_type"
METADATA_LOCATION = "metadata_location"
PREVIOUS_METADATA_LOCATION = "previous_metadata_location"

_PRIMITIVES = {
    "long": "bigint",
    "time": "string",
    "uuid": "string",
    "timestamptz": "timestamp",
    "timestamp_ns": "timestamp",
    "timestamptz_ns": "timestamp",
    "fixed": "binary",
    "geometry": "binary",
    "geography": "binary",
}


def hive_type(field_type: Any, overrides: dict[str, str]) -> str:
    """Returns an Iceberg type in Hive's notation. Engines read the real types from the metadata file."""
    name = type_name(field_type)
    if name == "struct":
        fields = (f"{field['name']}:{hive_type(field['type'], overrides)}" for field in field_type["fields"])
        return f"struct<{','.join(fields)}>"
    if name == "list":
        return f"array<{hive_type(field_type['element'], overrides)}>"
    if name == "map":
        return f"map<{hive_type(field_type['key'], overrides)},{hive_type(field_type['value'], overrides)}>"
    base = name.partition("(")[0].partition("[")[0]
    return overrides.get(base) or _PRIMITIVES.get(base, name)
