"""Reads and writes Avro container files as plain values. A read has a limit on its decompressed size.

fastavro's own reader has no such limit, and turns logical types into Python's, which cannot hold every date.
"""

import bz2
import io
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import orjson

from lakepact_common.errors import BadRequestError
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_iceberg.io.budget import InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MAX_READ_BYTES, FileReader

_SYNC = {"name": "sync", "type": {"type": "fixed", "name": "marker", "size": 16}}
_HEADER = orjson.dumps(
    {
        "type": "record",
        "name": "header",
        "fields": [
            {"name": "magic", "type": {"type": "fixed", "name": "magic", "size": 4}},
            {"name": "meta", "type": {"type": "map", "values": "bytes"}},
            _SYNC,
        ],
    }
)
_BLOCK = orjson.dumps(
    {
        "type": "record",
        "name": "block",
        "fields": [{"name": "count", "type": "long"}, {"name": "data", "type": "bytes"}, _SYNC],
    }
)
_CHUNK_BYTES = 1 << 20


class _SizeLimitError(Exception):
    pass


def records(store: FileReader, path: str) -> Iterator[tuple[Json, Json]]:
    """Yields each record together with the file's schema."""
    try:
        content = store.read(path)
    except BadRequestError as error:
        raise InconclusiveError(error.message) from None
    try:
        yield from _decode(content)
    except _SizeLimitError:
        raise InconclusiveError(
            f"{path} is larger than {MAX_READ_BYTES >> 20} MiB once decompressed"
        ) from None
    except Exception as error:  # fastavro raises many different errors on a damaged file
        raise UnreadableFileError(f"{path} is not a valid Avro file") from error


def with_valid_schema(content: bytes) -> bytes:
    """Returns a file that PyIceberg has written, with a schema that any Avro reader accepts."""
    source = io.BytesIO(content)
    header = _read_header(source)
    schema, _ = _parse_schema(header["meta"]["avro.schema"])
    header["meta"]["avro.schema"] = orjson.dumps(_with_unique_names(schema, Counter()))
    return encode(_HEADER, header) + source.read()


def header(content: bytes) -> dict[str, bytes]:
    """Returns the metadata of a file that `records` has read."""
    return dict(_read_header(io.BytesIO(content))["meta"])


def encode(schema: bytes, record: Json) -> bytes:
    from fastavro import schemaless_writer

    output = io.BytesIO()
    schemaless_writer(output, _parse_schema(schema)[1], record)
    return output.getvalue()


def container(metadata: dict[str, bytes], encoded: Sequence[bytes]) -> bytes:
    """Returns a file of records that are encoded already, with the schema that is under `avro.schema`."""
    sync = os.urandom(16)
    pieces = [
        encode(_HEADER, {"magic": b"Obj\x01", "meta": metadata | {"avro.codec": b"deflate"}, "sync": sync})
    ]
    for block in chunks(encoded):
        data = zlib.compress(b"".join(block), 1, wbits=-15)
        pieces.append(encode(_BLOCK, {"count": len(block), "data": data, "sync": sync}))
    return b"".join(pieces)


def _read_header(stream: io.BytesIO) -> Any:
    from fastavro import schemaless_reader

    return schemaless_reader(stream, _parse_schema(_HEADER)[1])


def _decode(content: bytes) -> Iterator[tuple[Json, Json]]:
    from fastavro import schemaless_reader

    stream = io.BytesIO(content)
    header = _read_header(stream)
    if header["magic"] != b"Obj\x01":
        raise ValueError("not a container file")
    schema, record_schema = _parse_schema(header["meta"]["avro.schema"])
    codec = header["meta"].get("avro.codec", b"null").decode()
    _, block_schema = _parse_schema(_BLOCK)
    bytes_left = MAX_READ_BYTES
    while stream.tell() < len(content):
        block: Any = schemaless_reader(stream, block_schema)
        data = _decompress(block["data"], codec, bytes_left)
        if block["sync"] != header["sync"] or not 0 <= block["count"] <= len(data):
            raise ValueError("a damaged block")
        bytes_left -= len(data)
        rows = io.BytesIO(data)
        for _ in range(block["count"]):
            record: Any = schemaless_reader(rows, record_schema)
            yield schema, record


@lru_cache(maxsize=32)
def _parse_schema(text: bytes) -> tuple[Json, Any]:
    """Returns a schema as JSON and in fastavro's form. It is cached, since parsing costs more than a small manifest."""
    from fastavro import parse_schema

    schema = orjson.loads(text)
    return schema, parse_schema(_without_logical_types(_with_unique_names(schema, Counter())))


def _with_unique_names(schema: Any, defined: Counter[str]) -> Any:
    """Avro lets a name be defined once. PyIceberg repeats it for partition fields of one decimal, uuid or fixed type."""
    if isinstance(schema, list):
        return [_with_unique_names(item, defined) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") != "fixed":
        return {key: _with_unique_names(value, defined) for key, value in schema.items()}
    name = schema["name"]
    defined[name] += 1
    return schema | {"name": f"{name}_repeat_{defined[name]}"} if defined[name] > 1 else schema


def _without_logical_types(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_logical_types(item) for item in schema]
    if isinstance(schema, dict):
        return {key: _without_logical_types(value) for key, value in schema.items() if key != "logicalType"}
    return schema


def _decompress(data: bytes, codec: str, bytes_left: int) -> bytes:
    if codec == "null":
        return data
    if codec == "snappy":
        from cramjam import snappy

        if snappy.decompress_raw_len(data[:-4]) > bytes_left:  # the last four bytes are a checksum
            raise _SizeLimitError
        return bytes(snappy.decompress_raw(data[:-4]))
    size = 0
    last = b""
    for last in _decompress_chunks(data, codec):
        if (size := size + len(last)) > bytes_left:
            raise _SizeLimitError
    # Most blocks are one chunk. A longer one is decompressed twice, so that its size is checked first.
    return last if size == len(last) else b"".join(_decompress_chunks(data, codec))


def _decompress_chunks(data: bytes, codec: str) -> Iterator[bytes]:
    if codec == "deflate":
        inflater = zlib.decompressobj(wbits=-15)
        while chunk := inflater.decompress(data, _CHUNK_BYTES):
            data = inflater.unconsumed_tail
            yield chunk
        return
    import zstandard

    openers: dict[str, Any] = {"bzip2": bz2.open, "zstandard": zstandard.open}
    with openers[codec](io.BytesIO(data), "rb") as stream:
        yield from iter(lambda: stream.read(_CHUNK_BYTES), b"")
