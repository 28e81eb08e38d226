"""Maps a contract's type names, such as `BIGINT`, `varchar(20)` and `logicalType: number`, to Iceberg types."""

import re
from dataclasses import dataclass

_TIMESTAMPS = ("timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns")
_NUMBERS = ("int", "long", "float", "double", "decimal")

LOGICAL: dict[str, tuple[str, ...]] = {
    "string": ("string", "uuid"),
    "integer": ("int", "long", "decimal(*,0)"),
    "number": _NUMBERS,
    "boolean": ("boolean",),
    "date": ("date", *_TIMESTAMPS),  # ODCS v3.0 has no other word for a timestamp
    "timestamp": _TIMESTAMPS,
    "time": ("time",),
    "object": ("struct", "map", "variant"),
    "array": ("list",),
    "vector": ("list",),
    "map": ("map",),
}

_SPELLINGS = {
    spelling: types
    for types, spellings in (
        (("boolean",), "boolean,bool,bit"),
        (("int",), "int,integer,int4,int32,int2,int16,smallint,tinyint,short,byte,mediumint,serial"),
        (("int",), "smallserial,serial2,serial4,byteint,year,sint32,sfixed32"),
        (("int",), "uint8,utinyint,tinyint unsigned,uint16,usmallint,smallint unsigned,mediumint unsigned"),
        (("long",), "long,bigint,int64,int8,bigserial,serial8,sint64,sfixed64"),
        (("int", "long"), "uint32,uinteger,int unsigned,integer unsigned,fixed32"),
        (("long", "decimal(*,0)"), "uint64,ubigint,bigint unsigned,fixed64,hugeint,int128,largeint"),
        (("float",), "float,real,float4,float32,binary_float"),
        (("double",), "double,double precision,float8,float64,binary_double"),
        (("decimal",), "decimal,numeric,dec,bignumeric,bigdecimal,money,smallmoney,smalldecimal,decimal128"),
        (_NUMBERS, "number"),
        (("string",), "string,str,text,varchar,char,character,character varying,nvarchar,nchar,ntext"),
        (("string",), "varchar2,nvarchar2,clob,bpchar,utf8,large_string,tinytext,mediumtext,longtext,enum"),
        (("string",), "nclob,citext,xml,xmltype,rowid,urowid,inet,cidr,macaddr,ipaddress,sysname"),
        (("string",), "char varying,national character,national character varying,fixedstring,alphanum"),
        (("uuid",), "uuid,uniqueidentifier"),
        (("date",), "date,date32"),
        (("time",), "time,time without time zone,time64,time-micros,time-millis"),
        # Spark's TIMESTAMP has a time zone and everyone else's has none, so the bare word allows both.
        (("timestamp", "timestamptz"), "timestamp"),
        (("timestamp",), "timestamp_ntz,timestampntz,timestamp without time zone,datetime,datetime2"),
        (("timestamptz",), "timestamptz,timestamp_tz,timestamp_ltz,timestamp with time zone,datetimeoffset"),
        (("timestamptz",), "timestamp with local time zone,timestampltz,timestamp-micros,timestamp-millis"),
        (("timestamp",), "smalldatetime,seconddate,local-timestamp-micros,local-timestamp-millis"),
        (("timestamp", "timestamptz"), "datetime64,timestamp_s,timestamp_ms"),
        (("timestamp_ns",), "timestamp_ns"),
        (("timestamptz_ns",), "timestamptz_ns"),
        (
            ("binary",),
            "binary,varbinary,bytes,bytea,blob,raw,long raw,tinyblob,mediumblob,longblob,varbyte",
        ),
        (("fixed",), "fixed"),
        (("struct",), "struct,record,row,message"),
        (LOGICAL["object"], "object"),
        (("list",), "list,array,repeated message,vector"),
        (("map",), "map"),
        (("variant",), "variant"),
        (("string", *LOGICAL["object"]), "json,jsonb,super"),
        (("geometry",), "geometry"),
        (("geography",), "geography"),
        (("unknown",), "unknown"),
    )
    for spelling in spellings.split(",")
}
# The formats of the integer types that Iceberg has no equal of.
_RANGES = {
    spelling: number_format
    for number_format, spellings in (
        ("i8", "byteint"),
        ("tinyint", "tinyint,byte"),
        ("i24", "mediumint"),
        ("u24", "mediumint unsigned"),
        ("i16", "smallint,int2,int16,short,smallserial,serial2"),
        ("u8", "uint8,utinyint,tinyint unsigned"),
        ("u16", "uint16,usmallint,smallint unsigned"),
        ("u32", "uint32,uinteger,int unsigned,integer unsigned,fixed32"),
        ("u64", "uint64,ubigint,bigint unsigned,fixed64"),
    )
    for spelling in spellings.split(",")
}
_ENUM = re.compile(r"enum\s*\((\s*'(?:[^']|'')*'(?:\s*,\s*'(?:[^']|'')*')*)\s*\)", re.IGNORECASE)
_WRAPPER = re.compile(r"(?:nullable|lowcardinality)\s*\((.*)\)", re.IGNORECASE | re.DOTALL)  # ClickHouse
_UNLIMITED_LENGTH = 2**31 - 1  # what JDBC reports for text without a limit
_NANOSECONDS = {"timestamp": "timestamp_ns", "timestamptz": "timestamptz_ns"}
_NESTED = re.compile(r"(array|list|map|struct|row)\s*[<(](.*)[>)]", re.IGNORECASE | re.DOTALL)
_FIELD = re.compile(r'(?:\d+\s*:\s*(?=\S+\s*:))?(?:`([^`]+)`|"([^"]+)"|([^\s:]+))[\s:]+(.+)', re.DOTALL)
_SIZE = re.compile(r"[(\[]\s*(\d{1,10}|max)\s*(?:,\s*(\d{1,9})\s*|byte|char)?[)\]]")
MAX_DEPTH = 32


