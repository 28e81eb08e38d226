"""Selects events by table name and event type."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Any

from lakepact_common.names import fold_case

MAX_PATTERNS = 1000
MAX_PATTERN_LENGTH = 1000


class Filter:
    """In a pattern, `*` matches any text, including dots. Case is ignored. With no patterns, everything matches."""

    def __init__(self, tables: Iterable[str] = (), types: Iterable[str] = (), warehouse: str = "") -> None:
        """An event about the whole server, such as a new client, matches every `warehouse`."""
        self._warehouse = fold_case(warehouse)
        self._tables = _compile(tables)
        self._types = _compile(map(full_type, types))

    @property
    def passes_all(self) -> bool:
        return self._tables is None and self._types is None and not self._warehouse

    def matches(self, event: dict[str, Any]) -> bool:
        if self._types and not self._types.match(event["type"]):
            return False
        data = event["data"]
        if self._warehouse and fold_case(data.get("warehouse") or "") not in ("", self._warehouse):
            return False
        inputs = (pin["table"] for pin in data.get("inputs") or ())
        names = filter(None, (event["subject"], data.get("renamed_to"), *inputs))
        return not self._tables or any(map(self.matches_table, names))

    def matches_table(self, name: str) -> bool:
        return self._tables is None or self._tables.match(fold_case(name)) is not None


def full_type(pattern: str) -> str:
    """Expands a short type such as `table.updated` to `lakepact.table.updated`."""
    return pattern if pattern.lower().startswith(("lakepact.", "*")) else f"lakepact.{pattern}"


def _compile(patterns: Iterable[str]) -> re.Pattern[str] | None:
    patterns = list(patterns)
    if len(patterns) > MAX_PATTERNS or any(len(pattern) > MAX_PATTERN_LENGTH for pattern in patterns):
        raise ValueError(f"a filter takes at most {MAX_PATTERNS} patterns of {MAX_PATTERN_LENGTH} characters")
    escaped = (re.sub(r"[\[?]", r"[\g<0>]", fold_case(pattern)) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, escaped))) if patterns else None


GROUP_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
