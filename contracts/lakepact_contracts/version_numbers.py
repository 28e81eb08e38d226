"""Reads and compares the version numbers of contracts."""

import re
from typing import Literal

Bump = Literal["major", "minor", "patch", "none"]

_BUMPS: tuple[Bump, ...] = ("major", "minor", "patch", "none")
_VERSION = re.compile(r"v?(\d{1,18})(?:\.(\d{1,18}))?(?:\.(\d{1,18}))?(?:[-+].*)?")


def version_problem(old: str, new: str, needed: Bump) -> str | None:
    """Explains why the new version number understates the change by Semantic Versioning, or returns None."""
    old_match, new_match = _VERSION.fullmatch(old), _VERSION.fullmatch(new)
    if not old_match or not new_match:
        return (
            f"the contract changes, but its version stays {old}" if old == new and needed != "none" else None
        )
    old_parts, new_parts = ([int(part) for part in match.groups("0")] for match in (old_match, new_match))
    if new_parts < old_parts:
        return f"the version goes back from {old} to {new}"
    bumped_index = next((index for index in range(3) if new_parts[index] != old_parts[index]), 3)
    needed_index = _BUMPS.index(needed)
    if old_parts[0] == 0 and needed == "major":  # before 1.0.0, a minor version may have breaking changes
        needed_index = 1
    if bumped_index <= needed_index:
        return None
    suggested = ".".join(map(str, [*old_parts[:needed_index], old_parts[needed_index] + 1, 0, 0][:3]))
    return f"this is a {needed} change, so {old} should become {suggested}, not {new}"


def major_version(version: str) -> int | None:
    match = _VERSION.fullmatch(version)
    return int(match[1]) if match else None


def is_same_version(version: str, other: str) -> bool:
    """`2.0`, `v2.0.0` and `2.0.0` are one version, and `2.0.0-rc1` is another."""
    match, other_match = _VERSION.fullmatch(version), _VERSION.fullmatch(other)
    if not match or not other_match:
        return version == other
    suffix, other_suffix = (item.string[item.end(item.lastindex or 0) :] for item in (match, other_match))
    return suffix == other_suffix and not is_later(version, other) and not is_later(other, version)


def is_later(version: str, other: str) -> bool:
    """Returns False if either is not a version number."""
    match, other_match = _VERSION.fullmatch(version), _VERSION.fullmatch(other)
    if not match or not other_match:
        return False
    return list(map(int, match.groups("0"))) > list(map(int, other_match.groups("0")))
