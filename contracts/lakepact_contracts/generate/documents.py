"""Builds the parts that every generated contract has, and writes it as YAML."""

import hashlib
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML

from lakepact_common import addresses
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, format_name

_MAX_ID_LENGTH = 200
_PLAIN_PART = re.compile(r"[a-z0-9_][a-z0-9_-]*")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d")
_LOGICAL_TYPES = {
    "boolean": "boolean",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "decimal": "number",
    "date": "date",
    "time": "time",
    "string": "string",
    "uuid": "string",
    "struct": "object",
    "variant": "object",
    "list": "array",
    "map": "map",
}


@dataclass(frozen=True, slots=True)
class ContractOwner:
    """Who answers for a contract, and where its alerts go. Either may be empty."""

    owner: str = ""
    notify: str = ""


def logical_type(iceberg_type: str) -> str | None:
    family = iceberg_type.partition("(")[0]
    return "timestamp" if family.startswith("timestamp") else _LOGICAL_TYPES.get(family)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def contract_id(name: Identifier) -> str:
    """Returns the table's name, or a form of it that is valid as an id."""
    text = format_name(name)
    if len(text) <= _MAX_ID_LENGTH and text.isprintable() and text == text.strip():
        return text
    printable = "".join(filter(str.isprintable, text)).strip()
    return f"{printable[:_MAX_ID_LENGTH]}~{digest(fold_case(text))}"


def file_name(name: Identifier) -> str:
    """Returns a name that is safe on every file system. It depends on no other table, so it never changes."""
    parts = list(map(fold_case, name))
    stem = ".".join(parts)
    is_plain = all(map(_PLAIN_PART.fullmatch, parts)) and not _WINDOWS_DEVICE.fullmatch(parts[0])
    if not is_plain or len(stem) > _MAX_ID_LENGTH:
        readable = re.sub(r"[^a-z0-9]+", "_", stem)[:100]
        stem = f"{readable}+{digest(format_name(parts))}"
    return f"{stem}.odcs.yaml"


def new_document(name: Identifier, schema_object: Json, ownership: ContractOwner, has_map: bool) -> Json:
    """It uses ODCS v3.2 only for a map, which earlier versions cannot describe."""
    support = _support_channel(ownership.notify)
    return {
        "apiVersion": "v3.2.0" if has_map else "v3.1.0",
        "kind": "DataContract",
        "id": contract_id(name),
        "name": name[-1],
        "version": "1.0.0",
        "status": "draft",
        **({"team": {"name": ownership.owner}} if ownership.owner else {}),
        **({"support": [support]} if support else {}),
        "schema": [{"name": name[-1], "physicalName": _physical_name(name), **schema_object}],
        "slaProperties": [{"property": "noticePeriod", "value": 7, "unit": "d"}],
    }


def to_yaml(document: Json, comments: Iterable[str] = ()) -> str:
    # Quoted as YAML 1.1 requires, so that older parsers also read a column named `no` as text.
    writer = YAML()
    writer.version = (1, 1)
    writer.width = 4096
    writer.indent(mapping=2, sequence=4, offset=2)
    out = io.StringIO()
    writer.dump(document, out)
    header = "".join(f"# {_one_line(comment)}\n" for comment in comments)
    return header + out.getvalue().partition("---\n")[2]


def without_empty(entry: Json) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _physical_name(name: Identifier) -> str:
    """The parser trims the dotted name, so a part with a space at either end is quoted."""
    return ".".join(
        format_name([part]) if part == part.strip() else '"' + part.replace('"', '""') + '"' for part in name
    )


def _support_channel(notify: str) -> Json | None:
    address = addresses.parse(notify)
    if address is None:
        return None
    url = f"mailto:{address.target}" if address.kind == "email" else address.target
    return {"channel": "alerts", "tool": address.kind, "url": url}
