import gc
import io
import threading
from types import SimpleNamespace

import pytest

from lakepact_iceberg.io import read_ahead
from lakepact_iceberg.io.read_ahead import ReadAhead
from lakepact_iceberg.io.stores import MissingFileError, check_size
from tests.support.services import eventually


class Remote:
    """A file's content is its name."""

    is_remote = True

    def __init__(self, on_read=lambda location: None):
        self.on_read = on_read

    def read(self, location, max_bytes=1000):
        self.on_read(location)
        check_size(location, len(location), max_bytes)
        return location.encode()

    def open(self, location):
        return io.BytesIO(location.encode())


def files(count, size=10):
    return [SimpleNamespace(path=f"file {number}", size=size) for number in range(count)]


def contents(store, listed):
    reader = ReadAhead(store)
    return (reader.read(file.path).decode() for file in reader.each(listed, lambda file: file))


@pytest.fixture(autouse=True)
def nothing_stays_reserved():
    """The memory must come back by itself, and not only when the garbage collector next runs."""
    gc.collect()
    gc.disable()
    try:
        yield
        eventually(lambda: read_ahead.memory.reserved == 0, seconds=10)
    finally:
        gc.enable()


def test_files_are_fetched_at_the_same_time_and_read_in_order():
    together = threading.Barrier(20, timeout=20)
    assert list(contents(Remote(lambda _: together.wait()), files(20))) == [file.path for file in files(20)]


def test_all_loops_share_one_memory_limit(monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_BYTES", 35)
    reserved = []
    store = Remote(lambda _: reserved.append(read_ahead.memory.reserved))
    pairs = list(zip(contents(store, files(50)), contents(store, files(50)), strict=True))
    assert pairs == [(file.path, file.path) for file in files(50)]
    assert (len(reserved), max(reserved)) == (100, 30)


def test_a_file_that_is_larger_than_its_writer_says_is_still_read():
    assert list(contents(Remote(), files(3, size=1))) == ["file 0", "file 1", "file 2"]


def test_an_error_is_raised_only_when_the_loop_reaches_it():
    def lose_one(location):
        if location == "file 2":
            raise MissingFileError(location)

    def listing():
        yield from files(2)
        raise LookupError

    for loop, error in (
        (contents(Remote(lose_one), files(9)), MissingFileError),
        (contents(Remote(), listing()), LookupError),
    ):
        assert [next(loop), next(loop)] == ["file 0", "file 1"]
        with pytest.raises(error):
            next(loop)


def test_a_fetch_that_fails_gives_back_the_memory_of_the_whole_loop():
    has_failed = threading.Event()

    def lose_one(location):
        if location == "file 1":
            has_failed.set()
            raise MissingFileError(location)

    loop = contents(Remote(lose_one), files(9))
    assert next(loop) == "file 0"
    assert has_failed.wait(20)
    with pytest.raises(MissingFileError):
        next(loop)
