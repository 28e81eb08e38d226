"""Generates random schemas, rows and filters from the edge values on which encodings and engines differ.

A value is in the form that `tests/java/peer/Values.java` describes.
"""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

DAY = 86_400_000_000
_DAYS = [0, -1, 1, 20_454, 20_455, -719_162, 2_932_896, 3_000_000]  # the years 1, 9999, and one past it
_MICROSECONDS = [
    0,
    -1,
    1,
    -DAY,
    20_454 * DAY + 7,
    20_454 * DAY + 8,
    -719_162 * DAY,
    2_932_896 * DAY,
    3_000_000 * DAY,
]
_NANOSECONDS = [0, -1, 1, 999, 1_767_225_600_000_000_123, -9 * 10**18, 9 * 10**18]
_SPECIAL = ["NaN", "NaN", "Infinity", "-Infinity", "0.0", "-0.0", "1.0", "2.0", "-2.5", "50.0"]

EDGES = {
    "boolean": [True, False],
    "int": [0, -1, 1, 7, 10, -10, 2**31 - 1, -(2**31) + 8],
    "long": [0, -1, 1, 10, 2**31, 2**53 + 1, 2**63 - 1, -(2**63) + 8],
    "float": [*_SPECIAL, "0.10000000149011612", "3.4028234663852886e38", "1.401298464324817e-45"],
    "double": [*_SPECIAL, "0.1", "1.7976931348623157e308", "5e-324"],
    "decimal(9,2)": ["0.00", "-0.01", "1.27", "1.28", "-1.29", "9999999.99", "-9999999.90"],
    "decimal(18,0)": ["0", "-1", "128", "999999999999999999"],
    "decimal(38,10)": ["0.0000000000", "-0.0000000001", "1.5000000000", "9" * 28 + "." + "9" * 10],
    "date": _DAYS,
    "time": [0, 1, 43_200_000_000, DAY - 1],
    "timestamp": _MICROSECONDS,
    "timestamptz": _MICROSECONDS,
    "string": [
        "",
        "a",
        "ab",
        "A b/c=d%",
        "null",
        "é表😀",
        "\uffff",
        "x" * 16 + "a",
        "x" * 16 + "b",
        "\ud7ff" * 17,
        "\U0010ffff" * 17,
    ],
    "uuid": [
        "00" * 16,
        "ff" * 16,
        "7f" + "ff" * 15,
        "80" + "00" * 15,
        "01" * 8 + "80" * 8,
        "01" * 8 + "7f" * 8,
        "02" * 16,
    ],
    "fixed[3]": ["000000", "ffffff", "7f8081"],
    "binary": ["", "00", "61", "80ff", "ff" * 17, "00" * 16 + "01"],
    "timestamp_ns": _NANOSECONDS,
    "timestamptz_ns": _NANOSECONDS,
}
EDGES["decimal(12,2)"] = EDGES["decimal(9,2)"]
PROMOTIONS = {"int": "long", "float": "double", "decimal(9,2)": "decimal(12,2)"}

_ARROW = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "string": pa.string(),
    "uuid": pa.binary(16),
    "fixed[3]": pa.binary(3),
    "binary": pa.binary(),
}


@dataclass(frozen=True)
class Leaf:
    """A primitive column that is not within a list or a map."""

    id: int
    path: tuple
    type: str

    @property
    def name(self):
        return ".".join(self.path)


def primitives(format_version):
    return [each for each in EDGES if format_version == 3 or not each.endswith("_ns")]


def schema(random, first_type, format_version):
    """Returns a schema with an id, a column of the given type, and some random columns."""
    numbers = itertools.count(1)

    def field(name, of, required=False):
        return {"id": next(numbers), "name": name, "type": of, "required": required}

    def any_type(depth):
        kind = (
            random.choice(["struct", "struct", "list", "map"]) if depth and random.random() < 0.45 else None
        )
        if kind == "struct":
            members = [
                field(f"m{n}", any_type(depth - 1), random.random() < 0.15)
                for n in range(random.randint(1, 2))
            ]
            return {"type": kind, "fields": members}
        if kind == "list":
            return {
                "type": kind,
                "element-id": next(numbers),
                "element": any_type(depth - 1),
                "element-required": False,
            }
        if kind == "map":
            key = {"key-id": next(numbers), "key": random.choice(["string", "int", "date"])}
            return {
                "type": kind,
                **key,
                "value-id": next(numbers),
                "value": any_type(depth - 1),
                "value-required": False,
            }
        return random.choice([*primitives(format_version), "float", "double"])

    others = [field(f"c{n}", any_type(2)) for n in range(1, random.randint(2, 4))]
    return {"type": "struct", "fields": [field("id", "long", True), field("c0", first_type), *others]}