@dataclass(frozen=True, slots=True)
class PhysicalType:
    types: tuple[str, ...]
    children: tuple[tuple[str, "PhysicalType"], ...] = ()
    # Iceberg's types cannot express these, so they become promises about the values.
    length: int | None = None  # of a `varchar(n)`
    number_format: str | None = None  # of a `smallint`
    choices: tuple[str, ...] = ()  # of an `enum('a', 'b')`


def parse(spelling: str, depth: int = 0) -> PhysicalType | None:
    """Returns None if the type, or any type nested in it, is unknown."""
    spelling = spelling.strip()
    if depth > MAX_DEPTH:
        return None
    if spelling.endswith("[]"):
        return _nested("list", [("element", spelling[:-2])], depth)
    if wrapper := _WRAPPER.fullmatch(spelling):
        return parse(wrapper[1], depth + 1)
    if enum := _ENUM.fullmatch(spelling):
        quoted = re.findall(r"'((?:[^']|'')*)'", enum[1])
        return PhysicalType(("string",), choices=tuple(text.replace("''", "'") for text in quoted))
    if nested := _NESTED.fullmatch(spelling):
        kind = _SPELLINGS[nested[1].lower()][0]
        parts = _split(nested[2])
        if kind == "struct":
            fields = [match for part in parts if (match := _FIELD.fullmatch(part))]
            named = [(field[1] or field[2] or field[3], field[4]) for field in fields]
            return _nested(kind, named, depth) if len(fields) == len(parts) else None
        roles = ("element",) if kind == "list" else ("key", "value")
        return (
            _nested(kind, list(zip(roles, parts, strict=True)), depth) if len(parts) == len(roles) else None
        )
    return _primitive(spelling.lower())


def _primitive(spelling: str) -> PhysicalType | None:
    size = _SIZE.search(spelling)
    words = [word for word in _SIZE.sub(" ", spelling).split() if word not in ("optional", "required")]
    name = " ".join(words).removesuffix(" not null")
    if (types := _SPELLINGS.get(name)) is None:
        return None
    if size is None or size[1] == "max" or (types[0] in ("int", "long") and types != _NUMBERS):
        return PhysicalType(types, number_format=_RANGES.get(name))
    precision, scale = int(size[1]), int(size[2] or 0)
    if types == _NUMBERS and scale == 0:  # how Oracle and Snowflake spell an integer
        return PhysicalType(("int", "long", f"decimal({precision},0)"))
    if "decimal" in types:
        return PhysicalType((f"decimal({precision},{scale})",))
    if types == ("fixed",):
        return PhysicalType((f"fixed[{precision}]",))
    if types == ("float",) and precision > 24:
        return PhysicalType(("double",))
    if types[0] in _NANOSECONDS and precision > 6:
        return PhysicalType((*types, *(_NANOSECONDS[timestamp_type] for timestamp_type in types)))
    has_length = types in (("string",), ("binary",)) and 0 < precision < _UNLIMITED_LENGTH
    return PhysicalType(types, length=precision if has_length else None)


def _nested(kind: str, parts: list[tuple[str, str]], depth: int) -> PhysicalType | None:
    children = [(name, child) for name, part in parts if (child := parse(part, depth + 1))]
    return PhysicalType((kind,), tuple(children)) if len(children) == len(parts) else None


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets."""
    parts = []
    depth = start = 0
    for delimiter in re.finditer(r"[<(\[,\])>]", text):
        depth += (delimiter[0] in "<([") - (delimiter[0] in ">)]")
        if delimiter[0] == "," and depth == 0:
            parts.append(text[start : delimiter.start()].strip())
            start = delimiter.end()
    return [*parts, text[start:].strip()]
