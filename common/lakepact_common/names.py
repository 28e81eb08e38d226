"""Formats, parses and compares the names of tables and columns."""

import re
import unicodedata
from collections.abc import Iterable

Identifier = tuple[str, ...]

_PART = re.compile(r'(?:"((?:[^"]|"")+)"|`([^`]+)`|([^."`][^.]*))(\.|\Z)')
# An emoji, with the tag characters that spell a regional flag (Unicode TS #51, section 1.4.5).
_EMOJI = re.compile("\U0001f3f4[\U000e0020-\U000e007e]{1,32}\U000e007f|[\U0001f300-\U0001faff]")
# A zero-width joiner or non-joiner beside a character that it can affect. Amid ASCII, it would only hide.
_JOINABLE = "[^\x00-\x7f\u200c\u200d]"
_JOINED = re.compile(f"(?<={_JOINABLE})[\u200c\u200d]|[\u200c\u200d](?={_JOINABLE})")


def format_name(parts: Iterable[str]) -> str:
    """Joins the parts with dots. A part that would otherwise parse differently is quoted as in SQL."""
    return ".".join(
        '"' + part.replace('"', '""') + '"' if "." in part or part.startswith(('"', "`")) else part
        for part in parts
    )


def parse_name(name: str) -> Identifier:
    """Reverses `format_name`. Backticks are accepted as quotes too."""
    parts: list[str] = []
    position = 0
    while match := _PART.match(name, position):
        quoted, backticked, bare, dot = match.groups()
        parts.append(quoted.replace('""', '"') if quoted else backticked or bare)
        if not dot:
            return tuple(parts)
        position = match.end()
    raise ValueError(f'{name!r} is not a dotted name such as sales.orders or sales."orders.v2"')


def fold_case(name: str) -> str:
    """Returns Unicode's canonical caseless form. Two names are the same if these forms are equal."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def fold_path(path: Iterable[str]) -> Identifier:
    return tuple(fold_case(part) for part in path)


def overlap(one: Identifier, other: Identifier) -> bool:
    """Returns True if two paths name the same column, or one is nested in the other."""
    return all(fold_case(a) == fold_case(b) for a, b in zip(one, other, strict=False))


def in_region(actual: str | None, required: str) -> bool:
    """Matches a region by its leading parts, so that `eu-west-1` is in `eu`."""
    return f"{fold_case(actual or '')}-".startswith(f"{fold_case(required)}-")


def is_readable(name: str) -> bool:
    """Returns True if a name has no line break, control character or character that reorders the text around it.

    Unlike `str.isprintable`, it accepts joined emoji, flags, the joiners of Persian and the Indic scripts, and
    emoji that are newer than this Python's Unicode tables.
    """
    return name.isprintable() or _EMOJI.sub("", _JOINED.sub("", name)).isprintable()


def escape_unreadable(text: str) -> str:
    """Replaces each character that `is_readable` objects to, except a line feed, with its escape sequence."""
    if text.isprintable():
        return text
    kept = {
        position
        for pattern in (_EMOJI, _JOINED)
        for match in pattern.finditer(text)
        for position in range(*match.span())
    }
    return "".join(
        char if char.isprintable() or char == "\n" or position in kept else ascii(char)[1:-1]
        for position, char in enumerate(text)
    )


def quote(name: str) -> str:
    """Quotes a name for a message as `repr` does, but leaves joiners intact."""
    if name.isprintable() or not is_readable(name):
        return repr(name)
    return f"'{name}'"
