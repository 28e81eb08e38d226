"""Creates a file so that nobody ever sees a part of it."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def create_atomically(file: Path) -> Iterator[BinaryIO]:
    """Yields a stream whose content becomes `file` when the block ends. Raises FileExistsError if the file exists then."""
    descriptor, name = tempfile.mkstemp(dir=file.parent)  # only its owner can read it
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        if sys.platform == "win32":
            draft.rename(file)  # there it never replaces a file, and works on volumes without hard links
        else:
            os.link(draft, file)
    finally:
        draft.unlink(missing_ok=True)
