"""Iceberg values in one Python form, whichever encoding they came in.

Dates, times and timestamps are integers, as the spec stores them, because Python's own types end at the year 9999.
Decimals are `Decimal`, and UUIDs are bytes. A type is named as in `Column.type`.
"""

import math
import struct
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Any

from lakepact_iceberg.metadata import literals

FLOATS = ("float", "double")
ROUNDING_ERROR = {"float": 2.0**-22, "double": 2.0**-50}  # relative, after a few steps of arithmetic


def is_integral(iceberg_type: str) -> bool:
    return iceberg_type in ("int", "long", "date") or iceberg_type.startswith("time")


def is_bytes(iceberg_type: str) -> bool:
    return iceberg_type.startswith(("binary", "fixed", "uuid"))


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def key(value: Any) -> Any:
    """Returns a hashable form under Iceberg's equality, where NaN equals itself and -0.0 differs from 0.0."""
    return value.hex() if isinstance(value, float) else value


def from_avro(value: Any, iceberg_type: str) -> Any:
    """`value` is Avro's plain value, without its logical type. Raises ValueError if it is of another type."""
    if value is None:
        return None
    if iceberg_type == "uuid" and isinstance(value, str):
        return uuid.UUID(value).bytes
    if iceberg_type.startswith("decimal") and isinstance(value, bytes):
        return _decimal(value, iceberg_type)
    if is_integral(iceberg_type):
        expected: type | None = int
    elif is_bytes(iceberg_type):
        expected = bytes
    else:
        expected = {"boolean": bool, "float": float, "double": float, "string": str}.get(iceberg_type)
    if type(value) is not expected:
        raise ValueError(f"not a value of type {iceberg_type}")
    return value


def from_bounds(lower: bytes | None, upper: bytes | None, iceberg_type: str) -> tuple[Any, Any]:
    """Decodes a manifest's bounds. A bound that is missing or unusable is None."""
    if iceberg_type == "uuid":
        return (_uuid_bounds(lower, upper) if lower and upper else None) or (None, None)
    return _from_bound(lower, iceberg_type), _from_bound(upper, iceberg_type)


def comparable(value: Any) -> Any:
    """Converts a value to the form that `from_bounds` returns."""
    return value.encode() if isinstance(value, str) else value


def to_bounds(lower: Any, upper: Any, iceberg_type: str) -> tuple[bytes, bytes] | None:
    """Encodes a minimum and a maximum as bounds that hold for every engine. Returns None if there are none."""
    if iceberg_type == "uuid":
        return _uuid_bounds(lower, upper)
    if iceberg_type in FLOATS:  # Java sorts -0.0 before 0.0
        lower, upper = lower or -0.0, upper or 0.0
    return _to_bytes(lower, iceberg_type), _to_bytes(upper, iceberg_type)


def from_json(value: Any, iceberg_type: str) -> Any:
    """Table spec, "JSON single-value serialization". Raises ValueError if it is not of that type."""
    if value is None:
        return None
    if iceberg_type.startswith(("binary", "fixed")):
        return bytes.fromhex(value)
    if iceberg_type in FLOATS:
        return _nearest_float(float(value)) if iceberg_type == "float" else float(value)
    if is_integral(iceberg_type) and type(value) is int:
        return value
    parsed = literals.literal(str(value), iceberg_type)
    if not isinstance(parsed, Decimal):
        return parsed
    # A number that the type cannot hold is left as it is, and still compares correctly.
    scale = _scale(iceberg_type) if iceberg_type.startswith("decimal") else 0
    unscaled = Fraction(parsed) * 10**scale
    if unscaled.denominator != 1:
        return parsed
    return Decimal(f"{unscaled}e-{scale}") if iceberg_type.startswith("decimal") else int(unscaled)


def to_json(value: Any, iceberg_type: str) -> Any:
    if is_nan(value):
        return "NaN"  # as Java spells it; JSON has no such number
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return str(uuid.UUID(bytes=value)) if iceberg_type == "uuid" else value.hex().upper()
    if value is not None and is_integral(iceberg_type) and iceberg_type not in ("int", "long"):
        return literals.format_temporal(value, iceberg_type)
    return value


def _from_bound(bound: bytes | None, iceberg_type: str) -> Any:
    """Decodes one bound, or returns None if it is unusable. Table spec, "Binary single-value serialization".

    A bound on text stays bytes, since it may be cut within a character. UTF-8 sorts as code points do.
    """
    if not isinstance(bound, bytes):
        return None
    if iceberg_type == "string" or is_bytes(iceberg_type):
        return bound
    if iceberg_type in ("int", "long", "date") and len(bound) in (4, 8):
        return int.from_bytes(bound, "little", signed=True)
    if iceberg_type.startswith("time") and len(bound) == 8:  # four bytes are days, from before a promotion
        return int.from_bytes(bound, "little", signed=True)
    if iceberg_type in FLOATS and len(bound) in (4, 8):
        (number,) = struct.unpack("<f" if len(bound) == 4 else "<d", bound)
        return None if math.isnan(number) else number
    if iceberg_type.startswith("decimal") and 0 < len(bound) <= 16:
        return _decimal(bound, iceberg_type)
    return bound != b"\x00" if iceberg_type == "boolean" and bound else None


def _uuid_bounds(lower: bytes, upper: bytes) -> tuple[bytes, bytes] | None:
    """Widens bounds to hold in both orders: Java sorts UUIDs as two signed longs, and Parquet as bytes."""
    if lower == upper:
        return lower, upper
    below, above = int.from_bytes(lower[:8]) - 1, int.from_bytes(upper[:8]) + 1
    if below >> 63 != above >> 63 or below > above:
        return None
    return below.to_bytes(8) + bytes(8), above.to_bytes(8) + bytes(8)


def _nearest_float(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:  # it still compares correctly with every float
        return number


def _scale(iceberg_type: str) -> int:
    return int(iceberg_type[:-1].rpartition(",")[2])


def _decimal(unscaled: bytes, iceberg_type: str) -> Decimal:
    return Decimal(f"{int.from_bytes(unscaled, 'big', signed=True)}e-{_scale(iceberg_type)}")


def _to_bytes(value: Any, iceberg_type: str) -> bytes:
    if isinstance(value, Decimal):
        unscaled = int(Fraction(value) * 10 ** _scale(iceberg_type))
        return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, "big", signed=True)
    if isinstance(value, str | bytes):
        return bytes(comparable(value))
    formats = {"boolean": "<?", "int": "<i", "date": "<i", "float": "<f", "double": "<d"}
    return struct.pack(formats.get(iceberg_type, "<q"), value)
