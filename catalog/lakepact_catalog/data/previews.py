"""What does a user's query give, on a local copy of one table, in a process that can reach nothing else?"""

import tempfile
import threading
from pathlib import Path as FilePath

from lakepact_catalog.data import queries
from lakepact_catalog.data.evidence import Evidence
from lakepact_catalog.data.results import Budget, Caps, Undecided, Unreadable
from lakepact_catalog.errors import Invalid, TooMany
from lakepact_catalog.storage.stores import NoSuchFile
from lakepact_contracts.names import Path
from lakepact_contracts.tables import Json

ROWS_SHOWN, ROWS_READ = 200, 1_000_000
CAPS = Caps(seconds=10, memory_bytes=256 << 20)
_TURNS = threading.Semaphore(2)


def budget() -> Budget:
    return Budget(1 << 30, 10)


def run(evidence: Evidence, name: Path, sql: str) -> Json:
    if not _TURNS.acquire(blocking=False):
        raise TooMany("Two previews are running on this server. Try again in a moment.", 2)
    try:
        with tempfile.TemporaryDirectory(prefix="lakepact-preview-") as folder:
            file, read, sample = FilePath(folder, "table.parquet"), 0, None
            copy = queries.export(evidence, None, file)
            try:
                for read in copy:
                    if read >= ROWS_READ:
                        sample = read
                        break
            except Undecided:
                if not read:
                    raise
                sample = read
            finally:
                copy.close()
            (answer,) = queries.ask(file, name, "t", [sql], CAPS, ROWS_SHOWN)
    except (Undecided, Unreadable, NoSuchFile) as error:
        told = f"{error} does not exist" if isinstance(error, NoSuchFile) else error
        raise Invalid(f"The table cannot be previewed, because {told}") from None
    finally:
        _TURNS.release()
    if isinstance(answer, str):
        raise Invalid(f"The query gave no result: {answer}")
    return {**answer, "sample": sample}
