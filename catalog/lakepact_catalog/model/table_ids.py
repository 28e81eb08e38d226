"""The ids of tables that the catalog derives from another: its quarantine, and its versions from before a rebuild.

Such an id starts with that of its source. Any check of privileges, policies or tags can therefore follow it to the
source without a query, even for an event about a table that is gone.
"""

import re
import secrets
from typing import Literal

from lakepact_common.names import Identifier

Derivation = Literal["quarantine", "old"]

SOURCE_LENGTH = 36  # any other id is a UUID
# A quarantine has the field ids of the table whose UUID is in this property.
SOURCE_UUID_PROPERTY = "lakepact.quarantine.source-uuid"
_OLD_VERSION_NAME = re.compile(r"__old_([0-9a-f]{12})\Z")


def derive(source_id: str, derivation: Derivation) -> str:
    return f"{prefix(source_id, derivation)}{secrets.token_hex(6)}"


def prefix(source_id: str, derivation: Derivation) -> str:
    return f"{source_id}.{derivation}."


def source_of(table_id: str) -> str | None:
    source_id, dot, _ = table_id.partition(".")
    return source_id if dot else None


def lineage(table_id: str) -> list[str]:
    """Returns the id, and then each that it is derived from. A recovered old version can be a source in turn."""
    parts = table_id.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -2)]


def is_old_version(table_id: str) -> bool:
    return table_id.split(".")[-2:-1] == ["old"]


def is_quarantine(table_id: str) -> bool:
    return table_id.split(".")[-2:-1] == ["quarantine"]


def suffix(table_id: str) -> str:
    """Returns the random part of a derived id."""
    return table_id.rpartition(".")[2]


def old_version_name(name: Identifier, table_id: str) -> Identifier:
    """Returns the name under which a dropped old version can still be read."""
    return (*name[:-1], f"{name[-1]}__old_{suffix(table_id)}")


def suffix_in_name(name: Identifier) -> str | None:
    """Reverses `old_version_name`."""
    match = _OLD_VERSION_NAME.search(name[-1])
    return match[1] if match else None
