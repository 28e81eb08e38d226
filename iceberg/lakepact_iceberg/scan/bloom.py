"""Looks values up in the Bloom filters of a Parquet file. Parquet format, "Bloom Filter"."""

import re
import struct
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import pyarrow as pa
from xxhash import xxh64_intdigest

from lakepact_iceberg.io.budget import Budget

_BLOCK = struct.Struct("<8I")
_SALTS = (0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D, 0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31)
# In Thrift's compact protocol: the size as a varint, then the only algorithm, hash and compression that exist.
_HEADER = re.compile(rb"\x15([\x80-\xff]{0,4}[\x00-\x7f])(?:\x1c\x1c\x00\x00){3}\x00")
_MAX_HEADER_BYTES = 19


def rules_out(source: BinaryIO, footer: Any, field: Any, values: Any, budget: Budget) -> bool:
    """Returns True if filters prove that a top-level column has none of the values, which are integers or bytes."""
    leaves = [
        number for number in range(footer.num_columns) if footer.schema.column(number).path == field.name
    ]
    encode = _encoder(field.type, footer.schema.column(leaves[0]).physical_type) if len(leaves) == 1 else None
    if encode is None:
        return False
    for number in range(footer.num_row_groups):
        # Older versions of Arrow do not give the offset.
        offset = getattr(footer.row_group(number).column(leaves[0]), "bloom_filter_offset", None)
        bitset = _read_bitset(source, offset, budget) if offset and offset > 0 else None
        if not bitset or _may_have_any(bitset, (encode(value.as_py()) for value in values)):
            return False
    return True


def _encoder(arrow_type: Any, physical_type: str) -> Callable[[Any], bytes] | None:
    """A filter holds the hashes of plain-encoded values. Types that writers encode in several ways are left out."""
    if pa.types.is_signed_integer(arrow_type) or pa.types.is_date32(arrow_type):
        size = 4 if physical_type == "INT32" else 8
        return lambda number: (number % 2 ** (8 * size)).to_bytes(size, "little")
    is_number = pa.types.is_decimal(arrow_type) or pa.types.is_floating(arrow_type)
    return bytes if physical_type.endswith("BYTE_ARRAY") and not is_number else None


def _read_bitset(source: BinaryIO, offset: int, budget: Budget) -> bytes | None:
    source.seek(offset)
    if (header := _HEADER.match(source.read(_MAX_HEADER_BYTES))) is None:
        return None
    size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(header[1])) >> 1
    budget.spend(size)
    source.seek(offset + header.end())
    bitset = source.read(size)
    return bitset if len(bitset) == size and not size % _BLOCK.size else None


def _may_have_any(bitset: bytes, encoded: Iterable[bytes]) -> bool:
    blocks = len(bitset) // _BLOCK.size
    for digest in map(xxh64_intdigest, encoded):
        words = _BLOCK.unpack_from(bitset, ((digest >> 32) * blocks >> 32) * _BLOCK.size)
        if all(
            word >> ((digest * salt & 0xFFFFFFFF) >> 27) & 1 for word, salt in zip(words, _SALTS, strict=True)
        ):
            return True
    return False
