"""Loads untrusted YAML into nodes that carry their line numbers.

Documents are built from the parser's events. That lets limits stop a hostile file before it is expanded,
and keeps each scalar's spelling: `version: 1.10` stays "1.10", and `no` and dates stay text (YAML 1.2).
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 500_000  # with aliases expanded, as is MAX_CHARACTERS
MAX_CHARACTERS = 4 * MAX_BYTES

# `${NAME}` stands for an environment variable, and `$${NAME}` for itself.
VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")

Scalar = str | int | float | bool | None

_INTEGER = re.compile(r"[-+]?[0-9]{1,38}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_KEYWORDS: dict[str, bool | None] = {"true": True, "false": False, "null": None, "~": None, "": None}


class DocumentError(ValueError):
    """An error in a user's file, with its line number."""

    def __init__(self, line: int, message: str, suggestion: str = "") -> None:
        super().__init__(message)
        self.line, self.message, self.suggestion = line, message, suggestion


def normalize_key(word: str) -> str:
    """Returns the form in which `logicalType`, `LogicalType` and `logical_type` are equal."""
    return word.casefold().replace("_", "").replace("-", "").replace(" ", "")


@dataclass(slots=True)
class Node:
    """A value and its line number. It is falsy if the value is absent or null."""

    value: dict[str, Node] | list[Node] | Scalar
    line: int
    key: str = "the document"
    spelling: str | None = None
    _folded: dict[str, Node] | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Node:
        if self._folded is None:
            self._folded = {}
            for name, node in self.mapping().items():
                if self._folded.setdefault(normalize_key(name), node) is not node:
                    raise DocumentError(node.line, f"{name!r} is given twice, in two spellings", "Keep one.")
        return self._folded.get(normalize_key(key), Node(None, self.line, key))

    def mapping(self) -> dict[str, Node]:
        if isinstance(self.value, dict):
            return self.value
        if self.value is None:
            return {}
        raise self.error("must be a mapping", "Write `key: value` lines, indented beneath it.")

    def items(self) -> list[Node]:
        if isinstance(self.value, list):
            return self.value
        if self.value is None:
            return []
        raise self.error("must be a list", "Start each entry with `- `.")

    def scalar(self) -> Scalar:
        if isinstance(self.value, dict | list):
            raise self.error("must be a single value, not a list or mapping")
        return self.value

    def text(self) -> str:
        if self.scalar() is None:
            return ""
        return self.spelling if self.spelling is not None else str(self.value)

    def word(self) -> str:
        return self.text().strip()

    def flag(self) -> bool:
        word = self.word().lower()
        if word in ("true", "yes", "y", "on", "1"):
            return True
        if word in ("false", "no", "n", "off", "0", ""):
            return False
        raise self.error(f"must be true or false, not {self.text()!r}")

    def number(self) -> int | float:
        number = _resolve(self.word().replace("_", ""))
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise self.error(f"must be a number, not {self.text()!r}", "Write it like 1000 or 0.5.")
        return number

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def variables(self) -> Iterator[tuple[str, int]]:
        """Yields the name and line of each `${NAME}` in the values."""
        if isinstance(self.value, dict | list):
            for child in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from child.variables()
        else:
            yield from ((match[2], self.line) for match in VARIABLE.finditer(self.text()) if not match[1])

    def line_of(self, path: Iterator[str | int]) -> int:
        """Returns the line of the deepest value that exists along a path."""
        node = self
        for step in path:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
        return node.line

    def error(self, problem: str, suggestion: str = "") -> DocumentError:
        return DocumentError(self.line, f"{self.key} {problem}", suggestion)


def decode(content: bytes) -> str:
    """Decodes UTF-8, or UTF-16 with a byte-order mark. YAML 1.2 (section 5.2) requires a reader to accept both."""
    _check_size(len(content))
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DocumentError(line, "the file is not UTF-8 text", "Save it as UTF-8.") from None


