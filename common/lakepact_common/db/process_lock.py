"""A lock that the threads of several processes share. The kernel releases it if its holder dies."""

import fcntl
import threading
from pathlib import Path


class ProcessLock:
    def __init__(self, file: Path) -> None:
        self._threads = threading.Lock()
        self._file = file.open("ab")
        # Whoever is next in line holds this file, so that a busy process cannot take the lock again and again.
        self._turnstile = file.with_suffix(".next").open("ab")

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            fcntl.flock(self._turnstile, fcntl.LOCK_EX)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX)
            finally:
                fcntl.flock(self._turnstile, fcntl.LOCK_UN)
        except BaseException:
            self._threads.release()
            raise

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)
        self._threads.release()
