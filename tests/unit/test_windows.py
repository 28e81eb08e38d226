"""The source keeps to what Windows offers. The tests of its paths are in `iceberg/io/test_locations.py`."""

import re
import subprocess
import sys

import pytest

from tests.support.services import ROOT

PACKAGES = ("app", "catalog", "client", "common", "contracts", "events", "iceberg", "workers")
# Only `serve --processes` uses these, and it refuses to start on Windows.
POSIX_ONLY = {"app/lakepact_app/processes.py", "common/lakepact_common/db/process_lock.py"}


def files_with(pattern):
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    return {
        file.relative_to(ROOT).as_posix() for file in files if re.search(pattern, file.read_text("utf-8"))
    }


def test_one_module_converts_between_paths_and_locations():
    assert files_with(r"""f["']file:/+\{|removeprefix\(["']file:/""") == {
        "iceberg/lakepact_iceberg/io/locations.py"
    }


def test_one_module_gives_the_event_loop_signal_handlers():
    assert files_with("add_signal_handler") - POSIX_ONLY == {"app/lakepact_app/event_loop.py"}


@pytest.mark.slow
def test_the_source_uses_no_name_that_the_standard_library_lacks_on_windows():
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--platform=win32", "--cache-dir=.mypy_cache/win32"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert set(re.findall(r"^(\S+?):\d+: error", result.stdout, re.MULTILINE)) == POSIX_ONLY, result.stdout
