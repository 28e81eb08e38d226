"""A pytest plugin that fails a test during which the server waits for something while it holds a connection.

A thread that takes a second connection can deadlock the pool. A call to OpenFGA, Vault or storage inside a write
transaction holds its locks, and on SQLite every other writer, for as long as that service takes. The guard sees the
servers that run in the test's own process.
"""

import asyncio
import sys
import threading
import traceback
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import pytest
from sqlalchemy import Pool, event

from lakepact_catalog.auth.openfga import OpenFgaClient
from lakepact_common.db.engine import Database
from lakepact_common.vault import Vault
from lakepact_iceberg.io.hdfs import HdfsStore
from lakepact_iceberg.io.local import LocalStore
from lakepact_iceberg.io.object_store import ObjectStore

_STORE_CALLS = ("read", "open", "write", "upload", "prepare", "has_lost", "delete", "clear", "list")

problems = {}  # the stack of each, by its description
_holders = {}  # the thread that holds each pooled connection
_local = threading.local()


def _callers():
    """Returns the names of the product's functions that are running on this thread, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [
        f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {frame.f_code.co_qualname}"
        for frame in frames
        if frame.f_globals.get("__name__", "").startswith("lakepact_")
    ]


def _report(what):
    if callers := _callers():
        problems[f"{what}:\n    " + "\n    ".join(callers)] = None


def _on_checkout(_, record, __):
    thread = threading.current_thread()
    _holders.pop(record, None)  # a pool that replaces a dead connection checks the same record out again
    if thread in list(_holders.values()):
        _report("A thread took a second database connection")
    _holders[record] = thread


def _on_release(_, record):
    _holders.pop(record, None)


def _tracked(write):
    @contextmanager
    def tracked(self, *arguments, **keywords):
        with write(self, *arguments, **keywords) as connection:
            _local.is_writing = True
            try:
                yield connection
            finally:
                _local.is_writing = False

    return tracked


def _forbid_in_transaction(owner, name, service):
    method = getattr(owner, name)

    @wraps(method)
    def guarded(*arguments, **keywords):
        if getattr(_local, "is_writing", False):
            _report(f"{service} was called inside a write transaction")
        if service == "Vault" and asyncio._get_running_loop():
            _report("Vault was called on the event loop")
        return method(*arguments, **keywords)

    setattr(owner, name, guarded)


def pytest_configure():
    event.listen(Pool, "checkout", _on_checkout)
    event.listen(Pool, "checkin", _on_release)
    event.listen(Pool, "detach", _on_release)
    Database.write = _tracked(Database.write)
    _forbid_in_transaction(OpenFgaClient, "_call", "OpenFGA")
    for name in ("read", "verify", "refresh"):
        _forbid_in_transaction(Vault, name, "Vault")
    for name in _STORE_CALLS:
        _forbid_in_transaction(LocalStore, name, "Storage")
        _forbid_in_transaction(ObjectStore, name, "Storage")
        _forbid_in_transaction(HdfsStore, name, "Storage")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    try:
        result = yield
        found = list(problems)
    finally:
        problems.clear()
    if found:
        pytest.fail("\n".join(found), pytrace=False)
    return result
