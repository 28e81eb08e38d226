"""Validates the names of namespaces and tables, and turns them into case-insensitive lookup keys."""

import re

from lakepact_common.errors import BadRequestError
from lakepact_common.names import Identifier, fold_case

SEPARATOR = "\x1f"
SYSTEM_NAMESPACE = "system"  # the namespace of the catalog's own tables
MAX_LEVELS = 32
MAX_BYTES = 1000  # of a whole name, so that it fits in an index

_CONTROL = re.compile("[\x00-\x1f\x7f]")


def key(name: Identifier) -> str:
    """Validates a name and returns its lookup key. Every name passes through here."""
    if not name or not all(name):
        raise BadRequestError(f"A name cannot be empty or have an empty part: {list(name)!r:.200}")
    if len(name) > MAX_LEVELS + 1:
        raise BadRequestError(f"Namespaces nest at most {MAX_LEVELS} levels deep")
    if _CONTROL.search("".join(name)):
        raise BadRequestError(f"A name cannot contain control characters: {list(name)!r:.200}")
    folded = fold_case(SEPARATOR.join(name))
    if len(folded.encode()) > MAX_BYTES:
        raise BadRequestError(f"A name, with its namespace, is at most {MAX_BYTES} bytes long")
    return folded


def is_valid(name: Identifier) -> bool:
    try:
        key(name)
    except BadRequestError:
        return False
    return True


def is_system(name: Identifier) -> bool:
    return bool(name) and fold_case(name[0]) == SYSTEM_NAMESPACE


def plain(name: Identifier) -> str:
    """Joins a name with dots and no quoting, as Iceberg's error messages do. Clients match on those messages."""
    return ".".join(name)
