"""Lakepact's Python API. Each name is imported on first use, so that the CLI starts fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lakepact.assets import Asset, asset
    from lakepact.client import Client
    from lakepact.consumer import SubscriptionError
    from lakepact.errors import LakepactError, Unreachable
    from lakepact.runs import Run, run
    from lakepact.subscriptions import subscribe, subscribe_blocking
    from lakepact.table_changes import TableChange, changes
    from lakepact_events.types import Event

__all__ = [
    "Asset",
    "Client",
    "Event",
    "LakepactError",
    "Run",
    "SubscriptionError",
    "TableChange",
    "Unreachable",
    "asset",
    "changes",
    "run",
    "subscribe",
    "subscribe_blocking",
]

_EXPORTS_BY_MODULE = {
    "lakepact.assets": ("Asset", "asset"),
    "lakepact.client": ("Client",),
    "lakepact.consumer": ("SubscriptionError",),
    "lakepact.errors": ("LakepactError", "Unreachable"),
    "lakepact.runs": ("Run", "run"),
    "lakepact.subscriptions": ("subscribe", "subscribe_blocking"),
    "lakepact.table_changes": ("TableChange", "changes"),
    "lakepact_events.types": ("Event",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'lakepact' has no attribute {name!r}")