@dataclass(slots=True)
class Size:
    """How much has been loaded, with aliases expanded."""

    values: int = 0
    characters: int = 0


def load(text: str, total: Size | None = None) -> list[Node]:
    """Returns every non-empty document in the text. The YAML parser skips a leading byte-order mark.

    The text's size is added to `total`, so that a caller can limit the size of many files together.
    """
    _check_size(len(text))
    if control_character := re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]", text):
        line = text.count("\n", 0, control_character.start()) + 1
        raise DocumentError(
            line, f"control character {control_character[0]!a} is not allowed in YAML", "Remove it."
        )
    builder = _Builder(YAML(typ="safe").parse(text))
    try:
        return [node for node in builder.documents() if node]
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DocumentError(line, f"not valid YAML: {error.problem}", _hint(text, line)) from None
    except YAMLError as error:
        raise DocumentError(1, f"not valid YAML: {error}") from None
    finally:
        if total is not None:
            builder.add_size_to(total)


def _hint(text: str, line: int) -> str:
    source = "".join(text.split("\n")[line - 1 : line])
    if source.lstrip().startswith("```"):
        return "Remove the Markdown fence around the file."
    if "\xa0" in "".join(text.split("\n")[max(0, line - 2) : line]):
        return "This line or the one before has a no-break space. Use ordinary spaces."
    if "\t" in source:
        return "Indent with ordinary spaces, not tabs."
    return "Check the indentation, quotes and brackets on this line and the one before."


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise DocumentError(1, f"the file is larger than {MAX_BYTES >> 20} MiB", "Split it.")


def _resolve(spelling: str) -> Scalar:
    if spelling.lower() in _KEYWORDS:
        return _KEYWORDS[spelling.lower()]
    if _INTEGER.fullmatch(spelling):
        return int(spelling)
    if len(spelling) < 64 and _FLOAT.fullmatch(spelling):
        return float(spelling)
    return spelling


@dataclass(frozen=True, slots=True)
class _Anchor:
    node: Node
    values: int
    characters: int
    height: int


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self._stream = stream
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                yield self._node(next(self._stream), "the document", 0)

    def add_size_to(self, total: Size) -> None:
        total.values += self._values
        total.characters += self._characters

    def _node(self, event: Any, key: str, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            anchor = self._anchors.get(event.anchor)
            if anchor is None:
                raise DocumentError(line, f"alias *{event.anchor} has no complete anchor before it")
            self._count_towards_limits(line, anchor.values, anchor.characters, depth + anchor.height)
            return Node(anchor.node.value, line, key, anchor.node.spelling)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count_towards_limits(line, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, events.MappingStartEvent):
            node = Node(self._mapping(depth + 1), line, key)
        elif isinstance(event, events.SequenceStartEvent):
            label = f"an entry of {key}"
            node = Node([self._node(item, label, depth + 1) for item in self._until_end()], line, key)
        else:
            if "\x00" in event.value:
                raise DocumentError(line, "the NUL character is not allowed", "Remove it.")
            plain = not event.style and not str(event.tag).endswith(":str")
            node = Node(_resolve(event.value) if plain else event.value, line, key, event.value)
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = _Anchor(node, *size)
        self._deepest = max(self._deepest, deepest)
        return node

    def _mapping(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for event in self._until_end():
            name = self._node(event, "a key", depth)
            key = name.text()
            if key in entries:
                raise DocumentError(
                    name.line, f"duplicate key {key!r}, first given on line {entries[key].line}", "Keep one."
                )
            entries[key] = self._node(next(self._stream), key, depth)
            entries[key].line = name.line
        merge = entries.pop("<<", Node([], 0))
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            entries = source.mapping() | entries
        return entries

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event

    def _count_towards_limits(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise DocumentError(line, f"the document is nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB"
            raise DocumentError(line, f"the document holds more than {limit} with its aliases expanded")
