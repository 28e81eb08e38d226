"""Recognizes the temporary branches on which another engine rewrites files for a compaction.

Such a branch holds rows that `main` has already, in files that nobody has verified.
"""

import re

from lakepact_common.json_types import Json

PREFIX = "lakepact-compaction-"  # then the id of its first snapshot
SUMMARY_KEY = "lakepact.staging"  # the first snapshot has it

_NAME = re.compile(PREFIX + "[0-9]{1,19}")


def is_staging(branch: str | None) -> bool:
    return _NAME.fullmatch(branch or "") is not None


def starts_one(snapshot: Json) -> bool:
    return SUMMARY_KEY in (snapshot.get("summary") or {})
