"""Runs the event loop of a server or a worker in the same way on every platform."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any


def run(main: Coroutine[Any, Any, None]) -> None:
    """Uses a selector loop. Windows' default loop cannot watch the sockets of PostgreSQL's driver."""
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(main)


def on_stop_signal(stop: Callable[[], object]) -> None:
    """Calls `stop` in the running loop when the process is asked to end."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        if sys.platform == "win32":  # its loops take no signal handlers
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
        else:
            loop.add_signal_handler(number, stop)
