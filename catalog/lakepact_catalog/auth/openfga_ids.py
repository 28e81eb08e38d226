"""Writes subjects and securables as OpenFGA's ids, within its limits on their length.

A name is percent-encoded. If that is too long, as it soon is outside the Latin alphabet, only the characters that
OpenFGA reserves are encoded. `unquote` reads both forms, so no two names share an id.
"""

import re
from collections.abc import Callable
from urllib.parse import quote

from lakepact_catalog.model.privileges import Securable
from lakepact_common.errors import BadRequestError

MAX_OBJECT_CHARACTERS = 256
MAX_USER_BYTES = 512
_RESERVED = re.compile(r"[\s%#:*]")


def object_id(target: Securable) -> str:
    return _encode(target.kind, target.id, fits_object)


def user_id(subject: str) -> str:
    """Returns the id of a user or a client, or the set of a group's or a role's members."""
    kind, _, name = subject.partition(":")
    if kind == "role":
        return f"{_encode(kind, name, fits_object)}#member"
    suffix = "#member" if kind == "group" else ""
    return _encode(kind, name, lambda text: fits_user(text + suffix)) + suffix


def fits_object(text: str) -> bool:
    return len(text) <= MAX_OBJECT_CHARACTERS


def fits_user(text: str) -> bool:
    return len(text.encode()) <= MAX_USER_BYTES


def is_storable(subject: str) -> bool:
    text = user_id(subject)
    return fits_user(text) and not is_oversized_role(text)


def is_oversized_role(user: str) -> bool:
    """Such a role cannot be the object of a membership, so it has no members."""
    return user.startswith("role:") and not fits_object(user.removesuffix("#member"))


def require_storable(subject: str) -> None:
    if not is_storable(subject):
        kind, _, name = subject.partition(":")
        raise BadRequestError(
            f"The name of the {kind} {name[:40]}… is too long for OpenFGA, which takes "
            f"{MAX_USER_BYTES} bytes, and {MAX_OBJECT_CHARACTERS} characters for a role"
        )


def _encode(kind: str, name: str, fits: Callable[[str], bool]) -> str:
    encoded = f"{kind}:{quote(name, safe='@/')}"
    if fits(encoded):
        return encoded
    return f"{kind}:{_RESERVED.sub(lambda match: quote(match[0]), name)}"