def leaves(of, path=()):
    for field in of["fields"]:
        if isinstance(field["type"], str):
            yield Leaf(field["id"], (*path, field["name"]), plain(field["type"]))
        elif field["type"]["type"] == "struct":
            yield from leaves(field["type"], (*path, field["name"]))


def plain(name):
    return name.replace(" ", "")


def transforms(of):
    # Java damages a manifest with a fixed partition value.
    found = [] if of.startswith("fixed") else ["identity"]
    if of not in ("boolean", "float", "double"):
        found.append("bucket[3]")
    if of.startswith(("int", "long", "decimal", "string", "binary")):
        found.append("truncate[2]")
    if of.startswith(("date", "timestamp")):
        found += ["year", "month", "day", "day"]
    return [*found, "hour"] if of.startswith("timestamp") else found


def rows(random, of, ids):
    """Each batch draws from some of the values of each type, so that its files differ in their bounds."""
    few = {name: random.sample(edges, random.randint(1, len(edges))) for name, edges in EDGES.items()}
    nulls = random.choice([0, 0, 0.2, 0.5])

    def value(of, required=False):
        if not required and random.random() < nulls:
            return None
        if isinstance(of, str):
            return random.choice(few[plain(of)])
        if of["type"] == "struct":
            return {field["name"]: value(field["type"], field["required"]) for field in of["fields"]}
        if of["type"] == "list":
            return [value(of["element"]) for _ in range(random.randrange(3))]
        return [[key, value(of["value"])] for key in few[of["key"]][: random.randrange(3)]]

    return [value(of, required=True) | {"id": each} for each in ids]


def filters(random, of, count):
    found = []
    for leaf in random.choices(list(leaves(of)), k=count):
        operations = [
            "EQ",
            "EQ",
            "NOT_EQ",
            "LT",
            "LT",
            "LT_EQ",
            "GT",
            "GT_EQ",
            "IN",
            "NOT_IN",
            "IS_NULL",
            "NOT_NULL",
        ]
        operations += {"string": ["STARTS_WITH", "NOT_STARTS_WITH"]}.get(leaf.type, [])
        operations += ["IS_NAN", "NOT_NAN"] if leaf.type in ("float", "double") else []
        operation = random.choice(operations)
        found.append({"column": leaf.name, "op": operation})
        if not operation.endswith(("NULL", "NAN")):
            is_set = operation.endswith("IN") and not leaf.type.endswith("_ns")
            found[-1]["values"] = random.sample(
                [e for e in EDGES[leaf.type] if e != "NaN"], 2 if is_set else 1
            )
            if operation.endswith("IN") and not is_set:
                found[-1]["op"] = "EQ"
    return found


def to_arrow(of, batch):
    kind = _arrow_type(of)
    return pa.Table.from_pylist([_to_python(of, row) for row in batch], pa.schema(kind))


def _arrow_type(of):
    if isinstance(of, str):
        digits = plain(of).removeprefix("decimal(").removesuffix(")").split(",")
        return _ARROW.get(of) or pa.decimal128(*map(int, digits))
    if of["type"] == "struct":
        return pa.struct(pa.field(e["name"], _arrow_type(e["type"]), not e["required"]) for e in of["fields"])
    if of["type"] == "list":
        return pa.list_(_arrow_type(of["element"]))
    return pa.map_(_arrow_type(of["key"]), _arrow_type(of["value"]))


def _to_python(of, value):
    if value is None:
        return None
    if isinstance(of, str):
        return comparable(of, value)
    if of["type"] == "struct":
        return {field["name"]: _to_python(field["type"], value[field["name"]]) for field in of["fields"]}
    if of["type"] == "list":
        return [_to_python(of["element"], each) for each in value]
    return [(_to_python(of["key"], key), _to_python(of["value"], item)) for key, item in value]


def comparable(of, value):
    if of in ("float", "double"):
        return float(value)
    if of.startswith("decimal"):
        return Decimal(value)
    return bytes.fromhex(value) if of.startswith(("uuid", "fixed", "binary")) else value


def in_a_contract(of, value):
    """Returns the value as it is written in a contract, or None if it cannot be."""
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    if of == "date" or of in ("timestamp", "timestamptz"):
        microseconds = value * DAY if of == "date" else value
        if microseconds >= 3_000_000 * DAY:
            return None
        moment = epoch + timedelta(microseconds=microseconds)
        return moment.date().isoformat() if of == "date" else f"'{moment.isoformat()}'"
    if of == "time":
        return f"'{(epoch + timedelta(microseconds=value)).time()}'"
    if of == "float" and value == "0.10000000149011612":
        return "0.1"
    is_number = of.startswith(("int", "long", "float", "double", "decimal"))
    return str(value) if is_number and value not in ("NaN", "Infinity", "-Infinity") else None
