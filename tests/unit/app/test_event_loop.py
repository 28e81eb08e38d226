"""Tests stopping the event loop with a signal."""

import asyncio
import signal
from types import SimpleNamespace

import pytest

from lakepact_app import event_loop


@pytest.mark.parametrize("platform", ["linux", "win32"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_loop(platform, number, monkeypatch):
    monkeypatch.setattr(event_loop, "sys", SimpleNamespace(platform=platform))
    if platform == "win32":
        monkeypatch.delattr(asyncio.SelectorEventLoop, "add_signal_handler")
    stop = asyncio.Event()

    async def main():
        event_loop.on_stop_signal(stop.set)
        signal.raise_signal(number)
        await asyncio.wait_for(stop.wait(), 5)

    # A handler that does nothing, so that a failure does not end pytest.
    before = {each: signal.signal(each, lambda *_: None) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        event_loop.run(main())
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    assert stop.is_set()
