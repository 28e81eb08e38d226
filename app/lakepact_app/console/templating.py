"""The Jinja environment of the console, and its filters."""

import json
import math
import time
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def format_span(seconds: float) -> str:
    """Formats a duration in its two largest units."""
    remaining = int(abs(seconds))
    parts: list[tuple[int, str]] = []
    for size, unit in _UNITS:
        if remaining >= size or parts:
            count, remaining = divmod(remaining, size)
            parts.append((count, unit))
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count) or "0 s"


def _format_time(moment: datetime | str) -> str:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return time.strftime("%Y-%m-%d %H:%M UTC", moment.utctimetuple())


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _percent(share: float) -> str:
    """Rounds down, so that a promise that was ever breached never shows as kept for 100% of the time."""
    return f"{math.floor(share * 1000) / 10:g}%"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


TEMPLATES = Environment(
    loader=PackageLoader("lakepact_app.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "span": format_span,
    "stamp": _format_time,
    "number": "{:,}".format,
    "counted": _counted,
    "percent": _percent,
    "as_text": _as_text,
    "zipped": lambda first, second: list(zip(first, second, strict=True)),
}
