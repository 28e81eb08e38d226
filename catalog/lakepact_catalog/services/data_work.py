"""Limits the requests that read or rewrite a table's data while their caller waits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lakepact_common.errors import BadRequestError, RateLimitedError
from lakepact_iceberg.io.budget import Budget, InconclusiveError, UnreadableFileError
from lakepact_iceberg.io.stores import MissingFileError

MAX_BYTES = 16 << 30
MAX_SECONDS = 240  # the client waits for five minutes
MAX_AT_ONCE = 4

_slots = threading.Semaphore(MAX_AT_ONCE)


@contextmanager
def data_work(failure: str) -> Iterator[Budget]:
    """`failure` starts the message if the files cannot be read."""
    if not _slots.acquire(timeout=5):
        raise RateLimitedError(
            f"{MAX_AT_ONCE} checks, publishes, replays or drafts are running. Try again in a moment.", 10
        )
    try:
        yield Budget(MAX_BYTES, MAX_SECONDS)
    except MissingFileError as error:
        raise BadRequestError(f"{failure}, because {error} does not exist") from None
    except (InconclusiveError, UnreadableFileError) as error:
        raise BadRequestError(f"{failure}, because {error}") from None
    finally:
        _slots.release()
